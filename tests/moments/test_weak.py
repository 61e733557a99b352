"""Weak instruments, and endogenous variables that would instrument themselves."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimix as ex

CLASSICAL = {"method": "2sls", "cov": "iid"}


@pytest.fixture
def weak():
    rng = np.random.default_rng(3)
    z, (w, u, v, other) = rng.normal(size=(200, 4)), rng.normal(size=(4, 200))
    frame = pd.DataFrame(z, columns=["z1", "z2", "z3", "z4"]).assign(w=w)
    frame["x"] = 1 + w / 2 + z @ [0.3, 0.15, 0.1, 0] + 0.8 * u + 0.6 * v
    frame["x2"] = z @ [0, 0.1, -0.3, 0.3] + 0.5 * u + other
    return frame.assign(y=0.5 * frame.x + w + u, g=np.arange(200) % 25)


# From conditional_likelihood_ratio_test of ivmodels, and its inverse.
@pytest.mark.parametrize(
    ("bracket", "pvalue", "limits"),
    [
        ("x ~ z1", 0.16355082, [-0.32132268, 0.81617164]),
        ("x ~ z1 + z2 + z3 + z4", 0.26156535, [-0.41114641, 0.69518709]),
        ("x + x2 ~ z1 + z4", 0.09688542, [-0.14169630, 0.79455283]),
    ],
)
def test_classical_tests_match_ivmodels(weak, bracket, pvalue, limits):
    fit = ex.gmm(f"y ~ w + [{bracket}]", weak, **CLASSICAL)
    assert_allclose([fit.pvalues["x"], *fit.conf_int().loc["x"]], [pvalue, *limits], atol=1e-7)
    assert_allclose(fit.conf_int(method="wald").mean(axis=1), fit.params)
    assert_allclose(fit.effective_f, fit.cragg_donald)


def test_an_exogenous_interval_matches_ivmodels(weak):
    """Its subvector Anderson-Rubin interval, which ours approximates."""
    fit = ex.gmm("y ~ w + [x ~ z1]", weak, **CLASSICAL)
    assert_allclose(fit.conf_int().loc["w"], [0.72368, 1.38353], atol=1e-3)


def test_with_clusters_it_is_a_t_test_of_their_sums(weak):
    z, y = (ex.ols(f"{name} ~ w", weak).residuals for name in ("z1", "y"))
    fit = ex.gmm("y ~ w + [x ~ z1]", weak, cluster="g")
    assert_allclose(fit.pvalues["x"], stats.ttest_1samp(np.bincount(weak.g, z * y), 0).pvalue)


@pytest.mark.parametrize("options", [{}, {"cluster": "g"}, {"cov": "HAC", "bandwidth": 2}, {"weights": "g"}])
def test_a_limit_is_where_the_pvalue_is_the_level(weak, options):
    formula = "y ~ w + [x ~ z1 + z2 + z3]"
    for limit in ex.gmm(formula, weak, **options).conf_int(0.8).loc["x"]:
        shifted = ex.gmm(formula, weak.assign(y=weak.y - limit * weak.x), **options)
        assert_allclose(shifted.pvalues["x"], 0.2, rtol=1e-6)


def test_counts_repeat_rows_and_units_do_not_matter(weak):
    counts, formula = 1 + weak.g % 2, "y ~ w + [x ~ z1 + z2]"
    counted = ex.gmm(formula, weak, freq_weights=counts)
    repeated = weak.loc[weak.index.repeat(counts)].assign(y=lambda d: d.y * 1e30, z1=lambda d: d.z1 + 1e4)
    assert "weak" in counted.message
    assert_allclose(ex.gmm(formula, repeated).conf_int() / 1e30, counted.conf_int(), rtol=1e-6)


def test_strength_is_judged_under_the_fits_covariance():
    rng = np.random.default_rng(5)
    g = np.repeat(np.arange(30), 50)
    z, x = rng.normal(size=30)[g], rng.normal(size=30)[g] + rng.normal(size=1500)
    frame = pd.DataFrame({"g": g, "z": z, "x": x, "y": x + rng.normal(size=1500)})
    fit = ex.gmm("y ~ [x ~ z]", frame, cluster="g", method="2sls")
    first = ex.ols("x ~ z", frame, cluster="g")
    assert_allclose(fit.effective_f, first.statistics["z"] ** 2, rtol=1e-3)
    assert fit.effective_f < 1 < 10 < fit.first_stage_f["x"] and "weak" in fit.message
    assert fit.conf_int().loc["x"].tolist() == [-np.inf, np.inf]
    assert "Anderson-Rubin" in str(fit.summary())


def test_strong_instruments_keep_wald_intervals(weak):
    fit = ex.gmm("y ~ w + [x ~ z1]", weak.assign(x=weak.x + 2 * weak.z1), **CLASSICAL)
    assert not fit.message and fit.conf_int().equals(fit.conf_int(method="wald"))


@pytest.mark.parametrize(
    "right",
    [
        "w + x:w + [x ~ z1]",
        "I(x**2) + [x ~ z1]",
        "x + [np.exp(x) ~ z1]",
        "C(x > 0) + [x ~ z1]",
        "I(x - lag(x)) + [x ~ z1]",
        "x.diff() + [x ~ z1]",
        "x.shift(1):w + [lag(x) ~ z1]",
        "I(x**2) + [x:w ~ z1:w]",
    ],
)
def test_an_endogenous_variable_cannot_instrument_itself(weak, right):
    with pytest.raises(ValueError, match="is endogenous, but .* outside the bracket"):
        ex.gmm(f"y ~ {right}", weak)


@pytest.mark.parametrize(
    "right",
    [
        "w + [x + x:w ~ z1 + z1:w]",
        "lag(x) + [x ~ z1]",
        "x.groupby(g).shift(2) + [x ~ z1]",
        "[x ~ lag(x)]",
        "w + [I(x / np.exp(w)) ~ z1]",
        ". + [x ~ z1]",
    ],
)
def test_lags_and_exogenous_partners_are_allowed(weak, right):
    assert ex.gmm(f"y ~ {right}", weak).converged
