"""The model behind ``mle`` on a function: it maximises, refits and profiles."""

from dataclasses import dataclass, replace

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.custom_mle.fit import FunctionFit, Uncertainty
from estimix.custom_mle.rows import LogLikelihood
from estimix.design.ways import Ways
from estimix.inputs.parameters import Bounds
from estimix.optimize.minimize import Minimum, minimize
from estimix.optimize.objective import guarded
from estimix.parallel.threads import blas_threads


@dataclass(frozen=True)
class FunctionModel:
    """A log-likelihood with its options. A fixed parameter is one whose two bounds are equal."""

    likelihood: LogLikelihood
    names: tuple[str, ...]
    bounds: Bounds
    nobs: int | None
    cov: str
    method: str
    budget: int | None
    threads: int | None

    @property
    def n_rows(self) -> int:
        return self.likelihood.n_rows

    @property
    def cluster(self) -> Ints | None:
        return getattr(self.likelihood.design, "cluster", None)

    @property
    def ways(self) -> Ways | None:
        return getattr(self.likelihood.design, "ways", None)

    @property
    def freq_weights(self) -> Floats | None:
        return getattr(self.likelihood.design, "freq_weights", None)

    def objective(self, params: Floats) -> float:
        return -self.likelihood(params)

    def maximize(self, start: Floats, *, curvature: bool = False) -> Minimum:
        """The minimum of the negative log-likelihood."""
        with blas_threads(self.threads):
            return minimize(
                self.objective,
                start,
                gradient=(lambda x: -self.likelihood.gradient(x)) if self.likelihood.has_gradient else None,
                bounds=self.bounds,
                method=self.method,
                names=self.names,
                max_evaluations=self.budget,
                optimum="maximum",
                curvature=curvature,
            )

    def refit(self, fit: FunctionFit, rows: Ints, counts: Floats | None = None) -> FunctionFit:
        return self._refit(fit, self.likelihood.take(rows, counts))

    def refit_simulated(self, fit: FunctionFit, rng: np.random.Generator) -> FunctionFit:
        return self._refit(fit, self.likelihood.simulated(fit.estimates, rng))

    def profile_point(
        self, fit: FunctionFit, name: str, value: float, start: Floats | None
    ) -> tuple[float, Floats, bool]:
        if not np.isfinite(value):
            raise ValueError(f"loglik cannot be evaluated with {name!r} at {value}.")
        j = self.names.index(name)
        held = replace(self, bounds=self.bounds.holding(j, value), method="auto")
        x = fit.estimates if start is None else start
        # The others are moved as their covariance with the held parameter predicts, where that is better.
        covariance = fit.covariance[j]
        with np.errstate(all="ignore"), blas_threads(self.threads):
            predicted = x + np.nan_to_num(covariance / covariance[j], posinf=0, neginf=0) * (value - x[j])
            starts = [held.bounds.clip(point) for point in (predicted, x)]
            best = min(starts, key=guarded(self.objective, held.bounds))
        found = held.maximize(best)
        return -found.value, found.x, found.converged

    def _refit(self, fit: FunctionFit, likelihood: LogLikelihood) -> FunctionFit:
        model = replace(self, likelihood=likelihood, method="auto")
        no_covariance = np.full((len(self.names),) * 2, np.nan)
        return FunctionFit(model, model.maximize(fit.estimates), Uncertainty(no_covariance))
