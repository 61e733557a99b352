"""The dummies of several factors, held as codes: their rank, their singletons and their connected sets."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from estimix._core.linalg import levels
from estimix._core.linalg.dummy_rank import dummy_rank
from estimix.aliases import Floats, Ints
from estimix.design.values import Mask

# What exact elimination may spend beyond a few terms for each code: about a second, and 200 MB.
RANK_WORK, RANK_ROOM, TERMS_FOR_A_CODE = 200_000_000, 16_000_000, 30


class Dummies:
    """Factors from the largest to the smallest. All their levels are numbered in one sequence.

    Attributes
    ----------
    codes : factors x rows
    order : list of int
        Each factor's place among those that were given.
    spans : list of slice
        The numbers of each factor's levels, none of which is without a row.
    """

    def __init__(self, codes: Sequence[Ints], sizes: Sequence[int]) -> None:
        self.order = sorted(range(len(sizes)), key=lambda at: -sizes[at])
        ends = np.cumsum([0, *(sizes[at] for at in self.order)]).tolist()
        self.spans, self.n_levels = [slice(*pair) for pair in pairwise(ends)], ends[-1]
        self.codes = self.stack(codes)

    def stack(self, codes: Sequence[Ints]) -> Ints:
        """Rows in this numbering, from each given factor's own."""
        stacked = np.empty((len(codes), len(codes[0])), dtype=np.intp)
        for row, at, span in zip(stacked, self.order, self.spans, strict=True):
            np.add(codes[at], span.start, out=row)
        return stacked

    def take(self, rows: Ints) -> "Dummies":
        """These rows, with only the levels that they have."""
        taken = self.codes.take(rows, axis=1)
        is_present = np.bincount(taken.ravel(), minlength=self.n_levels) > 0
        numbers = np.concatenate([np.cumsum(is_present[span]) - 1 for span in self.spans])
        return Dummies(list(numbers[taken]), [int(numbers[span.stop - 1]) + 1 for span in self.spans])

    def totals(self, weights: Floats | None) -> Floats:
        """The weight of each level."""
        by_factor = zip(self.codes, self.spans, strict=True)
        return np.concatenate([np.bincount(own, weights)[span] for own, span in by_factor], dtype=np.float64)

    def singletons(self, sizes: Floats) -> Mask | None:
        """The rows that are alone in a level, or are once those have gone. ``sizes`` counts observations."""
        return levels.find_singletons(self.codes, sizes.astype(np.intp)) if (sizes == 1).any() else None

    def connected_sets(self, first: int, second: int) -> Ints:
        """For each level of these two factors, the lowest that a chain of rows joins it to."""
        return levels.connected_sets(self.codes[first], self.codes[second], self.n_levels)

    def count_sets(self, first: int, second: int) -> int:
        return int(np.count_nonzero(np.bincount(self.connected_sets(first, second)[self.spans[second]])))

    def rank(self) -> tuple[int, bool]:
        """The number of independent dummies, and whether that is exact. If not, it is an upper bound."""
        if len(self.spans) > 2:
            work = RANK_WORK + TERMS_FOR_A_CODE * self.codes.size
            room = min(RANK_ROOM + 8 * self.n_levels, work, 4 * self.n_levels**2)
            if (rank := dummy_rank(self.codes, self.n_levels, room, work)) is not None:
                return rank, True
        # A factor loses a dummy for each connected set that it forms with an earlier one.
        lost = sum(max(self.count_sets(f, g) for f in range(g)) for g in range(1, len(self.spans)))
        return self.n_levels - lost, len(self.spans) <= 2
