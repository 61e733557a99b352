import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimix as ex
from tests.reference import cases, frame

QUICK = {"draws": 30, "warmup": 300, "check": False, "seed": 0}


def standard(x):
    return -0.5 * x @ x


def assert_moments(posterior, means, deviations):
    assert posterior.converged
    assert np.abs((posterior.params - means) / posterior.diagnostics["mcse_mean"]).max() < 4
    assert_allclose(posterior.se, deviations, rtol=0.1)


@pytest.mark.parametrize(
    ("means", "deviations", "correlation"),
    [
        ([1, 3e4], [1e-2, 1e2], 0),
        ([1, -5e9], [1e-8, 1e8], 0.5),
        ([50, 50], [1, 1], 0.999999),
        (np.arange(8), np.logspace(-2, 2, 8), 0.9),
    ],
)
def test_adapts_to_scales_and_correlations(means, deviations, correlation):
    size = len(means)
    precision = np.linalg.inv(correlation + (1 - correlation) * np.eye(size))
    means, deviations = np.array(means), np.array(deviations)

    def log_density(x):
        z = (x - means) / deviations
        return -0.5 * z @ precision @ z

    assert_moments(ex.metropolis(log_density, np.zeros(size), seed=0), means, deviations)


@pytest.mark.parametrize(
    ("log_density", "start", "bounds", "exact"),
    [
        (lambda x: -0.7 * math.log(x) - x, 1, (0, None), stats.gamma(0.3)),
        (lambda x: x - 2, 2, (None, 2), stats.weibull_max(1, loc=2)),
        (lambda x: math.log(x - 3) + 4 * math.log(5 - x), 4, (3, 5), stats.beta(2, 5, loc=3, scale=2)),
        (lambda x: 0, 0, (0, 1), stats.uniform()),
        (lambda x: -x * x / 2, 0, (-1e300, 1e20), stats.norm()),
        (lambda x: -math.log1p(x * x), 0, None, stats.cauchy()),
        (lambda x: 2 * math.log(x) - x, 1, None, stats.gamma(3)),
        (lambda x: 2 * np.log(x) - x, 1, None, stats.gamma(3)),
    ],
)
def test_known_distributions(log_density, start, bounds, exact):
    draws = ex.metropolis(lambda x: log_density(x[0]), start, bounds=bounds, thin=3, seed=1).draws["p0"]
    assert stats.kstest(draws.ravel(), exact.cdf).pvalue > 1e-3
    assert exact.support()[0] < draws.min() < draws.max() < exact.support()[1]


@pytest.mark.parametrize("case", cases("gibbs", lambda case: case["id"] == "mtcars-vague"))
def test_a_regression_matches_its_exact_posterior(case):
    def log_density(params, y, x):
        a, b, variance = params
        squares = np.sum((y - a - b * x) ** 2)
        return -(16 + 1.01) * math.log(variance) - (squares / 2 + 0.01) / variance - (a * a + b * b) / 2e4

    cars, expect = frame(case["data"]), case["expect"]
    args, start = (cars.mpg.to_numpy(), cars.hp.to_numpy()), {"a": 0, "b": 0, "variance": 1}
    posterior = ex.metropolis(log_density, start, args=args, bounds={"variance": (0, None)}, seed=0)
    assert posterior.names == tuple(start)
    assert_moments(
        posterior, [*expect["mean"], expect["variance_mean"]], [*expect["sd"], expect["variance_sd"]]
    )


@pytest.mark.parametrize(
    ("log_density", "start", "bounds", "text"),
    [
        (lambda x: 0.0, 0, None, "infinity"),
        (lambda x: -math.log(x[0]), 0.5, (0, 1), "pile up"),
        (lambda x: -((x[0] + x[1]) ** 2), [0, 0], None, "R-hat"),
        (lambda x: -((abs(x[0]) - 30) ** 2), [[-30], [30]], None, "R-hat"),
        (lambda x: 0 if x[0] == 1 else -math.inf, 1, None, "stuck"),
    ],
)
def test_failures_are_reported(log_density, start, bounds, text):
    with pytest.warns(ex.ConvergenceWarning, match=text):
        assert not ex.metropolis(log_density, start, bounds=bounds, draws=300, seed=0).converged


@pytest.mark.parametrize("warmup", [0, 1, 2, 3, 11, 199, 200])
def test_any_warmup_runs(warmup):
    posterior = ex.metropolis(standard, [0, 1], **QUICK | {"warmup": warmup})
    assert posterior.warmup_draws["p1"].shape == (4, warmup + 1)
    assert 0.5 < posterior.se["p1"] < 2


def test_threads_pickling_and_a_function_that_spoils_its_argument():
    def spoiling(x):
        value = standard(x)
        x[:] = np.nan
        return value

    expected = ex.metropolis(standard, [0, 1], **QUICK).to_frame()
    restored = pickle.loads(pickle.dumps(ex.metropolis(spoiling, [0, 1], threads=2, **QUICK)))
    assert_array_equal(restored.to_frame(), expected)


def test_named_starts_are_matched_by_name():
    posterior = ex.metropolis(standard, [{"a": 1, "b": 2}, {"b": 4, "a": 3}], **QUICK)
    assert posterior.warmup_draws["b"][:, 0].tolist() == [2, 4]


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_errors_in_the_density_are_not_swallowed(error):
    def failing(x):
        if x[0] > 1:
            raise error
        return standard(x)

    with pytest.raises(error):
        ex.metropolis(failing, 0, seed=0)


@pytest.mark.parametrize(
    ("log_density", "start", "options", "error", "text"),
    [
        (lambda x: -np.inf, {"a": 2}, {}, ValueError, r"zero density\) at start, a = 2"),
        (lambda x: np.log(x[0]), [[1], [-1]], {}, ValueError, "NaN.* at start, p0 = -1"),
        (lambda x: np.inf, 0, {}, ValueError, "infinite"),
        (lambda x: x, [0, 0], {}, ValueError, "one number"),
        (lambda x: None, 0, {}, TypeError, "log_density"),
        (3, 0, {}, TypeError, "log_density"),
        (standard, None, {}, TypeError, "start"),
        (standard, [{"a": 1}, {"b": 1}], {}, ValueError, "same parameters"),
        (standard, np.zeros(201), {}, ValueError, "limit"),
        (standard, 2, {"bounds": (0, 1)}, ValueError, "outside its bounds"),
        (standard, 1, {"bounds": (1, 1)}, ValueError, "no room"),
        (standard, 1, {"draws": 10**12}, ValueError, "memory"),
    ],
)
def test_bad_input(log_density, start, options, error, text):
    with pytest.raises(error, match=text):
        ex.metropolis(log_density, start, **options)
