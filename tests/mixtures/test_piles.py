"""Fits that rest on a pile at a limit, or on a lattice, are refused with the call to make instead."""

import re
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimix as ex
from estimix.mixtures.search.piles import cell_score_statistic

DATA = Path(__file__).parents[1] / "reference" / "data"

select = partial(ex.select, k=[1, 2], n_starts=4, threads=1, progress=False)
mixture = partial(ex.mixture, n_starts=6, threads=1)


def latent(n=400, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return x, 1 + 0.5 * x + rng.normal(size=n), rng


def refused(advice, estimator, y, x, **options):
    with pytest.warns(ex.ConvergenceWarning, match=re.escape(advice)) as caught:
        fit = estimator("y ~ x", {"y": y, "x": x}, **options)
    assert len(caught) == 1
    assert not fit.converged
    return fit


@pytest.mark.parametrize("n", [100, 1000])
@pytest.mark.parametrize("limit", [-0.4, 0.3, 1, 1.9])
@pytest.mark.parametrize("estimator", [partial(ex.mle, family="skew-normal", penalty=True), mixture])
def test_a_pile_at_a_floor_or_a_ceiling_is_refused(estimator, limit, n):
    x, y, _ = latent(n)
    refused(f"censor=({limit}, None)", estimator, np.maximum(y, limit), x)
    refused(f"censor=(None, {-limit})", estimator, -np.maximum(y, limit), x)


@pytest.mark.parametrize(
    "options",
    [{"family": name} for name in ("log-t", "log-skew-normal", "weibull", "box-cox-t")]
    + [{"family": name, "scale": "~ x"} for name in ("normal", "log-normal", "gamma")],
)
def test_every_continuous_family_is_judged(options):
    x, y, _ = latent()
    assert ex.mle("y ~ x", {"y": np.exp(y).round(2), "x": x}, **options).converged
    refused("censor=(1.5, None)", ex.mle, np.maximum(np.exp(y), 1.5), x, **options)


@pytest.mark.parametrize("family", ["normal", "log-normal", "gamma"])
def test_a_regression_of_the_mean_is_left_alone(family):
    x, y, _ = latent()
    fit = ex.mle("y ~ x", {"y": np.maximum(y, 1), "x": x}, family=family)
    assert fit.converged
    assert fit.message.startswith("Converged. The model does not fit. y has a pile at 1")
    assert "censor=(1, None)" in fit.message


def test_the_limit_is_given_with_every_digit():
    x, y, _ = latent()
    limit = float(np.log(1.3))
    refused(f"censor=({limit!r}, 2)", mixture, y.clip(limit, 2), x)


def test_a_value_filled_in_below_the_limit_is_noticed():
    x, y, _ = latent()
    refused("If 0.25 was filled in for a limit nearer 0.5", mixture, np.where(y < 0.5, 0.25, y), x)


@pytest.mark.parametrize("limits", [[-0.3, 0.2, 0.7], [-np.inf, 0.7]])
def test_limits_that_differ_by_row(limits):
    x, y, rng = latent()
    refused('censor=("floor", None)', mixture, np.maximum(y, rng.choice(limits, len(y))).round(2), x)


def test_zeros_are_no_pile_under_a_hurdle_but_a_ceiling_still_is():
    x, y, rng = latent()
    spending = np.exp(y + 4).round() * (rng.random(len(y)) < 0.7)
    assert "count" not in refused('zero="~ 1"', mixture, spending, x).message
    hurdle = partial(ex.mle, family="log-t", zero="~ 1")
    assert hurdle("y ~ x", {"y": spending, "x": x}).converged
    refused("censor=(None, 300)", hurdle, np.minimum(spending, 300), x)


def test_weights_decide_what_a_pile_is_worth():
    x, y, _ = latent()
    y = np.maximum(y, 0.3)
    refused("censor=(0.3, None)", ex.mle, y, x, family="t", weights=np.where(y == 0.3, 2, 1))
    assert ex.mle("y ~ x", {"y": y, "x": x}, family="t", weights=np.where(y == 0.3, 1e-3, 1)).converged


@pytest.mark.parametrize("n", [400, 12_000])
def test_one_row_with_a_frequency_can_be_the_pile(n):
    x, y, _ = latent(n)
    counts = np.where(y == y.min(), n // 4, 1)
    refused(f"censor=({float(y.min())!r}, None)", ex.mle, y, x, family="t", freq_weights=counts)


def test_large_data_are_judged_by_some_of_their_rows():
    x, y, _ = latent(40_000)
    order = np.argsort(y)
    refused("censor=(0.3, None)", ex.mle, np.maximum(y, 0.3)[order], x[order], family="t")
    assert ex.mle("y ~ x", {"y": (2 * y).round() / 2, "x": x}, family="t").converged


def test_coarse_rounding_is_refused():
    x, y, _ = latent()
    refused("rounded=2.5", ex.mle, 2.5 * np.round(y / 2.5 + 20.2), x, family="t")


def test_the_log_of_a_count_is_refused():
    x, _, rng = latent()
    refused("made from a count", mixture, np.log(rng.poisson(np.exp(0.4 * x)) + 1.5), x, family="normal")


def test_the_move_is_the_score_statistic_of_the_cells():
    x, y, _ = latent(200)
    y = np.maximum(2 * y, 0).round()
    with warnings.catch_warnings(action="ignore"):
        fit = ex.mle("y ~ x", {"y": y, "x": x}, scale="~ x")
    model, theta = fit.model, fit.solution.theta
    low = np.where(y == 0, -np.inf, y - 0.5)

    def cells(b):
        law = stats.norm(b[0] + b[1] * x, np.exp((b[2] + b[3] * x) / 2))
        return np.log(law.cdf(y + 0.5) - law.cdf(low))

    b = fit.params.to_numpy()
    scores = np.array([cells(b + step) - cells(b - step) for step in 1e-5 * np.eye(4)]) / 2e-5
    want = scores.sum(axis=1) @ np.linalg.solve(scores @ scores.T, scores.sum(axis=1))
    assert_allclose(
        cell_score_statistic(model.repeats, theta, model.sample, model.layout), want, rtol=0.01
    )  # for the ridge


@pytest.mark.parametrize(("mean", "size"), [(0.5, 1e9), (3, 1e9), (10, 1e9), (100, 1e9), (8, 3)])
def test_select_finds_no_classes_in_one_count_regression(mean, size):
    x, _, rng = latent(600)
    y = rng.negative_binomial(size, size / (size + mean * np.exp(0.5 * x)))
    choice = select("y ~ x", {"y": y, "x": x})
    assert choice.best.k == 1
    assert choice.best.location[0, 1] > 0.7 * np.polyfit(x, y, 1)[0]
    assert 'family="poisson"' in choice.message


def test_select_tells_of_a_pile_and_keeps_off_it():
    choice = select("affairs ~ age + rating", pd.read_csv(DATA / "Affairs.csv"))
    assert (choice.best.k, choice.best.family) == (1, "normal")
    assert "censor=(0, None)" in choice.message
    assert str(choice.summary()).count("censor=") == 1


def test_select_may_have_no_best():
    x, y, _ = latent()
    refused("censor=(0.3, None)", select, np.maximum(y, 0.3), x, scale="~ x")


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("faithful", "waiting ~ 1"),
        ("tonedata", "tuned ~ stretchratio"),
        ("ais", "Fe ~ BMI"),
        ("mtcars", "mpg ~ wt"),
        ("mtcars", "hp ~ wt"),
    ],
)
def test_ordinary_rounded_data_fit(name, formula):
    data = pd.read_csv(DATA / f"{name}.csv")
    assert ex.mixture(formula, data, threads=1).converged
    assert "Use" not in select(formula, data).message


def test_heights_in_whole_centimetres_fit():
    rng = np.random.default_rng(0)
    heights = rng.normal(rng.choice([162, 178], 3000), 6).round()
    choice = select("y ~ 1", {"y": heights}, k=[1, 2, 3], family=["normal", "skew-normal"])
    assert (choice.best.k, choice.message) == (2, "")


def test_a_bootstrap_is_not_refused_for_the_ties_that_it_makes():
    x, y, _ = latent(25)
    fit = ex.mle("y ~ x", {"y": y.round(1), "x": x}, family="t", df=5)
    rows = np.r_[np.arange(25), np.full(8, y.argmin())]
    assert fit.model.repeats is not None
    assert fit.model.refit(fit, rows).converged


@pytest.mark.parametrize("family", ["normal", "skew-t-normal"])
def test_following_the_advice_finds_the_slope(family):
    x, y, _ = latent(2000)
    data = {"y": y.clip(0.3, 2), "x": x}
    refused("censor=(0.3, 2)", ex.mle, data["y"], x, family=family, censor=(0.3, None))
    fit = ex.mle("y ~ x", data, family=family, censor=(0.3, 2))
    assert fit.converged
    assert fit.location[0, 1] == pytest.approx(0.5, abs=0.06)


def test_a_column_of_limits_stays_in_the_advice():
    x, y, rng = latent()
    data = {"x": x, "lod": rng.choice([-0.3, 0.4], len(y))}
    data["y"] = y.clip(data["lod"], 2)
    with pytest.warns(ex.ConvergenceWarning, match=re.escape('censor=("lod", 2)')):
        ex.mle("y ~ x", data, censor=("lod", None))


def test_the_first_count_past_a_limit_is_no_pile():
    x, _, rng = latent(2000)
    data = {"y": rng.poisson(np.exp(0.3 * x - 0.5)), "x": x}
    assert ex.mle("y ~ x", data, censor=(0, None)).converged


def test_truncation_neither_hides_a_pile_nor_makes_one():
    x, y, _ = latent(1500)
    x, y = x[y > 1], y[y > 1]
    assert ex.mle("y ~ x", {"y": y.round(1), "x": x}, family="t", df=8, truncate=(0.95, None)).converged
    refused("censor=(None, 2.3)", ex.mle, np.minimum(y, 2.3), x, truncate=(1, None))


def test_rounded_rows_are_not_ties():
    x, y, _ = latent(2000)
    fit = ex.mle("y ~ x", {"y": 2.5 * np.round(y / 2.5), "x": x}, family="t", rounded=2.5)
    assert fit.converged
    assert fit.sigma.iloc[0, 0] == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize("options", [{"family": "skew-normal"}, {"scale": "~ x"}, {"k": 2}])
def test_gibbs_refuses_a_pile(options):
    x, y, _ = latent(200)
    gibbs = partial(ex.gibbs, chains=2, draws=300, warmup=200, seed=0, threads=1)
    posterior = refused("censor=(0.3, None)", gibbs, np.maximum(y, 0.3), x, **options)
    assert "rests on tied responses" in posterior.message


def test_gibbs_takes_rounded_data_and_its_own_advice():
    x, y, _ = latent(200)
    gibbs = partial(ex.gibbs, "y ~ x", {"y": np.maximum(y, 0.3).round(1), "x": x}, seed=0, threads=1)
    assert gibbs().converged
    assert gibbs(scale="~ x", censor=(0.3, None)).converged


def test_the_regressor_refuses_a_pile():
    regressor = pytest.importorskip("estimix.sklearn", exc_type=ImportError).MixtureRegressor(k=1, threads=1)
    x, y, _ = latent()
    with pytest.warns(ex.ConvergenceWarning, match="a pile at 0.3"):
        assert not regressor.fit(x[:, None], np.maximum(y, 0.3)).converged_
