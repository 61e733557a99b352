"""Numbers as text: enough digits to read at any magnitude, and no more."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

DIGITS = 4
FIXED_BELOW = 1e9


def _decimals(value: float, digits: int) -> int:
    """Decimal places that show ``digits`` significant digits."""
    return max(0, digits - 1 - math.floor(math.log10(abs(value)))) if value else 0


def format_number(value: float, digits: int = DIGITS, *, error: float = math.nan) -> str:
    """``value`` to ``digits`` significant digits, or to as many as show two digits of its ``error``."""
    if not math.isfinite(value):
        return "NA" if math.isnan(value) else str(value)
    if value == 0:
        return "0"
    if 0 < error < abs(value):
        needed = math.floor(math.log10(abs(value))) - math.floor(math.log10(error)) + 2
        # An error at the level of rounding, as in an exact fit, would only add digits of noise.
        digits = max(digits, needed) if needed <= 14 else digits
    decimals = _decimals(value, digits)
    if 1e-4 <= abs(value) < max(FIXED_BELOW, 10.0**digits):
        return f"{value:.{decimals}f}"
    return f"{value:.{digits - 1}e}"


def format_p_value(value: float) -> str:
    """A p-value. Below the precision of a double, the approximation behind it means little."""
    if value < 1e-16:
        return "<1e-16"
    return f"{value:.1e}" if value < 1e-4 else format_fixed(value, 4)


def format_fixed(value: float, decimals: int) -> str:
    """A statistic that is free of units, to fixed decimal places."""
    return f"{value:z.{decimals}f}" if abs(value) < FIXED_BELOW else format_number(value)


def format_value(value: Any, digits: int = DIGITS) -> str:
    """Any cell or fact. None is left blank."""
    if value is None:
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if isinstance(value, float | np.floating):
        return format_number(float(value), digits)
    return str(value)


def format_column(values: Sequence[Any], style: str | int | None, errors: Sequence[float] | None) -> list[str]:
    """One column of a table. ``Column`` describes the styles."""
    cells = []
    for row, value in enumerate(values):
        if not isinstance(value, float):
            cells.append(format_value(value))
        elif style == "p":
            cells.append(format_p_value(value))
        elif isinstance(style, int):
            cells.append(format_fixed(value, style))
        else:
            cells.append(format_number(value, error=math.nan if errors is None else errors[row]))
    return cells
