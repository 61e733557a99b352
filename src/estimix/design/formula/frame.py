"""The rows on which a formula's code runs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from estimix.design.table import is_numbered, without_group_keys
from estimix.design.values import Values, settle


@dataclass(slots=True)
class Frame:
    """Columns, and the index that the code sees on them."""

    columns: Mapping[str, Values]
    n_rows: int
    index: pd.Index | None = None

    def take(self, rows: Any) -> "Frame":
        """The rows at a mask or at positions. A column may settle further once its gaps are gone."""
        columns = {name: settle(values[rows]) for name, values in self.columns.items()}
        n_rows = int(np.count_nonzero(rows)) if rows.dtype == np.bool_ else len(rows)
        return Frame(columns, n_rows, None if self.index is None else self.index[rows])

    def only(self, names: Iterable[str]) -> "Frame":
        return Frame({name: self.columns[name] for name in names}, self.n_rows, self.index)

    def labels(self) -> pd.Index:
        """The index. Repeated row numbers, as ``pd.concat`` leaves, mean nothing and would hide the order."""
        index = self.index
        if index is None or not (index.is_unique or any(index.names) or index.dtype.kind == "M"):
            return pd.RangeIndex(self.n_rows)
        # Sorting a reversed range would give one that passes for rows numbered afresh.
        is_reversed = isinstance(index, pd.RangeIndex) and index.step < 0
        return pd.Index(index.to_numpy(), name=index.name) if is_reversed else index

    def in_order(self, result: Any) -> Any:
        """A result that labels these rows in another order, as after ``groupby().rolling()``, put back."""
        if not isinstance(result, pd.Series | pd.DataFrame) or is_numbered(result.index, self.n_rows):
            return result
        own = self.labels()
        if result.index.equals(own) or (given := without_group_keys(result.index, own)) is None:
            return result
        has_keys = result.index.nlevels > own.nlevels
        if (not has_keys and len(given) != len(own)) or not given.isin(own).all():
            return result
        if own.is_unique and given.is_unique:
            return result.set_axis(given).reindex(own)
        if has_keys or given.sort_values().equals(own.sort_values()):
            raise ValueError(
                "it reorders the rows, and the data's index has repeats, so they cannot be put back. "
                "Use data.reset_index()."
            )
        return result
