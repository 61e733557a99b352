"""The test that a smooth term is zero.

A Wald test at the chosen smoothness rejects too often, since noise that bends a curve also makes it look
significant. This is the marginal likelihood ratio, whose null distribution allows for that choice
(Crainiceanu and Ruppert 2004), plus the Wald statistic of the term's straight line.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from estimix.aliases import Floats

DRAWS = 4_000
OWN_MODES, POOLS = 24, 16  # the strongest modes are simulated singly, and the rest in pools
GRID_STEP = 0.5  # in log lambda
FAINTEST = 1e-9  # of the strongest mode's information: the rows do not see a weaker one


class TermTest(NamedTuple):
    statistic: float
    pvalue: float


class Modes(NamedTuple):
    """A curve's independent parts. Each stands for ``copies`` alike, and the test may use ``most_edf``.

    ``strengths`` is their information for each unit of penalty, and ``signals`` their squared z.
    """

    strengths: Floats
    signals: Floats
    copies: int
    most_edf: float


def term_test(line: Floats, covariance: Floats, modes: Modes, spare: float) -> TermTest:
    """``line`` has this covariance, and ``spare`` is the residual degrees of freedom."""
    count, variances = len(line), covariance.diagonal()
    if not (np.isfinite(covariance).all() and np.isfinite(modes.signals).all() and (variances > 0).all()):
        return TermTest(math.nan, math.nan)
    statistic, chance, stretch = _likelihood_ratio(modes)
    if count:
        z, correlations = line / np.sqrt(variances), covariance / np.sqrt(np.outer(variances, variances))
        statistic += float(z @ np.linalg.lstsq(correlations, z)[0])
    # With probability `chance` the ratio is `stretch` times a chi-squared of 1 df, and otherwise 0.
    mean, squares = count + stretch, count + stretch**2
    if_bent = _tail(statistic / mean, mean**2 / squares, spare)
    if_straight = _tail(statistic / count, count, spare) if count else float(statistic == 0)
    return TermTest(statistic, chance * if_bent + (1 - chance) * if_straight)


def _tail(ratio: float, df: float, spare: float) -> float:
    return float(special.chdtrc(df, ratio * df) if spare > 1e9 else special.fdtrc(df, spare, ratio))


def _likelihood_ratio(modes: Modes) -> tuple[float, float, float]:
    """Twice the gain over a straight line, and its null distribution, matched on two moments."""
    order = np.argsort(-modes.strengths)
    order = order[modes.strengths[order] > FAINTEST * modes.strengths[order[0]]]
    if not len(order):
        return 0.0, 0.0, 1.0
    edges = np.arange(min(len(order), OWN_MODES))
    if len(order) > OWN_MODES:
        edges = np.union1d(edges, np.geomspace(OWN_MODES, len(order), POOLS + 1)[:-1].astype(np.intp))
    sizes = np.diff(edges, append=len(order))
    strengths = np.add.reduceat(modes.strengths[order], edges) / sizes / modes.strengths[order[0]]
    signals, sizes = modes.copies * np.add.reduceat(modes.signals[order], edges), modes.copies * sizes
    top = math.log(30 * math.sqrt(strengths**2 @ sizes))
    odds = strengths / np.exp(np.arange(top, math.log(strengths[-1] / 1e6), -GRID_STEP))[:, None]
    odds = odds[odds / (1 + odds) @ sizes <= modes.copies * modes.most_edf]
    shares, costs = odds / (1 + odds), np.log1p(odds) @ sizes
    null = (shares @ _squares(tuple(sizes.tolist())) - costs[:, None]).max(axis=0).clip(0)
    stretch = float(null @ null / (3 * null.sum()))
    return max(float((shares @ signals - costs).max()), 0.0), min(float(null.mean()) / stretch, 1.0), stretch


@lru_cache(maxsize=8)
def _squares(df: tuple[int, ...]) -> Floats:
    """Chi-squared draws, the same on every call. Each row holds its distribution's quantiles, shuffled."""
    places, rng = (np.arange(DRAWS) + 0.5) / DRAWS, np.random.default_rng(0)
    quantiles = {each: _quantiles(each, places) for each in set(df)}
    return np.array([rng.permutation(quantiles[each]) for each in df])


def _quantiles(df: int, places: Floats) -> Floats:
    if df == 1:
        return special.ndtri(places / 2) ** 2
    return (
        df * (1 - 2 / (9 * df) + special.ndtri(places) * math.sqrt(2 / (9 * df))).clip(0) ** 3
    )  # Wilson and Hilferty
