import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimix as ex
from tests.reference import frame

FAITHFUL = frame("faithful.csv")
QUIET = {"seed": 0, "threads": 1, "progress": False}


def test_two_clear_clusters_reject_one():
    one = ex.mle("waiting ~ 1", FAITHFUL)
    test = one.components_test(39, **QUIET)
    two = ex.mixture("waiting ~ 1", FAITHFUL, family="normal", penalty=False)
    assert_allclose(test.statistic, 2 * (two.loglik - one.loglik))
    assert_allclose(test.larger.params, two.params)
    assert test.pvalue == 1 / 40
    assert test.statistics.between(0, 30).all()
    assert test.summary().to_frame().loc["1 against 2", "p"] == 1 / 40


def test_p_values_are_uniform_under_the_null():
    def pvalue(seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=40)
        fit = ex.mle("y ~ x", {"x": x, "y": x + rng.normal(size=40)}, penalty=True)
        return fit.components_test(4, n_starts=3, **{**QUIET, "seed": seed}).pvalue

    counts = np.bincount([round(5 * pvalue(seed)) for seed in range(150)], minlength=6)[1:]
    assert stats.chisquare(counts).pvalue > 0.01


def test_the_larger_model_keeps_every_option():
    options = {"gate": "~ waiting", "family": "t", "df": 5, "shared": "scale"}
    fit = ex.mixture("eruptions ~ 1", FAITHFUL, freq_weights=np.resize([1, 2], 272), **options)
    test = fit.components_test(3, **QUIET)
    assert test.larger.names == ex.mixture("eruptions ~ 1", FAITHFUL, k=3, **options).names
    assert (test.larger.nobs, test.larger.df[0], test.n_failed) == (408, 5, 0)


def test_a_fit_at_a_lower_maximum_is_not_trusted():
    lines = {"location[0]:Intercept": 0, "location[0]:stretchratio": 1, "location[1]:Intercept": 2}
    start = {**lines, "location[1]:stretchratio": 0}
    fit = ex.mixture(
        "tuned ~ stretchratio", frame("tonedata.csv"), family="normal", penalty=False, start=start
    )
    with pytest.warns(ex.ConvergenceWarning, match="not the best of 2 components"):
        assert not fit.components_test(2, n_starts=100, **QUIET).converged


def test_refusals():
    cars = frame("mtcars.csv")
    for option in ({"weights": "wt"}, {"cluster": "carb"}):
        with pytest.raises(ValueError, match="weights or clusters"):
            ex.mle("mpg ~ hp", cars, **option).components_test()
    with pytest.raises(ValueError, match="more parameters than rows"):
        ex.mle("mpg ~ hp", cars.head(6)).components_test()
    with pytest.raises(ValueError, match="replications"):
        ex.mle("mpg ~ hp", cars).components_test(0)
    with pytest.raises(ValueError, match="components_test"):
        ex.mixture("mpg ~ hp", cars).lr_test(ex.mle("mpg ~ hp", cars))
