"""Decides which rows are used, the same ones for every part of a model."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from estimix.aliases import Floats
from estimix.design.formula.feature import Feature, Raw
from estimix.design.formula.frame import Frame
from estimix.design.formula.parser import Atom
from estimix.design.table import Rows
from estimix.design.values import Mask, Values, missing_rows, settle


class RowFilter:
    """Gathers the rows to leave out, then takes the others from each input."""

    __slots__ = ("keep", "n_rows")

    def __init__(self, n_rows: int) -> None:
        self.n_rows = n_rows
        self.keep: Mask | None = None  # None while every row is kept

    def drop(self, rows: Mask | None) -> None:
        if rows is not None and rows.any():
            self.keep = ~rows if self.keep is None else self.keep & ~rows
            self.n_rows = int(np.count_nonzero(self.keep))

    def take(self, values: Any) -> Any:
        return values if self.keep is None or values is None else values[self.keep]


class FeatureRows:
    """Gives features' values on the rows that are kept. Creating it drops the rows that they lack.

    Code that might read other rows runs on all of them, as it would in the caller's own program.
    """

    def __init__(
        self,
        features: Mapping[Atom, Feature],
        columns: Mapping[str, Values],
        rows: Rows,
        selection: RowFilter,
    ) -> None:
        self.selection, self.whole = selection, Frame(columns, rows.count, rows.index)
        self.kept = self.whole
        self._early: dict[Feature, tuple[Raw, Mask | None]] = {}  # values, and the rows that they are for
        for name in dict.fromkeys(name for feature in features.values() for name in feature.required):
            selection.drop(missing_rows(columns[name]))
        for feature in features.values():
            if not feature.is_local and selection.n_rows:
                self._run_early(feature)

    def _run_early(self, feature: Feature) -> None:
        expression = feature.expression
        assert expression is not None
        frame, moves = self.whole.only(feature.variables), expression.reach.moves
        complete = self._complete(feature.required)
        # Code such as np.median(x) or x.astype(int) cannot take gaps, so it gets the rows that have none.
        # That is no choice for code that moves values, since closing the gaps would change the neighbours.
        if complete is None or moves:
            raw, seen = feature.raw(frame), None
        elif (tried := feature.raw_despite_gaps(frame, complete)) is not None:
            raw, seen = tried, None
        else:
            raw, seen = feature.raw(frame.take(complete)), complete
        self._early[feature] = raw, seen
        if (missing := raw.missing()) is None:
            return
        lacking = np.zeros(frame.n_rows, dtype=bool)
        lacking[slice(None) if seen is None else seen] = missing
        if moves:
            self.selection.drop(lacking)
        elif (complete := self._complete(feature.variables)) is not None:
            self.selection.drop(lacking & ~complete)  # NaN from complete inputs is an error, raised later

    def _complete(self, variables: Iterable[str]) -> Mask | None:
        rows = RowFilter(self.whole.n_rows)
        for name in variables:
            rows.drop(missing_rows(self.whole.columns[name]))
        return rows.keep

    def take(self) -> None:
        """Fix the rows. Nothing is dropped after this."""
        if self.selection.keep is None:
            columns = {name: settle(values) for name, values in self.whole.columns.items()}
            self.kept = Frame(columns, self.whole.n_rows, self.whole.index)
        else:
            self.kept = self.whole.take(self.selection.keep)

    def teach(self, feature: Feature, counts: Floats | None) -> None:
        """Have the feature's transforms learn from the rows that are kept, each ``counts`` times."""
        expression, keep = feature.expression, self.selection.keep
        if expression is None or (counts is None and (keep is None or feature.is_local)):
            return
        if feature.is_local:
            expression.relearn(self.kept, None, self.selection.take(counts))
            return
        frame, seen = self.whole.only(feature.variables), self._early[feature][1]
        if seen is not None:
            frame, keep, counts = frame.take(seen), _at(keep, seen), _at(counts, seen)
        if expression.relearn(frame, keep, counts):
            self._early[feature] = feature.raw(frame, keep), seen

    def raw(self, feature: Feature) -> Raw:
        if feature.is_local:
            return feature.raw(self.kept).keep(None)
        raw, seen = self._early[feature]
        return raw.keep(_at(self.selection.keep, seen))


def _at(values: Any, rows: Mask | None) -> Any:
    return values if values is None or rows is None else values[rows]
