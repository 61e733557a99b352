"""The marginal posterior of the normal linear model's variance, which quadrature gives exactly.

It gives the marginal likelihood, the chains' starts, and intervals for predictions.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from estimix.aliases import Floats
from estimix.caching import cached_property

NEGLIGIBLE = 40.0  # a fall in log density past which nothing is left in double precision
REFINEMENT = 8
BATCH_VALUES = 1 << 16


@dataclass(frozen=True)
class VarianceMarginal:
    """The density of t = log sigma^2 for the model that ``_core.normal_gibbs`` samples, on an even grid.

    Attributes
    ----------
    nodes, step
        The grid, without the points at which the density is negligible.
    weights
        The nodes' probabilities.
    log_integral
        The log of the integral of the density as ``_log_density`` scales it.
    """

    gain: Floats
    target: Floats
    shape: float
    scale: float
    nodes: Floats
    step: float
    weights: Floats
    log_integral: float

    @classmethod
    def integrate(cls, gain: Floats, target: Floats, shape: float, scale: float) -> "VarianceMarginal":
        """Find every mode by refining a coarse grid, and integrate by the trapezoid rule.

        No mode is narrower than 1 / sqrt(shape), which bounds what a grid can miss between its points. At
        half that step the rule is exact to rounding.
        """
        final = min(0.25, 0.5 / math.sqrt(shape))
        # Every stationary point is log((scale + E[squares] / 2) / shape), which lies between these two.
        low = math.log(scale / shape)
        high = math.log((scale + (gain @ gain + target @ target) / 2) / shape)
        spacing = REFINEMENT ** int(math.log(1 / final, REFINEMENT))
        first = (low - math.log(2 + NEGLIGIBLE / shape) - 1) / final
        last = (high + NEGLIGIBLE / shape + 2) / final
        points = spacing * np.arange(math.floor(first / spacing), math.ceil(last / spacing) + 1)
        while True:
            heights = _log_density(points * final, gain, target, shape, scale)
            reach = spacing * final / 2
            kept = heights >= heights.max() - NEGLIGIBLE - shape * (math.expm1(reach) - reach)
            if spacing == 1:
                break
            spacing //= REFINEMENT
            points = np.unique(points[kept, None] + spacing * np.arange(-REFINEMENT, REFINEMENT + 1))
        weights = np.exp(heights[kept] - heights.max())
        log_integral = heights.max() + math.log(final * weights.sum())
        return cls(
            gain, target, shape, scale, points[kept] * final, final, weights / weights.sum(), log_integral
        )

    @cached_property
    def slows_gibbs(self) -> bool:
        """Whether alternating between coefficients and variance would mix badly.

        It does between separate modes, and when the coefficients leave the variance less than half its
        freedom, as with more coefficients than rows.
        """
        weights = self.weights
        peaks = (weights[1:-1] > weights[:-2]) & (weights[1:-1] >= weights[2:]) & (weights[1:-1] > 1e-9)
        spread = weights @ (self.nodes - weights @ self.nodes) ** 2
        return bool(peaks.sum() > 1 or spread > 2 * special.zeta(2, self.shape))

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        """Independent draws of the variance, by inverting its distribution function."""
        centres, width, cumulative = self._cells
        cells = np.searchsorted(cumulative, rng.random(count) * cumulative[-1])
        return np.exp(centres[cells] + width * (rng.random(count) - 0.5))

    def dispersed(self, rng: np.random.Generator) -> float:
        """A draw with about three times the spread, to start a chain from."""
        if self.slows_gibbs:
            return float(self.draw(rng, 1)[0])
        centre = self.weights @ self.nodes
        reach = self.nodes[self.weights > 1e-9] - centre
        return math.exp(
            centre + np.clip(3 * rng.standard_normal() / math.sqrt(self.shape), reach[0], reach[-1])
        )

    def is_negligible(self, log_variance: float) -> bool:
        """Whether the posterior has no mass near this variance."""
        return bool(np.abs(self.nodes - log_variance).min() > self.step)

    @cached_property
    def coarse(self) -> tuple[Floats, Floats]:
        """A few variances and their probabilities, which give expectations to about six digits."""
        nodes, weights = self.nodes[::2], self.weights[::2]
        kept = weights > 1e-9
        return np.exp(nodes[kept]), weights[kept] / weights[kept].sum()

    @cached_property
    def _cells(self) -> tuple[Floats, float, Floats]:
        """Cells so narrow that taking the density as flat in each changes the spread by under 1e-5."""
        parts = 64
        centres = (self.nodes[:, None] + self.step * ((np.arange(parts) + 0.5) / parts - 0.5)).ravel()
        heights = _log_density(centres, self.gain, self.target, self.shape, self.scale)
        return centres, self.step / parts, np.cumsum(np.exp(heights - heights.max()))


def _log_density(nodes: Floats, gain: Floats, target: Floats, shape: float, scale: float) -> Floats:
    heights = -(shape - len(gain) / 2) * nodes - scale * np.exp(-nodes)
    step = max(1, BATCH_VALUES // len(gain))
    for first in range(0, len(nodes), step):
        totals = gain**2 + np.exp(nodes[first : first + step, None])
        heights[first : first + step] -= 0.5 * (np.log(totals) + target**2 / totals).sum(axis=1)
    return heights
