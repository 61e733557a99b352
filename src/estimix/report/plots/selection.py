"""The plot of a table of models."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from estimix.report.plots.figure import GUIDE, color, new_figure

MARKERS = "os^D"


def selection_plot(
    table: pd.DataFrame, column: str, label: str, winner: int | None, ax: Axes | None
) -> Figure:
    """``table`` has ``k``, ``family``, ``converged`` and the ``column`` to show. ``winner`` is a row."""
    figure, (panel,) = new_figure(ax=ax)
    for position, (family, rows) in enumerate(table.groupby("family", sort=False)):
        style: dict[str, Any] = {
            "color": color(position),
            "marker": MARKERS[position % len(MARKERS)],
            "markersize": 5.5,
        }
        panel.plot(rows["k"], rows[column], lw=1.3, label=family, **style)
        failed = rows[~rows["converged"]]
        panel.plot(failed["k"], failed[column], ls="", markerfacecolor="white", **style)
    if (~table["converged"] & table[column].notna()).any():
        panel.plot([], [], "o", color=GUIDE, markerfacecolor="white", label="not converged")
    if winner is not None:
        best = table.iloc[winner]
        panel.plot(best["k"], best[column], "o", color="black", fillstyle="none", markersize=14, label="best")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panel.ticklabel_format(axis="y", useOffset=False, style="plain")
    panel.set(xlabel="Components", ylabel=label)
    panel.legend(frameon=False, fontsize="small", labelspacing=0.7)
    return figure
