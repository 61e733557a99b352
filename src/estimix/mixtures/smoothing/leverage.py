"""What keeps a single component's scale honest beside a supple location.

A curve that passes near a few rows draws the scale down there, which draws the curve nearer still. Two things
stop that: the restricted-likelihood correction, and the scale's expected information.
"""

import numpy as np

from estimix.aliases import Floats
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.smoothing.marginal import inverse
from estimix.mixtures.smoothing.part_basis import PartBasis

CENSORED_INFORMATION = 0.3  # on the scale, against an exact row's


def has_own_scale(layout: Layout) -> bool:
    """A mixture has the default penalty for the same purpose, and a count's scale cannot collapse."""
    return layout.k == 1 and not layout.family.discrete


class ScaleGuard:
    def __init__(self, sample: Sample, layout: Layout) -> None:
        self.sample, self.layout = sample, layout
        self.weights = np.ones(sample.rows) if sample.row_weights is None else sample.row_weights
        self.weights = self.weights if sample.in_family is None else self.weights * sample.in_family
        is_plain = sample.observation is None and sample.mass is None and not layout.effects
        self.is_normal = is_plain and layout.family.name in ("normal", "log-normal")
        self.location, self.scale = PartBasis(sample, "location"), PartBasis(sample, "scale")
        if layout.parts["scale"].curves:
            shares = 1 if sample.is_exact is None else np.where(sample.is_exact, 1, CENSORED_INFORMATION)
            self._gram = self.scale.gram(self.weights * shares)

    def expected(self, observed: Floats) -> Floats:
        """The scale's information if every row had the same. A row that is fitted exactly shows none."""
        level = self.sample.means["scale"] + 1e-8
        return self._gram * abs(level @ observed @ level) / (level @ self._gram @ level)

    def slopes(self, theta: Floats, information: Floats, edf: float) -> Floats:
        """The gradient in theta of half the sum of leverage times log sigma^2, which integrating out adds.

        The leverages are those that the curves add to the dense columns' own, and they sum to ``edf``.
        """
        sample, layout, total = self.sample, self.layout, self.sample.design_effect * edf / 2
        if not layout.parts["scale"].varies:
            return np.full(1, total)
        span, p = layout.span["location"], layout.parts["location"].n_dense
        covariance = inverse(information[span, span])
        covariance[:p, :p] -= inverse(information[:p, :p])
        logs = sample.times("scale", theta[0, layout.span["scale"]])
        if "scale" in sample.offsets:
            logs += sample.offsets["scale"][: sample.rows]
        leverages = self.location.forms(covariance).clip(0) * np.exp(logs.min() - logs) * self.weights
        return self.scale.sums(leverages * (total / (leverages.sum() or 1)))
