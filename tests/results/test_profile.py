import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import estimix as ex
from estimix.results.profile_search import ProfileSearch
from tests.reference import frame

CUTOFF = stats.chi2.ppf(0.95, 1)
Z = np.sqrt(CUTOFF)
POSITIVE = (0, np.inf)
CARS = frame("mtcars.csv")


class Curve:
    """A model whose profile deviance is a given function."""

    def __init__(self, deviance, settles):
        self.deviance, self.settles = deviance, settles

    def profile_point(self, fit, name, value, start):
        with np.errstate(all="ignore"):
            return -self.deviance(np.float64(value)) / 2, None, self.settles(value)


@pytest.fixture
def curve(given):
    def make(deviance, estimate, error, ends=(-np.inf, np.inf), settles=lambda value: True):
        return given({"a": estimate}, [error**2], ranges={"a": ends}, model=Curve(deviance, settles))

    return make


def normal_line(params, data):
    residuals = data["y"] - params[0] - params[1] * data["x"]
    return -0.5 * (np.log(2 * np.pi * params[2]) + residuals**2 / params[2])


@pytest.mark.parametrize("bounds", [None, {"variance": (0, None)}])
def test_the_normal_model_matches_its_closed_form(bounds):
    data = {"y": CARS.mpg.to_numpy(), "x": CARS.hp.to_numpy()}
    fit = ex.mle(normal_line, data, start={"a": 30, "b": 0, "variance": 10}, bounds=bounds)
    line = stats.linregress(CARS.hp, CARS.mpg)
    reach = line.stderr * np.sqrt(30 * np.expm1(CUTOFF / 32))
    assert_allclose(fit.profile("b").interval, [line.slope - reach, line.slope + reach], rtol=1e-5)
    ratios = [
        optimize.brentq(lambda r: 32 * (np.log(r) + 1 / r - 1) - CUTOFF, *ends) for ends in ((0.1, 1), (1, 9))
    ]
    profile = fit.profile("variance")
    assert_allclose(profile.interval, 13.98982 * np.array(ratios), rtol=1e-5)
    assert profile.table.loglik.max() == pytest.approx(fit.loglik)
    assert str(pickle.loads(pickle.dumps(profile))) == str(profile)


@pytest.mark.parametrize("error", [1, 1e-6, 1e6, np.nan])
@pytest.mark.parametrize(("centre", "unit"), [(0, 1), (3e-9, 1e-9), (1e9, 1)])
def test_neither_units_nor_a_bad_standard_error_move_the_interval(curve, centre, unit, error):
    profile = curve(lambda a: ((a - centre) / unit) ** 2, centre, error * unit).profile("a")
    assert_allclose((np.array(profile.interval) - centre) / unit, [-Z, Z], rtol=1e-6)


def test_another_level(curve):
    profile = curve(np.square, 0, 1).profile("a")
    assert_allclose(profile.conf_int(0.999).loc["a"], stats.norm.ppf([0.0005, 0.9995]), rtol=1e-6)


@pytest.mark.parametrize(("estimate", "error"), [(10, 10), (500, 25_000), (np.inf, np.nan)])
def test_df_may_be_unlimited_above(curve, estimate, error):
    profile = curve(lambda df: (10 / df - 10 / estimate) ** 2, estimate, error, POSITIVE).profile("a")
    assert_allclose(profile.interval, [1 / (1 / estimate + Z / 10), np.inf], rtol=1e-6)
    assert "no upper limit" in str(profile)


def test_a_distant_upper_limit_is_found(curve):
    profile = curve(lambda df: (1.961 - 1.961 / df) ** 2, 1, 0.5, POSITIVE).profile("a")
    assert profile.upper == pytest.approx(1.961 / (1.961 - Z), rel=1e-5)


@pytest.mark.parametrize("estimate", [0, 0.5])
def test_an_interval_stops_at_a_bound(curve, estimate):
    def deviance(a):
        assert a >= 0
        return (a - estimate) ** 2

    assert curve(deviance, estimate, 1, POSITIVE).profile("a").interval == (0, pytest.approx(estimate + Z))


def test_an_interval_stops_where_the_model_does(curve):
    def deviance(a):
        return (a - 1) ** 2 + 0 * np.log(a)

    assert curve(deviance, 1, 1, POSITIVE).profile("a").lower == 0
    with pytest.warns(ex.ConvergenceWarning, match="no longer be evaluated"):
        undeclared = curve(deviance, 1, 1).profile("a")
    assert undeclared.lower == pytest.approx(0, abs=1e-7)


def test_a_flat_profile_limits_nothing(curve):
    assert curve(lambda a: 0.0, 1, np.nan).profile("a").interval == (-np.inf, np.inf)


@pytest.mark.parametrize(
    ("deviance", "settles", "message"),
    [
        (lambda a: a**2 - 2 * a, lambda a: True, "not the maximum"),
        (np.square, lambda a: a < 1, "upper limit of a did not converge"),
        (lambda a: a**2 + 9 * (a > 1), lambda a: True, "jumps at its upper limit"),
    ],
)
def test_a_doubtful_profile_warns_once(curve, deviance, settles, message):
    with pytest.warns(ex.ConvergenceWarning, match=message) as caught:
        profile = curve(deviance, 0, 1, settles=settles).profile("a")
    assert len(caught) == 1 and not profile.converged


def test_a_pseudo_likelihood_is_scaled_to_its_sandwich_error(curve):
    fit = curve(np.square, 0, 3)
    fit._is_likelihood = lambda: False
    assert_allclose(fit.profile("a").interval, [-3 * Z, 3 * Z], rtol=1e-6)


def test_bad_names_are_explained(curve):
    with pytest.raises(ValueError, match="no parameter 'b'"):
        curve(np.square, 0, 1).profile("b")
    with pytest.raises(ValueError, match="fixed"):
        curve(np.square, 0, 0).profile("a")


@pytest.mark.parametrize("estimate", [3, 10, np.inf])
def test_the_plot_shows_the_profile_and_its_cutoff(curve, estimate):
    figure = (
        curve(lambda df: (10 / df - 10 / estimate) ** 2, estimate, estimate, POSITIVE).profile("a").plot()
    )
    figure.canvas.draw()
    line, cutoff = figure.axes[0].lines[:2]
    values, heights = line.get_data()
    assert_allclose(heights, -((10 / values - 10 / estimate) ** 2) / 2)
    assert heights.min() < cutoff.get_ydata()[0] == pytest.approx(-CUTOFF / 2)
    assert values.max() < 1e4
    plt.close(figure)


@pytest.mark.parametrize("noise", [lambda rng: rng.uniform(size=200), lambda rng: rng.standard_t(4, 200)])
def test_the_limits_of_df_agree_with_fits_at_fixed_df(noise):
    data = {"y": noise(np.random.default_rng(0))}
    fit = ex.mle("y ~ 1", data, family="t")
    profile = fit.profile("df")
    assert np.isinf(profile.upper) == np.isinf(fit.params["df"]) and np.isfinite(profile.lower)
    for limit in filter(np.isfinite, profile.interval):
        held = ex.mle("y ~ 1", data, family="t", df=limit)
        assert 2 * (fit.loglik - held.loglik) == pytest.approx(CUTOFF, rel=1e-5)


@pytest.mark.parametrize("second", [2.5, 6.0])  # its interval overlaps the first peak's, or is apart
def test_a_limit_reaches_past_a_branch_that_the_walk_would_not_find(second):
    def maximise(value, start):
        return (-((value - second) ** 2) - 3 if start else -(value**2)) / 2, start, True

    search = ProfileSearch(maximise, 0.0, 1.0)
    assert search.limit(np.inf, 2, [(second, "second")]).value == pytest.approx(second + 1)
    assert search.limit(-np.inf, 2, [(second, "second")]).value == pytest.approx(-2)
    for point in search.points:
        assert search.deviance(point) == pytest.approx(min(point.value**2, (point.value - second) ** 2 + 3))
