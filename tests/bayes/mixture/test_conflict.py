"""Posteriors whose modes are not the likelihood's, against quadrature."""

import numpy as np
import pytest
from scipy import special

import estimix as ex


def check_location(y, df, prior):
    location, level = np.meshgrid(np.linspace(-10, 26, 901), np.linspace(-7, 8, 151))
    density = -((location - prior.mean) ** 2) / (2 * prior.variance)
    density -= (level - prior.scale_mean) ** 2 / (2 * prior.scale_variance)
    for value in y:
        density -= level / 2 + (df + 1) / 2 * np.log1p((value - location) ** 2 * np.exp(-level) / df)
    posterior = ex.gibbs("y ~ 1", {"y": y}, family="t", df=df, prior=prior, seed=0)
    draws = np.sort(posterior.draws["location[0]:Intercept"], axis=None)
    below = np.searchsorted(draws, location[0] + 0.02) / len(draws)
    assert posterior.converged
    assert np.abs(below - special.softmax(density).sum(axis=0).cumsum()).max() < 0.05


@pytest.mark.parametrize("mean", [18, 21, 22])
def test_a_distant_prior_can_hold_the_mass(mean):
    y = np.random.default_rng(0).normal(size=40)
    check_location(y, 4, ex.Prior(mean=mean, variance=1.7, scale_mean=0, scale_variance=25))


def test_a_tight_scale_prior_makes_a_mode_of_each_cluster():
    half = np.random.default_rng(0).normal(5, 0.3, 10)
    check_location(np.append(half, -half), 1, ex.Prior(0, 100, scale_mean=-2, scale_variance=0.01))


@pytest.mark.parametrize("seed", [2, 8, 9, 15, 38, 53])
def test_clusters_under_random_priors(seed):
    rng = np.random.default_rng(seed)
    count, df = rng.integers(1, 5), rng.choice([0.7, 1, 2, 4])
    y = np.concatenate([rng.normal(centre, 0.3, 6) for centre in rng.uniform(-8, 8, count)])
    choices = {
        "mean": [0, 12],
        "variance": [3, 50],
        "scale_mean": [-3, -1.5],
        "scale_variance": [0.02, 0.5, 9],
    }
    check_location(y, df, ex.Prior(**{field: rng.choice(values) for field, values in choices.items()}))
