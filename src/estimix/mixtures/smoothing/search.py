"""The search for the best fit of a model with smooth terms. Fits are ranked by their marginal likelihood."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from estimix.aliases import Floats
from estimix.mixtures.levels.search import search_levels
from estimix.mixtures.levels.within import within_starts, within_thetas
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parameters import plain_theta
from estimix.mixtures.model.penalties import is_cut_off
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.search.group_starts import thinner_for
from estimix.mixtures.search.maxima import Maximum, leaders
from estimix.mixtures.search.plan import Plan
from estimix.mixtures.search.search import FIXED_SEED, Found, Search
from estimix.mixtures.search.starts import single_starts
from estimix.mixtures.smoothing.crossings import Crossings
from estimix.mixtures.smoothing.knees import proposed_knees
from estimix.mixtures.smoothing.leverage import has_scale_spline, is_pinched
from estimix.mixtures.smoothing.outline import outline_of
from estimix.mixtures.smoothing.restriction import Restrictor
from estimix.mixtures.smoothing.selection import Choice, Selector

PILOT_ROWS, PILOT_SHARE = 5_000, 1 / 32  # on large data, smoothness is first chosen on a subsample
# The columns that an outline keeps of each curve. Stiff ones find the components; supple ones follow them.
STRAIGHT_OUTLINE: dict[str, int] = {}
STIFF_OUTLINE = {"location": 2, "gate": 1}
SUPPLE_OUTLINE = {"location": 6, "scale": 1, "gate": 2}
FINE_OUTLINE = {"location": 12, "scale": 2, "gate": 3}
ROWS_FOR_EACH_COLUMN = 6  # or else an outline's maxima are chance's
CANDIDATE_MARGIN, CANDIDATES = 10, 3  # of an outline's maxima
SAME_EVIDENCE, MOST_TRADES = 0.1, 10
UNSETTLED = (
    "The smoothing parameters did not settle. The data may not support so many smooth terms: try a straight "
    "line, or a constant, in the parts that matter least."
)


class _Start(NamedTuple):
    """``origin`` is the search that found it, and ``numbers`` are that search's starts which led there."""

    theta: Floats
    numbers: frozenset[int]
    origin: Found


class SmoothSearch:
    """Takes what `Search` does. ``choice`` is that of the last run."""

    choice: Choice

    def __init__(self, sample: Sample, layout: Layout, penalised: bool, threads: int, plan: Plan) -> None:
        self.sample, self.layout, self.threads, self.plan = sample, layout, threads, plan
        self.penalised, self.pilot = penalised, sample
        size = max(PILOT_ROWS * layout.k, round(PILOT_SHARE * sample.rows))
        if sample.rows >= 4 * size and not sample.level_terms:  # a subsample would thin the levels
            thinner = thinner_for(sample, np.random.default_rng(FIXED_SEED), one_start=layout.k == 1)
            self.pilot = thinner.subsamples([size], layout.k, threads)[0]

    def run(self, n_starts: int | None, rng: np.random.Generator, given: Sequence[Floats] = ()) -> Found:
        """A supple scale can close in on a lone row that the location passes through. It is then propped."""
        found = self._run(n_starts, rng, given)
        if self.penalised or not has_scale_spline(self.layout):
            return found
        plain = self.choice
        if plain.is_sound and not is_pinched(plain.ascent.theta, self.sample, self.layout):
            return found
        propped = replace(self.sample, props_scale=True)
        self.sample, self.pilot = propped, propped if self.pilot is self.sample else self.pilot
        return self._run(n_starts, rng, given)

    def _run(self, n_starts: int | None, rng: np.random.Generator, given: Sequence[Floats]) -> Found:
        sample, layout, thetas = self.sample, self.layout, [*given, *self.plan.hints]
        has_one_start = layout.k == single_starts(layout) == 1 and not layout.slanted and not layout.effects
        if has_one_start and sample.level_terms:
            has_one_start = not any(within_starts(sample, layout))
        thetas += [plain_theta(layout, sample)] * (has_one_start and n_starts != 0)
        thetas += within_thetas(sample, layout) if layout.k == 1 and n_starts != 0 else []
        origin = Found([], len(thetas), 0, False, False, 0, False)
        starts = [_Start(theta, frozenset([at]), origin) for at, theta in enumerate(thetas)]
        if n_starts != 0 and not has_one_start and sample.level_terms:
            starts.append(self._with_levels(n_starts, rng))
        elif n_starts != 0 and not has_one_start:
            starts += self._from_outlines(n_starts, rng)
        start, rough = starts[0], None
        if len(starts) > 1 or (self.pilot is not self.sample and not given):
            start, rough = self._best_of(starts, trades=n_starts != 0 and not sample.level_terms)
        selector = Selector(self.sample, layout, self.penalised, self.threads)
        if rough is None or rough.marginal is None:
            self.choice = selector.run(start.theta)
        else:
            self.choice = selector.run(rough.ascent.theta, rough.logs)
        if self.choice.is_sound:
            self.choice = self._refined(self.choice, selector)
        return start.origin._replace(
            maxima=[Maximum(self.choice.ascent, start.numbers)],
            in_doubt=False,
            cut_short=False,
            fewest_rows=self.choice.surface.fewest_rows,
            cut_off=is_cut_off(self.choice.ascent.theta, sample, layout),
        )

    def _refined(self, choice: Choice, selector: Selector) -> Choice:
        """Allows for the curves in ``random=``, then tries knees. A step that fails is undone."""
        problem, restricts = (self.sample, self.layout, self.penalised, self.threads), False
        edf = float(selector.edfs @ selector.is_located)
        if self.layout.effects and Restrictor(choice.surface.sample, self.layout).is_needed(
            choice.ascent, edf
        ):
            other = Selector(*problem, restricts=True).run(choice.ascent.theta, choice.logs)
            choice, restricts = (other, True) if other.is_sound else (choice, False)
        knees, logs = proposed_knees(choice, selector.spare_rows)
        other = Selector(*problem, knees, restricts).run(choice.ascent.theta, logs) if knees.any() else choice
        return other if other.is_sound else choice

    def _from_outlines(self, n_starts: int | None, rng: np.random.Generator) -> Iterator[_Start]:
        """The straight outline gets the full search, so that curves never do worse than lines."""
        layout, pilot = self.layout, self.pilot
        curves = [curve for curve in layout.parts["location"].curves if curve.kind != "re"]
        has_effects = len(curves) < len(layout.parts["location"].curves)
        room = pilot.total / (ROWS_FOR_EACH_COLUMN * layout.k * max(len(curves), 1)) - 2
        outlines = [STRAIGHT_OUTLINE] * (layout.k > 1) + [STIFF_OUTLINE] * (layout.k > 1 or room < 6)
        outlines += [SUPPLE_OUTLINE] * (room >= 6) + [FINE_OUTLINE] * (
            room >= 24 and layout.k > 1 and bool(curves)
        )
        for ranks in outlines:
            is_full = ranks is STRAIGHT_OUTLINE and not self.plan.short
            # Large effects would hide one component's skew and tails.
            is_pooled = ranks is STIFF_OUTLINE if layout.k > 1 else has_effects
            pooled = self._pooled_curve() if is_pooled else None
            outline = outline_of(self.sample if is_full else pilot, layout, ranks, pooled)
            search = Search(outline.sample, outline.layout, True, self.threads, Plan(short=not is_full))
            found = search.run(n_starts, rng)
            for top in leaders(found.maxima, CANDIDATE_MARGIN, CANDIDATES):
                yield _Start(top.ascent.theta @ outline.embedding, top.starts, found)

    def _with_levels(self, n_starts: int | None, rng: np.random.Generator) -> _Start:
        """One outline serves, as climbs with eliminated terms are costly. Its effects start later ones."""
        outline = outline_of(self.sample, self.layout, SUPPLE_OUTLINE)
        problem = outline.sample, outline.layout, True, self.threads, Plan()
        found, surface = search_levels(*problem, n_starts, rng, [], exact=False)
        top = found.maxima[0]
        assert surface.averaged is not None
        self.pilot = self.sample = replace(
            self.sample, level_start=surface.averaged.effects(top.ascent.theta)
        )
        return _Start(top.ascent.theta @ outline.embedding, top.starts, found)

    def _pooled_curve(self) -> Floats | None:
        """The location of a single component, which has any fine detail that all of them have."""
        single = self.layout.with_components(1)
        if not single.parts["location"].curves:
            return None
        theta = plain_theta(single, self.pilot)
        if single.slanted:  # a skew of zero is always stationary
            single.parts["skew"].set_level(theta, 1.0, self.pilot.means)
        end = Selector(self.pilot, single, True, self.threads).run(theta, exact=False)
        return None if end.marginal is None else end.ascent.theta[0, single.span["location"]]

    def _best_of(self, starts: list[_Start], trades: bool) -> tuple[_Start, Choice]:
        # A subsample is always penalised, as in `Search`.
        selector = Selector(
            self.pilot, self.layout, self.penalised or self.pilot is not self.sample, self.threads
        )
        start, best = max(
            ((each, selector.run(each.theta, exact=False)) for each in starts), key=lambda end: _rank(end[1])
        )
        if not trades or self.layout.k == 1:
            return start, best
        crossings = Crossings(self.pilot, self.layout)
        for _ in range(MOST_TRADES if best.marginal is not None else 0):
            assert best.marginal is not None
            ascent, ridge = best.ascent, best.penalties.ridge(best.marginal.precisions(best.logs))
            traded = crossings.starts(ascent.theta, ridge, np.sqrt(ascent.counts / ascent.precisions))
            ends = (selector.run(theta, exact=False) for theta in traded)
            better = next((end for end in ends if _rank(end) > _rank(best, SAME_EVIDENCE)), None)
            if better is None:
                break
            best = better
        return start, best


def _rank(choice: Choice, lead: float = 0.0) -> tuple[bool, float]:
    return choice.is_sound, choice.evidence + lead
