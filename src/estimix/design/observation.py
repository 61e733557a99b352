"""What was seen of each row's response, where that is less than its exact value."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.design.encoder import Encoder
from estimix.design.values import Mask

ON_GRID = 1e-6  # of a step: 0.3 is a multiple of 0.1, though not in floating point


@dataclass(frozen=True)
class Scheme:
    """How a response was observed. It holds no rows.

    Attributes
    ----------
    kind : {"value", "right", "left", "interval"}
        One number a row; ``Surv``, censored on that side; or two ends.
    discrete : bool
        Whether the response is a count, so that limits are moved inward to whole numbers.
    sources : dict
        For each of `LIMITS` that was given, the number or the column's name; None if it was a vector.
    origin : float
        Rounded values lie a whole number of steps from here.
    encoder : Encoder or None
        Makes the arguments of ``Surv`` or ``interval`` on new rows.
    event : float
        What stands for an event in ``Surv``: 1, or 2 in R's other coding.
    starts_at_one : bool
        Whether these are counts without zeros, whose lower truncation limit of 0 was read as 1.
    slack : float
        The most by which a value may miss a limit through rounding, and still be at it.
    """

    kind: str = "value"
    discrete: bool = False
    sources: dict[str, float | str | None] = field(default_factory=dict)
    origin: float = 0.0
    encoder: Encoder | None = None
    event: float = 1.0
    starts_at_one: bool = False
    slack: float = 0.0


# The limits that a row may have, and what messages call them.
LIMITS = {
    "censor_low": "censor's lower limit",
    "censor_high": "censor's upper limit",
    "floor": "truncate's lower limit",
    "ceiling": "truncate's upper limit",
    "step": "rounded",
}


@dataclass(frozen=True)
class Observation:
    """Each array has a value for every row, and none is the caller's memory.

    Attributes
    ----------
    y : ndarray
        Finite: the recorded value, the limit of a censored row, the finite end of an open interval, or the
        midpoint of a closed one, which for counts is rounded down.
    below, above : ndarray
        The true value lies from ``y + below`` to ``y + above``, ends included, and within the truncation
        limits. Both are 0 in an exact row. As offsets, they keep the digits of a narrow interval.
    floor, ceiling : ndarray or None
        The truncation limits, which are inclusive, and infinite where absent. None without truncation.
    limits : dict
        Those of `LIMITS` that were given.
    ends : ndarray
        The two ends as they were recorded, before any rounding or truncation. Rows lie on the last axis.
    scheme : Scheme
    """

    y: Floats
    below: Floats
    above: Floats
    floor: Floats | None
    ceiling: Floats | None
    limits: dict[str, Floats]
    ends: Floats
    scheme: Scheme

    @property
    def exact(self) -> Mask:
        return self.below == self.above

    @property
    def sides(self) -> dict[str, Mask]:
        """The rows that are censored on the "left", on the "right", and to an "interval"."""
        low, high = self.ends
        left, right = low == -np.inf, high == np.inf
        return {"left": left, "right": right, "interval": (low < high) & ~left & ~right}

    @property
    def censored(self) -> Mask:
        """A row that is only rounded is not."""
        return self.ends[0] < self.ends[1]

    def take(self, rows: Ints | slice) -> "Observation":
        return replace(
            self,
            y=self.y[rows],
            below=self.below[rows],
            above=self.above[rows],
            floor=None if self.floor is None else self.floor[rows],
            ceiling=None if self.ceiling is None else self.ceiling[rows],
            limits={name: values[rows] for name, values in self.limits.items()},
            ends=self.ends[:, rows],
        )


def observe(low: Floats, high: Floats, limits: dict[str, Floats], scheme: Scheme) -> Observation:
    """What recorded ends stand for. Rounding and the censoring limits apply where the ends are equal.

    A row that lies outside its truncation limits is left with ``below`` greater than ``above``.
    """
    is_value, ends = low == high, np.array([low, high])
    (low, high), (least, most) = ends, censoring_limits(limits, scheme)
    if "censor_low" in limits:  # positions are several times quicker than a mask with no pattern
        rows = np.nonzero(is_value & (high <= least))
        low[rows], high[rows] = -np.inf, least[rows[-1]]
    if "censor_high" in limits:
        rows = np.nonzero(is_value & (low >= most))
        low[rows], high[rows] = most[rows[-1]], np.inf
    if scheme.discrete:
        low, high = np.where(low < high, np.ceil(low), low), np.where(low < high, np.floor(high), high)
    with np.errstate(invalid="ignore"):
        # An infinite end becomes NaN, which fmax passes over. Fresh memory costs more than the arithmetic.
        below, above = 0 * low, 0 * high
        y = np.fmax(np.add(below, low, out=below), np.add(above, high, out=above))
        if scheme.kind == "interval":
            middle = np.floor((low + high) / 2) if scheme.discrete else low / 2 + high / 2
            y = np.where(np.isfinite(middle) & (low < high), middle, y)
    below, above = np.subtract(low, y, out=below), np.subtract(high, y, out=above)
    if "step" in limits:
        half = limits["step"] / 2
        first, last = censoring_edges(limits, scheme)
        below = np.where(
            is_value & (low > -np.inf), np.where(low == high, np.maximum(-half, first - y), last - y), below
        )
        above = np.where(
            is_value & (high < np.inf), np.where(low == high, np.minimum(half, last - y), first - y), above
        )
    floor = ceiling = None
    if (truncation := truncation_limits(limits, scheme)) is not None:
        floor, ceiling = truncation
        inside = np.clip(y, floor, ceiling)
        shift, y = y - inside, inside
        below, above = np.maximum(below + shift, floor - y), np.minimum(above + shift, ceiling - y)
    return Observation(y, below, above, floor, ceiling, limits, ends, scheme)


def censoring_limits(limits: Mapping[str, Floats], scheme: Scheme) -> tuple[Any, Any]:
    """A value at or past one of these is recorded as that limit."""
    least, most = limits.get("censor_low", -np.inf), limits.get("censor_high", np.inf)
    return (np.floor(least), np.ceil(most)) if scheme.discrete else (least, most)


def censoring_edges(limits: dict[str, Floats], scheme: Scheme) -> tuple[Any, Any]:
    """Where true values begin to be censored: one that is rounded to a limit, or past it, is too."""
    least, most = censoring_limits(limits, scheme)
    if "step" not in limits:
        return least, most
    step, origin = limits["step"], scheme.origin
    with np.errstate(divide="ignore", invalid="ignore"):
        first = origin + step * (np.floor((least - origin) / step + ON_GRID) + 0.5)
        last = origin + step * (np.ceil((most - origin) / step - ON_GRID) - 0.5)
    return np.where(step > 0, np.maximum(least, first), least), np.where(
        step > 0, np.minimum(most, last), most
    )


def truncation_limits(limits: Mapping[str, Floats], scheme: Scheme) -> tuple[Floats, Floats] | None:
    if (either := limits.get("floor", limits.get("ceiling"))) is None:
        return None
    floor = limits["floor"] if "floor" in limits else np.full(either.shape, -np.inf)
    ceiling = limits["ceiling"] if "ceiling" in limits else np.full(either.shape, np.inf)
    return (np.ceil(floor), np.floor(ceiling)) if scheme.discrete else (floor, ceiling)
