"""The rows that a posterior is asked about, handed to its model a batch at a time."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from estimix.aliases import Floats, Ints
from estimix.bayes.model import PredictorRows
from estimix.design import Design, Observation
from estimix.mixtures.model.smooth_columns import block_rows, some_rows

BATCH_VALUES = 1 << 16  # numbers in a batch: it stays in cache, and Ctrl-C is seen between batches
MIN_BATCH_ROWS = 8


class Batch(NamedTuple):
    """``units`` are the independent units, rows or else groups, to which the ``weights`` belong."""

    span: slice | Ints
    rows: PredictorRows
    weights: Floats | None
    units: slice


class Cases:
    """``count`` rows, of which ``read`` gives any slice or positions."""

    def __init__(
        self, count: int, read: Callable[[Any], PredictorRows], weights: Floats | None = None
    ) -> None:
        self.count, self.read, self.weights = count, read, weights
        self.n_units = count

    @property
    def load(self) -> int:
        """The rows that are held while all of these are worked out."""
        return self.count

    @classmethod
    def of_rows(cls, rows: PredictorRows) -> "Cases":
        def read(which: Any) -> PredictorRows:
            matrices = {name: some_rows(matrix, which) for name, matrix in rows.matrices.items()}
            offsets = {name: offset[which] for name, offset in rows.offsets.items()}
            return PredictorRows(
                matrices,
                offsets,
                _some(rows.trials, which),
                rows.observation and rows.observation.take(which),
            )

        return cls(len(rows.matrices["location"]), read)

    @classmethod
    def of_design(cls, design: Design, weights: Floats | None) -> "Cases":
        def read(which: Any) -> PredictorRows:
            blocks = design.blocks.items()
            matrices = {name: block_rows(block, which) for name, block in blocks}
            offsets = {name: block.offset[which] for name, block in blocks if block.offset is not None}
            return PredictorRows(
                matrices,
                offsets,
                _some(design.trials, which),
                design.observation and design.observation.take(which),
            )

        return cls(design.n_rows, read, weights)

    def observed_as(self, seen: Observation) -> "Cases":
        return Cases(
            self.count, lambda which: self.read(which)._replace(observation=seen.take(which)), self.weights
        )

    def take(self, rows: Ints) -> "Cases":
        return Cases(len(rows), lambda which: self.read(rows[which]), _some(self.weights, rows))

    def batches(self, row_cost: int) -> Iterator[Batch]:
        step = max(MIN_BATCH_ROWS, BATCH_VALUES // row_cost)
        for first in range(0, self.count, step):
            span = slice(first, first + step)
            yield Batch(span, self.read(span), _some(self.weights, span), span)


def _some(values: Floats | None, which: Any) -> Floats | None:
    return None if values is None else values[which]
