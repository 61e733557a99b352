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

ROUNDING = 1e-14  # of a location, with room for the operations that follow it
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
        layout, steps = self.layout, self._steps()
        moved = np.flatnonzero(steps.any(axis=0) & (layout.k > 1 or bool(layout.effects)))
        if not len(moved):
            yield from super()._chunks()
            return
        ends = np.array([self.theta + steps, self.theta - steps])
        ends[..., layout.bounded] = np.maximum(ends[..., layout.bounded], 0)
        widths = (ends[0] - ends[1])[:, moved, None]
        inverses = np.divide(1, widths, out=np.zeros_like(widths), where=widths > 0)
        is_moved = np.arange(layout.width) == moved[:, None, None]
        thetas = np.concatenate([np.where(is_moved, end, self.theta) for end in ends])
        size = max(PIECE_VALUES // thetas[..., 0].size, FEWEST_ROWS)
        for rows, piece in self.query.pieces(len(self.conditional), size):
            if count := len(self.conditional.index[rows]):
                tiles = np.array_split(thetas, min(len(thetas), 1 + (count + len(piece.y)) // (2 * size)))
                found = [self._predictors(tile, rows, piece) for tile in tiles]
                rates = {part: inverses * _rises([each[part] for each in found]) for part in found[0]}
                yield rows, partial(self._total_gradient, rows, count, moved, rates)

    def _steps(self) -> Floats:
        """For central differences, which balance rounding against a bend within one standard error."""
        coordinates = self.query.model.sample.coordinates
        rounding = ROUNDING * (1 + np.abs(coordinates.origin).max(initial=0) / coordinates.unit)
        variances = self.covariance.diagonal().reshape(self.theta.shape)
        steps = np.where(variances > 0, np.cbrt(rounding * variances), 0)
        steps[:, self.layout.span["gate"]] = 0  # the gate's own slopes stand
        return steps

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
    """From the second half of the thetas to the first, as k x columns x rows."""
    high, low = np.split(tiles[0] if len(tiles) == 1 else np.concatenate(tiles), 2)
    with np.errstate(invalid="ignore"):  # a component that cannot give the responses has no slope
        return np.where(low == -np.inf, 0, high - low).swapaxes(0, 1)
