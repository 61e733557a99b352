"""Slope and curvature along one direction, at a step that the function itself vouches for.

Five values on a line fix a quartic. Its cubic and quartic terms show both a step that is too long
(the function bends) and one that is too short (noise), so no guess at units is needed.
"""

import math
from typing import NamedTuple, TypeVar

import numpy as np

from estimix.aliases import Floats
from estimix.inputs.parameters import Bounds
from estimix.optimize.objective import EPS, Scalar, rounding

# The inner points lie at this fraction of the step. It is exact in binary, and not 1/2, at which
# values rounded to a few units in the last place often fit a parabola by chance.
INNER = 27 / 64
FIRST_STEP = 1e-3
REGULAR_MISFIT = 0.05
_TARGET_MISFIT = 3e-3

_Numbers = TypeVar("_Numbers", float, Floats)


class Line(NamedTuple):
    """f(x + t step) - f(x) = slope t + curvature t^2 / 2 + cubic t^3 + quartic t^4 / 2."""

    step: Floats
    ahead: float  # the rise at t = 1
    behind: float  # the rise at t = -1
    slope: float
    curvature: float
    cubic: float
    quartic: float
    noise: float
    signal: float  # the parabola's height
    bend: float  # the cubic and quartic terms, relative to it
    blur: float  # the noise, relative to it

    def rise(self, t: float) -> float:
        return self.slope * t + self.cubic * t**3 + (self.curvature * t**2 + self.quartic * t**4) / 2

    @property
    def misfit(self) -> float:
        """How far the five values are from a parabola, relative to its height."""
        return self.bend + self.blur

    @property
    def error(self) -> float:
        """Relative error of the slope and curvature, from which the bend's first order is gone."""
        if not self.bend < REGULAR_MISFIT:
            return self.bend * self.bend + self.blur if self.bend < math.inf else math.inf
        return abs(self.cubic / self.signal) ** 2.5 + (self.quartic / self.signal) ** 2 + self.blur

    @property
    def parabolic(self) -> bool:
        """Whether the line is a parabola, as far as rounding can tell."""
        return self.regular and self.bend < 1e-7 + 4 * self.blur

    @property
    def regular(self) -> bool:
        return self.bend + self.blur < REGULAR_MISFIT


def first_steps(x: Floats) -> Floats:
    """A first guess at the difference step on each axis."""
    # A tiny value is often a rounded zero, and a step too long shows itself more surely than one too short.
    return FIRST_STEP * np.where(np.abs(x) < 1e-11, 1.0, np.abs(x))


def exact_step(x: _Numbers, step: _Numbers) -> _Numbers:
    """``step`` rounded so that adding it, or its INNER fraction, to ``x`` loses nothing."""
    return ((x + step / 64.0) - x) * 64.0


def room(x: Floats, steps: Floats, bounds: Bounds) -> Floats:
    """The largest multiple of each row of ``steps`` that stays in bounds on both sides of ``x``."""
    gap = np.minimum(x - bounds.lower, bounds.upper - x)
    return np.where(steps == 0, np.inf, gap / np.abs(steps)).min(axis=1)


def extrapolate(outer: _Numbers, inner: _Numbers) -> _Numbers:
    """Richardson's limit of an estimate with an error in step^2, made at the step and at INNER of it."""
    return (inner - INNER**2 * outer) / (1 - INNER**2)


def sample(fn: Scalar, x: Floats, value: float, step: Floats) -> Line:
    """The line through ``x`` at exactly this step."""
    step = exact_step(x, step)
    ahead = fn(x + step) - value
    behind = fn(x - step) - value if ahead < math.inf else math.inf
    if behind < math.inf:
        inner = INNER * step
        near_ahead, near_behind = fn(x + inner) - value, fn(x - inner) - value
        odd, even = (ahead - behind) / 2, ahead + behind
        slope = extrapolate(odd, (near_ahead - near_behind) / (2 * INNER))
        curvature = extrapolate(even, (near_ahead + near_behind) / INNER**2)
        if math.isfinite(slope + curvature):
            noise = rounding(abs(value) + abs(ahead) + abs(behind))
            # A straight line has no curvature to resolve, so a little of the slope counts.
            signal = abs(curvature) + 1e-7 * abs(slope) + 1e-300
            cubic, quartic = odd - slope, even - curvature
            bend, blur = (abs(cubic) + abs(quartic)) / signal, (noise + 1e-300) / signal
            return Line(step, ahead, behind, slope, curvature, cubic, quartic, noise, signal, bend, blur)
    return Line(step, ahead, behind, 0.0, 0.0, math.inf, math.inf, 0.0, 1e-300, math.inf, 1.0)


def probe(
    fn: Scalar,
    x: Floats,
    value: float,
    step: Floats,
    longest: float = math.inf,
    blur: float = 1e-6,
) -> Line:
    """The best line along ``step``, which may be shortened, or lengthened up to ``longest`` times.

    ``blur`` is the share of the curvature that rounding may take before a longer step is sought.
    """
    first = min(1.0, longest)
    best = start = sample(fn, x, value, step if first == 1 else first * step)
    if best.bend <= _TARGET_MISFIT and best.blur <= blur:
        return best

    line, length = start, first
    for _ in range(24):
        if line.bend <= max(_TARGET_MISFIT, 4 * line.blur):
            break
        balanced = (line.blur / line.bend) ** (1 / 3)
        length *= min(0.5, max(0.3 * _TARGET_MISFIT / line.bend, balanced, 1 / 64))
        if not (np.abs(length * step) > 256 * EPS * np.abs(x)).any():
            break
        line = sample(fn, x, value, length * step)
        if line.error < best.error:
            best = line
        elif best.regular:
            break
    if best is not start and best.regular:
        return best

    line, length = start, first
    for _ in range(14):
        if length >= longest or line.bend == math.inf or (line.bend <= _TARGET_MISFIT and line.blur <= blur):
            break
        if line.regular:
            # Far enough to clear the rounding, but not past where the bend would cost as much.
            bend = max(line.bend - 4 * line.blur, 1e-12)
            growth = min(math.sqrt(4 * line.blur / blur), (line.blur / bend**2) ** 0.25)
            growth = min(max(growth, 3.0), 64.0)
        else:
            growth = 8.0 if line.blur < 1 else 64.0
        length = min(length * growth, longest)
        line = sample(fn, x, value, length * step)
        if line.error < best.error:
            best = line
        elif best.regular:
            break
    if best.regular or best.error < start.error / 100 or start.bend == math.inf:
        return best
    return start  # no step is good, so do not let the length wander from call to call
