import numpy as np
import pytest
from numpy.testing import assert_allclose

import estimix as ex
from tests.reference import frame

CARS = frame("mtcars.csv")


def test_fits_line_up_by_parameter():
    short, long = ex.ols("mpg ~ hp", CARS), ex.ols("mpg ~ wt + hp", CARS)
    table = ex.compare({"short": short, "long": long})
    numbers = table.to_frame()
    assert list(numbers.index) == ["Intercept", "wt", "hp"]
    assert_allclose(numbers["short", "estimate"], [30.09886054, np.nan, -0.06822828], rtol=1e-6)
    assert_allclose(numbers["long", "se"], long.se)
    lines = [line.split() for line in str(table).splitlines()]
    row = lines.index(["hp", "-0.06823", "-0.03177"])
    assert lines[row + 1] == ["(0.01012)", "(0.009030)"]
    assert ["Observations", "32", "32"] in lines and ["R-squared", "0.6024", "0.8268"] in lines


def test_a_posterior_stands_beside_a_fit():
    posterior = ex.gibbs("mpg ~ hp", CARS, seed=0)
    table = ex.compare([ex.ols("mpg ~ hp", CARS), posterior], parameters=["sigma2", "hp"])
    assert_allclose(table.to_frame()["(2)", "estimate"], posterior.params[["sigma2", "hp"]])
    assert "posterior means" in str(table)


def test_likelihoods_of_different_data_are_flagged():
    assert "different data" in str(ex.compare([ex.ols("mpg ~ hp", CARS), ex.ols("mpg ~ hp", CARS[:20])]))


def test_bad_input_is_explained():
    fit = ex.ols("mpg ~ hp", CARS)
    for fits, error in ((fit, TypeError), ([fit, 3], TypeError), ([], ValueError)):
        with pytest.raises(error, match="fits"):
            ex.compare(fits)
    with pytest.raises(ValueError, match="Did you mean 'hp'"):
        ex.compare([fit], parameters=["hpp"])


def test_responses_are_named_and_their_likelihoods_kept_apart():
    level, log = ex.ols("mpg ~ hp", CARS), ex.ols("np.log(mpg) ~ hp", CARS)
    for other in (log, ex.mle("np.log(mpg) ~ hp", CARS), ex.gibbs("np.log(mpg) ~ hp", CARS, seed=0)):
        text = str(ex.compare([level, other]))
        assert ["Response", "mpg", "np.log(mpg)"] in [line.split() for line in text.splitlines()]
        assert "different responses" in " ".join(text.split())
    rescaled = ex.ols("mpg ~ hp", CARS.assign(mpg=CARS.mpg * 2))
    assert "different data" in str(ex.compare([level, rescaled]))
    assert "different" not in str(ex.compare([level, ex.mle("I(mpg) ~ wt", CARS)]))


def test_one_coefficient_has_one_row_whatever_the_estimator():
    likelihood = ex.mle("mpg ~ hp", CARS, family="normal")
    resampled = likelihood.bootstrap(20, seed=0, threads=1)
    fits = {"ols": ex.ols("mpg ~ hp", CARS), "mle": likelihood, "bootstrap": resampled}
    for name in ("hp", "location[0]:hp"):
        row = ex.compare(fits, parameters=[name]).to_frame().xs("estimate", axis=1, level=1)
        assert_allclose(row.loc["hp"], -0.06822828, rtol=1e-6)
    two = ex.mixture("mpg ~ hp", CARS, k=2, family="normal", seed=0)
    assert {"hp", "location[0]:hp", "location[1]:hp"} < set(ex.compare([fits["ols"], two]).to_frame().index)
