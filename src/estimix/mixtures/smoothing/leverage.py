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

LOW_LEVERAGE, LONGEST_LOG = 0.1, 100
PINCHED_ROWS = 5
CENSORED_INFORMATION = 0.3  # on the scale, against an exact row's


def has_own_scale(layout: Layout) -> bool:
    """A mixture has the default penalty for the same purpose."""
    return layout.k == 1 and layout.family.scaled


def has_scale_spline(layout: Layout) -> bool:
    """Of a single density, as a count's scale cannot collapse."""
    is_density = layout.k == 1 and not layout.family.discrete
    return is_density and any(curve.kind != "re" for curve in layout.parts["scale"].curves)


def is_pinched(theta: Floats, sample: Sample, layout: Layout) -> bool:
    """Whether one row's scale is so small that it has much of the precision of them all."""
    logs = _log_variances(theta, sample, layout)
    weights = 1 if sample.row_weights is None else sample.row_weights
    return bool(np.sum(np.exp(logs.min() - logs) * weights) < PINCHED_ROWS)


def _log_variances(theta: Floats, sample: Sample, layout: Layout) -> Floats:
    logs = sample.times("scale", theta[0, layout.span["scale"]])
    return logs + sample.offsets["scale"][: sample.rows] if "scale" in sample.offsets else logs


class ScaleGuard:
    def __init__(self, sample: Sample, layout: Layout) -> None:
        self.sample, self.layout = sample, layout
        self.scale_edf = 0.0  # of the scale's splines, which its owner keeps up to date
        self.weights = np.ones(sample.rows) if sample.row_weights is None else sample.row_weights
        self.weights = self.weights if sample.in_family is None else self.weights * sample.in_family
        is_plain = sample.observation is None and sample.mass is None and not layout.effects
        self.is_normal = is_plain and layout.family.name in ("normal", "log-normal")
        self.location, self.scale = PartBasis(sample, "location"), PartBasis(sample, "scale")
        if layout.parts["scale"].curves and not layout.family.discrete:
            shares = 1 if sample.is_exact is None else np.where(sample.is_exact, 1, CENSORED_INFORMATION)
            self._gram = self.scale.gram(self.weights * shares)

    def expected(self, observed: Floats) -> Floats:
        """The scale's information if every row had the same. A row that is fitted exactly shows none."""
        level = self.sample.means["scale"] + 1e-8
        return self._gram * abs(level @ observed @ level) / (level @ self._gram @ level)

    def restored(self, edf: float) -> float:
        """The degrees of freedom to correct for, when the location's penalised columns have ``edf``.

        The dense columns count once either part bends, so that straight lines keep their maximum likelihood.
        """
        return edf + min(edf + self.scale_edf, 1) * self.layout.parts["location"].n_dense

    def correction(self, theta: Floats, information: Floats, ridge: Floats, edf: float) -> Floats:
        """What integrating the location out adds, in the scale's entries of theta.

        The first row is its gradient, that of half the sum of leverage times log sigma^2. The rest are a root
        of its curvature, which matters only where leverages are high.
        """
        sample, layout, restored = self.sample, self.layout, self.restored(edf)
        size, effect = len(layout.columns["scale"]), sample.design_effect
        out = np.zeros((1 + size, size))
        if not (layout.parts["scale"].varies or layout.family.discrete):
            out[0] = effect * restored / 2
            return out
        span, p = layout.span["location"], layout.parts["location"].n_dense
        covariance = inverse(information[span, span])
        lost = covariance * ridge[0, span]
        covariance[:p, :p] -= max(1 - edf - self.scale_edf, 0) * inverse(information[:p, :p])
        logs = _log_variances(theta, sample, layout)
        if layout.family.discrete:
            return self._for_counts(theta, self.location.forms(covariance).clip(0), logs, restored)
        leverages = self.location.forms(covariance).clip(0) * np.exp(logs.min() - logs)
        leverages *= restored / (leverages @ self.weights or 1)
        out[0] = self.scale.sums(leverages * self.weights) * effect / 2
        if len(high := np.flatnonzero(leverages > LOW_LEVERAGE)):
            # A row with coefficients of its own has curvature h (1 - h) / 2. The sum is tr(F - FF) / 2.
            spare = (1 - leverages).clip(0) * self.weights
            share = (lost.trace() - (lost * lost.T).sum()) / (leverages @ spare or 1)
            columns = sample.matrix("scale", high)
            curvature = (
                columns * (leverages[high] - LOW_LEVERAGE) * spare[high] @ columns.T / (1 - LOW_LEVERAGE)
            )
            values, vectors = np.linalg.eigh(curvature * min(share, 1) * effect / 2)
            out[1:] = (vectors * np.sqrt(values.clip(0))).T
        return out

    def _for_counts(self, theta: Floats, forms: Floats, scales: Floats, restored: float) -> Floats:
        """Cox and Reid's (1987) adjustment. A row's information on its location is 1 / (1 / mu + sigma^2).

        ``scales`` is the predictor of the scale: sigma^2 itself if that is constant, and otherwise its log.
        """
        sample, varies = self.sample, self.layout.parts["scale"].varies
        logs = sample.baseline() + sample.times("location", theta[0, self.layout.span["location"]])
        variances = np.exp(scales.clip(-LONGEST_LOG, LONGEST_LOG)) if varies else scales
        information = 1 / (np.exp(-logs.clip(-LONGEST_LOG, LONGEST_LOG)) + variances)
        halves = forms * information * self.weights
        halves *= sample.design_effect * restored / 2 / (halves.sum() or 1)
        if varies:
            slopes = self.scale.sums(halves * information * variances)
            return np.vstack([slopes, np.zeros((len(slopes),) * 2)])
        return np.array([[halves @ information], [np.sqrt(halves @ information**2)]])
