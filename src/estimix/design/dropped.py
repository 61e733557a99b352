"""The record of columns that were left out of a block, since the data cannot tell their coefficients."""

from dataclasses import dataclass

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.design.table import listed

ROUNDING = 1e-9  # of the terms of a relation between columns


class NotIdentifiedError(ValueError):
    """A prediction needs a coefficient that was dropped."""


@dataclass(frozen=True)
class Dropped:
    """Some columns of a block, and how the others stood in for them.

    Attributes
    ----------
    among : tuple of str
        The block's columns before these were dropped.
    positions : integers
        Which of them were dropped, in ascending order.
    reason : str
        It completes "Dropped as ...".
    relation : matrix or None
        In the fitted rows, the dropped columns are the kept ones times this. A new row must agree. None if
        something outside the block explains them, and then new rows are not judged here.
    lengths : vector or None
        Those of the dropped columns, which set the rounding error of ``relation``.
    """

    among: tuple[str, ...]
    positions: Ints
    reason: str = "redundant"
    relation: Floats | None = None
    lengths: Floats | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.among[at] for at in self.positions)

    @property
    def kept(self) -> Ints:
        return np.delete(np.arange(len(self.among)), self.positions)

    @property
    def entangled(self) -> tuple[str, ...]:
        """The kept columns whose coefficients would be different had others been dropped."""
        if self.relation is None:
            return ()
        return tuple(self.among[at] for at in self.kept[self.relation.any(axis=1)])

    def reduce(self, matrix: Floats) -> Floats:
        """The kept columns of new rows. A row whose prediction would need a dropped one is an error."""
        kept, gone = matrix[:, self.kept], matrix[:, self.positions]
        if self.relation is None or self.lengths is None:
            return kept
        used = self.relation.any(axis=1)
        terms, relation = kept[:, used], self.relation[used]
        sizes = np.abs(terms) @ np.abs(relation) + self.lengths
        is_needed = np.abs(gone - terms @ relation) > ROUNDING * sizes
        if is_needed.any():
            rows = np.flatnonzero(is_needed.any(axis=1)).tolist()
            names = [self.names[at] for at in np.flatnonzero(is_needed.any(axis=0))]
            raise NotIdentifiedError(
                f"The prediction is not identified for the new rows at positions {listed(rows)}: the fitted "
                f"data have no such combination of levels. It depends on {listed(names)}, dropped as "
                f"{self.reason}."
            )
        return kept
