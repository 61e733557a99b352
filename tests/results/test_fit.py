import contextlib
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import estimix as ex
from tests.reference import frame

Z = stats.norm.ppf(0.975)


def test_intervals_and_p_values_follow_t_or_normal(given):
    for options, law in (({}, stats.norm), ({"use_t": True, "df_resid": 7}, stats.t(7))):
        fit = given({"a": 1, "b": -6}, [4, 9], **options)
        assert_allclose(fit.pvalues, 2 * law.sf([0.5, 2]))
        assert_allclose(fit.conf_int(0.9).loc["b"], -6 + 3 * law.ppf([0.05, 0.95]))


def test_restricted_intervals_are_wald_intervals_of_the_log_or_logit(given):
    ranges = {"df": (0, np.inf), "share": (0, 1), "cost": (-np.inf, 2), "wide": (-1e300, 1e300)}
    limits = given({"df": 4, "share": 0.1, "cost": 1, "wide": 3}, [25, 0.04, 1, 1], ranges=ranges).conf_int()
    signs = np.array([-Z, Z])
    assert_allclose(limits.loc["df"], 4 * np.exp(signs * 5 / 4))
    assert_allclose(limits.loc["share"], special.expit(special.logit(0.1) + signs * 0.2 / 0.09))
    assert_allclose(limits.loc["cost"], 2 - np.exp(-signs))
    assert_allclose(limits.loc["wide"], 3 + signs)


def test_intervals_stay_strictly_in_range_when_the_error_is_huge(given):
    ranges = {"df": (0, np.inf), "share": (0, 1)}
    limits = given({"df": 300, "share": 0.01}, [1e8, 1], ranges=ranges).conf_int()
    assert_allclose(
        limits["lower"], [300 * np.exp(-Z * 1e4 / 300), special.expit(special.logit(0.01) - Z / 0.0099)]
    )
    assert limits.loc["share", "upper"] <= 1


def test_an_estimate_on_its_bound_has_that_bound_as_a_limit(given):
    assert_allclose(given({"v": 0}, [1], ranges={"v": (0, np.inf)}).conf_int().loc["v"], [0, Z])


def test_an_infinite_estimate_spoils_nothing_else(with_infinite_df):
    fit = with_infinite_df
    assert_allclose(fit.se, [2, 3, np.nan])
    assert_allclose(fit.conf_int().loc[["a", "df"]], [[2 - 2 * Z, 2 + 2 * Z], [np.nan, np.inf]])
    assert fit.wald_test("b = 0").statistic == pytest.approx(4)
    assert "inf" in str(fit)
    with pytest.raises(ValueError, match="'df' has no standard error"):
        fit.wald_test("df = 4")


def test_changing_what_a_fit_returns_leaves_it_alone():
    fit = ex.ols("mpg ~ hp", frame("mtcars.csv"))
    before = str(fit), fit.fitted.sum(), fit.residuals.abs().sum()
    for returned in (fit.params, fit.se, fit.cov, fit.pvalues, fit.conf_int(), fit.fitted, fit.residuals):
        returned.iloc[:] = 0.0
        returned.index.name = "changed"
    fit.estimates[:] = fit.covariance[:] = 0
    with contextlib.suppress(ValueError):
        fit.params.index.values[0] = "changed"
    assert (str(fit), fit.fitted.sum(), fit.residuals.abs().sum()) == before
    assert list(fit.params.index) == ["Intercept", "hp"]
    assert fit.params.index.name is None and fit.fitted.index.name is None


def test_results_pickle():
    fit = ex.ols("mpg ~ hp", frame("mtcars.csv"))
    derived = fit.delta(lambda p: p[0] / p[1])
    for result in (fit, fit.summary(), fit.wald_test("hp"), derived, fit.bootstrap(5), ex.compare([fit])):
        assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_information_criteria(given):
    fit = given({"a": 1, "b": 2}, [1, 1], loglik=-10.0, nobs=100)
    assert (fit.aic, fit.bic) == pytest.approx((24, 20 + 2 * np.log(100)))
    summed = given({"a": 1}, [1], nobs=None)
    assert "BIC" not in str(summed) + str(ex.compare([summed]))
    with pytest.raises(ValueError, match="nobs="):
        _ = summed.bic


def test_a_summary_says_when_the_fit_did_not_converge(given):
    fit = given({"a": 1}, [1], converged=False, message="It ran away.")
    for result in (fit, fit.wald_test("a"), fit.delta(np.exp), ex.compare([fit])):
        assert "It ran away." in str(result)


def test_a_fit_and_its_summary_load_no_heavy_modules():
    code = (
        "import sys, estimix as ex; str(ex.ols([1.0, 3, 2], [[1.0], [2], [4]]));"
        "assert not {'matplotlib', 'scipy.stats', 'tqdm'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
