"""The search and its verdict: no false success, and no false failure."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from estimix.inputs.parameters import Bounds, default_names, parse_bounds
from estimix.optimize.minimize import METHODS, _judge, minimize
from estimix.optimize.newton import Ending, Newton
from estimix.optimize.objective import TrackedFunction
from tests.optimize.problems import AWKWARD, EASY, HOPELESS, STANDARD, nist, rosenbrock

MULTIVARIATE = [method for method in METHODS if method != "brent"]


def each(problems):
    return pytest.mark.parametrize("problem", problems, ids=lambda problem: problem.name)


def solve(problem, **options):
    bounds = parse_bounds(problem.bounds, default_names(len(problem.start)))

    def fn(x):
        assert bounds.contains(x)
        return problem.fn(x)

    return minimize(fn, problem.start, bounds=bounds, **options)


def test_nist_to_six_digits_with_no_false_success():
    solved = 0
    for problem in nist():
        found = solve(problem)
        certified = np.allclose(found.x, problem.answer, rtol=1e-6, atol=0)
        assert certified == found.converged, problem.name
        solved += certified
    assert solved >= 52


@each(STANDARD + AWKWARD)
def test_known_minima(problem):
    found = solve(problem)
    assert found.converged
    if problem.answer:
        zero = np.equal(problem.answer, 0)
        assert_allclose(found.x + zero, problem.answer + zero, rtol=1e-6 if found.smooth else 1e-5)
    if problem.values:
        assert np.isclose(found.value, problem.values, rtol=1e-5, atol=1e-8).any()


@each(EASY)
def test_easy_problems_cost_at_most_three_times_bfgs(problem):
    found, peer = solve(problem), optimize.minimize(problem.fn, problem.start, method="BFGS")
    assert found.converged and found.value <= peer.fun + 1e-10
    assert found.evaluations <= 3 * peer.nfev


@each(HOPELESS)
@pytest.mark.parametrize("method", ["auto", "nelder-mead", "bfgs"])
def test_no_success_without_a_minimum(problem, method):
    assert not solve(problem, method=method, max_evaluations=20_000).converged


@pytest.mark.parametrize("method", MULTIVARIATE)
def test_every_method_escapes_a_saddle_and_sees_a_trough(method):
    found = minimize(lambda x: x[0] ** 2 - x[1] ** 2 + x[1] ** 4, [1, 0], method=method)
    assert found.converged
    assert_allclose(np.abs(found.x), [0, 0.5**0.5], atol=1e-7)
    assert "flat" in minimize(lambda x: (x[0] + x[1] - 1) ** 2, [0, 3], method=method).message


@pytest.mark.parametrize("method", MULTIVARIATE)
@pytest.mark.parametrize(("factor", "offset", "rtol"), [(1e-20, 0, 1e-7), (1e20, 0, 1e-7), (1, 1e8, 1e-3)])
def test_units_and_offsets_do_not_matter(method, factor, offset, rtol):
    units = np.array([1e7, 1e-7])
    found = minimize(lambda x: factor * rosenbrock(x / units) + offset, [-1.2, 1] * units, method=method)
    assert found.converged
    assert_allclose(found.x, units, rtol=rtol)


@pytest.mark.parametrize("seed", range(16))
def test_bounded_least_squares(seed):
    rng, size = np.random.default_rng(seed), 2 + seed % 5
    design, y = rng.normal(size=(30, size)) + 10 * rng.normal(size=(30, 1)), rng.normal(size=30)
    bounds = Bounds(
        np.where(rng.random(size) < 0.7, 0, -np.inf), np.where(rng.random(size) < 0.4, 0.1, np.inf)
    )
    method = MULTIVARIATE[seed % 8]
    found = minimize(lambda b: np.sum((y - design @ b) ** 2), np.zeros(size), bounds=bounds, method=method)
    assert found.converged
    assert_allclose(found.x, optimize.lsq_linear(design, y, bounds, method="bvls").x, atol=1e-7)


def test_least_absolute_deviations_match_the_linear_programme():
    rng, n = np.random.default_rng(2), 101
    design = np.column_stack([np.ones(n), 20 + rng.normal(size=(n, 4))])
    y = design @ np.arange(5) + rng.normal(size=n)
    programme = optimize.linprog(
        np.append(np.zeros(5), np.ones(2 * n)),
        A_eq=np.hstack([design, np.eye(n), -np.eye(n)]),
        b_eq=y,
        bounds=[(None, None)] * 5 + [(0, None)] * (2 * n),
    )
    found = minimize(lambda b: np.abs(y - design @ b).sum(), np.zeros(5), method="bfgs")
    assert found.converged and not found.smooth
    assert_allclose(found.x, programme.x[:5], atol=1e-6)


def test_a_level_floor_does_not_pass_for_a_parabola():
    assert not minimize(lambda x: max(0, abs(x[0]) - 1) ** 2, [0.2]).converged


def test_noise_is_no_minimum():
    rng = np.random.default_rng(0)
    assert not minimize(lambda x: rng.normal(), [1, 1]).converged


def test_a_gradient_saves_evaluations():
    found = minimize(rosenbrock, np.zeros(120), gradient=optimize.rosen_der)
    assert found.converged and found.evaluations < 120**2 / 2
    assert_allclose(found.x, 1, rtol=1e-8)


@pytest.mark.parametrize("wrong", [lambda x: 2 * x, lambda x: -optimize.rosen_der(x), lambda x: x * np.nan])
def test_a_wrong_gradient_is_set_aside(wrong):
    found = minimize(rosenbrock, [-1.2, 1], gradient=wrong)
    assert found.converged and "gradient disagrees" in found.message
    assert_allclose(found.x, 1, rtol=1e-7)


def test_a_smooth_minimum_reached_by_the_search_for_kinks_is_proved():
    start = np.array([-1.2, 1.0])
    newton = Newton(TrackedFunction(rosenbrock, start, rosenbrock(start), Bounds.none(2), 100_000))
    newton.ending = Ending.STALLED
    with np.errstate(all="ignore"):
        assert _judge(newton, ["a", "b"]) is None
    assert newton.ending is Ending.PROVED
