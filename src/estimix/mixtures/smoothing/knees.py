"""Gives a curve a penalty with a knee, where its marginal likelihood is clearly higher.

The penalty on curvature expects a curve's broadest bends to be its largest, and each finer mode to be far
smaller. So it can take plain ripples, or a narrow peak, for noise.
"""

import math

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.mixtures.inference.covariance import row_scores
from estimix.mixtures.smoothing.marginal import STRAIGHT, Scan
from estimix.mixtures.smoothing.proposals import EDF_GROWTH, EVIDENCE
from estimix.mixtures.smoothing.selection import Choice

HANDICAP = 1.5  # a knee's, in log marginal likelihood
# Unless it gains so much in edf, and in log-likelihood less edf, the usual curve has missed nothing.
LEAST_EDF = LEAST_AKAIKE = 2.0
OWN_DISPERSION = 0.5  # what the missed detail itself may add to the scores' dispersion


def proposed_knees(choice: Choice, spare_rows: float) -> tuple[Ints, Floats]:
    """For each penalty, which of its `Penalties.shapes` to use, and its log lambda."""
    knees, logs = np.zeros(len(choice.logs), np.intp), choice.logs.copy()
    for block in choice.penalties.blocks:
        if len(scans := choice.scans[at := block.penalties.start]) < 2:
            continue
        present, is_location = math.exp(logs[at]), block.part.name == "location"
        edf = scans[0].edf(present)
        most = math.inf if is_location and choice.penalties.layout.k == 1 else edf + max(edf, EDF_GROWTH)
        limits = present, most, spare_rows if is_location else math.inf
        knee, place = _best(scans, *limits)
        if knee:
            move = scans[knee].estimate(math.exp(place)) - scans[0].estimate(present)
            dispersion = max(_dispersion(choice, scans[0].free, move) - OWN_DISPERSION, 1)
            if _best([scan.deflated(dispersion) for scan in scans], *limits)[0]:
                knees[at], logs[at] = knee, place
    return knees, logs


def passed_over(choice: Choice) -> float:
    """What turns the chosen penalties' log marginal likelihood into that of the best, less its handicap.

    A knee is taken only if it changes the curve, so two like fits can fall either side of that rule.
    """
    total = 0.0
    for block in choice.penalties.blocks if choice.marginal is not None else ():
        if len(scans := choice.scans[at := block.penalties.start]) < 2:
            continue
        own = scans[choice.knees[at]]
        chosen = float(np.interp(choice.logs[at], np.log(own.factors), own.gains))
        most = own.edf(math.exp(choice.logs[at])) + EDF_GROWTH  # a rougher curve was refused on its merits
        gains = [chosen if scan is own else scan.peak(most, 0)[1] for scan in scans]
        total += max(gains[0], max(gains[1:]) - HANDICAP) - chosen
    return total


def _best(scans: list[Scan], present: float, most_edf: float, spare_rows: float) -> tuple[int, float]:
    explained = float(scans[0].explained(present))
    place, gain = scans[0].peak(most_edf, explained, spare_rows)
    usual = math.exp(place if gain > EVIDENCE else STRAIGHT)
    least_edf, least_akaike = scans[0].edf(usual) + LEAST_EDF, scans[0].akaike(usual) + LEAST_AKAIKE
    best = max(gain, EVIDENCE) + HANDICAP, 0, place
    for knee, scan in enumerate(scans[1:], 1):
        place, gain = scan.peak(most_edf, explained, spare_rows)
        if scan.edf(math.exp(place)) > least_edf and scan.akaike(math.exp(place)) > least_akaike:
            best = max(best, (gain, knee, place))
    return best[1:]


def _dispersion(choice: Choice, free: Ints, move: Floats) -> float:
    """The variance of the rows' gains from a ``move``, over the model's. Outliers make it large."""
    assert choice.marginal is not None
    surface, weights = choice.surface, choice.surface.sample.units.weights
    direction = surface.layout.spread[:, choice.penalties.slots[free]] @ move
    halfway = choice.ascent.theta + direction.reshape(choice.ascent.theta.shape) / 2
    squares = sum(
        float(np.sum(scores[:, 0] ** 2 * (1 if weights is None else weights[rows])))
        for rows, scores in row_scores(surface, halfway, direction[:, None])
    )
    return squares / float(move @ choice.marginal.information[np.ix_(free, free)] @ move)
