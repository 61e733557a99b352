"""Fits in which all the rows of a group share a component."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import estimix as ex
from estimix.mixtures.model.groups import SampleGroups
from tests.mixtures.twin import differences
from tests.reference import cases, frame


def subjects(sizes, seed=0, gap=2.0):
    """Two classes of lines, with a gate on z."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=len(sizes))
    late = rng.random(len(sizes)) < special.expit(z - 0.5)
    data = pd.DataFrame({"id": np.arange(len(sizes)), "z": z, "late": late}).take(
        np.repeat(range(len(sizes)), sizes)
    )
    data = data.reset_index(drop=True).assign(t=rng.uniform(0, 2, len(data)))
    return data.assign(
        y=1 + data.t * (1 + gap * data.late) + rng.normal(size=len(data)) * (1 + 0.3 * data.late)
    )


def fit_to(data, **options):
    return ex.mixture("y ~ t", data, **{"family": "normal", "group": "id", **options})


@pytest.fixture(scope="module")
def data():
    return subjects(np.arange(60) % 7 + 1)


@pytest.mark.parametrize("case", cases("groups", lambda case: "random" not in case["call"]))
def test_matches_r(case):
    fit = ex.mixture(data=frame(case["data"]), penalty=False, **case["call"])
    assert fit.converged
    assert_allclose(fit.loglik, case["expect"]["loglik"], atol=1e-5, rtol=0)


def test_more_components_than_columns_may_have_a_factor_of_the_groups():
    rng, ids = np.random.default_rng(0), np.repeat(np.arange(60), 4)
    data = pd.DataFrame({"id": ids, "sex": ids % 2, "y": 5 * (ids % 3) + ids % 2 + rng.normal(size=240)})
    fit = ex.mixture("y ~ sex", data, k=3, family="normal", group="id")
    means = np.sort(
        fit.location.cumsum(axis=1), axis=0
    )  # with equal shares, any pairing of them fits as well
    assert_allclose(means, data.groupby([ids % 3, "sex"]).y.mean().unstack(), atol=1e-3)


@pytest.mark.parametrize("random", [None, "~ 1"])
def test_a_sandwich_that_rests_on_one_long_group_has_few_degrees_of_freedom(random):
    rng, ids = np.random.default_rng(0), np.repeat(np.arange(50), [2_000] + [3] * 49)
    y = rng.normal(size=len(ids)) + bool(random) * rng.normal(size=50)[ids]
    data = pd.DataFrame({"id": ids, "t": rng.normal(size=len(ids)), "y": y})
    fit = fit_to(data, k=1, random=random, cov="sandwich")
    multiples = (fit.conf_int().upper - fit.params) / fit.se
    mean = ex.ols("y ~ 1", data, cluster="id")
    clustered = ((mean.conf_int().upper - mean.params) / mean.se).item()
    assert_allclose(multiples[["location[0]:t", "scale[0]:Intercept"]], clustered, rtol=0.05)
    assert (multiples["location[0]:Intercept"] < 3) == bool(random)


def test_an_outer_product_of_too_few_groups_gives_no_errors():
    few = subjects([20] * 6, gap=4)
    assert fit_to(few).converged
    with pytest.warns(ex.ConvergenceWarning, match="outer product of the scores is singular"):
        fit = fit_to(few, cov="opg")
    assert fit.se.isna().all()
    with pytest.raises(ValueError, match="no standard errors, so its predictions have no intervals"):
        fit.predict(few, interval="prediction")


def test_groups_of_one_row_are_no_groups(data):
    grouped, plain = (fit_to(data, group=group, gate="~ z") for group in (data.index, None))
    assert_allclose(grouped.params, plain.params, atol=1e-7)
    assert_allclose([grouped.bic, *grouped.se], [plain.bic, *plain.se], rtol=1e-6)


def test_row_order_and_labels_do_not_matter(data):
    shuffled = data.sample(frac=1, random_state=0).assign(id=lambda d: "s" + (d.id * 7 % 61).astype(str))
    fit, other = fit_to(data, gate="~ z"), fit_to(shuffled, gate="~ z")
    assert_allclose(other.params, fit.params, atol=1e-8)
    assert_allclose(other.fitted[data.index], fit.fitted, atol=1e-8)


def test_frequency_weights_repeat_rows_within_their_group(data):
    counts = np.arange(len(data)) % 3
    fit, other = (
        fit_to(data, freq_weights=counts, cov="sandwich"),
        fit_to(data.loc[data.index.repeat(counts)], cov="sandwich"),
    )
    assert_allclose(
        [fit.loglik, fit.bic, *fit.params, *fit.se],
        [other.loglik, other.bic, *other.params, *other.se],
        rtol=1e-6,
    )


def test_a_groups_weight_repeats_the_group(data):
    twice = data[data.id % 3 == 0]
    fit = fit_to(data, weights=5 + 5 * (data.id % 3 == 0), penalty=False)
    assert_allclose(
        fit.params,
        fit_to(pd.concat([data, twice.assign(id=twice.id + 100)]), penalty=False).params,
        atol=1e-6,
    )


@pytest.mark.parametrize("long", [[], [3, 3, 3, 3, 3, 512, 530, 900]])
def test_errors_take_the_group_as_the_unit(long):
    data = subjects([*np.arange(60 - len(long)) % 7 + 1, *long])

    def logliks(v):
        lines = v[[0, 3]] + np.outer(data.t, v[[1, 4]])
        rows = stats.norm.logpdf(data.y.to_numpy()[:, None], lines, np.exp(v[[2, 5]] / 2))
        return special.logsumexp(pd.DataFrame(rows).groupby(data.id).sum() + np.log([v[6], 1 - v[6]]), axis=1)

    fit = fit_to(data, penalty=False)
    at = fit.estimates[:7]
    scores = differences(logliks, at, 1e-3)
    bread = np.linalg.inv(-differences(lambda v: differences(logliks, v, 1e-3).sum(axis=0), at, 1e-3))
    pairs = scores.reshape(30, 2, 7).sum(axis=1)
    for options, want in [
        ({}, bread),
        ({"cov": "opg"}, np.linalg.inv(scores.T @ scores)),
        ({"cov": "sandwich"}, bread @ scores.T @ scores @ bread),
        ({"cluster": data.id // 2}, 30 / 29 * bread @ pairs.T @ pairs @ bread),
    ]:
        assert_allclose(fit_to(data, penalty=False, **options).se[:7], np.sqrt(want.diagonal()), rtol=1e-5)
    assert_allclose(fit.bic, 7 * np.log(60) - 2 * logliks(at).sum())
    assert "n as the number of groups" in str(fit.summary())


def test_long_groups_do_not_underflow():
    data = subjects([100_000, 3_000, 1, 1, 2, *[40] * 12], seed=3, gap=0.7)
    fit = fit_to(data, penalty=False)
    assert fit.converged
    slopes = sorted(np.polyfit(own.t, own.y, 1)[0] for _, own in data.groupby("late"))
    assert_allclose(sorted(fit.location[:, 1]), slopes, atol=0.02)


@pytest.mark.parametrize("sizes", [[5000], [5] * 60 + [9000], [2] * 7 + [4000, 6000], [300] * 8])
def test_long_groups_are_not_padded(sizes):
    codes = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    groups = SampleGroups(codes)
    assert len(groups.interleaving.rows) < 1.3 * len(codes)
    assert (groups.members(np.arange(len(sizes)))[0] == np.argsort(codes, kind="stable")).all()


def test_subsamples_keep_a_small_remote_class():
    data = subjects([4] * 6_000)
    data["y"] += 40 * (data.id % 2_000 == 7)
    fit = fit_to(data, k=3)
    assert_allclose(fit.proportions[2], 3 / 6_000, rtol=0.2)


def test_binary_rows_are_enough_in_groups():
    rng = np.random.default_rng(0)
    chances = np.repeat(rng.choice([0.2, 0.8], 400, p=[0.7, 0.3]), 6)
    data = pd.DataFrame({"y": rng.random(2_400) < chances, "id": np.arange(2_400) // 6})
    fit = ex.mixture("y ~ 1", data, family="binomial", group="id")
    assert_allclose(special.expit(fit.location[:, 0]), [0.2, 0.8], atol=0.05)
    with pytest.raises(ValueError, match="needs groups of at least 7 trials, and none has more than 6"):
        ex.mixture("y ~ 1", data, family="binomial", group="id", k=4)


def test_the_bootstrap_resamples_whole_groups(data):
    shifted = data.assign(y=data.y + 3 * np.sin(data.id))
    options = {"seed": 0, "progress": False, "threads": 1}
    boot = fit_to(shifted, k=1).bootstrap(40, **options)
    want = ex.mle("y ~ t", shifted, cluster="id", penalty=True).bootstrap(40, **options)
    assert boot.method == "groups"
    assert_allclose(boot.se, want.se, rtol=1e-6)
    fit = fit_to(data)
    assert_allclose(fit.bootstrap(100, **options).se, fit.se, rtol=0.35)
    with pytest.raises(ValueError, match="would split the groups"):
        fit.bootstrap(40, block_length=5)


def test_select_counts_groups(data):
    found = ex.select("y ~ t", data, k=[1, 2, 3], family="normal", group="id", gate="~ z", progress=False)
    assert found.best.k == 2
    assert_allclose(found.table["bic"], found.table["parameters"] * np.log(60) - 2 * found.table["loglik"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gate": "~ z + log(t)"}, r"gate has 'log\(t\)', which varies within a group \(id \d+\)"),
        ({"cluster": "t"}, "cluster splits a group"),
        ({"group": "late", "k": 3}, "3 components for 2 groups"),
        ({"group": "idd"}, "group: .*'id'"),
    ],
)
def test_mistakes_are_named(data, options, message):
    with pytest.raises(ValueError, match=message):
        fit_to(data, **options)


def test_one_subject_spelt_two_ways_is_refused(data):
    with pytest.raises(ValueError, match="differ only in spaces"):
        fit_to(data.assign(id=data.id.astype(str) + np.where(data.index == 5, " ", "")))


def test_rows_with_no_group_are_dropped(data):
    fit = fit_to(data.assign(id=data.id.where(data.index > 9)))
    assert_allclose(fit.params, fit_to(data[10:]).params)


def test_a_likelihood_ratio_needs_the_same_groups(data):
    fit = fit_to(data, gate="~ z")
    assert fit.lr_test(fit_to(data.iloc[::-1])).df == 1
    for group in None, np.roll(data.id, 1):
        with pytest.raises(ValueError, match="same groups"):
            fit.lr_test(fit_to(data, group=group))


def test_clusters_alone_classify_rows(data):
    assert "one by one" in (text := str(fit_to(data, group=None, cluster="id").summary()))
    assert "group=" in text


@pytest.mark.parametrize(
    ("formula", "spelling"),
    [
        ("y ~ t | id", "'y ~ t' with group='id'"),
        ("y ~ t + (1 | id)", "'y ~ t' with group='id' and random='~ 1'"),
        ("y ~ (1 + log(t) | id) + t", r"'y ~ t' with group='id' and random='~ 1 \+ log\(t\)'"),
        ("y ~ (t||id)", "'y ~ 1' with group='id' and random='~ t'"),
    ],
)
@pytest.mark.parametrize("estimator", [ex.mixture, ex.mle, ex.select, ex.gibbs])
def test_the_bars_of_r_get_our_spelling(data, estimator, formula, spelling):
    with pytest.raises(ValueError, match=spelling):
        estimator(formula, data)


def test_a_pile_is_judged_by_what_groups_know():
    """Rows alone hardly tell these classes apart, so to them any pile would seem to move the fit."""
    data = subjects([40] * 100, gap=0.4)
    for share, is_harmless in (0.005, True), (0.15, False):
        floor = data.y.quantile(share)
        with warnings.catch_warnings(action="ignore"):
            fit = fit_to(piled := data.assign(y=data.y.clip(floor)))
        moves = (fit.params - fit_to(piled, censor=(floor, None)).aligned(fit).params) / fit.se
        assert fit.converged == (moves.abs().max() < 1) == is_harmless


def test_components_test_draws_whole_groups(data):
    options = {"replications": 39, "n_starts": 4, "seed": 0, "progress": False, "threads": 1}
    one, two = (fit_to(data, k=k).components_test(**options) for k in (1, 2))
    assert one.pvalue == 1 / 40 < two.pvalue
    assert two.statistics.max() < 25
