"""Widens a posterior for sampling weights.

Weighted log-likelihoods centre the posterior rightly, but its spread is that of as many rows of equal weight.
The draws are stretched about their mean to the spread of the weighted estimate (Williams and Savitsky 2021).
"""

import math
from functools import partial

import numpy as np
from scipy import special

from estimix.aliases import Floats
from estimix.bayes.cases import Cases
from estimix.bayes.model import Regression
from estimix.results.clusters import Chunks, UnitRows
from estimix.results.leverage import orthonormaliser, unit_rows

NOTE = (
    "The weights are sampling weights: each multiplies its row's log-likelihood, and the draws are widened "
    "for their design effect."
)
STEP = 1e-4  # of a difference, in posterior standard deviations
# Scores are averaged over draws, as those at the mode are too small in rows of high leverage. With many
# rows the draws differ little, and fewer will do.
MOST_DRAWS, SCORES_BUDGET = 32, 1 << 22
JITTER = 1e-12  # keeps a correlation that has rounded to 1 positive definite
FEWEST_DF = 3  # t with fewer has no variance


@np.errstate(all="ignore")
def widen(model: Regression, cases: Cases, draws: Floats) -> None:
    """Works in place, on parameters x chains x draws. ``cases`` are the fitted rows, with their weights."""
    weights, design = cases.weights, model.design
    counts = design.freq_weights if design.groups is None else None  # a group holds its own repeats
    if weights is None or draws[0].size < 2 or np.ptp(weights) < 1e-12:
        return
    coordinates = _Coordinates(model)
    points = coordinates.free(draws.reshape(len(draws), -1))
    centre = points.mean(axis=1, keepdims=True)
    points -= centre
    sizes = np.maximum(np.abs(points).max(axis=1, keepdims=True), 1e-300)
    points /= sizes
    whiten = orthonormaliser(points @ points.T / points.shape[1])[0]
    axes, whitened = sizes * np.linalg.pinv(whiten.T), whiten.T @ points

    count = int(np.clip(SCORES_BUDGET // (design.n_rows * len(draws)), 1, min(MOST_DRAWS, points.shape[1])))
    information, variance = np.zeros((2, len(whitened), len(whitened)))
    directions, noise = unit_rows(axes), np.zeros(len(axes))
    for at in np.arange(count) * points.shape[1] // count:
        point = centre + axes @ whitened[:, [at]]
        nearby = coordinates.own(np.hstack([point, point + STEP * axes]))
        scores = UnitRows(partial(_scores, model, cases, nearby), None, counts)
        information += scores.scaled(np.sqrt(weights)).gram() / count
        variance += scores.scaled(weights).gram() / count
        squares = scores.times(directions.T).mapped(lambda _, part: part**2)
        noise += squares.scaled(weights * (weights - 1)).gram().diagonal() / count
    if np.isfinite(variance).all():
        # The design effect is itself estimated, often from a few heavy rows, so t's quantiles replace z's.
        df = np.maximum(np.sum(directions @ variance * directions, axis=1), 1) ** 2 / noise
        margins = special.stdtrit(np.clip(df, FEWEST_DF, 1e9), 0.975) / special.ndtri(0.975)
        widened = coordinates.own(
            centre + margins[:, None] * axes @ _stretch(information, variance) @ whitened
        )
        if np.isfinite(widened).all():
            draws[:] = widened.reshape(draws.shape)
            return
    raise ValueError("The draws are too extreme to be widened for weights. Rescale the data or the prior.")


def _stretch(information: Floats, variance: Floats) -> Floats:
    """The root of the design effect, where the posterior's covariance is the identity. It never narrows.

    That effect is variance over information where the data decide, and 1 where the prior does.
    """
    values, vectors = np.linalg.eigh(information)
    root = (vectors / np.sqrt(np.maximum(values, 1))) @ vectors.T
    values, vectors = np.linalg.eigh(root @ (variance - information) @ root)
    return (vectors * np.sqrt(1 + np.maximum(values, 0))) @ vectors.T


def _scores(model: Regression, cases: Cases, nearby: Floats) -> Chunks:
    """The slopes of the units' log-densities, from the first of these parameter vectors to each other."""
    for batch in cases.batches(nearby.shape[1]):
        values = model.log_density(nearby, batch.rows, model.design.y[batch.span])
        yield batch.units, (values[1:] - values[0]).T / STEP


class _Coordinates:
    """Logs of the positive parameters and log ratios of the proportions, so that a stretch stays in range.

    Correlations become the rows of their Cholesky factor, each over its diagonal, which may take any values.
    """

    def __init__(self, model: Regression) -> None:
        names = model.names + model.hidden
        self.is_correlation = np.isin(names, model.correlations)
        self.is_positive = np.isin(names, model.untested()) & ~self.is_correlation
        self.size = math.isqrt(2 * len(model.correlations)) + 1
        self.is_share = np.isin(names, model.shares)

    def free(self, draws: Floats) -> Floats:
        points = draws.copy()
        points[self.is_positive] = np.log(np.maximum(draws[self.is_positive], 1e-300))
        if self.is_share.any():
            points[self.is_share] -= points[self.is_share].mean(axis=0)
        if self.is_correlation.any():
            lower = self._lower(draws)
            factor = np.linalg.cholesky(lower + lower.swapaxes(1, 2) - (1 - JITTER) * np.eye(self.size))
            points[self.is_correlation] = np.arcsinh(
                self._below(factor / factor.diagonal(0, 1, 2)[..., None])
            )
        return points

    def own(self, points: Floats) -> Floats:
        """Works in place."""
        points[self.is_positive] = np.exp(np.clip(points[self.is_positive], -700, 700))
        points[self.is_share] /= points[self.is_share].sum(axis=0)
        if self.is_correlation.any():
            points[self.is_correlation] = np.sinh(points[self.is_correlation].clip(-300, 300))
            factor = self._lower(points)
            factor /= np.linalg.norm(factor, axis=2, keepdims=True)
            points[self.is_correlation] = self._below(factor @ factor.swapaxes(1, 2))
        return points

    def _lower(self, points: Floats) -> Floats:
        """For each draw, a matrix with these entries below a diagonal of ones."""
        matrices, (first, second) = (
            np.tile(np.eye(self.size), (points.shape[1], 1, 1)),
            np.triu_indices(self.size, 1),
        )
        matrices[:, second, first] = points[self.is_correlation].T
        return matrices

    def _below(self, matrices: Floats) -> Floats:
        first, second = np.triu_indices(self.size, 1)
        return matrices[:, second, first].T
