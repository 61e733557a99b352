"""Cut-offs and p-values that allow for how few rows an estimate rests on."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from estimix.aliases import Floats
from estimix.mixtures.inference.random_effects_freedom import Freedom
from estimix.mixtures.levels.settle import membership
from estimix.mixtures.solution import Solution
from estimix.results.intervals import critical_value, p_values

ENDLESS_ROWS = 1e18


@dataclass(frozen=True)
class SmallSample:
    """Refers a root deviance to Student's t, as is exact for a coefficient of a normal regression.

    There the deviance is ``rows * log(1 + t^2 / spare)``, where ``spare`` rows are left by the coefficients.
    """

    rows: float
    spare: float
    df: float

    def cutoff(self, level: float) -> float:
        return math.sqrt(self.rows * math.log1p(critical_value(level, self.df) ** 2 / self.spare))

    def wald_multiple(self, level: float) -> float:
        return critical_value(level, self.df) * math.sqrt(self.rows / self.spare)

    def pvalue(self, root: float) -> float:
        return self._two_sided(math.sqrt(self.spare) * math.sqrt(special.expm1(root * root / self.rows)))

    def wald_pvalue(self, z: float) -> float:
        return self._two_sided(z * math.sqrt(self.spare / self.rows))

    def _two_sided(self, t: float) -> float:
        return float(p_values(np.array(t), self.df))


def small_sample(
    model: Any, solution: Solution, df: float, at: int | None = None, freedom: Freedom | None = None
) -> SmallSample:
    """A component's own parameter, at this place in the user's table, rests on its rows; others, on all."""
    layout = model.layout
    if layout.family.discrete:  # t allows for an estimated scale, and here the mean all but sets it
        return SmallSample(ENDLESS_ROWS, ENDLESS_ROWS, df)
    rows, parameters = model.sample.total / model.sample.design_effect, solution.n_parameters(layout)
    if at is not None and model.groups is not None and layout.part_at[at % layout.width].name == "gate":
        rows, parameters = model.sample.n_units / model.sample.design_effect, 1
    elif layout.effects and (at is None or layout.part_at[at % layout.width].name != "scale"):
        rows, parameters = _under_effects(model, solution, at, freedom)
    elif at is not None:
        own = ~layout.tied_in_table & (layout.slots[0] >= 0)  # the first component's gate is held
        if own[at % layout.width]:
            share = float(solution.proportions[at // layout.width])
            used = solution.edf[at // layout.width] * (layout.slots[0] >= 0)
            rows, parameters = rows * share, used @ np.where(layout.tied, share, 1)
    spare = max(rows - parameters + 1, 1.0)  # a constant scale costs no degree of freedom
    return SmallSample(max(rows - solution.restored, spare), spare, min(spare, df))


def _under_effects(
    model: Any, solution: Solution, at: int | None, freedom: Freedom | None
) -> tuple[float, float]:
    """The units, and the parameters fitted to them. Unless more is known, the units are the groups."""
    layout, groups = model.layout, model.sample.n_units / model.sample.design_effect
    if at is None or layout.part_at[at % layout.width].effects:
        return groups, layout.k + 1
    place = divmod(at, layout.width)
    if freedom is None:
        return groups * solution.proportions[place[0]], 2
    return freedom.units[place], freedom.used[place] + 1


def resting_on_levels(
    smalls: list[SmallSample], slopes: Floats, model: Any, solution: Solution, inverse: Floats
) -> list[SmallSample]:
    """Counts levels in place of rows, for each estimate whose variance comes from an integrated ``re``.

    The count is Satterthwaite's. Maximum likelihood shrinks the effects' variance by the levels that the
    ordinary coefficients use up. ``slopes`` has the estimates' derivatives in theta, a row each.
    """
    if solution.levels is None or (effects := solution.levels.effects).follow is None or model.layout.k > 1:
        return smalls
    inverse, owned = model.sample.design_effect * inverse, membership(effects.runs)
    roots = np.sqrt(effects.precisions)[:, None] * effects.follow
    products = np.array([roots[own > 0].T @ roots[own > 0] for own in owned.T])
    plain = inverse
    if solution.smoothness is not None:  # the fit has allowed for the curves already
        curved = np.flatnonzero(solution.smoothness.ridge.ravel() * inverse.diagonal() > 0)
        crossed = inverse[curved] / np.sqrt(inverse.diagonal()[curved, None])
        plain = inverse - crossed.T @ np.linalg.solve(
            crossed[:, curved] / np.sqrt(inverse.diagonal()[curved]), crossed
        )
    moves, known = slopes @ inverse, np.maximum(effects.edf**2 @ owned, 1)
    shares = (moves @ products * moves).sum(axis=2).T / (np.sum(moves * slopes, axis=1) + 1e-300)[:, None]
    units = 1 / np.maximum(shares**2 @ (1 / known), 1 / ENDLESS_ROWS)
    spares = np.maximum(units * (1 - shares @ (np.sum(products * plain, axis=(1, 2)) / known)), 1)
    return [
        max(
            small,
            SmallSample(max(count, spare), spare, min(spare, small.df)),
            key=lambda each: each.wald_multiple(0.95),
        )
        for small, count, spare in zip(smalls, units.tolist(), spares.tolist(), strict=True)
    ]


def scale_bias(model: Any, solution: Solution) -> Floats:
    """The bias in theta from fitting p location coefficients to n rows: log(1 - p / n) in log variance."""
    layout, sample, bias = model.layout, model.sample, np.zeros(solution.theta.shape)
    if layout.family.discrete:
        return bias
    rows, span = solution.proportions * sample.total / sample.design_effect, layout.span["scale"]
    tied = layout.tied[layout.span["location"]]
    edf = solution.edf[:, layout.span["location"]]
    used = edf @ ~tied + solution.proportions * (edf @ tied)
    if layout.tied[span].all():
        rows, used = rows.sum(keepdims=True), used.sum(keepdims=True)
    bias[:, span] = (
        np.log(np.maximum(rows - used, 1) / np.maximum(rows - solution.restored, 1))[:, None]
        * sample.means["scale"]
    )
    return bias
