"""The gamma family."""

import numpy as np
from scipy import special

from estimix.aliases import Floats
from estimix.families.base import UNDERFLOW, Values, from_smaller_tail
from estimix.families.positive import PositiveFamily


class Gamma(PositiveFamily):
    """Mean exp(location) and shape 1 / sigma^2."""

    name = kernel = "gamma"
    location_meaning = "the log of the mean"
    sigma_meaning = "the coefficient of variation"

    def start_scale(self, log_variance: Floats) -> Floats:
        """The variance of log y is near sigma^2 for a small sigma, and sigma^4 for a large one."""
        return np.minimum(log_variance, log_variance / 2)

    def log_tails(self, y: Floats, at: Values) -> tuple[Floats, Floats]:
        shape = at.sigma**-2
        with np.errstate(all="ignore"):
            x = shape * np.exp(self.link(y, at.trials) - at.location)
            below, above = np.log(special.gammainc(shape, x)), np.log(special.gammaincc(shape, x))
            if (is_far := (np.minimum(below, above) < UNDERFLOW) & (y > 0) & (y < np.inf)).any():
                # The first two terms of each tail's continued fraction, times the density of log y.
                height = self.log_density(y, at) + np.log(y)
                lower = height - np.log(shape - shape * x / (shape + 1 + x / (shape + 2 - x)))
                upper = height - np.log(x + 1 - shape + (shape - 1) / (x + 3 - shape))
                below = np.where(is_far & (x < shape), lower, below)
                above = np.where(is_far & (x > shape), upper, above)
        return from_smaller_tail(below, above)

    def quantile(self, p: Floats, at: Values) -> Floats:
        return special.gammaincinv(at.sigma**-2, p) * at.sigma**2 * self.mean(at)

    def mean(self, at: Values) -> Floats:
        return self.inverse_link(at.location, at.trials)

    def variance(self, at: Values) -> Floats:
        return (at.sigma * self.mean(at)) ** 2

    def draw(self, rng: np.random.Generator, at: Values) -> Floats:
        drawn = rng.standard_gamma(at.sigma**-2, at.location.shape) * at.sigma**2 * self.mean(at)
        return np.maximum(drawn, np.finfo(float).tiny)
