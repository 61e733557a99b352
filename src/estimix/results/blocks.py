"""The circular block bootstrap: how long a block should be, and what the joins between blocks lose."""

import math
from typing import NamedTuple

import numpy as np

from estimix.aliases import Floats, Ints

FEWEST_BLOCKS = 5  # in a resample whose block length is chosen from the data
LEAST_LEFT = 0.25  # of the residuals' variance; the parameters' shares add up only while they are small


class Blocks(NamedTuple):
    """Blocks of ``length`` from ``nobs`` observations.

    ``persistence`` is, for each parameter, that of the observations' influence on it.
    """

    nobs: int
    length: int
    persistence: Floats

    @classmethod
    def choose(cls, nobs: int, persistence: Floats, length: int | None) -> "Blocks":
        if length is None:
            # The length of least mean squared error for an AR(1) (Politis and White 2004).
            rho = persistence.max()
            best = (1.5 * nobs * max(1, 2 * rho / (1 - rho**2)) ** 2) ** (1 / 3)
            length = max(1, min(round(best), nobs // FEWEST_BLOCKS))
        return cls(nobs, length, persistence)

    def draw(self, rng: np.random.Generator) -> Ints:
        starts = rng.integers(self.nobs, size=math.ceil(self.nobs / self.length))
        return (starts[:, None] + np.arange(self.length)).ravel()[: self.nobs] % self.nobs

    @property
    def df(self) -> Floats:
        """Of each variance. It has the noise of a Bartlett kernel, and that of the estimated persistence."""
        kernel = 1.5 * max(self.nobs / self.length - 1, 1)
        return 1 / (1 / kernel + 2 / (self.nobs * (1 - self.persistence**2)))

    def variance_shares(self) -> Floats:
        """The share of each true variance that resamples show.

        The joins cut correlations short, and the blocks vary only about the sample's own mean. Each
        other parameter takes from the residuals the share of their variance that its mean would.
        """

        def of_mean(size: int) -> Floats:
            rho = self.persistence
            return ((1 + rho) / (1 - rho) - 2 * rho * (1 - rho**size) / (size * (1 - rho) ** 2)) / size

        whole = of_mean(self.nobs)
        left = np.maximum(1 - whole.sum() + whole, LEAST_LEFT)
        return (of_mean(self.length) / whole - 1) * self.length / self.nobs * left


def persistence(influence: Floats) -> Floats:
    """For each column, the coefficient of an AR(1) with the same long-run variance, and at least 0."""
    count = len(influence)
    found = np.array([_coefficient(column - column.mean()) for column in influence.T])
    # The estimate is too low by about (1 + 3 rho) / n about a mean, and twice that about a line.
    return np.clip(found + 2 * (1 + 3 * found) / count, 0, max(0, 1 - 4 / count))


def _coefficient(series: Floats) -> float:
    if not (np.isfinite(series).all() and series.any()):
        return 0.0
    spectrum = np.abs(np.fft.rfft(series / np.abs(series).max(), 2 * len(series))) ** 2
    correlations = np.fft.irfft(spectrum)[: len(series) // 2 * 2]
    correlations /= correlations[0]
    # Geyer's (1992) sum, up to the first pair of lags that is not positive, sees decay that lag 1 misses.
    pairs = correlations.reshape(-1, 2).sum(axis=1)
    time = max(2 * pairs[: np.argmax(np.append(pairs, 0) <= 0)].sum() - 1, 1)
    return float(max(correlations[1], (time - 1) / (time + 1)))
