"""Records simulated responses as the data were recorded."""

from typing import Any, NamedTuple

import numpy as np

from estimix.aliases import Floats
from estimix.design.observation import Observation, censoring_edges, censoring_limits, observe
from estimix.design.values import Mask

CERTAIN = 50.0  # a cumulative hazard that nothing survives, and that sums keep finite


class CensoringTimes(NamedTuple):
    """The Kaplan-Meier estimate of the times of censoring. Left censoring is mirrored, by ``sign``."""

    sign: int
    times: Floats
    hazards: Floats  # cumulative, and beginning with a zero
    discrete: bool

    @classmethod
    def of(cls, seen: Observation, sign: int, weights: Floats) -> "CensoringTimes":
        exits, is_censored, entries = _follow_up(seen, sign)
        times, which = np.unique(exits[is_censored], return_inverse=True)
        lost, discrete = np.bincount(which, weights[is_censored]), seen.scheme.discrete

        def total(values: Floats, side: str) -> Floats:
            """The weight of the rows whose value is below each time; on the "left" side, or equal to it."""
            return np.bincount(np.searchsorted(times, values, side), weights, len(times) + 1).cumsum()[:-1]  # type: ignore[call-overload]

        # A measured event comes before any censoring at the same time, and a counted one after it.
        staying = total(entries, "left") - (
            total(exits, "right") + lost if discrete else total(exits, "left")
        )
        with np.errstate(divide="ignore"):
            hazards = np.minimum(np.log1p(lost / np.maximum(staying, 0)), CERTAIN)
        return cls(sign, times, np.append(0, hazards.cumsum()), discrete)

    def ends(self, truth: Floats, seen: Observation, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """A censored row keeps its time. Any other draws one from beyond what it is known to have reached."""
        exits, is_censored, entries = _follow_up(seen, self.sign)
        first = np.searchsorted(self.times, exits, "right" if self.discrete else "left")
        first = np.where(np.isnan(exits), np.searchsorted(self.times, entries, "right"), first)
        drawn = np.searchsorted(self.hazards[1:], self.hazards[first] + rng.exponential(size=truth.shape))
        times = np.where(is_censored, exits, np.append(self.times, np.inf)[drawn])
        is_lost = self.sign * truth >= times
        near, far = np.where(is_lost, self.sign * times, truth), np.where(is_lost, self.sign * np.inf, truth)
        return (near, far) if self.sign > 0 else (far, near)


def _follow_up(seen: Observation, sign: int) -> tuple[Floats, Mask, Floats]:
    """Each row's exit, whether that was a censoring, and its entry."""
    limit = seen.floor if sign > 0 else seen.ceiling
    entries = np.full(len(seen.y), -np.inf) if limit is None else sign * limit
    return sign * seen.y, seen.sides["right" if sign > 0 else "left"], entries


class Brackets(NamedTuple):
    """Intervals that all rows share, in order. A value between them is exact if ``has_exact``."""

    lows: Floats
    highs: Floats
    has_exact: bool

    @classmethod
    def of(cls, seen: Observation) -> "Brackets | None":
        """None unless the intervals repeat, and neither overlap nor hold an exact value."""
        (low, high), step = seen.ends, float(seen.scheme.discrete)
        lows, highs = np.unique(seen.ends[:, low < high], axis=1)
        exact = low[low == high]
        if 2 * len(lows) > np.count_nonzero(low < high) or (lows[1:] < highs[:-1] + step).any():
            return None
        if (np.searchsorted(lows - step, exact) > np.searchsorted(highs + step, exact, "right")).any():
            return None
        return cls(lows, highs, len(exact) > 0)

    def ends(self, truth: Floats, seen: Observation, rng: np.random.Generator) -> tuple[Floats, Floats]:
        step = float(seen.scheme.discrete)
        lows, highs = (
            np.append(self.lows, np.inf),
            np.append(self.highs, -np.inf),
        )
        # Before the first bracket this is -1, which finds the end that was appended.
        at = np.searchsorted(self.lows, truth, "right") - 1
        is_inside = truth <= highs[at]
        low, high = (truth, truth) if self.has_exact else (highs[at] + step, lows[at + 1] - step)
        return np.where(is_inside, lows[at], low), np.where(is_inside, highs[at], high)


class OwnEnds:
    """An exact row stays so. An open one learns its side of its end, and a closed one repeats its width."""

    def ends(self, truth: Floats, seen: Observation, rng: np.random.Generator) -> tuple[Floats, Floats]:
        (low, high), step = seen.ends, float(seen.scheme.discrete)
        if np.isnan(low).all() and len(low):
            raise ValueError(
                "The fitted intervals are not common brackets, so each new row needs its own ends, in new. "
                "For exact values, use distribution(new).simulate()."
            )
        if step:
            low, high = np.ceil(low), np.floor(high)
        with np.errstate(invalid="ignore", divide="ignore"):
            width, cut = high - low + step, np.where(low == -np.inf, high + step, low)
            shift = width * np.floor((truth - low) / width)
            is_past, kinds = truth >= cut, [low == high, width == np.inf]
            return (
                np.select(kinds, [truth, np.where(is_past, cut, -np.inf)], low + shift),
                np.select(kinds, [truth, np.where(is_past, np.inf, cut - step)], high + shift),
            )


class Recorder:
    """Learns from all of a fit's rows what the limits do not say: when, or to what, a row is censored.

    ``from_zero`` says that the response cannot be negative.
    """

    def __init__(self, seen: Observation, weights: Floats | None, from_zero: bool = False) -> None:
        kind, self.zero_is_open = seen.scheme.kind, False
        self.rule: CensoringTimes | Brackets | OwnEnds | None = None
        if kind == "interval":
            self.rule = Brackets.of(seen) or OwnEnds()
            if from_zero and isinstance(self.rule, OwnEnds):
                # If only intervals from zero are closed, they are limits or inspections, and have no width.
                opened = _opened_at_zero(seen)
                if not opened.sides["interval"].any():
                    seen, self.zero_is_open = opened, True
            present = [side for side, rows in seen.sides.items() if rows.any()]
            if isinstance(self.rule, OwnEnds) and present in (["left"], ["right"]):
                kind = present[0]  # what Surv would say, written as intervals
        if kind in ("left", "right"):
            weights = np.ones(len(seen.y)) if weights is None else weights
            self.rule = CensoringTimes.of(seen, 1 if kind == "right" else -1, weights)

    @classmethod
    def following(cls, rule: Any, zero_is_open: bool) -> "Recorder":
        """One that has already learnt its ``rule``."""
        recorder = object.__new__(cls)
        recorder.rule, recorder.zero_is_open = rule, zero_is_open
        return recorder

    def record(self, truth: Floats, seen: Observation, rng: np.random.Generator) -> Observation:
        """``truth`` has a value for each row of ``seen``, perhaps after an axis of draws."""
        limits, scheme = seen.limits, seen.scheme
        if self.zero_is_open:
            seen = _opened_at_zero(seen)
        low, high = (truth, truth) if self.rule is None else self.rule.ends(truth, seen, rng)
        value = truth
        if "step" in limits:
            step, (least, most) = limits["step"], censoring_limits(limits, scheme)
            first, last = censoring_edges(limits, scheme)
            with np.errstate(divide="ignore", invalid="ignore"):
                value = np.where(
                    step == 0, truth, scheme.origin + step * np.round((truth - scheme.origin) / step)
                )
            value = np.where(truth <= first, least, np.where(truth >= last, most, value))
        is_value = (low == high) | np.isnan(truth)
        return observe(np.where(is_value, value, low), np.where(is_value, value, high), limits, scheme)


def _opened_at_zero(seen: Observation) -> Observation:
    low, high = seen.ends
    is_open = (low <= 0) & seen.sides["interval"]
    return observe(np.where(is_open, -np.inf, low), high, seen.limits, seen.scheme)


def recorded_columns(seen: Observation) -> dict[str, Floats]:
    """The response as the data held it: one column, a time and an event, or two ends."""
    (low, high), scheme = seen.ends, seen.scheme
    names = ("low", "high") if scheme.encoder is None else scheme.encoder.names[-2:]
    value = np.where(low == -np.inf, high, low)
    if scheme.kind == "value" or len(names) == 1:
        return {"simulated": value}
    if scheme.kind == "interval":
        return dict(zip(names, (low, high), strict=True))
    return {
        names[0]: value,
        names[1]: np.where(np.isnan(value), np.nan, scheme.event - seen.sides[scheme.kind]),
    }
