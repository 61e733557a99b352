"""A small run of some of the benchmark's designs."""

import numpy as np
import pytest

from benchmarks.robust_coverage import GOAL, coverage, designs

REPLICATIONS = {
    "5 clusters of 20: mle": 200,
    "5 clusters of 20: gmm, function": 200,
    "5 clusters of 40: mixture": 100,
    "dummy for 2 of 200 rows: gmm": 200,
    "dummy for 1 large cluster of 40: mle, function": 200,
    "1 treated state of 20, AR(1) at 0.8: ols": 100,
    "50 firms by 10 years, with year effects: ols": 100,
    "blocks, AR(1) at 0.9, n = 200: ols": 60,
    "instruments: 20, F = 12, n = 500": 100,
    "instruments: 1, F = 2, n = 50": 200,
    "instruments: 2, F = 5000, n = 200, clusters = 5, endogeneity = 0.5": 200,
    "sampling weights, n = 100: gibbs": 200,
    "sampling weights, n = 100: gibbs, scale": 100,
}


@pytest.mark.slow
@pytest.mark.parametrize("label", REPLICATIONS)
def test_default_intervals_cover(label):
    shares, widths = coverage(designs()[label][0], REPLICATIONS[label], seed=11)
    assert shares.mean() >= GOAL
    # Only an instrument that weak excuses intervals that all but always cover.
    assert np.isinf(widths).all() if "F = 2," in label else shares.mean() < 0.995
