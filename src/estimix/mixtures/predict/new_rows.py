"""Reads new rows as a model's own were read."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.design import Encoder, Observation, new_offsets, new_response, new_rows, new_smooths, new_trials
from estimix.design.new_limits import new_ends, new_observation
from estimix.design.table import Rows
from estimix.design.values import as_floats
from estimix.inputs.arguments import check_flag, suggestion
from estimix.mixtures.levels.effects import LevelEffects
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parts import PARTS
from estimix.mixtures.model.smooth_columns import Matrix, SmoothMatrix, some_rows
from estimix.mixtures.model.source import Source

ROW_OPTIONS = (*PARTS[1:], "trials", "group", "extrapolate")


class NewRows(NamedTuple):
    """In the user's own columns, as ``conditional.on_new_rows`` takes them."""

    matrices: Mapping[str, Matrix]
    labels: pd.Index
    offsets: dict[str, Floats]
    trials: Floats | None

    def take(self, rows: slice | Ints) -> "NewRows":
        return NewRows(
            {part: some_rows(matrix, rows) for part, matrix in self.matrices.items()},
            self.labels[rows],
            {part: offset[rows] for part, offset in self.offsets.items()},
            None if self.trials is None else self.trials[rows],
        )


def check_row_options(new: Any, given: Mapping[str, Any]) -> None:
    for option, value in given.items():
        if option not in ROW_OPTIONS:
            raise TypeError(f"There is no option {option}=.{suggestion(option, ROW_OPTIONS)}")
        if new is None and value is not None and option != "extrapolate":
            raise ValueError(f"Options such as {option}= describe new rows, so they need new as well.")


def with_smooths(
    dense: Mapping[str, Floats],
    encoders: Mapping[str, Encoder],
    new: Any,
    extrapolate: bool,
    effects: LevelEffects | None = None,
) -> dict[str, Matrix]:
    """Joins each part's smooths on the new rows to its ``dense`` columns there."""
    smooths = new_smooths(encoders, new, extrapolate)
    return {
        part: SmoothMatrix(own, smooths[part], part, effects) if part in smooths else own
        for part, own in dense.items()
    }


def read_response(
    source: Any,
    discrete: bool,
    own: Observation | None,
    new: Any,
    index: pd.Index,
    options: Mapping[str, Any],
    y: Any = None,
) -> Floats | Observation:
    """What was seen on new rows: ``y``, or else the response in ``new``, under the fit's limits or others."""
    labels = index if isinstance(new, pd.DataFrame) else None
    rows, columns = Rows(len(index), labels, "new"), None
    if y is not None:
        has_ends = own is not None and own.scheme.kind == "interval" and np.shape(y)[1:] == (2,)
        values = as_floats(rows.read(y, "y") if has_ends else rows.read_vector(y, "y"), "y")
        columns = list(np.atleast_2d(values.T))
    if (seen := read_new_response(source, own, discrete, new, index, options, columns)) is None:
        raise ValueError(f"new does not hold the response, {source.response}. Add it, or pass y=.")
    return seen


def read_new_rows(layout: Layout, source: Source, new: Any, given: Mapping[str, Any]) -> NewRows:
    """``given`` holds the matrices of parts that had no formula, and perhaps the trials."""
    parts = {part: matrix for part, matrix in given.items() if part in PARTS and matrix is not None}
    if given.get("group") is not None and source.groups is None:
        raise ValueError("group= is only for a model that was fitted with groups.")
    # A model that was chosen from among larger ones accepts their parts' rows, but does not need them.
    needed = {
        part: encoder
        for part, encoder in source.encoders.items()
        if part in ("location", "random") or layout.parts[part].varies or part in parts
    }
    dense, index = new_rows(needed, new, **parts)
    matrices = with_smooths(
        dense, needed, new, check_flag("extrapolate", given.get("extrapolate", False)), source.level_effects
    )
    for matrix in matrices.values():
        source.require_own_levels(matrix.terms if isinstance(matrix, SmoothMatrix) else ())
    trials = read_trials(layout, source, new, index, given.get("trials"))
    return NewRows(matrices, index.view(), new_offsets(needed, new), trials)


def read_trials(layout: Layout, source: Source, new: Any, index: pd.Index, trials: Any) -> Floats | None:
    if trials is not None and not layout.family.has_trials:
        raise ValueError(f"trials is not for the {layout.family.name!r} family.")
    if layout.family.has_trials:
        trials = new_trials(source.trials_source, new, index, trials)
        if trials is None and source.has_trials:
            column = f"the column {source.trials_source!r}, or " * isinstance(source.trials_source, str)
            raise ValueError(
                f"New rows need their numbers of trials: give {column}trials=. One gives probabilities."
            )
    return trials


def read_new_response(
    source: Source,
    fitted: Observation | None,
    discrete: bool,
    new: Any,
    index: pd.Index,
    limits: Mapping[str, Any],
    columns: list[Floats] | None = None,
) -> Floats | Observation | None:
    """What was seen of the response, which is in ``columns`` or in ``new``. None if it is in neither."""
    if columns is None:
        y = new_response(source.response_encoder, new)
        columns = new_ends(fitted, new, ("left", "right", "interval")) if y is None else [y]
    if columns and (fitted is not None or limits):
        return new_observation(fitted, discrete, new, index, limits, columns)
    return columns[0] if columns else None
