"""Plots of smooth terms: curves, surfaces and random effects."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from estimix.aliases import Floats
from estimix.report.plots.figure import GUIDE, color, label_dates, new_figure, plain
from estimix.report.plots.mixture import MOST_LEVEL_LABELS

BAND_ALPHA = 0.22
RUG_HEIGHT = 0.025  # of the panel
MOST_MARKS = 1_000


class TermLine(NamedTuple):
    label: str
    x: Any
    estimate: Floats
    lower: Floats
    upper: Floats
    rug: Any


class TermLines(NamedTuple):
    title: str
    name: str
    unit: str
    lines: Sequence[TermLine]


class TermSurface(NamedTuple):
    """Each pair is for the horizontal covariate and the vertical one. ``heights`` is NaN far from any row."""

    title: str
    names: tuple[str, str]
    grids: tuple[Any, Any]
    heights: Floats
    seen: tuple[Any, Any]


class TermEffects(NamedTuple):
    """Some or all of a factor's levels, in order of their estimates."""

    title: str
    name: str
    unit: str
    labels: Sequence[str]
    ranks: Any
    estimate: Floats
    lower: Floats
    upper: Floats


Panel = TermLines | TermSurface | TermEffects


def terms_plot(panels: Sequence[Panel], ax: Axes | None) -> Figure:
    size = None if len(panels) == 1 else (4.2, 3.1)
    figure, axes = new_figure(len(panels), columns=3 if len(panels) == 3 else None, size=size, ax=ax)
    for panel, drawn in zip(panels, axes, strict=True):
        drawn.set_title(plain(panel.title), fontsize="medium" if len(panel.title) < 42 else "small")
        if isinstance(panel, TermSurface):
            _draw_surface(drawn, panel)
            continue
        drawn.set(xlabel=plain(panel.name), ylabel=plain(panel.unit))
        if isinstance(panel, TermLines):
            _draw_lines(drawn, panel)
        else:
            _draw_effects(drawn, panel)
        drawn.axhline(0, color=GUIDE, lw=0.6, ls=":", zorder=0)
    return figure


def _thinned(values: Any) -> Any:
    return values[:: -(-len(values) // MOST_MARKS) or 1]


def _draw_lines(axes: Axes, panel: TermLines) -> None:
    handles = []
    for at, line in enumerate(panel.lines):
        axes.fill_between(line.x, line.lower, line.upper, color=color(at), alpha=BAND_ALPHA, lw=0)
        handles += axes.plot(line.x, line.estimate, color=color(at), lw=1.6, marker="o" * (len(line.x) == 1))
        if len(marks := _thinned(np.unique(line.rug))):
            ends = RUG_HEIGHT * at, RUG_HEIGHT * (at + 1)
            axes.vlines(
                marks, *ends, color=color(at), lw=0.5, alpha=0.4, transform=axes.get_xaxis_transform()
            )
    axes.margins(y=0.05 + RUG_HEIGHT * len(panel.lines))
    label_dates(axes, panel.lines[0].x)
    if panel.lines[0].label:
        axes.legend(handles, [plain(line.label) for line in panel.lines], frameon=False, fontsize="small")


def _draw_surface(axes: Axes, panel: TermSurface) -> None:
    reach = np.nanmax(np.abs(panel.heights)) or 1.0
    filled = axes.contourf(*panel.grids, panel.heights, 12, cmap="RdBu_r", vmin=-reach, vmax=reach)
    axes.figure.colorbar(filled, ax=axes, pad=0.02, aspect=30).outline.set_visible(False)  # type: ignore[operator]
    axes.plot(*map(_thinned, panel.seen), ".", color="black", ms=1.2, alpha=0.35, mew=0)
    axes.set(xlabel=plain(panel.names[0]), ylabel=plain(panel.names[1]))
    label_dates(axes, panel.grids[0])


def _draw_effects(axes: Axes, panel: TermEffects) -> None:
    is_few = len(panel.labels) <= MOST_LEVEL_LABELS
    axes.vlines(panel.ranks, panel.lower, panel.upper, color=color(0), lw=1.5 if is_few else 0.6, alpha=0.45)
    axes.plot(panel.ranks, panel.estimate, "o", color=color(0), ms=4 if is_few else 1.5)
    if is_few:
        slant: dict[str, Any] = (
            {"rotation": 90, "fontsize": "small"} if sum(map(len, panel.labels)) > 30 else {}
        )
        axes.set_xticks(panel.ranks, [plain(label) for label in panel.labels], **slant)
    else:
        axes.set_xlabel(plain(f"{panel.name}, by rank"))
