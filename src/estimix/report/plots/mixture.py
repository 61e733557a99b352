"""Plots of a fitted mixture."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from estimix.aliases import Floats
from estimix.report.plots.figure import COLORS, GUIDE, color, new_figure, plain

BAND_ALPHA = 0.15
ABSENT = 0.005  # a component's line stops where its proportion is this far below its largest
MOST_LEVEL_LABELS = 30


class Panel(NamedTuple):
    """Points (``x``, ``y``), and at each value of ``grid`` every component's line, band and proportion.

    If x is a factor, ``levels`` names its codes.
    """

    name: str
    x: Any
    y: Floats
    grid: Any
    lines: Floats
    lower: Floats
    upper: Floats
    proportions: Floats
    levels: list[str] | None


class Quantiles(NamedTuple):
    """The points of a quantile plot, and its reference line."""

    name: str
    normal: Floats
    observed: Floats
    intercept: float
    slope: float


def components_plot(
    response: str,
    panels: Sequence[Panel],
    membership: Floats,
    level: float,
    is_adjusted: bool,
    ax: Axes | None,
) -> Figure:
    """``membership`` is components x points. A point takes its likeliest colour, paler if that is unsure."""
    figure, axes = new_figure(len(panels), columns=3 if len(panels) == 3 else None, ax=ax)
    k, count = membership.shape
    labels, certainty = membership.argmax(axis=0), np.nan_to_num(membership.max(axis=0), nan=1 / k)
    tint = np.ones(count) if k == 1 else 0.3 + 0.7 * (k * certainty - 1).clip(0, k - 1) / (k - 1)
    colors = 1 - tint[:, None] * (1 - np.array([to_rgb(color(j)) for j in range(k)])[labels])
    size = float(np.clip(4000 / count, 2, 18 if len(panels) == 1 else 9))
    for panel, drawn in zip(panels, axes, strict=True):
        x = panel.x if panel.levels is None else panel.x + _offset(labels, k) + _jitter(count, k)
        drawn.scatter(
            x, panel.y, s=size, c=colors, linewidths=0, alpha=0.9 if count < 1000 else 0.6, zorder=2
        )
        (_draw_lines if panel.levels is None else _draw_levels)(drawn, panel)
        _limit_to_points(drawn, panel)
        drawn.set_xlabel(plain(panel.name))
    name = plain(response) + ", adjusted" * is_adjusted
    handles: list[Any] = [
        Line2D([], [], color=color(j), label="location" if k == 1 else f"component {j}")
        for j in range(min(k, len(COLORS)))
    ]
    handles.append(Patch(color=GUIDE, alpha=2 * BAND_ALPHA, lw=0, label=f"{100 * level:g}% band"))
    if len(panels) == 1:
        axes[0].set_ylabel(name)
    else:
        figure.supylabel(name, fontsize="medium")
    if ax is None:
        figure.legend(handles=handles, loc="outside upper center", ncols=4, frameon=False)
    else:
        ax.legend(handles=handles, frameon=False, fontsize="small")
    return figure


def _draw_lines(axes: Axes, panel: Panel) -> None:
    for j, proportions in enumerate(panel.proportions):
        present = np.where(proportions >= ABSENT * proportions.max(), 1, np.nan)
        lower, line, upper = (present * values[j] for values in (panel.lower, panel.lines, panel.upper))
        axes.fill_between(panel.grid, lower, upper, color=color(j), alpha=BAND_ALPHA, lw=0, zorder=1)
        axes.plot(panel.grid, line, color=color(j), lw=1.6, zorder=3)
    if panel.grid.dtype.kind == "M":
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))


def _draw_levels(axes: Axes, panel: Panel) -> None:
    k, width = len(panel.lines), 0.7 / len(panel.lines)
    for j, (lower, line, upper) in enumerate(zip(panel.lower, panel.lines, panel.upper, strict=True)):
        x = panel.grid + _offset(j, k)
        axes.bar(x, upper - lower, width, lower, color=color(j), alpha=BAND_ALPHA, lw=0, zorder=1)
        axes.hlines(line, x - width / 2, x + width / 2, color=color(j), lw=1.6, zorder=3)
    step = -(-len(panel.grid) // MOST_LEVEL_LABELS)
    names = [plain(level) for level in (panel.levels or [])[::step]]
    slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if sum(map(len, names)) > 30 else {}
    axes.set_xticks(panel.grid[::step], names, **slant)


def _offset(component: Any, k: int) -> Any:
    """Components sit side by side within a level."""
    return 0.8 * (component - (k - 1) / 2) / k


def _jitter(count: int, k: int) -> Floats:
    return np.random.default_rng(0).uniform(-0.3, 0.3, count) / k


def _limit_to_points(axes: Axes, panel: Panel) -> None:
    """Shows every point, and as much of the bands as does not squeeze them."""
    points = panel.y[np.isfinite(panel.y)]
    if len(points) and (spread := np.ptp(points)) > 0:
        low = max(np.fmin.reduce(panel.lower, axis=None, initial=points.min()), points.min() - 0.2 * spread)
        high = min(np.fmax.reduce(panel.upper, axis=None, initial=points.max()), points.max() + 0.2 * spread)
        axes.set_ylim(low - 0.04 * spread, high + 0.04 * spread)


def density_plot(
    response: str,
    edges: Floats,
    heights: Floats,
    grid: Floats,
    densities: Floats,
    outside: int,
    ax: Axes | None,
) -> Figure:
    """``densities`` is components x grid, summing to the mixture's. ``outside`` counts rows in no bin."""
    figure, (panel,) = new_figure(ax=ax)
    label = f"data ({outside:,} far out, not shown)" if outside else "data"
    panel.stairs(heights, edges, fill=True, color="#D5D5D5", label=label)
    panel.plot(grid, densities.sum(axis=0), color="black", lw=1.8, label="fitted")
    for j, density in enumerate(densities if len(densities) > 1 else ()):
        panel.plot(grid, density, color=color(j), lw=1.3, ls="--", label=f"component {j}" * (j < len(COLORS)))
    panel.set(xlabel=plain(response), ylabel="Density", ylim=(0, None))
    panel.legend(frameon=False, fontsize="small")
    return figure


def qq_plot(panels: Sequence[Quantiles], ax: Axes | None) -> Figure:
    figure, axes = new_figure(len(panels), size=(4.2, 4.0), ax=ax)
    for panel, drawn in zip(panels, axes, strict=True):
        drawn.plot(panel.normal, panel.observed, "o", color=color(0), markersize=3.5, markeredgewidth=0)
        ends = panel.normal[[0, -1]]
        drawn.plot(ends, panel.intercept + panel.slope * ends, color=GUIDE, lw=1, zorder=1)
        drawn.set(xlabel="Normal quantile", ylabel=plain(panel.name))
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
