"""Clusters in two or more ways, such as by firm and by year."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from estimix.aliases import Ints
from estimix.caching import cached_property

MAX_WAYS = 8  # each further one doubles the sums over rows
CELLS_FOR_EACH_ROW = 4  # up to which a table of every pair of codes is quicker than hashing


@dataclass(frozen=True, eq=False)
class Ways:
    """Two rows may be correlated if they share a cluster in any of these ways.

    Attributes
    ----------
    codes : tuple of integer vectors
        Each row's cluster in each way, from 0 with none skipped.
    pooled : bool
        Whether every sum has the factor G / (G - 1) of the way with the fewest clusters, as in fixest.
        Otherwise each has its own, as in R's sandwich.
    """

    codes: tuple[Ints, ...]
    pooled: bool = False

    @property
    def sizes(self) -> list[int]:
        return [int(codes.max()) + 1 for codes in self.codes]

    @property
    def fewest(self) -> Ints:
        """The codes of the way with the fewest clusters, which sets the degrees of freedom."""
        return self.codes[int(np.argmin(self.sizes))]

    @cached_property
    def crossings(self) -> dict[tuple[int, ...], Ints]:
        """For each set of ways, the single ones first, codes for the rows that share a cluster in all."""
        found: dict[tuple[int, ...], Ints] = {(at,): codes for at, codes in enumerate(self.codes)}
        for size in range(2, len(self.codes) + 1):
            for subset in itertools.combinations(range(len(self.codes)), size):
                found[subset] = _crossed(found[subset[:-1]], self.codes[subset[-1]])
        return found

    def take(self, rows: slice | Ints) -> "Ways":
        return replace(self, codes=tuple(pd.factorize(codes[rows])[0] for codes in self.codes))

    def describe(self) -> str:
        return describe_sizes(self.sizes)


def describe_sizes(sizes: Sequence[int]) -> str:
    return " by ".join(f"{size:,}" for size in sizes)


def read_ways(codes: Sequence[Ints]) -> tuple[Ints, Ways | None]:
    """The way with the fewest clusters, and all of them, unless one holds the others.

    A way that is nested in another, as firms are in industries, cancels from the covariance.
    """
    kept = list(codes)
    for at in range(len(kept) - 1, -1, -1):
        if any(is_nested(kept[at], other) for other in kept[:at] + kept[at + 1 :]):
            del kept[at]
    ways = Ways(tuple(kept))
    return (kept[0], None) if len(kept) == 1 else (ways.fewest, ways)


def is_nested(inner: np.ndarray, outer: np.ndarray) -> bool:
    """Whether the rows of each inner code share one outer code."""
    outer_of = np.empty(inner.max() + 1, outer.dtype)
    outer_of[inner] = outer
    return bool((outer_of[inner] == outer).all())


def _crossed(first: Ints, second: Ints) -> Ints:
    pairs = first * (int(second.max()) + 1) + second
    if (top := int(pairs.max())) > CELLS_FOR_EACH_ROW * len(pairs):
        return pd.factorize(pairs)[0]
    is_seen = np.zeros(top + 1, dtype=bool)
    is_seen[pairs] = True
    return np.cumsum(is_seen)[pairs] - 1
