"""The mixture of multivariate t charts that approximates the posterior, and how warm-up draws improve it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from estimix._core.mcmc.hmc_moves import Charts
from estimix.aliases import Floats
from estimix.bayes.mixture.coordinates import Space
from estimix.bayes.mixture.modes import Mode, approximate_mean
from estimix.mixtures.model.parts import softmax

SPARE_WEIGHT = 0.1  # is spread evenly, so that a mode which the warm-up missed is still proposed
EM_ROUNDS = 4
FIRST_STEP = 0.7
SPLIT_OFFSET = 0.7  # standard deviations
DRAWS_TO_SPLIT = 12  # effective draws for each dimension


@dataclass(frozen=True)
class Atlas:
    """Each chart has a weight, a centre, a lower triangular factor, and a step length for trajectories."""

    weights: Floats
    centres: Floats
    factors: Floats
    steps: Floats
    df: float

    @classmethod
    def of_modes(cls, space: Space, modes: Sequence[Mode]) -> "Atlas":
        """The weights are the modes' shares of the mass."""
        centres = np.array([approximate_mean(space, mode) for mode in modes])
        weights = softmax(np.array([mode.log_mass for mode in modes]))
        factors = np.array([mode.factor for mode in modes])
        return cls(weights, centres, factors, np.full(len(modes), FIRST_STEP), 10.0 + 3 * centres.shape[1])

    def charts(self, space: Space) -> Charts:
        weights = (1 - SPARE_WEIGHT) * self.weights + SPARE_WEIGHT / len(self.weights)
        return Charts(weights, self.centres, self.factors, self.df, *space.labellings)

    def heavy_tailed(self) -> "Atlas":
        """Heavy tails cost some jumps, but keep chains from sticking far out."""
        return replace(self, df=2.5 + self.centres.shape[1] / 3)

    def refitted(self, points: Floats, worth: float) -> "Atlas":
        """By EM, from points that are each ``worth`` so much of an independent draw.

        A chart moves only as far as its points differ from it by more than their own noise.
        """
        fitted, whitened = self, self._whitened(points)
        for _ in range(EM_ROUNDS if len(self.weights) > 1 else 1):
            shares = fitted._shares(whitened if fitted is self else fitted._whitened(points))
            counts = shares.sum(axis=1)
            shifts, spreads = _shrunk_moments(whitened, shares / (counts[:, None] + 1e-300), worth * counts)
            fitted = replace(
                self,
                weights=(counts + 1) / (counts + 1).sum(),
                centres=self.centres + (self.factors @ shifts[..., None])[..., 0],
                factors=self.factors @ np.linalg.cholesky(spreads),
            )
        return fitted

    def split(self, points: Floats, worth: float, most: int) -> "Atlas":
        """Halves up to ``most`` heavy charts, each along the direction in which its points are most skewed.

        That is the axis of a funnel or a bent ridge.
        """
        whitened = self._whitened(points)
        shares, size = self._shares(whitened), points.shape[1]
        counts = worth * shares.sum(axis=1)
        chosen = np.argsort(-counts, kind="stable")[:most]
        chosen = chosen[counts[chosen] > DRAWS_TO_SPLIT * size]
        parents = np.append(np.arange(len(counts)), chosen)
        weights, centres, factors = self.weights[parents], self.centres[parents], self.factors[parents]
        for twin, chart in enumerate(chosen, len(counts)):
            direction = (shares[chart] * ((whitened[chart] ** 2).sum(axis=1) - size - 2)) @ whitened[chart]
            direction *= SPLIT_OFFSET / (np.linalg.norm(direction) + 1e-300)
            pair, offset = [chart, twin], self.factors[chart] @ direction
            weights[pair] /= 2
            centres[pair] += [offset, -offset]
            factors[pair] = self.factors[chart] @ np.linalg.cholesky(
                np.eye(size) - np.outer(direction, direction)
            )
        return replace(self, weights=weights, centres=centres, factors=factors, steps=self.steps[parents])

    def _whitened(self, points: Floats) -> Floats:
        """Charts x points x dimensions."""
        return (points - self.centres[:, None]) @ np.linalg.inv(self.factors.swapaxes(1, 2))

    def _shares(self, whitened: Floats) -> Floats:
        """Charts x points."""
        heights = np.log(self.weights) - np.log(self.factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        tails = np.log1p(np.einsum("cnd,cnd->cn", whitened, whitened) / self.df)
        return softmax(heights[:, None] - (self.df + whitened.shape[2]) / 2 * tails, axis=0)


def _shrunk_moments(whitened: Floats, weights: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Each chart's weighted mean and covariance, shrunk toward 0 and I in the manner of James and Stein."""
    size = whitened.shape[2]
    means = (weights[:, None] @ whitened)[:, 0]
    centred = whitened - means[:, None]
    excess = (centred.swapaxes(1, 2) * weights[:, None]) @ centred - np.eye(size)

    def trust(squares: Floats, terms: int) -> Floats:
        return np.maximum(0, 1 - terms / (counts * squares + 1e-300)) * counts / (counts + size)

    means *= trust((means**2).sum(axis=1), size)[:, None]
    excess *= trust((excess**2).sum(axis=(1, 2)), size * (size + 1))[:, None, None]
    return means, excess + np.eye(size)
