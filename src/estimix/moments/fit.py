"""The results of GMM."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from estimix.design.algebra import quiet_blas
from estimix.moments import first_stage
from estimix.moments.instruments import Factors, LinearConditions
from estimix.moments.methods import Estimate
from estimix.report.numbers import format_p_value
from estimix.results.errors import ErrorDetails
from estimix.results.fit import Fit
from estimix.results.intervals import name_index
from estimix.results.linear import LinearPrediction, Solution, dropped_facts

TITLES = {
    "2sls": "Two-stage least squares",
    "one-step": "One-step GMM",
    "two-step": "Two-step GMM",
    "iterated": "Iterated GMM",
    "cue": "Continuously updated GMM",
}


class GMMFit(ErrorDetails, Fit):
    """An estimate by the generalised method of moments.

    Attributes
    ----------
    method, cov_type : str
        The method, and the kind of covariance.
    n_moments : int
    j_stat : float
        Hansen's J, or Sargan's statistic under "2sls". It is 0 with as many moments as parameters.
    j_df : int
        The number of moments less the number of parameters.
    bandwidth_weighting : float or None
        Under ``cov="HAC"``, the bandwidth behind the last weight matrix. ``bandwidth`` is that of the errors.
    """

    def __init__(self, estimate: Estimate, n_moments: int, **fit: Any) -> None:
        super().__init__(**fit)
        self.method, self.cov_type = self.model.options.method, self.model.errors.kind
        self.n_moments, self.j_stat, self.j_df = n_moments, estimate.j_stat, n_moments - len(self.names)
        self.bandwidth_weighting = estimate.weighting_width if self.cov_type == "HAC" else None
        self._width = estimate.width

    @property
    def j_pvalue(self) -> float:
        """The p-value of ``j_stat``: small if the moments contradict each other. NaN if ``j_df`` is 0."""
        return float(special.chdtrc(self.j_df, self.j_stat)) if self.j_df else math.nan

    def _title(self) -> str:
        return TITLES[self.method]

    def _facts(self) -> list[tuple[str, Any]]:
        facts = [*super()._facts(), *dropped_facts(self.model.design), ("Moments", self.n_moments)]
        facts.append(self._errors_fact())
        if self.j_df and not math.isnan(self.j_stat):
            test = "Sargan" if self.method == "2sls" else "J"
            facts += [
                (f"{test}({self.j_df})", self.j_stat),
                (f"{test} p-value", format_p_value(self.j_pvalue)),
            ]
        return facts

    def _notes(self) -> list[str]:
        notes = [self.message] if self.converged and self.message else []
        if not self.j_df:
            notes.append("There are as many moments as parameters, so there is no J test.")
        elif math.isnan(self.j_stat):
            notes.append("There is no J test, as the moments' covariance or their Jacobian is singular.")
        elif self.method == "2sls" and self.cov_type != "iid":
            notes.append(
                "Sargan's test assumes independent errors of one variance. 'two-step' gives Hansen's J."
            )
        return notes


class IVFit(LinearPrediction, GMMFit):
    """A linear regression with instruments, estimated by GMM."""

    def __init__(self, solution: Solution, factors: Factors, estimate: Estimate, **fit: Any) -> None:
        super().__init__(estimate, factors.q, **fit)
        self._solution, self._factors = solution, factors

    @property
    def first_stage_f(self) -> pd.Series:
        """For each endogenous regressor, the classical F statistic of the excluded instruments."""
        names = tuple(self.names[j] for j in self._factors.endogenous)
        values = first_stage.classical_f(self._factors, self.nobs)
        return pd.Series(values, index=name_index(names), name="F")

    @property
    def cragg_donald(self) -> float:
        """The first-stage F of the least well explained combination of the endogenous regressors."""
        return first_stage.cragg_donald(self._factors, self.nobs)

    def first_stage(self) -> pd.DataFrame:
        """Tests that the excluded instruments explain each endogenous regressor.

        Returns
        -------
        pandas.DataFrame
            One row an endogenous regressor. ``F``, ``df``, ``df_resid`` and ``p`` are the classical test,
            ``partial_r2`` is the share that the excluded instruments explain of what the exogenous columns
            leave, and ``robust_F`` is the statistic under the fit's kind of covariance.
        """
        F = self.first_stage_f
        df, df_resid = first_stage.first_stage_df(self._factors, self.nobs)
        with np.errstate(divide="ignore"):
            partial_r2 = 1 / (1 + df_resid / (df * F.to_numpy()))
        with quiet_blas(self.model.n_rows, self.n_moments):
            robust = first_stage.robust_f(LinearConditions(self.model.design), self.model.errors)
        columns = {
            "F": F,
            "df": df,
            "df_resid": df_resid,
            "p": special.fdtrc(df, df_resid, F.to_numpy()),
            "partial_r2": partial_r2,
            "robust_F": robust,
        }
        return pd.DataFrame(columns)

    def _title(self) -> str:
        return f"{super()._title()}: {self.model.design.response}"

    def _facts(self) -> list[tuple[str, Any]]:
        strength = [(f"First-stage F, {name}", value) for name, value in self.first_stage_f.items()]
        return [*super()._facts(), ("Residual sd", self.sigma), ("R-squared", f"{self.r2:.4f}"), *strength]
