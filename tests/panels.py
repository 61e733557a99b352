"""A small unbalanced panel, in which x is endogenous and correlated with the effects."""

import numpy as np
import pandas as pd


def panel(firms=30, years=6, kept=0.85, seed=0):
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(firms * years), years)
    d = pd.DataFrame(rng.normal(size=(len(firm), 4)), columns=["w", "z1", "z2", "noise"])
    effects = rng.normal(size=firms)[firm] + rng.normal(size=years)[year]
    d["x"] = d.z1 + d.z2 + effects + d.noise / 2 + rng.normal(size=len(d))
    d["y"] = d.x + d.w / 5 + effects + d.noise
    d["weight"], d["count"] = rng.uniform(0.2, 3, len(d)), rng.integers(1, 4, len(d))
    d = d.assign(firm=firm, year=year, sector=firm % 3, other=rng.integers(40, size=len(d)))
    return d[rng.random(len(d)) < kept].reset_index(drop=True)
