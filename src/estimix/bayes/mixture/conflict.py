"""Where prior and data conflict, the posterior can have modes far from every maximum of the likelihood."""

import math

import numpy as np

from estimix.aliases import Floats
from estimix.bayes.mixture.coordinates import Space
from estimix.bayes.mixture.tables import SKEW, TAIL
from estimix.mixtures.search.starts import Seeder
from estimix.mixtures.search.subsample import Thinner

MOST_FALL = 4.0  # in logs, for each component
NEARLY_NORMAL_DF = 30  # the likelihood changes little past this, so a larger estimate is no conflict
SEEDS, HIGHEST_SEEDS, SEED_SPACING = 64, 4, 4
MOST_MOVED = 3  # components that are moved to the prior one at a time


def is_conflicted(space: Space, theta: Floats) -> bool:
    """Whether the prior at the likelihood's maximum, ``theta``, is far below its own top.

    If it is not, any point as high has a likelihood near the maximum, where the search has already looked.
    """
    prior, gate = space.prior, space.layout.span["gate"]
    gaps = theta - prior.mean
    gaps[:, gate] -= gaps[:, gate].mean(axis=0)
    fall = np.sum((gaps @ prior.root.T) ** 2) / 2
    fall += _gamma_fall(prior.level_shape, prior.level_scale, np.exp(-_levels(space, theta)))
    fall += _gamma_fall(prior.df_shape, prior.df_rate, 1 / np.maximum(theta[:, TAIL], 1 / NEARLY_NORMAL_DF))
    return bool(fall > MOST_FALL * len(theta))


def prior_led_starts(space: Space, theta: Floats, rng: np.random.Generator) -> list[Floats]:
    """Points at which the prior has its way with some parameters, and the data with the rest."""
    layout, centre = space.layout, _prior_centre(space, theta)
    location, scale = layout.span["location"], layout.span["scale"]
    thetas = [centre]
    for columns in (scale, SKEW, TAIL):
        thetas.append(theta.copy())
        thetas[-1][:, columns] = centre[:, columns]
    # A line that leaves the data needs a scale that still reaches them, unless its rows go to another.
    distant = theta.copy()
    distant[:, location] = centre[:, location]
    distances = np.sum((centre - theta)[:, location] ** 2, axis=1)
    widening = np.log1p(distances * np.exp(-_levels(space, theta)))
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
    seeder = Seeder(Thinner(space.sample, rng), layout, rng)
    seeds[..., layout.span["location"]] = seeder.elemental_lines(remote=np.arange(SEEDS) % 2 == 1)
    points = sorted(map(space.point, layout.tidy(seeds)), key=space.target.value, reverse=True)
    return points[:HIGHEST_SEEDS] + points[HIGHEST_SEEDS::SEED_SPACING]


def _prior_centre(space: Space, theta: Floats) -> Floats:
    """Every component at the prior's top, with theta's proportions."""
    prior, layout, centre = space.prior, space.layout, theta.copy()
    for columns in (layout.span["location"], layout.span["scale"], SKEW):
        centre[:, columns] = prior.mean[columns]
    if prior.level_shape > 0:
        shifts = math.log(prior.level_scale / prior.level_shape) - _levels(space, centre)
        centre[:, layout.span["scale"]] += np.outer(shifts, space.sample.means["scale"])
    if layout.estimates_df:
        centre[:, TAIL] = prior.df_rate / prior.df_shape
    return centre


def _levels(space: Space, theta: Floats) -> Floats:
    """Each component's log sigma^2 at the covariates' means."""
    return (
        theta[:, space.layout.span["scale"]] @ space.sample.means["scale"]
        + space.sample.coordinates.scale_offset
    )


def _gamma_fall(shape: float, rate: float, values: Floats) -> float:
    """How far the log density of the values' logs is below its top. A shape of 0 means no such prior."""
    if shape == 0:
        return 0.0
    ratios = values * rate / shape
    return shape * float(np.sum(ratios - 1 - np.log(ratios)))
