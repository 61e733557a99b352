"""A mixture as its posterior sees it: its description, and what its draws imply for rows."""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.bayes.mixture.centres import Centres
from estimix.bayes.mixture.drawn import drawn_of
from estimix.bayes.mixture.prior import MixturePrior
from estimix.bayes.mixture.prior_draws import draw_prior
from estimix.bayes.mixture.separation import Separation
from estimix.bayes.mixture.tables import affordable, as_rows, on_rows, spaced, to_tables
from estimix.bayes.model import MIXED_DRAWS, Limits, PredictorRows
from estimix.bayes.smooths.prior import prior_table
from estimix.caching import cached_property
from estimix.design import Design
from estimix.design.recording import Recorder
from estimix.mixtures import description
from estimix.mixtures.estimator import MixtureModel
from estimix.mixtures.inference.relabel import MOST_MATCHED_ROWS
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parameters import part_values
from estimix.mixtures.model.parts import SHARES
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.model.source import spread_groups
from estimix.mixtures.predict.conditional import Conditional
from estimix.mixtures.predict.new_rows import read_new_rows
from estimix.mixtures.predict.observed import draw_observation, recorder_for
from estimix.mixtures.predict.subjects import group_logliks
from estimix.report.summary import Table

WEIGHTY_MODE = 0.05  # a share of the mass that every chain must find


class Survey(NamedTuple):
    """Each mode's estimated share of the mass, and its draws in each chain, as chains x modes.

    ``advice`` is for a response with a pile or a lattice, and otherwise empty. ``misfit_advice`` is
    what a failed check says of it.
    """

    masses: Floats
    visits: Ints
    collapsed: bool
    separation: Separation | None
    rests_on_ties: bool
    advice: str
    misfit_advice: str


class BayesianMixture:
    """This meets ``model.Regression``. ``sample`` holds enough whitened rows to match components by.

    ``edf`` has the effective degrees of freedom behind each smoothing sd; a tensor's two share its own.
    """

    def __init__(
        self, design: Design, likelihood: MixtureModel, prior: MixturePrior, survey: Survey, edf: Floats
    ) -> None:
        self.design, self.weights = design.owned(), design.weighting().relative
        self.layout = layout = likelihood.layout
        self.sample, self.source = _thinned(likelihood.sample), likelihood.source
        self.prior, self.survey, self.n_units = prior, survey, likelihood.sample.n_units
        self.names, self.hidden = drawn_of(layout).names, drawn_of(layout).hidden
        self.edf, self.centre = edf, layout.family.centre
        self.n_coefficients = layout.unpenalised + round(edf.sum())
        self.shares = tuple(name for name in layout.names if layout.part_of(name).link is SHARES)
        self.correlations = tuple(layout.entry_names[0][layout.span["random"]][len(layout.effects) :])
        title = description.title(layout, design.response)
        self.title = f"Bayesian {title[0].lower()}{title[1:]}"

    def renumbered(self, order: Ints) -> "BayesianMixture":
        """With component j taken from ``order[j]``."""
        other, drawn = copy(self), drawn_of(self.layout)
        other.edf, own = self.edf.copy(), drawn.own_sds - drawn.sds.start
        other.edf[own] = self.edf[own[order]]
        return other

    def facts(self) -> list[tuple[str, object]]:
        design = self.design
        facts = description.observation_facts(design.observation, design.freq_weights)
        facts = description.group_facts(design.groups) + facts
        return (
            facts + description.outcome_facts(design.response_levels) + description.fixed_shapes(self.layout)
        )

    def tables(self) -> list[Table]:
        smooths = self.prior.smooths
        return [self.prior.table, *([prior_table(self.layout, smooths)] if smooths else [])]

    def notes(self) -> list[str]:
        notes = [*self.prior.notes, *description.link_notes(self.layout)]
        notes += description.observation_notes(self.design.observation)
        notes += [description.GROUP_PREDICTION] * (self.design.groups is not None)
        if (separation := self.survey.separation) and separation.is_restrained:
            notes.append(separation.text)
        shares = self.survey.visits.sum(axis=0) / self.survey.visits.sum()
        if (shares > WEIGHTY_MODE).sum() > 1 and not self._misses_a_mode():
            notes.append(
                f"The posterior has several modes, which hold {_percentages(shares)} of the draws. Means and "
                "intervals span them all: see plot_posterior()."
            )
        return notes

    def problems(self, draws: Floats) -> list[str]:
        if (separation := self.survey.separation) and not separation.is_restrained:
            return [separation.text]
        if self.survey.rests_on_ties:
            return ["The posterior's mode rests on tied responses, which a density cannot describe."]
        if self.survey.collapsed:
            return [
                "A scale shrank to zero on rows that its location fits exactly. Look for tied responses, or "
                "bound it with the prior's sigma2_shape and sigma2_scale."
            ]
        if self._misses_a_mode():
            return [
                f"The posterior has separate modes, with roughly {_percentages(self.survey.masses)} of its "
                "mass, and not every chain moved between them. Try a larger thin, a simpler model or a "
                "stronger prior."
            ]
        return []

    def _misses_a_mode(self) -> bool:
        """Whether some chain all but misses a mode that is heavy by its curvature, or in the other chains."""
        masses, visits = self.survey.masses, self.survey.visits
        length = visits[0].sum()
        expected = np.maximum(masses * length, visits.mean(axis=0))
        weighty = expected > max(WEIGHTY_MODE * length, 10)  # fewer draws might be missed by chance
        return bool((visits[:, weighty] < 0.02 * expected[weighty]).any())

    @property
    def ties_advice(self) -> str:
        return self.survey.misfit_advice

    def untested(self) -> list[str]:
        return [*self.layout.ranges, *self.names[drawn_of(self.layout).sds]]

    def log_marginal_likelihood(self) -> NoReturn:
        raise AttributeError(
            "Only the normal linear model has a log_marginal_likelihood. Use az.loo(to_arviz())."
        )

    def block_means(self, draws: Floats) -> dict[str, Floats]:
        layout = self.layout
        table = to_tables(draws.mean(axis=1, keepdims=True), layout)[0]
        blocks = {part: part_values(table, layout, part) for part in layout.parts}
        if not layout.gated:
            blocks["proportions"] = blocks["gate"]
            logs = np.log(to_tables(affordable(draws), layout)[..., layout.span["gate"]] + 1e-300).mean(
                axis=0
            )
            blocks["gate"] = logs - logs[0]
        return blocks

    def in_layout(self, draws: Floats) -> Floats:
        return draws

    def prior_draws(self, count: int, rng: np.random.Generator) -> Floats:
        return draw_prior(self.prior, self.layout, self.sample.coordinates, count, rng)

    def read_new(
        self, new: Any, given: Mapping[str, Any], extrapolate: bool
    ) -> tuple[PredictorRows, pd.Index]:
        rows = read_new_rows(self.layout, self.source, new, {**given, "extrapolate": extrapolate})
        return as_rows(rows), rows.labels

    def row_cost(self, n_draws: int, noise: bool) -> int:
        """Understated, since each batch pays to set up its draws."""
        return self.layout.k * (self.mixed_draws if noise else n_draws) // 16 + 1

    @property
    def mixed_draws(self) -> int:
        """Enough to fix a typical row's quantile to a hundredth of sigma."""
        return int(np.clip(1e4 * self.n_coefficients / self.n_units, *MIXED_DRAWS))

    def average_centre(self, draws: Floats) -> Callable[[PredictorRows], Floats]:
        return Centres.for_summary(draws, self.layout).average

    def centres(self, draws: Floats, rows: PredictorRows) -> Floats:
        return Centres(draws, self.layout).by_draw(rows)

    def distributions(self, draws: Floats, rows: PredictorRows) -> Conditional:
        return on_rows(to_tables(draws, self.layout), self.layout, rows)

    def limits(self, draws: Floats, tail: float, noise: bool) -> Limits:
        """A new response's limits are those of the exact mixture over some of the draws."""
        if not noise:
            centres = Centres.for_summary(draws, self.layout)
            return lambda rows: centres.limits(rows, tail)
        return self.response_limits(draws, tail, on_rows)

    def response_limits(
        self, draws: Floats, tail: float, find: Callable[[Floats, Layout, PredictorRows], Conditional]
    ) -> Limits:
        tables = to_tables(spaced(draws, self.mixed_draws), self.layout)

        def of_response(rows: PredictorRows) -> Floats:
            pooled = find(tables, self.layout, rows).pooled()
            twice = pooled.take(np.tile(np.arange(len(pooled)), 2))  # one call tabulates each shape once
            return twice.quantile(np.repeat([tail, 1 - tail], len(pooled))).reshape(2, -1).T

        return of_response

    def simulate(self, draws: Floats, rows: PredictorRows, rng: np.random.Generator) -> Floats:
        conditional = on_rows(to_tables(draws, self.layout), self.layout, rows)
        if rows.observation is None:
            return conditional.draw(rng)
        recorder = self._recorder or Recorder(rows.observation, None)
        return draw_observation(conditional, recorder, rng).y

    @cached_property
    def _recorder(self) -> Recorder | None:
        seen = self.design.observation
        return None if seen is None else recorder_for(self.layout.family, seen, self.design.weighting().total)

    def log_density(self, draws: Floats, rows: PredictorRows, y: Floats) -> Floats:
        own = on_rows(to_tables(draws, self.layout), self.layout, rows)
        return own.log_density(y) if rows.groups is None else group_logliks(own, y)


def _thinned(sample: Sample) -> Sample:
    rows = spread_groups(sample.rows, sample.groups, MOST_MATCHED_ROWS)
    if isinstance(rows, slice):
        return sample
    return sample.take(rows, None if sample.weights is None else sample.weights[rows])


def _percentages(shares: Floats) -> str:
    return ", ".join(f"{share:.0%}" for share in sorted(shares, reverse=True) if share >= 0.005)
