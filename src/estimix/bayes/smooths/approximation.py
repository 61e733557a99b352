"""A normal approximation to all of the posterior but the curves' priors. It holds for any smoothing sds."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from estimix._core.mcmc.smooth_chart import SmoothChart
from estimix._core.mcmc.smooth_moves import CurveMoves
from estimix._core.mcmc.smooth_prior import SmoothPosterior
from estimix.aliases import Floats, Ints
from estimix.bayes.smooths.space import Penalised, SmoothSpace

DIFFERENCE = 1e-7
LEAST_CURVATURE = 1e-9  # on a unit diagonal
LEAST_LEVEL = 1e-3  # of the levels' mean information
MOST_STEPS, MOST_HALVINGS, ENOUGH_GAIN = 25, 30, 0.5

ByCurve = tuple[Ints, Floats, Floats, Floats, Floats]


class Approximation(NamedTuple):
    """The arguments of `SmoothChart`, in the space's order."""

    information: Floats
    border: Floats
    diagonal: Floats
    linear: Floats

    @classmethod
    def over(cls, space: SmoothSpace, points: Floats, curved: int) -> "Approximation":
        """It has the points' mean gradient, and the mean curvature at ``curved`` of them.

        Over draws, that is the normal density nearest to the posterior in the variational sense.
        """
        order, dense = space.order, space.n_dense
        columns, diagonal = np.zeros((space.size, dense)), np.zeros(space.size - dense)
        chosen = points[np.arange(curved) * len(points) // curved]
        for point in chosen:
            slopes = space.density.gradient(point)
            for at in range(dense):
                columns[:, at] += _fall(space, point, slopes, order[at])[order]
            for curve, own in _spans(space):
                if curve.is_diagonal:  # no row has two levels, so they can all move at once
                    diagonal[own.start - dense : own.stop - dense] += _fall(space, point, slopes, curve.at)[
                        curve.at
                    ]
        columns, diagonal = columns / curved, np.abs(diagonal / curved)
        diagonal += LEAST_LEVEL * diagonal.sum() / max(len(diagonal), 1) + 1e-100
        border = np.ascontiguousarray(columns[dense:])
        explained = border.T / diagonal @ border
        information = explained + _positive(columns[:dense], explained)
        mean = points.mean(axis=0)[order]
        linear = np.mean([space.density.gradient(point) for point in points], axis=0)[order]
        linear[:dense] += information @ mean[:dense] + mean[dense:] @ border
        linear[dense:] += border @ mean[:dense] + diagonal * mean[dense:]
        return cls(information, border, diagonal, linear)

    def chart(self, space: SmoothSpace, density: SmoothPosterior) -> SmoothChart:
        return SmoothChart(density, space.order, *self)

    def by_curve(self, space: SmoothSpace) -> list[ByCurve]:
        """For each curve, the arguments of `CurveMoves` that describe it."""
        plain, dense, found = space.n_plain, space.n_dense, []
        rows = np.hstack([self.information, self.border.T])
        for curve, own in _spans(space):
            if curve.is_diagonal:
                levels = slice(own.start - dense, own.stop - dense)
                none = np.empty((0, len(curve.at)))
                found.append(
                    (
                        space.order[:dense],
                        self.diagonal[None, levels],
                        self.linear[own],
                        self.border[levels],
                        none,
                    )
                )
                continue
            response = -np.linalg.solve(rows[:plain, :plain], rows[:plain, own])
            coupling = rows[own] + response.T @ rows[:plain]
            information = coupling[:, own].copy()
            coupling[:, own] = coupling[:, :plain] = 0
            found.append(
                (
                    space.order,
                    information,
                    self.linear[own] + self.linear[:plain] @ response,
                    coupling,
                    np.ascontiguousarray(response),
                )
            )
        return found

    def edf(self, space: SmoothSpace, sds: Floats) -> Floats:
        """Each curve's effective degrees of freedom at these sds, split among them. Both are as drawn."""
        dense, precisions = space.n_dense, np.zeros(space.size)
        prior, out = np.zeros((dense, dense)), np.empty(len(sds))
        for curve, own in _spans(space):
            precisions[own] = sds[curve.smoothed.sds] ** -2 @ curve.roughness
            if not curve.is_diagonal:
                contrasts = np.kron(np.eye(curve.copies) - curve.share, np.eye(len(curve.at) // curve.copies))
                prior[own, own] = precisions[own] * contrasts
        totals = self.diagonal + precisions[dense:]
        loadings = self.border / totals[:, None]
        covariance = np.linalg.inv(self.information + prior - self.border.T @ loadings)
        variances = 1 / totals + (loadings @ covariance * loadings).sum(axis=1)
        used = 1 - np.append((covariance * prior).sum(axis=1), variances * precisions[dense:])
        for curve, own in _spans(space):
            out[curve.smoothed.sds] = used[own].sum() / len(curve.roughness)
        return out


def curve_moves(space: SmoothSpace, density: SmoothPosterior, by_curve: list[ByCurve]) -> list[CurveMoves]:
    each = zip(density.curves, by_curve, space.curves, strict=True)
    return [CurveMoves(prior, *own, *space.absorbers(curve)) for prior, own, curve in each]


def climbed(space: SmoothSpace, point: Floats, logs: Floats) -> tuple[Floats, Approximation]:
    """Newton's method, to near the mode given the sds. The warm-up corrects what is left."""
    density = space.joint(logs)
    for _ in range(MOST_STEPS):
        found, height = Approximation.over(space, point[None], 1), density.value(point)
        step = found.chart(space, density).point_at(np.zeros(space.size)) - point
        for _ in range(MOST_HALVINGS):
            if (gain := density.value(point + step) - height) > 0:
                point = point + step
                break
            step /= 2
        if not gain > ENOUGH_GAIN:
            break
    return point, found


def _spans(space: SmoothSpace) -> Iterator[tuple[Penalised, slice]]:
    """Each curve's place in the order."""
    start = space.n_plain
    for curve in space.curves:
        yield curve, slice(start, start := start + len(curve.at))


def _fall(space: SmoothSpace, point: Floats, slopes: Floats, moved: int | Ints) -> Floats:
    """Minus the Hessian times a direction. Differences need no array as large as that, and see the warps."""
    ahead = point.copy()
    ahead[moved] += DIFFERENCE
    return np.nan_to_num((slopes - space.density.gradient(ahead)) / DIFFERENCE, posinf=0, neginf=0)


def _positive(information: Floats, explained: Floats) -> Floats:
    """Their difference. Where that curves the wrong way, the size of the curvature stands for it."""
    squares = np.abs(information.diagonal())
    sizes = np.outer(root := np.sqrt(squares + 1e-12 * squares.max() + 1e-100), root)
    values, vectors = np.linalg.eigh(((information + information.T) / 2 - explained) / sizes)
    return (vectors * np.maximum(np.abs(values), LEAST_CURVATURE)) @ vectors.T * sizes
