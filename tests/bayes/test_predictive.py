"""A posterior's quantiles, whole distribution, held-out likelihood, plot and prior predictive draws."""

import functools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import estimix as ex
from estimix.bayes import distribution

pytestmark = pytest.mark.filterwarnings("ignore::estimix.ConvergenceWarning")

RNG = np.random.default_rng(0)
D = pd.DataFrame({"x": RNG.uniform(0, 2, 120), "id": np.arange(120) // 4})
D["y"] = D.x + RNG.normal(size=120)
D["two"], D["visits"] = D.y + 6 * (D.id % 3 == 0), RNG.poisson(np.exp(D.x)) * (RNG.random(120) < 0.7)
D["capped"], D["panel"] = D.y.clip(lower=0.5), D.y + RNG.normal(size=30)[D.id]
NEW = D[:8].set_axis(list("abcdefgh"))
MODELS = {
    "linear": ("y ~ x", {}),
    "scaled": ("y ~ x", {"scale": "~ x"}),
    "mixture": ("two ~ x", {"k": 2, "gate": "~ x", "shared": "location:x"}),
    "counts": ("visits ~ x", {"family": "negative-binomial", "zero": "~ 1"}),
    "censored": ("capped ~ x", {"censor": (0.5, None), "family": "t"}),
    "groups": ("panel ~ x", {"group": "id", "random": "~ x"}),
    "smooth": ("y ~ s(x, k=5)", {}),
}


@functools.cache
def sampled(name):
    formula, options = MODELS[name]
    return ex.gibbs(formula, D, chains=2, draws=25, warmup=60, seed=0, check=False, threads=1, **options)


@pytest.mark.parametrize("name", ["linear", "scaled"])
def test_normal_draws_by_hand(name):
    posterior = sampled(name)
    b = posterior.to_frame().to_numpy().T[..., None]
    x = NEW.x.to_numpy()
    laws = stats.norm(b[0] + b[1] * x, np.sqrt(b[2]) if name == "linear" else np.exp((b[2] + b[3] * x) / 2))
    found = posterior.predict(NEW, of=0.9, interval="credible")
    assert list(found.columns) == ["quantile", "lower", "upper"]
    assert_allclose(
        found.T, [laws.ppf(0.9).mean(axis=0), *np.quantile(laws.ppf(0.9), [0.025, 0.975], axis=0)]
    )
    own = posterior.distribution(NEW)
    assert_allclose(own.cdf(), laws.cdf(NEW.y).mean(axis=0))
    assert_allclose(posterior.distribution(NEW[:1]).sf([0, 1]), [laws.sf(y)[:, 0].mean() for y in (0, 1)])
    assert_allclose(own.var(), laws.var().mean(axis=0) + laws.mean().var(axis=0))
    assert_allclose(own.quantile_residuals(), stats.norm.ppf(own.cdf()))
    assert_allclose(posterior.log_likelihood(NEW).reshape(50, -1), laws.logpdf(NEW.y))
    assert_allclose(posterior.log_likelihood(NEW[["x"]], NEW.y), posterior.log_likelihood(NEW))
    assert_allclose(own.simulate(4000, seed=0).std(axis=1), own.std(), rtol=0.05)


@pytest.mark.parametrize("name", MODELS)
def test_the_distribution_agrees_with_the_draws(name):
    posterior = sampled(name)
    own, logs = posterior.distribution(NEW), posterior.log_likelihood(NEW)
    assert_allclose(logs, posterior.log_likelihood()[..., : logs.shape[2]])
    assert own.mean().index.equals(NEW.index)
    assert_allclose(own.mean(), posterior.predict(NEW))
    if name != "groups":
        assert_allclose(own.logpdf(), special.logsumexp(logs, axis=(0, 1)) - np.log(50))
    upper = own.quantile(0.9)
    assert (own.cdf(upper) >= 0.9 - 1e-8).all()
    assert (own.cdf(upper - 1e-3) < 0.9).all()
    assert_allclose(own.membership().sum(axis=1), 1)
    band = posterior.predict(NEW, of=0.9, interval="credible")
    assert ((band.lower <= upper) & (upper <= band.upper)).all()


@pytest.mark.parametrize("name", MODELS)
def test_stacks_of_draws_give_what_single_draws_do(name, monkeypatch):
    def answers():
        own = sampled(name).distribution(NEW, observed=True)
        return np.column_stack(
            [
                own.location,
                own.sigma,
                own.zero,
                own.membership(),
                own.logpdf(),
                own.logsf(),
                own.quantile_residuals(),
            ]
        )

    stacked = answers()
    monkeypatch.setattr(distribution, "TILE_VALUES", 1)
    assert_allclose(stacked, answers(), rtol=1e-9, atol=1e-12)


def test_the_observed_response_and_missing_rows():
    new = NEW.assign(x=[np.nan, *NEW.x[1:]])
    own = sampled("censored").distribution(new, observed=True)
    assert_allclose(own.quantile(0.01), [np.nan, *[0.5] * 7])
    assert_allclose(own.mean(), sampled("censored").predict(new, observed=True))
    assert_allclose(sampled("censored").predict(new, of=0.01, observed=True), own.quantile(0.01))
    with pytest.raises(ValueError, match="does not hold the response"):
        sampled("linear").log_likelihood(NEW[["x"]])


@pytest.mark.parametrize("name", MODELS)
def test_plots(name):
    pytest.importorskip("matplotlib")
    assert sampled(name).plot().axes[0].get_xlabel() == "x"
    axes = sampled(name).plot_predictive(prior=True, replicates=20, seed=0).axes[0]
    assert len(axes.lines) == 21
    assert np.isfinite(axes.get_xlim()).all()


@pytest.mark.parametrize("scale", [None, "~ 1"])
def test_the_prior_predictive_has_the_priors_moments(scale):
    prior = ex.Prior(mean=[1, -2], variance=[4, 9], sigma2_shape=5, sigma2_scale=8)
    posterior = ex.gibbs("y ~ x", D, scale=scale, prior=prior, draws=5, warmup=5, check=False)
    y = posterior.prior_predictive({"x": [0.0, 2.0]}, draws=20_000, seed=0)[0]
    assert_allclose(y.mean(axis=0), [1, -3], atol=0.15)
    assert_allclose(np.cov(y.T), [[6, 4], [4, 42]], rtol=0.08)


@pytest.mark.parametrize("name", list(MODELS)[1:])
def test_prior_draws_are_those_of_the_printed_prior(name):
    model = sampled(name).model
    draws = dict(zip(model.names, model.prior_draws(5000, np.random.default_rng(0)), strict=False))
    printed = model.prior.table.to_frame()
    for label, row in printed.drop("location:Intercept").iterrows():
        own = draws.get(label, draws.get(label.replace(":", f"[{model.layout.k - 1}]:")))
        if own is not None:
            assert_allclose([own.mean(), own.std()], [row["Mean"], row["SD"]], atol=0.05 * row["SD"])
    if name == "censored":
        assert_allclose(draws["df"].mean(), 1.5 / 0.15, rtol=0.05)
    if name == "smooth":
        assert_allclose(np.median(draws[model.names[-1]]), model.prior.smooths[0].scale * 0.765, rtol=0.07)


def test_a_linear_posteriors_centiles_are_those_of_students_t(tmp_path):
    """Under a flat prior, the predictive distribution is that of the prediction interval of least squares."""
    posterior, line = ex.gibbs("y ~ x", D, seed=0, check=False), ex.ols("y ~ x", D)
    limits = line.predict(NEW, interval="prediction", level=0.8)
    assert_allclose(posterior.centiles(NEW, [10, 50, 90]), limits[["lower", "mean", "upper"]], atol=0.03)
    t = (NEW.y - limits["mean"]) / (limits.upper - limits["mean"]) * stats.t.ppf(0.9, 118)
    assert_allclose(posterior.z_scores(NEW), stats.norm.ppf(stats.t.cdf(t, 118)), atol=0.03)
    assert_allclose(posterior.z_scores()[:8], posterior.z_scores(NEW))
    assert len(posterior.plot_centiles().axes[0].lines) >= 7
    assert len(posterior.plot_worm(by="x").axes) == 4
    posterior.save(tmp_path / "model")
    loaded = ex.load(tmp_path / "model")
    assert_allclose(loaded.centiles(NEW), posterior.centiles(NEW))
    assert_allclose(loaded.z_scores(NEW), posterior.z_scores(NEW))


@pytest.mark.parametrize("options", [{}, {"scale": "~ 1"}])
def test_a_failed_check_names_a_pile_as_a_fits_does(options):
    x, noise = np.random.default_rng(1).normal(size=(2, 400))
    data = {"x": x, "y": np.maximum(x + noise, 0)}
    posterior = ex.gibbs("y ~ x", data, chains=1, draws=50, warmup=50, seed=0, check=False, **options)
    assert "y has a pile at 0" in posterior.check().message
    assert posterior.check().message == ex.mle("y ~ x", data).check().message
