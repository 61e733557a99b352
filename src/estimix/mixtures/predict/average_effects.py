"""``effects`` for a mixture: its rows, and the delta method in theta."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.design import Encoder, Observation
from estimix.design.new_limits import new_limits, split_limits
from estimix.design.smooths.smooth import SmoothRows
from estimix.mixtures.model.parameters import effects_root, user_table
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.predict import effect_curvature
from estimix.mixtures.predict.effect_target import MixtureTarget, StackedTarget
from estimix.mixtures.predict.new_rows import read_trials
from estimix.mixtures.solution import Solution
from estimix.results.effects.fit import EffectsFit
from estimix.results.effects.question import AverageEffects, Question
from estimix.results.effects.rows import Columns, EffectRows
from estimix.results.fit import Fit

FACTOR_STEP = 1e-4  # a covariance is quadratic in its factor, so central differences are exact


class MixtureVariables(AverageEffects):
    """What fits and posteriors share."""

    _observation: Callable[[], Observation | None]

    def _effect_encoders(self) -> Mapping[str, Encoder]:
        layout, encoders = self.model.layout, self.model.source.encoders
        return {
            name: encoders[name]
            for name, part in layout.parts.items()
            if name == "location" or part.varies or part.effects
        }

    def _response_encoder(self) -> Encoder | None:
        seen = self._observation()
        return self.model.source.response_encoder or (seen.scheme.encoder if seen else None)

    def _own_trials(self) -> tuple[Floats | None, pd.Index]:
        """Those of the fitted rows, and their index."""
        raise NotImplementedError

    def _effect_extras(
        self, new: Any, index: pd.Index | None, options: Mapping[str, Any], observed: bool
    ) -> Mapping[str, Floats]:
        layout, given = self.model.layout, dict(options)
        limits, trials = split_limits(given, observed), None
        if index is None:
            trials, index = self._own_trials()
        if new is not None or given.get("trials") is not None:
            trials = read_trials(layout, self.model.source, new, index, given.get("trials"))
        extras = {} if trials is None else {"trials": trials}
        if observed:
            extras |= new_limits(
                self._observation(), layout.family.discrete, new, index, limits, rounds=False
            )
        return extras


class MixtureEffects(MixtureVariables):
    solution: Solution
    _table: Floats

    def _own_trials(self) -> tuple[Floats | None, pd.Index]:
        sample = self.model.sample
        return None if sample.trials is None else sample.row_trials, self.model.source.index

    def _effect_rows(self) -> EffectRows:
        sample, encoders = self.model.sample, self._effect_encoders()
        coordinates = sample.coordinates
        smooths = Columns({}, _in_order(encoders, sample), {}, {})

        def read(rows: slice | Ints) -> Columns:
            dense, offsets = {}, {}
            for part in encoders:
                whitened, basis = sample.dense(part)[:, rows], coordinates.bases[part]
                size, unit = len(whitened), coordinates.unit if part in ("location", "random") else 1
                dense[part] = (unit * basis.inverse[:size, :size].T @ whitened).T
                if part in sample.offsets:  # in other parts, the columns took up what they could of it
                    taken = 0 if part == "location" else dense[part] @ basis.shift[:size]
                    offsets[part] = sample.offsets[part][: sample.rows][rows] - taken
            return smooths.take(rows)._replace(dense=dense, offsets=offsets)

        return EffectRows(sample.rows, read, self.model.source.full_variables, sample.row_weights)

    def _average_effects(self, question: Question) -> Fit:
        layout, averages = self.model.layout, question.averages
        target = MixtureTarget(self._table, layout, self.model.source, question)
        sums = np.concatenate(averages.of(target))[:, :-1]
        size = self._table.size
        in_table = sums[:, 1 : 1 + size].reshape(-1, *self._table.shape)
        in_covariance, in_levels = np.split(sums[:, 1 + size :], [len(layout.effects) ** 2], axis=1)
        gradient, covariance = self._in_theta(in_table, in_covariance), np.zeros((len(sums), len(sums)))
        if (levels := self.model.sample.level_effects) is not None:  # they follow theta, and vary given it
            for run in levels.runs:
                in_levels[:, run.span] *= self.model.sample.coordinates.unit if run.part == "location" else 1
            gradient -= np.nan if levels.follow is None else in_levels @ levels.follow
            covariance = in_levels @ (levels.covariance @ in_levels.T)
        used = np.flatnonzero(layout.slots.ravel() >= 0)
        covariance += gradient[:, used] @ self.solution.covariance[np.ix_(used, used)] @ gradient[:, used].T
        caption = question.caption(*target.notes(self._observation(), averages.rows.read(slice(100))))
        slopes = in_table.reshape(len(sums), -1)[:, layout.positions]
        fit = EffectsFit(self, target.labels(averages.names), sums[:, 0], covariance, slopes, caption)
        may_leap = layout.k > 1 or target.hurdle_step > 0
        if question.quantity.kind == "quantile" and may_leap and np.isfinite(covariance).all():
            moves = gradient[:, used] @ self.solution.covariance[used]
            fit._widen(self._widening(question, target, moves, fit.standard_errors), effect_curvature.NOTE)
        return fit

    def _widening(
        self, question: Question, target: MixtureTarget, covariances: Floats, errors: Floats
    ) -> Floats:
        """``covariances`` are those of each effect with theta."""
        layout, theta = self.model.layout, self.solution.theta

        def under(steps: Floats) -> StackedTarget:
            moved = theta + steps.reshape(-1, *theta.shape)
            moved[..., layout.bounded] = moved[..., layout.bounded].clip(0)
            tables = user_table(moved, layout, self.model.sample.coordinates)
            # A saved model has other coordinates for the random effects, so its line would be another.
            tables[..., layout.span["random"]] = self._table[:, layout.span["random"]]
            return StackedTarget(tables, layout, self.model.source, question)

        moves = covariances / np.where(errors > 0, errors, 1)[:, None]
        most = effect_curvature.HURDLE_ROWS if layout.k == 1 else effect_curvature.MOST_ROWS
        with np.errstate(all="ignore"):
            return effect_curvature.widening(question.averages, target.sample(most), under, moves, errors)

    def _in_theta(self, in_table: Floats, in_covariance: Floats) -> Floats:
        layout, coordinates, theta = self.model.layout, self.model.sample.coordinates, self.solution.theta
        gradient = in_table.copy()
        for part in self._effect_encoders().keys() - {"random"}:
            gradient[..., layout.span[part]] = (
                in_table[..., layout.span[part]] @ coordinates.bases[part].matrix
            )
        if layout.effects:
            span = layout.span["random"]
            steps = FACTOR_STEP * np.eye(layout.width)[span, None]
            roots = (
                effects_root(user_table(theta + s, layout, coordinates), layout) for s in (steps, -steps)
            )
            high, low = ((root @ root.mT).reshape(len(steps), -1) for root in roots)
            gradient[:, 0, span] = in_covariance @ (high - low).T / (2 * FACTOR_STEP)
        return gradient.reshape(len(gradient), -1)


def _in_order(encoders: Mapping[str, Encoder], sample: Sample) -> dict[str, tuple[SmoothRows, ...]]:
    """Each part's smooths, with those of many levels back in their places."""
    terms = {}
    for part in (part for part, encoder in encoders.items() if encoder.smooths):
        own = {
            rows.smooth.label: rows
            for each in (sample.smooths, sample.level_terms)
            for rows in each.get(part, ())
        }
        terms[part] = tuple(own[term.smooth.label] for term in encoders[part].smooths)
    return terms
