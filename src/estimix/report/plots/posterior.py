"""Plots of a sampler's draws."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from estimix.aliases import Floats, Ints
from estimix.report.plots.figure import GUIDE, color, new_figure, plain

CURVE_POINTS = 200
PRIOR_REACH = 10  # times the data's range: an axis that reached further would hide their own curve
TRACE_BINS = 2_000  # more than a panel's width in pixels
LEGEND_CHAINS = 8


def trace_plot(names: Sequence[str], iterations: Ints, draws: Floats, warmup: int | None) -> Figure:
    """``draws`` is parameters x chains x draws. The first ``warmup`` iterations are shaded."""
    figure, axes = new_figure(len(names), columns=1 if len(names) <= 4 else 2, size=(7.0, 2.0))
    for name, chains, panel in zip(names, draws, axes, strict=True):
        for index, values in enumerate(chains):
            shown = _extremes(values)
            label = f"chain {index}" if len(chains) <= LEGEND_CHAINS else None
            panel.plot(iterations[shown], values[shown], color=color(index), lw=0.6, alpha=0.75, label=label)
        if warmup is not None:
            colors = [color(index) for index in range(len(chains))]
            panel.scatter(np.zeros(len(chains)), chains[:, 0], s=14, c=colors, zorder=3)  # the starts
            panel.axvspan(0, warmup, color=GUIDE, alpha=0.15, lw=0, label="warm-up")
        panel.set_ylabel(plain(name))
        panel.margins(x=0.01, y=0.08)
    figure.supxlabel("Iteration", fontsize="medium")
    _shared_legend(figure, line_width=2)
    return figure


def autocorrelation_plot(names: Sequence[str], correlations: Floats) -> Figure:
    """``correlations`` is parameters x lags."""
    figure, axes = _grid(names)
    for values, panel in zip(correlations, axes, strict=True):
        panel.vlines(np.arange(len(values)), 0, values, color=color(0), lw=2)
        panel.axhline(0, color=GUIDE, lw=0.8)
        panel.set(xlabel="Lag", ylim=(min(-0.2, np.nan_to_num(values).min() - 0.05), 1.05))
        panel.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    figure.supylabel("Autocorrelation", fontsize="medium")
    return figure


def histogram_plot(
    names: Sequence[str], draws: Floats, means: Floats, limits: Floats, level: float, truth: Floats
) -> Figure:
    """``draws`` is parameters x draws. ``truth`` is NaN where there is none."""
    figure, axes = _grid(names)
    for values, mean, (lower, upper), true, panel in zip(draws, means, limits, truth, axes, strict=True):
        edges = _edges(values, 0.001)
        panel.stairs(_density(values, edges), edges, fill=True, color=color(5), alpha=0.8)
        panel.axvline(mean, color=color(0), label="mean")
        panel.axvline(lower, color=color(0), ls="--", lw=1, label=f"{100 * level:g}% interval")
        panel.axvline(upper, color=color(0), ls="--", lw=1)
        if not np.isnan(true):
            panel.axvline(true, color=color(1), lw=2, label="true value")
        panel.locator_params(axis="x", nbins=5)
    figure.supylabel("Posterior density", fontsize="medium")
    _shared_legend(figure)
    return figure


def predictive_plot(response: str, observed: Floats, simulated: Floats, ax: Axes | None) -> Figure:
    """``simulated`` is replicates x rows. Each histogram is drawn as a line through its bars' tops."""
    figure, (panel,) = new_figure(ax=ax)
    bulk = _edges(simulated.ravel(), 0.001)
    bins = int(np.clip(2 * len(observed) ** (1 / 3), 6, 60))
    edges = np.linspace(min(bulk[0], observed.min()), max(bulk[-1], observed.max()), bins + 1)
    centres = (edges[1:] + edges[:-1]) / 2
    lines = panel.plot(centres, np.transpose([_density(y, edges) for y in simulated]))
    for line in lines:
        line.set(color=color(5), lw=0.8, alpha=0.4)
    lines[0].set_label("simulated")
    panel.plot(centres, _density(observed, edges), color="black", lw=2, label="observed")
    panel.set(xlabel=plain(response), ylabel="Density", title="Posterior predictive check", ylim=(0, None))
    panel.legend(frameon=False)
    return figure


def prior_predictive_plot(response: str, observed: Floats, simulated: Floats, ax: Axes | None) -> Figure:
    """Cumulative curves, which need no bins, and so can show data sets of very different spreads."""
    figure, (panel,) = new_figure(ax=ax)
    shares = np.linspace(0, 1, min(len(observed), CURVE_POINTS))
    low, high = observed.min(), observed.max()
    reach = PRIOR_REACH * (high - low)
    curves = np.quantile(
        simulated.clip(low - 1e3 * reach, high + 1e3 * reach), shares, axis=1, method="nearest"
    )
    lines = panel.step(curves, shares, where="post", color=color(5), lw=0.8, alpha=0.4)
    lines[0].set_label("simulated")
    panel.step(
        np.quantile(observed, shares, method="nearest"),
        shares,
        where="post",
        color="black",
        lw=2,
        label="observed",
    )
    first, last = np.quantile(curves, [0.1, 0.9]).clip(low - reach, high + reach)
    panel.set(xlabel=plain(response), ylabel="Share at or below", title="Prior predictive check")
    panel.set(xlim=(min(first, low), max(last, high)), ylim=(0, 1))
    panel.legend(frameon=False)
    return figure


def _grid(names: Sequence[str]) -> tuple[Figure, list[Axes]]:
    figure, axes = new_figure(len(names), columns=3 if len(names) == 3 else None)
    for name, panel in zip(names, axes, strict=True):
        panel.set_title(plain(name))
    return figure, axes


def _shared_legend(figure: Figure, line_width: float | None = None) -> None:
    entries: dict[str, Artist] = {}
    for panel in figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    if entries:
        legend = figure.legend(entries.values(), entries, loc="outside upper center", ncols=5, frameon=False)
        for line in legend.get_lines() if line_width else ():
            line.set(linewidth=line_width)


def _extremes(values: Floats) -> Ints:
    """The points that show in a long trace: the lowest and highest of each short stretch, in order."""
    width = len(values) // TRACE_BINS
    if width < 3:
        return np.arange(len(values))
    whole = len(values) - len(values) % width
    stretches, firsts = values[:whole].reshape(-1, width), np.arange(0, whole, width)
    ends = [
        firsts + stretches.argmin(axis=1),
        firsts + stretches.argmax(axis=1),
        np.arange(whole, len(values)),
    ]
    return np.unique(np.concatenate(ends))


def _edges(values: Floats, tail: float) -> Floats:
    """Bins that leave out the far tails, which would squeeze the rest into one bar."""
    low, high = np.quantile(values, [tail, 1 - tail])
    bins = int(np.clip(np.sqrt(len(values)), 10, 40))
    margin = max(2 * bins * np.spacing(abs(high)), 1e-300)  # so that constant draws get bins too
    return np.linspace(min(low, high - margin), high, bins + 1)


def _density(values: Floats, edges: Floats) -> Floats:
    counts, _ = np.histogram(values, len(edges) - 1, (edges[0], edges[-1]))
    return counts / (len(values) * np.diff(edges))
