"""The marginal likelihood of the smoothing parameters, when the log-likelihood is taken to be quadratic.

With information H and linear term b in the penalised coefficients, and diagonal prior precisions P, it is
(b' inv(H + P) b + log|P| - log|H + P|) / 2. Its stationary points are Fellner and Schall's fixed points.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri, dtrtrs

from estimix.aliases import Floats, Ints

STRAIGHT = 400.0  # a log lambda that stands for infinity
GRID_STEP = 0.25  # in log lambda
LEAST_LEFT = 0.1  # of the residual sum of squares, as far as one scan is believed
TINY_EDF = 1e-4  # a scan reaches from here, to this short of the whole basis


class Scan(NamedTuple):
    """The marginal likelihood as one curve's lambdas are all multiplied by each of a grid of ``factors``.

    ``gains`` are over an infinite factor. In the coordinates ``axes``, the curve's ``free`` coefficients are
    independent, with information ``information`` + factor and mean ``scores`` over that.
    """

    factors: Floats
    gains: Floats
    edfs: Floats
    free: Ints
    axes: Floats
    information: Floats
    scores: Floats

    def estimate(self, factor: float) -> Floats:
        return self.axes @ (self.scores / (self.information + factor))

    def edf(self, factor: float) -> float:
        return float(np.interp(math.log(factor), np.log(self.factors), self.edfs))

    def deflated(self, dispersion: float) -> "Scan":
        """As if the scores' variance were so many times the model's."""
        gains = self.gains - self.explained(self.factors) * (1 - 1 / dispersion) / 2
        return self._replace(gains=gains, scores=self.scores / math.sqrt(dispersion))

    def explained(self, factors: Floats | float) -> Floats:
        """The fall in the penalised deviance, from that of a straight line."""
        return (1 / np.add.outer(factors, self.information)) @ self.scores**2

    def akaike(self, factors: Floats | float) -> Floats:
        """The gain in log-likelihood over a straight line, less the effective degrees of freedom."""
        kept = self.information / np.add.outer(factors, self.information)
        return (kept * (2 - kept)) @ (self.scores**2 / self.information) / 2 - kept.sum(axis=-1)

    def peak(self, most_edf: float, explained: float, spare_rows: float = math.inf) -> tuple[float, float]:
        """The best log factor, between the grid's points, and its gain.

        For the location of normal errors, ``spare_rows`` lets the scale follow from its value at the present
        curve, which has ``explained`` so much. One that is far too stiff otherwise hides its own signal.
        """
        gains, shrinkage = self.gains, np.ones(len(self.gains))
        if spare_rows < math.inf:
            most = spare_rows + explained
            left = np.maximum(most - self.explained(self.factors), LEAST_LEFT * spare_rows)
            gains = gains + (spare_rows * np.log(most / left) - (most - left)) / 2
            shrinkage = left / spare_rows
        first = min(int(np.searchsorted(-self.edfs, -most_edf)), len(gains) - 1)
        at = first + int(gains[first:].argmax())
        place = math.log(self.factors[at] / shrinkage[at])
        if first < at < len(gains) - 1:
            low, middle, high = gains[at - 1 : at + 2].tolist()
            place += GRID_STEP * (high - low) / (2 * (2 * middle - low - high) or 1)
        return place, float(gains[at])


class Marginal:
    """``information`` is positive semi-definite. No precision passes ``ceiling``, which is as infinite."""

    def __init__(self, information: Floats, roughness: Floats, ceiling: Floats) -> None:
        self.information, self.roughness, self.ceiling = information, roughness, ceiling
        self.linear = np.zeros(len(information))
        self._last = np.empty(0), information

    def precisions(self, logs: Floats) -> Floats:
        return np.minimum(np.exp(logs) @ self.roughness, self.ceiling)

    def covariance(self, precisions: Floats) -> Floats:
        if not np.array_equal(precisions, self._last[0]):
            self._last = precisions, inverse(with_diagonal(self.information, precisions))
        return self._last[1]

    def edfs(self, logs: Floats) -> Floats:
        """Each coefficient's effective degrees of freedom."""
        precisions = self.precisions(logs)
        return 1 - precisions * self.covariance(precisions).diagonal()

    def derivatives(self, logs: Floats) -> tuple[Floats, Floats]:
        """The gradient and minus the Hessian in the log lambdas."""
        precisions = self.precisions(logs)
        covariance = self.covariance(precisions)
        mean, variances = covariance @ self.linear, covariance.diagonal()
        own = np.exp(logs)[:, None] * self.roughness * (precisions < self.ceiling)
        shares, pulls = own / precisions, own * mean
        gradient = own @ (1 / precisions - variances - mean * mean) / 2
        curvature = (shares @ shares.T - own @ covariance**2 @ own.T) / 2 - pulls @ covariance @ pulls.T
        return gradient, curvature - np.diag(gradient)

    def scans(self, logs: Floats, moved: slice, shapes: Sequence[Floats]) -> list[Scan]:
        """One for each shape of roughness in place of the penalties ``moved``; none if it has no say."""
        rest = logs.copy()
        rest[moved] = -np.inf
        fixed = self.precisions(rest)
        is_free = (shapes[0] > 0) & (fixed < self.ceiling)
        if not len(free := np.flatnonzero(is_free)):
            return []
        information, linear = eliminated(with_diagonal(self.information, fixed), self.linear, is_free)
        return [self._scan(information, linear, free, fixed[free], shape[free]) for shape in shapes]

    def _scan(
        self, information: Floats, linear: Floats, free: Ints, fixed: Floats, roughness: Floats
    ) -> Scan:
        root = np.sqrt(roughness)
        values, vectors = np.linalg.eigh(information / np.outer(root, root))
        floors = fixed / roughness
        values = np.maximum(values, 1e-15 * max(values[-1], (self.ceiling[free] / roughness).max() * 1e-8))
        scores = (linear / root) @ vectors
        spans = self.information.diagonal()[free] / roughness + floors
        high = max(values[-1], spans.max()) / TINY_EDF
        low = min(
            max(values[0], 1e-12 * values[-1]), 0.1 * len(free) / ((scores / values) ** 2).sum().clip(1e-300)
        )
        low = max(low * TINY_EDF**0.5, 1e-30 * high)
        factors = np.exp(np.arange(math.log(high), math.log(low), -GRID_STEP)[::-1])
        totals = values + factors[:, None]
        priors = floors + factors[:, None]
        gains = ((1 / totals) @ scores**2 + np.log(priors / totals).sum(axis=1)) / 2
        edfs = factors * (1 / priors - 1 / totals).sum(axis=1)
        return Scan(factors, gains, edfs, free, vectors / root[:, None], values, scores)


def with_diagonal(matrix: Floats, diagonal: Floats) -> Floats:
    out = matrix.copy()
    out.reshape(-1)[:: len(out) + 1] += diagonal
    return out


def cholesky(matrix: Floats) -> Floats:
    lower, failed = dpotrf(matrix.T, lower=True)
    if failed:
        raise np.linalg.LinAlgError("The matrix is not positive definite.")
    return lower


def inverse(matrix: Floats) -> Floats:
    """Of a positive definite matrix."""
    lower = dpotri(cholesky(matrix), lower=True, overwrite_c=True)[0]
    return with_diagonal(lower + lower.T, -lower.diagonal())


def eliminated(matrix: Floats, linear: Floats, is_kept: np.ndarray) -> tuple[Floats, Floats]:
    """A quadratic's matrix and linear term, once it is maximised over the coefficients that are not kept."""
    if is_kept.all():
        return matrix, linear
    rest = matrix[~is_kept]
    both = np.column_stack([rest[:, is_kept], linear[~is_kept]])
    solved = dtrtrs(cholesky(rest[:, ~is_kept]), both, lower=True)[0]
    products = solved[:, :-1].T @ solved
    return matrix[is_kept][:, is_kept] - products[:, :-1], linear[is_kept] - products[:, -1]
