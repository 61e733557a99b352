"""A user's function with its data, as every estimator calls it and keeps it."""

import copy
import inspect
import math
from collections.abc import Callable
from typing import Any, Self

import cloudpickle
import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd

from estimix.aliases import Floats
from estimix.inputs.skipped import counting_skipped

_NARROW = (np.dtype(np.float16), np.dtype(np.float32))


class UserFunction:
    """``fn(params, *args)``, with float32 data widened. It pickles even if ``fn`` is a lambda.

    pandas leaves NaN out of a sum, so a search could gain by making awkward rows undefined. Where ``fn``
    skips more rows than it did at the start, which are the data's own gaps, its value is NaN.

    Attributes
    ----------
    is_single : bool
        Whether its value was float32, from data that was not passed to it or from its own arithmetic.
    is_watched : bool
        False once a call has shown that it makes no use of pandas' sums.
    was_misled : bool
        Without a start, as on a grid: whether early calls skipped rows that later ones showed to exist.
    """

    def __init__(self, name: str, fn: Callable[..., Any], args: Any = (), *, has_start: bool = True) -> None:
        if not callable(fn):
            raise TypeError(f"{name} must be a function, not {fn!r:.80}.")
        self.name, self.fn, self._has_start = name, fn, has_start
        self.args = tuple(map(_widened, args if isinstance(args, tuple) else (args,)))
        self.is_single = self.was_misled = False
        self.is_watched = True
        self._at_start: list[int] | None = None  # the values that each pandas reduction skipped

    @classmethod
    def on_data(cls, name: str, fn: Callable[..., Any], data: Any) -> Self:
        """``fn(params, data)`` on a private copy; or ``fn(params)``, if it can do without absent data."""
        if data is None and callable(fn) and _takes_one_argument(fn):
            return cls(name, fn)
        return cls(name, fn, (private_copy(data),))

    @property
    def data(self) -> Any:
        return self.args[0] if self.args else None

    def with_data(self, data: Any) -> Self:
        return type(self)(self.name, self.fn, (data,) if self.args else ())

    def detached(self) -> Self:
        """The same function on copies of its arguments, for a result to keep."""
        other = object.__new__(type(self))  # copy.copy would pickle it
        vars(other).update(vars(self), args=tuple(map(private_copy, self.args)))
        return other

    def unwatched(self) -> Callable[[Floats], Any]:
        """The function of the parameters alone, for a caller that counts skipped rows itself."""
        fn, args = self.fn, self.args
        return (lambda params: fn(params, *args)) if args else fn

    def __call__(self, params: Floats) -> Any:
        if not self.is_watched:
            return self.fn(params, *self.args)
        if self._at_start is None:
            return self._first_call(params)
        with counting_skipped() as skipped:
            value = self.fn(params, *self.args)
        # Distinct counts, since the same gaps may be summed over any number of times.
        extra = sum(set(skipped)) - sum(set(self._at_start))
        if extra > 0:
            return _undefined(value)
        if extra < 0 and len(skipped) >= len(self._at_start):
            if self._has_start:
                raise self._skips_rows(max(self._at_start))
            self._at_start, self.was_misled = skipped, True
        return value

    def _first_call(self, params: Floats) -> Any:
        invalid: list[Any] = []  # NaN made by arithmetic, which a gap in the data does not set off
        with (
            np.errstate(invalid="call", call=lambda *error: invalid.append(error)),
            counting_skipped() as skipped,
        ):
            value = self.fn(params, *self.args)
        if any(skipped) and (invalid or (isinstance(value, float) and value == 0)):  # 0 is the sum of no rows
            if self._has_start:
                raise self._skips_rows(max(skipped))
            return _undefined(value)
        self.is_single = _is_narrow(value)
        if skipped:
            self._at_start = skipped
        elif self._has_start and not (isinstance(value, float) and not math.isfinite(value)):
            self.is_watched = False  # it got to its end without pandas, and is spared the cost
        return value

    def _skips_rows(self, count: int) -> ValueError:
        return ValueError(
            f"{self.name} is NaN in {count:,} rows at start, and pandas leaves them out of a sum or mean. "
            "Choose a start at which every row is defined. To leave rows out on purpose, pass skipna=True."
        )

    def require_double(self) -> None:
        """Refuses a function that has been seen to give too few digits for numerical derivatives."""
        if self.is_single:
            raise ValueError(f"{self.name} returns float32. {SINGLE_PRECISION}")

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))


SINGLE_PRECISION = (
    "Seven digits are too few for numerical derivatives. Compute in float64: data that is passed as an "
    "argument is converted for you, and other data needs .astype(float)."
)


def private_copy(data: Any) -> Any:
    """A deep copy of ``data``, or the object itself if it cannot be copied, as a connection cannot."""
    try:
        return copy.deepcopy(data)
    except TypeError:
        return data


def _takes_one_argument(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    return True


def _undefined(value: Any) -> Any:
    return np.full(np.shape(value), np.nan) if np.ndim(value) else math.nan


def _is_narrow(value: Any) -> bool:
    if isinstance(value, pd.DataFrame):
        return any(map(_is_narrow_type, value.dtypes))
    return _is_narrow_type(getattr(value, "dtype", None))


def _is_narrow_type(dtype: Any) -> bool:
    dtype = getattr(dtype, "numpy_dtype", dtype)
    return isinstance(dtype, np.dtype) and dtype in _NARROW


def _widened(data: Any) -> Any:
    """``data`` with float32 as float64, in the same kind of container. If it has none, it is not copied."""
    if isinstance(data, np.ndarray | np.generic | pd.Series):
        return data.astype(_wide_type(data.dtype)) if _is_narrow(data) else data
    if isinstance(data, pd.DataFrame):
        narrow = {name: _wide_type(dtype) for name, dtype in data.dtypes.items() if _is_narrow_type(dtype)}
        return data.astype(narrow) if narrow else data
    if type(data) is dict:
        members = tuple(data.values())
        wide = _widened(members)
        return data if wide is members else dict(zip(data, wide, strict=True))
    if isinstance(data, tuple | list):
        if isinstance(data, list) and not (data and hasattr(data[0], "shape")):
            return data  # perhaps a million numbers
        parts = [_widened(part) for part in data]
        if all(part is old for part, old in zip(parts, data, strict=True)):
            return data
        return data._make(parts) if hasattr(data, "_make") else type(data)(parts)
    if nw.dependencies.is_polars_dataframe(data) or nw.dependencies.is_pyarrow_table(data):
        frame = nw.from_native(data)
        names = [name for name, dtype in frame.schema.items() if dtype == nw.Float32]
        return frame.with_columns(nw.col(names).cast(nw.Float64)).to_native() if names else data
    if nw.dependencies.is_polars_series(data):
        series = nw.from_native(data, series_only=True)
        return series.cast(nw.Float64).to_native() if series.dtype == nw.Float32 else data
    return data


def _wide_type(dtype: Any) -> Any:
    return np.float64 if isinstance(dtype, np.dtype) else "Float64"
