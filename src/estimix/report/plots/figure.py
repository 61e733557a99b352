"""What every plot starts from: a figure, the colours, and labels that show the user's text as written."""

import math

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
GUIDE = "#666666"  # reference lines
MAX_PANELS = 100


def color(position: int) -> str:
    """The colour of a chain or component."""
    return COLORS[position % len(COLORS)]


def plain(text: object) -> str:
    """``text`` as a label. Unescaped, a pair of dollar signs would be typeset as mathematics."""
    return str(text).replace("$", r"\$")


def label_dates(axes: Axes, x: np.ndarray) -> None:
    if x.dtype.kind == "M":
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))


def new_figure(
    panels: int = 1,
    *,
    columns: int | None = None,
    size: tuple[float, float] | None = None,
    ax: Axes | None = None,
) -> tuple[Figure, list[Axes]]:
    """A figure and a flat list of its panels, each ``size`` inches. One panel may be the user's ``ax``."""
    if ax is not None:
        if panels != 1:
            raise ValueError(f"ax holds one panel, but this plot has {panels}.")
        return ax.figure.figure, [ax]
    if not 1 <= panels <= MAX_PANELS:
        raise ValueError(f"A plot holds 1 to {MAX_PANELS} panels, not {panels:,}. Choose which to show.")
    columns = min(panels, columns or math.ceil(math.sqrt(panels)))
    rows = math.ceil(panels / columns)
    width, height = size or ((6.0, 4.0) if panels == 1 else (3.8, 2.7))
    figure = plt.figure(figsize=(width * columns, height * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, position + 1) for position in range(panels)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes
