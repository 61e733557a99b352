"""What a fit with ``group=`` says of its subjects and of new ones, against sums written out in SciPy."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import estimix as ex
from estimix.mixtures.model.groups import SampleGroups
from estimix.mixtures.model.source import spread_groups

LINES = np.array([[1.0, 0.5], [2.0, 0.1]])


def cohort(subjects=60, seed=0, spread=0.0, most=6):
    """Two overlapping classes, with groups of any size from one row, in no order."""
    rng = np.random.default_rng(seed)
    ids = np.repeat(np.arange(subjects), rng.integers(1, most + 1, subjects))
    age = rng.normal(size=subjects)
    kind = (rng.random(subjects) < special.expit(age - 0.5)).astype(int)
    lines = LINES[kind] + spread * rng.normal(size=(subjects, 2)) @ [[1, 0.1], [0, 0.2]]
    t = rng.uniform(0, 8, len(ids))
    y = lines[ids, 0] + lines[ids, 1] * t + (0.5 + 0.3 * kind[ids]) * rng.normal(size=len(ids))
    d = pd.DataFrame({"id": [f"s{at:04}" for at in ids], "t": t, "age": age[ids], "y": y})
    return d.sample(frac=1, random_state=seed)


def two_classes(d, formula="y ~ t", **options):
    return ex.mixture(formula, d, **{"k": 2, "family": "normal", "group": "id", "penalty": False, **options})


@pytest.fixture(scope="module")
def d():
    return cohort()


@pytest.fixture(scope="module")
def fit(d):
    return two_classes(d, gate="~ age")


def lines_at(fit, rows):
    return fit.location[:, 0] + np.outer(rows.t, fit.location[:, 1])


def log_joint(fit, d):
    """Subjects x components."""
    logs = stats.norm.logpdf(d.y.to_numpy()[:, None], lines_at(fit, d), np.exp(fit.scale[:, 0] / 2))
    age = d.groupby("id").age.first()
    logits = fit.gate[:, 0] + np.outer(age, fit.gate[:, 1])
    return pd.DataFrame(logs, d.id).groupby("id").sum() + special.log_softmax(logits, axis=1)


def test_membership_and_its_reports(fit, d):
    joint = log_joint(fit, d)
    expected = pd.DataFrame(special.softmax(joint, axis=1), joint.index)
    pd.testing.assert_frame_equal(fit.group_membership, expected, check_index_type=False)
    assert_allclose(fit.membership, expected.loc[d.id])
    assert fit.membership.index.equals(d.index)
    assigned = expected.idxmax(axis=1)
    assert fit.labels.tolist() == assigned[d.id].tolist()
    assert fit.group_labels.tolist() == assigned.tolist()
    assert fit.class_sizes.tolist() == assigned.value_counts().sort_index().tolist()
    assert_allclose(fit.classification, expected.groupby(assigned).mean())
    assert_allclose(fit.entropy, 1 - stats.entropy(expected, axis=1).mean() / np.log(2))
    assert_allclose(fit.icl, fit.bic - 2 * np.log(expected.max(axis=1)).sum())
    assert_allclose(fit.classify(d), expected)
    assert_allclose(fit.group_loglik(d), special.logsumexp(joint, axis=1))
    assert f"entropy {fit.entropy:.3f}" in str(fit.summary())
    assert_allclose(pickle.loads(pickle.dumps(fit)).classify(d), expected)


def test_rows_are_the_units_without_groups(d):
    counts = np.arange(len(d)) % 3 + 1
    counted = two_classes(d, group=None, freq_weights=counts)
    repeated = counted.membership.to_numpy().repeat(counts, axis=0)
    assert counted.class_sizes.tolist() == np.bincount(repeated.argmax(axis=1)).tolist()
    assert_allclose(counted.entropy, 1 - stats.entropy(repeated, axis=1).mean() / np.log(2))
    assert_allclose(counted.classification, pd.DataFrame(repeated).groupby(repeated.argmax(axis=1)).mean())
    assert not hasattr(counted, "group_membership")
    for call in (lambda: counted.predict(d, given=d), lambda: counted.classify(d)):
        with pytest.raises(ValueError, match="group="):
            call()


OBSERVED = {
    "censored": lambda d: (d.assign(y=d.y.clip(upper=3.5)), {"censor": (None, 3.5)}),
    "rounded": lambda d: (d.assign(y=d.y.round()), {"rounded": 1}),
    "truncated": lambda d: (d[d.groupby("id").y.transform("min") > 1.2], {"truncate": (1.2, None)}),
    "hurdle": lambda d: (d.assign(y=np.exp(d.y) * (d.t % 1 > 0.2)), {"family": "log-normal", "zero": "~ 1"}),
    "counts": lambda d: (d.assign(y=np.floor(d.y**2)), {"family": "poisson"}),
}


@pytest.mark.parametrize("weights", [None, "weights", "freq_weights"])
@pytest.mark.parametrize("kind", OBSERVED)
def test_the_rows_add_up_to_the_kernels_likelihood(kind, weights):
    d, options = OBSERVED[kind](cohort(100))
    w = np.ones(len(d)) if weights is None else np.arange(len(d)) % 3 + 1.0
    w = w[pd.factorize(d.id)[0]] if weights == "weights" else w
    fit = two_classes(d, gate="~ age", n_starts=2, **options, **({weights: w} if weights else {}))
    w = w / w.mean() if weights == "weights" else w
    assert_allclose(fit.distribution().logpdf() @ w, fit.loglik)
    each = pd.Series(w, d.index).groupby(d.id).mean() if weights == "weights" else None
    assert_allclose(np.average(fit.group_membership, axis=0, weights=each), fit.proportions, atol=1e-6)
    if weights is None:
        assert_allclose([fit.group_loglik(d).sum(), fit.distribution(d).logpdf().sum()], fit.loglik)


def test_a_long_group_does_not_underflow(fit):
    t = np.linspace(0, 8, 100_000)
    long = pd.DataFrame({"id": 1, "age": 0.0, "t": t})
    long["y"] = lines_at(fit, long)[:, 1] + np.sin(1e3 * t)
    assert fit.classify(long).to_numpy().tolist() == [[0, 1]]
    assert_allclose(fit.group_loglik(long), log_joint(fit, long)[1])


def test_a_new_subject_from_none_some_or_all_of_its_measurements(fit):
    new = cohort(8, seed=5)
    new = new.assign(y=new.y.where((new.t < 4) & (new.id != "s0002")))
    measured = new.dropna()
    shares = fit.distribution(new).proportions.groupby(new.id).first()
    shares.loc[sorted(set(measured.id))] = special.softmax(log_joint(fit, measured), axis=1)
    assert_allclose(fit.classify(new), shares)
    assert_allclose(fit.distribution(new).membership(), shares.loc[new.id])
    expected = (lines_at(fit, new) * shares.loc[new.id].to_numpy()).sum(axis=1)
    others = pd.concat([measured, cohort(12, seed=6).query("id > 's0008'")])
    for given in (measured, new, others, new.y, new.y.to_numpy(), measured.to_dict("list")):
        assert_allclose(fit.predict(new, given=given), expected)
    assert_allclose(fit.predict(new, given=new[:0]), fit.predict(new.drop(columns="id")))
    later, whole = new[new.y.isna()].assign(y=2.0), new.fillna(2.0)
    added = fit.group_loglik(whole).sum() - fit.group_loglik(measured).sum()
    assert_allclose(fit.distribution(later, given=measured).logpdf().sum(), added)


def test_one_measured_row_among_several_subjects(fit, d):
    new = d.drop_duplicates("id")[:3]
    expected = [*fit.predict(new[:1], given=new[:1]), *fit.predict(new[1:])]
    assert_allclose(fit.predict(new, given=new[:1]), expected)


def test_subjects_that_were_fitted(fit, d):
    some = d[d.id < "s0005"].assign(t=9.0)
    pd.testing.assert_frame_equal(
        fit.predict(some, given="fitted", interval="prediction"),
        fit.predict(some, given=d, interval="prediction"),
    )
    assert_allclose(fit.predict(given="fitted"), (lines_at(fit, d) * fit.membership).sum(axis=1))
    assert_allclose(fit.fitted, fit.predict(d))


def test_confidence_limits_follow_the_delta_method(fit, d):
    rows = d[d.id == fit.group_membership.max(axis=1).idxmin()]
    new = rows[:1].assign(t=9.0)

    def mean(p):
        lines = np.array([[p[f"location[{j}]:Intercept"], p[f"location[{j}]:t"]] for j in range(2)])
        sigma = np.exp([p[f"scale[{j}]:Intercept"] / 2 for j in range(2)])
        at = lines[:, 0] + np.outer(rows.t, lines[:, 1])
        logs = stats.norm.logpdf(rows.y.to_numpy()[:, None], at, sigma).sum(axis=0)
        logs[1] += p["gate[1]:Intercept"] + p["gate[1]:age"] * rows.age.iloc[0]
        return special.softmax(logs) @ lines @ [1, 9]

    found = fit.predict(new, given=rows, interval="confidence")
    assert_allclose(found[["lower", "upper"]], fit.delta(mean).conf_int(), rtol=1e-4)


def test_arrays_take_the_labels_as_an_option(d):
    X, ids = np.column_stack([np.ones(len(d)), d.t]), d.id.to_numpy()
    fit = ex.mixture(d.y.to_numpy(), X, k=2, family="normal", group=ids)
    assert_allclose(fit.classify(X, d.y.to_numpy(), group=ids), fit.group_membership)
    assert_allclose(fit.predict(X, given=d.y.to_numpy(), group=ids), fit.predict(given="fitted"))


def test_forgetting_the_group_is_an_error(fit, d):
    bare = d.drop(columns="id")
    for call in (
        lambda: fit.distribution(bare).membership(),
        lambda: fit.distribution(bare).logpdf(),
        lambda: fit.distribution(bare).logpdf(bare.y),
        lambda: fit.distribution(bare).quantile_residuals(),
        lambda: fit.simulate(bare),
        lambda: fit.classify(bare),
        lambda: fit.predict(bare, given=d),
        lambda: fit.predict(d, given=bare),
    ):
        with pytest.raises(ValueError, match="needs the column 'id'"):
            call()


def test_other_mistakes_are_named(fit, d):
    for new, given, message in (
        (d, d.drop(columns="y"), "does not hold the response"),
        (d.assign(id=1, age=0.0), d, "differ in kind"),
        (d.assign(age=d.t), d, "'age', which varies within a group"),
        (d.assign(age=d.age + 1), d, "differ between new and given"),
        (d, "y", "given must be"),
    ):
        with pytest.raises(ValueError, match=message):
            fit.predict(new, given=given)


def test_a_row_without_a_label_is_missing(fit, d):
    holed = d.assign(id=d.id.mask(d.t > 7))
    found = fit.predict(holed, given=holed)
    assert found.isna().equals(d.t > 7)
    assert_allclose(found.dropna(), fit.predict(holed.dropna(), given=holed.dropna()))


def test_a_group_draws_one_component(fit):
    far = pd.DataFrame({"id": np.arange(6000) % 2000, "t": 1000.0, "age": 0.5})
    is_first = np.abs(fit.simulate(far, replications=2, seed=0) - lines_at(fit, far)[0, 0]) < 20
    by_group = is_first.groupby(far.id).mean()
    assert by_group.isin([0, 1]).all().all()
    share = fit.distribution(far).proportions.iloc[0, 0]
    assert_allclose(by_group.mean(), share, atol=0.04)
    assert abs(by_group.corr().iloc[0, 1]) < 0.08


def test_a_truncated_group_is_seen_only_whole(fit):
    rows = pd.DataFrame({"id": np.arange(30_000) // 3, "t": np.tile([0.0, 1, 8], 10_000), "age": 0.0})
    latent = fit.simulate(rows, seed=0)
    kept = latent[latent.groupby(rows.id).transform("min") > 1.2]
    expected = kept.groupby(rows.t).mean()
    drawn = fit.simulate(rows, truncate=(1.2, None), seed=1)
    assert_allclose(drawn.groupby(rows.t).mean(), expected, atol=0.06)
    assert_allclose(fit.predict(rows[:3], observed=True, truncate=(1.2, None)), expected, atol=0.06)


@pytest.mark.parametrize("limits", [{}, {"censor": (None, 3.5)}, {"truncate": (1.2, None)}])
def test_quantile_residuals_are_independent_and_normal(fit, limits):
    rows = pd.DataFrame({"id": np.arange(12_000) // 3, "t": np.tile([8.0, 1, 7], 4000), "age": 0.0})
    rows["y"] = fit.simulate(rows, seed=2, **limits)
    scores = fit.distribution(rows, observed=True, **limits).quantile_residuals().to_numpy()
    assert stats.kstest(scores, "norm").pvalue > 0.01
    assert_allclose(np.cov(scores.reshape(-1, 3).T), np.eye(3), atol=0.07)


def test_alignment_goes_by_group(fit):
    swapped = fit.aligned({"location[0]:t": fit.location[1, 1], "location[1]:t": fit.location[0, 1]})
    assert_allclose(swapped.group_membership, fit.group_membership[[1, 0]])
    assert_allclose(swapped.aligned(fit).location, fit.location)


def test_thinning_keeps_whole_groups_and_cuts_only_long_ones():
    codes = np.random.default_rng(0).permutation(np.append(np.arange(40_000) // 8 + 1, np.zeros(50_000, int)))
    groups = SampleGroups(codes)
    sizes = np.bincount(codes[spread_groups(len(codes), groups, 5000)])
    assert set(sizes[1:]) == {0, 8}
    assert sizes[0] < 200
    assert 4500 < sizes.sum() < 5500
