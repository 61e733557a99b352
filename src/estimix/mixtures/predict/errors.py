"""Standard errors of what a mixture predicts, by the delta method."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.mixtures.levels.effects import RowEffects
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.predict.conditional import Conditional
from estimix.mixtures.predict.slopes import Slopes, cdf_slopes, mean_slopes

CELLS_PER_CHUNK = 65_536
NO_VARIANCE = 1e-12  # an eigenvalue of a correlation matrix that is only rounding, as between tied entries


@dataclass(frozen=True)
class RowErrors:
    """``covariance`` is that of theta, where variances keep their digits however collinear the covariates.

    ``columns(part, rows)`` gives the derivatives of a part's linear predictor in its entries of theta.
    """

    conditional: Conditional
    layout: Layout
    covariance: Floats
    columns: Callable[[str, Any], Floats]
    levels: RowEffects | None = None

    def of_mean(self) -> Floats:
        return self._errors(mean_slopes(self.conditional, self.layout))[0]

    def of_location(self) -> Floats:
        """Of a single component's linear predictor."""
        return self._errors({"location": self.conditional.across(np.ones((1, 1)))})[0]

    def of_cdf(self, y: Floats) -> Floats:
        """Of the probability at or below ``y``, which has a value for each row."""
        return self.of_cdfs([y])[0]

    def of_cdfs(self, ys: Sequence[Floats]) -> Sequence[Floats]:
        return [self._errors(cdf_slopes(self.conditional, self.layout, y))[0] for y in ys]

    def _errors(self, *every: Slopes) -> Floats:
        """A row of errors for each quantity."""
        layout = self.layout
        used = np.flatnonzero(layout.slots.ravel() >= 0)
        covariance = self.covariance[np.ix_(used, used)]
        out = np.empty((len(every), len(self.conditional)))
        for rows, gradient_of in self._chunks():
            for slopes, variances in zip(every, out, strict=True):
                flat = gradient_of(slopes).reshape(layout.slots.size, -1)
                own = 0 if self.levels is None else self.levels.eliminate(slopes, rows, flat)
                free = flat[used]
                variances[rows] = np.einsum("an,an->n", covariance @ free, free) + own
        return np.sqrt(np.maximum(out, 0, out=out), out=out)

    def _chunks(self) -> Iterator[tuple[Any, Callable[[Slopes], Floats]]]:
        """Some rows, and what gives a quantity's gradient in theta there, k x width x rows."""
        count, size = len(self.conditional), max(CELLS_PER_CHUNK // self.layout.slots.size, 256)
        for start in range(0, count, size):
            rows = slice(start, start + size)
            yield rows, partial(self._gradient, rows, min(size, count - start))

    def _gradient(self, rows: slice | Ints, count: int, slopes: Slopes) -> Floats:
        gradient = np.zeros((self.layout.k, self.layout.width, count))
        for part, values in slopes.items():
            out = gradient[:, self.layout.span[part]]
            np.multiply(values[:, None, rows], self.columns(part, rows), out=out)
        return gradient


def covariance_axes(covariance: Floats) -> Floats:
    """Rows whose outer products add up to the covariance."""
    errors = np.sqrt(covariance.diagonal().clip(0))
    units = np.where(errors > 0, errors, 1)
    values, vectors = np.linalg.eigh(covariance / np.outer(units, units))
    kept = values > NO_VARIANCE
    return (vectors[:, kept] * np.sqrt(values[kept])).T * errors
