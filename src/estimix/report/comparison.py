"""Lays several fits out side by side."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from estimix.report.numbers import format_number
from estimix.report.table import Cells, Table


class Entry(NamedTuple):
    """One fit's column: an estimate and its error for each parameter, and statistics of the whole fit."""

    parameters: Mapping[str, tuple[float, float]]
    statistics: Mapping[str, str]


class SideBySide(Table):
    """Each estimate above its standard error, and the fits' statistics at the foot."""

    def __init__(self, entries: Mapping[str, Entry], names: list[str], statistics: list[str]) -> None:
        super().__init__(names, {})
        self.entries, self.statistics = entries, statistics

    def to_frame(self) -> pd.DataFrame:
        """One row a parameter, and an ``estimate`` and an ``se`` column under each fit's label."""
        absent = (math.nan, math.nan)
        rows = [
            [x for entry in self.entries.values() for x in entry.parameters.get(name, absent)]
            for name in self.names
        ]
        return pd.DataFrame(
            rows,
            index=self.names,
            columns=pd.MultiIndex.from_product([list(self.entries), ["estimate", "se"]]),
        )

    def cells(self) -> Cells:
        body = []
        for name in self.names:
            estimates, errors = zip(
                *(_pair(entry.parameters.get(name)) for entry in self.entries.values()), strict=True
            )
            body += [[name, *estimates], ["", *errors]]
        foot = [
            [label, *(entry.statistics.get(label, "") for entry in self.entries.values())]
            for label in self.statistics
        ]
        return Cells("", ["", *self.entries], [("", rows) for rows in (body, foot) if rows])


def _pair(parameter: tuple[float, float] | None) -> tuple[str, str]:
    if parameter is None:
        return "", ""
    estimate, error = parameter
    return format_number(estimate, error=error), f"({format_number(error)})"
