"""Robust errors and intervals where one unit, or a few, decide a coefficient."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimix as ex
from benchmarks.robust_coverage import clustered, regress


@pytest.fixture
def strike():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=200), "w": (np.arange(200) == 100) * 1.0})
    return frame.assign(y=frame.x + rng.normal(size=200))


@pytest.mark.parametrize(
    ("estimator", "options"),
    [
        *(("ols", {"cov": cov}) for cov in ("HC0", "HC1", "HAC", "newey-west")),
        *(("gmm", {"cov": cov}) for cov in ("robust", "HAC", "newey-west")),
        *((name, {"cov": "sandwich"}) for name in ("mle", "mle, function")),
        *((name, {"cluster": np.arange(200) % 40}) for name in ("ols", "gmm", "mle", "mle, function")),
    ],
)
def test_one_rows_dummy_has_that_rows_error(strike, estimator, options):
    fit, truth = regress(estimator, strike, **options)
    name = list(truth)[2]
    assert_allclose(fit.se[name], ex.ols("y ~ x + w", strike).se["w"], rtol=0.1)
    assert fit.pvalues[name] > 0.05 and "leverage one" in fit.message


def test_a_moment_function_cannot_borrow(strike):
    fit, _ = regress("gmm, function", strike)
    assert fit.se["w"] == np.inf and fit.pvalues["w"] == 1
    assert_allclose(fit.se[:2], ex.ols("y ~ x", strike.drop(100), cov="HC0").se, rtol=1e-5)
    assert "'w' are infinite" in fit.message and str(fit.summary())


def test_fixed_effects_leave_a_slopes_cluster_error_alone():
    frame = pd.DataFrame(clustered(np.random.default_rng(0), [6] * 12))
    x, y = (frame[name] - frame.groupby("g")[name].transform("mean") for name in "xy")
    sums = np.bincount(frame.g, x * (y - x * (x @ y) / (x @ x)))
    expected = np.sqrt(sums @ sums * 12 / 11 * 71 / 59) / (x @ x)
    assert_allclose(ex.ols("y ~ x + C(g)", frame, cluster="g").se["x"], expected)


@pytest.mark.parametrize(("cov", "power", "factor"), [("HC0", 0, 1), ("HC1", 0, 40 / 37), ("HC3", 2, 1)])
def test_calibration_matches_the_dense_quadratic_form(strike, cov, power, factor):
    frame = strike[:40].assign(w=np.r_[1, 1.5, 1, np.zeros(37)])
    fit, X = ex.ols("y ~ x + w", frame, cov=cov), np.column_stack([np.ones(40), frame.x, frame.w])
    residual = np.eye(40) - X @ np.linalg.pinv(X)
    weights = np.linalg.pinv(X)[2] ** 2
    values = np.linalg.eigvalsh(residual * (factor * weights / residual.diagonal() ** power) @ residual)
    t = fit.statistics["w"] * np.sqrt(values.sum() / weights.sum())
    df = values.sum() ** 2 / (values @ values)
    assert_allclose(fit.pvalues["w"], 2 * stats.t.sf(abs(t), df), rtol=0.01)
    assert_allclose(fit.wald_test("w").pvalue, fit.pvalues["w"])
    assert_allclose(fit.conf_int(1 - fit.pvalues["w"]).loc["w"].abs().min(), 0, atol=1e-7)


@pytest.mark.parametrize("estimator", ["mle", "mle, function", "gmm", "gmm, function"])
def test_clusters_give_t_tests_in_every_estimator(estimator):
    fit, truth = regress(estimator, clustered(np.random.default_rng(1), [20] * 5), cluster="g")
    limits = fit.conf_int(method="wald")
    assert_allclose(limits.upper - fit.params, stats.t.isf(0.025, 4) * fit.se)
    assert fit.wald_test(list(truth)[:2]).df_resid == 4
