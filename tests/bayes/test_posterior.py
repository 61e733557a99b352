import pickle
import subprocess
import sys

import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimix as ex
from tests.bayes.loo import leave_one_out
from tests.reference import frame

CARS = frame("mtcars.csv").set_axis([f"car {row}" for row in range(32)])
X = np.column_stack([np.ones(32), CARS.hp])
NEW = pd.DataFrame({"hp": [60, np.nan, 400]}, index=["a", "b", "c"])


@pytest.fixture(scope="module")
def posterior():
    return ex.gibbs("mpg ~ hp", CARS, seed=0)


def test_summaries_describe_the_draws(posterior):
    draws = posterior.to_frame()
    assert_array_equal(draws.loc[2, "hp"], posterior.draws["hp"][2])
    assert_allclose(posterior.params, draws.mean())
    assert_allclose(posterior.se, draws.std())
    assert_allclose(posterior.cov, draws.cov())
    assert_allclose(posterior.conf_int(0.8), draws.quantile([0.1, 0.9]).T)
    assert_allclose(posterior.location, [draws.mean()[:2]])
    assert_allclose(posterior.scale, [[np.log(draws.sigma2).mean()]])
    assert_allclose(posterior.summary().to_frame()["ess_bulk"], ex.diagnostics.ess_bulk(posterior))
    assert (posterior.converged, posterior.message, posterior.df_resid) == (True, "", 30)


def test_normal_approximations(posterior):
    z = posterior.params["hp"] / posterior.se["hp"]
    assert_allclose(posterior.pvalues[1:], [2 * stats.norm.cdf(-abs(z)), np.nan])
    assert_allclose(posterior.wald_test("hp = 0").statistic, z**2)


@pytest.mark.parametrize(
    ("draws", "text"), [(1, "too short"), (5, "too short"), (50, "effective sample size")]
)
def test_too_few_draws_warn_once_with_advice(draws, text):
    with pytest.warns(ex.ConvergenceWarning, match=text) as caught:
        posterior = ex.gibbs("mpg ~ hp", CARS, draws=draws, chains=1, seed=0)
        assert not posterior.converged
        assert "Not converged" in str(posterior)
    assert len(caught) == 1
    assert caught[0].filename == __file__


def test_an_unchecked_posterior_is_judged_on_first_use():
    posterior = ex.gibbs("mpg ~ hp", CARS, draws=20, check=False, seed=0)
    assert np.isfinite(posterior.params).all()
    with pytest.warns(ex.ConvergenceWarning):
        assert not posterior.converged


@pytest.mark.parametrize("weights", [None, "wt"])
@pytest.mark.parametrize("new", [None, NEW.dropna()])
def test_intervals_agree_with_the_draws(new, weights):
    posterior = ex.gibbs("mpg ~ hp", CARS[:9], weights=weights, draws=25_000, check=False, seed=0)
    for interval, draws in [
        ("credible", posterior.posterior_mean(new)),
        ("prediction", posterior.posterior_predictive(new, seed=0)),
    ]:
        table = posterior.predict(new, interval=interval, level=0.9)
        assert_allclose((draws < table["lower"].to_numpy()).mean(axis=(0, 1)), 0.05, atol=0.003)
        assert_allclose((draws > table["upper"].to_numpy()).mean(axis=(0, 1)), 0.05, atol=0.003)


def test_flat_prior_gives_the_classical_intervals():
    prior = ex.Prior(0, 1e14, sigma2_shape=1e-10, sigma2_scale=1e-10)
    posterior, fit = ex.gibbs("mpg ~ hp", CARS, prior=prior, seed=0), ex.ols("mpg ~ hp", CARS)
    for interval in ("confidence", "prediction"):
        got, expected = (
            model.predict(NEW, interval=interval)[["lower", "upper"]] for model in (posterior, fit)
        )
        pd.testing.assert_frame_equal(got, expected, rtol=1e-5)


def test_predictions_keep_the_index(posterior):
    expected = posterior.params["Intercept"] + posterior.params["hp"] * NEW.hp
    pd.testing.assert_series_equal(posterior.predict(NEW), expected, check_names=False)
    pd.testing.assert_series_equal(posterior.fitted + posterior.residuals, CARS.mpg, check_names=False)
    assert_allclose(posterior.fitted, X @ posterior.params[:2])


def test_pointwise_log_likelihood():
    posterior = ex.gibbs("mpg ~ hp", CARS, weights="wt", seed=0)
    a, b, variance = (draws[..., None] for draws in posterior.draws.values())
    expected = stats.norm.logpdf(CARS.mpg.to_numpy(), a + b * X[:, 1], np.sqrt(variance))
    expected *= (CARS.wt / CARS.wt.mean()).to_numpy()
    assert_allclose(posterior.log_likelihood(), expected)
    assert_allclose(posterior.log_likelihood(draws=10), expected[:, ::100])


def test_many_rows_are_taken_in_batches():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(9000, 1))
    posterior = ex.gibbs(x[:, 0] + rng.normal(size=9000), x, draws=40, check=False, seed=0)
    assert_allclose(posterior.posterior_mean(), posterior.draws["x0"][..., None] * x[:, 0])
    assert_allclose(
        posterior.predict(interval="prediction")[-1:], posterior.predict(x[-1:], interval="prediction")
    )


def test_results_too_large_for_memory_are_refused():
    y = np.random.default_rng(2).normal(size=500_000)
    posterior = ex.gibbs("y ~ 1", {"y": y}, draws=100_000, check=False, seed=0)
    for method in (posterior.log_likelihood, posterior.posterior_predictive, posterior.to_arviz):
        with pytest.raises(ValueError, match="memory"):
            method()


def test_arviz_summary_and_loo(posterior):
    exported = posterior.to_arviz(seed=0)
    table = az.summary(exported, round_to="none")
    assert_allclose(table[["mean", "sd"]].T, [posterior.params, posterior.se])
    assert_allclose(table[["r_hat", "ess_bulk"]], posterior.diagnostics[["rhat", "ess_bulk"]])
    assert exported.posterior_predictive["mpg"].shape == (4, 1000, 32)
    refitted = 0.0
    for name in CARS.index:
        others = ex.gibbs("mpg ~ hp", CARS.drop(name), check=False, seed=0)
        means = others.posterior_mean(CARS.loc[[name]])[..., 0]
        refitted += np.log(stats.norm.pdf(CARS.mpg[name], means, np.sqrt(others.draws["sigma2"])).mean())
    assert_allclose(leave_one_out(exported)[0], refitted, atol=0.6)


def test_arviz_repeats_counted_rows_and_keeps_reserved_names():
    exported = ex.gibbs("mpg ~ chain", CARS.assign(chain=CARS.hp), freq_weights="carb", seed=0).to_arviz()
    assert_array_equal(exported.observed_data["mpg"], CARS.mpg.repeat(CARS.carb))
    assert exported.log_likelihood["mpg"].shape[2] == CARS.carb.sum()
    assert list(exported.posterior) == ["Intercept", "chain_", "sigma2"]


def test_a_posterior_owns_its_data_and_pickles():
    y, matrix = CARS.mpg.to_numpy().copy(), X.copy()
    posterior = ex.gibbs(y, matrix, seed=0)
    text, loglik = str(posterior), posterior.log_likelihood(draws=2)
    y[:] = matrix[:] = 0
    with pytest.raises(ValueError, match="read-only"):
        posterior.draws["x0"][0] = 0
    restored = pickle.loads(pickle.dumps(posterior))
    assert str(restored) == text
    assert_array_equal(restored.log_likelihood(draws=2), loglik)


def test_summary_counts_dropped_rows():
    posterior = ex.gibbs("Ozone ~ Wind", frame("airquality.csv"), seed=0)
    assert {("Observations", 116), ("Dropped (missing)", 37)} <= set(posterior.summary().facts)


def test_sampling_and_its_verdict_load_no_heavy_library():
    code = (
        "import sys, estimix as ex; ex.gibbs('mpg ~ hp', ex.datasets.mtcars(), seed=0).summary();"
        "print({'scipy.stats', 'matplotlib', 'arviz_stats'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_names_with_a_slash_reach_arviz_and_a_file(tmp_path):
    arviz = pytest.importorskip("arviz")
    post = ex.gibbs("I(mpg/2) ~ I(wt/hp)", ex.datasets.mtcars(), seed=0)
    post.to_arviz().to_netcdf(tmp_path / "posterior.nc")
    read = arviz.from_netcdf(tmp_path / "posterior.nc")
    assert (read.posterior["I(wt \N{DIVISION SLASH} hp)"].values == post.draws["I(wt / hp)"]).all()
    assert list(read.observed_data.data_vars) == ["I(mpg \N{DIVISION SLASH} 2)"]
