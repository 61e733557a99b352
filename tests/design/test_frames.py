"""A frame means the same in any library, and a sheet's totals are not data."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from estimix.design import build_design, new_rows

HOLDERS = {
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "arrow arrays": lambda d: {name: pa.array(d[name]) for name in d},
    "arrow-backed": lambda d: pa.Table.from_pandas(d).to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_time_zones_are_kept(data, holder):
    data["t"] = pd.date_range("2020-03-01", periods=60, freq="37h", tz="America/New_York")
    data.loc[3, "t"] = pd.NaT
    block = build_design("y ~ I(t.dt.hour) + t", HOLDERS[holder](data)).blocks["location"]
    times = data.t.dropna()
    assert_array_equal(block.columns[1], times.dt.hour)
    assert_array_equal(block.columns[2], [time.timestamp() / 86400 for time in times])


def test_new_times_are_read_in_the_fitted_zone(data):
    data["t"] = pd.date_range("2020-03-01", periods=60, freq="37h", tz="Asia/Tokyo")
    built, _ = new_rows(build_design("y ~ t.dt.hour", data).encoders, {"t": data.t.dt.tz_convert("UTC")})
    assert_array_equal(built["location"][:, 1], data.t.dt.hour)


@pytest.mark.parametrize("holder", ["arrow", "arrow arrays", "arrow-backed", "enum"])
def test_the_order_of_levels_is_kept(data, holder):
    data["g"] = pd.Categorical(data.g, list("cba"), ordered=True)
    data.loc[3, "g"] = None
    if holder == "enum":
        table = pl.from_pandas(data).with_columns(pl.col("g").cast(pl.String).cast(pl.Enum(list("cba"))))
    else:
        table = HOLDERS[holder](data)
    block = build_design("y ~ g + I(g > 'b')", table).blocks["location"]
    assert block.names[1:3] == ("g[T.b]", "g[T.a]")
    assert_array_equal(block.columns[3], data.g.dropna() == "a")


def test_index_levels_are_matched_by_name(data):
    data = data[:25].set_axis(pd.MultiIndex.from_product([range(5), range(5)], names=["firm", "year"]))
    for swapped in data.swaplevel(), data.swaplevel().sort_index():
        assert_array_equal(build_design("y ~ x", data, weights=swapped.w).weights, data.w)
        assert_array_equal(build_design(data.y, swapped[["x"]]).blocks["location"].columns[0], data.x)
    with pytest.raises(ValueError, match="has the levels"):
        build_design("y ~ x", data, weights=data.w.rename_axis(["year", "plant"]))


def with_rows(data, *rows):
    return pd.concat([data, pd.DataFrame(rows)], ignore_index=True)


SHEETS = {
    "one decimal": lambda d: with_rows(d, d.sum()).round(1),
    "whole numbers": lambda d: with_rows(10 * d, 10 * d.sum()).round().astype(int),
    "total rounded": lambda d: with_rows(d.round(2), d.sum().round()),
    "single precision": lambda d: with_rows(d, d.sum()).astype("float32"),
    "a gap above": lambda d: with_rows(e := d.assign(y=d.y.mask(d.index == 3)), e.sum()).round(2),
    "a blank line below": lambda d: with_rows(d, d.sum(), d.sum() * np.nan).round(2),
    "means below": lambda d: with_rows(d, d.sum(), d.mean()).round(2),
    "on top": lambda d: with_rows(d, d.sum()).round(2)[::-1],
}


@pytest.mark.parametrize("sheet", SHEETS)
def test_a_row_of_totals_is_refused(data, sheet):
    sheet = SHEETS[sheet](data[["y", "x", "w"]])  # y has both signs, so its total does not stand out
    for arguments in ("y ~ x + log(w)", sheet), (sheet.y, sheet[["x"]].assign(one=1)):
        with pytest.raises(ValueError, match="total of the others"):
            build_design(*arguments)


def test_a_large_row_that_is_not_the_total_is_fitted(data):
    sheet = data[["w", "x"]]
    assert build_design("w ~ x", with_rows(sheet, sheet.sum() * 1.02).round(1)).n_rows == 61
