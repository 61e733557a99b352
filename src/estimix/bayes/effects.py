"""The posterior of average effects, and that of a normal linear model's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from estimix.aliases import Floats
from estimix.bayes.chains import Samples
from estimix.bayes.posterior import Posterior
from estimix.report.summary import Table
from estimix.results.effects.linear import LinearTarget
from estimix.results.effects.question import AverageEffects, Caption, Question
from estimix.results.effects.rows import EffectRows, design_rows
from estimix.results.fit import Fit


@dataclass
class _Effects:
    """This meets ``model.SampledModel``."""

    title: str
    names: tuple[str, ...]
    caption: Caption
    hidden: tuple[str, ...] = ()

    @property
    def response(self) -> str:
        return self.caption.response

    def facts(self) -> list[tuple[str, object]]:
        return self.caption.facts

    def tables(self) -> list[Table]:
        return []

    def notes(self) -> list[str]:
        return self.caption.notes

    def problems(self, draws: Floats) -> list[str]:
        return []


def effects_posterior(source: Any, names: Sequence[str], draws: Floats, caption: Caption) -> Posterior:
    """``draws`` are effects x chains x draws. The verdict on the chains is that of their ``source``."""
    schedule = source.schedule
    thin = schedule.thin * (schedule.draws // draws.shape[2])
    samples = Samples(schedule._replace(draws=draws.shape[2], warmup=0, thin=thin), draws, draws[..., :1])
    posterior = Posterior(
        _Effects(caption.title, tuple(names), caption), samples, source.nobs, source.df_resid
    )
    posterior._message, posterior._of_rows = source._verdict, source._of_rows
    return posterior


class LineEffects(AverageEffects):
    """With normal errors of one variance, every quantile moves as the mean does."""

    _draws: Floats

    def _effect_rows(self) -> EffectRows:
        return design_rows(self.model.design, self._effect_encoders())

    def _average_effects(self, question: Question) -> Fit:
        if question.quantity.kind == "membership":
            raise ValueError(
                "No variable affects membership unless the model has several components and a gate=."
            )
        averages, is_spread = question.averages, question.quantity.kind == "std"
        sums = averages.of(LinearTarget(self._effect_encoders()["location"]))[:, 0] * (not is_spread)
        draws = sums[:, :1, None] + np.tensordot(sums[:, 1:], self._draws[:-1], 1)
        notes = ["The model's spread is constant. To let it vary, sample with scale=."] * is_spread
        return effects_posterior(self, averages.names, draws, question.caption(*notes))
