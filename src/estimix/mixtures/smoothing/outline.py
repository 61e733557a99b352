"""A small parametric model that stands in for a smooth one, so that the usual search can find its maxima.

Each curve keeps only its smoothest few columns, with no penalty.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from estimix._core.linalg.whitening import padded_columns
from estimix.aliases import Floats, Ints
from estimix.design.rank import independent_columns, triangular_factor
from estimix.mixtures.model.coordinates import Basis
from estimix.mixtures.model.layout import Layout, layout_of
from estimix.mixtures.model.parts import Part
from estimix.mixtures.model.rows import Sample

LEAST_REST = 0.01  # of the residuals' spread


class Outline(NamedTuple):
    """A row of its theta, times ``embedding``, is a row of the smooth model's."""

    sample: Sample
    layout: Layout
    embedding: Floats


def outline_of(
    sample: Sample, layout: Layout, ranks: Mapping[str, int], pooled: Floats | None = None
) -> Outline:
    """``ranks`` gives the columns that each spline of a part keeps. A tensor keeps twice as many.

    The rest of a ``pooled`` location, as its entries of theta, makes one column more.
    """
    names, columns, means = dict(layout.structure.columns), dict(sample.columns), dict(sample.means)
    bases, origin = dict(sample.coordinates.bases), sample.coordinates.origin
    embeddings = {name: np.eye(len(part.columns)) for name, part in layout.parts.items()}
    for name in sample.smooths:
        part, basis = layout.parts[name], bases[name]
        entries = _smoothest(part, sample, ranks.get(name, 0))
        if name == "location" and pooled is not None:
            entries = _with_rest(entries, pooled, layout.tied[part.span], embeddings[name])
        entries = entries[np.argsort(layout.tied[part.span][entries], kind="stable")]
        values = sample.times(name, embeddings[name][entries])
        roots = None if sample.row_weights is None else np.sqrt(sample.row_weights)
        kept = independent_columns(triangular_factor([values.T], roots), range(len(values)))
        entries, values = entries[kept], values[kept]
        factor = triangular_factor([values.T], roots) / np.sqrt(sample.total)
        embeddings[name] = solve_triangular(factor, embeddings[name][entries], trans="T")
        own = columns[name] = padded_columns(len(entries), sample.rows)
        own[:, : sample.rows] = solve_triangular(factor, values, trans="T")
        means[name] = np.average(own[:, : sample.rows], axis=1, weights=sample.row_weights)
        # The user's columns here are the dense ones and the whitened smooth ones.
        users, is_dense = part.order[entries], entries < part.n_dense
        inverse = np.eye(len(entries))
        inverse[np.ix_(is_dense, is_dense)] = basis.inverse[np.ix_(entries[is_dense], users[is_dense])]
        inverse = factor @ inverse
        names[name] = tuple(part.columns[at] for at in users)
        bases[name] = Basis(np.linalg.inv(inverse), inverse, basis.shift[users])
        origin = factor @ origin[entries] if name == "location" else origin
    small = layout_of(layout.structure._replace(columns=tuple(names.items()), curves=()))
    embedding = np.zeros((small.width, layout.width))
    for name, span in layout.span.items():
        embedding[small.span[name], span] = embeddings[name]
    coordinates = replace(sample.coordinates, bases=bases, origin=origin, expansions={})
    rows = replace(
        sample,
        coordinates=coordinates,
        columns=columns,
        means=means,
        smooths={},
        ridge=None,
        tilt=None,
        restriction=None,
    )
    return Outline(rows, small, embedding)


def _with_rest(entries: Ints, pooled: Floats, tied: np.ndarray, columns: Floats) -> Ints:
    """Rewrites a spare row of ``columns`` as what ``entries`` leave of ``pooled``; another if ``tied``."""
    is_left = ~np.isin(np.arange(len(pooled)), entries)
    for is_own in (is_left & ~tied, is_left & tied):
        if (size := np.linalg.norm(pooled[is_own])) > LEAST_REST:
            entries = np.append(entries, is_own.argmax())
            columns[entries[-1]] = pooled * is_own / size
    return entries


def _smoothest(part: Part, sample: Sample, rank: int) -> Ints:
    """Among the part's entries of theta: the dense ones, and the least rough of each spline's."""
    entries = [np.arange(part.n_dense)]
    roughness = sample.coordinates.expansions[part.name].roughness
    for curve, span, own in zip(part.curves, part.curve_spans, roughness, strict=True):
        count = 0 if curve.kind == "re" else rank * len(own)
        entries.append(part.within(span).start + np.argsort(own.sum(axis=0), kind="stable")[:count])
    return np.concatenate(entries)
