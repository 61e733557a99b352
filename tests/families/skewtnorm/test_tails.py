import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from estimix.families.skewtnorm import tails
from tests.families.skewtnorm import exact

DFS = [0.01, 0.5, 1, 4, 30, 1e4, 1e18, np.inf]
SKEWS = [-1e9, -50, -1, -1e-9, 0, 0.3, 5, 1e4]
SHAPES = list(itertools.product(DFS, SKEWS))
DISTANCES = np.geomspace(1e-12, 1e12, 193)
POINTS = np.concatenate([-DISTANCES[::-1], [0], DISTANCES])


@pytest.mark.parametrize(
    ("z", "df", "skew"),
    [
        (-1e200, 0.01, 0),
        (-3, 0.05, 1e-12),
        (-1e7, 0.5, 1e-6),
        (1e9, 2, 3),
        (-40, 3, 5),
        (-1e5, 3, 5),
        (1e-7, 4, 1e6),
        (0, 0.2, 1e8),
        (-300, 1e4, -0.01),
        (-30, 1e18, -2),
        (9, np.inf, -0.5),
        (0.7, 7, -2),
    ],
)
def test_log_cdf_matches_mpmath(z, df, skew):
    assert_allclose(tails.log_cdf(z, df, skew), exact.log_cdf(z, df, skew), rtol=1e-12)


def test_unit_skew_normal_is_the_larger_of_two_normals(level):
    assert_allclose(tails.log_cdf(POINTS, np.inf, 1), 2 * special.log_ndtr(POINTS), rtol=1e-12, atol=1e-300)
    assert_allclose(tails.log_sf(POINTS, np.inf, -1), 2 * special.log_ndtr(-POINTS), rtol=1e-12, atol=1e-300)


def test_cauchy():
    assert_allclose(tails.sf(POINTS, 1, 0), np.arctan2(1, POINTS) / np.pi, rtol=1e-13)


@pytest.mark.parametrize("df", [0.3, 2.5, 50])
def test_opposite_skews_average_to_students_t(df):
    z = np.linspace(-30, 30, 121)
    assert_allclose((tails.cdf(z, df, 2) + tails.cdf(z, df, -2)) / 2, stats.t.cdf(z, df), rtol=1e-10)


@pytest.mark.parametrize(("df", "skew"), SHAPES)
def test_table_agrees_with_quadrature_and_rises(df, skew):
    tabulated = tails.log_cdf(POINTS, df, skew)
    alternating = tails.log_cdf(POINTS.repeat(2), np.tile([df, 1], POINTS.size), skew)[::2]
    assert_allclose(tabulated, alternating, rtol=2e-12, atol=1e-300)
    assert np.isfinite(tabulated).all()
    assert (np.diff(tabulated) >= 1e-13 * tabulated[1:]).all()


@pytest.mark.parametrize(("df", "skew"), SHAPES)
def test_quantiles_invert_both_tails(df, skew):
    p = np.concatenate([np.geomspace(1e-300, 0.4, 40), [0.5, 0.9, 1 - 1e-12]])
    for inverse, forward in (tails.quantile, tails.cdf), (tails.upper_quantile, tails.sf):
        z = inverse(p, df, skew)
        reachable = np.isfinite(z)
        assert_allclose(forward(z[reachable], df, skew), p[reachable], rtol=1e-11)
        # A quantile is infinite only if the largest float falls short of it.
        short = forward(np.sign(z[~reachable]) * np.finfo(float).max, df, skew)
        assert np.where(p[~reachable] < 0.5, short > p[~reachable], short < p[~reachable]).all()


def test_quantiles_with_parameters_for_each_value():
    rng = np.random.default_rng(0)
    p, df, skew = rng.random(2000), np.exp(rng.normal(1.5, 1.5, 2000)), rng.standard_cauchy(2000)
    assert_allclose(tails.cdf(tails.quantile(p, df, skew), df, skew), p, rtol=1e-12)


def test_ends_and_missing_values():
    assert_array_equal(tails.cdf([-np.inf, np.inf, np.nan], 3, 2), [0, 1, np.nan])
    assert_array_equal(tails.log_sf([-np.inf, np.inf], np.inf, 0), [0, -np.inf])
    assert_array_equal(tails.quantile([0, 1, -0.1, 1.1, np.nan], 3, 2), [-np.inf, np.inf, *[np.nan] * 3])
    assert np.isnan(tails.cdf(0.5, [np.nan, 3], [1, np.nan])).all()
    assert tails.cdf(np.empty((0, 2)), 3, [1, 2]).shape == (0, 2)


def test_symmetric_median_is_exact():
    assert tails.cdf(0, 3, 0) == 0.5
    assert tails.quantile(0.5, 3, 0) == 0


def test_a_value_does_not_depend_on_its_company():
    z = np.linspace(-5, 5, 1001)
    assert tails.cdf(z, 4, 2)[123] == tails.cdf(z[123], 4, 2)


def test_shapes_that_vary_along_any_axes():
    z = np.random.default_rng(0).normal(size=(500, 2, 1, 3))
    df, skew = np.array([2, 5, np.inf]), np.array([-1, 3])[:, None, None]
    got = tails.cdf(z, df, skew)
    for i, j in np.ndindex(2, 3):
        assert_array_equal(got[:, i, 0, j], tails.cdf(z[:, i, 0, j], df[j], skew[i].item()))
