"""Tells a component that has shrunk onto tied responses from one that is truly tight.

The penalty outweighs what a few exactly fitted rows gain, but not if each stands for many equal ones.
"""

from typing import NamedTuple

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.rows import Sample

ROUNDING_SCALE = 0.29  # 1 / sqrt(12): rounding alone leaves errors of this many steps
LATTICE_SCALE = 0.01  # in steps; on coarse data, rows of different values line up exactly too
VALUES_FOR_EACH_COEFFICIENT = 2  # a scale that rests on more distinct values is no accident
REPEATS = 1.5  # rows for each value


class Ties(NamedTuple):
    """Each row's place among the distinct responses, and each of those's distance from its nearest."""

    places: Ints
    gaps: Floats


def find_ties(sample: Sample) -> Ties | None:
    if sample.family.discrete:  # a probability is bounded, so nothing is gained on ties
        return None
    response = sample.baseline() / sample.coordinates.unit + sample.y[: sample.rows]
    order = np.argsort(response)
    steps = np.diff(response[order])
    tolerance = 100 * sample.coordinates.resolution
    is_new, seen = steps > tolerance, order
    if sample.bounds is not None:  # rows beyond one limit are no ties, as their probability is bounded
        seen = order[np.isfinite(sample.bounds[:, order]).all(axis=0)]
    if (np.diff(response[seen]) > tolerance).all() and sample.total < REPEATS * sample.rows:
        return None
    places = np.zeros(sample.rows, np.intp)
    places[order[1:]] = is_new.cumsum()
    between = np.concatenate([[np.inf], steps[is_new], [np.inf]])
    return Ties(places, np.minimum(between[:-1], between[1:]))


def rests_on_ties(ties: Ties, sample: Sample, layout: Layout, row: Floats, shares: Floats) -> bool:
    """Whether a component's precision comes from a few repeated values, and is finer than their spacing.

    ``row`` is its row of theta, and ``shares`` are its memberships.
    """
    log_variances = row[layout.span["scale"]] @ sample.matrix("scale") + sample.coordinates.scale_offset
    precisions = shares * np.exp(-log_variances.clip(-200, 200))
    if (inside := sample.in_family) is not None:
        precisions = np.where(inside, precisions, 1e-100 * precisions)
    weighted = precisions if sample.weights is None else precisions * sample.weights[: sample.rows]
    by_value = np.bincount(ties.places, weighted)
    square = by_value.sum() ** 2
    # Kish's effective numbers, of values and of rows.
    values, rows = square / (by_value @ by_value), square / (weighted @ precisions) / sample.design_effect
    if rows <= REPEATS * values and sample.total <= REPEATS * len(by_value):
        return False
    at, finest = weighted.argmax(), ROUNDING_SCALE if rows > REPEATS * values else LATTICE_SCALE
    return bool(
        values < VALUES_FOR_EACH_COEFFICIENT * layout.own_coefficients
        and log_variances[at] < 2 * np.log(finest * ties.gaps[ties.places[at]])
    )
