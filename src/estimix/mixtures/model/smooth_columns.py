"""The whitened columns of smooth terms, which are never stored.

They follow a part's dense columns in theta. Each is a combination of those and of a term's sparse raw basis.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from estimix._core.linalg.bands import SparseBasis
from estimix.aliases import Floats, Ints
from estimix.design.design import Block
from estimix.design.smooths.basis import SmoothTerm
from estimix.design.smooths.smooth import SmoothRows
from estimix.mixtures.levels.effects import LevelEffects
from estimix.mixtures.model.coordinates import Basis, Expansion
from estimix.mixtures.model.parts import CurveColumns

UNSEEN = 1e-10  # of the largest mean square: a function this small on the rows is not scaled up any further


class _Curve(NamedTuple):
    """``matrix`` gives the free coefficients from the whitened ones."""

    matrix: Floats
    inverse: Floats
    roughness: Floats


def curve_columns(terms: Sequence[SmoothRows | SmoothTerm]) -> tuple[CurveColumns, ...]:
    return tuple(
        CurveColumns(
            curve.label, smooth.label, smooth.kind, curve.free.stop - curve.free.start, curve.columns
        )
        for smooth in (term.smooth for term in terms)
        for curve in smooth.curves
    )


class SmoothMatrix:
    """New rows of a part with smooths, in the user's columns. It stands in for a large matrix.

    Its ``level_terms`` have no columns: their coefficients are the fit's ``effects``.
    """

    def __init__(
        self, dense: Floats, terms: Sequence[SmoothRows], part: str = "", effects: LevelEffects | None = None
    ) -> None:
        self.dense, self.terms, self.part, self.effects = dense, terms, part, effects

    @property
    def level_terms(self) -> list[SmoothRows]:
        apart = (
            () if self.effects is None else [run.label for run in self.effects.runs if run.part == self.part]
        )
        return [term for term in self.terms if term.smooth.label in apart]

    @property
    def in_theta(self) -> list[SmoothRows]:
        apart = [term.smooth for term in self.level_terms]
        return [term for term in self.terms if term.smooth not in apart]

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: slice | Ints) -> Floats:
        size = self.dense.shape[1] + sum(term.smooth.n_free for term in self.in_theta)
        return self.times(np.eye(size), rows).T

    def times(self, coefficients: Floats, rows: slice | Ints = slice(None)) -> Floats:
        """The predictor for each row of ``coefficients``."""
        start, splines, raw = self.dense.shape[1], [], []
        out = coefficients[:, :start] @ self.dense[rows].T
        for term in self.in_theta:
            free = coefficients[:, start : (start := start + term.smooth.n_free)]
            if term.smooth.transform is None:  # the rows may have few of very many levels
                out += free[:, term.first[rows]] * (1 if term.values is None else term.values[rows, 0])
            else:
                splines.append(term)
                raw.append(free @ term.smooth.transform.T)
        if raw:
            add_smooths(splines, np.hstack(raw), rows, out)
        return out


Matrix = Floats | SmoothMatrix


def some_rows(matrix: Matrix, rows: slice | Ints) -> Matrix:
    """Smooths stay sparse."""
    if isinstance(matrix, SmoothMatrix):
        return SmoothMatrix(
            matrix.dense[rows], [term.take(rows) for term in matrix.terms], matrix.part, matrix.effects
        )
    return matrix[rows]


def block_rows(block: Block, rows: slice | Ints) -> Matrix:
    dense = block.part(rows)
    return SmoothMatrix(dense, [term.take(rows) for term in block.smooths]) if block.smooths else dense


def predictor(coefficients: Floats, matrix: Matrix) -> Floats:
    """One product for all the draws and components."""
    flat = coefficients.reshape(-1, coefficients.shape[-1])
    flat = matrix.times(flat) if isinstance(matrix, SmoothMatrix) else flat @ matrix.T
    return flat.reshape(*coefficients.shape[:-1], len(matrix))


def level_terms_of(matrices: Mapping[str, Matrix]) -> dict[str, list[SmoothRows]]:
    return {part: own.level_terms for part, own in matrices.items() if isinstance(own, SmoothMatrix)}


def sparse_basis(rows: SmoothRows) -> SparseBasis:
    return SparseBasis(rows.first, rows.values, rows.smooth.pattern, rows.smooth.size)


def dense_basis(columns: Floats) -> SparseBasis:
    first = np.broadcast_to(np.int32(0), columns.shape[1])
    return SparseBasis(first, columns.T, np.arange(len(columns), dtype=np.int32), len(columns))


def take_smooths(
    smooths: Mapping[str, Sequence[SmoothRows]], rows: Ints
) -> dict[str, tuple[SmoothRows, ...]]:
    """Parts that share a term's arrays still do."""
    distinct = {id(term.first): term for terms in smooths.values() for term in terms}
    taken = {key: term.take(rows) for key, term in distinct.items()}
    return {
        part: tuple(taken[id(term.first)]._replace(smooth=term.smooth) for term in terms)
        for part, terms in smooths.items()
    }


def add_smooths(terms: Sequence[SmoothRows], raw: Floats, rows: slice | Ints, out: Floats) -> None:
    """Adds the terms' values on ``rows`` to ``out``, for each row of the coefficients of their raw bases."""
    start = 0
    for term in terms:
        own = np.ascontiguousarray(raw[:, start : start + term.smooth.size])
        sparse_basis(term.take(rows)).add_combinations(own, out)
        start += term.smooth.size


def whiten_smooths(
    terms: Sequence[SmoothRows],
    dense: Floats,
    basis: Basis,
    tied: np.ndarray,
    weights: Floats | None,
    total: float,
    unit: float,
) -> tuple[Basis, Expansion]:
    """Extends the ``basis`` of a part's ``dense`` whitened columns to its smooths, with diagonal penalties.

    A curve is made orthogonal to the dense columns. If it is a component's own, it leaves out those that are
    ``tied``, whose coefficients it would otherwise untie.
    """
    p, size = len(dense), len(tied)
    expansion = np.zeros((p + sum(term.smooth.size for term in terms), size))
    matrix, inverse = np.zeros((2, size, size))
    expansion[:p, :p], matrix[:p, :p], inverse[:p, :p] = np.eye(p), basis.matrix, basis.inverse
    raw, start, roughness = p, p, []
    for term in terms:
        smooth = term.smooth
        sparse, columns = sparse_basis(term), dense_basis(dense[:, : len(term.first)])
        squares, products = (each.products(sparse, weights) / total for each in (sparse, columns))
        for curve in smooth.curves:
            transform = np.eye(smooth.size) if smooth.transform is None else smooth.transform[:, curve.free]
            own = slice(start, start := start + transform.shape[1])
            gram, loadings = transform.T @ squares @ transform, products @ transform
            loadings[tied[:p] & ~tied[own.start]] = 0
            penalties = smooth.penalties[:, curve.free]
            penalties = penalties[penalties.any(axis=1)]
            found = _rotated(gram, loadings, penalties[0]) if smooth.kind == "s" else _scaled(gram, penalties)
            expansion[:p, own] = -loadings @ found.matrix
            expansion[raw : raw + smooth.size, own] = transform @ found.matrix
            matrix[:p, own], matrix[own, own] = basis.matrix @ expansion[:p, own], unit * found.matrix
            inverse[:p, own], inverse[own, own] = loadings / unit, found.inverse / unit
            roughness.append(found.roughness)
        raw += smooth.size
    shift = np.append(basis.shift, np.zeros(size - p))
    return Basis(matrix, inverse, shift), Expansion(expansion, tuple(roughness))


def _rotated(gram: Floats, loadings: Floats, penalty: Floats) -> _Curve:
    """Demmler and Reinsch's basis: orthogonal on the rows and under the penalty, with the smoothest first."""
    root = np.sqrt(penalty)
    squares, vectors = np.linalg.eigh((gram - loadings.T @ loadings) / np.outer(root, root))
    squares = np.maximum(squares[::-1], UNSEEN * (gram.diagonal() / penalty).max() or 1.0)
    vectors, sizes = vectors[:, ::-1], np.sqrt(squares)
    # Signs are otherwise left to rounding.
    vectors = vectors * np.sign(np.sin(1.0 + np.arange(len(root))) @ vectors)
    return _Curve(vectors / np.outer(root, sizes), (vectors * np.outer(root, sizes)).T, 1 / squares[None])


def _scaled(gram: Floats, penalties: Floats) -> _Curve:
    """No rotation keeps two penalties diagonal, and the levels of ``re`` are orthogonal as they are."""
    squares = np.maximum(gram.diagonal(), UNSEEN * gram.diagonal().max() or 1.0)
    return _Curve(np.diag(squares**-0.5), np.diag(squares**0.5), penalties / squares)
