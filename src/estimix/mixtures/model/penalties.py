"""The default penalty, as a list of terms. docs/mathematics.md gives them, with their reasons."""

import math
from collections.abc import Iterable

import numpy as np

from estimix._core.fit.penalty import (
    CutOff,
    Level,
    Quadratic,
    Radial,
    Restriction,
    Ridge,
    Shape,
    Spread,
    Term,
    Tilt,
)
from estimix.aliases import Floats
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parameters import plain_theta
from estimix.mixtures.model.parts import Part
from estimix.mixtures.model.rows import Sample

LEVEL_WEIGHT = 0.1
SKEW_WEIGHT, SKEW_WIDTH = 0.75, 4  # a skew up to the width is hardly penalised
EXTREME_SKEW_WEIGHT, EXTREME_SKEW_WIDTH = 30, 10
CUT_WEIGHT = 1  # sigma |skew| = 1 then costs 2.8, more than the 1 or 2 that chance gains there
LOG_WEIGHT, LOG_WIDTH = 0.5, 2.5  # for a predictor of log odds, or of a log
SHAPE_MARGIN = 0.25  # over the p / 2 that p exactly fitted rows gain from a tilt of the scale
CROWDED_ROWS = 5  # for each coefficient; with fewer, a component can pick rows that suit a tilted scale
ROWS_FOR_MANY_TILTS = 40  # the same, for each scale covariate after the first


def default_penalty(sample: Sample, layout: Layout) -> list[Term]:
    """With unequal weights, the objective is the design effect times that of fewer, equal rows."""
    terms = _radial_terms(sample, layout, layout.parts.values())
    terms += _shape_terms(sample, layout) + _log_terms(sample, layout)
    return terms if layout.family.discrete else terms + _scale_terms(sample, layout)


def smoothing_penalty(sample: Sample, layout: Layout) -> list[Term]:
    """That of the smoothing parameters which the sample carries."""
    terms: list[Term] = [] if sample.ridge is None else [Ridge(sample.ridge)]
    if (tilt := sample.tilt) is not None:
        span = layout.span["scale"]
        terms += [Tilt(span, tilt[0], tilt[1]), Quadratic(span, tilt[0], tilt[2:])]
    if sample.restriction is not None:
        terms.append(Restriction(layout.span["random"], *sample.restriction))
    return terms


def smooth_shape_penalty(sample: Sample, layout: Layout) -> list[Term]:
    """What a shape with smooths keeps of the default penalty, even when that is off.

    Smoothing leaves a curve's straight line free, and the data often send that to infinity at one end.
    """
    terms = _radial_terms(sample, layout, [part for part in layout.parts.values() if part.curves])
    if sample.props_scale:
        weight = sample.design_effect * (1 + SHAPE_MARGIN)  # as for a straight line, through two rows
        terms.append(Shape(layout.span["scale"], weight, sample.means["scale"], sample.total))
    return terms + _cut_off_terms(sample, layout) if layout.parts["skew"].curves else terms


def _radial_terms(sample: Sample, layout: Layout, parts: Iterable[Part]) -> list[Term]:
    """For those of ``parts`` that are a skew, a log or log odds."""
    terms: list[Term] = []
    for part in parts:
        weight = sample.design_effect / repeats(layout, part.name) if part.free else 0
        if weight and part.name == "skew":
            terms.append(Radial(part.span, weight * SKEW_WEIGHT, np.zeros(len(part.columns)), SKEW_WIDTH, 1))
        elif weight and (part.exponent or part.name == "zero"):
            centre = plain_theta(layout, sample)[0, part.span]
            terms.append(Radial(part.span, weight * LOG_WEIGHT, centre, LOG_WIDTH, 1))
    return terms


def _scale_terms(sample: Sample, layout: Layout) -> list[Term]:
    """A density grows without limit as its scale shrinks onto a few rows. A probability cannot."""
    k, effect, span, means = layout.k, sample.design_effect, layout.span["scale"], sample.means["scale"]
    p, q = layout.parts["location"].nominal_size, layout.parts["scale"].nominal_size
    terms: list[Term] = []
    if k > 1:
        terms.append(
            Level(span, LEVEL_WEIGHT * (effect * layout.own_coefficients) ** 2 / sample.n_units, means, k)
        )
    if layout.parts["scale"].varies:
        crowding = k * (p + q) * effect / sample.n_units if k > 1 else 0
        # One scale slope is hardly penalised unless rows are very few. More slopes can overfit, so cost more.
        tilts = (q > 1) * min(1, CROWDED_ROWS * crowding) ** 2
        tilts += max(q - 2, 0) * min(1, ROWS_FOR_MANY_TILTS * crowding)
        terms.append(Shape(span, effect * (p / 2 + SHAPE_MARGIN + tilts), means, sample.total))
    return terms + _cut_off_terms(sample, layout)


def _cut_off_terms(sample: Sample, layout: Layout) -> list[Term]:
    if layout.family.cut_width == math.inf:
        return []
    weight = sample.design_effect * CUT_WEIGHT / min(repeats(layout, "scale"), repeats(layout, "skew"))
    return [CutOff(layout.span["scale"], weight, sample.means["scale"], layout.family.cut_width)]


def is_cut_off(theta: Floats, sample: Sample, layout: Layout) -> bool:
    """Whether some component's sigma |skew|, as `CutOff` measures it, is past its family's width."""
    if layout.family.cut_width == math.inf:
        return False
    sigmas = layout.parts["scale"].natural(layout.parts["scale"].level(theta, sample.means))
    return bool(
        (sigmas * np.linalg.norm(theta[:, layout.span["skew"]], axis=1) > layout.family.cut_width).any()
    )


def _shape_terms(sample: Sample, layout: Layout) -> list[Term]:
    k, effect, skew, df = layout.k, sample.design_effect, layout.parts["skew"], layout.parts["df"]
    p, q, rows = (
        layout.parts["location"].nominal_size,
        layout.parts["scale"].nominal_size,
        sample.total / effect,
    )
    terms: list[Term] = []
    if skew.free and k > 1:
        extreme = effect / repeats(layout, "skew") * EXTREME_SKEW_WEIGHT * (k - 1) * (p + q) / rows
        terms.append(Radial(skew.span, extreme, np.zeros(len(skew.columns)), EXTREME_SKEW_WIDTH, 2))
    if df.free and not df.varies:
        terms.append(
            Quadratic(df.span, np.zeros(1), np.full((1, 1), math.sqrt(2 * effect * k * p**2 / rows)))
        )
    return terms


def _log_terms(sample: Sample, layout: Layout) -> list[Term]:
    """A log, or log odds, runs to infinity where the data allow a mean, a chance or a tail of zero."""
    k, family, weight = layout.k, layout.family, LOG_WEIGHT * sample.design_effect
    terms: list[Term] = []
    if layout.gated and k > 1:  # the search also fits one component to a gated model's rows
        # Without an intercept in the gate, the logit's mean is no free direction, and is penalised too.
        means = sample.means["gate"]
        length = math.sqrt(means @ means)
        terms.append(
            Spread(
                layout.span["gate"],
                weight / (k - 1),
                means / length if length > 0.999 else 0 * means,
                LOG_WIDTH,
            )
        )
    if (family.discrete or sample.bounds is not None) and k > 1:  # a component can hide past a limit
        width = LOG_WIDTH * (1 if family.discrete else sample.coordinates.spread)
        terms.append(Spread(layout.span["location"], weight / (k - 1), 0 * sample.means["location"], width))
    return terms


def repeats(layout: Layout, part: str) -> int:
    """A term is summed over the components, and what they share should count once."""
    return layout.k if layout.tied[layout.span[part]].all() else 1
