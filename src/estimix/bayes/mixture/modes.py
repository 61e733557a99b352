"""Finds the posterior's modes, and gives each a normal approximation and a mass."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from estimix._core.fit.climb import Outcome
from estimix.aliases import Floats
from estimix.bayes.mixture.conflict import is_conflicted, prior_led_starts
from estimix.bayes.mixture.coordinates import Space, climber_of, smallest_scale
from estimix.design.rank import triangular_factor
from estimix.mixtures.model.parameters import plain_theta
from estimix.mixtures.search.group_starts import rows_worth, seeder_for, thinner_for
from estimix.mixtures.search.objective import EM_STEPS, Surface
from estimix.mixtures.search.starts import single_starts
from estimix.mixtures.solution import Solution

MOST_MODES = 8
MOST_CANDIDATES = 10  # from each search
MOST_FLIPPED = 3
NEGLIGIBLE_MASS = 10.0  # in logs, with room for the error of a normal approximation
MOST_STEPS = 100
ENOUGH_GAIN = 1e-4
SMALLEST_FLIP, LARGEST_FLIP = 0.6, 1.5  # of asinh(skew): clear of the level ground round zero, and far out
PROBE, FAR_PROBE, LONGEST_SHIFT = 1.5, 4.5, 1.0  # standard deviations
LONG_TAIL_FALL = 8.0  # in logs, at the far probe, where a normal density has fallen by 10


class Mode(NamedTuple):
    """Near ``point`` the posterior is about normal, with covariance ``factor @ factor.T``."""

    point: Floats
    height: float
    factor: Floats

    @property
    def log_mass(self) -> float:
        return self.height + float(np.log(self.factor.diagonal()).sum())


def find_modes(
    space: Space, best: Solution, starts: Sequence[Floats], rng: np.random.Generator
) -> list[Mode]:
    """Climbs from the likelihood's maxima, the user's ``starts`` and, in a conflict, the prior.

    The heaviest mode comes first. Components are numbered as in ``best``.
    """
    margin = NEGLIGIBLE_MASS + space.size
    thetas = [best.theta, *(theta for value, theta in best.rivals if value > best.objective - margin)]
    points = [*map(space.point, thetas), *_scattered_maxima(space, rng), *starts]
    if is_conflicted(space, best.theta):
        points += prior_led_starts(space, best.theta, rng)
    found = _Modes(space)
    for point in points:
        found.climb_from(space.matched(point, best.theta))
    for mode in found.heaviest()[:MOST_FLIPPED]:
        for point in _flipped(space, mode.point):
            found.climb_from(point)
    if not found.modes:  # every climb collapsed, so start from least squares
        found.climb_from(space.point(plain_theta(space.layout, space.sample)), steps=0)
    if not found.modes:
        raise ValueError("The posterior density is not finite at any start. Look for extreme values.")
    return found.heaviest()


def approximate_mean(space: Space, mode: Mode) -> Floats:
    """The mean to first order in the third derivatives, or the mode itself if they are too large for that.

    In whitened coordinates the mean lies at half the sum over the axes of the gradient's second derivative.
    """
    probes = (mode.point + side * axis for axis in mode.factor.T for side in (PROBE, -PROBE))
    shift = sum(map(space.density.gradient, probes)) @ mode.factor / (2 * PROBE**2)
    return mode.point + mode.factor @ shift if shift @ shift < LONGEST_SHIFT**2 else mode.point


def has_long_tail(space: Space, mode: Mode) -> bool:
    """Whether some coordinate's profile is far above the normal approximation's, far from the mode.

    As where a likelihood levels off, or a scale has few rows. A short warm-up may never visit such a tail.
    """
    covariance = mode.factor @ mode.factor.T
    for at, column in enumerate(covariance):
        direction = column / np.sqrt(column[at])
        for side in (FAR_PROBE, -FAR_PROBE):
            point = mode.point + side * direction
            gradient = space.density.gradient(point)
            # One Newton step in the other coordinates follows a ridge that bends.
            ridge = point + covariance @ gradient - direction * (direction @ gradient)
            if max(map(space.density.value, (point, ridge))) > mode.height - LONG_TAIL_FALL:
                return True
    return False


def is_collapsed(space: Space, point: Floats) -> bool:
    """Whether a component's scale is down at the response's rounding error, as it can be on tied values."""
    if not (smallest := smallest_scale(space.sample)) or not space.sample.means["scale"].any():
        return False
    levels = space.sample.log_variances(space.thetas(point[None])[0], space.layout)
    return bool(levels.min() < 2 * math.log(smallest))


class _Modes:
    """The distinct modes so far."""

    def __init__(self, space: Space) -> None:
        self.space, self._climber = space, climber_of(space.sample, space.density.objective)
        self.modes: list[Mode] = []

    def heaviest(self) -> list[Mode]:
        modes = sorted(self.modes, key=lambda mode: -mode.log_mass)[:MOST_MODES]
        return [mode for mode in modes if mode.log_mass >= modes[0].log_mass - NEGLIGIBLE_MASS]

    def climb_from(self, point: Floats, steps: int = MOST_STEPS) -> None:
        """Any end but a collapse will do, since the warm-up corrects a chart that is off the top."""
        space = self.space
        if not self._is_new(point, space.density.value(point)):
            return
        ascent = self._climber.climb(space.density.thetas(point[None])[0], 0, steps, ENOUGH_GAIN)
        if ascent.outcome in (Outcome.COLLAPSED, Outcome.NOT_FINITE):
            return
        point = space.point(ascent.theta.reshape(space.layout.slots.shape))
        if not self._is_new(point, height := space.density.value(point)):
            return
        if not np.isfinite(information := space.information(point)).all():
            return
        mode = Mode(point, height, _probed(space, point, height, _axes(information)))
        if math.isfinite(mode.log_mass) and not is_collapsed(space, point):
            self.modes.append(mode)

    def _is_new(self, point: Floats, height: float) -> bool:
        return height > -math.inf and not any(self._is_near(mode, point, height) for mode in self.modes)

    def _is_near(self, mode: Mode, point: Floats, height: float) -> bool:
        if abs(height - mode.height) > 0.05:
            return False
        gaps, widths = np.diff(self.space.unlabelled(np.array([point, mode.point])), axis=0), mode.factor
        return bool(np.abs(gaps).max() < 0.5 * np.hypot.reduce(widths, axis=1).max())


def _axes(information: Floats) -> Floats:
    """Columns that span one standard deviation along each principal axis."""
    units = np.sqrt(np.abs(information.diagonal()) + 1e-8)
    curvatures, directions = np.linalg.eigh(information / np.outer(units, units))
    return directions / np.sqrt(np.maximum(np.abs(curvatures), 1e-13)) / units[:, None]


def _probed(space: Space, point: Floats, height: float, axes: Floats) -> Floats:
    """A triangular factor of the axes, each cut to where the density really falls: a top may be flat."""
    axes = axes.copy()
    for axis in axes.T:
        for _ in range(20):
            fall = height - max(space.density.value(point + side * axis) for side in (PROBE, -PROBE))
            if fall < PROBE**2:
                break
            axis *= max(0.4, PROBE / math.sqrt(2 * fall))
    return triangular_factor([axes.T]).T


def _scattered_maxima(space: Space, rng: np.random.Generator) -> list[Floats]:
    """More maxima, without skew. The likelihood's own search merges those of equal height, as mirrors are."""
    layout, sample = space.layout, space.sample
    count = 20 * min(layout.k, 10) if layout.k > 1 else single_starts(layout)
    if count == 1:
        return []
    thinner, size = thinner_for(sample, rng), rows_worth(sample, max(1000, 30 * layout.free))
    margin = NEGLIGIBLE_MASS + space.size
    if sample.rows > 2 * size:
        sample, margin = thinner.subsamples([size], layout.k)[0], margin + math.sqrt(size)
    surface = Surface(sample, layout, True, symmetric=True)
    ascents = [
        surface.climb(theta, em_steps=EM_STEPS) for theta in seeder_for(thinner, layout, rng).starts(count)
    ]
    ascents = [each for each in ascents if each.outcome not in (Outcome.COLLAPSED, Outcome.NOT_FINITE)]
    ascents.sort(key=lambda ascent: -ascent.value)
    points: list[Floats] = []
    seen: list[Floats] = []
    for ascent in ascents:
        signature = np.append(np.sort(ascent.theta[:, layout.span["location"]], axis=0), ascent.value)
        if ascent.value > ascents[0].value - margin and all(
            abs(signature - old).max() > 0.02 for old in seen
        ):
            seen.append(signature)
            points.append(space.point(ascent.theta))
            if layout.slanted:
                points[-1][layout.slots[:, layout.span["skew"]]] = SMALLEST_FLIP * sample.means["skew"]
    return points[:MOST_CANDIDATES]


def _flipped(space: Space, point: Floats) -> Iterator[Floats]:
    """The point with each skew's sign changed, and then all. Means and variances stay."""
    if not space.layout.slanted:
        return
    slots = np.unique(space.layout.slots[:, space.layout.span["skew"]], axis=0)
    for groups in [*slots[:, None], *[slots] * (len(slots) > 1)]:
        other = point.copy()
        for group in groups:
            size = math.hypot(*point[group])
            direction = point[group] / size if size else space.sample.means["skew"]
            other[group] = -min(max(size, SMALLEST_FLIP), LARGEST_FLIP) * direction
        yield other
