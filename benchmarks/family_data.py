"""Data from any registered family, at its example parameters."""

import numpy as np
import pandas as pd

from estimix.families.base import Values
from estimix.families.registry import FAMILIES

FORMULA = "y ~ x + offset(exposure)"
SLOPE = 0.3


def simulate(name, n, seed=0, zero=0.0, gap=0.0):
    """``zero`` is the chance of an extra zero. Three rows in ten have their location raised by ``gap``."""
    rng, (level, *others) = np.random.default_rng(seed), FAMILIES[name].example
    x, exposure = rng.normal(size=n), rng.uniform(-0.5, 0.5, n)
    location = level + SLOPE * x + exposure + gap * (rng.random(n) < 0.3)
    at = Values(location, *np.array(others)[:, None])
    y = FAMILIES[name].draw(rng, at) * (rng.random(n) >= zero)
    return pd.DataFrame({"y": y, "x": x, "exposure": exposure, "size": at.trials[0]})


def needed(name):
    return {"trials": "size"} if FAMILIES[name].has_trials else {}


def formulas(name):
    """One for every part that the family has."""
    family = FAMILIES[name]
    parts = {"zero": True, "scale": family.scaled, "skew": family.skewed, "df": family.heavy_tailed}
    return {part: "~ x" for part, has in parts.items() if has}
