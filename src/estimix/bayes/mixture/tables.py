"""Draws as the user's tables, draws x components x entries, and what those imply for rows."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.bayes.mixture.drawn import drawn_of
from estimix.bayes.model import PredictorRows
from estimix.mixtures.model.layout import MAX_PARAMETERS, Layout
from estimix.mixtures.predict.conditional import Conditional, on_new_rows
from estimix.mixtures.predict.new_rows import NewRows
from estimix.mixtures.predict.subjects import given_rows, grouped

MOST_TABLED_VALUES, FEWEST_TABLES = 1 << 25, 400


def to_tables(draws: Floats, layout: Layout) -> Floats:
    """From parameters x draws. Shared entries are repeated, and held ones filled in."""
    blank = np.array([part.held for part in layout.part_at])
    blank[layout.span["gate"]] = not layout.gated
    sources = drawn_of(layout).sources
    return np.where(sources >= 0, draws.T[:, sources], blank)


def on_rows(tables: Floats, layout: Layout, rows: PredictorRows) -> Conditional:
    """The response's distribution under one table, or under each of a stack."""
    index = pd.RangeIndex(len(rows.matrices["location"]))
    own = on_new_rows(tables, layout, rows.matrices, index, rows.offsets, rows.trials, rows.observation)
    if (groups := rows.groups) is None:
        return own
    own = grouped(own, groups.codes, groups.size, groups.repeats)
    if groups.given is None:
        return own
    return given_rows(own, on_rows(tables, layout, groups.given[0]), groups.given[1])


def as_rows(rows: NewRows) -> PredictorRows:
    return PredictorRows(rows.matrices, rows.offsets, rows.trials)


def renumber(draws: Floats, layout: Layout, choose: Callable[[Floats], Ints], batch: int = 1024) -> None:
    """Takes component j of each draw from ``choose(tables)[..., j]``, in parameters x chains x draws."""
    drawn = drawn_of(layout)
    for chain in draws.swapaxes(0, 1):
        for first in range(0, chain.shape[1], batch):
            some = chain[:, first : first + batch]
            tables = to_tables(some, layout)
            chosen = np.arange(len(tables))[:, None], choose(tables)
            tables, some.T[:, drawn.own_sds] = tables[chosen], some.T[:, drawn.own_sds][chosen]
            if layout.gated:
                tables[..., layout.span["gate"]] -= tables[:, :1, layout.span["gate"]].copy()
            some[drawn.entries] = tables.reshape(len(tables), -1)[:, drawn.positions].T


def affordable(draws: Floats) -> Floats:
    """All of them, unless there are so many levels that their tables would be large."""
    return (
        draws
        if len(draws) <= MAX_PARAMETERS
        else spaced(draws, max(FEWEST_TABLES, MOST_TABLED_VALUES // len(draws)))
    )


def spaced(draws: Floats, most: int) -> Floats:
    """At most so many of parameters x draws, evenly spaced."""
    count = draws.shape[1]
    return draws if count <= most else draws[:, np.arange(most) * count // most]
