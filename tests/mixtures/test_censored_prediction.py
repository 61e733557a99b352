"""Likelihoods by row, predictions and residuals of censored, truncated and rounded responses."""

import pickle
from dataclasses import replace

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import estimix as ex
from estimix.families.base import Values
from estimix.families.registry import FAMILIES
from estimix.mixtures.fit import MixtureFit
from estimix.mixtures.predict.conditional import Conditional
from estimix.mixtures.predict.observed import Observed
from tests.mixtures.test_families import each_family, options, table

INF = np.inf


def single(family, location=0.0, sigma=1.0, skew=0.0, df=INF, trials=1.0):
    at = Values(*np.array([location, sigma, skew, df], dtype=float)[:, None, None], np.array([trials]))
    return Conditional(FAMILIES[family], at, np.ones((1, 1)), None, pd.RangeIndex(1))


def limited(latent, **limits):
    return Observed.of(latent, {name: np.array([float(value)]) for name, value in limits.items()})


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 400)
    latent = 0.3 + x + rng.normal(size=400)
    return pd.DataFrame({"x": x, "latent": latent, "y": latent.clip(0), "limit": rng.uniform(-1, 0.5, 400)})


@pytest.fixture(scope="module")
def tobit(data):
    return ex.mle("y ~ x", data, censor=(0, None))


def line(fit, x):
    return fit.location[0, 0] + fit.location[0, 1] * np.asarray(x), np.exp(fit.scale[0, 0] / 2)


def test_the_tobits_closed_forms(tobit):
    new = {"x": [-3.0, 0.0, 2.0, np.nan]}
    mu, sigma = line(tobit, new["x"])
    above, height = stats.norm.cdf(mu / sigma), stats.norm.pdf(mu / sigma)
    mean = above * mu + sigma * height
    assert_allclose(tobit.predict(new), mu)
    assert_allclose(tobit.predict(new, observed=True), mean, rtol=1e-11)
    assert_allclose(tobit.predict(new, of=0.8, observed=True), stats.norm.ppf(0.8, mu, sigma).clip(0))
    seen = tobit.distribution(new, observed=True)
    assert_allclose(seen.var(), above * (mu**2 + sigma**2) + mu * sigma * height - mean**2, rtol=1e-10)
    assert_allclose([seen.cdf(0), seen.pdf(0), seen.cdf(-1e-9)], [1 - above, 1 - above, 0 * mu], rtol=1e-11)
    assert_array_equal(seen.pdf(-1), 0 * np.abs(mu))
    assert_allclose(seen.pdf(1), stats.norm.pdf(1, mu, sigma))
    assert_allclose(tobit.distribution(new).pdf(0), stats.norm.pdf(0, mu, sigma))
    assert_allclose(tobit.predict(new, observed=True, truncate=(0, None)), mean / above, rtol=1e-10)


def test_prediction_intervals_are_censored(tobit):
    new = {"x": [-3.0, 0.0, 3.0]}
    latent, seen = (tobit.predict(new, interval="prediction", observed=each) for each in (False, True))
    assert_allclose(seen[["lower", "upper"]], latent[["lower", "upper"]].clip(0), rtol=1e-8)


def test_new_rows_have_limits_as_the_fit_did(data):
    fit = ex.mle("latent ~ x", data, censor=("limit", None))
    want, new = fit.predict(observed=True), data[["x"]]
    assert_allclose(fit.predict(data, observed=True), want)
    assert_allclose(fit.predict(new, observed=True, censor=(data.limit, None)), want)
    assert_allclose(fit.predict(observed=True, censor=(None, None)), fit.fitted, atol=1e-12)
    assert fit.predict({"x": [0, 0], "limit": [0, np.nan]}, observed=True).isna().tolist() == [False, True]
    assert fit.predict(data[:0], observed=True).empty
    assert_allclose(fit.distribution(data[["x", "latent"]]).mean(), fit.fitted)
    for call in (
        lambda: fit.predict(new, observed=True),
        lambda: fit.simulate(new),
        lambda: fit.distribution(data[["x", "latent"]]).logpdf(),
    ):
        with pytest.raises(ValueError, match="give the column 'limit', or censor="):
            call()
    with pytest.raises(ValueError, match="needs observed=True"):
        fit.predict(new, censor=(0, None))


@pytest.mark.parametrize(
    ("low", "high"), [(40, INF), (-INF, -40), (40, 40.5), (0.3, 0.3 + 1e-8), (-40, -40 + 1e-8)]
)
def test_far_tails_and_narrow_intervals_keep_their_digits(low, high):
    with mp.workdps(80):
        a, b = sorted(np.abs([low, high]))
        chance = mp.ncdf(-a) - mp.ncdf(-b)
        log_chance, mean = float(mp.log(chance)), float((mp.npdf(low) - mp.npdf(high)) / chance)
    seen = limited(single("normal"), floor=low, ceiling=high)
    assert_allclose(seen.log_mass(), log_chance, rtol=1e-13)
    assert_allclose(seen.mean(), mean, rtol=1e-13)
    if high - low > 0.1:
        assert_allclose(seen.quantile(0.3), stats.truncnorm.ppf(0.3, low, high), rtol=1e-12)
        assert_allclose(np.exp(seen.log_tails(seen.quantile(0.3))[0]), 0.3, rtol=1e-9)
        drawn = seen.repeated(pd.RangeIndex(300)).draw(np.random.default_rng(0))
        assert stats.kstest(drawn, stats.truncnorm(low, high).cdf).pvalue > 0.01


@each_family
@pytest.mark.parametrize("ends", [(0.1, 0.3, 0.8, 0.95), (0.999, None, None, None), (None, 0.4, None, None)])
def test_observed_moments_against_plain_integrals(family, ends):
    latent = single(family.name, *family.example)
    floor, least, most, ceiling = (
        default if p is None else latent.quantile(p)[0]
        for p, default in zip(ends, [-INF, -INF, INF, INF], strict=True)
    )
    seen = limited(latent, floor=floor, ceiling=ceiling, censor_low=least, censor_high=most)
    if ceiling == INF and not latent.has_mean:
        with pytest.raises(ValueError, match="no mean"):
            seen.mean()
        return

    def integral(function):
        def weighted(y):
            y = np.atleast_1d(y)
            return function(np.clip(y, least, most)) * np.exp(latent.repeated(pd.Index(y)).log_density(y))

        if family.discrete:
            return weighted(np.arange(max(floor, 0), min(ceiling, 500) + 1)).sum()
        low = floor if family.additive else max(floor, 0)
        edges = np.unique(np.clip([low, least, most, ceiling], low, ceiling))
        pieces = zip(edges[:-1], edges[1:], strict=True)
        return sum(
            integrate.quad(lambda y: weighted(y)[0], *piece, epsabs=0, epsrel=1e-10)[0] for piece in pieces
        )

    mass = integral(np.ones_like)
    mean = integral(lambda y: y) / mass
    assert_allclose(seen.mean(), mean, rtol=1e-8)
    if ceiling < INF or np.isfinite(latent.variance()):
        assert_allclose(seen.variance(), integral(lambda y: (y - mean) ** 2) / mass, rtol=1e-8)


@pytest.mark.parametrize("df", [1.05, 1.5, 2.0, 2.2])
def test_the_moments_of_a_heavy_tail(df):
    seen = limited(single("t", df=df), floor=0)
    mean = 2 * df / (df - 1) * stats.t.pdf(0, df)
    assert_allclose(seen.mean(), mean, rtol=1e-9)
    assert_allclose(seen.variance(), df / (df - 2) - mean**2 if df > 2 else INF, rtol=1e-9)


def test_censoring_on_both_sides_gives_a_cauchy_a_mean():
    cauchy = single("t", df=1.0)
    assert_allclose(limited(cauchy, censor_low=0, censor_high=1).mean(), np.log(2) / (2 * np.pi) + 0.25)
    with pytest.raises(ValueError, match="no mean"):
        limited(cauchy, censor_low=0).mean()


@pytest.mark.parametrize("mean", [1e-6, 2.0, 1e6])
def test_the_mean_of_a_zero_truncated_poisson(mean):
    assert_allclose(
        limited(single("poisson", np.log(mean)), floor=1).mean(), mean / -np.expm1(-mean), rtol=1e-12
    )


def fitted(family, zero, n=600):
    """A mixture that is truncated below and censored above, and is rounded if it can be."""
    data = table(family, n, gap=2.5, zeros=0.15 * bool(zero))
    floor, high = np.quantile(data.y[data.y != 0], [0.05, 0.85], method="lower")
    limits = {"censor": (None, high), "truncate": (None, 3 * high) if zero else (floor, None)}
    data = data[(data.y <= 3 * high) if zero else (data.y >= floor)]
    if not family.discrete and not zero:
        data, limits["rounded"] = data.round({"y": 1}), 0.1
    return data, ex.mixture("y ~ x", data, zero=zero, n_starts=2, **limits, **options(family))


@each_family
@pytest.mark.parametrize("zero", [None, "~ x"])
def test_rows_agree_with_the_fit(family, zero):
    data, fit = fitted(family, zero)
    assert_allclose(fit.distribution().logpdf().sum(), fit.loglik, rtol=1e-9)
    assert_allclose(fit.distribution(data).logpdf(), fit.distribution().logpdf(), rtol=1e-8, atol=1e-12)
    assert_allclose(fit.distribution(data).membership(), fit.membership, atol=1e-9)
    assert stats.kstest(fit.quantile_residuals, "norm").pvalue > 0.01
    simulated = fit.simulate(replications=20, seed=1)
    assert stats.ks_2samp(simulated[0], fit._response()).pvalue > 0.001
    seen = pickle.loads(pickle.dumps(fit)).distribution(data[:2], observed=True)
    drawn = seen.simulate(4_000, seed=0)
    assert (np.abs(drawn.mean(axis=1) - seen.mean()) < 4 * seen.std() / np.sqrt(4_000)).all()
    assert_allclose(drawn.le(seen.median(), axis=0).mean(axis=1), seen.cdf(seen.median()), atol=0.03)
    assert_allclose(drawn.std(axis=1), seen.std(), rtol=0.08)


@pytest.mark.parametrize(
    ("family", "zero", "of"),
    [
        ("skew-t-normal", None, "mean"),
        ("skew-t-normal", None, 0.3),
        ("gamma", "~ x", "mean"),
        ("poisson", "~ x", "mean"),
    ],
)
def test_observed_confidence_limits_follow_the_delta_method(family, zero, of):
    fit, new = fitted(FAMILIES[family], zero)[1], {"x": [-0.5, 1.0]}
    theta, covariance = fit.solution.theta, fit.solution.covariance

    def predicted(step):
        moved = MixtureFit(fit.model, replace(fit.solution, theta=theta + step.reshape(theta.shape)))
        return FAMILIES[family].link(moved.predict(new, of=of, observed=True).to_numpy(), 1)

    variances, directions = np.linalg.eigh(covariance)
    steps = 1e-4 * (directions * np.sqrt(variances.clip(0))).T
    error = np.hypot.reduce([predicted(step) - predicted(-step) for step in steps]) / 2e-4
    got = FAMILIES[family].link(fit.predict(new, of=of, observed=True, interval="confidence").to_numpy(), 1)
    assert_allclose(got[:, 2] - got[:, 0], stats.t.ppf(0.975, fit._test_df()) * error, rtol=1e-4)


def test_a_truncated_mixture_against_scipy():
    data = table(FAMILIES["normal"], gap=2.0).query("y > 0.8")
    fit = ex.mixture("y ~ x", data, family="normal", truncate=(0.8, None), censor=(None, 3))
    y = data.y.to_numpy()[:, None]
    normal = stats.norm(
        fit.location[:, 0] + np.outer(data.x, fit.location[:, 1]), np.exp(fit.scale[:, 0] / 2)
    )
    joint, mass = (
        fit.proportions * np.where(y >= 3, normal.sf(3), normal.pdf(y)),
        normal.sf(0.8) @ fit.proportions,
    )
    membership = joint / joint.sum(axis=1, keepdims=True)
    assert_allclose(fit.distribution().logpdf(), np.log(joint.sum(axis=1) / mass))
    assert_allclose(fit.membership, membership, atol=1e-12)
    assert_allclose(fit.icl, fit.bic - 2 * np.log(membership.max(axis=1)).sum())
    scores, exact = -special.ndtri(normal.sf(np.minimum(y, 3)) @ fit.proportions / mass), data.y < 3
    assert_allclose(fit.quantile_residuals[exact], scores[exact], atol=1e-9)
    assert (fit.quantile_residuals[~exact] > scores[~exact]).all()


def test_the_summary_says_what_was_seen(data):
    counts = np.arange(400) % 3 + 1
    text = str(ex.mle("latent ~ x", data, censor=(0, 2), truncate=(-9, None), freq_weights=counts).summary())
    words = " ".join(text.split())
    assert f"Left-censored {counts[data.latent <= 0].sum()} " in words.replace(":", "")
    assert f"Right-censored {counts[data.latent >= 2].sum()} " in words.replace(":", "")
    assert "-9 <= y" in words
    visits = table(FAMILIES["poisson"]).query("y > 0")
    fit = ex.mle("y ~ x", visits, family="poisson", truncate=(0, None))
    assert "1 <= y" in str(fit.summary())
    assert_array_equal(fit.distribution(visits[:2], observed=True).cdf(0), 0)


def test_fits_that_observe_differently_are_not_compared(data, tobit):
    ends = data.assign(low=np.where(data.y > 0, data.y, -INF))[::-1]
    same = ex.mle("interval(low, y) ~ 1", ends)
    assert_allclose(tobit.lr_test(same).statistic, 2 * (tobit.loglik - same.loglik))
    assert "cannot be compared" not in str(ex.compare([tobit, same]))
    for other in (ex.ols("y ~ 1", data), ex.mle("y ~ 1", data, censor=(0, None), truncate=(None, 9))):
        with pytest.raises(ValueError, match="censor, truncate or round"):
            tobit.lr_test(other)
        assert "censor, truncate or round" in " ".join(str(ex.compare([tobit, other])).split())


def test_new_intervals_can_be_given_as_an_array():
    x, noise = np.random.default_rng(0).normal(size=(2, 80))
    X, ends = np.vander(x, 2), np.floor(x + noise)[:, None] + [0, 1]
    fit = ex.mle(ends, X)
    law = stats.norm(X[:5] @ fit.location[0], np.exp(fit.scale[0, 0] / 2))
    assert_allclose(fit.z_scores(X[:5], y=ends[:5]), stats.norm.ppf(law.cdf(ends[:5].T).mean(axis=0)))
    assert_allclose(fit.z_scores(X[:5], y=ends[:5, 0]), stats.norm.ppf(law.cdf(ends[:5, 0])))


@pytest.mark.parametrize("floor", [4.0, 30, 45])
def test_quantiles_far_into_a_slanted_tail(floor):
    """With a skew of 1 the cdf is Phi squared. The last tail is past underflow."""
    p, one = np.array([0.01, 0.4, 0.6, 0.999]), np.ones((1, 1))
    at = Values(np.zeros((1, 4)), one, one, np.inf * one, np.ones(1))
    latent = Conditional(FAMILIES["skew-normal"], at, one, None, pd.RangeIndex(4))
    ends = np.append(
        floor, Observed.of(latent, {"floor": floor * one[0], "ceiling": np.inf * one[0]}).quantile(p)
    )
    logs = special.log_ndtr(-ends) + np.log1p(special.ndtr(ends))
    assert_allclose(logs[1:] - logs[0], np.log1p(-p), rtol=1e-8)
