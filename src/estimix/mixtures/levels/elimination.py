"""Solves the equations of the levels' effects, and finds the entries of their inverse that rows need.

The effects come in runs, one for each factor and predictor, and a run's own block is diagonal. The runs are
eliminated in turn, the longest first. Nested factors, and one factor in several parts, leave each Schur
complement as sparse as the matrix was. Crossed ones fill it in.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpotrf, dpotri, dpotrs

from estimix import memory
from estimix._core.linalg.by_level import sampled_product
from estimix.aliases import Floats
from estimix.design.conjugate_gradients import column_dots, conjugate_gradients

MAX_CROSSED_LEVELS = 2_000  # a larger complement is not inverted: its effects are taken to be uncorrelated
MOST_ITERATIONS, RESIDUAL_SHARE = 1_000, 1e-9  # of conjugate gradients


class _Dense:
    """A complement that has filled in."""

    is_exact = True

    def __init__(self, matrix: Floats, floors: Floats) -> None:
        self.lower, failed = dpotrf(matrix, lower=True)
        if failed:
            sizes = np.sqrt(np.outer(floors, floors))
            values, vectors = np.linalg.eigh(matrix / sizes)
            self.lower = np.linalg.cholesky(
                (vectors * np.abs(values).clip(max(1, 1e-10 * np.abs(values).max()))) @ vectors.T * sizes
            )
        self.log_determinant = 2 * float(np.log(self.lower.diagonal()).sum())

    def substitute(self, sides: Floats) -> Floats:
        return dpotrs(self.lower, sides, lower=True)[0]

    def covariance(self) -> Floats:
        lower = dpotri(self.lower, lower=True)[0]
        return np.ascontiguousarray(lower + np.tril(lower, -1).T)


class Elimination:
    """Of a symmetric sparse ``matrix`` with runs of these ``sizes``.

    A pivot loses its sign, and is at least its entry of ``floors``, so the inverse is positive definite.
    """

    def __init__(self, matrix: Any, sizes: Sequence[int], floors: Floats) -> None:
        size = self.size = sizes[0]
        self.matrix, self.pivots = matrix, np.maximum(np.abs(matrix.diagonal()[:size]), floors[:size])
        self.log_determinant, self.is_exact = float(np.log(self.pivots).sum()), True
        self.rest: Elimination | _Dense | None = None
        if len(sizes) == 1:
            return
        cross = matrix[:size, size:]
        partners = np.diff(cross.indptr)
        entries = min(float(partners @ partners.astype(float)), cross.shape[1] ** 2)
        memory.require(round(6 * entries), "Crossing these re() terms", "Leave out one of them.")
        self.ratios = sparse.csr_array(
            (cross.data / np.repeat(self.pivots, partners), cross.indices, cross.indptr), cross.shape
        )
        complement = matrix[size:, size:] - cross.T.tocsr() @ self.ratios
        is_diagonal = _is_diagonal(complement, sizes[1])
        if not is_diagonal and cross.shape[1] <= MAX_CROSSED_LEVELS:
            self.rest = _Dense(complement.toarray(), floors[size:])
        else:
            self.rest = Elimination(complement, sizes[1:], floors[size:])
            self.rest.is_exact &= is_diagonal
        self.log_determinant += self.rest.log_determinant
        self.is_exact = self.rest.is_exact

    def substitute(self, sides: Floats) -> Floats:
        """The solution for each column, with any complement that is too large taken as diagonal."""
        own = sides[: self.size] / self.pivots[:, None]
        if self.rest is None:
            return own
        later = self.rest.substitute(sides[self.size :] - self.ratios.T @ sides[: self.size])
        return np.concatenate([own - self.ratios @ later, later])

    def solve(self, sides: Floats) -> Floats:
        """The solution for each column. `substitute` preconditions conjugate gradients, if it is inexact."""
        step = self.substitute(sides)
        if self.is_exact:
            return step
        targets = RESIDUAL_SHARE**2 * column_dots(sides, step)
        solution, _ = conjugate_gradients(
            self.matrix.dot, self.substitute, sides, step, targets, MOST_ITERATIONS
        )
        # Where the matrix curves downward from the start, the preconditioner's step still leads uphill.
        return np.where(solution.any(axis=0), solution, step)

    def covariance(self) -> Any:
        """The inverse, wherever the matrix or a complement has an entry (Takahashi's recursion)."""
        if self.rest is None:
            return diagonal_matrix(1 / self.pivots)
        later, ratios = self.rest.covariance(), self.ratios
        if isinstance(later, np.ndarray):
            places = ratios.indptr.astype(np.intp), ratios.indices.astype(np.intp)
            values = sampled_product(*places, ratios.data, later)
            cross = sparse.csr_array((values, ratios.indices, ratios.indptr), ratios.shape)
        else:
            cross = (ratios @ later).multiply(ratios != 0).tocsr()
        own = diagonal_matrix(1 / self.pivots + cross.multiply(ratios).sum(axis=1))
        whole = sparse.block_array([[own, -cross], [-cross.T.tocsr(), sparse.csr_array(later)]], format="csr")
        whole.sort_indices()
        return whole


def diagonal_matrix(values: Floats) -> Any:
    places = np.arange(len(values) + 1, dtype=np.int32)
    return sparse.csr_array((values, places[:-1], places), (len(values),) * 2)


def _is_diagonal(matrix: Any, size: int) -> bool:
    """Whether the leading block is."""
    rows = np.repeat(np.arange(size), np.diff(matrix.indptr[: size + 1]))
    columns = matrix.indices[: len(rows)]
    return bool(((columns == rows) | (columns >= size)).all())
