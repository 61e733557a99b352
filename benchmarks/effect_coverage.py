"""Coverage of average effects: ``python -m benchmarks.effect_coverage [replications]``."""

import sys
import warnings

import numpy as np
import pandas as pd

import estimix as ex

ROWS = 400
MODELS = {
    "logit": ("binary ~ x*g", {"family": "binomial"}, ["mean"]),
    "inflated counts": (
        "visits ~ x + g",
        {"family": "negative-binomial", "zero": "~ x"},
        ["mean", "std"],
    ),
    "counts": ("visits ~ x + g", {"family": "poisson"}, ["median", 0.9]),
    "gamma hurdle": ("spent ~ log(x) + g", {"family": "gamma", "zero": "~ x"}, ["mean", "median"]),
    "skewed": ("skewed ~ x + g", {"family": "skew-normal", "scale": "~ x"}, ["mean", "std", 0.9]),
    "gated": ("two ~ x + g", {"k": 2, "family": "normal", "gate": "~ x"}, ["mean", "membership", 0.9]),
    "random slopes": ("panel ~ x + g", {"group": "id", "random": "~ x"}, ["std", 0.9]),
}


def population(rng):
    x, g, ids = rng.uniform(0.5, 3, ROWS), rng.choice(["a", "b"], ROWS), np.arange(ROWS) // 5
    line, is_kept = 0.4 * x + 0.4 * (g == "b"), rng.random(ROWS) < 0.45 + 0.12 * x
    rate, noise = np.exp(line) * rng.gamma(3, 1 / 3, ROWS), rng.normal(size=ROWS)
    responses = {
        "binary": 1 * (rng.logistic(size=ROWS) < 2 * line - 2),
        "visits": rng.poisson(2 * rate) * is_kept,
        "spent": rate * is_kept,
        "skewed": line + np.exp(0.2 * x) * (3 * np.abs(rng.normal(size=ROWS)) + noise) / 3,
        "two": line + 4 * (rng.logistic(size=ROWS) < x - 2.3) + noise,
        "panel": line + rng.normal(size=ROWS)[ids] + 0.7 * x * rng.normal(size=ROWS)[ids] + noise,
    }
    return pd.DataFrame({"x": x, "g": g, "id": ids, **responses})


def main(replications=300):
    """The truth is one fit's effects, and each replication is drawn from that fit."""
    rng = np.random.default_rng(0)
    data = population(rng)
    for name, (formula, options, targets) in MODELS.items():
        estimator, response = ex.mixture if "k" in options else ex.mle, formula.split()[0]
        model = estimator(formula, data, **options)
        truths, hits = [model.effects(of=of).params for of in targets], []
        for _ in range(replications):
            fit = estimator(formula, data.assign(**{response: model.simulate(seed=rng)}), **options)
            if fit.converged:
                limits = [fit.aligned(model).effects(of=of).conf_int() for of in targets]
                hits.append([t.between(own.lower, own.upper) for t, own in zip(truths, limits, strict=True)])
        for of, own in zip(targets, zip(*hits, strict=True), strict=True):
            shares = ", ".join(f"{label} {share:.1%}" for label, share in pd.DataFrame(own).mean().items())
            print(f"{name}, of={of!r} ({len(own)} fits): {shares}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ex.ConvergenceWarning)
    main(*map(int, sys.argv[1:]))
