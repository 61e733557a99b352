"""The information on theta that is lost by estimating the effects' variances and posterior covariance.

A climb holds both fixed, so it overstates the curvature: twofold for sigma, when levels have two rows.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from estimix.aliases import Floats, Ints
from estimix.mixtures.levels.averaged import AveragedLikelihood
from estimix.mixtures.levels.effects import NO_LEVEL_EDF
from estimix.mixtures.levels.integrated import Integral
from estimix.mixtures.levels.settle import membership, overlaps

MOST_SENSITIVITY = 3  # an effect's sensitivity to theta is capped at this times the 90th percentile


class InformationLoss(NamedTuple):
    """In the flattened theta, and in the log precisions of the effects' populations.

    Attributes
    ----------
    loss : matrix
        Of information on theta.
    regression : matrix
        Of theta's score on those of the log precisions, a row for each.
    precision : matrix
        The information on the log precisions, given theta.
    """

    loss: Floats
    regression: Floats
    precision: Floats

    @property
    def free(self) -> Ints:
        """The variances that are not zero."""
        return np.flatnonzero(self.precision.diagonal())

    def joint(self, covariance: Floats) -> Floats:
        """From the covariance of theta, that of theta and the free log precisions."""
        size, free = len(covariance), self.free
        slopes = np.vstack([np.eye(size), -self.regression[free]])
        joint = slopes @ covariance @ slopes.T
        joint[size:, size:] += np.linalg.inv(self.precision[np.ix_(free, free)])
        return joint


def information_loss(averaged: AveragedLikelihood) -> InformationLoss:
    """At the last maximum."""
    peak, owned = averaged.peaks[-1], membership(averaged.runs)
    size = len(peak.point.theta)
    if isinstance(peak, Integral):  # whose curvature in theta is already the marginal likelihood's
        information = np.vstack([np.zeros((size, size + owned.shape[1])), peak.on_variances])
    else:
        information = _bound_information(averaged)
    free = size + np.flatnonzero(averaged.held.edf @ owned > NO_LEVEL_EDF * owned.sum(axis=0))
    regression, precision = np.zeros((owned.shape[1], size)), np.zeros((owned.shape[1],) * 2)
    inner, crossed = information[np.ix_(free, free)], information[free, :size]
    precision[np.ix_(free - size, free - size)] = inner
    roots = np.sqrt(np.abs(inner.diagonal()))[:, None]
    regression[free - size] = np.linalg.pinv(inner / roots / roots.T, 1e-6) @ (crossed / roots) / roots
    loss = crossed.T @ regression[free - size] - information[:size, :size]
    return InformationLoss(averaged.sample.design_effect * loss, regression, precision)


def _bound_information(averaged: AveragedLikelihood) -> Floats:
    """That in theta and the log precisions, less what a climb sees.

    With M the effects' information and V its inverse, two parameters' information loses tr(V dM V dM) / 2.
    """
    peak, effects, precisions = averaged.peaks[-1], averaged.held, averaged.precisions
    size, owned, variances = len(peak.point.theta), membership(averaged.runs), effects.covariance.diagonal()
    pulls, kept = (precisions * peak.means)[:, None] * owned, precisions * variances
    moves = np.hstack([peak.follow, averaged.eliminate(peak.point.information, precisions).solve(pulls)])
    changes, bends = _changes(averaged, moves)
    scalings, own = np.hstack([np.zeros((len(owned), size)), owned]), peak.point.information[: len(owned)]
    # V dM = ratios + E rest, where E = V diag(precisions). Across factors, M changes in proportion to itself.
    if len({run.label for run in averaged.runs}) == 1:
        ratios, rest = np.zeros(changes.shape), scalings + changes / precisions[:, None]
    else:
        ratios = (
            changes * (own / np.maximum(own**2, (0.1 * np.abs(1 - kept) / variances) ** 2 + 1e-300))[:, None]
        )
        rest = scalings - ratios
    if averaged.layout.k > 1:
        damping = _damping(ratios + kept[:, None] * (rest - scalings), size, averaged)
        ratios, rest = damping * ratios, scalings + damping * (rest - scalings)
    diagonal = ratios + kept[:, None] * rest
    information = -(diagonal.T @ diagonal + rest.T @ (overlaps(effects.covariance, precisions) @ rest)) / 2
    bends *= variances**2 / 2
    information += diagonal.T @ (diagonal * (bends / np.maximum(1 + bends, 0.5))[:, None]) / 2
    information[size:] -= pulls.T @ moves
    information[size:, size:] += np.diag((precisions * peak.means**2 + kept) @ owned / 2)
    return information


def _damping(changes: Floats, size: int, averaged: AveragedLikelihood) -> Floats:
    """An effect that is about to jump to another mode responds without bound, though only for an instant."""
    curvatures = np.abs(averaged.peaks[-1].sums[-(size**2) :].reshape(size, size).diagonal())
    lengths = np.sqrt(
        changes[:, :size] ** 2 @ np.divide(1, curvatures, out=np.zeros(size), where=curvatures > 0)
    )
    return np.minimum(MOST_SENSITIVITY * np.quantile(lengths, 0.9) / (lengths + 1e-300), 1)[:, None]


def _changes(averaged: AveragedLikelihood, moves: Floats) -> tuple[Floats, Floats]:
    """The derivatives of each effect's information as the means move by minus ``moves``, whose first columns
    go with theta's entries; and its second derivative in the effect itself.

    By Stein's lemma, each is an average over the nodes of the curvature times a polynomial.
    """
    peak, rows, runs, codes = averaged.peaks[-1], averaged.rows, averaged.runs, averaged.pattern.codes
    count, n = averaged.root.shape[1:]
    thirds, fourths, squares = np.zeros((count, len(rows.entries), n)), *np.zeros((2, count, n))
    level = np.zeros((count, n))
    for node, weight in averaged.at_nodes(peak.means):
        curves, tilt = rows.curvatures(peak.point.theta, False)[2], np.empty((count, n))
        for c in reversed(range(count)):
            tilt[c] = (node[c] - (averaged.root[c + 1 :, c] * tilt[c + 1 :]).sum(axis=0)) / averaged.root[
                c, c
            ]
            weights, own = weight * tilt[c] / averaged.sample.design_effect, rows.along(curves[c], c)
            for total, curve in zip(thirds[c], curves[c], strict=True):
                total -= weights * curve
            fourths[c] -= weights * tilt[c] * own
            squares[c] += weights * tilt[c]
            level[c] += weight * own
    fourths += squares * level
    changes, bends = np.zeros(moves.shape), np.empty(len(moves))
    for at, (run, c) in enumerate(zip(runs, rows.channel_of, strict=True)):
        rows.by_level(averaged.codes[at], thirds[c], changes[run.span])
        bends[run.span] = np.bincount(codes[at], fourths[c], run.size)
        for other, (partner, channel) in enumerate(zip(runs, rows.channel_of, strict=True)):
            entries = rows.along(thirds[c], channel), (codes[at], codes[other])
            changes[run.span] -= (
                sparse.coo_array(entries, (run.size, partner.size)).tocsr() @ moves[partner.span]
            )
    return changes, bends
