"""Reads a user's moment function, and the weights and clusters that go with its rows."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.design import Design
from estimix.design.function_rows import FunctionRows
from estimix.inputs.function import UserFunction
from estimix.inputs.parameters import numbers
from estimix.optimize.objective import within_domain

MAX_MOMENTS = 5_000


class MomentFunction:
    """``moments(params, data)`` as a checked float matrix, on a private copy of the data.

    A resample picks rows of what the function returns, so the data can be of any form, lags included.
    """

    def __init__(self, moments: Callable[..., Any], data: Any, names: tuple[str, ...], start: Floats) -> None:
        self._moments, self.names = UserFunction.on_data("moments", moments, data), names
        self.rows: Ints | None = None
        with np.errstate(all="ignore"):
            returned = self._moments(start.copy())
        self.shape = n, q = _as_matrix(returned).shape
        if q > MAX_MOMENTS or q >= n:
            raise ValueError(
                f"moments returned {n:,} rows and {q:,} columns. It must return a row for each observation "
                f"and a column for each moment: more rows than columns, and at most {MAX_MOMENTS:,} columns."
            )
        self._moments.require_double()
        self._returned = FunctionRows("moments", returned, n)
        labels = returned.columns if isinstance(returned, pd.DataFrame) else (f"m{j}" for j in range(q))
        self.moment_names = tuple(map(str, labels))

    def __call__(self, params: Floats) -> Floats:
        """The moments on the rows in use; NaN outside the function's domain."""
        returned = self._returned.in_order(within_domain(self._moments, params))
        is_undefined = isinstance(returned, float) and not np.isfinite(returned)
        matrix = np.full(self.shape, np.nan) if is_undefined else _as_matrix(returned)
        if matrix.shape != self.shape:
            raise ValueError(f"moments returned shape {matrix.shape}, but {self.shape} at start.")
        return matrix if self.rows is None else matrix[self.rows]

    def take(self, rows: Ints) -> Self:
        other = copy.copy(self)
        other.rows = rows if self.rows is None else self.rows[rows]
        return other

    def read_row_options(self, **given: Any) -> Design:
        """The weights and clusters, in a design with no columns. Rows that lack one are no longer used."""
        design, self.rows = self._returned.read_options(self._moments.data, **given)
        return design

    def require_finite(self, start: Floats) -> None:
        with np.errstate(all="ignore"):
            bad = ~np.isfinite(self(start))
        if bad.any():
            row, column = np.argwhere(bad)[0]
            raise ValueError(
                f"moments is not finite at start: it has NaN or infinity in {bad.any(axis=1).sum():,} of "
                f"{len(bad):,} rows, first in row {row if self.rows is None else self.rows[row]} of "
                f"{self.moment_names[column]!r}. Drop rows with missing values from data, or change start."
            )


def _as_matrix(returned: Any) -> Floats:
    is_ready = type(returned) is np.ndarray and returned.dtype == np.float64
    matrix = returned if is_ready else numbers("The value of moments", returned)
    if matrix.ndim not in (1, 2):
        raise ValueError(f"moments must return a matrix of rows by moments, not one of shape {matrix.shape}.")
    return matrix[:, None] if matrix.ndim == 1 else matrix
