"""What a design keeps of the effects that were taken out of it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.design.absorb.dummies import Dummies
from estimix.design.absorb.factors import Factors
from estimix.design.absorb.projection import Projection
from estimix.design.absorb.schur import SchurSystem
from estimix.design.encoder import Encoder


@dataclass(frozen=True)
class Counts:
    """How many effects there are in the rows that are not singletons.

    Attributes
    ----------
    levels : list of int
        For each factor, in the order given.
    rank : int
        The number of independent effects. It is an upper bound unless ``is_exact``.
    unnested : list of int
        The factors that are not nested in the clusters.
    """

    levels: list[int]
    rank: int
    is_exact: bool
    unnested: list[int]

    @property
    def beyond_clusters(self) -> int:
        """Those that count in the small-sample factor of clustered errors, by fixest's rule."""
        return min(1 + sum(self.levels[at] - 1 for at in self.unnested), self.rank)

    def is_linked(self, n_levels: int, n_singletons: int) -> bool:
        """Whether a constant can move from one factor to another, and nothing else can."""
        return self.is_exact and n_levels - n_singletons - self.rank == len(self.levels) - 1


@dataclass(frozen=True)
class Absorbed:
    """The effects, and how to put them back.

    Attributes
    ----------
    projection : Projection
        On every complete row, so that a singleton's level has an effect too.
    rows : integers or None
        Those that are in the design, as they are not singletons. None if all are.
    y : vector
        The design's response as it was given.
    encoder : Encoder
        Makes the regressors as they were given, before the effects explained any.
    effects : matrix
        For each level, its effect on each of those regressors, and last on the response.
    noise : dict
        For each block, how long one of its columns can be and still be only the error of arithmetic.
    errors : vector
        The error that each of the design's regressors, and last its response, is expected to have at most.
    """

    factors: Factors
    projection: Projection
    rows: Ints | None
    counts: Counts
    y: Floats
    encoder: Encoder
    effects: Floats
    noise: dict[str, Floats]
    errors: Floats
    converged: bool

    @property
    def n_singletons(self) -> int:
        return self.projection.dummies.codes.shape[1] - len(self.y)

    @property
    def codes(self) -> Ints:
        """Those of the design's rows."""
        codes = self.projection.dummies.codes
        return codes if self.rows is None else codes.take(self.rows, axis=1)

    def dummies_of(self, rows: Ints) -> Dummies:
        return self.projection.dummies.take(rows if self.rows is None else self.rows[rows])

    def explained(self, columns: Floats, system: SchurSystem | None = None) -> Floats:
        """What the effects explain of each row of ``columns``, which are as long as the design's."""
        whole = np.zeros((len(columns), self.projection.dummies.codes.shape[1]))
        rows = slice(None) if self.rows is None else self.rows
        whole[:, rows] = columns
        self.projection.remove(whole, system)
        return columns - whole[:, rows]

    def is_rounding_error(self, residual_length: float, estimates: Floats) -> bool:
        return bool(residual_length <= np.append(np.abs(estimates), 1) @ self.errors)

    def by_factor(self, effects: Floats) -> dict[str, pd.Series]:
        """One effect a level, shifted so that each later factor's first level in a connected set has none."""
        dummies, effects = self.projection.dummies, effects.copy()
        places = np.argsort(dummies.order).tolist()
        for at in range(len(places) - 1, 0, -1):
            own = places[at]
            other = max(places[:at], key=lambda earlier: dummies.count_sets(earlier, own))
            sets, ours, theirs = dummies.connected_sets(other, own), dummies.spans[own], dummies.spans[other]
            roots, firsts = np.unique(sets[ours], return_index=True)
            shifts = np.zeros(dummies.n_levels)
            shifts[roots] = effects[ours][firsts]
            effects[ours] -= shifts[sets[ours]]
            effects[theirs] += shifts[sets[theirs]]
        return self.factors.by_factor(effects)

    def require_means(self, codes: Ints, purpose: str) -> None:
        """Every level has its effects on the regressors, unless the fit was loaded from a file."""
