"""Which effects share a row: the entries of their information matrix."""

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from estimix.aliases import Floats, Ints
from estimix.mixtures.levels.effects import Run


class Pair(NamedTuple):
    """Two runs, or one twice. Row i adds to entry ``cells[i]`` of their ``span`` of the pattern's."""

    first: int
    second: int
    cells: Ints
    span: slice


class Pattern:
    """The entries on and above the diagonal, which comes first. ``codes`` are each run's levels, by row."""

    def __init__(self, runs: Sequence[Run], codes: Sequence[np.ndarray]) -> None:
        self.size, self.pairs = runs[-1].span.stop, []
        self.codes = [own.astype(np.intp) for own in codes]
        rows, columns, start = [], [], 0
        pairs = combinations_with_replacement(range(len(runs)), 2)
        for a, b in sorted(pairs, key=lambda pair: pair[0] != pair[1]):
            cells, *levels = _cells(self.codes[a], self.codes[b], runs[a].size, runs[b].size)
            self.pairs.append(Pair(a, b, cells, slice(start, start := start + len(levels[0]))))
            rows.append(levels[0] + runs[a].span.start)
            columns.append(levels[1] + runs[b].span.start)
        self.rows, self.columns = np.concatenate(rows), np.concatenate(columns)
        entries = np.append(np.arange(start), np.arange(self.size, start))
        places = (
            np.append(self.rows, self.columns[self.size :]),
            np.append(self.columns, self.rows[self.size :]),
        )
        self._numbers = sparse.csr_array((entries, places), (self.size, self.size))

    def summed(self, by_row: Callable[[int, int], Floats]) -> Floats:
        """The entries, given what each row adds for a pair of runs."""
        return np.concatenate(
            [np.bincount(cells, by_row(a, b), span.stop - span.start) for a, b, cells, span in self.pairs]
        )

    def matrix(self, entries: Floats, diagonal: Floats) -> Any:
        """The symmetric matrix, with ``diagonal`` added."""
        entries, numbers = entries.copy(), self._numbers
        entries[: self.size] += diagonal
        return sparse.csr_array((entries[numbers.data], numbers.indices, numbers.indptr), numbers.shape)

    def entries(self, matrix: Any) -> Floats:
        if len(self.rows) == self.size:
            return matrix.diagonal()
        return np.append(matrix.diagonal(), matrix[self.rows[self.size :], self.columns[self.size :]])


def _cells(first: Ints, second: Ints, first_size: int, second_size: int) -> tuple[Ints, Ints, Ints]:
    """Each row's cell in the table of two factors, and each cell's two levels."""
    outer = np.arange(first_size) % second_size
    outer[first] = second
    if (outer[first] == second).all():
        return first, np.arange(first_size), outer
    distinct, cells = np.unique(first * second_size + second, return_inverse=True)
    return cells, *np.divmod(distinct, second_size)
