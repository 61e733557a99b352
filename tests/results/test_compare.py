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
