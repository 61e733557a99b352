"""Centile charts and worm plots."""

from collections.abc import Sequence
from textwrap import shorten
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from estimix.aliases import Floats
from estimix.report.plots.figure import GUIDE, color, label_dates, new_figure, plain
from estimix.report.plots.mixture import BAND_ALPHA, ResponseAxis, draw_points, limit_to_points, scale_axis

POINTS = "#8C8C8C"
_STYLES = ("-", (0, (5, 1.5)), (0, (1.5, 1.2)))


class CentilePanel(NamedTuple):
    """``curves`` is centiles by ``grid``, and ``shares`` are those of the rows below each."""

    title: str
    x: Any
    y: Floats
    censored: dict[str, Any]
    grid: Any
    curves: Floats
    shares: Floats


class Chart(NamedTuple):
    """``where`` says what other covariates are held at."""

    name: str
    axis: ResponseAxis
    percents: Floats
    panels: Sequence[CentilePanel]
    where: Sequence[str]
    is_moved: bool


class Worm(NamedTuple):
    """Points (``normal``, ``deviations``), and along ``grid`` their envelope and their cubic trend."""

    title: str
    n_rows: int
    normal: Floats
    deviations: Floats
    censored: Any
    grid: Floats
    envelope: Floats
    trend: Floats | None


def centiles_plot(chart: Chart, ax: Axes | None) -> Figure:
    count = len(chart.panels)
    figure, axes = new_figure(count, size=(7.4, 4.6) if count == 1 else (5.4, 3.8), ax=ax)
    every = np.concatenate([panel.y for panel in chart.panels])
    curves = np.hstack([panel.curves for panel in chart.panels])
    for panel, drawn in zip(chart.panels, axes, strict=True):
        scale_axis(drawn, "y", chart.axis)
        y, n = panel.y, len(panel.y)
        if chart.axis.is_whole:
            y = y + np.random.default_rng(0).uniform(-0.2, 0.2, n)
        size = np.full(n, np.clip(4000 / n, 2, 12))
        draw_points(drawn, panel.x, y, size, np.tile(to_rgb(POINTS), (n, 1)), panel.censored)
        drawn.legend(
            handles=_draw_curves(drawn, panel, chart.percents)[::-1],
            title="Centile: rows below",
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
            fontsize="small",
            title_fontsize="small",
            alignment="left",
        )
        limit_to_points(drawn, every, (curves[0], curves[-1]), chart.axis)
        label_dates(drawn, panel.grid)
        drawn.set(xlabel=plain(chart.name), ylabel=plain(chart.axis.name) + ", adjusted" * chart.is_moved)
        title = ", ".join([*([panel.title] if panel.title else []), *chart.where])
        drawn.set_title(plain(shorten(title, 90 if count == 1 else 60)), fontsize="medium")
    return figure


def _draw_curves(axes: Axes, panel: CentilePanel, percents: Floats) -> list[Line2D]:
    """The median is black. Centiles as far below it as others are above share a colour."""
    distances = np.round(np.abs(percents - 50), 9)
    ranks = np.searchsorted(np.unique(distances[distances > 0]), distances)
    lines = []
    for percent, rank, curve, share in zip(percents, ranks, panel.curves, panel.shares, strict=True):
        style: dict[str, Any] = {"color": color(rank % 5), "lw": 1.3, "ls": _STYLES[rank // 5 % 3]}
        style = {"color": "black", "lw": 1.8} if percent == 50 else style
        places = 2 if min(percent, 100 - percent) < 1 else 1
        lines += axes.plot(panel.grid, curve, label=f"{percent:g}: {share:.{places}%}", zorder=3, **style)
    return lines


def worm_plot(worms: Sequence[Worm], note: str, level: float, ax: Axes | None) -> Figure:
    figure, axes = new_figure(len(worms), columns=3 if len(worms) == 3 else None, ax=ax)
    reach = max(np.abs(worm.normal).max(initial=worm.grid[-1]) for worm in worms)
    # A lone outlier must not flatten every worm. It is marked at the edge.
    wide = max(np.abs(worm.envelope).max() for worm in worms)
    height = 1.08 * np.clip(max(np.abs(worm.deviations).max() for worm in worms), 0.7 * wide, 3 * wide)
    for worm, drawn in zip(worms, axes, strict=True):
        label = f"{100 * level:g}% envelope"
        drawn.fill_between(worm.grid, *worm.envelope, color=GUIDE, alpha=BAND_ALPHA, lw=0, label=label)
        drawn.axhline(0, color=GUIDE, lw=0.8)
        is_censored = np.zeros(len(worm.normal), bool) if worm.censored is None else worm.censored
        for rows, face in ((~is_censored, color(0)), (is_censored, "none")):
            if rows.any():
                points = worm.normal[rows], worm.deviations[rows]
                drawn.plot(*points, "o", color=color(0), mfc=face, ms=2.8, mew=0.5 * (face == "none"))
        for side, mark in ((1, "^"), (-1, "v")):
            if len(beyond := worm.normal[side * worm.deviations > height]):
                drawn.plot(beyond, np.full(len(beyond), 0.97 * side * height), mark, color=color(0), ms=4)
        if worm.trend is not None:
            drawn.plot(worm.grid, worm.trend, color=color(1), lw=1.3, label="cubic trend")
        drawn.set(xlim=(-1.05 * reach, 1.05 * reach), ylim=(-height, height))
        count = f"n = {worm.n_rows:,}"
        drawn.set_title(plain(f"{worm.title} ({count})" if worm.title else count), fontsize="medium")
    axes[0].legend(loc="upper center", ncols=2, frameon=False, fontsize="small")
    if note and ax is None:
        figure.suptitle(note, fontsize="small", color=GUIDE)
    if len(worms) == 1:
        axes[0].set(xlabel="Normal quantile", ylabel="Deviation")
    else:
        figure.supxlabel("Normal quantile", fontsize="medium")
        figure.supylabel("Deviation", fontsize="medium")
    return figure
