"""The independent units of a robust covariance: clusters, or else single observations."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from estimix._core.linalg.levels import add_by_level
from estimix.aliases import Floats, Ints
from estimix.design.ways import Ways

Chunks = Iterator[tuple[slice, Floats]]


def count_clusters(cluster: Ints, freq_weights: Floats | None = None) -> int:
    """The number of clusters that hold a row. One alone is an error."""
    groups = int(np.count_nonzero(np.bincount(cluster, freq_weights)))
    if groups < 2:
        raise ValueError("cluster has only one value, and cluster-robust errors need at least two clusters.")
    return groups


def cluster_sums(scores: Floats, cluster: Ints, freq_weights: Floats | None = None) -> Floats:
    """The rows of ``scores`` added up within each cluster."""
    sums = np.zeros((cluster.max() + 1, scores.shape[1]))
    add_by_level(sums, scores, cluster, freq_weights)
    return sums


def cluster_meat(
    scores: Floats, cluster: Ints, freq_weights: Floats | None, count: int | None = None
) -> Floats:
    """The products of the clusters' summed scores, times G / (G - 1) for their number, or for ``count``."""
    groups = count_clusters(cluster, freq_weights)
    is_summed = groups == len(scores) and freq_weights is None
    sums = scores if is_summed else cluster_sums(scores, cluster, freq_weights)
    return sums.T @ sums * ((count or groups) / ((count or groups) - 1))


class UnitRows(NamedTuple):
    """A matrix with a row for each row of the data, made a chunk at a time, and the rows' units.

    A row describes one observation, and stands for ``counts`` of them. If there are several ``ways``,
    ``cluster`` is one of them.
    """

    chunks: Callable[[], Chunks]
    cluster: Ints | None
    counts: Floats | None
    ways: Ways | None = None

    @classmethod
    def of(
        cls, matrix: Floats, cluster: Ints | None, counts: Floats | None, ways: Ways | None = None
    ) -> "UnitRows":
        return cls(lambda: iter([(slice(0, len(matrix)), matrix)]), cluster, counts, ways)

    def each_way(self) -> list["UnitRows"]:
        """The same rows, clustered in one way at a time."""
        return [self] if self.ways is None else [self._replace(cluster=c, ways=None) for c in self.ways.codes]

    def mapped(self, change: Callable[[slice, Floats], Floats]) -> "UnitRows":
        return self._replace(chunks=lambda: ((rows, change(rows, part)) for rows, part in self.chunks()))

    def times(self, matrix: Floats) -> "UnitRows":
        return self.mapped(lambda _, part: (matrix.T @ part.T).T)

    def scaled(self, factors: Floats | None) -> "UnitRows":
        return self if factors is None else self.mapped(lambda rows, part: part * factors[rows, None])

    def whole(self) -> Floats:
        parts = [part for _, part in self.chunks()]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def gram(self) -> Floats:
        """The sum over observations of the rows' outer products."""
        rooted = self.scaled(None if self.counts is None else np.sqrt(self.counts))
        return np.asarray(sum(part.T @ part for _, part in rooted.chunks()))

    def cluster_sums(self) -> Floats:
        assert self.cluster is not None
        sums = np.empty((0, 0))
        for rows, part in self.chunks():
            if not sums.size:
                sums = np.zeros((self.cluster.max() + 1, part.shape[1]))
            add_by_level(sums, part, self.cluster[rows], None if self.counts is None else self.counts[rows])
        return sums
