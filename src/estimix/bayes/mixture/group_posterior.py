"""The posterior of a model with ``group=``. The group is the unit of its memberships and its likelihood."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from estimix.aliases import Floats
from estimix.bayes.cases import Cases
from estimix.bayes.mixture.group_cases import GroupCases, History
from estimix.bayes.mixture.posterior import AVERAGED_DRAWS, MOST_AVERAGED_VALUES, MixturePosterior
from estimix.bayes.mixture.tables import as_rows, on_rows, spaced, to_tables
from estimix.bayes.model import Limits, Predictor, PredictorRows
from estimix.caching import cached_property
from estimix.design.encoder import new_table
from estimix.design.table import is_table
from estimix.mixtures.predict.conditional import Conditional
from estimix.mixtures.predict.members import Members
from estimix.mixtures.predict.new_groups import Measured, known, shared_rows
from estimix.mixtures.predict.new_rows import check_row_options, read_new_rows
from estimix.mixtures.predict.subjects import group_logliks, weigh
from estimix.parallel.threads import blas_threads
from estimix.results.effects.question import Quantity

FEWEST_DRAWS = 20
MOST_HELD_VALUES = 1 << 22  # draws times components times the rows of one group


class GroupPosterior(MixturePosterior):
    """Draws from the posterior of a model in which the rows of a group share a component."""

    def _own_cases(self) -> GroupCases:
        return GroupCases.fitted(self.model.design)

    def _fitted(self) -> Floats:
        return self._average_centre(self._own_cases().plain, self.model)

    def _cases(self, new: Any, matrices: dict[str, Any], by_group: bool = True) -> tuple[Cases, pd.Index]:
        reader, given = self._reader(), matrices.pop("given", None)
        check_row_options(new, matrices)
        by_group |= given is not None
        if new is None:
            rows, groups, cases, index = None, reader.own, self._own_cases(), self.model.design.index.view()
        else:
            rows = read_new_rows(self.model.layout, self.model.source, new, matrices)
            if not by_group:
                return Cases.of_rows(as_rows(rows)), rows.labels
            rows, found = reader.groups(new, rows, matrices.get("group"))
            groups, index = known(found), rows.labels
            cases = GroupCases(Cases.of_rows(as_rows(rows)), Members(groups.codes, len(groups.labels)))
        if given is None:
            return cases if by_group else cases.plain, index
        if (measured := reader.given(given, new, rows, groups)) is None:
            past, theirs, y = self._own_cases(), reader.own, self.model.design.y
        else:
            past, theirs, y = GroupCases.measured(measured), measured.groups, measured.y
        used, codes = shared_rows(theirs, groups)
        history = History(past.recoded(used, codes, len(groups.labels)), y[used])
        return GroupCases(cases.plain, cases.members, None, history), index

    def _to_predict(
        self, new: Any, matrices: dict[str, Any], observed: bool, other: Quantity | None = None
    ) -> tuple[Cases, pd.Index, Predictor]:
        cases, index, predictor = super()._to_predict(new, matrices, observed, other)
        if isinstance(cases, GroupCases):
            predictor = _FewerDraws(predictor, self._draws_for(cases))
        return cases, index, predictor

    def _in_groups(self, new: Any, parts: dict[str, Any]) -> Conditional:
        layout, rows = self.model.layout, self._cases(new, parts)[0].read(slice(None))
        return on_rows(to_tables(self._pooled.mean(axis=1, keepdims=True), layout)[0], layout, rows).latent()

    def _names_groups(self, new: Any, matrices: dict[str, Any]) -> bool:
        name = self._reader().own.name
        is_column = name is not None and is_table(new) and new_table(new).find(name) is not None
        return new is None or is_column or matrices.get("group") is not None

    def _measured_cases(self, new: Any, y: Any, matrices: dict[str, Any]) -> tuple[Cases, Floats]:
        measured = self._measured(new, y, matrices)
        return GroupCases.measured(measured), measured.y

    def _ties_rows(self, limits: dict[str, Any]) -> bool:
        seen = self.model.design.observation
        return "truncate" in limits or (seen is not None and seen.floor is not None)

    def _draws_for(self, cases: GroupCases) -> int:
        """Many rows are averaged over fewer draws, and one long group must fit in memory under them all."""
        loads = self.k * np.maximum(cases.loads, 1)
        affordable = max(AVERAGED_DRAWS, MOST_AVERAGED_VALUES // 4 // max(loads.sum(), 1))
        return int(max(FEWEST_DRAWS, min(affordable, MOST_HELD_VALUES // loads.max(initial=1))))

    def _over_draws(
        self, cases: GroupCases, y: Floats, compute: Callable[[Conditional, Floats], Floats]
    ) -> Floats:
        """``compute`` sums up the draws, and puts the groups on its last axis."""
        count = min(
            self._draws_for(cases), max(FEWEST_DRAWS, 4 * MOST_AVERAGED_VALUES // (self.k * len(y) + 1))
        )
        tables, layout = to_tables(spaced(self._pooled, count), self.model.layout), self.model.layout
        with blas_threads(1):
            found = [
                compute(on_rows(tables, layout, batch.rows), y[batch.span])
                for batch in cases.batches(len(tables) * self.k // 4 + 1)
            ]
        return np.concatenate(found or [np.empty((self.k, 0))], axis=-1)

    @cached_property
    def _group_membership(self) -> Floats:
        return self._over_draws(self._own_cases(), self.model.design.y, _mean_membership)

    @cached_property
    def _membership(self) -> Floats:
        return self._group_membership.T[self._reader().own.codes]

    def _unit_membership(self) -> Floats:
        return self._group_membership

    def _unit_weights(self) -> Floats | None:
        return self._own_cases().weights

    @cached_property
    def _effects(self) -> Floats:
        return self._over_draws(self._own_cases(), self.model.design.y, _effect_moments)

    def _every_table(self) -> Floats:
        return to_tables(self._pooled, self.model.layout)

    def _effect_moments(self) -> tuple[Floats, Floats]:
        return self._effects[0].T, self._effects[1].T

    def _new_membership(self, measured: Measured) -> Floats:
        return self._over_draws(GroupCases.measured(measured), measured.y, _mean_membership)

    def _new_logliks(self, measured: Measured) -> Floats:
        return self._over_draws(GroupCases.measured(measured), measured.y, _log_mean_likelihood)[0]

    def _exported_likelihood(self, cases: Cases, y: Floats) -> Floats:
        """Of each group. Its frequency weights are within it, so ``cases`` need not repeat any rows."""
        return self.log_likelihood()


def _mean_membership(own: Conditional, y: Floats) -> Floats:
    return weigh(own, y).membership().mean(axis=0)


def _log_mean_likelihood(own: Conditional, y: Floats) -> Floats:
    logliks = group_logliks(own, y)
    return special.logsumexp(logliks, axis=0, keepdims=True) - np.log(len(logliks))


def _effect_moments(own: Conditional, y: Floats) -> Floats:
    """The variance includes that of the mean over the draws."""
    means, variances = weigh(own, y).effect_moments()
    return np.array([means.mean(axis=0).T, (variances.mean(axis=0) + means.var(axis=0)).T])


class _FewerDraws:
    """This meets ``model.Predictor``. Its summaries use no more than ``most`` of the draws."""

    def __init__(self, predictor: Predictor, most: int) -> None:
        self.predictor, self.most, self.centres = predictor, most, predictor.centres

    def average_centre(self, draws: Floats) -> Callable[[PredictorRows], Floats]:
        return self.predictor.average_centre(spaced(draws, self.most))

    def limits(self, draws: Floats, tail: float, noise: bool) -> Limits:
        return self.predictor.limits(spaced(draws, self.most), tail, noise)

    def row_cost(self, n_draws: int, noise: bool) -> int:
        return self.predictor.row_cost(min(n_draws, self.most), noise)
