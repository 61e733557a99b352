"""The families' densities in plain SciPy, and data from each family's own example."""

import numpy as np
from scipy import special, stats

from estimix.families.base import Values


def values(*numbers):
    return Values(*(np.array([number], dtype=float) for number in numbers))


def example_draws(family, n, rng):
    """A response, and its trials if it has any."""
    at = values(*family.example)
    y = family.draw(rng, at._replace(location=at.location + rng.normal(0, 0.3, n)))
    return y, at.trials[0] if family.has_trials else None


def skew_t_normal(y, location, sigma, skew, df, trials):
    z = (y - location) / sigma
    return np.log(2 / sigma) + stats.t.logpdf(z, df) + special.log_ndtr(skew * z)


def logged(y, *parameters):
    return skew_t_normal(np.log(y), *parameters) - np.log(y)


def box_cox_t(y, location, sigma, power, df, trials):
    z = special.boxcox(y * np.exp(-location), power) / sigma
    with np.errstate(divide="ignore"):
        kept = stats.t.logcdf(1 / (sigma * np.abs(power)), df)
    return power * (np.log(y) - location) - np.log(y * sigma) + stats.t.logpdf(z, df) - kept


TWINS = {
    **dict.fromkeys(["normal", "t", "skew-normal", "skew-t-normal"], skew_t_normal),
    **dict.fromkeys(["log-normal", "log-t", "log-skew-normal", "log-skew-t-normal"], logged),
    "box-cox-t": box_cox_t,
    "gamma": lambda y, m, sigma, *_: stats.gamma.logpdf(y, sigma**-2, scale=np.exp(m) * sigma**2),
    "weibull": lambda y, m, sigma, *_: stats.weibull_min.logpdf(y, 1 / sigma, scale=np.exp(m)),
    "poisson": lambda y, m, *_: stats.poisson.logpmf(y, np.exp(m)),
    "negative-binomial": lambda y, m, sigma, *_: stats.nbinom.logpmf(
        y, sigma**-2, 1 / (1 + sigma**2 * np.exp(m))
    ),
    "binomial": lambda y, m, sigma, skew, df, trials: stats.binom.logpmf(y, trials, special.expit(m)),
}
