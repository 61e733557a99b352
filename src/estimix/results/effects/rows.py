"""The rows over which effects are averaged."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.design import Design, Encoder, new_offsets, new_rows, new_smooths
from estimix.design.encoder import new_table
from estimix.design.needed import formulas_of
from estimix.design.smooths.smooth import SmoothRows
from estimix.design.values import Values, settle


class Columns(NamedTuple):
    """Some rows of each part, in the user's units. ``extras`` are the trials, and the response's limits."""

    dense: Mapping[str, Floats]
    smooths: Mapping[str, tuple[SmoothRows, ...]]
    offsets: Mapping[str, Floats]
    extras: Mapping[str, Floats]

    @property
    def n_rows(self) -> int:
        return len(self.dense["location"])

    def take(self, rows: slice | Ints) -> "Columns":
        return Columns(
            taken(self.dense, rows),
            {part: tuple(term.take(rows) for term in terms) for part, terms in self.smooths.items()},
            taken(self.offsets, rows),
            taken(self.extras, rows),
        )


class EffectRows(NamedTuple):
    """``read`` gives any of them. ``variables`` has at least those of `design.needed.needed_variables`."""

    size: int
    read: Callable[[Any], Columns]
    variables: Mapping[str, Values]
    weights: Floats | None = None

    def take(self, rows: Ints) -> "EffectRows":
        weights = None if self.weights is None else self.weights[rows]
        return EffectRows(len(rows), self.read(rows).take, taken(self.variables, rows), weights)

    def mixed_in(self, some: Ints) -> dict[str, Floats]:
        """Each part's columns on some rows, and then a random average of all, which any one row changes."""
        dense, shares = self.read(some).dense, np.random.default_rng(0).dirichlet(np.ones(self.size))
        totals: dict[str, Any] = dict.fromkeys(dense, 0.0)
        for start in range(0, self.size, len(some)):
            span = slice(start, min(start + len(some), self.size))
            for part, matrix in self.read(span).dense.items():
                totals[part] += shares[span] @ matrix
        return {part: np.vstack([matrix, totals[part]]) for part, matrix in dense.items()}

    def with_extras(self, extras: Mapping[str, Floats]) -> "EffectRows":
        whole = {name: np.broadcast_to(values, self.size) for name, values in extras.items()}
        return self._replace(read=lambda rows: self.read(rows)._replace(extras=taken(whole, rows)))


def taken(arrays: Mapping[str, Any], rows: slice | Ints) -> dict[str, Any]:
    return {name: values[rows] for name, values in arrays.items()}


def design_rows(design: Design, parts: Mapping[str, Encoder]) -> EffectRows:
    blocks = {part: design.blocks[part] for part in parts}
    offsets = {part: block.offset for part, block in blocks.items() if block.offset is not None}
    others = Columns({}, {part: b.smooths for part, b in blocks.items() if b.smooths}, offsets, {})

    def read(rows: slice | Ints) -> Columns:
        return others.take(rows)._replace(dense={part: block.part(rows) for part, block in blocks.items()})

    return EffectRows(design.n_rows, read, design.variables, design.weighting().total)


def given_rows(
    encoders: Mapping[str, Encoder],
    at: Any,
    matrices: Mapping[str, Any],
    extrapolate: bool,
    read_extras: Callable[[Any, pd.Index], Mapping[str, Floats]],
) -> tuple[EffectRows, int]:
    """The rows of ``at`` that have no missing value, and how many others there are."""
    dense, index = new_rows(encoders, at, **matrices)
    extras = {name: np.broadcast_to(own, len(index)) for name, own in read_extras(at, index).items()}
    columns = Columns(dense, new_smooths(encoders, at, extrapolate), new_offsets(encoders, at), extras)
    names = {name for each in formulas_of(encoders.values()) for name in each.variables}
    table = new_table(at) if names else None
    variables = {name: table.column(name) for name in names} if table else {}
    is_complete = np.ones(len(index), dtype=bool)
    for values in (*dense.values(), *columns.offsets.values(), *extras.values()):
        is_complete &= ~(np.isnan(values).any(axis=1) if values.ndim == 2 else np.isnan(values))
    if not is_complete.any():
        raise ValueError("at has no row without a missing value.")
    rows = EffectRows(len(index), columns.take, variables)
    if not is_complete.all():
        rows = rows.take(np.flatnonzero(is_complete))
    settled = {name: settle(values) for name, values in rows.variables.items()}
    return rows._replace(variables=settled), len(index) - rows.size
