"""Every way of holding a column gives the same numbers, or an error that names it."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import estimix as ex
from estimix.design import build_design, new_rows


def matrix(formula, data):
    return build_design(formula, data).blocks["location"].matrix


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype({"g": "category"}),
        lambda frame: frame.to_dict("list"),
        lambda frame: dict(frame.items()),
        lambda frame: frame.to_records(),
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).cast({"g": pl.Categorical, "i": pl.Int8}),
        pa.Table.from_pandas,
    ],
)
def test_every_kind_of_frame_gives_the_same_design(data, convert):
    data.loc[3, "x"] = data.loc[5, "g"] = np.nan
    data["i"] = data.i.where(data.index != 8)
    formula = "y ~ x * g + C(i) + I(i**2) + flag"
    expected, design = build_design(formula, data), build_design(formula, convert(data))
    assert design.n_dropped == 3
    assert design.blocks["location"].names == expected.blocks["location"].names
    assert_array_equal(design.blocks["location"].matrix, expected.blocks["location"].matrix)
    assert_array_equal(new_rows(design.encoders, convert(data))[0]["location"][9:], matrix(formula, data)[6:])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "Int16", "int32[pyarrow]", "float32"])
def test_small_types_do_not_overflow_or_round(data, dtype):
    largest = {"int32": 2**31 - 1, "int64": 2**62, "float32": 2**23}.get(dtype, 127)
    data["v"] = data["u"] = (largest - data.i).astype(dtype)
    exact = (largest - data.i).to_numpy(float)
    assert_array_equal(matrix("y ~ 0 + I(v**2) + np.square(v) + v:u", data), np.c_[exact, exact, exact] ** 2)


def test_long_identifiers_stay_distinct(data):
    data["id"] = 2**60 + data.i
    assert_array_equal(matrix("y ~ C(id)", data), matrix("y ~ C(i)", data))
    assert build_design("y ~ x", data, cluster="id").cluster.max() == 2


@pytest.mark.parametrize(
    "convert",
    [
        lambda dates: dates,
        lambda dates: dates.astype("datetime64[s]"),
        lambda dates: dates.dt.date,
        lambda dates: dates.dt.tz_localize("UTC").dt.tz_convert("Etc/GMT+5"),
        lambda dates: dates.astype("date32[pyarrow]"),
        lambda dates: dates - pd.Timestamp("1970-01-01"),
    ],
)
def test_dates_count_days_since_1970_as_in_r(data, convert):
    data["t"] = convert(pd.Series(pd.date_range("2020-01-01", periods=60)).where(data.index > 0))
    assert_array_equal(matrix("y ~ t", data)[:, 1], 18262 + np.arange(1, 60))


def test_decimals_are_numbers(data):
    assert_array_equal(matrix("y ~ x", data.assign(x=data.x.map(Decimal))), matrix("y ~ x", data))


def test_declared_order_is_kept_and_unused_levels_go(data):
    order = ["never", "c", "b", "a"]
    data.loc[data.g == "b", "x"] = np.nan
    polars = pl.from_pandas(data).cast({"g": pl.Enum(order)})
    for frame in data.assign(g=pd.Categorical(data.g, order)), polars:
        assert build_design("y ~ x + g", frame).blocks["location"].names == ("Intercept", "x", "g[T.a]")


@pytest.mark.parametrize("term", ["x", "np.log(x)", "I(x * 2)"])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: x.astype(str).str.replace(".", ","),
        lambda x: x.astype(str),
        lambda x: x.astype(str) + "%",
        lambda x: "$" + x.astype(str),
        lambda x: x.astype(object).where(x.index != 7, "n/a"),
    ],
)
def test_text_that_is_mostly_numbers_is_refused_unless_marked(data, spoil, term):
    data["x"] = spoil(data.x.round(1))
    with pytest.raises(ValueError, match="Column 'x' is text, but most"):
        build_design(f"y ~ {term}", data)
    assert matrix("y ~ C(x)", data).shape[1] == data.x.nunique()


@pytest.mark.parametrize("typed", ["Yes", " yes", "yes.", "\uff59es"])
def test_one_level_typed_two_ways_is_refused_unless_marked(data, typed):
    data.loc[0, "h"] = typed
    with pytest.raises(ValueError, match="Column 'h' has the levels"):
        build_design("y ~ h", data)
    assert matrix("y ~ C(h)", data).shape[1] == 3


@pytest.mark.parametrize(
    ("change", "formula", "message"),
    [
        (lambda d: d.assign(x=d.x.where(d.index > 0, np.inf)), "y ~ x", "'x' has an infinite"),
        (lambda d: d.assign(x=d.x.where(d.index > 0, np.inf)), "y ~ I(1 / x)", "'x' has an infinite"),
        (lambda d: d.assign(y=d.y.where(d.index > 0, -np.inf)), "y ~ x", "'y' has an infinite"),
        (lambda d: d.assign(x=d.x * 1e200, z=d.z * 1e200), "y ~ x:z", "x:z overflows"),
        (lambda d: d.assign(y=2.5), "y ~ x", "'y' is constant"),
        (lambda d: d.assign(x=np.nan), "y ~ x + z", "missing value in 'x'"),
        (lambda d: d.assign(g="a"), "y ~ g", "g has only the level 'a'"),
        (lambda d: d.rename(columns={"z": "x"}), "y ~ x", "2 columns named 'x'"),
        (lambda d: d[:0], "y ~ x", "no rows"),
        (lambda d: d[:1], "y ~ x", "only one row"),
        (lambda d: {"y": [1, 2, 3], "x": [1, 2]}, "y ~ x", "'x' has 2 rows"),
    ],
)
def test_bad_columns_are_named(data, change, formula, message):
    with pytest.raises(ValueError, match=message):
        build_design(formula, change(data))


@pytest.mark.parametrize("given", [None, np.ones((3, 2)), "data.csv", pl.LazyFrame({"y": [1]})])
def test_data_must_be_a_frame(given):
    with pytest.raises(TypeError, match="data must be"):
        build_design("y ~ x", given)


def test_complex_numbers_are_not_cut_to_their_real_part(data):
    with pytest.raises(TypeError, match="'x' holds complex"):
        build_design("y ~ x", data.assign(x=data.x + 1j))


def test_mistakes_in_reading_a_file_are_named():
    cars = ex.datasets.mtcars()
    with pytest.raises(ValueError, match="separator"):
        build_design("mpg ~ hp", pd.read_csv(io.StringIO(cars.to_csv(sep=";", index=False))))
    cars.loc[32] = cars.sum(numeric_only=True)
    with pytest.raises(ValueError, match="total of the others"):
        build_design("mpg ~ hp", cars)
    cars.loc[32, "hp"] = 100
    assert build_design("mpg ~ hp", cars).n_rows == 33
