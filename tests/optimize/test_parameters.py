import numpy as np
import pandas as pd
import pytest
from scipy import optimize

from estimix.inputs.parameters import MAX_PARAMETERS, parse_bounds, parse_start


@pytest.mark.parametrize(
    ("start", "names"),
    [
        ([1, 2], ("p0", "p1")),
        (np.array([1, 2], dtype=np.float32), ("p0", "p1")),
        (pd.Series([1, 2], dtype="Int64"), ("p0", "p1")),
        ({"b": 1, "a": 2}, ("b", "a")),
        (pd.Series({"b": 1.0, "a": 2.0}), ("b", "a")),
    ],
)
def test_start_keeps_its_order_and_names(start, names):
    got_names, values = parse_start(start)
    assert got_names == names
    assert values.dtype == np.float64 and values.tolist() == [1, 2]


def test_start_is_copied():
    start = np.zeros(2)
    assert not np.shares_memory(parse_start(start)[1], start)


@pytest.mark.parametrize(
    ("start", "error", "words"),
    [
        ([], ValueError, "one number for each"),
        ({"a": np.nan}, ValueError, "'a' is nan"),
        (["1", "2"], TypeError, "start must hold real"),
        ([1j], TypeError, "start must hold real"),
        (None, TypeError, "start must hold real"),
        (pd.Series([1, 2], index=["a", "a"]), ValueError, "'a' twice"),
        (np.zeros(MAX_PARAMETERS + 1), ValueError, "past the limit"),
        (range(10**12), ValueError, "past the limit"),
    ],
)
def test_bad_start(start, error, words):
    with pytest.raises(error, match=words):
        parse_start(start)


@pytest.mark.parametrize(
    "bounds",
    [
        [None, (0, None)],
        [(None, None), (0, np.inf)],
        {"b": (0, None)},
        {1: [0, None]},
        np.array([[-np.inf, np.inf], [0, np.inf]]),
        optimize.Bounds([-np.inf, 0], np.inf),
    ],
)
def test_spellings_of_bounds(bounds):
    lower, upper = parse_bounds(bounds, ("a", "b"))
    assert lower.tolist() == [-np.inf, 0] and upper.tolist() == [np.inf, np.inf]


@pytest.mark.parametrize(
    ("bounds", "words"),
    [
        ({"sigam": (0, 1)}, "Did you mean 'sigma'"),
        ([(0, 1)], "each of the 2"),
        ((0, 1), "must be a pair"),
        ({"mu": (2, 1)}, "low <= high"),
        ({"mu": (np.nan, 1)}, "low <= high"),
        ({"sigma": (2, 3)}, "'sigma' is 1, outside"),
    ],
)
def test_bad_bounds(bounds, words):
    with pytest.raises(ValueError, match=words):
        parse_bounds(bounds, ("mu", "sigma"), np.ones(2))
