"""Finds coefficients that have no finite estimate, as under separation, or when a whole level is censored.

A likelihood that rises to a limit as a predictor runs to infinity on some rows soon gains nothing more. Yet
Newton's step still moves the predictor on those rows by about 1, whereas at a maximum it moves none. If the
climb went on until the Hessian was singular, the sign is a long way travelled in a direction that is level.
"""

import math
from typing import NamedTuple

import numpy as np

from estimix._core.fit.climb import Ascent, Outcome
from estimix.aliases import Floats, Ints
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parameters import plain_theta
from estimix.mixtures.model.parts import Part
from estimix.mixtures.model.rows import Sample

# On the scale of a log or of log odds.
STILL_MOVING, LONG_WAY = 0.05, 8.0
LOGS_A_SIGMA = 3  # about how fast the log of a normal tail falls, on its way to nothing
LEVEL_CURVATURE = 1e-6  # a standard error of 1,000
MINOR_SHARE = 1e-3  # of the largest coefficient's move, which is only the others settling


class Divergence(NamedTuple):
    """The user's ``columns`` of one component's part that run away, and the ``rows`` that they move."""

    part: Part
    component: int
    columns: list[int]
    rows: Ints
    is_rising: bool
    is_censored: bool
    is_truncated: bool


def find_divergence(ascent: Ascent, layout: Layout, sample: Sample) -> Divergence | None:
    """``ascent`` is an exact climb's end."""
    parts = [
        part
        for name, part in layout.parts.items()
        if part.free
        and (
            part.exponent
            or name == "zero"
            or (name == "gate" and part.varies)
            or (name == "location" and (layout.family.discrete or sample.bounds is not None))
        )
    ]
    if not parts or ascent.outcome in (Outcome.COLLAPSED, Outcome.NOT_FINITE):
        return None
    if ascent.outcome == Outcome.CONVERGED:
        return _moved_by(ascent.step, STILL_MOVING, parts, ascent, layout, sample)
    if not np.isfinite(ascent.information).all():
        return None
    curvatures, directions = np.linalg.eigh(ascent.information)
    level = directions[:, np.abs(curvatures) < LEVEL_CURVATURE + 1e-13 * curvatures[-1]]
    travelled = (
        (ascent.theta - plain_theta(layout, sample)).ravel() @ layout.spread / layout.spread.sum(axis=0)
    )
    return _moved_by(level @ (travelled @ level), LONG_WAY, parts, ascent, layout, sample)


def _moved_by(
    free: Floats, far: float, parts: list[Part], ascent: Ascent, layout: Layout, sample: Sample
) -> Divergence | None:
    """The first part in which this change to the free parameters moves some row's predictor so far."""
    step = (layout.spread @ free).reshape(layout.k, layout.width)
    if sample.bounds is not None:
        rates = LOGS_A_SIGMA * np.sqrt(ascent.precisions / ascent.counts)
        step[:, layout.span["location"]] *= np.maximum(rates, layout.family.discrete)[:, None]
    for part in parts:
        name = part.name
        own = step[:, part.span]
        lengths = np.sqrt((own * own).sum(axis=1))
        j = int(lengths.argmax())
        # A whitened row is no longer than the root of the number of rows, so small steps need no pass.
        if not lengths[j] * math.sqrt(sample.total * sample.design_effect) > far:
            continue
        moves = sample.times(name, own[j])
        if len(rows := np.flatnonzero(np.abs(moves) > far)):
            basis = sample.coordinates.bases[name]
            shares = np.abs(basis.matrix @ own[j]) * np.hypot.reduce(basis.inverse, axis=0)
            columns = np.flatnonzero(shares > MINOR_SHARE * shares.max()).tolist()
            is_censored = sample.is_exact is not None and not sample.is_exact[rows].any()
            is_rising = bool(moves[rows].mean() > 0)
            return Divergence(part, j, columns, rows, is_rising, is_censored, sample.limits is not None)
    return None
