"""A fit's default intervals and p-values: from the profile likelihood, or Wald's where that is quadratic.

Both are read off the root of the deviance, so a p-value is small just when the interval leaves out zero.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from estimix.aliases import Floats
from estimix.mixtures.inference.absence import absence_deviances
from estimix.mixtures.inference.coordinate import Coordinate
from estimix.mixtures.inference.profile import coordinate
from estimix.mixtures.inference.random_effects_freedom import effect_freedom
from estimix.mixtures.inference.region import CHECKED_REACH, QUADRATIC, Region, State
from estimix.mixtures.inference.small_sample import SmallSample, resting_on_levels, scale_bias, small_sample
from estimix.mixtures.solution import Solution
from estimix.results.calibration import Calibration
from estimix.results.profile_limits import CLOSE, SignedRoot, walk_to_limit

SURVEYED_LEVEL = 0.95
RIVAL_ROOT = 4.0  # a maximum or a ridge further down than this lies outside any usual interval
OFF_RIDGE = 0.5  # in standard errors; a parameter that a shape's profile takes this far off is profiled too
HOPELESS_ROOT = 25  # a p-value whose root deviance is past this is tiny, and not worth a long climb
SHRUNK = 0.1  # in standard errors; the penalty's bias is allowed for only above this
FAR_FROM_FLOOR = 4  # in standard errors; a lower limit this far up leaves no doubt of a variance
MOST_RESTARTS = 2  # for each limit
WORTH_A_RESTART = 0.8  # of the way to the limit found, which another point must promise to reach


@dataclass
class _Parameter:
    """``estimate``, ``error`` and ``bias`` are on the coordinate's scale. ``scale`` divides the deviance.

    Attributes
    ----------
    absence : float
        The root deviance of a model in which the parameter has no meaning.
    bias : float
        That of maximum likelihood on few rows. The limit on the other side moves out by as much.
    shrunk : bool
        Whether the penalty biases it too.
    points : list
        Those of its profile; none if Wald's interval serves.
    rivals, witnesses : sequences
        Other maxima, and points on the shapes' profiles. A limit may lie beyond either.
    """

    held: Coordinate
    small: SmallSample
    estimate: float
    error: float
    scale: float
    absence: float
    bias: float
    shrunk: bool = False
    points: list[SignedRoot] = field(default_factory=list)
    rivals: Sequence[State] = ()
    witnesses: Sequence[State] = ()
    limits: tuple[float, float] = (math.nan, math.nan)
    root_at_zero: float = math.nan

    @property
    def null(self) -> float | None:
        """The value to test, which a limit must reach if it is to take in zero once it is moved."""
        zero = self.held.zero
        if zero is None or (zero - self.estimate) * self.bias >= 0:
            return zero
        return self.estimate if abs(zero - self.estimate) < abs(self.bias) else zero + self.bias

    def point(self, state: State) -> SignedRoot:
        return SignedRoot(self.held.of(state.theta), math.sqrt(state.deviance / self.scale), state)

    def reach(self, point: SignedRoot, side: float, cutoff: float, error: float) -> float:
        """How far from the estimate the interval goes, if the profile is a parabola round this point."""
        if not point.root < cutoff + CLOSE:
            return -math.inf
        spare = math.sqrt(max(cutoff**2 - point.root**2, 0))
        return side * (point.value - self.estimate) + spare * error


class LikelihoodIntervals:
    """Surveys every parameter once, at the usual level and at zero. Other levels start from what it found.

    ``inverse`` is the inverse information in theta. If the fit's covariance is another, each deviance is
    scaled to agree with it. ``calibration`` allows for a sandwich that rests on few rows or clusters.
    """

    def __init__(self, model: Any, solution: Solution, inverse: Floats, calibration: Calibration) -> None:
        self._ingredients = model, solution, inverse
        self._second: tuple[LikelihoodIntervals, np.ndarray] | None = None
        region, layout, theta = Region(model, solution, inverse), model.layout, solution.theta
        held = [coordinate(at, layout, model.sample) for at in layout.positions.tolist()]
        slopes = np.array([each.slope(theta) for each in held])
        errors, scales = _errors_and_scales(slopes, solution.covariance, inverse, model.sample.total)
        freedom = effect_freedom(model, solution, inverse)
        bias = scale_bias(model, solution) if freedom is None else freedom.bias
        smalls = [
            small_sample(model, solution, df, each.at, freedom)
            for each, df in zip(held, calibration.df.tolist(), strict=True)
        ]
        smalls = resting_on_levels(smalls, slopes, model, solution, inverse)
        # Both allow for the rows that the fit uses up, so only the larger allowance is made.
        wider = np.maximum(calibration.scale * np.sqrt([each.spare / each.rows for each in smalls]), 1)
        errors, scales = errors * wider, scales * wider**2
        absence = np.sqrt(absence_deviances(region).ravel()[layout.positions] / scales)
        figures = np.column_stack([errors, scales, absence, slopes @ bias.ravel()])
        self._parameters = [
            _Parameter(each, small, each.of(theta), *row)
            for each, small, row in zip(held, smalls, figures.tolist(), strict=True)
        ]
        self._survey_all(region, slopes, scales)

    def take_in(self, other: "LikelihoodIntervals", chosen: np.ndarray) -> None:
        """Widens the ``chosen`` parameters' intervals to hold another fit's."""
        self._second = other, chosen

    @property
    def profiled(self) -> list[bool]:
        return [bool(parameter.points) for parameter in self._parameters]

    @property
    def undetermined(self) -> list[bool]:
        """Coefficients of a rare column, in a component that may have none of its rows."""
        return [each.absence < each.small.cutoff(SURVEYED_LEVEL) for each in self._parameters]

    def limits(self, level: float) -> Floats:
        region = Region(*self._ingredients) if level != SURVEYED_LEVEL else None
        rows = []
        for each in self._parameters:
            cutoff, limits = each.small.cutoff(level), each.limits
            if each.absence < cutoff:
                limits = -math.inf, math.inf
            elif not each.points:
                reach = each.small.wald_multiple(level) * each.error
                limits = each.estimate - reach, each.estimate + reach
            elif region is not None:
                limits = _other_limit(region, each, -1, cutoff), _other_limit(region, each, 1, cutoff)
            moved = limits[0] - max(each.bias, 0), limits[1] - min(each.bias, 0)
            rows.append(sorted(map(each.held.to_user, moved)))
        found = np.array(rows)
        if self._second is not None:
            other, chosen = self._second
            both = np.hstack([found, other.limits(level)])[chosen]
            found[chosen] = np.column_stack([both.min(axis=1), both.max(axis=1)])
        return found

    def branches(self, row: int, cutoff: float) -> list[tuple[float, Floats]]:
        """The parameter's value, and theta, at the points on which its limits at this cut-off rest."""
        each, region = self._parameters[row], Region(*self._ingredients)
        if not each.points:
            return []
        points = [point for point in (*each.points, *map(each.point, each.rivals)) if point.root < cutoff]
        points += [_limit(region, each, side, cutoff)[1] for side in (-1, 1)]
        return [(each.held.to_user(point.value), point.state.theta) for point in points]

    def pvalues(self) -> Floats:
        found = np.array([_pvalue(parameter) for parameter in self._parameters])
        if self._second is None:
            return found
        # The two intervals may lie on either side of zero, and then what spans them holds it at every level.
        other, chosen = self._second
        is_between = self._sides() * other._sides() < 0
        return np.where(chosen, np.where(is_between, 1, np.maximum(found, other.pvalues())), found)

    def _sides(self) -> Floats:
        return np.array(
            [0 if (zero := each.held.zero) is None else each.estimate - zero for each in self._parameters]
        )

    def _survey_all(self, region: Region, slopes: Floats, scales: Floats) -> None:
        """Shapes go first. Their profiles show the bends and boundaries that the information cannot see."""
        layout = region.model.layout
        quadratic = region.quadratic(slopes, scales)
        rivals = region.rivals(RIVAL_ROOT**2 * scales.max())
        parts = list(map(layout.part_of, layout.names))
        is_shape = np.array([part.link.bounded or part.label == "skew" for part in parts])
        errors = np.array([each.error for each in self._parameters])
        witnesses: list[State] = []
        for row in _shrunk_rows(region, slopes, errors):
            self._parameters[row].shrunk, quadratic[row] = True, False
        for row in np.argsort(~is_shape, kind="stable").tolist():
            parameter = self._parameters[row]
            if quadratic[row] and parts[row].effects:
                quadratic[row] = region.is_straight(parameter.held, parameter.error)
            reaches = [
                parameter.reach(parameter.point(rival), side, CHECKED_REACH, parameter.error)
                for rival in rivals
                for side in (-1, 1)
            ]
            if quadratic[row] and max(reaches, default=0) < CHECKED_REACH * (1 + QUADRATIC) * parameter.error:
                continue
            parameter.rivals, parameter.witnesses = rivals, tuple(witnesses)
            _survey(region, parameter, mirrored=layout.slanted and parts[row].label == "skew")
            if is_shape[row]:
                ridge = slopes @ (region.inverse @ slopes[row])
                ridge /= ridge[row] or 1
                cutoff = parameter.small.cutoff(SURVEYED_LEVEL)
                for point in parameter.points[1:]:
                    if point.root < cutoff + CLOSE:
                        moves = slopes @ (point.state.theta - region.peak.theta).ravel()
                        quadratic &= np.abs(moves - ridge * moves[row]) < OFF_RIDGE * errors
                        witnesses.append(State(point.state.theta, point.state.deviance))


def _errors_and_scales(
    slopes: Floats, covariance: Floats, inverse: Floats, rows: float
) -> tuple[Floats, Floats]:
    """A parameter on its boundary has no variance. It takes the others' scale, and an error by ``rows``."""
    variances, plain = (((slopes @ each) * slopes).sum(axis=1) for each in (covariance, inverse))
    known = (variances > 0) & (plain > 0)
    scales = np.full(len(slopes), np.median(variances[known] / plain[known]) if known.any() else 1.0)
    np.divide(variances, plain, out=scales, where=known)
    return np.sqrt(np.where(known, variances, scales / rows)), scales


def _shrunk_rows(region: Region, slopes: Floats, errors: Floats) -> list[int]:
    """Coefficients of a scale model that the penalty has moved.

    Its pull on them grows with the covariates' furthest values, even on rows of other components, so it is no
    evidence against a stronger effect.
    """
    model = region.model
    if not model.penalised or not model.layout.parts["scale"].varies:
        return []
    entries, span = model.layout.positions % model.layout.width, model.layout.span["scale"]
    moved = np.abs(slopes @ region.shrinkage()) > SHRUNK * errors
    return np.flatnonzero(moved & (span.start <= entries) & (entries < span.stop)).tolist()


def _maximise(
    region: Region, parameter: _Parameter, value: float, neighbour: SignedRoot, below: float
) -> SignedRoot:
    """A point under the root ``below`` counts only if its components are still the fit's."""
    state = region.maximise(parameter.held, value, neighbour.state)
    deviance = state.deviance
    if parameter.shrunk:
        deviance = min(deviance, region.unpenalised_deviance(state.theta))
    root = math.sqrt(max(deviance - region.spike(state.theta), 0) / parameter.scale)
    return SignedRoot(value, math.inf if root < below and region.is_renumbered(state.theta) else root, state)


def _limit(region: Region, parameter: _Parameter, side: int, cutoff: float) -> tuple[float, SignedRoot]:
    """Walks out from the furthest point known to be inside, then tries others that may reach further."""
    end = parameter.held.ceiling if side > 0 else parameter.held.floor

    def maximise(value: float, neighbour: SignedRoot) -> SignedRoot:
        return _maximise(region, parameter, value, neighbour, cutoff + CLOSE)

    def walk(start: SignedRoot) -> tuple[float, SignedRoot]:
        return walk_to_limit(maximise, start, end, parameter.error, cutoff)

    def distance(value: float) -> float:
        return side * (value - parameter.estimate)

    start = max((p for p in parameter.points if p.root < cutoff), key=lambda point: distance(point.value))
    others = [p for p in map(parameter.point, parameter.witnesses) if p.root < cutoff + CLOSE]
    others.sort(key=lambda point: distance(point.value))
    if others and distance(others[-1].value) > distance(start.value) + OFF_RIDGE * parameter.error:
        # Where this parameter and a shape trade off, the shape's limit is a good start for this one.
        witness = others.pop()
        point = maximise(witness.value, witness)
        if point.root < cutoff + CLOSE:
            start = point
    limit, last = walk(start)

    error = min(parameter.error, distance(limit) / cutoff)
    hopes = [(parameter.reach(point, side, cutoff, 0), point) for point in others]
    hopes += [(parameter.reach(p, side, cutoff, error), p) for p in map(parameter.point, parameter.rivals)]
    for reach, other in sorted(hopes, key=lambda hope: -hope[0])[:MOST_RESTARTS]:
        if limit != end and reach > WORTH_A_RESTART * distance(limit):
            point = maximise(max(limit, other.value, key=distance), other)
            if point.root < cutoff - CLOSE:
                limit, last = walk(point)
    if side < 0 and parameter.held.lost_at_floor > 1 and end < limit < FAR_FROM_FLOOR * parameter.error:
        # Stram and Lee's test: a zero variance also zeroes its covariances, which raises the cut-off.
        point, lost = maximise(end, last), parameter.held.lost_at_floor
        if special.chdtrc([lost - 1, lost], point.root**2).mean() > special.chdtrc(1, cutoff**2):
            return end, last
    return limit, last


def _other_limit(region: Region, parameter: _Parameter, side: int, cutoff: float) -> float:
    """Among several maxima, two walks may take different branches. What the survey found still stands."""
    limit, surveyed = side * _limit(region, parameter, side, cutoff)[0], side * parameter.limits[side > 0]
    limit = max(limit, surveyed) if cutoff > parameter.small.cutoff(SURVEYED_LEVEL) else min(limit, surveyed)
    if parameter.null is not None and parameter.root_at_zero < cutoff:
        limit = max(limit, side * parameter.null)
    return side * limit


def _survey(region: Region, parameter: _Parameter, mirrored: bool) -> None:
    """Finds the limits at the usual level, and the root at zero. Skew may have a ``mirrored`` second peak."""
    cutoff, zero, points = parameter.small.cutoff(SURVEYED_LEVEL), parameter.null, parameter.points
    points.append(SignedRoot(parameter.estimate, 0.0, region.peak))
    found = {side: _limit(region, parameter, side, cutoff) for side in (-1, 1)}
    points += [point for _, point in found.values()]
    if zero is not None:
        side = 1 if zero > parameter.estimate else -1
        if cutoff * abs(zero - parameter.estimate) < HOPELESS_ROOT * abs(found[side][0] - parameter.estimate):
            nearest = min(points, key=lambda point: abs(point.value - zero))
            tried = [_maximise(region, parameter, zero, nearest, math.inf)]
            rivals = [point for point in map(parameter.point, parameter.rivals) if point.root < tried[0].root]
            if rivals and tried[0].root > cutoff:
                rival = max(
                    rivals, key=lambda point: parameter.reach(point, side, RIVAL_ROOT, parameter.error)
                )
                tried.append(_maximise(region, parameter, zero, rival, math.inf))
            if mirrored and tried[0].root < RIVAL_ROOT:
                tried.append(_maximise(region, parameter, 2 * zero - parameter.estimate, tried[0], math.inf))
            points += [point for point in tried if point.root < math.inf]
            if any(point.root < cutoff and side * (point.value - found[side][0]) > 0 for point in tried):
                found[side] = _limit(region, parameter, side, cutoff)
                points.append(found[side][1])
        parameter.root_at_zero = _root_at_zero(parameter, zero, side, found[side][0], cutoff)
    parameter.limits = found[-1][0], found[1][0]


def _root_at_zero(parameter: _Parameter, zero: float, side: int, limit: float, cutoff: float) -> float:
    """The lowest root at or beyond zero. If there is no point at zero, a line through the limit gives it."""
    known = [*parameter.points, *map(parameter.point, [*parameter.rivals, *parameter.witnesses])]
    roots = [point.root for point in known if side * (point.value - zero) >= 0]
    line = cutoff * abs(zero - parameter.estimate) / max(abs(limit - parameter.estimate), 1e-300)
    root = min(roots) if any(point.value == zero for point in parameter.points) else min([line, *roots])
    # The limit is known only to a tolerance, within which the two must still agree.
    return root if (root < cutoff) == (line < cutoff) else line


def _pvalue(parameter: _Parameter) -> float:
    zero, small = parameter.null, parameter.small
    if zero is None:
        return math.nan
    if parameter.points:
        return small.pvalue(min(parameter.root_at_zero, parameter.absence))
    return max(
        small.wald_pvalue((parameter.estimate - zero) / parameter.error), small.pvalue(parameter.absence)
    )
