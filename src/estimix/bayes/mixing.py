"""R-hat and effective sample sizes (Vehtari et al. 2021), and the verdict that a posterior draws from them.

Every sampler's default call needs these, so they work on all parameters at once, and do without arviz-stats,
whose import alone takes far longer than a fit. Arrays here are parameters x chains x draws.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft, special

from estimix.aliases import Floats

MAX_RHAT = 1.01
MIN_ESS_PER_CHAIN = 100
MIN_DRAWS = 12  # halves of fewer than six draws hold no pair of autocorrelations beyond the first
TAILS = (0.05, 0.95)
BATCH_VALUES = 1 << 15  # parameters are taken in batches that stay in cache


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
    unit = np.abs(centred).max(axis=(1, 2))
    return centred / np.where(unit > 0, unit, 1.0)[:, None, None], unit


def rhat(draws: Floats) -> Floats:
    """The larger of the split R-hats of the ranks, and of the ranks of the distances from the median."""
    table = _score_table(draws)
    median = np.median(draws, axis=(1, 2), keepdims=True)
    return _rank_rhat(_normal_scores(split(draws), table), draws, median, table)


def effective_size(chains: np.ndarray) -> Floats:
    """The effective sample size for the mean, by Geyer's initial monotone sequence."""
    _, count, length = chains.shape
    means = chains.mean(axis=2, keepdims=True)
    padded = fft.next_fast_len(2 * length, real=True)
    power = np.zeros((len(chains), padded // 2 + 1))
    step = max(1, BATCH_VALUES // length)
    for first in range(0, count, step):
        spectrum = fft.rfft(chains[:, first : first + step] - means[:, first : first + step], padded)
        power += (spectrum.real**2 + spectrum.imag**2).sum(axis=1)
    covariances = fft.irfft(power, padded)[:, :length] / (count * length)
    within = covariances[:, :1] * length / (length - 1)
    total = covariances[:, :1] + means.var(axis=1, ddof=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        rho = 1 - (within - covariances) / total
    rho[:, 0] = 1
    last = (length - 4) // 2
    even = rho[:, : 2 * last + 1 : 2]
    pairs = even + rho[:, 1 : 2 * last + 2 : 2]
    ended = ~(pairs > 0)
    ended[:, last] = True
    end = ended.argmax(axis=1)[:, None]
    summed = np.minimum.accumulate(pairs, axis=1).sum(axis=1, where=np.arange(last + 1) < end)
    end_even, end_pair = (np.take_along_axis(values, end, axis=1)[:, 0] for values in (even, pairs))
    time = 2 * summed - 1 + np.where((end_even > 0) | (end_pair >= 0), end_even, 0)
    size = count * length
    return np.where(total[:, 0] > 0, size / np.maximum(time, 1 / math.log10(size)), np.nan)


def measure(draws: Floats) -> Mixing:
    """Every parameter's diagnostics."""
    values = np.full((len(Mixing._fields), len(draws)), np.nan)
    if draws.shape[2] >= MIN_DRAWS:
        table = _score_table(draws)
        rows = np.flatnonzero(judgeable(draws))
        step = max(1, BATCH_VALUES // draws[0].size)
        for first in range(0, len(rows), step):
            batch = rows[first : first + step]
            values[:, batch] = _measure_batch(draws[batch], table)
    return Mixing(*values)


def problems(draws: Floats, names: Sequence[str], mixing: Mixing) -> list[str]:
    """Why the draws cannot be trusted, with advice. Empty if they can."""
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
    worst = int(np.argmax(mixing.rhat))
    if not mixing.rhat[worst] <= MAX_RHAT:
        who = "The chains disagree" if chains > 1 else "The chain's halves disagree"
        found.append(
            f"{who}: R-hat is {mixing.rhat[worst]:.3f} for {names[worst]!r}, above {MAX_RHAT}. "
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


def _measure_batch(draws: Floats, table: Floats) -> Mixing:
    low, median, high = quantiles(draws, (TAILS[0], 0.5, TAILS[1]))
    tails = [effective_size(split(draws <= limit)) for limit in (low, high)]
    error = _mean_error(draws)
    scores = _normal_scores(split(draws), table)
    return Mixing(_rank_rhat(scores, draws, median, table), effective_size(scores), np.minimum(*tails), error)


def _mean_error(draws: Floats) -> Floats:
    standard, unit = standardize(draws)
    return unit * standard.std(axis=(1, 2), ddof=1) / np.sqrt(effective_size(split(standard)))


def quantiles(draws: Floats, probabilities: Sequence[float]) -> Floats:
    """Of the pooled chains, as probabilities x parameters x 1 x 1."""
    # NumPy sorts several times faster than it selects, and selecting from sorted values is quick.
    ordered = np.sort(draws.reshape(len(draws), -1))
    return np.quantile(ordered, probabilities, axis=1, overwrite_input=True)[..., None, None]


def _rank_rhat(scores: Floats, draws: Floats, median: Floats, table: Floats) -> Floats:
    folded = _normal_scores(split(np.abs(draws - median)), table)
    # Two values equally far from their median leave no distances to compare, hence fmax.
    return np.fmax(_plain_rhat(scores), _plain_rhat(folded))


def _plain_rhat(chains: Floats) -> Floats:
    length = chains.shape[2]
    between = chains.mean(axis=2).var(axis=1, ddof=1)
    within = chains.var(axis=2, ddof=1).mean(axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.sqrt(between / within + (length - 1) / length)


def _score_table(draws: Floats) -> Floats:
    """Blom's normal scores of the ranks 1, 1.5, 2... of the split draws. Ties give the half ranks."""
    size = 2 * draws.shape[1] * (draws.shape[2] // 2)
    lower = special.ndtri((np.arange(size) / 2 + 5 / 8) / (size + 1 / 4))
    return np.concatenate([lower, -lower[-2::-1]])


def _normal_scores(chains: Floats, table: Floats) -> Floats:
    scores = np.empty((len(chains), chains[0].size))
    for values, out in zip(chains.reshape(scores.shape), scores, strict=True):
        order = values.argsort()
        ordered = values[order]
        rises = ordered[1:] != ordered[:-1]
        if rises.all():
            out[order] = table[::2]
        else:
            edges = np.flatnonzero(np.concatenate([[True], rises, [True]]))
            out[order] = np.repeat(table[edges[:-1] + edges[1:] - 1], np.diff(edges))
    return scores.reshape(chains.shape)
