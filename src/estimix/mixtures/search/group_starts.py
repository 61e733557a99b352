"""Subsamples and starts for rows in groups. Both take a group whole, and judge it by its rows together."""

import math
from dataclasses import replace

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.mixtures.model.groups import SampleGroups
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.search.starts import Seeder, least_squares
from estimix.mixtures.search.subsample import LEVEL_ROWS, Thinner, draw_by_size, leverages, sort_keys
from estimix.mixtures.search.subset_starts import SubsetSeeder

GROUP_WORTH = 3  # in rows: a subsample meant to have n rows has at least n / 3 groups, however long they are
POOL_GROUP_WORTH = 2
POOL_GROUP_ROWS = 12  # of one group in a pool, or two for each coefficient
LINE_RIDGE = 0.02  # for each row. A group says nothing of a covariate that is constant within it


def thinner_for(sample: Sample, rng: np.random.Generator, one_start: bool = False) -> Thinner:
    return Thinner(sample, rng, one_start) if sample.groups is None else GroupThinner(sample, rng)


def seeder_for(
    thinner: Thinner, layout: Layout, rng: np.random.Generator, centre: Floats | None = None
) -> Seeder:
    return (GroupSeeder if isinstance(thinner, GroupThinner) else Seeder)(thinner, layout, rng, centre)


def subset_seeder_for(thinner: Thinner, layout: Layout, rng: np.random.Generator) -> SubsetSeeder:
    return (GroupSubsetSeeder if isinstance(thinner, GroupThinner) else SubsetSeeder)(thinner, layout, rng)


def rows_worth(sample: Sample, rows: int) -> int:
    """How many rows a subsample needs, to hold about as many units as this many independent rows."""
    return rows if sample.groups is None else round(rows * max(1, sample.rows / sample.n_units / GROUP_WORTH))


def whole_groups(sample: Sample, chosen: Ints, weights: Floats | None = None, threads: int = 1) -> Sample:
    """The ``chosen`` groups, with these relative weights. One that is chosen twice becomes two."""
    assert sample.groups is not None
    rows, places = sample.groups.members(chosen)
    within = sample.within_weights
    weights, counts = None if weights is None else weights[places], None if within is None else within[rows]
    return sample.take(rows, weights, threads, counts, places)


def draw_groups(sample: Sample, sizes: Floats, rows: int) -> Sample:
    """Groups that are worth about so many ``rows``. Each is drawn by the mean of its rows' ``sizes``."""
    assert sample.groups is not None
    groups, within = sample.groups, sample.within_weights
    masses = groups.sum(sizes) / (groups.sizes if within is None else groups.sum(within))
    order = np.argsort(groups.sum(sample.y[: sample.rows]) / groups.sizes)
    wanted = rows_worth(sample, rows) * groups.count / sample.rows
    count = max(round(min(wanted, masses.sum())), 2)
    return whole_groups(sample, order[draw_by_size(masses[order], count)])


class GroupThinner(Thinner):
    """Draws evenly from the groups sorted by mean residual, each in proportion to its weight."""

    def __init__(self, sample: Sample, rng: np.random.Generator) -> None:
        assert sample.groups is not None
        self.sample, self.rng, self.groups = sample, rng, sample.groups
        self.keys = sort_keys(sample, slice(sample.rows))
        # The square breaks ties between groups that have one mean.
        self.order = np.argsort(self.groups.sum(self.keys + 1e-3 * self.keys**2) / self.groups.sizes)
        self.masses = np.ones(self.groups.count) if self.groups.weights is None else self.groups.weights

    def _draw(self, chances: Floats) -> Ints:
        """No group twice, as no chance is over 1."""
        return self.order[draw_by_size(chances[self.order], max(math.floor(chances.sum() + 1e-6), 1))]

    def pool_of_groups(self, count: int) -> tuple[Ints, SampleGroups]:
        """The rows of some groups, for fitting lines to, and their groups. Long ones are thinned."""
        sample, groups = self.sample, self.groups
        wanted = count / min(POOL_GROUP_WORTH, sample.rows / groups.count)
        rows, places = groups.members(self._draw(np.minimum(wanted * self.masses / self.masses.sum(), 1)))
        if (inside := sample.in_family) is not None and inside[rows].any():  # a hurdle's zeros lie on no line
            rows, places = rows[inside[rows]], np.unique(places[inside[rows]], return_inverse=True)[1]
        rows = rows[np.lexsort((self.keys[rows], places))]
        sizes = np.bincount(places)
        kept = np.minimum(sizes, max(POOL_GROUP_ROWS, 2 * len(sample.means["location"])))
        codes = np.repeat(np.arange(len(kept)), kept)
        steps = (np.arange(len(codes)) - (kept.cumsum() - kept)[codes] + 0.5) * (sizes / kept)[codes]
        return rows[(sizes.cumsum() - sizes)[codes] + steps.astype(np.intp)], SampleGroups(codes)

    def subsamples(self, counts: list[int], k: int, threads: int = 1) -> list[Sample]:
        """A long group, or one of a rare level, is drawn by its leverage and weighted down to match."""
        sample, taken = self.sample, []
        if counts:
            each = leverages(sample, slice(sample.rows))
            least = self.groups.sum(each if sample.weights is None else each * sample.weights[: sample.rows])
            least *= LEVEL_ROWS * k / sample.total
        for count in counts:
            expected = self.masses * (count / sample.rows * self.groups.count / self.masses.sum())
            chances = np.minimum(np.maximum(expected, least), 1)
            chosen = self._draw(chances)
            weights = expected[chosen] / chances[chosen]
            some = whole_groups(sample, chosen, None if (weights == 1).all() else weights, threads)
            taken.append(replace(some, design_effect=max(1.0, count * sample.design_effect / sample.total)))
        return taken


def _group_means(values: Floats, groups: SampleGroups) -> Floats:
    """For rows that lie group after group, along the last axis."""
    return np.add.reduceat(values, groups.sizes.cumsum() - groups.sizes, axis=-1) / groups.sizes


class GroupSeeder(Seeder):
    """Passes each line through a few whole groups, and gives it the groups that are nearest."""

    thinner: GroupThinner

    def _fill_pool(self, wanted: int, centre: Floats | None) -> None:
        rows, self.groups = self.thinner.pool_of_groups(wanted)
        self.y, self.x = self.sample.y[rows], self.sample.matrix("location")[:, rows]
        if centre is not None:
            self.y = self.y - centre @ self.x
        self.levels = np.sort(_group_means(self.y, self.groups))

    def _unit_distances(self, distances: Floats) -> Floats:
        return _group_means(distances**2, self.groups)[..., self.groups.codes]

    def elemental_lines(self, remote: np.ndarray) -> Floats:
        sizes, k, p = self.groups.sizes, self.layout.k, len(self.x)
        length = math.ceil(sizes.mean())
        # Each group's rows, thinned or repeated to one length.
        table = (sizes.cumsum() - sizes)[:, None] + ((np.arange(length) + 0.5) * sizes[:, None] // length)
        members, each = table.astype(np.intp), math.ceil(p / sizes.mean())
        draws = self.rng.random((k, len(remote), each))
        chosen = (draws * len(sizes)).astype(np.intp)
        lines, distances = np.empty((len(remote), k, p)), np.full((int(remote.sum()), len(sizes)), np.inf)
        for j in range(k):
            if j > 0:
                squares = _group_means((self.y - lines[remote, j - 1] @ self.x) ** 2, self.groups)
                cumulative = np.minimum(distances, squares, out=distances).cumsum(axis=1)
                chosen[j, remote] = (
                    cumulative[:, None] < (draws[j, remote] * cumulative[:, -1:])[..., None]
                ).sum(2)
            rows = members[chosen[j]].reshape(len(remote), -1)
            lines[:, j] = least_squares(self.x.T[rows], self.y[rows], LINE_RIDGE * rows.shape[1])
        return lines


class GroupSubsetSeeder(SubsetSeeder):
    """Its subsets are of whole groups, which it tells apart by their levels, trends and spreads."""

    def _pool(self, thinner: Thinner, wanted: int) -> Ints:
        assert isinstance(thinner, GroupThinner)
        rows, self.groups = thinner.pool_of_groups(wanted)
        return rows

    def _described(self, variables: Floats) -> Floats:
        means = self._by_unit(variables)
        deviations = self.y - means[-1]
        return np.vstack([self._by_unit(np.vstack([self.x * deviations, np.abs(deviations)])), means])

    def _by_unit(self, values: Floats) -> Floats:
        return _group_means(values, self.groups)[..., self.groups.codes]
