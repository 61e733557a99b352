"""Gives a maximum its skew. A component can have a maximum on each side of zero, and a false one at zero."""

import math
from collections.abc import Sequence

import numpy as np

from estimix._core.fit.climb import Outcome
from estimix.aliases import Floats
from estimix.mixtures.search.maxima import Maximum, distinct, floor_under, heights
from estimix.mixtures.search.objective import Surface

RESTART_SKEW = 1.5
VARIED_SKEWS = (0, RESTART_SKEW, 4, 12)
LARGE_SKEW = 20
RIDGE_MARGIN = 1  # along the ridge near zero skew, a climb gains more than Newton's model foretells

Group = tuple[int, ...]  # components that have one skew


def with_random_skews(
    surface: Surface, starts: Floats, rng: np.random.Generator, sizes: Sequence[float] = (RESTART_SKEW,)
) -> Floats:
    groups = _groups(surface)
    skews = rng.choice([*sizes, *(-size for size in sizes)], (len(starts), len(groups)))
    pairs = zip(starts, skews.tolist(), strict=True)
    return np.array([_reskewed(surface, theta, dict(zip(groups, row, strict=True))) for theta, row in pairs])


def add_skew(surface: Surface, symmetric: Maximum, found: list[Maximum]) -> list[Maximum]:
    """Climbs from the likelier sign of each skew, and from zero if that ends lower than it began."""
    theta = symmetric.ascent.theta
    signs = _likelier_signs(surface, theta, dict.fromkeys(_groups(surface), 1.0))
    skewed = _restart(surface, symmetric, signs, found)
    if skewed.usable and skewed.ascent.value > symmetric.ascent.value:
        return [skewed]
    return [skewed, Maximum(surface.climb(theta), symmetric.starts)]


def try_other_skews(surface: Surface, maximum: Maximum, only_stuck: bool = False) -> Maximum:
    """Restarts skews stuck at zero on both sides of it, and others on the far side. Keeps the best."""
    if not (surface.layout.slanted and maximum.usable):
        return maximum
    groups, theta = _groups(surface), maximum.ascent.theta
    stuck = {group: away for group in groups if (away := _escape(surface, maximum, group))}
    together = []  # neighbouring components can trade their tails, so they also move at once
    if len(stuck) > 1:
        together.append(_likelier_signs(surface, theta, stuck))
    elif len(groups) > 1 and not only_stuck:
        together.append(
            {group: -math.copysign(RESTART_SKEW, _skews(surface, theta)[group[0]]) for group in groups}
        )
    for skews in together:
        maximum = distinct([maximum, _restart(surface, maximum, skews, [maximum])])[0]
    for group in groups:
        opposite = -math.copysign(RESTART_SKEW, _skews(surface, maximum.ascent.theta)[group[0]])
        away = _escape(surface, maximum, group)
        for skew in [away, -away] if away else [] if only_stuck else [opposite]:
            maximum = distinct([maximum, _restart(surface, maximum, {group: skew}, [maximum])])[0]
    return maximum


def reined_in(surface: Surface, theta: Floats, limit: float) -> Floats:
    """Theta with each skew past ``limit`` drawn back, to give a runaway room to settle again."""
    out, skew = theta.copy(), surface.layout.parts["skew"]
    sizes = np.abs(theta[:, skew.span]).max(axis=1, keepdims=True)
    if skew.free:
        out[:, skew.span] *= np.where(sizes > limit, LARGE_SKEW / np.maximum(sizes, limit), 1)
    return out


def _skews(surface: Surface, theta: Floats) -> Floats:
    return surface.layout.parts["skew"].level(theta, surface.sample.means)


def _groups(surface: Surface) -> list[Group]:
    components = range(surface.layout.k)
    return (
        [tuple(components)]
        if surface.layout.tied[surface.layout.span["skew"]].any()
        else [(j,) for j in components]
    )


def _escape(surface: Surface, maximum: Maximum, group: Group) -> float:
    """How far to move a skew that is stuck at zero, or 0 if it is not.

    With nearly normal tails the likelihood is level there, over a width that shrinks as n^(-1/6).
    """
    skew, tail = (
        surface.layout.parts[name].level(maximum.ascent.theta[group[0]], surface.sample.means)
        for name in ("skew", "df")
    )
    away = min(RESTART_SKEW, 5 * sum(maximum.ascent.counts[j] for j in group) ** (-1 / 6))
    return away if abs(skew) < 0.25 * away and tail < 0.05 else 0.0


def _likelier_signs(surface: Surface, theta: Floats, sizes: dict[Group, float]) -> dict[Group, float]:
    def height(group: Group, skew: float) -> float:
        return surface.value(_reskewed(surface, theta, {group: skew}))

    return {
        group: size if height(group, size) >= height(group, -size) else -size for group, size in sizes.items()
    }


def _restart(surface: Surface, maximum: Maximum, skews: dict[Group, float], found: list[Maximum]) -> Maximum:
    start = _reskewed(surface, maximum.ascent.theta, skews)
    if maximum.ascent.outcome != Outcome.CONVERGED:
        start = reined_in(surface, start, LARGE_SKEW)
    ascent = surface.climb(start, em_steps=1, known=heights(found), floor=floor_under(found, RIDGE_MARGIN))
    return Maximum(ascent, maximum.starts)


def _reskewed(surface: Surface, theta: Floats, skews: dict[Group, float]) -> Floats:
    """Theta with new skews, each component keeping about its mean and variance."""
    layout, sample, out = surface.layout, surface.sample, theta.copy()
    location, scale = layout.span["location"], layout.span["scale"]
    old, levels = _skews(surface, theta).tolist(), sample.log_variances(theta, layout).tolist()
    for group, skew in skews.items():
        for j in group:
            before, after = _skew_normal_mean(old[j]), _skew_normal_mean(skew)
            sigma = math.exp(0.5 * min(levels[j], 200))
            stretch = math.sqrt((1 - before**2) / (1 - after**2))
            out[j, location] += sigma * (before - stretch * after) * sample.means["location"]
            out[j, scale] += 2 * math.log(stretch) * sample.means["scale"]
            out[j, layout.span["skew"]] = skew * sample.means["skew"]
    return layout.tidy(out) if layout.tied[: layout.span["skew"].stop].any() else out


def _skew_normal_mean(skew: float) -> float:
    return math.sqrt(2 / math.pi) * skew / math.hypot(1, skew)
