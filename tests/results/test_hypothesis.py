import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimix as ex
from estimix.results.restrictions import describe, linear_system
from tests.reference import frame

CARS = frame("mtcars.csv")
AWKWARD = [
    "location[0]:hp",
    "location[0]:hp:wt",
    "I(x ** 2)",
    "C(g)[T.a, b=1]",
    "a",
    "a-b",
    "é t",
    "2x",
    "p0",
]


@pytest.fixture(scope="module")
def fit():
    return ex.ols("mpg ~ hp + wt", CARS)


def f_test(restricted, full, count):
    small, large = (np.sum(model.residuals**2) for model in (restricted, full))
    statistic = (small - large) / count / (large / full.df_resid)
    return statistic, stats.f.sf(statistic, count, full.df_resid)


@pytest.mark.parametrize(
    "arguments",
    [
        ("hp = 0, wt = 0",),
        ("hp = wt = 0",),
        ("hp == 0; wt = 2*hp",),
        ("hp, wt",),
        (["hp", "wt"],),
        (["hp + wt = 0", "(hp - wt)/3 + 1 = 1"],),
        ({"hp": 0, "wt": 0},),
        (pd.Series({"hp": 0, "wt": 0}),),
        ([[0, 1, 0], [0, 0, 1]],),
        (np.eye(3)[1:] * 1e-30, [0, 0]),
        (pd.DataFrame({"wt": [1, 0], "hp": [0, 1]}),),
    ],
)
def test_every_form_gives_the_f_test_of_the_sums_of_squares(fit, arguments):
    test = fit.wald_test(*arguments)
    assert_allclose([test.statistic, test.pvalue], f_test(ex.ols("mpg ~ 1", CARS), fit, 2), rtol=1e-9)
    assert (test.df, test.df_resid) == (2, 29)


@pytest.mark.parametrize(
    "arguments", [("wt = -3",), ({"wt": -3},), ("wt", -3), ([0, 0, 2], -6), ("-wt - 1 = 2",)]
)
def test_values_other_than_zero(fit, arguments):
    restricted = ex.ols("shifted ~ hp", CARS.assign(shifted=CARS.mpg + 3 * CARS.wt))
    assert fit.wald_test(*arguments).statistic == pytest.approx(f_test(restricted, fit, 1)[0])


def test_a_likelihood_fit_gets_chi_squared_whatever_its_units(given):
    test = given({"a": 3e-12, "b": 4e12}, [1e-24, 1e24]).wald_test("a = 0, b = 0")
    assert (test.statistic, test.pvalue) == pytest.approx((25, np.exp(-12.5)))


def test_random_restrictions_on_awkward_names_are_read_back():
    rng = np.random.default_rng(0)
    for _ in range(100):
        row, value = rng.choice([0, 0, 1, -1, 2.5, -1e-7], len(AWKWARD)), rng.integers(-3, 3)
        matrix, right = linear_system(describe(row, value, AWKWARD), None, AWKWARD)
        assert_allclose([*matrix[0], *right], [*row, value])


def test_backticks_quote_a_name_that_reads_as_a_number():
    matrix, right = linear_system("`1` = 1", None, ["0", "1"])
    assert (matrix.tolist(), right.tolist()) == ([[0, 1]], [1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("hpp = 0",), "Did you mean 'hp'"),
        (("hp:wt = 0",), "no parameter 'hp:wt'"),
        (("hp * wt = 0",), "linear"),
        (("hp ** 2 = 0",), "linear"),
        (("hp / 0 = 1",), "linear"),
        (("hp = ",), "cannot read"),
        (("hp > 0",), "no parameter '>'"),
        (("hp = 0, 2*hp = 1",), "singular"),
        (("1 = 2",), "singular"),
        (("",), "empty"),
        (([[1, 0]],), "3 parameters"),
        ((["hp", "wt"], [1, 2, 3]), "values has 3"),
        (("hp = 1", 2), "values cannot"),
        (({"hp": np.nan},), "finite"),
    ],
)
def test_bad_restrictions_are_explained(fit, arguments, message):
    with pytest.raises(ValueError, match=message):
        fit.wald_test(*arguments)


def test_likelihood_ratio_in_either_order(fit):
    smaller = ex.ols("mpg ~ hp", CARS.sample(frac=1, random_state=0))
    statistic = 32 * np.log(np.sum(smaller.residuals**2) / np.sum(fit.residuals**2))
    for test in (fit.lr_test(smaller), smaller.lr_test(fit)):
        assert (test.statistic, test.df, test.pvalue) == pytest.approx(
            (statistic, 1, stats.chi2.sf(statistic, 1))
        )


@pytest.mark.parametrize(
    ("formula", "rows", "message"),
    [
        ("mpg ~ hp", 30, "different data"),
        ("np.log(mpg) ~ hp", 32, "responses differ"),
        ("mpg ~ hp + qsec", 32, "neither is nested"),
        ("mpg ~ qsec + gear + vs", 32, "not nested"),
    ],
)
def test_likelihood_ratio_refuses_fits_that_cannot_be_compared(fit, formula, rows, message):
    with pytest.raises(ValueError, match=message):
        fit.lr_test(ex.ols(formula, CARS[:rows]))


def test_a_subclass_can_annotate_or_refuse_a_likelihood_ratio(given):
    smaller, larger = given({"a": 1}, [1]), given({"a": 1, "b": 1}, [1, 1], loglik=2.0)
    larger._lr_notes = lambda other: ["On the boundary."]
    assert "On the boundary." in str(smaller.lr_test(larger))
    larger._is_likelihood = lambda: False
    with pytest.raises(ValueError, match="wald_test"):
        smaller.lr_test(larger)


def test_a_wald_test_at_the_end_of_a_range_is_refused():
    rng = np.random.default_rng(0)
    g, x = np.arange(200) // 5, rng.normal(size=200)
    data = {"g": g, "x": x, "y": rng.normal(size=40)[g] + x * rng.normal(size=40)[g] + rng.normal(size=200)}
    fit = ex.mle("y ~ x", data, group="g", random="~ x")
    first, second, correlation = fit.names[-3:]
    for restrictions in (first, {second: -1}, {correlation: 1}, f"{first} = {second}, {second} = 0"):
        with pytest.raises(ValueError, match=r"boundary.*lr_test"):
            fit.wald_test(restrictions)
    for name, value in (correlation, 0), (first, 0.5):
        z = (fit.params[name] - value) / fit.se[name]
        assert fit.wald_test({name: value}).statistic == pytest.approx(z**2)
    assert fit.wald_test(f"{first} = {second}").df == 1
    posterior = ex.gibbs("y ~ x", data, group="g", random="~ 1", draws=20, warmup=20, seed=0, check=False)
    with pytest.raises(ValueError, match=r"boundary.*draws"):
        posterior.wald_test(first)
    own = ex.mle(
        lambda p, y: -np.log(p[0]) - (y / p[0]) ** 2 / 2, x, start={"sd": 1}, bounds={"sd": (0.5, 9)}
    )
    assert "bound" in own.wald_test("sd = 0.5").notes[-1]
