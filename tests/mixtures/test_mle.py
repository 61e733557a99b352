"""One-component fits: R's numbers, and the edges of the parameter space."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimix as ex
from tests.reference import cases, frame


@pytest.mark.usefixtures("level")
@pytest.mark.parametrize("case", cases("locscale"))
def test_reference(case):
    call = dict(case["call"])
    fit = ex.mle(call.pop("formula"), frame(case["data"]), **call)
    assert fit.converged
    for name, want in case["expect"].items():
        if not name.endswith("names"):
            got = np.ravel(getattr(fit, name))
            assert_allclose(got, want, rtol=case["rtol"], atol=case["atol"], err_msg=name)


def test_normal_errors_give_least_squares():
    cars = ex.datasets.mtcars()
    fit = ex.mle("mpg ~ hp", cars)
    assert fit.names == ("location[0]:Intercept", "location[0]:hp", "scale[0]:Intercept")
    assert_allclose(fit.params, [30.09886054, -0.06822828, np.log(13.98982)], rtol=1e-6)
    assert_allclose([fit.loglik, fit.aic, fit.bic], [-87.61931, 181.2386, 185.6358], rtol=1e-6)
    assert_allclose(fit.predict({"hp": [100]}), 30.09886054 - 6.822828)


def test_infinite_df_is_an_estimate_and_leaves_the_other_errors():
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=200), "y": rng.uniform(size=200)}
    fit, normal = ex.mle("y ~ x", data, family="t"), ex.mle("y ~ x", data)
    assert fit.converged and fit.df[0] == np.inf and "infinite" in fit.message
    assert np.isnan(fit.se["df"]) and "infinite" in str(fit.summary())
    assert_allclose(fit.se.drop("df"), normal.se, rtol=1e-8)
    assert_allclose(fit.loglik, normal.loglik, rtol=1e-13)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("n", [40, 5_000])
def test_runaway_skew_is_named(n, sign):
    y = sign * np.random.default_rng(1).exponential(size=n)
    with pytest.warns(ex.ConvergenceWarning, match=r"skew\[0\] is running away") as caught:
        fit = ex.mle("y ~ 1", {"y": y}, family="skew-normal")
    assert not fit.converged and len(caught) == 1 and caught[0].filename == __file__
    penalised = ex.mle("y ~ 1", {"y": y}, family="skew-normal", penalty=True)
    assert penalised.converged and 3 < sign * penalised.skew[0] < np.inf


@pytest.mark.parametrize("n", [300, 30_000])
@pytest.mark.parametrize("seed", range(6))
def test_skew_normal_does_not_stick_at_zero(n, seed):
    y = stats.skewnorm.rvs(0.4 * (-1) ** seed, size=n, random_state=seed)
    level = {"location[0]:Intercept": y.mean(), "scale[0]:Intercept": np.log(y.var()), "skew[0]": 0}
    shape, loc, scale = stats.skewnorm.fit(y)
    for start in (None, level):
        fit = ex.mle("y ~ 1", {"y": y}, family="skew-normal", start=start)
        assert fit.converged and np.sign(fit.skew[0]) == np.sign(stats.skew(y))
        assert fit.loglik >= stats.skewnorm.logpdf(y, shape, loc, scale).sum() - 1e-7


@pytest.mark.parametrize("outlier", [1e3, 1e8, 1e12])
def test_t_errors_shrug_off_a_wild_value(outlier):
    rng = np.random.default_rng(2)
    x = rng.normal(size=200)
    y = 1 + 2 * x + rng.normal(size=200)
    y[0] = outlier
    fit = ex.mle("y ~ x", {"x": x, "y": y}, family="t")
    assert fit.converged
    assert_allclose(fit.location[0], [1, 2], atol=0.25)


@pytest.mark.parametrize("family", ["t", "skew-t-normal"])
@pytest.mark.parametrize(("n", "p"), [(200, 2), (200, 3), (400, 8), (5000, 3)])
def test_t_errors_shrug_off_wild_covariates(n, p, family):
    rng = np.random.default_rng(p)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, p - 1))])
    y = X @ np.full(p, 3) + rng.normal(size=n)
    X[: n // 8, 1] += 8
    fit = ex.mle(y, X, family=family)
    assert fit.converged
    assert_allclose(fit.location[0, 1:], 3, atol=0.3)  # one-sided outliers give skew, and move the intercept


def test_no_mean_without_df_above_one():
    y = np.random.default_rng(0).standard_t(0.5, 400)
    fit = ex.mle("y ~ 1", {"y": y}, family="t")
    assert fit.converged and 0.4 < fit.df[0] < 0.65
    with pytest.raises(ValueError, match="df > 1"):
        fit.predict()


def test_a_scale_that_shrinks_onto_one_row_is_no_maximum():
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(size=50), "alone": np.arange(50) == 0}
    with pytest.warns(ex.ConvergenceWarning, match="collapsed"):
        assert not ex.mle("y ~ alone", data, scale="~ alone").converged
    fit = ex.mle("y ~ alone", data, scale="~ alone", penalty=True)
    assert fit.converged and np.asarray(fit.sigma).min() > 0.1


def test_mixture_options_are_refused():
    with pytest.raises(TypeError, match="Use mixture"):
        ex.mle("mpg ~ hp", ex.datasets.mtcars(), k=2)


def test_a_misspelt_option_is_named():
    with pytest.raises(TypeError, match="mle .* no famly=. Did you mean 'family'"):
        ex.mle(formula="mpg ~ hp", data=ex.datasets.mtcars(), famly="t")
