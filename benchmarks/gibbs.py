"""The normal linear model's Gibbs sampler against bayesm, MCMCpack and NumPy, and the cost of its summary."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy.linalg import lapack

import estimix as ex
from benchmarks.harness import Comparison, Figure, format_seconds, peak_bytes, timed, timed_r

R_PEERS = (Path(__file__).parent / "peers" / "gibbs.R").read_text(encoding="utf-8")
VARIANCE, SHAPE, SCALE = 100, 2, 1
PRIOR = ex.Prior(0, VARIANCE, sigma2_shape=SHAPE, sigma2_scale=SCALE)
SIZES = [(1_000, 2, 100_000), (3_000, 25, 10_000), (100_000, 10, 4_000)]  # rows, columns, draws
FIRST_CALL = "import estimix as ex; print(ex.gibbs('mpg ~ hp', ex.datasets.mtcars()).summary())"


def simulate(n, p):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, p - 1))])
    return X.sum(axis=1) + rng.normal(size=n), X


def sample(y, X, draws):
    return ex.gibbs(y, X, prior=PRIOR, chains=1, draws=draws, warmup=0, check=False, seed=0, threads=1)


def numpy_loop(y, X, draws):
    """The usual sampler on sufficient statistics, with its random numbers drawn beforehand."""
    (n, p), rng = X.shape, np.random.default_rng(0)
    xx, xy, yy, prior = X.T @ X, X.T @ y, y @ y, np.eye(p) / VARIANCE
    normals, gammas = rng.standard_normal((draws, p)), rng.standard_gamma(SHAPE + n / 2, draws)
    out, variance = np.empty((draws, p + 1)), y.var()
    for row, normal, gamma in zip(out, normals, gammas, strict=True):
        root = lapack.dpotrf(xx / variance + prior)[0]
        beta = lapack.dtrtrs(root, lapack.dtrtrs(root, xy / variance, trans=1)[0] + normal)[0]
        variance = (SCALE + (yy + beta @ (xx @ beta - 2 * xy)) / 2) / gamma
        row[:p], row[p] = beta, variance
    return out


def against_peers(n, p, draws):
    y, X = simulate(n, p)
    ours = timed(lambda: sample(y, X, draws), lambda posterior: posterior.params)
    peers = {
        "bayesm": timed_r(f"{R_PEERS}\ntime_bayesm({draws})", X=X, y=y),
        "MCMCpack": timed_r(f"{R_PEERS}\ntime_mcmcpack({draws})", X=X, y=y),
    }
    loop = timed(lambda: numpy_loop(y, X, draws), lambda out: out.mean(axis=0))
    # Ten Monte Carlo errors, and the pull of a peer's first draw, since none is discarded.
    agreement = {"rtol": 0, "atol": 10 / np.sqrt(n * draws) + 5 / draws}
    work = f"gibbs, n = {n:,}, p = {p}, {draws:,} draws"
    yield Comparison(work, ours, peers, goal=20, **agreement)
    yield Comparison(work, ours, {"NumPy loop": loop}, **agreement)


def cost_of_a_draw(n, draws=500_000):
    y, X = simulate(n, 5)
    return (timed(lambda: sample(y, X, draws)).seconds - timed(lambda: sample(y, X, 1)).seconds) / draws


def run():
    for size in SIZES:
        yield from against_peers(*size)

    small, large = cost_of_a_draw(100), cost_of_a_draw(100_000)
    value = f"{small * 1e9:.0f} ns; {large * 1e9:.0f} ns"
    yield Figure("a draw, p = 5: n = 100; n = 100,000", value, "within 20%", abs(large / small - 1) < 0.2)

    y, X = simulate(1_000, 10)
    extra = peak_bytes(lambda: sample(y, X, 10**6)) - 11 * 8 * 10**6
    yield Figure("memory beyond 88 MB of draws", f"{extra / 1e6:.2f} MB", "under 1 MB", extra < 1e6)

    cars = ex.datasets.mtcars()
    for formula in ("mpg ~ hp", "mpg ~ cyl + disp + hp + drat + wt + qsec + vs + am + gear + carb"):
        took = timed(lambda formula=formula: str(ex.gibbs(formula, cars, threads=1).summary())).seconds
        yield Figure(f"formula to printed summary, p = {formula.count('+') + 2}", format_seconds(took))
    took = timed(lambda: subprocess.run([sys.executable, "-c", FIRST_CALL], check=True, capture_output=True))
    yield Figure("the first of those in a new process, with imports", format_seconds(took.seconds))
