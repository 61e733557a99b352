"""The result of ``mle`` on a function."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from estimix.aliases import Floats
from estimix.caching import cached_property
from estimix.design.table import listed
from estimix.inputs.parameters import Bounds
from estimix.optimize.minimize import Minimum
from estimix.results.calibration import Calibration
from estimix.results.likelihood import LikelihoodFit
from estimix.results.linear import dropped_facts
from estimix.results.stored import estimates_record, left_out_record, read_left_out, read_ways, restored
from estimix.storage.record import Fields, Record
from estimix.storage.saveable import Rowless

_ERRORS = {
    "hessian": "observed information",
    "opg": "outer product of scores",
    "sandwich": "sandwich",
    "cluster": "cluster-robust",
}


class Uncertainty(NamedTuple):
    """A covariance. ``fault`` says why there is none, and ``caution`` what it assumes."""

    covariance: Floats
    fault: str = ""
    caution: str = ""
    calibration: Calibration | None = None


class FunctionFit(LikelihoodFit):
    """Maximum-likelihood estimates for a user's own log-likelihood.

    Attributes
    ----------
    fixed : tuple of str
        The parameters that were held. Their standard errors are 0.
    on_bound : tuple of str
        The parameters whose estimate is on a bound. Their standard errors are NaN.
    evaluations : int
        Calls of the log-likelihood during the search.
    """

    def __init__(self, model: Any, found: Minimum, uncertainty: Uncertainty) -> None:
        covariance, fault, self._caution, self._given_calibration = uncertainty
        lower, upper = model.bounds
        is_fixed, names = lower == upper, np.array(model.names, dtype=object)
        self.fixed = tuple(names[is_fixed])
        self.on_bound = tuple(names[model.bounds.pressed(found.x)])
        self.evaluations = found.evaluations
        n_parameters = len(names) - len(self.fixed)
        super().__init__(
            model=model,
            names=model.names,
            estimates=found.x,
            covariance=covariance,
            nobs=model.nobs,
            df_resid=None if model.nobs is None else model.nobs - n_parameters,
            converged=found.converged and not fault,
            message=fault or f"{found.message} {self._caution}".strip(),
            loglik=-found.value,
            n_parameters=n_parameters,
        )

    def _title(self) -> str:
        return "Maximum likelihood"

    def _facts(self) -> list[tuple[str, Any]]:
        facts = super()._facts()
        if (design := self.model.likelihood.design) is not None:
            facts += dropped_facts(design)
        facts.append(("Standard errors", _ERRORS[self.model.cov]))
        return facts if self.model.ways is None else [*facts, ("Clusters", self.model.ways.describe())]

    def _notes(self) -> list[str]:
        notes = [f"Held fixed: {listed(self.fixed)}."] if self.fixed else []
        if self.on_bound:
            notes.append(
                f"On a bound, and so without a standard error: {listed(self.on_bound)}. "
                "The other errors take that as known; profile() gives an interval."
            )
        return [*notes, self._caution] if self._caution else notes

    def _calibrate(self) -> Calibration | None:
        return self._given_calibration

    def _ranges(self) -> Mapping[str, tuple[float, float]]:
        ends = zip(self.names, *self.model.bounds, strict=True)
        return {
            name: (low, high) for name, low, high in ends if low < high and (low, high) != (-np.inf, np.inf)
        }

    def _untested(self) -> Collection[str]:
        return self.fixed

    def _form(self) -> None:
        return None

    def _is_likelihood(self) -> bool:
        return not self._is_weighted and self._n_clusters is None

    @cached_property
    def _is_weighted(self) -> bool:
        return getattr(self.model.likelihood.design, "weights", None) is not None

    def _record(self) -> Fields:
        lower, upper = self.model.bounds
        return {
            "kind": "mle-function",
            **estimates_record(self),
            **left_out_record(self.model.likelihood.design),
            "errors": self.model.cov,
            "caution": self._caution,
            "weighted": self._is_weighted,
            "lower": lower,
            "upper": upper,
            "on_bound": self.on_bound,
            "evaluations": self.evaluations,
        }

    def _lr_notes(self, smaller: Self) -> list[str]:
        held = dict(zip(smaller.names, smaller.estimates, strict=True))
        ranges = self._ranges()
        edge = [name for name in getattr(smaller, "fixed", ()) if held[name] in ranges.get(name, ())]
        if not edge:
            return []
        return [f"The smaller fit holds {listed(edge)} on a bound, so the p-value is conservative."]


def read_function_fit(record: Record) -> FunctionFit:
    fit = restored(FunctionFit, record, None)
    lower, upper = (record.floats(key, (len(fit.names),), finite=False) for key in ("lower", "upper"))
    record.require((lower <= upper).all(), "lower", "at most the upper bounds")
    fit.model = Rowless(
        bounds=Bounds(lower, upper),
        cov=record.choice("errors", _ERRORS),
        ways=read_ways(record),
        likelihood=Rowless(design=Rowless(**read_left_out(record))),
    )
    fit.fixed = tuple(name for name, is_fixed in zip(fit.names, lower == upper, strict=True) if is_fixed)
    fit.on_bound, fit.evaluations = record.names("on_bound"), record.integer("evaluations")
    fit._caution, fit._is_weighted = record.text("caution"), record.flag("weighted")
    return fit
