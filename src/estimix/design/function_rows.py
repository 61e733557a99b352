"""Weights and clusters for the rows that a user's function returns."""

from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Ints
from estimix.design.design import Design
from estimix.design.selection import Selection
from estimix.design.table import Rows, Table, is_table
from estimix.design.weights import RowOptions, lists_names


def read_row_options(data: Any, n: int, function: str, **given: Any) -> tuple[Design, Ints | None]:
    """The options in a design with no columns, and the rows that have them all (None for every row)."""
    by_name = any(isinstance(value, str) or lists_names(value, n) for value in given.values())
    table = Table(data, "data") if by_name and is_table(data) else None
    is_aligned = isinstance(data, pd.DataFrame | pd.Series) and len(data) == n
    options = RowOptions(given, Rows(n, data.index if is_aligned else None, function), table)
    selection = Selection(n)
    options.drop_missing(selection)
    if (n_complete := selection.n_rows) == 0:
        raise ValueError(f"No rows are left: every one has a missing value in {', '.join(options.values)}.")
    options.drop_weightless(selection)
    design = Design(np.zeros(selection.n_rows), function, {}, None, None)
    design.n_dropped, design.n_zero_weight = n - n_complete, n_complete - selection.n_rows
    options.attach(design, selection)
    return design.owned(), None if selection.keep is None else np.flatnonzero(selection.keep)
