"""Plots of a fitted mixture."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from estimix.aliases import Floats, Ints
from estimix.report.plots.figure import COLORS, GUIDE, color, label_dates, new_figure, plain

BAND_ALPHA = 0.15
ABSENT = 0.005  # a component's line stops where its proportion is this far below its largest
MOST_LEVEL_LABELS = 30
MOST_DECADES = 8  # that are labelled on a log axis with a zero
JITTERED_RANGE = 40  # of whole numbers; over a longer one, a fraction of a step would not be seen
BARS, ZEROS = "#D5D5D5", "#555555"
# A triangle points to where the true value lies.
CENSORED_MARKS = {"left": "v", "right": "^", "interval": "d"}
SHADED = "#9A9A9A"
AMONG_PATHS = {"lw": 2.4, "path_effects": [withStroke(linewidth=4.4, foreground="white")]}
SHARE_MARKS: dict[str, Any] = {"marker": "D", "ls": "", "ms": 4.5, "color": "black", "zorder": 4}


class ResponseAxis(NamedTuple):
    """A log axis reaches zero if it is ``linear_below`` some value. ``levels`` names a binary's 0 and 1."""

    name: str
    is_whole: bool = False
    is_log: bool = False
    linear_below: float = 0.0
    levels: list[str] | None = None


class Curves(NamedTuple):
    """At each value of ``grid``, every component's line, band and proportion.

    ``zero`` is the chance of an extra zero, if that varies along the grid.
    """

    grid: Any
    lines: Floats
    band: tuple[Floats, Floats] | None
    proportions: Floats
    zero: Floats | None


class Panel(NamedTuple):
    """Points (``x``, ``y``), and a binary response's ``shares``. ``levels`` names a factor's codes.

    ``paths`` holds the points to join for each group.
    """

    name: str
    x: Any
    y: Floats
    levels: list[str] | None
    curves: Curves
    shares: tuple[Any, Floats] | None
    paths: Sequence[Ints]


class Scatter(NamedTuple):
    """``membership`` has a row a component, and perhaps one for extra zeros. ``sizes`` scale the points.

    ``censored`` holds the rows of each of `CENSORED_MARKS` that has any.
    """

    axis: ResponseAxis
    panels: Sequence[Panel]
    membership: Floats
    sizes: Floats | None
    is_discrete: bool
    band_name: str
    is_adjusted: bool
    censored: dict[str, Any]


class Histogram(NamedTuple):
    """``fitted`` is components x grid, without the extra zeros. ``outside`` counts rows in no bin.

    ``zeros`` holds the data's share of zeros, and the fitted share of extra ones. ``censored`` is the
    part of ``heights`` that is of censored rows.
    """

    axis: ResponseAxis
    edges: Floats
    heights: Floats
    grid: Floats
    fitted: Floats
    outside: int
    is_discrete: bool
    zeros: tuple[float, float] | None
    censored: Floats | None


class Quantiles(NamedTuple):
    """The points of a quantile plot, the two ends of its reference line, and which points are censored."""

    axis: ResponseAxis
    normal: Floats
    observed: Floats
    line: Floats
    censored: Any


def components_plot(scatter: Scatter, ax: Axes | None) -> Figure:
    panels, axis = scatter.panels, scatter.axis
    figure, axes = new_figure(len(panels), columns=3 if len(panels) == 3 else None, ax=ax)
    k, count = len(panels[0].curves.lines), len(panels[0].y)
    labels, colors = scatter.membership.argmax(axis=0), _point_colors(scatter.membership, k)
    size: Any = float(np.clip(4000 / count, 2, 18 if len(panels) == 1 else 9))
    if scatter.sizes is not None:
        size = size * np.sqrt(scatter.sizes / np.median(scatter.sizes)).clip(0.3, 6)
    for panel, drawn in zip(panels, axes, strict=True):
        scale_axis(drawn, "y", axis)
        x, y = _spread_points(panel, scatter, np.where(labels < k, _offset(labels, k), 0))
        marks = np.broadcast_to(size * (0.4 if panel.paths else 1), count)
        draw_points(drawn, x, y, marks, colors, scatter.censored)
        if panel.paths:
            _draw_paths(drawn, x, y, panel.paths, colors)
        (_draw_lines if panel.levels is None else _draw_levels)(drawn, panel)
        if panel.shares is not None:
            drawn.plot(*panel.shares, **SHARE_MARKS)
        if panel.curves.zero is not None:
            _draw_zero_chance(drawn, panel)
        limit_to_points(drawn, y, panel.curves.band, axis)
        drawn.set_xlabel(plain(panel.name))
    name = plain(axis.name) + ", adjusted" * (scatter.is_adjusted and axis.levels is None)
    if len(panels) == 1:
        axes[0].set_ylabel(name)
    else:
        figure.supylabel(name, fontsize="medium")
    handles = _legend_handles(scatter)
    if ax is None:
        longest = max(len(handle.get_label()) for handle in handles)
        columns = 4 if len(panels) > 2 or longest < 15 else 3 if longest < 23 or len(panels) > 1 else 2
        figure.legend(handles=handles, loc="outside upper center", ncols=columns, frameon=False)
    else:
        ax.legend(handles=handles, frameon=False, fontsize="small")
    return figure


def draw_points(
    axes: Axes, x: Any, y: Floats, sizes: Floats, colors: Floats, censored: dict[str, Any]
) -> None:
    style: dict[str, Any] = {"alpha": 0.9 if len(y) < 1000 else 0.6, "zorder": 2}
    rows = ~np.any([np.zeros(len(y), dtype=bool), *censored.values()], axis=0)
    axes.scatter(x[rows], y[rows], s=sizes[rows], c=colors[rows], linewidths=0, **style)
    style |= {"facecolors": "none", "linewidths": 0.7}
    for side, rows in censored.items():
        axes.scatter(
            x[rows],
            y[rows],
            s=1.5 * sizes[rows],
            marker=CENSORED_MARKS[side],
            edgecolors=colors[rows],
            **style,
        )


def _draw_paths(axes: Axes, x: Any, y: Floats, paths: Sequence[Ints], colors: Floats) -> None:
    points = np.column_stack([axes.convert_xunits(x), y])
    alpha, shades = np.clip(5 / np.sqrt(len(paths)), 0.15, 0.6), colors[[rows[0] for rows in paths]]
    lines = LineCollection([points[rows] for rows in paths], colors=shades, linewidths=0.7, alpha=alpha)
    axes.add_collection(lines, autolim=False).set_zorder(1.5)


def _point_colors(membership: Floats, k: int) -> Floats:
    """A point takes its likeliest colour, paler if that is unsure."""
    classes, count = membership.shape
    certainty = np.nan_to_num(membership.max(axis=0), nan=1 / classes)
    tint = (
        np.ones(count) if classes == 1 else 0.3 + 0.7 * ((classes * certainty - 1) / (classes - 1)).clip(0, 1)
    )
    palette = np.array([to_rgb(shade) for shade in (*map(color, range(k)), ZEROS)])
    return 1 - tint[:, None] * (1 - palette[membership.argmax(axis=0)])


def _spread_points(panel: Panel, scatter: Scatter, sides: Floats) -> tuple[Any, Floats]:
    """Levels and whole numbers are jittered, or their points would hide each other."""
    x, y, axis = panel.x, panel.y, scatter.axis
    across, up = np.random.default_rng(0).uniform(-0.3, 0.3, (2, len(y)))
    if panel.levels is not None:
        x = x + sides + across / len(panel.curves.lines)
    elif (
        scatter.is_discrete
        and x.dtype.kind != "M"
        and 0 < np.ptp(x) < JITTERED_RANGE * (gap := _smallest_gap(x))
    ):
        x = x + across * gap / 2
    if axis.is_whole and (axis.is_log or np.ptp(y) < JITTERED_RANGE):
        y = y + up * (0.1 if axis.levels else 0.7)
    return x, y


def _smallest_gap(x: Floats) -> float:
    return float(np.diff(np.unique(x).astype(float)).min(initial=np.inf))


def _legend_handles(scatter: Scatter) -> list[Any]:
    panel = scatter.panels[0]
    k = len(panel.curves.lines)
    line = "probability" if scatter.axis.levels else "mean" if scatter.is_discrete else "median"
    handles: list[Any] = [
        Line2D([], [], color=color(j), label=line if k == 1 else f"component {j}")
        for j in range(min(k, len(COLORS)))
    ]
    if panel.curves.band is not None:
        handles.append(Patch(color=GUIDE, alpha=2 * BAND_ALPHA, lw=0, label=plain(scatter.band_name)))
    for side in scatter.censored:
        mark = CENSORED_MARKS[side]
        handles.append(Line2D([], [], color=ZEROS, ls="", marker=mark, mfc="none", label=f"{side}-censored"))
    if panel.shares is not None:
        handles.append(
            Line2D([], [], label="observed share" + ", adjusted" * scatter.is_adjusted, **SHARE_MARKS)
        )
    if len(scatter.membership) > k and (scatter.membership.argmax(axis=0) == k).any():
        handles.append(Line2D([], [], color=ZEROS, ls="", marker=".", label="extra zeros"))
    if any(each.curves.zero is not None for each in scatter.panels):
        handles.append(Line2D([], [], color=ZEROS, ls="--", label="chance of an extra zero (right)"))
    return handles


def scale_axis(axes: Axes, side: str, axis: ResponseAxis) -> None:
    """Sets up the x or y axis for a response."""
    ruler, set_scale = getattr(axes, f"{side}axis"), getattr(axes, f"set_{side}scale")
    if axis.levels is not None and side == "x":
        ruler.set_ticks([0, 1], [plain(level) for level in axis.levels])
    elif axis.levels is not None:
        first, second = map(plain, axis.levels)
        ruler.set_ticks([0, 0.25, 0.5, 0.75, 1], [first, "0.25", "0.5", "0.75", second])
    elif axis.is_log:
        if axis.linear_below:
            set_scale("symlog", linthresh=axis.linear_below, linscale=0.4, subs=range(2, 10))
            ruler.get_major_locator().set_params(numticks=MOST_DECADES)
        else:
            set_scale("log")
        ruler.set_major_formatter("{x:g}")
        ruler.set_minor_formatter(partial(_between_decades, ruler, axis.linear_below))
    elif axis.is_whole:
        ruler.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def _between_decades(ruler: Any, floor: float, value: float, _: int) -> str:
    """A short log axis has too few powers of ten to be read by them alone."""
    low, high = ruler.get_view_interval()
    low = max(low, floor)
    is_labelled = high < 8 * low or (high < 300 * low and f"{value:.0e}"[0] in "25")
    return f"{value:g}" if is_labelled and value >= low else ""


def _draw_lines(axes: Axes, panel: Panel) -> None:
    grid, lines, band, proportions, _ = panel.curves
    for j, shares in enumerate(proportions):
        present = np.where(shares >= ABSENT * shares.max(), 1, np.nan)
        if band is not None:
            lower, upper = (present * ends[j] for ends in band)
            axes.fill_between(grid, lower, upper, color=color(j), alpha=BAND_ALPHA, lw=0, zorder=1)
        style: dict[str, Any] = AMONG_PATHS if panel.paths else {"lw": 1.6}
        axes.plot(grid, present * lines[j], color=color(j), zorder=3, **style)
    label_dates(axes, grid)


def _draw_levels(axes: Axes, panel: Panel) -> None:
    grid, lines, band, *_ = panel.curves
    k, width = len(lines), 0.7 / len(lines)
    for j, line in enumerate(lines):
        x = grid + _offset(j, k)
        if band is not None:
            lower, upper = (ends[j] for ends in band)
            axes.bar(x, upper - lower, width, lower, color=color(j), alpha=BAND_ALPHA, lw=0, zorder=1)
        axes.hlines(line, x - width / 2, x + width / 2, color=color(j), lw=1.6, zorder=3)
    step = -(-len(grid) // MOST_LEVEL_LABELS)
    names = [plain(level) for level in (panel.levels or [])[::step]]
    slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if sum(map(len, names)) > 30 else {}
    axes.set_xticks(grid[::step], names, **slant)


def _draw_zero_chance(axes: Axes, panel: Panel) -> None:
    grid, *_, zero = panel.curves
    right, style = _probability_axis(axes), {"color": ZEROS, "linestyle": "--", "lw": 1.3}
    if panel.levels is None:
        right.plot(grid, zero, **style)
    else:
        right.hlines(zero, grid - 0.4, grid + 0.4, **style)


def _probability_axis(axes: Axes) -> Any:
    right = axes.twinx()
    right.set_ylim(0, 1)
    right.yaxis.set_major_formatter("{x:.0%}")
    right.tick_params(colors=ZEROS)
    right.spines[["top", "left", "bottom"]].set_visible(False)
    return right


def _offset(component: Any, k: int) -> Any:
    """Components sit side by side within a level."""
    return 0.8 * (component - (k - 1) / 2) / k


def limit_to_points(axes: Axes, y: Floats, band: tuple[Floats, Floats] | None, axis: ResponseAxis) -> None:
    """Shows every point, and as much of the bands as does not squeeze them."""
    scale = axes.yaxis.get_transform()
    points = scale.transform(y[np.isfinite(y)])
    if band is not None and len(points) and (spread := np.ptp(points)) > 0:
        lower, upper = (scale.transform(ends.ravel()) for ends in band)
        low = max(np.fmin.reduce(lower, initial=points.min()), points.min() - 0.2 * spread)
        high = min(np.fmax.reduce(upper, initial=points.max()), points.max() + 0.2 * spread)
        low, high = scale.inverted().transform(np.array([low - 0.04 * spread, high + 0.04 * spread]))
        axes.set_ylim(max(low, -0.6 * axis.linear_below) if axis.linear_below else low, high)


def density_plot(histogram: Histogram, ax: Axes | None) -> Figure:
    figure, (panel,) = new_figure(ax=ax)
    axis, grid, fitted = histogram.axis, histogram.grid, histogram.fitted
    scale_axis(panel, "x", axis)
    label = f"data ({histogram.outside:,} far out, not shown)" if histogram.outside else "data"
    handles = (_draw_bars if histogram.is_discrete else _draw_density)(panel, histogram, label)
    if histogram.censored is not None:
        label = "censored, placed by the fit"
        handles.insert(
            1, panel.stairs(histogram.censored, histogram.edges, fill=True, color=SHADED, label=label)
        )
    for j, own in enumerate(fitted if len(fitted) > 1 else ()):
        marker = "." if histogram.is_discrete else ""
        lines = panel.plot(grid, own, color=color(j), lw=1.3, ls="--", marker=marker, label=f"component {j}")
        handles += lines * (j < len(COLORS))
    panel.set(xlabel=plain(axis.name), ylim=(0, None if axis.levels is None else 1))
    panel.legend(handles=handles, frameon=False, fontsize="small")
    return figure


def _draw_bars(axes: Axes, histogram: Histogram, label: str) -> list[Any]:
    edges, grid, total = histogram.edges, histogram.grid, histogram.fitted.sum(axis=0)
    bars = axes.bar(edges[:-1], histogram.heights, np.diff(edges), align="edge", color=BARS, label=label)
    for bar in bars if len(bars) <= 100 else ():
        bar.set(edgecolor="white", linewidth=1)
    extra = []
    if histogram.zeros is not None:
        ends = total[0], total[0] + histogram.zeros[1]
        extra = axes.plot(grid[[0, 0]], ends, color=ZEROS, lw=4, solid_capstyle="butt", label="extra zeros")
        total[0] = ends[1]
    style = "o" if histogram.axis.levels else "o-"
    axes.set_ylabel("Probability")
    return [bars, *axes.plot(grid, total, style, color="black", lw=1, ms=4, zorder=3, label="fitted"), *extra]


def _draw_density(axes: Axes, histogram: Histogram, label: str) -> list[Any]:
    handles = [
        axes.stairs(histogram.heights, histogram.edges, fill=True, color=BARS, label=label),
        *axes.plot(histogram.grid, histogram.fitted.sum(axis=0), color="black", lw=1.8, label="fitted"),
    ]
    axes.set_ylabel("Density of log10" if histogram.axis.is_log else "Density")
    if histogram.zeros is not None:
        right, (observed, fitted) = _probability_axis(axes), histogram.zeros
        style = {"color": ZEROS, "lw": 7, "alpha": 0.5, "solid_capstyle": "butt"}
        handles += right.plot([0, 0], [0, observed], label="zeros (right)", **style)
        right.plot(0, fitted, "o", color="black", ms=5)
        right.set_ylabel("Share of zeros", color=ZEROS)
        if below := histogram.axis.linear_below:
            axes.set_xlim(left=-0.4 * below)
    return handles


def qq_plot(panels: Sequence[Quantiles], ax: Axes | None) -> Figure:
    figure, axes = new_figure(len(panels), size=(4.2, 4.0), ax=ax)
    for panel, drawn in zip(panels, axes, strict=True):
        scale_axis(drawn, "y", panel.axis)
        rows = slice(None) if panel.censored is None else ~panel.censored
        drawn.plot(
            panel.normal[rows], panel.observed[rows], "o", color=color(0), markersize=3.5, markeredgewidth=0
        )
        if panel.censored is not None:
            points = panel.normal[panel.censored], panel.observed[panel.censored]
            drawn.plot(
                *points, "o", color=color(1), ms=3.5, mfc="none", mew=0.6, label="censored, placed by the fit"
            )
            drawn.legend(frameon=False, fontsize="small")
        drawn.plot(panel.normal[[0, -1]], panel.line, color=GUIDE, lw=1, zorder=1)
        drawn.set(xlabel="Normal quantile", ylabel=plain(panel.axis.name))
    return figure


def convergence_plot(
    name: str, history: Floats, em_steps: int, rivals: Sequence[float], converged: bool, ax: Axes | None
) -> Figure:
    """``history`` begins with the start, and its first ``em_steps`` steps are EM."""
    figure, (panel,) = new_figure(ax=ax)
    steps = np.arange(len(history))
    panel.plot(steps, history, color=GUIDE, lw=1)
    for label, part, shade in (
        ("start", slice(1), "black"),
        ("EM step", slice(1, em_steps + 1), color(0)),
        ("Newton step", slice(em_steps + 1, None), color(1)),
    ):
        if len(steps[part]):
            panel.plot(steps[part], history[part], "o", color=shade, markersize=4, label=label)
    # Those below the start would squeeze the climb against the top.
    for number, height in enumerate(rival for rival in rivals if rival >= history[0]):
        panel.axhline(height, color=GUIDE, ls=":", lw=0.8, label="other starts' ends" * (number == 0))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panel.ticklabel_format(axis="y", useOffset=False, style="plain")
    panel.set(xlabel="Step", ylabel=name, title="" if converged else "Not converged")
    if len(history):
        panel.legend(loc="lower right", framealpha=1, edgecolor="white")
    return figure
