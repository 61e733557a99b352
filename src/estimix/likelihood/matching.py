"""Numbers a mixture's components to agree with another fit, or with known values."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.likelihood.conditional import on_sample
from estimix.likelihood.layout import Layout
from estimix.likelihood.parameters import table_from_names, theta_from_names, user_table
from estimix.likelihood.sample import Sample

MOST_MATCHED_ROWS = 5_000


def matching_order(theta: Floats, layout: Layout, sample: Sample, reference: Mapping[str, float]) -> Ints:
    """For each of the reference's components, the one of theta's that shares the most rows with it.

    A reference without all its location coefficients assigns no rows, so its values are matched directly.
    """
    wanted = table_from_names(reference, layout)
    if np.isnan(wanted[:, layout.span["location"]]).any():
        own = user_table(theta, layout, sample)
        usable = np.isfinite(own).all(axis=0) & np.isfinite(wanted).any(axis=0)
        own, wanted = own[:, usable], wanted[:, usable]
        gaps = np.nan_to_num((wanted[:, None] - own) / (np.ptp(own, axis=0) + 1e-300), posinf=0, neginf=0)
        return best_assignment(-np.abs(gaps).sum(axis=2))
    if sample.rows > MOST_MATCHED_ROWS:
        rows = np.linspace(0, sample.rows - 1, MOST_MATCHED_ROWS).astype(np.intp)
        sample = sample.take(rows, None if sample.weights is None else sample.weights[rows])
    y, index = sample.response(), pd.RangeIndex(sample.rows)
    other = theta_from_names(reference, layout, sample)
    theirs, ours = (on_sample(point, layout, sample, index).membership(y) for point in (other, theta))
    if sample.weights is not None:
        ours *= sample.weights[: sample.rows]
    return best_assignment(np.nan_to_num(theirs @ ours.T))


def best_assignment(agreement: Floats) -> Ints:
    """The column for each row that makes the total agreement largest."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and a plain fit does not need it

    return linear_sum_assignment(agreement, maximize=True)[1]


def renumbering(order: Ints, layout: Layout) -> Floats:
    """The matrix that takes a flattened theta to the same model with component j taken from ``order[j]``."""
    size = layout.k * layout.width
    matrix = np.eye(size).reshape(layout.k, layout.width, size)[order]
    matrix[:, layout.span["gate"]] -= matrix[0, layout.span["gate"]].copy()
    return matrix.reshape(size, size)
