"""What any distribution must satisfy. Registering a family enrols it here."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate

from estimix.families.registry import FAMILIES
from tests.families.twins import TWINS, values

pytestmark = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
PROBABILITIES = np.array([1e-9, 0.01, 0.3, 0.5, 0.8, 0.999])


def settings(family):
    """The family's example, and others with each of its parameters moved."""
    location, sigma, skew, df, trials = family.example
    yield values(*family.example)
    yield values(location + 1.5, sigma * 0.3**family.scaled, -2 * skew, 3 * df, 2 * trials - 1)
    yield values(location - 2, sigma * 2.5**family.scaled, 3 * skew, df / 2, trials)


def expectation(family, at, function, upto=np.inf):
    """E[function(Y) 1[Y <= upto]], from the density alone."""
    if family.discrete:
        y = np.arange(min(upto, 5_000) + 1)
        return function(y) @ np.exp(family.log_density(y, at))

    def integrand(linked):
        y = family.inverse_link(np.array([linked]), at.trials)
        if not 1e-150 < abs(y[0]) < 1e150:
            return 0.0
        return (function(y) * np.exp(family.log_density(y, at) - family.log_constant(y, at.trials)))[0]

    top = family.link(np.array([upto]), at.trials)[0]
    knots = at.location + at.sigma * np.array([-np.inf, -30, -3, 0, 3, 30, np.inf])
    knots = [*knots[knots < top], top]
    pieces = zip(knots, knots[1:], strict=False)
    return sum(integrate.quad(integrand, *piece, epsabs=1e-13, epsrel=1e-10)[0] for piece in pieces)


@pytest.mark.usefixtures("level")
def test_the_density_sums_to_one(family):
    for at in settings(family):
        # The t's tails in log y reach past the range of floats, so the far upper one comes from the cdf.
        ends = family.quantile(np.array([1e-4, 1 - 1e-4]), at)
        below, above = np.exp(family.log_tails(ends, at))
        inside = np.diff([expectation(family, at, np.ones_like, end) for end in ends])
        assert_allclose(below[0] + inside + above[1], 1, atol=1e-9)


def test_the_cdf_integrates_the_density(family):
    for at in settings(family):
        points = family.quantile(PROBABILITIES[1:], at)
        below, above = np.exp(family.log_tails(points, at))
        assert_allclose(
            np.diff(below), np.diff([expectation(family, at, np.ones_like, y) for y in points]), atol=1e-9
        )
        assert_allclose(below + above, 1, rtol=1e-14)


def test_quantiles_invert_the_cdf(family):
    for at in settings(family):
        y = family.quantile(PROBABILITIES, at)
        below = np.exp(family.log_tails(y, at)[0])
        if family.discrete:
            assert (np.exp(family.log_tails(y - 1, at)[0]) < PROBABILITIES).all() and (
                below >= PROBABILITIES
            ).all()
        else:
            is_float = (y != 0) & np.isfinite(y)
            assert_allclose(below[is_float], PROBABILITIES[is_float], rtol=1e-6)


def test_the_cdf_and_its_slope_in_the_location(family):
    for at in settings(family):
        y, step = np.append(family.quantile(PROBABILITIES[1:], at), [-np.inf, np.inf]), 1e-6
        assert_allclose(family.cdf(y, at), np.exp(family.log_tails(y, at)[0]), rtol=1e-12)
        low, high = (family.cdf(y, at._replace(location=at.location + h)) for h in (-step, step))
        assert_allclose(family.cdf_slope(y, at), (high - low) / (2 * step), rtol=1e-6, atol=1e-9)


def test_draws_follow_the_cdf(family):
    for at in settings(family):
        y = family.draw(np.random.default_rng(0), at._replace(location=np.repeat(at.location, 20_000)))
        points = family.quantile(np.linspace(0.02, 0.98, 25), at)
        outside = family.outside(y, at.trials)
        assert outside is None or not outside.any()
        assert_allclose(
            (y[:, None] <= points).mean(axis=0), np.exp(family.log_tails(points, at)[0]), atol=0.012
        )


def test_moments(family):
    for at in settings(family):
        mean, variance = family.mean(at)[0], family.variance(at)[0]
        if np.isfinite(mean):
            assert_allclose(expectation(family, at, lambda y: y), mean, rtol=1e-6)
        else:  # the tail falls no faster than 1 / y
            far = np.array([1e30, 1e31])
            assert np.diff(family.log_density(far, at) + np.log(far)) > -np.log(10)
        if np.isfinite(variance):
            assert_allclose(expectation(family, at, lambda y, m=mean: (y - m) ** 2), variance, rtol=1e-6)


def test_mixtures(family):
    columns = zip(*settings(family), strict=True)
    at = values(*family.example)._make(np.array(column) * np.ones(len(PROBABILITIES)) for column in columns)
    at, shares = at._replace(trials=at.trials[0]), np.array([[0.5], [0.3], [0.2]])
    y = family.mixed_quantile(PROBABILITIES, shares, at)
    below, before = ((shares * np.exp(family.log_tails(each, at)[0])).sum(axis=0) for each in (y, y - 1))
    assert_allclose(np.exp(family.mixed_log_tails(y, shares, at)[0]), below, rtol=1e-12)
    if family.discrete:
        assert (before < PROBABILITIES).all() and (below >= PROBABILITIES).all()
    else:
        assert_allclose(below[1:], PROBABILITIES[1:], rtol=1e-9)


def test_edges_and_missing_values(family):
    at, y = values(*family.example), np.array([-np.inf, np.inf, np.nan])
    assert_array_equal(family.log_density(y, at), [-np.inf, -np.inf, np.nan])
    assert_array_equal(family.log_tails(y, at), [[-np.inf, 0, np.nan], [0, -np.inf, np.nan]])
    missing = at._replace(location=np.array([np.nan]))
    assert np.isnan(
        [family.quantile(np.array([0.5]), missing), family.log_density(np.ones(1), missing)]
    ).all()
    assert pickle.loads(pickle.dumps(family)) is family


@pytest.mark.usefixtures("level")
def test_the_density_matches_scipy(family):
    if family.name not in TWINS:
        pytest.skip("The other tests cover a family that SciPy lacks.")
    for at in settings(family):
        y = family.quantile(PROBABILITIES[1:], at)
        assert_allclose(family.log_density(y, at), TWINS[family.name](y, *at), rtol=1e-11, atol=1e-12)
