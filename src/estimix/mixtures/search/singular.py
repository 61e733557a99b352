"""Climbs toward, and away from, a singular covariance of the random effects.

The likelihood is even in each column of the factor L, so a column of zeros is always stationary. If that is
the maximum, a climb ends within rounding of it. If it is a saddle, a climb that starts there cannot leave.
"""

import math

import numpy as np

from estimix.aliases import Floats
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.random_effects import diagonal_places, factor_places, to_factor
from estimix.mixtures.model.rows import Sample

# In sigmas. A column this short changes the log-likelihood by about 1e-10 for each row.
VANISHED, STUCK, LIFTED = 1e-5, 1e-3, 0.1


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
