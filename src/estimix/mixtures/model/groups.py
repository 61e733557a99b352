"""Which rows of a sample share a component, and the order in which the kernel reads them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from estimix._core.fit.bundles import BLOCK_ROWS, BUNDLE, interleave
from estimix.aliases import Floats, Ints
from estimix.caching import cached_property
from estimix.inputs.weights import Weighting

_STACKED_SHARE = 0.8  # a bundle is stacked if that takes under this share of the places


class Interleaving(NamedTuple):
    """Groups in ``order`` of size, eight to a bundle, with the rows of a bundle's groups side by side.

    A bundle of long and uneven groups is stacked instead: each group in turn fills whole blocks.

    ``rows`` has the row at each place, or -1 where a group has run out. ``boundaries`` has the first place of
    each bundle, then their number, and then where each group ends, or 0 if its bundle is not stacked.
    ``firsts`` has the first place of each group, by its code, and ``strides`` the gap between its rows.
    """

    order: Ints
    boundaries: Ints
    firsts: Ints
    strides: Ints
    rows: Ints


@dataclass(frozen=True)
class SampleGroups:
    """``codes`` number each row's group from 0, with none skipped.

    A group's entry of ``weights`` is the mean of its rows' relative weights, and multiplies its
    log-likelihood. What is left of a row's weight, frequency included, counts within the group.
    """

    codes: Ints
    weights: Floats | None = None

    @classmethod
    def of(cls, codes: Ints, weighting: Weighting) -> "SampleGroups":
        if weighting.relative is None:
            return cls(codes)
        return cls(codes, np.bincount(codes, weighting.total) / np.bincount(codes, weighting.counts))

    @cached_property
    def sizes(self) -> Ints:
        """The rows in each group, whatever their weights."""
        return np.bincount(self.codes)

    @property
    def count(self) -> int:
        return len(self.sizes)

    @cached_property
    def interleaving(self) -> Interleaving:
        order = np.argsort(self.sizes, kind="stable")
        sizes = np.append(self.sizes[order], np.zeros(-self.count % BUNDLE, np.intp)).reshape(-1, BUNDLE)
        lengths = BUNDLE * np.append(sizes[:-1, -1], sizes[-1].max())
        long = np.flatnonzero(lengths > BUNDLE * BLOCK_ROWS)  # so that a stacked bundle is a run alone
        blocks = -(-sizes[long] // BLOCK_ROWS) * BLOCK_ROWS
        saves = blocks.sum(axis=1) < _STACKED_SHARE * lengths[long]
        stacked, blocks = long[saves], blocks[saves]
        lengths[stacked] = blocks.sum(axis=1)
        starts = np.append(0, lengths.cumsum())
        ends, places = np.zeros_like(sizes), starts[:-1, None] + np.arange(BUNDLE)
        ends[stacked] = starts[stacked, None] + blocks.cumsum(axis=1)
        places[stacked] = ends[stacked] - blocks
        firsts, strides = np.empty_like(order), np.full_like(order, BUNDLE)
        firsts[order] = places.ravel()[: self.count]
        strides[order[ends.ravel()[: self.count] > 0]] = 1
        rows = interleave(self.codes, firsts, strides, starts[-1])
        return Interleaving(order, np.append(starts, ends), firsts, strides, rows)

    @cached_property
    def heads(self) -> Ints:
        """The first row of each group."""
        return self.interleaving.rows[self.interleaving.firsts]

    def sum(self, values: Floats) -> Floats:
        """Adds up the last axis, which has an entry for each row, within each group."""
        sums = [np.bincount(self.codes, each, self.count) for each in values.reshape(-1, len(self.codes))]
        return np.reshape(sums, (*values.shape[:-1], self.count))

    def members(self, groups: Ints) -> tuple[Ints, Ints]:
        """The rows of these groups, which may repeat, one group after another; and each row's place."""
        sizes = self.sizes[groups]
        places = np.repeat(np.arange(len(groups)), sizes)
        steps = np.arange(len(places)) - (sizes.cumsum() - sizes)[places]
        layout, own = self.interleaving, groups[places]
        return layout.rows[layout.firsts[own] + layout.strides[own] * steps], places
