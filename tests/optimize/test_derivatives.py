import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import rosen, rosen_der, rosen_hess

from estimix.inputs.parameters import Bounds
from estimix.optimize.derivatives import gradient, hessian, jacobian


@pytest.mark.parametrize("seed", range(10))
def test_units_do_not_matter(seed):
    rng = np.random.default_rng(seed)
    x, units = rng.normal(size=3) * (seed > 0), 10 ** rng.uniform(-10, 10, 3)

    def fn(z):
        return rosen(z / units)

    assert_allclose(gradient(fn, x * units) * units, rosen_der(x), rtol=1e-8, atol=1e-8)
    assert_allclose(hessian(fn, x * units) * np.outer(units, units), rosen_hess(x), rtol=1e-6, atol=1e-4)


@pytest.mark.parametrize(
    ("fn", "x", "first", "second"),
    [
        (math.log, 1e-12, 1e12, -1e24),
        (lambda x: np.log(x - 1), 1 + 2**-27, 2.0**27, -(2.0**54)),
        (lambda x: np.exp(x - 1e9), 1e9, 1, 1),
        (lambda x: np.exp(x) - 1 + x, 1e-17, 2, 1),
        (lambda x: np.exp(x) if x >= 0 else np.nan, 0, 1, 1),
        (lambda x: np.exp(x) + 1e5, 0, 1, 1),
    ],
)
def test_steps_find_the_function_s_scale_and_domain(fn, x, first, second):
    assert_allclose(gradient(lambda z: fn(z[0]), [x]), [first], rtol=1e-7)
    assert_allclose(hessian(lambda z: fn(z[0]), [x]), [[second]], rtol=1e-6)


@pytest.mark.parametrize("gap", [0, 1e-12, 1e-6])
def test_steps_stay_in_bounds(gap):
    x, bounds = np.array([0.5, 0.2]), Bounds(np.array([-1, 0.2 - gap]), np.array([0.5 + gap, 1]))

    def fn(z):
        assert bounds.contains(z)
        return rosen(z)

    assert_allclose(gradient(fn, x, bounds), rosen_der(x), rtol=1e-7)
    assert_allclose(hessian(fn, x, bounds), rosen_hess(x), rtol=1e-6)


def test_cross_terms_of_straight_lines():
    exact = [[0, np.cos(1)], [np.cos(1), 0]]
    assert_allclose(hessian(lambda z: z[0] + z[1] * np.sin(z[0]), [1, 0]), exact, atol=1e-7)


def test_an_ill_conditioned_hessian_can_be_inverted():
    design = np.column_stack([np.ones(20), 1e4 + np.arange(20)])
    found = hessian(lambda b: np.cosh(design @ b).sum(), [0, 0])
    root = np.linalg.inv(np.linalg.qr(design, mode="r"))
    assert_allclose(np.linalg.inv(found), root @ root.T, rtol=1e-6)


def test_each_output_gets_its_own_step():
    found = jacobian(lambda z: np.array([[z[0], 1e6 + z[0]], [np.exp(1e6 * z[0]), z[1]]]), [0, 2])
    assert_allclose(found, [[[1, 0], [1, 0]], [[1e6, 0], [0, 1]]], rtol=1e-7)


def test_a_held_parameter_has_no_derivatives():
    found = hessian(rosen, [1, 1], Bounds.none(2).holding(0, 1))
    assert_allclose(found, [[np.nan, np.nan], [np.nan, 200]], rtol=1e-8)
