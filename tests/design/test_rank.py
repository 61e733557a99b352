import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from estimix._core.linalg.columns import all_finite
from estimix.design.rank import check_rank, triangular_factor
from tests.reference import cases


def check(columns):
    check_rank(triangular_factor(list(columns.values())), list(columns), "X")


@pytest.mark.parametrize(
    ("n", "p"), [(1, 1), (3, 5), (32, 3), (257, 7), (40_000, 4), (17_000, 70), (400, 300)]
)
@pytest.mark.parametrize("weighted", [False, True])
def test_factor_agrees_with_numpy(n, p, weighted):
    rng = np.random.default_rng(n)
    X, roots = rng.normal(size=(n, p)), rng.uniform(0.5, 2, n) if weighted else None
    expected = np.zeros((p, p))
    expected[:n] = np.linalg.qr(X * roots[:, None] if weighted else X, mode="r")
    expected *= np.copysign(1, expected.diagonal())[:, None]
    R = triangular_factor([X], roots)
    assert_allclose(R, expected, atol=1e-12 * np.sqrt(n))
    assert_array_equal(triangular_factor([X[:, 0], np.asfortranarray(X[:, 1:])], roots), R)


@pytest.mark.parametrize("unit", [1e-200, 1e-8, 1e8, 1e200])
def test_units_change_neither_the_factor_nor_the_verdict(unit):
    x, z = np.random.default_rng(0).normal(size=(2, 1000))
    assert_allclose(triangular_factor([x * unit, z]), triangular_factor([x, z]) * [unit, 1], rtol=1e-12)
    check({"x": x * unit, "z": z})
    with pytest.raises(ValueError, match="'sum' is a linear combination of 'x', 'z'"):
        check({"x": x * unit, "other": x * z, "z": z, "sum": (x + z) / unit})


@pytest.mark.parametrize("case", cases("nist", lambda case: case["id"] == "Filip"))
def test_filip_is_not_collinear_until_a_column_repeats(case):
    powers = {f"x{power}": np.array(case["data"]["x"]) ** power for power in range(11)}
    check(powers)
    with pytest.raises(ValueError, match="'again'"):
        check({**powers, "again": 3 * powers["x4"]})


@pytest.mark.parametrize("n", [10, 1_000_000])
def test_collinear_columns_are_named(n):
    x, z = np.random.default_rng(0).normal(size=(2, n))
    one, odd = np.ones(n), np.arange(n) % 2.0
    check({"one": one, "x": 0.01 * x + 1e8, "z": z + 1e8})
    for columns, message in [
        ({"one": one, "x": x, "tenth": 0.1 * one}, "'tenth' is a multiple of 'one'"),
        ({"one": one, "odd": odd, "even": 1 - odd}, "'even' is a linear combination of 'one', 'odd'"),
        ({"x": x, "nothing": 0 * x}, "'nothing' is zero"),
        ({"one": one, "far": x + 1e8, "x": x}, "'x' is a linear combination of 'one', 'far'"),
        ({"start": 1e6 * x, "end": 1e6 * x + z, "gap": z}, "'gap' is a linear combination of 'start', 'end'"),
    ]:
        with pytest.raises(ValueError, match=message):
            check(columns)


def test_columns_must_be_equally_long():
    with pytest.raises(ValueError, match="differ in length"):
        triangular_factor([np.ones(3), np.ones(4)])


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, np.finfo(float).max, -5e-324])
def test_all_finite_agrees_with_numpy_on_any_view(value):
    for position in np.ndindex(9, 4):
        X = np.ones((9, 4))
        X[position] = value
        for view in X, X.T, X[::2], X[::-1, 1:], X[:, 1], X[3], X[:0]:
            assert all_finite(view) == np.isfinite(view).all()
