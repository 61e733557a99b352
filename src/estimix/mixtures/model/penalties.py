"""The weights of the default penalty. docs/mathematics.md gives its terms, and explains these values."""

import math

from estimix._core.fit.penalty import Penalty
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.sample import Sample

LEVEL_WEIGHT = 0.1
SKEW_WEIGHT = 0.75
EXTREME_SKEW_WEIGHT = 30
GATE_WEIGHT = 0.5
SHAPE_MARGIN = 0.25  # over the p / 2 that p exactly fitted rows gain from a tilt of the scale
CROWDED_ROWS = 5  # for each coefficient; with fewer, a component can pick rows that suit a tilted scale


def default_penalty(sample: Sample, layout: Layout) -> Penalty:
    k, means = layout.k, sample.means
    p, q, gate_means = len(means["location"]), len(means["scale"]), means["gate"]
    # Without an intercept in the gate, the logit's mean is no free direction, and is penalised too.
    length = math.sqrt(gate_means @ gate_means)
    skew_repeats = k if "skew" in layout.shared else 1
    # The objective is ``effect`` times that of ``rows`` rows of equal weight.
    effect = sample.design_effect
    rows = sample.total / effect
    crowding = min(1, CROWDED_ROWS * k * (p + q) / rows) ** 2 if k > 1 else 0
    return Penalty(
        k,
        sample.total,
        means["scale"],
        gate_means / length if length > 0.999 else 0 * gate_means,
        level=LEVEL_WEIGHT * (effect * layout.own_coefficients) ** 2,
        shape=effect * (p / 2 + SHAPE_MARGIN + (q - 1) * crowding),
        skew=effect * SKEW_WEIGHT / skew_repeats,
        extreme_skew=effect * EXTREME_SKEW_WEIGHT * (k - 1) * (p + q) / rows / skew_repeats,
        tail=effect * k * p**2 / rows if layout.estimates_df else 0,
        gate=effect * GATE_WEIGHT,
    )
