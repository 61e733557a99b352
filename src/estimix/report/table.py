"""Tables of plain values, and their cells as text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from estimix.report.numbers import format_column

Sections = Sequence[tuple[str, Sequence[tuple[str, str]]]]


@dataclass(frozen=True)
class Column:
    """One column of a table.

    Parameters
    ----------
    values : sequence or array
        One value a row. None is shown blank, and NaN as "NA".
    heading : str, optional
        What is printed above the column, if not its key in the table.
    style : "p" or int, optional
        "p" for p-values, or a number of decimal places. The default is four significant digits.
    errors : sequence or array, optional
        Standard errors. Each value gets enough digits to show the first two of its error.
    """

    values: Any
    heading: str | None = None
    style: str | int | None = None
    errors: Any = None


class Cells(NamedTuple):
    """A table as text. A row starts with its label, and a group of rows has a heading, perhaps empty."""

    heading: str
    header: list[str]
    groups: list[tuple[str, list[list[str]]]]


class Table:
    """Named rows and columns.

    Parameters
    ----------
    names : sequence of str
        The rows' names.
    columns : mapping
        Each column's key, and a ``Column`` or just its values.
    heading : str
        A line above the table.
    sections : sequence of (heading, [(label, name), ...]), optional
        Groups the rows, and gives them shorter labels. Rows left out follow under their own names.
    """

    def __init__(
        self, names: Sequence[Any], columns: Mapping[str, Any], *, heading: str = "", sections: Sections = ()
    ) -> None:
        self.names = list(names)
        self.columns = {key: c if isinstance(c, Column) else Column(c) for key, c in columns.items()}
        self.heading = heading
        self.sections = sections

    def to_frame(self) -> pd.DataFrame:
        """The values, unrounded."""
        data = {key: _as_list(column.values) for key, column in self.columns.items()}
        for key, values in data.items():
            data[key] = [np.nan if value is None else value for value in values]
        return pd.DataFrame(data, index=self.names)

    def cells(self) -> Cells:
        """The table as text, ready for any markup."""
        header = ["", *(key if c.heading is None else c.heading for key, c in self.columns.items())]
        columns = [
            format_column(_as_list(c.values), c.style, None if c.errors is None else _as_list(c.errors))
            for c in self.columns.values()
        ]
        rows = [[str(name), *row] for name, *row in zip(self.names, *columns, strict=True)]
        return Cells(self.heading, header, self._grouped(rows))

    def _grouped(self, rows: list[list[str]]) -> list[tuple[str, list[list[str]]]]:
        by_name = dict(zip(self.names, rows, strict=True))
        groups = [
            (heading, [[label, *by_name[name][1:]] for label, name in members])
            for heading, members in self.sections
            if members
        ]
        placed = {name for _, members in self.sections for _, name in members}
        rest = [row for name, row in zip(self.names, rows, strict=True) if name not in placed]
        return [*groups, ("", rest)] if rest else groups


def _as_list(values: Any) -> list[Any]:
    return values.tolist() if hasattr(values, "tolist") else list(values)
