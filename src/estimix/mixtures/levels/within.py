"""Starts from the slopes within levels.

Where those differ from the slopes between levels, the likelihood can have a maximum near each: one with
small effects and a large scale, and one the other way about.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from estimix._core.linalg.by_level import add_columns
from estimix.aliases import Floats
from estimix.design.smooths.smooth import SmoothRows
from estimix.mixtures.levels.effects import LevelEffects, runs_of
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parameters import plain_theta
from estimix.mixtures.model.rows import Sample

NOTABLE_FALL = 0.1  # in the sum of squares within levels, from that at the least-squares slopes
LEAST_WITHIN = 1e-9  # of a column's sum of squares: with less, it is constant within levels


def within_starts(sample: Sample, layout: Layout) -> Iterator[tuple[Sample, Floats]]:
    """For the eliminated terms of one component: the rows with their first effects, and a theta."""
    runs = runs_of(sample.level_terms, layout)
    for run in (run for run in runs if run.part == "location"):
        if found := _within(sample, layout, run.term_in(sample.level_terms)):
            means, variances = np.zeros(runs[-1].span.stop), np.full(runs[-1].variance + 1, np.nan)
            means[run.span], variances[run.variance] = found[1], np.mean(found[1] ** 2)
            yield replace(sample, level_start=LevelEffects(runs, means, variances, None, 0.0)), found[0]


def within_thetas(sample: Sample, layout: Layout) -> Iterator[Floats]:
    """The same for the terms whose effects are in theta."""
    part, coordinates = layout.parts["location"], sample.coordinates
    terms = {term.smooth.label: term for term in sample.smooths.get("location", ())}
    for curve, span in zip(part.curves, part.curve_spans, strict=True):
        if curve.kind == "re" and (found := _within(sample, layout, terms[curve.term])):
            theta, effects = found
            theta[0, part.span] += (
                coordinates.bases["location"].inverse[:, part.within(span)] @ effects * coordinates.unit
            )
            yield theta


def _within(sample: Sample, layout: Layout, term: SmoothRows) -> tuple[Floats, Floats] | None:
    """A theta with the slopes within levels, and the levels' effects; None if those slopes gain little."""
    y, columns, codes, count = sample.y[: sample.rows], sample.dense("location"), term.first, term.smooth.size
    weights = np.ones(len(y)) if sample.row_weights is None else sample.row_weights
    add_columns(codes, weights, np.ascontiguousarray(columns), sums := np.zeros((count, len(columns))))
    sizes = np.bincount(codes, weights, count) + 1e-300
    means = np.bincount(codes, weighted := weights * y, count) / sizes
    # The columns are orthonormal, so their products within levels are what those between levels leave.
    values, vectors = np.linalg.eigh(sample.total * np.eye(len(columns)) - sums.T / sizes @ sums)
    varies, products = values > LEAST_WITHIN * sample.total, columns @ weighted - means @ sums
    slopes = vectors[:, varies] @ (products @ vectors[:, varies] / values[varies])
    squares, fall = weighted @ y - sizes @ means**2, slopes @ products
    if not NOTABLE_FALL * squares < fall < squares:
        return None
    theta = plain_theta(layout, sample)
    theta[0, layout.span["location"]][: len(slopes)] += slopes
    if not layout.family.discrete:
        theta[0, layout.span["scale"]] += math.log((squares - fall) / (weighted @ y)) * sample.means["scale"]
    return theta, means - sums @ slopes / sizes
