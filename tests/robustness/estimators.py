"""Every estimator behind one of two signatures, so that a test can run them all."""

from functools import partial

import numpy as np

import estimix as ex

SHORT = {"chains": 2, "draws": 40, "warmup": 40, "seed": 0, "check": False, "progress": False}
GRID = {"a": range(0, 30, 5), "b": range(5)}


def select(*arguments, threads=1, **options):
    return ex.select(
        *arguments, k=[1, 2], family="normal", n_starts=2, threads=threads, progress=False, **options
    ).best


# Each takes (formula, data) or (y, X).
REGRESSIONS = {
    "ols": ex.ols,
    "gmm": ex.gmm,
    "mle": partial(ex.mle, family="t", df=5),
    "mixture": partial(ex.mixture, family="normal", n_starts=4),
    "select": select,
    "gibbs": partial(ex.gibbs, **SHORT),
    "gibbs-mixture": partial(ex.gibbs, k=2, **SHORT),
}


@np.errstate(all="ignore")
def residuals(params, data):
    return np.asarray(data["y"], dtype=float) - params[0] - params[1] * np.asarray(data["x"], dtype=float)


@np.errstate(all="ignore")
def moments(params, data):
    return residuals(params, data)[:, None] * np.asarray(data["x"], dtype=float)[:, None] ** [0, 1]


@np.errstate(all="ignore")
def loglik(params, data):
    return -(residuals(params, data) ** 2) / 2


@np.errstate(all="ignore")
def squares(params, data):
    return (residuals(params, data) ** 2).sum()


# Each fits a line to the columns y and x of its data, through a function.
FUNCTIONS = {
    "gmm-function": lambda data, **options: ex.gmm(moments, data, start=[0, 0], **options),
    "mle-function": lambda data, **options: ex.mle(loglik, data, start=[0, 0], **options),
    "optim": lambda data, **options: ex.optim(squares, [0, 0], args=(data,), **options),
    "grid_search": lambda data, **options: ex.grid_search(squares, GRID, args=(data,), **options),
    "metropolis": lambda data, **options: ex.metropolis(
        lambda params: -squares(params, data), [0, 0], **SHORT | options
    ),
}


def line(n=60):
    """Two parallel lines, in whole numbers that every column type holds exactly."""
    rng = np.random.default_rng(0)
    x, z = rng.integers(1, 20, (2, n))
    y = 2 * x + 40 * (np.arange(n) % 3 == 0) + rng.integers(0, 9, n)
    return {"y": y.astype(float), "x": x.astype(float), "z": z.astype(float)}
