"""Wider intervals for a coefficient whose robust error rests on a few rows or clusters.

Its variance estimate is then too small and too noisy. With independent errors of one variance, it is about
b V chi2(df) / df for the true V, where b and df follow from the design alone (Bell and McCaffrey 2002).
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from estimix.aliases import Floats
from estimix.design.table import listed
from estimix.results.clusters import UnitRows, cluster_sums
from estimix.results.intervals import critical_value
from estimix.results.leverage import exact_fits, orthonormaliser, unit_rows

# The usual 95% interval, which other software gives too, is kept wherever it should cover this often.
ENOUGH_COVERAGE = 0.925
MANY_UNITS = 40  # of equal influence, with which it always does
MINOR_UNIT = 1e-3  # of the largest influence; a unit with less barely changes the others' residuals
# Errors that a cluster shares make its influence more uneven than independent ones do. To allow for that,
# the bias is corrected twice, as by the jackknife, but the second time by no more than this factor.
LARGEST_MARGIN = 1.25
LEADING_UNIT = 0.1  # of a variance; what absorbed effects take from a unit with more is worked out exactly


class DummyProjection(NamedTuple):
    """The projection on absorbed effects, which are fitted too, but have no columns in the design.

    ``explained`` projects each row of a matrix onto them. They take ``share`` of a typical unit's variance.
    ``leverages`` is what they add to each row's, where the sandwich uses that.
    """

    explained: Callable[[Floats], Floats]
    share: float
    leverages: Floats | float


class Calibration(NamedTuple):
    """For each parameter: its error over ``scale`` times its standard error follows t with ``df``."""

    scale: Floats
    df: Floats

    @classmethod
    def usual(cls, count: int, df: float) -> "Calibration":
        return cls(np.ones(count), np.full(count, float(df)))

    def multiples(self, level: float) -> Floats:
        """How many standard errors each interval reaches to either side."""
        return self.scale * [critical_value(level, df) for df in self.df.tolist()]

    def of_combination(self, slopes: Floats, errors: Floats) -> tuple[float, float]:
        """The scale and df of a linear function: the parameters' own, averaged by their shares of it."""
        terms = slopes * np.where(np.isfinite(errors), errors, 0)
        is_used = terms != 0
        shares = unit_rows(terms[None, is_used])[0] ** 2
        if not is_used.any():
            return 1.0, float(self.df.max())
        if np.ptp(self.scale[is_used]) == 0 and (self.df[is_used] == self.df[is_used][0]).all():
            return float(self.scale[is_used][0]), float(self.df[is_used][0])
        inverse_df = float(shares @ (1 / self.df[is_used]))
        return math.sqrt(shares @ self.scale[is_used] ** 2), 1 / inverse_df if inverse_df else math.inf

    def or_wider(self, other: "Calibration") -> "Calibration":
        """For each parameter, whichever gives the wider 95% interval."""
        is_wider = other.multiples(0.95) > self.multiples(0.95)
        return Calibration(np.where(is_wider, other.scale, self.scale), np.where(is_wider, other.df, self.df))

    def changes(self, df: float) -> np.ndarray:
        return (self.scale != 1) | (self.df != df)

    def note(self, names: Sequence[str], df: float) -> str:
        changed = self.changes(df)
        return (
            f"The errors of {listed(np.array(names)[changed].tolist())} rest on few "
            "rows or clusters, so their intervals and p-values allow for bias and use "
            f"t with as few as {self.df[changed].min():.1f} degrees of freedom."
        )


def undercovers(scale: Floats | float, df: Floats | float, usual_df: float) -> np.ndarray:
    """Whether the usual interval falls short, for a parameter with this calibration."""
    return np.asarray(1 - 2 * special.stdtr(df, -critical_value(0.95, usual_df) / scale) < ENOUGH_COVERAGE)


def calibrate(
    design: UnitRows,
    contrasts: Floats,
    df: float,
    factor: float = 1.0,
    power: int = 0,
    effects: DummyProjection | None = None,
) -> Calibration:
    """The calibration of the coefficients that are the rows of ``contrasts``, whose usual t has ``df``.

    The sandwich was multiplied by ``factor``, and each squared residual divided by (1 - leverage) ** power.
    """
    result = Calibration.usual(len(contrasts), df)
    if design.ways is not None:
        for way in design.each_way():
            result = result.or_wider(calibrate(way, contrasts, df, factor, power, effects))
        return result
    to_orthonormal = orthonormaliser(design.gram())[0]
    if not to_orthonormal.size:
        return result
    contrasts = unit_rows(unit_rows(contrasts) @ to_orthonormal)
    doubtful = _concentration(design.times(to_orthonormal @ contrasts.T)) > 1 / MANY_UNITS
    if not doubtful.any():
        return result
    basis = design.times(to_orthonormal).whole()
    if fits := exact_fits(UnitRows.of(basis, design.cluster, design.counts), np.eye(basis.shape[1])):
        # Variance that is mostly borrowed comes from all the other units.
        unseen = np.hstack([fit.directions for fit in fits])
        contrasts = contrasts - contrasts @ unseen @ unseen.T
        doubtful &= np.sum(contrasts**2, axis=1) > 0.5
        contrasts = unit_rows(contrasts)
    left = 1 if effects is None else 1 - effects.leverages
    inflation = (left - np.einsum("ij,ij->i", basis, basis)) ** (-power / 2) if power else 1.0
    for j in np.flatnonzero(doubtful):
        influence = basis @ contrasts[j] * inflation
        if effects is None:
            mean, variance = _moments(basis, influence, design)
        else:
            mean, variance = _moments_less_effects(basis, influence, design, effects)
        if mean > 0:
            scale, own_df = (mean * factor) ** -0.5, min(max(2 * mean**2 / variance, 1), df)
            if design.cluster is not None:
                scale *= min(mean**-0.5, LARGEST_MARGIN)
            if undercovers(scale, own_df, df):
                result.scale[j], result.df[j] = scale, own_df
    return result


def calibrate_scores(
    scores: UnitRows, contrasts: Floats, df: float, weights: Floats | None = None
) -> Calibration:
    """The same for an estimator with no design but its scores.

    A score is about a row of regressors times an error, and dividing by its length takes the error out.
    """
    roots = None if weights is None else np.sqrt(weights)
    to_orthonormal = orthonormaliser(scores.scaled(roots).gram())[0]
    if not to_orthonormal.size:
        return Calibration.usual(len(contrasts), df)
    design = scores.times(to_orthonormal).mapped(lambda _, part: unit_rows(part)).scaled(roots)
    factor = 1.0 if scores.cluster is None else 1 + 1 / scores.cluster.max()
    return calibrate(design, unit_rows(contrasts) @ to_orthonormal, df, factor)


def _concentration(influences: UnitRows) -> Floats:
    """For each column, the sum of the units' squared shares of its variance."""
    shares = influences.mapped(lambda _, part: part * part)
    if shares.cluster is not None:
        return np.sum(shares.cluster_sums() ** 2, axis=0)
    rooted = shares.scaled(None if shares.counts is None else np.sqrt(shares.counts))
    return np.asarray(sum(np.einsum("ij,ij->j", part, part) for _, part in rooted.chunks()))


def _moments(basis: Floats, influence: Floats, units: UnitRows) -> tuple[float, float]:
    """The mean and variance of the sum over units of (influence @ residuals) ** 2, under N(0, 1) errors.

    Those terms have covariance diag(c) - Z Z', where c sums influence ** 2 and Z sums influence * basis.
    """
    cluster, counts = units.cluster, np.ones(len(basis)) if units.counts is None else units.counts
    if cluster is None:
        c = influence**2
        is_major = c > MINOR_UNIT * c.max()
        Z, repeats = basis[is_major] * influence[is_major, None], counts
    else:
        c = cluster_sums(influence[:, None] ** 2, cluster, counts)[:, 0]
        is_major = c > MINOR_UNIT * c.max()
        Z, repeats = cluster_sums(basis, cluster, counts * influence)[is_major], np.ones(len(c))
    Z *= np.sqrt(repeats[is_major, None])
    absorbed, cross = np.sum(Z**2, axis=1), Z @ Z.T if len(Z) < Z.shape[1] else Z.T @ Z
    squares = repeats @ c**2 - 2 * c[is_major] @ absorbed + np.sum(cross**2)
    return float(repeats @ c - absorbed.sum()), 2 * max(float(squares), 1e-300)


def _moments_less_effects(
    basis: Floats, influence: Floats, units: UnitRows, effects: DummyProjection
) -> tuple[float, float]:
    """`_moments`, where the residuals lack the effects too. A lone treated state then has none to show.

    The terms have covariance diag(c) - K. The columns of K are found for the leading units, and the
    other units keep 1 - share of what they would have without the effects.
    """
    counts = np.ones(len(basis)) if units.counts is None else units.counts
    if units.cluster is None:
        unit, repeats, copies = np.arange(len(basis)), counts, np.ones(len(basis))
    else:
        unit, repeats, copies = units.cluster, np.ones(units.cluster.max() + 1), counts
    c = np.bincount(unit, copies * influence**2)
    is_leading = c > LEADING_UNIT * (repeats @ c)
    mean, variance = _moments(basis, np.where(is_leading[unit], 0, influence), units)
    mean, variance = mean * (1 - effects.share), variance * (1 - effects.share) ** 2
    if not (leading := np.flatnonzero(is_leading)).size:
        return mean, variance
    own = (unit == leading[:, None]) * (influence * copies)
    fitted = own @ basis @ basis.T + effects.explained(own / counts)
    K = cluster_sums(fitted.T, unit, copies * influence)
    diagonal, c = K[leading, np.arange(len(leading))], c[leading]
    squares = (repeats * np.where(is_leading, 1, 2)) @ K**2 + c * (c - 2 * diagonal)
    mean += float(repeats[leading] @ (c - diagonal))
    return mean, variance + 2 * max(float(repeats[leading] @ squares), 0)
