"""What must not change a mixture: threads, the order of rows, units, and the way that weights are given."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import estimix as ex
from tests.mixtures.twin import rows_at, simulate

ATHLETES = "RCC + WCC + Hc + Hg + Fe + SSF + Bfat + LBM"


def table(n=400, seed=0):
    y, X, H, G = simulate(n, seed=seed)
    return pd.DataFrame({"y": y, "x": X[:, 1], "h": H[:, 1], "g": G[:, 1]})


def fit_to(data, **options):
    return ex.mixture("y ~ x", data, scale="~ h", **options)


def assert_same_model(fit, other, rtol=1e-7):
    assert_allclose((other.params - fit.params).div(fit.se).dropna(), 0, atol=rtol)
    assert_allclose(other.se, fit.se, rtol=10 * rtol)


@pytest.mark.parametrize("n", [900, 140_000])
def test_threads_change_no_bit(n):
    data = table(n)
    one, three = (fit_to(data, threads=threads, seed=3) for threads in (1, 3))
    assert_array_equal(one.estimates, three.estimates)
    assert_array_equal(one.covariance, three.covariance)
    assert_array_equal(one.history, three.history)


@pytest.mark.parametrize(("n", "k"), [(400, 2), pytest.param(300, 4, marks=pytest.mark.slow), (9_000, 3)])
def test_row_order(n, k):
    """Too many components give many maxima, so this needs starts that ignore the order."""
    data = table(n)
    assert_same_model(fit_to(data, k=k), fit_to(data.sample(frac=1, random_state=0), k=k), rtol=1e-5)


@pytest.mark.slow
def test_row_order_and_units_of_the_athletes():
    ais = ex.datasets.ais()
    changed = ais.sample(frac=1, random_state=0).assign(Fe=lambda d: d.Fe * 1e8, BMI=lambda d: d.BMI + 1e3)
    fit, other = (ex.mixture(f"BMI ~ {ATHLETES}", data, scale=f"~ {ATHLETES}") for data in (ais, changed))
    assert_allclose(other.loglik, fit.loglik, rtol=1e-9)


@pytest.mark.parametrize("penalty", [False, True])
@pytest.mark.parametrize("column", ["y", "x", "h", "g"])
@pytest.mark.parametrize(("factor", "shift"), [(1e8, 0), (1e-8, 0), (1, 1e8), (1, -1e8), (1, 1e-8)])
def test_units(column, factor, shift, penalty):
    data = table()
    changed = data.assign(**{column: data[column] * factor + shift})
    fit, other = (fit_to(d, gate="~ g", penalty=penalty) for d in (data, changed))
    y_factor = factor if column == "y" else 1
    assert other.converged
    assert_allclose(other.loglik + len(data) * np.log(y_factor), fit.loglik, atol=1e-4)
    assert_allclose(other.membership, fit.membership, atol=1e-5)
    assert_allclose((other.fitted - (column == "y") * shift) / y_factor, fit.fitted, atol=1e-5)
    slopes = [name for name in fit.names if "Intercept" not in name]
    assert_allclose((other.params / other.se)[slopes], (fit.params / fit.se)[slopes], rtol=1e-5)


def test_without_intercepts_the_model_is_the_one_asked_for():
    y, X, H, _ = simulate(500, 1)
    X, H, y = X[:, 1:] + 0.5, H[:, 1:] + 2, 30 * y
    fit = ex.mle(y, X, scale=H, family="skew-t-normal")
    assert_allclose(fit.loglik, rows_at(fit, fit.params, y, X, H).sum(), rtol=1e-12)


@pytest.mark.parametrize("penalty", [False, True])
@pytest.mark.parametrize("options", [{}, {"cov": "sandwich"}, {"cluster": "c"}, {"weights": "w"}])
def test_frequency_weights_repeat_rows(options, penalty):
    rng = np.random.default_rng(0)
    data = table().assign(f=rng.integers(0, 4, 400), c=np.arange(400) % 40, w=rng.uniform(1, 3, 400))
    fit = fit_to(data, freq_weights="f", penalty=penalty, **options)
    repeated = fit_to(data.loc[data.index.repeat(data.f)], penalty=penalty, **options)
    assert_same_model(fit, repeated)
    assert fit.nobs == repeated.nobs == data.f.sum()
    assert_allclose([fit.loglik, fit.bic], [repeated.loglik, repeated.bic], rtol=1e-12)


@pytest.mark.parametrize("factor", [1e-200, 7, 1e200])
def test_weights_are_relative(factor):
    data, weights = table(), np.random.default_rng(0).uniform(0.5, 2, 400)
    assert_same_model(fit_to(data, weights=weights), fit_to(data, weights=factor * weights))


@pytest.mark.parametrize("n", [600, 30_000, 120_000])
def test_negligible_weights_drop_rows(n):
    y, X, H, _ = simulate(n)
    weighted = ex.mixture(y, X, scale=H, weights=np.where(np.arange(n) < 150, 1, 1e-13))
    dropped = ex.mixture(y[:150], X[:150], scale=H[:150], cov="sandwich")
    assert_allclose(weighted.params, dropped.params, atol=1e-4)
    assert_allclose(weighted.se, dropped.se, rtol=1e-3)


def test_arrays_formulas_and_pickles_agree_and_own_their_data():
    y, X, H, _ = simulate(400)
    before = y.copy(), X.copy(), H.copy()
    fit, by_formula = ex.mixture(y, X, scale=H), fit_to(table())
    for now, then in zip((y, X, H), before, strict=True):
        assert_array_equal(now, then)
        now[:] = 0
    assert_array_equal(fit.estimates, by_formula.estimates)
    restored = pickle.loads(pickle.dumps(fit))
    assert_allclose(restored.predict(before[1], scale=before[2]), by_formula.fitted, atol=1e-12)
    assert_allclose(restored.residuals, before[0] - by_formula.fitted, atol=1e-12)
    assert str(restored.summary()) == str(fit.summary())
