"""The base of the families for counts."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np
from scipy import special

from estimix.aliases import Floats
from estimix.families.base import UNDERFLOW, LogLinked, Values, Working, from_smaller_tail, on_rows, take_rows

ZERO_AS = 0.3  # what stands for a zero in the working response; the likelihood does not depend on it
LARGEST_COUNT = 2.0**53  # past this, floats skip whole numbers


class CountFamily(LogLinked):
    """By default the location is the log of the mean, and the kernel is measured from the exact Poisson."""

    discrete = True
    support = "a whole number, from 0 up"
    location_meaning = "the log of the mean"
    inner_value = 0.0

    def outside(self, y: Floats, trials: Floats) -> np.ndarray:
        return (y < 0) | (y > np.floor(y)) | (y > self.largest(trials))

    def largest(self, trials: Floats) -> Floats | float:
        return LARGEST_COUNT

    def working(self, y: Floats, trials: Floats) -> Working:
        counts = np.maximum(y, ZERO_AS)
        return Working(np.log(counts), (counts,))

    def restored(self, working: Working) -> Floats:
        return np.floor(working.details[0])

    def log_constant(self, y: Floats, trials: Floats) -> Floats:
        return exact_poisson(y)

    def mean(self, at: Values) -> Floats:
        return self.inverse_link(at.location, at.trials)

    @abstractmethod
    def tails(self, y: Floats, at: Values) -> tuple[Floats, Floats]:
        """P(Y <= y) and P(Y > y), for a count that is below the largest."""

    def log_tails(self, y: Floats, at: Values) -> tuple[Floats, Floats]:
        y, largest = np.floor(y), self.largest(at.trials)
        count = np.clip(y, 0, largest - 1)
        with np.errstate(all="ignore"):
            below, above = (np.log(tail) for tail in self.tails(count, at))
            if (np.minimum(below, above) < UNDERFLOW).any():
                below = np.where(below < UNDERFLOW, self._far_tail(count, -1, at), below)
                above = np.where(above < UNDERFLOW, self._far_tail(count + 1, 1, at), above)
        is_known = ~np.isnan(below)
        for is_past, low, high in [(y < 0, -np.inf, 0.0), (y >= largest, 0.0, -np.inf)]:
            below, above = np.where(is_past & is_known, low, below), np.where(is_past & is_known, high, above)
        return from_smaller_tail(below, above)

    def cdf_slope(self, y: Floats, at: Values) -> Floats:
        """Minus (y + 1) P(Y = y + 1), for a Poisson or any mixture of them whose means move together."""
        above = np.clip(np.floor(y) + 1, 0, LARGEST_COUNT)
        with np.errstate(divide="ignore", invalid="ignore"):  # a row may have no trials
            return -above * np.exp(self.log_density(above, at))

    def _far_tail(self, y: Floats, step: int, at: Values) -> Floats:
        """So far out, the probabilities fall almost geometrically."""
        first = self.log_density(y, at)
        return first - np.log(-np.expm1(self.log_density(y + step, at) - first))

    def quantile(self, p: Floats, at: Values) -> Floats:
        p, *columns = np.broadcast_arrays(p, *at)
        flat = Values(*(column.reshape(1, -1) for column in columns))
        return self.mixed_quantile(p.ravel(), np.ones((1, 1)), flat).reshape(p.shape)

    def mixed_quantile(self, p: Floats, proportions: Floats, at: Values) -> Floats:
        """Doubling steps from a log-normal's quantile, then bisection, inside Cantelli's bounds."""
        means, p = self.mean(at), np.broadcast_to(p, at.location.shape[1])
        with np.errstate(all="ignore"):
            mean = (proportions * means).sum(axis=0)
            spread = np.sqrt((proportions * (self.variance(at) + (means - mean) ** 2)).sum(axis=0))
            odds, largest = np.sqrt(p / (1 - p)), np.broadcast_to(self.largest(at.trials), means.shape)[0]
            low = np.minimum(np.fmax(np.ceil(mean - spread / odds) - 2, -1), largest - 1)
            high = np.fmin(np.floor(mean + spread * odds) + 1, largest)
            high = np.where(np.isnan(mean + p), np.nan, np.where(p == 0, 0, high))
            variance, step = np.log1p((spread / mean) ** 2), np.ceil(spread / 8)
            guess = np.round(mean * np.exp(np.sqrt(variance) * special.ndtri(p) - variance / 2))
            guess = np.clip(guess, low + 1, high - 1)
            while len(rows := np.flatnonzero((high - low > 1) & (p < 1))):
                is_inside = (low[rows] < guess[rows]) & (guess[rows] < high[rows])
                middle = np.where(is_inside, guess[rows], np.floor(low[rows] / 2 + high[rows] / 2))
                below, above = self.mixed_log_tails(middle, take_rows(proportions, rows), on_rows(at, rows))
                # The margin lets a probability that is a step of the cdf find that step.
                reached = np.where(
                    p[rows] < 0.5, below >= np.log(p[rows]) - 1e-12, above <= np.log1p(-p[rows]) + 1e-12
                )
                high[rows[reached]], low[rows[~reached]] = middle[reached], middle[~reached]
                guess[rows] = middle + np.where(reached, -step[rows], step[rows])
                step *= 2
        return np.where(high >= LARGEST_COUNT, np.inf, high)


def exact_poisson(y: Floats) -> Floats:
    """The log of the Poisson probability of y at a mean of y."""

    def direct(y: Floats) -> Floats:
        large = np.maximum(y, 30)
        square = large**-2
        error = (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680))) / large
        stirling = -np.log(2 * np.pi * large) / 2 - error
        return np.where(y < 30, special.xlogy(y, y) - y - special.gammaln(y + 1), stirling)

    return _tabulated(direct, np.asarray(y, dtype=float))


def _tabulated(function: Callable[[Floats], Floats], counts: Floats) -> Floats:
    """Most data hold only a few different counts."""
    if not counts.size or not (top := counts.max()) < counts.size / 4:
        return function(counts)
    return function(np.arange(top + 1)).take(counts.astype(np.intp))
