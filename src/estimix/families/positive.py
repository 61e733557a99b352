"""The base of the families for a positive response, whose location is on the scale of log y."""

import numpy as np

from estimix.aliases import Floats
from estimix.families.base import LogLinked, Values, Working

# A moment's integral runs over sinh of an even grid, so its nodes lie 2% apart far from the centre.
MOMENT_GRID = np.arange(-900, 901) * 0.02
MOMENTS_AT_ONCE = 64


class PositiveFamily(LogLinked):
    """Its kernel gives the density of log y."""

    support = "a number above zero"

    def outside(self, y: Floats, trials: Floats) -> np.ndarray:
        return (y <= 0) | (y == np.inf)

    def working(self, y: Floats, trials: Floats) -> Working:
        return Working(np.log(y))

    def restored(self, working: Working) -> Floats:
        return np.exp(working.y)

    def log_constant(self, y: Floats, trials: Floats) -> Floats:
        return -np.log(y)

    def mean(self, at: Values) -> Floats:
        return self.inverse_link(at.location + self.log_moment(1, at), at.trials)

    def variance(self, at: Values) -> Floats:
        first, second = self.log_moment(1, at), self.log_moment(2, at)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.exp(2 * (at.location + first)) * np.expm1(second - 2 * first)

    def log_moment(self, order: int, at: Values) -> Floats:
        """log E[Y ** order] at a location of zero. By default, from the density by the trapezoid rule."""
        shapes = np.broadcast_arrays(at.sigma, at.skew, at.df, self.has_moment(order, at))
        out = np.where(np.isnan(shapes[0]), np.nan, np.inf)
        exists = shapes[3] & ~np.isnan(out)
        distinct, which = np.unique([each[exists] for each in shapes[:3]], axis=1, return_inverse=True)
        found = np.empty(distinct.shape[1])
        for first in range(0, len(found), MOMENTS_AT_ONCE):
            sigma, skew, df = distinct[:, first : first + MOMENTS_AT_ONCE, None]
            unit = sigma / np.maximum(1, np.abs(skew))
            logs = unit * np.sinh(MOMENT_GRID)
            # The density of log y at r is that of y at 1, with the location at -r.
            terms = self.log_density(np.ones(1), Values(-logs, sigma, skew, df, np.ones(1)))
            terms = np.where(self.is_resolved(logs, skew), terms + np.log(np.cosh(MOMENT_GRID)), -np.inf)
            whole = np.log(unit[:, 0] * (MOMENT_GRID[1] - MOMENT_GRID[0]))
            found[first : first + MOMENTS_AT_ONCE] = np.logaddexp.reduce(terms + order * logs, axis=1) + whole
        out[exists] = found[which.ravel()]
        return out

    def has_moment(self, order: int, at: Values) -> np.ndarray:
        return np.ones(1, dtype=bool)

    def is_resolved(self, logs: Floats, skew: Floats) -> np.ndarray:
        """Where the kernel follows the density, and does not level off to avoid overflow."""
        return np.ones(1, dtype=bool)
