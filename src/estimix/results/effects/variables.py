"""A model's variables: where each enters, and whether it has a slope or levels."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from estimix.aliases import Floats
from estimix.design import Encoder
from estimix.design.categories import Coding
from estimix.design.encoder import FormulaEncoder, MatrixEncoder
from estimix.design.formula.feature import Feature
from estimix.design.formula.parser import Atom
from estimix.design.needed import formulas_of, is_factor, is_plain_number
from estimix.design.smooths.levels import Grouping
from estimix.design.values import Values, kind_of, level_label
from estimix.results.effects.recoded import cast_levels, matched_levels
from estimix.results.effects.steps import Course, course_of

SAME_COLUMN = 1e-9  # of its size

ColumnVariables = dict[str, list[str | None]]


class NoEffectError(ValueError):
    """A variable has neither a slope nor contrasts."""


def course_in(feature: Feature, name: str) -> Course:
    if feature.coding is not None or feature.is_boolean or isinstance(feature, Grouping):
        return Course(steps=True)
    return Course(slopes=True) if feature.expression is None else course_of(feature.name, name)


class Places(NamedTuple):
    """A formula's products that read each atom; the column at which each starts, and the one after them."""

    products: dict[Atom, list[int]]
    starts: list[int]

    @classmethod
    def of(cls, encoder: FormulaEncoder) -> "Places":
        places = cls({}, [0])
        for at, product in enumerate(encoder.products):
            width = math.prod(len(encoder.features[atom].names(reduced)) for atom, reduced in product)
            places.starts.append(places.starts[-1] + width)
            for atom, _ in product:
                places.products.setdefault(atom, []).append(at)
        return places


class Variables:
    """Those that the formulas read, and the columns of the parts that were given as matrices.

    ``sample`` gives some rows of each part. They show which columns without names are one variable,
    unless that is ``known``.

    Attributes
    ----------
    features, atoms : dict
        For every variable, the features that read it; and their keys in the formulas.
    columns : dict
        For a variable that is itself a column, the part and the name of each such column.
    of_matrices : dict
        For each part that is a matrix, each column's variable, or None for an intercept.
    """

    def __init__(
        self,
        encoders: Mapping[str, Encoder],
        sample: Callable[[], Mapping[str, Floats]],
        known: ColumnVariables | None = None,
    ) -> None:
        self.encoders = encoders
        self.features: dict[str, list[Feature]] = {}
        self.atoms: dict[str, list[Atom]] = {}
        self.places = {p: Places.of(e) for p, e in encoders.items() if isinstance(e, FormulaEncoder)}
        self.columns: dict[str, list[tuple[str, str]]] = {}
        for part, encoder in encoders.items():
            for formula in formulas_of([encoder]):
                for atom, feature in formula.features.items():
                    for name in feature.variables:
                        self.atoms.setdefault(name, []).append(atom)
                        self.features.setdefault(name, []).append(feature)
                    if is_plain_number(feature) and feature.name in encoder.names:
                        self.columns.setdefault(feature.name, []).append((part, feature.name))
        matrices = {part: each for part, each in encoders.items() if isinstance(each, MatrixEncoder)}
        dense = sample() if matrices and known is None else {}
        self.of_matrices = dict(known or {})
        for part, encoder in matrices.items():
            own = []
            for at, label in enumerate(encoder.names):
                own.append(found := self._identify(part, at, dense) if known is None else known[part][at])
                if found is not None:
                    self.features.setdefault(found, [])
                    self.columns.setdefault(found, []).append((part, label))
            self.of_matrices[part] = own

    def _identify(self, part: str, at: int, dense: Mapping[str, Floats]) -> str | None:
        encoder: Any = self.encoders[part]
        label, values = encoder.names[at], dense[part][:, at]
        if _same(values, np.ones(1)):
            return None
        if encoder.is_named:
            return label
        for name, places in self.columns.items():
            if places[0][0] != part and _same(values, self.column(name, dense)):
                if _same(values, values[:1]) and len(values) < 3:
                    raise ValueError(
                        f"These rows cannot show whether the {part} matrix's column {label} is {name}. "
                        "Fit with frames, whose columns have names."
                    )
                return name
        return label if part == "location" and label not in self.features else f"{part}:{label}"

    def column(self, name: str, dense: Mapping[str, Floats]) -> Floats:
        """A variable's own column. Without one, the model is linear in it, and its value does not matter."""
        if name not in self.columns:
            return np.zeros(len(dense["location"]))
        part, label = self.columns[name][0]
        return dense[part][:, self.encoders[part].names.index(label)]

    def levels(self, name: str, values: Values | None) -> dict[str, Any] | None:
        """A factor's baseline, then its other levels, by the names of their contrasts. None for a slope."""
        features = [each for each in self.features[name] if not isinstance(each, Grouping)]
        if self.features[name] and not features:
            raise NoEffectError(f"{name} only groups the rows for re(), whose effects term() gives.")
        for feature in features:
            if feature.expression is not None and (feature.expression.reach.moves or not feature.is_row_wise):
                raise NoEffectError(
                    f"{feature.name} depends on the other rows, so {name} has no effect on a row alone. "
                    "Add it to the data as a column."
                )
        if values is not None and values.ndim > 1:
            raise NoEffectError(f"{name} is a matrix, so it has no slope. Add its columns to the data.")
        if own := next((each.coding for each in features if is_factor(each)), None):
            return _contrasts(name, own.levels, own)
        is_boolean = any(each.is_boolean and each.expression is None for each in features)
        if is_boolean or (values is not None and values.dtype.kind == "b"):
            return {"": False, name: True}
        has_slope = name in self.columns or any(course_in(each, name).slopes for each in features)
        for feature in features:
            if levels := cast_levels(feature):
                return _contrasts(name, levels, feature.coding)
        if values is not None and kind_of(values) == "labels":
            try:
                learnt = Coding.learn(name, values[~pd.isna(values)], None)[0]
            except (TypeError, ValueError):  # such as lists, free text, or numbers written as text
                raise NoEffectError(
                    f"{name} is no number or factor. Add {features[0].name} to the data as a column."
                ) from None
            return _contrasts(name, learnt.levels, learnt)
        for feature in () if has_slope or values is None else features:
            if levels := matched_levels(feature, values):
                return _contrasts(name, levels, feature.coding)
        self._require_slope(name, features, has_slope)
        return None

    def _require_slope(self, name: str, features: list[Feature], has_slope: bool) -> None:
        advice = "Add that to the data as a column, or compare predictions at two values."
        if features and not has_slope:
            raise NoEffectError(
                f"{name} enters only by the steps of {features[0].name}, with no slope. {advice}"
            )
        for feature in features:
            is_wide = feature.expression is None and feature.labels != [name]
            if is_wide or (feature.expression is not None and feature.kinds[name] != "numbers"):
                raise NoEffectError(
                    f"{name} is no single number in {feature.name}, so it has no slope. {advice}"
                )

    def is_additive(self, name: str) -> bool:
        """Whether the variable changes each column by the same amount on every row."""
        for formula in formulas_of(self.encoders.values()):
            for product in formula.products:
                if len(product) > 1 and any(name in formula.features[atom].variables for atom, _ in product):
                    return False
        return all(is_plain_number(each) or is_factor(each) for each in self.features[name])

    def lone_column(self, name: str) -> int | None:
        """Its place among the location's columns, if the variable is that column and is in nothing else."""
        encoder, places = self.encoders["location"], self.columns.get(name, [])
        if [part for part, _ in places] != ["location"] or len(self.features[name]) > 1 or encoder.dropped:
            return None
        is_alone = self.is_additive(name) and not self.is_smoothed(name)
        return encoder.names.index(places[0][1]) if is_alone else None

    def is_smoothed(self, name: str) -> bool:
        return any(
            name in encoder.features[atom].variables
            for encoder in self.encoders.values()
            if isinstance(encoder, FormulaEncoder)
            for term in encoder.smooths
            for atom in term.spec.atoms
        )


def _contrasts(name: str, levels: list[Any], coding: Coding | None) -> dict[str, Any]:
    """``levels`` are the variable's values, in the order of the coding's."""
    if len(levels) < 2:
        raise NoEffectError(f"{name} has only one level in these rows, so it has no contrast.")
    others = list(levels)
    baseline = others.pop((coding and coding.named_baseline()) or 0)
    return {"": baseline, **{f"{name}[T.{level_label(level)}]": level for level in others}}


def one_value(value: Any, like: Values | None = None) -> Values:
    """A category stays one, for code such as ``k.cat.codes``."""
    if isinstance(like, pd.Categorical) and value in like.categories:
        return pd.Categorical([value], dtype=like.dtype)
    return pd.Series([value]).array if isinstance(value, pd.Timestamp) else pd.Series([value]).to_numpy()


def _same(one: Floats, other: Floats) -> bool:
    return bool(np.abs(one - other).max() <= SAME_COLUMN * np.abs(other).max())
