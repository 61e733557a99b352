"""The base of the families for a positive response, whose location is on the scale of log y."""

import numpy as np
from numpy.polynomial import chebyshev

from estimix.aliases import Floats
from estimix.families.base import LogLinked, Values, Working

# A moment's integral runs over sinh of an even grid, whose nodes thin out far from the centre.
# Each grid here has its step, and the nodes that the ones before it lack.
MOMENT_GRIDS = [
    (0.32, np.arange(-56, 57) * 0.32),
    *((0.32 / n, np.arange(1 - 56 * n, 56 * n, 2) * (0.32 / n)) for n in (2, 4, 8, 16)),
]
MOMENT_ERROR = 1e-10
MOMENTS_AT_ONCE = 256
SIGMA_NODES = 18, 48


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
        if at.skew.shape[-1:] == at.df.shape[-1:] == (1,):
            for count in (count for count in SIGMA_NODES if at.sigma.shape[-1:] > (2 * count,)):
                if (found := self._interpolated(order, at, count)) is not None:
                    return found
        shapes = np.broadcast_arrays(at.sigma, at.skew, at.df, self.has_moment(order, at))
        out = np.where(np.isnan(shapes[0]), np.nan, np.inf)
        exists = shapes[3] & ~np.isnan(out)
        distinct, which = np.unique([each[exists] for each in shapes[:3]], axis=1, return_inverse=True)
        found = np.empty(distinct.shape[1])
        for first in range(0, len(found), MOMENTS_AT_ONCE):
            some = slice(first, first + MOMENTS_AT_ONCE)
            found[some] = self._integrated(order, distinct[:, some, None])
        out[exists] = found[which.ravel()]
        return out

    def _integrated(self, order: int, shapes: Floats) -> Floats:
        """For each sigma, skew and df, the step is halved until the sum stops changing."""
        found, rows = np.full(shapes.shape[1], -np.inf), np.arange(shapes.shape[1])
        for step, nodes in MOMENT_GRIDS:
            sigma, skew, df = shapes[:, rows]
            unit = sigma / np.maximum(1, np.abs(skew))
            logs = unit * np.sinh(nodes)
            # The density of log y at r is that of y at 1, with the location at -r.
            terms = self.log_density(np.ones(1), Values(-logs, sigma, skew, df, np.ones(1)))
            terms = np.where(self.is_resolved(logs, skew), terms + np.log(step * np.cosh(nodes)), -np.inf)
            before, added = found[rows], np.logaddexp.reduce(terms + order * logs, axis=1)
            found[rows] = np.logaddexp(before - np.log(2), added + np.log(unit[:, 0]))
            with np.errstate(invalid="ignore"):
                rows = rows[~(np.abs(found[rows] - before) < MOMENT_ERROR)]
            if not len(rows):
                break
        return found

    def _interpolated(self, order: int, at: Values, count: int) -> Floats | None:
        """Chebyshev's polynomial in log sigma, for rows that differ only in it. None if it is not exact."""
        with np.errstate(all="ignore"):
            logs = np.log(at.sigma)
            low, high = (each.reduce(logs, axis=-1, keepdims=True) for each in (np.fmin, np.fmax))
            if not np.isfinite(high - low).all():
                return None
            middle, half, nodes = (low + high) / 2, (high - low) / 2, chebyshev.chebpts1(count)
            values = PositiveFamily.log_moment(
                self, order, at._replace(sigma=np.exp(middle + half * nodes), skew=at.skew * np.ones(count))
            )
            exists = np.isfinite(values)
            series = np.where(exists, values, 0) @ chebyshev.chebvander(nodes, count - 1) * (2 / count)
            series[..., 0] /= 2
            if (exists != exists[..., :1]).any() or np.abs(series[..., -3:]).max() > MOMENT_ERROR:
                return None
            places = (logs - middle) / np.where(half > 0, half, 1)
            found = chebyshev.chebval(places, np.moveaxis(series, -1, 0)[..., None], tensor=False)
            return found + np.where(exists[..., :1], 0, np.inf)

    def has_moment(self, order: int, at: Values) -> np.ndarray:
        return np.ones(1, dtype=bool)

    def is_resolved(self, logs: Floats, skew: Floats) -> np.ndarray:
        """Where the kernel follows the density, and does not level off to avoid overflow."""
        return np.ones(1, dtype=bool)
