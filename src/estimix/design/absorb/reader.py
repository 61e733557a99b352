"""Reads ``absorb=``: a formula of factors, a list of names, or vectors of labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Ints
from estimix.design.absorb.dummies import Dummies
from estimix.design.absorb.factors import Factor, Factors, read_vectors
from estimix.design.categories import factorize
from estimix.design.formula.binding import Formulas
from estimix.design.formula.parser import Atom, Term, has_dot
from estimix.design.limits import MAX_FACTORS
from estimix.design.selection import FeatureRows, RowFilter
from estimix.design.smooths.levels import Grouping
from estimix.design.table import NamedColumns, Rows


class FactorReader(Formulas):
    """Any column counts as levels here, and there may be any number of them."""

    def __init__(
        self, given: Any, rows: Rows, table: NamedColumns | None, context: Mapping[str, Any] | None
    ) -> None:
        if isinstance(given, list | tuple) and len(given) < rows.count and _has_names_and_vectors(given):
            raise TypeError("absorb mixes names and vectors. Give every factor in the same way.")
        self._are_vectors = not (isinstance(given, str) or _lists_names(given, rows.count, table))
        if self._are_vectors:
            table = NamedColumns(read_vectors(given, rows), "absorb")
        elif table is None:
            raise TypeError(f"absorb={given!r} names columns, which needs a formula and data. Pass vectors.")
        super().__init__(table, context, False, False)
        texts = table.names if self._are_vectors else [given] if isinstance(given, str) else given
        terms = [term for text in texts for term in self._terms_of(text)]
        self._absorbed = list({frozenset(term): term for term in terms}.values())
        if len(self._absorbed) > MAX_FACTORS:
            raise ValueError(f"absorb has {len(self._absorbed):,} factors, past the limit of {MAX_FACTORS}.")

    def _terms_of(self, text: str) -> list[Term]:
        right = text.strip().removeprefix("~")
        if self.table.find(text) is not None:
            terms: list[Term] = [(Atom(text, False),)]
        elif "^" in right:
            raise ValueError(f"absorb crosses factors with a colon. Write absorb={text.replace('^', ':')!r}.")
        elif "~" in right or not right.strip() or has_dot(right):
            raise ValueError(f"absorb must name factors, as in 'firm + sector:year', not {text!r}.")
        elif not (terms := [term for term in self._parse(right) if term]):
            raise ValueError(f"absorb={text!r} names no factor.")
        for atom in (atom for term in terms for atom in term if atom not in self.features):
            column, bracket, slope = atom.text.removesuffix("]").partition("[")
            if atom.is_code and bracket and self.table.find(column) and self.table.find(slope.strip("[]")):
                raise _no_slopes(atom.text, column, slope.strip("[]"))
            self._register(atom, self._feature(atom, Grouping))
        return terms

    def drop_missing(self, rows: Rows, selection: RowFilter) -> None:
        self._rows = FeatureRows(self.features, self.columns, rows, selection)

    def learn(self) -> Factors:
        self._rows.take()
        codes: dict[Atom, Ints] = {}
        levels: dict[Atom, pd.Index] = {}
        raws = {atom: self._rows.raw(feature) for atom, feature in self.features.items()}
        marked = {atom for atom, raw in raws.items() if raw.marked is not None}
        for atom, feature in self.features.items():
            assert isinstance(feature, Grouping)
            codes[atom] = feature.learn(raws[atom], self._rows.kept)
            levels[atom] = feature.levels.rename(atom.text)
            if atom not in marked and (kind := levels[atom].dtype.kind) in "fiu":
                self._refuse_slope(atom, marked, kind == "f" and bool((levels[atom] % 1 != 0).any()))
        terms, rows = [], []
        for atoms in self._absorbed:
            own, cells = _cross([codes[atom] for atom in atoms], [levels[atom] for atom in atoms])
            terms.append(Factor(":".join(atom.text for atom in atoms), atoms, cells))
            rows.append(own)
        dummies = Dummies(rows, [len(term.levels) for term in terms])
        return Factors(tuple(terms), self.features, dummies, self._are_vectors)

    def _refuse_slope(self, atom: Atom, marked: set[Atom], has_fractions: bool) -> None:
        """In a formula, firm:x and C(firm):year are slopes for each firm, and not effects for each value."""
        for term in self._absorbed:
            if atom in term and len(term) > 1 and (has_fractions or marked.intersection(term)):
                others = ":".join(each.text for each in term if each != atom)
                advice = f" If the values of {atom.text} are levels, write C({atom.text})."
                raise _no_slopes(f"{others}:{atom.text}", others, atom.text, advice)


def _no_slopes(term: str, factor: str, number: str, advice: str = "") -> ValueError:
    factor = factor if factor.startswith(("C(", "factor(")) else f"C({factor})"
    return ValueError(
        f"absorb takes intercepts only, and {term} reads as a slope for each level. "
        f"Put {factor}:{number} in the formula.{advice}"
    )


def _cross(codes: Sequence[Ints], levels: Sequence[pd.Index]) -> tuple[Ints, pd.Index]:
    """Each row's cell, and the cells that occur, in sorted order."""
    if len(codes) == 1:
        return codes[0], levels[0]
    cells = codes[0]
    for own, known in zip(codes[1:], levels[1:], strict=True):
        cells, distinct = factorize(cells * len(known) + own, "absorb", sort=True)
    examples = np.empty(len(distinct), dtype=np.intp)
    examples[cells] = np.arange(len(cells))
    names = [known.name for known in levels]
    return cells, pd.MultiIndex(levels, [own[examples] for own in codes], names=names, verify_integrity=False)


def _has_names_and_vectors(given: Sequence[Any]) -> bool:
    return any(isinstance(each, str) for each in given) and any(np.ndim(each) for each in given)


def _lists_names(given: Any, n_rows: int, table: NamedColumns | None) -> bool:
    if not (isinstance(given, list | tuple) and given and all(isinstance(each, str) for each in given)):
        return False
    return len(given) != n_rows or (table is not None and all(map(table.find, given)))
