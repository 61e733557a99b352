"""The search for the highest maximum.

On large data the starts explore a subsample, and the best maxima climb again on ever larger ones.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from estimix._core.fit.climb import Ascent, Outcome
from estimix.aliases import Floats
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parameters import plain_theta
from estimix.mixtures.model.penalties import is_cut_off
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.search.explore import DOUBTFUL_SHARE, FEW_STARTS, RANDOM_STARTS, Explorer
from estimix.mixtures.search.group_starts import rows_worth, seeder_for, thinner_for
from estimix.mixtures.search.level_starts import find_levels, with_levels_refitted
from estimix.mixtures.search.maxima import RIVAL_MARGIN, Maximum, distinct, floor_under, heights, leaders
from estimix.mixtures.search.objective import EM_STEPS, ROUGH_GAIN, Surface
from estimix.mixtures.search.outlier_starts import remote_starts
from estimix.mixtures.search.plan import Plan
from estimix.mixtures.search.skew_starts import reined_in, try_other_skews
from estimix.mixtures.search.starts import Seeder, single_starts

FIXED_SEED = 0  # the default search draws its starts from this, whatever the user's seed
MOST_GROWTH = 12  # of the subsample, from one round to the next
MOST_RIVALS = 9
MOST_CARRIED = 10  # maxima, from one sample to the next
# A maximum with no rival is climbed on a subsample only until a step gains this much for each parameter.
# The next, larger sample changes its height by over 1/2 a parameter anyway.
LONE_GAIN = 0.1
ROWS_TO_SHOW = 10  # a cluster with fewer rows in the first subsample may be missed

# On this many rows, a model that a plan does not need climbs a few steps at a time, while there is hope.
COSTLY_ROWS = 50_000
TRIAL_STEPS, MOST_TRIALS, HOPE = 3, 30, 4


class Found(NamedTuple):
    """``maxima`` are distinct, and the best comes first. Only the best is climbed exactly."""

    maxima: list[Maximum]
    tried: int
    collapsed: int
    in_doubt: bool
    cut_short: bool
    fewest_rows: float
    cut_off: bool

    @property
    def rivals(self) -> list[Maximum]:
        """The next maxima, but for those with a component that chance explains and the best does without."""
        handicaps = [maximum.ascent.value - maximum.ascent.merit for maximum in self.maxima]
        pairs = zip(self.maxima[1:], handicaps[1:], strict=True)
        return [maximum for maximum, handicap in pairs if handicap < handicaps[0] + 1][:MOST_RIVALS]


class Search:
    """One fit's search. ``threads`` share out starts on small samples, and rows on large ones."""

    def __init__(self, sample: Sample, layout: Layout, penalised: bool, threads: int, plan: Plan) -> None:
        self.sample, self.layout, self.threads, self.plan = sample, layout, threads, plan
        self.tried = self.collapsed = 0
        self.settled = True
        self.whole = Surface(sample, layout, penalised, threads=threads)
        self.needed = plan.needed - sample.loglik_offset if sample.rows >= COSTLY_ROWS else -math.inf

    def run(self, n_starts: int | None, rng: np.random.Generator, given: Sequence[Floats] = ()) -> Found:
        """``n_starts`` random starts (None leaves the number to the search), and any ``given`` thetas."""
        maxima = self._from_random_starts(n_starts, rng) if n_starts != 0 else []
        maxima = self._finish(self._with_starts(maxima, given))
        cut_short = self.plan.short and n_starts is None and not self.settled
        few = max(
            FEW_STARTS if n_starts is None else 2 * (n_starts >= RANDOM_STARTS), DOUBTFUL_SHARE * self.tried
        )
        in_doubt = not self.settled and not cut_short and len(maxima[0].starts) < few
        cut_off = is_cut_off(maxima[0].ascent.theta, self.sample, self.layout)
        return Found(maxima, self.tried, self.collapsed, in_doubt, cut_short, self.whole.fewest_rows, cut_off)

    def _with_starts(self, maxima: list[Maximum], thetas: Sequence[Floats]) -> list[Maximum]:
        for theta in thetas:
            if self.whole.penalised:  # an earlier fit's runaway skew lies past where a climb gives up
                theta = reined_in(self.whole, theta, self.whole.largest_skew)
            known, floor = heights(maxima), floor_under(maxima, RIVAL_MARGIN)
            ascent = self.whole.climb(theta, em_steps=EM_STEPS, known=known, floor=floor)
            maximum = Maximum(ascent, frozenset([self.tried]))
            self.tried += 1
            self.collapsed += not maximum.usable
            if ascent.outcome != Outcome.ABANDONED:
                maximum = try_other_skews(self.whole, maximum, only_stuck=True)
            maxima = distinct([*maxima, maximum])
        return maxima

    def _from_random_starts(self, n_starts: int | None, seeded: np.random.Generator) -> list[Maximum]:
        """The default's starts are the same for every seed, which only adds a few to a long search."""
        rng = np.random.default_rng(FIXED_SEED) if n_starts is None else seeded
        # With a slant, the side on which a climb ends can depend on the subsample.
        one_start = self.layout.k == single_starts(self.layout) == 1 and not self.layout.slanted
        sizes = self._subsample_sizes(one_start)
        if one_start and n_starts is None and not (sizes or self.plan.hints or self.layout.effects):
            ascent = self.whole.climb(plain_theta(self.layout, self.sample), em_steps=EM_STEPS, exact=True)
            if ascent.outcome == Outcome.CONVERGED:
                self.tried = 1
                return [Maximum(ascent, frozenset([0]))]
        thinner = thinner_for(self.sample, rng, one_start)
        seeder = seeder_for(thinner, self.layout, rng)
        explore = partial(self._explore, seeder=seeder, n_starts=n_starts, seeded=seeded)
        maxima: list[Maximum] = []
        for subsample in thinner.subsamples(sizes, self.layout.k, self.threads):
            # A subsample is always penalised: it may be too small to hold a parameter that the data would.
            surface = Surface(subsample, self.layout, True, threads=self.threads)
            maxima = self._advance(surface, maxima, explore)
            most = 1 if self.plan.short else min(3 + self.tried // 20, MOST_CARRIED)
            maxima = leaders(maxima, RIVAL_MARGIN + math.sqrt(subsample.rows), most)
        maxima = self._advance(self.whole, maxima, explore)
        if sizes and self.layout.k > 1 and maxima[0].usable and not self._is_hopeless(maxima[0].ascent):
            levels = find_levels(self.sample, self.layout, seeder.x)
            maxima = distinct([*maxima, with_levels_refitted(self.whole, levels, maxima[0], rng)])
            unseen = ROWS_TO_SHOW * self.sample.rows // sizes[0]
            maxima = self._with_starts(
                maxima, remote_starts(self.sample, self.layout, maxima[0].ascent, unseen)
            )
        return maxima

    def _subsample_sizes(self, one_start: bool) -> list[int]:
        smallest = max(min(600 * self.layout.k, 1200 + 100 * self.layout.k), 1000, 30 * self.layout.free)
        smallest = rows_worth(self.sample, smallest)
        ratio = self.sample.rows / smallest
        rounds = math.ceil(math.log(ratio, MOST_GROWTH)) if ratio >= 2 else 0
        if one_start:  # it has few rivals to weed out, and Newton's method doubles its digits at each step
            rounds = min(rounds, 1 if self.layout.effects and self.sample.rows < COSTLY_ROWS else 2)
        return [round(smallest * ratio ** (done / rounds)) for done in range(rounds)]

    def _advance(
        self, surface: Surface, maxima: list[Maximum], explore: Callable[[Surface], list[Maximum]]
    ) -> list[Maximum]:
        """Carries maxima to a larger sample, or starts afresh on it if none survives."""
        if maxima and maxima[0].usable:
            maxima = self._carry(surface, maxima)
        return maxima if maxima and maxima[0].usable else explore(surface)

    def _explore(
        self, surface: Surface, seeder: Seeder, n_starts: int | None, seeded: np.random.Generator
    ) -> list[Maximum]:
        explorer = Explorer(surface, seeder, self.threads, surface is not self.whole)
        maxima = explorer.run(n_starts, self.plan, seeded)
        self.tried, self.collapsed, self.settled = explorer.tried, explorer.collapsed, explorer.settled
        return maxima

    def _carry(self, surface: Surface, maxima: list[Maximum]) -> list[Maximum]:
        """Climbs a smaller sample's maxima on a larger one."""
        exact = surface is self.whole and len(maxima) == 1
        gain = LONE_GAIN * self.layout.free if len(maxima) == 1 else ROUGH_GAIN
        carried: list[Maximum] = []
        for old in maxima:
            theta = old.ascent.theta
            if self.needed > -math.inf and surface.sample.rows >= COSTLY_ROWS:
                trial = self._on_trial(surface, theta)
                if trial.outcome == Outcome.ABANDONED:
                    return [Maximum(trial, old.starts)]
                theta = trial.theta
            floor = floor_under(carried, RIVAL_MARGIN)
            ascent = surface.climb(theta, exact=exact, known=heights(carried), floor=floor, rough_gain=gain)
            carried = distinct([*carried, Maximum(ascent, old.starts)])
        return distinct([try_other_skews(surface, carried[0], only_stuck=True), *carried[1:]])

    def _on_trial(self, surface: Surface, theta: Floats) -> Ascent:
        """A few steps on a subsample. On the whole data, steps until the needed height is met or hopeless."""
        for _ in range(MOST_TRIALS):
            ascent = surface.climb(theta, steps=TRIAL_STEPS)
            if ascent.outcome == Outcome.COLLAPSED and surface is self.whole and ascent.value < self.needed:
                break  # a spare component has emptied, which is no reason to search every row afresh
            if ascent.outcome != Outcome.UNFINISHED or (surface is self.whole and ascent.value > self.needed):
                return ascent
            theta, rise = ascent.theta, ascent.value - ascent.history[0]
            if surface is not self.whole or (
                len(ascent.history) > 1 and ascent.value + HOPE * rise < self.needed
            ):
                break
        ascent.outcome = Outcome.ABANDONED
        return ascent

    def _is_hopeless(self, ascent: Ascent) -> bool:
        return ascent.outcome == Outcome.ABANDONED and ascent.value < self.needed

    def _finish(self, maxima: list[Maximum]) -> list[Maximum]:
        """Climbs the leader exactly. If that shows it to be collapsing, the next takes its place."""
        while maxima[0].usable and not maxima[0].ascent.exact and not self._is_hopeless(maxima[0].ascent):
            rough = maxima[0].ascent
            exact = self.whole.climb(rough.theta, exact=True)
            exact.history = np.concatenate([rough.history, exact.history])
            exact.em_steps = rough.em_steps
            maxima[0].ascent = exact
            if not maxima[0].usable:
                maxima = distinct(maxima)
        return maxima
