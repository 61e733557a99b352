import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimix as ex
from estimix.report.plots.figure import color
from tests.mixtures.twin import simulate
from tests.reference import frame

CARS, NO = frame("mtcars.csv"), frame("NOdata.csv")
PLOTS = ["plot", "plot_density", "plot_qq", "plot_convergence"]


@pytest.fixture(scope="module")
def fit():
    return ex.mixture("Equivalence ~ NO", NO, scale="~ NO")


def labels(figure):
    return [panel.get_xlabel() for panel in figure.axes]


def test_one_covariate_shows_the_data_and_each_line_and_band(fit):
    (panel,) = fit.plot(level=0.8).axes
    points, *bands = panel.collections
    assert_allclose(points.get_offsets(), NO[["NO", "Equivalence"]])
    for j, (line, band) in enumerate(zip(panel.lines, bands, strict=True)):
        x, y = line.get_data()
        sigma = np.exp(fit.scale[j] @ [np.ones(len(x)), x] / 2)
        location = fit.location[j] @ [np.ones(len(x)), x]
        median, *limits = ex.skewtnorm.ppf([[0.5], [0.1], [0.9]], fit.df[j], fit.skew[j], location, sigma)
        assert_allclose(y, median)
        assert_allclose(np.unique(band.get_paths()[0].vertices[:, 1]), np.unique(limits))
        surest = fit.membership[j].argmax()
        assert_allclose(points.get_facecolors()[surest, :3], to_rgb(color(j)), atol=1e-6)


def test_several_covariates_show_partial_residuals_by_formula_and_by_arrays():
    X = np.column_stack([np.ones(32), CARS["hp"], CARS["wt"]])
    exact = ex.ols("mpg ~ hp + wt", CARS)
    adjusted = CARS["mpg"] - exact.params["wt"] * (CARS["wt"] - np.sort(CARS["wt"])[16])
    for fit, names in [(ex.mle("mpg ~ hp + wt", CARS), ["hp", "wt"]), (ex.mle(CARS["mpg"], X), ["x1", "x2"])]:
        figure = fit.plot()
        assert labels(figure) == names
        assert_allclose(figure.axes[0].collections[0].get_offsets(), np.column_stack([CARS["hp"], adjusted]))


def test_a_column_in_two_matrices_is_one_covariate():
    y, X, H, _ = simulate(200)
    assert labels(ex.mixture(y, X, scale=H, gate=X.copy()).plot()) == ["x1", "scale:x1"]


def test_a_spline_is_one_curve():
    data = frame("mcycle.csv")
    fit = ex.mle("accel ~ bs(times, df=8)", data, scale="~ bs(times, df=4)")
    x, y = fit.plot().axes[0].lines[0].get_data()
    assert_allclose(y, fit.predict({"times": x}), atol=1e-9)


@pytest.mark.parametrize(
    ("term", "column", "levels"),
    [
        ("C(c)", CARS["cyl"], ["4", "6", "8"]),
        ("c", CARS["am"] == 1, ["False", "True"]),
        ("c", CARS["am"].map({0: "auto", 1: "manual"}), ["auto", "manual"]),
        ("c", pd.Categorical(CARS["am"].map({0: "z", 1: "a"}), ["z", "a"]), ["z", "a"]),
    ],
)
def test_a_factor_has_a_tick_for_each_level(term, column, levels):
    (panel,) = ex.mle(f"mpg ~ hp + {term}", CARS.assign(c=column)).plot("c").axes
    assert [tick.get_text() for tick in panel.get_xticklabels()] == levels


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("1", ["Row"]),
        ("hp.rank()", ["hp.rank()"]),
        ("lag(hp)", ["lag(hp)"]),
        ("day", ["day"]),
        ("zoned", ["zoned"]),
        ("wait", ["wait"]),
        ("nullable", ["nullable"]),
        ("poly(hp, 2) + hp:wt", ["hp", "wt"]),
    ],
)
def test_awkward_covariates(right, names):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(CARS["hp"], "D")
    nullable = CARS["hp"].astype("Int64").mask(CARS.index == 3)
    data = CARS.assign(day=days, zoned=days.dt.tz_localize("UTC"), wait=days - days[0], nullable=nullable)
    figure = ex.mle(f"mpg ~ {right}", data).plot()
    figure.canvas.draw()
    assert labels(figure) == names


def test_the_density_is_the_mean_over_rows_and_counts_frequencies():
    counts = np.resize([1, 4], len(NO))
    fit = ex.mixture("Equivalence ~ NO", NO, gate="~ NO", freq_weights=counts)
    (panel,) = fit.plot_density(bins=9).axes
    heights, edges, _ = panel.patches[0].get_data()
    expected = np.histogram(NO["Equivalence"].repeat(counts), 9, density=True)
    assert_allclose(np.append(heights, edges), np.concatenate(expected))
    (grid, total), *parts = (line.get_data() for line in panel.lines)
    assert_allclose(total, sum(density for _, density in parts))
    assert_allclose(total[100], np.average(fit.distribution().pdf(grid[100]), weights=counts), rtol=1e-3)


def test_a_far_outlier_is_counted_and_does_not_squeeze_the_histogram():
    y = np.append(np.random.default_rng(0).normal(size=200), 1e6)
    (panel,) = ex.mle("y ~ 1", {"y": y}, family="t").plot_density().axes
    assert panel.get_xlim()[1] < 5
    assert "1 far out" in panel.get_legend().get_texts()[0].get_text()


def test_quantile_plots(fit):
    response, residuals = (panel.lines[0].get_data() for panel in fit.plot_qq().axes)
    assert_allclose(response, [stats.norm.ppf((np.arange(88) + 0.5) / 88), np.sort(NO["Equivalence"])])
    assert_allclose(residuals[1], np.sort(fit.quantile_residuals))


def test_convergence(fit):
    assert_array_equal(fit.plot_convergence().axes[0].lines[0].get_ydata(), fit.history)


def test_large_data_are_thinned_but_keep_both_components_and_their_extremes():
    y = np.random.default_rng(0).normal(size=50_000) + np.resize([0, 10], 50_000)
    fit = ex.mixture("y ~ 1", {"y": y}, family="normal")
    shown = fit.plot().axes[0].collections[0].get_offsets()[:, 1]
    assert len(shown) == 5_000
    assert 0.45 < (shown > 5).mean() < 0.55
    quantiles = fit.plot_qq("response").axes[0].lines[0].get_ydata()
    assert len(quantiles) <= 1_000
    assert_allclose(quantiles[[0, -1]], [y.min(), y.max()])


@pytest.mark.parametrize("plot", PLOTS)
def test_names_are_not_typeset_and_a_collapsed_fit_still_plots(plot):
    data = pd.DataFrame({r"$\y$": np.tile([1.0, 2], 10), r"$\x$": np.repeat([r"$\a$", r"$\b$"], 10)})
    with pytest.warns(ex.ConvergenceWarning):
        fit = ex.mixture(r"`$\y$` ~ `$\x$`", data, family="normal", penalty=False)
    getattr(fit, plot)().canvas.draw()  # fails on unknown mathematics


def test_drawing_on_a_given_panel(fit):
    figure, axes = plt.subplots(2, 2)
    for plot, ax in zip(PLOTS, axes.flat, strict=True):
        assert getattr(fit, plot)(*["residuals"] * (plot == "plot_qq"), ax=ax) is figure
        assert ax.lines
    with pytest.raises(ValueError, match="one panel"):
        fit.plot_qq(ax=axes[0, 0])
    with pytest.raises(ValueError, match="Did you mean 'NO'"):
        fit.plot("no")


def test_selection_marks_the_best_and_the_unconverged():
    result = ex.select("Equivalence ~ NO", NO, k=[1, 2], family=["normal", "skew-normal"], penalty=False)
    lines = {line.get_label(): line.get_data() for line in result.plot("bicc").axes[0].lines}
    assert_allclose(lines["normal"], result.table.query("family == 'normal'")[["k", "bicc"]].T)
    assert_allclose(np.ravel(lines["best"]), [result.best.k, result.table.query("converged")["bicc"].min()])
    assert "not converged" in lines
    assert result.plot().axes[0].get_ylabel() == "BICc"
    assert result.plot("loglik").axes[0].get_ylabel() == "Log-likelihood"
