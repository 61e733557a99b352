"""Products with all of a part's whitened columns, none of which writes its smooths out."""

from itertools import combinations_with_replacement

import numpy as np

from estimix._core.linalg.bands import SparseBasis
from estimix.aliases import Floats
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.model.smooth_columns import dense_basis, sparse_basis


class PartBasis:
    """Below, X is ``sample.matrix(part).T``."""

    def __init__(self, sample: Sample, part: str) -> None:
        self.dense = sample.dense(part)
        start = p = len(self.dense)
        self.expansion = sample.coordinates.expansions[part].matrix if part in sample.smooths else np.eye(p)
        self.terms = [
            (sparse_basis(term), slice(start, start := start + term.smooth.size))
            for term in sample.smooths.get(part, ())
        ]
        self._dense = dense_basis(self.dense), slice(p)

    def _pairs(self) -> list[tuple[tuple[SparseBasis, slice], tuple[SparseBasis, slice]]]:
        """All but that of the dense columns with themselves, which BLAS does better."""
        return list(combinations_with_replacement([self._dense, *self.terms], 2))[1:]

    def sums(self, weights: Floats) -> Floats:
        """X' weights"""
        column = dense_basis(weights[None])
        sparse = (column.products(basis, None)[0] for basis, _ in self.terms)
        return np.concatenate([self.dense @ weights, *sparse]) @ self.expansion

    def gram(self, weights: Floats) -> Floats:
        """X' diag(weights) X"""
        raw, dense = np.empty((len(self.expansion),) * 2), self._dense[1]
        raw[dense, dense] = (self.dense * weights) @ self.dense.T
        for (one, rows), (other, columns) in self._pairs():
            raw[rows, columns] = one.products(other, weights)
            raw[columns, rows] = raw[rows, columns].T
        return self.expansion.T @ raw @ self.expansion

    def forms(self, matrix: Floats) -> Floats:
        """The diagonal of X matrix X'"""
        raw, dense = self.expansion @ matrix @ self.expansion.T, self._dense[1]
        out = np.einsum("in,in->n", raw[dense, dense] @ self.dense, self.dense)
        for (one, rows), (other, columns) in self._pairs():
            one.add_forms(other, (1 if one is other else 2) * raw[rows, columns], out)
        return out
