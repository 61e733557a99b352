"""The protocol by which maketables reads a result."""

import pytest
from numpy.testing import assert_allclose

import estimix as ex

CARS = ex.datasets.mtcars()


@pytest.mark.parametrize("estimator", [ex.ols, ex.gmm, ex.mle, ex.gibbs])
def test_the_table_has_the_fits_own_figures(estimator):
    fit = estimator("mpg ~ hp", CARS)
    table = fit.__maketables_coef_table__
    assert (table.index.name, table.index[:2].tolist()) == ("Coefficient", ["Intercept", "hp"])
    assert_allclose(table[["b", "se", "ci95l", "ci95u"]].T, [fit.params, fit.se, *fit.conf_int().T.values])
    if estimator is ex.gibbs:
        assert table["p"].isna().all()
    else:
        assert_allclose(table[["t", "p"]].T, [fit.statistics, fit.pvalues])
    assert (fit.__maketables_depvar__, fit.__maketables_stat__("N")) == ("mpg", 32)
    assert fit.__maketables_stat__("no such figure") is fit.__maketables_fixef_string__ is None


def test_absorbed_effects_and_bootstraps():
    fit = ex.ols("mpg ~ hp", CARS, absorb="cyl + am")
    assert fit.__maketables_fixef_string__ == "cyl+am"
    assert fit.__maketables_stat__("r2_within") == fit.r2_within
    boot = fit.bootstrap(20, seed=0, progress=False)
    assert_allclose(boot.__maketables_coef_table__["se"], boot.se)
    assert (boot.__maketables_fixef_string__, boot.__maketables_stat__("N")) == ("cyl+am", 32)


def rows(result):
    return result.__maketables_coef_table__.index.tolist()


def test_only_an_interaction_has_a_colon():
    fit = ex.mle("mpg ~ hp * wt", CARS, scale="~ C(am)")
    expected = ["Intercept", "hp", "wt", "hp:wt", "scale, Intercept", "scale, am[T.1]"]
    assert rows(fit) == rows(fit.bootstrap(5, seed=0, progress=False)) == expected
    assert rows(ex.ols("mpg ~ 0 + location:hp", CARS.assign(location=CARS.wt))) == ["location:hp"]
    assert rows(ex.mle("mpg ~ df", CARS.assign(df=CARS.wt), family="t"))[1::2] == ["location, df", "df"]
    two = ex.mixture("mpg ~ 1", CARS, family="normal")
    assert rows(two)[:3] == ["location 0, Intercept", "scale 0, Intercept", "location 1, Intercept"]


@pytest.mark.parametrize("estimator", [ex.mle, ex.gibbs])
def test_effects_name_their_response(estimator, tmp_path):
    fit = estimator("mpg ~ hp", CARS)
    results = [fit.effects(), fit.effects(of=0.9), fit.delta(lambda p: p[0])]
    for result, head in zip(results, ["mpg", "0.9 quantile of mpg", "mpg"], strict=True):
        result.save(tmp_path / "model")
        assert result.__maketables_depvar__ == ex.load(tmp_path / "model").__maketables_depvar__ == head
