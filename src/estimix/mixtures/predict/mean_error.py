"""The standard error of a mixture's conditional mean, by the delta method."""

from collections.abc import Callable

import numpy as np

from estimix.aliases import Floats
from estimix.families.skewtnorm import moments
from estimix.mixtures.model.layout import SKEW, TAIL, Layout
from estimix.mixtures.predict.conditional import Conditional

CELLS_PER_CHUNK = 65_536
STEP = 1e-5


def mean_errors(
    conditional: Conditional, layout: Layout, covariance: Floats, columns: Callable[[str, slice], Floats]
) -> Floats:
    """``covariance`` is that of theta, where variances keep their digits however collinear the covariates.

    ``columns(part, rows)`` gives the derivatives of a part's linear predictor in its entries of theta.
    """
    offsets = conditional.standard_means()[:, None]
    by_skew, by_tail = _offset_slopes(conditional.df, conditional.skew)
    used = np.flatnonzero(layout.slots.ravel() >= 0)
    covariance = covariance[np.ix_(used, used)]
    out = np.empty(len(conditional.index))
    size = max(CELLS_PER_CHUNK // layout.slots.size, 256)
    for start in range(0, len(out), size):
        rows = slice(start, start + size)
        shares, sigma = conditional.proportions[:, rows], conditional.sigma[:, rows]
        means, spreads = conditional.location[:, rows] + offsets * sigma, shares * sigma
        slopes = {
            "location": shares,
            "scale": offsets / 2 * spreads,
            "gate": shares * (means - (shares * means).sum(axis=0)),
        }
        gradient = np.empty((layout.k, layout.width, shares.shape[1]))
        for part, span in layout.span.items():
            np.multiply(slopes[part][:, None], columns(part, rows), out=gradient[:, span])
        gradient[:, SKEW], gradient[:, TAIL] = by_skew * spreads, by_tail * spreads
        free = gradient.reshape(layout.slots.size, -1)[used]
        np.einsum("an,an->n", covariance @ free, free, out=out[rows])
    return np.sqrt(np.maximum(out, 0, out=out), out=out)


def _offset_slopes(df: Floats, skew: Floats) -> tuple[Floats, Floats]:
    """Derivatives of each standardised mean in skew and in 1 / df, as columns."""
    tail, skew_step = 1 / df, STEP * (1 + np.abs(skew))
    lighter, heavier = np.maximum(tail - STEP * (1 - tail), 1e-300), tail + STEP * (1 - tail)
    left, right, light, heavy = moments.mean(
        [df, df, 1 / lighter, 1 / heavier], [skew - skew_step, skew + skew_step, skew, skew]
    )
    return ((right - left) / (2 * skew_step))[:, None], ((heavy - light) / (heavier - lighter))[:, None]
