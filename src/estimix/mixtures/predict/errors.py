"""Standard errors of what a mixture predicts, by the delta method."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from estimix.aliases import Floats
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.predict.conditional import Conditional
from estimix.mixtures.predict.slopes import Slopes, cdf_slopes, mean_slopes

CELLS_PER_CHUNK = 65_536


@dataclass(frozen=True)
class RowErrors:
    """``covariance`` is that of theta, where variances keep their digits however collinear the covariates.

    ``columns(part, rows)`` gives the derivatives of a part's linear predictor in its entries of theta.
    """

    conditional: Conditional
    layout: Layout
    covariance: Floats
    columns: Callable[[str, slice], Floats]

    def of_mean(self) -> Floats:
        return self._errors(mean_slopes(self.conditional, self.layout))

    def of_location(self) -> Floats:
        """Of a single component's linear predictor."""
        return self._errors({"location": self.conditional.across(np.ones((1, 1)))})

    def of_cdf(self, y: Floats) -> Floats:
        """Of the probability at or below ``y``, which has a value for each row."""
        return self._errors(cdf_slopes(self.conditional, self.layout, y))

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
            free = gradient.reshape(layout.slots.size, -1)[used]
            np.einsum("an,an->n", covariance @ free, free, out=out[rows])
        return np.sqrt(np.maximum(out, 0, out=out), out=out)
