"""A user's function as the searches see it: counted, kept in bounds, and infinite outside its domain."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from estimix.aliases import Floats
from estimix.inputs.parameters import Bounds, numbers

Scalar = Callable[[Floats], float]
Vector = Callable[[Floats], Floats]

EPS = float(np.finfo(np.float64).eps)
# The math module has no error class of its own. Python 3.14 added all of these but the first.
DOMAIN_ERRORS = frozenset(
    {
        "math domain error",
        "expected a positive input",
        "expected a nonnegative input",
        "expected a finite input",
        "expected argument value > -1",
        "expected argument value not less than 1",
        "expected a number in range from -1 up to 1",
        "expected a number between -1 and 1",
        "expected a noninteger or positive integer",
    }
)


class Stopped(Exception):
    """The search cannot go on. The text says why."""


def rounding(value: float) -> float:
    """The largest change in a function's value that may be mere rounding."""
    return 8 * EPS * abs(value)


def within_domain(fn: Callable[[Floats], Any], x: Floats) -> Any:
    """``fn`` at a copy of ``x``, or NaN if it raises in a place where NumPy would give NaN."""
    try:
        return fn(x.copy())
    except (ArithmeticError, np.linalg.LinAlgError):
        return math.nan
    except ValueError as error:
        if str(error).partition(", got ")[0] not in DOMAIN_ERRORS:
            raise
        return math.nan


def one_number(value: Any) -> float:
    """What an objective returned, as a float."""
    if isinstance(value, float):
        return float(value)
    array = numbers("The value of fn", value)
    if array.size != 1:
        raise ValueError(f"fn must return one number, not an array of shape {array.shape}.")
    return array.item()


def guarded(fn: Callable[[Floats], Any], bounds: Bounds) -> Scalar:
    """``fn`` as a float that is +inf wherever it is not finite. It is never called out of bounds."""
    bounded = bounds.any_finite

    def call(x: Floats) -> float:
        if bounded and not bounds.contains(x):
            return math.inf
        value = one_number(within_domain(fn, x))
        return value if math.isfinite(value) else math.inf

    return call


class TrackedFunction:
    """The function under search, with the current point ``x``, its ``value`` and the path to it."""

    def __init__(
        self,
        fn: Callable[[Floats], Any],
        start: Floats,
        value: float,
        bounds: Bounds,
        budget: int,
        gradient: Vector | None = None,
    ) -> None:
        def counted(x: Floats) -> Any:
            if self.evaluations >= budget:
                raise Stopped(f"Reached max_evaluations ({budget:,}) before a {{optimum}} was confirmed.")
            self.evaluations += 1
            return fn(x)

        self.fn = guarded(counted, bounds)
        self.bounds, self.bounded = bounds, bounds.any_finite
        self.evaluations = 1
        self.gradient_evaluations = 0
        self.has_gradient = gradient is not None
        self.typical = np.where(start == 0, 1.0, np.abs(start))
        self.x, self.value = start, value
        self.path = [(start, value)]
        self._gradient = gradient
        self._horizon = 1e50 * max(1.0, *self.typical.tolist())

    @property
    def size(self) -> Floats:
        """A magnitude for each parameter that does not vanish when the parameter does."""
        return np.maximum(np.abs(self.x), self.typical)

    def gradient(self, x: Floats) -> Floats:
        """The user's gradient, NaN outside the domain."""
        assert self._gradient is not None
        self.gradient_evaluations += 1
        return np.broadcast_to(within_domain(self._gradient, x), x.shape)

    def move(self, x: Floats, value: float) -> None:
        """Make ``x`` the current point."""
        self.x, self.value = x, value
        self.path.append((x, value))
        if value < -1e250 or max(map(abs, x.tolist())) > self._horizon:
            raise Stopped("The objective keeps improving without limit, so it seems to have no {optimum}.")

    def resume(self, path: list[tuple[Floats, float]]) -> None:
        """Go on from the end of another path."""
        self.path = path
        self.x, self.value = path[-1]

    def offer(self, x: Floats, value: float) -> bool:
        """Move to ``x`` if it is better by more than rounding."""
        better = value < self.value - rounding(self.value)
        if better:
            self.move(x, value)
        return better

    def descend(self, step: Floats, halvings: int = 30) -> bool:
        """Move along ``step``, shortened until it pays or lengthened while it pays."""
        x, best, lowest = self.x, self.x, self.value - rounding(self.value)
        for cuts in range(halvings):
            trial = self.bounds.clip(x + step)
            if (trial == x).all():
                return False
            if (value := self.fn(trial)) < lowest:
                for _ in range(0 if cuts else 40):
                    best, lowest, step = trial, value, 2 * step
                    trial = self.bounds.clip(x + step)
                    if not (value := self.fn(trial)) < lowest - rounding(lowest):
                        return self.offer(best, lowest)
                return self.offer(trial, value)
            step = step / (2 if cuts < 4 else 4)
        return False
