"""The variables of a saved formula: how each is worked out, and how it is coded as columns."""

from collections.abc import Callable
from typing import Any

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.design.categories import Coding
from estimix.design.formula.expression import Expression, Slot, as_series
from estimix.design.formula.feature import Feature
from estimix.design.formula.frame import Frame
from estimix.design.formula.parser import Atom
from estimix.design.formula.reach import Reach
from estimix.design.limits import MAX_COLUMNS, MAX_LEVELS
from estimix.design.smooths.levels import Grouping
from estimix.design.stored.steps import MissingFunctionError, Reader, StepInput, UnlistedError
from estimix.design.stored.translation import Translator
from estimix.storage import archive
from estimix.storage.labels import index_record, read_index, read_levels, read_zone, value_record, zone_record
from estimix.storage.record import Fields, Record

_HELD = ("numbers", "dates", "durations", "labels")


class StoredExpression(Expression):
    """Code from a file. It has learnt all that it will, and has no steps if it is not for new rows."""

    def __init__(self, source: str, variables: tuple[str, ...], record: Record) -> None:
        self.source, self.variables, self.learnt = source, variables, True
        self.constants, self.states, self.summaries = {}, {}, {}
        required = record.names("required")
        record.require(set(required) <= set(variables), "required", "some of the term's variables")
        self.reach = Reach(required, record.flag("reads_neighbours"), False, False)
        self.is_local, self.tree = record.flag("own_row_only"), record.raw("tree")
        self.step = Reader(variables).step(record.record("tree")) if record.has("tree") else None
        self.can_run = self.step is not None
        if self.step is not None and self.step.kind != "rows":
            raise UnlistedError("it does not give one value a row")

    def _run(self, frame: Frame, call: Callable[..., Any]) -> Any:
        assert self.step is not None
        index = None if self.is_local else frame.labels()

        def read(name: str, is_exact: bool) -> Any:
            return as_series(frame.columns[name], Slot(name, "label" if is_exact else "value"), index)

        return self.step.run(StepInput(read, lambda result: self._in_order(result, frame)))


class StoredCoding(Coding):
    """Contrasts as numbers. Each matrix has a row for each level, or is the levels that get a dummy."""

    def __init__(self, name: str, levels: list[Any], matrices: list[Any], baseline: int | None) -> None:
        super().__init__(name, levels, None)
        self.matrices, self.baseline = matrices, baseline

    def names(self, reduced: bool) -> list[str]:
        return [f"{self.name}[{at}]" for at in range(self.matrices[reduced].shape[-1])]

    def named_baseline(self) -> int | None:
        return self.baseline

    def columns(self, codes: Ints, reduced: bool) -> list[Floats]:
        if (matrix := self.matrices[reduced]).ndim == 1:
            return list((matrix[:, None] == codes).astype(np.float64))
        return [weights[codes] for weights in matrix.T]


def features_record(features: dict[Atom, Feature]) -> list[Fields]:
    records = []
    for atom, feature in features.items():
        try:
            records.append({"term": atom.text, "is_code": atom.is_code, **_feature_record(feature)})
        except UnlistedError as error:
            raise ValueError(
                f"Cannot save the term {feature.name}: {error}. A saved formula may use a fixed list of "
                "transforms. Add the term to the data as a column, or make it a named function of your own, "
                "which you then pass to load(functions=)."
            ) from None
    return records


def _feature_record(feature: Feature) -> Fields:
    fields = {
        "name": feature.name,
        "variables": [
            {"name": name, "holds": feature.kinds.get(name), "zone": zone_record(feature.zones.get(name))}
            for name in feature.variables
        ],
        "code": feature.expression and _code_record(feature, feature.expression),
    }
    if isinstance(feature, Grouping):
        return fields | {"type": "groups", "levels": index_record(feature.levels)}
    if feature.coding is not None:
        return fields | {"type": "factor", **_coding_record(feature.coding)}
    return fields | {
        "type": "numbers",
        "columns": feature.labels,
        "redundant": feature.redundant,
        "boolean": feature.is_boolean,
        "may_be_infinite": feature.may_be_infinite,
    }


def _code_record(feature: Feature, expression: Expression) -> Fields:
    fields: Fields = {
        "required": expression.reach.required,
        "reads_neighbours": expression.reach.moves,
        "own_row_only": expression.is_local,
    }
    if isinstance(expression, StoredExpression):
        return fields | {"tree": expression.tree}
    if not feature.is_row_wise:  # new rows cannot have it, so its code is of no use
        return fields
    translator = Translator(expression)
    fields["tree"] = translator.tree()
    try:  # the checks that loading will make
        StoredExpression(
            feature.name, feature.variables, Record(archive.as_read(fields), translator.functions)
        )
    except archive.FormatError as error:
        raise UnlistedError(str(error).removeprefix("it was altered: ").rstrip(".")) from None
    return fields


def _coding_record(coding: Coding) -> Fields:
    fields: Fields = {"levels": [value_record(level) for level in coding.levels]}
    if isinstance(coding, StoredCoding):
        matrices = coding.matrices
    elif coding.contrasts is None:
        return fields
    else:
        codes = np.arange(len(coding.levels))
        matrices = [_compact(coding.columns(codes, reduced and len(codes) > 1)) for reduced in (False, True)]
    coded = {
        key: {"dummies" if matrix.ndim == 1 else "matrix": matrix}
        for key, matrix in zip(("full", "reduced"), matrices, strict=True)
    }
    return fields | {"contrasts": coded | {"baseline": coding.named_baseline()}}


def _compact(columns: list[Floats]) -> np.ndarray:
    matrix = np.array(columns)
    ones = matrix.argmax(axis=1)
    return ones if np.array_equal(matrix, ones[:, None] == np.arange(matrix.shape[1])) else matrix.T


def read_features(record: Record, key: str) -> dict[Atom, Feature]:
    features, missing = {}, []
    records = record.records(key, most=MAX_COLUMNS)
    for own in records:
        try:
            features[Atom(own.text("term"), own.flag("is_code"))] = _read_feature(own)
        except UnlistedError as error:
            raise archive.FormatError(
                f"it was altered, or comes from a newer estimix: in {own.text('name')!r:.80}, {error}."
            ) from None
        except MissingFunctionError as error:
            missing.append(str(error)[:80])
    if missing := list(dict.fromkeys(missing))[:10]:
        raise ValueError(
            f"The formula calls {', '.join(f'{name}()' for name in missing)}. A file holds no code. "
            f"Pass your own to load: functions={{{', '.join(f'{name!r}: {name}' for name in missing)}}}."
        )
    record.require(len(features) == len(records), key, "a list with no repeats")
    return features


def _read_feature(record: Record) -> Feature:
    name, inputs = record.text("name"), record.records("variables", most=MAX_COLUMNS)
    variables = tuple(each.text("name") for each in inputs)
    kind = record.choice("type", ("numbers", "factor", "groups"))
    is_valid = len(set(variables)) == len(variables) > 0 if record.has("code") else variables == (name,)
    record.require(is_valid, "variables", "the columns that the term reads")
    expression = StoredExpression(name, variables, record.record("code")) if record.has("code") else None
    feature = (Grouping if kind == "groups" else Feature)(name, expression)
    feature.is_row_wise = expression is None or expression.can_run
    feature.kinds = {each.text("name"): each.choice("holds", _HELD) for each in inputs}
    feature.zones = {each.text("name"): read_zone(each, "zone") for each in inputs if each.has("zone")}
    if isinstance(feature, Grouping):
        feature.levels = read_index(record, "levels", unique=True)
        record.require(len(feature.levels) and feature.levels.nlevels == 1, "levels", "a list of labels")
    elif kind == "factor":
        feature.coding = _read_coding(name, record)
    else:
        feature.labels = list(record.texts("columns", most=MAX_COLUMNS))
        record.require(feature.labels, "columns", "at least one")
        if record.has("redundant"):
            feature.redundant = record.integer("redundant", 0, len(feature.labels) - 1)
        feature.is_boolean, feature.may_be_infinite = record.flag("boolean"), record.flag("may_be_infinite")
    return feature


def _read_coding(name: str, record: Record) -> Coding:
    levels = read_levels(record, "levels", MAX_LEVELS)
    if not record.has("contrasts"):
        return Coding(name, levels, None)
    contrasts, last = record.record("contrasts"), len(levels) - 1
    matrices = []
    for key in ("full", "reduced"):
        own = contrasts.record(key)
        matrix = (
            own.floats("matrix", (len(levels), None))
            if own.has("matrix")
            else own.integers("dummies", (None,), 0, last)
        )
        contrasts.require(matrix.shape[-1] <= MAX_COLUMNS, key, f"at most {MAX_COLUMNS:,} columns")
        matrices.append(matrix)
    baseline = contrasts.integer("baseline", 0, last) if contrasts.has("baseline") else None
    return StoredCoding(name, levels, matrices, baseline)
