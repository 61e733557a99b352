"""The response's histogram, and the fitted distribution averaged over the rows."""

import math
from operator import itemgetter
from typing import Any

import numpy as np

from estimix.aliases import Floats
from estimix.families.base import on_rows
from estimix.mixtures.predict.conditional import Conditional
from estimix.mixtures.predict.ranges import log_within
from estimix.mixtures.predict.response_axis import FEW_COUNTS, response_axis
from estimix.report.plots.mixture import Histogram, ResponseAxis

DENSITY_CELLS = 240
MISSED = 2e-3  # of a row's probability; an error this small is thinner than the line
FAR_OUT = 3  # times the width of the middle 90%; what lies farther beyond it would squeeze a histogram


class Histograms:
    """``y`` and ``weights`` cover every row, and ``own`` is the distribution on those that are shown."""

    def __init__(self, model: Any, own: Conditional, y: Floats, weights: Floats | None) -> None:
        self.model, self.y, self.weights, self.total = model, y, weights, model.sample.total
        self.shown = model.source.shown
        seen, shown = model.sample.observation, own.observation
        self.censored = None if seen is None or not seen.censored.any() else seen.censored
        self.limits: tuple[Floats, Floats] | None = None
        if shown is not None and shown.floor is not None and shown.ceiling is not None:
            self.limits = shown.floor, shown.ceiling
        varying = (*own.at, own.proportions, *([] if own.zero is None else [own.zero]), *(self.limits or ()))
        if not any(values.strides[-1] and values.shape[-1] > 1 for values in varying):
            own, weights = own.take(slice(1)), None
        rows = np.ones(len(own)) if weights is None else weights[self.shown]
        self.own, self.shares = own, own.proportions * rows / rows.sum()
        self.zero, is_seen = None, np.ones(1, dtype=bool)
        self.log_mass = np.zeros(1)
        if self.limits is not None:
            self.log_mass, is_seen = (
                own.log_within(*self.limits),
                (self.limits[0] <= 0) & (self.limits[1] >= 0),
            )
        if own.zero is not None:
            self.zero = float(
                (self.shares * own.zero * np.exp(np.where(is_seen, -self.log_mass, -np.inf))).sum()
            )
            self.shares = self.shares * (1 - own.zero)

    def histogram(self, bins: int | None, log: bool | None) -> Histogram:
        usual = int(np.clip(2.5 * self.total ** (1 / 3), 8, 100))
        trials = self.model.sample.row_trials
        if np.ptp(trials):
            return self._of_proportions(bins or min(usual, math.ceil(np.median(trials)) + 1), trials, log)
        axis = response_axis(self.model, self.y, log)
        return self._of_counts(bins, usual, axis) if axis.is_whole else self._of_density(bins or usual, axis)

    def _of_density(self, bins: int, axis: ResponseAxis) -> Histogram:
        """On a log axis, the density is that of log10 y, so that areas are still probabilities."""
        inside = np.ones(len(self.y), dtype=bool) if self.zero is None else self.y != 0
        values = np.log10(self.y) if axis.is_log else self.y
        some = values[self.shown][inside[self.shown]]
        values, weights = values[inside], None if self.weights is None else self.weights[inside]
        low, high = _bulk(values, some if len(some) else values)
        counts, edges = np.histogram(values - low, bins, (0, high - low), weights=weights)
        shaded = None
        if self.censored is not None:
            counted = self.censored[inside] * (1.0 if weights is None else weights)
            shaded = np.histogram(values - low, edges, weights=counted)[0] / (self.total * np.diff(edges))
        heights, edges = counts / (self.total * np.diff(edges)), low + edges
        cells = low + (high - low) * np.linspace(-0.06, 1.06, DENSITY_CELLS + 1)
        densities = self._cell_probabilities(10**cells if axis.is_log else cells, axis.is_log) / np.diff(
            cells
        )
        grid, outside = (cells[1:] + cells[:-1]) / 2, int(np.count_nonzero((values < low) | (values > high)))
        if axis.is_log:
            edges, grid = 10**edges, 10**grid
            axis = axis._replace(linear_below=axis.linear_below and min(axis.linear_below, grid[0]))
        zeros = None if self.zero is None else (float(np.average(~inside, weights=self.weights)), self.zero)
        return Histogram(axis, edges, heights, grid, densities, outside, False, zeros, shaded)

    def _of_counts(self, bins: int | None, usual: int, axis: ResponseAxis) -> Histogram:
        """Each bar holds a run of whole numbers. Under ``zero=``, zero has a bar to itself."""
        y = self.y
        low, high = (0.0, 1.0) if axis.levels else (y.min(), y.max())
        if high - low > FEW_COUNTS and not axis.is_log:
            some = y[self.shown]
            high = _bulk(y, some[some > 0] if some.any() else y)[1]
        if axis.is_log:
            steps = np.geomspace(max(low, 1), high + 1, (bins or usual) + 1)
            starts = np.unique([low, *steps.round()])
        else:
            width = math.ceil(
                (high - low + 1) / (bins or (FEW_COUNTS + 1 if high - low <= FEW_COUNTS else usual))
            )
            starts = np.arange(low, high + width + 1, width)
        if self.zero is not None:
            starts = np.union1d(starts, [0, 1])
        return self._bars(axis, y, starts - 0.5, (starts - 1)[:, None])

    def _of_proportions(self, bins: int, trials: Floats, log: bool | None) -> Histogram:
        """Rows with different numbers of trials compare only as proportions."""
        source, y = self.model.source.trials_source, self.y / trials
        axis = response_axis(self.model, y, log, source if isinstance(source, str) else "trials")
        low, high = (y.min(), y.max()) if np.ptp(y) else (0.0, 1.0)
        # The outer bars are centred on the extremes. The nudge keeps simple fractions off the edges.
        edges = low + (high - low) / max(bins - 1, 1) * (np.arange(max(bins, 2) + 1) - 0.5 + 1e-7)
        return self._bars(axis, y, edges, np.floor(edges[:, None] * self.own.at.trials))

    def _bars(self, axis: ResponseAxis, y: Floats, edges: Floats, limits: Floats) -> Histogram:
        """``limits`` has the largest count below each edge, for each row or for all."""
        heights = np.histogram(y, edges, weights=self.weights)[0] / self.total
        zeros = None if self.zero is None else (float(heights[0]), self.zero)
        outside = int(np.count_nonzero(y > edges[-1]))
        middles = (edges[1:] + edges[:-1]) / 2
        shaded = None
        if self.censored is not None:
            counted = self.censored * (1.0 if self.weights is None else self.weights)
            shaded = np.histogram(y, edges, weights=counted)[0] / self.total
        return Histogram(axis, edges, heights, middles, self._between(limits), outside, True, zeros, shaded)

    def _between(self, limits: Floats) -> Floats:
        """Each component's share of the responses from above each limit to the next, given any truncation."""
        own, below = self.own, []
        for limit in limits:
            if self.limits is None:
                logs = own.family.log_tails(limit, own.at)[0]
            else:
                floor, ceiling = self.limits
                logs = log_within(own.family, own.at, floor, np.minimum(limit, ceiling)) - self.log_mass
            below.append((np.exp(logs) * self.shares).sum(axis=1))
        return np.diff(below, axis=0).T

    def _cell_probabilities(self, edges: Floats, is_log: bool) -> Floats:
        """Each component's share of each cell, without any extra zeros.

        The density at a cell's middle is far quicker than the cdf, which is kept for rows with a spike.
        """
        family, edges = self.own.family, edges[:, None]
        if self.limits is not None:
            return self._between(edges)
        middles = np.sqrt(edges[1:]) * np.sqrt(edges[:-1]) if is_log else (edges[1:] + edges[:-1]) / 2
        widths = middles * np.diff(np.log(edges), axis=0) if is_log else np.diff(edges, axis=0)
        out = np.empty((len(self.shares), len(middles)))
        for j, shares in enumerate(self.shares):
            at = self.own.at.map_parts(itemgetter(j))
            cells = np.exp(family.log_density(middles, at)) * widths
            first, last = np.exp(family.log_tails(edges[[0, -1]], at)[0])
            if len(rows := np.flatnonzero(~(np.abs(cells.sum(axis=0) - (last - first)) < MISSED))):
                cells[:, rows] = np.diff(np.exp(family.log_tails(edges, on_rows(at, rows))[0]), axis=0)
            out[j] = cells @ shares
        return out


def _bulk(y: Floats, some: Floats) -> tuple[float, float]:
    """The range of ``some`` of the response, without outliers far beyond its middle."""
    low, high = np.quantile(some, [0.05, 0.95])
    reach = FAR_OUT * (high - low)
    near = some[(some >= low - reach) & (some <= high + reach)] if reach > 1e-12 * np.abs(some).max() else y
    return float(near.min()), float(near.max())
