import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from estimix import skewtnorm
from tests.reference import cases, frame


def loglik(sample, params):
    return skewtnorm.logpdf(sample, *params).sum()


@pytest.fixture(scope="module")
def sample():
    return skewtnorm.rvs(4, 2, 10, 3, size=1000, random_state=0)


@pytest.mark.parametrize(
    "truth",
    [(0.2, 0, 0, 1), (0.4, 1, 0, 1), (1, -8, 5, 2), (4, 0, 0, 1), (8, 0.5, -3, 0.1), (np.inf, 3, 0, 1)],
)
@pytest.mark.parametrize("n", [300, 10_000])
def test_fit_is_stationary_and_beats_the_truth(truth, n):
    sample = skewtnorm.rvs(*truth, size=n, random_state=1)
    params = skewtnorm.fit(sample)
    assert loglik(sample, params) >= loglik(sample, truth)
    scores = skewtnorm.score(sample, *params)
    assert (np.abs(scores.sum(axis=0)) <= 1e-3 * np.linalg.norm(scores, axis=0)).all()


def test_skew_normal_fit_matches_r():
    (case,) = cases("locscale", lambda case: case["id"] == "ais-skew-mean")
    bmi = frame("ais.csv")["BMI"]
    assert_allclose(
        loglik(bmi, skewtnorm.fit(bmi, fdf=np.inf)), case.values[0]["expect"]["loglik"], rtol=1e-9
    )


def test_normal_fit_is_the_mean_and_deviation(sample):
    assert_allclose(skewtnorm.fit(sample, fdf=np.inf, fskew=0), [np.inf, 0, sample.mean(), sample.std()])


def test_a_normal_fit_reaches_a_far_outlier(sample):
    sample = np.append(sample, 1e50)
    assert_allclose(skewtnorm.fit(sample, fdf=np.inf, fskew=0)[2:], [sample.mean(), sample.std()])


def test_a_scale_may_be_held_below_any_that_would_be_estimated(sample):
    params = skewtnorm.fit(sample, fskew=0, fscale=1e-20)
    assert abs(skewtnorm.score(sample, *params)[:, 0].mean()) < 1e-6


def test_a_few_values_with_very_heavy_tails_have_no_maximum():
    with pytest.raises(stats.FitError, match="no maximum"):
        skewtnorm.fit(skewtnorm.rvs(0.2, 2, size=12, random_state=13))


def test_light_tails_give_infinite_df():
    assert skewtnorm.fit(np.random.default_rng(0).beta(4, 6, 500))[0] == np.inf


@pytest.mark.parametrize(("shift", "factor"), [(1e8, 1), (0, 1e-8), (0, 1e100), (0, -1)])
def test_units_do_not_matter(sample, shift, factor):
    df, skew, loc, scale = skewtnorm.fit(shift + factor * sample)
    restored = df, skew * np.sign(factor), (loc - shift) / factor, scale / abs(factor)
    assert_allclose(restored, skewtnorm.fit(sample), rtol=1e-5)


@pytest.mark.parametrize(
    ("keyword", "position"),
    [
        ("f0", 0),
        ("fdf", 0),
        ("fix_df", 0),
        ("f1", 1),
        ("fskew", 1),
        ("fix_skew", 1),
        ("floc", 2),
        ("fscale", 3),
    ],
)
def test_fixed_parameters(sample, keyword, position):
    value = (5.1, 1.7, 9.7, 3.3)[position]
    params = skewtnorm.fit(sample, **{keyword: value})
    assert params[position] == value
    assert_allclose(np.delete(skewtnorm.score(sample, *params).mean(axis=0), position), 0, atol=1e-6)


def test_a_poor_guess_does_no_harm(sample):
    assert_allclose(skewtnorm.fit(sample, 500, -30, loc=-1e4, scale=1e-3), skewtnorm.fit(sample), rtol=1e-5)


def test_a_sample_more_skewed_than_the_half_normal_gives_a_very_large_skew():
    sample = stats.expon.ppf(np.linspace(0.01, 0.99, 60))
    _, skew, loc, _ = skewtnorm.fit(sample, fdf=np.inf)
    assert skew > 1e3
    assert_allclose(loc, sample.min(), atol=1e-2)


def test_scipys_other_fitting_routes(sample):
    best = skewtnorm.fit(sample, fdf=4)
    censored = stats.CensoredData.right_censored(np.minimum(sample, 20), sample > 20)
    assert_allclose(skewtnorm.fit(censored, fdf=4), best, rtol=0.1)
    matched = skewtnorm.fit(sample, fdf=4, fskew=2, method="MM")
    assert_allclose(skewtnorm.stats(*matched), [sample.mean(), sample.var()], rtol=1e-3)


@pytest.mark.parametrize(
    ("data", "options", "error", "text"),
    [
        ([1, 2, np.nan], {}, ValueError, "finite"),
        ([], {}, ValueError, "at least one"),
        ([2, 2, 2], {}, ValueError, "constant"),
        ([1, 2, 4], {"fdf": 0}, ValueError, "fixed df"),
        ([1, 2, 4], {"scale": -1}, ValueError, "guessed scale"),
        ([1, 2, 4], {"fdf": 3, "f0": 3}, ValueError, "only one"),
        ([1, 2, 4], {"fdf": 3, "fskew": 0, "floc": 0, "fscale": 1}, ValueError, "All parameters fixed"),
        ([1, 2, 4], {"fnu": 3}, TypeError, "fnu"),
        ([0] * 50 + [-1, 1, 2, -3], {}, stats.FitError, "no maximum"),
    ],
)
def test_bad_input(data, options, error, text):
    with pytest.raises(error, match=text):
        skewtnorm.fit(data, **options)
