"""R-hat and effective sample sizes (Vehtari et al. 2021), and the verdict that a posterior draws from them.

Every checked posterior pays for them, so they share their ranks and take many parameters at once. Arrays here
are parameters x chains x draws, and the statistics expect parameters that are ``judgeable``.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from estimix.aliases import Floats

MAX_RHAT = 1.01
# Among thousands of coefficients that have all mixed well, chance alone puts some R-hat over 1.01.
MANY_COEFFICIENTS, MAX_RHAT_OF_MANY = 1000, 1.05
MIN_ESS_PER_CHAIN = 100
MIN_DRAWS = 12  # halves of fewer than six draws hold no pair of autocorrelations beyond the first
TAILS = (0.05, 0.95)
MEASURED_VALUES = 1 << 15  # in a batch of parameters, whose copies then stay in cache


class Mixing(NamedTuple):
    """One value for each parameter. NaN where the draws are too few, constant or not finite."""

    rhat: Floats
    ess_bulk: Floats
    ess_tail: Floats
    mcse_mean: Floats


def split(draws: np.ndarray) -> np.ndarray:
    """Each chain's halves as two chains. An odd chain loses its middle draw."""
    half = draws.shape[-1] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=-2)


def judgeable(draws: Floats) -> np.ndarray:
    """Which parameters have finite draws that are not all equal."""
    low, high = draws.min(axis=(1, 2)), draws.max(axis=(1, 2))
    return np.isfinite(low) & np.isfinite(high) & (low < high)


def stuck_chains(draws: Floats) -> np.ndarray:
    """Which chains never move, as parameters x chains."""
    return draws.min(axis=2) == draws.max(axis=2)


def standardize(draws: Floats) -> tuple[Floats, Floats]:
    """Draws centred and scaled into [-1, 1], so that no square overflows, and each parameter's unit."""
    centred = draws - draws.mean(axis=(1, 2), keepdims=True)
    unit = np.maximum(centred.max(axis=(1, 2)), -centred.min(axis=(1, 2)))
    centred /= np.where(unit > 0, unit, 1.0)[:, None, None]
    return centred, unit


def rhat(draws: Floats) -> Floats:
    """The larger of the split R-hats of the ranks, and of the ranks of the distances from the median."""
    halves = split(draws)
    return _rank_rhat(halves, _normal_scores(halves))


def ess_bulk(draws: Floats) -> Floats:
    return _effective_size(_normal_scores(split(draws)))


def ess_tail(draws: Floats) -> Floats:
    """The smaller of those of the events that a draw is at most its 5%, and its 95%, quantile."""
    ordered = np.sort(draws.reshape(len(draws), -1))
    limits = (ordered[:, int(tail * (ordered.shape[1] - 1)), None, None] for tail in TAILS)
    return np.minimum(*(_effective_size(split(draws <= limit).astype(float)) for limit in limits))


def mcse_mean(draws: Floats) -> Floats:
    standard, unit = standardize(draws)
    return unit * standard.std(axis=(1, 2), ddof=1) / np.sqrt(_effective_size(split(standard)))


def measure(draws: Floats) -> Mixing:
    """Every parameter's diagnostics. They are taken in batches, so that no copy is large."""
    values = np.full((len(Mixing._fields), len(draws)), np.nan)
    rows = np.flatnonzero(judgeable(draws) & (draws.shape[2] >= MIN_DRAWS))
    step = max(1, MEASURED_VALUES // draws[0].size)
    for first in range(0, len(rows), step):
        some = rows[first : first + step]
        batch = draws[some] if step > 1 else draws[some[0], None]
        scores = _normal_scores(halves := split(batch))
        values[:2, some] = _rank_rhat(halves, scores), _effective_size(scores)
        del halves, scores
        values[2:, some] = ess_tail(batch), mcse_mean(batch)
    return Mixing(*values)


def problems(draws: Floats, names: Sequence[str], mixing: Mixing, hidden: int = 0) -> list[str]:
    """Why the draws cannot be trusted, with advice. Empty if they can. The last ``hidden`` are smooths'."""
    _, chains, length = draws.shape
    if length < MIN_DRAWS:
        return [f"Chains of {length} draws are too short to judge. Use draws=1000 or more."]
    for name, values in zip(names, draws, strict=True):
        if not np.isfinite(values).all():
            return [f"Some draws of {name!r} are not finite. Check that the posterior is proper."]
    for row, chain in np.argwhere(stuck_chains(draws))[:1]:
        return [
            f"Chain {chain} is stuck: its draws of {names[row]!r} never change. "
            "Try another start, and check that the parameter's spread is not lost in rounding."
        ]
    found = []
    limits = np.full(len(names), MAX_RHAT)
    if hidden > MANY_COEFFICIENTS:
        limits[-hidden:] = MAX_RHAT_OF_MANY
    worst = int(np.argmax(mixing.rhat - limits))
    if not mixing.rhat[worst] <= limits[worst]:
        who = "The chains disagree" if chains > 1 else "The chain's halves disagree"
        found.append(
            f"{who}: R-hat is {mixing.rhat[worst]:.3f} for {names[worst]!r}, above {limits[worst]:g}. "
            "Raise warmup and draws, and look at plot_trace() for drift or separate modes."
        )
    sizes = np.fmin(mixing.ess_bulk, mixing.ess_tail)
    worst, needed = int(np.argmin(sizes)), MIN_ESS_PER_CHAIN * chains
    if not sizes[worst] >= needed:
        found.append(
            f"The effective sample size of {names[worst]!r} is {sizes[worst]:.0f}, below the {needed:,} "
            f"needed ({MIN_ESS_PER_CHAIN} a chain). Raise draws or thin."
        )
    return found


def _normal_scores(chains: Floats) -> Floats:
    """Blom's, of the pooled ranks. Ties, which every rejected move makes, share their mean rank."""
    pooled = chains.reshape(len(chains), -1)
    count, scores = pooled.shape[1], np.empty(pooled.shape)
    for values, out in zip(pooled, scores, strict=True):
        order = values.argsort()
        ordered = values[order]
        edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
        ranks = (edges[:-1] + edges[1:] + 1) / 2
        out[order] = special.ndtri((ranks - 3 / 8) / (count + 1 / 4)).repeat(np.diff(edges))
    return scores.reshape(chains.shape)


def _rank_rhat(halves: Floats, scores: Floats) -> Floats:
    """``scores`` are the halves' own normal scores."""
    ordered = np.sort(halves.reshape(len(halves), -1))
    middle = ordered.shape[1] // 2  # of an even number
    distances = np.abs(halves - ((ordered[:, middle - 1] + ordered[:, middle]) / 2)[:, None, None])
    return np.fmax(_plain_rhat(scores), _plain_rhat(_normal_scores(distances)))


def _plain_rhat(chains: Floats) -> Floats:
    within, between = chains.var(axis=2, ddof=1).mean(axis=1), chains.mean(axis=2).var(axis=1, ddof=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.sqrt(1 - 1 / chains.shape[2] + between / within)


def _effective_size(chains: Floats) -> Floats:
    """From Geyer's initial monotone sequence of autocorrelations. A constant series counts in full."""
    size, length, means = chains[0].size, chains.shape[2], chains.mean(axis=2)
    covariances = _mean_autocovariances(chains - means[..., None])
    variances = covariances[:, :1] + means.var(axis=1, ddof=1, keepdims=True)
    within = covariances[:, :1] * length / (length - 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        correlations = 1 - (within - covariances[:, : (length - 1) // 2 * 2]) / variances
    correlations[:, 0] = 1
    pairs = correlations[:, ::2] + correlations[:, 1::2]
    is_last = ~(pairs > 0)
    is_last[:, -1] = True
    times = np.ones(len(chains))
    for row in np.flatnonzero(variances[:, 0] > 0):
        last = is_last[row].argmax()
        # The first lag left out still counts, which steadies the estimate for antithetic chains.
        rest = correlations[row, 2 * last] if pairs[row, last] >= 0 else max(correlations[row, 2 * last], 0)
        time = 2 * np.minimum.accumulate(pairs[row, :last]).sum() - 1 + rest
        times[row] = max(time, 1 / math.log10(size))
    return size / times


def _mean_autocovariances(centred: Floats) -> Floats:
    """Parameters x lags, averaged over the chains."""
    length = centred.shape[2]
    unit = 1 << max(0, length.bit_length() - 2)
    padded = -(-2 * length // unit) * unit  # a power of 2, times a small number
    spectra = np.fft.rfft(centred, padded)
    powers = (spectra.real**2 + spectra.imag**2).mean(axis=1)
    return np.fft.irfft(powers, padded)[:, :length] / length
