"""The effects of ``re`` terms that are in theta, for bootstraps in which the levels are a sample too."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.design.smooths.smooth import SmoothRows
from estimix.inputs.weights import resampled_clusters
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.rows import Sample


def few_level_terms(sample: Sample) -> list[SmoothRows]:
    return [term for terms in sample.smooths.values() for term in terms if term.smooth.kind == "re"]


def drawn_effects(ridge: Floats, layout: Layout, rng: np.random.Generator) -> Floats:
    """In theta's shape, with effects from the populations whose precisions are ``ridge``."""
    drawn = np.zeros_like(ridge)
    for name, span in _spans(layout):
        own = rng.standard_normal(ridge[:, span].shape) / np.sqrt(ridge[:, span])
        if name == "gate":
            own = own - own[0]
        elif layout.tied[span.start]:  # the components split its precision
            own = own[0] / np.sqrt(layout.k)
        drawn[:, span] = own
    return drawn


def with_effects(theta: Floats, other: Floats, layout: Layout, sample: Sample) -> Floats:
    """With the effects of ``other``. The user's other coefficients stay, so the whitened ones move."""
    moved = theta.copy()
    for name, span in _spans(layout):
        whole, basis = layout.span[name], sample.coordinates.bases[name]
        own = slice(span.start - whole.start, span.stop - whole.start)
        moved[:, whole] += (other - theta)[:, span] @ (basis.inverse[:, own] @ basis.matrix[own, own]).T
    return moved


def with_copies_apart(resample: Sample, rows: Ints, units: Ints) -> Sample:
    """A resample of whole ``units``, which are the terms' levels, with a level for each copy of one."""
    codes = resampled_clusters(units, rows).astype(np.int32)
    smooths = {
        part: tuple(term._replace(first=codes) if term.smooth.kind == "re" else term for term in terms)
        for part, terms in resample.smooths.items()
    }
    return replace(resample, smooths=smooths)


def _spans(layout: Layout) -> Iterator[tuple[str, slice]]:
    for name, part in layout.parts.items():
        for curve, span in zip(part.curves, part.curve_spans, strict=True):
            if curve.kind == "re":
                yield name, span
