"""A term has the values that the same code gives on the caller's frame."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimix as ex
from estimix.design import build_design, new_rows


def impute(values):
    return values.fillna(values.median())


def log_imputed(values):
    return np.log(impute(values))


def previous(values):
    return values.shift()


def hinge(values):
    return np.where(values > 1.5, values - 1.5, 0)


NAMES = {"np": np, "pd": pd, "stats": stats, "I": lambda values: values}
NAMES |= {function.__name__: function for function in (impute, log_imputed, previous, hinge)}


@pytest.fixture
def gappy(data):
    data.loc[1::3, "y"] = data.loc[[0, 5, 17, 18, 59], "x"] = data.loc[[5, 8, 30], "w"] = np.nan
    data.loc[[3, 33], "h"] = None
    return data


def check(term, data, expected, **options):
    design = build_design(f"y ~ {term}", data, context=NAMES, **options)
    expected = pd.Series(expected, data.index, dtype=float)[data.y.notna()].dropna()
    assert design.index.equals(expected.index)
    assert_allclose(design.blocks["location"].columns[1], expected, rtol=1e-12)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    "term",
    [
        "z.cumsum()",
        "x.cumsum()",
        "np.cumsum(z)",
        "np.cumsum(w.to_numpy())",
        "I(x.cumsum() * w)",
        "x.cummax()",
        "x.ewm(span=3).mean()",
        "x.expanding(4).mean()",
        "x.rank()",
        "I((x - x.mean()) * w)",
        "z.groupby(g).cumcount()",
        "z.groupby(h).cumcount()",
        "x.groupby(g).shift(1)",
        "x.groupby(g).transform('mean')",
        "x.groupby(g).transform(lambda v: v.shift().cumsum())",
        "(x > 1.5).cumsum()",
        "x.sort_values().cumsum()",
        "x.fillna(0)",
        "np.log(x.fillna(1)).abs()",
        "x.fillna(w)",
        "x.ffill()",
        "x.interpolate()",
        "x.isna()",
        "x.add(w, fill_value=0)",
        "x.replace(np.nan, 0)",
        "np.nan_to_num(x)",
        "np.fmax(x, w)",
        "np.where(np.isnan(x), 0, x > 1.5)",
        "np.where(flag, x, 0)",
        "I(h.fillna('no') == 'no')",
        "impute(x)",
        "log_imputed(x)",
        "x.pipe(impute)",
        "previous(x)",
    ],
)
def test_a_term_equals_the_same_code_run_on_the_frame(gappy, term, shuffled):
    data = gappy.sample(frac=1, random_state=0) if shuffled else gappy
    check(term, data, eval(term, {**NAMES, **data}))


@pytest.mark.parametrize(
    "term",
    [
        "I(x > 1.5)",
        "np.where(x > 1.5, 1, 0)",
        "np.where(flag, x > 1.5, 0)",
        "x.where(x > 1.5, 0)",
        "hinge(x)",
        "x.map(lambda v: 1.0 if v > 1.5 else 0.0)",
        "I(w.fillna(0) * (x > 1.5))",
        "I(x > np.median(x))",
        "x.clip(upper=np.quantile(x, 0.8))",
        "stats.zscore(x)",
        "(10 * x).astype(int)",
    ],
)
def test_code_that_does_not_deal_with_a_missing_value_drops_its_row(gappy, term):
    present = gappy.dropna(subset="x")
    check(term, gappy, pd.Series(eval(term, {**NAMES, **present}), present.index).astype(float))


@pytest.mark.parametrize("window", ["rolling(2)", "expanding()", "ewm(span=3)"])
@pytest.mark.parametrize("key", ["g", "h"])
def test_windows_within_groups_come_back_in_the_order_of_the_rows(gappy, window, key):
    expected = gappy.groupby(key).z.transform(lambda z: eval(f"z.{window}.mean()"))
    check(f"z.groupby({key}).{window}.mean()", gappy, expected)
    used = expected[gappy.y.notna()]
    check(f"center(z.groupby({key}).{window}.mean())", gappy, expected - used.mean())


def test_code_sees_the_index(gappy):
    dated = gappy.set_axis(pd.Timestamp("2020") + pd.to_timedelta(np.arange(60) ** 2, "h"))
    check("z.rolling('2D').mean()", dated, dated.z.rolling("2D").mean())
    panel = gappy.set_index("g")
    assert_array_equal(
        build_design("z ~ i.groupby(level='g').cumsum()", panel).blocks["location"].columns[1],
        gappy.groupby("g").i.cumsum(),
    )
    with pytest.raises(ValueError, match="reset_index"):
        build_design("y ~ z.groupby(flag).rolling(2).mean()", panel)


def test_rows_left_out_by_a_weight_still_count_in_a_running_term(data):
    design = build_design("y ~ x.cumsum()", data, weights=data.flag)
    assert_array_equal(design.blocks["location"].columns[1], data.x.cumsum()[data.flag])


@pytest.mark.parametrize("basis", ["scale({})", "poly({}, 2)", "bs({}, df=4)", "cr({}, df=3)"])
@pytest.mark.parametrize("inner", ["x.shift()", "x.fillna(0)"])
@pytest.mark.parametrize("counts", [None, "i"])
def test_a_transform_of_such_a_term_equals_that_of_a_column(gappy, basis, inner, counts):
    gappy["column"] = eval(inner, dict(gappy))
    inline, stored = (
        build_design(f"y ~ {basis.format(term)}", gappy, freq_weights=counts).blocks["location"].matrix
        for term in (inner, "column")
    )
    assert_allclose(inline, stored, atol=1e-13)


def test_new_rows_are_filled_as_the_fitted_ones_were(gappy):
    design = build_design("y ~ x.fillna(x.mean()) + h.fillna('unknown')", gappy)
    for new in {"x": [np.nan, 3], "h": [None, "yes"]}, {"x": [None], "h": [None]}:
        assert_allclose(new_rows(design.encoders, new)[0]["location"][0], [1, gappy.x.mean(), 1, 0])


@pytest.mark.parametrize("term", ["x.cummax()", "x.groupby(i).transform('mean')", "x.cumsum().shift()"])
def test_terms_that_need_the_fitted_rows_do_not_predict(data, term):
    data["i"] = np.arange(60) // 3
    with pytest.raises(ValueError, match="depends on the other rows"):
        ex.ols(f"y ~ {term}", data).predict(data[-3:])


def test_a_value_outside_the_domain_is_still_an_error(gappy):
    with pytest.raises(ValueError, match="infinite or undefined"):
        build_design("y ~ np.log(x.fillna(1) - 1.5)", gappy)
    for term in "I(1 / x.fillna(1))", "x.rolling(2).mean()":
        with pytest.raises(ValueError, match="'x' has an infinite value"):
            build_design(f"y ~ {term}", gappy.assign(x=gappy.x.mask(gappy.index == 9, np.inf)))


@pytest.mark.parametrize(
    ("term", "name"),
    [
        ("`body mass`.abs().cumsum()", "`body mass`.abs().cumsum()"),
        ("Solar.R.abs( ).cumsum()", "Solar.R.abs().cumsum()"),
        ("z.to_frame(')')[')'].abs().cumsum()", "z.to_frame(')')[')'].abs().cumsum()"),
    ],
)
def test_chains_on_awkward_names(data, term, name):
    data["body mass"] = data["Solar.R"] = data.z
    block = build_design(f"y ~ x * {term}", data).blocks["location"]
    assert block.names[2:] == (name, f"x:{name}")
    assert_allclose(block.columns[3], data.x * data.z.abs().cumsum())


def test_a_chain_in_the_response_and_an_accessor(data):
    data["t"] = pd.date_range("2020", periods=60, freq="5h")
    design = build_design("y.abs().diff() ~ t.dt.hour", data)
    assert_array_equal(design.y, data.y.abs().diff()[1:])
    assert_array_equal(design.blocks["location"].columns[1], data.t.dt.hour[1:])


def test_a_mixture_with_a_filled_term_can_be_plotted(gappy):
    fit = ex.mle("y ~ x.fillna(0)", gappy, family="normal")
    assert_allclose(
        fit.estimates[:2], ex.ols("y ~ v", gappy.assign(v=gappy.x.fillna(0))).estimates, rtol=1e-6
    )
    pytest.importorskip("matplotlib").use("agg")
    assert fit.plot() is not None
