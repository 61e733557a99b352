"""Numbers the components of every draw alike, by the rows that they hold (Stephens 2000)."""

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.bayes.cases import Cases
from estimix.bayes.mixture.tables import on_rows, renumber, spaced, to_tables
from estimix.design import Design
from estimix.mixtures.inference.relabel import best_assignment
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.source import spread_rows

MOST_SEEN_ROWS = 20_000
ROWS_A_COMPONENT = 48
TRAINING_DRAWS = 200
ROUNDS = 4
BATCH_VALUES = 1 << 16
DOUBT = 1e-3  # added to a membership, so that no one row can outvote the rest


class Labeller:
    """Matches draws to a ``reference`` table, on a few rows that stand for each of its components."""

    def __init__(self, design: Design, layout: Layout, reference: Floats) -> None:
        self.layout = layout
        cases = Cases.of_design(design, None)
        seen = np.arange(design.n_rows)[spread_rows(design.n_rows, MOST_SEEN_ROWS)]
        seen = seen[np.argsort(design.y[seen], kind="stable")]
        membership = on_rows(reference[None], layout, cases.read(seen)).membership(design.y[seen])[0]
        weighted = membership + 1e-12
        if (weights := design.weighting().total) is not None:
            weighted *= weights[seen]
        quantiles = (np.arange(ROWS_A_COMPONENT) + 0.5) / ROWS_A_COMPONENT
        chosen = np.concatenate(
            [np.searchsorted(sums, quantiles * sums[-1]) for sums in weighted.cumsum(axis=1)]
        )
        self._rows, self._y = cases.read(seen[chosen]), design.y[seen[chosen]]
        self._membership = membership[:, chosen]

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
        with np.errstate(invalid="ignore", over="ignore"):
            return np.nan_to_num(on_rows(tables, self.layout, self._rows).membership(self._y), copy=False)

    def _orders(self, membership: Floats) -> Ints:
        """For each draw, the numbering whose membership diverges least from the reference's."""
        agreement = np.log(self._membership + DOUBT) @ membership.swapaxes(1, 2)
        # Where each of the draw's components prefers a different label, no other numbering can do better.
        preferred = agreement.argmax(axis=1)
        orders = preferred.argsort(axis=1)
        for draw in np.flatnonzero((np.sort(preferred, axis=1) != np.arange(self.layout.k)).any(axis=1)):
            orders[draw] = best_assignment(agreement[draw])
        return orders
