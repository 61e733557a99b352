"""Draws as the user's tables, draws x components x entries, and what those imply for rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.bayes.model import Rows
from estimix.families.skewtnorm.pointwise import log_density
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parts import softmax

SKEW, TAIL = -2, -1  # columns of a table whose shapes are constant


def to_tables(draws: Floats, layout: Layout) -> Floats:
    """From parameters x draws. Shared entries are repeated, and held ones filled in."""
    blank = np.zeros((layout.k, layout.width))
    blank[:, layout.span["gate"]] = not layout.gated
    blank[:, TAIL] = np.nan if layout.estimates_df else layout.parts["df"].held
    rows = {name: row for row, name in enumerate(layout.names)}
    sources = np.array([[rows.get(name, -1) for name in names] for names in layout.entry_names])
    return np.where(sources >= 0, draws.T[:, sources], blank)


def renumber(draws: Floats, layout: Layout, choose: Callable[[Floats], Ints], batch: int = 1024) -> None:
    """Takes component j of each draw from ``choose(tables)[..., j]``, in parameters x chains x draws."""
    for chain in draws.swapaxes(0, 1):
        for first in range(0, chain.shape[1], batch):
            some = chain[:, first : first + batch]
            tables = to_tables(some, layout)
            tables = tables[np.arange(len(tables))[:, None], choose(tables)]
            if layout.gated:
                tables[..., layout.span["gate"]] -= tables[:, :1, layout.span["gate"]].copy()
            some[:] = tables.reshape(len(tables), -1)[:, layout.positions].T


def spaced(draws: Floats, most: int) -> Floats:
    """At most so many of parameters x draws, evenly spaced."""
    count = draws.shape[1]
    return draws if count <= most else draws[:, np.arange(most) * count // most]


class Laws(NamedTuple):
    """The response's distribution at some rows. Each array broadcasts to draws x components x rows."""

    location: Floats
    sigma: Floats
    proportions: Floats
    skew: Floats
    df: Floats

    @classmethod
    def at(cls, tables: Floats, layout: Layout, rows: Rows) -> "Laws":
        def linear(part: str) -> Floats:
            matrix = rows[part]
            if part != "location" and (matrix == matrix[:1]).all():  # as with an intercept alone
                matrix = matrix[:1]
            coefficients = tables[..., layout.span[part]].reshape(-1, matrix.shape[1])
            return (coefficients @ matrix.T).reshape(*tables.shape[:2], len(matrix))

        sigma = np.exp(np.clip(linear("scale") / 2, -700, 700))
        proportions = softmax(linear("gate"), axis=1) if layout.gated else tables[..., layout.span["gate"]]
        return cls(linear("location"), sigma, proportions, tables[..., [SKEW]], tables[..., [TAIL]])

    def log_joint(self, y: Floats) -> Floats:
        """The log of each component's proportion times its density."""
        values = log_density((y - self.location) / self.sigma, self.df, self.skew)
        with np.errstate(divide="ignore"):
            values += np.log(self.proportions) - np.log(self.sigma)
        return values

    def membership(self, y: Floats) -> Floats:
        return softmax(self.log_joint(y), axis=1)
