"""The standard error of a mixture's conditional mean, by the delta method."""

from collections.abc import Callable

import numpy as np

from estimix.aliases import Floats
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.predict.conditional import Conditional
from estimix.mixtures.predict.slopes import mean_slopes

CELLS_PER_CHUNK = 65_536


def mean_errors(
    conditional: Conditional, layout: Layout, covariance: Floats, columns: Callable[[str, slice], Floats]
) -> Floats:
    """``covariance`` is that of theta, where variances keep their digits however collinear the covariates.

    ``columns(part, rows)`` gives the derivatives of a part's linear predictor in its entries of theta.
    """
    slopes = mean_slopes(conditional, layout)
    used = np.flatnonzero(layout.slots.ravel() >= 0)
    covariance = covariance[np.ix_(used, used)]
    out = np.empty(len(conditional))
    size = max(CELLS_PER_CHUNK // layout.slots.size, 256)
    for start in range(0, len(out), size):
        rows = slice(start, start + size)
        gradient = np.empty((layout.k, layout.width, len(out[rows])))
        for part, values in slopes.items():
            np.multiply(values[:, None, rows], columns(part, rows), out=gradient[:, layout.span[part]])
        free = gradient.reshape(layout.slots.size, -1)[used]
        np.einsum("an,an->n", covariance @ free, free, out=out[rows])
    return np.sqrt(np.maximum(out, 0, out=out), out=out)
