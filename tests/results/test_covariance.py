import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special

from estimix.results.covariance import meat, serial_meat


@pytest.fixture
def scores():
    noise = np.random.default_rng(0).normal(size=(102, 3))
    return noise[1:] + 0.6 * noise[:-1, ::-1]


def test_cluster_meat_skips_empty_clusters_and_repeats_rows(scores):
    cluster, counts = np.arange(101) % 5 * 2, np.arange(101) % 3.0
    sums = np.array([counts[cluster == code] @ scores[cluster == code] for code in range(0, 10, 2)])
    assert_allclose(meat(scores, "cluster", cluster, freq_weights=counts), sums.T @ sums * 5 / 4)


@pytest.mark.parametrize(
    ("cluster", "match"), [(None, "needs cluster="), (np.ones(101, int), "two clusters")]
)
def test_cluster_meat_needs_clusters(scores, cluster, match):
    with pytest.raises(ValueError, match=match):
        meat(scores, "cluster", cluster)


@pytest.mark.parametrize("n", [100, 101])
@pytest.mark.parametrize("lags", [0, 1, 6, 7, 40, 99, 100, 5000])
def test_newey_west_is_the_double_sum(scores, n, lags):
    kernel = linalg.toeplitz(np.maximum(1 - np.arange(n) / (lags + 1), 0))
    got, _ = serial_meat(scores[:n], "newey-west", width=lags, prewhite=False)
    assert_allclose(got, scores[:n].T @ kernel @ scores[:n], atol=1e-10)


@pytest.mark.parametrize("bandwidth", [0.3, 5, 1e3, 1e12])
def test_quadratic_spectral_is_the_double_sum(scores, bandwidth):
    x = 6 * np.pi * np.arange(1, 101) / (5 * bandwidth)
    kernel = linalg.toeplitz([1, *(3 * special.spherical_jn(1, x) / x)])
    got, _ = serial_meat(scores, "HAC", width=bandwidth, prewhite=False)
    assert_allclose(got, scores.T @ kernel @ scores, rtol=1e-9)


@pytest.mark.parametrize("kind", ["HAC", "newey-west"])
def test_only_the_width_depends_on_coordinates(scores, kind):
    basis = np.array([[1, 2e6, 0], [0, 1e6, 3e-6], [0, 0, 1e-6]])
    (inner, width), (outer, want) = serial_meat(scores, kind, basis=basis), serial_meat(scores @ basis, kind)
    assert_allclose(width, want)
    assert_allclose(basis.T @ inner @ basis, outer, rtol=1e-9)


@pytest.mark.parametrize("kind", ["HAC", "newey-west"])
def test_zero_scores_give_zero(kind):
    assert not serial_meat(np.zeros((20, 2)), kind)[0].any()


def test_refusals(scores):
    with pytest.raises(ValueError, match="at least 6 rows"):
        serial_meat(scores[:5], "HAC")
    with pytest.raises(ValueError, match="unit root"):
        serial_meat(np.ones((20, 1)), "HAC")
    with pytest.raises(ValueError, match="past the limit"):
        serial_meat(scores, "HAC", freq_weights=np.full(101, 1e12))
