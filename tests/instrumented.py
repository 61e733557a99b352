"""Data that the tests of ols and gmm share. Their conftest files import these fixtures."""

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def data():
    """An endogenous x, three instruments, unequal variances, and a column for each row option."""
    rng = np.random.default_rng(7)
    n = 160
    frame = pd.DataFrame(rng.normal(size=(n, 4)), columns=["w", "z1", "z2", "z3"], index=np.arange(n) * 3 + 5)
    shock = rng.normal(size=n)
    frame["x"] = frame.z1 + frame.z2 - frame.z3 + shock + rng.normal(size=n)
    frame["y"] = 1 - frame.w + 2 * frame.x + shock * (1 + frame.w.abs())
    frame["weight"] = rng.uniform(0.2, 3, n)
    frame["count"] = rng.integers(0, 4, n)
    frame["group"] = rng.integers(0, 25, n)
    return frame


@pytest.fixture
def repeated(data):
    return data.loc[data.index.repeat(data["count"])].reset_index(drop=True)
