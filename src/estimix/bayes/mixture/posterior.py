"""The posterior of a mixture: its components' order, and the rows that belong to each."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.bayes.cases import Cases
from estimix.bayes.chains import Samples
from estimix.bayes.mixture.effects import PosteriorEffects
from estimix.bayes.mixture.model import BayesianMixture
from estimix.bayes.mixture.observed import ObservedMixture
from estimix.bayes.mixture.tables import on_rows, renumber, spaced, to_tables
from estimix.bayes.model import Predictor
from estimix.bayes.regression import RegressionPosterior
from estimix.bayes.smooths.terms import PosteriorTerms
from estimix.caching import cached_property
from estimix.design.new_limits import new_limits, to_simulate, unseen
from estimix.design.observation import Scheme
from estimix.mixtures import description
from estimix.mixtures.inference.relabel import matching_order
from estimix.mixtures.model.parameters import theta_from_names
from estimix.mixtures.predict.classes import ClassReports
from estimix.mixtures.predict.conditional import Conditional
from estimix.mixtures.predict.new_groups import GroupReader
from estimix.mixtures.predict.subjects import own_sigma
from estimix.mixtures.search.verdict import words_of_rows
from estimix.parallel.threads import blas_threads
from estimix.report.table import Sections, Table
from estimix.results.fit import Fit
from estimix.storage.record import Fields

AVERAGED_DRAWS = 400
FEW_GROUPS = 4
MOST_AVERAGED_VALUES = 1 << 25  # large data are averaged over fewer draws, which then differ little


class MixturePosterior(ClassReports, PosteriorTerms, PosteriorEffects, RegressionPosterior):
    """Draws from the posterior of k regressions, in descending proportion.

    Attributes
    ----------
    k : int
    family : str
    """

    model: BayesianMixture

    def __init__(self, model: BayesianMixture, samples: Samples) -> None:
        super().__init__(model, samples, model.design.nobs)
        self.k, self.family = model.layout.k, model.layout.family.name
        self._of_rows = words_of_rows(model.survey.advice, None, model.source.index)
        self._of_rows += (model.survey.separation.labels,) if model.survey.separation else ()

    @property
    def gate(self) -> Floats:
        """Posterior means of the coefficients of each component's log odds against the first."""
        return self._block("gate")

    @property
    def zero(self) -> Floats:
        """Posterior means of the coefficients of the log odds of an extra zero, one row a component."""
        return self._block("zero")

    @property
    def proportions(self) -> Floats:
        """The posterior mean of each component's proportion. Under a gate, its mean membership."""
        if not self.model.layout.gated:
            return self._block("proportions")
        return self._mean_membership.copy()

    @cached_property
    def _mean_membership(self) -> Floats:
        return np.average(self._unit_membership(), axis=1, weights=self._unit_weights())

    @property
    def sigma(self) -> pd.DataFrame:
        """The posterior mean of each component's scale on each row, n x k."""
        if not self.model.layout.family.scaled:
            raise AttributeError(f"The {self.family} family has no sigma.")
        sigma = self._averaged(lambda conditional, _: own_sigma(conditional))
        return pd.DataFrame(sigma, index=self.model.design.index.view())

    @property
    def membership(self) -> pd.DataFrame:
        """The posterior probability that each row belongs to each component, n x k."""
        return pd.DataFrame(self._membership, index=self.model.design.index.view(), copy=True)

    @property
    def labels(self) -> pd.Series:
        """Each row's most probable component."""
        return self._by_row(self._membership.argmax(axis=1), "component")

    def aligned(self, reference: Fit | Mapping[str, float]) -> Self:
        """This posterior with its components numbered as in ``reference``, by the rows that they share.

        Parameters
        ----------
        reference : fit or mapping
            A fit of the same model, or values of its parameters by name.
        """
        if self.k == 1:
            return self
        layout, sample = self.model.layout, self.model.sample
        theta = theta_from_names(self._by_entry(), layout, sample)
        variances = np.full(theta.shape, np.nan)
        variances.flat[layout.positions] = self._deviations[: len(layout.names)] ** 2
        return self._renumbered(matching_order(theta, variances, layout, sample, reference))

    def _renumbered(self, order: Ints) -> Self:
        """With component j taken from ``order[j]``. A verdict already given stands, and warns only once."""
        if (order == np.arange(self.k)).all():
            return self
        samples = Samples(self.schedule, self._draws.copy(), self._warmup.copy())
        for draws in (samples.draws, samples.warmup):
            renumber(draws, self.model.layout, lambda _: order)
        other = type(self)(self.model.renumbered(order), samples)
        other._message = self._message
        return other

    @cached_property
    def _membership(self) -> Floats:
        return self._averaged(Conditional.membership)

    def _unit_membership(self) -> Floats:
        return self._membership.T

    def _row_membership(self) -> Floats:
        return self._membership.T

    def _unit_weights(self) -> Floats | None:
        return self._weights()

    def _reader(self) -> GroupReader:
        return GroupReader(self.model.layout, self.model.source, self.model.design.observation)

    def _averaged(self, compute: Callable[[Conditional, Floats], Floats]) -> Floats:
        """The mean over draws of something that each component has on each fitted row, n x k."""
        design, out = self.model.design, np.empty((self.model.design.n_rows, self.k))
        count = min(AVERAGED_DRAWS, max(20, MOST_AVERAGED_VALUES // out.size))
        tables = to_tables(spaced(self._pooled, count), self.model.layout)
        with blas_threads(1):
            for batch in Cases.of_design(design, None).batches(count * self.k // 4):
                conditional = on_rows(tables, self.model.layout, batch.rows)
                out[batch.span] = compute(conditional, design.y[batch.span]).mean(axis=0).T
        return out

    def _observed(
        self, cases: Cases, new: Any, index: pd.Index, options: dict[str, Any]
    ) -> tuple[Cases, Predictor]:
        discrete = self.model.layout.family.discrete
        limits = new_limits(self.model.design.observation, discrete, new, index, options, rounds=False)
        seen = unseen(cases.count, limits, Scheme(discrete=discrete))
        return cases.observed_as(seen), ObservedMixture(self.model)

    def _response_source(self) -> Any:
        return self.model.source

    def _to_simulate(self, cases: Cases, new: Any, index: pd.Index, options: dict[str, Any]) -> Cases:
        own = self.model.design.observation
        if own is None and not options:
            return cases
        return cases.observed_as(to_simulate(own, self.model.layout.family.discrete, new, index, options))

    def _likely_causes(self) -> list[str]:
        design, survey = self.model.design, self.model.survey
        causes = [survey.advice] if survey.advice else []
        if self.k > 1 and (rows := self.proportions.min() * design.nobs) < 3 * self.model.layout.fewest_rows:
            causes.append(
                f"A component holds only about {rows:.0f} rows: try fewer components or covariates."
            )
        elif self.k > 1 and (groups := self.proportions.min() * self.model.n_units) < FEW_GROUPS:
            causes.append(f"A component holds only about {groups:.0f} groups: try fewer components.")
        return causes

    def _record(self) -> Fields:
        from estimix.bayes.stored.regression import mixture_record

        return mixture_record(self)

    def _more_tables(self) -> list[Table]:
        return [*self._term_tables(), *self._component_tables(), *self._class_tables()]

    def _sections(self) -> Sections:
        return [*description.sections(self.model.layout), *self._sd_sections()]
