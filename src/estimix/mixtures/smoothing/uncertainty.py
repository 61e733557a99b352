"""Degrees of freedom, and the covariance that comes from not knowing the smoothing parameters."""

import math

import numpy as np

from estimix.aliases import Floats
from estimix.mixtures.smoothing.knees import HANDICAP, passed_over
from estimix.mixtures.smoothing.marginal import Scan, inverse
from estimix.mixtures.smoothing.penalties import knee_modes
from estimix.mixtures.smoothing.proposals import EDF_GROWTH
from estimix.mixtures.smoothing.selection import Choice
from estimix.mixtures.smoothing.smoothness import Smoothness

FAINT_EDF = 10  # the most that a curve which was taken for a line may have
MISSED_EDF = 20  # how much detail the chosen curve may have missed
# Where a chance or a mean is all but zero, a quadratic sees no cost in a rise, which has a vast one.
LOG_REACH = 1.0
RULED_OUT = 10.0  # below a scan's peak. Such curves bulge where there are no rows, which AIC does not see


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
        choice.surface.sample.restriction,
        _knees(choice),
        passed_over(choice),
        choice.surface.sample.props_scale,
    )


def _knees(choice: Choice) -> dict[tuple[str, str], int]:
    found = sorted(
        (knee_modes(block)[shape - 1], (block.part.name, block.curve.label))
        for block in choice.penalties.blocks
        if (shape := choice.knees[block.penalties.start])
    )
    return {curve: mode for mode, curve in found}


def _modes(choice: Choice) -> Floats:
    """A gate has a mode for each contrast, and those of like strength are averaged."""
    layout, marginal = choice.surface.layout, choice.marginal
    modes = np.full((2, layout.k, layout.width), np.nan)
    if marginal is None:
        return modes
    for block in choice.penalties.blocks:
        if block.penalties.stop - (at := block.penalties.start) == 1:
            scans = choice.scans[at][choice.knees[at] :][:1]
        else:
            scans = marginal.scans(
                choice.logs, block.penalties, [marginal.roughness[block.penalties].sum(axis=0)]
            )
        for scan in scans:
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
    for block in penalties.blocks:
        is_log = layout.family.discrete or block.part.name in ("zero", "gate")
        reach = LOG_REACH if is_log and block.curve.kind != "re" else math.inf
        for at in range(block.penalties.start, block.penalties.stop):
            if not (scans := choice.scans[at]):
                continue
            scan = scans[choice.knees[at]]
            roots = _spread_root(scans, scan, math.exp(logs[at]), block.may_hide_detail, reach)
            roots *= np.sqrt(choice.inflation[scan.free])[:, None]
            # The other parameters follow a curve's coefficients by their regression on them.
            sizes = np.sqrt(own.diagonal()[scan.free])
            correlations = own[np.ix_(scan.free, scan.free)] / np.outer(sizes, sizes)
            moves = (crossed[:, scan.free] / sizes) @ np.linalg.solve(correlations, roots / sizes[:, None])
            added += moves @ moves.T
    return layout.spread @ added @ layout.spread.T


def _spread_root(scans: list[Scan], own: Scan, chosen: float, may_hide_detail: bool, reach: float) -> Floats:
    """A root of the mean square by which the estimates would move, under the posterior of the penalty.

    ``own`` is the scan of the shape in use. A straight curve has no variance of its own, so it also gets the
    mean of those that it has when bent. Curves that would add more than ``reach`` are left out.
    """
    estimate, edf, is_straight, roots = own.estimate(chosen), own.edf(chosen), chosen > own.factors[-1], []
    weights = _posterior(scans, FAINT_EDF if is_straight else 2 * edf + EDF_GROWTH)
    if may_hide_detail:
        weights += _odds_of_missed_detail(scans, float(own.akaike(chosen)), edf)
    if reach < math.inf:
        squares = [_mean_squares(scan, estimate, is_straight) for scan in scans]
        weights[np.concatenate(squares) > reach] = 0
    weights /= weights.sum() or 1
    ends = np.cumsum([len(scan.factors) for scan in scans])
    for scan, shares in zip(scans, np.split(weights, ends[:-1]), strict=True):
        factors, shares = scan.factors[shares > 1e-9], shares[shares > 1e-9]
        variances = 1 / np.add.outer(factors, scan.information)
        roots.append((scan.axes @ (scan.scores * variances).T - estimate[:, None]) * np.sqrt(shares))
        if is_straight:
            roots.append(scan.axes * np.sqrt(shares @ variances))
    return np.hstack(roots)


def _mean_squares(scan: Scan, estimate: Floats, is_straight: bool) -> Floats:
    """What each of the scan's factors would add to the variance, on average over the rows."""
    variances = 1 / np.add.outer(scan.factors, scan.information)
    moves = ((scan.scores * variances) @ scan.axes.T - estimate) ** 2
    return moves.sum(axis=1) + is_straight * variances @ (scan.axes**2).sum(axis=0)


def _grid(scans: list[Scan]) -> tuple[Floats, Floats]:
    """The scans' effective degrees of freedom, end to end, and a prior that is uniform in them."""
    edfs = [scan.edfs for scan in scans]
    return np.concatenate(edfs), np.abs(np.concatenate([np.gradient(each) for each in edfs]))


def _posterior(scans: list[Scan], most_edf: float) -> Floats:
    """The quadratic model is trusted only as far as ``most_edf``."""
    edfs, prior = _grid(scans)
    gains = np.concatenate([scan.gains - HANDICAP * bool(knee) for knee, scan in enumerate(scans)])
    gains[edfs >= most_edf] = -np.inf
    weights = np.exp(gains - gains.max()) * prior
    return weights / (weights.sum() or 1)


def _odds_of_missed_detail(scans: list[Scan], akaike: float, edf: float) -> Floats:
    """Akaike weights for the rougher curves, against the chosen one.

    No prior expects both a broad bend and a fine ripple, but AIC expects nothing at all.
    """
    edfs, prior = _grid(scans)
    prior[edfs >= edf + MISSED_EDF] = 0
    gains = np.concatenate([scan.akaike(scan.factors) for scan in scans]) - akaike
    is_ruled_out = np.concatenate([scan.gains < scan.gains.max() - RULED_OUT for scan in scans])
    gains[(edfs <= edf) | (prior == 0) | is_ruled_out] = -np.inf
    return np.exp(gains - max(gains.max() - 30, 0)) * prior / (prior.sum() or 1)
