"""Works out what `plot_terms` shows. estimix.report.plots.terms draws it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from estimix.aliases import Floats
from estimix.design.values import level_label
from estimix.mixtures.terms.values import Axis, TermValues, band, whole_name
from estimix.report.plots.terms import Panel, TermEffects, TermLine, TermLines, TermSurface

MOST_OVERLAID = 6  # levels of a factor in one panel
MOST_EFFECTS = 400
FAR_FROM_ROWS = 0.1  # of the covariates' ranges: a surface is blank further than this from any row
SLICES = (0.1, 0.5, 0.9)


def panels(curves: Sequence[TermValues], multiple: float, unit: str) -> Iterator[Panel]:
    """Those of one term. ``unit`` names the scale of its part."""
    first = curves[0]
    if first.spec.kind == "re":
        yield _effects(first, multiple, unit)
        return
    if first.spec.by is not None and first.smooth.levels is None:
        unit += f", for each unit of {first.spec.by.text}"
    if first.spec.kind == "te":
        for curve in curves:
            yield from _surface(curve, multiple, unit)
    elif 1 < len(curves) <= MOST_OVERLAID:
        axes = [curve.axes()[0] for curve in curves]
        labels = [
            f"{level_label(each.smooth.levels[each.level])} (edf {each.fitted.edf:.1f})" for each in curves
        ]
        lines = [_line(*each, multiple) for each in zip(curves, axes, labels, strict=True)]
        yield TermLines(whole_name(first.fitted), axes[0].name, unit, lines)
    else:
        for curve in curves:
            (axis,) = curve.axes()
            yield TermLines(_title(curve), axis.name, unit, [_line(curve, axis, "", multiple)])


def _title(curve: TermValues) -> str:
    return f"{curve.fitted.name}, edf {curve.fitted.edf:.1f}"


def _line(curve: TermValues, axis: Axis, label: str, multiple: float, *others: Floats) -> TermLine:
    values = band(curve.along(axis.x, *others), multiple)
    return TermLine(label, axis.grid, values["estimate"], values["lower"], values["upper"], axis.seen)


def _effects(curve: TermValues, multiple: float, unit: str) -> TermEffects:
    values = band(curve.of_levels(), multiple)
    order = np.argsort(values["estimate"], kind="stable")
    ranks = np.unique(np.linspace(0, len(order) - 1, MOST_EFFECTS).round().astype(np.intp))
    shown = order[ranks]
    labels = [level_label(level) for level in curve.smooth.levels[shown]]
    ends = (values[name][shown] for name in ("estimate", "lower", "upper"))
    return TermEffects(_title(curve), curve.spec.covariates[0].text, unit, labels, ranks + 1, *ends)


def _surface(curve: TermValues, multiple: float, unit: str) -> Iterator[Panel]:
    """Its contours, and then slices across it, which have the bands."""
    across, up = curve.axes()
    heights = curve.along(*(each.ravel() for each in np.meshgrid(across.x, up.x)))[0]
    tree = KDTree(np.column_stack([_places(axis, axis.seen) for axis in (across, up)]))

    def blanked(values: Floats, marks: Any) -> Floats:
        """``values`` run across the grid at each of the other covariate's ``marks``."""
        grid = np.meshgrid(_places(across, across.grid), _places(up, marks))
        distances = tree.query(np.column_stack([each.ravel() for each in grid]))[0]
        return np.where(distances > FAR_FROM_ROWS, np.nan, values) if tree.n else values

    if min(len(across.x), len(up.x)) > 1:
        names, grids = (across.name, up.name), (across.grid, up.grid)
        yield TermSurface(
            _title(curve),
            names,
            grids,
            blanked(heights, up.grid).reshape(len(up.x), -1),
            (across.seen, up.seen),
        )
    marks = np.sort(up.seen if len(up.seen) else up.grid)
    marks = marks[(np.array(SLICES) * len(marks)).astype(np.intp)]
    lines = []
    for mark in np.unique(marks):
        x = np.interp(_places(up, mark), _places(up, up.grid), up.x)
        label = f"{up.name} = " + (
            str(mark.astype("datetime64[D]")) if mark.dtype.kind == "M" else f"{mark:.4g}"
        )
        line = _line(curve, across, label, multiple, np.full(len(across.x), x))
        estimate, lower, upper = (blanked(values, mark) for values in line[2:5])
        lines.append(TermLine(label, line.x, estimate, lower, upper, across.seen[:0]))
    yield TermLines(f"{curve.fitted.name}, slices", across.name, unit, lines)


def _places(axis: Axis, values: Floats) -> Floats:
    span = axis.grid[-1] - axis.grid[0]
    return (values - axis.grid[0]) / span if span else np.zeros(np.shape(values))
