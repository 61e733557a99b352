"""The delta method where a row's distribution depends on other rows, or on random effects."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.mixtures.predict.errors import RowErrors
from estimix.mixtures.predict.group_query import GroupQuery, Piece
from estimix.mixtures.predict.observed import Observed
from estimix.mixtures.predict.slopes import Slopes, cdf_slopes
from estimix.mixtures.predict.subjects import log_masses, log_odds

STEP = 1e-5  # in standard errors
PIECE_VALUES = 1 << 18  # thetas times components times rows
FEWEST_ROWS = 2048  # of a piece, which pays for the calls on it


@dataclass(frozen=True, kw_only=True)
class GroupErrors(RowErrors):
    """The group moves a component's log odds, and under random effects its location and scale too.

    Those are differenced in theta. Each depends only on its own component's row, so one step moves a whole
    column, and the work does not grow with the number of components squared.
    """

    query: GroupQuery
    theta: Floats

    def of_cdfs(self, ys: Sequence[Floats]) -> Sequence[Floats]:
        """They share the differences, which cost more than their slopes."""
        return list(self._errors(*(cdf_slopes(self.conditional, self.layout, y) for y in ys)))

    def _chunks(self) -> Iterator[tuple[Any, Callable[[Slopes], Floats]]]:
        layout = self.layout
        errors = np.sqrt(self.covariance.diagonal().clip(0)).reshape(self.theta.shape)
        steps = np.where(errors > 0, self.theta + STEP * errors - self.theta, 0)
        steps[:, layout.span["gate"]] = 0  # the gate's own slopes stand
        moved = np.flatnonzero(steps.any(axis=0) & (layout.k > 1 or bool(layout.effects)))
        thetas = self.theta + steps * (np.arange(layout.width) == np.append(-1, moved)[:, None, None])
        inverses = np.divide(1, steps, out=np.zeros_like(steps), where=steps > 0)[:, moved, None]
        size = max(PIECE_VALUES // thetas[..., 0].size, FEWEST_ROWS)
        for rows, piece in self.query.pieces(len(self.conditional), size):
            if count := len(self.conditional.index[rows]):
                tiles = np.array_split(thetas, min(len(thetas), 1 + (count + len(piece.y)) // (2 * size)))
                found = [self._predictors(tile, rows, piece) for tile in tiles]
                rates = {part: inverses * _rises([each[part] for each in found]) for part in found[0]}
                yield rows, partial(self._total_gradient, rows, count, moved, rates)

    def _predictors(self, thetas: Floats, rows: slice | Ints, piece: Piece) -> dict[str, Floats]:
        """Those that the group moves, as thetas x k x rows."""
        own, found = self.query.under(thetas, piece), {}
        assert own.subjects is not None
        if self.layout.effects:
            found = {"location": own.at.location, "scale": 2 * np.log(own.at.sigma)}
        masses = None
        if isinstance(seen := self.conditional, Observed):
            masses = log_masses(own, seen.bounds.floor[rows], seen.bounds.ceiling[rows])
        if self.layout.k > 1 and (piece.past is not None or masses is not None):
            found["gate"] = log_odds(own.subjects, masses)
        return {part: own.across(values) for part, values in found.items()}

    def _total_gradient(
        self, rows: slice | Ints, count: int, moved: Ints, rates: dict[str, Floats], slopes: Slopes
    ) -> Floats:
        direct = {part: values for part, values in slopes.items() if part == "gate" or part not in rates}
        gradient = self._gradient(rows, count, direct)
        gradient[:, moved] += sum(
            slopes[part][:, None, rows] * rates[part] for part in rates if part in slopes
        )
        return gradient


def _rises(tiles: list[Floats]) -> Floats:
    """From the first theta to each other, as k x thetas x rows. An impossible component stays so."""
    values = np.concatenate(tiles)
    with np.errstate(invalid="ignore"):
        return np.where(values[0] == -np.inf, 0, values[1:] - values[0]).swapaxes(0, 1)
