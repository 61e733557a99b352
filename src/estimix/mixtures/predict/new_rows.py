"""Reads new rows as a model's own were read."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from estimix.aliases import Floats
from estimix.design import new_offsets, new_rows, new_trials
from estimix.inputs.arguments import suggestion
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parts import PARTS
from estimix.mixtures.model.source import Source

ROW_OPTIONS = (*PARTS[1:], "trials")


class NewRows(NamedTuple):
    """In the user's own columns, as ``conditional.on_new_rows`` takes them."""

    matrices: dict[str, Floats]
    labels: pd.Index
    offsets: dict[str, Floats]
    trials: Floats | None


def check_row_options(new: Any, given: Mapping[str, Any]) -> None:
    for option, value in given.items():
        if option not in ROW_OPTIONS:
            raise TypeError(f"There is no option {option}=.{suggestion(option, ROW_OPTIONS)}")
        if new is None and value is not None:
            raise ValueError(f"Options such as {option}= describe new rows, so they need new as well.")


def read_new_rows(layout: Layout, source: Source, new: Any, given: Mapping[str, Any]) -> NewRows:
    """``given`` holds the matrices of parts that had no formula, and perhaps the trials."""
    parts = {part: matrix for part, matrix in given.items() if part != "trials" and matrix is not None}
    # A model that was chosen from among larger ones accepts their parts' rows, but does not need them.
    needed = {
        part: encoder
        for part, encoder in source.encoders.items()
        if part == "location" or layout.parts[part].varies or part in parts
    }
    matrices, index = new_rows(needed, new, **parts)
    trials = given.get("trials")
    if trials is not None and not layout.family.has_trials:
        raise ValueError(f"trials is not for the {layout.family.name!r} family.")
    if layout.family.has_trials:
        trials = new_trials(source.trials_source, new, index, trials)
        if trials is None and source.has_trials:
            column = f"the column {source.trials_source!r}, or " * isinstance(source.trials_source, str)
            raise ValueError(
                f"New rows need their numbers of trials: give {column}trials=. One gives probabilities."
            )
    return NewRows(matrices, index.view(), new_offsets(needed, new), trials)
