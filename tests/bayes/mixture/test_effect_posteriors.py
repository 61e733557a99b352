"""Posteriors with random effects, against densities that are written in the user's own parameters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimix as ex
from estimix.bayes.mixture.coordinates import Space
from estimix.bayes.mixture.prior import MixturePrior
from estimix.bayes.mixture.random_effects_prior import on_plain_axes
from estimix.families.registry import FAMILIES
from estimix.mixtures.estimator import build_model
from estimix.mixtures.model.options import Options
from estimix.mixtures.model.random_effects import to_factor
from tests.mixtures.effects_twin import growth
from tests.mixtures.twin import differences

DATA = growth([4] * 12)
MEAN = np.array([[2, 0.3, 0], [0.3, 1, -0.2], [0, -0.2, 0.5]])


def space_of(prior, k):
    options, normal = Options(group="id", random="~ 1 + t + x"), FAMILIES["normal"]
    design = options.design("y ~ t", DATA, [normal])
    model = on_plain_axes(build_model(design, options, normal, k, True, "hessian", 1))
    return Space(model.sample, model.layout, MixturePrior(prior, design, model.layout, model.sample))


def half_normal_and_uniform(space, factor):
    """The density of the whitened effects' standard deviations and correlations, and those."""
    sds = np.linalg.norm(factor, axis=1)
    correlations = (factor @ factor.T / np.outer(sds, sds))[np.triu_indices(3, 1)]
    return stats.halfnorm.logpdf(sds, scale=2).sum(), np.append(sds, correlations)


def wishart(space, factor):
    root = space.sample.coordinates.bases["random"].matrix @ factor
    return stats.wishart.logpdf(root @ root.T, 4.5, MEAN / 4.5), (root @ root.T)[np.triu_indices(3)]


@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize(
    ("prior", "twin"),
    [(ex.Prior(), half_normal_and_uniform), (ex.Prior(random_covariance=MEAN, random_df=4.5), wishart)],
)
def test_the_sampled_density_is_the_stated_prior(prior, twin, k):
    space, rng = space_of(prior, k), np.random.default_rng(0)
    own, point, gaps = space.layout.slots[0, space.layout.span["random"]], rng.normal(0, 0.5, space.size), []

    def theta_at(values):
        point[own] = values
        return space.thetas(point[None])[0]

    def stated(values):
        return twin(space, to_factor(theta_at(values)[0, space.layout.span["random"]]))

    for values in rng.normal(-0.3, 0.6, (3, 6)):
        jacobian = np.linalg.slogdet(differences(lambda at: stated(at)[1], values, 1e-3))[1]
        gaps.append(stated(values)[0] + jacobian - space.density.log_prior(theta_at(values).ravel()))
    assert np.ptp(gaps) < 1e-7
    assert_allclose(space.point(space.thetas(point[None])[0]), point, atol=1e-12)
    assert_allclose(space.density.gradient(point), differences(space.density.value, point, 1e-4), atol=1e-6)
    theta, objective = space.thetas(point[None])[0].ravel(), space.density.objective
    curvature = differences(
        lambda free: objective.gradient(theta + space.layout.spread @ free)[1], np.zeros(space.size), 1e-5
    )
    assert_allclose(-objective.derivatives(theta)[2], curvature, rtol=1e-6, atol=1e-5)


def test_a_random_intercept_against_quadrature():
    prior = ex.Prior(mean=0, variance=4, scale_mean=0, scale_variance=1)
    posterior = ex.gibbs("y ~ 1", DATA, group="id", random="~ 1", prior=prior, seed=0, progress=False)
    y = DATA.y.to_numpy().reshape(12, 4)
    mu, log_variance, sd = np.meshgrid(*np.linspace([-3, -1.5, 0.02], [3, 2.5, 4.02], 101).T, sparse=True)
    between = np.exp(log_variance) + 4 * sd**2
    deviance = 36 * log_variance + 48 * y.var(axis=1).mean() * np.exp(-log_variance) + 12 * np.log(between)
    deviance = deviance + 48 * (y.mean(axis=1).var() + (y.mean() - mu) ** 2) / between
    weights = np.exp(-(deviance + mu**2 / 4 + log_variance**2 + (sd / 2 / y.std()) ** 2) / 2)
    exact = [(weights * each).sum() / weights.sum() for each in (mu, log_variance, sd, sd**2)]
    assert posterior.converged
    assert_allclose([*posterior.params, posterior.random_covariance.iloc[0, 0]], exact, rtol=0.03, atol=0.02)


def test_a_wishart_needs_enough_degrees_of_freedom():
    with pytest.raises(ValueError, match="random_df must be over 2"):
        space_of(ex.Prior(random_df=2), 1)
