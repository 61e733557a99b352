"""What integrating the location's curves out does for the covariance of ``random=``.

A curve in a group's own covariates, or an ``re`` of whole groups, can stand for part of the groups' effects.
Were it taken as known, that part would be missing from their variance.
"""

import math

import numpy as np

from estimix._core.fit.climb import Ascent
from estimix.aliases import Floats
from estimix.mixtures.inference.random_effects_freedom import LocationInformation
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.random_effects import factor_places, to_entries, to_factor
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.smoothing.marginal import inverse

# With fewer edf at stake, the bias is like maximum likelihood's own, or under a tenth of a standard error.
LEAST_EDF, LEAST_EDF_BY_ROOT_GROUPS = 2.0, 0.15
CLOSE_ENOUGH, LEAST_RATE = 1e-8, 0.1
DIFFERENCE = 1e-4  # of the variance of a group's estimated effect


class Restrictor:
    """``held`` is the sample's ``restriction``. ``ceded`` is the edf that the effects give up to curves."""

    def __init__(self, sample: Sample, layout: Layout) -> None:
        self.sample, self.layout, q = sample, layout, len(layout.effects)
        self.held, self.ceded = (np.zeros(1), np.zeros((q, q))), 0.0
        self.groups = sample.n_units / sample.design_effect
        self._rate, self._last = 1.0, np.zeros((q, q))

    def is_needed(self, ascent: Ascent, edf: float) -> bool:
        """At a maximum without the term, where the location's curves have ``edf``."""
        if edf < (least := max(LEAST_EDF, LEAST_EDF_BY_ROOT_GROUPS * math.sqrt(self.groups))):
            return False
        factor, slopes = to_factor(ascent.theta[0, self.layout.span["random"]]), self._slopes(ascent)
        return bool(np.sum(slopes @ factor * factor) + self._noise(ascent.theta) * slopes.trace() > least)

    def update(self, ascent: Ascent, edf: float) -> float:
        """Matches the term's slope to the integral's, at a maximum. Returns the gain that this promises."""
        (weight, matrix), effect, span = self.held, self.sample.design_effect, self.layout.span["random"]
        factor, slopes = to_factor(ascent.theta[0, span]), self._slopes(ascent)
        before = weight[0] / effect * matrix / (1 + np.sum(matrix @ factor * factor))
        curvatures = np.abs(ascent.information.diagonal()[self.layout.slots[0, span]]) + 1e-8
        change = effect * ((slopes - before) @ factor)[factor_places(len(factor))] / np.sqrt(curvatures)
        if (gain := float(change @ change) / 2) < CLOSE_ENOUGH:
            return 0.0
        # The integral is more concave than the term, so a full step can swing to and fro.
        swings = np.sum((slopes - before) * self._last) < 0
        self._rate, self._last = (
            np.clip(self._rate * (0.6 if swings else 1.2), LEAST_RATE, 1),
            slopes - before,
        )
        slopes = before + self._rate * (slopes - before)
        self.ceded = float(np.sum(slopes @ factor * factor))
        # With balanced groups the term is exact if its weight is the edf that it would take at most.
        spare = max(min(edf - self.ceded, (self.groups - self.ceded) / 2), 1.0)
        weight[0], matrix[:] = effect * (self.ceded + spare), slopes / spare
        return gain

    def _noise(self, theta: Floats) -> float:
        """The variance of an average group's estimated effect."""
        sample = self.sample
        return math.exp(sample.log_variances(theta, self.layout).min()) * sample.n_units / sample.total

    def _slopes(self, ascent: Ascent) -> Floats:
        """Those in the covariance of minus the log determinant of the curves' information."""
        layout, theta, span = self.layout, ascent.theta, self.layout.span["random"]
        information = LocationInformation(self.sample, layout, ascent.counts / ascent.counts.sum())
        usual = information(theta)
        plain = np.ix_(*[information.ridge.diagonal() == 0] * 2)
        covariance = inverse(usual)
        covariance[plain] -= np.linalg.inv(usual[plain])
        factor, unit = to_factor(theta[0, span]), np.eye(len(layout.effects))
        step = DIFFERENCE * (self._noise(theta) + np.linalg.eigvalsh(factor @ factor.T)[0])

        def along(axis: Floats) -> float:
            wider = theta.copy()
            wider[:, span] = to_entries(np.column_stack([factor, math.sqrt(step) * axis]))
            return float(np.sum((usual - information(wider)) * covariance)) / step

        slopes = np.diag([along(axis) for axis in unit])
        for a, b in zip(*np.tril_indices(len(unit), -1), strict=True):
            slopes[a, b] = slopes[b, a] = (along(unit[a] + unit[b]) - slopes[a, a] - slopes[b, b]) / 2
        values, vectors = np.linalg.eigh(slopes)
        return vectors * values.clip(0) @ vectors.T
