import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from estimix.design import build_design


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


@pytest.mark.parametrize(
    "convert",
    [
        np.ascontiguousarray,
        np.asfortranarray,
        read_only,
        lambda values: np.repeat(values, 2, axis=-1)[..., ::2],
        lambda values: values[::-1].copy()[::-1],
        lambda values: values.astype(">f8"),
        lambda values: values.astype(object),
        lambda values: values.tolist(),
        np.ma.masked_invalid,
        pd.DataFrame,
    ],
)
@pytest.mark.parametrize("n_missing", [0, 2])
def test_arrays_in_any_form(data, convert, n_missing):
    y, X = data.y.to_numpy(copy=True), data[["x", "z"]].to_numpy(copy=True)
    X[:n_missing, 1] = np.nan
    design = build_design(convert(y), convert(X))
    assert design.blocks["location"].names == ("x0", "x1")
    assert_array_equal(design.blocks["location"].matrix, X[n_missing:])
    assert_array_equal(design.y, y[n_missing:])
    assert list(design.index) == list(range(n_missing, 60))


def test_masked_entries_are_missing(data):
    design = build_design(np.ma.masked_greater(data.i.to_numpy(), 2), data.x.to_numpy())
    assert_array_equal(design.y, data.i[data.i <= 2])


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas])
def test_named_arrays_keep_their_names(data, convert):
    data = convert(data)
    design = build_design(data["w"], data[["z", "flag"]], parts={"scale": "~ z", "gate": data["x"]})
    assert design.response == "w"
    assert [block.names for block in design.blocks.values()] == [("z", "flag"), ("Intercept", "z"), ("x",)]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda y, X: (y, X[1:]), ValueError, "X has 59 rows, but y has 60"),
        (lambda y, X: (X, X), ValueError, "y must be one-dimensional"),
        (lambda y, X: (y, X[:, :0]), ValueError, "X has no columns"),
        (lambda y, X: (y[:0], X[:0]), ValueError, "no rows"),
        (lambda y, X: (y, X[:, :, None]), ValueError, "X must be a vector or a matrix"),
        (lambda y, X: (y, X * [1, np.inf]), ValueError, "'x1' of X has an infinite"),
        (lambda y, X: (y * np.inf, X), ValueError, "'y' has an infinite"),
        (lambda y, X: (y * 0, X), ValueError, "constant"),
        (lambda y, X: (y, X.astype(str)), ValueError, "X must hold numbers"),
        (lambda y, X: (y, pd.DataFrame(X, columns=["a", "a"])), ValueError, "2 columns named 'a'"),
        (lambda y, X: (y, None), TypeError, "matrix X"),
        (lambda y, X: (3, X), TypeError, "y must be an array"),
    ],
)
def test_bad_arrays(data, change, error, message):
    with pytest.raises(error, match=message):
        build_design(*change(data.y.to_numpy(), data[["x", "z"]].to_numpy()))


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([7] * 60),
        pd.Index(range(60, 0, -1)),
        pd.Index([f"row {at}" for at in range(60)]),
        pd.MultiIndex.from_product([range(6), range(10)]),
    ],
)
def test_missing_rows_are_dropped_together_whatever_the_index(data, index):
    data["gate"], data["counts"], data["unused"] = data.x**2, 2.0, np.nan
    for row, name in enumerate(["y", "x", "z", "w", "g", "gate", "counts"]):
        data.loc[row, name] = np.nan
    data.index = index
    parts = {"scale": "~ z", "gate": data[["gate"]]}
    design = build_design("y ~ x", data, parts=parts, weights="w", cluster=data.g, freq_weights="counts")
    assert (design.n_rows, design.n_dropped, design.nobs) == (53, 7, 106)
    assert design.index.equals(index[7:])
    got = [design.y, design.weights, *(block.columns[-1] for block in design.blocks.values())]
    assert_array_equal(np.array(got).T, data[["y", "w", "x", "z", "gate"]][7:])
    assert_array_equal(design.cluster, pd.factorize(data.g[7:])[0])


def test_transforms_learn_from_the_rows_that_are_kept(data):
    data.loc[:19, "w"] = np.nan
    kept = data.x[20:]
    column = build_design("y ~ scale(x)", data, weights="w").blocks["location"].columns[1]
    assert_allclose(column, (kept - kept.mean()) / kept.std())


def test_lags_see_the_rows_that_are_dropped(data):
    data.loc[10, "y"] = data.loc[20, "x"] = np.nan
    design = build_design("y ~ lag(x)", data)
    assert list(data.index.difference(design.index)) == [0, 10, 21]
    assert_array_equal(design.blocks["location"].columns[1], data.x[design.index - 1])


def test_freq_weights_equal_repeated_rows_under_transforms(data):
    counts = np.where(data.g == "c", 0, data.i)
    formula = "y ~ g + scale(x) + bs(z, df=5) + poly(w, 2) + I(w - w.median())"
    weighted = build_design(formula, data, freq_weights=counts)
    repeated = build_design(formula, data.loc[data.index.repeat(counts)])
    assert (weighted.nobs, weighted.n_zero_weight, weighted.n_dropped) == (counts.sum(), sum(counts == 0), 0)
    expanded = weighted.blocks["location"].matrix.repeat(counts[counts > 0], axis=0)
    assert_allclose(expanded, repeated.blocks["location"].matrix, atol=1e-14)


def test_a_series_is_matched_by_label(data):
    shuffled = data.sample(frac=1, random_state=0)
    assert_array_equal(build_design("y ~ x", data[10:], weights=shuffled.w).weights, data.w[10:])
    assert_array_equal(build_design(data.y, shuffled[["x"]]).blocks["location"].columns[0], data.x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "z"}, r"weights \(column 'z'\) must not be negative"),
        ({"weights": "flg"}, "weights: .* Did you mean 'flag'"),
        ({"weights": "g"}, "weights .* must hold numbers"),
        ({"weights": np.zeros(60)}, "weights is zero in every row"),
        ({"weights": np.full(60, np.inf)}, "weights has an infinite"),
        ({"weights": np.ones(59)}, "weights has 59 rows"),
        ({"weights": pd.Series(1.0, index=range(1, 61))}, "index of weights"),
        ({"freq_weights": "w"}, "freq_weights .* whole numbers"),
        ({"freq_weights": np.full(60, 1e18)}, "freq_weights adds up"),
        ({"cluster": np.ones(60)}, "at least two clusters"),
        ({"cluster": np.ones((60, 2))}, "cluster must be one-dimensional"),
        ({"parts": {"scale": np.ones((59, 2))}}, "scale has 59 rows"),
    ],
)
def test_bad_options(data, options, message):
    with pytest.raises(ValueError, match=message):
        build_design("y ~ x", data, **options)


def test_require_rows_counts_repeats(data):
    build_design("y ~ x", data[:3], freq_weights=[2, 2, 1]).require_rows(5)
    with pytest.raises(ValueError, match="more parameters than rows: 4 parameters for 3 rows"):
        build_design("y ~ x", data[:3]).require_rows(4)


@pytest.mark.parametrize("route", ["formula", "arrays"])
def test_floats_are_borrowed_until_owned(data, route):
    values = data[["y", "x", "w"]].to_numpy(copy=True)
    y, x, w = values.T
    given = ("y ~ x", {"y": y, "x": x}) if route == "formula" else (y, values[:, 1:2])
    design = build_design(*given, weights=w)
    assert np.shares_memory(design.blocks["location"].columns[-1], values)
    kept = [design.owned(), design.stacked(), design.take(np.arange(60)), pickle.loads(pickle.dumps(design))]
    values[:] = 0
    for each in kept:
        assert_array_equal(
            np.c_[each.y, each.blocks["location"].matrix[:, -1], each.weights], data[["y", "x", "w"]]
        )
        assert all(column.any() for column in each.variables.values())


def test_take_renumbers_clusters_and_follows_the_index(data):
    data.index += 100
    rows = np.flatnonzero(data.i != data.i.iloc[0]).repeat(2)
    taken = build_design("y ~ x + g", data, cluster="i").take(rows)
    assert set(taken.cluster) == {0, 1}
    assert list(taken.index) == list(rows + 100)
    assert list(taken.variables["g"]) == list(data.g.iloc[rows])


def test_with_response_leaves_the_original(data):
    design = build_design("y ~ x", data)
    assert_array_equal(design.with_response(-design.y).variables["y"], -data.y)
    assert_array_equal(design.variables["y"], data.y)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("C(row)", "600,000 levels, past the limit"),
        ("C(a)", "1,999 columns of 600,000 rows"),
        ("C(b):C(c)", "limits are 5,000 columns"),
        ("bs(row, df=10**6)", "past the limit"),
        ("(row + a + b + c)^30", "expands to more than"),
    ],
)
def test_limits_are_checked_before_allocating(right, message):
    row = np.arange(600_000)
    frame = {"y": np.sin(row), "row": row, "a": row % 1999, "b": row % 100, "c": row % 101}
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            build_design(f"y ~ {right}", frame)
        assert tracemalloc.get_traced_memory()[1] < 200e6  # the columns would take gigabytes
    finally:
        tracemalloc.stop()


def test_too_wide_a_matrix_is_refused():
    with pytest.raises(ValueError, match="X has 1,000,000 columns"):
        build_design(np.arange(1e6), np.broadcast_to(np.int8(1), (10**6, 10**6)))


@pytest.mark.parametrize("n_missing", [0, 1])
def test_owned_shares_nothing_whatever_made_the_columns(data, n_missing):
    given = {name: data[name].to_numpy(copy=True) for name in ("y", "x", "i", "w")}
    given["pair"] = data[["z", "w"]].to_numpy(copy=True)
    given["y"][:n_missing] = np.nan
    for right in "x + I(w) + C(i) + x:i", "pair":
        design = build_design(f"y ~ {right}", given, parts={"scale": given["pair"]}, weights="w").owned()
        held = [design.y, design.weights, *design.variables.values()]
        held += [column for block in design.blocks.values() for column in block.columns]
        assert not any(np.shares_memory(mine, theirs) for mine in held for theirs in given.values())
