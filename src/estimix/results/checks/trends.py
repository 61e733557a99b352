"""Score tests on quantile residuals, which under the model are independent and standard normal.

Every score is bounded, and covariates enter by their ranks, so no single row can fail a test. Estimation only
shrinks these statistics, so the tests err on the side of the model.
"""

from bisect import bisect
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.polynomial import legendre
from scipy import special

from estimix.aliases import Floats, Ints

TREND_ASPECTS = ("mean", "spread", "skew")
SHAPE_ASPECTS = ("asymmetry", "tails")
DEGREE_FROM = (0, 40, 120, 1_000)  # the rows from which a trend's polynomial gains each degree
FEWEST_IN_LEVEL, MOST_LEVELS = 8, 20  # other levels of a factor are pooled
CLIP = 2.5  # in standard deviations
SHAPE_DEGREE = 6
SPANNED = 1e-8  # of its length; a column with less left over is made of the earlier ones


class Test(NamedTuple):
    """``size`` is the scores' correlation with the trend, and ``straight`` the share of it that is a line."""

    aspect: str
    along: str | None
    statistic: float
    df: int
    size: float
    straight: float = 0.0

    @property
    def pvalue(self) -> float:
        return float(special.chdtrc(self.df, self.statistic))


class Residuals:
    """``units`` codes residuals that may depend on one another, as a cluster's do."""

    def __init__(self, z: Floats, units: Ints | None) -> None:
        self.z, self.units = z, units
        # By their ranks, so that a wrong shape does not upset the tests of trends.
        _, codes, counts = np.unique(z, return_inverse=True, return_counts=True)
        self.normal = special.ndtri(_mid_ranks(counts))[codes]

    def shape_tests(self) -> Iterator[Test]:
        """Neyman's smooth test, in its odd and its even terms."""
        terms = legendre.legvander(2 * special.ndtr(self.z) - 1, SHAPE_DEGREE)
        terms *= np.sqrt(2 * np.arange(SHAPE_DEGREE + 1) + 1)
        for first, aspect in enumerate(SHAPE_ASPECTS, 1):
            yield self._test(aspect, None, terms[:, first::2])

    def dependence_tests(self, groups: Ints) -> Iterator[Test]:
        """Whether the earlier residuals of a group foretell its next."""
        scores = pd.Series(self.normal.clip(-CLIP, CLIP))
        grouped = scores.groupby(groups)
        counts = grouped.cumcount().to_numpy()
        earlier = (grouped.cumsum() - scores).to_numpy() / np.sqrt(np.maximum(counts, 1))
        if self.units is None and np.count_nonzero(counts) >= FEWEST_IN_LEVEL:
            yield self._test(
                "dependence", None, (scores.to_numpy() * earlier.clip(-CLIP, CLIP))[counts > 0, None]
            )

    def trend_tests(self, name: str, codes: Ints, is_factor: bool) -> Iterator[Test]:
        """``codes`` rank the covariate's values. Each trend is taken out before the next is sought."""
        basis = _orthonormal(trend_columns(codes, is_factor))
        if not basis.shape[1]:
            return

        def trend(scores: Floats) -> Floats:
            return basis @ (scores @ basis) / len(scores)

        centred = self.normal - trend(self.normal)
        squares = _standardised(centred).clip(-CLIP, CLIP) ** 2
        scaled = (_standardised(centred) / np.sqrt(np.maximum(1 + trend(squares), 0.1))).clip(-CLIP, CLIP)
        cubes = scaled**3 - scaled * (scaled**4).sum() / max(scaled @ scaled, 1e-300)
        for aspect, scores in zip(TREND_ASPECTS, (self.normal, squares, cubes), strict=True):
            yield self._test(aspect, name, _standardised(scores)[:, None] * basis)

    def _test(self, aspect: str, along: str | None, scores: Floats) -> Test:
        """Under the model, the columns of ``scores`` have mean 0, variance 1 and no correlation."""
        (n, df), sums = scores.shape, scores.sum(axis=0)
        statistic = plain = float(sums @ sums / n)
        if self.units is not None:
            by_unit = np.array([np.bincount(self.units, column) for column in scores.T])
            statistic = float(sums @ np.linalg.pinv(by_unit @ by_unit.T, hermitian=True) @ sums)
        size = np.sqrt(max(plain - df, 0) / n)
        return Test(aspect, along, statistic, df, size, sums[0] ** 2 / max(sums @ sums, 1e-300))


def _standardised(values: Floats) -> Floats:
    return (values - values.mean()) / max(values.std(), 1e-300)


def _mid_ranks(counts: np.ndarray) -> Floats:
    """Of each value, given how many rows have it."""
    return (counts.cumsum() - counts / 2) / counts.sum()


def trend_columns(codes: Ints, is_factor: bool, repeats: Floats | None = None) -> Floats:
    """A constant, then a polynomial in a covariate's ranks, or the dummies of its commonest levels."""
    counts = np.bincount(codes, repeats)
    total = counts.sum()
    if is_factor:
        common = np.argsort(-counts, kind="stable")[:MOST_LEVELS]
        common = common[counts[common] >= FEWEST_IN_LEVEL]
        if total - counts[common].sum() < FEWEST_IN_LEVEL:  # too few are left to be a level of their own
            common = common[1:]
        return np.column_stack([np.ones(len(codes)), codes[:, None] == common])
    degree = min(bisect(DEGREE_FROM, total), int(np.count_nonzero(counts)) - 1)
    degree *= bool(total - counts.max() >= FEWEST_IN_LEVEL)
    return np.asarray(legendre.legvander(2 * _mid_ranks(counts)[codes] - 1, degree), np.float64)


def _orthonormal(columns: Floats) -> Floats:
    """What each column after the first, a constant, adds to those before it, with a mean square of 1."""
    q, r = np.linalg.qr(columns)
    is_new = np.abs(r.diagonal()) > SPANNED * np.linalg.norm(columns, axis=0)[: len(r)]
    return q[:, is_new][:, 1:] * np.sqrt(len(columns))
