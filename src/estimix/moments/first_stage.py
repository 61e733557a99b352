"""How strong the instruments are."""

import math

import numpy as np
from scipy import linalg

from estimix.aliases import Floats
from estimix.moments.instruments import Factors, LinearConditions
from estimix.results.errors import Errors
from estimix.results.hypothesis import SINGULAR

WEAK_F = 10  # Staiger and Stock's rule of thumb


def excluded_directions(factors: Factors) -> Floats:
    """An orthonormal basis of what the instruments add to the exogenous regressors."""
    if not factors.exogenous:
        return np.eye(factors.q)
    return linalg.qr(factors.regressors[: factors.q, factors.exogenous])[0][:, len(factors.exogenous) :]


def first_stage_df(factors: Factors, nobs: int) -> tuple[int, int]:
    return factors.q - len(factors.exogenous), nobs - factors.q


def classical_f(factors: Factors, nobs: int) -> Floats:
    """For each endogenous regressor, the F statistic of the excluded instruments."""
    columns = factors.regressors[:, factors.endogenous]
    columns = columns / factors.lengths[factors.endogenous]
    explained = np.sum((excluded_directions(factors).T @ columns[: factors.q]) ** 2, axis=0)
    df, df_resid = first_stage_df(factors, nobs)
    with np.errstate(divide="ignore"):
        return explained * df_resid / (df * np.sum(columns[factors.q :] ** 2, axis=0))


def robust_f(conditions: LinearConditions, errors: Errors) -> Floats:
    """The same tests under ``errors``, times (n - q) / n as for HC1. NaN where the covariance is singular."""
    factors, nobs = conditions.factors, conditions.design.nobs
    if errors.kind == "iid":
        return classical_f(factors, nobs)
    excluded, (df, df_resid) = excluded_directions(factors), first_stage_df(factors, nobs)
    statistics = np.full(len(factors.endogenous), np.nan)
    for at, j in enumerate(factors.endogenous):
        slopes = factors.regressors[: factors.q, j] / factors.lengths[j]
        residuals = conditions.X[:, j] / factors.lengths[j] - conditions.basis @ slopes
        root = excluded.T @ conditions.spread_of(residuals, errors).root
        variances, directions = np.linalg.eigh(root @ root.T)
        if variances[0] > SINGULAR * variances[-1]:
            statistics[at] = (
                np.sum((slopes @ excluded @ directions) ** 2 / variances) * df_resid / (df * nobs)
            )
    return statistics


def cragg_donald(factors: Factors, nobs: int) -> float:
    """The first-stage F of the least well explained combination of the endogenous regressors."""
    share = factors.weakest**2
    if not factors.endogenous or share >= 1:
        return math.inf
    df, df_resid = first_stage_df(factors, nobs)
    return share / (1 - share) * df_resid / df


def weakness(factors: Factors, nobs: int) -> str:
    """A caution if the instruments are weak, or ''."""
    strength = cragg_donald(factors, nobs)
    if strength >= WEAK_F:
        return ""
    statistic = "first-stage F" if len(factors.endogenous) == 1 else "joint first-stage F (Cragg-Donald)"
    return (
        f"The instruments are weak: the {statistic} is {strength:.3g}, below {WEAK_F}. "
        "The estimates may be biased, and their intervals too narrow."
    )
