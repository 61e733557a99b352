"""Derivatives of a mixture's mean, variance and cdf, in each part's linear predictor."""

from collections.abc import Callable
from functools import partial

import numpy as np

from estimix.aliases import Floats
from estimix.families.base import Values
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parts import Part
from estimix.mixtures.predict.conditional import Conditional
from estimix.mixtures.predict.observed import Observed
from estimix.mixtures.predict.ranges import log_within

STEP = 1e-5

Slopes = dict[str, Floats]  # k x n for each free part. A constant's is in its entry of theta.


def mean_slopes(conditional: Conditional, layout: Layout) -> Slopes:
    family, at = conditional.family, conditional.at
    if isinstance(conditional, Observed):
        at_zero = conditional.censored(np.zeros(1))
        return _truncated_slopes(
            conditional,
            layout,
            lambda moved: conditional.component_moments(moved, 1).mean,
            at_zero,
            conditional.mean(),
        )
    if not family.additive:
        means = family.mean(at)
        known = {"location": means} if family.has_log_link else {}
        return _slopes(conditional, layout, at, family.mean, means, 0.0, known)
    # Differences are taken at a location of zero, where a distant one cannot swamp them.
    centred = at._replace(location=np.zeros((1, 1)))
    return _slopes(
        conditional, layout, centred, family.mean, family.mean(at), 0.0, {"location": np.ones((1, 1))}
    )


def variance_slopes(conditional: Conditional, layout: Layout) -> Slopes:
    """The mean may be held, as the mean square about it is least there."""
    family, at, mean = conditional.family, conditional.at, conditional.mean()
    if isinstance(conditional, Observed):

        def seen_squares(moved: Values) -> Floats:
            own = conditional.component_moments(moved, 2)
            return own.variance + (own.mean - mean) ** 2

        at_zero = (conditional.censored(np.zeros(1)) - mean) ** 2
        return _truncated_slopes(conditional, layout, seen_squares, at_zero, conditional.variance())

    def squares(moved: Values) -> Floats:
        return family.variance(moved) + (family.mean(moved) - mean) ** 2

    known = {"location": 2 * (family.mean(at) - mean)} if family.additive else {}
    return _slopes(conditional, layout, at, squares, None, mean**2, known)


def cdf_slopes(conditional: Conditional, layout: Layout, y: Floats, share: Floats | None = None) -> Slopes:
    """Of the probability at or below y, which has a value for each row.

    For a latent count, only this ``share`` of the probability at y may count.
    """
    family, at = conditional.family, conditional.at
    if isinstance(conditional, Observed):
        floor, ceiling = conditional.bounds[:2]

        def share_below(moved: Values) -> Floats:
            below, whole = (
                log_within(family, moved, floor, end) for end in (np.minimum(y, ceiling), ceiling)
            )
            return np.exp(below - np.maximum(whole, -np.finfo(float).max))

        whole = np.exp(conditional.log_tails(y)[0])
        return _truncated_slopes(conditional, layout, share_below, np.heaviside(y, 1.0), whole)

    if share is not None:  # a probability costs far less than a second cdf

        def below(moved: Values) -> Floats:
            return family.cdf(y, moved) - (1 - share) * np.exp(family.log_density(y, moved))

        slope = share * family.cdf_slope(y, at) + (1 - share) * family.cdf_slope(y - 1, at)
        return _slopes(conditional, layout, at, below, None, np.where(y > 0, 1, share), {"location": slope})

    known = {"location": (slope := family.cdf_slope(y, at))}
    if family.standardised:
        with np.errstate(divide="ignore", invalid="ignore"):
            known["scale"] = np.where(slope == 0, 0, slope * (family.link(y, at.trials) - at.location) / 2)
    return _slopes(conditional, layout, at, partial(family.cdf, y), None, np.heaviside(y, 1.0), known)


def _truncated_slopes(
    observed: Observed, layout: Layout, function: Callable[[Values], Floats], of_zero: Floats, whole: Floats
) -> Slopes:
    """For an average ``whole`` = N / D within the truncation limits. Its slope is (dN - whole dD) / D.

    ``function`` gives each component's own average there.
    """
    (floor, ceiling), log_mass = observed.bounds[:2], observed.log_mass()

    def excess(at: Values) -> Floats:
        return np.exp(log_within(observed.family, at, floor, ceiling) - log_mass) * (function(at) - whole)

    if observed.zero is not None:
        of_zero = np.exp(np.where((floor <= 0) & (ceiling >= 0), -log_mass, -np.inf)) * (of_zero - whole)
    return _slopes(observed, layout, observed.at, excess, None, of_zero, {})


def _slopes(
    conditional: Conditional,
    layout: Layout,
    at: Values,
    function: Callable[[Values], Floats],
    own: Floats | None,
    of_zero: Floats | float,
    known: Slopes,
) -> Slopes:
    """``function`` gives the components' values, ``own`` if known. An extra zero has ``of_zero``."""
    shares, zero = conditional.proportions, 0.0 if conditional.zero is None else conditional.zero
    slopes = {}
    for name in ("location", "scale", "skew", "df"):
        if (part := layout.parts[name]).free:
            if name not in known:
                low, high, width = _either_side(conditional, part, at)
                with np.errstate(invalid="ignore"):
                    known[name] = (function(high) - function(low)) / width
                if name == "df":  # a log-t has moments only at an infinite df, which has no error
                    known[name] = np.where(np.isinf(at.df) & ~np.isfinite(known[name]), 0, known[name])
            slopes[name] = shares * (1 - zero) * known[name]
    if conditional.zero is not None or layout.k > 1:
        own = function(at) if own is None else own
        if conditional.zero is not None:
            slopes["zero"] = shares * zero * (1 - zero) * (of_zero - own)
            own = own + zero * (of_zero - own)
        if layout.k > 1:
            slopes["gate"] = shares * (own - conditional.mixed(own))
    return {name: conditional.across(values) for name, values in slopes.items()}


def _either_side(conditional: Conditional, part: Part, at: Values) -> tuple[Values, Values, Floats | float]:
    """The parameters with one part moved a little each way, and the distance between them."""
    field = {"scale": "sigma"}.get(part.name, part.name)
    value = getattr(at, field)
    step: Floats | float = STEP
    if part.link.bounded:  # the entry is 1 / df or sigma^2, and must stay above zero
        power = -1.0 if part.name == "df" else 2.0
        entry = value**power
        step = STEP * np.maximum(np.abs(1 - entry), 1e-3) if part.name == "df" else STEP * (entry + 1e-2)
        ends = np.maximum(entry - step, 1e-300), entry + step
        return (
            at._replace(**{field: ends[0] ** (1 / power)}),
            at._replace(**{field: ends[1] ** (1 / power)}),
            ends[1] - ends[0],
        )
    if part.name in ("scale", "df"):
        factor = np.exp(STEP / 2 if part.name == "scale" else STEP)
        return at._replace(**{field: value / factor}), at._replace(**{field: value * factor}), 2 * STEP
    if part.name == "location" and conditional.family.additive:
        step = STEP * at.sigma
    if part.name == "skew":
        step = STEP * (1 + np.abs(value))
    return at._replace(**{field: value - step}), at._replace(**{field: value + step}), 2 * step
