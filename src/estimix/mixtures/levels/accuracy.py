"""Whether the integral over the effects was accurate enough for its maximum to be trusted."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.special import softmax

from estimix.aliases import Floats
from estimix.mixtures.levels.averaged import AveragedLikelihood
from estimix.mixtures.levels.effects import LevelTerms
from estimix.mixtures.levels.information_loss import InformationLoss
from estimix.mixtures.levels.integrated import IntegratedLikelihood
from estimix.mixtures.levels.settle import membership
from estimix.mixtures.smoothing.fitted import FittedSmooth

MATERIAL_BIAS = 0.5  # in standard errors; it takes a 95% interval's coverage to 92%
# In log precision, so 3% of an sd. An sd has no interval, and many levels make any bias large in its errors.
SLIGHT_BIAS = 0.06
# With one factor in location and scale, and m rows a level, log sigma^2 is about SCALE_BIAS / m^2 too high.
SCALE_BIAS, ENOUGH_ROWS = 0.8, 8
# The mode leaves out half the slope of log |information|. For counts that moves an intercept by
# sd * shrinkage * sqrt(edf) / 2 standard errors, and for binary rows or unequal levels by about half as much.
MODE_BIAS = 2 * MATERIAL_BIAS
# In posterior sds. In a mixture, a second mode lies as far off as the components lie apart.
REACH, MIXTURE_REACH = 5, 12


def inaccuracy(averaged: AveragedLikelihood, lost: InformationLoss, covariance: Floats) -> str:
    """Why the estimates cannot be trusted, or ''. ``covariance`` is that of theta."""
    if averaged.is_quadratic:
        return ""
    if not isinstance(averaged, IntegratedLikelihood):
        sample = averaged.sample
        return _biased_scale(sample.level_terms, sample.total) or _biased_bound(averaged, lost, covariance)
    if averaged.is_resolved:
        return ""
    return (
        f"The integral over the effects of {averaged.runs[0].label} still changes at the finest quadrature, "
        "as their sd is very large for the rows that a level has. Use gibbs, which is exact."
    )


def biased_mode(curves: Iterable[FittedSmooth]) -> str:
    """The same for the terms that stay in theta, under a family of counts."""
    for curve in curves:
        if curve.part == "location" and curve.sd and curve.ratio is None:
            shrinkage = 1 - curve.edf / len(curve.coefficients)
            if curve.sd * shrinkage * np.sqrt(curve.edf) / 2 > MODE_BIAS:
                return (
                    f"The levels of {curve.smooth.label} have too few events for an sd of {curve.sd:.2g}. "
                    "This model takes their effects at the mode, which biases the sd and the coefficients. "
                    "Use gibbs, which is exact."
                )
    return ""


def _biased_scale(terms: LevelTerms, rows: float) -> str:
    located = {term.smooth.label for term in terms.get("location", ())}
    for smooth in (term.smooth for term in terms.get("scale", ()) if term.smooth.label in located):
        each = rows / smooth.size
        error = np.sqrt(2 / max(rows - smooth.size, 1))
        if each < ENOUGH_ROWS and SCALE_BIAS / each**2 > MATERIAL_BIAS * error:
            return (
                f"{smooth.label} is in both the location and the scale, with only {each:.2g} rows a level. "
                "The approximation then overstates the scale and understates its sd. Use gibbs, which is "
                f"exact, or take {smooth.label} out of scale=."
            )
    return ""


def _biased_bound(averaged: AveragedLikelihood, lost: InformationLoss, covariance: Floats) -> str:
    with np.errstate(all="ignore"):
        biases, missed = bound_biases(averaged, lost, covariance)
    if not biases.max() > MATERIAL_BIAS:
        return ""
    run = averaged.runs[int(missed.argmax())]
    return (
        f"The levels of {run.label} in the {run.part} have too few rows for the normal approximation that "
        f"{'a mixture needs' if averaged.layout.k > 1 else 'several re() terms need'}. It biases an sd or a "
        f"coefficient by roughly {biases.max():.1f} standard errors. Use gibbs, which is exact."
    )


def bound_biases(
    averaged: AveragedLikelihood, lost: InformationLoss, covariance: Floats
) -> tuple[Floats, Floats]:
    """Those of theta and the free variances, in standard errors; and how far each run is from normal.

    They are one Newton step, on the change in the scores when each effect in turn has the shape of its own
    posterior, and not the normal's. A variance's counts as none if it is slight.
    """
    peak, rows, runs, effect = averaged.peaks[-1], averaged.rows, averaged.runs, averaged.sample.design_effect
    precisions, theta, codes = averaged.precisions, peak.point.theta, averaged.pattern.codes
    entries = np.zeros((len(rows.entries), len(codes[0])))
    channels = np.zeros((len(rows.channels), len(codes[0])))
    means, squares, gaps = *np.zeros((2, len(precisions))), np.zeros(len(runs))
    steps = np.arange(-(reach := REACH if averaged.layout.k == 1 else MIXTURE_REACH), reach + 1.0)
    sds = (np.abs(averaged.information[: len(precisions)] + precisions)) ** -0.5  # given the other effects
    for at, run in enumerate(runs):
        moves = np.outer(steps, sds[run.span])
        effects = peak.means[run.span] + moves
        logs = [
            np.bincount(codes[at], rows.log_densities(theta), run.size) for _ in _swept(averaged, at, moves)
        ]
        changes = _reshaping(steps, np.array(logs) / effect - precisions[run.span] * effects**2 / 2)
        means[run.span], squares[run.span] = ((changes * effects**power).sum(axis=0) for power in (1, 2))
        gaps[at] = np.sum(changes**2)
        for _, change in zip(_swept(averaged, at, moves), changes, strict=True):
            weights = change.take(codes[at]) / effect
            channels += weights * np.nan_to_num(rows.slopes(theta)[1])
            entries += weights * np.nan_to_num(rows.entry_slopes)
    pulls, totals = -precisions * means, np.zeros((1, len(theta)))
    for run, own, channel in zip(runs, codes, rows.channel_of, strict=True):
        pulls[run.span] += np.bincount(own, channels[channel], run.size)
    moves = averaged.eliminate(peak.point.information, precisions).solve(pulls[:, None])[:, 0]
    rows.by_level(np.zeros(len(codes[0]), np.int32), list(entries), totals)
    on_precisions = -(precisions * (squares / 2 + peak.means * moves)) @ membership(runs)
    joint = lost.joint(covariance)
    biases = joint @ np.append(totals[0] - moves @ peak.point.cross, on_precisions[lost.free])
    biases[len(theta) :] *= np.abs(biases[len(theta) :]) > SLIGHT_BIAS
    return np.abs(biases) / np.sqrt(np.abs(joint.diagonal()) + 1e-300), gaps


def _swept(averaged: AveragedLikelihood, at: int, moves: Floats) -> Iterator[None]:
    """Shifts the rows by each of one run's ``moves`` in turn, with the other effects at their means."""
    centres = averaged.centres(averaged.peaks[-1].means)
    for move in moves:
        amounts = centres.copy()
        amounts[averaged.rows.channel_of[at]] += move.take(averaged.pattern.codes[at])
        averaged.rows.shift(amounts)
        yield


def _reshaping(steps: Floats, logs: Floats) -> Floats:
    """From each effect's log posterior at these standard steps, its shares there less the normal's.

    Holding the other effects moves its centre and spread, so any quadratic departure is first taken out.
    """
    normal, powers = softmax(-(steps**2) / 2), np.vander(steps, 3)
    is_near = np.abs(steps) <= REACH
    weighted = powers[is_near].T * normal[is_near]
    gaps = (logs + steps[:, None] ** 2 / 2)[is_near]
    departure = np.linalg.solve(weighted @ powers[is_near], weighted) @ gaps
    logs = logs - np.vander(steps.clip(-REACH, REACH), 3) @ departure
    return softmax(np.nan_to_num(logs, nan=-np.inf), axis=0) - normal[:, None]
