"""What a mixture keeps of its input besides the whitened numbers."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.design import Design, Encoder
from estimix.design.groups import Groups
from estimix.design.needed import needed_variables
from estimix.design.smooths.smooth import SmoothRows
from estimix.design.ways import Ways
from estimix.mixtures.levels.effects import LevelEffects
from estimix.mixtures.model.groups import SampleGroups
from estimix.results.replications import WholeLevelsError

MOST_SHOWN_ROWS = 5_000
FEWEST_GROUPS = 50  # that thinning leaves, if there are so many


def spread_rows(rows: int, most: int) -> slice | Ints:
    """Every row, or one from each of ``most`` equal runs. A fixed stride could keep in step with the data."""
    if rows <= most:
        return slice(None)
    edges = np.arange(most + 1) * rows // most
    return edges[:-1] + (_places(most) * np.diff(edges)).astype(np.intp)


def spread_groups(rows: int, groups: Groups | SampleGroups | None, most: int) -> slice | Ints:
    """As `spread_rows`, but about ``most`` rows in whole groups. Only a very long group is thinned."""
    if groups is None or rows <= most:
        return spread_rows(rows, most)
    sizes = np.bincount(groups.codes)
    lengths = np.minimum(sizes, most // min(len(sizes), FEWEST_GROUPS))
    shares, chosen = np.zeros(len(sizes)), spread_rows(len(sizes), most * len(sizes) // lengths.sum())
    shares[chosen] = (lengths / sizes)[chosen]
    kept = np.flatnonzero((shares > 0)[groups.codes])
    return kept[np.random.default_rng(0).random(len(kept)) < shares[groups.codes[kept]]]


@cache
def _places(count: int) -> Floats:
    return np.random.default_rng(0).random(count)


@dataclass(frozen=True)
class Source:
    """Labels, encoders and row options. It shares no memory with the caller.

    ``variables`` holds the data columns that the formulas read, for plots, on the rows ``shown``.
    ``full_variables`` holds those that smooths and effects need, on every row. ``level_effects`` are
    those of a fit's eliminated terms, in the user's units.
    """

    response: str
    encoders: dict[str, Encoder]
    response_encoder: Encoder | None
    index: pd.Index
    n_dropped: int
    n_zero_weight: int
    weighted: bool
    freq_weights: Floats | None
    cluster: Ints | None
    ways: Ways | None
    groups: Groups | None
    has_trials: bool
    trials_source: str | float | None
    response_levels: tuple[Any, ...] | None
    shown: slice | Ints
    variables: dict[str, Any]
    full_variables: dict[str, Any]
    level_effects: LevelEffects | None = None
    is_resample: bool = False
    has_copied_levels: bool = False

    def require_own_levels(self, terms: Iterable[SmoothRows]) -> None:
        """Each copy of a resampled level is a level of its own, so new rows can have only unseen ones."""
        for term in terms if self.has_copied_levels else ():
            if term.smooth.kind == "re" and (term.values is None or term.values.any()):
                raise WholeLevelsError.of(term.smooth.label)

    @classmethod
    def of(cls, design: Design) -> "Source":
        shown = spread_groups(design.n_rows, design.groups, MOST_SHOWN_ROWS)
        needed = needed_variables(design.encoders.values())
        return cls(
            response=design.response,
            encoders=design.encoders,
            response_encoder=design.response_encoder,
            index=design.index.copy(),
            n_dropped=design.n_dropped,
            n_zero_weight=design.n_zero_weight,
            weighted=design.weights is not None,
            freq_weights=None if design.freq_weights is None else np.array(design.freq_weights),
            cluster=design.cluster,
            ways=design.ways,
            groups=design.groups,
            has_trials=design.trials is not None,
            trials_source=design.trials_source,
            response_levels=design.response_levels,
            shown=shown,
            variables={name: values[shown].copy() for name, values in design.variables.items()},
            full_variables={name: design.variables[name].copy() for name in needed},
        )

    def resampled(self, rows: Ints, codes: Ints | None = None) -> "Source":
        """For a refit on these rows, each counted once. ``codes`` are their groups."""
        index, shown = self.index[rows], slice(MOST_SHOWN_ROWS)
        groups = None if codes is None or self.groups is None else self.groups.drawn(codes)
        return replace(
            self,
            index=index,
            freq_weights=None,
            cluster=None,
            ways=None,
            groups=groups,
            shown=shown,
            variables={},
            full_variables={name: values[rows] for name, values in self.full_variables.items()},
            is_resample=True,
        )
