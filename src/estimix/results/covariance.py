"""Sandwich covariances, from a matrix with one row of scores for each observation.

A meat is a sum over rows, not a mean, so the covariance of an estimate is ``sandwich(bread, meat)`` with
``bread`` the inverse of the summed Hessian.
"""

import math
from typing import Any

import numpy as np
from scipy import linalg

from estimix import memory
from estimix._core.linalg.least_squares import symmetrise
from estimix.aliases import Floats, Ints
from estimix.design.algebra import invert_upper
from estimix.inputs.arguments import check_choice
from estimix.results.clusters import UnitRows, cluster_meat
from estimix.results.leverage import (
    SUSPECT_PENALISED_VARIANCE,
    SUSPECT_VARIANCE,
    borrow_variance,
    is_nearly_singular,
)
from estimix.results.multiway import multiway_meat

LIKELIHOOD_KINDS = ("hessian", "opg", "sandwich", "cluster")
SERIAL_KINDS = ("HAC", "newey-west")
MAX_REPEATED_CELLS = 500_000_000
COLLINEAR = 1e-10  # an eigenvalue of a correlation matrix that leaves its inverse no digits to trust
SMALLEST_KERNEL_WEIGHT = 1e-7  # R's cut-off for the tail of the quadratic-spectral kernel
MOST_DIRECT_LAGS = 6  # beyond this, one FFT is cheaper than a matrix product for each lag


def covariance_kind(cov: Any, weighted: bool, clustered: bool) -> str:
    """The entry of LIKELIHOOD_KINDS that the user's options ask for."""
    if cov is None:
        return "cluster" if clustered else "sandwich" if weighted else "hessian"
    kind = check_choice("cov", cov, (*LIKELIHOOD_KINDS, "robust")).replace("robust", "sandwich")
    if clustered and kind != "cluster":
        raise ValueError(f'cluster= implies cov="cluster", but cov is {cov!r}.')
    if kind == "cluster" and not clustered:
        raise ValueError('cov="cluster" needs cluster=, a column name or a vector of labels.')
    return kind


def meat(
    scores: Floats, kind: str, cluster: Ints | None = None, *, freq_weights: Floats | None = None
) -> Floats:
    """The estimated variance of the column sums of ``scores``.

    Parameters
    ----------
    scores : n x p array
        Already multiplied by any relative weights, but not by ``freq_weights``.
    kind : {"robust", "cluster"}
        "cluster" includes the factor G / (G - 1) for G clusters. See `serial_meat` for time series.
    cluster : n integer codes
    freq_weights : n counts
        The result is that of repeating the rows.
    """
    if kind == "cluster":
        if cluster is None:
            raise ValueError('cov="cluster" needs cluster=, a column name or a vector of labels.')
        return cluster_meat(scores, cluster, freq_weights)
    if freq_weights is not None:
        scores = scores * np.sqrt(freq_weights)[:, None]
    return scores.T @ scores


def sandwich(bread: Floats, middle: Floats) -> Floats:
    """``bread @ middle @ bread.T``, exactly symmetric, and with no variance rounded below zero."""
    product = bread.dot(middle).dot(bread.T)
    symmetrise(product)
    return product


def likelihood_covariance(
    kind: str,
    information: Floats | None,
    scores: UnitRows,
    weights: Floats | None,
    contrasts: Floats,
    penalty: Floats | None = None,
) -> tuple[Floats | None, np.ndarray]:
    """The covariance, or None if there is none, and the rows of ``contrasts`` that borrow variance.

    Parameters
    ----------
    kind : one of LIKELIHOOD_KINDS
    information
        Minus the Hessian of the objective. "opg" does without.
    scores
        The gradient of one observation's log-likelihood, unweighted.
    weights
        Relative weights of mean 1.
    contrasts
        The derivatives of each reported parameter.
    penalty
        A penalty's curvature, which counts as data. Where it alone holds a parameter the scores do not vary,
        and the sandwich would otherwise call that parameter known exactly.
    """
    is_borrowed = np.zeros(len(contrasts), dtype=bool)
    roots = None if weights is None else np.sqrt(weights)
    if kind == "opg":  # as an estimate of the information, it takes every weight as a count
        information = scores.scaled(roots).gram() + (0 if penalty is None else penalty)
    root = inverse_root(information, COLLINEAR if kind == "opg" and penalty is None else 0)
    if root is None:
        return None, is_borrowed
    middle = np.eye(len(root))
    if kind in ("sandwich", "cluster"):
        scores = scores.times(root)
        crossed = None
        if scores.ways is not None:
            tolerance = SUSPECT_PENALISED_VARIANCE
            crossed = multiway_meat(scores.scaled(weights), tolerance)
            middle = crossed.middle
        elif scores.cluster is None:
            middle, tolerance = scores.scaled(weights).gram(), SUSPECT_VARIANCE
        else:
            sums = scores.scaled(weights).cluster_sums()
            middle, tolerance = meat(sums, "cluster", np.arange(len(sums))), SUSPECT_PENALISED_VARIANCE
        if not np.isfinite(middle).all():
            return None, is_borrowed
        is_suspect = crossed.is_suspect if crossed else is_nearly_singular(middle, 1.0, tolerance)
        curvature = 0 if penalty is None else root.T @ penalty @ root
        middle = middle + curvature
        if is_suspect:
            middle, is_borrowed = borrow_variance(
                middle, scores.scaled(roots), contrasts @ root, None, weights
            )
        if crossed:
            is_borrowed = crossed.is_changed(middle - curvature, contrasts @ root)
    return sandwich(root, middle), is_borrowed


def inverse_root(matrix: Floats | None, least: float) -> Floats | None:
    """A with A A' the inverse; None unless the eigenvalues of the matrix's correlations exceed ``least``."""
    if matrix is None or not np.isfinite(matrix).all():
        return None
    factor, failed = linalg.lapack.dpotrf(matrix)
    if failed or (least and linalg.svdvals(factor / np.sqrt(matrix.diagonal()))[-1] ** 2 <= least):
        return None
    return invert_upper(factor)


def serial_meat(
    scores: Floats,
    kind: str,
    *,
    width: float | None = None,
    prewhite: bool = True,
    basis: Floats | None = None,
    freq_weights: Floats | None = None,
) -> tuple[Floats, float]:
    """The variance of the column sums of autocorrelated ``scores``, and the kernel's width.

    Parameters
    ----------
    scores : n x p array
        In time order.
    kind : {"HAC", "newey-west"}
        The quadratic-spectral kernel with Andrews' (1991) bandwidth, or the Bartlett kernel with
        Newey and West's (1994) number of lags.
    width : float, optional
        The bandwidth or the number of lags; by default it is chosen from the data.
    prewhite : bool
        Filter by a first-order vector autoregression, and undo the filter afterwards.
    basis : p x r array, optional
        The width is chosen from the columns of ``scores @ basis``. Nothing else depends on the
        coordinates, so a caller can pass well-conditioned scores and still get the user's width.
    freq_weights : n counts
        Each row is repeated in place.
    """
    if freq_weights is not None:
        scores = _repeat_rows(scores, freq_weights)
    n, p = scores.shape
    needed = p + 3 if prewhite else 3
    if n < needed:
        raise ValueError(f"cov={kind!r} needs at least {needed} rows here, and there are {n}.")
    series, recolour = _prewhiten(scores) if prewhite else (scores, np.eye(p))
    if width is None:
        basis = np.eye(p) if basis is None else basis / np.abs(basis).max()
        width = _andrews_bandwidth(series, basis) if kind == "HAC" else _newey_west_lags(series, basis, n)
    total = _weighted_autocovariances(series, _kernel(kind, width, len(series) - 1))
    return recolour @ total @ recolour.T, width


def serial_meat_slopes(
    scores: Floats, a: Floats, kind: str, width: float, prewhite: bool, freq_weights: Floats | None
) -> Floats:
    """Half the derivative of ``a @ serial_meat(scores) @ a`` in each score, for each repeat of its row."""
    if freq_weights is not None:
        slopes = serial_meat_slopes(
            _repeat_rows(scores, freq_weights, vectors=48), a, kind, width, prewhite, None
        )
        starts = (np.cumsum(freq_weights) - freq_weights).astype(np.intp)
        return np.add.reduceat(slopes, starts) / freq_weights[:, None]
    if not prewhite:
        return np.outer(_smooth(scores @ a, kind, width), a)
    # The form is v'Kv, for v = changes @ m + past @ a with m such that v is orthogonal to the past.
    past, changes = scores[:-1], np.diff(scores, axis=0)
    cross = past.T @ changes
    m = -np.linalg.solve(cross, past @ a @ past)
    v = changes @ m + past @ a
    smoothed = _smooth(v, kind, width)
    multipliers = np.linalg.solve(cross.T, smoothed @ changes)  # of that orthogonality
    rest = smoothed - past @ multipliers
    by_row = np.array([np.append(0, rest), np.append(rest, 0), np.append(v, 0)])
    return by_row.T @ np.array([m, a - m, -multipliers])


def _smooth(values: Floats, kind: str, width: float) -> Floats:
    """The product with the matrix of kernel weights."""
    weights = _kernel(kind, width, len(values) - 1)
    return linalg.matmul_toeplitz(np.pad(np.append(1, weights), (0, len(values) - 1 - len(weights))), values)


def _kernel(kind: str, width: float, most: int) -> Floats:
    return (_quadratic_spectral if kind == "HAC" else _bartlett)(width, most)


def _repeat_rows(scores: Floats, counts: Floats, vectors: int = 14) -> Floats:
    cells = counts.sum() * scores.shape[1]
    if cells > MAX_REPEATED_CELLS:
        raise ValueError(
            f"freq_weights stand for {cells:,.0f} scores in time order, past the limit of "
            f"{MAX_REPEATED_CELLS:,} for autocorrelation-robust errors."
        )
    # The repeats, their residuals, and a transform of up to twice the length; then the kernel's ``vectors``.
    memory.require(
        int(7 * cells + vectors * counts.sum()),
        f"Autocorrelation-robust errors for the {counts.sum():,.0f} observations in freq_weights",
        "Use weights= if the rows are averages, or cluster= by period.",
    )
    return np.repeat(scores.T, counts.astype(np.intp), axis=1).T


def _prewhiten(scores: Floats) -> tuple[Floats, Floats]:
    """The residuals of u[t] = A u[t-1] + e[t], and the inverse of I - A."""
    past, present = scores[:-1], scores[1:]
    gram = past.T @ past
    size = np.sqrt(gram.diagonal())
    size[size == 0] = 1
    scale = np.outer(size, size)
    # A minimum-norm solution, because a row of leverage one leaves a direction with no scores.
    slopes = np.linalg.lstsq(gram / scale, past.T @ present / scale, rcond=1e-13)[0].T
    left, singular, right = np.linalg.svd(np.eye(len(size)) - slopes)
    if singular[-1] < 1e-10:
        raise ValueError("The scores have a unit root and cannot be prewhitened. Pass prewhite=False.")
    units = size[:, None] / size
    residuals = (slopes * units) @ past.T
    np.subtract(present.T, residuals, out=residuals)
    return residuals.T, (right.T / singular) @ left.T * units


def _andrews_bandwidth(series: Floats, basis: Floats) -> float:
    """Andrews' plug-in bandwidth, from an AR(1) with intercept for each column of series @ basis."""
    past, present = series[:-1], series[1:]
    pairs = len(past)
    first, last = series[0] @ basis, series[-1] @ basis
    total = series.sum(axis=0) @ basis
    squares = (series.T @ series @ basis * basis).sum(axis=0)
    products = (past.T @ present @ basis * basis).sum(axis=0)
    past_spread = squares - last**2 - (total - last) ** 2 / pairs
    present_spread = squares - first**2 - (total - first) ** 2 / pairs
    joint_spread = products - (total - last) * (total - first) / pairs
    slope = np.divide(joint_spread, past_spread, out=np.zeros_like(total), where=past_spread > 0)
    noise = present_spread - slope * joint_spread
    usable = (noise > 0) & (slope != 1)
    if not usable.any():
        return 0.0
    slope, noise = slope[usable], noise[usable] / noise.max()
    importance = noise**2 / (1 - slope) ** 4
    curvature = importance @ (4 * slope**2 / (1 - slope) ** 4) / importance.sum()
    return 1.3221 * float(len(series) * curvature) ** 0.2


def _newey_west_lags(series: Floats, basis: Floats, n: int) -> int:
    """Newey and West's number of lags. ``n`` counts the rows before any prewhitening."""
    pooled = series @ basis.sum(axis=1)
    pilot = min(int((3 if len(series) < n else 4) * (n / 100) ** (2 / 9)), len(pooled) - 1)
    products = np.array([pooled[lag:] @ pooled[:-lag] for lag in range(1, pilot + 1)])
    spectrum = pooled @ pooled + 2 * products.sum()
    if spectrum == 0:
        return 0
    ratio = 2 * (np.arange(1, pilot + 1) @ products) / spectrum
    return int(1.1447 * (n * ratio**2) ** (1 / 3))


def _quadratic_spectral(bandwidth: float, most: int) -> Floats:
    """Kernel weights for lags 1, 2, ..., up to the last that matters."""
    # |weight| <= 3 (1 + 1/x) / x^2, so nothing past this x reaches the cut-off.
    reach = math.sqrt(3 / SMALLEST_KERNEL_WEIGHT) + 1
    step = 6 * math.pi / 5
    x = np.arange(1, int(min(most, reach * bandwidth / step)) + 1) * step / bandwidth
    # The closed form cancels near zero, where the series is exact to rounding.
    near = 1 - x**2 / 10 + x**4 / 280
    weights = np.where(x < 1e-2, near, 3 * (np.sin(x) / x - np.cos(x)) / np.maximum(x, 1e-2) ** 2)
    kept = np.flatnonzero(np.abs(weights) > SMALLEST_KERNEL_WEIGHT)
    return weights[: kept.max(initial=-1) + 1]


def _bartlett(lags: float, most: int) -> Floats:
    return 1 - np.arange(1, min(lags, most) + 1) / (lags + 1)


def _weighted_autocovariances(series: Floats, weights: Floats) -> Floats:
    """Gamma[0] + sum of weights[j - 1] (Gamma[j] + Gamma[j]'), in O(n log n) for any number of lags."""
    lags = len(weights)
    if lags <= MOST_DIRECT_LAGS:
        half = series.T @ series / 2
        for lag, weight in enumerate(weights, start=1):
            half += weight * (series[lag:].T @ series[:-lag])
        return half + half.T

    from scipy import fft  # slow to import, and only this branch needs it

    # By Parseval's identity the sum is the cross-periodogram weighted by the kernel's transform.
    # Padding by the number of lags keeps the ends of the series from wrapping round.
    length = 2 * fft.next_fast_len((len(series) + lags + 1) // 2, real=True)
    window = 2 * fft.rfft(np.concatenate(([0.5], weights)), length).real
    window[1:-1] *= 2  # each inner frequency stands for its mirror image too
    parts = np.ascontiguousarray(fft.rfft(series.T, length)).view(np.float64)
    window = np.repeat(window / length, 2)
    total = np.zeros((series.shape[1],) * 2)
    for start in range(0, len(window), 4096):
        block = parts[:, start : start + 4096]
        total += (block * window[start : start + 4096]) @ block.T
    return (total + total.T) / 2
