"""Centile tables, z-scores, and the two plots that check them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimix as ex
from estimix.mixtures.predict import charts
from tests.reference import frame
from tests.report.plots.test_family_plots import every_family, fitted

PERCENTS = np.array([3, 10, 25, 50, 75, 90, 97])


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(3)
    x, g = rng.uniform(0, 2, 500), rng.choice(["a", "$b$"], 500)
    return pd.DataFrame({"x": x, "g": g, "y": x + 3 * (g == "a") + np.exp(x / 2) * rng.normal(size=500)})


@pytest.fixture(scope="module")
def fit(data):
    return ex.mle("y ~ x + g", data, scale="~ x")


def normal(fit, x, is_a):
    (a, b, c), (d, e) = fit.location[0], fit.scale[0]
    return stats.norm(a + b * x + c * is_a, np.exp((d + e * x) / 2))


def test_the_table_and_the_scores_are_the_fitted_normals(fit, data):
    table = fit.centiles({"x": [0.5, 1.5], "g": ["a", "$b$"]})
    assert table.index.names == ["x", "g"]
    assert_allclose(table.loc[(0.5, "a")], normal(fit, 0.5, 1).ppf(PERCENTS / 100))
    new = data.iloc[[7, 2, 4]].assign(x=[0.1, np.nan, 1])
    scores = fit.z_scores(new)
    assert scores.index.tolist() == [7, 2, 4]
    assert_allclose(stats.norm.cdf(scores), normal(fit, new.x, new.g == "a").cdf(new.y))
    assert_allclose(fit.z_scores(new.drop(columns="y"), y=new.y[::-1]), scores)
    assert_allclose(fit.z_scores(), fit.quantile_residuals)


def test_counts_and_censored_rows_take_the_middle_of_their_centiles():
    counts = frame("bioChemists.csv")
    poisson = ex.mle("art ~ ment", counts, family="poisson")
    law = stats.poisson(poisson.fitted)
    assert_allclose(stats.norm.cdf(poisson.z_scores(counts)), law.cdf(counts.art) - law.pmf(counts.art) / 2)
    lung = frame("lung.csv")
    weibull = ex.mle("Surv(time, died) ~ age", lung, family="weibull")
    below = weibull.distribution().cdf(lung.time)
    assert_allclose(stats.norm.cdf(weibull.z_scores(lung)), np.where(lung.died, below, (1 + below) / 2))


def test_the_chart_draws_each_level_and_counts_the_rows_below(fit, data):
    for axes, level in zip(fit.plot_centiles("x", by="g").axes, ["$b$", "a"], strict=True):
        rows = data[data.g == level]
        assert axes.get_title() == "g = " + level.replace("$", r"\$")
        assert_allclose(axes.collections[0].get_offsets(), rows[["x", "y"]])
        for line, percent in zip(axes.lines, PERCENTS, strict=True):
            assert_allclose(line.get_ydata(), normal(fit, line.get_xdata(), level == "a").ppf(percent / 100))
            share = (rows.y < normal(fit, rows.x, level == "a").ppf(percent / 100)).mean()
            assert line.get_label() == f"{percent}: {share:.1%}"


def test_points_move_to_where_other_covariates_are_held(fit, data):
    (axes,) = fit.plot_centiles(at={"g": "a"}).axes
    assert_allclose(axes.collections[0].get_offsets()[:, 1], data.y + fit.location[0, 2] * (data.g != "a"))


@every_family
def test_every_family_is_calibrated_on_its_own_draws(family):
    own = fitted(family, "x + z")[0]
    (panel,) = charts.centile_chart(own, "x", PERCENTS, None, {}, None).panels
    assert_allclose(panel.shares, PERCENTS / 100, atol=0.06)
    assert (np.diff(panel.curves, axis=0) >= 0).all()
    for worm in charts.worms(own, "x", 2, None, {}, 0.999)[0]:
        low, high = (np.interp(worm.normal, worm.grid, ends) for ends in worm.envelope)
        assert ((low < worm.deviations) & (worm.deviations < high)).mean() > 0.97


def test_a_worm_is_the_detrended_quantile_plot_of_its_range(fit, data):
    axes = fit.plot_worm("x", [0.5]).axes[0]
    scores = np.sort(fit.quantile_residuals[data.x < 0.5])
    expected = stats.norm.ppf((np.arange(len(scores)) + 0.5) / len(scores))
    assert_allclose(axes.lines[1].get_xydata(), np.c_[expected, scores - expected])
    assert len(fit.plot_worm(by="g").axes) == len(fit.plot_worm("h", new=data.assign(h=data.x > 1)).axes) == 2


def test_the_envelope_holds_its_share_of_normal_samples(fit, data):
    (worm,), _ = charts.worms(fit, None, 4, data.head(40), {}, 0.9)
    deviations = np.sort(np.random.default_rng(0).normal(size=(4000, 40))) - worm.normal
    low, high = (np.interp(worm.normal, worm.grid, ends) for ends in worm.envelope)
    assert_allclose(((low < deviations) & (deviations < high)).mean(axis=0), 0.9, atol=0.02)


def test_frequency_weights_are_repeated_rows(data):
    counts = 1 + np.arange(500) % 3
    one = ex.mle("y ~ x", data, freq_weights=counts)
    two = ex.mle("y ~ x", data.loc[data.index.repeat(counts)])
    shares = [charts.centile_chart(f, "x", PERCENTS, None, {}, None).panels[0].shares for f in (one, two)]
    assert_allclose(*shares)
    assert_allclose(*(charts.worms(f, "x", 3, None, {}, 0.95)[0][0].envelope for f in (one, two)))


def test_a_posteriors_centiles_are_its_prediction_limits(data):
    post = ex.gibbs("y ~ x + g", data, scale="~ x", draws=100, warmup=100, chains=1, check=False, seed=0)
    limits = post.predict(data.head(), interval="prediction")[["lower", "upper"]]
    assert_allclose(post.centiles(data.head(), [2.5, 97.5]), limits)
    assert_allclose(post.z_scores(data.head().assign(y=limits.upper)), stats.norm.ppf(0.975), atol=1e-6)
    assert len(post.plot_centiles().axes[0].lines) == 7
    assert len(post.plot_worm(by="x", ranges=2).axes) == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f, d: f.centiles(d, [0.1, 0.9]), "in percent"),
        (lambda f, d: f.centiles(d, [50, 100]), "between 0 and 100"),
        (lambda f, d: f.z_scores(d[["x", "g"]]), "does not hold the response"),
        (lambda f, d: f.plot_centiles("g"), "is a factor"),
        (lambda f, d: f.plot_centiles("age"), "not among the covariates"),
        (lambda f, d: f.plot_centiles("x", by="x"), "different covariates"),
        (lambda f, d: f.plot_centiles(at={"g": "c"}), "not seen in fitting"),
        (lambda f, d: f.plot_worm(by=[1, 2]), "rows"),
        (lambda f, d: ex.mle("I(y > 0) ~ x", d, family="binomial").plot_centiles(), "binary"),
    ],
)
def test_errors_name_the_cause(call, message, fit, data):
    with pytest.raises(ValueError, match=message):
        call(fit, data)


def test_a_binomial_with_one_covariate_is_charted_at_its_median_trials(data):
    trials = 5 + np.arange(len(data)) % 3
    rows = {"x": data.x, "m": trials, "y": np.random.default_rng(0).binomial(trials, 0.4)}
    axes = ex.mle("y ~ x", rows, family="binomial", trials="m").plot_centiles().axes[0]
    assert (axes.get_title(), axes.get_ylabel()) == ("m = 6", "y, adjusted")
