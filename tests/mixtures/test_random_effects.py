"""Linear mixed models and growth mixtures: estimates, boundaries, intervals and refusals."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import estimix as ex
from tests.mixtures.effects_twin import group_logliks, growth
from tests.reference import cases, frame

SPREADS = ["random:sd(Intercept)", "random:sd(t)", "random:cor(Intercept, t)"]


def fit_to(data, formula="y ~ t", **options):
    return ex.mle(formula, data, **{"group": "id", "random": "~ 1 + t", **options})


def twin(data, location, log_variance, root):
    X, ones = np.column_stack([np.ones(len(data)), data.t]), np.ones((len(data), 1))
    given = data.y.to_numpy(), X, ones, X, ones, data.id.to_numpy()
    return group_logliks(*given, [location], [[log_variance]], np.zeros((1, 1)), root @ root.T).sum()


@pytest.fixture(scope="module")
def data():
    return growth(np.arange(40) % 7 + 1, sigmas=0.5)


@pytest.fixture(scope="module")
def sleep():
    return frame("sleepstudy.csv").rename(columns={"Reaction": "y", "Days": "t", "Subject": "id"})


@pytest.mark.parametrize("case", cases("groups", lambda case: "random" in case["call"]))
def test_matches_r(case):
    estimator, expect = ex.mixture if "k" in case["call"] else ex.mle, case["expect"]
    fit = estimator(data=frame(case["data"]), penalty=False, **case["call"])
    assert fit.converged
    assert fit.loglik > expect["loglik"] - 1e-5  # R's is the best of a few dozen starts
    if fit.k == 1:
        assert_allclose([fit.loglik, *fit.location[0]], [expect["loglik"], *expect["location"]], rtol=1e-5)
        assert_allclose(fit.location_se[0], expect["location_se"], rtol=1e-3)


def test_covariance_and_profiles_match_lme4(sleep):
    fit = fit_to(sleep)
    assert_allclose(fit.random_covariance, [[565.5, 11.055], [11.055, 32.682]], rtol=2e-4)
    limits = [[14.3815, 37.716], [3.8012, 8.7534], [-0.4815, 0.68499]]  # confint(m)
    assert_allclose([fit.profile(name).interval for name in SPREADS], limits, rtol=2e-4)


def test_a_balanced_design_gets_the_t_interval_of_the_groups_own_slopes(sleep):
    slopes = [np.polyfit(rows.t, rows.y, 1)[0] for _, rows in sleep.groupby("id")]
    exact = stats.ttest_1samp(slopes, 0).confidence_interval()
    assert_allclose(fit_to(sleep).conf_int().loc["location[0]:t"], exact, rtol=1e-3)


def test_a_column_that_varies_within_groups_rests_on_the_rows():
    fit = fit_to(growth([100] * 4), "y ~ t + x")
    multiples = (fit.conf_int().upper - fit.params) / fit.se
    assert multiples["location[0]:x"] == pytest.approx(1.98, abs=0.02)
    assert multiples["location[0]:Intercept"] > 3


@pytest.mark.parametrize(("groups", "lme4"), [(50, -470.8606), (2_000, -18706.72)])
def test_the_slope_between_groups_does_not_hide_a_higher_maximum_at_the_slope_within(groups, lme4):
    rng, ids = np.random.default_rng(0), np.repeat(np.arange(groups), 4)
    t = rng.normal(size=groups)[ids] + 0.3 * rng.normal(size=len(ids))
    y = t + 20 * t.reshape(-1, 4).mean(axis=1)[ids] + rng.normal(size=len(ids))
    fit = fit_to(pd.DataFrame({"id": ids, "t": t, "y": y}), random="~ 1")
    assert fit.loglik == pytest.approx(lme4, abs=0.01)


def test_uneven_groups_reach_the_highest_of_their_maxima():
    rng, ids = np.random.default_rng(11), np.repeat(np.arange(12), [300] + [2] * 11)
    t, (level, slope) = rng.normal(size=len(ids)), 0.3 * rng.normal(size=(2, 12))[:, ids]
    data = pd.DataFrame({"id": ids, "t": t, "y": level + slope * t + rng.normal(size=len(ids))})
    fit = fit_to(data)
    root = np.linalg.cholesky(fit.random_covariance + 1e-12 * np.eye(2))
    assert twin(data, fit.location[0], fit.params["scale[0]:Intercept"], root) > -464.72  # the next: -465.23


def test_one_long_group_does_not_make_a_correlation_of_one_look_certain():
    rng, ids = np.random.default_rng(17), np.repeat(np.arange(50), [3_000] + [3] * 49)
    t, (level, slope) = rng.uniform(0, 2, len(ids)), rng.normal(size=(2, 50))[:, ids]
    fit = fit_to(pd.DataFrame({"id": ids, "t": t, "y": level + 0.5 * slope * t + rng.normal(size=len(ids))}))
    assert fit.params[SPREADS[2]] == 1
    assert fit.profile(SPREADS[2]).interval[0] > 0.5
    assert fit.conf_int().lower[SPREADS[2]] < 0  # the truth


def test_two_long_groups_do_not_make_a_slope_look_certain():
    rng, ids = np.random.default_rng(0), np.repeat(np.arange(50), [2_000] * 2 + [3] * 48)
    t, x, (level, slope) = *rng.uniform(0, 2, (2, len(ids))), rng.normal(size=(2, 50))[:, ids]
    data = pd.DataFrame({"id": ids, "t": t, "x": x, "y": level + 0.5 * slope * t + rng.normal(size=len(ids))})
    fit, own, within = fit_to(data, "y ~ t + x"), "location[0]:t", "location[0]:x"
    limits = fit.conf_int()
    assert abs(fit.params[SPREADS[2]]) == 1 and abs(fit.params[own]) > 4 * fit.se[own]
    assert limits.lower[own] < 0 < limits.upper[own] and fit.pvalues[own] > 0.05  # the truth
    assert_allclose(limits.upper[within] - limits.lower[within], 3.92 * fit.se[within], rtol=0.02)
    assert "singular by chance" in str(fit.summary())
    assert_allclose(fit_to(data.sample(frac=1, random_state=0), "y ~ t + x").conf_int(), limits, atol=2e-3)
    assert fit_to(data.assign(rare=data.index == 7), "y ~ t + x + rare").pvalues[own] > 0.05


def test_a_variance_of_zero_leaves_least_squares(sleep):
    level = sleep.assign(y=sleep.y - sleep.groupby("id").y.transform("mean"))
    fit, plain = fit_to(level, random="~ 1"), ex.mle("y ~ t", level)
    assert fit.converged
    assert fit.params[SPREADS[0]] == 0
    assert "sd(Intercept) is 0" in fit.message
    assert "sd(Intercept) is 0" in str(fit.summary())
    assert_allclose(fit.se, [*plain.se, np.nan], rtol=1e-7)
    lower, upper = fit.conf_int().loc[SPREADS[0]]
    assert lower == 0 < upper < 10


def test_only_the_intercepts_variance_is_zero(sleep):
    level = sleep.assign(y=sleep.y - sleep.groupby("id").y.transform("mean"), t=sleep.t - 4.5)
    fit, slopes_alone = fit_to(level), fit_to(level, random="~ 0 + t")
    assert fit.converged
    assert fit.params[SPREADS[0]] == fit.params[SPREADS[2]] == 0
    assert_allclose(fit.se[slopes_alone.se.index], slopes_alone.se, rtol=1e-6)
    assert fit.conf_int().loc[SPREADS[2]].tolist() == [-1, 1]


def test_a_correlation_of_one_is_the_maximum_of_rank_one():
    data = growth([4] * 15, root=((1, 0), (0.5, 0)), seed=2)
    fit = fit_to(data)
    assert fit.converged
    assert fit.params[SPREADS[2]] == 1
    assert np.isnan(fit.se).tolist() == [False] * 5 + [True]
    assert -1 <= fit.conf_int().lower[SPREADS[2]] < fit.conf_int().upper[SPREADS[2]] == 1
    other = optimize.minimize(lambda at: -twin(data, at[:2], at[2], at[3:, None]), fit.params.iloc[:5] + 0.01)
    assert_allclose([fit.loglik, *fit.params.iloc[:5]], [-other.fun, *other.x], atol=1e-4)
    assert fit.bootstrap(20, seed=0, progress=False).n_failed == 0


def test_a_start_on_the_boundary_leaves_it(data):
    fit = fit_to(data)
    for spreads in [0, 0, 0], [1, 0, 0], [1, 1, -1]:
        other = fit_to(data, start={**fit.params, **dict(zip(SPREADS, spreads, strict=True))})
        assert_allclose(other.params, fit.params, atol=1e-6)


@pytest.mark.parametrize("sigma", [1e-3, 1e-5])
def test_effects_may_dwarf_the_errors(sigma):
    fit = fit_to(growth(np.arange(300) % 6 + 1, sigmas=sigma))
    assert fit.converged
    assert_allclose([np.exp(fit.scale[0, 0] / 2), *fit.params[SPREADS[:2]]], [sigma, 1, 0.54], rtol=0.12)


def test_order_units_and_arrays_change_nothing(data):
    fit, moved = fit_to(data), data.sample(frac=1, random_state=0)
    X = np.column_stack([np.ones(len(data)), 2000 + moved.t])
    other = ex.mle(1e6 * moved.y.to_numpy(), X, group=moved.id.to_numpy(), random=X)
    assert_allclose(other.loglik + len(data) * np.log(1e6), fit.loglik, rtol=1e-9)
    assert_allclose(other.params.iloc[[1, 4]] / 1e6, fit.params.iloc[[1, 4]], rtol=1e-6)
    assert_allclose(other.conf_int().iloc[4] / 1e6, fit.conf_int().iloc[4], rtol=5e-3)


def test_log_normal_and_offsets(data):
    fit = fit_to(data.assign(y=np.exp(data.y + data.x)), "y ~ t + offset(x)", family="log-normal")
    assert_allclose(fit.params, fit_to(data).params, atol=1e-7)


def test_frequency_weights_repeat_rows(data):
    counts = np.arange(len(data)) % 3 + 1
    fit, repeated = fit_to(data, freq_weights=counts), fit_to(data.take(np.repeat(data.index, counts)))
    assert_allclose(
        [fit.loglik, *fit.params, *fit.se], [repeated.loglik, *repeated.params, *repeated.se], 1e-6
    )


def test_classes_are_counted_and_recovered():
    data = growth([6] * 150, lines=((0, 0), (5, 2)), sigmas=(0.5, 0.8))
    choice = ex.select("y ~ t", data, k=[1, 2, 3], group="id", random="~ 1 + t", progress=False)
    fit = choice.best
    assert (fit.k, fit.family) == (2, "normal")
    assert_allclose(sorted(fit.location[:, 1]), [0, 2], atol=0.2)
    assert (np.abs(fit.params[SPREADS] - [1, 0.539, 0.371]) < 3 * fit.se[SPREADS]).all()


def test_the_penalty_holds_a_class_of_groups_that_the_effects_fit_exactly():
    data = growth([2] * 40 + [6] * 20, lines=((0, 0), (4, 1)), sigmas=0.5, seed=3)
    fit = ex.mixture("y ~ t", data, family="normal", group="id", random="~ 1 + t")
    assert fit.converged
    assert_allclose(np.exp(fit.scale / 2), 0.5, rtol=0.4)


def test_simulated_responses_have_group_effects(data):
    fit = fit_to(data)
    drawn = fit.bootstrap(60, method="parametric", seed=0, progress=False)
    assert_allclose(drawn.se[:2], fit.se[:2], rtol=0.3)


def test_a_likelihood_ratio_warns_of_the_boundary(data):
    assert "boundary" in str(fit_to(data).lr_test(fit_to(data, random="~ 1")))
    with pytest.raises(ValueError, match="same groups"):
        fit_to(data).lr_test(fit_to(data, random="~ 1", group=data.id // 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": None}, "needs group="),
        ({"family": "t"}, "needs family='normal' or 'log-normal'"),
        ({"censor": (0, None)}, "censored, truncated or rounded"),
        ({"zero": "~ 1"}, "with zero="),
        ({"random": "~ t | id"}, "random='~ t', group='id'"),
        ({"random": "~ offset(x)"}, "no offset"),
        ({"random": "~ t + I(2 * t)"}, "random model"),
        ({"random": "~ poly(t, 10)"}, "past the limit of 10"),
        ({"group": np.zeros(155)}, "at least two groups"),
        ({"group": np.arange(155), "random": "~ 1"}, "Every group has one row"),
        ({"random": "~ I(id > 9)"}, "do not determine the covariance"),
        ({"start": [0, 0, 0, -1, 1, 0]}, "not negative"),
        ({"start": [0, 0, 0, 1, 1, 2]}, "between -1 and 1"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(ValueError, match=message):
        fit_to(data, **options)


def test_a_group_has_one_random_intercept(data):
    with pytest.raises(ValueError, match=r"re\(id\) and random= each give"):
        fit_to(data, "y ~ t + re(id)")
    assert fit_to(data, "y ~ t + re(id)", random="~ 0 + t").converged


def test_two_waves_cannot_separate_slopes_from_errors():
    with pytest.raises(ValueError, match="No group has more than 2 rows"):
        fit_to(growth([2] * 100).assign(t=np.arange(200) % 2))


def test_effects_that_leave_no_errors_are_no_maximum():
    data = growth([2] * 20, sigmas=0.1, seed=1).assign(t=lambda d: np.arange(40) % 2 * 3 + d.t / 10)
    with pytest.warns(ex.ConvergenceWarning, match="Sigma runs to zero"):
        fit_to(data)


def test_a_penalised_intercept_for_a_higher_level_leaves_the_slopes_interval():
    data = growth([5] * 80).assign(site=lambda d: d.id // 8)
    nested, plain = fit_to(data, "y ~ t + re(site)"), fit_to(data)
    assert_allclose(nested.conf_int().loc[SPREADS[1]], plain.conf_int().loc[SPREADS[1]], rtol=0.05)


def test_a_mixture_on_a_pile_is_refused():
    data = growth([6] * 60, lines=((0, 0), (4, 1)))
    with pytest.warns(ex.ConvergenceWarning, match="pile at 0"):
        ex.mixture("y ~ t", data.assign(y=data.y.clip(0)), family="normal", group="id", random="~ 1 + t")
