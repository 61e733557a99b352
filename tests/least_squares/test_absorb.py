import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimix as ex
from estimix.design.absorb import projection, schur
from estimix.exceptions import ConvergenceWarning
from tests.panels import panel
from tests.reference import cases, frame

MODEL, DUMMIES, BOTH = "y ~ x + w", "y ~ x + w + C(firm) + C(year)", "firm + year"
SLOPES = ["x", "w"]


@pytest.mark.parametrize("case", cases("panels") + cases("fixest"))
def test_matches_fixest(case):
    d = frame("EmplUK.csv").assign(sector=lambda d: d.firm % 7)
    rows = {
        "singletons": (d.firm > 20) | (d.year == 1980),
        "disconnected": (d.firm <= 70) == (d.year <= 1980),
    }
    estimator = ex.gmm if "method" in case["call"] else ex.ols
    fit = estimator(data=d[rows.get(case.get("rows"), d.firm > 0)], **case["call"])
    assert fit.converged
    for name, want in case["expect"].items():
        if name == "names":
            assert list(fit.names) == want
        else:
            assert_allclose(getattr(fit, name), want, rtol=1e-8, err_msg=name)


@pytest.mark.parametrize(
    "weights", [{}, {"weights": "weight"}, {"weights": "weight", "freq_weights": "count"}]
)
@pytest.mark.parametrize(
    "errors",
    [
        *({"cov": cov} for cov in ("classical", "HC0", "HC1", "HC2", "HC3")),
        {"cluster": "other"},
        {"cov": "HAC", "bandwidth": 3, "prewhite": False},
        {"cov": "newey-west", "lags": 2, "prewhite": False},
    ],
)
def test_equals_the_regression_on_dummies(errors, weights):
    d = panel()
    fit, want = ex.ols(MODEL, d, absorb=BOTH, **errors, **weights), ex.ols(DUMMIES, d, **errors, **weights)
    assert_allclose(fit.params, want.params[SLOPES], rtol=1e-10)
    assert_allclose(fit.cov, want.cov.loc[SLOPES, SLOPES], rtol=1e-9)
    for name in ["fitted", "residuals", "df_resid", "sigma", "r2", "r2_adjusted", "loglik", "aic", "bic"]:
        assert_allclose(getattr(fit, name), getattr(want, name), rtol=1e-9, atol=1e-10, err_msg=name)
    assert_allclose(fit.f_test().statistic, want.wald_test(SLOPES).statistic, rtol=1e-9)


def test_frequency_weights_are_repeated_rows():
    d = panel().drop_duplicates("firm")  # each row is alone in its firm, unless it is repeated
    d = pd.concat([d, panel(seed=1).query("firm < 15")], ignore_index=True)
    fit = ex.ols(MODEL, d, absorb=BOTH, freq_weights="count", cov="HC1")
    want = ex.ols(MODEL, d.loc[d.index.repeat(d["count"])], absorb=BOTH, cov="HC1")
    assert (fit.nobs, fit.n_singletons, fit.df_resid) == (want.nobs, want.n_singletons, want.df_resid)
    assert fit.n_singletons > 0
    assert_allclose(fit.conf_int(), want.conf_int(), rtol=1e-9)


def test_row_order_labels_shifts_and_units_change_nothing():
    d = panel()
    fit = ex.ols(MODEL, d, absorb=BOTH, cluster="firm")
    other = d.sample(frac=1, random_state=0).assign(
        firm=lambda d: "f" + d.firm.astype(str),
        year=lambda d: pd.to_datetime((2000 + d.year).astype(str)),
        x=lambda d: d.x * 1e-40,
        w=lambda d: d.w + 1e7 * d.year.dt.year,
    )
    again = ex.ols(MODEL, other, absorb="year + firm", cluster="firm")
    assert_allclose(again.conf_int().to_numpy() * [[1e-40], [1]], fit.conf_int(), rtol=1e-5)


def test_every_spelling_of_the_factors():
    d = panel().assign(day=lambda d: pd.to_datetime((2000 + d.year).astype(str)))
    want = ex.ols(MODEL, d, absorb=BOTH).se
    for absorb in (
        "~ C(firm) + day.dt.year",
        ["firm", "year"],
        [d.firm[::-1], d.year.astype("category")],
        d[["firm", "year"]],
        d[["firm", "year"]].to_numpy(),
    ):
        assert_allclose(ex.ols(MODEL, d, absorb=absorb).se, want, rtol=1e-10)
    indexed = d.set_index(["firm", "year"])
    for absorb in (BOTH, indexed.index):
        assert_allclose(ex.ols(MODEL, indexed, absorb=absorb).se, want, rtol=1e-10)
    with pytest.raises(TypeError, match="mixes names and vectors"):
        ex.ols(MODEL, d, absorb=["firm", d.year])
    assert ex.ols("y ~ .", d[["y", "x", "firm", "w", "year"]], absorb=BOTH).dropped == ()
    arrays = ex.ols(d.y.to_numpy(), d[SLOPES].to_numpy(), absorb=[d.firm.to_numpy(), d.year.tolist()])
    assert_allclose(arrays.se, want, rtol=1e-10)
    assert_allclose(arrays.predict(d[SLOPES].to_numpy(), absorb=[d.firm, d.year]), arrays.fitted, atol=1e-10)
    with pytest.raises(ValueError, match="need absorb= too"):
        arrays.predict(d[SLOPES].to_numpy())
    assert ex.ols(MODEL, d, absorb="sector*year").absorbed == ("sector", "year", "sector:year")


def test_missing_levels_and_zero_weights_drop_rows_and_the_data_are_left_alone():
    d = panel().astype({"firm": float})
    d.loc[3, "firm"], d.loc[40, "weight"] = np.nan, 0
    before = d.copy()
    fit = ex.ols(MODEL, d, absorb=BOTH, weights="weight")
    pd.testing.assert_frame_equal(d, before)
    want = ex.ols(MODEL, d.drop([3, 40]), absorb=BOTH, weights="weight")
    assert_array_equal(fit.se, want.se)
    assert_array_equal(pickle.loads(pickle.dumps(fit)).predict(d), fit.predict(d))
    assert fit.predict(d).isna().tolist() == d.firm.isna().tolist()


def test_singletons_go_in_turn_and_can_still_be_predicted():
    d = panel()
    chain = d.head(3).assign(firm=[100, 100, 101], year=[0, 50, 50])  # each frees the next
    whole = pd.concat([d, chain], ignore_index=True)
    fit, want = (ex.ols(MODEL, rows, absorb=BOTH, cluster="firm") for rows in (whole, d))
    assert (fit.n_singletons, fit.nobs, fit.df_resid) == (3, len(d), want.df_resid)
    assert_allclose(fit.conf_int(), want.conf_int(), rtol=1e-10)
    assert fit.residuals.index.equals(d.index)
    assert "Dropped (singleton)" in str(fit.summary())
    with pytest.raises(ValueError, match="leave out 3 and 0 singletons"):
        fit.lr_test(ex.ols(MODEL, whole))
    new = chain.assign(x=1.0, year=2)
    assert_allclose(fit.predict(new), ex.ols(DUMMIES, whole).predict(new), rtol=1e-9)


def test_effects_are_the_dummies_coefficients():
    d = panel()
    fit, want = ex.ols(MODEL, d, absorb="year + firm", weights="weight"), ex.ols(DUMMIES, d, weights="weight")
    year, firm = fit.fixed_effects.values()
    assert_allclose(firm, [0, *want.params.filter(like="firm")], atol=1e-10)
    assert_allclose(year - want.params["Intercept"], [0, *want.params.filter(like="year")], atol=1e-10)
    crossed = ex.ols(MODEL, d, absorb="firm + sector:year")
    firm, cell = crossed.fixed_effects.values()
    rebuilt = firm[d.firm].to_numpy() + cell[list(zip(d.sector, d.year, strict=True))].to_numpy()
    assert_allclose(rebuilt + d[SLOPES] @ crossed.params, crossed.predict(d), atol=1e-10)
    assert_allclose(cell.xs(0, level="year"), 0)  # one baseline in each connected set


def test_a_lag_within_firms():
    d = panel()
    want = ex.ols("y ~ before", d.assign(before=d.groupby("firm").x.shift()), absorb=BOTH).estimates

    def lag(x):  # the caller's own is not refused
        return x.groupby(d.firm).shift()

    for term in ("x.groupby(firm).shift(1)", "lag(x)"):
        assert_allclose(ex.ols(f"y ~ {term}", d, absorb=BOTH).estimates, want)


def test_effects_alone():
    d = panel()
    fit, want = ex.ols("y ~ 1", d, absorb=BOTH), ex.ols("y ~ C(firm) + C(year)", d)
    assert_allclose([fit.r2, fit.aic], [want.r2, want.aic])
    assert_allclose(fit.predict(d, interval="confidence"), want.predict(d, interval="confidence"))
    assert "Absorbed: firm" in str(fit.summary())


@pytest.mark.parametrize("interval", ["confidence", "prediction"])
def test_prediction_intervals_are_those_of_dummies(interval):
    d = panel()
    fit, want = ex.ols(MODEL, d, absorb=BOTH, weights="weight"), ex.ols(DUMMIES, d, weights="weight")
    for new in (None, panel(seed=3)):
        assert_allclose(fit.predict(new, interval=interval), want.predict(new, interval=interval), atol=1e-9)


def test_disconnected_groups():
    d = panel().assign(year=lambda d: d.year + 10 * (d.firm >= 20))
    fit = ex.ols(MODEL, d, absorb=BOTH)
    assert fit.df_absorbed == 30 + 12 - 2
    assert_allclose(fit.se, ex.ols(DUMMIES, d).se[SLOPES])
    assert_array_equal(fit.connected_sets("firm", "year")["year"], np.repeat([0, 1], 6))
    assert_allclose(fit.predict(d), fit.fitted)
    with pytest.raises(ValueError, match=r"positions 1: .* different connected sets"):
        fit.predict({"x": 0, "w": 0, "firm": [0, 0], "year": [1, 11]})


def test_a_prediction_that_is_not_identified_is_refused():
    d = panel().assign(size=lambda d: d.firm**0.5, age=lambda d: d.year + d.sector)
    fit = ex.ols("y ~ x + size", d, absorb="firm + sector:year")
    assert_allclose(fit.predict(d), fit.fitted)
    for change, message in [
        ({"firm": 99}, "firm has the level 99, not seen"),
        ({"year": 99}, r"sector:year has the level \(0, 99\), not seen"),
        ({"size": 3.0}, "'size', dropped as explained"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.predict(d.head(1).assign(**change))
    # Each pair of these factors is connected, but a trend can move between the three.
    cohorts = ex.ols("y ~ x", d, absorb="firm + year + age")
    assert_allclose(cohorts.predict(d), ex.ols("y ~ x + C(firm) + C(year) + C(age)", d).fitted)
    with pytest.raises(ValueError, match="not identified"):
        cohorts.predict(d.head(1).assign(age=3, year=1))
    with pytest.raises(ValueError, match="no confidence interval"):
        ex.ols(MODEL, d, absorb=BOTH, cluster="firm").predict(interval="confidence")


@pytest.mark.parametrize("factorises", [True, False])
def test_explained_regressors_are_dropped_and_named(factorises, monkeypatch):
    if not factorises:
        monkeypatch.setattr(schur.SchurSystem, "_spend", lambda *_: False)
    d = panel().assign(age=lambda d: np.log1p(d.firm) + np.sqrt(d.year) + 1e6)
    d["single"] = (np.log1p(d.firm) + np.sqrt(d.year)).astype(np.float32)
    fit = ex.ols("y ~ age + x + single + C(sector) + w", d, absorb=BOTH)
    assert set(fit.dropped) == {"age", "single", "C(sector)[T.1]", "C(sector)[T.2]"}
    assert "explained by the absorbed effects" in " ".join(str(fit.summary()).split())
    assert_allclose(fit.se, ex.ols(MODEL, d, absorb=BOTH).se)
    # Neither of these is explained, and neither has a coefficient of its own.
    with pytest.raises(ValueError, match=r"less the absorbed effects, are collinear: 'tenure' is .* 'x'"):
        ex.ols("y ~ x + w + tenure", d.assign(tenure=d.age - d.x), absorb=BOTH)


def test_an_event_study_leaves_out_its_named_baseline():
    d = panel().assign(treated=lambda d: 1.0 * (d.firm < 12))
    term = "treated:C(year, Treatment(2))"
    fit, want = ex.ols(f"y ~ {term}", d, absorb=BOTH), ex.ols(f"y ~ C(firm) + C(year) + {term}", d)
    assert fit.dropped == (f"{term}[2]",)
    assert_allclose(fit.params, want.params[-5:])
    assert_allclose(fit.predict(d), want.fitted)


def test_a_perfect_fit_is_called_one():
    d = panel().assign(y=lambda d: 2 * d.x + 1e4 * np.sin(d.firm) + d.year)
    assert "perfect" in ex.ols(MODEL, d, absorb=BOTH).message


def test_an_unfinished_solve_is_not_converged(monkeypatch):
    monkeypatch.setattr(projection, "MAX_SWEEPS", 1)
    with pytest.warns(ConvergenceWarning, match="absorbed effects"):
        assert not ex.ols(MODEL, panel(), absorb=BOTH).converged


def test_likelihood_ratios_and_profiles_allow_for_the_effects():
    d = panel(firms=150, years=2, kept=1)
    large, small = ex.ols(MODEL, d, absorb="firm"), ex.ols("y ~ x", d, absorb="firm")
    assert_allclose(large.lr_test(small).pvalue, large.pvalues["w"])
    pooled = ex.ols(MODEL, d)
    f = (pooled.rss / large.rss - 1) * large.df_resid / 149
    assert_allclose(pooled.lr_test(large).pvalue, stats.f.sf(f, 149, large.df_resid))
    assert_allclose(np.ptp(large.profile("x").interval), np.ptp(large.conf_int().loc["x"]), rtol=0.02)
    table = str(ex.compare([pooled, large]))
    assert "Within R-squared" in table
    assert "firm" in table
    assert "cannot be compared" not in table


@pytest.mark.parametrize("errors", [{"cluster": "firm"}, {"cov": "HC1", "freq_weights": "count"}])
def test_the_interval_for_two_treated_units_allows_for_the_effects(errors):
    """The mean and spread of the variance estimate under independent errors, from explicit matrices."""
    d = panel(firms=20, kept=1)
    d["x"] = 1.0 * (d.firm < 2) * (d.year >= (3 if "cluster" in errors else 5))
    d["count"] = 1 + (d.index == 0)
    fit = ex.ols("y ~ x", d, absorb=BOTH, **errors)
    d = d if "cluster" in errors else d.loc[d.index.repeat(d["count"])]
    X = np.column_stack([d.x, pd.get_dummies(d.firm), pd.get_dummies(d.year)]).astype(float)
    influence = np.linalg.pinv(X)[0]
    A = (pd.get_dummies(d.firm).to_numpy() if "cluster" in errors else np.eye(len(d))) * influence[:, None]
    terms = A.T @ (A - X @ np.linalg.pinv(X) @ A) / (influence @ influence)
    n = len(d)
    factor = (n - 1) / (n - 7) * 20 / 19 / 1.25**2 if "cluster" in errors else n / fit.df_resid
    reach = stats.t.ppf(0.975, np.trace(terms) ** 2 / np.sum(terms**2)) / np.sqrt(np.trace(terms) * factor)
    assert_allclose(np.ptp(fit.conf_int().loc["x"]) / 2 / fit.se["x"], reach, rtol=0.05)


@pytest.mark.parametrize(
    "errors",
    [{"cluster": "firm"}, {"cluster": "firm", "weights": "weight", "freq_weights": "count"}, {"cov": "HC1"}],
)
def test_a_lone_treated_unit_borrows_variance_as_it_does_with_dummies(errors):
    d = panel()
    d["x"] = 1.0 * (d.firm == 3) * (d.year >= 3) if "cluster" in errors else 1.0 * (d.index == 20)
    fit, want = ex.ols(MODEL, d, absorb=BOTH, **errors), ex.ols(DUMMIES, d, **errors)
    assert "'x' depend on a" in fit.message
    classical = ex.ols(MODEL, d, absorb=BOTH, **{k: v for k, v in errors.items() if "weights" in k})
    assert 0.95 * classical.se["x"] < fit.se["x"] < 1.1 * want.se["x"]
    assert np.ptp(fit.conf_int().loc["x"]) < 4.3 * fit.se["x"]


def test_short_levels_are_resampled_whole():
    fit = ex.ols("y ~ w", panel(firms=300, years=2, kept=1), absorb="firm", cov="HC1")
    boot = fit.bootstrap(200, seed=0, threads=1, progress=False)
    assert boot.method == "groups"
    assert_allclose(boot.se, fit.se, rtol=0.12)
    with pytest.raises(ValueError, match="fit's cluster="):
        ex.ols(MODEL, panel(), absorb="year").bootstrap(5, method="groups")


@pytest.mark.parametrize("method", ["clusters", "cases", "blocks", "parametric"])
def test_the_bootstrap_refits_the_effects(method):
    d, options = panel(), {"cluster": "firm", "weights": "weight"}
    runs = {"method": method, "seed": 0, "threads": 1, "progress": False}
    runs |= {"block_length": 6} if method == "blocks" else {}
    got = ex.ols(MODEL, d, absorb=BOTH, **options).bootstrap(10, **runs)
    want = ex.ols(DUMMIES, d, **options).bootstrap(10, **runs)
    assert_allclose(got.estimates, want.estimates[SLOPES], rtol=1e-8)


def test_a_resample_that_loses_a_regressor_keeps_the_others():
    d = panel().assign(w=lambda d: (d.firm < 2) * (d.year > 2) + 100.0)
    boot = ex.ols(MODEL, d, absorb=BOTH, cluster="firm").bootstrap(40, seed=0, threads=1, progress=False)
    assert boot.n_failed == 0
    assert boot.estimates["x"].notna().all()
    assert boot.estimates["w"].isna().any()
    assert boot.estimates["w"].abs().max() < 10


@pytest.mark.parametrize(
    ("formula", "absorb", "message"),
    [
        (MODEL, "firm^year", "absorb='firm:year'"),
        (MODEL, "firm[x]", r"C\(firm\):x in the formula"),
        (MODEL, "firm:x", r"C\(firm\):x in the formula"),
        (MODEL, "firm + C(sector):year", r"C\(sector\):year in the formula.*write C\(year\)"),
        (MODEL, "frim", "no column 'frim'.*firm"),
        (MODEL, "1", "names no factor"),
        (MODEL, "y ~ firm", "must name factors"),
        (MODEL, [], "empty"),
        (MODEL, [1, 2], "absorb has 2 rows"),
        (MODEL, "firm:year", "No rows are left"),
        ("y ~ I(x - lag(x))", "firm", r"another unit's.*x.groupby\(firm\).shift\(1\)"),
        ("y ~ sector", "firm", r"explain every regressor \('sector'\)"),
        ("sector ~ x", "firm", "explain the response 'sector'"),
        ("y ~ I(x * 1e200)", "firm", "Rescale"),
        ("y ~ I(x * 1e-200)", "firm", "Rescale"),
    ],
)
def test_bad_input(formula, absorb, message):
    with pytest.raises(ValueError, match=message):
        ex.ols(formula, panel(), absorb=absorb)


@pytest.mark.parametrize("options", [{"absorb": BOTH}, {"cluster": "year"}])
def test_a_level_held_as_a_number_and_as_text_is_refused(options):
    d = panel()
    joined = pd.concat([d[:80], d[80:].astype({"year": str})])
    with pytest.raises(ValueError, match=r"both the number (\d) and the text '\1'"):
        ex.ols(MODEL, joined, **options)


def test_too_few_rows_and_too_many_levels_for_leverage(monkeypatch):
    with pytest.raises(ValueError, match="no degrees of freedom"):
        ex.ols("y ~ x", panel(firms=2, years=2, kept=1), absorb=BOTH)
    monkeypatch.setattr(projection, "MAX_LEVERAGE_LEVELS", 5)
    with pytest.raises(ValueError, match=r"cov='HC3' needs each row's leverage.*past the limit"):
        ex.ols(MODEL, panel(), absorb=BOTH, cov="HC3")


def test_a_prediction_is_the_same_with_and_without_an_interval():
    rng, factors = np.random.default_rng(0), [np.arange(100) // 5, np.arange(100) % 5]
    X = np.column_stack([np.ones(100), rng.normal(size=(100, 3))])
    fit = ex.ols(rng.normal(size=100), X, absorb=factors)
    X[3, 0] = X[4, 2] = np.nan
    with_interval = fit.predict(X, absorb=factors, interval="confidence")
    np.testing.assert_allclose(fit.predict(X, absorb=factors), with_interval["mean"], atol=1e-13)
