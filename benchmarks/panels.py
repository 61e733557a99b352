"""Absorbed fixed effects, from a formula through to clustered standard errors, against fixest."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import splu

import estimix as ex
from benchmarks.harness import Comparison, Figure, Row, Timing, time_fit, timed_fixest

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


def direct_solution(data: pd.DataFrame) -> np.ndarray:
    """The estimates and errors with all three factors, by SciPy's sparse LU and the textbook's formulas."""
    n = len(data)
    units, years, firms = (
        sparse.csc_array((np.ones(n), (np.arange(n), data[f]))) for f in ("unit", "year", "firm")
    )
    others, means = (
        sparse.hstack([firms[:, 1:], years[:, 1:]]),
        sparse.diags_array(1 / units.sum(axis=0)) @ units.T,
    )
    equations = (others.T @ others - (units.T @ others).T @ (means @ others)).tocsc()
    columns = data[["x1", "x2", "x3", "x4", "y"]].to_numpy()
    columns = columns - units @ (means @ columns)
    fitted = others @ splu(equations, "NATURAL", diag_pivot_thresh=0).solve(others.T @ columns)
    columns -= fitted - units @ (means @ fitted)
    X, y, groups = columns[:, :4], columns[:, 4], units.shape[1]
    bread = np.linalg.inv(X.T @ X)
    estimates = bread @ (y @ X)
    sums = units.T @ (X * (y - X @ estimates)[:, None]) @ bread
    factor = groups / (groups - 1) * (n - 1) / (n - 5 - others.shape[1])
    return np.array([estimates, np.sqrt(factor * np.sum(sums**2, axis=0))])


def few_movers_rows(data: pd.DataFrame) -> Iterator[Row]:
    """fixest's default tolerance leaves it five digits here, so a direct solution vouches for the rest."""
    absorb = "unit + year + firm"
    ours, peers = time_ols(data, absorb), time_fixest(data, f"{MODEL} | {absorb}")
    yield Comparison("ols, those and 5,000 firms, with moves to the next 30", ours, peers, 10, rtol=3e-5)
    exact = direct_solution(data).ravel()
    error, theirs = (np.abs(np.ravel(each.answer) / exact - 1).max() for each in (ours, peers["fixest"]))
    failure = "" if error < 1e-6 else "DISAGREES with the direct solution"
    yield Figure(
        "its relative error", f"{error:.0e}", "under 1e-6", error < 1e-6, f"fixest's is {theirs:.0e}", failure
    )


def run() -> Iterator[Row]:
    large, small = workers(), workers(1_000, 100, 10, 31)

    def compared(label: str, data: pd.DataFrame, absorb: str, goal: float | None = None) -> Row:
        return Comparison(
            f"ols, {label}", time_ols(data, absorb), time_fixest(data, f"{MODEL} | {absorb}"), goal
        )

    yield compared("50,000 units and 40 years, n = 1,000,000", large, "unit + year", 3)
    yield from few_movers_rows(large)
    yield compared("those and 5,000 firms, with moves to any", large, "unit + year + anywhere")
    yield compared("50,000 units alone", large, "unit")
    yield compared("100 units and 10 years, n = 1,000", small, "unit + year")
    formula = "y ~ x1 + x2 + x3 + [x4 ~ z]"
    ours = time_fit(
        lambda: ex.gmm(formula, large, absorb="unit + year", cluster="unit", method="2sls"), budget=2
    )
    peers = time_fixest(large, "y ~ x1 + x2 + x3 | unit + year | x4 ~ z")
    yield Comparison("2SLS, 50,000 units and 40 years, n = 1,000,000", ours, peers)
