from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import estimix as ex
from benchmarks.robust_coverage import autoregression, regress
from tests.reference import frame

CARS = frame("mtcars.csv")


def within_monte_carlo_error(boot, exact):
    """An estimated standard deviation has relative error 1 / sqrt(2 R)."""
    assert_allclose(boot.se, exact, rtol=3.5 / np.sqrt(2 * boot.replications))


def test_cases_give_the_exact_bootstrap_error_of_a_mean():
    boot = ex.ols("mpg ~ 1", CARS).bootstrap(1500, seed=0, threads=1)
    within_monte_carlo_error(boot, CARS.mpg.std(ddof=0) / np.sqrt(32))


def test_parametric_gives_the_classical_errors():
    fit = ex.ols("mpg ~ hp", CARS)
    within_monte_carlo_error(
        fit.bootstrap(1500, method="parametric", seed=0, threads=1), [1.6339210, 0.0101193]
    )


def test_a_function_likelihood_is_bootstrapped_by_rows():
    y = CARS.mpg.to_numpy()
    fit = ex.mle(lambda p, y: -0.5 * (y - p[0]) ** 2, y, start={"mean": 0})
    assert_allclose(
        fit.bootstrap(20, seed=1).estimates, ex.ols("mpg ~ 1", CARS).bootstrap(20, seed=1).estimates
    )
    with pytest.raises(ValueError, match="parametric"):
        fit.bootstrap(method="parametric")


def test_clusters_are_drawn_whole_and_by_default():
    data = {"y": [1.0, 10, 100, 20, 200, 600], "g": list("abcbcc")}
    boot = ex.ols("y ~ 1", data, cluster="g").bootstrap(200, seed=0)
    draws = [(a, b, 3 - a - b) for a in range(4) for b in range(4 - a)]
    means = {round(np.dot(draw, [1, 30, 900]) / np.dot(draw, [1, 2, 3]), 6) for draw in draws}
    assert boot.method == "clusters"
    assert set(boot.estimates["Intercept"].dropna().round(6)) | {1} == means


@pytest.mark.parametrize("cluster", [None, "carb"])
def test_frequency_weights_equal_repeated_rows(cluster):
    data = CARS.assign(count=np.arange(32) % 4)
    weighted = ex.ols("mpg ~ hp", data, freq_weights="count", cluster=cluster)
    repeated = ex.ols("mpg ~ hp", data.loc[data.index.repeat(data["count"])], cluster=cluster)
    assert_allclose(weighted.bootstrap(20, seed=3).estimates, repeated.bootstrap(20, seed=3).estimates)


def test_intervals_and_moments_come_from_the_replications():
    fit = ex.ols("mpg ~ hp", CARS)
    boot = fit.bootstrap(99, seed=0)
    draws = boot.estimates
    percentiles = draws.quantile([0.05, 0.95]).T.to_numpy()
    assert_allclose(boot.conf_int(0.9), percentiles)
    assert_allclose(boot.conf_int(0.9, method="basic"), 2 * fit.estimates[:, None] - percentiles[:, ::-1])
    assert_allclose(
        boot.conf_int(method="normal").upper, 2 * fit.params - draws.mean() + 1.959964 * draws.std()
    )
    assert_allclose(boot.cov, draws.cov())
    assert_allclose(boot.summary().to_frame()["bias"], draws.mean() - fit.params)


def test_a_seed_gives_the_same_replications_on_an_executor():
    fit = ex.ols("mpg ~ hp", CARS)
    with ThreadPoolExecutor(3) as pool:
        assert_array_equal(
            fit.bootstrap(40, seed=5, executor=pool).estimates, fit.bootstrap(40, seed=5).estimates
        )
    assert not fit.bootstrap(5).estimates.equals(fit.bootstrap(5).estimates)


def test_failures_are_counted_shown_and_warned_of():
    fit = ex.ols("mpg ~ rare", CARS.assign(rare=np.arange(32) == 0))
    with pytest.warns(ex.ConvergenceWarning, match="refits failed") as caught:
        boot = fit.bootstrap(300, seed=0)
    assert len(caught) == 1 and not boot.converged
    assert boot.n_failed / 300 == pytest.approx((31 / 32) ** 32, abs=0.09)
    assert list(boot.failures.index) == list(np.flatnonzero(boot.estimates.isna().all(axis=1)))
    assert f"{boot.n_failed} of 300" in str(boot) and "rare" in boot.failures.iloc[0]
    assert_allclose(boot.se, boot.estimates.std())


def test_refits_are_aligned_and_may_be_infinite(given):
    class Swapping:
        n_rows, cluster, freq_weights = 10, None, None

        def refit(self, fit, rows, counts=None):
            again = given({"a": 9, "b": 1, "df": 1}, [1, 1, 1])
            again.aligned = lambda reference: given(
                {"a": 1, "b": 9, "df": np.inf if rows[0] < 3 else 5}, [1] * 3
            )
            return again

    boot = given({"a": 1, "b": 9, "df": 5}, [1, 1, 1], model=Swapping()).bootstrap(50, seed=0)
    pd.testing.assert_series_equal(boot.se, pd.Series({"a": 0, "b": 0, "df": np.inf}, name="se"))
    assert list(boot.conf_int().loc["df"]) == [5, np.inf]
    assert "df is infinite in" in str(boot)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"replications": 1}, ValueError, "replications"),
        ({"replications": 10**12}, ValueError, "limit"),
        ({"method": "cluster"}, ValueError, "Did you mean 'clusters'"),
        ({"method": "clusters"}, ValueError, "cluster="),
        ({"seed": "one"}, TypeError, "seed"),
        ({"executor": 4}, TypeError, "executor"),
    ],
)
def test_bad_options_are_explained(options, error, message):
    with pytest.raises(error, match=message):
        ex.ols("mpg ~ hp", CARS).bootstrap(**options)


@pytest.mark.parametrize("method", ["cases", "parametric"])
def test_components_of_equal_size_keep_their_identity(method):
    y = np.repeat([0, 10], 60) + np.random.default_rng(0).normal(size=120)
    fit = ex.mixture("y ~ 1", {"y": y}, k=2, family="normal")
    boot = fit.bootstrap(150, method=method, seed=0, threads=1)
    assert 0.3 < (boot.estimates["proportion[0]"] < 0.5).mean() < 0.7
    assert_allclose(boot.se, fit.se, rtol=0.3)


@pytest.mark.parametrize("estimator", ["ols", "gmm", "gmm, function"])
def test_autocorrelated_fits_are_resampled_in_blocks(estimator):
    rng = np.random.default_rng(0)
    x, w, y = autoregression(rng, 0.8, (3, 3000))
    fit, _ = regress(estimator, {"x": x, "w": w, "y": y}, cov="HAC")
    boot = fit.bootstrap(150, seed=0, threads=1)
    assert boot.method == "blocks" and f"blocks of {boot.block_length}" in str(boot)
    slope = (1 + 0.8**2) / (1 - 0.8**2)
    assert_allclose(boot.se, np.sqrt(np.array([1 / 0.2**2, slope, slope]) / 3000), rtol=0.2)
    assert_allclose(np.diag(boot.cov), boot.se**2)


def test_a_mixture_is_resampled_by_counts():
    rng = np.random.default_rng(0)
    columns = {
        "y": rng.normal(size=200) + 6 * (np.arange(200) % 3 == 0),
        "n": rng.integers(1, 4, 200) * 10**6,
    }
    fit = ex.mixture("y ~ 1", columns, k=2, family="normal", freq_weights="n", seed=0, threads=1)
    assert_allclose(fit.bootstrap(100, seed=0, threads=1).se, fit.se, rtol=0.3)


def test_block_length_is_checked():
    cars = ex.datasets.mtcars()
    fit = ex.mle("mpg ~ hp", cars, family="normal")
    assert fit.bootstrap(5, block_length=4, seed=0, threads=1).block_length == 4
    for options in ({"method": "blocks"}, {"block_length": 17}, {"method": "cases", "block_length": 4}):
        with pytest.raises(ValueError, match="block_length"):
            fit.bootstrap(5, **options)


@pytest.mark.parametrize("clusters", [None, np.arange(200) % 100])
@pytest.mark.parametrize("estimator", ["ols", "gmm", "gmm, function", "mle", "mle, function"])
def test_counts_too_large_to_repeat_are_resampled(estimator, clusters):
    rng = np.random.default_rng(0)
    columns = dict(zip("xwy", rng.normal(size=(3, 200)), strict=True))
    fit, _ = regress(estimator, columns, freq_weights=rng.integers(1, 4, 200) * 10**7, cluster=clusters)
    boot = fit.bootstrap(100, seed=0, threads=1)
    assert boot.n_failed == 0
    assert_allclose(boot.se[:3], fit.se[:3], rtol=0.25)
