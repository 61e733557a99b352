"""The absorbed factors: their levels, and the level of each row, fitted or new."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.design.absorb.dummies import Dummies
from estimix.design.encoder import new_table, table_if_named
from estimix.design.formula.feature import Feature
from estimix.design.formula.parser import Atom, Term
from estimix.design.selection import FeatureRows, RowFilter
from estimix.design.smooths.levels import UNSEEN
from estimix.design.table import NamedColumns, Rows, is_table, listed
from estimix.design.values import Values, as_values


class Factor(NamedTuple):
    """One absorbed term. ``levels`` is a MultiIndex of the cells that occur, if it crosses several atoms."""

    name: str
    atoms: Term
    levels: pd.Index

    def labels(self) -> pd.Index:
        """A refit that lacks some levels of a lone atom has the rest as a MultiIndex too."""
        return (self.levels if len(self.atoms) > 1 else self.levels.get_level_values(0)).copy(deep=True)


class Factors(NamedTuple):
    """The absorbed terms in the order given. ``dummies`` has every complete row, singletons included."""

    terms: tuple[Factor, ...]
    features: dict[Atom, Feature]
    dummies: Dummies
    are_vectors: bool

    def on_new_rows(self, new: Any, vectors: Any, index: pd.Index) -> tuple[Ints, RowFilter]:
        """The codes of the rows that have every factor, and which those are. An unseen level is an error."""
        table = self._new_table(new, vectors, index)
        columns = {name: table.column(name) for each in self.features.values() for name in each.variables}
        for feature in self.features.values():
            feature.conform(columns)
        selection = RowFilter(len(index))
        rows = FeatureRows(self.features, columns, table.rows, selection)
        if not selection.n_rows:
            return np.empty((len(self.terms), 0), dtype=np.intp), selection
        rows.take()
        raw = {atom: rows.raw(feature) for atom, feature in self.features.items()}
        found = {atom: feature.apply(raw[atom], rows.kept) for atom, feature in self.features.items()}
        codes = []
        for name, atoms, levels in self.terms:
            own = found[atoms[0]]
            if isinstance(levels, pd.MultiIndex):
                own = levels.get_indexer(pd.MultiIndex(levels.levels, [found[atom] for atom in atoms]))
            if (unseen := np.flatnonzero(own == UNSEEN)).size:
                values = [pd.Index(raw[atom].values[unseen]).tolist() for atom in atoms]
                labels = dict.fromkeys(values[0] if len(atoms) == 1 else zip(*values, strict=True))
                raise ValueError(
                    f"The prediction is not identified: {name} has the level{'s' * (len(labels) > 1)} "
                    f"{listed(labels)}, not seen in fitting, and so with no absorbed effect."
                )
            codes.append(own)
        return self.dummies.stack(codes), selection

    def by_factor(self, effects: Floats) -> dict[str, pd.Series]:
        spans = [self.dummies.spans[place] for place in np.argsort(self.dummies.order)]
        return {
            term.name: pd.Series(effects[span].copy(), term.labels(), name="effect")
            for term, span in zip(self.terms, spans, strict=True)
        }

    def _new_table(self, new: Any, vectors: Any, index: pd.Index) -> NamedColumns:
        names = [term.name for term in self.terms]
        if vectors is None:
            if self.are_vectors and (
                (table := table_if_named(new)) is None or not all(map(table.find, names))
            ):
                raise ValueError(
                    "The model's absorbed factors were given as vectors, so new rows need absorb= too."
                )
            return new_table(new)
        if not self.are_vectors:
            raise ValueError(
                "absorb= is only for a model whose factors were vectors. This one reads them from new."
            )
        given = read_vectors(vectors, Rows(len(index), index, "new"))
        if len(given) != len(names):
            raise ValueError(f"absorb has {len(given)} factors, but the model has {len(names)}.")
        by_name = given if given.keys() == set(names) else dict(zip(names, given.values(), strict=True))
        return NamedColumns(by_name, "absorb")


def read_vectors(given: Any, rows: Rows) -> dict[str, Values]:
    """From a vector, a list of vectors, a matrix or a table."""
    vectors: list[tuple[Any, Any]]
    if isinstance(given, pd.MultiIndex):
        given = given.to_frame(allow_duplicates=True)
    if is_table(given):
        table = NamedColumns(rows.match(given, "absorb"), "absorb")
        vectors = [(name if table.has_text_names else None, table.column(name)) for name in table.names]
    elif isinstance(given, list | tuple) and all(np.ndim(each) == 1 for each in given):
        vectors = [(getattr(each, "name", None), each) for each in given]
    elif not hasattr(given, "__len__"):
        raise TypeError(
            f"absorb must be text such as 'firm + year', or vectors of labels, not {given!r:.80}."
        )
    elif np.ndim(given) == 2:
        vectors = [(None, column) for column in as_values(given, "absorb").T]
    else:
        vectors = [(getattr(given, "name", None), given)]
    if not vectors:
        raise ValueError("absorb is empty. Leave it out to absorb nothing.")
    read: dict[str, Values] = {}
    for at, (name, values) in enumerate(vectors):
        is_usable = isinstance(name, str) and name and name not in read
        read[name if is_usable else f"factor{at}"] = rows.read_vector(values, "absorb")
    return read
