"""The groups of ``group=``: sets of rows, such as one subject's, that share a component."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.design.categories import factorize, refuse_twins
from estimix.design.values import Values, is_text
from estimix.inputs.weights import resampled_clusters


class Groups(NamedTuple):
    """``name`` is the column's, if one was named. ``codes`` has each row's place in the sorted ``labels``.

    Groups that ``are_drawn``, by resampling or simulation, are not the data's.
    """

    name: str | None
    labels: pd.Index
    codes: Ints
    are_drawn: bool = False

    @classmethod
    def read(cls, values: Values, name: str | None) -> "Groups":
        codes, distinct = factorize(values, "group", sort=True)
        if is_text(values):
            refuse_twins(name or "group", distinct.tolist(), "make the column categorical")
        return cls(name, pd.Index(distinct, name=name), codes)

    def drawn(self, codes: Ints) -> "Groups":
        return Groups(self.name, pd.RangeIndex(codes.max() + 1), codes, True)

    def take(self, rows: Ints) -> "Groups":
        """The groups of these rows. One that is taken twice becomes two, with the same label."""
        codes = resampled_clusters(self.codes, rows)
        origins = np.empty(codes.max() + 1, np.intp)
        origins[codes] = self.codes[rows]
        return Groups(self.name, self.labels[origins], codes)

    def first_varying(self, values: Floats | Ints, tolerance: float = 0) -> str:
        """Names a group in which ``values`` are not all the same; '' if there is none."""
        seen = np.empty(len(self.labels), values.dtype)
        seen[self.codes] = values
        differs = np.abs(seen[self.codes] - values) > tolerance
        return f"{self.name or 'group'} {self.labels[self.codes[differs.argmax()]]!s:.40}" * bool(
            differs.any()
        )
