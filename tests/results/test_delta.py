import numpy as np
import pytest
from numpy.testing import assert_allclose

import estimix as ex
from tests.reference import frame


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
@pytest.mark.parametrize(
    "fn", [lambda p: p[0] / p[1], lambda p: p["a"] / p["b"], lambda p: np.divide(*p[["a", "b"]])]
)
def test_a_ratio_matches_its_gradient(given, fn, unit):
    covariance = np.array([[4, unit], [unit, 9 * unit**2]])
    derived = given({"a": 2, "b": 5 * unit}, covariance).delta(fn)
    gradient = np.array([1 / (5 * unit), -2 / (5 * unit) ** 2])
    assert_allclose(
        [*derived.params, *derived.se], [0.4 / unit, np.sqrt(gradient @ covariance @ gradient)], rtol=1e-7
    )


def test_a_linear_function_repeats_the_fits_own_inference():
    fit = ex.ols("mpg ~ hp + wt", frame("mtcars.csv"), cluster="carb")
    derived = fit.delta(lambda p: {"hp": p["hp"], "wt": p[2]})
    assert_allclose(derived.conf_int(), fit.conf_int().loc[["hp", "wt"]], rtol=1e-7)
    assert derived.wald_test("hp, wt").pvalue == pytest.approx(fit.wald_test("hp, wt").pvalue)


def test_an_estimate_that_is_zero_to_rounding_keeps_its_error(given):
    derived = given({"a": 1e-17, "b": 5}, [4, 9]).delta(lambda p: np.exp(p[0]) + p[1])
    assert_allclose(derived.se, np.sqrt(13), rtol=1e-7)


def test_only_values_that_use_an_infinite_df_lose_their_error(with_infinite_df):
    derived = with_infinite_df.delta(lambda p: [p["a"] + p["b"], p["a"] / p["df"]])
    assert_allclose(derived.se, [np.sqrt(15), np.nan])


def test_ignored_parameters_cost_about_one_call_each(given):
    calls = []
    fit = given({f"b{j}": j + 1.0 for j in range(50)}, np.ones(50))
    derived = fit.delta(lambda p: calls.append(None) or p[2] * p[3])
    assert_allclose(derived.se, 5, rtol=1e-7)
    assert len(calls) < 100


@pytest.mark.parametrize("tiny", [1e-15, 1e-9])
def test_a_parameter_whose_nudge_is_lost_in_rounding_keeps_its_error(given, tiny):
    derived = given({"a": tiny, "b": 1e6, "c": 1}, [16, 9, 1]).delta(lambda p: p[0] + p[1])
    assert_allclose(derived.se, 5, rtol=1e-6)


def test_steps_stay_in_range_and_cannot_change_the_fit(given):
    def root(p):
        assert p[0] >= 0
        p **= 0.5
        return p

    fit = given({"v": 1e-8}, [1e-12], ranges={"v": (0, np.inf)})
    assert_allclose(fit.delta(root).se, 1e-6 / (2 * 1e-4), rtol=1e-6)
    assert fit.params["v"] == 1e-8


@pytest.mark.parametrize(
    ("fn", "error", "message"),
    [
        ("a / b", TypeError, "function"),
        (lambda p: p["c"], ValueError, "no parameter 'c'"),
        (lambda p: np.log(-p[0]), ValueError, "finite"),
        (lambda p: "text", TypeError, "must return"),
        (lambda p: None, ValueError, "must return"),
    ],
)
def test_bad_functions_are_explained(given, fn, error, message):
    with pytest.raises(error, match=message):
        given({"a": 1, "b": 2}, [1, 1]).delta(fn)
