"""Plots mark censored rows, and allow for truncation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimix as ex
from estimix.families.registry import FAMILIES
from tests.mixtures.test_families import table

DATA = table(FAMILIES["normal"]).query("y > 0.4")


@pytest.fixture(scope="module")
def fit():
    return ex.mle("y ~ x", DATA, censor=(0.6, 1.5), truncate=(0.4, None))


def test_censored_points_have_marks_of_their_own(fit):
    figure = fit.plot()
    exact, left, right, _ = figure.axes[0].collections
    assert_allclose(exact.get_offsets(), DATA.query("0.6 < y < 1.5"), atol=1e-12)
    assert_allclose(left.get_offsets(), DATA.query("y <= 0.6").assign(y=0.6), atol=1e-12)
    assert_allclose(right.get_offsets(), DATA.query("y >= 1.5").assign(y=1.5), atol=1e-12)
    assert {"left-censored", "right-censored"} <= {text.get_text() for text in figure.legends[0].texts}


def test_the_density_is_truncated_and_censored_rows_are_shaded(fit):
    (panel,) = fit.plot_density().axes
    heights, edges, _ = panel.patches[1].get_data()
    assert_allclose(heights @ np.diff(edges), 1 - DATA.y.between(0.6, 1.5).mean())
    assert_array_equal(heights[(edges[:-1] > 0.6) & (edges[1:] < 1.5)], 0)
    grid, density = panel.lines[0].get_data()
    normal, away = stats.norm(fit.fitted, fit.sigma[0]), np.abs(grid - 0.4) > 0.01
    want = (normal.pdf(grid[:, None]) / normal.sf(0.4)).mean(axis=1) * (grid > 0.4)
    assert_allclose(density[away], want[away], rtol=1e-3)


def test_quantile_plots_tell_the_rows_apart(fit):
    is_exact = DATA.y.between(0.6, 1.5)
    for panel, values in zip(fit.plot_qq().axes, (DATA.y, fit.quantile_residuals), strict=True):
        assert_allclose(panel.lines[0].get_ydata(), np.sort(values[is_exact]))
        assert len(panel.lines[1].get_ydata()) == (~is_exact).sum()


def test_bars_of_truncated_counts_with_extra_zeros():
    data = table(FAMILIES["poisson"], zeros=0.2).query("y <= 5")
    fit = ex.mle("y ~ x", data, family="poisson", zero="~ 1", truncate=(None, 5))
    counts, fitted = fit.plot_density().axes[0].lines[1].get_data()
    seen = fit.distribution(observed=True)
    assert_allclose(fitted, [seen.pdf(count).mean() for count in counts])
