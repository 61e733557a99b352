"""Reads ``start`` and ``bounds`` for every estimator that takes a user's function."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from estimix.aliases import Floats, Ints
from estimix.inputs.arguments import suggestion

# Checking an end point takes a Hessian: p^2 evaluations and p^2 doubles.
MAX_PARAMETERS = 2_000


class Bounds(NamedTuple):
    """Closed limits for each parameter, infinite where there is none."""

    lower: Floats
    upper: Floats

    @classmethod
    def none(cls, size: int) -> "Bounds":
        return cls(np.full(size, -np.inf), np.full(size, np.inf))

    @property
    def any_finite(self) -> bool:
        return max(self.lower.tolist()) > -np.inf or min(self.upper.tolist()) < np.inf

    def clip(self, x: Floats) -> Floats:
        return np.minimum(np.maximum(x, self.lower), self.upper)

    def reflect(self, x: Floats) -> Floats:
        """``x`` mirrored in any bound that it has passed. Unlike clipping, this leaves a search a slope."""
        inside = self.clip(x)
        return self.clip(inside + (inside - x))

    def contains(self, x: Floats) -> bool:
        return bool(np.count_nonzero((x >= self.lower) & (x <= self.upper)) == x.size)

    def inside(self, x: Floats) -> Ints:
        """The parameters that are off their bounds."""
        return ((x > self.lower) & (x < self.upper)).nonzero()[0]

    def pressed(self, x: Floats) -> NDArray[np.bool_]:
        """Which parameters are on a bound that they are free to leave."""
        return (x == self.lower) != (x == self.upper)

    def require_inside(self, start: Floats, names: Sequence[str]) -> None:
        """Refuses a start, or any row of a matrix of starts, that is out of bounds."""
        if not self.contains(start):
            points = np.atleast_2d(start)
            row, j = np.argwhere(self.clip(points) != points)[0]
            raise ValueError(
                f"start for {names[j]!r} is {points[row, j]:g}, "
                f"outside its bounds ({self.lower[j]:g}, {self.upper[j]:g})."
            )

    def holding(self, j: int, value: float) -> "Bounds":
        """These bounds, with parameter ``j`` unable to leave ``value``."""
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[j] = upper[j] = value
        return Bounds(lower, upper)

    def take(self, which: Any) -> "Bounds":
        return Bounds(self.lower[which], self.upper[which])


def default_names(size: int) -> tuple[str, ...]:
    return tuple(f"p{j}" for j in range(size))


def is_named(values: Any) -> bool:
    """Whether ``values`` is a dict, or a pandas Series whose labels are text."""
    if isinstance(values, Mapping):
        return True
    return hasattr(values, "keys") and any(isinstance(key, str) for key in list(values.keys()))


def numbers(argument: str, values: Any) -> Floats:
    """A new float array of ``values``. Text and complex numbers are refused, not converted."""
    try:
        array = np.asarray(values)
        if array.dtype.kind in "biuf" or (
            array.dtype.kind == "O" and not any(isinstance(value, str | None) for value in array.flat)
        ):
            return array.astype(np.float64)
    except (TypeError, ValueError):
        pass
    raise TypeError(f"{argument} must hold real numbers, not {values!r:.80}.")


def position(argument: str, name: Any, names: Sequence[str]) -> int:
    """Where the parameter that ``argument`` refers to, by name or by position, stands in ``names``."""
    if str(name) in names:
        return names.index(str(name))
    if isinstance(name, int | np.integer) and 0 <= name < len(names):
        return int(name)
    raise ValueError(
        f"{argument} names {name!r}, which is not one of the parameters {list(names)!s:.200}."
        + suggestion(str(name), names)
    )


def parse_start(start: Any, argument: str = "start") -> tuple[tuple[str, ...], Floats]:
    """Names and finite values from a number, sequence, dict or Series. Unnamed ones are p0, p1..."""
    if np.iterable(start) and isinstance(start, Sized) and len(start) > MAX_PARAMETERS:
        raise ValueError(f"{argument} has {len(start):,} parameters, past the limit of {MAX_PARAMETERS:,}.")
    named = is_named(start)
    values = np.atleast_1d(numbers(argument, [value for _, value in start.items()] if named else start))
    if values.ndim != 1 or values.size == 0:
        raise ValueError(f"{argument} must hold one number for each parameter, not shape {values.shape}.")
    names = tuple(str(key) for key, _ in start.items()) if named else default_names(values.size)
    if len(set(names)) < len(names):
        raise ValueError(f"{argument} names {next(n for n in names if names.count(n) > 1)!r} twice.")
    if not np.isfinite(values).all():
        j = int(np.argmin(np.isfinite(values)))
        raise ValueError(f"{argument} must be finite, but {names[j]!r} is {values[j]}.")
    return names, values


def parse_bounds(bounds: Any, names: Sequence[str], start: Floats | None = None) -> Bounds:
    """Limits from a (low, high) pair for each parameter, a dict of pairs, or ``scipy.optimize.Bounds``.

    ``None`` stands for no limit. ``start`` (one point, or one a row) must lie within the limits.
    """
    limits = Bounds.none(len(names))
    for j, pair in _pairs(bounds, names):
        if pair is None:
            continue
        if isinstance(pair, str) or not np.iterable(pair) or len(pair := tuple(pair)) != 2:
            raise ValueError(f"bounds for {names[j]!r} must be a pair (low, high), not {pair!r:.80}.")
        low, high = pair
        low, high = numbers("bounds", [-np.inf if low is None else low, np.inf if high is None else high])
        if not low <= high:
            raise ValueError(f"bounds for {names[j]!r} must have low <= high, not ({low}, {high}).")
        limits.lower[j], limits.upper[j] = low, high
    if start is not None:
        limits.require_inside(start, names)
    return limits


def _pairs(bounds: Any, names: Sequence[str]) -> list[tuple[int, Any]]:
    if bounds is None:
        return []
    if is_named(bounds):
        return [(position("bounds", name, names), pair) for name, pair in bounds.items()]
    if hasattr(bounds, "lb") and hasattr(bounds, "ub"):
        bounds = np.column_stack([bounds.lb, bounds.ub])
        bounds = np.repeat(bounds, len(names), axis=0) if len(bounds) == 1 else bounds
    if isinstance(bounds, str) or not np.iterable(bounds):
        raise TypeError(f"bounds must be a list or dict of (low, high) pairs, not {bounds!r:.80}.")
    pairs = list(bounds)
    if len(names) == 1 and len(pairs) == 2 and not np.iterable(pairs[0]):
        return [(0, pairs)]
    if len(pairs) != len(names):
        raise ValueError(
            f"bounds must have one (low, high) pair for each of the {len(names)} parameters, "
            f"not {len(pairs)}."
        )
    return list(enumerate(pairs))
