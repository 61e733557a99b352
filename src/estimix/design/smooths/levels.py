"""The factor of ``re(g)``, which may have very many levels, and new ones on new rows."""

import numpy as np
import pandas as pd

from estimix.aliases import Ints
from estimix.design.categories import factorize, refuse_twins
from estimix.design.formula.feature import Feature, Raw
from estimix.design.formula.frame import Frame
from estimix.design.limits import MAX_LEVELS
from estimix.design.values import is_text, kind_of

UNSEEN = -1


class Grouping(Feature):
    """Reads any column as levels, in sorted order, or a categorical's own."""

    levels: pd.Index

    def learn(self, raw: Raw, frame: Frame, numeric: bool = False) -> Ints:
        self.learn_inputs(raw, frame)
        self._refuse_missing(raw)
        if raw.values.ndim != 1:
            raise ValueError(f"{self.name} must give one level a row.")
        codes, distinct = factorize(raw.values, self.name, sort=raw.values.dtype.kind == "i")
        if raw.marked is None and is_text(raw.values) and len(distinct) <= MAX_LEVELS:
            refuse_twins(self.name, distinct.tolist())
        levels = pd.Index(distinct, tupleize_cols=False)
        try:
            order = levels.argsort()
        except TypeError:
            order = levels.astype(str).argsort()
        self.levels = _plain(levels[order])
        return codes if levels.is_monotonic_increasing else np.argsort(order)[codes]

    def apply(self, raw: Raw, frame: Frame) -> Ints:
        self.require_row_wise()
        self._refuse_missing(raw)
        codes, distinct = factorize(raw.values, self.name)
        present = _plain(pd.Index(distinct, tupleize_cols=False))
        # The number 7 where the fit had the text "7" would otherwise pass for a new level.
        was, now = kind_of(self.levels), kind_of(present)
        if was != now and not self.levels.inferred_type.startswith("mixed"):
            raise ValueError(f"{self.name} held {was} in fitting, but now holds {now}.")
        return self.levels.get_indexer(present)[codes]


def _plain(levels: pd.Index) -> pd.Index:
    return levels.astype(levels.categories.dtype) if isinstance(levels, pd.CategoricalIndex) else levels
