"""How often the default 95% intervals of ``ex.gibbs`` hold the truth, in every family."""

import numpy as np

import estimix as ex
from benchmarks.family_data import FORMULA, SLOPE, needed, simulate
from benchmarks.harness import Figure
from estimix.families.registry import FAMILIES

ROWS, REPLICATIONS, GOAL = 200, 200, 0.9
RUN = {"chains": 1, "draws": 600, "warmup": 100, "check": False, "threads": 1, "progress": False}
ZERO = 0.25
WITH_ZERO = ("poisson", "negative-binomial", "gamma")


def truth(name, zero):
    location, sigma, skew, df, _ = FAMILIES[name].example
    return {
        "location[0]:Intercept": location,
        "location[0]:x": SLOPE,
        "scale[0]:Intercept": 2 * np.log(sigma),
        "skew[0]": skew,
        "df": df,
        "zero:Intercept": np.log(zero / (1 - zero)) if zero else np.nan,
    }


def coverage(name, zero):
    """Each parameter's share of the replications."""
    options = {"family": name, "zero": "~ 1" if zero else None, **needed(name), **RUN}
    options |= {"scale": "~ 1"} if FAMILIES[name].scaled else {}
    covered = 0
    for seed in range(REPLICATIONS):
        limits = ex.gibbs(FORMULA, simulate(name, ROWS, seed, zero), **options, seed=seed).conf_int()
        true = limits.index.map(truth(name, zero))
        covered += 1 * ((limits["lower"] <= true) & (true <= limits["upper"]))
    return covered / REPLICATIONS


def run():
    for name, zero in [*((name, 0) for name in FAMILIES), *((name, ZERO) for name in WITH_ZERO)]:
        shares = coverage(name, zero)
        yield Figure(
            f"{name}{', with zero=' * bool(zero)}: {REPLICATIONS} data sets of {ROWS} rows",
            f"{shares.min():.1%} to {shares.max():.1%}",
            f"at least {GOAL:.0%}",
            shares.min() >= GOAL,
            f"lowest for {shares.idxmin()}",
        )
