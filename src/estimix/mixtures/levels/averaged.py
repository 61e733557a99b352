"""The likelihood as a function of theta alone: averaged over the effects, and maximised in their means.

The effects' covariance is held, and settle.py updates it between climbs. See docs/mathematics.md.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.blas import daxpy

from estimix import memory
from estimix._core.fit.climb import Ascent
from estimix._core.fit.level_likelihood import GRADIENT_ORDER
from estimix._core.fit.likelihood import Likelihood
from estimix.aliases import Floats
from estimix.mixtures.levels.effects import NORMAL_FAMILIES, LevelEffects, precisions_of, runs_of
from estimix.mixtures.levels.elimination import Elimination
from estimix.mixtures.levels.open_rows import OpenRows
from estimix.mixtures.levels.pattern import Pattern
from estimix.mixtures.levels.rules import averaging_rule
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parts import Part
from estimix.mixtures.model.rows import Sample

FIRST_VARIANCE = 0.25  # of a log, of log odds, or of a location over sigma squared
LEAST_PIVOT = 0.1  # of an effect's prior precision, where its rows' likelihood curves upward
REACH = 1.0  # of an effect's first step, which then grows with its size
MOST_STEPS, MOST_HALVINGS = 30, 8
EXACT_GAIN = 1e-12
ROUNDING = 1e-13  # of the objective, for each row


def factorised(blocks: Floats) -> Floats:
    """Cholesky's factors, in place, of the lower triangles on the first two axes."""
    for c in range(len(blocks)):
        least = 1e-6 * np.abs(blocks[c, c]) + 1e-300
        for earlier in range(c):
            blocks[c:, c] -= blocks[c:, earlier] * blocks[c, earlier]
        blocks[c, c] = np.sqrt(np.maximum(blocks[c, c], least))
        blocks[c + 1 :, c] /= blocks[c, c]
    return blocks


@dataclass
class Evaluation:
    """The averaged likelihood at a theta and some means. Derivatives in these are over the design effect.

    ``sums`` are those of a pass, less the effects' penalty. ``information`` and ``secant`` are entries of the
    pattern: minus the second derivatives, and the same as the slopes at the nodes show them.
    """

    theta: Floats
    means: Floats
    sums: Floats
    gradient: Floats
    information: Floats
    secant: Floats
    cross: Floats


@dataclass
class Peak:
    """The maximum in the means, to within ``gain``, from the last ``point`` that was evaluated."""

    point: Evaluation
    sums: Floats
    means: Floats
    follow: Floats
    gain: float

    def means_at(self, theta: Floats) -> Floats:
        return self.means - self.follow @ (theta - self.point.theta)


class AveragedLikelihood:
    """Serves a `LevelLikelihood`. ``tolerance`` is the gain that a maximum in the means may leave.

    ``ceded`` is the degrees of freedom that each effect has given up to theta's penalised coefficients.
    """

    def __init__(
        self, likelihood: Likelihood, raw: Likelihood, sample: Sample, layout: Layout, parts: Sequence[Part]
    ) -> None:
        self.likelihood, self.sample, self.layout, held = likelihood, sample, layout, sample.level_effects
        runs = self.runs = runs_of(sample.level_terms, layout) if held is None else held.runs
        numbers = runs[-1].span.stop * (6 * likelihood.size + 30) + 3 * sample.rows * len(runs) * layout.k * 6
        memory.require(numbers, "These re() terms", "Use fewer terms or components.")
        self.rows = OpenRows(likelihood, raw, sample, layout, parts, runs)
        self.codes = [run.term_in(self.rows.rows.level_terms).first for run in runs]
        self.pattern, self.tolerance = Pattern(runs, self.codes), EXACT_GAIN
        self.is_located = all(channel.part == 0 for channel in self.rows.channels)
        self.is_quadratic = (
            self.is_located
            and layout.k == 1
            and layout.family.name in NORMAL_FAMILIES
            and sample.mass is None
            and sample.bounds is None
            and sample.limits is None
        )
        self.nodes, self.weights = averaging_rule(len(self.rows.channels), self.is_quadratic)
        self.peaks: list[Peak] = []
        self.is_current, self.evaluations, self.ceded = False, 0, np.zeros(self.pattern.size)
        self.held: LevelEffects
        if held is None:
            self.restart()
        else:
            self._hold(held)

    def restart(self, theta: Floats | None = None) -> None:
        """Goes back to the first effects. A row's information is 1, or for a location theta's precision."""
        variances, means = np.full(self.runs[-1].variance + 1, np.nan), np.zeros(self.pattern.size)
        if (start := self.sample.level_start) is not None:
            for run in self.runs:
                alike = [other for other in start.runs if (other.part, other.label) == (run.part, run.label)]
                for other in [other for other in alike if other.loading == run.loading] or alike[:1]:
                    means[run.span] = start.means[other.span]
                    variances[run.variance] = start.variances[other.variance]
        precision, k, weights = 1.0, self.layout.k, self.rows.rows.row_weights
        if theta is not None and not self.layout.family.discrete:
            self.rows.shift(np.zeros(self.root.shape[1:]))
            sums = self.rows.open.run(theta.ravel(), GRADIENT_ORDER, False)
            precision = float(
                np.nan_to_num(sums[1 + k : 1 + 2 * k].sum() / self.sample.total).clip(1e-8, 1e16)
            )
        rates = [precision if run.part == "location" else 1 for run in self.runs]
        for run, rate in zip(self.runs, rates, strict=True):
            variances[run.variance] = np.nan_to_num(variances[run.variance], nan=FIRST_VARIANCE / rate)
        counts = (np.ones(len(self.codes[0])) if weights is None else weights) / self.sample.design_effect
        self.peaks, self.evaluations = [], 0
        self.hold(self.pattern.summed(lambda a, b: counts * (rates[a] * (a == b))), variances)
        self.held = replace(self.held, means=means)

    def eliminate(self, information: Floats, precisions: Floats) -> Elimination:
        sizes = [run.size for run in self.runs]
        return Elimination(self.pattern.matrix(information, precisions), sizes, LEAST_PIVOT * precisions)

    def hold(self, information: Floats, variances: Floats) -> None:
        """Gives the effects the covariance that follows from these."""
        self.information, precisions = information, precisions_of(self.runs, variances)
        solver = self.eliminate(information, precisions)
        covariance = solver.covariance()
        trace = float((precisions * covariance.diagonal() - 1 - np.log(precisions)).sum())
        divergence = (trace + solver.log_determinant) / 2
        self._hold(LevelEffects(self.runs, np.zeros(len(precisions)), variances, covariance, divergence))

    def _hold(self, effects: LevelEffects) -> None:
        self.held, self.precisions, self.is_current = effects, effects.precisions, False
        self.peaks = self.peaks[-1:]
        count, entries = len(self.rows.channels), self.pattern.entries(effects.covariance)
        root = self.root = np.zeros((count, count, len(self.codes[0])))
        for a, b, cells, span in self.pattern.pairs:
            low, high = sorted((self.rows.channel_of[a], self.rows.channel_of[b]))
            root[high, low] += (entries[span] * (2 if low == high and a != b else 1))[cells]
        factorised(root)

    def centres(self, means: Floats) -> Floats:
        """Each row's shift along each channel."""
        out = np.zeros(self.root.shape[1:])
        for run, codes, channel in zip(self.runs, self.pattern.codes, self.rows.channel_of, strict=True):
            out[channel] += means[run.span].take(codes)
        return out

    def at_nodes(self, means: Floats) -> Iterator[tuple[Floats, float]]:
        """Shifts the rows to each node in turn, and gives it with its weight."""
        centres = self.centres(means)
        for node, weight in zip(self.nodes, self.weights.tolist(), strict=True):
            amounts = centres.copy()
            for c, amount in enumerate(amounts):
                for other in range(c + 1):
                    daxpy(self.root[c, other], amount, a=node[other])
            self.rows.shift(amounts)
            yield node, weight

    def evaluate(self, theta: Floats, means: Floats, moments: bool) -> Evaluation:
        rows, effect, (count, n) = self.rows, self.sample.design_effect, self.root.shape[1:]
        slopes, tilts = np.zeros((count, n)), np.zeros((count, count, n))
        curves, passes = np.zeros((count, len(rows.entries), n)), []
        for node, weight in self.at_nodes(means):
            sums, first, second = rows.curvatures(theta, moments and self.is_located)
            passes.append(sums)
            for c in range(count):
                daxpy(first[c], slopes[c], a=weight / effect)
                for other in range(count):
                    daxpy(first[c], tilts[c, other], a=-weight * node[other] / effect)
                for own, total in zip(second[c], curves[c], strict=True):
                    daxpy(own, total, a=-weight / effect)
        sums = self.weights @ np.array(passes)
        self._count_pass(theta, sums, moments)
        for c in reversed(range(count)):  # Stein's lemma: the tilts are the information times the root
            for later in range(c + 1, count):
                tilts[:, c] -= tilts[:, later] * self.root[later, c]
            tilts[:, c] /= self.root[c, c]
        pulls, of = self.precisions * means, rows.channel_of
        sums[0] -= effect * (pulls @ means / 2 + self.held.divergence)
        gradient, cross = -pulls, np.zeros((len(means), len(theta)))
        for at, run in enumerate(self.runs):
            gradient[run.span] += np.bincount(self.pattern.codes[at], slopes[of[at]], run.size)
            rows.by_level(self.codes[at], curves[of[at]], cross[run.span])
        information = secant = self.pattern.summed(lambda a, b: rows.along(curves[of[a]], of[b]))
        if not self.is_quadratic:
            secant = self.pattern.summed(lambda a, b: tilts[of[a], of[b]] / 2 + tilts[of[b], of[a]] / 2)
        return Evaluation(theta, means, sums, gradient, information, secant, cross)

    def _count_pass(self, theta: Floats, sums: Floats, moments: bool) -> None:
        """Ends an evaluation. The moments are a penalty's, which must not depend on the effects."""
        self.evaluations += 1
        if moments and not self.is_located:
            self.rows.shift(np.zeros(self.root.shape[1:]))
            span = slice(1 + 2 * self.layout.k + len(theta), -(len(theta) ** 2))
            sums[span] = self.rows.curvatures(theta, True)[0][span]

    def refine(self, ascent: Ascent) -> bool:
        """At a settled maximum, changes to a more accurate integral if there is one and it is needed."""
        return False

    def sums(self, theta: Floats, moments: bool) -> Floats:
        """As a pass for the Hessian lays them out."""
        with np.errstate(all="ignore"):
            return self.peak(theta, moments).sums

    def peak(self, theta: Floats, moments: bool) -> Peak:
        """Newton's method in the means, from where the nearest earlier maximum would have moved."""
        means = self.held.means
        if self.peaks:
            last = self.peaks[-1]
            if self.is_current and last.gain < self.tolerance and np.array_equal(last.point.theta, theta):
                return last
            near = min(self.peaks, key=lambda peak: float(np.abs(peak.point.theta - theta).sum()))
            means = near.means + self._within_reach(near.means_at(theta) - near.means, near.means)
            self.peaks = [near]
        point, reach = self.evaluate(theta, means, moments), np.full(len(means), np.inf)
        last_step = np.zeros(len(means))
        for _ in range(MOST_STEPS):
            if not (np.isfinite(point.sums).all() and np.isfinite(point.information).all()):
                return Peak(point, np.full(len(point.sums), np.nan), point.means, 0 * point.cross, math.inf)
            solver = self.eliminate(point.information, self.precisions)
            step = solver.solve(point.gradient[:, None])[:, 0]
            gain = self.sample.design_effect * float(step @ point.gradient) / 2
            # An effect that turns back has overshot, which the sum of so many gains would not show.
            reach = np.where(step * last_step < 0, np.abs(last_step), 2 * reach) + 1e-2
            is_short = np.array_equal(self._within_reach(step, point.means), step)
            if gain < self.tolerance and is_short:
                break
            taken = step if self.is_quadratic else self._damped(point, step, reach)
            higher = self._stepped(point, taken, moments)
            if higher is None:
                step = 0 * step
                break
            point, last_step = higher, higher.means - point.means
        else:
            solver, step = self.eliminate(point.information, self.precisions), 0 * step
        peak = self._completed(point, solver, step, gain)
        self.peaks, self.is_current = [*self.peaks, peak], True
        return peak

    def _damped(self, point: Evaluation, step: Floats, reach: Floats) -> Floats:
        """Levenberg's step, with a damping for each effect that keeps it within about its reach."""
        reach = np.minimum(reach, REACH + np.abs(point.means) / 2)
        if (np.abs(step) <= reach).all():
            return step
        damping = (np.abs(step) > reach) * (np.abs(point.gradient) / reach + self.precisions)
        step = self.eliminate(point.information, self.precisions + damping).solve(point.gradient[:, None])[
            :, 0
        ]
        clipped = step.clip(-reach, reach)
        return clipped if clipped @ point.gradient > step @ point.gradient / 2 else step

    def _within_reach(self, step: Floats, means: Floats) -> Floats:
        return step if self.is_quadratic else step.clip(-(reach := REACH + np.abs(means) / 2), reach)

    def _stepped(self, point: Evaluation, step: Floats, moments: bool) -> Evaluation | None:
        rounding = ROUNDING * (abs(point.sums[0]) + self.sample.total)
        for halvings in range(MOST_HALVINGS):
            trial = self.evaluate(point.theta, point.means + step / 2**halvings, moments)
            if trial.sums[0] > point.sums[0] - rounding:
                return trial
        return None

    def _completed(self, point: Evaluation, solver: Elimination, step: Floats, gain: float) -> Peak:
        """The sums after the last step, with the Schur complement for their Hessian."""
        size, start, effect = len(point.theta), 1 + 2 * self.layout.k, self.sample.design_effect
        sums, follow = point.sums.copy(), solver.solve(point.cross)
        sums[0] += effect * (step @ point.gradient) / 2
        sums[start : start + size] -= effect * (step @ point.cross)
        sums[-(size**2) :] += effect * (point.cross.T @ follow).ravel()
        return Peak(point, sums, point.means + step, follow, gain)

    def effects(self, theta: Floats) -> LevelEffects:
        """Those at a theta that is close to the last."""
        if not self.peaks:
            return self.held
        return replace(self.held, means=self.peaks[-1].means_at(theta.ravel()), follow=self.peaks[-1].follow)

    def scores(self, theta: Floats, start: int, stop: int, of_truncation: bool) -> Floats:
        """The plain likelihood's, averaged over the effects."""
        if not (self.peaks and np.allclose(self.peaks[-1].point.theta, theta, 0, 1e-5)):
            self.sums(theta, False)
        return sum(  # type: ignore[return-value]
            weight * self.likelihood.scores(theta, start, stop, of_truncation)
            for _, weight in self.at_nodes(self.effects(theta).means)
        )

    def proportions(self, theta: Floats) -> Floats:
        """Each unit's, averaged likewise."""
        nodes = self.at_nodes(self.effects(theta).means)
        return sum(weight * self.rows.proportions(theta) for _, weight in nodes)  # type: ignore[return-value]

    def loglik(self, theta: Floats) -> float:
        """With the effects at their means."""
        self.rows.shift(self.centres(self.effects(theta).means))
        return self.likelihood.evaluate(theta.ravel(), 0)[0]
