"""How many units a coefficient rests on under random effects, and the bias of their covariance.

A coefficient of a column that varies within groups may rest on all the rows, and another only on the groups.
Satterthwaite's count tells which, from how the coefficient's variance depends on the variance parameters. The
same derivatives give the first step from maximum likelihood toward REML, which is minus the bias.
"""

from typing import Any, NamedTuple

import numpy as np

from estimix.aliases import Floats
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.search.objective import likelihood_of
from estimix.mixtures.solution import Solution

MANY_GROUPS = 1_000  # with this many in every component, the groups are counted as the degrees of freedom
DIFFERENCE = 1e-3  # in standard errors


class Freedom(NamedTuple):
    """Each location coefficient's ``units``, k x p, and those ``used`` up. ``bias`` is in theta."""

    units: Floats
    used: Floats
    bias: Floats


class LocationInformation:
    """Of the location's free coefficients, if each component had its share of every group."""

    def __init__(self, sample: Sample, layout: Layout, shares: Floats) -> None:
        alone, self._location, self._shares = layout.with_components(1), layout.span["location"], shares
        self._single = likelihood_of(sample, alone, list(alone.parts.values()))
        spread = layout.spread.reshape(layout.k, layout.width, -1)[:, self._location]
        self.spread = spread[..., spread.any(axis=(0, 1))]
        ridge = np.zeros(layout.slots.shape) if sample.ridge is None else sample.ridge
        self.ridge = np.diag(np.einsum("jp,jpa->a", ridge[:, self._location], self.spread))

    def __call__(self, theta: Floats) -> Floats:
        blocks = [-self._single.evaluate(row, 2)[2][self._location, self._location] for row in theta]
        own = self.spread.swapaxes(1, 2) @ blocks @ self.spread
        return np.einsum("j,jab->ab", self._shares, own) + self.ridge


def effect_freedom(model: Any, solution: Solution, inverse: Floats) -> Freedom | None:
    """``inverse`` is the inverse information in theta. None if a count of the groups will serve."""
    layout, sample, theta, shares = model.layout, model.sample, solution.theta, solution.proportions
    if not layout.effects or shares.min() * sample.n_units / sample.design_effect > MANY_GROUPS:
        return None
    information = LocationInformation(sample, layout, shares)
    is_variance = np.tile([part.name in ("scale", "random") for part in layout.part_at], layout.k)
    variances, axes = np.linalg.eigh(sample.design_effect * inverse * np.outer(is_variance, is_variance))
    is_kept = variances > 1e-12 * variances[-1]
    moves = (axes[:, is_kept] * np.sqrt(variances[is_kept])).T.reshape(-1, *theta.shape)
    usual = information(theta)
    slopes = np.array([information(theta + DIFFERENCE * move) - usual for move in moves]) / DIFFERENCE
    covariance = np.linalg.inv(usual)
    step = -np.einsum("mab,ab->m", slopes, covariance) / 2
    if sample.ridge is not None:  # the choice of smoothness has taken part of that step
        whole = likelihood_of(sample, layout, list(layout.parts.values()))
        step += moves.reshape(len(moves), -1) @ whole.evaluate(theta.ravel(), 1)[1] / sample.design_effect
    contrasts = sample.coordinates.bases["location"].matrix
    contrasts = (contrasts / np.abs(contrasts).max(axis=1, keepdims=True)) @ information.spread
    ridges = contrasts @ covariance
    rates = -np.einsum("jpa,mab,jpb->jpm", ridges, slopes, ridges, optimize=True)
    rates /= (ridges * contrasts).sum(axis=2, keepdims=True)  # of each coefficient's log variance
    units = 2 / (rates**2).sum(axis=2)
    return Freedom(units, (units * (rates @ step)).clip(0), -np.tensordot(step, moves, 1))
