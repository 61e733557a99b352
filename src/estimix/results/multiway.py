"""The meat of clusters in several ways (Cameron, Gelbach and Miller 2011).

It is the sum of each way's meat, less those of their crossings in pairs, plus those in threes, and so on.
That need not be positive definite, and is only noise along a cluster's own dummy. One-way meats stand in.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from estimix.aliases import Floats
from estimix.results.clusters import UnitRows, cluster_meat
from estimix.results.leverage import (
    MATERIAL_SHARE,
    exact_fits,
    is_nearly_singular,
    orthonormaliser,
    unit_rows,
)

ROUNDING = 1e-10  # of the largest variance


class MultiwayMeat(NamedTuple):
    """``middle`` is ``formula`` made fit for use. ``is_suspect`` if a cluster may have leverage one."""

    middle: Floats
    formula: Floats
    single: list[Floats]
    is_suspect: bool

    def is_changed(self, middle: Floats, contrasts: Floats) -> np.ndarray:
        """The rows of ``contrasts`` whose variance under ``middle`` is not the formula's."""
        rows = unit_rows(contrasts)
        ours, formula = (np.sum(rows @ each * rows, axis=1) for each in (middle, self.formula))
        return np.abs(ours - formula) > MATERIAL_SHARE * ours


def multiway_meat(scores: UnitRows, tolerance: float) -> MultiwayMeat:
    """The scores' coordinates must be those in which the model's own covariance is a multiple of I.

    The repair is then free of the columns' units. ``tolerance`` is as in `is_nearly_singular`.
    """
    ways, values = scores.ways, scores.whole()
    assert ways is not None
    pooled = min(ways.sizes) if ways.pooled else None
    meats = {at: cluster_meat(values, codes, scores.counts, pooled) for at, codes in ways.crossings.items()}
    formula = np.sum([each if len(at) % 2 else -each for at, each in meats.items()], axis=0)
    single = [each for at, each in meats.items() if len(at) == 1]
    if not np.isfinite(formula).all():
        return MultiwayMeat(formula, formula, single, False)
    is_suspect = any(is_nearly_singular(each, 0.0, tolerance) for each in single)
    own = np.empty((len(formula), 0))
    if is_suspect:
        own = _own_directions(UnitRows.of(values, None, scores.counts, ways))
    if not own.size:
        return MultiwayMeat(_without_negatives(formula, single), formula, single, is_suspect)
    # The slopes beside such dummies lie in the other directions, and keep the formula's variances.
    others, middle = linalg.null_space(own.T), own @ (own.T @ sum(single) @ own) @ own.T
    if others.size:
        within = [others.T @ each @ others for each in (formula, *single)]
        middle += others @ _without_negatives(within[0], within[1:]) @ others.T
    return MultiwayMeat(middle, formula, single, True)


def _own_directions(scores: UnitRows) -> Floats:
    """An orthonormal basis of the directions in which only one cluster's rows have scores."""
    to_orthonormal, unscored = orthonormaliser(scores.gram())
    found = [fit.directions for way in scores.each_way() for fit in exact_fits(way, to_orthonormal)]
    return linalg.orth(np.hstack([unscored, *found]), 1e-6) if found else unscored


def _without_negatives(formula: Floats, single: list[Floats]) -> Floats:
    """A negative variance becomes the largest that one way gives. Zero would claim certainty."""
    values, vectors = np.linalg.eigh(formula)
    is_negative = values < ROUNDING * max(each.diagonal().max() for each in single)
    if not is_negative.any():
        return formula
    largest = np.max([np.sum(vectors * (each @ vectors), axis=0) for each in single], axis=0)
    return (vectors * np.where(is_negative, largest.clip(0), values)) @ vectors.T
