"""A smooth's rows and unpenalised columns, from the values of its features."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from estimix.aliases import Floats, Ints
from estimix.design.formula.feature import Evaluated
from estimix.design.formula.parser import Atom
from estimix.design.formula.terms import ones
from estimix.design.smooths.levels import UNSEEN
from estimix.design.smooths.margin import Margin
from estimix.design.smooths.smooth import Smooth, SmoothRows
from estimix.design.smooths.spec import Spec


class Inputs(NamedTuple):
    """What a spline is evaluated at. ``codes`` are those of a ``by`` factor, and ``by`` is a numeric one."""

    covariates: Sequence[Floats]
    codes: Ints | None = None
    by: Floats | None = None

    @classmethod
    def of(cls, spec: Spec, values: Mapping[Atom, Evaluated], levels: Any, by_unit: float) -> "Inputs":
        covariates = [values[atom][0] for atom in spec.covariates]
        if spec.by is None:
            return cls(covariates)
        by = values[spec.by]
        if levels is None:
            return cls(covariates, by=by[0] / by_unit)
        return cls(covariates, codes=(by[0] != 0).astype(np.intp) if isinstance(by, list) else by)


def raw_rows(margins: Sequence[Margin], inputs: Inputs) -> tuple[NDArray[np.int32], Floats]:
    """The first column and the weights of each row. The last margin runs fastest, and the level slowest."""
    first, values = margins[0].rows(inputs.covariates[0])
    size = margins[0].size
    for margin, x in zip(margins[1:], inputs.covariates[1:], strict=True):
        own_first, own_values = margin.rows(x)
        first = first * np.int32(margin.size) + own_first
        values = np.einsum("ij,ik->ijk", values, own_values).reshape(len(x), 4 * values.shape[1])
        size *= margin.size
    if inputs.codes is not None:
        first += (inputs.codes * size).astype(np.int32)
    if inputs.by is not None:
        values *= inputs.by[:, None]
    return first, values


def pattern_of(margins: Sequence[Margin]) -> NDArray[np.int32]:
    """Where the weights of `raw_rows` fall, counting from a row's first column."""
    pattern: Any = np.arange(4, dtype=np.int32)
    for margin in margins[1:]:
        pattern = (pattern[:, None] * margin.size + np.arange(4, dtype=np.int32)).ravel()
    return pattern


def line(margins: Sequence[Margin], powers: Sequence[int], inputs: Inputs) -> Floats:
    """The product of the straight modes that ``powers`` picks, in every level."""
    column = inputs.by
    for margin, x, power in zip(margins, inputs.covariates, powers, strict=True):
        if power:
            place = margin.places(x)
            place -= 0.5
            column = place if column is None else column * place
    return ones(len(inputs.covariates[0])) if column is None else column


def in_level(column: Floats, centre: float, level: int, inputs: Inputs) -> Floats:
    column = column - centre if centre else column
    return column if inputs.codes is None else np.where(inputs.codes == level, column, 0.0)


def straight_columns(smooth: Smooth, inputs: Inputs) -> list[Floats]:
    lines = {each.powers: line(smooth.margins, each.powers, inputs) for each in smooth.straight[::-1]}
    return [in_level(lines[each.powers], each.centre, each.level, inputs) for each in smooth.straight]


class SmoothTerm(NamedTuple):
    """What an encoder keeps of a smooth."""

    spec: Spec
    smooth: Smooth

    def inputs(self, values: Mapping[Atom, Evaluated]) -> Inputs:
        return Inputs.of(self.spec, values, self.smooth.levels, self.smooth.by_unit)

    def columns(self, values: Mapping[Atom, Evaluated]) -> list[Floats]:
        return straight_columns(self.smooth, self.inputs(values)) if self.smooth.straight else []

    def rows(self, values: Mapping[Atom, Evaluated], extrapolate: bool) -> SmoothRows:
        """On new rows. A level that ``re`` has not seen gets a weight of zero."""
        if self.smooth.kind == "re":
            codes = values[self.spec.atoms[0]]
            is_seen = codes != UNSEEN
            weights = None if is_seen.all() else is_seen[:, None].astype(np.float64)
            return SmoothRows(self.smooth, np.where(is_seen, codes, 0).astype(np.int32), weights)
        inputs = self.inputs(values)
        if not extrapolate:
            for margin, x in zip(self.smooth.margins, inputs.covariates, strict=True):
                _refuse_far(self.smooth.label, margin, x)
        return SmoothRows(self.smooth, *raw_rows(self.smooth.margins, inputs))


def _refuse_far(label: str, margin: Margin, x: Floats) -> None:
    if len(far := margin.far_outside(x)):
        others = f" (and in {len(far) - 1:,} more rows)" * (len(far) > 1)
        raise ValueError(
            f"{margin.name} is {far[0]:g}{others}, far outside the range that {label} was fitted on, "
            f"{margin.low:g} to {margin.low + margin.width:g}. The data say nothing about the curve there. "
            "To extend it in a straight line all the same, pass extrapolate=True."
        )
