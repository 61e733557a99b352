"""The default intervals and p-values: against exact answers, against full profiles, and by their coverage."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimix as ex
from benchmarks.coverage import DESIGNS, coverage
from estimix.mixtures.inference.small_sample import small_sample
from tests.mixtures.twin import simulate

SKEWED = DESIGNS["skew 4, df 5, k 2, n 100"]


def fitted(design, seed):
    return design.fit(design.simulate(np.random.default_rng(seed), design.n))


@pytest.mark.parametrize("level", [0.5, 0.95, 0.999])
def test_a_normal_regression_gets_its_exact_intervals(level):
    cars = ex.datasets.mtcars()
    exact, fit = ex.ols("mpg ~ hp + qsec", cars), ex.mle("mpg ~ hp + qsec", cars)
    assert_allclose(fit.conf_int(level)[:3], exact.conf_int(level), rtol=1e-8)
    assert_allclose(fit.pvalues[:3], exact.pvalues, rtol=1e-6)


def test_a_normal_regression_gets_nearly_exact_prediction_intervals_far_from_its_rows():
    cars, new = ex.datasets.mtcars(), {"hp": [100, 400, 4000], "wt": [3, 1, 3]}
    exact, ours = (
        each("mpg ~ hp + wt", cars).predict(new, interval="prediction") for each in (ex.ols, ex.mle)
    )
    assert_allclose(ours["upper"] - ours["lower"], exact["upper"] - exact["lower"], rtol=0.04)


def test_wald_intervals_are_an_option_and_the_summary_names_the_method():
    fit = fitted(SKEWED, 0)
    name = "skew[0]"
    wald = fit.params[name] + stats.norm.ppf([0.025, 0.975]) * fit.se[name]
    assert_allclose(fit.conf_int(method="wald").loc[name], wald)
    assert_allclose(
        fit.summary(method="wald").to_frame().loc[name, "p"], 2 * stats.norm.sf(fit.statistics[name])
    )
    assert "Intervals and p-values: Wald" in str(fit.summary(method="wald"))
    assert "Intervals and p-values: profile likelihood" in str(fit.summary())
    assert_array_equal(fit.summary().to_frame()[["lower", "upper"]], fit.conf_int())
    with pytest.raises(ValueError, match="method must be one of"):
        fit.conf_int(method="score")


@pytest.mark.parametrize(("k", "columns"), [(2, 0), (3, 0), (2, 8)])
def test_limits_are_those_of_the_full_profile(k, columns):
    y, X, _, _ = simulate(100 * k, k, seed=3)
    X = np.column_stack([X, np.random.default_rng(0).normal(size=(len(y), columns))])
    fit = ex.mixture(y, X, k=k)
    for name in ["location[0]:x0", "location[1]:x1", "skew[1]", "df", "proportion[1]"]:
        small = small_sample(fit.model, fit.solution, np.inf, fit.model.layout.reported[name])
        full = np.array(fit.profile(name, level=2 * stats.norm.cdf(small.cutoff(0.9)) - 1).interval)
        ours = fit.conf_int(0.9).loc[name].to_numpy()
        full, ours = (1 / full, 1 / ours) if name == "df" else (full, ours)
        assert_allclose(ours, full, atol=0.025 * np.ptp(full))


@pytest.mark.parametrize(
    "name", ["small: skew-t, k 2, n 30", "normal as skew-normal, n 500", "other: 10 columns, n 60"]
)
def test_a_p_value_is_small_just_when_the_interval_leaves_out_zero(name):
    for seed in range(15):
        fit = fitted(DESIGNS[name], seed)
        limits, pvalues = fit.conf_int(), fit.pvalues.dropna()
        assert ((limits["lower"] <= fit.params) & (fit.params <= limits["upper"])).all()
        assert_array_equal(((limits["lower"] > 0) | (limits["upper"] < 0))[pvalues.index], pvalues < 0.05)


def test_results_do_not_depend_on_what_was_asked_first():
    one, other = fitted(SKEWED, 1), fitted(SKEWED, 1)
    wide = one.conf_int(0.99)
    assert one.conf_int().equals(other.conf_int()) and one.pvalues.equals(other.pvalues)
    assert wide.equals(other.conf_int(0.99))


def test_another_components_intercept_at_zero_does_not_hide_this_ones():
    fit = fitted(DESIGNS["small: normal, k 2, n 30"], 0).aligned({"location[0]:x": 1, "location[1]:x": -1})
    assert fit.pvalues["location[1]:Intercept"] < 0.001


def test_large_data_are_profiled_only_where_they_are_not_quadratic():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(100_000), rng.normal(size=(100_000, 3))])
    y = X[:, 1] + rng.normal(size=len(X))
    assert not any(ex.mle(y, X)._intervals().profiled)
    skewed = ex.mle(y, X, family="skew-normal")
    assert skewed._intervals().profiled == [True, False, False, False, True, True]


def test_duplicated_rows_in_clusters_leave_the_intervals_as_wide():
    data = SKEWED.simulate(np.random.default_rng(0), 300)
    copies = {name: np.tile(values, 5) for name, values in {**data, "g": np.arange(300)}.items()}
    once, clustered = (
        ex.mixture("y ~ x", rows, penalty=False, **options).conf_int().drop("df")
        for rows, options in [(data, {"cov": "sandwich"}), (copies, {"cluster": "g"})]
    )
    assert_allclose(clustered["upper"] - clustered["lower"], once["upper"] - once["lower"], rtol=0.15)


@pytest.mark.parametrize("column", ["w", "I(1 - w)", "level", "w + w:x"])
def test_a_component_with_none_of_a_dummys_rows_has_no_finding_on_it(column):
    design = DESIGNS["null dummy, k 2, n 300"]
    data = design.simulate(np.random.default_rng(0), design.n)
    data["level"] = np.where(data["w"] == 1, "a", np.where(data["h"] > 0, "b", "c"))
    fit = ex.mixture(f"y ~ x + {column}", data, family="normal").aligned(
        {"location[0]:x": 1, "location[1]:x": -1}
    )
    names = [
        name for name in fit.names if name.startswith("location[1]") and name[12:] not in ("Intercept", "x")
    ]
    assert fit.statistics[names].abs().max() > 4
    assert (fit.pvalues[names] > 0.05).all() and np.isinf(fit.conf_int().loc[names]).all(axis=None)
    assert names[0] in str(fit.summary()).partition("The data do not determine")[2]


def test_a_real_effect_of_a_rare_dummy_is_found():
    design = DESIGNS["null dummy, k 2, n 300"]
    data = design.simulate(np.random.default_rng(0), design.n)
    data["w"] = 1.0 * (np.arange(design.n) >= design.n - 30)
    fit = ex.mixture("I(y + 3 * w) ~ x + w", data, family="normal")
    assert (fit.pvalues[["location[0]:w", "location[1]:w"]] < 0.01).all()


def test_prediction_limits_need_no_mean():
    cars = ex.datasets.mtcars()
    fit = ex.mle("mpg ~ hp", cars, family="t", df=0.8)
    limits, plain = fit.predict(interval="prediction"), fit.distribution().interval()
    assert limits["mean"].isna().all() and np.isfinite(limits[["lower", "upper"]]).all(axis=None)
    assert (limits["lower"] < plain["lower"]).all() and (limits["upper"] > plain["upper"]).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("normal as skew-normal, n 500", "location[0]:Intercept"),
        ("lognormal h, k 2, n 100", "scale[1]:h"),
        ("small: skew-t, k 2, n 30", "prediction"),
        ("null dummy, k 2, n 300", "location[1]:w"),
        ("other: skew 2, df 8, n 60", "df"),
    ],
)
def test_coverage_where_walds_fails(name, kind):
    table, fits = coverage(DESIGNS[name], 150, seed=7)
    assert fits >= 135 and table["auto"].min() >= 0.85  # the benchmark's lowest, 90%, less two errors
    assert table.loc[kind, "wald"] < 0.92 <= table.loc[kind, "auto"]


def test_the_penalty_leaves_a_strong_skew_strong():
    assert 2.8 < np.median([np.abs(fitted(SKEWED, seed).skew) for seed in range(30)]) < 5


@pytest.mark.parametrize(
    "names",
    [
        [
            "location[0]:Intercept",
            "location[0]:x",
            "location[1]:Intercept",
            "location[1]:x",
            "scale[0]:Intercept",
        ],
        ["location[0]:Intercept", "location[0]:x", "location[1]:Intercept", "location[1]:x", "scale[1]:h"],
        ["location[0]:x", "scale[0]:Intercept", "scale[1]:h"],
    ],
)
def test_a_value_that_differs_only_by_chance_swaps_no_components(names):
    design = replace(
        DESIGNS["lognormal h, k 2, n 100"], shares=(0.5, 0.5), slopes=(1, 1 - 2 * (len(names) < 5))
    )
    truth = {name: design.truth()[name] for name in names}
    for seed in range(40):
        assert abs(fitted(design, seed).aligned(truth).location[0, 0]) < 1


@pytest.mark.parametrize("zero", [None, "~ 1"])
@pytest.mark.parametrize("family", ["poisson", "negative-binomial", "gamma", "weibull", "log-t", "box-cox-t"])
def test_other_families_get_profile_limits_and_wider_predictions(family, zero):
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=160), "w": 1.0 * (np.arange(160) < 20)}
    mean = np.exp(1.5 + 2 * (rng.random(160) < 0.4) + 0.3 * data["x"])
    y = rng.poisson(mean) if family in ("poisson", "negative-binomial") else rng.gamma(16, mean / 16)
    fit = ex.mixture(
        "y ~ x + w", {**data, "y": y * (rng.random(160) > 0.2 * bool(zero))}, family=family, zero=zero
    )
    limits = fit.conf_int()
    assert ((limits["lower"] <= fit.params) & (fit.params <= limits["upper"])).all()
    for name in ("location[0]:x", "proportion[1]"):
        full = fit.profile(name).interval
        assert_allclose(limits.loc[name], full, atol=0.06 * np.ptp(full))
    band, plain = fit.predict(interval="prediction"), fit.distribution().interval()
    assert (band["lower"] >= 0).all() and (band["lower"] <= plain["lower"]).all()
    assert 1 < (band["upper"] / plain["upper"]).mean() < 1.2
