"""The probability, mean and variance of one family within a range. Ends are included, and may be infinite."""

from functools import cache

import numpy as np
from scipy import special

from estimix.aliases import Floats
from estimix.families.base import Family, Values, log_complement, on_rows

# A difference of two tails loses digits if it is a smaller share of them than this. The density is then
# nearly constant over the range, and a few nodes integrate it.
NARROW, NARROW_NODES = 1e-2, 5
# A moment is summed outward from the peak, over panels that double in width.
PANEL_NODES, MOST_PANELS = 12, 48
NEGLIGIBLE = 1e-14  # a panel that adds a smaller share than this is the last
MOST_COUNTS = 1 << 18  # probabilities that are worked out at once


@cache
def _gauss_legendre(count: int) -> tuple[Floats, Floats]:
    """Nodes from 0 to 1, as a column, and their weights."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes[:, None] + 1) / 2, weights / 2


def log_within(family: Family, at: Values, low: Floats, high: Floats, width: Floats | None = None) -> Floats:
    """log P(low <= Y <= high), for ends with a value for each row. ``width`` may have more digits."""
    with np.errstate(all="ignore"):
        width = high - low if width is None else width
        before, onward = _tails(family, at, np.ceil(low) - 1 if family.discrete else low)
        through, after = _tails(family, at, high)
        is_lower = through < onward
        whole = np.where(is_lower, through, onward)
        gap = np.minimum(np.where(is_lower, before, after) - whole, 0)
        out = np.where(whole == -np.inf, whole, whole + log_complement(gap))
        if not family.discrete and (is_narrow := (gap > -NARROW) & (width > 0) & (width < np.inf)).any():
            some, ends = cells(at, is_narrow), (np.broadcast_to(each, out.shape) for each in (low, width))
            out[is_narrow] = _log_integral(family, some, *(each[is_narrow] for each in ends))
        is_empty = (
            (low > high)
            | (low == np.inf)
            | (high == -np.inf)
            | (width < 0)
            | ((width == 0) & (not family.discrete))
        )
    return np.where(np.isnan(at.location), np.nan, np.where(is_empty, -np.inf, out))


def _tails(family: Family, at: Values, y: Floats) -> tuple[Floats, Floats]:
    """`Family.log_tails`, with no work for the infinite ends, of which censored rows have many."""
    below, above = np.empty((2, *at.location.shape))
    below[:], above[:] = np.where(y < 0, -np.inf, 0.0), np.where(y < 0, 0.0, -np.inf)
    if len(rows := np.flatnonzero(~np.isinf(y))):
        below[..., rows], above[..., rows] = family.log_tails(y[rows], on_rows(at, rows))
    return below, above


def cells(at: Values, chosen: np.ndarray) -> Values:
    """The parameters as vectors, where a mask of the location's shape is true. A constant stays single."""
    return Values(
        at.location[chosen],
        *(each.ravel() if each.size == 1 else np.broadcast_to(each, chosen.shape)[chosen] for each in at[1:]),
    )


def _log_integral(family: Family, at: Values, low: Floats, width: Floats) -> Floats:
    nodes, weights = _gauss_legendre(NARROW_NODES)
    span = width if family.additive else np.log1p(width / low)
    start = at._replace(location=at.location - family.link(low, at.trials))
    return special.logsumexp(_log_height(family, start, span * nodes), axis=0, b=weights[:, None]) + np.log(
        span
    )


def _log_height(family: Family, at: Values, linked: Floats) -> Floats:
    """The log-density on the link's scale, which the location shifts. At the link's zero it is that of y."""
    return family.log_density(
        family.inverse_link(np.zeros(1), at.trials), at._replace(location=at.location - linked)
    )


def moments_within(family: Family, at: Values, low: Floats, high: Floats, order: int) -> Floats:
    """The mean given the range, and if ``order`` is 2 the variance, on a first axis. Not finite if none.

    The arguments are vectors, and each range must have some probability.
    """
    with np.errstate(all="ignore"):
        centre, sums = (_summed if family.discrete else _integrated)(family, at, low, high, order)
        shift = sums[1] / sums[0]
        return np.array([centre + shift, *np.maximum(sums[2:] / sums[0] - shift**2, 0)])


def _integrated(family: Family, at: Values, low: Floats, high: Floats, order: int) -> tuple[Floats, Floats]:
    """A value near the peak, and the integrals of the powers of the distance from it, to a common factor."""
    ends = family.link(low, at.trials), family.link(high, at.trials)
    peak = np.clip(at.location, *ends)
    centre, centred = family.inverse_link(peak, at.trials), at._replace(location=at.location - peak)
    top, sums = _log_height(family, centred, np.zeros(1)), np.zeros((order + 1, len(peak)))
    for side, reach in ((-1, peak - ends[0]), (1, ends[1] - peak)):
        sums += _outward(family, centred, top, side, reach, order)
    if not family.additive:
        sums *= centre ** np.arange(order + 1)[:, None]
        # These tails can fall for a long way before they diverge, so the family is asked.
        for power, whole in enumerate([family.mean, family.variance][:order], start=1):
            exists = np.isfinite(whole(at._replace(location=np.zeros(1))))
            sums[power] = np.where(exists | (high < np.inf), sums[power], np.inf)
    return centre, sums


def _outward(family: Family, at: Values, top: Floats, side: int, reach: Floats, order: int) -> Floats:
    """The integrals from the link's zero, where the log-density is ``top``, for ``reach`` to one side."""
    nodes, weights = _gauss_legendre(PANEL_NODES)
    sums, rows = np.zeros((order + 1, len(top))), np.flatnonzero(reach > 0)
    unit = at.sigma if family.additive else np.minimum(at.sigma, 1)
    outer = np.minimum(unit / np.maximum(1, np.abs(at.skew)), reach)
    # Far into a tail the density falls much faster than sigma says.
    steep = rows
    for _ in range(MOST_PANELS):
        fall = top[steep] - _log_height(family, on_rows(at, steep), side * outer[steep])
        if not len(steep := steep[fall > 2]):
            break
        outer[steep] /= 4
    inner, outer, last = np.zeros(len(rows)), outer[rows], np.zeros((order + 1, len(rows)))
    for panel in range(1, 20 * MOST_PANELS):
        linked = side * (inner + (outer - inner) * nodes)
        heights = np.exp(_log_height(family, on_rows(at, rows), linked) - top[rows]) * (outer - inner)
        distance = linked if family.additive else np.expm1(linked)
        added = np.array(
            [weights @ np.where(heights > 0, heights * distance**p, 0) for p in range(order + 1)]
        )
        sums[:, rows] += added
        is_live = (outer < reach[rows]) & (np.abs(added) > NEGLIGIBLE * np.abs(sums[:, rows])).any(axis=0)
        if panel >= MOST_PANELS:  # only a power tail is left, whose panels form a geometric series
            is_open, ratio = is_live & (reach[rows] == np.inf), np.nan_to_num(added / last)
            sums[:, rows] += np.where(
                is_open, added * np.where(ratio < 1 - 1e-9, ratio / (1 - ratio), np.inf), 0
            )
            is_live &= ~is_open
        if not len(rows := rows[is_live]):
            break
        inner, outer, last = outer[is_live], np.minimum(2 * outer[is_live], reach[rows]), added[:, is_live]
    return sums


def _summed(family: Family, at: Values, low: Floats, high: Floats, order: int) -> tuple[Floats, Floats]:
    """As `_integrated`. An open range that holds the mean is the whole, less the counts below it."""
    low, mean = np.maximum(low, 0), np.broadcast_to(family.mean(at), low.shape)
    centre, is_rest = np.clip(mean, low, high), (high == np.inf) & (mean > low)
    top = np.where(is_rest, 0, family.log_density(np.round(centre), at))
    start, stop = np.where(is_rest, 0, low), np.where(is_rest, low - 1, high)
    sums, rows, size = np.zeros((order + 1, len(low))), np.flatnonzero(start <= stop), 4
    while len(rows):
        size = max(4, min(2 * size, MOST_COUNTS // len(rows)))
        counts = start[rows] + np.arange(size, dtype=float)[:, None]
        chances = np.where(
            counts > stop[rows], 0, np.exp(family.log_density(counts, on_rows(at, rows)) - top[rows])
        )
        added = np.array([(chances * (counts - centre[rows]) ** p).sum(axis=0) for p in range(order + 1)])
        sums[:, rows] += added
        start[rows] += size
        adds_more = (np.abs(added) > NEGLIGIBLE * np.abs(sums[:, rows])).any(axis=0)
        rows = rows[(start[rows] <= stop[rows]) & (adds_more | (counts[0] <= centre[rows]))]
    whole = np.array(np.broadcast_arrays(1.0, np.zeros(len(low)), family.variance(at)))[: order + 1]
    return centre, np.where(is_rest, whole - sums, sums)
