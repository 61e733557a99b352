"""The Poisson family."""

import numpy as np
from scipy import special

from estimix.aliases import Floats
from estimix.families.base import Values
from estimix.families.counts import LARGEST_COUNT, CountFamily


class Poisson(CountFamily):
    """Mean exp(location)."""

    name = kernel = "poisson"
    scaled = False
    example = (1.0, 1.0, 0.0, np.inf, 1.0)

    def tails(self, y: Floats, at: Values) -> tuple[Floats, Floats]:
        mean = self.mean(at)
        return special.gammaincc(y + 1, mean), special.gammainc(y + 1, mean)

    def variance(self, at: Values) -> Floats:
        return self.mean(at)

    def draw(self, rng: np.random.Generator, at: Values) -> Floats:
        return draw_counts(rng, self.mean(at))


def draw_counts(rng: np.random.Generator, means: Floats) -> Floats:
    return np.where(means < LARGEST_COUNT, rng.poisson(np.minimum(means, LARGEST_COUNT)), np.floor(means))
