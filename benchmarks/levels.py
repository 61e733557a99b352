"""``re`` with many levels against lme4; time and memory up to 100,000 levels; bias and coverage.

Each time runs from the data frame to the standard errors.
"""

from functools import partial

import numpy as np

import estimix as ex
from benchmarks.harness import Comparison, Figure, format_seconds, peak_bytes, timed, timed_r
from tests.many_levels import many_levels

LINE = " ~ x + z + re(g)"
# Each model's formula and options.
MODELS = {
    "normal": ("y" + LINE, {}),
    "binary": ("binary" + LINE, {"family": "binomial"}),
    "Poisson": ("count" + LINE, {"family": "poisson"}),
    "t": ("heavy" + LINE, {"family": "t"}),
    "censored": ("y" + LINE, {"censor": (0, None)}),
    "beside s(t)": ("curved" + LINE + " + s(t)", {}),
    "nested": ("nested" + LINE + " + re(s)", {}),
    "crossed": ("crossed" + LINE + " + re(h)", {}),
    "location and scale": ("spread" + LINE, {"scale": "~ re(g)"}),
    "two components": ("mixed" + LINE, {"k": 2, "penalty": True, "shared": "location:re(g)"}),
}
LME4 = {
    "normal": "lmer(y ~ x + z + (1 | g), d, REML = FALSE)",
    "nested": "lmer(nested ~ x + z + (1 | g) + (1 | s), d, REML = FALSE)",
    "crossed": "lmer(crossed ~ x + z + (1 | g) + (1 | h), d, REML = FALSE)",
    "binary": "glmer(binary ~ x + z + (1 | g), d, binomial)",
    "Poisson": "glmer(count ~ x + z + (1 | g), d, poisson)",
}
FEWEST_ROWS = {"location and scale": 8, "two components": 8}
PAIRED_SD = 3  # of binary pairs, where an approximation to the integral is at its worst
REPLICATIONS = 200


def run():
    for levels in 200, 2_000, 20_000:
        yield from (against_lme4(name, levels) for name in LME4)
    yield from map(pairs_against_glmer, (200, 2_000))  # at 20,000, its log-likelihood overflows
    for levels in 10_000, 100_000:
        yield from (scaling(name, levels, FEWEST_ROWS.get(name, 5)) for name in MODELS)
        yield scaling("binary", levels, 2, PAIRED_SD)
    for levels, rows in (100, 8), (400, 2):
        yield from (coverage(name, levels, rows) for name in MODELS if rows >= FEWEST_ROWS.get(name, 0))
    yield coverage("binary", 400, 2, sd=PAIRED_SD)


def fit_model(name, data):
    formula, options = MODELS[name]
    return ex.mixture(formula, data, threads=1, **{"k": 1, "family": "normal", "penalty": False, **options})


def against_lme4(name, levels):
    """glmer's default is Laplace's approximation, so only the normal fits agree closely."""
    data = many_levels(np.random.default_rng(0), levels, 5)
    ours = timed(partial(fit_model, name, data), lambda fit: fit.location[0])
    peer = timed_r(f"library(lme4); timed(function() {LME4[name]}, fixef)", d=data)
    tolerance = 0.02 if "glmer" in LME4[name] else 1e-4
    return Comparison(f"{name}, {levels:,} levels of 5 rows", ours, {"lme4": peer}, atol=tolerance)


def pairs_against_glmer(levels):
    data = many_levels(np.random.default_rng(0), levels, 2, PAIRED_SD)
    ours = timed(partial(fit_model, "binary", data), lambda fit: fit.location[0])
    call = "glmer(binary ~ x + z + (1 | g), d, binomial, nAGQ = 25)"
    peer = timed_r(f"library(lme4); timed(function() {call}, fixef)", d=data)
    return Comparison(f"binary, {levels:,} pairs, sd {PAIRED_SD}", ours, {"lme4, 25 nodes": peer}, atol=2e-3)


def scaling(name, levels, rows, sd=1):
    data = many_levels(np.random.default_rng(0), levels, rows, sd)
    fit = partial(fit_model, name, data)
    time, peak = timed(fit), peak_bytes(fit)
    return Figure(
        f"{name}, {levels:,} levels of {rows} rows" + f", sd {sd}" * (sd != 1),
        f"{format_seconds(time.seconds)} and {peak / 1e6:,.0f} MB",
        failure="" if time.answer.converged else "DID NOT CONVERGE",
    )


def coverage(name, levels, rows, replications=REPLICATIONS, sd=1):
    """Of the first component's Wald intervals, and of the effects' own."""
    truth = {"location[0]:x": 0.5, "location[0]:z": 0.3}
    truth["location[0]:Intercept"] = -0.5 if name in ("binary", "Poisson") else 0
    if name not in ("binary", "Poisson"):
        truth["scale[0]:Intercept"] = 0
    if name == "beside s(t)":  # which takes up a sample's mean of the curve
        del truth["location[0]:Intercept"]
    scores, sds, covered = [], [], []
    for seed in range(replications):
        data = many_levels(np.random.default_rng([seed, levels]), levels, rows, sd)
        if (fit := fit_model(name, data)).converged:
            scores.append([(fit.params[each] - value) / fit.se[each] for each, value in truth.items()])
            term = next(each for each in fit.smooths.index if each.startswith("location") and "(g)" in each)
            effects = fit.term(term)
            sds.append(fit.smooths["sd"][term])
            covered.append(
                np.mean(np.abs(effects["estimate"] - data.u[::rows].to_numpy()) < 1.96 * effects["se"])
            )
    lowest = (np.abs(scores) < 1.96).mean(axis=0).min()
    return Figure(
        f"{name}, {levels:,} levels of {rows} rows" + f", sd {sd}" * (sd != 1),
        f"lowest coverage {lowest:.1%}; largest bias {np.abs(np.mean(scores, axis=0)).max():.2f} se; sd "
        f"{np.mean(sds):.3f} for {sd}; effects covered {np.mean(covered):.1%}; "
        f"{replications - len(sds)} failed",
        "90%",
        lowest >= 0.9,
    )
