"""Rows with a random intercept of many levels, and a response of each kind."""

import numpy as np
import pandas as pd
from scipy.special import expit


def many_levels(rng, levels, rows, sd=1.0, crossed=60):
    """The location is 0.5 x + 0.3 z + re(g). z is by level, h is crossed with g, and s holds g."""
    g = np.repeat(np.arange(levels), rows)
    n = len(g)
    x, z, u, e = (
        rng.normal(size=n),
        rng.normal(size=levels)[g],
        sd * rng.normal(size=levels)[g],
        rng.normal(size=n),
    )
    d = pd.DataFrame(
        {"g": g, "x": x, "z": z, "t": rng.random(n), "h": rng.integers(crossed, size=n), "s": g // 3}
    )
    line = 0.5 * x + 0.3 * z + u
    return d.assign(
        u=u,
        pair=np.arange(n) // 2 + g * (rows % 2),
        y=line + e,
        crossed=line + e + 0.7 * rng.normal(size=crossed)[d.h],
        nested=line + e + 0.7 * rng.normal(size=levels)[d.s],
        curved=line + e + np.sin(6 * d.t),
        spread=line + e * np.exp(0.35 * rng.normal(size=levels)[g]),
        heavy=line + rng.standard_t(4, n),
        binary=1 * (rng.random(n) < expit(line - 0.5)),
        count=rng.poisson(np.exp(line - 0.5)),
        positive=np.exp(line) * rng.gamma(4, 0.25, n),
        inflated=rng.poisson(np.exp(1 + 0.5 * x)) * (rng.random(n) > expit(u - 1)),
        mixed=line + e + 6 * (rng.random(n) < 0.35),
        gated=0.5 * x + e + 5 * (rng.random(n) < expit(u - 0.5)),
        w=rng.uniform(0.5, 2, n),
    )
