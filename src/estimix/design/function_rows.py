"""The rows that a user's function returns: their labels, their weights and their clusters."""

from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Ints
from estimix.design.design import Design
from estimix.design.matrix import index_of
from estimix.design.selection import RowFilter
from estimix.design.table import NamedColumns, Rows, is_numbered, is_table, without_group_keys
from estimix.design.weights import RowOptions, lists_names


def _has_labels(option: Any, n_rows: int) -> bool:
    """Whether an option, or each of its ways of clustering, is matched to the rows by label."""
    if isinstance(option, list | tuple) and len(option) < n_rows:
        return all(isinstance(each, str | pd.Series) for each in option)
    return isinstance(option, str | pd.Series | pd.DataFrame)


class FunctionRows:
    """The rows that a function returned at the start. Where they have labels, they are known by them."""

    def __init__(self, function: str, returned: Any, count: int) -> None:
        self.function, self.count, self.index = function, count, index_of(returned)

    def in_order(self, returned: Any) -> Any:
        """A later value in the first one's order, which a split on a parameter may have changed."""
        if self.index is None or (index := index_of(returned)) is None or index.equals(self.index):
            return returned
        if index.is_unique and index.nlevels == self.index.nlevels and len(index) == self.count:
            positions = index.get_indexer(self.index)
            if (positions >= 0).all():
                return returned.iloc[positions]
        return returned

    def read_options(self, data: Any, **given: Any) -> tuple[Design, Ints | None]:
        """The options in a design with no columns, and the rows that have them all (None for every row)."""
        n, given = self.count, {option: value for option, value in given.items() if value is not None}
        by_name = any(isinstance(value, str) or lists_names(value, n) for value in given.values())
        table = NamedColumns(data, "data") if by_name and is_table(data) else None
        index = self._labels(table.rows.index if table else index_of(data), given) if given else None
        options = RowOptions(given, Rows(n, index, self.function), table)
        selection = RowFilter(n)
        options.drop_missing(selection)
        if (n_complete := selection.n_rows) == 0:
            raise ValueError(
                f"No rows are left: every one has a missing value in {', '.join(options.values)}."
            )
        options.drop_weightless(selection)
        design = Design(np.zeros(selection.n_rows), self.function, {}, None, None)
        design.n_dropped, design.n_zero_weight = n - n_complete, n_complete - selection.n_rows
        options.attach(design, selection)
        return design.owned(), None if selection.keep is None else np.flatnonzero(selection.keep)

    def _labels(self, of_data: pd.Index | None, given: dict[str, Any]) -> pd.Index | None:
        """The labels by which to look these rows up in the data and the options."""
        in_order = of_data if of_data is not None and len(of_data) == self.count else None
        # A Series made from an array is numbered from 0, which says nothing about its rows.
        if self.index is None or is_numbered(self.index, self.count):
            return in_order
        for known in (of_data, *map(index_of, given.values())):
            labels = None if known is None else without_group_keys(self.index, known)
            if labels is None or not labels.isin(known).all():
                continue
            vectors = [name for name, value in given.items() if not _has_labels(value, self.count)]
            if vectors and in_order is known and not labels.equals(known):
                raise ValueError(
                    f"{self.function} returns its rows in another order than data has them, so it is unclear "
                    f"which {vectors[0]} follows. Pass a column's name, or a Series with the data's index."
                )
            return labels
        return in_order
