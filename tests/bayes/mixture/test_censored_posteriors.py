"""Posteriors of censored, truncated and rounded responses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimix as ex
from estimix.families.registry import FAMILIES
from tests.mixtures.test_families import table

RUN = {"seed": 0, "threads": 1, "progress": False, "chains": 2, "draws": 500, "warmup": 300}


@pytest.fixture(scope="module")
def data():
    return table(FAMILIES["normal"], 2_000).query("y < 1.8")


@pytest.fixture(scope="module")
def posterior(data):
    return ex.gibbs("y ~ x", data, censor=(0.9, None), truncate=(None, 1.8), **RUN)


def normal(posterior, x):
    intercept, slope, scale = (np.asarray(posterior.draws[name])[..., None] for name in posterior.names)
    return stats.norm(intercept + slope * np.asarray(x), np.exp(scale / 2))


def test_it_agrees_with_maximum_likelihood(data, posterior):
    fit = ex.mle("y ~ x", data, censor=(0.9, None), truncate=(None, 1.8))
    assert (np.abs(posterior.params - fit.params) < 0.5 * fit.se).all()
    assert_allclose(posterior.se, fit.se, rtol=0.15)
    assert "Left-censored" in str(posterior.summary())


def test_the_pointwise_likelihood(data, posterior):
    own = normal(posterior, data.x)
    want = np.where(data.y <= 0.9, own.logcdf(0.9), own.logpdf(data.y)) - own.logcdf(1.8)
    assert_allclose(posterior.log_likelihood(), want, rtol=1e-9, atol=1e-12)


def test_latent_and_observed_predictions(posterior):
    new = {"x": [-0.5, 1.5]}
    own = normal(posterior, new["x"])
    mu, variance = own.stats()
    between = mu * (own.cdf(1.8) - own.cdf(0.9)) + variance * (own.pdf(0.9) - own.pdf(1.8))
    means = (0.9 * own.cdf(0.9) + between) / own.cdf(1.8)
    assert_allclose(posterior.posterior_mean(new), mu)
    assert_allclose(posterior.posterior_mean(new, observed=True), means, rtol=1e-9)
    got = posterior.predict(new, observed=True, interval="prediction", level=0.8)
    assert_allclose(got["mean"], means.mean(axis=(0, 1)), atol=0.003)
    assert got.lower[0] == 0.9
    assert_allclose((own.cdf(got.upper) / own.cdf(1.8)).mean(axis=(0, 1)), 0.9, atol=0.003)
    drawn = posterior.posterior_predictive(new, seed=0)
    assert drawn.min() == 0.9 and drawn.max() < 1.8
    assert_allclose(drawn.mean(axis=(0, 1)), got["mean"], atol=0.03)


def test_survival_times_take_the_general_sampler(data):
    columns = data.assign(t=data.y.clip(upper=1.2), died=data.y < 1.2)
    survival, limit = (
        ex.gibbs("Surv(t, died) ~ x", columns, **RUN),
        ex.gibbs("y ~ x", data, censor=(None, 1.2), **RUN),
    )
    assert_allclose(survival.params, limit.params)
    assert survival.posterior_predictive(draws=5, seed=0).max() == 1.2


def test_membership_uses_the_interval():
    data = table(FAMILIES["log-normal"], 400, gap=1.5)
    low = np.floor(data.y / 3) * 3 - 3 * (data.y < 3) * 2  # the first bracket starts below zero
    data = data.assign(
        low=np.where(data.y > 12, 12, low), high=np.where(data.y > 12, np.inf, np.ceil(data.y / 3) * 3)
    )
    model = {"k": 2, "family": "log-normal", "shared": ["location:x", "scale"]}
    posterior, fit = (
        ex.gibbs("interval(low, high) ~ x", data, **model, **RUN),
        ex.mixture("interval(low, high) ~ x", data, **model),
    )
    assert_allclose(posterior.membership, fit.membership, atol=0.1)


def test_a_level_that_is_all_censored_is_reported(data):
    with pytest.warns(ex.ConvergenceWarning, match="censored"):
        ex.gibbs("y ~ x + g", data.assign(g=data.y < 0.3), censor=(0.9, None), **RUN)


def test_the_normal_linear_model_refuses_limits(data):
    with pytest.raises(ValueError, match="takes no censor="):
        ex.gibbs("y ~ x", data, check=False, **RUN).predict(observed=True, censor=(0, None))
