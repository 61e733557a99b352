"""Looks for the highest maximum on one sample, with as much effort as its maxima call for.

A few random starts come first. If they agree on a clear maximum, that is all. If not, rounds of more varied
starts follow, for longer the more maxima they turn up, until the work allowed is spent.
"""

import itertools
import math
from threading import Event

import numpy as np

from estimix._core.fit.climb import Ascent
from estimix.aliases import Floats
from estimix.caching import cached_property
from estimix.mixtures.model.parameters import plain_theta
from estimix.mixtures.search.group_starts import subset_seeder_for
from estimix.mixtures.search.level_starts import find_levels, with_levels_refitted
from estimix.mixtures.search.maxima import (
    RIVAL_MARGIN,
    SAME_MAXIMUM,
    Maximum,
    distinct,
    floor_under,
    heights,
    is_usable,
    leaders,
)
from estimix.mixtures.search.objective import EM_STEPS, Surface
from estimix.mixtures.search.plan import Plan
from estimix.mixtures.search.singular import other_spreads
from estimix.mixtures.search.skew_starts import VARIED_SKEWS, add_skew, try_other_skews, with_random_skews
from estimix.mixtures.search.split_merge import with_closest_merged, with_splits_and_merges
from estimix.mixtures.search.starts import Seeder, single_starts
from estimix.mixtures.search.subset_starts import SubsetSeeder
from estimix.mixtures.search.ties import find_ties
from estimix.parallel.threads import thread_map

STARTS_AT_ONCE = 200
WORK_WORTH_THREADS = 2e7

# Rounds of random starts. With many components few starts end well, and it is the repairs that count.
RANDOM_STARTS, FEW_RANDOM_STARTS, MANY_COMPONENTS = 10, 4, 5
SKEW_GAIN = 0.05  # for each row: what skew may add to one symmetric maximum, and not to another
# Varied rounds: the starts of each kind, the bands that are screened for each, and the maxima revisited.
LINES, BANDS, REGIONS, SHAKES = 3, 5, 12, 4
VARIED_STARTS = LINES + BANDS + REGIONS
STARTS_FOR_EACH_SIZE, LARGEST_SIZE = 100, 5  # later rounds are multiples of that
SCREENED, SHAKEN_MAXIMA, POLISHED_MAXIMA = 3, 5, 3
VARIED_MARGIN = 5  # a varied start that cannot come this near the best is abandoned

# When to stop. Work is in multiplications, of which a core does about 1e10 a second.
AGREED_SHARE, AGREED_LEAD = 0.7, 30  # of the first starts, and over the next maximum and k - 1
SMOOTH_ROWS = 15  # for each parameter; with fewer, or with ties, agreement at first proves little
VARIED_SHARE, VARIED_LEAD = 0.5, 10  # the same, once varied starts have had a turn
STARTS_IF_UNANIMOUS = 20  # divided by the square of the share of the starts that reach the best
CROWD, CROWD_MARGIN = 3, 2  # this many maxima this near the best suggest that a higher one may be unfound
ALIKE_SHARE, ALIKE_MAXIMA = 0.025, 4  # of the rows, in any component; and how many are sure to be carried on
ROWS_FOR_EACH_START = 4  # among such a crowd; more rows hide more narrow bands
LONG_SEARCH = 200  # starts, which seldom miss a maximum that one in 100 leads to
AGREEING_ROUNDS, WORK_BEFORE_ROUNDS_COUNT = 3, 4e9
MOST_STARTS, MOST_WORK = 800, 1.5e10
RARE_SHARE, EXTENSION = 0.07, 3  # if so few starts reach the best, the limits are this many times higher
FEW_STARTS, DOUBTFUL_SHARE = 6, 0.02  # a best that fewer reach is in doubt
HOPELESS_STARTS = 200  # if all these collapse, so will the rest
SHORT_STARTS, SHORT_WORK = 25, 1e8  # the limits of a short search


class Explorer:
    """``maxima`` are distinct, with the best first. ``threads`` share out the starts.

    ``settled`` says that the search ended because its starts agreed, and not at a limit.
    """

    def __init__(self, surface: Surface, seeder: Seeder, threads: int, is_subsample: bool) -> None:
        self.is_subsample = is_subsample
        self.seeder, self.threads, self.layout, self.rng = seeder, threads, surface.layout, seeder.rng
        several = self.layout.k > 1
        ties = find_ties(surface.sample) if several else None
        self.surface = self.symmetric = surface.twin(symmetric=False, ties=ties)
        if self.layout.slanted:
            self.symmetric = surface.twin(symmetric=True, ties=ties)
        self.levels = find_levels(surface.sample, self.layout, seeder.x) if several else []
        self.tried = self.collapsed = 0
        self.settled, self.is_varied = not several, False
        self.maxima: list[Maximum] = []
        self.polished: set[float] = set()  # the heights of the maxima whose neighbours have been tried
        self.skewed: dict[int, list[Ascent]] = {}  # where a symmetric maximum led, by its rounded height
        self.round_tops: list[tuple[float, float]] = []  # of each random round, without skew and with it

    def run(self, n_starts: int | None, plan: Plan, seeded: np.random.Generator) -> list[Maximum]:
        """A long default search ends with a round of starts from ``seeded``, and not from the seeder."""
        few = plan.short and bool(plan.hints) or self.layout.k >= MANY_COMPONENTS
        count = FEW_RANDOM_STARTS if few else RANDOM_STARTS
        if self.layout.k == 1:
            count = single_starts(self.layout)
        if plan.hints:
            self._climb_all(np.array(plan.hints), RIVAL_MARGIN)
        wanted = self.tried + (n_starts or 0)
        self._random_round(min(n_starts or count, STARTS_AT_ONCE))
        if self.layout.effects and self.layout.k == 1:
            sample = self.surface.sample
            starts = other_spreads(
                plain_theta(self.layout, sample), self.layout, sample, not self.is_subsample
            )
            self._climb_all(starts[: n_starts and wanted - self.tried], RIVAL_MARGIN)
        if not (plan.short and self.layout.k > 2):
            self._polish(1 + self.tried // 20, repair=False)
        while self.tried < wanted:
            if self.layout.k > 1:
                self._varied_round(wanted - self.tried)
            else:
                self._random_round(min(wanted - self.tried, STARTS_AT_ONCE))
        if n_starts is None and self.layout.k > 1:
            self._persist(count, plan.short)
            if self.tried >= LONG_SEARCH and self.maxima[0].usable:
                self._seeded_round(seeded)
        return self.maxima

    def _seeded_round(self, seeded: np.random.Generator) -> None:
        height = self.maxima[0].ascent.merit
        self.rng = self.seeder.rng = self._subsets.rng = seeded
        self._varied_round(VARIED_STARTS)
        self.settled &= self.maxima[0].ascent.merit < height + SAME_MAXIMUM

    @cached_property
    def _subsets(self) -> SubsetSeeder:
        return subset_seeder_for(self.seeder.thinner, self.layout, self.rng)

    @property
    def _work(self) -> float:
        return sum(surface.work for surface in {self.surface, self.symmetric})

    def _persist(self, count: int, short: bool) -> None:
        smaller = self._smaller_height()
        repairs = self.layout.k > 2 or bool(self.levels)
        for turn in itertools.count():
            self.settled = self._is_settled(smaller)
            if (
                self.settled
                or self._is_spent()
                or (short and (self.tried >= SHORT_STARTS or self._work > SHORT_WORK))
            ):
                return
            if repairs and (len(self.round_tops) < AGREEING_ROUNDS or turn % 2):
                self._random_round(count)
                self._polish_leaders()
            else:
                self._varied_round(VARIED_STARTS if repairs else MOST_STARTS)

    def _is_settled(self, smaller: float) -> bool:
        best = self.maxima[0]
        if not best.usable:
            return False
        share = len(self._agreeing(best)) / self.tried
        lead = best.ascent.merit - max([smaller, *(rival.ascent.merit for rival in self.maxima[1:2])])
        rows = self.surface.sample.n_units / self.layout.free
        is_smooth = self.surface.ties is None and rows >= SMOOTH_ROWS
        if share >= AGREED_SHARE and lead > AGREED_LEAD and self.tried >= RANDOM_STARTS and is_smooth:
            return True
        if self.is_varied and share >= VARIED_SHARE and lead > VARIED_LEAD:
            return True
        if self.tried < LONG_SEARCH:
            if self._work > WORK_BEFORE_ROUNDS_COUNT and self._rounds_agree():
                return True
            are_alike = share >= AGREED_SHARE > len(best.starts) / self.tried  # and so make no crowd
            is_crowded = not are_alike and len(leaders(self.maxima, CROWD_MARGIN, CROWD)) == CROWD
            if is_crowded and self.tried * ROWS_FOR_EACH_START < self.surface.sample.units.rows:
                return False
        return self.is_varied and self.tried * share**2 >= STARTS_IF_UNANIMOUS

    def _agreeing(self, best: Maximum) -> frozenset[int]:
        """The starts that reached the best. A subsample cannot rank maxima that part the rows alike."""
        if not self.is_subsample or self.levels:
            return best.starts
        counts, most = np.sort(best.ascent.counts), ALIKE_SHARE * self.surface.sample.total
        return best.starts.union(
            *(
                other.starts
                for other in leaders(self.maxima, VARIED_MARGIN, ALIKE_MAXIMA)
                if np.abs(np.sort(other.ascent.counts) - counts).max() < most
            )
        )

    def _rounds_agree(self) -> bool:
        """Whether most rounds were repaired to one maximum, on which no other start has gained much."""
        highest, skewed = max(self.round_tops)
        agreeing = sum(top > highest - SAME_MAXIMUM for top, _ in self.round_tops)
        is_near = skewed > self.maxima[0].ascent.merit - VARIED_MARGIN
        return is_near and agreeing >= max(AGREEING_ROUNDS, len(self.round_tops) / 2)

    def _is_spent(self) -> bool:
        if self.collapsed == self.tried >= HOPELESS_STARTS:
            return True
        is_rare = len(self.maxima[0].starts) < max(FEW_STARTS, RARE_SHARE * self.tried)
        extension = EXTENSION if is_rare else 1
        return self.tried >= extension * MOST_STARTS or self._work >= extension * MOST_WORK

    def _smaller_height(self) -> float:
        """That of one component fewer. A mixture that gains little on it has rivals which few starts find."""
        best, surface = self.maxima[0], self.surface
        if not best.usable:
            return -np.inf
        smaller = Surface(surface.sample, self.layout.with_components(self.layout.k - 1), surface.penalised)
        floor = best.ascent.merit - AGREED_LEAD
        ascent = smaller.climb(with_closest_merged(surface, best.ascent), em_steps=2, floor=floor)
        return ascent.value if is_usable(ascent) else -np.inf

    def _random_round(self, count: int) -> None:
        """Most starts climb without skew, which is cheaper and has no ridge at zero; the best then get it."""
        skewed = self.layout.slanted
        direct = count // 5 if self.layout.k > 1 and skewed and not self.levels else 0
        margin = RIVAL_MARGIN + SKEW_GAIN * self.surface.sample.total
        symmetric: list[Maximum] = []
        starts = self.seeder.starts(count - direct)
        # Two go ahead, so that the others can stop at the maxima that those find.
        for some in [starts[:2], starts[2:]] if len(starts) > 2 else [starts]:
            symmetric = self._climb(self.symmetric, some, symmetric, margin)
        is_agreed = len(symmetric[0].starts) > max(1, AGREED_SHARE * (count - direct))
        ends = [self._repaired(self.symmetric, symmetric[0], is_agreed), *symmetric[1:]]
        if self.levels and self.layout.k == 2 and not self.round_tops:  # the others may differ in no more
            ends[1:RANDOM_STARTS] = [
                self._repaired(self.symmetric, end, True) for end in ends[1:RANDOM_STARTS]
            ]
        ends = distinct(ends)
        top = ends[0].ascent.merit
        if skewed:
            hopeful = leaders(ends, margin, 1 + count // 5)
            ends = distinct(each for maximum in hopeful for each in self._with_skew(maximum))
        self.round_tops.append((top, ends[0].ascent.merit))
        self.maxima = distinct(self.maxima + ends)
        if direct:
            starts = with_random_skews(self.surface, self.seeder.starts(direct), self.rng)
            self._climb_all(starts, RIVAL_MARGIN)

    def _with_skew(self, symmetric: Maximum) -> list[Maximum]:
        key = round(symmetric.ascent.value / SAME_MAXIMUM) if symmetric.usable else 0
        if key not in self.skewed:
            self.skewed[key] = [maximum.ascent for maximum in add_skew(self.surface, symmetric, self.maxima)]
        return [Maximum(ascent, symmetric.starts) for ascent in self.skewed[key]]

    def _varied_round(self, most: int) -> None:
        """Random lines and subsets of the rows, at ``most`` so many; then the leaders are revisited."""
        seeder, subsets, rng, surface = self.seeder, self._subsets, self.rng, self.surface
        # On few rows it costs as much to make a round's starts as to climb them, whatever their number.
        size = min(1 + self.tried // STARTS_FOR_EACH_SIZE, LARGEST_SIZE, math.ceil(most / VARIED_STARTS))
        tops = [maximum for maximum in self.maxima[:SHAKEN_MAXIMA] if maximum.usable]
        rows = np.vstack([subsets.bands(size * BANDS * SCREENED), subsets.regions(size * REGIONS)])
        thetas = subsets.starts(rows, [top.ascent.theta for top in tops])
        bands, regions = thetas[: -size * REGIONS], thetas[-size * REGIONS :]
        groups = bands.reshape(-1, SCREENED, *bands.shape[1:])
        lines = rng.permutation(seeder.starts(5 * size))[: size * LINES]  # five make one of each kind
        starts = np.array([*lines, *(max(group, key=surface.value) for group in groups), *regions])[:most]
        if self.layout.slanted:
            starts = with_random_skews(surface, starts, rng, VARIED_SKEWS)
        self._climb_all(starts, VARIED_MARGIN)
        if tops:
            self._shake([tops[at] for at in rng.integers(len(tops), size=size * SHAKES)])
        self.is_varied = True
        self._polish_leaders()

    def _shake(self, tops: list[Maximum]) -> None:
        """Shaken maxima tend to fall back, so each counts only as the first start of its origin."""
        starts = self.seeder.shaken([top.ascent for top in tops])
        if self.layout.slanted:
            thetas = np.array([top.ascent.theta for top in tops[::2]])
            starts[::2] = with_random_skews(self.surface, thetas, self.rng, VARIED_SKEWS)
        ascents = self._ascents(self.surface, starts, self.maxima, VARIED_MARGIN)
        ends = [Maximum(end, frozenset([min(top.starts)])) for end, top in zip(ascents, tops, strict=True)]
        self.maxima = distinct(self.maxima + ends)

    def _polish_leaders(self) -> None:
        self._polish(POLISHED_MAXIMA if self.layout.k < MANY_COMPONENTS else 1, repair=self.is_varied)

    def _polish(self, most: int, repair: bool) -> None:
        """Tries the neighbours of each leading maximum, once."""
        for maximum in leaders(self.maxima, RIVAL_MARGIN, most):
            if maximum.ascent.value not in self.polished:
                better = self._repaired(self.surface, maximum, False) if repair else maximum
                better = try_other_skews(self.surface, better)
                self.maxima = distinct([*self.maxima, better])
                self.polished |= {maximum.ascent.value, better.ascent.value}

    def _repaired(self, surface: Surface, maximum: Maximum, is_agreed: bool) -> Maximum:
        maximum = with_levels_refitted(surface, self.levels, maximum, self.rng)
        if self.layout.k > 2 and not is_agreed:
            maximum = with_splits_and_merges(surface, maximum, self.rng)
            maximum = with_levels_refitted(surface, self.levels, maximum, self.rng)
        return maximum

    def _climb_all(self, starts: Floats, margin: float) -> None:
        self.maxima = self._climb(self.surface, starts, self.maxima, margin)

    def _climb(self, surface: Surface, starts: Floats, maxima: list[Maximum], margin: float) -> list[Maximum]:
        """``maxima``, and the ends of ``starts``."""
        ascents = self._ascents(surface, starts, maxima, margin)
        fresh = [Maximum(ascent, frozenset([self.tried + at])) for at, ascent in enumerate(ascents)]
        self.tried += len(fresh)
        self.collapsed += sum(not maximum.usable for maximum in fresh)
        return distinct(maxima + fresh)[:STARTS_AT_ONCE]

    def _ascents(
        self, surface: Surface, starts: Floats, maxima: list[Maximum], margin: float
    ) -> list[Ascent]:
        """Each climb heeds ``maxima`` and no other climb of the call, so that threads change nothing."""
        known, floor = heights(maxima), floor_under(maxima, margin)

        def climb_some(own: Surface, thetas: Floats) -> list[Ascent]:
            ascents = [own.climb(theta, em_steps=EM_STEPS, known=known, floor=floor) for theta in thetas]
            for ascent in ascents:
                ascent.information = np.empty(0)  # large, and not needed before the last climb
            return ascents

        work = len(starts) * surface.sample.rows * (self.layout.free**2 + 200 * self.layout.k)
        if self.threads == 1 or work < WORK_WORTH_THREADS or len(starts) < 2:
            return climb_some(surface, starts)
        stop = Event()

        def climb_apart(thetas: Floats) -> list[Ascent]:
            return climb_some(surface.twin(symmetric=surface.symmetric, ties=surface.ties, stop=stop), thetas)

        groups = np.array_split(starts, min(len(starts), 4 * self.threads))
        ascents = [each for some in thread_map(climb_apart, groups, self.threads, stop.set) for each in some]
        surface.work += sum(ascent.work for ascent in ascents)  # whole numbers, so exact in any order
        return ascents
