"""Estimates the effects' variances and covariance, by turns with climbs in theta."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dposv, dpotrf, dtrtri

from estimix._core.fit.climb import Ascent, Outcome
from estimix.aliases import Floats
from estimix.mixtures.levels.averaged import EXACT_GAIN, AveragedLikelihood
from estimix.mixtures.levels.effects import Run
from estimix.mixtures.levels.integrated import Integral

SETTLED = 1e-9  # the gain that another round promises, for every thousand effects or fewer
LEFT_OVER = 1e-4  # the most gain that a maximum may leave in the effects' means
LEAST_VARIANCE = 1e-8  # stands for zero, as a share of the variance of an average level's estimate
MOST_ROUNDS, ROUGH_ROUNDS = 150, 20
MOST_EVALUATIONS = 800  # from one start, over all its climbs; most fits take 30, and a hard mixture 300
CLIMB_STEPS, MOST_LAPSES = 25, 6  # a lapse is a round whose climb finds no maximum in so many steps
# In a mixture, a few effects with two modes may never come to rest. If PATIENCE rounds cut the gain by less
# than SLOW, it is enough that theta and the variances have stayed within a twentieth of a standard error.
PATIENCE, SLOW, STEADY = 6, 10, 0.05**2 / 2
CLIMB_SHARE = 1e-3  # of the last round's gain, which a climb may leave
# After CALM_ROUNDS, an entry is damped if it undoes SWING of its last change, by a NOTICEABLE part of itself.
CALM_ROUNDS, SWING, NOTICEABLE = 8, 0.6, 0.02
MEMORY = 6  # rounds that an extrapolation uses
LINEAR_GAIN = 0.02  # for each effect; rounds that gain more are too far out to extrapolate from
REFINE_ROUNDS = 7  # the integral's accuracy is checked after every so many, and at the end
LEAST_INFORMATION = 1.0  # on a log variance, for Newton's method: with less, the variance may be zero
NODE_WEIGHT = 1e-3  # what a change in the nodes' spread counts for, as an accurate rule hardly feels it


class Settler:
    """Keeps the effects of one `AveragedLikelihood` in step with its climbs.

    ``is_free`` says that they hold no more of theta than the layout does.
    """

    def __init__(self, averaged: AveragedLikelihood, is_free: bool) -> None:
        self.averaged, self.is_free = averaged, is_free
        self.steady: Floats | None = None  # the theta at which restless effects were left as they were

    def restart(self, theta: Floats) -> None:
        self.averaged.restart(theta)
        self.steady = None

    def most_steps(self, is_new: bool) -> int:
        """For each climb of the next run."""
        return CLIMB_STEPS if is_new or self.averaged.evaluations <= MOST_EVALUATIONS else 1

    def run(
        self, climb: Callable[[Floats, float], Ascent], theta: Floats, tolerance: float, exact: bool
    ) -> Ascent:
        """``climb`` goes from a theta until it would gain under so much, which at last is ``tolerance``."""
        averaged, size, mixer = self.averaged, self.averaged.pattern.size, _Mixer()
        goal = max(SETTLED * max(size / 1000, 1), 0 if exact else tolerance)
        gain, lapses = goal if averaged.peaks else float(size), 0
        path: list[tuple[Floats, Floats, float]] = []
        for turn in range(1, 1 + (MOST_ROUNDS if exact else ROUGH_ROUNDS)):
            is_last = gain < 1000 * goal or self.steady is not None
            rough = tolerance * (1 if exact else 0.1) if is_last else max(CLIMB_SHARE * gain, tolerance / 10)
            averaged.tolerance = max(rough, EXACT_GAIN)
            ascent = climb(theta, rough)
            theta = ascent.theta
            if averaged.evaluations > MOST_EVALUATIONS:
                ascent.outcome = Outcome.UNFINISHED
                return ascent
            lapses += ascent.outcome != Outcome.CONVERGED
            if (
                ascent.outcome in (Outcome.COLLAPSED, Outcome.NOT_FINITE, Outcome.RUNAWAY)
                or lapses > MOST_LAPSES
            ):
                return ascent
            is_peak = averaged.peaks[-1].gain < max(1e3 * averaged.tolerance, LEFT_OVER)
            is_steady = self.steady is not None and self._distance(ascent, self.steady) < 4 * STEADY
            state, count = (
                np.append(averaged.information, averaged.held.variances),
                len(averaged.held.variances),
            )
            averaged.ceded = _ceded(averaged, ascent)
            target, weights, floors = _target(averaged, theta)
            foreseen = self._newton_step(ascent)
            if foreseen is not None:
                target[-count:] = foreseen[0]
                weights[:-count] *= NODE_WEIGHT
            gain = float(np.sum(((target - state) * weights) ** 2)) / 4
            is_settled = is_peak and (is_steady or (gain < goal and is_last))
            is_due = (
                exact and ascent.outcome == Outcome.CONVERGED and (is_settled or turn % REFINE_ROUNDS == 0)
            )
            if is_due and averaged.refine(ascent):
                gain, path, mixer, self.steady = max(gain, 1000 * goal), [], _Mixer(), None
                continue
            if is_settled:
                return ascent
            self.steady = None
            if foreseen is not None:
                if gain >= goal:
                    averaged.hold(target[:-count], target[-count:])
                    theta, mixer = foreseen[1], _Mixer()
                continue
            path.append((theta, target[-count:], gain))
            if len(path) > PATIENCE and gain > path[-PATIENCE][2] / SLOW:
                moves = (
                    self._distance(ascent, other)
                    + np.sum(((own - state[-count:]) * weights[-count:]) ** 2) / 4
                    for other, own, _ in path[-PATIENCE:]
                )
                self.steady = theta if max(moves) < STEADY else None
            if gain >= goal and self.steady is None:
                state, wanted = mixer.next(state, target, weights, gain < LINEAR_GAIN * size), target[-count:]
                variances = np.where(wanted > floors, state[-count:].clip(wanted / 4, 4 * wanted), floors)
                averaged.hold(state[:-count], np.maximum(variances, floors))
        ascent = climb(theta, tolerance)
        if exact and ascent.outcome == Outcome.CONVERGED:
            ascent.outcome = Outcome.UNFINISHED
        return ascent

    def _newton_step(self, ascent: Ascent) -> tuple[Floats, Floats] | None:
        """The next variances and theta, if quadrature gives their information and no variance is near 0."""
        averaged, peak, theta = self.averaged, self.averaged.peaks[-1], ascent.theta
        if not (isinstance(peak, Integral) and self.is_free and ascent.outcome == Outcome.CONVERGED):
            return None
        layout, variances = averaged.layout, averaged.held.variances
        inside, crossed = layout.off_bounds(theta), peak.on_variances[:, : theta.size]
        spread, information = layout.spread[:, inside], ascent.information[inside][:, inside]
        _, moves, failed = dposv(information / averaged.sample.design_effect, (crossed @ spread).T)
        precision = peak.on_variances[:, theta.size :] - crossed @ spread @ moves
        if failed or not np.linalg.eigvalsh(precision)[0] > LEAST_INFORMATION:
            return None
        scores = peak.grid.variance_scores(variances) - crossed @ (theta.ravel() - peak.point.theta)
        scores -= averaged.ceded @ membership(averaged.runs) / 2
        step = np.linalg.solve(precision, scores)  # in the log precisions
        step /= max(np.abs(step).max(), 1)
        moved = theta - (spread @ moves @ step).reshape(theta.shape)
        return variances * np.exp(-step), theta if (moved[:, layout.bounded] < 0).any() else moved

    def _distance(self, ascent: Ascent, theta: Floats) -> float:
        """Half the squared number of standard errors."""
        spread = self.averaged.layout.spread
        gap = (theta - ascent.theta).ravel() @ spread / spread.sum(axis=0)
        return abs(float(gap @ ascent.information @ gap)) / 2


def membership(runs: tuple[Run, ...]) -> Floats:
    """Effects by variances: 1 where an effect has that variance."""
    numbers = np.repeat([run.variance for run in runs], [run.size for run in runs])
    return (numbers[:, None] == np.arange(runs[-1].variance + 1)).astype(float)


def overlaps(covariance: Any, precisions: Floats) -> Any:
    """Off the diagonal, E times its transpose entry by entry, where E = covariance * precisions."""
    rows = np.repeat(np.arange(len(precisions)), np.diff(covariance.indptr))
    columns = covariance.indices
    values = covariance.data**2 * precisions[rows] * precisions[columns] * (rows != columns)
    return sparse.csr_array((values, columns, covariance.indptr), covariance.shape)


def _ceded(averaged: AveragedLikelihood, ascent: Ascent) -> Floats:
    """Each effect's precision times the variance that it has from the errors of theta's curves.

    A curve, or a small ``re``, can stand for part of the effects. Were it taken as known, that part would be
    missing from their variance.
    """
    layout, ridge = averaged.layout, averaged.sample.ridge
    if ridge is None or ascent.outcome != Outcome.CONVERGED:
        return averaged.ceded
    is_penalised, inside = ridge.ravel() @ layout.spread > 0, layout.off_bounds(ascent.theta)
    order = np.concatenate([np.flatnonzero(inside & each) for each in (~is_penalised, is_penalised)])
    lower, failed = dpotrf(ascent.information[np.ix_(order, order)], lower=True)
    if failed:
        return averaged.ceded
    roots = layout.spread[:, order] @ dtrtri(lower, lower=True)[0][np.sum(inside & ~is_penalised) :].T
    moves = averaged.peaks[-1].follow @ roots
    return averaged.sample.design_effect * averaged.precisions * np.einsum("ij,ij->i", moves, moves)


def _target(averaged: AveragedLikelihood, theta: Floats) -> tuple[Floats, Floats, Floats]:
    """The next information and variances, what a change in each counts for, and the least variances.

    The variances take a step of Fisher scoring.
    """
    pattern, precisions, variances = averaged.pattern, averaged.precisions, averaged.held.variances
    peak, owned = averaged.peaks[-1], membership(averaged.runs)
    information = peak.point.secant
    covariance = averaged.eliminate(information, precisions).covariance()
    edfs, counts = 1 - precisions * covariance.diagonal(), owned.sum(axis=0)
    score = (precisions * peak.means_at(theta.ravel()) ** 2 + averaged.ceded - edfs) @ owned
    fisher = np.diag(edfs**2 @ owned + 1e-300) + owned.T @ (overlaps(covariance, precisions) @ owned)
    typical = np.maximum(np.abs(information[: pattern.size]) @ owned / counts, 1e-6)
    floors, roots = LEAST_VARIANCE / typical, np.sqrt(fisher.diagonal())
    free, step = (variances > 2 * floors) | (score > 0), np.zeros(len(score))
    scaled = (fisher / np.outer(roots, roots))[free][:, free] + 1e-6 * np.eye(free.sum())
    step[free] = np.linalg.solve(scaled, (score / roots)[free]) / roots[free]
    # A variance drops to zero only from where it hardly matters.
    least = np.where(variances * typical < 0.01, floors, variances / 10)
    wanted = np.where(free, variances * (1 + step), floors).clip(
        least, np.maximum(30 * variances, 1 / typical)
    )
    sizes = 1 / np.sqrt(np.abs(information[: pattern.size]) + precisions)
    weights = np.append(sizes[pattern.rows] * sizes[pattern.columns], roots / variances)
    return np.append(information, wanted), weights, floors


class _Mixer:
    """Anderson's extrapolation of a fixed-point iteration."""

    def __init__(self) -> None:
        self.targets: list[Floats] = []
        self.residuals: list[Floats] = []
        self.last, self.rounds = math.inf, 0
        self.rates: Floats | float = 1.0
        self.previous: Floats | float = 0.0

    def next(self, state: Floats, target: Floats, weights: Floats, is_linear: bool) -> Floats:
        residual = target - state
        size = float(np.linalg.norm(residual * weights))
        # A single effect can swing to and fro, which no combination of whole rounds would cure.
        self.rounds += 1
        swings = (residual * self.previous < -SWING * self.previous**2) & (self.rounds > CALM_ROUNDS)
        swings &= np.abs(residual * weights) > NOTICEABLE
        self.previous, self.rates = residual, np.where(swings, self.rates / 2, self.rates)
        target = state + (residual := self.rates * residual)
        if not is_linear or size > (2 if self.rounds < CALM_ROUNDS else 1) * self.last:
            self.targets, self.residuals = [], []
        self.last, mixed = size, target
        if self.targets:
            changes = (residual - np.array(self.residuals)) * weights
            lengths = np.linalg.norm(changes, axis=1) + 1e-300
            changes /= lengths[:, None]
            products = changes @ changes.T + 1e-10 * np.eye(len(changes))
            shares = np.linalg.solve(products, changes @ (residual * weights)) / lengths
            mixed = (1 - shares.sum()) * target + shares @ np.array(self.targets)
        self.targets, self.residuals = (
            [*self.targets, target][-MEMORY:],
            [*self.residuals, residual][-MEMORY:],
        )
        return mixed
