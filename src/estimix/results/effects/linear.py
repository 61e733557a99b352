"""Effects on a straight line, which are linear in its coefficients."""

import numpy as np

from estimix.aliases import Floats
from estimix.design import Encoder
from estimix.design.dropped import NotIdentifiedError
from estimix.results.effects.changes import Change, Changes
from estimix.results.effects.rows import Columns

LONG_STEP = 100.0  # differences along tangents are exact, so a longer step only saves digits


class LinearTarget:
    """This meets `average.Target`. Its sums are the change in the offset, and then in each column."""

    is_linear = True

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder

    @property
    def location(self) -> Floats | None:
        """Absorbing may have dropped columns that the variables' own encoder has."""
        return None if self.encoder.dropped else np.ones(len(self.encoder.names))

    def follow(self, sums: Floats, leader: int, at: int) -> Floats:
        return np.eye(1, sums.shape[-1], 1 + at)[None]

    def at(self, base: Columns, changes: Changes) -> Change:
        return changes["location"]

    def stretch(self, base: Columns, high: Changes, low: Changes) -> float:
        return LONG_STEP

    def between(self, high: Change, low: Change, weights: Floats) -> Floats:
        sums = np.zeros((1, len(self.encoder.all_names)))
        for at, column in high.columns.items():
            sums[0, at] = (column - low.columns[at]) @ weights
        for step in self.encoder.dropped:
            if step.relation is None and sums[:, step.positions].any():
                raise NotIdentifiedError
            sums = step.reduce(sums)
        offset = 0.0 if high.offset is None or low.offset is None else (high.offset - low.offset) @ weights
        return np.append(offset, sums)[None]
