"""How each part's columns change when some variables do. Only the terms that read them are rebuilt."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.design import Encoder
from estimix.design.encoder import FormulaEncoder
from estimix.design.formula.feature import Evaluated
from estimix.design.formula.parser import Atom
from estimix.design.formula.terms import build_columns
from estimix.design.needed import formulas_of, is_plain_number
from estimix.design.smooths.smooth import SmoothRows
from estimix.design.table import NamedColumns
from estimix.design.values import Values, as_floats
from estimix.results.effects.derivatives import differentiate
from estimix.results.effects.rows import Columns
from estimix.results.effects.variables import Places, Variables, course_in


class Change(NamedTuple):
    """New columns, by their places in ``all_names``; new smooths, by their places; and any new offset."""

    columns: dict[int, Floats]
    smooths: dict[int, SmoothRows]
    offset: Floats | None


Changes = dict[str, Change]


class Setting:
    """Some rows, with the variables in ``held`` each set to its one value."""

    def __init__(
        self,
        model: Variables,
        base: Columns,
        variables: Mapping[str, Values],
        held: Mapping[str, Values],
        extrapolate: bool,
    ) -> None:
        self.model, self.base, self.variables = model, base, variables
        self.held, self.extrapolate = held, extrapolate
        self.features = {a: f for e in formulas_of(model.encoders.values()) for a, f in e.features.items()}
        self._values: dict[Atom, Evaluated] = {}
        self._slopes: dict[str, tuple[dict[Atom, Floats], Floats]] = {}
        self.jumps: set[str] = set()

    def holding(self, name: str, value: Values) -> Changes:
        other = Setting(self.model, self.base, self.variables, {**self.held, name: value}, self.extrapolate)
        other._values = {a: v for a, v in self._values.items() if name not in self.features[a].variables}
        changes = other.unmoved()
        self._values |= {a: v for a, v in other._values.items() if name not in self.features[a].variables}
        return changes

    def unmoved(self) -> Changes:
        """Only what is held has changed."""
        return self._changes(self._reading(self.held), {}, {name: self.numbers for name in self.held})

    def either_side(self, name: str, step: float, stretch: float) -> tuple[Changes, Changes, Floats]:
        """A step up and down the tangent of every feature, and each row's distance between the two."""
        x = self.numbers(name)
        slopes, steps = self._slopes.get(name) or self._slopes.setdefault(name, self._tangents(name, x, step))
        upper = x + stretch * steps
        # The step is one that x can take exactly, unless a log has made it shorter than x's own digits.
        steps = np.where(upper > x, upper - x, stretch * steps)
        atoms, held = {*slopes, *self._reading(self.held)}, {each: self.numbers for each in self.held}
        high, low = (
            self._changes(
                atoms,
                {atom: list(np.array(self._value(atom)) + shift * own) for atom, own in slopes.items()},
                {**held, name: lambda _, shift=shift: x + shift},
            )
            for shift in (steps, -steps)
        )
        return high, low, 2 * steps

    def numbers(self, name: str) -> Floats:
        if name in self.held:
            return np.broadcast_to(as_floats(self.held[name], f"at's {name!r}"), self.base.n_rows)
        if name in self.variables:
            return as_floats(self.variables[name], name)
        return self.model.column(name, self.base.dense)

    def _reading(self, names: Collection[str]) -> set[Atom]:
        return {atom for name in names for atom in self.model.atoms.get(name, ())}

    def _tangents(self, name: str, x: Floats, step: float) -> tuple[dict[Atom, Floats], Floats]:
        slopes, steps = {}, np.full(len(x), step)
        for atom in self._reading([name]):
            feature = self.features[atom]
            course = course_in(feature, name)
            if course.steps:
                self.jumps.add(feature.name)
            if is_plain_number(feature):
                slopes[atom] = np.ones((1, 1))
            elif course.slopes:

                def code(moved: Floats, rows: slice | Ints, atom: Atom = atom) -> Floats:
                    given = {each: self._column(each)[rows] for each in self.features[atom].variables}
                    return np.array(self._evaluate(atom, {**given, name: moved}))

                found = differentiate(code, x, np.array(self._value(atom)), step, feature.name)
                slopes[atom], steps = found.slopes, np.minimum(steps, found.steps)
                # The steps of a user's own function show only as values that differ with no slope.
                is_flat = not found.slopes.any() and np.ptp(self._value(atom), axis=1).any()
                self.jumps |= {feature.name} if found.jumps or is_flat else set()
        return slopes, steps

    def _column(self, name: str) -> Values:
        if name in self.held:
            return self.held[name][np.zeros(self.base.n_rows, np.intp)]
        return self.variables[name]

    def _value(self, atom: Atom) -> Evaluated:
        if atom not in self._values:
            feature, count = self.features[atom], self.base.n_rows
            if is_plain_number(feature):
                value = [self.numbers(feature.name)]
            elif all(name in self.held for name in feature.variables):
                one = self._evaluate(atom, self.held)
                value = (
                    [np.broadcast_to(c, count) for c in one] if isinstance(one, list) else one.repeat(count)
                )
            else:
                value = self._evaluate(atom, {name: self._column(name) for name in feature.variables})
            self._values[atom] = value
        return self._values[atom]

    def _evaluate(self, atom: Atom, columns: Mapping[str, Values]) -> Evaluated:
        feature = self.features[atom]
        if feature.expression is not None and feature.expression.reach.moves:
            raise ValueError(f"{feature.name} depends on the other rows. Add it to the data as a column.")
        return FormulaEncoder((), (), {atom: feature}).evaluate([atom], NamedColumns(columns, "at"))[0][atom]

    def _changes(
        self, atoms: set[Atom], moved: Mapping[Atom, Evaluated], numbers: Mapping[str, Any]
    ) -> Changes:
        """``atoms`` have changed, some to ``moved``. ``numbers`` has a reader for each changed variable."""

        def values(needed: Collection[Atom]) -> dict[Atom, Evaluated]:
            return {atom: moved[atom] if atom in moved else self._value(atom) for atom in needed}

        changes = {}
        for part, encoder in self.model.encoders.items():
            if isinstance(encoder, FormulaEncoder):
                changes[part] = self._rebuilt(encoder, self.model.places[part], atoms, values)
                continue
            places = [
                (name, at) for name in numbers for own, at in self.model.columns.get(name, ()) if own == part
            ]
            changes[part] = Change({encoder.all_names.index(at): numbers[n](n) for n, at in places}, {}, None)
        return changes

    def _rebuilt(self, encoder: FormulaEncoder, places: Places, atoms: set[Atom], values: Any) -> Change:
        columns: dict[int, Floats] = {}
        smooths, offset, start, count = {}, None, places.starts[-1], self.base.n_rows
        for at in sorted({at for atom in atoms for at in places.products.get(atom, ())}):
            product = encoder.products[at]
            built = build_columns([product], encoder.features, values([atom for atom, _ in product]), count)
            columns.update(enumerate(built, places.starts[at]))
        for at, term in enumerate(encoder.smooths):
            if atoms.intersection(term.spec.atoms):
                inputs = values(term.spec.atoms)
                smooths[at] = term.rows(inputs, self.extrapolate)
                columns.update(enumerate(term.columns(inputs), start))
            start += len(term.smooth.straight)
        if encoder.offset is not None and atoms.intersection(encoder.offset.features):
            offset = np.sum([own[0] for own in values(encoder.offset.features).values()], axis=0)
        return Change(columns, smooths, offset)


def changed(base: Columns, changes: Changes, encoders: Mapping[str, Encoder]) -> Columns:
    """Refuses rows whose predictions are not identified."""
    dense, smooths, offsets = dict(base.dense), dict(base.smooths), dict(base.offsets)
    for part, change in changes.items():
        if change.columns:
            steps, matrix = encoders[part].dropped, np.array(dense[part], order="F")
            for step in reversed(steps):
                matrix, kept = np.zeros((len(matrix), len(step.among)), order="F"), matrix
                matrix[:, step.kept] = kept
                matrix[:, step.positions] = 0 if step.relation is None else kept @ step.relation
            for at, column in change.columns.items():
                matrix[:, at] = column
            for step in steps:
                matrix = step.reduce(matrix)
            dense[part] = matrix
        if change.smooths:
            smooths[part] = tuple(change.smooths.get(at, own) for at, own in enumerate(smooths[part]))
        if change.offset is not None:
            offsets[part] = change.offset
    return Columns(dense, smooths, offsets, base.extras)
