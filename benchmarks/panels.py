"""Absorbed fixed effects, from a formula through to clustered standard errors, against fixest."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import estimix as ex
from benchmarks.harness import Comparison, Row, Timing, time_fit, timed_fixest

MODEL = "y ~ x1 + x2 + x3 + x4"


def workers(n: int = 1_000_000, units: int = 50_000, years: int = 40, firms: int = 5_000) -> pd.DataFrame:
    """Rows in no order. A tenth of a worker's are at one of the 30 firms after the usual one, on a ring.

    ``anywhere`` is a firm drawn without regard to the ring, for those same rows.
    """
    rng = np.random.default_rng(4)
    unit, year, is_away = rng.integers(units, size=n), rng.integers(years, size=n), rng.random(n) < 0.1
    home = rng.integers(firms, size=units)[unit]
    firm = (home + is_away * rng.integers(1, 31, n)) % firms
    effects = rng.normal(size=units)[unit] + rng.normal(size=years)[year] + rng.normal(size=firms)[firm]
    data = pd.DataFrame(rng.normal(size=(n, 5)) + effects[:, None] / 2, columns=["x1", "x2", "x3", "x4", "z"])
    data["x4"] += data.z
    data["y"] = data.x1 - data.x2 + data.x3 / 2 + data.x4 / 4 + effects + rng.normal(size=n)
    anywhere = np.where(is_away, rng.integers(firms, size=n), home)
    return data.assign(unit=unit, year=year, firm=firm, anywhere=anywhere)


def time_ols(data: pd.DataFrame, absorb: str) -> Timing:
    return time_fit(lambda: ex.ols(MODEL, data, absorb=absorb, cluster="unit"), budget=2)


def time_fixest(data: pd.DataFrame, formula: str) -> dict[str, Timing]:
    return {"fixest": timed_fixest(formula, data, "cluster = ~unit")}


def run() -> Iterator[Row]:
    large, small = workers(), workers(1_000, 100, 10, 31)
    for label, data, absorb, goal in [
        ("50,000 units and 40 years, n = 1,000,000", large, "unit + year", 3),
        ("those and 5,000 firms, with moves to the next 30", large, "unit + year + firm", 10),
        ("those and 5,000 firms, with moves to any", large, "unit + year + anywhere", None),
        ("50,000 units alone", large, "unit", None),
        ("100 units and 10 years, n = 1,000", small, "unit + year", None),
    ]:
        yield Comparison(
            f"ols, {label}", time_ols(data, absorb), time_fixest(data, f"{MODEL} | {absorb}"), goal
        )
    formula = "y ~ x1 + x2 + x3 + [x4 ~ z]"
    ours = time_fit(
        lambda: ex.gmm(formula, large, absorb="unit + year", cluster="unit", method="2sls"), budget=2
    )
    peers = time_fixest(large, "y ~ x1 + x2 + x3 | unit + year | x4 ~ z")
    yield Comparison("2SLS, 50,000 units and 40 years, n = 1,000,000", ours, peers)
