import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import estimix as ex
from tests.reference import frame

CARS = frame("mtcars.csv")


@pytest.fixture(scope="module")
def posterior():
    return ex.gibbs("mpg ~ hp", CARS, chains=2, warmup=100, seed=0)


def test_trace_shows_every_chain_with_or_without_warmup(posterior):
    (panel,) = posterior.plot_trace("hp").axes
    assert_array_equal([line.get_ydata() for line in panel.lines], posterior.draws["hp"])
    line = posterior.plot_trace(warmup=True).axes[1].lines[1]
    assert_array_equal(line.get_xdata(), np.arange(1101))
    assert_array_equal(line.get_ydata()[:101], posterior.warmup_draws["hp"][1])


def test_a_long_trace_keeps_its_extremes():
    posterior = ex.gibbs("mpg ~ 1", CARS, chains=1, draws=100_003, check=False, seed=0)
    shown = posterior.plot_trace("sigma2").axes[0].lines[0].get_ydata()
    assert len(shown) < 5000
    assert np.ptp(shown) == np.ptp(posterior.draws["sigma2"])


def test_autocorrelation(posterior):
    bars = posterior.plot_autocorr(["sigma2"], max_lag=7).axes[0].collections[0].get_segments()
    assert_allclose([bar[1, 1] for bar in bars], ex.diagnostics.autocorr(posterior.draws["sigma2"], 7))


def test_histograms_mark_mean_interval_and_truth(posterior):
    intercept, slope, _ = posterior.plot_posterior(truth={"hp": -0.07}).axes
    expected = [posterior.params["hp"], *posterior.conf_int().loc["hp"], -0.07]
    assert_allclose([line.get_xdata()[0] for line in slope.lines], expected)
    assert len(intercept.lines) == 3
    with pytest.raises(ValueError, match="truth"):
        posterior.plot_posterior(truth=[1])


def test_predictive_check_counts_frequencies():
    posterior = ex.gibbs("mpg ~ hp", CARS, freq_weights="carb", seed=0)
    *simulated, observed = posterior.plot_predictive(replicates=7, seed=0).axes[0].lines
    centres, heights = observed.get_data()
    assert len(simulated) == 7
    assert_allclose(heights @ centres / heights.sum(), np.average(CARS.mpg, weights=CARS.carb), atol=0.7)


@pytest.mark.parametrize("plot", ["plot_trace", "plot_autocorr", "plot_posterior", "plot_predictive"])
def test_names_are_not_typeset(plot):
    data = CARS.rename(columns={"mpg": r"$\y$", "hp": r"$\x$"})
    figure = getattr(ex.gibbs(data[r"$\y$"], data[[r"$\x$"]], seed=0), plot)()
    figure.canvas.draw()  # fails on unknown mathematics
    assert any(r"\$" in text.get_text() for text in figure.findobj(plt.Text))
