"""Starts for a remote cluster that is too small to show in a subsample.

Heavy tails absorb such rows, so no climb from the subsample's maxima would give them a component.
"""

import numpy as np

from estimix._core.fit.climb import Ascent
from estimix.aliases import Floats, Ints
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.rows import Sample

TAIL_START = 2.5  # in standard deviations of the least-squares residuals


def remote_starts(sample: Sample, layout: Layout, best: Ascent, most_rows: int) -> list[Floats]:
    """``best`` with each component in turn moved onto rows that lie beyond a gap in the residuals."""
    starts, y, groups = [], sample.y[: sample.rows] / sample.coordinates.spread, sample.groups
    if groups is not None:
        y = groups.sum(y) / groups.sizes
        y /= y.std() + 1e-300
    for side in (1, -1):
        rows = _beyond_gap(y, side, most_rows)
        rows = rows if groups is None else groups.members(rows)[0]
        count = len(rows) if sample.weights is None else sample.weights[rows].sum()
        if count and not ((count / 2 < best.counts) & (best.counts < 2 * count)).any():
            starts += [_moved(sample, layout, best, j, rows, count) for j in range(layout.k)]
    return starts


def _beyond_gap(y: Floats, side: int, most_rows: int) -> Ints:
    rows = np.flatnonzero(y > TAIL_START if side > 0 else y < -TAIL_START)
    if len(rows) > most_rows:
        rows = rows[np.argpartition(-side * y[rows], most_rows)[: most_rows + 1]]
    rows = rows[np.argsort(-side * y[rows])]
    sizes = np.append(side * y[rows], TAIL_START)[: most_rows + 1]
    # In a t tail, i log(i-th largest / next largest) is exponential with mean 1 / df, whatever i is.
    gaps = np.arange(len(sizes)) * -np.diff(np.log(sizes), prepend=0.0)
    is_wide = gaps.max() > 1.5 + 12 * np.sort(gaps)[(len(gaps) - 1) // 2]
    return rows[: gaps.argmax() if is_wide else 0]


def _moved(sample: Sample, layout: Layout, best: Ascent, j: int, rows: Ints, count: float) -> Floats:
    x, y, means = sample.matrix("location")[:, rows].T, sample.y[rows], sample.means
    line = np.linalg.lstsq(x, y, rcond=None)[0]
    variance = np.mean((y - x @ line) ** 2) + best.counts[j] / best.precisions[j] / len(rows)
    shares = best.counts.copy()
    shares[j] = count
    theta = best.theta.copy()
    theta[j, layout.span["location"]] = line
    sample.set_log_variances(theta[j], layout, layout.family.start_scale(np.log(variance)))
    theta[j, layout.span["skew"]] = layout.blank()[j, layout.span["skew"]]
    theta[:, layout.span["gate"]] = np.log(shares)[:, None] * means["gate"]
    return layout.tidy(theta)
