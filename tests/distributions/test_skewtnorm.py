import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

from estimix import skewtnorm
from tests.families.skewtnorm import exact
from tests.reference import cases

METHODS = ["pdf", "logpdf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf"]


@pytest.mark.parametrize("case", cases("stn"))
def test_reference_values(case, level):
    call = case["call"]
    for method, expected in case["expect"].items():
        got = getattr(skewtnorm, method)(call["z"], float(call["df"]), call["skew"])
        assert_allclose(got, expected, rtol=case["rtol"], atol=case["atol"])


@pytest.mark.parametrize("method", METHODS)
def test_shortcuts_behave_as_scipys_own_methods(method):
    x = np.array([-np.inf, -2, 0, 0.3, 1, np.inf, np.nan])[:, None, None]
    df, scale = np.array([3, np.inf, 0, -1, np.nan])[:, None], [2, 0.5, -1, np.nan]
    for skew in 1.5, np.inf, np.nan:
        expected = getattr(stats.rv_continuous, method)(skewtnorm, x, df, skew, loc=0.1, scale=scale)
        assert_allclose(getattr(skewtnorm, method)(x, df, skew, loc=0.1, scale=scale), expected, rtol=1e-12)


@pytest.mark.parametrize("method", METHODS)
def test_shapes_of_results(method):
    function = getattr(skewtnorm, method)
    assert type(function(0.3, 4, 1)) is np.float64
    assert type(function(0.3, df=-4, skew=1)) is np.float64
    assert function([0.3], 4, 1).shape == (1,)
    assert function([], 4, 1).shape == (0,)
    assert function(0.3, 4, 1, scale=np.ones((2, 1, 3))).shape == (2, 1, 3)
    with pytest.raises(TypeError, match="skew"):
        function(0.3, 4)


@pytest.mark.parametrize("method", METHODS)
def test_awkward_arrays(method):
    function = getattr(skewtnorm, method)
    x = np.asfortranarray(np.arange(1, 25, dtype=np.float32).reshape(4, 6) / 32)[::-1, ::2]
    x.flags.writeable = False
    assert_array_equal(function(x, 4, 1), [[function(float(value), 4, 1) for value in row] for row in x])


@pytest.mark.parametrize("method", ["logpdf", "logcdf", "logsf"])
def test_large_df_approaches_the_skew_normal_at_the_right_rate(method):
    function, z = getattr(skewtnorm, method), np.linspace(-4, 4, 17)
    for df in np.geomspace(1e3, 1e18, 31):
        assert_allclose(function(z, df, 1.5), function(z, np.inf, 1.5), rtol=1e-14, atol=100 / df + 1e-14)


@pytest.mark.parametrize("params", [(4, 1.5, 0.3, 2), (0.5, -6, -1, 0.7), (300, 0, 0, 1)])
@pytest.mark.parametrize("x", [-9.0, 0.4, 25.0])
def test_score_and_hessian_match_mpmath(x, params):
    def log_density(df, skew, loc, scale):
        z = (x - loc) / scale
        return mp.log(2 / scale / mp.sqrt(df) / mp.beta(df / 2, 0.5) * mp.ncdf(skew * z)) - (
            df + 1
        ) / 2 * mp.log1p(z * z / df)

    mp, orders = exact.mp, np.eye(4, dtype=int)
    score = [float(mp.diff(log_density, params, row.tolist())) for row in orders]
    hessian = [[float(mp.diff(log_density, params, (i + j).tolist())) for i in orders] for j in orders]
    assert_allclose(skewtnorm.score(x, *params), score, rtol=1e-9, atol=1e-14)
    assert_allclose(skewtnorm.hessian(x, *params), hessian, rtol=1e-9, atol=1e-14)


def test_derivatives_broadcast_and_mark_bad_parameters():
    hessian = skewtnorm.hessian(np.ones((5, 1)), [4, -1, np.inf], 2)
    assert hessian.shape == (5, 3, 4, 4)
    assert np.isnan(hessian[:, 1]).all()
    assert np.isfinite(hessian[:, [0, 2]]).all()
    assert np.isnan(skewtnorm.score(1, 4, 2, scale=0)).all()


def test_frozen_and_pickled():
    frozen = pickle.loads(pickle.dumps(skewtnorm(4, skew=2, scale=3)))
    copy = pickle.loads(pickle.dumps(skewtnorm))
    for method in [*METHODS, "score", "hessian"]:
        assert_array_equal(getattr(frozen, method)(0.3), getattr(copy, method)(0.3, 4, 2, 0, 3))
    assert_allclose(frozen.cdf(frozen.interval(0.9)), [0.05, 0.95])
    assert_allclose(frozen.expect(), frozen.mean())
    assert_allclose(skewtnorm.entropy(5, 0), stats.t.entropy(5))


@pytest.mark.parametrize(("df", "skew"), [(0.5, 3), (4, -1), (4, 0), (1e18, 2), (np.inf, -5)])
def test_draws_follow_the_cdf(df, skew):
    frozen = skewtnorm(df, skew, 1, 2)
    assert stats.kstest(frozen.rvs(20_000, random_state=0), frozen.cdf).pvalue > 0.001


def test_draws_broadcast():
    draws = skewtnorm.rvs([3, np.inf], [[-2], [2]], size=(5000, 2, 2), random_state=np.random.default_rng(0))
    assert_allclose(draws.mean(axis=0), skewtnorm.mean([3, np.inf], [[-2], [2]]), atol=0.08)
    assert np.isscalar(skewtnorm.rvs(4, 1, random_state=0))


def test_scipys_generic_fit_reads_the_shapes():
    x = stats.t.rvs(5, size=200, random_state=0)
    bounds = {"df": (0, 50), "skew": (0, 0)}
    found = stats.fit(
        skewtnorm,
        x,
        bounds,
        guess={"df": 5, "skew": 0},
        optimizer=lambda f, bounds, x0, **_: optimize.minimize(f, x0, bounds=bounds),
    )
    assert found.params.df == pytest.approx(stats.t.fit(x, floc=0, fscale=1)[0], rel=1e-3)
