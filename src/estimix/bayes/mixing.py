"""R-hat and effective sample sizes (Vehtari et al. 2021), and the verdict that a posterior draws from them.

arviz-stats computes them. It is imported on first use, since it loads scipy.stats. Arrays here are
parameters x chains x draws, and the statistics expect parameters that are ``judgeable``.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from estimix.aliases import Floats

MAX_RHAT = 1.01
MIN_ESS_PER_CHAIN = 100
MIN_DRAWS = 12  # halves of fewer than six draws hold no pair of autocorrelations beyond the first
TAILS = (0.05, 0.95)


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
    with np.errstate(invalid="ignore", divide="ignore"):
        if draws.shape[1] > 1:
            return _arviz().rhat(draws, method="rank")
        # arviz-stats refuses a single chain, so it is given the halves, already ranked.
        halves = split(draws)
        distances = np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
        bulk, folded = (
            _arviz().rhat(_normal_scores(each), method="identity") for each in (halves, distances)
        )
    return np.fmax(bulk, folded)


def ess_bulk(draws: Floats) -> Floats:
    return _arviz().ess(draws, method="bulk")


def ess_tail(draws: Floats) -> Floats:
    return _arviz().ess(draws, method="tail", prob=TAILS)


def mcse_mean(draws: Floats) -> Floats:
    standard, unit = standardize(draws)
    return unit * _arviz().mcse(standard, method="mean")


def measure(draws: Floats) -> Mixing:
    """Every parameter's diagnostics. They are taken one at a time, so that no copy is large."""
    values = np.full((len(draws), len(Mixing._fields)), np.nan)
    for row in np.flatnonzero(judgeable(draws) & (draws.shape[2] >= MIN_DRAWS)):
        values[row] = [statistic(draws[row, None])[0] for statistic in (rhat, ess_bulk, ess_tail, mcse_mean)]
    return Mixing(*values.T)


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


def _arviz() -> Any:
    from arviz_stats.base import array_stats

    return array_stats


def _normal_scores(chains: Floats) -> Floats:
    """Blom's, of the pooled ranks."""
    ranks = _arviz().compute_ranks(chains.reshape(len(chains), -1))
    return special.ndtri((ranks - 3 / 8) / (ranks.shape[1] + 1 / 4)).reshape(chains.shape)
