"""Numbers the components of every draw alike, by the rows that they hold (Stephens 2000)."""

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.bayes.cases import Cases
from estimix.bayes.mixture.group_cases import GroupCases
from estimix.bayes.mixture.tables import on_rows, renumber, spaced, to_tables
from estimix.design import Design
from estimix.mixtures.inference.relabel import best_assignment
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.source import spread_groups, spread_rows
from estimix.mixtures.predict.subjects import weigh

MOST_SEEN_ROWS = 20_000
UNITS_A_COMPONENT = 48
MOST_CHOSEN_ROWS = 4_000  # of the groups that stand for the components
TRAINING_DRAWS = 200
ROUNDS = 4
BATCH_VALUES = 1 << 16
DOUBT = 1e-3  # added to a membership, so that no one row can outvote the rest


class Labeller:
    """Matches draws to a ``reference`` table, on a few rows or groups that stand for each component."""

    def __init__(self, design: Design, layout: Layout, reference: Floats) -> None:
        self.layout = layout
        cases = Cases.of_design(design, None) if design.groups is None else GroupCases.fitted(design)
        seen = np.arange(design.n_rows)[spread_groups(design.n_rows, design.groups, MOST_SEEN_ROWS)]
        seen = seen[np.argsort(design.y[seen], kind="stable")]
        self._rows, self._y = cases.read(seen), design.y[seen]
        weighted = self._of(reference[None])[0] + 1e-12
        if design.groups is None:
            weights = design.weighting().total
            chosen = seen[_representatives(weighted if weights is None else weighted * weights[seen])]
        else:
            codes, weights = design.groups.codes, cases.weights
            present = np.unique(codes[seen])
            groups = present[_representatives(weighted if weights is None else weighted * weights[present])]
            chosen = seen[np.isin(codes[seen], groups)]
            chosen = chosen[spread_rows(len(chosen), MOST_CHOSEN_ROWS)]
        self._rows, self._y = cases.read(chosen), design.y[chosen]
        self._membership = self._of(reference[None])[0]

    def relabel(self, draws: Floats, warmup: Floats) -> None:
        """Works in place, on parameters x chains x draws. The reference first moves to the draws' average."""
        size, k = len(draws), self.layout.k
        membership = self._of(to_tables(spaced(draws.reshape(size, -1), TRAINING_DRAWS), self.layout))
        for _ in range(ROUNDS):
            orders = self._orders(membership)
            self._membership = np.take_along_axis(membership, orders[..., None], axis=1).mean(axis=0)
        batch = max(1, BATCH_VALUES // (k * len(self._y)))
        for values in (draws, warmup[..., 1:]):
            renumber(values, self.layout, lambda tables: self._orders(self._of(tables)), batch)

    def _of(self, tables: Floats) -> Floats:
        """Draws x components x rows, or groups."""
        with np.errstate(invalid="ignore", over="ignore"):
            own = on_rows(tables, self.layout, self._rows)
            found = own.membership(self._y) if self._rows.groups is None else weigh(own, self._y).membership()
        return np.nan_to_num(found, copy=False)

    def _orders(self, membership: Floats) -> Ints:
        """For each draw, the numbering whose membership diverges least from the reference's."""
        agreement = np.log(self._membership + DOUBT) @ membership.swapaxes(1, 2)
        # Where each of the draw's components prefers a different label, no other numbering can do better.
        preferred = agreement.argmax(axis=1)
        orders = preferred.argsort(axis=1)
        for draw in np.flatnonzero((np.sort(preferred, axis=1) != np.arange(self.layout.k)).any(axis=1)):
            orders[draw] = best_assignment(agreement[draw])
        return orders


def _representatives(weighted: Floats) -> Ints:
    """For each component, units drawn evenly in proportion to their weighted membership."""
    quantiles = (np.arange(UNITS_A_COMPONENT) + 0.5) / UNITS_A_COMPONENT
    return np.concatenate([np.searchsorted(sums, quantiles * sums[-1]) for sums in weighted.cumsum(axis=1)])
