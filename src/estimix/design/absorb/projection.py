"""Weighted least squares on the dummies of several factors."""

from typing import NamedTuple

import numpy as np

from estimix._core.linalg.levels import SWEEP_WIDTH, sweep
from estimix.aliases import Floats, Ints
from estimix.design.absorb.dummies import Dummies
from estimix.design.absorb.schur import SchurSystem
from estimix.design.limits import MAX_LEVERAGE_LEVELS
from estimix.design.values import Mask

# What the effects may still explain of a column, over its length: when iteration stops, and when the rows
# themselves are checked.
SOLVED, CHECKED = 1e-12, 1e-10
# A diagonal preconditioner understates that share, by up to the root of the condition number.
ITERATED_ERROR = 1e-8
ROUNDING = 1e-15  # of a column's length; a remainder that is no longer cannot be improved on
CANCELLED = 30  # a sweep that shortens a column by more leaves rounding error that the next one removes
MAX_SWEEPS = 12
CELLS_AT_ONCE = 4_000_000
# A sum of effects moves along a random free direction by the error of iteration, or else by about one.
PROBES, FIXED = 3, 1e-5


class Projected(NamedTuple):
    """``effects`` has a row for each level and a column for each column.

    ``lengths`` are the columns' as they were given, and ``remainders`` as they are left. ``errors`` bound
    what iteration may have left in them.
    """

    effects: Floats
    lengths: Floats
    remainders: Floats
    errors: Floats
    converged: bool


class Projection:
    """Takes from columns what the dummies explain. The first factor is taken exactly, as means."""

    def __init__(self, dummies: Dummies, weights: Floats | None, totals: Floats) -> None:
        """``totals`` is the weight of each level."""
        self.dummies, self.totals = dummies, totals
        self.weights = None if weights is None else np.array(weights)

    def remove(self, columns: Floats, system: SchurSystem | None = None) -> Projected:
        """Leaves in each row of ``columns``, in place, its residuals. Many calls can share one `system`."""
        system = system or self.system()
        parts = [
            self._remove(columns[at : at + SWEEP_WIDTH], system) for at in range(0, len(columns), SWEEP_WIDTH)
        ]
        *arrays, converged = zip(*parts, strict=True)
        effects, lengths, remainders, errors = map(np.hstack, arrays)
        return Projected(effects, lengths, remainders, errors, all(converged))

    def system(self) -> SchurSystem | None:
        return SchurSystem(self.dummies, self.weights, self.totals) if len(self.dummies.spans) > 1 else None

    def _remove(self, columns: Floats, system: SchurSystem | None) -> Projected:
        """Each sweep ends by adding up what is left, so convergence is judged on the rows themselves."""
        dummies = self.dummies
        no_step = np.zeros((dummies.n_levels - dummies.spans[0].stop, len(columns)))
        effects, sums, (lengths, after) = sweep(columns, dummies.codes, self.weights, self.totals, no_step)
        before, can_improve = lengths, True
        for _ in range(MAX_SWEEPS):
            is_open, step = after > ROUNDING * lengths, no_step
            if not (is_open & (before > CANCELLED * after)).any():
                sums[:, ~is_open] = 0
                if system is None or not (system.errors(sums) > CHECKED * after).any():
                    error = 0 if system is None else CHECKED if system.is_factorised else ITERATED_ERROR
                    return Projected(effects, lengths, after, after * error, True)
                if not can_improve:
                    break
                step, can_improve = system.solve(sums, SOLVED * after)
            taken, sums, (before, after) = sweep(columns, dummies.codes, self.weights, self.totals, step)
            effects += taken
        return Projected(effects, lengths, after, after * ITERATED_ERROR, False)

    def identifies(self, codes: Ints) -> Mask:
        """Whether the data fix the sum of each of these rows' effects."""
        free = self.free_directions()
        return np.abs(sum(free.take(own, axis=1) for own in codes)).max(axis=0) < FIXED

    def free_directions(self) -> Floats:
        """Random effects and their least-squares fit differ by a direction that the data leave free."""
        effects = np.random.default_rng(0).normal(size=(PROBES, self.dummies.n_levels))
        columns = np.ascontiguousarray(sum(effects.take(own, axis=1) for own in self.dummies.codes))
        return effects - self.remove(columns).effects.T

    def joint_root(self) -> Floats:
        """A row for each level. The squared length of a sum of them is the later factors' `variances`."""
        system = self.system()
        assert system is not None
        root = system.cholesky().inverse_root()
        return np.vstack([system.table @ root / system.roots[:, None], -root])

    def variances(self, codes: Ints, purpose: str) -> Floats:
        """d' (D'WD)^- d for the dummies d of each of these rows: a fitted row's leverage over its weight."""
        count = self.dummies.spans[0].stop
        if (size := self.dummies.n_levels - count) > MAX_LEVERAGE_LEVELS:
            raise ValueError(
                f"{purpose} needs each row's leverage. The absorbed factors other than the largest have "
                f"{size:,} levels, past the limit of {MAX_LEVERAGE_LEVELS:,} for that."
            )
        variances = 1 / self.totals[codes[0]]
        if (system := self.system()) is None:
            return variances
        root, later = system.cholesky().inverse_root(), codes[1:] - count
        width = max(CELLS_AT_ONCE // max(count, codes.shape[1]), 1)
        for at in range(0, size, width):
            part = np.ascontiguousarray(root[:, at : at + width])
            rows = (system.table @ part / system.roots[:, None]).take(codes[0], axis=0)
            for own in later:
                rows -= part.take(own, axis=0)
            variances += np.einsum("ij,ij->i", rows, rows)
        return variances
