"""Plots of an objective, and of the paths that searches took over it."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from estimix.aliases import Floats
from estimix.report.numbers import format_number
from estimix.report.plots.figure import GUIDE, color, new_figure, plain


def plot_surface(
    names: Sequence[str],
    axes: Sequence[Floats],
    surface: Floats,
    best: Floats,
    maximize: bool,
    paths: Sequence[Floats],
    ax: Axes | None,
) -> Figure:
    """A curve or contours. ``best`` and each row of a path hold the parameters, then the value."""
    figure, (panel,) = new_figure(ax=ax)
    surface = np.where(np.isfinite(surface), surface, np.nan)
    if len(names) == 1:
        panel.plot(axes[0], surface, color=GUIDE, marker="." if surface.size <= 100 else None)
        panel.set(xlabel=plain(names[0]), ylabel="Value")
    else:
        _contours(figure, panel, axes, surface, maximize)
        panel.set(xlabel=plain(names[0]), ylabel=plain(names[1]))
    for number, path in enumerate(paths):
        first = number == 0
        panel.plot(
            *path.T[:2], ".-", color=color(1), linewidth=1, markersize=4, label="path" if first else None
        )
        panel.plot(*path[0, :2], "o", color=color(1), mfc="white", label="start" if first else None)
    where = ", ".join(map(format_number, best[:-1]))
    panel.plot(*best[:2], "*", color="black", mec="white", markersize=14, label=f"best: {where}")
    panel.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    return figure


def _contours(figure: Figure, panel: Axes, axes: Sequence[Floats], surface: Floats, maximize: bool) -> None:
    values = surface[~np.isnan(surface)]
    if values.size == 0 or min(surface.shape) < 2:
        return
    # Levels at quantiles, crowded towards the best value, show a valley's floor as well as its walls.
    shares = np.linspace(0, 1, 13) ** 2
    levels = np.unique(np.quantile(values, 1 - shares if maximize else shares))
    if len(levels) > 1:
        shades = "Blues" if maximize else "Blues_r"
        filled = panel.contourf(
            *axes, surface.T, levels, cmap=shades, norm=BoundaryNorm(levels, 256), alpha=0.75
        )
        digits = int(np.clip(np.log10(np.abs(levels[1:] / np.diff(levels)).max() + 1) + 2, 3, 16))
        figure.colorbar(filled, ax=panel, label="Value", format=FuncFormatter(lambda v, _: f"{v:.{digits}g}"))


def plot_progress(paths: Sequence[Floats], maximize: bool, ax: Axes | None) -> Figure:
    """How far each point of each path falls short of the end of the first."""
    figure, (panel,) = new_figure(ax=ax)
    for number, path in enumerate(paths):
        gaps = np.abs(path[:, -1] - paths[0][-1, -1])
        panel.plot(np.where(gaps > 0, gaps, np.nan), ".-", color=color(number), linewidth=1, markersize=4)
    if any(np.isfinite(line.get_ydata()).any() for line in panel.lines):
        panel.set_yscale("log")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.set(xlabel="Step", ylabel=f"Distance {'below' if maximize else 'above'} the best value")
    return figure
