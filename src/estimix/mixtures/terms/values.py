"""A fitted smooth's values and band, on new rows or along its covariates."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from estimix._core.linalg.bsplines import row_moments
from estimix.aliases import Floats
from estimix.caching import cached_property
from estimix.design.encoder import FormulaEncoder, new_table
from estimix.design.smooths.basis import Inputs, raw_rows
from estimix.design.smooths.margin import Margin
from estimix.design.smooths.smooth import SmoothRows
from estimix.design.values import as_floats, kind_of, settle
from estimix.mixtures.model.source import MOST_SHOWN_ROWS, Source, spread_rows
from estimix.mixtures.smoothing.fitted import FittedSmooth

CURVE_POINTS, SURFACE_POINTS = 200, 50


class Axis(NamedTuple):
    """One covariate of a curve. It is shown as the column that it is worked out from, if there is just one.

    ``grid`` and ``seen`` are in that column's units, and ``x`` is the covariate at each point of ``grid``.
    """

    name: str
    grid: Any
    x: Floats
    seen: Any


class TermValues:
    """One curve. Its values are on the scale of its part's linear predictor."""

    def __init__(self, source: Source, fitted: FittedSmooth) -> None:
        encoder = source.encoders[fitted.part]
        assert isinstance(encoder, FormulaEncoder)
        self.source, self.fitted, self.encoder = source, fitted, encoder
        self.term = next(each for each in encoder.smooths if each.smooth.label == fitted.smooth.label)
        self.spec, self.smooth = self.term
        self.level = [curve.label for curve in self.smooth.curves].index(fitted.curve.label)

    @cached_property
    def _raw(self) -> tuple[Floats, Floats]:
        """The curve's coefficients on its level's B-splines, and their covariance."""
        smooth, curve = self.smooth, self.fitted.curve
        assert smooth.transform is not None
        lines = {
            each.name: reduce(np.kron, map(Margin.line, smooth.margins, each.powers)) - each.centre  # type: ignore[arg-type]
            for each in smooth.straight
            if each.level == self.level
        }
        free = np.split(smooth.transform[:, curve.free], len(smooth.curves))[self.level]
        matrix = np.column_stack([*(lines[self.encoder.names[at]] for at in curve.columns), free])
        return matrix @ self.fitted.coefficients, matrix @ self.fitted.covariance @ matrix.T

    def raw_basis(self, covariates: Sequence[Floats]) -> Floats:
        """Rows by the B-splines of one level."""
        first, weights = raw_rows(self.smooth.margins, Inputs(covariates))
        basis = np.zeros((len(first), self.smooth.size // len(self.smooth.curves)))
        np.put_along_axis(basis, first[:, None] + self.smooth.pattern, weights, axis=1)
        return basis

    def at(self, rows: SmoothRows) -> Floats:
        """The estimates and their variances, as two rows."""
        if self.spec.kind == "re":
            return rows.times(self.of_levels().T).T
        assert rows.values is not None
        return row_moments(
            rows.first, rows.values, self.smooth.pattern, self.level * len(self._raw[0]), *self._raw
        )

    def along(self, *covariates: Floats) -> Floats:
        """`at` these covariates, in the curve's own level, or for one unit of a numeric ``by``."""
        count = len(covariates[0])
        if self.smooth.levels is not None:
            inputs = Inputs(covariates, codes=np.full(count, self.level))
        else:
            inputs = Inputs(covariates, by=np.full(count, 1 / self.smooth.by_unit))
        return self.at(SmoothRows(self.smooth, *raw_rows(self.smooth.margins, inputs)))

    def of_levels(self) -> Floats:
        """The same two rows for each level of ``re``."""
        return np.array([self.fitted.coefficients, self.fitted.covariance])

    def fitted_inputs(self, rows: Any = slice(None)) -> Inputs | None:
        """On the fitted rows. None if a covariate depends on other rows, or the fit is a refit."""
        features = [self.encoder.features[atom] for atom in self.spec.atoms]
        names = {name for feature in features for name in feature.variables}
        moves = any(
            not each.is_row_wise or (each.expression and each.expression.reach.moves) for each in features
        )
        if moves or not self.source.full_variables:
            return None
        table = new_table({name: self.source.full_variables[name][rows] for name in names})
        return self.term.inputs(self.encoder.evaluate(self.spec.atoms, table)[0])

    def axes(self) -> list[Axis]:
        """Over the range of the curve's own rows, or over one period."""
        points, inputs = CURVE_POINTS if self.spec.kind == "s" else SURFACE_POINTS, self.fitted_inputs()
        own: Any = slice(None) if inputs is None or inputs.codes is None else inputs.codes == self.level
        return [
            self._axis(at, points, None if inputs is None else inputs.covariates[at][own], own)
            for at in range(len(self.smooth.margins))
        ]

    def _axis(self, at: int, points: int, x: Floats | None, own: Any) -> Axis:
        atom, margin = self.spec.covariates[at], self.smooth.margins[at]
        if x is None or not len(x):
            grid = margin.low + margin.width * np.linspace(0, 1, points)
            return Axis(margin.name, grid, grid, np.empty(0))
        some = spread_rows(len(x), MOST_SHOWN_ROWS)
        name, *others = self.encoder.features[atom].variables
        column = settle(self.source.full_variables[name])[own]
        is_date = not others and not atom.is_code and kind_of(column) == "dates"
        if margin.is_cyclic:
            start = margin.low if is_date else margin.width * np.floor(margin.low / margin.width)
            grid, seen = (
                start + margin.width * np.linspace(0, 1, points),
                start + (x[some] - start) % margin.width,
            )
        else:
            grid, seen = _grid(x, some, points), x[some]
        if is_date:
            return Axis(name, _dates(grid, column), grid, _dates(seen, column))
        if (
            atom.is_code
            and not others
            and not margin.is_cyclic
            and column.ndim == 1
            and kind_of(column) == "numbers"
        ):
            numbers = as_floats(column, name)
            between = _grid(numbers, some, points)
            try:
                inner = self.encoder.evaluate([atom], new_table({name: between}))[0][atom][0]
            except (ValueError, TypeError):  # the code may be defined only at the data's values
                inner = np.zeros(1)
            if len(inner) == len(between) and np.abs(np.sign(np.diff(inner)).sum()) == len(inner) - 1:
                return Axis(name, between, inner, numbers[some])
        return Axis(margin.name, grid, grid, seen)


def _grid(x: Floats, some: Any, points: int) -> Floats:
    """Points that are closer where the rows are, as the knots are."""
    low, high = x.min(), x.max()
    if low == high:
        return np.array([low])
    distinct = np.union1d(x[some], [low, high])
    mixed = np.linspace(0, 1, len(distinct)) + (distinct - low) / (high - low)
    return np.interp(np.linspace(0, 2, points), mixed, distinct)


def _dates(days: Floats, column: Any) -> Any:
    """Dates count days from 1970, in universal time."""
    dates = pd.to_datetime(days, unit="D", utc=True).tz_convert(getattr(column.dtype, "tz", None))
    return dates.tz_localize(None).round("us").to_numpy()


def band(values: Floats, multiple: float) -> dict[str, Floats]:
    """From estimates and variances."""
    estimate, error = values[0], np.sqrt(np.maximum(values[1], 0))
    return {
        "estimate": estimate,
        "se": error,
        "lower": estimate - multiple * error,
        "upper": estimate + multiple * error,
    }


def table_on(curves: Sequence[TermValues], new: Any, extrapolate: bool, multiple: float) -> pd.DataFrame:
    """The curves of one term on new rows. A level that ``re`` has not seen is 0, with no error."""
    table, term = new_table(new), curves[0].term
    values, kept = curves[0].encoder.evaluate(term.spec.atoms, table)
    out = np.full((2, table.rows.count), np.nan)
    if values:
        rows = term.rows(values, extrapolate)
        out[:, slice(None) if kept is None else kept] = reduce(np.add, (curve.at(rows) for curve in curves))
    index = table.rows.index
    return pd.DataFrame(band(out, multiple), None if index is None else index.view(), copy=False)


def table_along(curves: Sequence[TermValues], multiple: float) -> pd.DataFrame:
    """The curves of one term on their own grids, with the covariates as the index."""
    first = curves[0]
    if first.spec.kind == "re":
        index = first.smooth.levels.rename(first.spec.covariates[0].text)
        return pd.DataFrame(band(first.of_levels(), multiple), index)
    frames = []
    for curve in curves:
        axes = curve.axes()
        index = pd.MultiIndex.from_product([axis.grid for axis in axes], names=[axis.name for axis in axes])
        x = [each.ravel() for each in np.meshgrid(*(axis.x for axis in axes), indexing="ij")]
        frames.append(
            pd.DataFrame(
                band(curve.along(*x), multiple), index if len(axes) > 1 else index.get_level_values(0)
            )
        )
    if first.smooth.levels is None or first.spec.by is None:
        return frames[0]
    keys = [first.smooth.levels[curve.level] for curve in curves]
    return pd.concat(frames, keys=keys, names=[first.spec.by.text])


def whole_name(fitted: FittedSmooth) -> str:
    """Without the level of a ``by`` factor."""
    return fitted.name.removesuffix(fitted.curve.label) + fitted.smooth.label


def by_term(curves: Sequence[FittedSmooth]) -> Mapping[str, list[FittedSmooth]]:
    terms: dict[str, list[FittedSmooth]] = {}
    for curve in curves:
        terms.setdefault(whole_name(curve), []).append(curve)
    return terms
