"""Follows a profile likelihood outward from the estimate, until it crosses the cut-off or runs out of range.

The search works on the square root of the deviance, which is close to a straight line in the parameter and so
is easy to step along and to solve.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from scipy import optimize

STRIDE = 0.35  # the rise in the root deviance that each step aims for
OVERRUN = 0.3  # how far past the cut-off to go, so that a plot shows the crossing
FAR = 1e8  # in first steps, or multiples of the estimate; a profile still low out here never rises
CLOSE = 1e-9  # a step this small a part of the way covered has met a wall
MAX_STEPS = 200
SAME_ROOT = 1e-3  # roots this close are taken to be of one branch

Maximise = Callable[[float, Any], tuple[float, Any, bool]]


class HeldMaximum(NamedTuple):
    """The maximum with the parameter held at ``value``. The objective is NaN where there is no model."""

    value: float
    objective: float
    start: Any
    converged: bool


class Limit(NamedTuple):
    """One end of the interval. ``kind`` says how it was found.

    "crossing": the profile crosses the cut-off there. "end": it stays below as far as the end of the range.
    "wall": it stays below as far as it can be evaluated. "jump": it leaps across. "lost": the search
    gave up.
    """

    value: float
    kind: str
    converged: bool = True


class _Path(NamedTuple):
    """The way to one ``end`` of the range, by a distance t that runs from 0 at the estimate to ``reach``."""

    value_at: Callable[[float], float]
    distance_to: Callable[[float], float]
    end: float
    reach: float
    step: float
    far: float


class ProfileSearch:
    """The points of one profile, gathered as its limits are sought."""

    def __init__(self, maximise: Maximise, estimate: float, error: float) -> None:
        self.maximise = maximise
        self.estimate = estimate
        self.error = error if 0 < error < math.inf else math.nan
        self.peak = self._attempt(estimate, None)
        self.points = [self.peak]
        self.deviance_scale = 1.0

    def deviance(self, point: HeldMaximum) -> float:
        return 2 * (self.peak.objective - point.objective) / self.deviance_scale

    def match_error(self, low: float, high: float) -> None:
        """Rescales the deviance so that, near the estimate, it agrees with the standard error."""
        fraction = 0.1
        near = [self.estimate + side * fraction * self.error for side in (-1, 1)]
        drops = [self.deviance(self._attempt(value, self.peak.start)) for value in near if low < value < high]
        self.deviance_scale = sum(drops) / len(drops) / fraction**2 if drops else math.nan

    def limit(self, end: float, cutoff: float, branches: Sequence[tuple[float, Any]] = ()) -> Limit:
        """Where the root deviance last reaches ``cutoff``, between the estimate and ``end``.

        ``branches`` are values and starts on other branches of the likelihood. Any past the limit is tried.
        """
        if end == self.estimate:
            return Limit(end, "end")
        path = self._path(end)
        limit = self._walk(path, self.peak, cutoff)
        for value, start in sorted(branches, key=lambda branch: -path.distance_to(branch[0])):
            if not path.distance_to(value) > path.distance_to(limit.value):
                break
            for at in value, limit.value:
                point = self._attempt(at, start)
                if self._root(point) < cutoff - SAME_ROOT:
                    self._join(path, point)
                    return self._walk(path, point, cutoff)
        return limit

    def _path(self, end: float) -> _Path:
        estimate = self.estimate
        if math.isinf(estimate):
            # Coming in from infinity, as with df, the reciprocal is what changes smoothly.
            origin, sign = end if math.isfinite(end) else 0.0, math.copysign(1, estimate)
            return _Path(
                lambda t: origin + sign / t if t else estimate,
                lambda value: sign / (value - origin) if value != origin else math.inf,
                end,
                reach=math.inf,
                step=0.005,
                far=FAR,
            )
        sign, reach = math.copysign(1, end - estimate), abs(end - estimate)
        step = STRIDE * self.error if self.error > 0 else 0.01 * (abs(estimate) or 1)
        return _Path(
            lambda t: end if t >= reach else estimate + sign * t,
            lambda value: sign * (value - estimate),
            end,
            reach,
            step,
            far=FAR * max(step, abs(estimate)),
        )

    def _join(self, path: _Path, joined: HeldMaximum) -> None:
        """Adds a point of another branch, and moves the points before it onto that, where it is higher."""
        t, last = path.distance_to(joined.value), joined
        points = [point for point in self.points if path.distance_to(point.value) < t]
        points.sort(key=lambda point: -path.distance_to(point.value))
        for at, old in enumerate(points):
            last = self._attempt(old.value, last.start)
            if not self._root(last) < self._root(old) - SAME_ROOT:
                break
            points[at] = last
        self.points = [*points, joined]

    def _walk(self, path: _Path, last: HeldMaximum, cutoff: float) -> Limit:
        """Steps along the path from ``last``, which is under the cut-off."""
        value_at, distance_to, end, reach, step, far = path
        if last.value == end:
            return Limit(end, "end")
        t, limit = distance_to(last.value), None
        end_exists, leaps, first_step = True, 0, min(step, reach)
        for _ in range(MAX_STEPS):
            step = min(step, reach - t if end_exists else 0.75 * (reach - t))
            ahead = reach if step == reach - t else t + step
            point = self._best(value_at(ahead), last)
            rise = self._root(point) - self._root(last)
            if math.isnan(rise):
                end_exists = end_exists and ahead != reach
                if limit is not None or step < CLOSE * max(t, first_step):
                    return limit or Limit(last.value, "wall", False)
                step /= 4
                continue
            # A long stride can land on another branch of the likelihood, so it is taken again, shorter.
            if rise > 3 * STRIDE and limit is None and leaps < 12:
                step, leaps = step * max(STRIDE / rise, 0.01), leaps + 1
                continue
            self.points.append(point)
            if limit is None and self._root(point) >= cutoff:
                limit = self._crossing(value_at, (t, last), (ahead, point), cutoff)
            if limit is not None and (self._root(point) >= cutoff + OVERRUN or rise < STRIDE / 10):
                return limit
            if ahead >= reach * (1 - CLOSE) or (ahead > far and reach == math.inf):
                return limit or Limit(end, "end")
            t, last = ahead, point
            step *= STRIDE / max(abs(rise), STRIDE / 4)
        return limit or Limit(math.nan, "lost", False)

    def _crossing(
        self,
        value_at: Callable[[float], float],
        inside: tuple[float, HeldMaximum],
        outside: tuple[float, HeldMaximum],
        cutoff: float,
    ) -> Limit:
        known = dict([inside, outside])

        def excess(t: float) -> float:
            if t not in known:
                known[t] = self._best(value_at(t), inside[1])
            root = self._root(known[t])
            return cutoff if math.isnan(root) else root - cutoff

        tolerance = max(1e-7 * (outside[0] - inside[0]), math.ulp(0))
        t = optimize.brentq(excess, inside[0], outside[0], xtol=tolerance, disp=False)
        if abs(excess(t)) > 0.01:
            return Limit(value_at(t), "jump", False)
        self.points.append(known[t])
        return Limit(value_at(t), "crossing", known[t].converged)

    def _root(self, point: HeldMaximum) -> float:
        deviance = self.deviance(point)
        return 0.0 if deviance < 0 else math.sqrt(deviance)

    def _best(self, value: float, neighbour: HeldMaximum) -> HeldMaximum:
        """The point reached from its neighbour or, failing that, from the fit."""
        point = self._attempt(value, neighbour.start)
        if point.converged or neighbour is self.peak:
            return point
        again = self._attempt(value, None)
        better = math.isnan(point.objective) or again.objective > point.objective - 1e-8
        return again if better else point

    def _attempt(self, value: float, start: Any) -> HeldMaximum:
        try:
            objective, start, converged = self.maximise(value, start)
        except (ValueError, ArithmeticError):
            return HeldMaximum(value, math.nan, None, False)
        if not math.isfinite(objective):
            return HeldMaximum(value, math.nan, None, False)
        return HeldMaximum(value, float(objective), start, bool(converged))
