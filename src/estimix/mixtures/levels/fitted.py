"""What a fit keeps of its eliminated terms, and reports of each."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.mixtures.levels.effects import NO_LEVEL_EDF, LevelEffects, Run
from estimix.mixtures.levels.information_loss import InformationLoss

CONFOUNDED = (
    "The variance of an re() term cannot be told from the other parameters. Its levels may have too few rows."
)


@dataclass(frozen=True)
class FittedLevels:
    """``loglik`` has the effects integrated out. ``ratios`` tests each variance against zero."""

    effects: LevelEffects
    loglik: float
    ratios: Floats

    @classmethod
    def of(
        cls, effects: LevelEffects, loglik: float, lost: InformationLoss | None, covariance: Floats
    ) -> "FittedLevels":
        """``covariance`` is the inverse information on theta.

        A ratio is that of the quadratic model, scaled down as far as the other parameters can stand for it.
        """
        edfs, count = effects.edf, len(effects.variances)
        if lost is None or not np.isfinite(covariance).all():
            return cls(effects, loglik, np.full(count, np.nan))
        numbers = np.repeat([run.variance for run in effects.runs], [run.size for run in effects.runs])
        gains = np.bincount(numbers, effects.means**2 / effects.covariance.diagonal() + np.log1p(-edfs))
        free, ratios = lost.free, np.zeros(count)
        variances = lost.joint(covariance)[len(covariance) :, len(covariance) :]
        shares = 2 / (variances.diagonal() * np.bincount(numbers, edfs**2)[free])
        ratios[free] = np.maximum(gains[free], 0) * shares.clip(0, 1)
        return cls(effects, loglik, ratios)

    @property
    def edf(self) -> float:
        return float(np.maximum(self.effects.edf.sum(), 0))

    def renumbered(self, order: Ints, back: Floats) -> "FittedLevels":
        return replace(self, effects=self.effects.renumbered(order, back))


class LevelTerm(NamedTuple):
    """One term of one part, for one ``component``, or for all if that is None. Units are the user's."""

    part: str
    component: int | None
    smooth: Any
    coefficients: Floats
    covariance: Floats  # its diagonal
    edf: float
    sd: float
    ratio: float


def level_terms(model: Any, levels: FittedLevels, covariance: Floats) -> Iterator[LevelTerm]:
    """``covariance`` is that of theta."""
    effects, k, edfs = levels.effects, model.layout.k, levels.effects.edf
    for part, terms in model.sample.level_terms.items():
        unit = model.sample.coordinates.unit if part == "location" else 1.0
        for smooth in (term.smooth for term in terms):
            runs = [run for run in effects.runs if (run.part, run.label) == (part, smooth.label)]
            is_tied = k == 1 or f"{part}:{smooth.label}" in model.layout.shared
            for j in range(part == "gate", 1 if is_tied else k):
                own = [run for run in runs if run.loading[j] or part == "gate"]
                edf, at = float(np.mean([edfs[run.span].sum() for run in own])), own[0].variance
                is_zero = edf < NO_LEVEL_EDF * smooth.size
                spread = effects.variances[at] * sum(run.loading[j] ** 2 for run in own)
                yield LevelTerm(
                    part,
                    None if is_tied else j,
                    smooth,
                    unit * np.sum([run.loading[j] * effects.means[run.span] for run in own], axis=0),
                    unit**2 * _variances(effects, own, j, covariance),
                    0.0 if is_zero else edf,
                    0.0 if is_zero else unit * math.sqrt(spread),
                    float(levels.ratios[at]),
                )


def _variances(effects: LevelEffects, runs: list[Run], j: int, covariance: Floats) -> Floats:
    places = [np.arange(run.span.start, run.span.stop) for run in runs]
    if effects.follow is None:
        return np.full(runs[0].size, np.nan)
    follow = np.sum([run.loading[j] * effects.follow[run.span] for run in runs], axis=0)
    given = effects.spread(places, [run.loading[j] for run in runs])
    return given + np.einsum("ij,ij->i", follow @ covariance, follow)
