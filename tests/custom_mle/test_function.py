import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import estimix as ex
from tests.reference import frame

CARS = frame("mtcars.csv")
COLUMNS = {name: CARS[name].to_numpy(dtype=float) for name in ("mpg", "hp", "cyl", "carb")}
START = {"a": 0, "b": 0, "s2": 1}


def normal(params, data):
    a, b, variance = params
    return -0.5 * (np.log(2 * np.pi * variance) + (data["mpg"] - a - b * data["hp"]) ** 2 / variance)


def summed(params, data):
    return normal(params, data).sum()


def normal_scores(params, data):
    a, b, variance = params
    z = (data["mpg"] - a - b * data["hp"]) / variance
    return np.column_stack([z, z * data["hp"], (z**2 - 1 / variance) / 2])


def poisson(params, data):
    y, x = data
    return y * (params[0] + params[1] * x) - np.exp(params[0] + params[1] * x)


@pytest.fixture(scope="module")
def fit():
    return ex.mle(normal, COLUMNS, start=START)


@pytest.mark.parametrize("loglik", [normal, summed])
@pytest.mark.parametrize("data", [CARS, pl.DataFrame(COLUMNS), COLUMNS], ids=["pandas", "polars", "dict"])
def test_mtcars(loglik, data):
    found = ex.mle(loglik, data, start=[0, 0, 1])
    assert_allclose(found.params, [30.09886054, -0.06822828, 13.98982], rtol=2e-7)
    assert_allclose(found.loglik, -87.61931, rtol=1e-7)
    assert_allclose(found.se, [1.5820, 0.009798, 3.497], rtol=2e-4)


@pytest.mark.parametrize("cov", ["hessian", "opg", "sandwich", "cluster"])
def test_covariances_match_the_analytic_ones(cov):
    found = ex.mle(normal, COLUMNS, start=START, cov=cov, cluster="carb" if cov == "cluster" else None)
    variance, design = found.params["s2"], np.column_stack([np.ones(32), COLUMNS["hp"]])
    bread = np.diag([0, 0, 2 * variance**2 / 32])
    bread[:2, :2] = variance * np.linalg.inv(design.T @ design)
    scores = normal_scores(found.estimates, COLUMNS)
    sums = pd.DataFrame(scores).groupby(COLUMNS["carb"]).sum().to_numpy()
    exact = {
        "hessian": bread,
        "opg": np.linalg.inv(scores.T @ scores),
        "sandwich": bread @ scores.T @ scores @ bread,
        "cluster": bread @ sums.T @ sums @ bread * 6 / 5,
    }[cov]
    assert_allclose(found.cov, exact, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("spread", [3e4, 100, 1])
@pytest.mark.parametrize("cov", ["hessian", "sandwich"])
def test_poisson_with_x_near_1e5_gives_the_z_values_of_the_rescaled_fit(spread, cov):
    rng = np.random.default_rng(1)
    z = rng.normal(size=400)
    y = rng.poisson(np.exp(1 + 0.3 * z))
    raw = ex.mle(poisson, (y, 1e5 + spread * z), start=[0, 0], cov=cov)
    rescaled = ex.mle(poisson, (y, z), start=[0, 0], cov=cov)
    assert_allclose(raw.statistics["p1"], rescaled.statistics["p1"], rtol=1e-5)
    assert_allclose(raw.loglik, rescaled.loglik, rtol=1e-9)


@pytest.mark.parametrize("variance", [1e-8, 1e-16, 1e12])
@pytest.mark.parametrize("bounds", [None, {"v": (0, None)}])
def test_a_variance_of_any_size_gets_its_error(variance, bounds):
    y = 5 + variance**0.5 * np.random.default_rng(0).normal(size=200)
    found = ex.mle(
        lambda p, y: -(np.log(p[1]) + (y - p[0]) ** 2 / p[1]) / 2, y, start={"m": 0, "v": 1}, bounds=bounds
    )
    assert_allclose(found.params["v"], y.var(), rtol=1e-6)
    assert_allclose(found.se, [(y.var() / 200) ** 0.5, y.var() / 10], rtol=1e-5)


@pytest.mark.parametrize("gap", [1e-2, 1e-5, 1e-6])
def test_an_estimate_just_inside_a_bound_keeps_its_error(fit, gap):
    found = ex.mle(normal, COLUMNS, start=START, bounds={"s2": (0, fit.params["s2"] * (1 + gap))})
    assert_allclose(found.se, fit.se, rtol=1e-4)


def test_an_estimate_on_a_bound_has_no_error_and_says_so():
    found = ex.mle(normal, COLUMNS, start=START, bounds={"b": (0, None)})
    assert found.on_bound == ("b",) and "On a bound" in str(found)
    assert_allclose(found.se[["a", "b"]], [COLUMNS["mpg"].std() / 32**0.5, np.nan], rtol=1e-6)


@pytest.mark.parametrize("fixed", [{"b": 0}, ["b"], "b"])
def test_fixed_parameters_and_the_likelihood_ratio(fit, fixed):
    null = ex.mle(normal, COLUMNS, start=START, fixed=fixed)
    assert_allclose(null.params, [COLUMNS["mpg"].mean(), 0, COLUMNS["mpg"].var()], rtol=1e-7)
    assert null.se["b"] == 0 and null.aic == 4 - 2 * null.loglik
    test = fit.lr_test(null)
    assert test.df == 1 and test.statistic == pytest.approx(32 * np.log(null.params["s2"] / fit.params["s2"]))


def test_everything_fixed_evaluates_the_likelihood(fit):
    assert ex.mle(normal, COLUMNS, start=START, fixed=fit.params).loglik == fit.loglik


def test_a_sum_needs_nobs_for_bic(fit):
    with pytest.raises(ValueError, match="nobs="):
        _ = ex.mle(summed, COLUMNS, start=START).bic
    assert ex.mle(summed, COLUMNS, start=START, nobs=32).bic == pytest.approx(fit.bic)


@pytest.mark.parametrize("loglik", [lambda p: normal(p, COLUMNS), lambda p, _: normal(p, COLUMNS)])
def test_data_is_optional(fit, loglik):
    assert_array_equal(ex.mle(loglik, start=START).params, fit.params)


@pytest.mark.parametrize("gradient", [normal_scores, lambda *both: normal_scores(*both).sum(axis=0)])
def test_a_gradient_is_used(fit, gradient):
    found = ex.mle(normal, COLUMNS, start=START, gradient=gradient)
    assert found.evaluations < fit.evaluations and "disagrees" not in found.message
    assert_allclose(found.se, fit.se, rtol=1e-6)


@pytest.mark.parametrize("cov", ["hessian", "opg", "sandwich"])
def test_frequency_weights_repeat_rows(cov):
    counts = np.arange(32) % 3
    weighted = ex.mle(normal, COLUMNS, start=START, freq_weights=counts, cov=cov)
    repeated = ex.mle(normal, {k: np.repeat(v, counts) for k, v in COLUMNS.items()}, start=START, cov=cov)
    assert_allclose([*weighted.se, weighted.bic], [*repeated.se, repeated.bic], rtol=1e-6)


def test_relative_weights_give_weighted_least_squares_with_sandwich_errors():
    found = ex.mle(normal, COLUMNS, start=START, weights=1e6 * COLUMNS["carb"])
    linear = ex.ols("mpg ~ hp", CARS, weights="carb", cov="HC0")
    assert_allclose(found.estimates[:2], linear.estimates, rtol=1e-7)
    assert_allclose(found.standard_errors[:2], linear.standard_errors, rtol=1e-6)


def test_profiles_match_the_exact_intervals(fit):
    cutoff, variance = stats.chi2.ppf(0.95, 1), fit.params["s2"]
    reach = fit.se["b"] * np.sqrt(32 * np.expm1(cutoff / 32))
    assert_allclose(fit.profile("b").interval, fit.params["b"] + np.array([-reach, reach]), rtol=1e-4)
    ends = [optimize.brentq(lambda r: 32 * (np.log(r) + 1 / r - 1) - cutoff, 1, end) for end in (0.1, 10)]
    assert_allclose(fit.profile("s2").interval, variance * np.array(ends), rtol=1e-4)


@pytest.mark.parametrize(
    ("loglik", "data"),
    [
        (normal, COLUMNS),
        (summed, COLUMNS),
        (summed, CARS),
        (summed, pl.DataFrame(COLUMNS)),
        (lambda p, d: summed(p, {"mpg": d[0], "hp": d[1]}), (COLUMNS["mpg"], COLUMNS["hp"])),
    ],
)
def test_a_refit_is_the_fit_of_the_resample(fit, loglik, data):
    found, rows = ex.mle(loglik, data, start=fit.params), np.random.default_rng(0).integers(32, size=32)
    assert found.model.n_rows == 32
    line = np.polyfit(COLUMNS["hp"][rows], COLUMNS["mpg"][rows], 1)[::-1]
    assert_allclose(found.model.refit(found, rows).estimates[:2], line, rtol=1e-6)


def test_parametric_bootstrap(fit):
    def simulate(params, data, rng):
        return {**data, "mpg": rng.normal(params[0] + params[1] * data["hp"], params[2] ** 0.5)}

    found = ex.mle(normal, COLUMNS, start=fit.params, simulate=simulate)
    assert_allclose(found.bootstrap(100, method="parametric", seed=0, threads=1).se, fit.se, rtol=0.25)
    with pytest.raises(ValueError, match="simulate="):
        fit.bootstrap(2, method="parametric", threads=1)


def test_a_fit_owns_its_data_and_pickles(fit):
    data = {name: column.copy() for name, column in COLUMNS.items()}
    found = ex.mle(lambda p, d: normal(p, d), data, start=START)
    data["mpg"][:] = 0
    again = pickle.loads(pickle.dumps(found))
    assert_array_equal(again.bootstrap(5, seed=1, threads=1).se, fit.bootstrap(5, seed=1, threads=1).se)


@pytest.mark.parametrize(
    "loglik",
    [
        lambda p, d: normal([p[0] + p[1], 0, p[2]], d),
        lambda p, d: normal([p[0] * p[1], 0, p[2]], d),
        lambda p, d: -np.logaddexp(0, -np.sign(d["hp"] - 100) * (p[0] + p[1] * d["hp"])) - p[2] ** 2,
        lambda p, d: normal(p, {"mpg": 2 * d["hp"], "hp": d["hp"]}),
    ],
    ids=["sum", "product", "separated", "perfect fit"],
)
def test_no_unique_maximum_is_no_success(loglik):
    with pytest.warns(ex.ConvergenceWarning) as caught:
        found = ex.mle(loglik, COLUMNS, start=[1, 1, 1], max_evaluations=30_000)
    assert len(caught) == 1 and not found.converged and found.se.isna().all()


def test_a_kink_has_no_hessian():
    with pytest.warns(ex.ConvergenceWarning, match="no clear second derivatives"):
        found = ex.mle(lambda p, y: -np.abs(y - p[0]), np.array([1, 2, 4, 8, 9]), start=[0])
    assert found.params["p0"] == pytest.approx(4)


@pytest.mark.parametrize(
    ("loglik", "options", "words"),
    [
        (normal, {"start": None}, "start is needed"),
        (normal, {"start": [0, 0, -1]}, "not finite at start in 32 of 32 rows"),
        (normal, {"fixed": {"s": 1}}, "fixed names 's'"),
        (normal, {"fixed": {"s2": -1}, "bounds": {"s2": (0, None)}}, "within its bounds"),
        (normal, {"cov": "cluster"}, "cluster"),
        (normal, {"cluster": [1, 2]}, "cluster has 2 rows"),
        (summed, {"cov": "sandwich"}, "one value a row"),
        (summed, {"cluster": "cyl"}, "one value a row"),
        (lambda p, d: np.ones((32, 32)), {}, r"shape \(32, 32\)"),
    ],
)
def test_bad_input(loglik, options, words):
    with pytest.raises(ValueError, match=words):
        ex.mle(loglik, COLUMNS, **{"start": START, **options})


@pytest.mark.parametrize("method", ["auto", "bfgs", "l-bfgs-b"])
def test_a_bound_where_the_likelihood_ends_does_not_slow_the_search(method):
    y = np.random.default_rng(2).normal(0, 1e-4, 400)

    def loglik(params, y):
        return -0.5 * (np.log(params[1]) + (y - params[0]) ** 2 / params[1])

    fit = ex.mle(loglik, y, start=[0, 1], bounds=[None, (0, None)], method=method)
    assert_allclose(fit.se, [y.std() / 20, y.var() / 200**0.5], rtol=1e-6)
    assert fit.evaluations < 1500


@pytest.mark.parametrize("size", [1, 2, 5, 10])
@pytest.mark.parametrize("cov", ["hessian", "sandwich"])
def test_errors_from_the_search_s_own_hessian_are_precise(size, cov):
    rng = np.random.default_rng(size)
    X = rng.normal(size=(2000, size))
    y, calls = rng.poisson(np.exp(X @ np.full(size, 0.1))), []

    def loglik(params):
        calls.append(params)
        return y * (X @ params) - np.exp(X @ params)

    fit = ex.mle(loglik, start=np.zeros(size), cov=cov)
    mean = np.exp(X @ fit.estimates)
    exact = bread = np.linalg.inv(X.T * mean @ X)
    if cov == "sandwich":
        exact = bread @ (X.T * (y - mean) ** 2 @ X) @ bread
    else:
        assert len(calls) == fit.evaluations + 1
    assert_allclose(fit.se, np.sqrt(exact.diagonal()), rtol=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_errors_keep_their_digits_with_columns_far_from_zero(seed):
    rng = np.random.default_rng(seed)
    Z = np.column_stack([np.ones(100), rng.normal(size=(100, 4))])
    units = np.diag([1, 1e-3, 10, 1e4, 1])
    units[0, 1:] = units.diagonal()[1:] * [300, 5, 300, 0]
    X, signs = Z @ units, np.sign(Z[:, 1] + rng.logistic(size=100))
    fit = ex.mle(lambda params: -np.logaddexp(0, -signs * (X @ params)), start=np.zeros(5))
    root = np.linalg.inv(np.linalg.qr(Z / (2 * np.cosh(X @ fit.estimates / 2))[:, None], mode="r") @ units)
    assert_allclose(fit.se, np.linalg.norm(root, axis=1), rtol=3e-6)
