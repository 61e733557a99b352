import pickle
from concurrent.futures import ThreadPoolExecutor

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimix as ex
from tests.reference import cases, frame

FORMULA = "y ~ w + x"
UNORDERED = [{"cov": cov} for cov in ("classical", "HC0", "HC1", "HC2", "HC3")] + [{"cluster": "group"}]
EVERY_COV = [*UNORDERED, {"cov": "HAC"}, {"cov": "newey-west"}]


@pytest.mark.parametrize("case", cases("ols"))
def test_matches_r(case):
    fit = ex.ols(data=frame(case["data"]), **case["call"])
    assert fit.converged
    for name, want in case["expect"].items():
        if name != "names":
            assert_allclose(getattr(fit, name), want, rtol=case["rtol"], atol=case["atol"], err_msg=name)


def nist_problem(case):
    x, p = np.array(case["data"]["x"]), len(case["expect"]["params"])
    if x.ndim == 2:
        return np.array(case["data"]["y"]), np.column_stack([np.ones(x.shape[1]), x.T])
    return np.array(case["data"]["y"]), x[:, None] ** (np.arange(p) if p > 1 else 1)


@pytest.mark.parametrize("case", cases("nist", lambda case: case["kind"] == "linear"))
def test_matches_nist_in_any_row_order(case):
    y, X = nist_problem(case)
    want = case["expect"]
    for seed in range(10):
        rows = np.random.default_rng(seed).permutation(len(y))
        fit = ex.ols(y[rows], X[rows])
        assert_allclose(fit.params, want["params"], rtol=case["rtol"], atol=case["atol"])
        got, wanted = (
            [*fit.se, fit.rss, fit.sigma, fit.r2],
            [*want["se"], want["rss"], want["residual_sd"], want["r2"]],
        )
        assert_allclose(got, wanted, rtol=case["se_rtol"], atol=case["atol"])


@pytest.mark.parametrize("case", cases("nist", lambda case: case["id"] == "Filip"))
def test_refinement_solves_the_rounded_problem_more_exactly_than_qr(case):
    y, X = nist_problem(case)
    with mpmath.workdps(60):
        exact = mpmath.qr_solve(mpmath.matrix(X.tolist()), mpmath.matrix(y.tolist()))[0]
    assert_allclose(ex.ols(y, X).params, np.array(exact.tolist(), dtype=float).ravel(), rtol=1e-10)


def test_statistics_and_intervals_match_r():
    # R 4.2.2: summary, AIC, BIC and predict on lm(mpg ~ hp + wt, mtcars).
    fit = ex.ols("mpg ~ hp + wt", ex.datasets.mtcars())
    test = fit.f_test()
    assert (test.df, test.df_resid, fit.df_resid) == (2, 29, 29)
    got = [test.statistic, fit.r2_adjusted, fit.sigma, fit.aic, fit.bic, fit.pvalues["hp"]]
    assert_allclose(
        got,
        [69.2112133918, 0.814839620978, 2.59341177723, 156.652338826, 162.515282437, 0.00145122853157],
        rtol=1e-9,
    )
    new = {"hp": [100], "wt": [3]}
    assert_allclose(
        fit.predict(new, interval="confidence"), [[22.416483191, 21.2407832298, 23.5921831523]], rtol=1e-9
    )
    assert_allclose(
        fit.predict(new, interval="prediction", level=0.9),
        [[22.416483191, 17.9029937844, 26.9299725977]],
        rtol=1e-9,
    )


def test_weighted_prediction_interval_matches_r():
    # R 4.2.2: predict(lm(mpg ~ hp, mtcars, weights = wt), data.frame(hp = 100),
    #                  interval = "prediction", weights = 2)
    cars = ex.datasets.mtcars()
    fit, new = ex.ols("mpg ~ hp", cars, weights="wt"), {"hp": [100]}
    assert_allclose(
        fit.predict(new, interval="prediction", weights=2),
        [[22.299232085, 12.7612613972, 31.8372027728]],
        rtol=1e-9,
    )
    average = fit.predict(new, interval="prediction", weights=cars.wt.mean())
    assert_allclose(fit.predict(new, interval="prediction"), average)
    assert_allclose(
        fit.predict(interval="prediction"), fit.predict(cars, interval="prediction", weights=cars.wt)
    )


@pytest.mark.parametrize(
    ("options", "want"),
    [
        # R 4.2.2, sandwich 3.0-2, on lm(mpg ~ hp + wt, mtcars).
        (
            {"cov": "newey-west", "lags": 3, "prewhite": False},
            [1.57086156713, 0.00653672750478, 0.534495014286],
        ),
        ({"cov": "newey-west", "prewhite": False}, [1.78727988404, 0.00677341212756, 0.609060546694]),
        ({"cov": "HAC", "bandwidth": 2.5}, [1.33329354155, 0.00710790671827, 0.589320564543]),
        ({"cov": "HAC", "prewhite": False}, [1.8705541728, 0.00692946508414, 0.6092955697]),
        ({"cov": "HAC", "weights": "qsec"}, [1.55433902815, 0.0075917287744, 0.62547341404]),
    ],
)
def test_kernel_options_match_r(options, want):
    assert_allclose(ex.ols("mpg ~ hp + wt", ex.datasets.mtcars(), **options).se, want, rtol=1e-9)


@pytest.mark.parametrize("options", EVERY_COV, ids=str)
def test_f_test_is_the_wald_test_of_the_slopes(data, options):
    fit = ex.ols(FORMULA, data, **options)
    assert_allclose(fit.f_test().pvalue, fit.wald_test(["w", "x"]).pvalue, rtol=1e-8)


def test_cluster_tests_use_clusters_less_one(data):
    fit = ex.ols(FORMULA, data, cluster="group")
    assert_allclose(fit.pvalues, 2 * stats.t.sf(np.abs(fit.params / fit.se), data.group.nunique() - 1))


def test_arrays_with_the_constant_last_match_the_formula(data):
    by_formula = ex.ols(FORMULA, data, cov="HAC")
    fit = ex.ols(data.y.to_numpy(), np.column_stack([data.w, data.x, np.ones(len(data))]), cov="HAC")
    assert_allclose(fit.se, by_formula.se.iloc[[1, 2, 0]])
    assert_allclose([fit.r2, fit.f_test().statistic], [by_formula.r2, by_formula.f_test().statistic])


@pytest.mark.parametrize("options", EVERY_COV, ids=str)
@pytest.mark.parametrize("weights", [None, "weight"])
def test_freq_weights_repeat_rows(data, repeated, options, weights):
    fit = ex.ols(FORMULA, data, weights=weights, freq_weights="count", **options)
    want = ex.ols(FORMULA, repeated, weights=weights, **options)
    for name in ("params", "cov", "nobs", "df_resid", "loglik", "bic", "r2", "sigma", "pvalues"):
        assert_allclose(getattr(fit, name), getattr(want, name), rtol=1e-9, err_msg=name)


@pytest.mark.parametrize("options", EVERY_COV, ids=str)
@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_weights_are_relative(data, options, factor):
    fit, want = (ex.ols(FORMULA, data, weights=data.weight * each, **options) for each in (factor, 1))
    for name in ("params", "se", "loglik", "r2"):
        assert_allclose(getattr(fit, name), getattr(want, name), rtol=1e-10, err_msg=name)


@pytest.mark.parametrize("options", [*UNORDERED, {"cov": "HAC", "bandwidth": 2}], ids=str)
@pytest.mark.parametrize(("shift", "factor"), [(1e8, 1), (0, 1e8), (0, 1e-8)])
@pytest.mark.parametrize("columns", [["x"], ["y"], ["x", "y", "w"]], ids="".join)
def test_units_do_not_matter(data, options, shift, factor, columns):
    moved = data.assign(**{name: data[name] * factor + shift for name in columns})
    fit, want = ex.ols(FORMULA, moved, **options), ex.ols(FORMULA, data, **options)
    assert fit.message == ""
    assert_allclose(fit.statistics.iloc[1:], want.statistics.iloc[1:], rtol=1e-6)
    assert_allclose([fit.r2, fit.f_test().statistic], [want.r2, want.f_test().statistic], rtol=1e-6)
    widths = [each.predict(interval="confidence").eval("upper - lower") / each.sigma for each in (fit, want)]
    assert_allclose(*widths, rtol=1e-6)


def test_many_chunks_match_the_textbook_formula():
    rng = np.random.default_rng(0)
    X, w = rng.normal(size=(3000, 30)), rng.uniform(0.5, 2, 3000)
    y = X.sum(axis=1) + rng.normal(size=3000)
    bread = np.linalg.inv(X.T * w @ X)
    leverage = w * np.sum(X @ bread * X, axis=1)
    scores = X * (w * (y - X @ bread @ (X.T * w) @ y) / (1 - leverage))[:, None]
    fit, want = ex.ols(y, X, weights=w, cov="HC3"), bread @ scores.T @ scores @ bread
    assert_allclose(fit.cov, want, atol=1e-14)
    reach = fit.predict(X, interval="confidence").eval("upper - mean")
    assert_allclose(reach, stats.t.ppf(0.975, 2970) * np.sqrt(np.sum(X @ want * X, axis=1)))


@pytest.mark.parametrize("options", EVERY_COV, ids=str)
def test_perfect_fit_says_so(data, options):
    fit = ex.ols(FORMULA, data.assign(y=1 + 2 * data.x), **options)
    assert_allclose(fit.params, [1, 0, 2], atol=1e-14)
    assert_allclose(fit.se, 0, atol=1e-14)
    assert "perfect" in fit.message and "perfect" in str(fit.summary())


def test_leverage_one(data):
    data["alone"] = (data.index == 35) * 1.0
    for cov in ("HC2", "HC3"):
        with pytest.raises(ValueError, match="Row 35 has leverage one"):
            ex.ols("y ~ x + alone", data, cov=cov)
    fit = ex.ols("y ~ x + alone", data, cov="HC0")
    assert "'alone' depend on a row of leverage one" in fit.message
    assert_allclose(fit.se.iloc[:2], ex.ols("y ~ x", data.drop(35), cov="HC0").se)
    assert np.isfinite(ex.ols("y ~ x + alone", data, cov="HAC").se).all()


def test_cluster_errors_that_would_vanish_are_named(data):
    data["half"] = data.group % 2
    assert "'half' depend on a cluster of leverage one" in ex.ols("y ~ half", data, cluster="half").message


@pytest.mark.parametrize(
    ("options", "error", "match"),
    [
        ({"cov": "HC5"}, ValueError, "cov must be one of"),
        ({"cov": "cluster"}, ValueError, "needs cluster="),
        ({"cov": "HAC", "cluster": "group"}, ValueError, "cannot go with"),
        ({"cluster": np.ones(160)}, ValueError, "two clusters"),
        ({"bandwidth": 2}, ValueError, "bandwidth is for"),
        ({"cov": "HAC", "bandwidth": np.nan}, ValueError, "bandwidth must be positive"),
        ({"cov": "HAC", "bandwidth": "2"}, TypeError, "bandwidth"),
        ({"cov": "HAC", "lags": 2}, ValueError, "lags is for"),
        ({"cov": "newey-west", "lags": -1}, ValueError, "lags"),
        ({"prewhite": False}, ValueError, "prewhite is for"),
        ({"weights": np.r_[1e300, np.full(159, 1e-300)]}, ValueError, "weights span"),
    ],
)
def test_bad_options(data, options, error, match):
    with pytest.raises(error, match=match):
        ex.ols(FORMULA, data, **options)


@pytest.mark.parametrize(
    ("change", "match"),
    [
        (lambda d: d.head(2), "more parameters than rows"),
        (lambda d: d.head(3), "no degrees of freedom"),
        (lambda d: d.assign(x=2 * d.w), "collinear"),
        (lambda d: d.assign(y=d.y * 1e200), "'y' is too large"),
        (lambda d: d.assign(x=d.x * 1e-200), "'x' is too large or too small"),
    ],
)
def test_bad_data(data, change, match):
    with pytest.raises(ValueError, match=match):
        ex.ols(FORMULA, change(data))


def test_rows_keep_their_labels_and_dropped_rows_are_counted(data):
    data.loc[8, "x"] = np.nan
    fit = ex.ols(FORMULA, data)
    assert fit.residuals.index.equals(data.index.drop(8))
    assert_allclose(fit.fitted + fit.residuals, data.y.drop(8))
    predicted = fit.predict(data, interval="prediction")
    assert predicted.loc[8].isna().all()
    assert_allclose(predicted["mean"].drop(8), fit.fitted)
    assert ("Dropped (missing)", 1) in fit.summary().facts


def test_fit_owns_its_data_and_pickles(data):
    y, X = data.y.to_numpy(copy=True), data[["w", "x"]].to_numpy(copy=True)
    fit = ex.ols(y, X)
    want = fit.predict(interval="confidence")
    y[:], X[:] = 0, 0
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit)).predict(interval="confidence"), want)


def test_threads_give_the_serial_answer(data):
    def errors(_):
        return ex.ols(FORMULA, data, cov="HC3").se

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(errors, range(8))), [errors(0)] * 8)


def test_refit_counts_each_appearance_once(data):
    data = data[data["count"] > 0]
    fit, rows = ex.ols(FORMULA, data, weights="weight", freq_weights="count"), np.arange(90) // 2
    assert_allclose(
        fit.model.refit(fit, rows).params, ex.ols(FORMULA, data.iloc[rows], weights="weight").params
    )


def test_parametric_bootstrap_recovers_the_classical_errors(data):
    fit = ex.ols(FORMULA, data, weights="weight", freq_weights="count")
    assert_allclose(fit.bootstrap(600, method="parametric", seed=1, threads=1).se, fit.se, rtol=0.1)


def test_profile_and_likelihood_ratio_agree_with_a_restricted_fit(data):
    fit, restricted = ex.ols(FORMULA, data, weights="weight"), ex.ols("y ~ x", data, weights="weight")
    assert_allclose(fit.model.profile_point(fit, "w", 0.0, None)[0], restricted.loglik)
    assert_allclose(fit.lr_test(restricted).statistic, fit.nobs * np.log(restricted.rss / fit.rss))
    with pytest.raises(ValueError, match="different weights"):
        fit.lr_test(ex.ols("y ~ x", data))


def test_likelihood_inference_heeds_clusters():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(40), 25)
    data = {"x": rng.normal(size=40)[groups], "y": rng.normal(size=40)[groups] + rng.normal(size=1000)}
    fit = ex.ols("y ~ x", data, cluster=groups)
    assert_allclose(
        np.diff(fit.profile("x", level=0.9).interval), np.diff(fit.conf_int(0.9).loc["x"]), rtol=0.02
    )
    with pytest.raises(ValueError, match="not chi-squared"):
        fit.lr_test(ex.ols("y ~ 1", data, cluster=groups))


def test_only_the_mean_is_predicted():
    fit = ex.ols("mpg ~ hp", ex.datasets.mtcars())
    assert fit.predict(of="mean").equals(fit.predict())
    with pytest.raises(ValueError, match="only the mean"):
        fit.predict(of=0.9)
