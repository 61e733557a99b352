"""Tests and intervals that stay valid however weak the instruments are.

The test is Moreira's (2003) conditional likelihood ratio, in Kleibergen's (2005) form for any covariance.
With as many instruments as endogenous regressors it is Anderson and Rubin's. Other endogenous coefficients
are set to their limited-information maximum likelihood (LIML) estimates under the hypothesis.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special

from estimix.aliases import Floats
from estimix.results.hypothesis import SINGULAR

GRID = 200  # hypotheses, evenly spaced in angle, that are scanned for the ends of a confidence set
UNITS_FOR_EACH_INSTRUMENT = 2  # with fewer, the moments' covariance is too noisy to invert
SMALLEST_P = 1e-300
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(48)


class ReducedForm(NamedTuple):
    """The regressions of the m endogenous regressors, and last the response, on k orthonormal instruments.

    The exogenous columns are partialled out. A vector b stands for the errors ``columns @ b``.

    Attributes
    ----------
    slopes : k x (m + 1)
    residual_root : a triangular factor of the residuals' cross-products
    covariance : (m + 1) x k x (m + 1) x k, that of ``slopes.T``
    units : how many independent terms estimate that covariance; infinite to take it as known
    """

    slopes: Floats
    residual_root: Floats
    covariance: Floats
    units: float

    def liml(self, spans: Floats) -> Floats:
        """Each stacked span's basis, turned so that the instruments explain its first column least."""
        explained = self.slopes @ spans
        total = np.concatenate([explained, self.residual_root @ spans], axis=1)
        _, sizes, turn = np.linalg.svd(total, full_matrices=False)
        whiten = turn.swapaxes(1, 2) / np.maximum(sizes, 1e-150)[:, None]
        shares = explained @ whiten
        return spans @ whiten @ np.linalg.eigh(shares.swapaxes(1, 2) @ shares)[1]

    def pvalues(self, bases: Floats) -> Floats:
        """Tests that the first column of each basis gives errors that are unrelated to the instruments.

        The columns between the first and the last were estimated to make that so.
        """
        k, m = len(self.slopes), bases.shape[1] - 1
        moments = self.slopes @ bases
        if self.units < UNITS_FOR_EACH_INSTRUMENT * k:
            return self._unweighted_pvalues(moments[..., 0], bases[..., 0])
        with_errors = np.tensordot(bases[..., 0], self.covariance, (1, 2))
        crossed = np.einsum("gab,gaij->gbij", bases, with_errors)
        values, vectors = np.linalg.eigh(crossed[:, 0])
        is_seen = values > SINGULAR * values[:, -1:]
        whiten = (vectors / np.sqrt(np.where(is_seen, values, np.inf))[:, None]).swapaxes(1, 2)
        whitened = whiten @ moments
        crossed = whiten[:, None] @ crossed[:, 1:] @ whiten.swapaxes(1, 2)[:, None]
        errors = whitened[..., 0]
        # Without its regression on the moments, the Jacobian is independent of them.
        jacobian = whitened[..., 1:] - np.einsum("gbij,gj->gib", crossed, errors)
        along = np.einsum("gib,gi->gb", np.linalg.qr(jacobian)[0], errors) ** 2
        score, misfit = along[:, -1], np.maximum(np.sum(errors**2, axis=1) - along.sum(axis=1), 0)
        if self.units < math.inf:
            score, misfit = _as_chi_squared(score, misfit, k - m, self.units - 1)
        if k == m:
            return special.chdtrc(1, score)
        traces = np.tensordot(whiten.swapaxes(1, 2) @ whiten, self.covariance, ((1, 2), (1, 3)))
        noise = bases[..., 1:].swapaxes(1, 2) @ traces @ bases[..., 1:]
        noise = (noise - np.einsum("gaij,gbij->gab", crossed, crossed)) / k
        return _conditional_pvalues(score, misfit, _least_strength(jacobian, noise), k - m + 1)

    def _unweighted_pvalues(self, moments: Floats, errors: Floats) -> Floats:
        """The moments' squared length over its mean, with Satterthwaite's degrees of freedom."""
        variance = np.einsum("ga,gaij->gij", errors, np.tensordot(errors, self.covariance, (1, 2)))
        trace = np.trace(variance, axis1=1, axis2=2)
        df = trace**2 / np.sum(variance**2, axis=(1, 2))
        return special.fdtrc(df, df * (self.units - 1), np.sum(moments**2, axis=1) / trace)


def _as_chi_squared(score: Floats, misfit: Floats, extra: int, df: float) -> tuple[Floats, Floats]:
    """From the F laws that the two statistics have under a covariance with ``df`` degrees of freedom."""

    def matched(f: Floats, first: int, second: float) -> Floats:
        return special.chdtri(first, np.maximum(special.fdtrc(first, second, f), SMALLEST_P))

    score = matched(score * (df - extra) / (df + misfit), 1, df - extra)
    return score, matched(
        misfit * (df - extra + 1) / (df * extra), extra, df - extra + 1
    ) if extra else misfit


def _least_strength(jacobian: Floats, noise: Floats) -> Floats:
    """The least ratio of the Jacobian's squared length to its variance, over combinations of its columns."""
    R = np.linalg.qr(jacobian, mode="r")
    inverse = np.linalg.pinv(R)
    return 1 / np.maximum(np.linalg.eigvalsh(inverse.swapaxes(1, 2) @ noise @ inverse)[:, -1], 1e-100)


def _conditional_pvalues(score: Floats, misfit: Floats, strength: Floats, k: int) -> Floats:
    """The likelihood ratio's tail given the strength (Andrews, Moreira and Stock 2007)."""
    gap = score + misfit - strength
    root = np.hypot(gap, 2 * np.sqrt(score * strength))
    ratio = np.where(gap > 0, (gap + root) / 2, 2 * score * strength / (root + np.abs(gap) + 1e-100))
    ratio, strength = np.maximum(ratio, 1e-100)[:, None], strength[:, None]
    angles = (_NODES + 1) * math.pi / 4
    weights = _WEIGHTS * np.cos(angles) ** (k - 2)
    tails = special.chdtrc(k, ratio * (ratio + strength) / (ratio + strength * np.sin(angles) ** 2))
    return tails @ weights / weights.sum()


class InvertedTest:
    """The tests of every value of ``contrast @ coefficients``, for the endogenous coefficients.

    Values are ``centre + unit * tan(angle)``, which brings infinity within reach.
    """

    def __init__(self, form: ReducedForm, contrast: Floats, unit: float) -> None:
        self.form, self.contrast, self.unit = form, contrast, unit
        best = form.liml(np.eye(len(contrast) + 1)[None])[0, :, 0]
        self.centre = float(-contrast @ best[:-1] / best[-1])
        self._others = linalg.null_space(contrast[None])
        self.angles = np.linspace(-math.pi / 2, math.pi / 2, GRID + 1)
        self.values = self.centre + unit * np.tan(self.angles)
        bases = self._bases(self.angles)
        self.pvalues = form.pvalues(bases)
        errors = bases[..., 0] / bases[:, -1:, 0]
        self.residual_squares = np.sum((errors @ np.vstack([form.slopes, form.residual_root]).T) ** 2, axis=1)

    def _bases(self, angles: Floats) -> Floats:
        m, cosines, sines = len(self.contrast), np.cos(angles)[:, None], np.sin(angles)[:, None]
        step = self.contrast / (self.contrast @ self.contrast)
        at_centre, outward = np.append(-self.centre * step, 1), np.append(-self.unit * step, 0)
        bases = np.zeros((len(angles), m + 1, m + 1))
        bases[..., 0], bases[..., m] = (
            cosines * at_centre + sines * outward,
            cosines * outward - sines * at_centre,
        )
        if m > 1:
            bases[:, :m, 1:m] = self._others
            bases[..., :m] = self.form.liml(bases[..., :m])
        return bases

    def _pvalue_at(self, angle: float) -> float:
        return float(self.form.pvalues(self._bases(np.array([angle])))[0])

    def pvalue(self, value: float) -> float:
        return self._pvalue_at(math.atan((value - self.centre) / self.unit))

    def limits(self, level: float) -> tuple[float, float] | None:
        """The shortest interval that holds every value not rejected, or None if all are."""
        kept = np.flatnonzero(self.pvalues > 1 - level)
        if not kept.size:
            return None
        if kept[0] == 0 or kept[-1] == GRID:
            return -math.inf, math.inf
        lower, upper = (
            optimize.brentq(lambda angle: self._pvalue_at(angle) - (1 - level), *self.angles[at : at + 2])
            for at in (kept[0] - 1, kept[-1])
        )
        return self.centre + self.unit * math.tan(lower), self.centre + self.unit * math.tan(upper)


class Exogenous(NamedTuple):
    """An exogenous coefficient, whose estimate would be ``centres`` were each of a scan's values the truth.

    ``errors`` are its standard errors then. It is tested by the least, over the scan, of its own squared z
    plus the scan's, as a profile likelihood would be.
    """

    centres: Floats
    errors: Floats
    scan_pvalues: Floats

    def _distances(self) -> Floats:
        return special.chdtri(1, np.clip(self.scan_pvalues, SMALLEST_P, 1))

    def pvalue(self, value: float) -> float:
        # Between two points of the scan the centre can pass through the value, so more are interpolated.
        fine, coarse = np.linspace(0, GRID, 20 * GRID + 1), np.arange(GRID + 1)
        own = np.interp(fine, coarse, (self.centres - value) / self.errors)
        return float(special.chdtrc(1, np.min(own**2 + np.interp(fine, coarse, self._distances()))))

    def limits(self, level: float) -> tuple[float, float] | None:
        room = special.chdtri(1, 1 - level) - self._distances()
        kept = room > 0
        if not kept.any():
            return None
        if kept[0] or kept[-1]:
            return -math.inf, math.inf
        reach = self.errors[kept] * np.sqrt(room[kept])
        return float(np.min(self.centres[kept] - reach)), float(np.max(self.centres[kept] + reach))
