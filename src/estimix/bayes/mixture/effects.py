"""A mixture's average effects under each draw."""

import numpy as np
import pandas as pd

from estimix.aliases import Floats
from estimix.bayes.effects import effects_posterior
from estimix.bayes.mixture.centres import MOST_MEANLESS, SOLVED_DRAWS
from estimix.bayes.mixture.tables import affordable, to_tables
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parameters import effects_root
from estimix.mixtures.predict.average_effects import MixtureVariables
from estimix.mixtures.predict.effect_target import MixtureTarget, StackedTarget
from estimix.results.effects.question import Question
from estimix.results.effects.rows import EffectRows, design_rows
from estimix.results.fit import Fit

# Up to this many rows, every one is worked out under every draw. Past it, so is the effects' linear term in
# the parameters, and only the rest, which shrinks as 1 / n, is averaged over a sample of this size.
EXACT_ROWS = 500


class PosteriorEffects(MixtureVariables):
    _draws: Floats

    def _own_trials(self) -> tuple[Floats | None, pd.Index]:
        return self.model.design.trials, self.model.design.index

    def _effect_rows(self) -> EffectRows:
        return design_rows(self.model.design, self._effect_encoders())

    def _average_effects(self, question: Question) -> Fit:
        layout, averages, draws = self.model.layout, question.averages, self._draws
        shapes_vary = layout.parts["skew"].varies or layout.parts["df"].varies
        # A family that may have no mean integrates its moments anew for each shape and scale.
        shapes_vary |= layout.parts["scale"].varies and layout.family.centre == "median"
        is_solved = question.quantity.kind == "quantile" and not (
            layout.k == 1 and layout.family.name == "normal"
        )
        if is_solved or shapes_vary or question.observed:
            draws = draws[..., :: max(draws[0].size // (2 * SOLVED_DRAWS), 1)]
        else:
            draws = draws[..., :: draws[0].size // affordable(draws.reshape(len(draws), -1)).shape[1]]
        tables = to_tables(draws.reshape(len(draws), -1), layout)
        centre = MixtureTarget(tables.mean(axis=0), layout, self.model.source, question)
        by_draw = StackedTarget(tables, layout, self.model.source, question)
        sums, rows = averages.of(centre), averages.rows
        if rows.size <= EXACT_ROWS:
            values = averages.of(by_draw)
        else:
            some = centre.sample(EXACT_ROWS)
            missed = sums - averages.of(centre, some)
            moves = _coordinates(tables, layout) - _coordinates(centre.table[None], layout)
            values = averages.of(by_draw, some) + missed[..., :1] + missed[..., 1:-1] @ moves.T
        values, notes = _defined(values.reshape(-1, *draws.shape[1:]), question.quantity.kind)
        notes += centre.notes(self._observation(), rows.read(slice(100)))
        return effects_posterior(self, centre.labels(averages.names), values, question.caption(*notes))


def _coordinates(tables: Floats, layout: Layout) -> Floats:
    """Those of a `MixtureTarget`'s gradient."""
    entries = tables.copy()
    for part in layout.parts.values():
        own = part.link.to_theta(
            np.maximum(tables[..., part.span], 1e-300) if part.link.ends[0] == 0 else tables[..., part.span]
        )
        entries[..., part.span] = own if part.free else 0
    roots = effects_root(tables, layout) if layout.effects else np.empty((len(tables), 0, 0))
    return np.hstack([entries.reshape(len(tables), -1), (roots @ roots.mT).reshape(len(tables), -1)])


def _defined(values: Floats, kind: str) -> tuple[Floats, list[str]]:
    """Without the few draws whose tails are too heavy. Each chain keeps as many as the others."""
    is_defined = np.asarray(np.isfinite(values).all(axis=0))
    if is_defined.all():
        return values, []
    lacking = f"{1 - is_defined.mean():.1%} of the draws have tails too heavy for of={kind!r}"
    if (1 - is_defined.mean()) > MOST_MEANLESS or not is_defined.any(axis=1).all():
        raise ValueError(f"{lacking}. Use of='median', or a quantile.")
    kept = np.argsort(~is_defined, axis=1, kind="stable")[:, : is_defined.sum(axis=1).min()]
    return np.take_along_axis(values, kept[None], axis=2), [f"{lacking}, and are left out."]
