"""Decides which rows are used, the same ones for every part of a model."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from estimix.design.formula.feature import Feature, Raw
from estimix.design.formula.parser import Atom
from estimix.design.values import Mask, Values, missing_rows, settle


class Selection:
    """Gathers the rows to leave out, then takes the others from each input."""

    __slots__ = ("keep", "n_rows")

    def __init__(self, n_rows: int) -> None:
        self.n_rows = n_rows
        self.keep: Mask | None = None  # None while every row is kept

    def drop(self, rows: Mask | None) -> None:
        if rows is not None:
            self.keep = ~rows if self.keep is None else self.keep & ~rows
            self.n_rows = int(np.count_nonzero(self.keep))

    def take(self, values: Any) -> Any:
        return values if self.keep is None or values is None else values[self.keep]


class FeatureRows:
    """Evaluates features on the rows that are kept. Creating it drops the rows that they lack."""

    def __init__(self, features: Mapping[Atom, Feature], columns: Mapping[str, Values], selection: Selection):
        self.selection = selection
        self._all_rows = columns
        self._lagged: dict[str, Raw] = {}
        self.columns: dict[str, Values] = {}
        for name in _variables(feature for feature in features.values() if not feature.looks_back):
            selection.drop(missing_rows(columns[name]))
        for feature in features.values():
            if feature.looks_back:
                whole = {name: settle(columns[name]) for name in feature.variables}
                self._lagged[feature.name] = raw = feature.raw(whole, len(whole[feature.variables[0]]))
                selection.drop(raw.missing())

    def take(self) -> None:
        """Fix the rows. Nothing is dropped after this."""
        self.columns = {name: settle(self.selection.take(values)) for name, values in self._all_rows.items()}

    def raw(self, feature: Feature) -> Raw:
        if feature.looks_back:
            return self._lagged[feature.name].keep(self.selection.keep)
        return feature.raw(self.columns, self.selection.n_rows)


def _variables(features: Iterable[Feature]) -> Iterable[str]:
    return dict.fromkeys(name for feature in features for name in feature.variables)
