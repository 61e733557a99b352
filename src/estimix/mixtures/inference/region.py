"""The objective round a fit: where it is quadratic, its other maxima, and its profiles."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from estimix._core.fit.climb import Outcome
from estimix.aliases import Floats
from estimix.caching import cached_property
from estimix.mixtures.inference.coordinate import Coordinate
from estimix.mixtures.inference.profile import best_start, climb_holding
from estimix.mixtures.inference.random_effects_freedom import LocationInformation
from estimix.mixtures.inference.random_effects_profile import EffectCoordinate
from estimix.mixtures.inference.relabel import MatchedRows, renumbering
from estimix.mixtures.search.maxima import is_usable
from estimix.mixtures.search.objective import Surface
from estimix.mixtures.solution import Solution

# The objective counts as quadratic if, at z standard errors, the deviance is within this share of z^2.
# Then the limits are right to 4%, and the two tails' errors all but cancel.
CHECKED_REACH, QUADRATIC = 2.5, 0.08
# On large data one pass checks several parameters, as a departure in any of them shows in their sum.
ROWS_FOR_EACH_CHECKED, MOST_CHECKED = 10_000, 16

# From this many parameters up, a Hessian costs several gradients, so the fit's own is tried first.
WIDE, CHORD_STEPS, CHORD_GAIN = 20, 8, 2e-3
SAME_HEIGHT = 1e-3


class State(NamedTuple):
    """A theta, its deviance from the fit, and the direction in which the profile reached it."""

    theta: Floats
    deviance: float
    heading: Floats | None = None


class Region:
    """``inverse`` is the inverse of the information in theta. An instance serves one thread at a time."""

    def __init__(self, model: Any, solution: Solution, inverse: Floats) -> None:
        self.model, self.solution, self.inverse = model, solution, inverse
        self.surface = Surface(model.sample, model.layout, model.penalised)
        self.peak = State(solution.theta, 0.0)
        self._ties = np.bincount(model.layout.slots[model.layout.slots >= 0])
        self.height = solution.objective - model.sample.loglik_offset

    def deviance(self, objective: float) -> float:
        return max(2 * (self.height - objective), 0.0) if math.isfinite(objective) else math.inf

    def quadratic(self, slopes: Floats, scales: Floats) -> np.ndarray:
        """For each row of ``slopes``, whether the deviance along its ridge is what the information predicts.

        ``scales`` are the ratios of the parameters' variances to those that the information gives.
        """
        ridges = slopes @ self.inverse
        variances = (ridges * slopes).sum(axis=1)
        passed = variances > 0
        lengths = CHECKED_REACH * np.sqrt(scales / np.where(passed, variances, 1))

        def check(rows: np.ndarray) -> None:
            move, pull = np.zeros((2, slopes.shape[1]))
            for row in rows:  # each is turned to add to the others, as two on one ridge could cancel
                length = math.copysign(lengths[row], slopes[row] @ move)
                move += length * ridges[row]
                pull += length * slopes[row]
            predicted = pull @ move
            allowed = QUADRATIC * CHECKED_REACH**2 * scales[rows].min()
            if all(abs(self._deviance_at(side * move) - predicted) < allowed for side in (-1, 1)):
                return
            if len(rows) == 1:
                passed[rows] = False
            else:
                check(rows[: len(rows) // 2])
                check(rows[len(rows) // 2 :])

        size = min(max(self.model.sample.rows // ROWS_FOR_EACH_CHECKED, 1), MOST_CHECKED)
        rows = np.flatnonzero(passed)
        for first in range(0, len(rows), size):
            check(rows[first : first + size])
        return passed

    def is_straight(self, held: Coordinate, error: float) -> bool:
        """Whether a coordinate is as good as linear in theta, as far as ``quadratic`` looks."""
        theta, reach = self.peak.theta, CHECKED_REACH * error
        ridge = self.inverse @ held.slope(theta)
        move = (reach * ridge / (ridge @ held.slope(theta))).reshape(theta.shape)
        gaps = (held.of(theta + side * move) - held.of(theta) - side * reach for side in (-1, 1))
        return max(map(abs, gaps)) < QUADRATIC / 2 * reach

    def _deviance_at(self, move: Floats) -> float:
        theta = self.peak.theta + move.reshape(self.peak.theta.shape)
        return (
            math.inf
            if (theta[:, self.model.layout.bounded] < 0).any()
            else self.deviance(self.surface.value(theta))
        )

    def unpenalised_deviance(self, theta: Floats) -> float:
        """Twice the fall in the log-likelihood alone, or zero if that is higher than the fit's."""
        loglik = self.surface.likelihood.evaluate(theta.ravel(), 0)[0] + self.model.sample.loglik_offset
        return max(2 * (self.solution.marginal_loglik - loglik), 0.0) if math.isfinite(loglik) else math.inf

    def spike(self, theta: Floats) -> float:
        """The part of theta's deviance that REML would take back, if one group is far longer than most.

        That group's effects are all but known. The location can put them on the line of a singular
        covariance, which gains about the log of its rows whatever the truth.
        """
        if self._location_information is None:
            return 0.0
        information, at_peak = self._location_information
        there = information(theta)
        least = linalg.eigvalsh(there, at_peak)[0] if np.isfinite(there).all() else 1
        return -math.log(least) if 0 < least < 1 else 0.0

    @cached_property
    def _location_information(self) -> tuple[LocationInformation, Floats] | None:
        sample = self.model.sample
        if not (self.model.layout.effects and sample.is_long.any()):
            return None
        information = LocationInformation(sample, self.model.layout, self.solution.proportions)
        return information, information(self.peak.theta)

    def shrinkage(self) -> Floats:
        """How far theta would move without the penalty, by one Newton step."""
        plain = Surface(self.model.sample, self.model.layout, False)
        return self.inverse @ self._gradient(plain, self.peak.theta)[1]

    def _gradient(self, surface: Surface, theta: Floats) -> tuple[float, Floats]:
        """The objective and its gradient in theta, where tied entries share their parameter's slope."""
        objective, gradient = surface.objective.gradient(theta.ravel())
        return objective, np.append(gradient / self._ties, 0)[self.model.layout.slots.ravel()]

    def rivals(self, most_deviance: float) -> list[State]:
        """The search's lower maxima, numbered like the fit. One that is higher was set aside as spurious."""
        found = []
        for objective, theta in self.solution.rivals:
            deviance = 2 * (self.solution.objective - objective)
            if -SAME_HEIGHT < deviance < most_deviance:
                matrix = renumbering(self._order(theta), self.model.layout)
                found.append(State((matrix @ theta.ravel()).reshape(theta.shape), max(deviance, 0.0)))
        return found

    def is_renumbered(self, theta: Floats) -> bool:
        """Whether components have traded places, so that a parameter's name no longer means the same."""
        return self._order(theta).tolist() != list(range(len(theta)))

    def _order(self, theta: Floats) -> np.ndarray:
        if len(theta) == 1:
            return np.zeros(1, dtype=int)
        rows, at_peak = self._matched
        return rows.order(rows.membership(theta), at_peak)

    @cached_property
    def _matched(self) -> tuple[MatchedRows, Floats]:
        rows = MatchedRows(self.model.layout, self.model.sample)
        return rows, rows.membership(self.peak.theta)

    def maximise(self, held: Coordinate, value: float, neighbour: State) -> State:
        """The maximum with ``held`` at this value. Its deviance is NaN if no climb can go so far."""
        if isinstance(held, EffectCoordinate):
            ascent = held.maximise(self.model, value, neighbour.theta, exact=False)
            return State(ascent.theta if is_usable(ascent) else neighbour.theta, self.deviance(ascent.value))
        ridge = self.inverse @ held.slope(self.peak.theta)
        directions = [ridge] if neighbour.heading is None else [ridge, neighbour.heading]
        theta = best_start(self.surface, held, value, neighbour.theta, directions)
        objective = math.nan
        if self.model.layout.free >= WIDE:
            theta, objective = self._chord_steps(held, theta, ridge)
        if math.isnan(objective):
            ascent = climb_holding(self.model, held, theta, exact=False)
            objective = ascent.value
            if ascent.outcome == Outcome.RUNAWAY and ascent.culprit == held.at:
                return State(theta, math.nan)
            if ascent.outcome not in (Outcome.RUNAWAY, Outcome.COLLAPSED, Outcome.NOT_FINITE):
                theta = ascent.theta  # from the other ends, the next climb would give up at once
        moved = value - held.of(neighbour.theta)
        heading = (theta - neighbour.theta).ravel() / moved if moved else None
        return State(theta, self.deviance(objective), heading)

    def _chord_steps(self, held: Coordinate, theta: Floats, ridge: Floats) -> tuple[Floats, float]:
        """Newton's method with the fit's Hessian. The objective is NaN unless it settles."""
        slope = held.slope(theta)
        variance, best, last = slope @ ridge, theta, -math.inf
        if held.curved or not variance > 0:
            return theta, math.nan
        for _ in range(CHORD_STEPS):
            objective, gradient = self._gradient(self.surface, theta)
            at_floor = self.model.layout.bounded & (theta <= 0)
            leaving = (gradient[at_floor.ravel()] > 0).any()
            if not objective > last or leaving or (theta[at_floor] < 0).any():
                break
            step = self.inverse @ gradient - ridge * (ridge @ gradient / variance)
            if (gain := step @ gradient / 2) < CHORD_GAIN:
                return theta, objective + float(gain)
            best, last, theta = theta, objective, theta + step.reshape(theta.shape)
        return best, math.nan
