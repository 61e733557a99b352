"""The likelihood with the penalised coefficients integrated out, on which ``lr_test`` rests.

Given the curves, the ratio is not chi-squared: noise that bends a curve also raises the likelihood, and a
difference of effective degrees of freedom can be all but zero.
"""

import math
from typing import Any

import numpy as np
from scipy import linalg

from estimix.aliases import Floats, Ints
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.smoothing.penalties import Penalties
from estimix.mixtures.smoothing.proposals import EVIDENCE
from estimix.mixtures.solution import Solution
from estimix.results.hypothesis import RatioFigures

# A curve stays straight unless bending gains EVIDENCE, and it maximises a restricted likelihood.
SHORTFALL = 2 * EVIDENCE


def integrated_figures(model: Any, solution: Solution) -> RatioFigures:
    """The parameters are the ordinary ones and the smoothing ones."""
    penalties, levels = Penalties(model.layout, model.sample), solution.levels
    count = model.layout.free - len(penalties.slots) + len(penalties.roughness)
    return RatioFigures(
        solution.marginal_loglik + _occam_factor(model, solution),
        count + (0 if levels is None else len(levels.effects.variances)),
        SHORTFALL * len(penalties.roughness),
    )


def _occam_factor(model: Any, solution: Solution) -> float:
    """What the integral adds to the log-likelihood, by Laplace's approximation."""
    layout, smoothness = model.layout, solution.smoothness
    assert smoothness is not None
    covariance = model.inverse_information(solution)
    places, root = _prior_root(model, smoothness.ridge)
    if not np.isfinite(covariance[places, places]).all():
        return math.nan
    # It is the user's ordinary coefficients that are held, and not the whitened ones.
    rows = np.eye(solution.theta.size)
    for name in model.sample.smooths:
        for j in range(layout.k):
            own = _entries(layout, slice(j, j + 1), layout.span[name])
            rows[np.ix_(own, own)] = model.sample.coordinates.bases[name].matrix
    is_curved = np.zeros(solution.theta.shape, dtype=bool)
    for span in (span for part in layout.parts.values() for span in part.curve_spans):
        is_curved[:, span] = True
    covariance, held = np.nan_to_num(covariance), rows[~is_curved.ravel()]
    sizes = np.sqrt(np.einsum("ij,ij->i", held @ covariance, held).clip(0))
    held = held[sizes > 0] / sizes[sizes > 0, None]
    crossed = root @ covariance[places] @ held.T
    given = root @ covariance[np.ix_(places, places)] @ root.T
    given -= crossed @ linalg.pinvh(held @ covariance @ held.T, rtol=1e-12) @ crossed.T
    scores = root @ solution.theta.ravel()[places]
    return float(np.linalg.slogdet(given)[1] - scores @ scores) / 2 + smoothness.passed_over


def _prior_root(model: Any, ridge: Floats) -> tuple[Ints, Floats]:
    """The distinct penalised entries of theta, and the matrix that makes their prior standard normal."""
    layout, places, roots = model.layout, [], []
    for block in Penalties(layout, model.sample).blocks:
        first = block.components.start or 0
        own, components = slice(first, first + 1), np.ones((1, 1))
        if block.part.name == "gate":
            own, components = slice(1, layout.k), linalg.cholesky(np.eye(layout.k - 1) - 1 / layout.k)
        elif layout.tied[block.span.start]:
            components *= math.sqrt(layout.k)
        places.append(_entries(layout, own, block.span))
        roots.append(np.kron(components, np.diag(np.sqrt(ridge[first, block.span]))))
    return np.concatenate(places), linalg.block_diag(*roots)


def _entries(layout: Layout, components: slice, span: slice) -> Ints:
    return np.arange(layout.k * layout.width).reshape(layout.k, -1)[components, span].ravel()
