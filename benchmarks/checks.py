"""How often ``check`` fails a right model, and how often it catches a wrong one."""

import warnings
from functools import partial

import numpy as np
import pandas as pd

import estimix as ex
from benchmarks.harness import Figure
from estimix.families.base import Values
from estimix.families.registry import FAMILIES

REPLICATIONS = 200
FORMULA = "y ~ x + w + g"


def rows(rng, n, family="normal", bend=0.0, wedge=0.0, classes=0.0, per_group=1, sd=0.0):
    """x is uniform, w has a long tail, and g is a factor with a rare level."""
    law, ids = FAMILIES[family], np.arange(n) // per_group
    x, w, g = rng.uniform(-1, 1, n), rng.lognormal(size=n), rng.choice(4, n, p=[0.5, 0.3, 0.15, 0.05])
    at = Values(*np.array(law.example)[:, None])
    shifts = (classes * (rng.random(n) < 0.4) + sd * rng.normal(size=n))[ids]
    location = at.location + 0.5 * x + 0.2 * (g == 1) + bend * x**2 + shifts
    y = law.draw(rng, at._replace(location=location, sigma=at.sigma * np.exp(wedge * x)))
    return pd.DataFrame(
        {"y": y, "x": x, "w": w, "g": np.array(list("abcd"))[g], "id": ids, "m": at.trials[0]}
    )


def censored(rng, n):
    return rows(rng, n).assign(y=lambda data: data.y.clip(0.3))


def rounded(rng, n):
    return rows(rng, n).assign(y=lambda data: data.y.round())


# What is drawn, and how it is fitted.
RIGHT = {
    **{
        name: (partial(rows, family=name), partial(ex.mle, FORMULA, family=name))
        for name in ("normal", "t", "skew-t-normal", "gamma", "weibull", "poisson", "negative-binomial")
    },
    "binomial": (partial(rows, family="binomial"), partial(ex.mle, FORMULA, family="binomial", trials="m")),
    "scale model": (partial(rows, wedge=0.7), partial(ex.mle, FORMULA, scale="~ x")),
    "smooth": (partial(rows, bend=2), partial(ex.mle, "y ~ s(x) + w + g")),
    "censored": (censored, partial(ex.mle, FORMULA, censor=(0.3, None))),
    "rounded": (rounded, partial(ex.mle, FORMULA, rounded=1)),
    "weighted": (rows, partial(ex.mle, FORMULA, weights="w")),
    "clustered": (partial(rows, per_group=5, sd=1), partial(ex.mle, FORMULA, cluster="id")),
    "ols, skewed errors": (partial(rows, family="skew-t-normal"), partial(ex.ols, FORMULA)),
    "ols, a wedge under HC1": (partial(rows, wedge=0.7), partial(ex.ols, FORMULA, cov="HC1")),
    "ols, clustered": (partial(rows, per_group=5, sd=1), partial(ex.ols, FORMULA, cluster="id")),
    "ols, absorbed pairs": (partial(rows, per_group=2, sd=1), partial(ex.ols, FORMULA, absorb="id")),
    "mixture": (partial(rows, classes=5), partial(ex.mixture, "y ~ x", family="normal", n_starts=5)),
    "classes of groups": (
        partial(rows, classes=2, per_group=5),
        partial(ex.mixture, "y ~ x", family="normal", group="id", n_starts=5),
    ),
    "random effects": (partial(rows, per_group=5, sd=1), partial(ex.mle, FORMULA, group="id", random="~ 1")),
    **{
        f"{name} with re() on pairs of rows": (
            partial(rows, family=name, per_group=2, sd=1),
            partial(ex.mle, "y ~ x + re(id)", family=name),
        )
        for name in ("normal", "poisson")
    },
}
WRONG = {
    "a bend": (partial(rows, bend=1.5), partial(ex.mle, FORMULA)),
    "a wedge": (partial(rows, wedge=0.4), partial(ex.mle, FORMULA)),
    "a bend, by ols": (partial(rows, bend=1.5), partial(ex.ols, FORMULA)),
    "a wedge, by ols": (partial(rows, wedge=0.4), partial(ex.ols, FORMULA)),
    "skew and heavy tails": (partial(rows, family="skew-t-normal"), partial(ex.mle, FORMULA)),
    "overdispersion": (partial(rows, family="negative-binomial"), partial(ex.mle, FORMULA, family="poisson")),
    "groups without their effects": (
        partial(rows, per_group=5, sd=0.5),
        partial(ex.mle, FORMULA, group="id"),
    ),
    "two classes": (partial(rows, classes=5), partial(ex.mle, FORMULA)),
}


def run():
    for name, design in RIGHT.items():
        rates = [failure_rate(*design, n) for n in (50, 300, 2_000)]
        value = ", ".join(f"{rate:.1%}" for rate in rates)
        yield Figure(f"right: {name}, n = 50, 300 and 2,000", value, "at most 2%", max(rates) <= 0.02)
    for name, design in WRONG.items():
        yield Figure(f"wrong: {name}, n = 300", f"{failure_rate(*design, 300):.1%}")


def failure_rate(simulate, fit, n, replications=REPLICATIONS):
    """Among the fits that converge. The summary of another says only that it did not."""
    rng = np.random.default_rng(n)
    with warnings.catch_warnings(action="ignore", category=ex.ConvergenceWarning):
        fits = (fit(simulate(rng, n), threads=1) for _ in range(replications))
        return np.mean([not each.check().passed for each in fits if each.converged])
