"""The results of GMM."""

import math
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import special

from estimix.aliases import Floats
from estimix.caching import cached_property
from estimix.design.algebra import quiet_blas
from estimix.inputs.arguments import check_level
from estimix.moments import first_stage, liml
from estimix.moments.first_stage import CoefficientTest, FirstStage
from estimix.moments.instruments import InstrumentQR, LinearConditions
from estimix.moments.methods import FIXED_WEIGHTS, K_CLASS, Estimate
from estimix.report.numbers import format_p_value
from estimix.results.calibration import Calibration, undercovers
from estimix.results.errors import ErrorDetails
from estimix.results.fit import Fit
from estimix.results.intervals import name_index
from estimix.results.linear import LinearPrediction, LinearSolution, dropped_facts
from estimix.results.stored import restored
from estimix.storage.record import Fields, Record

TITLES = {
    "2sls": "Two-stage least squares",
    "liml": "Limited-information maximum likelihood",
    "one-step": "One-step GMM",
    "two-step": "Two-step GMM",
    "iterated": "Iterated GMM",
    "cue": "Continuously updated GMM",
}
# An instrument times an error has heavy tails, so it takes about this many rows to fix the weights as well as
# one normal term, such as a cluster's sum, does.
ROWS_FOR_A_UNIT = 2


class GMMFit(ErrorDetails, Fit):
    """An estimate by the generalised method of moments.

    Attributes
    ----------
    method, cov_type : str
        The method, and the kind of covariance.
    n_moments : int
    j_stat : float
        Hansen's J, or Sargan's statistic under "2sls" and "liml". It is 0 with as many moments as parameters.
    j_df : int
        The number of moments less the number of parameters.
    bandwidth_weighting : float or None
        Under ``cov="HAC"``, the bandwidth behind the last weight matrix. ``bandwidth`` is that of the errors.
    """

    def __init__(self, estimate: Estimate, n_moments: int, **fit: Any) -> None:
        super().__init__(use_t=fit["model"].options.is_corrected, **fit)
        self.method, self.cov_type = self.model.options.method, self.model.errors.kind
        self.n_moments, self.j_stat, self.j_df = n_moments, estimate.j_stat, n_moments - len(self.names)
        self.bandwidth_weighting = estimate.weighting_width if self.cov_type == "HAC" else None
        self._width = estimate.width

    @property
    def j_pvalue(self) -> float:
        """The p-value of ``j_stat``: small if the moments contradict each other. NaN if ``j_df`` is 0."""
        return float(special.chdtrc(self.j_df, self.j_stat)) if self.j_df else math.nan

    def check(self) -> NoReturn:
        """Not for GMM, which assumes nothing of the residuals but its moment conditions."""
        raise ValueError(
            "gmm has no check(): it assumes only its moment conditions, so a trend in the residuals, as "
            "along an endogenous regressor, is no fault. j_pvalue tests any conditions to spare, and on a "
            "formula first_stage() tests the instruments' strength."
        )

    def _test_df(self) -> float:
        return super()._test_df() - self._weighted_moments()

    def _weighted_moments(self) -> int:
        """The spare moments whose weights were estimated. Each costs a degree of freedom (Hwang 2021)."""
        return 0 if self.method in FIXED_WEIGHTS or math.isnan(self.j_stat) else self.j_df

    def _calibrate(self) -> Calibration | None:
        df, spare = self._test_df(), self._weighted_moments()
        found = self.model.calibration(self)
        if not spare or self.cov_type == "iid":
            return found
        # The efficient errors leave out the noise in the weights, whose size J reveals.
        cluster = self.model.cluster
        units = (
            max(self.model.design.nobs_within / max(ROWS_FOR_A_UNIT, self._width or 0) - 1, 1)
            if cluster is None
            else int(cluster.max())
        )
        left = max(units - spare, 1)
        scale, own_df = found or Calibration.usual(len(self.names), df)
        wider = scale * math.sqrt((units + self.j_stat) / left), np.minimum(own_df, left)
        is_needed = undercovers(*wider, df) | (scale != 1) | (cluster is not None)
        return Calibration(np.where(is_needed, wider[0], scale), np.where(is_needed, wider[1], own_df))

    def _record(self) -> Fields:
        from estimix.moments.stored import moments_record

        return {"kind": "gmm-function", **moments_record(self)}

    def _title(self) -> str:
        return TITLES[self.method]

    def _facts(self) -> list[tuple[str, Any]]:
        facts = [*super()._facts(), *dropped_facts(self.model.design), ("Moments", self.n_moments)]
        facts.append(self._errors_fact())
        if self.j_df and not math.isnan(self.j_stat):
            test = "Sargan" if self.method in K_CLASS else "J"
            facts += [
                (f"{test}({self.j_df})", self.j_stat),
                (f"{test} p-value", format_p_value(self.j_pvalue)),
            ]
        return facts

    def _notes(self) -> list[str]:
        notes = [self.message] if self.converged and self.message else []
        if not self.j_df:
            notes.append("There are as many moments as parameters, so there are none to spare for a test.")
        elif math.isnan(self.j_stat):
            notes.append("There is no J test, as the moments' covariance or their Jacobian is singular.")
        elif self.method in K_CLASS and self.cov_type != "iid":
            notes.append(
                "Sargan's test assumes independent errors of one variance. 'two-step' gives Hansen's J."
            )
        return notes


class IVFit(LinearPrediction, GMMFit):
    """A linear regression with instruments, estimated by GMM."""

    def __init__(
        self, solution: LinearSolution, factors: InstrumentQR, estimate: Estimate, **fit: Any
    ) -> None:
        super().__init__(estimate, factors.q, **fit)
        self._solution, self._factors = solution, factors

    @property
    def message(self) -> str:
        """Why the result cannot be trusted, and any cautions, such as that the instruments are weak."""
        if not self._is_weak:
            return self._verdict
        return (
            f"{self._verdict} The instruments are weak: the effective first-stage F is "
            f"{self.effective_f:.3g}, below {first_stage.strong_f(self._factors):g}. The "
            "estimates may be biased."
        ).lstrip()

    @cached_property
    def effective_f(self) -> float:
        """The instruments' strength under the fit's covariance. Under "iid" it is ``cragg_donald``."""
        if not self._factors.endogenous or self._solution.is_perfect:
            return self.cragg_donald
        with quiet_blas(self.model.n_rows, self.n_moments):
            return self._first_stage().effective_f()

    def _first_stage(self) -> FirstStage:
        errors = self.model.errors._replace(width=self._width)
        return FirstStage(self.model.design, self._solution.weighting, self._factors, errors)

    @property
    def _is_weak(self) -> bool:
        return not self._solution.is_perfect and self.effective_f < first_stage.strong_f(self._factors)

    @cached_property
    def _weak_tests(self) -> list[CoefficientTest]:
        """One for each coefficient if the instruments are weak, and otherwise none."""
        if not (self._is_weak and (self.standard_errors > 0).all()):
            return []
        # An exogenous coefficient's own error may rest on few units too.
        wider = self._calibration or Calibration.usual(len(self.names), self._test_df())
        with quiet_blas(self.model.n_rows, self.n_moments):
            return self._first_stage().tests(self._estimates, self._covariance, wider.multiples(0.95))

    def _interval_method(self) -> str:
        if not self._weak_tests:
            return super()._interval_method()
        return "conditional likelihood ratio" if self.j_df else "Anderson-Rubin"

    def _interval_notes(self) -> list[str]:
        if not self._weak_tests:
            return super()._interval_notes()
        return [
            "The intervals and p-values are robust to weak instruments. An interval need not be centred on "
            "the estimate, and is infinite if the data cannot bound the coefficient."
        ]

    def _limits(self, level: float) -> Floats:
        limits = super()._limits(level)
        for row, test in enumerate(self._weak_tests):
            limits[row] = test.limits(check_level(level)) or limits[row]
        return limits

    def _pvalues(self) -> Floats:
        return (
            np.array([test.pvalue(0) for test in self._weak_tests])
            if self._weak_tests
            else super()._pvalues()
        )

    def _effect_cautions(self) -> list[str]:
        weak = "The instruments are weak, which the delta method cannot allow for. The fit's conf_int() does."
        return [weak] * self._is_weak

    def _bootstrap_notes(self, method: str) -> list[str]:
        weak = (
            "The instruments are weak, which the bootstrap cannot allow for. The fit's own conf_int() does."
        )
        return [*super()._bootstrap_notes(method), *[weak] * self._is_weak]

    @cached_property
    def kappa(self) -> float:
        """The estimator's k in the k-class: LIML's least variance ratio, 1 for "2sls", and otherwise NaN."""
        if self.method == "liml" and not self._solution.is_perfect:
            return liml.kappa(self._factors)
        return 1.0 if self.method in K_CLASS else math.nan

    @property
    def first_stage_f(self) -> pd.Series:
        """For each endogenous regressor, the classical F statistic of the excluded instruments."""
        names = tuple(self.names[j] for j in self._factors.endogenous)
        return pd.Series(self._classical_f, index=name_index(names), name="F", copy=True)

    @cached_property
    def _classical_f(self) -> Floats:
        return first_stage.classical_f(self._factors, self.model.design.nobs_within)

    @cached_property
    def _robust_f(self) -> Floats:
        if not self._factors.endogenous:
            return np.empty(0)
        with quiet_blas(self.model.n_rows, self.n_moments):
            return first_stage.robust_f(LinearConditions(self.model.design), self.model.errors)

    @cached_property
    def cragg_donald(self) -> float:
        """The first-stage F of the least well explained combination of the endogenous regressors."""
        return first_stage.cragg_donald(self._factors, self.model.design.nobs_within)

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
        df, df_resid = first_stage.first_stage_df(self._factors, self.model.design.nobs_within)
        with np.errstate(divide="ignore"):
            partial_r2 = 1 / (1 + df_resid / (df * F.to_numpy()))
        columns = {
            "F": F,
            "df": df,
            "df_resid": df_resid,
            "p": special.fdtrc(df, df_resid, F.to_numpy()),
            "partial_r2": partial_r2,
            "robust_F": self._robust_f,
        }
        return pd.DataFrame(columns)

    def _title(self) -> str:
        return f"{super()._title()}: {self.model.design.response}"

    def _facts(self) -> list[tuple[str, Any]]:
        strength = [(f"First-stage F, {name}", value) for name, value in self.first_stage_f.items()]
        if strength:
            strength.append(("Effective F", self.effective_f))
        if self.method == "liml":
            strength.append(("Kappa", f"{self.kappa:.6f}"))
        fit = [("Residual sd", self.sigma), ("R-squared", f"{self.r2:.4f}"), *self._within_facts()]
        return [*super()._facts(), *self._absorbed_facts(), *fit, *strength]

    def _notes(self) -> list[str]:
        return [*super()._notes(), *self._absorbed_notes()]

    def _record(self) -> Fields:
        from estimix.moments.stored import instruments_record

        return super()._record() | instruments_record(self) | {"kind": "iv"}


def read_gmm(record: Record) -> GMMFit:
    from estimix.moments.stored import read_moments

    read_moments(fit := restored(GMMFit, record, None), record)
    return fit


def read_iv(record: Record) -> IVFit:
    from estimix.moments.stored import read_instruments, read_moments

    read_moments(fit := restored(IVFit, record, None), record)
    read_instruments(fit, record)
    return fit
