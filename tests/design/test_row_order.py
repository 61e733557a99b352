"""A frame's index never moves a term's values to other rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import estimix as ex

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"g": np.arange(60) % 4, "h": RNG.integers(2, size=60), "x": RNG.uniform(1, 2, 60)})
DATA = DATA.assign(y=DATA.g + DATA.x + RNG.normal(size=60), n=RNG.integers(1, 4, 60)).sort_values("x")


@pytest.mark.parametrize("counts", [None, "n"])
@pytest.mark.parametrize(
    "term",
    [
        "C(g)",
        "factor(g):x",
        "C(g, Treatment(2))",
        "C(x > 1.5)",
        "C(x > x.mean())",
        "interaction(g, h)",
        "scale(x)",
        "poly(x, 2)",
        "bs(x, df=4)",
        "ns(x, df=3)",
        "log(x)",
    ],
)
def test_a_sorted_frame_needs_no_new_index(term, counts):
    plain = DATA.reset_index(drop=True)
    fit, want = (ex.ols(f"y ~ {term}", each, freq_weights=counts) for each in (DATA, plain))
    assert_allclose(fit.params, want.params, atol=1e-10)
    assert_allclose(want.predict(DATA), want.fitted, atol=1e-10)


def test_dummies_give_each_levels_mean():
    assert_allclose(ex.ols("y ~ 0 + C(g)", DATA).params, DATA.groupby("g").y.mean())


@pytest.mark.parametrize("term", ["C({})", "interaction(h, {})"])
def test_levels_from_reordered_code_are_put_back(term):
    high = (DATA.y.groupby(DATA.g).rolling(2, 1).mean() > 3).droplevel(0)
    fit = ex.ols("x ~ " + term.format("y.groupby(g).rolling(2, 1).mean() > 3"), DATA)
    assert_allclose(fit.fitted, ex.ols("x ~ " + term.format("high"), DATA.assign(high=high)).fitted)


def squared(values):
    return pd.Series(values.to_numpy() ** 2)


@pytest.mark.parametrize("data", [DATA, DATA.reset_index(drop=True)[::-1]])
@pytest.mark.parametrize("term", ["squared(x)", "I(x.sort_index() ** 2)"])
def test_fresh_row_numbers_go_by_position_and_labels_by_label(data, term):
    assert_allclose(ex.ols(f"y ~ {term}", data).params, np.polyfit(data.x**2, data.y, 1)[::-1])
