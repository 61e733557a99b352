"""What effects can be on: each quantity's value on every row, and its slopes in the parts' predictors."""

from collections.abc import Callable

import numpy as np

from estimix.aliases import Floats
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.predict.conditional import Conditional
from estimix.mixtures.predict.observed import Observed
from estimix.mixtures.predict.slopes import Slopes, cdf_slopes, mean_slopes, variance_slopes
from estimix.results.effects.question import Quantity

SOLVED_AT_ONCE = 16_384


def is_direct(layout: Layout, observed: bool) -> bool:
    """Whether the response follows the family itself, whose quantiles take an axis of draws."""
    return layout.k == 1 and not (layout.parts["zero"].free or observed)


def values_of(own: Conditional, quantity: Quantity) -> Floats:
    """Quantities x rows, after any axis of draws, which quantiles do not take. NaN where there is none."""
    if quantity.kind == "membership":
        return own.across(own.proportions)
    if quantity.kind == "quantile":
        values = own.quantile(quantity.probability)
        return (values + _part_of_step(own, values, quantity.probability) if own.family.discrete else values)[
            None
        ]
    with np.errstate(all="ignore"):
        if isinstance(own, Observed):
            mean, variance = own.moments(1 + (quantity.kind == "std"))
        else:
            mean = own.mixed(own.component_means())
            variance = own.variance_about(mean) if quantity.kind == "std" else mean
        values = np.sqrt(variance) if quantity.kind == "std" else mean
    return np.where(np.isfinite(values), values, np.nan)[..., None, :]


def solved_by_draw(
    solve: Callable[[Conditional], Floats], under: Callable[[Floats], Conditional], tables: Floats
) -> Floats:
    """Draws x rows, of what takes no axis of draws. Draws are solved together, unless each has its shape."""
    first = under(tables[0])
    size = 1 if first.family.skewed or first.family.heavy_tailed else SOLVED_AT_ONCE // max(len(first), 1)
    if size < 2:
        return np.array([solve(under(table)) for table in tables])
    stacks = (under(tables[start : start + size]) for start in range(0, len(tables), size))
    return np.concatenate([solve(own.flattened()) for own in stacks]).reshape(len(tables), len(first))


def slopes_of(own: Conditional, layout: Layout, quantity: Quantity, values: Floats) -> list[Slopes]:
    """For each row of `values_of`."""
    if quantity.kind == "membership":
        return [{"gate": values[j] * (unit[:, None] - values)} for j, unit in enumerate(np.eye(layout.k))]
    if quantity.kind == "mean":
        return [mean_slopes(own, layout)]
    with np.errstate(all="ignore"):
        if quantity.kind == "std":
            return [_scaled(variance_slopes(own, layout), np.where(values[0] > 0, 0.5 / values[0], 0))]
        return [_quantile_slopes(own, layout, values[0])]


def _part_of_step(own: Conditional, counts: Floats, probability: float) -> Floats:
    """A count's quantile moves in steps. That of the count plus uniform noise on (0, 1) is this much more.

    It is the quantile of Machado and Santos Silva (2005).
    """
    excess = np.exp(own.log_tails(counts)[0]) - probability
    return (1 - excess / np.exp(own.log_density(counts))).clip(1e-9, 1 - 1e-9)


def _quantile_slopes(own: Conditional, layout: Layout, y: Floats) -> Slopes:
    """The cdf at a quantile stays the same, so its slopes over the density are minus the quantile's."""
    if own.family.discrete:
        counts = np.floor(y)
        mass, share = np.exp(own.log_density(counts)), y - counts
        if not isinstance(own, Observed):
            return _scaled(cdf_slopes(own, layout, counts, share), -1 / mass)
        before, upto = (_seen_cdf_slopes(own, layout, each) for each in (counts - 1, counts))
        return _scaled({part: (1 - share) * before[part] + share * upto[part] for part in upto}, -1 / mass)
    is_stuck = (y == 0) & (own.zero is not None)
    if isinstance(own, Observed):
        is_stuck |= (y <= own.bounds.censor_low) | (y >= own.bounds.censor_high)
        own = own.uncensored()
    return _scaled(cdf_slopes(own, layout, y), np.where(is_stuck, 0, -np.exp(-own.log_density(y))))


def _seen_cdf_slopes(own: Observed, layout: Layout, y: Floats) -> Slopes:
    is_inside = (y >= own.bounds.censor_low) & (y < own.bounds.censor_high)
    return _scaled(cdf_slopes(own.uncensored(), layout, y), is_inside.astype(np.float64))


def _scaled(slopes: Slopes, factors: Floats) -> Slopes:
    return {part: np.where(factors == 0, 0, values * factors) for part, values in slopes.items()}


def no_value(own: Conditional, quantity: Quantity) -> ValueError:
    """Why `values_of` gave NaN."""
    what = "mean" if quantity.kind == "mean" else "standard deviation"
    if quantity.kind == "std" or (quantity.kind == "mean" and not own.has_mean):
        reason = own.family.why_no_mean(own.at) if quantity.kind == "mean" else "its tails are too heavy"
        return ValueError(f"The response has no {what}, because {reason}. Use of='median', or a quantile.")
    return ValueError("Some rows are so far from the fitted data that their predictions overflow.")
