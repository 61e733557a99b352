"""Simulated data for the mixture benchmarks."""

import numpy as np
import pandas as pd

DF = 4.0
# Each component's intercept, slope, slope of the log-variance, skew and weight.
COMPONENTS = np.array(
    [
        [1.5, 1.0, 0.6, 1.0, 3.0],
        [-1.5, -1.0, -0.6, -1.0, 2.0],
        [6.0, 0.0, 0.0, 0.5, 1.5],
    ]
)


def simulate(n, k, *, p=3, q=3, df=DF, skewed=True, seed=0):
    """y, X and H of a mixture of k regressions. Each design is an intercept and uniform columns."""
    rng = np.random.default_rng(seed)
    X, H = rng.uniform(-1, 1, (n, p)), rng.uniform(-1, 1, (n, q))
    X[:, 0] = H[:, 0] = 1
    weights = COMPONENTS[:k, -1]
    intercept, slope, scale_slope, skew = COMPONENTS[rng.choice(k, n, p=weights / weights.sum()), :-1].T
    z = rng.standard_t(df, n) if np.isfinite(df) else rng.standard_normal(n)
    if skewed:
        z = np.where(rng.standard_normal(n) < skew * z, z, -z)
    sigma = np.exp(0.5 * scale_slope * H[:, 1:].sum(axis=1))
    return intercept + slope * X[:, 1:].sum(axis=1) + sigma * z, X, H


def as_frame(y, X, H):
    """The columns y, x1, x2, ... and h1, h2, ..., without the intercepts."""
    columns = {f"{name}{j}": M[:, j] for name, M in (("x", X), ("h", H)) for j in range(1, M.shape[1])}
    return pd.DataFrame({"y": y, **columns})
