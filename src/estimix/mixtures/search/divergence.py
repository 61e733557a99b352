"""Finds coefficients that have no finite estimate, as under separation.

A likelihood that rises to a limit as a predictor runs to infinity on some rows soon gains nothing more. Yet
Newton's step still moves the predictor on those rows by about 1, whereas at a maximum it moves none.
"""

import math
from typing import NamedTuple

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parts import Part
from estimix.mixtures.model.rows import Sample

STILL_MOVING = 0.05  # on the scale of a log or of log odds
MINOR_SHARE = 1e-3  # of the largest coefficient's move, which is only the others settling


class Divergence(NamedTuple):
    """The user's ``columns`` of one component's part that run away, and the ``rows`` that they move."""

    part: Part
    component: int
    columns: list[int]
    rows: Ints
    is_rising: bool


def find_divergence(step: Floats, layout: Layout, sample: Sample) -> Divergence | None:
    """``step`` is Newton's last, in theta's shape."""
    for name, part in layout.parts.items():
        is_logarithmic = (
            part.exponent or name in ("gate", "zero") or (name == "location" and layout.family.discrete)
        )
        if not (is_logarithmic and part.free):
            continue
        own = step[:, part.span]
        lengths = np.sqrt((own * own).sum(axis=1))
        j = int(lengths.argmax())
        # A whitened row is no longer than the root of the number of rows, so small steps need no pass.
        if not lengths[j] * math.sqrt(sample.total * sample.design_effect) > STILL_MOVING:
            continue
        moves = own[j] @ sample.matrix(name)
        if len(rows := np.flatnonzero(np.abs(moves) > STILL_MOVING)):
            basis = sample.coordinates.bases[name]
            shares = np.abs(basis.matrix @ own[j]) * np.hypot.reduce(basis.inverse, axis=0)
            columns = np.flatnonzero(shares > MINOR_SHARE * shares.max()).tolist()
            return Divergence(part, j, columns, rows, bool(moves[rows].mean() > 0))
    return None
