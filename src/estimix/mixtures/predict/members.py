"""Finds the rows of some groups, so that work can be cut into runs of whole groups."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.caching import cached_property


@dataclass(frozen=True)
class Members:
    """Each row's group among ``count``, of which some may have no rows. ``repeats`` weigh rows within it."""

    codes: Ints
    count: int
    repeats: Floats | None = None

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.codes, minlength=self.count)

    @cached_property
    def _sorted(self) -> tuple[Ints, Ints]:
        return np.argsort(self.codes, kind="stable"), self.sizes.cumsum() - self.sizes

    def rows_of(self, groups: Ints) -> Ints:
        (order, starts), sizes = self._sorted, self.sizes[groups]
        return order[np.arange(sizes.sum()) + np.repeat(starts[groups] - (sizes.cumsum() - sizes), sizes)]


def runs_of(loads: Ints, size: int) -> Iterator[slice]:
    """Runs of groups whose ``loads`` add up to about ``size``."""
    edges = [0, *(np.flatnonzero(np.diff(loads.cumsum() // max(1, size))) + 1).tolist(), len(loads)]
    return map(slice, edges, edges[1:])
