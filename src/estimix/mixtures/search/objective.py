"""One model's objective on one sample: how to climb it, and how to tell a collapse from a maximum."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from threading import Event
from typing import Any

import numpy as np

from estimix._core.fit.climb import Ascent, Climber, Outcome
from estimix._core.fit.level_likelihood import LevelLikelihood
from estimix._core.fit.likelihood import Likelihood
from estimix._core.fit.objective import Objective
from estimix._core.fit.smooth_likelihood import SmoothLikelihood
from estimix.aliases import Floats, Ints
from estimix.mixtures.levels.averaged import AveragedLikelihood
from estimix.mixtures.levels.integrated import IntegratedLikelihood, factorises
from estimix.mixtures.levels.settle import Settler
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parts import Part
from estimix.mixtures.model.penalties import (
    default_penalty,
    is_cut_off,
    smooth_shape_penalty,
    smoothing_penalty,
)
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.search.maxima import SAME_MAXIMUM, Maximum, heights, is_usable
from estimix.mixtures.search.singular import lifted, with_exact_zeros
from estimix.mixtures.search.ties import Ties, rests_on_ties
from estimix.parallel.threads import thread_map

ROUGH_GAIN = 1e-4  # close enough to a maximum to rank it and to recognise it again
EXACT_GAIN = 5e-15  # for each row, and less on small data, where one more step costs little
EM_STEPS, ROUGH_STEPS, EXACT_STEPS = 5, 100, 1000
MOST_MOVES = 50  # from one maximum to a higher; as many as a model can have components

# Chance alone lines up a few rows, for a gain of under 1 a coefficient. Real outliers gain this much more.
# A density that is shaped by its cut-off imitates an ordinary one as closely, and must win by as much.
THIN_HANDICAP = 8
SLIVER_SHARE, SLIVER_RATIO = 1 / 3, 0.2  # of the largest component's rows, and of the widest one's scale

# A component this much tighter than the widest must show that it is real.
SUSPECT_RATIO = 0.01
TIED_RATIO = 0.2  # the same, where responses are tied
ROWS_FOR_EACH_COEFFICIENT = 5


def likelihood_of(
    sample: Sample, layout: Layout, parts: Sequence[Part], share_out: Any = None, stop: Event | None = None
) -> Likelihood:
    """As a function of theta."""
    plain = raw = Likelihood(sample, layout.family.kernel, layout.k, parts, share_out, stop)
    if layout.is_smooth:
        expansions = sample.coordinates.expansions
        plain = SmoothLikelihood(
            raw,
            [expansions[part.name].matrix if part.curves else np.eye(len(part.columns)) for part in parts],
        )
    if not sample.level_terms:
        return plain
    kind = IntegratedLikelihood if factorises(sample, layout) else AveragedLikelihood
    return LevelLikelihood(plain, kind(plain, raw, sample, layout, parts))


class Surface:
    """The objective, with skew held at zero if ``symmetric``. An instance serves one thread at a time.

    With several ``threads`` each pass over large data is shared out, and ``stop`` is set if that fails.
    ``slots`` holds more than the layout does, on too few rows to judge a collapse. ``work`` adds up that of
    the climbs.
    """

    def __init__(
        self,
        sample: Sample,
        layout: Layout,
        penalised: bool,
        *,
        symmetric: bool = False,
        threads: int = 1,
        stop: Event | None = None,
        normal: Floats | None = None,
        slots: Ints | None = None,
        ties: Ties | None = None,
    ) -> None:
        self.sample, self.layout, self.penalised = sample, layout, penalised
        self.symmetric, self.ties, self.work = symmetric, ties, 0.0
        self.own_coefficients: float = layout.own_coefficients  # a choice of smoothness updates it
        self.smallest_scale = max(10 * sample.coordinates.resolution, 1e-14)
        # A finite maximum needs rows on both sides of the location, which bounds skew by about n.
        self.largest_skew = min(max(200, 2 * sample.total), 1e5)
        # Limits that count rows mean rows of equal weight.
        self.fewest_rows = layout.fewest_rows * sample.design_effect if slots is None else 0
        self.judges_collapse, self.normal = slots is None, normal
        share_out = None
        if threads > 1:
            stop = stop or Event()
            share_out = partial(thread_map, threads=threads, stop=stop.set)
        parts = layout.symmetric_parts if symmetric else list(layout.parts.values())
        self.likelihood = likelihood_of(sample, layout, parts, share_out, stop)
        self.averaged: AveragedLikelihood | None = getattr(self.likelihood, "averaged", None)
        self.settler = None
        if self.averaged and sample.level_effects is None:
            self.settler = Settler(self.averaged, is_free=slots is None and normal is None and not symmetric)
        if slots is None:
            slots = layout.symmetric_slots if symmetric else layout.slots
        penalty = default_penalty(sample, layout) if penalised else smooth_shape_penalty(sample, layout)
        penalty += smoothing_penalty(sample, layout)
        self.has_penalty = penalised or bool(penalty)
        self.objective = Objective(self.likelihood, penalty, slots.ravel())
        self.climber = Climber(
            self.objective,
            # A component may lose rows and regain them, so a climb tolerates fewer than the verdict does.
            fewest_rows=0.5 if penalised else 0.5 * self.fewest_rows,
            smallest_scale=self.smallest_scale,
            largest_skew=self.largest_skew,
            normal=normal,
        )

    def twin(self, *, symmetric: bool, ties: Ties | None, stop: Event | None = None) -> "Surface":
        """The same objective, with buffers of its own and one thread."""
        return Surface(self.sample, self.layout, self.penalised, symmetric=symmetric, ties=ties, stop=stop)

    def value(self, theta: Floats) -> float:
        return self.objective.value(theta.ravel())

    def memberships(self, theta: Floats) -> Floats:
        """Components by rows. A row's score for a component's logit is its weight times its membership."""
        sample, k = self.sample.units, self.layout.k
        scores = self.likelihood.scores(theta.ravel(), 0, sample.rows).reshape(k, -1, sample.rows)
        gate = sample.matrix("gate")
        sizes = (gate**2).sum(axis=0) * (1 if sample.weights is None else sample.weights[: sample.rows])
        shares = (scores[:, self.layout.span["gate"]] * gate).sum(axis=1) / (sizes + 1e-300)
        shares[0] = 1 - shares[1:].sum(axis=0)  # the first component's logit is held, and has no score
        if (groups := self.sample.groups) is not None:
            shares = shares[:, np.argsort(groups.interleaving.order)[groups.codes]]
        return np.nan_to_num(shares).clip(0, 1)

    def mean_memberships(self, ascent: Ascent) -> Floats:
        """Each component's share of the units."""
        sample = self.sample
        if sample.groups is None:
            return ascent.counts / sample.total
        shares = self.memberships(ascent.theta)[:, sample.groups.heads]
        return np.average(shares, axis=1, weights=sample.groups.weights)

    def climb(
        self,
        theta: Floats,
        *,
        em_steps: int = 0,
        exact: bool = False,
        steps: int | None = None,
        known: Floats | None = None,
        floor: float = -math.inf,
        rough_gain: float = ROUGH_GAIN,
    ) -> Ascent:
        """It is abandoned on heading for one of the ``known`` heights, or for one under ``floor``."""
        rows = self.sample.total
        exact_gain = EXACT_GAIN * rows * min(1, rows / 50_000)
        most_steps, gain = (EXACT_STEPS, exact_gain) if exact else (ROUGH_STEPS, rough_gain)
        most_steps = most_steps if self.settler is None else self.settler.most_steps(is_new=em_steps > 0)

        def climb_from(start: Floats, gain: float = gain) -> Ascent:
            is_near = self.averaged is not None and self.averaged.held.order > 0  # the bound has led the way
            ascent = self.climber.climb(
                start.ravel(), em_steps * (not is_near), steps or most_steps, gain, known, floor
            )
            self.work += ascent.work
            ascent.theta, ascent.exact = ascent.theta.reshape(start.shape), exact
            return ascent

        is_free = self.layout.effects and self.judges_collapse and steps is None
        if self.settler is not None:
            if em_steps:  # only a new start takes such steps
                self.settler.restart(theta)
            ascent = self.settler.run(climb_from, theta, gain, exact)
        else:
            ascent = self._past_saddles(climb_from, theta) if is_free else climb_from(theta)
        thin = min(ascent.counts.tolist()) < self.fewest_rows
        handicap = (THIN_HANDICAP + self.own_coefficients) * self.sample.design_effect
        by_chance = thin or self._has_sliver(ascent) or is_cut_off(ascent.theta, self.sample, self.layout)
        ascent.merit = ascent.value - by_chance * handicap
        if self.judges_collapse and is_usable(ascent):
            component = self._spurious_component(ascent)
            if component is not None:
                ascent.outcome, ascent.culprit = Outcome.COLLAPSED, component * self.layout.width
        return ascent

    def _past_saddles(self, climb_from: Callable[[Floats], Ascent], theta: Floats) -> Ascent:
        """A climb that a singular covariance of the random effects holds only if that is the maximum."""
        lift = partial(lifted, layout=self.layout, sample=self.sample, normal=self.normal)
        ascent = climb_from(lift(theta))
        if ascent.outcome == Outcome.FLAT and (start := lift(ascent.theta)) is not ascent.theta:
            ascent = climb_from(start)
        if ascent.outcome == Outcome.CONVERGED and ascent.exact and self.normal is None:
            ascent.theta = with_exact_zeros(ascent.theta, self.layout, self.sample)
        return ascent

    def _has_sliver(self, ascent: Ascent) -> bool:
        """Whether a small component is much tighter than the widest. Any cloud of rows hides many such."""
        counts, rows = ascent.counts.tolist(), ROWS_FOR_EACH_COEFFICIENT * self.own_coefficients
        few = min(rows * self.sample.design_effect, SLIVER_SHARE * max(counts))
        if self.layout.family.discrete or not (self.penalised and min(counts) < few and is_usable(ascent)):
            return False
        variances = ascent.counts / ascent.precisions
        return bool(variances[ascent.counts < few].min() < SLIVER_RATIO**2 * variances.max())

    def improved(self, maximum: Maximum, neighbours: Callable[[Floats], list[Floats]]) -> Maximum:
        """Moves on to the first of a maximum's ``neighbours`` that climbs higher, until none does."""
        for _ in range(MOST_MOVES if maximum.usable else 0):
            known, floor = heights([maximum]), maximum.ascent.merit
            ascents = (
                self.climb(start, em_steps=EM_STEPS, known=known, floor=floor)
                for start in neighbours(maximum.ascent.theta)
            )
            higher = next(
                (end for end in ascents if is_usable(end) and end.merit > floor + SAME_MAXIMUM), None
            )
            if higher is None:
                break
            maximum = Maximum(higher, maximum.starts)
        return maximum

    def _spurious_component(self, ascent: Ascent) -> int | None:
        """One with hardly more rows than coefficients, or a very tight one that rests on few or tied rows."""
        counts, precisions = ascent.counts.tolist(), ascent.precisions.tolist()
        held_by_penalty = self.penalised and ascent.outcome in (Outcome.CONVERGED, Outcome.ABANDONED)
        if min(counts) < self.fewest_rows and not held_by_penalty:
            return counts.index(min(counts))
        if self.layout.family.discrete:  # a probability is bounded, so tight components gain nothing
            return None
        variances = [count / max(each, 1e-300) for count, each in zip(counts, precisions, strict=True)]
        for j, variance in enumerate(variances):
            if ascent.outcome != Outcome.CONVERGED and variance < max(1e5 * self.smallest_scale, 1e-7) ** 2:
                return j  # rounding stalled a collapse short of the floor
            if variance < SUSPECT_RATIO**2 * max(variances):
                if self.penalised:
                    spurious = self._mean_square_residual(ascent, j) < 0.5
                else:
                    rows = counts[j] / self.sample.design_effect
                    spurious = rows < ROWS_FOR_EACH_COEFFICIENT * self.layout.own_coefficients
                if spurious:
                    return j
            if self.ties and variance < TIED_RATIO**2 * max(variances):
                shares = self.memberships(ascent.theta)[j]
                if rests_on_ties(self.ties, self.sample, self.layout, ascent.theta[j], shares):
                    return j
        return None

    def _mean_square_residual(self, ascent: Ascent, j: int) -> float:
        """About 1 where the data set a component's scale, and near 0 where the penalty alone holds it up."""
        gradient = self.likelihood.evaluate(ascent.theta.ravel(), 1)[1].reshape(ascent.theta.shape)
        slope = np.dot(gradient[j, self.layout.span["scale"]], self.sample.means["scale"])
        return 1 + 2 * slope / ascent.counts[j]
