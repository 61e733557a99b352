"""Regressions and mixtures for counts and binary responses, against glum, fixest and flexmix.

Single regressions run through to standard errors, which must agree along with the estimates.
"""

from functools import partial

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor
from scipy import special

import estimix as ex
from benchmarks.harness import fixest_rscript, on_each_kernel, timed, timed_r

COLUMNS = 10


def run():
    for family in ("poisson", "binomial"):
        yield from against_glum(family, n=500_000, goal=5)
        yield from against_glum(family, n=10_000)
        yield from against_glum(family, n=200)
    yield from negative_binomial(n=100_000, goal=20)
    yield from negative_binomial(n=1_000)
    yield from poisson_mixture(n=10_000, goal=200)
    yield from poisson_mixture(n=500)


def design(n, p, rng):
    """An intercept and normal columns, and a linear predictor."""
    X = np.column_stack([np.ones(n), rng.normal(size=(n, p - 1))])
    return X, X @ np.append(0.3, rng.normal(0, 0.2, p - 1))


def as_frame(y, X):
    """The data, and the formula that uses it all."""
    columns = {f"x{j}": X[:, j] for j in range(1, X.shape[1])}
    return pd.DataFrame({"y": y, **columns}), "y ~ " + " + ".join(columns)


def location_and_errors(*arguments, **options):
    fit = ex.mle(*arguments, threads=1, **options)
    return np.append(fit.location, fit.location_se)


def against_glum(family, n, goal=None):
    rng = np.random.default_rng(0)
    X, linear = design(n, COLUMNS, rng)
    y = 1.0 * (rng.poisson(np.exp(linear)) if family == "poisson" else rng.binomial(1, special.expit(linear)))

    def fitted():
        return GeneralizedLinearRegressor(family=family, alpha=0, fit_intercept=False).fit(X, y)

    def with_errors():
        model = fitted()
        # glum multiplies the variances by n / (n - p).
        return np.append(
            model.coef_, model.std_errors(X, y, dispersion=1, robust=False) * (1 - COLUMNS / n) ** 0.5
        )

    ours = partial(location_and_errors, y, X, family=family)
    work, peers = f"{family}, n = {n:,}, p = {COLUMNS}", {"glum": timed(with_errors)}
    note = f"glum's fit alone takes {timed(fitted).seconds / peers['glum'].seconds:.0%} of its time"
    yield from on_each_kernel(work, ours, np.asarray, peers, goal, "avx2", rtol=1e-3, atol=1e-5, note=note)


def negative_binomial(n, goal=None):
    rng = np.random.default_rng(0)
    X, linear = design(n, COLUMNS, rng)
    data, formula = as_frame(rng.poisson(np.exp(linear) * rng.gamma(2, 0.5, n)), X)
    code = f"""
        library(fixest)
        timed(function() {{
          fit <- fenegbin({formula}, d, nthreads = 1)
          c(coef(fit)[1:{COLUMNS}], se(fit, vcov = "iid", ssc = ssc(adj = FALSE))[1:{COLUMNS}])
        }})
    """
    ours = partial(location_and_errors, formula, data, family="negative-binomial")
    work, peers = (
        f"negative binomial by formula, n = {n:,}, p = {COLUMNS}",
        {"fixest": timed_r(code, rscript=fixest_rscript(), d=data)},
    )
    yield from on_each_kernel(work, ours, np.asarray, peers, goal, "avx2", rtol=1e-3, atol=1e-5)


def poisson_mixture(n, goal=None):
    rng = np.random.default_rng(0)
    X, linear = design(n, 3, rng)
    data, formula = as_frame(rng.poisson(np.exp(np.where(rng.random(n) < 0.4, linear, 2 - linear))), X)
    code = f"""
        library(flexmix)
        timed(function() {{
          set.seed(1)
          model <- FLXMRglm(family = "poisson")
          stepFlexmix({formula}, data = d, k = 2, nrep = 10, model = model, verbose = FALSE)
        }}, logLik)
    """
    ours = partial(ex.mixture, formula, data, family="poisson", n_starts=10, penalty=False, threads=1)
    work, peers = f"Poisson mixture by formula, 10 starts, n = {n:,}", {"flexmix": timed_r(code, d=data)}
    yield from on_each_kernel(work, ours, lambda fit: fit.loglik, peers, goal, "avx2", rtol=0, atol=0.1)
