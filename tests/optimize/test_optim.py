import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import estimix as ex
from estimix.optimize.minimize import METHODS
from estimix.optimize.objective import within_domain
from tests.optimize.problems import rosenbrock
from tests.reference import frame


def squared_residuals(b, x, y):
    return np.sum((y - b[0] - b[1] * x) ** 2)


def himmelblau(p):
    return (p[0] ** 2 + p[1] - 11) ** 2 + (p[0] + p[1] ** 2 - 7) ** 2


@pytest.mark.parametrize(
    "method", ["auto", "BFGS", "Nelder-Mead", "CG", "L-BFGS-B", "SANN", "Newton", "Gradient"]
)
def test_mtcars(method):
    cars = frame("mtcars.csv")
    args = cars.hp.to_numpy(), cars.mpg.to_numpy()
    found = ex.optim(squared_residuals, [0, 0], args=args, method=method, hessian=True)
    assert_allclose(found.params, [30.09886054, -0.06822828], rtol=1e-7)
    assert_allclose(found.value, 447.6743, rtol=1e-7)
    assert_allclose(found.hessian, [[64, 9388], [9388, 1668556]], rtol=1e-8)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("bounds", [None, (0, 50), {"rate": (0, None)}])
def test_maximum_of_a_function_that_raises_outside_its_domain(method, bounds):
    options = {"method": method, "bounds": bounds, "maximize": True, "hessian": True}
    found = ex.optim(lambda p: 3 * math.log(p[0]) - 2 * p[0], {"rate": 20}, **options)
    assert found.params["rate"] == pytest.approx(1.5, rel=1e-7)
    assert found.value == pytest.approx(3 * math.log(1.5) - 3)
    assert_allclose(found.hessian, [[-4 / 3]], rtol=1e-7)
    assert "maximum" in found.message


@pytest.mark.parametrize(
    "name",
    ["log", "log2", "log10", "log1p", "sqrt", "acos", "asin", "acosh", "atanh", "gamma", "lgamma", "sin"],
)
def test_every_domain_error_of_math_is_a_point_outside(name):
    outside = -math.inf if name == "sin" else -2.0
    assert math.isnan(within_domain(lambda x: getattr(math, name)(x[0]), np.array([outside])))


def test_the_trace_runs_from_start_to_end_and_calls_are_counted():
    calls = []

    def fn(p):
        calls.append(p.copy())
        value = rosenbrock(p)
        p[:] = 0  # a function may scribble on its argument
        return value

    found = ex.optim(fn, {"a": -1.2, "value": 1}, hessian=True)
    assert found.evaluations == len(calls)
    assert list(found.trace) == ["a", "value", "value_"]
    assert_allclose(found.trace.iloc[0], [-1.2, 1, 24.2])
    assert_array_equal(found.trace.iloc[-1], [*found.params, found.value])
    assert_allclose(found.params, 1, rtol=1e-8)


def test_a_gradient_gets_args_and_is_negated_with_the_function():
    found = ex.optim(
        lambda p, c: -np.sum(np.cosh(p - c)),
        [0, 0],
        args=3,
        gradient=lambda p, c: -np.sinh(p - c),
        maximize=True,
    )
    assert found.gradient_evaluations > 0 and "disagrees" not in found.message
    assert_allclose(found.params, 3)


def test_a_bound_is_named():
    found = ex.optim(rosenbrock, {"a": 0, "b": 0}, bounds={"a": (None, 0.5)})
    assert found.params["a"] == 0.5 and "'a' on a bound" in found.message


def test_several_starts_report_the_distinct_optima():
    starts = pd.DataFrame(np.random.default_rng(0).uniform(-5, 5, (24, 2)), columns=["x", "y"])
    optima = ex.optim(himmelblau, starts).optima.sort_values("x")
    assert_allclose(optima["x"], [-3.779310, -2.805118, 3, 3.584428], atol=1e-6)
    assert optima["starts"].sum() == 24 and optima["converged"].all()


def test_the_best_start_wins_and_one_outside_the_domain_is_reported():
    starts = [{"x": 1, "y": 0}, {"y": 0, "x": -1}, {"x": 9, "y": 0}]
    found = ex.optim(lambda p: (p[0] ** 2 - 1) ** 2 + p[0] / 10 + p[1] ** 2 if p[0] < 5 else np.nan, starts)
    assert found.params["x"] < -1
    assert found.optima["converged"].tolist() == [True, True, False]
    assert "3 distinct end points" in str(found)


@pytest.mark.parametrize(
    ("fn", "options", "words"),
    [
        (lambda p: np.nan, {}, "not finite at start"),
        (lambda p: p[0], {"maximize": True}, "no maximum"),
        (lambda p: p[0] ** 2, {}, "flat .* 'p1'"),
        (rosenbrock, {"max_evaluations": 20}, "max_evaluations"),
    ],
)
def test_a_failure_warns_once_and_says_why(fn, options, words):
    with pytest.warns(ex.ConvergenceWarning, match=words) as caught:
        found = ex.optim(fn, [3, 2], **options)
    assert len(caught) == 1 and not found.converged and "Not converged" in str(found)


@pytest.mark.parametrize(
    ("fn", "options", "error", "words"),
    [
        ("x", {}, TypeError, "fn must be a function"),
        (lambda p: p, {}, ValueError, "one number"),
        (lambda p: None, {}, TypeError, "value of fn"),
        (rosenbrock, {"method": "bgfs"}, ValueError, "Did you mean 'bfgs'"),
        (rosenbrock, {"method": "brent"}, ValueError, "one parameter"),
        (rosenbrock, {"gradient": lambda p: [1, 2, 3]}, ValueError, "gradient must return 2"),
        (rosenbrock, {"maximize": "no"}, TypeError, "maximize"),
        (lambda p: p @ p if p[0] > 1 else int("a bug"), {}, ValueError, "a bug"),
    ],
)
def test_bad_input(fn, options, error, words):
    with pytest.raises(error, match=words):
        ex.optim(fn, [3, 2], **options)


def test_results_pickle_and_threads_agree():
    def run(_):
        return ex.optim(lambda p: rosenbrock(p), [-1.2, 1], method="sann", max_evaluations=20_000)

    serial = pickle.loads(pickle.dumps(run(0)))
    with ThreadPoolExecutor(2) as pool:
        for found in pool.map(run, range(2)):
            assert_array_equal(found.trace, serial.trace)


@pytest.mark.filterwarnings("ignore::estimix.ConvergenceWarning")
@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=5, max_size=5),
    st.sampled_from([method for method in METHODS if method != "brent"]),
)
def test_any_finite_input_gives_the_answer_or_says_not(numbers, method):
    *start, a, b, weight = numbers
    found = ex.optim(
        lambda p: (p[0] - a) ** 2 + weight * (p[1] - b) ** 2, start, method=method, max_evaluations=3000
    )
    assert np.isfinite(found.params).all()
    if found.converged:
        assert weight > 0 and math.isfinite(found.value)
        assert_allclose(found.params, [a, b], rtol=1e-6, atol=1e-6 * max(1, *np.abs(start)))


def test_a_start_of_uneven_magnitudes_does_not_slow_a_separable_problem():
    start, centre = np.random.default_rng(0).normal(size=(2, 20))

    def fn(x):
        return np.sum(np.exp(x - centre) - x)

    found = ex.optim(fn, start)
    assert_allclose(found.params, centre, atol=1e-7)
    assert found.evaluations <= 3 * optimize.minimize(fn, start, method="BFGS").nfev


@pytest.mark.parametrize("far", [5389289414575894.0, 6.33868785527761e16, 1e13, 1e19])
@pytest.mark.parametrize("near", [0, 1])
def test_a_distant_parameter_costs_a_near_one_no_digits(near, far):
    found = ex.optim(lambda p: (p[0] - near) ** 2 + 2 * (p[1] - far) ** 2, [0, 0])
    assert found.converged
    assert_allclose(found.params, [near, far], rtol=1e-9, atol=1e-9)


def test_a_logit_from_zero_is_not_taken_for_a_quadratic():
    """Its third derivatives vanish there. Newton's method alone would measure several Hessians."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (2000, 30))
    signs = np.sign(X[:, 0] + rng.logistic(size=len(X)))

    def loss(b):
        return np.logaddexp(0, -signs * (X @ b)).mean()

    found, peer = ex.optim(loss, np.zeros(30)), optimize.minimize(loss, np.zeros(30), jac="3-point", tol=1e-8)
    assert found.converged and found.evaluations < 2 * 30**2
    assert_allclose(found.params, peer.x, atol=1e-5)
