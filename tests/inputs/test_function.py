"""What every estimator does with a user's function."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import estimix as ex

GLM = [0.0405, 0.0864]  # R: glm(k ~ x, binomial(link = "identity")) on `coins`


@pytest.fixture
def coins():
    rng = np.random.default_rng(2)
    d = pd.DataFrame({"x": rng.uniform(0, 10, 200), "g": np.arange(200) // 4})
    rng.normal(size=200)
    return d.assign(k=rng.binomial(1, 0.05 + 0.08 * d.x))


def by_row(p, d):
    m = p[0] + p[1] * d.x
    return d.k * np.log(m) + (1 - d.k) * np.log(1 - m)


TOTALS = {
    "method": lambda p, d: by_row(p, d).sum(),
    "numpy": lambda p, d: np.sum(by_row(p, d)),
    "mean": lambda p, d: 200 * by_row(p, d).mean(),
    "frame": lambda p, d: by_row(p, d).to_frame().sum(axis=1),
    "groups": lambda p, d: by_row(p, d).groupby(d.g).sum(),
    "scipy": lambda p, d: pd.Series(stats.bernoulli.logpmf(d.k, p[0] + p[1] * d.x)).sum(),
}


@pytest.mark.parametrize("total", TOTALS)
def test_mle_cannot_gain_by_rows_that_pandas_skips(coins, total):
    assert_allclose(ex.mle(TOTALS[total], coins, start=[0.5, 0]).estimates, GLM, atol=1e-4)


@pytest.mark.parametrize("has_gaps", [False, True])
def test_nor_can_any_other_search(coins, has_gaps):
    d = coins.reindex(range(205)) if has_gaps else coins

    def total(p):
        return by_row(p, d).sum()

    assert_allclose(ex.optim(total, [0.5, 0], maximize=True).params, GLM, atol=1e-4)
    assert_allclose(ex.mle(total, start=[0.5, 0]).estimates, GLM, atol=1e-4)
    grid = {"a": [-5, -0.2, 0.01, 0.04, 0.08], "b": [-0.1, 0.07, 0.086, 0.09, 0.2]}
    with np.errstate(all="ignore"):
        surface = [[by_row((a, b), coins).to_numpy().sum() for b in grid["b"]] for a in grid["a"]]
    assert_allclose(ex.grid_search(total, grid, maximize=True).surface, surface)
    draws = ex.metropolis(
        total, {"a": 0.5, "b": 0}, chains=1, warmup=100, draws=50, check=False, seed=0
    ).draws
    assert (draws["a"] > -draws["b"] * coins.x.min()).all()
    assert (draws["a"] + draws["b"] * coins.x.max() < 1).all()


@pytest.mark.parametrize("has_gaps", [False, True])
@pytest.mark.parametrize(
    "intercepts", [[-0.2, 0.01, 0.04, 0.08], [0.01, 0.04, 0.08, 0.5], [0.01, 0.04, 0.08]]
)
def test_a_vectorised_grid_loses_only_the_points_that_skip_rows(coins, has_gaps, intercepts):
    def totals(p, d):
        m, k = p[0] + 0.086 * d[["x"]].to_numpy(), d[["k"]].to_numpy()
        return pd.DataFrame(stats.bernoulli.logpmf(k, m)).sum()

    d = coins.reindex(range(205)) if has_gaps else coins
    expected = [stats.bernoulli.logpmf(coins.k, a + 0.086 * coins.x).sum() for a in intercepts]
    assert_allclose(
        ex.grid_search(totals, intercepts, args=d, maximize=True, vectorized=True).surface, expected
    )


def test_a_grid_whose_first_points_skip_rows_quietly(coins):
    result = ex.grid_search(TOTALS["scipy"], [[-0.2, 0.01, 0.04, 0.08], [0.086]], args=coins, maximize=True)
    assert np.isnan(result.surface[0, 0]) and result.surface.ravel()[2] == result.value


def test_moments_summed_by_group_have_no_root_where_rows_are_skipped(coins):
    def moments(p, d):  # with every row the sum stays above 0, and with some left out it need not
        return (np.sqrt(d.x - p[0]) - 1.2).groupby(d.g).sum()

    with pytest.warns(ex.ConvergenceWarning):
        assert not ex.gmm(moments, coins, start=[-1.0]).converged


@pytest.mark.parametrize("total", ["method", "scipy"])
def test_a_start_at_which_rows_are_skipped_is_refused(coins, total):
    for start in [-0.2, 0.08], [-5, 0]:
        with pytest.raises(ValueError, match="pandas leaves them out"):
            ex.mle(TOTALS[total], coins, start=start)


def test_rows_may_be_skipped_on_purpose_and_pandas_is_unchanged(coins):
    def above(p):
        return (coins.x.where(coins.x > p[0]) - p[0]).pow(2).sum(skipna=True) + 100 * p[0] ** 2

    expected = optimize.minimize_scalar(lambda a: (np.maximum(coins.x - a, 0) ** 2).sum() + 100 * a**2).x
    assert_allclose(ex.optim(above, [0.0]).params, [expected], rtol=1e-6)
    assert pd.Series([1, np.nan]).sum() == 1


@pytest.fixture
def censored():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"x": rng.normal(size=120), "g": rng.integers(12, size=120)}, rng.permutation(120))
    d["y"] = np.maximum(d.x + rng.normal(size=120), 0)
    return d.assign(w=np.where(d.y > 0, 1.0, 4.0))


def squares(p, d):
    return -((d.y - p[0] - p[1] * d.x) ** 2)


def scores(p, d):
    return pd.DataFrame({"one": (errors := d.y - p[0] - p[1] * d.x), "x": errors * d.x})


ORDERS = {
    "split": lambda rows, p, d: pd.concat([rows[d.y > 0], rows[d.y == 0]]),
    "split on a parameter": lambda rows, p, d: pd.concat([rows[d.x > p[0]], rows[d.x <= p[0]]]),
    "sorted": lambda rows, p, d: rows.sort_index(),
    "grouped": lambda rows, p, d: rows.groupby(d.g).apply(lambda part: part),
    "numbered": lambda rows, p, d: rows.reset_index(drop=True),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("estimator", "function"), [(ex.mle, squares), (ex.gmm, scores)])
def test_labelled_rows_get_their_own_weights_and_clusters(censored, order, estimator, function):
    options = {"start": [0, 0], "weights": "w", "cluster": censored.g[::-1]}
    fit = estimator(lambda p, d: ORDERS[order](function(p, d), p, d), censored, **options)
    assert_allclose(fit.estimates, np.polyfit(censored.x, censored.y, 1, w=censored.w**0.5)[::-1], rtol=1e-6)
    plain = estimator(lambda p, d: function(p, d).to_numpy(), censored, **options)
    assert_allclose(fit.standard_errors, plain.standard_errors, rtol=1e-5)


def test_some_of_the_rows_and_rows_without_data(censored):
    part = censored[censored.x > -1]
    expected = np.polyfit(part.x, part.y, 1, w=part.w**0.5)[::-1]
    for fit in (
        ex.mle(lambda p, d: squares(p, d[d.x > -1]), censored, start=[0, 0], weights="w"),
        ex.mle(lambda p, d: squares(p, part), dict(censored), start=[0, 0], weights="w"),
        ex.mle(lambda p: squares(p, part.sort_values("x")), start=[0, 0], weights=censored.w),
    ):
        assert_allclose(fit.estimates, expected, rtol=1e-6)


def test_a_bare_vector_is_ambiguous_for_reordered_rows(censored):
    with pytest.raises(ValueError, match="unclear which weights follows"):
        ex.mle(lambda p, d: squares(p, d).sort_index(), censored, start=[0, 0], weights=censored.w.to_numpy())


@pytest.fixture
def single():
    rng = np.random.default_rng(0)
    x = rng.normal(50, 10, 3000)
    return pd.DataFrame({"x": x, "y": 200 + 3 * x + 20 * rng.normal(size=3000)}).astype("float32")


def normal(p, d):
    a, b, sigma = p.tolist()  # Python floats, which do not widen an array
    return -np.log(p[2]).item() - 0.5 * ((d["y"] - a - b * d["x"]) / sigma) ** 2


@pytest.mark.parametrize(
    "holder", [pd.DataFrame, pl.from_pandas, lambda d: {name: d[name].to_numpy() for name in d}]
)
def test_float32_data_keeps_its_standard_errors(single, holder):
    X = np.c_[np.ones(3000), single.x]
    rss = np.linalg.lstsq(X, single.y.astype(float))[1][0]
    expected = np.sqrt(np.diag(np.linalg.inv(X.T @ X)) * rss / 3000)
    data = holder(single)
    fit = pickle.loads(pickle.dumps(ex.mle(normal, data, start=[0, 0, 10])))
    assert_allclose(fit.standard_errors[:2], expected, rtol=1e-4)
    found = ex.optim(lambda p, d: -normal(p, d).sum(), [0, 0, 10], args=(data,), hessian=True)
    assert_allclose(np.diag(np.linalg.inv(found.hessian))[:2] ** 0.5, expected, rtol=1e-4)
    assert np.asarray(data["x"]).dtype == np.float32


def test_float32_moments_keep_their_standard_errors(single):
    expected = ex.ols("y ~ x", single, cov="HC0").standard_errors
    fit = ex.gmm(lambda p, d: scores(p.tolist(), d), single, start=[0, 0])
    assert_allclose(fit.standard_errors, expected, rtol=1e-6)


def test_float32_that_cannot_be_widened_is_named(single):
    for call in (
        lambda: ex.mle(lambda p: normal(p, single), start=[0, 0, 10]),
        lambda: ex.gmm(lambda p: scores(p.tolist(), single), start=[0, 0]),
        lambda: ex.optim(lambda p: -normal(p, single).sum(), [0, 0, 10], hessian=True),
        lambda: ex.grid_search(lambda p: normal(p, single).sum(), [[200], [3], [20]], hessian=True),
    ):
        with pytest.raises(ValueError, match="returns float32"):
            call()
