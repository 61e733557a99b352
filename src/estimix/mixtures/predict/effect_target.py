"""A mixture's mean, quantile, spread or membership, as the target of average effects."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from estimix.aliases import Floats
from estimix.caching import cached_property
from estimix.design import Encoder
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.smooth_columns import (
    Matrix,
    SmoothMatrix,
    dense_basis,
    level_terms_of,
    predictor,
    sparse_basis,
)
from estimix.mixtures.predict.conditional import Conditional, on_new_rows
from estimix.mixtures.predict.observed import Observed
from estimix.mixtures.predict.quantities import is_direct, no_value, slopes_of, solved_by_draw, values_of
from estimix.mixtures.predict.slopes import Slopes
from estimix.mixtures.predict.subjects import own_sigma
from estimix.results.effects.average import spaced_rows
from estimix.results.effects.changes import Changes, changed
from estimix.results.effects.question import Question
from estimix.results.effects.rows import Columns, EffectRows

STEP = 2e-4  # the most that a predictor moves between a slope's two points
# A quantile bends sharply at each count, extra zero and censoring limit. A short step would meet those
# bends on only a few rows, and each would then swamp the gradient.
KINKED_STEP = 0.05
# Where the chance of a zero passes its probability, a quantile leaves zero with an infinite slope. Many rows
# must share that rise, so the step is longer still, and the slope in the log odds of a zero is a secant too.
# The step shrinks as n^(-1/4), which keeps its bias a small share of the standard error.
HURDLE_STEP = 0.5
HURDLE_ROWS = 50  # fewer are asked about for their own slopes
ROUNDING = 2e-15  # a change this small is none, and must not look significant beside an error as small
TILE_VALUES = 1 << 15


class TargetValues(NamedTuple):
    own: Conditional
    matrices: Mapping[str, Matrix]
    values: Floats
    slopes: list[Slopes]


class MixtureTarget:
    """This meets `results.effects.average.Target`, under one table.

    Its sums are the effect; its gradient in the table, with a constant part as theta has it; that in the
    random effects' covariance; that in the effects of any re() with many levels; and, for `follow`, the
    effect through the location by the trapezoid rule.
    """

    def __init__(self, table: Floats, layout: Layout, source: Any, question: Question) -> None:
        self.table, self.layout, self.source = table, layout, source
        self.quantity, self.observed = question.quantity, question.observed
        self.encoders: Mapping[str, Encoder] = question.averages.model.encoders
        if self.quantity.kind == "membership" and not layout.gated:
            raise ValueError(
                "No variable affects membership unless the model has several components and a gate=."
            )
        is_line = layout.k == 1 and layout.family.name == "normal" and not layout.parts["zero"].free
        self.is_linear = (
            is_line
            and self.quantity.kind == "mean"
            and not (self.observed or any(each.smooths for each in self.encoders.values()))
        )
        self._averages = question.averages

    @cached_property
    def hurdle_step(self) -> float:
        """Zero, unless the quantile is zero on some rows and not on others, as their chance of one varies."""
        size = self._averages.rows.size
        if self.quantity.kind != "quantile" or not self.layout.parts["zero"].varies or size < HURDLE_ROWS:
            return 0.0
        probe = self._averages.probe()
        own = self.conditional(self.table, changed(probe.base, probe.unmoved(), self.encoders))
        is_zero = own.quantile(self.quantity.probability) == 0
        return float(np.clip(2 * size**-0.25, KINKED_STEP, HURDLE_STEP)) if np.ptp(1 * is_zero) else 0.0

    def sample(self, most: int) -> EffectRows:
        """Of the rows. Those near a hurdle matter most, so they get their exact share."""
        rows = self._averages.rows
        chosen = spaced_rows(rows.size, most)
        if self.hurdle_step and rows.size > most:
            chances: Any = self.conditional(self.table, rows.read(slice(None))).zero
            chosen = np.sort(np.argsort(chances[0])[chosen])
        return rows.take(chosen)

    @property
    def location(self) -> Floats | None:
        return np.abs(self._line()) if self.layout.k == 1 else None

    def _line(self) -> Floats:
        return self.table[..., 0, self.layout.span["location"]]

    def follow(self, sums: Floats, leader: int, at: int) -> Floats:
        """An effect is b A, where A is the average slope in the location. Its gradient is b dA + A db."""
        line, start = self._line(), 1 + self.layout.span["location"].start
        slope, found = sums[..., -1] / line[leader], sums.copy()
        found[..., start + leader] -= slope
        found *= line[at] / line[leader]
        found[..., start + at] += slope
        return found

    def matrices(self, rows: Columns) -> dict[str, Matrix]:
        if self.source.level_effects is not None:  # a resample's own rows have its levels, without labels
            terms = (term for own in rows.smooths.values() for term in own)
            self.source.require_own_levels(term for term in terms if term.smooth.levels is not None)
        return {
            part: SmoothMatrix(own, rows.smooths[part], part, self.source.level_effects)
            if part in rows.smooths
            else own
            for part, own in rows.dense.items()
        }

    def conditional(self, tables: Floats, rows: Columns) -> Conditional:
        limits, index = dict(rows.extras), pd.RangeIndex(rows.n_rows)
        trials = limits.pop("trials", None)
        own = on_new_rows(tables, self.layout, self.matrices(rows), index, rows.offsets, trials)
        return Observed.of(own, limits) if limits and self.quantity.kind != "membership" else own

    def at(self, base: Columns, changes: Changes) -> Any:
        rows = changed(base, changes, self.encoders)
        own = self.conditional(self.table, rows)
        values = values_of(own, self.quantity)
        if not np.isfinite(values).all():
            raise no_value(own, self.quantity)
        slopes = slopes_of(own, self.layout, self.quantity, values)
        if width := self.hurdle_step:
            high, low = (
                values_of(replace(own, zero=special.expit(special.logit(own.zero) + step)), self.quantity)
                for step in (width / 2, -width / 2)
            )
            slopes[0]["zero"] = own.across(own.proportions * (high - low) / width)
        return TargetValues(own, self.matrices(rows), values, slopes)

    def between(self, high: Any, low: Any, weights: Floats) -> Floats:
        gradients = self._gradients(high, weights) - self._gradients(low, weights)
        gaps = high.values - low.values
        gaps[np.abs(gaps) <= ROUNDING * np.abs(high.values)] = 0
        ends = np.zeros(len(gaps))
        if self.layout.k == 1:
            slopes = high.slopes[0]["location"] + low.slopes[0]["location"]
            ends += slopes * (high.own.at.location - low.own.at.location) @ weights / 2
        return np.column_stack([gaps @ weights, gradients, ends])

    def stretch(self, base: Columns, high: Changes, low: Changes) -> float:
        layout, moves = self.layout, {}
        ends = [changed(base, each, self.encoders) for each in (high, low)]
        for part in base.dense.keys() - {"random"}:
            upper, lower = (
                predictor(self.table[:, layout.span[part]], self.matrices(each)[part])
                + each.offsets.get(part, 0)
                for each in ends
            )
            is_scaled = part == "location" and layout.family.standardised
            unit = self.conditional(self.table, base).at.sigma if is_scaled else 1
            # Where the noise is all but lost in the location's rounding, the step must still show.
            moves[part] = float(np.max(np.abs(upper - lower) / np.maximum(unit, 1e-4 * np.abs(upper))))
        is_kinked = self.quantity.kind == "quantile" and (
            layout.family.discrete or layout.parts["zero"].free or self.observed
        )
        step, most = KINKED_STEP if is_kinked else STEP, max(moves.values())
        if self.hurdle_step and moves["zero"] > 0:
            step = self.hurdle_step
        return step / most if most > 0 else 1.0

    def _gradients(self, point: TargetValues, weights: Floats) -> Floats:
        layout, q, found = self.layout, len(self.layout.effects), []
        for slopes in point.slopes:
            gradient, spread = np.zeros(self.table.shape), np.zeros((q, q))
            for part, values in slopes.items():
                weighted = values * weights
                if q and part == "scale":  # the slope is in the log of the noise's variance plus z' S z
                    weighted, columns = weighted / point.own.at.sigma**2, point.matrices["random"][:]
                    spread = columns.T * weighted.sum(axis=0) @ columns
                    weighted = weighted * own_sigma(point.own) ** 2
                matrix = point.matrices.get(part)
                sums = weighted.sum(axis=1, keepdims=True) if matrix is None else _times(weighted, matrix)
                gradient[:, layout.span[part]] = sums
            found.append(
                np.concatenate([gradient.ravel(), spread.ravel(), *self._in_levels(point, slopes, weights)])
            )
        return np.array(found)

    def _in_levels(self, point: TargetValues, slopes: Slopes, weights: Floats) -> Iterator[np.ndarray]:
        levels = self.source.level_effects
        for run in () if levels is None else levels.runs:
            term = run.term_in(level_terms_of(point.matrices))
            own = np.array(run.loading) @ slopes[run.part] if run.part in slopes else 0
            yield np.bincount(term.first, own * weights * term.times(np.ones(run.size)), run.size)

    def labels(self, names: list[str]) -> list[str]:
        if self.quantity.kind != "membership":
            return names
        return [f"membership[{j}]:{name}" for name in names for j in range(self.layout.k)]

    def notes(self, seen: Any, rows: Columns) -> list[str]:
        """On the scale of the effects. ``seen`` is the fit's observation."""
        if self.quantity.kind == "membership":
            return []
        family, notes = self.layout.family, []
        if seen is not None or self.observed:
            latent = (
                "the latent response, before any censoring or truncation. Use observed=True for the other"
            )
            notes.append(f"The effects are on {'the response as it is seen' if self.observed else latent}.")
        if family.discrete and self.quantity.kind == "quantile":
            notes.append(
                "A count's quantile moves in steps, so this is that of the count plus uniform noise."
            )
        if (rows.extras.get("trials", np.ones(1)) != 1).any():
            notes.append(
                "The effects are on the number of successes. trials=1 gives those on the probability."
            )
        return notes


class StackedTarget(MixtureTarget):
    """Its sums are the effect under each of a stack of tables."""

    def at(self, base: Columns, changes: Changes) -> Any:
        rows = changed(base, changes, self.encoders)
        family, is_quantile = self.layout.family, self.quantity.kind == "quantile"
        if is_quantile and (family.discrete or not is_direct(self.layout, self.observed)):
            under = partial(self.conditional, rows=rows)
            return solved_by_draw(lambda own: values_of(own, self.quantity)[0], under, self.table)[:, None]
        tiles = np.array_split(
            self.table, min(len(self.table), self.table[..., 0].size * rows.n_rows // TILE_VALUES + 1)
        )
        stacks, p = (self.conditional(each, rows) for each in tiles), np.array(self.quantity.probability)
        if is_quantile:
            return np.concatenate([own.across(family.quantile(p, own.at)) for own in stacks])
        return np.concatenate([values_of(own, self.quantity) for own in stacks])

    def between(self, high: Any, low: Any, weights: Floats) -> Floats:
        return ((high - low) @ weights).T

    def follow(self, sums: Floats, leader: int, at: int) -> Floats:
        return sums * (self._line()[:, at] / self._line()[:, leader])


def _times(weights: Floats, matrix: Matrix) -> Floats:
    """``weights @ matrix``, with smooths kept sparse."""
    if not isinstance(matrix, SmoothMatrix):
        return weights @ matrix
    sums = [weights @ matrix.dense]
    for term in matrix.in_theta:
        raw = dense_basis(weights).products(sparse_basis(term), None)
        sums.append(raw if term.smooth.transform is None else raw @ term.smooth.transform)
    return np.hstack(sums)
