"""Numbers as text: enough digits to read at any magnitude, and no more."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

DIGITS = 4
FIXED_FROM, FIXED_BELOW = 1e-4, 1e9  # outside these, numbers get an exponent
MAX_SHARED_DIGITS = 9


def _exponent(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def _digits_for(value: float, error: float, digits: int) -> int:
    """Significant digits: ``digits``, more to show two of a small error, and two if the error swamps it."""
    if not 0 < error < math.inf:
        return digits
    gap = _exponent(value) - _exponent(error)
    # An error at the level of rounding, as in an exact fit, would only add digits of noise.
    return digits if gap > 12 else max(2, digits + min(gap, 0), gap + 2)


def _decimals(value: float, digits: int) -> int | None:
    """The decimal places that show ``digits`` significant digits, or None if an exponent reads better."""
    if FIXED_FROM <= abs(value) < max(FIXED_BELOW, 10.0**digits):
        return max(0, digits - 1 - _exponent(value))
    return None


def format_number(value: float, digits: int = DIGITS, *, error: float = math.nan) -> str:
    """``value`` to ``digits`` significant digits, or to as many as suit its standard ``error``."""
    if not math.isfinite(value):
        return "NA" if math.isnan(value) else str(value)
    if value == 0 or abs(value) < 1e-20 * error < math.inf:
        return "0"
    digits = _digits_for(value, error, digits)
    decimals = _decimals(value, digits)
    return f"{value:.{digits - 1}e}" if decimals is None else f"{value:.{decimals}f}"


def format_p_value(value: float) -> str:
    """A p-value. Far enough into the tail, the approximation behind it means little."""
    if value < 1e-16:
        return "<1e-16"
    return f"{value:.1e}" if value < 1e-3 else format_fixed(value, 4)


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


def format_column(
    values: Sequence[Any], style: str | int | None = None, errors: Sequence[float] | None = None
) -> list[str]:
    """One column of a table. ``Column`` describes the styles."""
    if style is None:
        return _format_aligned(values, [math.nan] * len(values) if errors is None else errors)
    return [_format_styled(value, style) for value in values]


def _format_styled(value: Any, style: str | int) -> str:
    if not isinstance(value, float):
        return format_value(value)
    return format_fixed(value, style) if isinstance(style, int) else format_p_value(value)


def _format_aligned(values: Sequence[Any], errors: Sequence[float]) -> list[str]:
    """Numbers with their decimal points in line, unless that would make the large ones too long."""
    places = {}
    for row, (value, error) in enumerate(zip(values, errors, strict=True)):
        if isinstance(value, float) and 0 < abs(value) < math.inf:
            decimals = _decimals(value, _digits_for(value, error, DIGITS))
            if decimals is not None:
                places[row] = decimals
    shared = max(places.values(), default=0)
    cells = []
    for row, (value, error) in enumerate(zip(values, errors, strict=True)):
        if row in places:
            short_enough = abs(value) < 10.0 ** (MAX_SHARED_DIGITS - shared)
            cells.append(f"{value:.{shared if short_enough else places[row]}f}")
        else:
            cells.append(
                format_number(value, error=error) if isinstance(value, float) else format_value(value)
            )
    return cells
