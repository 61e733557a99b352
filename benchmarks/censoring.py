"""Censored regressions against R's survreg, and the price of censoring in a mixture.

Each time runs from the data to the standard errors, on the AVX2 kernel.
"""

from functools import partial

import numpy as np
import pandas as pd

import estimix as ex
from benchmarks.harness import Comparison, Figure, format_seconds, timed, timed_r
from benchmarks.mixture_data import simulate
from estimix._core import dispatch

COLUMNS, CENSORED = 8, 0.4
MOST_SLOWDOWN = 3
# The family, the side that is censored, our options and survreg's.
MODELS = [
    ("normal", "left", {}, "dist = 'gaussian'"),
    ("t", "left", {"df": 4}, "dist = 't', parms = 4"),
    ("weibull", "right", {}, "dist = 'weibull'"),
]


def run():
    original = dispatch.level()
    dispatch.use("avx2")
    try:
        for n, goal in [(200_000, 20), (2_000, None)]:
            yield from (against_survreg(n, goal, *model) for model in MODELS)
        yield from (mixture_slowdown(n) for n in (200_000, 5_000))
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
