"""The search for the highest maximum.

Most starts climb a symmetric version of the model, which is cheaper and has no ridge at zero skew; the best
distinct maxima then get their skew. The other starts are skewed from the outset. On large data all this
happens on a subsample, and the survivors climb again on ever larger ones.
"""

import math
from collections.abc import Sequence
from threading import Event
from typing import NamedTuple

import numpy as np

from estimix._core.fit.climb import Ascent
from estimix.aliases import Floats
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.search.maxima import Maximum, distinct, leaders
from estimix.mixtures.search.objective import Surface
from estimix.mixtures.search.outlier_starts import remote_starts
from estimix.mixtures.search.skew_starts import add_skew, reined_in, try_other_skews, with_random_skews
from estimix.mixtures.search.starts import Seeder, Thinner
from estimix.parallel.threads import thread_map

EM_STEPS = 5
MOST_GROWTH = 12  # of the subsample, from one round to the next
ROWS_TO_SHOW = 10  # a cluster with fewer rows in the first subsample may be missed
STARTS_AT_ONCE = 200
MOST_WAVES = 5
AGREEING_STARTS = 10
WORK_WORTH_THREADS = 8e6


class Found(NamedTuple):
    """``maxima`` are distinct, and the best comes first. Only the best is climbed exactly."""

    maxima: list[Maximum]
    tried: int
    collapsed: int


def default_starts(layout: Layout) -> int:
    if layout.k > 1:
        return 20 * min(layout.k, 10)
    return 5 if layout.family.heavy_tailed else 1  # outliers can give the t likelihood several maxima


class Search:
    """One fit's search. ``threads`` share out starts on small samples, and rows on large ones."""

    def __init__(self, sample: Sample, layout: Layout, penalised: bool, threads: int) -> None:
        self.sample, self.layout, self.penalised, self.threads = sample, layout, penalised, threads
        self.tried = self.collapsed = 0
        self.whole = Surface(sample, layout, penalised, threads=threads)

    def run(self, n_starts: int | None, rng: np.random.Generator, given: Sequence[Floats] = ()) -> Found:
        """``n_starts`` random starts (None leaves the number to the search), and any ``given`` thetas."""
        maxima = self._from_random_starts(n_starts, rng) if n_starts != 0 else []
        maxima += map(self._from_theta, given)
        return Found(self._finish(distinct(maxima)), self.tried, self.collapsed)

    def _from_theta(self, theta: Floats) -> Maximum:
        if self.penalised:  # an earlier fit's runaway skew lies past the point where a climb gives up
            theta = reined_in(self.whole, theta, self.whole.largest_skew)
        maximum = Maximum(self.whole.climb(theta, em_steps=EM_STEPS), frozenset([self.tried]))
        self.tried += 1
        self.collapsed += not maximum.usable
        return try_other_skews(self.whole, maximum, only_stuck=True)

    def _from_random_starts(self, n_starts: int | None, rng: np.random.Generator) -> list[Maximum]:
        thinner = Thinner(self.sample, rng)
        seeder = Seeder(thinner, self.layout, rng)
        maxima: list[Maximum] = []
        sizes = self._subsample_sizes()
        for size in sizes:
            # A subsample is always penalised: it may be too small to hold a parameter that the data would.
            surface = Surface(thinner.subsample(size, self.threads), self.layout, True, threads=self.threads)
            maxima = self._advance(surface, maxima, seeder, n_starts)
            maxima = leaders(maxima, 10 + math.sqrt(size), 3 + self.tried // 20)
        maxima = self._advance(self.whole, maxima, seeder, n_starts)
        if sizes and self.layout.k > 1 and maxima[0].usable:
            unseen = ROWS_TO_SHOW * self.sample.rows // sizes[0]
            maxima += map(self._from_theta, remote_starts(self.sample, self.layout, maxima[0].ascent, unseen))
        return maxima

    def _subsample_sizes(self) -> list[int]:
        smallest = max(600 * self.layout.k, 1000, 30 * self.layout.free)
        ratio = self.sample.rows / smallest
        rounds = math.ceil(math.log(ratio, MOST_GROWTH)) if ratio >= 2 else 0
        return [round(smallest * ratio ** (done / rounds)) for done in range(rounds)]

    def _advance(
        self, surface: Surface, maxima: list[Maximum], seeder: Seeder, n_starts: int | None
    ) -> list[Maximum]:
        """Carries maxima to a larger sample, or starts afresh on it if none survives."""
        if maxima and maxima[0].usable:
            maxima = self._carry(surface, maxima)
        return maxima if maxima and maxima[0].usable else self._explore(surface, seeder, n_starts)

    def _explore(self, surface: Surface, seeder: Seeder, n_starts: int | None) -> list[Maximum]:
        self.tried = self.collapsed = 0
        several, skewed = self.layout.k > 1, self.layout.slanted
        wave = n_starts or default_starts(self.layout)
        direct = wave // 3 if several and skewed else 0
        symmetric: list[Maximum] = []
        maxima: list[Maximum] = []
        for _ in range(MOST_WAVES if several and n_starts is None else 1):
            symmetric = self._wave(surface, seeder, wave - direct, symmetric, symmetric=True)
            maxima = self._wave(surface, seeder, direct, maxima, symmetric=False)
            # A best maximum that few starts found hints at a better one that none has.
            if symmetric[0].usable and len(symmetric[0].starts) >= AGREEING_STARTS:
                break
        if not skewed:
            return symmetric
        for maximum in leaders(symmetric, 10 + 0.05 * surface.sample.total, 2 + self.tried // 10):
            maxima += add_skew(surface, maximum)
        hopeful = leaders(distinct(maxima), 10, 1 + self.tried // 20)
        return distinct([*maxima, *(try_other_skews(surface, maximum) for maximum in hopeful)])

    def _wave(
        self, surface: Surface, seeder: Seeder, count: int, maxima: list[Maximum], symmetric: bool
    ) -> list[Maximum]:
        """Adds the ends of ``count`` new starts to ``maxima``."""
        for first in range(0, count, STARTS_AT_ONCE):
            starts = seeder.starts(min(STARTS_AT_ONCE, count - first))
            if not symmetric:
                starts = with_random_skews(surface, starts, seeder.rng)
            ascents = self._climb_all(surface, starts, symmetric)
            fresh = [Maximum(ascent, frozenset([self.tried + at])) for at, ascent in enumerate(ascents)]
            self.tried += len(fresh)
            self.collapsed += sum(not maximum.usable for maximum in fresh)
            maxima = distinct(maxima + fresh)[:STARTS_AT_ONCE]
        return maxima

    def _climb_all(self, surface: Surface, starts: Floats, symmetric: bool) -> list[Ascent]:
        stop = Event()

        def climb_some(thetas: Floats) -> list[Ascent]:
            own = Surface(surface.sample, self.layout, surface.penalised, symmetric=symmetric, stop=stop)
            ascents = [own.climb(theta, em_steps=EM_STEPS) for theta in thetas]
            for ascent in ascents:
                ascent.information = np.empty(0)  # large, and not needed before the last climb
            return ascents

        work = len(starts) * surface.sample.rows * (self.layout.free**2 + 200 * self.layout.k)
        if self.threads == 1 or work < WORK_WORTH_THREADS:
            return climb_some(starts)
        groups = np.array_split(starts, min(len(starts), 4 * self.threads))
        return [ascent for some in thread_map(climb_some, groups, self.threads, stop.set) for ascent in some]

    def _carry(self, surface: Surface, maxima: list[Maximum]) -> list[Maximum]:
        """Climbs a smaller sample's maxima on a larger one."""
        exact = surface is self.whole and len(maxima) == 1
        carried = distinct(
            Maximum(surface.climb(old.ascent.theta, exact=exact), old.starts) for old in maxima
        )
        return distinct([try_other_skews(surface, carried[0], only_stuck=True), *carried[1:]])

    def _finish(self, maxima: list[Maximum]) -> list[Maximum]:
        """Climbs the leader exactly. If that shows it to be collapsing, the next takes its place."""
        while maxima[0].usable and not maxima[0].ascent.exact:
            rough = maxima[0].ascent
            exact = self.whole.climb(rough.theta, exact=True)
            history = np.concatenate([rough.history, exact.history])
            exact.history = history[history >= np.maximum.accumulate(history)]
            exact.em_steps = rough.em_steps
            maxima[0].ascent = exact
            if not maxima[0].usable:
                maxima = distinct(maxima)
        return maxima
