"""Least squares and GMM, through to standard errors, against statsmodels, linearmodels, fixest and gmm."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from linearmodels.iv import IVGMM

import estimix as ex
from benchmarks.harness import Comparison, Figure, Row, Timing, time_fit, timed, timed_fixest, timed_r

R_PEERS = (Path(__file__).parent / "peers" / "linear.R").read_text(encoding="utf-8")
IV_FORMULA = "y ~ 1 + w1 + w2 + [x ~ z1 + z2 + z3 + z4]"  # seven instruments in all


def regression(n: int, p: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n, p))
    X[:, 0] = 1
    return X @ rng.normal(size=p) + rng.normal(size=n) * (1 + np.abs(X[:, 1])), X


def instrumented(n: int) -> pd.DataFrame:
    """An endogenous regressor, and errors that are heteroscedastic and autocorrelated."""
    rng = np.random.default_rng(2)
    data = pd.DataFrame(rng.normal(size=(n, 6)), columns=["w1", "w2", "z1", "z2", "z3", "z4"])
    shocks = np.convolve(rng.normal(size=n + 1), [1, 0.5], "valid")
    data["x"] = data.sum(axis=1) / 2 + shocks / 2 + rng.normal(size=n)
    data["y"] = 1 + data.w1 - data.w2 + 2 * data.x + shocks * (1 + data.z1.abs())
    return data


def time_gmm(data: pd.DataFrame, cov: str, method: str = "two-step") -> Timing:
    return time_fit(lambda: ex.gmm(IV_FORMULA, data, cov=cov, method=method))


def ols_rows() -> Iterator[Row]:
    for n, p, goal in [(1_000_000, 12, 3), (32, 2, 1)]:
        y, X = regression(n, p)
        ours = timed(lambda y=y, X=X: ex.ols(y, X, cov="HC1").se)
        peer = timed(lambda y=y, X=X: sm.OLS(y, X).fit(cov_type="HC1").bse)
        yield Comparison(f"ols on arrays, HC1, n = {n:,}, p = {p}", ours, {"statsmodels": peer}, goal, 1e-9)
        data = pd.DataFrame(X[:, 1:]).add_prefix("x").assign(y=y)
        formula = f"y ~ {' + '.join(data.columns[:-1])}"
        ours = time_fit(lambda formula=formula, data=data: ex.ols(formula, data, cov="HC1"))
        peers = {"fixest": timed_fixest(formula, data, "vcov = 'hetero'")}
        yield Comparison(f"ols by formula, HC1, n = {n:,}, p = {p}", ours, peers, None, 1e-9)


def iv_rows() -> Iterator[Row]:
    large, small = instrumented(100_000), instrumented(500)

    def linearmodels() -> tuple[pd.Series, pd.Series]:
        fit = IVGMM.from_formula(IV_FORMULA, large, weight_type="robust", center=True).fit()
        return fit.params, fit.std_errors

    peers = {"linearmodels": timed(linearmodels), "R gmm": timed_r(f"{R_PEERS}\ntime_iv(d, 'MDS')", d=large)}
    yield Comparison("two-step IV by formula, n = 100,000", time_gmm(large, "robust"), peers, 3)
    peers = {"R gmm": timed_r(f"{R_PEERS}\ntime_iv(d, 'MDS')", d=small)}
    yield Comparison("two-step IV by formula, n = 500", time_gmm(small, "robust"), peers, 1)
    ours, peers = time_gmm(large, "HAC"), {"R gmm": timed_r(f"{R_PEERS}\ntime_iv(d, 'HAC')", d=large)}
    yield Comparison("two-step IV by formula, HAC, n = 100,000", ours, peers, 30)
    for data in (large, small):  # fixest has two-stage least squares only
        peers = {"fixest": timed_fixest("y ~ w1 + w2 | x ~ z1 + z2 + z3 + z4", data, "vcov = 'hetero'")}
        yield Comparison(f"2SLS by formula, HC1, n = {len(data):,}", time_gmm(data, "HC1", "2sls"), peers)


def growth_row() -> Row:
    """With a bandwidth this wide every lag counts, so summing lag by lag would take a time of n squared."""
    small, large = (
        timed(lambda data=instrumented(n), n=n: ex.gmm(IV_FORMULA, data, cov="HAC", bandwidth=n / 1000).se)  # noqa: B008
        for n in (100_000, 1_000_000)
    )
    ratio = large.seconds / small.seconds
    note = "n log n gives 12x, and n squared 100x"
    return Figure(
        "HAC over all lags, n = 1,000,000 against 100,000", f"{ratio:.1f}x", "under 25x", ratio < 25, note
    )


def moment_function_row() -> Row:
    """Two-step GMM of an exponential mean, with three moments for two parameters."""
    rng = np.random.default_rng(3)
    z = rng.normal(size=(5000, 2))
    x = z.sum(axis=1) / 2 + rng.normal(size=len(z)) / 2
    data = np.column_stack([rng.poisson(np.exp(0.5 + 0.3 * x)), x, np.ones(len(z)), z])

    def moments(b: np.ndarray, d: np.ndarray) -> np.ndarray:
        return (d[:, 0] - np.exp(b[0] + b[1] * d[:, 1]))[:, None] * d[:, 2:]

    ours = timed(lambda: ex.gmm(moments, data, start=[0, 0]), lambda fit: [fit.params, fit.se])
    peer = timed_r(f"{R_PEERS}\ntime_exponential(as.matrix(d))", d=data)
    return Comparison("two-step GMM of a moment function, n = 5,000", ours, {"R gmm": peer}, 1, 1e-4)


def run() -> Iterator[Row]:
    yield from ols_rows()
    yield from iv_rows()
    yield growth_row()
    yield moment_function_row()
