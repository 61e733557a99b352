"""The normal equations of the later factors' effects, once the largest factor has been eliminated.

With N the weights of the first factor's levels, C its cross-table with the others, and A their own
cross-products, the matrix is the Schur complement S = A - C' N^-1 C. It is singular, and any solution serves.
"""

import math
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from estimix import memory
from estimix._core.linalg import envelope
from estimix._core.linalg.levels import add_to_cells
from estimix.aliases import Floats, Ints
from estimix.design.absorb.dummies import Dummies
from estimix.design.algebra import invert_upper
from estimix.design.conjugate_gradients import column_dots, conjugate_gradients

MAX_ITERATIONS = 20_000
MAX_ENTRIES = 50_000_000  # of S or of its factor; past this, only iteration is tried
DENSE_CELLS = 4  # for each row of the data; a table with no more is quicker to fill than to sort
DENSE_LEVELS = 200  # so few that S is factorised sooner than a sparse order is found
NEGLIGIBLE_PIVOT = 1e-11  # of a level's weight
RIDGE = 1e-14  # of a level's weight; it keeps rounding from sending a step far along the null space
# Rough costs, in nanoseconds, which decide only how soon iteration gives way to a factorisation.
CALL_COST, SPARSE_PRODUCT_COST, DENSE_PRODUCT_COST, DOT_COST = 50_000, 5, 0.05, 0.3
FORMED_ENTRY_COST, FACTOR_ENTRY_COST = 100, 20
SAMPLED_LEVELS = 200
FEWEST_ITERATIONS = 8  # that an unbalanced panel takes


def cross_table(rows: Ints, columns: Ints, weights: Floats | None, shape: tuple[int, int]) -> Any:
    """The summed weights in each cell, as an array or a sparse one. ``columns`` has a row for each factor."""
    if shape[0] * shape[1] <= DENSE_CELLS * columns.size:
        table = np.zeros(shape)
        for own in columns:
            add_to_cells(table, rows, own, weights)
        return table
    values = np.ones(columns.size) if weights is None else np.tile(weights, len(columns))
    return sparse.csr_array((values, (np.tile(rows, len(columns)), columns.ravel())), shape)


class Cholesky:
    """The factor of S, in an order that keeps its rows short. Its cost is known before it is worked out."""

    def __init__(self, matrix: Any, scales: Floats) -> None:
        self.matrix, self.scales = matrix, scales
        self.values: Floats | None = None
        if not sparse.issparse(matrix):
            self.cost, self.order = 0.0, np.arange(len(scales))
            self.ends = np.arange(len(scales) + 1).cumsum()
            return
        degrees = np.diff(matrix.indptr)
        # A level that meets most others, as a year does, would make every later row long. So it goes last.
        hubs = {int(np.sum(degrees > most)) for most in (10 * math.sqrt(len(scales)), 3 * np.median(degrees))}
        plans = [self._plan(np.argsort(-degrees, kind="stable"), count) for count in sorted(hubs)]
        self.cost, self.order, self.ends = min(plans, key=lambda plan: plan[0])

    def _plan(self, by_degree: Ints, n_hubs: int) -> tuple[float, Ints, Ints]:
        from scipy.sparse.csgraph import reverse_cuthill_mckee  # slow to import, and seldom needed

        order = by_degree[::-1].copy()
        if len(rest := np.sort(by_degree[n_hubs:])):
            inner = self.matrix[rest][:, rest] if n_hubs else self.matrix
            order[: len(rest)] = rest[reverse_cuthill_mckee(inner, symmetric_mode=True)]
        places = np.argsort(order)
        first = np.minimum.reduceat(places[self.matrix.indices], self.matrix.indptr[:-1])[order]
        widths = np.arange(1, len(order) + 1) - first
        ends = np.append(0, np.cumsum(widths))
        products = np.minimum(widths**2 / 2, ends[1:] - ends[first]).sum()
        cost = DOT_COST * products + FACTOR_ENTRY_COST * ends[-1] if ends[-1] <= MAX_ENTRIES else math.inf
        return cost, order, ends

    def _envelope(self) -> Floats:
        if not sparse.issparse(self.matrix):
            return self.matrix[np.tri(len(self.order), dtype=bool)]
        entries, places = self.matrix.tocoo(), np.argsort(self.order)
        rows, columns = places[entries.row], places[entries.col]
        is_lower = columns <= rows
        values = np.zeros(self.ends[-1])
        values[(self.ends[rows + 1] - 1 - rows + columns)[is_lower]] = entries.data[is_lower]
        return values

    def factorise(self) -> Floats:
        values = self._envelope()
        envelope.factorise(values, self.ends, self.scales[self.order], NEGLIGIBLE_PIVOT)
        self.values = values
        return values

    def solve(self, sides: Floats) -> Floats:
        assert self.values is not None
        ordered, solution = np.ascontiguousarray(sides[self.order].T), np.empty(sides.shape)
        envelope.substitute(self.values, self.ends, ordered)
        solution[self.order] = ordered.T
        return solution

    def inverse_root(self) -> Floats:
        """T such that T T' is a generalised inverse of S."""
        size = len(self.order)
        memory.require(4 * size**2, "The leverage of the absorbed effects", "Absorb fewer levels.")
        lower, widths = np.zeros((size, size)), np.diff(self.ends)
        lags = np.subtract.outer(np.arange(size), np.arange(size))
        lower[(lags >= 0) & (lags < widths[:, None])] = self.factorise()
        return invert_upper(lower.T)[np.argsort(self.order)]


class SchurSystem:
    """Solves S x = b by preconditioned conjugate gradients.

    The preconditioner starts as the diagonal, which suits factors that mix well. Once iteration has cost as
    much as a Cholesky factor would, that takes its place, so the time is within a few times the better's.
    """

    def __init__(self, dummies: Dummies, weights: Floats | None, totals: Floats) -> None:
        count = dummies.spans[0].stop
        first, later, size = dummies.codes[0], dummies.codes[1:] - count, dummies.n_levels - count
        self.totals, self.roots = totals[count:], np.sqrt(totals[:count])
        table = cross_table(first, later, weights, (count, size))
        if sparse.issparse(table):
            entries = np.diff(table.indptr)
            table.data /= np.repeat(self.roots, entries)
            squares = np.bincount(table.indices, table.data**2, size)
            self._step_cost, self._forming_cost = 2 * table.nnz, _sparse_forming_cost(table)
        else:
            table /= self.roots[:, None]
            squares = np.einsum("ij,ij->j", table, table)
            self._step_cost, self._forming_cost = table.size // 2, DENSE_PRODUCT_COST * table.size * size
        self.table = table  # N^-1/2 C
        self.gram: Any = (
            np.diag(self.totals) if size <= DENSE_LEVELS else sparse.diags_array(self.totals).tocsr()
        )
        for one, other in combinations(later, 2):
            self.gram = self.gram + _symmetric_table(one, other, weights, size)
        if sparse.issparse(self.gram):
            self._step_cost += self.gram.nnz
            self._forming_cost += FORMED_ENTRY_COST * self.gram.nnz
        diagonal = self.totals - squares
        self._diagonal = np.where(diagonal > NEGLIGIBLE_PIVOT * self.totals, diagonal, self.totals)[:, None]
        self._ridge = RIDGE * self.totals[:, None]
        self._cholesky: Cholesky | None = None
        self._spent = 0.0

    def cholesky(self) -> Cholesky:
        if self._cholesky is None:
            product = self.table.T @ self.table
            matrix = self.gram - (sparse.csr_array(product) if sparse.issparse(self.gram) else product)
            if sparse.issparse(matrix):  # the difference has dropped zeros, and a row must keep its diagonal
                matrix += sparse.diags_array(np.where(matrix.diagonal() == 0, RIDGE * self.totals, 0))
            self._cholesky = Cholesky(matrix, self.totals)
        return self._cholesky

    @property
    def is_factorised(self) -> bool:
        return self._cholesky is not None and self._cholesky.values is not None

    def errors(self, sides: Floats) -> Floats:
        """Roughly, the length of the part of each column that is still explained, given its sums by level."""
        return np.sqrt(np.abs(column_dots(sides, self._precondition(sides))))

    def solve(self, sides: Floats, targets: Floats) -> tuple[Floats, bool]:
        """A solution for each column, and whether its `errors` came down to ``targets``."""
        cost = (self._step_cost + 10 * len(sides)) * len(targets) + CALL_COST
        self._spend(FEWEST_ITERATIONS * cost)
        return conjugate_gradients(
            lambda vectors: self._times(vectors) + self._ridge * vectors,
            self._precondition,
            sides,
            self._precondition(sides),
            targets**2,
            MAX_ITERATIONS,
            must_restart=lambda: self._spend(cost),
        )

    def _spend(self, cost: float) -> bool:
        """Counts the cost of iterating, and says whether that has just changed the preconditioner."""
        self._spent += cost
        if self.is_factorised or self._spent < self._forming_cost:
            return False
        if self._spent < self._forming_cost + self.cholesky().cost:
            return False
        self.cholesky().factorise()
        return True

    def _precondition(self, sides: Floats) -> Floats:
        return self.cholesky().solve(sides) if self.is_factorised else sides / self._diagonal

    def _times(self, vectors: Floats) -> Floats:
        if self._cholesky is not None and self._cholesky.matrix.size < self._step_cost:
            return self._cholesky.matrix @ vectors
        return self.gram @ vectors - self.table.T @ (self.table @ vectors)


def _sparse_forming_cost(table: Any) -> float:
    """That of S and its order. A sample of its rows tells how many entries it will have."""
    sample = (table[:, :: table.shape[1] // SAMPLED_LEVELS + 1].T.tocsr()) @ table
    entries = sample.nnz * table.shape[1] / sample.shape[0]
    products = np.sum(np.diff(table.indptr).astype(np.float64) ** 2)
    return (
        SPARSE_PRODUCT_COST * products + FORMED_ENTRY_COST * entries if entries <= MAX_ENTRIES else math.inf
    )


def _symmetric_table(one: Ints, other: Ints, weights: Floats | None, size: int) -> Any:
    """The cross-products of two factors' dummies, in both triangles of a matrix of this size."""
    if size <= DENSE_LEVELS:
        half = cross_table(one, other[None], weights, (size, size))
        return half + half.T
    start, shape = other.min(), (int(one.max()) + 1, int(np.ptp(other)) + 1)
    table = sparse.coo_array(cross_table(one, other[None] - start, weights, shape))
    half = sparse.csr_array((table.data, (table.row, table.col + start)), (size, size))
    return half + half.T
