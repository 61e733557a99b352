"""Subsamples that stand for the whole data. They depend on what the rows hold, not on their order."""

import math
from dataclasses import replace
from functools import reduce

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.mixtures.model.rows import Sample

MOST_SORTED_ROWS = 100_000
FEW_SORTED_ROWS = 5_000  # the same for one start, whose end does not depend on the subsample
NEIGHBOURS = 8  # rows in a cache line, which a large draw takes together for the cost of one
LEAST_SEEN = 0.5  # of the data's variance in each direction; a draw that has less has missed some rare rows
CHUNK_ROWS = 32_768  # leverages are summed in cache
LEVEL_ROWS = 12  # for each component: what a subsample should hold of a rare level


class Thinner:
    """Draws evenly from the rows sorted by residual, each in proportion to its weight.

    For a search of ``one_start``, it looks at few rows unless those show that it must look further.
    """

    def __init__(self, sample: Sample, rng: np.random.Generator, one_start: bool = False) -> None:
        self.sample, self.rng, self.one_start = sample, rng, one_start
        rows: slice | Ints = slice(sample.rows)
        most = FEW_SORTED_ROWS if one_start else MOST_SORTED_ROWS
        self.is_sorted = sample.rows <= most  # sorting more would cost more than the fit
        if not self.is_sorted:
            rows = self._one_from_each_run(max(most // 5, FEW_SORTED_ROWS // 2))
        order = np.argsort(sort_keys(sample, rows))
        self.order = order if isinstance(rows, slice) else rows[order]
        self.cumulative = None
        if self.is_sorted and sample.weights is not None:
            self.cumulative = sample.weights[self.order].cumsum()

    def _one_from_each_run(self, count: int) -> Ints:
        """A random row from each of ``count`` runs of equal weight."""
        places = (np.arange(count) + self.rng.random(count)) / count
        if self.sample.weights is None:
            return (places * self.sample.rows).astype(np.intp)
        cumulative = self.sample.weights.cumsum()
        return np.searchsorted(cumulative, places * cumulative[-1])

    def _neighbours(self, count: int) -> Ints:
        """About ``count`` rows, in groups that lie together if there are many and they weigh the same."""
        if self.sample.weights is not None or count < NEIGHBOURS * FEW_SORTED_ROWS // 2:
            return self._one_from_each_run(count)
        firsts = self._one_from_each_run(count // NEIGHBOURS) // NEIGHBOURS * NEIGHBOURS
        rows = (firsts[:, None] + np.arange(NEIGHBOURS)).ravel()
        return rows[rows < self.sample.rows]

    def rows(self, count: int) -> Ints:
        if self.cumulative is None:
            return self.order[(_quantiles(count) * len(self.order)).astype(np.intp)]
        return self.order[np.searchsorted(self.cumulative, _quantiles(count) * self.cumulative[-1])]

    def pool(self, count: int) -> Ints:
        """About ``count`` rows to fit lines to, if there are so many."""
        rows = self.rows(min(count, round(self.sample.total)))
        if (inside := self.sample.in_family) is None or not inside.any():
            return rows
        rows = self.rows(round(len(rows) / inside.mean()))  # a hurdle's zeros lie on no line
        return rows[inside[rows]] if inside[rows].any() else np.flatnonzero(inside)[:count]

    def subsamples(self, counts: list[int], k: int, threads: int = 1) -> list[Sample]:
        """About ``counts`` rows each, in rising order.

        A level of m rows has leverage 1 / m, and an even draw can miss it. So rows of high leverage are drawn
        in proportion to it, and weighted down to match.
        """
        if not counts:
            return []
        sample = self.sample
        least = counts[0] / (LEVEL_ROWS * k)
        rare, highest = np.empty(0, np.intp), np.empty(0)
        if not (self.one_start and _is_typical(sample, self.order, least)):
            rare, highest = _high_leverage(sample, least)
        taken = []
        for count in counts:
            evenly = self.is_sorted or 2 * count < len(self.order)
            rows, weights = self.rows(count) if evenly else self._neighbours(count), None
            boosts = highest * (LEVEL_ROWS * k / count)
            if (boosts > 1).any():
                rows, weights = _stratified(sample, rows, rare[boosts > 1], boosts[boosts > 1])
            # Heavy rows are drawn again and again, which adds no information.
            effect = max(1.0, count * sample.design_effect / sample.total)
            taken.append(replace(sample.take(rows, weights, threads), design_effect=effect))
        return taken


def sort_keys(sample: Sample, rows: slice | Ints) -> Floats:
    """The residuals, with a little of the columns to break ties between different rows."""
    keys = sample.y[rows].copy()
    for number, values in enumerate(sample.columns.values()):
        if values is not None:
            keys += 1e-3 * np.sin(np.arange(len(values)) + 1 + number / 3) @ values[:, rows]
    return keys


def leverages(sample: Sample, rows: slice) -> Floats:
    """Each row's highest leverage in any part, times the number of rows."""
    blocks = {id(values): values[:, rows] for values in sample.columns.values() if values is not None}
    lengths = [np.einsum("ij,ij->j", block, block) for block in blocks.values()]
    return reduce(np.maximum, lengths) if lengths else np.ones(len(sample.y[rows]))


def draw_evenly(sample: Sample, rows: Ints, sizes: Floats, count: int) -> Ints:
    """Places in ``rows``, each drawn in proportion to its size, evenly through the sorted responses."""
    order = np.argsort(sample.y[rows])
    return order[draw_by_size(sizes[order], count)]


def draw_by_size(sizes: Floats, count: int) -> Ints:
    """Places, each as often as its size calls for, to within one."""
    cumulative = sizes.cumsum()
    return np.searchsorted(cumulative, _quantiles(count) * cumulative[-1])


def row_weights(sample: Sample, rows: Ints) -> Floats:
    return np.ones(len(rows)) if sample.weights is None else sample.weights[rows]


def _quantiles(count: int) -> Floats:
    return (np.arange(count) + 0.5 + 1e-7) / count  # nudged off the boundaries between rows


def _is_typical(sample: Sample, rows: Ints, least: float) -> bool:
    """Whether these rows show that no level is rare: none has a high leverage, and they span the columns."""
    for values in sample.columns.values():
        if values is not None:
            some = values[:, rows]
            seen = np.linalg.eigvalsh(some @ some.T)[0] / len(rows)
            if seen < LEAST_SEEN or np.einsum("ij,ij->j", some, some).max() > least:
                return False
    return True


def _high_leverage(sample: Sample, least: float) -> tuple[Ints, Floats]:
    """The rows whose leverage in some part, times the number of rows, is over ``least``; and that product."""
    rows, highest = [], []
    for start in range(0, sample.rows, CHUNK_ROWS):
        lengths = leverages(sample, slice(start, min(start + CHUNK_ROWS, sample.rows)))
        high = np.flatnonzero(lengths > least)
        rows.append(start + high)
        highest.append(lengths[high])
    return np.concatenate(rows), np.concatenate(highest)


def _stratified(sample: Sample, even: Ints, rare: Ints, boosts: Floats) -> tuple[Ints, Floats]:
    """The ``even`` draw with the ``rare`` rows drawn anew, ``boosts`` times as often; and their weights."""
    expected = row_weights(sample, rare) * (len(even) / sample.total)
    chances = np.minimum(expected * boosts, 1)
    drawn = draw_evenly(sample, rare, chances, math.ceil(chances.sum()))
    common = even[~np.isin(even, rare)]
    return np.append(common, rare[drawn]), np.append(np.ones(len(common)), expected[drawn] / chances[drawn])
