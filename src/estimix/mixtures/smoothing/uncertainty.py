"""Degrees of freedom, and the covariance that comes from not knowing the smoothing parameters."""

import math

import numpy as np

from estimix.aliases import Floats
from estimix.mixtures.smoothing.marginal import Scan, inverse
from estimix.mixtures.smoothing.proposals import EDF_GROWTH
from estimix.mixtures.smoothing.selection import Choice
from estimix.mixtures.smoothing.smoothness import Smoothness

FAINT_EDF = 10  # the most that a curve which was taken for a line may have
MISSED_EDF = 20  # how much detail the chosen curve may have missed
MISSED_MARGIN = 1.0  # in log-likelihood: the handicap of such detail, which keeps chance from widening bands


def smoothness_of(choice: Choice, conditional: Floats) -> Smoothness:
    """``conditional`` is the covariance of theta at the chosen lambdas."""
    penalties, layout, ridge = choice.penalties, choice.surface.layout, choice.surface.sample.ridge
    assert ridge is not None
    shrinkage = np.zeros(len(penalties.slots))
    if choice.marginal is not None:
        precisions = choice.marginal.precisions(choice.logs)
        shrinkage = (choice.marginal.covariance(precisions).diagonal() * precisions).clip(0, 1)
    edf, (strengths, signals) = penalties.by_entry(1 - shrinkage), _modes(choice)
    return Smoothness(
        ridge,
        edf,
        strengths,
        signals,
        layout.free - float(shrinkage.sum()),
        conditional,
        choice.surface.sample.tilt,
        choice.restored,
    )


def _modes(choice: Choice) -> Floats:
    """A gate has a mode for each contrast, and those of like strength are averaged."""
    layout, marginal = choice.surface.layout, choice.marginal
    modes = np.full((2, layout.k, layout.width), np.nan)
    if marginal is None:
        return modes
    for block in choice.penalties.blocks:
        scan = marginal.scan(
            choice.logs, block.penalties, np.ones(block.penalties.stop - block.penalties.start)
        )
        if scan is not None:
            own = np.array([scan.information, scan.scores**2 / scan.information])
            modes[:, block.components, block.span] = own.reshape(2, 1, block.curve.size, -1).mean(axis=-1)
    return modes


def added_covariance(choice: Choice) -> Floats:
    """What averaging over each lambda in turn, under its posterior, adds to the covariance of theta."""
    penalties, layout, marginal, logs = choice.penalties, choice.surface.layout, choice.marginal, choice.logs
    added = np.zeros((layout.free, layout.free))
    if marginal is None:
        return layout.spread @ added @ layout.spread.T
    inside = np.flatnonzero(layout.off_bounds(choice.ascent.theta))
    covariance = np.zeros_like(added)
    try:
        covariance[np.ix_(inside, inside)] = inverse(choice.ascent.information[np.ix_(inside, inside)])
    except np.linalg.LinAlgError:
        return layout.spread @ added @ layout.spread.T
    crossed = covariance[:, penalties.slots]
    own = crossed[penalties.slots]
    if penalties.contrasts is not None:
        crossed = covariance @ penalties.contrasts[penalties.slots].T
        own = penalties.contrasts[penalties.slots] @ crossed
    # In the other parts, a rough curve is too far from the fit for the quadratic model to judge it.
    well_known = ("location",) if layout.family.discrete else ("location", "scale")
    for block in penalties.blocks:
        may_hide_detail = block.curve.kind != "re" and block.part.name in well_known
        for at in range(block.penalties.start, block.penalties.stop):
            scan = marginal.scan(logs, slice(at, at + 1), np.ones(1))
            if scan is None:
                continue
            roots = scan.axes @ _spread_root(scan, float(np.exp(logs[at])), may_hide_detail)
            roots *= np.sqrt(choice.inflation[scan.free])[:, None]
            # The other parameters follow a curve's coefficients by their regression on them.
            sizes = np.sqrt(own.diagonal()[scan.free])
            correlations = own[np.ix_(scan.free, scan.free)] / np.outer(sizes, sizes)
            moves = (crossed[:, scan.free] / sizes) @ np.linalg.solve(correlations, roots / sizes[:, None])
            added += moves @ moves.T
    return layout.spread @ added @ layout.spread.T


def _spread_root(scan: Scan, chosen: float, may_hide_detail: bool) -> Floats:
    """A root of the mean square by which the estimates would move, under the posterior of lambda.

    The prior is uniform in the effective degrees of freedom, as far as the quadratic model is trusted. A
    straight curve has no variance of its own, so it also gets the mean of those that it has when bent.
    """
    edf = float(np.interp(math.log(chosen), np.log(scan.factors), scan.edfs))
    is_straight = chosen > scan.factors[-1]
    gains = np.where(scan.edfs < (FAINT_EDF if is_straight else 2 * edf + EDF_GROWTH), scan.gains, -np.inf)
    weights = np.exp(gains - gains.max()) * np.abs(np.gradient(scan.edfs))
    weights /= weights.sum() or 1
    if may_hide_detail:
        weights += _odds_of_missed_detail(scan, chosen)
        weights /= weights.sum() or 1
    variances = 1 / (scan.information + scan.factors[:, None])
    moves = scan.scores * (variances - 1 / (scan.information + chosen))
    roots = (moves * np.sqrt(weights)[:, None])[weights > 1e-9].T
    return np.hstack([roots, np.diag(np.sqrt(weights @ variances))]) if is_straight else roots


def _odds_of_missed_detail(scan: Scan, chosen: float) -> Floats:
    """Akaike weights for the rougher curves, against the chosen one.

    The marginal likelihood expects broad bends to be the largest, so it can pass over plain ripples or a
    narrow peak. AIC expects nothing of the kind.
    """
    kept = scan.information / (scan.information + np.append(scan.factors, chosen)[:, None])
    edfs = kept.sum(axis=1)
    merits = (kept * (2 - kept)) @ (scan.scores**2 / scan.information) / 2 - edfs
    prior = np.abs(np.gradient(edfs[:-1])) * (edfs[:-1] < edfs[-1] + MISSED_EDF)
    gains = np.where((scan.factors < chosen) & (prior > 0), merits[:-1] - merits[-1] - MISSED_MARGIN, -np.inf)
    return np.exp(gains - max(gains.max() - 30, 0)) * prior / (prior.sum() or 1)
