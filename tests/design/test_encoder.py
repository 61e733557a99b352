import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from estimix.design import build_design, new_response, new_rows


def encode(design, new, **matrices):
    return new_rows(pickle.loads(pickle.dumps(design.encoders)), new, **matrices)[0]["location"]


@pytest.mark.parametrize(
    "right",
    [
        "1",
        "g * x + C(i, contr.poly)",
        "scale(x) + center(z) + scale(np.log(w))",
        "bs(x, df=5) + cr(z, df=4) + cc(w, df=3)",
        "poly(x, 3):h",
        "I((x - x.mean()) / np.std(x))",
        "pd.cut(x, np.quantile(x, [0, 0.5, 1]), include_lowest=True)",
        "bs(x, knots=knots) + bend(z) + x.map(lambda v: v**power) + lookup[i]",
    ],
)
def test_one_new_row_equals_that_row_of_the_fit_after_pickling(data, right):
    names = {"knots": [1.3, 1.6], "bend": lambda v: np.maximum(v, 0), "power": 3, "lookup": np.arange(4) ** 2}
    design = build_design(f"y ~ {right}", data, context={**names, "pd": pd})
    names["knots"][0] = names["lookup"][:] = 0
    fitted = design.blocks["location"].matrix
    assert_allclose(encode(design, data.drop(columns="y")), fitted, atol=1e-14)
    for new in data.iloc[[7]], data.iloc[7], data.iloc[7].to_dict():
        assert_allclose(encode(design, new), fitted[[7]], atol=1e-14)


@pytest.mark.parametrize(
    "term", ["standardise(x)", "x.rank()", "np.cumsum(x)", "I(x - x[0])", "pd.cut(x, 3)"]
)
def test_terms_that_mix_rows_fit_but_do_not_predict(data, term):
    context = {"standardise": lambda v: (v - v.mean()) / v.std(), "pd": pd}
    design = build_design(f"y ~ {term}", data, context=context)
    with pytest.raises(ValueError, match="depends on the other rows"):
        encode(design, data[:5])


def test_encoders_hold_no_rows(data):
    formula = "y ~ g + scale(x) + bs(z, df=4) + np.log(w)"
    small, large = (build_design(formula, pd.concat([data] * copies)) for copies in (1, 100))
    assert len(pickle.dumps(large.encoders)) < len(pickle.dumps(small.encoders)) + 100


def test_missing_values_give_nan_rows_and_the_index_is_kept(data):
    design = build_design("y ~ scale(x) + g", data)
    new = data[:4].set_axis(list("aabc"))
    new.iloc[1, new.columns.get_loc("x")] = new.iloc[2, new.columns.get_loc("g")] = np.nan
    matrices, index = new_rows(design.encoders, new)
    assert list(index) == list("aabc")
    assert np.isnan(matrices["location"][1:3]).all()
    assert_array_equal(matrices["location"][[0, 3]], design.blocks["location"].matrix[[0, 3]])
    assert encode(design, data[:0]).shape == (0, 4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"g": "d"}, "g has the level 'd', which was not seen in fitting"),
        ({"i": 9}, r"C\(i\) has the level 9"),
        ({"z": np.inf}, "'z' has an infinite"),
        ({"z": "1,5"}, "'z' must hold numbers"),
        ({"z": pd.Timestamp("2020")}, "'z' held numbers in fitting"),
        ({"x": -1}, "infinite or undefined"),
    ],
)
def test_bad_new_values(data, change, message):
    with pytest.raises(ValueError, match=message):
        encode(build_design("y ~ g + C(i) + z + np.log(x)", data), data.assign(**change))


def test_a_vector_of_the_callers_must_come_with_the_new_rows(data):
    design = build_design("y ~ extra", data, context={"extra": np.arange(60.0)})
    assert_array_equal(encode(design, {"extra": [5]}), [[1, 5]])
    with pytest.raises(ValueError, match="new has no column 'extra'"):
        encode(design, data)


def test_named_columns_are_found_by_name(data):
    design = build_design(data.y, data[["x", "z"]])
    for new in data[["z", "x"]], data, data[["x", "z"]].to_numpy():
        assert_array_equal(encode(design, new), data[["x", "z"]])
    for row in data.iloc[3], data.loc[3, ["x", "z"]].tolist():
        assert_array_equal(encode(design, row), data.loc[[3], ["x", "z"]])
    with pytest.raises(ValueError, match="no column 'z'"):
        encode(design, data[["x", "w"]])
    with pytest.raises(ValueError, match="new has 3 columns, but the model has 2"):
        encode(design, np.ones((4, 3)))


def test_blocks_given_as_matrices_need_matrices(data):
    X = data[["x", "z"]].to_numpy()
    encoders = build_design(data.y, X, parts={"scale": X[:, :1], "gate": None}).encoders
    matrices, _ = new_rows(encoders, X[:3], scale=X[:3, 0], gate=None)
    assert_array_equal(np.c_[matrices["scale"], matrices["gate"]], np.c_[X[:3, 0], np.ones(3)])
    for given, message in [
        ({}, "need scale="),
        ({"scale": X[:2, :1]}, "scale has 2 rows"),
        ({"scale": X[:3, :1], "gate": X[:3]}, "gate= is only for"),
    ]:
        with pytest.raises(ValueError, match=message):
            new_rows(encoders, X[:3], **given)


def test_new_response_is_transformed_as_in_the_fit(data):
    design = build_design("scale(y) ~ x", data)
    assert_array_equal(new_response(design.response_encoder, data[:3]), design.y[:3])
    assert new_response(design.response_encoder, data[["x"]]) is None
