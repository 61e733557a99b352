"""Refits of a linear model that are whole fits, with errors and predictions, and not only estimates."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.design import Block, Design
from estimix.design.absorb.absorbed import Absorbed
from estimix.design.absorb.dummies import Dummies
from estimix.design.absorb.factors import Factors
from estimix.design.absorb.within import within
from estimix.design.design import shared_columns
from estimix.design.ways import is_nested
from estimix.inputs.weights import copy_numbers


class FullRefits:
    """This has the refits of `estimix.results.model.Model`, for a `DesignModel`."""

    def __init__(self, model: Any, method: str) -> None:
        self.model, self.method = model, method
        self.units = (
            model.short_levels if method == "groups" else model.cluster if method == "clusters" else None
        )

    def refit(self, fit: Any, rows: Ints, counts: Floats | None = None) -> Any:
        return self._fit(self.model.resample(rows, counts), rows, self.model.design.given_y[rows])

    def refit_units(self, fit: Any, rows: Ints, counts: Floats | None = None) -> Any:
        again = self.refit(fit, rows, counts)
        if (absorbed := self.model.design.absorbed) is not None:
            names = dict(enumerate(fit.absorbed))
            whole = [name for at, name in names.items() if at not in absorbed.counts.unnested]
            if self.method == "groups":
                whole = [names[absorbed.factors.dummies.order[0]]]
            (again._reduced or again)._whole_factor = next(iter(whole), None)
        return again

    def refit_simulated(self, fit: Any, rng: np.random.Generator) -> Any:
        design, rows, noise = self.model.draw_errors(fit, rng)
        return self._fit(design, np.arange(self.model.n_rows)[rows], fit._fitted()[rows] + noise)

    def _fit(self, design: Design, rows: Ints, y: Floats) -> Any:
        design = design.with_response(y)
        if (absorbed := self.model.design.absorbed) is not None:
            design.blocks, design.absorbed = _as_given(design, absorbed, rows), None
            design = within(design, _factors_of(absorbed, rows, self.units))
            design.absorbed = _unjudged(design.absorbed, len(absorbed.encoder.dropped))
        return self.model.refit_on(self.model.fit_to, design)


def _as_given(design: Design, absorbed: Absorbed, rows: Ints) -> dict[str, Block]:
    """With the effects back in the regressors. The other instruments can stay without them."""
    X = design.blocks["location"]
    places = [absorbed.encoder.names.index(name) for name in X.names]
    given = X.matrix + absorbed.effects[:, places][absorbed.codes[:, rows]].sum(axis=0)
    blocks = {"location": X.holding(given)}
    if (Z := design.blocks.get("instruments")) is not None:
        shared = {at: j for j, at in shared_columns(design).items()}
        blocks["instruments"] = Z.holding(
            [given[:, shared[at]] if at in shared else column for at, column in enumerate(Z.columns)]
        )
    return blocks


def _unjudged(absorbed: Any, first: int) -> Absorbed:
    """The relations that absorbing found, from step ``first`` on, do not hold for the columns as given.

    The fit itself has judged a statistic's new rows by them.
    """
    encoder = copy.copy(absorbed.encoder)
    later = (replace(step, relation=None) for step in encoder.dropped[first:])
    encoder.dropped = (*encoder.dropped[:first], *later)
    return replace(absorbed, encoder=encoder)


def _factors_of(absorbed: Absorbed, rows: Ints, units: Ints | None) -> Factors:
    """With only the levels that these rows have. Each copy of a unit has its own of those nested in it."""
    factors, dummies, terms, codes = absorbed.factors, absorbed.projection.dummies, [], []
    fitted, copies = absorbed.codes, copy_numbers(rows)
    for term, place in zip(factors.terms, np.argsort(dummies.order), strict=True):
        apart = copies if units is not None and is_nested(fitted[place], units) else 0
        drawn = fitted[place, rows] - dummies.spans[place].start
        present, own = np.unique(drawn * len(rows) + apart, return_inverse=True)
        present //= len(rows)
        levels = term.levels[present]
        if not isinstance(levels, pd.MultiIndex) and not levels.equals(term.levels):
            # New rows are coded among all the levels, and a MultiIndex looks those codes up.
            levels = pd.MultiIndex([term.levels], [present], names=[term.levels.name])
        terms.append(term._replace(levels=levels))
        codes.append(own)
    return factors._replace(terms=tuple(terms), dummies=Dummies(codes, [len(term.levels) for term in terms]))
