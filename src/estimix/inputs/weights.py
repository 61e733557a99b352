"""The weights of a sample's rows."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from estimix import memory
from estimix.aliases import Floats, Ints


class Weighting(NamedTuple):
    """Each array is None where it would be all ones.

    ``relative`` has mean 1 over the observations, the user's weights being ``unit`` times as large.
    ``total`` is ``relative`` times ``counts``.
    """

    relative: Floats | None
    counts: Floats | None
    total: Floats | None
    unit: float

    @classmethod
    def of(cls, weights: Floats | None, freq_weights: Floats | None) -> "Weighting":
        if weights is None:
            return cls(None, freq_weights, freq_weights, 1.0)
        largest = weights.max()  # divided out first, so that the mean cannot overflow
        unit = float(largest * np.average(weights / largest, weights=freq_weights))
        relative = weights / unit
        if not relative.all():
            raise ValueError("weights span too wide a range to be compared. Set the smallest to zero.")
        return cls(
            relative, freq_weights, relative if freq_weights is None else relative * freq_weights, unit
        )

    def design_effect(self) -> float:
        """Kish's: with unequal relative weights, this many observations are worth one of equal weight."""
        return 1.0 if self.relative is None else float(np.average(self.relative**2, weights=self.counts))

    def roots(self) -> Floats | None:
        return None if self.total is None else np.sqrt(self.total)

    def weigh(self, values: Floats) -> Floats:
        """A value a row, times the row's relative weight: its factor in a score."""
        return values if self.relative is None else values * self.relative

    def dot(self, first: Floats, second: Floats) -> Floats:
        """The weighted sum over rows of a vector times a vector or matrix."""
        return (first if self.total is None else first * self.total).dot(second)

    def squares_about_mean(self, values: Floats) -> float:
        centred = values - np.average(values, weights=self.total)
        return float(self.dot(centred, centred))


def copy_numbers(rows: Ints) -> Ints:
    """For each row of a resample, how often it was drawn before."""
    return pd.Series(rows).groupby(rows).cumcount().to_numpy()


def resampled_clusters(cluster: Ints, rows: Ints) -> Ints:
    """Codes for a resample in which each copy of a cluster is a cluster of its own."""
    return pd.factorize(copy_numbers(rows) * (cluster.max() + 1) + cluster[rows])[0]


def repeated_rows(counts: Floats, numbers: int, purpose: str) -> Ints:
    """The row of each observation, if there is memory to hold so many ``numbers`` for each."""
    total = int(counts.sum())
    what = f"{purpose} for the {total:,} observations in freq_weights"
    memory.require(total * numbers, what, "It has to repeat each row.")
    return np.repeat(np.arange(len(counts)), counts.astype(np.intp))
