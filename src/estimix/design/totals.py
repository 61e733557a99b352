"""Refuses a spreadsheet's line of totals, which reads as one more observation and then decides the fit."""

import math
from collections.abc import Mapping

import numpy as np

from estimix.aliases import Floats
from estimix.design.table import listed
from estimix.design.values import Mask, Values, settle

_MOST_DECIMALS = 9
_SINGLE_PRECISION = 1e-5  # a sum of float32 values, or one shown to six digits, is this far off


def refuse_total_row(columns: Mapping[str, Values], keep: Mask | None) -> None:
    """Looks at the first row that is kept and the last two, since a line of means may follow the totals."""
    numeric = {}
    for name, given in columns.items():
        values = settle(given)
        if values.dtype.kind in "fiu" and values.ndim == 1:
            numeric[name] = values
    if not numeric:
        return
    rows = range(len(next(iter(numeric.values())))) if keep is None else np.flatnonzero(keep)
    if len(rows) < 4:
        return
    margin = 3 if len(numeric) > 1 else 10  # one column of counts might end so by chance
    first, last, middle = rows[0], rows[-1], rows[len(rows) // 2 - 1]
    for place, row in (("last", last), ("last but one", rows[-2]), ("first", first)):
        if not any(_stands_out(values, row, middle, margin) for values in numeric.values()):
            continue
        others = slice(row + 1, None) if row == first else slice(row)
        if all(_is_total(float(values[row]), values[others]) for values in numeric.values()) and any(
            abs(values[row]) > margin * np.nanmax(np.abs(values[others])) for values in numeric.values()
        ):
            raise ValueError(
                f"The {place} row of the data is the total of the others in {listed(numeric)}. Drop it."
            )


def _stands_out(values: Values, row: int, middle: int, margin: float) -> bool:
    """A first look, at two other rows, which clears most data without a pass over it."""
    size = abs(values.item(row)) / margin
    return size > abs(values.item(middle)) and not (
        row != middle + 1 and size <= abs(values.item(middle + 1))
    )


def _is_total(total: float, others: Values) -> bool:
    """Whether the two agree, to within what rounding the cells for display would explain."""
    with np.errstate(all="ignore"):
        added = float(others.sum(dtype=np.float64))
        if math.isnan(added):
            others = others[~np.isnan(others)]
            added = float(others.sum(dtype=np.float64))
        gap = abs(added - total)
        # Rounding n cells to a unit moves their sum by sqrt(n / 12) units. This allows four times that.
        units = 0.5 + 4 * math.sqrt(len(others) / 12)
        slack = _SINGLE_PRECISION * abs(total)
        if not gap <= max(slack, min(units, abs(total) / 4)):
            return False
        return gap <= slack or gap <= units * _unit(others.astype(np.float64)) + _unit(np.array([total])) / 2


def _unit(values: Floats) -> float:
    """The last decimal place that the values use; 0 if they are not rounded."""
    for decimals in range(_MOST_DECIMALS + 1):
        if np.allclose(values.round(decimals), values, rtol=2e-7, atol=0):
            return 10.0**-decimals
    return 0.0
