"""The negative binomial family."""

import numpy as np
from scipy import special

from estimix.aliases import Floats
from estimix.families.base import Values
from estimix.families.poisson import Poisson, draw_counts

NEGLIGIBLE = 1e-13  # with less than this share of the variance beyond the Poisson's, it is the Poisson
FEW_DIGITS = 0.05  # a complement smaller than this has lost more than a digit


class NegativeBinomial(Poisson):
    """Mean mu = exp(location), and variance mu + sigma^2 mu^2."""

    name = kernel = "negative-binomial"
    scaled = scale_vanishes = True
    limit = "poisson"
    sigma_meaning = "the spread beyond a Poisson's: the variance is mu + sigma^2 mu^2"
    example = (1.5, 0.6, 0.0, np.inf, 1.0)

    def start_scale(self, log_variance: Floats) -> Floats:
        """The rest of the variance of log y is the Poisson's own."""
        return np.minimum(log_variance, 2) - 1

    def tails(self, y: Floats, at: Values) -> tuple[Floats, Floats]:
        odds = at.sigma**2 * self.mean(at)
        size, failure, success = at.sigma**-2.0, odds / (1 + odds), 1 / (1 + odds)
        # Each beta integral is taken at the smaller of the two probabilities, which has all its digits.
        first, second, chance = (
            np.where(odds < 1, *pair) for pair in [(y + 1, size), (size, y + 1), (failure, success)]
        )
        lower = special.betainc(first, second, chance)
        upper = _upper_beta(first, second, chance, lower)
        below, above = np.where(odds < 1, upper, lower), np.where(odds < 1, lower, upper)
        if (is_poisson := at.sigma**2 * (self.mean(at) + y + 1) < NEGLIGIBLE).any():
            limits = super().tails(y, at)
            below, above = np.where(is_poisson, limits[0], below), np.where(is_poisson, limits[1], above)
        return below, above

    def variance(self, at: Values) -> Floats:
        mean = self.mean(at)
        return mean + (at.sigma * mean) ** 2

    def draw(self, rng: np.random.Generator, at: Values) -> Floats:
        dispersion = np.maximum(at.sigma**2, 1e-40)
        return draw_counts(
            rng, self.mean(at) * dispersion * rng.standard_gamma(1 / dispersion, at.location.shape)
        )


def _upper_beta(a: Floats, b: Floats, x: Floats, lower: Floats) -> Floats:
    """betaincc takes ten times as long, so it serves only where 1 - lower and 1 - x would lose digits."""
    upper, is_small = np.asarray(1 - lower), lower > 1 - FEW_DIGITS
    if is_small.any():
        a, b, x = (np.broadcast_to(each, upper.shape)[is_small] for each in (a, b, x))
        small, is_near = special.betainc(b, a, 1 - x), x < FEW_DIGITS
        small[is_near] = special.betaincc(a[is_near], b[is_near], x[is_near])
        upper[is_small] = small
    return upper
