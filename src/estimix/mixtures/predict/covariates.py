"""A fit's covariates on the rows that it keeps for plots, and its distribution along one of them."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats
from estimix.design import new_rows
from estimix.design.dropped import NotIdentifiedError
from estimix.design.smooths.levels import Grouping
from estimix.design.values import as_values, kind_of, settle
from estimix.inputs.arguments import suggestion
from estimix.mixtures.levels.design import MOST_DENSE_LEVELS
from estimix.mixtures.predict.conditional import Conditional, on_new_rows
from estimix.mixtures.predict.new_rows import NewRows, with_smooths

SAME_COLUMN = 1e-6  # of its spread
KEPT_DIGITS = 9  # of a column rebuilt from its whitened form, so that equal values are equal again


class Covariates:
    """What can be varied: a formula's variables, and the columns of a part that was given as a matrix.

    A formula whose terms depend on other rows, such as a rank or a lag, counts as a matrix too.

    Attributes
    ----------
    values : dict
        Each covariate that varies, by name.
    factors : set
        The numeric variables that a formula marks as categories, with ``C()``.
    offsets : dict
        The offset of each part that has one.
    """

    def __init__(self, model: Any, table: Floats, parts: Collection[str] | None = None) -> None:
        self.model, self.table, self.values = model, table, {}
        encoders = {
            part: encoder
            for part, encoder in model.source.encoders.items()
            if part in ("location", "random") or model.layout.parts[part].varies
            if parts is None or part in parts
        }
        self.offsets = {part: self._user_offset(part) for part, own in encoders.items() if own.offset}
        self._formulas: dict[str, Any] = {}
        self._matrices: dict[str, list[str]] = {}
        for part, encoder in encoders.items():
            matrix = self._user_columns(part)
            if self._follows_from_variables(part, matrix):
                self._formulas[part] = encoder
                for name in encoder.variables:
                    self.values[name] = settle(model.source.variables[name])
            elif encoder.smooths:
                raise ValueError(
                    f"The {part} formula has a smooth, and code that needs other rows or fills in gaps, "
                    "so it cannot be plotted at other values. Add that code's result to the data."
                )
            else:
                columns = zip(encoder.names, matrix, strict=True)
                self._matrices[part] = [self._adopt(part, name, column) for name, column in columns]
        self.factors = {
            name
            for encoder in self._formulas.values()
            for feature in encoder.features.values()
            for name in feature.variables
            if feature.coding is not None and len(pd.unique(self.values[name])) == len(feature.names(False))
        }
        # Columns that only re() reads, whose effects are held at zero.
        self._random = self._read_by(True) - self._read_by(False)
        self.factors |= self._random
        self._typical = {name: _typical(values) for name, values in self.values.items()}
        if any(encoder.dropped for encoder in self._formulas.values()):
            self._typical |= _commonest_cell(
                {name: own for name, own in self.values.items() if self.is_factor(name)}
            )
        self.values = {name: values for name, values in self.values.items() if (values != values[0]).any()}

    def _read_by(self, random: bool) -> set[str]:
        return {
            name
            for encoder in self._formulas.values()
            for feature in encoder.features.values()
            for name in feature.variables
            if isinstance(feature, Grouping) == random
        }

    def movable(self) -> list[str]:
        """The covariates that can take all their values, with the others held, in identified predictions.

        A factor of ``re`` that has many levels is left to ``plot_terms``.
        """
        few = [
            name
            for name, values in self.values.items()
            if name not in self._random or len(pd.unique(values)) <= MOST_DENSE_LEVELS
        ]
        if not any(encoder.dropped for encoder in self._formulas.values()):
            return few
        names = []
        for name in few:
            with suppress(NotIdentifiedError):
                self.rows({name: self.values[name]})
                names.append(name)
        return names

    def along(
        self, name: str | None, values: Any, offset: Floats | None = None, trials: Floats | None = None
    ) -> Conditional:
        """The distribution at these values of one covariate, with the others held typical.

        So are the offsets, unless the location's ``offset`` is given.
        """
        return on_new_rows(self.table, self.model.layout, *self.rows({name: values}, offset, trials))

    def rows(
        self, given: Mapping[Any, Any], offset: Floats | None = None, trials: Floats | None = None
    ) -> NewRows:
        """Rows with the ``given`` values of some covariates, and the others as `along` holds them."""
        first = np.zeros(len(next(iter(given.values()))), np.intp)
        columns = {name: given[name] if name in given else own[first] for name, own in self._typical.items()}
        matrices: dict[str, Any] = {
            part: np.array([columns[own] for own in names]).T for part, names in self._matrices.items()
        }
        if self._formulas:
            matrices |= with_smooths(
                new_rows(self._formulas, columns)[0],
                self._formulas,
                columns,
                True,
                self.model.source.level_effects,
            )
            self._clear_effects(matrices, self._random - given.keys())
        offsets = {part: _typical(own)[first] for part, own in self.offsets.items()}
        offsets |= {} if offset is None else {"location": offset}
        trials = None if trials is None else np.broadcast_to(trials, len(first))
        return NewRows(matrices, pd.RangeIndex(len(first)), offsets, trials)

    def _clear_effects(self, matrices: dict[str, Any], names: set[str]) -> None:
        for part, encoder in self._formulas.items():
            if encoder.smooths:
                matrices[part].terms = [
                    rows.blank(rows.smooth, len(rows.first))
                    if names.intersection(encoder.features[term.spec.atoms[0]].variables)
                    else rows
                    for term, rows in zip(encoder.smooths, matrices[part].terms, strict=True)
                ]

    def hold(self, at: Mapping[str, Any]) -> None:
        """Holds these covariates at the user's values."""
        if not isinstance(at, Mapping):
            raise TypeError(f"at must be a dict of covariates and their values, not {at!r:.80}.")
        for name, value in at.items():
            check_covariate("at", name, list(self.values))
            if not pd.api.types.is_scalar(value) or pd.isna(value):
                raise ValueError(f"at must hold one value for {name!r}, not {value!r:.80}.")
            self._typical[name] = settle(as_values([value], "at"))
            self._random.discard(name)

    def held(self, name: str) -> str:
        """Where a covariate is held, in words."""
        value = self._typical[name][0]
        if name in self._random:
            return f"average {name}"
        return f"{name} = {value:.4g}" if isinstance(value, float) else f"{name} = {value}"

    def is_factor(self, name: str) -> bool:
        values = self.values[name]
        return name in self.factors or kind_of(values) == "labels" or values.dtype.kind == "b"

    def _user_offset(self, part: str) -> Floats:
        sample, shown = self.model.sample, self.model.source.shown
        offset, basis = sample.offsets[part][: sample.rows][shown], sample.coordinates.bases[part]
        # In other parts, the columns took up what they could of it.
        if part == "location":
            return offset
        columns = self._user_columns(part)
        return offset - basis.shift[: len(columns)] @ columns

    def _user_columns(self, part: str) -> Floats:
        """Without the penalised ones."""
        sample = self.model.sample
        dense = sample.dense(part)[:, self.model.source.shown]
        inverse = sample.coordinates.bases[part].inverse[: len(dense), : len(dense)] * (
            sample.coordinates.unit if part in ("location", "random") else 1
        )
        return inverse.T @ dense

    def _follows_from_variables(self, part: str, matrix: Floats) -> bool:
        encoder, variables = self.model.source.encoders[part], self.model.source.variables
        # The rows are reversed, which a term that looks at its neighbours would notice.
        given = {name: variables[name][::-1] for name in encoder.variables if name in variables}
        if not given or any(values.ndim > 1 or pd.isna(values).any() for values in given.values()):
            return False
        try:
            rebuilt, _ = new_rows({part: encoder}, given)
        except ValueError:
            return False
        return all(map(_same, rebuilt[part][::-1].T, matrix))

    def _adopt(self, part: str, name: str, column: Floats) -> str:
        """The name of the covariate that a matrix's column is. A column in two parts is one covariate."""
        for known, values in self.values.items():
            if kind_of(values) == "numbers" and _same(values, column):
                return known
        name = f"{part}:{name}" if name in self.values else name
        size, spread = np.abs(column).max(), np.ptp(column)
        step = 10.0 ** np.ceil(np.log10(max(spread * 10.0**-KEPT_DIGITS, size * 1e-13, 1e-300)))
        is_constant = spread <= 1e-13 * size
        self.values[name] = np.full_like(column, column[0]) if is_constant else np.round(column / step) * step
        return name


def check_covariate(argument: str, name: Any, known: list[str], advice: str = "") -> str:
    if not isinstance(name, str):
        raise TypeError(f"{argument} must be a covariate's name, not {name!r:.80}.")
    if name not in known:
        hint = suggestion(name, known) or advice
        raise ValueError(f"{argument}: {name!r} is not among the covariates, {known}.{hint}")
    return name


def _same(one: Floats, other: Floats) -> bool:
    return bool(np.abs(one - other).max() <= SAME_COLUMN * np.ptp(other) + 1e-13 * np.abs(other).max())


def _commonest_cell(factors: dict[str, Any]) -> dict[str, Any]:
    """Levels that occur together. Each factor's own commonest might make an empty cell."""
    if not factors:
        return {}
    codes = np.array([pd.factorize(values)[0] for values in factors.values()])
    _, first, counts = np.unique(codes, axis=1, return_index=True, return_counts=True)
    return {name: values[[first[counts.argmax()]]] for name, values in factors.items()}


def _typical(values: Any) -> Any:
    """The median or the commonest level, as a vector of one: a value that any term accepts."""
    if kind_of(values) == "labels":
        codes = pd.factorize(values)[0]
        row = np.argmax(codes == np.bincount(codes).argmax())
    else:
        row = values.argsort()[len(values) // 2]
    return values[[row]]
