import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from estimix.families.skewtnorm import tails
from estimix.families.skewtnorm.mixed import mixture_log_tails, mixture_quantile

DF, SKEW = np.array([0.7, 5, np.inf]), np.array([2, -0.5, 0])


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    return rng.dirichlet(np.full(3, 0.5), 500), rng.normal(0, 20, (500, 3)), rng.lognormal(0, 1.5, (500, 3))


def test_log_tails_are_weighted_sums(rows):
    proportions, loc, scale = rows
    y = np.random.default_rng(1).standard_cauchy(500) * 50
    z = (y[:, None] - loc) / scale
    got = np.array(mixture_log_tails(y, *rows, DF, SKEW))
    summed = special.logsumexp([tails.log_cdf(z, DF, SKEW), tails.log_sf(z, DF, SKEW)], b=proportions, axis=2)
    # A sum near one has lost the digits of its logarithm, so the larger tail is judged by the smaller.
    assert_array_equal(got.argmin(axis=0), summed.argmin(axis=0))
    assert_allclose(got.min(axis=0), summed.min(axis=0), rtol=1e-13)
    assert_allclose(got.max(axis=0), np.log1p(-np.exp(summed.min(axis=0))), rtol=1e-12)


@pytest.mark.parametrize("p", [1e-100, 1e-8, 0.025, 0.5, 0.9, 1 - 1e-13, np.linspace(0.001, 0.999, 500)])
def test_quantiles_invert_the_tails(rows, p):
    log_cdf, log_sf = mixture_log_tails(mixture_quantile(p, *rows, DF, SKEW), *rows, DF, SKEW)
    assert_allclose(log_cdf, np.log(p), rtol=1e-10)
    assert_allclose(log_sf, np.log1p(-p), rtol=1e-10)


def test_distant_clusters():
    got = mixture_quantile([0.15, 0.65], [0.3, 0.7], [0, 1e5], 1, np.inf, 0)
    assert_allclose(got, [0, 1e5], atol=1e-9)


def test_an_empty_component_does_not_hide_a_far_tail():
    log_cdf, _ = mixture_log_tails(-100, [1, 0], [0, -500], 1, np.inf, 0)
    assert_allclose(log_cdf, special.log_ndtr(-100), rtol=1e-13)


def test_ends_and_missing_rows():
    mixture = [0.5, 0.5], [[0, 1], [0, 1], [0, np.nan], [0, 1]], 1, 4, [1, -1]
    assert_array_equal(mixture_quantile([0, 1, 0.5, np.nan], *mixture), [-np.inf, np.inf, np.nan, np.nan])
    log_cdf, log_sf = mixture_log_tails([-np.inf, np.inf, 0, np.nan], *mixture)
    assert_array_equal(log_cdf, [-np.inf, 0, np.nan, np.nan])
    assert_array_equal(log_sf, [0, -np.inf, np.nan, np.nan])
