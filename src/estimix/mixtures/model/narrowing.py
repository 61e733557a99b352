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
from estimix.mixtures.model.layout import Layout, Structure, layout_of
from estimix.mixtures.model.parts import Part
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
    """None if every part's unpenalised columns are independent on these rows."""
    lacking = {name: R for name in sample.columns if (R := _singular_factor(sample, name)) is not None}
    if not lacking:
        return None
    if "random" in lacking:
        raise ValueError("The resample lacks a level that has a random effect, so its variance is unknown.")
    fold, is_kept, is_lost = np.eye(layout.width), np.ones(layout.width, bool), np.zeros(layout.width, bool)
    structure = layout.structure
    for name, R in lacking.items():
        part, matrix, space = layout.parts[name], sample.coordinates.bases[name].matrix, Dependence(R)
        space.remove(range(len(R) - 1, -1, -1))  # from the end, so that shared columns stay last
        dense, start = space.independent(), part.span.start
        shares, null = linalg.lstsq(R[:, dense], R)[0].T, np.eye(len(R))
        null[dense] -= shares.T
        is_lost[part.span] = lengths(matrix[:, : len(R)] @ null, axis=1) > INVOLVED * lengths(matrix, axis=1)
        fold[start : start + len(R), start + dense] = shares
        is_kept[start : start + len(R)] = np.isin(np.arange(len(R)), dense)
        own = np.flatnonzero(is_kept[part.span])
        sample, structure = _fewer_columns(sample, part, own, shares), _fewer_names(structure, part, own)
    lost = is_lost[layout.positions % layout.width]
    return Narrowed(sample, layout_of(structure), fold[:, is_kept], np.flatnonzero(is_kept), lost)


def _fewer_columns(sample: Sample, part: Part, own: Ints, shares: Floats) -> Sample:
    """With a part's ``own`` entries. Its dense columns are ``shares`` times those that are left."""
    name, coordinates, (size, left) = part.name, sample.coordinates, shares.shape
    columns = padded_columns(left, sample.rows)
    columns[:, : sample.rows] = sample.dense(name)[own[:left]]
    basis, users = coordinates.bases[name], np.sort(part.order[own])
    matrix, expansions = basis.matrix[np.ix_(users, own)], dict(coordinates.expansions)
    if name in expansions:
        whole = expansions[name].matrix[:, own]
        expansions[name] = replace(
            expansions[name], matrix=np.vstack([shares.T @ whole[:size], whole[size:]])
        )
    origin = coordinates.origin
    coordinates = replace(
        coordinates,
        bases={**coordinates.bases, name: Basis(matrix, linalg.inv(matrix), basis.shift[users])},
        origin=np.append(origin[:size] @ shares, origin[size:]) if name == "location" else origin,
        expansions=expansions,
    )
    means = {**sample.means, name: sample.means[name][own]}
    return replace(sample, columns={**sample.columns, name: columns}, means=means, coordinates=coordinates)


def _fewer_names(structure: Structure, part: Part, own: Ints) -> Structure:
    users = np.sort(part.order[own]).tolist()
    names = {**dict(structure.columns), part.name: tuple(part.columns[at] for at in users)}
    curves = dict(structure.curves)
    if part.curves:
        curves[part.name] = tuple(
            curve._replace(straight=tuple(users.index(at) for at in curve.straight if at in users))
            for curve in part.curves
        )
    return structure._replace(columns=tuple(names.items()), curves=tuple(curves.items()))


def _singular_factor(sample: Sample, part: str) -> Floats | None:
    """That of a part's dense columns on the rows that tell of it, unless they are independent there."""
    if sample.columns[part] is None:
        return None
    inside = None if part == "zero" else sample.in_family
    rows = sample.dense(part).T[slice(None) if inside is None else inside]
    squares = np.einsum("ij,ij->j", rows, rows)
    if squares.min() > INVOLVED * squares.max() and has_full_rank([rows]):
        return None
    # Whitened columns are of one size, so what is left of one that vanished is rounding.
    R = triangular_factor([rows]) * (squares > DEPENDENT**2 * squares.max())
    return R if Dependence(R).involved().any() or not R.any(axis=0).all() else None
