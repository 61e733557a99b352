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
    choices = np.array([*sizes, *(-size for size in sizes)])
    skews = choices[rng.integers(len(choices), size=(len(starts), len(groups)))]
    return _reskewed(surface, starts, skews)  # a shared skew's one column serves every component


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
    trials = [{group: side * size} for group, size in sizes.items() for side in (1, -1)]
    values = [surface.value(start) for start in _with_skews(surface, theta, trials)]
    return {
        group: size if above >= below else -size
        for (group, size), above, below in zip(sizes.items(), values[::2], values[1::2], strict=True)
    }


def _restart(surface: Surface, maximum: Maximum, skews: dict[Group, float], found: list[Maximum]) -> Maximum:
    start = _with_skews(surface, maximum.ascent.theta, [skews])[0]
    if maximum.ascent.outcome != Outcome.CONVERGED:
        start = reined_in(surface, start, LARGE_SKEW)
    ascent = surface.climb(start, em_steps=1, known=heights(found), floor=floor_under(found, RIDGE_MARGIN))
    return Maximum(ascent, maximum.starts)


def _with_skews(surface: Surface, theta: Floats, changes: list[dict[Group, float]]) -> Floats:
    """A copy of theta for each set of changes."""
    skews = np.full((len(changes), len(theta)), np.nan)
    for at, change in enumerate(changes):
        for group, skew in change.items():
            skews[at, group[0] : group[-1] + 1] = skew
    return _reskewed(surface, theta[None].repeat(len(changes), axis=0), skews)


def _reskewed(surface: Surface, thetas: Floats, skews: Floats) -> Floats:
    """The thetas with new skews, except where NaN. Each component keeps about its mean and variance."""
    layout, sample, out = surface.layout, surface.sample, thetas.copy()
    old, is_kept = _skews(surface, thetas), np.isnan(skews)
    new = np.where(is_kept, old, skews)
    before, after = _skew_normal_mean(old), _skew_normal_mean(new)
    sigmas = np.exp(0.5 * np.minimum(sample.log_variances(thetas, layout), 200))
    ratios = (1 - before**2) / (1 - after**2)
    shifts = sigmas * (before - np.sqrt(ratios) * after)
    out[..., layout.span["location"]] += shifts[..., None] * sample.means["location"]
    out[..., layout.span["scale"]] += np.log(ratios)[..., None] * sample.means["scale"]
    np.copyto(out[..., layout.span["skew"]], new[..., None] * sample.means["skew"], where=~is_kept[..., None])
    return layout.tidy(out) if layout.shared else out


def _skew_normal_mean(skews: Floats) -> Floats:
    return math.sqrt(2 / math.pi) * skews / np.hypot(1, skews)
