"""One model's objective on one sample: how to climb it, and how to tell a collapse from a maximum."""

from functools import partial
from threading import Event

import numpy as np

from estimix._core.fit.climb import Ascent, Climber, Outcome
from estimix._core.fit.likelihood import Likelihood
from estimix._core.fit.objective import Objective
from estimix.aliases import Floats
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.penalties import default_penalty
from estimix.mixtures.model.rows import Sample
from estimix.parallel.threads import thread_map

ROUGH_GAIN = 1e-4  # close enough to a maximum to rank it and to recognise it again
EXACT_GAIN = 5e-15  # for each row, and less on small data, where one more step costs little
ROUGH_STEPS, EXACT_STEPS = 100, 1000

# Chance alone lines up a few rows, for a gain of under 1 a coefficient. Real outliers gain this much more.
THIN_HANDICAP = 8

# A component this much tighter than the widest must show that it is real.
SUSPECT_RATIO = 0.01
ROWS_FOR_EACH_COEFFICIENT = 5


class Surface:
    """The objective, with skew held at zero if ``symmetric``. An instance serves one thread at a time.

    With several ``threads`` each pass over large data is shared out, and ``stop`` is set if that fails.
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
    ) -> None:
        self.sample, self.layout, self.penalised = sample, layout, penalised
        self.smallest_scale = max(10 * sample.coordinates.resolution, 1e-14)
        # A finite maximum needs rows on both sides of the location, which bounds skew by about n.
        self.largest_skew = min(max(200, 2 * sample.total), 1e5)
        # Limits that count rows mean rows of equal weight.
        self.fewest_rows = layout.fewest_rows * sample.design_effect
        share_out = None
        if threads > 1:
            stop = stop or Event()
            share_out = partial(thread_map, threads=threads, stop=stop.set)
        parts = layout.symmetric_parts if symmetric else list(layout.parts.values())
        self.likelihood = Likelihood(sample, layout.family.kernel, layout.k, parts, share_out, stop)
        slots = layout.symmetric_slots if symmetric else layout.slots
        penalty = default_penalty(sample, layout) if penalised else []
        self.objective = Objective(self.likelihood, penalty, slots.ravel())
        self.climber = Climber(
            self.objective,
            # A component may pass through a lean spell, so the climb gives up later than the verdict does.
            fewest_rows=0.5 if penalised else 0.5 * self.fewest_rows,
            smallest_scale=self.smallest_scale,
            largest_skew=self.largest_skew,
            normal=normal,
        )

    def value(self, theta: Floats) -> float:
        return self.objective.value(theta.ravel())

    def climb(
        self, theta: Floats, *, em_steps: int = 0, exact: bool = False, steps: int | None = None
    ) -> Ascent:
        rows = self.sample.total
        exact_gain = EXACT_GAIN * rows * min(1, rows / 50_000)
        most_steps, gain = (EXACT_STEPS, exact_gain) if exact else (ROUGH_STEPS, ROUGH_GAIN)
        ascent = self.climber.climb(theta.ravel(), em_steps, steps or most_steps, gain)
        ascent.theta, ascent.exact = ascent.theta.reshape(theta.shape), exact
        thin = min(ascent.counts.tolist()) < self.fewest_rows
        handicap = (THIN_HANDICAP + self.layout.own_coefficients) * self.sample.design_effect
        ascent.merit = ascent.value - thin * handicap
        if ascent.outcome not in (Outcome.COLLAPSED, Outcome.NOT_FINITE):
            component = self._spurious_component(ascent)
            if component is not None:
                ascent.outcome, ascent.culprit = Outcome.COLLAPSED, component * self.layout.width
        return ascent

    def _spurious_component(self, ascent: Ascent) -> int | None:
        """One with hardly more rows than coefficients, or a very tight one that rests on few or tied rows."""
        counts, precisions = ascent.counts.tolist(), ascent.precisions.tolist()
        held_by_penalty = self.penalised and ascent.outcome == Outcome.CONVERGED
        if min(counts) < self.fewest_rows and not held_by_penalty:
            return counts.index(min(counts))
        if self.layout.family.discrete:  # a probability is bounded, so tight components gain nothing
            return None
        variances = [count / precision for count, precision in zip(counts, precisions, strict=True)]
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
        return None

    def _mean_square_residual(self, ascent: Ascent, j: int) -> float:
        """About 1 where the data set a component's scale, and near 0 where the penalty alone holds it up."""
        gradient = self.likelihood.evaluate(ascent.theta.ravel(), 1)[1].reshape(ascent.theta.shape)
        slope = np.dot(gradient[j, self.layout.span["scale"]], self.sample.means["scale"])
        return 1 + 2 * slope / ascent.counts[j]
