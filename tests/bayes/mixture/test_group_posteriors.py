"""Posteriors with ``group=``, against a grid and against sums over the draws in SciPy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import estimix as ex
from tests.mixtures.test_subjects import cohort

RUN = {"seed": 0, "threads": 1, "progress": False, "chains": 2, "draws": 200, "warmup": 200, "check": False}


@pytest.fixture(scope="module")
def d():
    return cohort()


@pytest.fixture(scope="module")
def posterior(d):
    return ex.gibbs("y ~ t", d, k=2, group="id", **RUN)


def components(posterior, rows):
    """Means and sigmas as draws x components x rows, and proportions."""
    draws = posterior.to_frame()
    lines = draws.filter(like="location").to_numpy().reshape(-1, 2, 2)
    sigmas = np.exp(draws.filter(like="scale").to_numpy()[..., None] / 2)
    return lines @ [np.ones(len(rows)), rows.t], sigmas, draws.filter(like="proportion").to_numpy()[..., None]


def log_joint(posterior, rows):
    means, sigmas, shares = components(posterior, rows)
    return stats.norm.logpdf(rows.y, means, sigmas) @ pd.get_dummies(rows.id).to_numpy(float) + np.log(shares)


def test_it_agrees_with_a_grid():
    ids = np.repeat(np.arange(10), [1, 2, 3, 4, 5] * 2)
    y = 1.6 * (ids % 3 == 0) + np.random.default_rng(0).normal(size=len(ids))
    prior = ex.Prior(0, 1, scale_mean=0, scale_variance=0.25, concentration=3)
    run = RUN | {"draws": 3000}
    posterior = ex.gibbs("y ~ 1", {"y": y}, k=2, group=ids, shared="scale", prior=prior, **run)

    axis = np.linspace(-3.5, 3.5, 36)
    one, other, scale, share = np.ix_(axis, axis, np.linspace(-1.8, 1.5, 14), (np.arange(10) + 0.5) / 10)
    density = np.exp(-(one**2 + other**2) / 2 - 2 * scale**2) * (share * (1 - share)) ** 2
    for own in (y[ids == at] for at in range(10)):
        first, second = (
            stats.norm.pdf(own, mean[..., None], np.exp(scale / 2)[..., None]).prod(axis=-1)
            for mean in (one, other)
        )
        density = density * (share * first + (1 - share) * second)

    def summaries(one, other, scale, share):
        return (one - other) ** 2, share * one + (1 - share) * other, scale, share * (1 - share)

    expected = [(each * density).sum() / density.sum() for each in summaries(one, other, scale, share)]
    drawn = np.array(summaries(*posterior.to_frame().to_numpy().T[:4]))
    assert (np.abs(drawn.mean(axis=1) - expected) < 0.06 * drawn.std(axis=1)).all()


def test_the_group_is_the_unit(posterior, d):
    joint = log_joint(posterior, d)
    logliks = special.logsumexp(joint, axis=1)
    assert_allclose(posterior.log_likelihood().reshape(logliks.shape), logliks)
    assert_allclose(posterior.group_loglik(d), np.log(np.exp(logliks).mean(axis=0)))
    assert_allclose(posterior.group_membership, special.softmax(joint, axis=1).mean(axis=0).T)
    assert_allclose(posterior.classify(d), posterior.group_membership)
    assert_allclose(posterior.membership, posterior.group_membership.loc[d.id])
    assert posterior.class_sizes.sum() == 60
    assert f"entropy {posterior.entropy:.3f}" in str(posterior.summary())


def test_components_keep_their_labels(posterior, d):
    fit = ex.mixture("y ~ t", d, k=2, family="normal", group="id")
    assert_allclose(posterior.aligned(fit).group_membership, fit.group_membership, atol=0.1)
    assert np.ptp(np.sign(posterior.draws["location[0]:t"] - posterior.draws["location[1]:t"])) == 0


def test_prediction_from_measurements(posterior, d):
    past = d[(d.t < 4) & (d.id < "s0008")]
    new = pd.DataFrame({"id": [*sorted(set(past.id)), "unseen"], "t": 9.0})
    means, sigmas, shares = components(posterior, new)
    shares = np.concatenate([special.softmax(log_joint(posterior, past), axis=1), shares], axis=2)
    found = posterior.predict(new, given=past, interval="prediction", level=0.8)
    assert_allclose(found["mean"], (shares * means).sum(axis=1).mean(axis=0))
    assert_allclose((shares * stats.norm.cdf(found.upper, means, sigmas)).sum(axis=1).mean(axis=0), 0.9)
    assert_allclose(posterior.predict(new, given="fitted"), posterior.predict(new, given=d))
    assert_allclose(posterior.predict(new[["t"]]), found["mean"].iloc[-1])
    with pytest.raises(ValueError, match="needs the column 'id'"):
        posterior.posterior_predictive(new[["t"]])


def test_a_group_draws_one_component(posterior):
    drawn = posterior.posterior_predictive({"id": [1, 2, 1], "t": [500.0] * 3}, seed=0).reshape(-1, 3) > 150
    assert (drawn[:, 0] == drawn[:, 2]).all()
    assert 0.35 < (drawn[:, 0] == drawn[:, 1]).mean() < 0.65


def test_frequency_weights_repeat_rows_within_their_group(d):
    counts = np.arange(len(d)) % 3 + 1
    posterior = ex.gibbs("y ~ t", d, k=2, group="id", freq_weights=counts, **RUN)
    expected = special.logsumexp(log_joint(posterior, d.loc[d.index.repeat(counts)]), axis=1)
    assert_allclose(posterior.log_likelihood().reshape(expected.shape), expected)
    pytest.importorskip("arviz")
    exported = posterior.to_arviz()
    assert_allclose(exported.log_likelihood["y"].to_numpy().reshape(expected.shape), expected)
    assert exported.posterior_predictive["y"].shape[-1] == counts.sum()


def test_random_effects_average_over_the_draws():
    d = cohort(spread=0.5)
    posterior = ex.gibbs("y ~ t", d, group="id", random="~ 1", **RUN)
    intercept, slope, scale, sd = posterior.to_frame().to_numpy().T[..., None]
    member = pd.get_dummies(d.id).to_numpy(float)
    variances = 1 / (member.sum(axis=0) / np.exp(scale) + sd**-2)
    means = variances * ((d.y.to_numpy() - intercept - slope * d.t.to_numpy()) @ member) / np.exp(scale)
    assert_allclose(posterior.random_effects["Intercept"], means.mean(axis=0))
    assert_allclose(posterior.random_effects_sd["Intercept"] ** 2, variances.mean(axis=0) + means.var(axis=0))
    assert_allclose(posterior.sigma, np.exp(scale / 2).mean())
    new = pd.DataFrame({"id": ["s0003", "unseen"], "t": 9.0})
    found = posterior.predict(new, given="fitted", interval="prediction")
    centres = intercept + 9 * slope + means[:, [3]] * [1, 0]
    sigmas = np.sqrt(np.exp(scale) + np.column_stack([variances[:, 3], sd**2]))
    assert_allclose(found["mean"], centres.mean(axis=0))
    assert_allclose(stats.norm.cdf(found.lower, centres, sigmas).mean(axis=0), 0.025)


@pytest.mark.parametrize(("k", "random"), [(2, None), (1, "~ 1 + t")])
def test_sampling_weights_widen_by_group(k, random):
    d = cohort(400, spread=0.8 * bool(random))
    options = {"k": k, "group": "id", "random": random, "weights": np.exp(d.id.str[-1].astype(float) / 3)}
    fit = ex.mixture("y ~ t", d, family="normal", **options)
    assert_allclose(ex.gibbs("y ~ t", d, **options, **RUN).aligned(fit).se, fit.se, rtol=0.25)
