"""Censored regressions against R's survreg, and the price of censoring in a mixture; and coverage.

Each time runs from the data to the standard errors, on the AVX2 kernel.
"""

from functools import partial

import numpy as np
import pandas as pd

import estimix as ex
from benchmarks.harness import Comparison, Figure, coverage_figure, format_seconds, timed, timed_r
from benchmarks.mixture_data import simulate
from estimix._core import dispatch
from estimix.families.base import Values
from estimix.families.registry import FAMILIES

COLUMNS, CENSORED = 8, 0.4
MOST_SLOWDOWN = 3
# The family, the side that is censored, our options and survreg's.
MODELS = [
    ("normal", "left", {}, "dist = 'gaussian'"),
    ("t", "left", {"df": 4}, "dist = 't', parms = 4"),
    ("weibull", "right", {}, "dist = 'weibull'"),
]
# The family, k, n, and how the response is observed, with limits given as probabilities.
COVERED = [
    ("normal", 1, 60, {"censor": (0.4, None)}),
    ("normal", 1, 2_000, {"censor": (0.4, None)}),
    ("normal", 1, 200, {"truncate": (0.3, None)}),
    ("normal", 2, 400, {"censor": (0.2, 0.95)}),
    ("skew-t-normal", 1, 400, {"censor": (0.2, None)}),
    ("t", 1, 200, {"rounded": 0.5}),
    ("weibull", 1, 100, {"censor": (None, 0.6), "truncate": (0.1, None)}),
    ("gamma", 1, 100, {"censor": (None, 0.6)}),
    ("negative-binomial", 1, 300, {"censor": (None, 0.85), "truncate": (0.2, None)}),
]
REPLICATIONS = 200


def run():
    original = dispatch.level()
    dispatch.use("avx2")
    try:
        for n, goal in [(200_000, 20), (2_000, None)]:
            yield from (against_survreg(n, goal, *model) for model in MODELS)
        yield from (mixture_slowdown(n) for n in (200_000, 5_000))
        yield from (coverage(*design) for design in COVERED)
    finally:
        dispatch.use(original)


def against_survreg(n, goal, family, side, options, r_options):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(n, COLUMNS - 1))).add_prefix("x")
    terms, line = " + ".join(data), 0.3 + data.to_numpy() @ rng.normal(0, 0.4, COLUMNS - 1)
    if family == "weibull":
        y = np.exp(line) * rng.weibull(1.5, n)
    else:
        y = line + (rng.standard_t(4, n) if family == "t" else rng.normal(size=n))
    limit = np.quantile(y, CENSORED if side == "left" else 1 - CENSORED)
    censor = (limit, None) if side == "left" else (None, limit)
    data["y"], data["seen"] = y.clip(*censor), 1 * (y > limit if side == "left" else y < limit)
    code = f"""
        library(survival)
        timed(function() survreg(Surv(y, seen, type = '{side}') ~ {terms}, d, {r_options}),
              function(fit) c(coef(fit), sqrt(diag(vcov(fit)))[1:{COLUMNS}]))
    """
    ours = timed(
        partial(ex.mle, f"y ~ {terms}", data, family=family, censor=censor, threads=1, **options),
        lambda fit: [fit.location, fit.location_se],
    )
    work = f"{family}, {CENSORED:.0%} censored, n = {n:,}, p = {COLUMNS}"
    return Comparison(work, ours, {"survreg": timed_r(code, d=data)}, goal, rtol=1e-5)


def mixture_slowdown(n):
    y, X, H = simulate(n, 2, p=COLUMNS)
    limit = np.quantile(y, CENSORED)
    fit = partial(ex.mixture, data=X, scale=H, threads=1)
    whole, censored = timed(partial(fit, y)), timed(partial(fit, y.clip(limit), censor=(limit, None)))
    ratio, fits = censored.seconds / whole.seconds, (whole.answer, censored.answer)
    gaps = (fits[1].aligned(fits[0]).location - fits[0].location) / fits[1].aligned(fits[0]).location_se
    return Figure(
        f"skew-t-normal mixture, {CENSORED:.0%} censored against none, n = {n:,}, p = {COLUMNS}",
        f"{format_seconds(censored.seconds)} against {format_seconds(whole.seconds)}: {ratio:.1f}x",
        f"at most {MOST_SLOWDOWN}x",
        ratio <= MOST_SLOWDOWN,
        failure="" if fits[1].converged and np.abs(gaps).max() < 5 else "DISAGREES with the uncensored fit",
    )


def coverage(name, k, n, observed):
    """Of the default intervals, at the family's own example with a slope of 0.5 and components 2 apart."""
    family = FAMILIES[name]
    at = Values(*np.array(family.example)[:, None])

    def draw(rng, count):
        x = rng.uniform(-1, 1, count)
        location = at.location + 0.5 * x + 2 * (k - 1) * (rng.random(count) < 0.4)
        return pd.DataFrame({"x": x, "y": family.draw(rng, at._replace(location=location))})

    many = draw(np.random.default_rng(0), 100_000).y
    limits = {
        option: given if option == "rounded" else tuple(p and many.quantile(p, "lower") for p in given)
        for option, given in observed.items()
    }

    def simulate_seen(rng):
        data = draw(rng, n)
        data = data[data.y >= limits.get("truncate", [-np.inf])[0]]
        step = limits.get("rounded")
        return data.assign(
            y=(data.y / step).round() * step if step else data.y.clip(*limits.get("censor", [None]))
        )

    truth = {}
    for j in range(k):
        truth |= {f"location[{j}]:Intercept": family.example[0] + 2 * j, f"location[{j}]:x": 0.5}
        truth[f"scale[{j}]:Intercept"] = 2 * np.log(family.example[1])
    fit = partial(ex.mixture, "y ~ x", family=name, k=k, penalty=k > 1, **limits)
    study = ex.study(simulate_seen, fit, truth, replications=REPLICATIONS, seed=1, threads=1, progress=False)
    return coverage_figure(f"{name}, k = {k}, n = {n:,}, {' and '.join(observed)}", study)
