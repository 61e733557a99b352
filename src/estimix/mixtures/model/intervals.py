"""Censored, rounded and truncated rows, in the form that the kernel integrates over."""

from typing import NamedTuple

import numpy as np

from estimix._core.linalg.whitening import padded_columns
from estimix.aliases import Floats
from estimix.design.observation import Observation
from estimix.families.base import Family
from estimix.mixtures.model.response import NO_MASS, Response, read_response


class Intervals(NamedTuple):
    """``y`` is a value in each row's interval that the family can give, if there is one.

    ``low`` and ``high`` are counts, or distances from y on the link's scale. They are equal for an exact row.
    """

    y: Floats
    low: Floats
    high: Floats


def find_intervals(family: Family, observation: Observation, trials: Floats) -> Intervals:
    y, below, above = observation.y, observation.below, observation.above
    is_exact = below == above
    if family.discrete:
        low, high = _whole_counts(family, y + below, y + above, trials)
        is_kept = is_exact | (low > high)
        inner = np.where(is_kept, y, np.clip(np.floor(y), low, np.maximum(low, high)))
        return Intervals(inner, low, np.where(is_exact, low, high))
    inner = y
    # A positive family cannot give a value at or below zero, and under zero= a zero would be taken as exact.
    if (is_moved := ~is_exact & (y == 0 if family.additive else y <= 0)).any():
        top = np.where(np.isinf(above), 2 * family.inner_value, y + above)
        inner = np.where(
            is_moved, np.finfo(float).tiny if family.additive else np.where(top > 0, top / 2, y), y
        )
        below, above = below + (y - inner), above + (y - inner)
    with np.errstate(invalid="ignore", divide="ignore"):
        low, high = (family.link_gap(inner, end) for end in (below, above))
    if not family.additive and not y.all():  # a hurdle's zeros
        low[is_exact] = high[is_exact] = 0
    return Intervals(inner, low, high)


def _whole_counts(family: Family, low: Floats, high: Floats, trials: Floats) -> tuple[Floats, Floats]:
    """An end at the largest count is open, unless that count is all that is left."""
    low, high, largest = np.maximum(np.ceil(low), 0), np.floor(high), family.largest(trials)
    return low, np.where(high >= largest, np.where(low >= largest, largest, np.inf), high)


def read_intervals(
    family: Family,
    observation: Observation,
    intervals: Intervals,
    trials: Floats,
    weights: Floats | None,
    has_zero: bool,
    out: Floats,
) -> Response:
    """As `read_response`. An interval's probability lacks no constant, and includes any zero in it."""
    is_exact, rows = intervals.low == intervals.high, len(intervals.y)
    counted = is_exact * (1.0 if weights is None else weights[:rows])
    response = read_response(family, intervals.y, trials, counted, has_zero, out)
    if response.mass is not None:
        ends = observation.y + observation.below, observation.y + observation.above
        response.mass[:rows] = np.where(is_exact, response.mass[:rows], _mass_between(*ends))
    return response


def kernel_bounds(intervals: Intervals, unit: float) -> Floats | None:
    """None if every row is exact."""
    if (intervals.low == intervals.high).all():
        return None
    out = _stacked(intervals.low, intervals.high)
    out /= unit
    return out


def kernel_limits(
    family: Family, observation: Observation, working: Floats, trials: Floats, unit: float
) -> Floats | None:
    """The truncation limits as bounds, then their ``mass`` column. ``working`` is y on the link's scale."""
    floor, ceiling = observation.floor, observation.ceiling
    if floor is None or ceiling is None:
        return None
    if family.discrete:
        ends = _whole_counts(family, floor, ceiling, trials)
    else:
        ends = (family.link(floor, trials) - working) / unit, (family.link(ceiling, trials) - working) / unit
    return _stacked(*ends, _mass_between(floor, ceiling))


def _mass_between(low: Floats, high: Floats) -> Floats:
    return np.where((low <= 0) & (high >= 0), 0, NO_MASS)


def _stacked(*columns: Floats) -> Floats:
    out = padded_columns(len(columns), len(columns[0]))
    for target, column in zip(out, columns, strict=True):
        target[: len(column)] = column
    return out
