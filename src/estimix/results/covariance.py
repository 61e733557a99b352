"""The middle of a sandwich covariance, from a matrix with one row of scores for each observation.

Every function returns a sum over rows, not a mean, so the covariance of an estimate is
``bread @ meat @ bread.T`` with ``bread`` the inverse of the summed Hessian.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg

from estimix.aliases import Floats, Ints
from estimix.design.table import listed
from estimix.inputs.arguments import check_choice

LIKELIHOOD_KINDS = ("hessian", "opg", "sandwich", "cluster")
SERIAL_KINDS = ("HAC", "newey-west")
MAX_REPEATED_CELLS = 500_000_000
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
        groups = count_clusters(cluster, freq_weights)
        sums = cluster_sums(scores, cluster, freq_weights)
        return sums.T @ sums * (groups / (groups - 1))
    if freq_weights is not None:
        scores = scores * np.sqrt(freq_weights)[:, None]
    return scores.T @ scores


def zero_by_construction(names: Sequence[str], is_zero: np.ndarray) -> str:
    """A caution about the parameters whose robust errors vanish, or '' if there are none."""
    if not is_zero.any():
        return ""
    blamed = listed(np.array(names)[is_zero].tolist())
    return (
        f"The errors of {blamed} are zero by construction and mean nothing: "
        "the model fits exactly the sums of the clusters, or the rows, that they depend on."
    )


def count_clusters(cluster: Ints, freq_weights: Floats | None = None) -> int:
    """The number of clusters that hold a row. One alone is an error."""
    groups = int(np.count_nonzero(np.bincount(cluster, freq_weights)))
    if groups < 2:
        raise ValueError("cluster has only one value, and cluster-robust errors need at least two clusters.")
    return groups


def cluster_sums(scores: Floats, cluster: Ints, freq_weights: Floats | None = None) -> Floats:
    """The rows of ``scores`` added up within each cluster."""
    columns = scores.T if freq_weights is None else (column * freq_weights for column in scores.T)
    return np.array([np.bincount(cluster, column) for column in columns], dtype=np.float64).T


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
        slopes = serial_meat_slopes(_repeat_rows(scores, freq_weights), a, kind, width, prewhite, None)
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


def _repeat_rows(scores: Floats, counts: Floats) -> Floats:
    cells = counts.sum() * scores.shape[1]
    if cells > MAX_REPEATED_CELLS:
        raise ValueError(
            f"freq_weights stand for {cells:,.0f} scores in time order, past the limit of "
            f"{MAX_REPEATED_CELLS:,} for autocorrelation-robust errors."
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
