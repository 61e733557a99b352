"""Prediction under ``random=``, against lme4 and against each subject's multivariate normal."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import estimix as ex
from estimix.mixtures.predict import group_errors
from tests.mixtures.test_subjects import cohort, lines_at, two_classes
from tests.reference import frame


@pytest.fixture(scope="module")
def d():
    return cohort(120, spread=0.4)


@pytest.fixture(scope="module")
def fit(d):
    return two_classes(d, random="~ 1 + t", scale="~ t", gate="~ age", n_starts=4)


def effects_covariance(params):
    one, other = params["random:sd(Intercept)"], params["random:sd(t)"]
    cross = one * other * params["random:cor(Intercept, t)"]
    return np.array([[one**2, cross], [cross, other**2]])


def normals(fit, rows):
    """Each component's proportion, mean and covariance for one subject's rows."""
    Z = np.column_stack([np.ones(len(rows)), rows.t])
    shared = Z @ effects_covariance(fit.params) @ Z.T
    covariances = [shared + np.diag(np.exp(Z @ scale)) for scale in fit.scale]
    return special.softmax(fit.gate @ [1, rows.age.iloc[0]]), lines_at(fit, rows).T, np.array(covariances)


def test_one_class_agrees_with_lme4():
    """ranef(condVar = TRUE), fitted and predict, for lmer(Reaction ~ Days + (1 + Days | Subject)) by ML."""
    fit = ex.mle("Reaction ~ Days", frame("sleepstudy.csv"), group="Subject", random="~ 1 + Days")
    ranef = [[2.81568, 9.07553], [-40.04849, -8.64407], [-1.03742, -10.59944], [12.11894, 1.31069]]
    assert_allclose(fit.random_effects.loc[[308, 309, 335, 372], ["Intercept", "Days"]], ranef, atol=1e-3)
    assert_allclose(fit.random_effects_sd.loc[308], [11.872954, 2.271075], rtol=1e-5)
    assert_allclose(fit.predict(given="fitted").iloc[[0, 9, 99]], [254.22079, 430.10617, 457.96839])
    assert_allclose(fit.predict({"Subject": 308, "Days": 12}, given="fitted"), 488.73463)


def test_a_subject_is_a_mixture_of_multivariate_normals(fit, d):
    rows = d[d.id == fit.group_membership.max(axis=1)[d.groupby("id").size() > 3].idxmin()]
    past, last, label = rows[:-1], rows[-1:], rows.id.iloc[0]
    shares, means, covariances = normals(fit, rows)

    def joint(count):
        laws = map(stats.multivariate_normal, means[:, :count], covariances[:, :count, :count])
        return shares * [law.pdf(rows.y[:count]) for law in laws]

    membership = joint(len(rows)) / joint(len(rows)).sum()
    assert_allclose(fit.group_membership.loc[label], membership)
    assert_allclose(fit.group_loglik(rows), np.log(joint(len(rows)).sum()))

    alone = fit.distribution(last.drop(columns="id"))
    assert_allclose(alone.cdf(2.0), shares @ stats.norm.cdf(2, means[:, -1], covariances[:, -1, -1] ** 0.5))
    assert_allclose(fit.sigma.loc[last.index[0]], np.exp(fit.scale @ [1, last.t.iloc[0]] / 2))

    slopes = np.linalg.solve(covariances[:, :-1, :-1], covariances[:, :-1, -1:])[..., 0]
    centres = means[:, -1] + (slopes * (past.y.to_numpy() - means[:, :-1])).sum(axis=1)
    sigmas = np.sqrt(covariances[:, -1, -1] - (slopes * covariances[:, :-1, -1]).sum(axis=1))
    below = joint(len(past)) @ stats.norm.cdf(last.y.iloc[0], centres, sigmas) / joint(len(past)).sum()
    assert_allclose(fit.distribution(last, given=past).cdf(), below)
    assert_allclose(fit.quantile_residuals[last.index], special.ndtri(below))

    D = effects_covariance(fit.params)
    cross = D @ [np.ones(len(rows)), rows.t]
    gains = cross @ np.linalg.inv(covariances)
    effects = np.einsum("jan,jn->ja", gains, rows.y.to_numpy() - means)
    squares = (D - gains @ cross.T).diagonal(axis1=1, axis2=2) + effects**2
    assert_allclose(fit.random_effects.loc[label], membership @ effects)
    assert_allclose(fit.random_effects_sd.loc[label] ** 2, membership @ squares - (membership @ effects) ** 2)


@pytest.mark.parametrize("weights", [None, "weights", "freq_weights"])
@pytest.mark.parametrize("family", ["normal", "log-normal"])
def test_the_rows_add_up_to_the_kernels_likelihood(d, family, weights):
    w = np.ones(len(d)) if weights is None else np.arange(len(d)) % 3 + 1.0
    w = w[pd.factorize(d.id)[0]] if weights == "weights" else w
    options = {"random": "~ 1", "family": family, "n_starts": 2, **({weights: w} if weights else {})}
    fit = two_classes(
        d.assign(y=np.exp(d.y) if family == "log-normal" else d.y), "y ~ t + offset(age)", **options
    )
    assert_allclose(fit.distribution().logpdf() @ (w / w.mean() if weights == "weights" else w), fit.loglik)


@pytest.mark.parametrize("piece", [7, 10_000])
def test_errors_given_measurements_follow_the_delta_method(fit, d, piece, monkeypatch):
    monkeypatch.setattr(group_errors, "PIECE_VALUES", 1)
    monkeypatch.setattr(group_errors, "FEWEST_ROWS", piece)
    given = d[d.id < "s0008"]
    new = given.drop_duplicates("id").assign(t=9.0)

    def means(p):
        def block(part, name):
            return np.array([[p.get(f"{part}[{j}]:{c}", 0) for c in ("Intercept", name)] for j in range(2)])

        at = SimpleNamespace(
            params=p, location=block("location", "t"), scale=block("scale", "t"), gate=block("gate", "age")
        )
        for subject in new.id:
            rows = given[given.id == subject]
            shares, centres, covariances = normals(at, rows)
            joint = shares * [
                stats.multivariate_normal.pdf(rows.y, *law) for law in zip(centres, covariances, strict=True)
            ]
            cross = [1, 9] @ effects_covariance(p) @ [np.ones(len(rows)), rows.t]
            shifts = np.linalg.solve(covariances, (rows.y.to_numpy() - centres)[..., None])[..., 0] @ cross
            yield joint @ (at.location @ [1, 9] + shifts) / joint.sum()

    params, axes = fit.params, np.linalg.eigh(fit.cov)
    steps = 1e-5 * (axes.eigenvectors * np.sqrt(axes.eigenvalues)).T
    centre = np.array(list(means(params)))
    errors = np.linalg.norm([list(means(params + step)) - centre for step in steps], axis=0) / 1e-5
    found = fit.predict(new, given=given, interval="confidence")
    assert_allclose(found["mean"], centre)
    assert_allclose(found.upper - found["mean"], stats.norm.ppf(0.975) * errors, rtol=1e-3)


def test_the_mean_of_a_log_normal_includes_the_effects(d):
    fit = ex.mle("y ~ t", d.assign(y=np.exp(d.y)), family="log-normal", group="id", random="~ 1 + t")

    def log_mean(p):
        variance = np.exp(p["scale[0]:Intercept"]) + [1, 5] @ effects_covariance(p) @ [1, 5]
        return p["location[0]:Intercept"] + 5 * p["location[0]:t"] + variance / 2

    found, expected = np.log(fit.predict({"t": 5}, interval="confidence")), fit.delta(log_mean)
    assert_allclose(found["mean"], expected.params)
    assert_allclose(found[["lower", "upper"]], expected.conf_int(), rtol=1e-5)


def test_draws_share_their_effects(fit):
    rows = pd.DataFrame({"id": np.arange(30_000) // 3, "t": np.tile([0.0, 4, 8], 10_000), "age": 0.3})
    shares, means, covariances = normals(fit, rows[:3])
    expected = np.tensordot(shares, covariances, 1) + np.cov(means.T, aweights=shares, bias=True)
    rows["y"] = fit.simulate(rows, seed=0)
    assert_allclose(np.cov(rows.y.to_numpy().reshape(-1, 3).T), expected, rtol=0.05, atol=0.03)
    # Later values that are drawn given the first have the same joint distribution.
    later = rows.t > 0
    rows.loc[later, "y"] = fit.simulate(rows[later], given=rows[~later], seed=1)
    scores = fit.distribution(rows).quantile_residuals().to_numpy()
    assert_allclose(np.cov(scores.reshape(-1, 3).T), np.eye(3), atol=0.05)


def test_a_missing_column_of_the_effects_blanks_its_row(d):
    fit = ex.mle("y ~ 1", d, group="id", random="~ 1 + t")
    holed = d.assign(t=d.t.mask(d.t > 7))
    found = fit.predict(holed, given=holed, interval="prediction")
    assert found.isna().all(axis=1).equals(d.t > 7)
    assert_allclose(found.dropna(), fit.predict(holed.dropna(), given=holed.dropna(), interval="prediction"))
    with pytest.raises(ValueError, match="cannot be combined with random"):
        fit.simulate(truncate=(0, None))
