"""The named levels of a frame's index count as columns."""

import pytest
from numpy.testing import assert_allclose

import estimix as ex
from tests.panels import panel
from tests.robustness.estimators import FUNCTIONS, REGRESSIONS

D = panel()
INDEXED = D.set_index(["firm", "year", "weight"])


@pytest.mark.filterwarnings("ignore::estimix.ConvergenceWarning")
@pytest.mark.parametrize("name", ["ols", "gmm", "mle", "gibbs"])
def test_in_formulas_options_and_new_rows(name):
    options = {"weights": "weight"} | ({} if name == "gibbs" else {"cluster": "firm"})
    fit, want = (REGRESSIONS[name]("y ~ x + C(firm % 3) + year", d, **options) for d in (INDEXED, D))
    assert_allclose([*fit.params, *fit.se], [*want.params, *want.se])
    assert_allclose(fit.predict(INDEXED[:5]), want.predict(D[:5]))
    assert fit.fitted.index.equals(INDEXED.index)


def test_firm_effects_are_the_within_regression():
    within = INDEXED - INDEXED.groupby("firm").transform("mean")
    for fit in (ex.ols("y ~ x + C(firm)", INDEXED, cluster="firm"), ex.ols("y ~ x", INDEXED, absorb="firm")):
        assert_allclose(fit.params["x"], within.x @ within.y / (within.x @ within.x))


@pytest.mark.parametrize("name", ["gmm-function", "mle-function"])
def test_as_the_clusters_of_a_function(name):
    assert_allclose(*(FUNCTIONS[name](d, cluster=["firm", "year"]).se for d in (INDEXED, D)))


def test_a_column_comes_first_and_the_dot_is_only_columns():
    d = D[["x", "y"]].set_index(D.w.rename("x"))
    assert_allclose(ex.ols("y ~ x", d).params, ex.ols("y ~ x", D).params)
    assert ex.ols("y ~ .", INDEXED[["x", "y"]]).names == ("Intercept", "x")


def test_messages():
    with pytest.raises(ValueError, match="Did you mean 'firm'"):
        ex.ols("y ~ x", INDEXED, cluster="frim")
    with pytest.raises(ValueError, match="index of data has 2 levels named 'firm'"):
        ex.ols("y ~ firm", D.set_index([D.firm, D.firm]).drop(columns="firm"))
