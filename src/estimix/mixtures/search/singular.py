"""Starts for the covariance of the random effects, and climbs toward and away from a singular one.

The likelihood is even in each column of the factor L, so a column of zeros is always stationary. If that is
the maximum, a climb ends within rounding of it. If it is a saddle, a climb that starts there cannot leave.
"""

import math
from itertools import combinations

import numpy as np

from estimix.aliases import Floats
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.random_effects import diagonal_places, factor_places, to_entries, to_factor
from estimix.mixtures.model.rows import Sample

# In sigmas. A column this short changes the log-likelihood by about 1e-10 for each row.
VANISHED, STUCK, LIFTED = 1e-5, 1e-3, 0.1
# Starts, in units of the least-squares residuals: the effects' spread, and the change in log sigma^2.
WIDE, NARROW = ((10, 0), (3, -3)), (0.01, 0)
MOST_AXES = 6


def other_spreads(theta: Floats, layout: Layout, sample: Sample, singular: bool = True) -> Floats:
    """Copies of ``theta`` with effects that are wide, narrow and, if ``singular``, each along one axis.

    Even one component can have several maxima. Wide effects lead to the coefficients within groups, and
    narrow ones to those between groups. A few uneven groups can also give maxima at singular covariances.
    """
    unit = np.eye(len(layout.effects))
    roots = [(size * unit, change) for size, change in (*WIDE, NARROW)]
    axes = [one + side * other for one, other in combinations(unit, 2) for side in (1, -1)]
    roots += [(np.outer(axis, axis) / 2 + NARROW[0] * unit, 0) for axis in axes[: MOST_AXES * singular]]
    starts = np.repeat(theta[None], len(roots), axis=0)
    for start, (root, change) in zip(starts, roots, strict=True):
        start[:, layout.span["random"]] = to_entries(root)
        start[:, layout.span["scale"]] += change * sample.means["scale"]
    return layout.tidy(starts)


def _sigma(theta: Floats, layout: Layout, sample: Sample) -> float:
    return math.exp(min(sample.log_variances(theta, layout).min(), 0) / 2)


def lifted(theta: Floats, layout: Layout, sample: Sample, normal: Floats | None = None) -> Floats:
    """Theta itself, or a copy whose L has no diagonal entry near zero but those that ``normal`` holds."""
    diagonal = layout.span["random"].start + diagonal_places(len(layout.effects))
    sigma = _sigma(theta, layout, sample)
    is_stuck = np.abs(theta[0, diagonal]) < STUCK * sigma
    if normal is not None:
        is_stuck &= normal[layout.slots[0, diagonal]] == 0
    if is_stuck.any():
        theta = theta.copy()
        theta[:, diagonal[is_stuck]] = LIFTED * sigma
    return theta


def with_exact_zeros(theta: Floats, layout: Layout, sample: Sample) -> Floats:
    """A maximum, with the columns of L that have vanished set to zero."""
    span, theta = layout.span["random"], theta.copy()
    has_vanished = np.abs(to_factor(theta[0, span])).max(axis=0) < VANISHED * _sigma(theta, layout, sample)
    theta[:, span][:, has_vanished[factor_places(len(layout.effects))[1]]] = 0
    return theta
