"""Plots suit the response. Registering a family enrols it here."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import estimix as ex
from estimix.families.base import Values
from estimix.families.registry import FAMILIES
from estimix.report.plots.mixture import ZEROS
from tests.reference import frame

every_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
N = 600


def fitted(family, right, zero=False, **options):
    """A fit to draws about the family's example, whose location and scale move with x and z."""
    rng = np.random.default_rng(1)
    x, z = rng.uniform(-1, 1, (2, N))
    location, sigma, *rest = (np.array([value]) for value in family.example)
    at = Values(location + x / 2 + z / 2, sigma * np.exp(z / 4) ** family.scaled, *rest)
    data = pd.DataFrame({"x": x, "z": z, "y": family.draw(rng, at)})
    if zero:
        data["y"] *= rng.random(N) > special.expit(x - 1)
        options["zero"] = "~ x"
    if family.has_trials:
        options["trials"] = int(at.trials[0])
    return ex.mle(f"y ~ {right}", data, family=family.name, penalty=True, **options), data, at.trials[0]


def points(panel):
    return np.asarray(panel.collections[0].get_offsets())


def texts(labels):
    return [label.get_text() for label in labels]


@every_family
def test_the_line_and_band_are_on_the_scale_of_the_response(family):
    fit, data, trials = fitted(family, "x")
    (panel,) = fit.plot(level=0.8).axes
    x, line = panel.lines[0].get_data()
    law = fit.distribution({"x": x})
    assert_allclose(trials * line, law.mean() if family.discrete else law.median())
    band = trials * panel.collections[1].get_paths()[0].vertices[:, 1]
    assert_allclose(np.unique(band), np.unique(law.interval(0.8)))
    assert_allclose(trials * points(panel)[:, 1], data.y, atol=0.25 * family.discrete)


@every_family
def test_adjusted_points_keep_their_quantiles_as_every_part_varies(family):
    parts = {"scale": family.scaled, "skew": family.skewed, "df": family.heavy_tailed}
    fit, data, trials = fitted(family, "x + z", **{part: "~ z" for part, has in parts.items() if has})
    moved = trials * points(fit.plot("x").axes[0])[:, 1]
    before, after = fit.distribution(), fit.distribution(data.assign(z=np.sort(data.z)[N // 2]))
    if family.discrete:  # the two steps of the cdf overlap
        assert (after.cdf(moved.round() - 1) < before.cdf(data.y)).all()
        assert (after.cdf(moved.round()) > before.cdf(data.y - 1)).all()
    else:
        assert_allclose(after.cdf(moved), before.cdf(), rtol=1e-6)


@every_family
@pytest.mark.parametrize("zero", [False, True])
def test_the_fitted_distribution_is_the_mean_over_rows(family, zero):
    fit, data, _ = fitted(family, "x", zero)
    figure = fit.plot_density(log=False)
    panel = figure.axes[0]
    grid, heights = next(line for line in panel.lines if line.get_label() == "fitted").get_data()
    some = slice(10) if family.discrete else slice(heights.argmax(), heights.argmax() + 10)
    expected = [fit.distribution().pdf(y).mean() for y in grid[some]]
    assert_allclose(heights[some], expected, rtol=1e-9 if family.discrete else 0.01)
    if family.discrete:
        assert_allclose([bar.get_height() for bar in panel.patches], [(data.y == y).mean() for y in grid])
    elif zero:
        observed, modelled = (line.get_ydata()[-1] for line in figure.axes[1].lines)
        chance = special.expit(fit.zero[0] @ [np.ones(N), data.x])
        assert_allclose([observed, modelled], [(data.y == 0).mean(), chance.mean()])


@every_family
def test_extra_zeros_stay_at_zero_and_have_their_own_curve(family):
    fit, data, _ = fitted(family, "x + z", zero=True)
    along_x, along_z, right = fit.plot().axes
    is_grey = np.isclose(along_z.collections[0].get_facecolors()[:, :3], to_rgb(ZEROS)).all(axis=1)
    assert_array_equal(is_grey, (data.y == 0) & (not family.discrete))  # a count's zero is never certain
    assert not points(along_z)[is_grey, 1].any()
    assert along_x.get_ylim()[0] < 0
    x, chance = right.lines[0].get_data()
    assert_allclose(chance, special.expit(fit.zero[0] @ [np.ones(len(x)), x]))
    residuals = fit.plot_qq().axes[-1]
    assert residuals.get_ylabel() == "Randomised quantile residual"
    assert_allclose(residuals.lines[0].get_ydata(), np.sort(fit.quantile_residuals))


def test_an_exposure_gives_rates():
    ships = frame("ships.csv").query("service > 0")
    fit = ex.mle("incidents ~ year + offset(np.log(service))", ships, family="poisson")
    (panel,) = fit.plot().axes
    assert panel.get_ylabel() == "incidents / service"
    assert_allclose(points(panel)[:, 1], ships.incidents / ships.service)
    year, rate = panel.lines[0].get_data()
    assert len(year) >= 100  # the data have four
    assert_allclose(rate, fit.predict({"year": year, "service": np.ones(len(year))}))


def test_other_offsets_are_held_at_their_medians():
    cars = frame("mtcars.csv")
    fit = ex.mle("mpg ~ hp + offset(wt)", cars, scale="~ hp + offset(wt)")
    (panel,) = fit.plot().axes
    after = fit.distribution(cars.assign(wt=np.sort(cars.wt)[16]))
    assert panel.get_ylabel() == "mpg, adjusted"
    assert_allclose(after.cdf(points(panel)[:, 1]), fit.distribution().cdf())


def test_unequal_trials_give_proportions():
    data = frame("betablocker.csv")
    fit = ex.mixture("Deaths ~ Treatment", data, family="binomial", trials="Total")
    (panel,) = fit.plot().axes
    assert panel.get_ylabel() == "Deaths / Total"
    assert_allclose(points(panel)[:, 1], data.Deaths / data.Total)
    (panel,) = fit.plot_density().axes
    bar, law = panel.patches[2], fit.distribution()
    low, high = bar.get_x() * data.Total, (bar.get_x() + bar.get_width()) * data.Total
    assert_allclose(bar.get_height(), data.Deaths.between(low, high).mean())
    assert_allclose(panel.lines[0].get_ydata()[2], (law.cdf(high) - law.cdf(low)).mean())


def test_a_binary_response_shows_its_levels_as_text_and_its_shares():
    data = frame("birthwt.csv")
    data["weight"] = data.low.map({0: r"$\high$", 1: r"$\low$"})
    fit = ex.mle("weight ~ smoke", data, family="binomial")
    scatter, bars = fit.plot(), fit.plot_density()
    for figure in (scatter, bars, fit.plot_qq("both")):
        figure.canvas.draw()  # fails on unknown mathematics
    names = [r"\$\high\$", r"\$\low\$"]
    assert texts(scatter.axes[0].get_yticklabels())[::4] == texts(bars.axes[0].get_xticklabels()) == names
    assert_allclose(scatter.axes[0].lines[1].get_ydata(), data.groupby("smoke").low.mean())


@pytest.mark.parametrize(("sigma", "scale"), [(0.2, "linear"), (2, "log")])
def test_a_long_tail_gets_a_log_axis(sigma, scale):
    fit = ex.mle("y ~ 1", {"y": np.random.default_rng(0).lognormal(0, sigma, 500)}, family="log-normal")
    assert fit.plot().axes[0].get_yscale() == fit.plot_density().axes[0].get_xscale() == scale
    assert fit.plot(log=False).axes[0].get_yscale() == "linear"
    grid, density = fit.plot_density(log=True).axes[0].lines[0].get_data()
    logs = stats.norm(fit.location[0, 0] / np.log(10), fit.sigma.iloc[0, 0] / np.log(10))
    assert_allclose(density, logs.pdf(np.log10(grid)))
    with pytest.raises(ValueError, match="positive responses and counts"):
        ex.mle("mpg ~ hp", frame("mtcars.csv")).plot(log=True)


@pytest.mark.parametrize(("mean", "size"), [(300, 0.5), (300, 50), (1e9, 1e4)])
def test_large_counts_share_bars(mean, size):
    y = np.random.default_rng(0).negative_binomial(size, size / (size + mean), 5_000)
    (panel,) = ex.mle("y ~ 1", {"y": y}, family="negative-binomial").plot_density().axes
    heights = np.array([bar.get_height() for bar in panel.patches])
    panel.figure.canvas.draw()
    assert len(heights) < 50
    assert_allclose(heights.sum(), 1)
    assert_allclose(panel.lines[0].get_ydata(), heights, atol=0.015)


def test_a_component_narrower_than_a_cell_keeps_its_area():
    rng = np.random.default_rng(0)
    y = np.append(rng.normal(size=300), rng.normal(0.5, 1e-3, 200))
    fit = ex.mixture("y ~ 1", {"y": y}, family="normal", penalty=False)
    grid, density = fit.plot_density().axes[0].lines[2].get_data()
    assert_allclose(density.sum() * (grid[1] - grid[0]), fit.proportions[1])


def test_a_table_of_frequencies_has_a_residual_for_each_observation():
    y, counts = np.unique(np.random.default_rng(0).poisson(1, 900), return_counts=True)
    (panel,) = ex.mle("y ~ 1", {"y": y}, family="poisson", freq_weights=counts).plot_qq().axes
    residuals = panel.lines[0].get_ydata()
    assert len(residuals) == 900
    assert stats.kstest(residuals, "norm").pvalue > 0.05
