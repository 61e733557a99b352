"""Offsets, trials and binary responses."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from estimix.design import build_design, new_offsets, new_response, new_rows, new_trials


def test_offsets_add_up_in_any_part_and_follow_the_rows(data):
    data.loc[4, "w"] = np.nan
    parts = {"zero": "~ g + offset(-z)", "skew": "~ x", "df": None}
    design = build_design("y ~ offset(log(w)) + x + offset(i)", data, parts=parts, offsets=True)
    kept = data.drop(4)
    expected = {"location": np.log(kept.w) + kept.i, "zero": -kept.z}
    assert design.blocks["location"].names == ("Intercept", "x")
    assert design.blocks["skew"].offset is design.blocks["df"].offset is None
    whole = build_design("y ~ offset(log(w)) + x + offset(i)", kept, parts=parts, offsets=True)
    for part, offset in expected.items():
        for other in design, whole.owned(), whole.stacked(), pickle.loads(pickle.dumps(design)):
            assert_allclose(other.blocks[part].offset, offset)
        assert_allclose(design.take(np.array([7, 7, 0])).blocks[part].offset, offset.iloc[[7, 7, 0]])
    new = new_offsets(pickle.loads(pickle.dumps(design.encoders)), data[3:6])
    assert list(new) == ["location", "zero"]
    assert_allclose(new["location"], (np.log(data.w) + data.i)[3:6])
    assert new_rows(design.encoders, data[3:6])[0]["location"].shape == (3, 2)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("x - offset(z)", "must be added"),
        ("x * offset(z)", "must be added"),
        ("offset(g)", "one number a row"),
        ("offset(log(days))", "undefined in the rows 102, 105"),
    ],
)
def test_bad_offsets(data, right, message):
    data = data.set_axis(range(100, 160)).assign(days=lambda d: 1.0 - d.index.isin([102, 105]))
    with pytest.raises(ValueError, match=message):
        build_design(f"y ~ {right}", data, offsets=True)


def test_trials_are_read_like_weights(data):
    data["n"] = data.i.astype(float)
    data.loc[[0, 1], "n"] = 0, np.nan
    for given in "n", data.n[::-1], data.n.to_numpy():
        design = build_design("flag ~ x", data, trials=given)
        assert (design.n_dropped, design.n_zero_weight) == (1, 1)
        assert_array_equal(design.take(np.array([3, 0])).owned().trials, data.n[[5, 2]])
    assert_array_equal(build_design(data.y.to_numpy(), data[["x"]].to_numpy(), trials=5).trials, [5] * 60)
    for bad in 2.5, -1, "x":
        with pytest.raises(ValueError, match="trials"):
            build_design("flag ~ x", data, trials=bad)


def test_trials_on_new_rows(data):
    new = data[5:8]
    by_name, by_number, by_vector = (
        build_design("flag ~ x", data, trials=given).trials_source for given in ("i", 4, data.i)
    )
    assert_array_equal(new_trials(by_name, new, new.index), new.i)
    assert_array_equal(new_trials(by_number, new, new.index), [4, 4, 4])
    assert new_trials(by_vector, new, new.index) is new_trials(by_name, new[["x"]], new.index) is None
    assert_array_equal(new_trials(by_name, new, new.index, [7, 8, 9]), [7, 8, 9])


@pytest.mark.parametrize(
    ("convert", "levels"),
    [
        (lambda h: h, ("no", "yes")),
        (lambda h: h.astype(pd.CategoricalDtype(["maybe", "yes", "no"])), ("yes", "no")),
        (lambda h: h.map({"no": False, "yes": True}), (False, True)),
    ],
)
def test_the_second_level_of_a_binary_response_counts_as_one(data, convert, levels):
    data.loc[0, "h"] = None
    data["h"] = convert(data.h)
    expected = (data.h == levels[1])[1:]
    design = build_design("h ~ x", data, binary=True)
    for each in design, build_design(data.h, data[["x"]], binary=True):
        assert each.response_levels == levels
        assert_array_equal(each.y, expected)
    assert_array_equal(new_response(design.response_encoder, data[:2]), [np.nan, expected[1]])


def test_a_binary_response_has_two_levels(data):
    assert build_design("i ~ x", data, binary=True).response_levels is None
    with pytest.raises(ValueError, match="two levels, but has 3"):
        build_design("g ~ x", data, binary=True)
