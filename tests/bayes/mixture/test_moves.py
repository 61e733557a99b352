"""Each kind of move must be exact by itself, however badly the atlas fits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimix as ex
from benchmarks import family_data
from benchmarks.mixture_data import simulate
from estimix._core.mcmc.hmc_moves import Mover
from estimix.bayes.mixture.coordinates import Space
from estimix.bayes.mixture.prior import MixturePrior
from estimix.bayes.mixture.proposal import Atlas
from estimix.design import build_design
from estimix.families.registry import find_family
from estimix.mixtures.estimator import build_model
from estimix.mixtures.model.options import Options

Y = np.array([-1.9, -1.2, -1.0, -0.7, -0.6, 0.3, 1.1, 1.6])
PRIOR = ex.Prior(0, 1, scale_mean=-1, scale_variance=0.5, concentration=3)


def summaries(first, second, log_variance, share):
    """Functions that do not depend on the labels."""
    return np.array(
        [(first - second) ** 2, first + second, log_variance, log_variance**2, (share - 0.5) ** 2]
    )


@pytest.fixture(scope="module")
def exact():
    """Posterior means by quadrature."""
    axes = [np.linspace(-4, 4, 41)] * 2 + [np.linspace(-4, 2.5, 18), np.linspace(0, 1, 16)[1:-1]]
    first, second, log_variance, share = np.meshgrid(*axes, indexing="ij", sparse=True)
    sigma = np.exp(log_variance / 2)
    density = stats.norm.pdf(first) * stats.norm.pdf(second) * stats.norm.pdf(log_variance, -1, 0.5**0.5)
    density = density * stats.beta.pdf(share, 3, 3)
    for y in Y:
        density *= share * stats.norm.pdf(y, first, sigma) + (1 - share) * stats.norm.pdf(y, second, sigma)
    values = summaries(*np.broadcast_arrays(first, second, log_variance, share))
    return values.reshape(5, -1) @ density.ravel() / density.sum()


@pytest.mark.parametrize(("jumps", "chance"), [(12, 0), (0, 1)])
def test_a_move_leaves_the_posterior_unchanged(exact, jumps, chance):
    design = build_design("y ~ 1", {"y": Y}, parts={"scale": None, "gate": None})
    model = build_model(design, Options(shared="scale"), find_family("normal"), 2, True, "hessian", 1)
    prior = MixturePrior(PRIOR, design, model.layout, model.sample)
    space, rng = Space(model.sample, model.layout, prior), np.random.default_rng(0)
    factors = np.array([0.4, 0.8, 1.6])[:, None, None] * (
        np.eye(4) + np.tril(rng.normal(0, 0.3, (3, 4, 4)), -1)
    )
    atlas = Atlas(np.array([0.5, 0.3, 0.2]), rng.normal(0, 0.7, (3, 4)), factors, np.full(3, 0.5), 4.0)
    mover = Mover(space.density, rng.bit_generator, np.zeros(4))
    mover.use(atlas.charts(space), atlas.steps)
    first, second, log_variance, share, _ = space.parameters(mover.run(100_000, jumps, chance, 0, False)[0])
    batches = summaries(first, second, log_variance, share).reshape(5, 100, -1).mean(axis=2)
    errors = batches.std(axis=1) / 10
    assert errors[2] < 0.015
    assert_allclose((batches.mean(axis=1) - exact) / errors, 0, atol=3.5)


def test_correlated_jumps_leave_the_posterior_unchanged():
    """With a flat enough prior, the exponential of a Poisson's intercept is gamma."""
    design = build_design("y ~ 1", {"y": [1, 0, 2, 0]}, parts={"scale": None, "gate": None})
    model = build_model(design, Options(), find_family("poisson"), 1, True, "hessian", 1)
    space = Space(
        model.sample, model.layout, MixturePrior(ex.Prior(0, 1e8), design, model.layout, model.sample)
    )
    atlas = Atlas(np.ones(1), np.full((1, 1), 0.4), np.full((1, 1, 1), 0.5), np.ones(1), 3.0)
    mover = Mover(space.density, np.random.default_rng(0).bit_generator, np.zeros(1))
    mover.use(atlas.charts(space), atlas.steps)
    means = np.exp(space.parameters(mover.run(200_000, 1, 0, -0.7, False)[0])[0])
    assert stats.kstest(means, stats.gamma(3, scale=1 / 4).cdf).statistic < 0.006


def test_a_nearly_normal_posterior_gives_about_an_effective_draw_for_each_draw():
    y, X, H = simulate(1500, 1)
    posterior = ex.gibbs(y, X, scale=H, family="skew-t-normal", seed=0)
    assert posterior.diagnostics["ess_bulk"].min() > 3600
    assert posterior.diagnostics["ess_tail"].min() > 2000


@pytest.mark.parametrize(("family", "zero", "seeds"), [("gamma", None, 24), ("poisson", "~ 1", 8)])
def test_chains_do_not_stick_in_the_long_tails_of_small_samples(family, zero, seeds):
    for seed in range(seeds):
        data = family_data.simulate(family, 20, seed, zero=0.3 if zero else 0)
        posterior = ex.gibbs(family_data.FORMULA, data, family=family, zero=zero, seed=seed)
        assert posterior.diagnostics["ess_tail"].min() > 1000
