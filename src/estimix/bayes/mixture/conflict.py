"""Where prior and data conflict, the posterior can have modes far from every maximum of the likelihood."""

import numpy as np

from estimix.aliases import Floats
from estimix.bayes.mixture.coordinates import Space
from estimix.bayes.mixture.random_effects_prior import with_positive_diagonal
from estimix.mixtures.search.group_starts import seeder_for, thinner_for

MOST_FALL = 4.0  # in logs, for each component
NEARLY_ZERO = 1 / 30  # of a bounded entry, such as 1 / df: the likelihood changes little below this
SEEDS, HIGHEST_SEEDS, SEED_SPACING = 64, 4, 4
MOST_MOVED = 3  # components that are moved to the prior one at a time


def is_conflicted(space: Space, theta: Floats) -> bool:
    """Whether the prior at the likelihood's maximum, ``theta``, is far below its own top.

    If it is not, any point as high has a likelihood near the maximum, where the search has already looked.
    """
    top, theta = _prior_centre(space, theta), with_positive_diagonal(theta.copy(), space.layout)
    theta[:, space.layout.bounded] = np.maximum(theta[:, space.layout.bounded], NEARLY_ZERO)
    if space.layout.gated:
        top[:, space.layout.span["gate"]] = 0
    fall = space.density.log_prior(top.ravel()) - space.density.log_prior(theta.ravel())
    return fall > MOST_FALL * len(theta)


def prior_led_starts(space: Space, theta: Floats, rng: np.random.Generator) -> list[Floats]:
    """Points at which the prior has its way with some parameters, and the data with the rest."""
    layout, centre = space.layout, _prior_centre(space, theta)
    location, scale = layout.span["location"], layout.span["scale"]
    thetas = [centre]
    for name, part in layout.parts.items():
        if part.free and name not in ("location", "gate"):
            thetas.append(theta.copy())
            thetas[-1][:, part.span] = centre[:, part.span]
    # A line that leaves the data needs a scale that still reaches them, unless its rows go to another.
    distant = theta.copy()
    distant[:, location] = centre[:, location]
    if not layout.family.discrete:
        distances = np.sum((centre - theta)[:, location] ** 2, axis=1)
        widening = np.log1p(distances * np.exp(-space.sample.log_variances(theta, layout)))
        distant[:, scale] += np.outer(widening, space.sample.means["scale"])
    thetas.append(distant)
    for j in range(min(layout.k, MOST_MOVED) if layout.k > 1 else 0):
        is_moved = (np.arange(layout.k) == j)[:, None]
        thetas += [np.where(is_moved, moved, theta) for moved in (centre, distant)]
    points = [space.point(layout.tidy(each)) for each in thetas]
    return points + _on_clusters(space, centre, rng) if layout.k > 1 or layout.family.heavy_tailed else points


def _on_clusters(space: Space, centre: Floats, rng: np.random.Generator) -> list[Floats]:
    """Under a scale that the prior keeps small, each cluster of rows can hold a line of its own.

    These are the highest of some random lines, and a spread of the rest, since the highest may all agree.
    """
    layout, seeds = space.layout, np.repeat(centre[None], SEEDS, axis=0)
    seeder = seeder_for(thinner_for(space.sample, rng), layout, rng)
    seeds[..., layout.span["location"]] = seeder.elemental_lines(remote=np.arange(SEEDS) % 2 == 1)
    points = sorted(map(space.point, layout.tidy(seeds)), key=space.density.value, reverse=True)
    return points[:HIGHEST_SEEDS] + points[HIGHEST_SEEDS::SEED_SPACING]


def _prior_centre(space: Space, theta: Floats) -> Floats:
    """Every component at the prior's top, with theta's proportions."""
    centre, gate = np.tile(space.prior.centre, (len(theta), 1)), space.layout.span["gate"]
    centre[:, gate] = theta[:, gate]
    return centre
