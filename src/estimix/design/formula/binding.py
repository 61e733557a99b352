"""Ties the formulas of one model to its data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from estimix._core.linalg.columns import all_finite
from estimix.aliases import Floats, Ints
from estimix.design.design import Block
from estimix.design.encoder import FormulaEncoder
from estimix.design.formula.endogeneity import refuse_self_instruments
from estimix.design.formula.expression import Expression
from estimix.design.formula.feature import Evaluated, Feature, Raw
from estimix.design.formula.parser import (
    Atom,
    Formula,
    Term,
    censored_response,
    has_dot,
    instrumental_terms,
    parse_terms,
)
from estimix.design.formula.scope import caller_names
from estimix.design.formula.terms import Product, build_columns, column_names, plan
from estimix.design.matrix import refuse_repeated
from estimix.design.selection import FeatureRows, RowFilter
from estimix.design.smooths.basis import SmoothTerm
from estimix.design.smooths.learn import Learner
from estimix.design.smooths.levels import Grouping
from estimix.design.smooths.smooth import SmoothRows
from estimix.design.smooths.spec import Spec, read_spec, smooth_kind
from estimix.design.table import NamedColumns, is_table, listed
from estimix.design.totals import refuse_total_row
from estimix.design.values import Values, as_floats, check_finite, kind_of, settle


class Formulas:
    """Collects the features that a model's formulas use, so that each is read and evaluated once."""

    def __init__(
        self, table: NamedColumns, context: Mapping[str, Any] | None, takes_offsets: bool, takes_smooths: bool
    ) -> None:
        self.table, self._context = table, context
        self._takes_offsets, self._takes_smooths = takes_offsets, takes_smooths
        self.smooths: dict[str, tuple[Spec, ...]] = {}
        self.offsets: dict[str, tuple[Atom, ...]] = {}
        self.columns: dict[str, Values] = {}
        self.features: dict[Atom, Feature] = {}
        self.terms: dict[str, tuple[Term, ...]] = {}
        self.response: tuple[Atom, ...] = ()  # one atom, or the arguments of Surv or interval
        self.response_name, self.response_kind = "", "value"
        self.absorbed: set[str] = set()  # the columns of absorbed factors, which stand in for the intercept
        self._n_exogenous: int | None = None
        self._values: dict[Atom, Evaluated] = {}

    def add_model(self, formula: Formula) -> None:
        """Add the response, "location" and, if the formula has a bracket, "instruments"."""
        assert formula.response is not None
        self.response, self.response_name = (formula.response,), formula.response.text
        if formula.response.is_code and self.table.find(self.response_name) is None:
            self.response_kind, self.response = censored_response(formula.response) or (
                "value",
                self.response,
            )
        for atom in self.response:
            self._add_feature(atom).may_be_infinite = self.response_kind == "interval"
        if not formula.endogenous + formula.instruments:
            self.add_part("location", formula.right)
            return
        endogenous, instruments = self._parse(formula.endogenous), self._parse(formula.instruments)
        for term in self._parse(formula.right) + endogenous + instruments:
            self._smooth(term)  # to refuse it by name
        inside = {name for term in endogenous + instruments for name in self._variables_of(term)}
        exogenous, endogenous, excluded = instrumental_terms(
            self._parse(formula.right, inside), endogenous, instruments
        )
        refuse_self_instruments(exogenous, endogenous, excluded, self._add_feature)
        self._n_exogenous = len(exogenous)
        self._add_terms("location", exogenous + endogenous)
        self._add_terms("instruments", exogenous + excluded)

    def add_part(self, part: str, text: str) -> None:
        self._add_terms(part, self._parse(text))

    def _parse(self, text: str, not_in_dot: set[str] | None = None) -> tuple[Term, ...]:
        dot: tuple[str, ...] = ()
        if has_dot(text):
            used = {*(not_in_dot or ()), *self._variables_of(self.response), *self.absorbed}
            dot = tuple(name for name in self.table.names if name not in used)
        terms, mentioned = parse_terms(text, dot)
        for name in mentioned:
            if not self._is_variable(name) and not self._is_attribute(name):
                raise self.table.no_such_column(name)
        return terms

    def _add_terms(self, part: str, terms: tuple[Term, ...]) -> None:
        offsets = tuple(term[0] for term in terms if term and term[0].is_offset)
        if offsets and not self._takes_offsets:
            advice = " Subtract it from the response: 'I(y - z) ~ x'." if part == "location" else ""
            raise ValueError(f"The formula has {offsets[0].text}, but this model takes no offsets.{advice}")
        if len(terms) == len(offsets):
            raise ValueError(f"The {part} formula has no terms.")
        specs = {term: spec for term in terms if (spec := self._smooth(term))}
        for term in terms:
            for atom in specs[term].atoms if term in specs else term:
                if atom in self.response[-2:]:  # a time of entry may be a covariate
                    raise ValueError(f"The response {atom.text!r} is also a {part} term.")
                self._add_feature(atom)
        self.terms[part] = tuple(t for t in terms if t not in specs and not (t and t[0].is_offset))
        self.offsets[part], self.smooths[part] = offsets, tuple(specs.values())

    def _smooth(self, term: Term) -> Spec | None:
        """The smooth that the term is. A column or a function of the caller's with that name comes first."""
        for atom in term:
            kind = smooth_kind(atom)
            if kind is None or self.table.find(atom.text) is not None or callable(self._scope().get(kind)):
                continue
            if not self._takes_smooths:
                raise ValueError(
                    f"{atom.text} is a penalised term, which this model does not take. Use mle, as with "
                    "family='normal', or fixed columns such as ns(x, df=4) and C(g)."
                )
            if len(term) > 1:
                raise ValueError(
                    f"{':'.join(each.text for each in term)} has a smooth inside an interaction. Write "
                    "s(x, by=g) for a curve that depends on a factor or a number, or te(a, b) for a surface."
                )
            spec = read_spec(atom, kind, self._scope())
            if kind == "re" and atom not in self.features:
                self._register(atom, self._feature(spec.covariates[0], Grouping))
            return spec
        return None

    def _variables_of(self, term: Term) -> list[str]:
        return [name for atom in term for name in self._add_feature(atom).variables]

    def _add_feature(self, atom: Atom) -> Feature:
        return self.features.get(atom) or self._register(atom, self._feature(atom, Feature))

    def _feature(self, atom: Atom, kind: type[Feature]) -> Feature:
        expression = None
        # A column may be called "weight(kg)" or "log(x)"; the data's own name comes first.
        if (atom.is_code or self._is_attribute(atom.text)) and self.table.find(atom.text) is None:
            expression = Expression(atom.text, self.table, self._is_variable, self._scope)
            if not expression.variables:
                raise ValueError(f"{atom.text} uses no column of the data.")
            if self.absorbed and expression.calls_built_in("lag"):
                raise ValueError(
                    f"In {atom.text}, lag() reads the row above, even if that is another unit's. For a lag "
                    "within firms, on rows in time order, write x.groupby(firm).shift(1). For the row above, "
                    "write x.shift(1)."
                )
        elif not self._is_variable(atom.text):
            raise self.table.no_such_column(atom.text)
        return kind(atom.text, expression)

    def _register(self, atom: Atom, feature: Feature) -> Feature:
        self.features[atom] = feature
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

    def _is_attribute(self, name: str) -> bool:
        """Whether a dotted name, such as t.dt.hour, reads from a column. Solar.R does not."""
        column, dot, rest = name.partition(".")
        is_accessor = bool(dot) and rest.partition(".")[0] in ("dt", "cat", "index")
        return is_accessor and self.table.find(column) is not None

    def _read(self, name: str) -> Values:
        if self.table.find(name) is not None:
            return self.table.column(name)
        return self.table.rows.read(self._scope()[name], f"The variable {name!r}")

    def evaluate(self, rows: FeatureRows, freq_weights: Floats | None, binary: bool) -> None:
        """Learn every feature from the rows that are kept. ``freq_weights`` has a count for every row."""
        rows.take()
        for atom, feature in self.features.items():
            if feature.expression is not None:
                if not feature.may_be_infinite:
                    _refuse_infinite_input(feature, rows)
                rows.teach(feature, freq_weights)
            raw = rows.raw(feature)
            if atom.is_offset:
                _check_offset(atom.text, raw, rows)
            numeric = atom.is_offset or (atom in self.response and not binary)
            self._values[atom] = feature.learn(raw, rows.kept, numeric)
        refuse_total_row(rows.whole.columns, rows.selection.keep)
        self._learner = Learner(self.features, self._values, rows.selection.take(freq_weights))

    def block(self, part: str, selection: RowFilter) -> Block:
        features = {atom: self.features[atom] for term in self.terms[part] for atom in term}
        products = self._plan(self.terms[part])
        names = tuple(column_names(products, features, selection.n_rows))
        columns = build_columns(products, features, self._values, selection.n_rows)
        smooths: list[SmoothRows] = []
        if specs := self.smooths[part]:
            smooths, added = self._learner.add_to(specs, columns)
            features |= {atom: self.features[atom] for spec in specs for atom in spec.atoms}
            names += tuple(each.name for rows in smooths for each in rows.smooth.straight)
            columns += added
            if not columns:
                raise ValueError(
                    f"The {part} formula needs an intercept, about which {specs[0].label} varies."
                )
        refuse_repeated(names, f"The {part} formula")
        offsets = self.offsets[part]
        terms = tuple(SmoothTerm(spec, rows.smooth) for spec, rows in zip(specs, smooths, strict=True))
        encoder = FormulaEncoder(
            names, products, features, self._encoder(offsets) if offsets else None, terms, self.terms[part]
        )
        offset = np.sum([self._values[atom][0] for atom in offsets], axis=0) if offsets else None
        return Block(encoder, columns, offset, tuple(smooths))

    def _plan(self, terms: tuple[Term, ...]) -> tuple[Product, ...]:
        products = plan(terms, self.features)
        return tuple(filter(None, products)) if self.absorbed else products

    def codes(self) -> dict[Atom, Ints]:
        """Each row's level of every factor."""
        return {atom: self._values[atom] for atom, feature in self.features.items() if feature.coding}

    def _encoder(self, atoms: tuple[Atom, ...]) -> FormulaEncoder:
        """An encoder with one column for each of these atoms; for two levels, whether it is the second."""
        features = {atom: self.features[atom] for atom in atoms}
        products = tuple(((atom, feature.coding is not None),) for atom, feature in features.items())
        return FormulaEncoder(tuple(atom.text for atom in atoms), products, features)

    def response_values(self) -> tuple[list[Floats], FormulaEncoder, tuple[Any, ...] | None]:
        """A column for each atom of the response, their encoder, and the levels if it is not a number."""
        first, encoder = self.features[self.response[0]], self._encoder(self.response)
        if first.coding is not None:
            return [self._values[self.response[0]].astype(np.float64)], encoder, first.coding.as_binary()
        for atom in self.response:
            if (count := len(self._values[atom])) != 1:
                raise ValueError(f"The response {atom.text} has {count} columns; it must have one.")
        columns = [self._values[atom][0] for atom in self.response]
        return columns, encoder, (False, True) if first.is_boolean else None

    def endogenous(self, location: Block) -> tuple[str, ...]:
        """The names of the location columns that come from inside the bracket."""
        if self._n_exogenous is None:
            return ()
        exogenous = self._plan(self.terms["location"][: self._n_exogenous])
        return location.names[len(column_names(exogenous, self.features, 0)) :]


def _check_offset(name: str, raw: Raw, rows: FeatureRows) -> None:
    if raw.values.ndim != 1 or raw.marked or kind_of(raw.values) == "labels":
        raise ValueError(f"{name} must give one number a row.")
    bad = ~np.isfinite(as_floats(raw.values, name))
    if bad.any():
        index = pd.RangeIndex(rows.whole.n_rows) if rows.whole.index is None else rows.whole.index
        labels = rows.selection.take(index)[bad].tolist()
        raise ValueError(
            f"{name} is infinite or undefined in the rows {listed(labels)}. "
            "Under a log, the exposure must be above zero: drop the rows that have none."
        )


def _refuse_infinite_input(feature: Feature, rows: FeatureRows) -> None:
    """An expression such as 1/x would hide an infinite value, and a window would drop its neighbours."""
    frame = rows.whole if feature.expression and feature.expression.reach.moves else rows.kept
    for name in feature.variables:
        values = settle(frame.columns[name])
        if values.dtype.kind == "f" and not all_finite(numbers := values.astype(np.float64, copy=False)):
            check_finite(numbers[~np.isnan(numbers)], f"Column {name!r}")
