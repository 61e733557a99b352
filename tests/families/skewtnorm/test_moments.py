import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimix as ex
from estimix.families.skewtnorm import moments
from tests.families.skewtnorm import exact

INF, NAN = np.inf, np.nan


@pytest.mark.parametrize(
    ("order", "df", "skew"),
    [(1, 1.02, 0.5), (1, 1.5, 1e-7), (1, 4, -2), (1, 1e9, 1e5), (3, 3.1, 0.01), (4, 9, 3), (9, 12, -0.4)],
)
def test_raw_moments_match_mpmath(order, df, skew):
    assert_allclose(moments.raw_moment(order, df, skew), exact.raw_moment(order, df, skew), rtol=1e-12)


@pytest.mark.parametrize("df", [1e18, INF])
def test_skew_normal_limit(df):
    skew = np.array([-1e6, -3, -0.2, 0, 1e-200, 1, 40])
    assert_allclose(
        ex.skewtnorm.stats(df, skew, moments="mvsk"), stats.skewnorm.stats(skew, moments="mvsk"), 1e-12, 1e-13
    )
    assert_allclose(moments.mean(df, 1e-200), np.sqrt(2 / np.pi) * 1e-200, rtol=1e-12)


def test_students_t():
    assert_allclose(ex.skewtnorm.stats(6.5, 0, moments="mvsk"), stats.t.stats(6.5, moments="mvsk"))


@pytest.mark.parametrize(
    ("df", "skew", "diverging"),
    [
        (1, 0, [NAN, NAN, NAN, NAN]),
        (1, 2, [INF, NAN, NAN, NAN]),
        (0.5, -2, [-INF, NAN, NAN, NAN]),
        (2, 2, [INF, NAN, NAN]),
        (3, 0, [NAN, INF]),
        (3, -2, [-INF, INF]),
        (4, 2, [INF]),
    ],
)
def test_moments_that_do_not_exist(df, skew, diverging):
    got = ex.skewtnorm.stats(df, skew, moments="mvsk")
    assert np.isfinite(got[: -len(diverging)]).all()
    assert_array_equal(got[-len(diverging) :], diverging)


def test_moment_with_location_and_scale():
    for order in range(7):
        assert_allclose(ex.skewtnorm.moment(order, INF, 2, -1, 3), stats.skewnorm.moment(order, 2, -1, 3))
    assert_array_equal(ex.skewtnorm.moment(4, [0.5, 3, -1], 2, loc=-1), [INF, INF, NAN])
    with pytest.raises(ValueError, match="order"):
        ex.skewtnorm.moment(1.5, 4, 1)


def test_many_parameters_at_once():
    rng = np.random.default_rng(0)
    df, skew = 1 + rng.lognormal(1, 2, 3000), rng.standard_cauchy(3000)
    df[5] = skew[6] = NAN
    means = moments.mean(df, skew)
    assert_allclose(
        means[::300], [moments.mean(*pair) for pair in zip(df[::300], skew[::300], strict=True)], 1e-13
    )
    assert_array_equal(np.flatnonzero(np.isnan(means)), [5, 6])
