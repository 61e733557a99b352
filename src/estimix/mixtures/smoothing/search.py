"""The search for the best fit of a model with smooth terms."""

from collections.abc import Sequence

import numpy as np

from estimix.aliases import Floats
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parameters import plain_theta
from estimix.mixtures.model.penalties import is_cut_off
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.search.group_starts import thinner_for
from estimix.mixtures.search.maxima import Maximum, leaders
from estimix.mixtures.search.plan import FULL_SEARCH, Plan
from estimix.mixtures.search.search import BACKBONE, Found, Search
from estimix.mixtures.search.starts import single_starts
from estimix.mixtures.smoothing.outline import outline_of
from estimix.mixtures.smoothing.selection import Choice, Selector

PILOT_ROWS, PILOT_SHARE = 10_000, 1 / 16  # on large data, smoothness is first chosen on a subsample
# The columns that an outline keeps of each curve. Stiff ones find the components; supple ones follow them.
OUTLINES = ({"location": 2, "gate": 1}, {"location": 6, "scale": 1, "gate": 2})
ROWS_FOR_EACH_COLUMN = 8
CANDIDATE_MARGIN, CANDIDATES = 10, 3  # of an outline's maxima
UNSETTLED = (
    "The smoothing parameters did not settle. The data may not support so many smooth terms: try a straight "
    "line, or a constant, in the parts that matter least."
)


def search_smooth(
    sample: Sample,
    layout: Layout,
    penalised: bool,
    threads: int,
    plan: Plan,
    n_starts: int | None,
    rng: np.random.Generator,
    given: Sequence[Floats],
) -> tuple[Found, Choice]:
    """The arguments are those of `Search`. Starts are ranked by their marginal likelihood."""
    pilot = _pilot(sample, layout, threads)
    found = Found([], 0, 0, False, False, 0, False)
    starts = [(theta, frozenset([at])) for at, theta in enumerate([*given, *plan.hints])]
    if n_starts != 0 and layout.k == single_starts(layout) == 1 and not layout.slanted:
        starts.append((plain_theta(layout, sample), frozenset([len(starts)])))
    elif n_starts != 0:
        for ranks in OUTLINES[layout.k == 1 :]:
            outline = outline_of(pilot if layout.k == 1 else sample, layout, ranks)
            search = Search(outline.sample, outline.layout, True, threads, FULL_SEARCH._replace(short=True))
            found = search.run(n_starts, rng)
            tops = leaders(found.maxima, CANDIDATE_MARGIN, CANDIDATES)
            starts += [(each.ascent.theta @ outline.embedding, each.starts) for each in tops]
    theta, numbers, logs = *starts[0], None
    if len(starts) > 1 or pilot is not sample:
        rough = Selector(pilot, layout, penalised or pilot is not sample, threads)
        ends = [(rough.run(start, exact=False), own) for start, own in starts]
        best, numbers = max(ends, key=lambda end: end[0].evidence)
        if best.marginal is not None:
            theta, logs = best.ascent.theta, best.logs
    choice = Selector(sample, layout, penalised, threads).run(theta, logs)
    return found._replace(
        maxima=[Maximum(choice.ascent, numbers)],
        tried=max(found.tried, len(starts)),
        in_doubt=False,
        fewest_rows=choice.surface.fewest_rows,
        cut_off=is_cut_off(choice.ascent.theta, sample, layout),
    ), choice


def _pilot(sample: Sample, layout: Layout, threads: int) -> Sample:
    size = max(PILOT_ROWS * layout.k, round(PILOT_SHARE * sample.rows))
    if sample.rows < 4 * size:
        return sample
    thinner = thinner_for(sample, np.random.default_rng(BACKBONE), one_start=layout.k == 1)
    return thinner.subsamples([size], layout.k, threads)[0]
