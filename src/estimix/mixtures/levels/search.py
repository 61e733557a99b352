"""The search for the best fit of a model with eliminated terms."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from estimix.aliases import Floats
from estimix.mixtures.levels.within import within_starts
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parameters import plain_theta
from estimix.mixtures.model.penalties import is_cut_off
from estimix.mixtures.model.rows import Sample, padded
from estimix.mixtures.search.maxima import Maximum, is_usable, leaders
from estimix.mixtures.search.objective import EM_STEPS, Surface
from estimix.mixtures.search.plan import FULL_SEARCH, Plan
from estimix.mixtures.search.search import Found, Search
from estimix.mixtures.search.starts import single_starts

CANDIDATE_MARGIN, CANDIDATES = 10, 2  # of the maxima without the effects
RANKING_GAIN = 0.05
NOTABLE = 0.3  # of the residuals' spread: effects that vary less hide nothing


def search_levels(
    sample: Sample,
    layout: Layout,
    penalised: bool,
    threads: int,
    plan: Plan,
    n_starts: int | None,
    rng: np.random.Generator,
    given: Sequence[Floats],
    exact: bool = True,
) -> tuple[Found, Surface]:
    """The arguments are those of `Search`, which finds starts on the rows without their effects."""
    found = Found([], 0, 0, False, False, 0, False)
    starts = [(sample, theta, frozenset([at])) for at, theta in enumerate([*given, *plan.hints])]
    if n_starts != 0 and layout.k == single_starts(layout) == 1 and not layout.slanted:
        starts.append((sample, plain_theta(layout, sample), frozenset([len(starts)])))
    elif n_starts != 0:
        for plain, rows in _without_levels(sample, layout, threads):
            found = Search(plain, layout, True, threads, FULL_SEARCH._replace(short=True)).run(n_starts, rng)
            tops = leaders(found.maxima, CANDIDATE_MARGIN, CANDIDATES)
            starts += [(rows, top.ascent.theta, top.starts) for top in tops]
    if n_starts != 0 and layout.k == 1:
        for rows, theta in within_starts(sample, layout):
            starts.append((rows, theta, frozenset([max(found.tried, len(starts))])))
    best, is_alone = None, len(starts) == 1
    for rows, theta, numbers in starts:
        surface = Surface(rows, layout, penalised, threads=threads)
        ascent = surface.climb(theta, em_steps=EM_STEPS, exact=exact and is_alone, rough_gain=RANKING_GAIN)
        rank = is_usable(ascent), ascent.merit
        if best is None or rank > best[0]:
            best = rank, surface, Maximum(ascent, numbers)
    assert best is not None
    _, surface, winner = best
    if exact and not is_alone and winner.usable:
        winner.ascent = surface.climb(winner.ascent.theta, exact=True)
    return found._replace(
        maxima=[winner],
        tried=max(found.tried, len(starts)),
        in_doubt=False,
        fewest_rows=surface.fewest_rows,
        cut_off=is_cut_off(winner.ascent.theta, sample, layout),
    ), surface


def _without_levels(sample: Sample, layout: Layout, threads: int) -> Iterator[tuple[Sample, Sample]]:
    """Rows for the usual search, and those on which its maxima climb again.

    Large effects hide components and skew, so a second search takes away those that a symmetric component
    finds. That cannot be the only one, as they also take up the components wherever a level's rows share one.
    """
    yield replace(sample, level_terms={}), sample
    if "location" not in sample.level_terms:
        return
    single, terms = layout.with_components(1), {"location": sample.level_terms["location"]}
    surface = Surface(replace(sample, level_terms=terms), single, True, symmetric=True, threads=threads)
    ascent = surface.climb(plain_theta(single, sample), em_steps=EM_STEPS, rough_gain=RANKING_GAIN)
    assert surface.averaged is not None
    effects = surface.averaged.effects(ascent.theta)
    shifts = padded(effects.shifts("location", terms)[0])
    if is_usable(ascent) and shifts.std() > NOTABLE * sample.coordinates.spread:
        offset = sample.offsets.get("location", 0) + sample.coordinates.unit * shifts
        plain = replace(
            sample, level_terms={}, y=sample.y - shifts, offsets={**sample.offsets, "location": offset}
        )
        yield plain, replace(sample, level_start=effects)
