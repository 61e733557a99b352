"""The effects of many levels, which a fit keeps beside theta. They hold no rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from estimix.aliases import Floats, Ints
from estimix.design.smooths.smooth import SmoothRows
from estimix.mixtures.model.layout import Layout

LevelTerms = Mapping[str, Sequence[SmoothRows]]  # by part
NORMAL_FAMILIES = "normal", "log-normal"  # in which the log-likelihood is quadratic in the location
NO_LEVEL_EDF = 1e-6  # for each level: a variance this small is zero, and is treated as known


class Run(NamedTuple):
    """An effect for each level of one term. Component j's predictor gains ``loading[j]`` times it.

    A gate's runs are orthonormal contrasts among the components, and have one ``variance`` between them.
    """

    part: str
    label: str
    loading: tuple[float, ...]
    variance: int
    span: slice  # of all the effects

    @property
    def size(self) -> int:
        return self.span.stop - self.span.start

    def term_in(self, terms: LevelTerms) -> SmoothRows:
        return next(term for term in terms[self.part] if term.smooth.label == self.label)


def runs_of(terms: LevelTerms, layout: Layout) -> tuple[Run, ...]:
    """The longest come first, as they are eliminated."""
    runs: list[Run] = []
    every = [(part, term.smooth) for part, own in terms.items() for term in own]
    start = count = 0
    for part, smooth in sorted(every, key=lambda each: -each[1].size):
        if part == "gate":
            contrasts = linalg.helmert(layout.k)
            sets = [contrasts - contrasts[:, :1]]
        elif f"{part}:{smooth.label}" in layout.shared:
            sets = [np.ones((1, layout.k))]
        else:
            sets = list(np.eye(layout.k)[:, None])
        for loadings in sets:
            for loading in loadings.tolist():
                span = slice(start, start := start + smooth.size)
                runs.append(Run(part, smooth.label, tuple(loading), count, span))
            count += len(loadings) > 0
    return tuple(runs)


@dataclass(frozen=True)
class LevelEffects:
    """A normal approximation to the effects' posterior at one theta, in the units of theta's predictors.

    Attributes
    ----------
    variances : ndarray
        Those of the effects' population, one for each term and component.
    covariance : sparse matrix
        It has the entries of the effects that share a row.
    divergence : float
        Kullback and Leibler's, from the population, were the means zero.
    follow : matrix or None
        Minus the derivatives of the means in the flattened theta.
    theta : ndarray or None
        Where the means belong, flattened, if the likelihood factorises by level.
    order : int
        That of the quadrature round them, or 0 if the bound serves.
    """

    runs: tuple[Run, ...]
    means: Floats
    variances: Floats
    covariance: Any
    divergence: float
    follow: Floats | None = None
    theta: Floats | None = None
    order: int = 0

    @property
    def precisions(self) -> Floats:
        return precisions_of(self.runs, self.variances)

    @property
    def edf(self) -> Floats:
        """Each effect's degrees of freedom, given theta."""
        return 1 - self.precisions * self.covariance.diagonal()

    def shifts(self, part: str, terms: LevelTerms, rows: slice | Ints = slice(None)) -> Floats:
        """What they add to a part's predictor, components by rows."""
        return sum(  # type: ignore[return-value]
            np.outer(run.loading, run.term_in(terms).take(rows).times(self.means[run.span]))
            for run in self.runs
            if run.part == part
        )

    def for_user(self, unit: float) -> "LevelEffects":
        """Only the means are of use in the result, whose locations are in the response's ``unit``."""
        units = np.repeat(
            [unit if run.part == "location" else 1 for run in self.runs], [run.size for run in self.runs]
        )
        return replace(self, means=self.means * units)

    def redrawn(self, rng: np.random.Generator) -> "LevelEffects":
        """With new effects from the populations."""
        return replace(self, means=rng.standard_normal(len(self.means)) / np.sqrt(self.precisions))

    def drawn(self, rng: np.random.Generator) -> "LevelEffects":
        """With each effect drawn from its own posterior."""
        return replace(self, means=rng.normal(self.means, np.sqrt(self.covariance.diagonal())))

    def spread(self, places: Sequence[Ints], factors: Sequence[Floats | float]) -> Floats:
        """Given theta, the variances of sums in which the effects at ``places`` have these ``factors``."""
        total, variances = np.zeros(len(places[0])), self.covariance.diagonal()
        for at, (own, factor) in enumerate(zip(places, factors, strict=True)):
            total += factor**2 * variances[own]
            for other in range(at if len(own) else 0):
                total += 2 * factor * factors[other] * self.covariance[own, places[other]]
        return total

    def renumbered(self, order: Ints, back: Floats) -> "LevelEffects":
        """With component j taken from ``order[j]``. ``back`` takes the new theta to the old."""
        runs = []
        for run in self.runs:
            loading = np.array(run.loading)[order]
            runs.append(run._replace(loading=tuple((loading - loading[0] * (run.part == "gate")).tolist())))
        return replace(self, runs=tuple(runs), follow=None if self.follow is None else self.follow @ back)


class RowEffects(NamedTuple):
    """The effects on some rows. ``unit`` is that of the location."""

    effects: LevelEffects
    terms: LevelTerms
    unit: float

    def eliminate(self, slopes: Mapping[str, Floats], rows: slice, gradient: Floats) -> Floats:
        """A prediction's variance given theta, from its ``slopes`` in the predictors, components by rows.

        Its ``gradient`` in theta is changed in place, to let the effects follow.
        """
        places, factors, follow = [], [], self.effects.follow
        for run in self.effects.runs:
            term = run.term_in(self.terms).take(rows)
            factor = np.array(run.loading) @ slopes[run.part][:, rows] if run.part in slopes else 0
            factor = factor * (self.unit if run.part == "location" else 1) * term.times(np.ones(run.size))
            places.append(run.span.start + term.first)
            factors.append(factor)
            gradient -= np.nan if follow is None else factor * follow[places[-1]].T
        return self.effects.spread(places, factors)


def precisions_of(runs: Sequence[Run], variances: Floats) -> Floats:
    return np.repeat([1 / variances[run.variance] for run in runs], [run.size for run in runs])
