"""The normal linear model's draws and marginal likelihood against exact answers."""

import runpy
from pathlib import Path

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimix as ex
from estimix._core.mcmc import normal_gibbs
from tests.reference import cases, frame

CARS = frame("mtcars.csv")


def assert_moments(posterior, means, deviations=None):
    assert np.abs((posterior.params - means) / posterior.diagnostics["mcse_mean"]).max() < 4.5
    if deviations is not None:
        assert_allclose(posterior.se, deviations, rtol=0.03)


def exact(y, X, mean, covariance, shape, scale):
    """Posterior means and the log marginal likelihood, from y ~ N(X mean, X covariance X' + sigma^2)."""
    with mpmath.workdps(80):
        x, spread = mpmath.matrix(X), mpmath.matrix(covariance)
        misfit = mpmath.matrix(y) - x * mpmath.matrix(mean)
        values, vectors = mpmath.eigsy(x * spread * x.T)
        turned, back = vectors.T * misfit, spread * x.T * vectors
    values, turned, back = (np.array(m.tolist(), dtype=float) for m in (values, turned, back))
    logs = np.arange(-30, 90, 0.02)
    totals = np.maximum(values, 0) + np.exp(logs)
    heights = stats.norm.logpdf(turned, scale=np.sqrt(totals)).sum(axis=0)
    heights += stats.invgamma.logpdf(np.exp(logs), shape, scale=scale) + logs
    mass = np.exp(heights - heights.max())
    means = np.append(mean + back @ (turned / totals) @ mass / mass.sum(), np.exp(logs) @ mass / mass.sum())
    return means, heights.max() + np.log(0.02 * mass.sum())


def assert_exact(y, X, mean, covariance, shape, scale):
    prior = ex.Prior(mean, covariance, sigma2_shape=shape, sigma2_scale=scale)
    posterior = ex.gibbs(y, X, prior=prior, draws=4000, seed=0)
    means, log_marginal = exact(y, X, mean, covariance, shape, scale)
    assert_moments(posterior, means)
    assert_allclose(posterior.log_marginal_likelihood, log_marginal, rtol=1e-7)
    return posterior


def sample(seed, n, p):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, p - 1))])
    return X @ rng.normal(size=p) + rng.normal(size=n), X


def test_kernel_matches_its_numpy_twin():
    gain, target = np.array([3.0, 0.5, 0.0]), np.array([1.0, -2.0, 0.7])
    thetas, variances = np.empty((20, 3)), np.empty(20)
    normal_gibbs.advance(np.random.PCG64(1), gain, target, 4.0, 2.0, 9.0, thetas, variances, False)
    rng, variance = np.random.default_rng(1), 9.0
    for got_theta, got_variance in zip(thetas, variances, strict=True):
        precision = 1 + gain**2 / variance
        theta = gain * target / variance / precision + rng.standard_normal(3) / np.sqrt(precision)
        variance = (2.0 + np.sum((target - gain * theta) ** 2) / 2) / rng.standard_gamma(4.0)
        assert_allclose([*got_theta, got_variance], [*theta, variance], rtol=1e-11)


@pytest.mark.parametrize("case", cases("gibbs"))
def test_matches_exact_values(case):
    given, expect = case["call"]["prior"], case["expect"]
    prior = ex.Prior(
        given["mean"], given["variance"], sigma2_shape=given["shape"], sigma2_scale=given["scale"]
    )
    posterior = ex.gibbs(case["call"]["formula"], frame(case["data"]), prior=prior, draws=25_000, seed=1)
    assert_moments(
        posterior, [*expect["mean"], expect["variance_mean"]], [*expect["sd"], expect["variance_sd"]]
    )
    assert_allclose(posterior.log_marginal_likelihood, expect["log_marginal_likelihood"], rtol=case["rtol"])
    assert posterior.nobs == expect["nobs"]


@pytest.mark.parametrize(("n", "p"), [(6, 2), (5, 8)])
def test_simulation_based_calibration(n, p):
    rng = np.random.default_rng(2)
    X = sample(2, n, p)[1]
    prior = ex.Prior(1, 4, sigma2_shape=3, sigma2_scale=2)
    ranks = []
    for _ in range(600):
        beta, variance = rng.normal(1, 2, p), 2 / rng.gamma(3)
        y = rng.normal(X @ beta, np.sqrt(variance))
        posterior = ex.gibbs(y, X, prior=prior, chains=1, draws=9, warmup=30, thin=8, check=False, seed=rng)
        draws = np.concatenate(list(posterior.draws.values()))
        loglik = stats.norm.logpdf(y, X @ beta, np.sqrt(variance)).sum()
        logliks = posterior.log_likelihood()[0].sum(axis=1)
        ranks.append([*([*beta, variance] > draws.T).sum(axis=0), (logliks < loglik).sum()])
    for column in np.transpose(ranks):
        assert stats.chisquare(np.bincount(column, minlength=10)).pvalue > 1e-3


def test_correlated_prior():
    y, X = sample(3, 12, 3)
    covariance = np.array([[4, 1, 0], [1, 2, -1], [0, -1, 3.0]])
    assert_exact(y, X, np.array([1, 0, -1.0]), covariance, 2, 3)


def test_collinear_columns():
    y, X = sample(4, 12, 2)
    assert_exact(y, np.column_stack([X, X[:, 1], np.zeros(12)]), np.zeros(4), 9 * np.eye(4), 2, 1)


def test_more_columns_than_rows():
    assert_exact(*sample(5, 10, 25), np.zeros(25), np.eye(25), 3, 2)


@pytest.mark.parametrize("sizes", [[1, 1e12, 1e-6, 1], [1e-8, 1, 1e14, 0], [1e9, 1e-9, 1e5, 1e18]])
def test_columns_of_very_different_sizes(sizes):
    y, X = sample(6, 10, 4)
    assert_exact(y, X * sizes, np.zeros(4), 100 * np.eye(4), 2, 1)


@pytest.mark.parametrize("level", [9.0, 1e3, 1e9])
def test_a_prior_that_conflicts_with_the_data(level):
    """Either the prior or the data must give way, so the variance has two modes."""
    y = level + sample(7, 14, 1)[0] / 3
    assert_exact(y, np.ones((14, 1)), np.zeros(1), np.eye(1), 2, 1)


def test_a_chain_started_in_an_empty_mode_is_reported():
    y = 1e3 + sample(8, 50, 1)[0] / 1e3
    prior = ex.Prior(0, 1, sigma2_shape=2, sigma2_scale=1e-6)
    with pytest.warns(ex.ConvergenceWarning, match="no mass"):
        ex.gibbs("y ~ 1", {"y": y}, prior=prior, start={"sigma2": 1e-6}, seed=0)


@pytest.mark.parametrize("formula", ["mpg ~ 1", "mpg ~ hp + wt", "mpg ~ 0 + C(cyl) + wt"])
@pytest.mark.parametrize(("unit", "origin"), [(1e8, 0), (1e-8, 0), (1, 1e9)])
def test_default_prior_ignores_the_responses_units(formula, unit, origin):
    plain = ex.gibbs(formula, CARS, seed=0)
    moved = ex.gibbs(formula, CARS.assign(mpg=CARS.mpg * unit + origin), seed=0)
    units = np.append(np.full(len(plain.names) - 1, unit), unit**2)
    assert_allclose(moved.se / units, plain.se, rtol=1e-5)
    got, expected = (fit.predict(interval="prediction")[["lower", "upper"]] for fit in (moved, plain))
    assert_allclose((got - origin) / unit, expected, atol=1e-4)
    assert_allclose(
        moved.log_marginal_likelihood + 32 * np.log(unit), plain.log_marginal_likelihood, atol=1e-4
    )


@pytest.mark.parametrize(("unit", "origin"), [(1e8, 0), (1e-8, 0), (1, 1e8)])
def test_default_prior_ignores_a_columns_units(unit, origin):
    plain = ex.gibbs("mpg ~ wt", CARS, seed=0)
    moved = ex.gibbs("mpg ~ wt", CARS.assign(wt=CARS.wt * unit + origin), seed=0)
    assert_allclose(moved.log_marginal_likelihood, plain.log_marginal_likelihood, atol=1e-5)
    assert_allclose(moved.params["wt"] * unit, plain.params["wt"], atol=0.1 * plain.se["wt"])


@pytest.mark.parametrize("noise", [1, 1e-7])
@pytest.mark.parametrize("formula", ["y ~ x + I(x**2)", "y ~ 0 + x + I(x**2)"])
def test_default_prior_leaves_least_squares_alone(formula, noise):
    x = np.linspace(1990, 2020, 200)
    data = {"x": x, "y": (x - 2005) ** 2 + noise * np.random.default_rng(9).normal(size=200)}
    posterior, fit = ex.gibbs(formula, data, seed=0), ex.ols(formula, data)
    assert np.abs((posterior.params[:-1] - fit.params) / fit.se).max() < 0.15
    assert_allclose(posterior.se[:-1], fit.se, rtol=0.06)


@pytest.mark.parametrize(("n", "p"), [(2, 1), (20, 20), (30, 80)])
def test_default_prior_copes_with_few_rows(n, p):
    posterior = ex.gibbs(*sample(10, n, p), seed=0)
    assert posterior.converged
    assert np.isfinite(posterior.conf_int()).all(axis=None)


def test_an_exact_fit():
    posterior = ex.gibbs("y ~ x", {"x": np.arange(20), "y": 3 + 2 * np.arange(20)}, check=False, seed=0)
    assert_allclose(posterior.params, [3, 2, 0], atol=1e-10)


def test_frequency_weights_repeat_rows():
    counted = ex.gibbs("mpg ~ hp", CARS, freq_weights="carb", weights="wt", seed=0)
    repeated = ex.gibbs("mpg ~ hp", CARS.loc[CARS.index.repeat(CARS.carb)], weights="wt", seed=0)
    assert counted.nobs == repeated.nobs == CARS.carb.sum()
    assert_allclose(counted.draws["hp"], repeated.draws["hp"], rtol=1e-7)
    counted = ex.gibbs("mpg ~ hp", CARS, freq_weights="carb", seed=0)
    repeated = ex.gibbs("mpg ~ hp", CARS.loc[CARS.index.repeat(CARS.carb)], seed=0)
    assert_allclose(counted.log_marginal_likelihood, repeated.log_marginal_likelihood, rtol=1e-11)


def test_weights_are_relative():
    first, second = (ex.gibbs("mpg ~ hp", CARS, weights=CARS.wt * factor, seed=0) for factor in (1, 1e12))
    assert_allclose(first.to_frame(), second.to_frame(), rtol=1e-7)


def test_arrays_equal_the_formula():
    X = np.column_stack([np.ones(32), CARS.hp])
    on_arrays = ex.gibbs(CARS.mpg.to_numpy(), X, seed=0)
    assert on_arrays.names == ("x0", "x1", "sigma2")
    assert_array_equal(on_arrays.to_frame(), ex.gibbs("mpg ~ hp", CARS, seed=0).to_frame())


@pytest.mark.filterwarnings("ignore::estimix.ConvergenceWarning")
@pytest.mark.parametrize("decades", [3, 60, 300])
def test_any_finite_input_gives_finite_draws_or_a_clear_error(decades):
    rng = np.random.default_rng(decades)

    def sizes(count=None):
        return 10 ** rng.uniform(-decades, decades, count)

    for _ in range(60):
        n, p = rng.integers(2, 9, size=2)
        y, X = rng.normal(size=n) * sizes(), rng.integers(0, 3, (n, p)) * sizes(p)
        fields = {"mean": sizes(), "variance": sizes(p), "sigma2_scale": sizes()}
        prior = ex.Prior(**{name: value for name, value in fields.items() if rng.random() < 0.4})
        weights = sizes(n) if rng.random() < 0.5 else None
        try:
            posterior = ex.gibbs(y, X, prior=prior, weights=weights, chains=1, draws=50, seed=0)
        except ValueError as error:
            assert decades > 3
            assert "Rescale" in str(error) or "weights" in str(error)
        else:
            assert np.isfinite([*posterior.params, *posterior.se]).all()
            assert weights is not None or np.isfinite(posterior.log_marginal_likelihood)


def test_example(tmp_path):
    mean, line = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "gibbs.py"))["main"](tmp_path)
    for posterior, truth in [(mean, [10, 4]), (line, [10, 2, 4])]:
        assert np.abs((posterior.params - truth) / posterior.se).max() < 3
    assert len(list(tmp_path.glob("*.png"))) == 10
