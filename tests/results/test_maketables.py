"""The protocol by which maketables reads a result."""

import pytest
from numpy.testing import assert_allclose

import estimix as ex

CARS = ex.datasets.mtcars()


@pytest.mark.parametrize("estimator", [ex.ols, ex.gmm, ex.mle, ex.gibbs])
def test_the_table_has_the_fits_own_figures(estimator):
    fit = estimator("mpg ~ hp", CARS)
    table = fit.__maketables_coef_table__
    assert (table.index.name, tuple(table.index)) == ("Coefficient", fit.names)
    assert_allclose(table[["b", "se", "ci95l", "ci95u"]].T, [fit.params, fit.se, *fit.conf_int().T.values])
    if estimator is ex.gibbs:
        assert table["p"].isna().all()
    else:
        assert_allclose(table[["t", "p"]].T, [fit.statistics, fit.pvalues])
    assert (fit.__maketables_depvar__, fit.__maketables_stat__("N")) == ("mpg", 32)
    assert fit.__maketables_stat__("no such figure") is fit.__maketables_fixef_string__ is None


def test_absorbed_effects_and_bootstraps():
    fit = ex.ols("mpg ~ hp", CARS, absorb="cyl + am")
    assert fit.__maketables_fixef_string__ == "cyl + am"
    assert fit.__maketables_stat__("r2_within") == fit.r2_within
    boot = fit.bootstrap(20, seed=0, progress=False)
    assert_allclose(boot.__maketables_coef_table__["se"], boot.se)
