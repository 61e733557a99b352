"""The smaller model that a resample can identify, when it lacks a level of a factor."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from estimix._core.linalg.whitening import padded_columns
from estimix.aliases import Floats, Ints
from estimix.design.algebra import lengths
from estimix.design.rank import triangular_factor
from estimix.design.redundancy import DEPENDENT, INVOLVED, Dependence, has_full_rank
from estimix.mixtures.model.coordinates import Basis
from estimix.mixtures.model.layout import Layout, layout_of
from estimix.mixtures.model.rows import Sample


class Narrowed(NamedTuple):
    """A model without some whitened columns.

    Its theta is the whole model's times ``fold``, and goes back into the columns ``kept``. ``unidentified``
    marks the reported parameters that the rows cannot tell.
    """

    sample: Sample
    layout: Layout
    fold: Floats
    kept: Ints
    unidentified: np.ndarray

    def widened(self, theta: Floats) -> Floats:
        whole = np.zeros((len(theta), len(self.fold)))
        whole[:, self.kept] = theta
        return whole


def narrowed(sample: Sample, layout: Layout) -> Narrowed | None:
    """None if every part's columns are independent on these rows."""
    lacking = {}
    for name, values in sample.columns.items():
        inside = None if name == "zero" else sample.in_family
        if values is not None:
            rows = values[:, : sample.rows].T[slice(None) if inside is None else inside]
            sizes = np.einsum("ij,ij->j", rows, rows)
            if sizes.min() < INVOLVED * sizes.max() or not has_full_rank([rows]):
                lacking[name] = _cleaned(triangular_factor([rows]))
    if not lacking:
        return None
    fold, is_kept, is_lost = np.eye(layout.width), *np.full((2, layout.width), [[True], [False]])
    columns, means, names = dict(sample.columns), dict(sample.means), dict(layout.structure.columns)
    bases, origin = dict(sample.coordinates.bases), sample.coordinates.origin
    for name, R in lacking.items():
        part, basis, space = layout.parts[name], bases[name], Dependence(R)
        if len(R) < len(part.columns):
            raise ValueError(f"The resample lacks a level that the {name} model needs beside its smooths.")
        space.remove(range(len(R) - 1, -1, -1))  # from the end, so that shared columns stay last
        own = space.independent()
        shares = np.linalg.lstsq(R[:, own], R, rcond=None)[0].T
        null = np.eye(len(R))
        null[own] -= shares.T
        is_lost[part.span] = lengths(basis.matrix @ null, axis=1) > INVOLVED * lengths(basis.matrix, axis=1)
        fold[part.span, part.span.start + own] = shares
        is_kept[part.span] = np.isin(np.arange(len(R)), own)
        columns[name], means[name] = padded_columns(len(own), sample.rows), means[name][own]
        columns[name][:, : sample.rows] = sample.matrix(name)[own]  # type: ignore[index]
        users = np.sort(part.order[own])
        names[name] = tuple(part.columns[at] for at in users)
        matrix = basis.matrix[np.ix_(users, own)]
        bases[name] = Basis(matrix, linalg.inv(matrix), basis.shift[users])
        origin = origin @ shares if name == "location" else origin
    coordinates = replace(sample.coordinates, bases=bases, origin=origin)
    return Narrowed(
        replace(sample, columns=columns, means=means, coordinates=coordinates),
        layout_of(layout.structure._replace(columns=tuple(names.items()))),
        fold[:, is_kept],
        np.flatnonzero(is_kept),
        is_lost[layout.positions % layout.width],
    )


def _cleaned(R: Floats) -> Floats:
    """Whitened columns are of one size, so what is left of one that vanished is rounding."""
    sizes = lengths(R)
    return R * (sizes > DEPENDENT * sizes.max())
