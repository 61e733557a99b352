"""LIML, and the HC1 correction."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import estimix as ex
from tests.panels import panel
from tests.reference import cases, frame

MODEL = "y ~ w + [x ~ z1 + z2]"


@pytest.mark.parametrize("case", cases("k_class"))
def test_matches_linearmodels(case):
    fit = ex.gmm(data=frame(case["data"]), **case["call"])
    for name, want in case["expect"].items():
        assert_allclose(getattr(fit, name), want, rtol=1e-7, err_msg=name)


def test_liml_does_not_depend_on_which_variable_is_the_response():
    d = panel()
    forward, back = (ex.gmm(each, d, method="liml") for each in (MODEL, "x ~ w + [y ~ z1 + z2]"))
    assert_allclose(forward.params["x"] * back.params["y"], 1)
    assert forward.kappa > 1 and f"{forward.kappa:.6f}" in str(forward.summary())


def test_liml_with_no_spare_instrument_is_two_stage():
    liml, plain = (ex.gmm("y ~ w + [x ~ z1]", panel(), method=method) for method in ("liml", "2sls"))
    assert_allclose([*liml.params, *liml.se, liml.kappa], [*plain.params, *plain.se, 1])


@pytest.mark.parametrize("cov", ["iid", "HC1"])
def test_liml_absorbs_effects_as_dummies_do(cov):
    d, slopes = panel(), ["w", "x"]
    fit = ex.gmm(MODEL, d, method="liml", cov=cov, absorb="year")
    want = ex.gmm(f"{MODEL} + C(year)", d, method="liml", cov=cov)
    assert_allclose([*fit.params, *fit.se, fit.kappa], [*want.params[slopes], *want.se[slopes], want.kappa])


def test_liml_refits_and_counts_rows():
    d = panel()
    rows = np.repeat(np.arange(len(d)), d["count"])
    want = ex.gmm(MODEL, d.iloc[rows], method="liml", cov="HC1")
    counted, fit = (ex.gmm(MODEL, d, method="liml", cov="HC1", freq_weights=each) for each in ("count", None))
    assert_allclose([*counted.params, *counted.se], [*want.params, *want.se])
    assert_allclose(fit.model.refit(fit, rows).estimates, want.estimates)


def test_hc1_scales_only_the_errors():
    d = panel()
    plain, corrected = ex.gmm(MODEL, d), ex.gmm(MODEL, d, cov="HC1")
    assert_allclose([*corrected.params, corrected.j_stat], [*plain.params, plain.j_stat])
    assert_allclose(corrected.cov, plain.cov * len(d) / (len(d) - 3))
    mean = ex.gmm(lambda b, y: y - b, d.y.to_numpy(), start=[0], cov="HC1")
    assert_allclose(mean.se, d.y.sem())


def test_liml_needs_a_linear_model_and_its_own_weights():
    with pytest.raises(ValueError, match="'liml' needs a linear model"):
        ex.gmm(lambda b: np.arange(5) - b, start=[0], method="liml")
    with pytest.raises(ValueError, match="'liml' has its own weights"):
        ex.gmm(MODEL, panel(), method="liml", weight_matrix=np.eye(4))


def test_a_just_identified_fit_prints_no_j():
    exact, over = ex.gmm("y ~ w + [x ~ z1]", panel()), ex.gmm(MODEL, panel())
    assert "J" not in f"{exact.summary()}{ex.compare([exact])}"
    line = next(line for line in str(ex.compare([exact, over])).splitlines() if "J statistic" in line)
    assert line.split()[2:] == [f"{over.j_stat:.3f}"]
