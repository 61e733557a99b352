"""Reads and checks ``censor``, ``truncate``, ``rounded``, and the columns of ``Surv`` and ``interval``."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats
from estimix.design.observation import LIMITS, ON_GRID, Observation, Scheme, observe, truncation_limits
from estimix.design.selection import RowFilter
from estimix.design.table import NamedColumns, Rows
from estimix.design.values import Mask, Values, as_floats, kind_of, missing_rows
from estimix.design.weights import RowOptions

LARGEST_COUNT_LIMIT = 10_000  # the likelihood adds up the probabilities of the counts below a limit
SHOWN_ROWS = 5
SINGLE_ROUNDING = 2.0**-23  # of a limit, which may have been stored as float32, or its values may have
LOG_MAGNIFICATION = 100  # the log of a number near 1 is small, but keeps that number's rounding error
NEGLIGIBLE = 1e-5  # of the response's range; far from zero, single precision would take in real differences
STRAY_GAPS = 4  # more intervals than this that lack one end are a way of writing open ends


def given_limits(censor: Any, truncate: Any, rounded: Any) -> dict[str, Any]:
    """The options by the names of `LIMITS`, without those that are None."""
    values = *_pair("censor", censor), *_pair("truncate", truncate), rounded
    given = {name: value for name, value in zip(LIMITS, values, strict=True) if value is not None}
    for name, value in given.items():
        if isinstance(value, bool | np.bool_):
            raise TypeError(f"{LIMITS[name]} must be a number, a column's name or a vector, not {value!r}.")
        if isinstance(value, Real) and math.isnan(value):
            raise ValueError(f"{LIMITS[name]} is NaN. Write None where there is no limit.")
    if isinstance(rounded, Real) and not 0 < float(rounded) < math.inf:
        raise ValueError(
            f"rounded is the step between recorded values, so it must be positive, not {rounded!r}."
        )
    return given


def _pair(option: str, given: Any) -> tuple[Any, Any]:
    if given is None:
        return None, None
    if not (isinstance(given, tuple | list) or np.shape(given) == (2,)) or len(given) != 2:
        raise TypeError(
            f"{option} must be a pair (low, high), such as (0, None), where each limit is None, a number, "
            f"a column's name or a vector; not {given!r:.60}."
        )
    low, high = given
    return low, high


class Limits:
    """The limits that were given, on all the rows of the input."""

    def __init__(self, given: dict[str, Any], rows: Rows, table: NamedColumns | None) -> None:
        self.sources: dict[str, float | str | None] = {
            name: float(value) if isinstance(value, Real) else value if isinstance(value, str) else None
            for name, value in given.items()
        }
        vectors = {LIMITS[name]: value for name, value in given.items() if not isinstance(value, Real)}
        self.columns = RowOptions(vectors, rows, table)

    def on_rows(self, selection: RowFilter) -> dict[str, Floats]:
        return {
            name: np.broadcast_to(source, selection.n_rows)
            if isinstance(source, float)
            else np.array(selection.take(self.columns.values[LIMITS[name]]))
            for name, source in self.sources.items()
        }


def refuse_gaps_for_open_ends(low: Values, high: Values, index: pd.Index | None) -> None:
    """R writes an open end as NA. Dropping those rows would cut off a tail of the response, unnoticed."""
    if any(kind_of(each) != "numbers" or each.ndim != 1 for each in (low, high)):
        return
    low, high = as_floats(low, "low"), as_floats(high, "high")
    is_half = np.isnan(low) != np.isnan(high)
    if is_half.sum() > STRAY_GAPS and not (np.isinf(low) | np.isinf(high)).any():
        refuse_rows(
            is_half,
            "The interval has one end missing",
            pd.RangeIndex(len(low)) if index is None else index,
            low,
            high,
            advice="Write an open end as -np.inf or np.inf. If the values are unknown, drop those rows.",
        )


def read_observation(
    columns: Sequence[Floats], limits: dict[str, Floats], scheme: Scheme, response: str, index: pd.Index
) -> Observation:
    """``columns`` holds the response, or the arguments of ``Surv`` or ``interval``. Learns the scheme."""
    if scheme.discrete and "step" in limits:
        raise ValueError(
            "rounded= is for a continuous family. For counts in brackets, use interval(low, high)."
        )
    if (
        scheme.kind in ("left", "right")
        and len(columns) > 1
        and columns[-1].min() > 0
        and (columns[-1] == 2).any()
    ):
        scheme = replace(scheme, event=2.0)
    if limits.keys() - {"step"} and not scheme.discrete:
        values = columns[0 if len(columns) < 3 else 1]
        values = values[np.isfinite(values)] if scheme.kind == "interval" else values
        scheme = replace(scheme, slack=NEGLIGIBLE * float(np.ptp(values)) if len(values) else 0.0)
    is_cut_at_zero = scheme.discrete and "floor" in limits and not limits["floor"].any()
    low, high, limits = recorded_ends(columns, limits, scheme, response, index)
    if is_cut_at_zero and low.all() and high.all():  # counts that are never 0 start at 1
        limits = {**limits, "floor": np.maximum(limits["floor"], 1)}
        scheme = replace(scheme, starts_at_one=True)
    check_limits(limits, scheme, index)
    if "step" in limits:
        scheme = replace(scheme, origin=_grid_origin(low, high, limits))
    observation = observe(low, high, limits, scheme)
    _check_rows(observation, low, high, response, index)
    return observation


def recorded_ends(
    columns: Sequence[Floats], limits: dict[str, Floats], scheme: Scheme, response: str, index: pd.Index
) -> tuple[Floats, Floats, dict[str, Floats]]:
    """The two ends of each row, and the limits with any times of entry among them. NaN passes through."""
    low, high, every_limit = _ends(columns, limits, scheme, response, index)
    # Only a miss on one side matters: inside a censoring limit, or outside a truncation limit.
    for name, side in (("floor", -1), ("ceiling", 1), ("censor_low", 1), ("censor_high", -1)):
        if name not in limits or not scheme.slack:
            continue
        limit = limits[name]
        with np.errstate(invalid="ignore"):
            gaps = low - limit if side > 0 else limit - low
        rows = np.flatnonzero((gaps > 0) & (gaps <= scheme.slack))
        size = np.abs(limit[rows])
        rounding = SINGLE_ROUNDING * np.maximum(size, np.minimum(LOG_MAGNIFICATION * size, 1))
        rows = rows[(low[rows] == high[rows]) & (gaps[rows] <= rounding)]
        if len(rows):
            low, high = low.copy(), high.copy()
            low[rows] = high[rows] = limit[rows]
    return low, high, every_limit


def _ends(
    columns: Sequence[Floats], limits: dict[str, Floats], scheme: Scheme, response: str, index: pd.Index
) -> tuple[Floats, Floats, dict[str, Floats]]:
    if len(columns) == 1:
        return columns[0], columns[0], limits
    if scheme.kind == "interval":
        low, high = columns
        refuse_rows(low > high, f"{response} has its low end above its high end", index, low, high)
        endless = np.isinf(low) & np.isinf(high)
        refuse_rows(endless, f"{response} has no finite end", index, low, high, advice="Drop those rows.")
        return low, high, limits
    *entry, time, event = columns
    refuse_rows(
        (event != scheme.event) & (event != scheme.event - 1) & ~np.isnan(event),
        f"The event of {response} is not binary",
        index,
        event,
        advice="Code a censored row and an event as 0 and 1, False and True, or 1 and 2.",
    )
    if entry:
        refuse_rows(entry[0] > time, f"{response} has its entry after its exit", index, entry[0], time)
        limits = {**limits, "floor": np.maximum(entry[0], limits.get("floor", -np.inf))}
    if (missing := missing_rows(event)) is not None:
        time = np.where(missing, np.nan, time)
    far = time.copy()
    far[np.flatnonzero((event == scheme.event - 1) & ~np.isnan(time))] = (
        -np.inf if scheme.kind == "left" else np.inf
    )
    return (far, time, limits) if scheme.kind == "left" else (time, far, limits)


def check_limits(limits: dict[str, Floats], scheme: Scheme, index: pd.Index) -> None:
    if "step" in limits:
        step = limits["step"]
        refuse_rows((step < 0) | (step == np.inf), "rounded is negative or infinite", index, step)
    if "censor_low" in limits or "censor_high" in limits:
        low, high = np.broadcast_arrays(limits.get("censor_low", -np.inf), limits.get("censor_high", np.inf))
        refuse_rows(low >= high, "censor's lower limit is not below its upper limit", index, low, high)
    if (truncation := truncation_limits(limits, scheme)) is not None:
        low, high = truncation
        is_empty = (low > high) | ((low == high) & (np.isinf(low) | (not scheme.discrete)))
        refuse_rows(is_empty, "truncate's lower limit is not below its upper limit", index, low, high)


def _grid_origin(low: Floats, high: Floats, limits: dict[str, Floats]) -> float:
    """Zero, unless the values are off its grid, as the midpoints 0.5, 1.5, ... are for a step of 1."""
    inside = (low > limits.get("censor_low", -np.inf)) & (low < limits.get("censor_high", np.inf))
    rows = np.flatnonzero((low == high) & inside & (limits["step"] > 0))
    if not len(rows):
        return 0.0
    steps = low[rows] / limits["step"][rows]
    is_off = np.abs(steps - np.round(steps)) > 1e-3 + ON_GRID * np.abs(steps)  # single precision is on it
    return float(low[rows[is_off][0]]) if is_off.mean() > 0.5 else 0.0


def _check_rows(seen: Observation, low: Floats, high: Floats, response: str, index: pd.Index) -> None:
    shown = (low,) if low is high else (low, high)
    if seen.scheme.discrete:
        has_none = (low < high) & (np.ceil(low) > high)
        refuse_rows(has_none, f"{response} holds no whole number", index, *shown)
        ends = np.where(seen.censored, seen.ends, 0)
        limits = np.array([*ends, *seen.limits.values()])
        largest = np.where(limits < np.inf, limits, 0).max(axis=0)
        refuse_rows(
            largest > LARGEST_COUNT_LIMIT,
            f"A count is censored or truncated at more than {LARGEST_COUNT_LIMIT:,}",
            index,
            largest,
            advice="For counts so large, use a continuous family such as 'gamma'.",
        )
    if seen.floor is not None:
        outside = seen.below > seen.above
        if not seen.scheme.discrete:  # a range that only touches a limit has no probability
            outside |= seen.exact & (seen.censored | (seen.limits.get("step", 0) > 0))
        refuse_rows(outside, f"The response {response!r} is outside the truncation limits", index, *shown)
    for side, is_open in (("left", seen.ends[0].max() == -np.inf), ("right", seen.ends[1].min() == np.inf)):
        if is_open:
            raise ValueError(
                f"Every row of {response!r} is censored on the {side}, so the model has no finite estimate."
            )


def refuse_rows(bad: Mask, fault: str, index: pd.Index, *values: Floats, advice: str = "") -> None:
    """Raises if any row is bad, and names the first few with their values."""
    if not bad.any():
        return
    rows = np.flatnonzero(bad)
    shown = ", ".join(
        f"{index[row]!s:.40} ({', '.join(f'{each[row]:.10g}' for each in values)})"
        for row in rows[:SHOWN_ROWS]
    )
    more = f" and {len(rows) - SHOWN_ROWS:,} more" if len(rows) > SHOWN_ROWS else ""
    raise ValueError(f"{fault} in row{'s' * (len(rows) > 1)} {shown}{more}. {advice}".rstrip())
