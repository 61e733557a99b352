"""Ties the formulas of one model to its data."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from estimix.aliases import Floats
from estimix.design.design import Block
from estimix.design.encoder import FormulaEncoder
from estimix.design.formula.expression import Expression
from estimix.design.formula.feature import Evaluated, Feature
from estimix.design.formula.parser import Atom, Formula, Term, has_dot, instrumental_terms, parse_terms
from estimix.design.formula.scope import caller_names
from estimix.design.formula.terms import build_columns, column_names, plan
from estimix.design.matrix import refuse_repeated
from estimix.design.selection import FeatureRows, Selection
from estimix.design.table import Table, is_table, listed
from estimix.design.values import Values, check_finite, ends_in_total


class Formulas:
    """Collects the features that a model's formulas use, so that each is read and evaluated once."""

    def __init__(self, table: Table, context: Mapping[str, Any] | None) -> None:
        self.table, self._context = table, context
        self.columns: dict[str, Values] = {}
        self.features: dict[Atom, Feature] = {}
        self.terms: dict[str, tuple[Term, ...]] = {}
        self.response: Atom | None = None
        self._n_exogenous: int | None = None
        self._values: dict[Atom, Evaluated] = {}

    def add_model(self, formula: Formula) -> None:
        """Add the response, "location" and, if the formula has a bracket, "instruments"."""
        assert formula.response is not None
        self.response = formula.response
        self._add_feature(formula.response)
        if not formula.endogenous + formula.instruments:
            self.add_part("location", formula.right)
            return
        endogenous, instruments = self._parse(formula.endogenous), self._parse(formula.instruments)
        inside = {name for term in endogenous + instruments for name in self._variables_of(term)}
        exogenous, endogenous, excluded = instrumental_terms(
            self._parse(formula.right, inside), endogenous, instruments
        )
        self._n_exogenous = len(exogenous)
        self._add_terms("location", exogenous + endogenous)
        self._add_terms("instruments", exogenous + excluded)

    def add_part(self, part: str, text: str) -> None:
        self._add_terms(part, self._parse(text))

    def _parse(self, text: str, not_in_dot: set[str] | None = None) -> tuple[Term, ...]:
        dot: tuple[str, ...] = ()
        if has_dot(text):
            used = {*(not_in_dot or ()), *(self.features[self.response].variables if self.response else ())}
            dot = tuple(name for name in self.table.names if name not in used)
        terms, mentioned = parse_terms(text, dot)
        for name in mentioned:
            if not self._is_variable(name):
                raise self.table.no_such_column(name)
        return terms

    def _add_terms(self, part: str, terms: tuple[Term, ...]) -> None:
        if not terms:
            raise ValueError(f"The {part} formula has no terms.")
        for term in terms:
            if self.response in term:
                raise ValueError(f"The response {self.features[self.response].name!r} is also a {part} term.")
            for atom in term:
                self._add_feature(atom)
        self.terms[part] = terms

    def _variables_of(self, term: Term) -> list[str]:
        return [name for atom in term for name in self._add_feature(atom).variables]

    def _add_feature(self, atom: Atom) -> Feature:
        if atom in self.features:
            return self.features[atom]
        expression = None
        # A column may be called "weight(kg)" or "log(x)"; the data's own name comes first.
        if atom.is_code and self.table.find(atom.text) is None:
            expression = Expression(atom.text, self.table, self._is_variable, self._scope)
            if not expression.variables:
                raise ValueError(f"{atom.text} uses no column of the data.")
        elif not self._is_variable(atom.text):
            raise self.table.no_such_column(atom.text)
        self.features[atom] = feature = Feature(atom.text, expression)
        for name in feature.variables:
            if name not in self.columns:
                self.columns[name] = self._read(name)
        return feature

    def _scope(self) -> Mapping[str, Any]:
        if self._context is None:
            self._context = caller_names()
        return self._context

    def _is_variable(self, name: str) -> bool:
        """Whether the name is a column, or a vector of the caller's with one value for each row."""
        if self.table.find(name) is not None:
            return True
        value = self._scope().get(name)
        shape = (len(value),) if isinstance(value, list) else getattr(value, "shape", None)
        return isinstance(shape, tuple) and shape[:1] == (self.table.rows.count,) and not is_table(value)

    def _read(self, name: str) -> Values:
        if self.table.find(name) is not None:
            return self.table.column(name)
        return self.table.rows.read(self._scope()[name], f"The variable {name!r}")

    def evaluate(self, rows: FeatureRows, freq_weights: Floats | None) -> None:
        """Learn every feature from the rows that are kept."""
        rows.take()
        for atom, feature in self.features.items():
            if feature.expression is not None and not feature.looks_back:
                _refuse_infinite_input(feature, rows)
                if freq_weights is not None:
                    feature.expression.learn_from_repeats(rows.columns, freq_weights)
            self._values[atom] = feature.learn(rows.raw(feature), rows.columns, numeric=atom == self.response)
        _refuse_total_row(rows.columns)

    def block(self, part: str, selection: Selection) -> Block:
        features = {atom: self.features[atom] for term in self.terms[part] for atom in term}
        products = plan(self.terms[part], features)
        names = tuple(column_names(products, features, selection.n_rows))
        refuse_repeated(names, f"The {part} formula")
        columns = build_columns(products, features, self._values, selection.n_rows)
        return Block(FormulaEncoder(names, products, features), columns)

    def response_values(self) -> tuple[Floats, FormulaEncoder]:
        assert self.response is not None
        feature, columns = self.features[self.response], self._values[self.response]
        if len(columns) != 1:
            raise ValueError(f"The response {feature.name} has {len(columns)} columns; it must have one.")
        return columns[0], FormulaEncoder(
            (feature.name,), (((self.response, False),),), {self.response: feature}
        )

    def endogenous(self, location: Block) -> tuple[str, ...]:
        """The names of the location columns that come from inside the bracket."""
        if self._n_exogenous is None:
            return ()
        exogenous = plan(self.terms["location"][: self._n_exogenous], self.features)
        return location.names[len(column_names(exogenous, self.features, 0)) :]


def _refuse_total_row(columns: Mapping[str, Values]) -> None:
    """A spreadsheet's line of totals reads as one more observation, and then decides the fit."""
    numeric = [name for name, values in columns.items() if values.dtype.kind in "fiu" and values.ndim == 1]
    margin = 3 if len(numeric) > 1 else 10  # one column of counts might end so by chance
    if numeric and all(ends_in_total(columns[name], margin) for name in numeric):
        raise ValueError(
            f"The last row of the data is the total of the others in {listed(numeric)}. Drop it."
        )


def _refuse_infinite_input(feature: Feature, rows: FeatureRows) -> None:
    """An expression such as 1/x would hide an infinite value."""
    for name in feature.variables:
        values = rows.columns[name]
        if values.dtype.kind == "f":
            check_finite(values.astype(np.float64, copy=False), f"Column {name!r}")
