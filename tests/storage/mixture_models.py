"""Mixtures and posteriors with every option, on data whose ids and values can be searched for."""

import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import estimix as ex

ROWS = 240
SHORT = {"chains": 2, "draws": 40, "warmup": 40, "seed": 1, "check": False, "progress": False}


@cache
def visits(rows=ROWS, seed=0):
    rng = np.random.default_rng(seed)
    person = np.arange(rows) // 4
    x, z, kind = rng.uniform(0, 2, rows), rng.normal(size=rows), person % 2
    own = rng.normal(size=rows // 4)[person]
    y = 1 + x + 5 * kind + 0.8 * own + np.exp(0.2 * z) * rng.standard_t(6, rows) / 2
    size = np.exp(0.5 + 0.4 * x + 0.3 * rng.standard_t(8, rows))
    tries, stop = rng.integers(6, 12, rows), rng.uniform(2, 6, rows)
    columns = {
        "id": [f"secret-person-{at}" for at in person],
        "ward": [f"ward {at}" for at in person % 60],
        "site": rng.choice(list("abcdef"), rows),
        "arm": rng.choice(["control", "treated"], rows),
        "x": x,
        "z": z,
        "year": 2000 + 5 * x,
        "age": kind + rng.normal(size=rows // 4)[person],
        "y": y,
        "size": size,
        "spent": size * (rng.random(rows) < 0.7),
        "count": rng.poisson(size * 2) * (rng.random(rows) < 0.8),
        "tries": tries,
        "wins": rng.binomial(tries, 1 / (1 + np.exp(1 - x))),
        "cured": np.where(rng.random(rows) < x / 2, "yes", "no"),
        "w": rng.uniform(0.5, 2, rows),
        "copies": rng.integers(1, 4, rows),
        "stop": stop,
        "capped": np.minimum(size, stop),
        "died": (size < stop).astype(int),
        "entry": np.minimum(size, stop) * rng.uniform(0.05, 0.3, rows),
        "followed": np.minimum(size, 3),
        "seen": (size < 3).astype(int),
        "low": np.floor(y),
        "high": np.floor(y) + 1,
        "marked": np.floor(y) + 0.5,
        "floored": np.maximum(y, 2),
    }
    return pd.DataFrame(columns, [f"secret-row-{at}" for at in range(rows)])


def matrix(data, name="x"):
    return np.column_stack([np.ones(len(data)), data[name]])


mixture = partial(ex.mixture, n_starts=2)

FITS = {
    "gate": lambda d: mixture(
        "y ~ x + arm", d, k=2, family="t", df="separate", gate="~ age", scale="~ z", shared="location:x"
    ),
    "shapes": lambda d: ex.mle("y ~ x", d, family="skew-t-normal", skew="~ z", df="~ x", weights="w"),
    "collinear": lambda d: ex.mle(
        "y ~ year + I(year**2) + I(year**3)", d, family="t", df=5, cluster=["id", "site"]
    ),
    "hurdle": lambda d: ex.mle("spent ~ x", d, family="gamma", zero="~ z", freq_weights="copies"),
    "counts": lambda d: ex.mle("count ~ x + offset(np.log(w))", d, family="negative-binomial", zero="~ 1"),
    "trials": lambda d: ex.mle("wins ~ x", d, family="binomial", trials="tries"),
    "outcome": lambda d: ex.mle("cured ~ x", d, family="binomial"),
    "tobit": lambda d: ex.mle("floored ~ x", d, family="normal", censor=(2, None), truncate=(None, 20)),
    "own limits": lambda d: ex.mle("capped ~ x", d, family="log-normal", censor=(None, "stop")),
    "survival": lambda d: ex.mle("Surv(entry, capped, died) ~ x", d, family="weibull"),
    "follow-up": lambda d: ex.mle("Surv(followed, seen) ~ x", d, family="log-t"),
    "brackets": lambda d: mixture("interval(low, high) ~ x", d, k=2, family="normal"),
    "rounded": lambda d: ex.mle("marked ~ x", d, family="normal", rounded=1),
    "growth": lambda d: mixture("y ~ x", d, k=2, family="normal", group="id", random="~ x", gate="~ age"),
    "classes": lambda d: mixture("y ~ x", d, k=2, family="t", group="id"),
    "centiles": lambda d: ex.mle("size ~ s(x, by=arm) + re(site)", d, family="box-cox-t", scale="~ s(x)"),
    "surface": lambda d: mixture(
        "y ~ te(x, z, k=4)", d, k=2, family="normal", shared="location:te(x, z, k=4)"
    ),
    "levels": lambda d: ex.mle("y ~ s(x) + re(ward)", d, family="normal", scale="~ re(ward)"),
}
POSTERIORS = {
    "linear": lambda d: ex.gibbs("y ~ x + arm + offset(z)", d, **SHORT),
    "weighted linear": lambda d: ex.gibbs("np.log(size) ~ x", d, weights="w", **SHORT),
    "drawn gate": lambda d: ex.gibbs("y ~ x", d, k=2, family="t", gate="~ age", **SHORT),
    "drawn follow-up": lambda d: ex.gibbs("Surv(followed, seen) ~ x", d, family="weibull", **SHORT),
    "drawn growth": lambda d: ex.gibbs("y ~ x", d, k=2, group="id", random="~ 1", **SHORT),
    "drawn smooths": lambda d: ex.gibbs("count ~ re(ward) + s(x) + re(site)", d, family="poisson", **SHORT),
}
MODELS = FITS | POSTERIORS


@cache
def fitted(name):
    return MODELS[name](visits())


@cache
def saved(name):
    """The bytes of its file."""
    with tempfile.TemporaryDirectory() as folder:
        fitted(name).save(path := Path(folder, "model.estimix"))
        return path.read_bytes()
