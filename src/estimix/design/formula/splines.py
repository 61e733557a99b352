"""The spline bases of a formula, and the range outside which each refuses to guess."""

from collections.abc import Callable
from typing import Any

import numpy as np

from estimix.aliases import Floats
from estimix.design.limits import check_expansion, check_width
from estimix.inputs.arguments import check_choice, check_count

_DEGREE = 3


class Spline:
    """A basis as a formula calls it: missing values pass through, and new rows must be in range.

    ``sees_every_row`` places the knots before rows are dropped. ``is_periodic`` means that stated bounds
    give a period, past which the basis repeats.
    """

    __is_stateful_transform__ = True

    def __init__(self, basis: Callable[..., Any], *, sees_every_row: bool = False, is_periodic: bool = False):
        self.basis, self.sees_every_row, self.is_periodic = basis, sees_every_row, is_periodic

    def __call__(self, x: Any, *args: Any, _state: dict[str, Any], **options: Any) -> Any:
        size = (args[0] if args else options.get("df")) or 1
        check_width("The basis", size)
        check_expansion("The basis", np.size(x), size)
        if np.asarray(x).dtype.kind in "Mm":
            raise ValueError("a spline needs numbers. For dates, use a count such as (t - t.min()).dt.days.")
        x = np.asarray(x, dtype=np.float64)
        present = np.isfinite(x)
        values = x[present]
        bounds = [options[end] for end in ("lower_bound", "upper_bound") if options.get(end) is not None]
        if "range" not in _state:
            _state["range"] = min([values.min(), *bounds]), max([values.max(), *bounds])
        elif options.get("extrapolation", "raise") == "raise" and not (self.is_periodic and len(bounds) == 2):
            _refuse_outside(values, *_state["range"])
        columns = self.basis(values, *args, _state=_state, **options)
        if not present.all():
            for field in list(columns):
                column = np.full(len(x), np.nan)
                column[present] = columns[field]
                columns[field] = column
        return columns


def _refuse_outside(values: Floats, low: float, high: float) -> None:
    outside = values[(values < low) | (values > high)]
    if len(outside):
        raise ValueError(
            f"{outside[0]:g} is outside the fitted range, {low:g} to {high:g}, so the data say nothing about "
            'the curve there. To extrapolate all the same, fit the spline with extrapolation="extend".'
        )


def natural_spline(
    x: Floats,
    df: int | None = None,
    knots: Any = None,
    intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "raise",
    *,
    _state: dict[str, Any],
) -> dict[int, Floats]:
    """The columns of R's ``ns``: cubic B-splines, combined to have no curvature at the boundary knots."""
    from scipy.interpolate import BSpline  # a slow import that few formulas need

    check_choice("extrapolation", extrapolation, ("raise", "extend"))
    if "knots" not in _state:
        low = x.min() if lower_bound is None else lower_bound
        high = x.max() if upper_bound is None else upper_bound
        if knots is None:
            pieces = check_count("df", 1 + intercept if df is None else df, minimum=1 + intercept) - intercept
            knots = _quantile_knots(x[(x >= low) & (x <= high)], pieces, low, high)
        elif df is not None:
            raise ValueError("give df or knots, not both.")
        knots = np.sort(np.ravel(knots))
        if not (low < high and ((low < knots) & (knots < high)).all()):
            raise ValueError(f"the knots must lie strictly between {low:g} and {high:g}.")
        _state["knots"] = np.r_[[low] * (_DEGREE + 1), knots, [high] * (_DEGREE + 1)]
    knots = _state["knots"]
    ends = knots[[0, -1]]
    splines = np.eye(len(knots) - _DEGREE - 1)[:, 0 if intercept else 1 :]
    curvature = BSpline(knots, splines, _DEGREE)(ends, nu=2)
    null_space = np.linalg.qr(curvature.T, mode="complete").Q[:, 2:]
    natural = BSpline(knots, splines @ null_space, _DEGREE)
    inside = np.clip(x, *ends)
    columns = natural(inside)
    if (inside != x).any():  # straight lines beyond the boundary knots
        columns += (x - inside)[:, None] * natural(inside, nu=1)
    return dict(enumerate(columns.T, start=1))


def _quantile_knots(x: Floats, pieces: int, low: float, high: float) -> Floats:
    """Quantiles of the rows, ties and all. As in R, one on a boundary moves 1/8 of the way to the next."""
    knots = np.quantile(x, np.arange(1, pieces) / pieces)
    if (knots == low).any() or (knots == high).any():
        if (knots == low).all() or (knots == high).all():
            raise ValueError("so many values are tied that every knot falls on a boundary. Give knots=.")
        knots[knots == low] += (knots[knots > low].min() - low) / 8
        knots[knots == high] -= (high - knots[knots < high].max()) / 8
    return knots
