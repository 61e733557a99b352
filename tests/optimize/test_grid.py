import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import estimix as ex

GRID = {"a": np.linspace(-2, 2, 161), "b": np.linspace(0, 6, 121)}  # more points than one batch


def hill(params, height):
    a, b = params
    return height - (a - 1) ** 2 - 2 * (b - 3) ** 2


@pytest.mark.parametrize("vectorized", [False, True])
def test_best_point_and_surface(vectorized):
    found = ex.grid_search(hill, GRID, args=(7,), maximize=True, vectorized=vectorized)
    assert found.params.to_dict() == pytest.approx({"a": 1, "b": 3})
    assert found.value == pytest.approx(7) and found.converged and found.evaluations == 161 * 121
    assert_allclose(found.surface, hill((GRID["a"][:, None], GRID["b"]), 7), atol=1e-13)
    trace = pickle.loads(pickle.dumps(found)).trace
    assert_allclose(trace["value"], hill((trace["a"], trace["b"]), 7), atol=1e-13)


def test_hessian():
    found = ex.grid_search(hill, GRID, args=7, maximize=True, vectorized=True, hessian=True)
    assert_allclose(found.hessian, [[-2, 0], [0, -4]], atol=1e-7)


def test_points_outside_the_domain_are_passed_over():
    found = ex.grid_search(lambda p: p[0] - 2 * math.log(p[0]) + p[1], [range(-3, 6), 10])
    assert_array_equal(found.params, [2, 10])
    assert np.isnan(found.surface[:4]).all() and "9 x 1 points" in str(found)


@pytest.mark.parametrize(
    ("fn", "words"),
    [
        (lambda p: p[0], "edge of the grid in 'a'"),
        (lambda p: 1, "flat in 'a'"),
        (lambda p: np.nan, "not finite"),
    ],
)
def test_a_doubtful_best_point_warns(fn, words):
    with pytest.warns(ex.ConvergenceWarning, match=words):
        assert not ex.grid_search(fn, {"a": [2, 1, 3]}).converged


@pytest.mark.parametrize(
    ("grid", "error", "words"),
    [
        ({}, ValueError, "parameters in grid"),
        ({"a": []}, ValueError, r"grid\['a'\]"),
        ({"a": [1, np.inf]}, ValueError, r"grid\['a'\]"),
        ({"a": ["1"]}, TypeError, r"grid\['a'\]"),
        ({"a": range(10**13)}, ValueError, "past the limit"),
        (dict.fromkeys("abcdefghij", range(100)), ValueError, "past the limit"),
        (3, TypeError, "grid must be"),
    ],
)
def test_bad_grids(grid, error, words):
    with pytest.raises(error, match=words):
        ex.grid_search(sum, grid)


def test_a_function_that_is_not_vectorised_is_refused():
    with pytest.raises(ValueError, match="must return 3 values"):
        ex.grid_search(np.sum, {"a": [1, 2, 3]}, vectorized=True)


def test_an_axis_of_one_or_two_values_has_no_edge():
    found = ex.grid_search(lambda p: (p[0] - 1) ** 2 + p[1] + p[2], {"a": [0, 1, 2], "b": [1, 0], "c": [5]})
    assert found.converged
    assert found.params.tolist() == [1, 0, 5]
    assert "'b', 'c'" in found.message
    with pytest.warns(ex.ConvergenceWarning, match="flat in 'b'"):
        ex.grid_search(lambda p: (p[0] - 1) ** 2, {"a": [0, 1, 2], "b": [1, 0]})


@pytest.mark.parametrize("values", [[0, 1, 2, 3], (0, 1, 2, 3), range(4), np.arange(4.0)])
def test_plain_numbers_are_the_grid_of_one_parameter(values):
    found = ex.grid_search(lambda p: (p[0] - 2) ** 2, values)
    assert found.params.tolist() == [2]
    assert found.surface.tolist() == [4, 1, 0, 1]
