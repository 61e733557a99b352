"""Reads named columns from a pandas, Polars or Arrow frame, or from a dict."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd

from estimix.aliases import Floats
from estimix.design.values import Values, as_values
from estimix.inputs.arguments import suggestion


class Rows:
    """How many rows the input has and how they are labelled. Every other input is matched to them."""

    __slots__ = ("count", "index", "source")

    def __init__(self, count: int, index: pd.Index | None, source: str) -> None:
        self.count, self.index, self.source = count, index, source

    def match(self, given: Any, what: str) -> Any:
        """A pandas object put in the order of these rows, by label. Anything else goes by position."""
        if self.index is None or not isinstance(given, pd.Series | pd.DataFrame):
            return given
        if self.index.nlevels > 1 and given.index.nlevels == self.index.nlevels:
            given = self._with_levels_in_order(given, what)
        if given.index.equals(self.index):
            return given
        if len(given) < self.count:
            self.check_length(len(given), what)
        if given.index.is_unique and given.index.nlevels == self.index.nlevels:
            positions = given.index.get_indexer(self.index)
            if (positions >= 0).all():
                return given.iloc[positions]
        raise ValueError(
            f"The index of {what} does not match that of {self.source}. "
            "Give it the same labels, or pass its .to_numpy() to match rows by position."
        )

    def _with_levels_in_order(self, given: Any, what: str) -> Any:
        """Index levels that have names are matched by them, as pandas does."""
        assert self.index is not None
        own, names = list(self.index.names), list(given.index.names)
        if all(
            name == mine or name is None or name not in own for name, mine in zip(names, own, strict=True)
        ):
            return given
        if set(names) != set(own) or len(set(own)) < len(own):
            raise ValueError(
                f"The index of {what} has the levels {names}, but that of {self.source} has {own}."
            )
        return given.reorder_levels([names.index(name) for name in own])

    def check_length(self, length: int, what: str) -> None:
        if length != self.count:
            raise ValueError(f"{what} has {length:,} rows, but {self.source} has {self.count:,}.")

    def read(self, given: Any, what: str) -> Values:
        """The values of a vector or matrix that has one entry for each of these rows."""
        values = _column_values(self.match(given, what), what)
        self.check_length(len(values), what)
        return values

    def read_vector(self, given: Any, what: str) -> Values:
        values = self.read(given, what)
        if values.ndim == 1:
            return values
        if values.shape[1:] != (1,):
            raise ValueError(f"{what} must be one-dimensional, not of shape {values.shape}.")
        return values[:, 0]


class NamedColumns:
    """A frame seen as named columns, its index's levels among them. Only those asked for are read."""

    def __init__(self, data: Any, what: str) -> None:
        self.what, self._data = what, data
        self._get: Callable[[Any], Any]
        if isinstance(data, pd.DataFrame):
            keys, self._get = data.columns.tolist(), data.__getitem__
            self.rows = Rows(len(data), data.index, what)
        elif isinstance(data, Mapping):
            keys, self._get = list(data), data.__getitem__
            self.rows = _rows_of_mapping(data, what)
        elif isinstance(data, np.ndarray) and data.dtype.names:
            keys, self._get = list(data.dtype.names), data.__getitem__
            self.rows = Rows(len(data), None, what)
        elif nw.dependencies.is_into_dataframe(data):
            frame = nw.from_native(data, eager_only=True)
            keys, self._get = frame.columns, frame.get_column
            self.rows = Rows(len(frame), None, what)
        else:
            raise TypeError(
                f"{what} must be a pandas or Polars frame or a dict of columns, not {type(data).__name__}."
            )
        self.names = tuple(map(str, keys))
        self.has_text_names = any(isinstance(key, str) for key in keys)
        self._keys = dict(zip(self.names, keys, strict=True))
        # A column comes before a level of the index that has its name.
        levels = data.index.names if isinstance(data, pd.DataFrame) else ()
        self.levels = tuple(name for name in levels if isinstance(name, str) and name not in self._keys)

    def find(self, name: str) -> str | None:
        """The column's name as the table spells it, or None. Unicode has several spellings of "é"."""
        if name in self._keys or name in self.levels:
            return name
        known = self.names + self.levels
        if name.isascii() and all(map(str.isascii, known)):
            return None
        wanted = unicodedata.normalize("NFKC", name)
        return next((own for own in known if unicodedata.normalize("NFKC", own) == wanted), None)

    def column(self, name: str) -> Values:
        own = self.find(name)
        if own is None:
            raise self.no_such_column(name)
        if own in self.levels:
            if (count := self.levels.count(own)) > 1:
                raise ValueError(f"The index of {self.what} has {count} levels named {own!r}.")
            return as_values(pd.Series(self._data.index.get_level_values(own)), own)
        if len(self._keys) < len(self.names) and self.names.count(own) > 1:
            raise ValueError(f"{self.what} has {self.names.count(own)} columns named {own!r}.")
        source = self._get(self._keys[own])
        if isinstance(source, pd.Series) and (
            isinstance(self._data, pd.DataFrame) or source.index is self.rows.index
        ):
            return as_values(source, own)
        if pd.api.types.is_scalar(source):
            source = [source] * self.rows.count
        values = self.rows.read(source, f"Column {own!r}")
        if values.ndim > 2:
            raise ValueError(f"Column {own!r} has {values.ndim} dimensions.")
        return values

    def float_matrix(self) -> Floats | None:
        """The whole table, often without a copy, if it is a pandas frame of plain floats."""
        if not isinstance(self._data, pd.DataFrame) or len(self._keys) < len(self.names):
            return None
        return self._data.to_numpy() if set(self._data.dtypes.to_numpy()) == {np.dtype(np.float64)} else None

    def no_such_column(self, name: str) -> ValueError:
        index = f", and its index has {listed(self.levels)}" if self.levels else ""
        hint = suggestion(name, self.names + self.levels) or f" Its columns are {listed(self.names)}{index}."
        if len(self.names) == 1 or "Unnamed: 1" in self.names:
            hint += " If it came from a file, check the separator, and for lines above the header."
        return ValueError(f"{self.what} has no column {name!r}.{hint}")


def is_table(data: Any) -> bool:
    """Whether ``data`` has named columns."""
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    if data is None or isinstance(data, str):  # narwhals is slow to say so
        return False
    return isinstance(data, pd.DataFrame | Mapping) or nw.dependencies.is_into_dataframe(data)


def is_numbered(index: pd.Index | None, count: int) -> bool:
    """Whether these are mere row numbers, as ``pd.Series(array)`` has, and not the data's labels."""
    return isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(count))


def without_group_keys(index: pd.Index, rows: pd.Index) -> pd.Index | None:
    """``index`` less the keys that groupby puts before the levels of ``rows``; None if it has others."""
    n_keys = index.nlevels - rows.nlevels
    if n_keys < 0 or index.names[n_keys:] != rows.names:
        return None
    return index.droplevel(list(range(n_keys)))


def listed(items: Iterable[Any], most: int = 12) -> str:
    """Items for an error message, cut short if there are many."""
    shown = [repr(item) for item in items]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more if shown else "none"


def _rows_of_mapping(data: Mapping[Any, Any], what: str) -> Rows:
    """The rows of the first Series in a dict, or of its first column. Scalars alone make one row."""
    columns = {key: value for key, value in data.items() if np.iterable(value) and not isinstance(value, str)}
    for key, value in columns.items():
        if isinstance(value, pd.Series):
            return Rows(len(value), value.index, f"column {key!r}")
    for key, value in columns.items():
        return Rows(len(as_values(value, f"Column {key!r}")), None, f"column {key!r}")
    return Rows(1 if data else 0, None, what)


def _column_values(source: Any, what: str) -> Values:
    if isinstance(source, np.ndarray | pd.Series | list):
        return as_values(source, what)
    if (arrow := nw.dependencies.get_pyarrow()) and isinstance(source, arrow.Array):
        source = arrow.chunked_array([source])
    series = nw.from_native(source, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        return as_values(source, what)
    if series.dtype == nw.Enum:
        levels = series.to_native().dtype.categories.to_list()
        return pd.Categorical(series.to_numpy(), categories=levels, ordered=True)
    if series.dtype == nw.Categorical:  # an Arrow dictionary has an order of its own, and Polars sorts
        return (
            series.to_native().to_pandas().array
            if series.implementation.is_pyarrow()
            else pd.Categorical(series.to_list())
        )
    if zone := getattr(series.dtype, "time_zone", None):
        instants = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        return pd.to_datetime(instants, utc=True).tz_convert(zone).array
    if series.dtype.is_integer() and series.null_count():  # as floats, long identifiers would merge
        return pd.array(series.to_list())
    return as_values(series.to_numpy(), what)
