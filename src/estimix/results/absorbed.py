"""What a linear fit says of its absorbed effects, and how they enter its predictions."""

from functools import reduce
from operator import iadd
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.caching import cached_property
from estimix.design import Design, new_rows
from estimix.design.absorb.absorbed import Absorbed
from estimix.design.algebra import one_blas_thread
from estimix.design.dropped import Dropped
from estimix.design.table import listed
from estimix.design.values import Mask
from estimix.inputs.arguments import check_choice
from estimix.results.replications import WholeLevelsError
from estimix.storage.saveable import require_rows

AGREEMENT = 1e-7  # of a dropped regressor's size: a new value that differs by more from its effects is new


class WithinRows(NamedTuple):
    """The regressors less their effects, the response's effects, and the codes of the rows with no gap."""

    X: Floats
    index: pd.Index
    effects: Floats
    codes: Ints
    is_complete: Mask


def within_new_rows(design: Design, absorbed: Absorbed, new: Any, vectors: Any) -> WithinRows:
    """Refuses a row whose prediction is not identified. A row with a missing value holds NaN."""
    given, index, codes, is_complete = _read_new(absorbed, new, vectors)
    effects = _on_rows(absorbed.effects, codes, is_complete)
    X = given - effects[:, :-1]
    for step in _later_steps(design, absorbed):
        absorbed.require_means(codes, "Checking the dropped columns")
        if step.relation is None:
            _refuse_departures(step, X[:, step.positions], absorbed.effects[:, step.positions])
        X = step.reduce(X)
    return WithinRows(X, index, effects[:, -1], codes, is_complete)


def _later_steps(design: Design, absorbed: Absorbed) -> tuple[Dropped, ...]:
    return design.encoders["location"].dropped[len(absorbed.encoder.dropped) :]


def _read_new(absorbed: Absorbed, new: Any, vectors: Any) -> tuple[Floats, pd.Index, Ints, Mask]:
    matrices, index = new_rows({"location": absorbed.encoder}, new)
    codes, selection = absorbed.factors.on_new_rows(new, vectors, index)
    is_complete = np.ones(len(index), dtype=bool) if selection.keep is None else selection.keep
    _refuse_unlinked(absorbed, codes, is_complete)
    return matrices["location"], index, codes, is_complete


def _on_rows(effects: Floats, codes: Ints, is_complete: Mask) -> Floats:
    """Each row's total over its levels."""
    known = reduce(iadd, (effects.take(own, axis=0) for own in codes))
    if len(known) == len(is_complete):
        return known
    totals = np.full((len(is_complete), *known.shape[1:]), np.nan)
    totals[is_complete] = known
    return totals


def _refuse_unlinked(absorbed: Absorbed, codes: Ints, is_complete: Mask) -> None:
    if not codes.size or absorbed.counts.is_linked(absorbed.factors.dummies.n_levels, absorbed.n_singletons):
        return
    if not (is_fixed := absorbed.projection.identifies(codes)).all():
        raise ValueError(
            f"The prediction is not identified for the new rows at positions "
            f"{listed(np.flatnonzero(is_complete)[~is_fixed].tolist())}: their levels of "
            f"{listed(term.name for term in absorbed.factors.terms)} are in different connected sets, so the "
            "fitted rows do not fix the sum of those effects."
        )


def _refuse_departures(step: Dropped, within: Floats, effects: Floats) -> None:
    departs = np.abs(within) > AGREEMENT * np.abs(effects).max(axis=0)
    if departs.any():
        names = [step.names[at] for at in np.flatnonzero(departs.any(axis=0))]
        raise ValueError(
            "The prediction is not identified for the new rows at positions "
            f"{listed(np.flatnonzero(departs.any(axis=1)).tolist())}: {listed(names)}, dropped as "
            f"{step.reason}, differs there from what those levels had in fitting."
        )


class AbsorbedEffects:
    """The part of a linear fit that describes what ``absorb=`` took out."""

    model: Any
    names: tuple[str, ...]
    _solution: Any
    _estimates: Floats
    _whole_factor: str | None = None  # in a refit, one whose levels were resampled whole

    def _require_own_levels(self) -> None:
        if self._whole_factor is not None:
            raise WholeLevelsError.of(self._whole_factor)

    @property
    def absorbed(self) -> tuple[str, ...]:
        """The names of the absorbed factors."""
        absorbed = self.model.design.absorbed
        return () if absorbed is None else tuple(term.name for term in absorbed.factors.terms)

    @property
    def df_absorbed(self) -> int:
        """The number of independent absorbed effects, which ``df_resid`` allows for."""
        return self.model.design.df_absorbed

    @property
    def n_singletons(self) -> int:
        """The rows left out because an absorbed effect fits them exactly, as each is alone in a level."""
        absorbed = self.model.design.absorbed
        return 0 if absorbed is None else absorbed.n_singletons

    @property
    def r2_within(self) -> float | None:
        """The share that the regressors explain of what the absorbed effects leave. None without them."""
        return None if self._within_squares is None else float(1 - self._solution.rss / self._within_squares)

    @cached_property
    def _within_squares(self) -> float | None:
        design = self.model.design
        return None if design.absorbed is None else self._solution.weighting.dot(design.y, design.y)

    @property
    def fixed_effects(self) -> dict[str, pd.Series]:
        """For each absorbed factor, the effect of each level. The first factor's include the intercept."""
        self._require_own_levels()
        absorbed = self.model.design.absorbed
        return {} if absorbed is None else absorbed.by_factor(absorbed.effects @ self._to_fixed_effects())

    def _to_fixed_effects(self) -> Floats:
        """What a level's effects on the regressors and on the response are multiplied by."""
        slopes = dict(zip(self.names, self._estimates.tolist(), strict=True))
        return np.array([*(-slopes.get(name, 0) for name in self.model.design.absorbed.encoder.names), 1.0])

    @property
    def _is_plainly_absorbed(self) -> bool:
        """Whether only the effects themselves explain the columns that absorbing dropped."""
        steps = _later_steps(self.model.design, self.model.design.absorbed)
        return len(steps) < 2 and all(step.relation is None for step in steps)

    def _absorbed_mean(self, new: Any, vectors: Any) -> tuple[Floats, pd.Index]:
        """A level's effects are added up before they are spread over rows. See `_is_plainly_absorbed`."""
        absorbed, weights = self.model.design.absorbed, self._to_fixed_effects()
        given, index, codes, is_complete = _read_new(absorbed, new, vectors)
        for step in _later_steps(self.model.design, absorbed):
            absorbed.require_means(codes, "Checking the dropped columns")
            own = absorbed.effects[:, step.positions]
            _refuse_departures(step, given[:, step.positions] - _on_rows(own, codes, is_complete), own)
            if np.isnan(given[:, step.positions]).any():  # a dropped column's gap blanks no row
                given = np.where(np.isin(np.arange(given.shape[1]), step.positions), 0, given)
        with one_blas_thread(given):
            return _on_rows(absorbed.effects @ weights, codes, is_complete) - given @ weights[:-1], index

    def connected_sets(self, first: str, second: str) -> dict[str, pd.Series]:
        """Which levels of two absorbed factors a chain of rows links. Only their effects can be compared.

        Parameters
        ----------
        first, second : str
            Two of ``absorbed``, such as workers and firms.

        Returns
        -------
        dict
            For each of the two, the set of each level. Sets are numbered from 0, by their rows, most first.
        """
        if len(self.absorbed) < 2 or first == second:
            raise ValueError("Connected sets need two different absorbed factors.")
        require_rows(self.model, "connected_sets()")
        factors = self.model.design.absorbed.factors
        chosen = [
            self.absorbed.index(check_choice(what, name, self.absorbed))
            for what, name in (("first", first), ("second", second))
        ]
        dummies = factors.dummies
        places = [dummies.order.index(at) for at in chosen]
        sets = dummies.connected_sets(*places)
        sizes = np.bincount(sets[dummies.codes[places[0]]], minlength=dummies.n_levels)
        numbers = np.argsort(np.argsort(-sizes, kind="stable"))[sets]
        return {
            factors.terms[at].name: pd.Series(
                numbers[dummies.spans[place]], factors.terms[at].levels.copy(deep=True), name="set"
            )
            for at, place in zip(chosen, places, strict=True)
        }

    @property
    def _absorbed_label(self) -> str | None:
        return ", ".join(self.absorbed) or None

    def _absorbed_facts(self) -> list[tuple[str, Any]]:
        if (absorbed := self.model.design.absorbed) is None:
            return []
        sizes = zip(self.absorbed, absorbed.counts.levels, strict=True)
        facts = [(f"Absorbed: {name}", f"{size:,} level{'s' * (size > 1)}") for name, size in sizes]
        return [("Dropped (singleton)", self.n_singletons), *facts] if self.n_singletons else facts

    def _within_facts(self) -> list[tuple[str, Any]]:
        return [] if self.r2_within is None else [("Within R-squared", f"{self.r2_within:.4f}")]

    def _absorbed_notes(self) -> list[str]:
        if (absorbed := self.model.design.absorbed) is None:
            return []
        counts, notes = absorbed.counts, []
        if counts.rank < sum(counts.levels) - len(counts.levels) + 1:
            notes.append(
                f"The absorbed factors overlap, or are not all connected, so their {sum(counts.levels):,} "
                f"levels take {counts.rank:,} degrees of freedom."
            )
        if not counts.is_exact:
            notes.append(
                "Redundant effects were counted for pairs of factors only, so there may be a few more "
                "residual degrees of freedom than are used."
            )
        return notes
