import numpy as np
import pytest
from numpy.testing import assert_allclose

import estimix as ex
from tests.panels import panel

MODEL, BOTH = "y ~ w + [x ~ z1 + z2]", "firm + year"
DUMMIES, SLOPES = f"{MODEL} + C(firm) + C(year)", ["w", "x"]


@pytest.mark.parametrize("weights", [None, "weight"])
def test_two_stages_equal_those_with_dummies(weights):
    d, options = panel(), {"method": "2sls", "cov": "iid", "weights": weights}
    fit, want = ex.gmm(MODEL, d, absorb=BOTH, **options), ex.gmm(DUMMIES, d, **options)
    assert_allclose(fit.conf_int(), want.conf_int().loc[SLOPES])
    assert_allclose(fit.first_stage(), want.first_stage())
    assert_allclose(fit.predict(d), want.fitted)
    for name in ("df_resid", "sigma", "r2", "cragg_donald", "effective_f", "j_df"):
        assert_allclose(getattr(fit, name), getattr(want, name), err_msg=name)
    assert_allclose(fit.j_stat, want.j_stat * (fit.nobs - fit.df_absorbed) / fit.nobs)
    assert "Within R-squared" in str(fit.summary())


def test_robust_first_stages_and_weak_intervals_equal_those_with_dummies():
    d = panel().assign(z1=lambda d: d.z1 + 3 * np.sin(d.index**2), z2=lambda d: np.cos(d.index**2))
    fit, want = ex.gmm(MODEL, d, absorb=BOTH, method="2sls"), ex.gmm(DUMMIES, d, method="2sls")
    assert "weak" in fit.message
    assert_allclose(fit.first_stage(), want.first_stage())
    assert_allclose(fit.effective_f, want.effective_f)
    assert_allclose(fit.conf_int().loc["x"], want.conf_int().loc["x"], rtol=1e-6)


@pytest.mark.parametrize("method", ["one-step", "two-step", "iterated", "cue"])
@pytest.mark.parametrize("errors", [{}, {"cov": "iid"}, {"cluster": "firm"}])
def test_every_method_is_that_on_deviations_with_a_larger_variance(method, errors):
    d, columns = panel(), ["y", "x", "w", "z1", "z2"]
    deviations = (d[columns] - d.groupby("firm")[columns].transform("mean")).assign(firm=d.firm)
    fit = ex.gmm(MODEL, d, absorb="firm", method=method, **errors)
    want = ex.gmm("y ~ 0 + w + [x ~ z1 + z2]", deviations, method=method, **errors)
    factor = (len(d) - 1) / (len(d) - 3) if "cluster" in errors else len(d) / (len(d) - 32)
    assert fit.converged
    assert_allclose(fit.params, want.params, rtol=1e-6)
    assert_allclose(fit.cov, want.cov * factor, rtol=1e-5)
    assert_allclose(fit.j_stat, want.j_stat / factor, rtol=1e-6)


@pytest.mark.parametrize("method", ["2sls", "liml"])
@pytest.mark.parametrize("cov", ["iid", "HC0", "HC1"])
def test_the_k_class_has_the_errors_of_dummies(method, cov):
    d, options = panel(), {"method": method, "cov": cov}
    fit, want = ex.gmm(MODEL, d, absorb=BOTH, **options), ex.gmm(DUMMIES, d, **options)
    assert_allclose([fit.params, fit.se], [want.params[SLOPES], want.se[SLOPES]])


def test_a_lone_treated_cluster_borrows_variance():
    d = panel().assign(w=lambda d: 1.0 * (d.firm == 3) * (d.year >= 3))
    fit = ex.gmm(MODEL, d, absorb=BOTH, cluster="firm", method="2sls")
    assert "'w' depend on a cluster of leverage one" in fit.message
    assert fit.se["w"] > 0.95 * ex.gmm(MODEL, d, absorb=BOTH, cov="iid", method="2sls").se["w"]


def test_an_explained_instrument_is_dropped_and_named():
    d = panel().assign(size=lambda d: d.firm**0.5)
    fit = ex.gmm("y ~ w + sector + [x ~ z1 + size + z2]", d, absorb=BOTH)
    assert fit.dropped == ("sector", "instruments:size")
    assert_allclose(fit.se, ex.gmm(MODEL, d, absorb=BOTH).se)
    with pytest.raises(ValueError, match=r"not identified.*explained by the absorbed effects: 'size'"):
        ex.gmm("y ~ [x ~ size]", d, absorb=BOTH)


def test_arrays_and_the_cluster_bootstrap():
    d, options = panel(), {"method": "2sls", "cluster": panel().firm}
    fit = ex.gmm(d.y, d[SLOPES], instruments=d[["z1", "w", "z2"]], absorb=d[["firm", "year"]], **options)
    assert list(fit.first_stage_f.index) == ["x"]
    boots = [
        each.bootstrap(10, seed=0, threads=1, progress=False) for each in (fit, ex.gmm(DUMMIES, d, **options))
    ]
    assert_allclose(boots[0].estimates, boots[1].estimates[SLOPES])


def test_a_moment_function_cannot_absorb():
    with pytest.raises(ValueError, match="absorb is for a linear model"):
        ex.gmm(lambda b, d: d - b, np.arange(9.0), start=[0], absorb="firm")
