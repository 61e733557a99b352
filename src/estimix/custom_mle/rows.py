"""Reads a user's log-likelihood function, and the weights and clusters that go with its rows."""

import copy
import math
from collections.abc import Callable, Mapping, Sized
from typing import Any, Self

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.design import Design
from estimix.design.function_rows import FunctionRows
from estimix.inputs.function import UserFunction, private_copy
from estimix.inputs.parameters import numbers
from estimix.optimize.objective import within_domain


class LogLikelihood:
    """``loglik(params, data)`` as checked floats, on a private copy of the data.

    Where it gives a value a row, a resample picks among those values, so the data can have any form.

    Attributes
    ----------
    summed : bool
        Whether it gives only the sum.
    design : Design or None
        The weights and clusters of the rows in use, unless ``summed``.
    multipliers : array or None
        What each row's value is multiplied by: its frequency times its weight, scaled to average 1.
    """

    def __init__(
        self,
        loglik: Callable[..., Any],
        data: Any,
        start: Floats,
        *,
        gradient: Callable[..., Any] | None,
        simulate: Callable[..., Any] | None,
    ) -> None:
        self._loglik = function = UserFunction.on_data("loglik", loglik, data)
        self._gradient = None if gradient is None else UserFunction("gradient", gradient, function.args)
        self._simulate = None if simulate is None else UserFunction("simulate", simulate)
        self.has_gradient = gradient is not None
        self.design: Design | None = None
        self.multipliers: Floats | None = None
        self._rows: Ints | None = None
        with np.errstate(all="ignore"):
            returned = function(start.copy())
        is_finite = np.isfinite(_as_vector(returned))
        function.require_double()
        self._returned = FunctionRows("loglik", returned, len(is_finite))
        self._length, self._bad_at_start = len(is_finite), (~is_finite).nonzero()[0]
        self.summed = self._length == 1

    def read_row_options(self, cov: str, **given: Any) -> None:
        if self.summed:
            asked = [f"{name}=" for name, value in given.items() if value is not None]
            if asked or cov != "hessian":
                what = asked[0] if asked else f"cov={cov!r}"
                raise ValueError(f"{what} needs loglik to return one value a row, not their sum.")
            return
        design, self._rows = self._returned.read_options(self._loglik.data, **given)
        self._use(design)

    def require_finite_start(self) -> None:
        bad = self._bad_at_start if self._rows is None else np.intersect1d(self._bad_at_start, self._rows)
        if bad.size:
            where = "" if self.summed else f" in {bad.size:,} of {self._length:,} rows, first in row {bad[0]}"
            raise ValueError(
                f"loglik is not finite at start{where}. "
                "Change start, or drop rows with missing values from data."
            )

    def count(self, nobs: int | None) -> int | None:
        """The number of observations: ``nobs`` if that was given."""
        return self.design.nobs if nobs is None and self.design is not None else nobs

    def values(self, params: Floats) -> Floats:
        """The unweighted value of each row in use; NaN outside the function's domain."""
        return self._in_use(within_domain(self._loglik, params))

    def __call__(self, params: Floats) -> float:
        """The weighted sum. The caller deals with errors of domain, and may find ``params`` changed."""
        returned = self._loglik(params)
        if self.summed:
            return returned if isinstance(returned, float) else self._in_use(returned)[0]
        values = self._in_use(returned)
        return np.add.reduce(values if self.multipliers is None else values * self.multipliers)

    def _in_use(self, returned: Any) -> Floats:
        values = _as_vector(self._returned.in_order(returned))
        if len(values) != self._length:
            # A function that gives rows may still give a lone -inf for impossible parameters.
            if len(values) > 1 or math.isfinite(values[0]):
                raise ValueError(f"loglik returned {len(values):,} values, but {self._length:,} at start.")
            values = np.full(self._length, np.nan)
        return values if self._rows is None else values[self._rows]

    def gradient(self, params: Floats) -> Floats:
        """The gradient of the sum; NaN if the user gives only a sum that ignores the rows' weights."""
        assert self._gradient is not None
        given = numbers("The value of gradient", self._returned.in_order(self._gradient(params)))
        if given.size == len(params):
            is_plain = self._rows is None and self.multipliers is None
            return given.ravel() if is_plain else np.full(len(params), np.nan)
        if given.shape[:1] != (self._length,) or given.size != self._length * len(params):
            raise ValueError(
                f"gradient must return {len(params)} values, or that many for each row, "
                f"not shape {given.shape}."
            )
        scores = given.reshape(self._length, -1)
        scores = scores if self._rows is None else scores[self._rows]
        return scores.sum(axis=0) if self.multipliers is None else self.multipliers @ scores

    @property
    def n_rows(self) -> int:
        if self.design is not None:
            return self.design.n_rows
        lengths = _lengths(self._loglik.data)
        if len(lengths) != 1:
            raise ValueError(
                "To resample cases, loglik must return one value a row, or data must be a frame, an array, "
                "or a dict or tuple of columns of one length."
            )
        return lengths.pop()

    def take(self, rows: Ints, counts: Floats | None) -> Self:
        """The likelihood of a resample, whose frequency weights are ``counts``."""
        if self.design is None:
            return self._on(_take(self._loglik.data, rows))
        other = copy.copy(self)
        other._rows = rows if self._rows is None else self._rows[rows]
        design = self.design.take(rows)
        design.freq_weights = counts
        other._use(design)
        return other

    def simulated(self, params: Floats, rng: np.random.Generator) -> Self:
        """The likelihood of data drawn from the model."""
        if self._simulate is None:
            raise ValueError("A log-likelihood gives no way to draw data. Pass simulate= to mle.")
        if self.design is not None and self.design.freq_weights is not None:
            raise ValueError("simulate draws one value a row, so it cannot stand for freq_weights.")
        return self._on(self._simulate.fn(params, private_copy(self._loglik.data), rng))

    def _on(self, data: Any) -> Self:
        other = copy.copy(self)
        other._loglik = self._loglik.with_data(data)
        other._gradient = self._gradient and self._gradient.with_data(data)
        return other

    def _use(self, design: Design) -> None:
        self.design, self.multipliers = design, design.weighting().total


def _as_vector(returned: Any) -> Floats:
    is_ready = type(returned) is np.ndarray and returned.dtype == np.float64
    values = returned if is_ready else numbers("The value of loglik", returned)
    if values.ndim == 1 and values.size:
        return values
    if values.size == 0 or values.size != max(values.shape, default=1):
        raise ValueError(f"loglik must return one value a row, or their sum, not shape {values.shape}.")
    return values.reshape(-1)


def _parts(data: Any) -> Any:
    """The members of a dict of columns, or of a tuple such as (y, X); None for anything else."""
    if isinstance(data, Mapping):
        return list(data.values())
    is_bundle = isinstance(data, tuple) or (isinstance(data, list) and any(hasattr(d, "shape") for d in data))
    return data if is_bundle and any(map(np.iterable, data)) else None


def _lengths(data: Any) -> set[int]:
    if (parts := _parts(data)) is not None:
        return set().union(*map(_lengths, parts))
    is_column = np.iterable(data) and isinstance(data, Sized) and not isinstance(data, str)
    return {len(data)} if is_column else set()


def _take(data: Any, rows: Ints) -> Any:
    if isinstance(data, Mapping):
        return {key: _take(column, rows) for key, column in data.items()}
    if _parts(data) is not None:
        parts = [_take(part, rows) for part in data]
        return data._make(parts) if hasattr(data, "_make") else type(data)(parts)
    if not _lengths(data):
        return data
    if isinstance(data, pd.DataFrame | pd.Series):
        return data.iloc[rows].reset_index(drop=True)
    if isinstance(data, list | tuple | range):
        return [data[row] for row in rows]
    return nw.to_native(nw.from_native(data, allow_series=True, pass_through=True)[rows], pass_through=True)
