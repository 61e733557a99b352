"""Which rows of a sample share a component, and the order in which the kernel reads them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from estimix._core.fit.bundles import BUNDLE, interleave
from estimix.aliases import Floats, Ints
from estimix.caching import cached_property
from estimix.inputs.weights import Weighting


class Interleaving(NamedTuple):
    """Groups in ``order`` of size, eight to a bundle, with the rows of a bundle's groups side by side.

    ``rows`` has the row at each place, or -1 where a group has run out. ``starts`` has the first place of
    each bundle, and then their number. ``firsts`` has that of each group, by its code.
    """

    order: Ints
    starts: Ints
    firsts: Ints
    rows: Ints


@dataclass(frozen=True)
class Grouping:
    """``codes`` number each row's group from 0, with none skipped.

    A group's entry of ``weights`` is the mean of its rows' relative weights, and multiplies its
    log-likelihood. What is left of a row's weight, frequency included, counts within the group.
    """

    codes: Ints
    weights: Floats | None = None

    @classmethod
    def of(cls, codes: Ints, weighting: Weighting) -> "Grouping":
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
        ranks = np.arange(self.count)
        longest = self.sizes[order[np.minimum(ranks[::BUNDLE] + BUNDLE, self.count) - 1]]
        starts = np.append(0, BUNDLE * longest.cumsum())
        firsts = np.empty_like(order)
        firsts[order] = starts[ranks // BUNDLE] + ranks % BUNDLE
        return Interleaving(order, starts, firsts, interleave(self.codes, firsts, starts[-1]))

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
        return self.interleaving.rows[self.interleaving.firsts[groups][places] + BUNDLE * steps], places
