"""Standard errors of what a mixture predicts, by the delta method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from estimix.aliases import Floats
from estimix.mixtures.levels.effects import RowEffects
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.predict.conditional import Conditional
from estimix.mixtures.predict.observed import Observed
from estimix.mixtures.predict.slopes import Slopes, cdf_slopes, mean_slopes

CELLS_PER_CHUNK = 65_536
STEP = 1e-5  # in standard errors
NO_VARIANCE = 1e-12  # an eigenvalue of a correlation matrix that is only rounding, as between tied entries


@dataclass(frozen=True)
class RowErrors:
    """``covariance`` is that of theta, where variances keep their digits however collinear the covariates.

    ``columns(part, rows)`` gives the derivatives of a part's linear predictor in its entries of theta.
    """

    conditional: Conditional
    layout: Layout
    covariance: Floats
    columns: Callable[[str, slice], Floats]
    levels: RowEffects | None = None

    def of_mean(self) -> Floats:
        return self._errors(mean_slopes(self.conditional, self.layout))

    def of_location(self) -> Floats:
        """Of a single component's linear predictor."""
        return self._errors({"location": self.conditional.across(np.ones((1, 1)))})

    def of_cdf(self, y: Floats) -> Floats:
        """Of the probability at or below ``y``, which has a value for each row."""
        return self._errors(cdf_slopes(self.conditional, self.layout, y))

    def of_cdfs(self, ys: Sequence[Floats]) -> Sequence[Floats]:
        return [self.of_cdf(y) for y in ys]

    def _errors(self, slopes: Slopes) -> Floats:
        layout = self.layout
        used = np.flatnonzero(layout.slots.ravel() >= 0)
        covariance = self.covariance[np.ix_(used, used)]
        out = np.empty(len(self.conditional))
        size = max(CELLS_PER_CHUNK // layout.slots.size, 256)
        for start in range(0, len(out), size):
            rows = slice(start, start + size)
            gradient = np.empty((layout.k, layout.width, len(out[rows])))
            for part, values in slopes.items():
                np.multiply(
                    values[:, None, rows], self.columns(part, rows), out=gradient[:, layout.span[part]]
                )
            flat = gradient.reshape(layout.slots.size, -1)
            own = 0 if self.levels is None else self.levels.eliminate(slopes, rows, flat)
            free = flat[used]
            out[rows] = np.einsum("an,an->n", covariance @ free, free) + own
        return np.sqrt(np.maximum(out, 0, out=out), out=out)


@dataclass(frozen=True)
class DifferenceErrors:
    """The same errors where a row's distribution depends on other rows, or on random effects.

    ``under(theta)`` gives the latent distribution, which is differenced along each axis of the covariance.
    """

    conditional: Conditional
    layout: Layout
    covariance: Floats
    theta: Floats
    under: Callable[[Floats], Conditional]

    def of_mean(self) -> Floats:
        return self._errors(lambda own: own.mean())

    def of_location(self) -> Floats:
        return self._errors(lambda own: own.at.location[0])

    def of_cdf(self, y: Floats) -> Floats:
        return self.of_cdfs([y])[0]

    def of_cdfs(self, ys: Sequence[Floats]) -> Sequence[Floats]:
        """They share the distributions, which cost more than their cdfs."""
        return list(self._errors(lambda own: np.exp([own.log_tails(y)[0] for y in ys])))

    def _errors(self, function: Callable[[Conditional], Floats]) -> Floats:
        """By central differences. The error of forward ones would depend on the choice of axes."""
        squares = 0 * function(self.conditional)
        if not np.isfinite(self.covariance).all():
            return np.full(squares.shape, np.nan)
        for step in STEP * covariance_axes(self.covariance):
            squares += (function(self._moved(step)) - function(self._moved(-step))) ** 2
        return np.sqrt(squares) / (2 * STEP)

    def _moved(self, step: Floats) -> Conditional:
        theta, bounded = self.theta + step.reshape(self.theta.shape), self.layout.bounded
        theta[:, bounded] = np.maximum(theta[:, bounded], 0)
        moved = self.under(theta)
        if isinstance(self.conditional, Observed):
            return Observed.of(moved, self.conditional.bounds._asdict())
        return moved


def covariance_axes(covariance: Floats) -> Floats:
    """Rows whose outer products add up to the covariance."""
    errors = np.sqrt(covariance.diagonal().clip(0))
    units = np.where(errors > 0, errors, 1)
    values, vectors = np.linalg.eigh(covariance / np.outer(units, units))
    kept = values > NO_VARIANCE
    return (vectors[:, kept] * np.sqrt(values[kept])).T * errors
