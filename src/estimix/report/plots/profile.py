"""The plot of a profile likelihood."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter
from numpy.typing import NDArray

from estimix.aliases import Floats
from estimix.report.numbers import format_number
from estimix.report.plots.figure import GUIDE, color, new_figure, plain

LEVELLED_OFF = 0.02  # a tail this near its last height adds nothing to the picture
LOG_AXIS_RATIO = 30


def plot_profile(
    name: str,
    values: Floats,
    heights: Floats,
    converged: NDArray[np.bool_],
    *,
    estimate: float,
    interval: tuple[float, float],
    level: float,
    cutoff: float,
    ax: Axes | None,
) -> Figure:
    """``heights`` and ``cutoff`` are log-likelihoods less the maximum, and ``values`` ascend."""
    figure, (panel,) = new_figure(ax=ax)
    shown = _worth_showing(values, heights, estimate)
    values, heights, converged = values[shown], heights[shown], converged[shown]
    panel.plot(values, heights, color=color(0), marker=".", markersize=4)
    if not converged.all():
        panel.plot(values[~converged], heights[~converged], "x", color=color(1), label="did not converge")
    lower, upper = map(format_number, interval)
    panel.axhline(cutoff, color=GUIDE, linestyle="--", label=f"{100 * level:g}% interval: {lower} to {upper}")
    if values[0] > 0 and values[-1] > LOG_AXIS_RATIO * values[0]:
        panel.set_xscale("log")
        panel.xaxis.set_major_formatter(LogFormatter())
    left, right = panel.get_xlim()
    panel.axvspan(max(interval[0], left), min(interval[1], right), color=color(0), alpha=0.08, linewidth=0)
    panel.axvline(
        np.clip(estimate, left, right),
        color=GUIDE,
        linestyle=":",
        label=f"estimate: {format_number(estimate)}",
    )
    panel.set(xlim=(left, right), xlabel=plain(name), ylabel="Profile log-likelihood, less its maximum")
    panel.set_ylim(top=max(heights.max(), 0) + 0.15)
    panel.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return figure


def _worth_showing(values: Floats, heights: Floats, estimate: float) -> slice:
    """Leaves out infinity, and the far part of a flat tail, which would squeeze the rest against one edge."""
    first, last = 0, len(values) - 1
    while last > 2 and values[last] != estimate and abs(heights[last - 2] - heights[-1]) < LEVELLED_OFF:
        last -= 1
    while (
        first < last - 2 and values[first] != estimate and abs(heights[first + 2] - heights[0]) < LEVELLED_OFF
    ):
        first += 1
    return slice(first + int(np.isinf(values[first])), last + int(np.isfinite(values[last])))
