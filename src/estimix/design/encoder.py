"""Builds for new rows the same columns that a fit was given."""

import copy
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from estimix._core.linalg.columns import all_finite
from estimix.aliases import Floats
from estimix.caching import cached_property
from estimix.design.dropped import Dropped
from estimix.design.formula.feature import Evaluated, Feature
from estimix.design.formula.parser import Atom, Term
from estimix.design.formula.terms import Origin, Product, build_columns, column_origins, owner
from estimix.design.matrix import Matrix, index_of, read_matrix, read_table
from estimix.design.selection import FeatureRows, RowFilter
from estimix.design.smooths.basis import SmoothTerm
from estimix.design.smooths.smooth import SmoothRows
from estimix.design.table import NamedColumns, Rows, is_table
from estimix.design.values import Mask, missing_rows
from estimix.memory import allocate


class Encoder:
    """How one block's columns are made. It pickles, and holds no rows.

    Attributes
    ----------
    names : tuple of str
        The block's columns.
    variables : tuple of str
        The data columns that its formula reads, outside any offset.
    offset : FormulaEncoder or None
        Makes the columns that add up to its offset.
    smooths : tuple of SmoothTerm
        Its penalised terms, whose unpenalised columns are the last of ``names``.
    dropped : tuple of Dropped
        What was left out of ``names``, step by step.
    """

    names: tuple[str, ...]
    variables: tuple[str, ...] = ()
    offset: "FormulaEncoder | None" = None
    smooths: tuple[SmoothTerm, ...] = ()
    dropped: tuple[Dropped, ...] = ()

    @property
    def all_names(self) -> tuple[str, ...]:
        """The columns before any were dropped."""
        return self.dropped[0].among if self.dropped else self.names

    @property
    def origins(self) -> list[Origin]:
        """One for each of ``names``."""
        return list(map(Origin.of_variable, self.names))

    def term_columns(self) -> dict[tuple[str, ...], list[str]]:
        """The columns that are left of each term, by the text of its atoms."""
        return {}

    def without(self, dropped: Dropped) -> Self:
        other = copy.copy(self)
        other.names, other.dropped = tuple(self.names[at] for at in dropped.kept), (*self.dropped, dropped)
        return other

    def before(self, step: int) -> Self:
        """As it was until this step of dropping, if it has no smooths."""
        other = copy.copy(self)
        if step < len(self.dropped):
            other.names, other.dropped = self.dropped[step].among, self.dropped[:step]
        return other

    def _reduced(self, matrix: Floats) -> Floats:
        for step in self.dropped:
            matrix = step.reduce(matrix)
        return matrix


class FormulaEncoder(Encoder):
    def __init__(
        self,
        names: tuple[str, ...],
        products: tuple[Product, ...],
        features: dict[Atom, Feature],
        offset: "FormulaEncoder | None" = None,
        smooths: tuple[SmoothTerm, ...] = (),
        terms: tuple[Term, ...] = (),
    ) -> None:
        self.names, self.products, self.features, self.offset = names, products, features, offset
        self.smooths, self.terms = smooths, terms
        self.variables = tuple(dict.fromkeys(name for each in features.values() for name in each.variables))

    @property
    def origins(self) -> list[Origin]:
        return [self._origin_by_name[name] for name in self.names]

    @cached_property
    def _origin_by_name(self) -> dict[str, Origin]:
        origins = column_origins(self.products, self.features)
        origins += map(Origin.of_variable, self.all_names[len(origins) :])  # the smooths' straight lines
        return dict(zip(self.all_names, origins, strict=True))

    def term_columns(self) -> dict[tuple[str, ...], list[str]]:
        columns: dict[Term, list[str]] = {term: [] for term in self.terms}
        owners = {
            product: owner(product, self.terms, self.features) for product in self.products if self.terms
        }
        for name, origin in zip(self.names, self.origins, strict=True):
            if origin.product in owners:
                columns[owners[origin.product]].append(name)
        return {tuple(atom.text for atom in term): own for term, own in columns.items()}

    def without(self, dropped: Dropped) -> Self:
        other = super().without(dropped)
        other.smooths = tuple(term._replace(smooth=term.smooth.among(dropped.kept)) for term in self.smooths)
        return other

    def _rows(self, table: NamedColumns) -> FeatureRows:
        selection = RowFilter(table.rows.count)
        columns = {name: table.column(name) for name in self.variables}
        for feature in self.features.values():
            feature.conform(columns)
        return FeatureRows(self.features, columns, table.rows, selection)

    def _values(self, rows: FeatureRows) -> dict[Atom, Evaluated]:
        rows.take()
        return {atom: each.apply(rows.raw(each), rows.kept) for atom, each in self.features.items()}

    def evaluate(
        self, atoms: Iterable[Atom], table: NamedColumns
    ) -> tuple[dict[Atom, Evaluated], Mask | None]:
        """These features alone, on the rows that have all their variables, and which rows those are."""
        own = FormulaEncoder((), (), {atom: self.features[atom] for atom in atoms})
        rows = own._rows(table)
        return own._values(rows) if rows.selection.n_rows else {}, rows.selection.keep

    def encode(self, table: NamedColumns) -> Floats:
        rows = self._rows(table)
        selection = rows.selection
        shape = len(self.all_names), table.rows.count
        matrix = allocate(
            shape, "The model's columns on the new rows", "Pass fewer at a time.", math.prod(shape)
        ).T
        if selection.keep is not None:
            matrix.fill(np.nan)
        if selection.n_rows:
            values = self._values(rows)
            kept = slice(None) if selection.keep is None else selection.keep
            columns = build_columns(self.products, self.features, values, selection.n_rows)
            columns += [column for term in self.smooths for column in term.columns(values)]
            for at, column in enumerate(columns):
                matrix[kept, at] = column
        return self._reduced(matrix)

    def encode_smooths(self, table: NamedColumns, extrapolate: bool) -> tuple[SmoothRows, ...]:
        rows = self._rows(table)
        if not rows.selection.n_rows:
            return tuple(SmoothRows.blank(term.smooth, table.rows.count) for term in self.smooths)
        values = self._values(rows)
        return tuple(term.rows(values, extrapolate).spread(rows.selection.keep) for term in self.smooths)


class MatrixEncoder(Encoder):
    def __init__(self, names: tuple[str, ...], is_named: bool) -> None:
        self.names, self.is_named = names, is_named

    def encode(self, given: Any, what: str) -> Floats:
        names = self.all_names
        if self.is_named and isinstance(given, pd.Series) and all(name in given.index for name in names):
            given = given.to_frame().T  # one row of a frame
        table = NamedColumns(given, what) if is_table(given) else None
        if table and self.is_named and table.has_text_names:
            values = read_table(table, names=names).values
        else:
            values = read_matrix(given, what).values
            if values.shape == (len(names), 1) and np.ndim(given) == 1:
                values = values.T  # a vector as long as a row is one row
        if values.shape[1] != len(names):
            raise ValueError(f"{what} has {values.shape[1]} columns, but the model has {len(names)}.")
        if not all_finite(values):
            missing = missing_rows(values)
            present = values if missing is None else values[~missing]
            Matrix(present, names, self.is_named).check_finite(what)
        return self._reduced(values)


INTERCEPT = FormulaEncoder(("Intercept",), ((),), {})


def new_rows(
    encoders: Mapping[str, Encoder], new: Any, **matrices: Any
) -> tuple[dict[str, Floats], pd.Index]:
    """The matrix of each block on new rows, and the rows' index.

    ``new`` is a frame or dict, or X if the fit was given arrays. ``matrices`` are the other blocks that
    were given as matrices. A row with a missing value holds NaN.
    """
    for part, given in matrices.items():
        if given is not None and not isinstance(encoders.get(part), MatrixEncoder):
            raise ValueError(f"{part}= is only for a model that was fitted with a {part} matrix.")
    built: dict[str, Floats] = {}
    table = None
    if isinstance(location := encoders.get("location"), MatrixEncoder):
        built["location"] = location.encode(new, "new")
        count, index = len(built["location"]), index_of(new)
        rows = Rows(count, index if index is not None and len(index) == count else None, "new")
    else:
        table = new_table(new)
        rows = table.rows
    for part, encoder in encoders.items():
        if part in built:
            continue
        if isinstance(encoder, FormulaEncoder) and encoder.features:
            table = table or new_table(new)
            built[part] = encoder.encode(table)
        elif isinstance(encoder, MatrixEncoder):
            if matrices.get(part) is None:
                raise ValueError(f"The model was fitted with a {part} matrix, so new rows need {part}= too.")
            built[part] = encoder.encode(rows.match(matrices[part], part), part)
            rows.check_length(len(built[part]), part)
        else:
            built[part] = np.ones((rows.count, 1))
    return built, pd.RangeIndex(rows.count) if rows.index is None else rows.index


def new_offsets(encoders: Mapping[str, Encoder], new: Any) -> dict[str, Floats]:
    """The offset on new rows of each block that has one. A row with a missing value holds NaN."""
    return {
        part: encoder.offset.encode(new_table(new)).sum(axis=1)
        for part, encoder in encoders.items()
        if encoder.offset is not None
    }


def new_smooths(
    encoders: Mapping[str, Encoder], new: Any, extrapolate: bool = False
) -> dict[str, tuple[SmoothRows, ...]]:
    """The smooths on new rows of each block that has any. A row with a missing value has weights of zero."""
    return {
        part: encoder.encode_smooths(new_table(new), extrapolate)
        for part, encoder in encoders.items()
        if isinstance(encoder, FormulaEncoder) and encoder.smooths
    }


def new_response(encoder: Encoder | None, new: Any) -> Floats | None:
    """The response on new rows, transformed as the formula says, or None if ``new`` does not hold it."""
    if not isinstance(encoder, FormulaEncoder):
        return None
    table = new_table(new)
    return encoder.encode(table)[:, 0] if all(map(table.find, encoder.variables)) else None


def response_transform(encoder: Encoder | None) -> str | None:
    """The left side of the formula, or the time or end in it, unless that is just a column."""
    if not isinstance(encoder, FormulaEncoder):
        return None
    feature = list(encoder.features.values())[-2:][0]
    is_column = feature.expression is None or re.fullmatch(r"Q\((['\"])[^'\"]*\1\)", feature.name)
    return None if is_column else feature.name


def new_table(new: Any) -> NamedColumns:
    """New rows as named columns."""
    if isinstance(new, pd.Series):  # one row of a frame, or one column
        is_row = pd.api.types.infer_dtype(new.index) == "string"
        new = pd.DataFrame([new]) if is_row else new.to_frame()
    return NamedColumns(new, "new")


def table_if_named(new: Any) -> NamedColumns | None:
    """None for new rows that are a bare array."""
    return new_table(new) if is_table(new) or isinstance(new, pd.Series) else None
