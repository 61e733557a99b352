"""The bootstrap likelihood-ratio test of k components against k + 1."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Seed
from estimix.exceptions import warn_unconverged
from estimix.inputs.arguments import check_count
from estimix.mixtures.estimator import MAX_STARTS, MixtureModel
from estimix.mixtures.fit import MixtureFit
from estimix.mixtures.model.grouped_design import require_groups
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.options import check_identified
from estimix.mixtures.search.plan import Plan
from estimix.mixtures.selection.nested_starts import Smaller, has_likelihood, solve_nested, with_layout
from estimix.mixtures.solution import Solution
from estimix.parallel.runner import MAX_REPLICATIONS, Streams, run_tasks
from estimix.parallel.threads import blas_threads
from estimix.report.summary import Column, Summary, Table
from estimix.results.bootstrap import MAX_FAILED_SHARE
from estimix.results.replications import Failure, Replications

HIGHER_BY = 1e-3  # more than the climbs' tolerance explains
TIE = 1e-6  # ratios this close are equal, as many are at zero


def compare_counts(
    fit: MixtureFit, replications: int, n_starts: int, seed: Seed, runner: dict[str, Any]
) -> "ComponentsTest":
    """See ``MixtureFit.components_test``. The data and each drawn response go through the same search."""
    count = check_count("replications", replications, 1, MAX_REPLICATIONS)
    n_starts = check_count("n_starts", n_starts, maximum=MAX_STARTS)
    if not fit._is_likelihood():
        raise ValueError(
            "With weights or clusters the model does not say how to draw data like these, so there is no "
            "bootstrap of the likelihood ratio. freq_weights are allowed."
        )
    if not has_likelihood(fit.solution):
        raise ValueError(f"This fit has no likelihood to test. {fit.message}")
    model, theta, streams = fit.model, fit.solution.theta, Streams(seed)
    layout = _one_more(model)

    def replicate(number: int) -> Floats | Failure:
        rng = streams(number + 1)
        null, larger = _fit_both(model.simulated(theta, model.layout, rng), layout, theta, n_starts, rng)
        return np.array([_ratio(null, larger)]) if has_likelihood(null) else Failure(null.message)

    with blas_threads(1):
        null, larger = _fit_both(model, layout, theta, n_starts, streams(0))
    outcomes = run_tasks(replicate, count, label="Components test", **runner)
    result = ComponentsTest(fit, null, MixtureFit(with_layout(model, layout), larger), outcomes)
    if not result.converged:
        warn_unconverged(result.message)
    return result


def _one_more(model: MixtureModel) -> Layout:
    new = model.layout.with_components(model.layout.k + 1)
    check_identified(new, model.sample.row_trials, model.groups, model.freq_weights)
    require_groups(model.source.groups, new.k)
    if new.free > model.sample.total:
        raise ValueError(
            f"With {new.k} components the model has more parameters than rows: {new.free:,} parameters "
            f"for {model.sample.total:,.0f} rows."
        )
    return new


def _fit_both(
    model: MixtureModel, layout: Layout, theta: Floats, n_starts: int, rng: np.random.Generator
) -> tuple[Solution, Solution]:
    null = model.estimate(n_starts if model.layout.k > 1 else None, rng, [theta]).solution
    larger = with_layout(model, layout)
    return null, solve_nested(larger, [Smaller(model.layout, null)], n_starts, rng, Plan())


def _ratio(null: Solution, larger: Solution) -> float:
    """A penalty can leave the larger model lower, which is no evidence for it."""
    return max(2 * (larger.marginal_loglik - null.marginal_loglik), 0.0)


class ComponentsTest(Replications):
    """A bootstrap likelihood-ratio test of k components against k + 1.

    Attributes
    ----------
    statistic : float
        Twice the gain in log-likelihood.
    pvalue : float
        The share of the ratios, drawn or observed, that are at least as large as the observed one.
    larger : MixtureFit
        The fit of k + 1 components to the data.
    replications, n_failed : int
        How many responses were drawn, and to how many k components could not be fitted.
    converged : bool
        False if the fit tested is not a converged best maximum, or over a tenth of the replications failed.
    message : str
        Why, in that case.
    """

    def __init__(
        self, fit: MixtureFit, null: Solution, larger: MixtureFit, outcomes: Sequence[Floats | Failure]
    ) -> None:
        super().__init__(["statistic"], outcomes)
        self.larger, self._null_loglik = larger, null.loglik
        self.statistic = _ratio(null, larger.solution)
        self.pvalue = (1 + int((self._values >= self.statistic - TIE).sum())) / (1 + len(self._values))
        self.message = ""
        if not fit.converged:
            self.message = f"The fit being tested did not converge: {fit.message}"
        elif null.objective > fit.objective + HIGHER_BY:
            self.message = (
                f"The fit being tested is not the best of {fit.k} components: another start reached an "
                f"objective {null.objective - fit.objective:.3g} higher. Fit it again with more starts."
            )
        elif self.n_failed > MAX_FAILED_SHARE * self.replications:
            self.message = (
                f"{self.n_failed:,} of {self.replications:,} replications failed. "
                f"The first: {next(iter(self._reasons.values()))}"
            )
        self.converged = not self.message

    @property
    def statistics(self) -> pd.Series:
        """The ratio for each drawn response; NaN where it failed."""
        return self.estimates["statistic"]

    def summary(self) -> Summary:
        """The statistic, and its p-value with the Monte Carlo error."""
        k, error = self.larger.k, math.sqrt(self.pvalue * (1 - self.pvalue) / (1 + len(self._values)))
        columns = {
            "statistic": Column([self.statistic], "Statistic"),
            "p": Column([self.pvalue], "p-value", "p"),
            "p_mcse": Column([error], "Monte Carlo error", 4),
        }
        notes = [] if self.converged else [f"Not to be trusted: {self.message}"]
        notes.append(f"Log-likelihood {self._null_loglik:.4f}, against {self.larger.loglik:.4f}.")
        if not self.larger.converged:
            notes.append(
                f"The fit of {k} components did not converge. The test allows for that, as it treats the "
                f"drawn responses alike. {self.larger.message}"
            )
        table = Table([f"{k - 1} against {k}"], columns)
        title = "Bootstrap likelihood-ratio test of the number of components"
        return Summary(title, self._count_facts(), [table], [*notes, *self._failure_notes()])
