"""A second opinion on a singular covariance that a few long groups may have made.

Their effects are all but known, and a hyperplane can pass through any q of them. So the likelihood has a
spike there whatever the truth, on which coefficients seem to be known closely. With those groups cut short it
has none, and still knows most of what there is to know about the groups.
"""

from typing import Any

import numpy as np
from scipy import linalg

from estimix.aliases import Floats
from estimix.mixtures.inference.covariance import rest_on_groups
from estimix.mixtures.model.random_effects import covariance_root, to_entries, to_spreads
from estimix.mixtures.search.objective import Surface

KEPT_ROWS = 8  # times those of the median group
NOTE = (
    "A few long groups can make the random effects' covariance singular by chance, and standard errors too "
    "small. Default intervals and p-values allow for this."
)


def may_be_spike(model: Any, theta: Floats) -> bool:
    """Many long groups do not fall on a hyperplane by chance, and `Region.spike` allows for just one."""
    layout, sample = model.layout, model.sample
    if not layout.effects:
        return False
    long = sample.is_long.sum()
    spreads = to_spreads(theta[0, layout.span["random"]], sample.coordinates.bases["random"])
    return bool(2 <= long <= 2 * len(layout.effects)) and not covariance_root(spreads).any(axis=0).all()


def shortened(fit: Any) -> tuple[Any, np.ndarray]:
    """The fit with its long groups cut short, and the parameters that it speaks for."""
    model, wide = fit.model, fit.solution.theta.copy()
    sample, layout, codes = model.sample, model.layout, model.groups
    sizes, usual = sample.group_rows, np.median(sample.group_rows)
    shares = np.where(sample.is_long, KEPT_ROWS * usual / sizes, 1)
    counts = np.ones(sample.rows) if model.freq_weights is None else model.freq_weights.copy()
    # Even steps through sorted rows span the effects' columns, whatever the order of the data.
    rows = np.flatnonzero(shares[codes] < 1)
    keys = sample.y[rows], *sample.matrix("random", rows).round(9), codes[rows]
    rows = rows[np.lexsort(keys)]
    counts[rows] = np.diff(np.cumsum(counts[rows] * shares[codes[rows]]).round(), prepend=0)
    columns = sample.dense("location")
    spanning = linalg.qr(columns, mode="r", pivoting=True)[1][: len(columns)]  # so that no rare level is lost
    counts[spanning] = np.maximum(counts[spanning], 1)
    kept = np.flatnonzero(counts)
    shorter = model.on_rows(kept, None if model.freq_weights is None else counts[kept], codes[kept])
    wide[:, layout.span["random"]] = to_entries(np.eye(len(layout.effects)))
    again = shorter.estimate(0, given=[wide, fit.solution.theta]).aligned(fit)
    return again, rest_on_groups(Surface(sample, layout, False), wide)
