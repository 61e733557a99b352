"""Reads a matrix that the caller gave in place of a formula."""

from collections import Counter
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from estimix._core.linalg.columns import all_finite
from estimix.aliases import Floats
from estimix.design.limits import check_width
from estimix.design.table import NamedColumns, Rows, is_table
from estimix.design.values import as_floats, as_values, check_finite


class Matrix(NamedTuple):
    values: Floats
    names: tuple[str, ...]
    is_named: bool

    def check_finite(self, what: str) -> None:
        if not all_finite(self.values):
            for name, column in zip(self.names, self.values.T, strict=True):
                check_finite(column, f"Column {name!r} of {what}")


@lru_cache(maxsize=128)
def default_names(n_columns: int) -> tuple[str, ...]:
    return tuple(f"x{at}" for at in range(n_columns))


def read_matrix(given: Any, what: str, rows: Rows | None = None) -> Matrix:
    """A float64 matrix, with NaN for what is missing. A vector is one column."""
    name = None
    if type(given) is not np.ndarray or given.dtype.names:
        given = rows.match(given, what) if rows else given
        if is_table(given):
            return read_table(NamedColumns(given, what), rows)
        if hasattr(given, "toarray"):
            raise TypeError(f"{what} is sparse. Pass {what}.toarray().")
        name = getattr(given, "name", None)
        given = as_values(given, what)
    if given.ndim not in (1, 2):
        raise ValueError(f"{what} must be a vector or a matrix, not of shape {given.shape}.")
    if rows:
        rows.check_length(len(given), what)
    _check_columns(what, given.shape[1] if given.ndim == 2 else 1)
    values = as_floats(given, what)
    if values.ndim == 1:
        values = values[:, None]
    if isinstance(name, str) and name:
        return Matrix(values, (name,), True)
    return Matrix(values, default_names(values.shape[1]), False)


def read_table(table: NamedColumns, rows: Rows | None = None, names: tuple[str, ...] | None = None) -> Matrix:
    """The named columns of a table, by default all of them, as a matrix."""
    names = table.names if names is None else names
    if rows:
        rows.check_length(table.rows.count, table.what)
    _check_columns(table.what, len(names))
    values = table.float_matrix() if names == table.names else None
    if values is None:
        values = np.empty((table.rows.count, len(names)), order="F")
        for at, name in enumerate(names):
            what = f"Column {name!r} of {table.what}"
            values[:, at] = as_floats(table.rows.read_vector(table.column(name), what), what)
    return Matrix(values, names if table.has_text_names else default_names(len(names)), table.has_text_names)


def index_of(given: Any) -> pd.Index | None:
    return given.index if isinstance(given, pd.Series | pd.DataFrame) else None


def refuse_repeated(names: tuple[str, ...], what: str) -> None:
    if len(set(names)) < len(names):
        name, count = Counter(names).most_common(1)[0]
        raise ValueError(f"{what} has {count} columns named {name!r}.")


def _check_columns(what: str, n_columns: int) -> None:
    if n_columns == 0:
        raise ValueError(f"{what} has no columns.")
    check_width(what, n_columns)
