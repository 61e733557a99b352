"""Works out what a fitted mixture's plots show. estimix.report.plots.mixture draws it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from estimix.aliases import Floats
from estimix.design.values import kind_of
from estimix.families.skewtnorm import tails
from estimix.inputs.arguments import check_choice, check_count, check_level, suggestion
from estimix.mixtures.predict.conditional import Conditional, on_sample
from estimix.mixtures.predict.covariates import Covariates
from estimix.mixtures.solution import Solution
from estimix.parallel.threads import blas_threads

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from estimix.report.plots.mixture import Panel, Quantiles

MOST_DEFAULT_PANELS = 12
MAX_BINS = 10_000
DENSITY_CELLS = 240
FAR_OUT = 3  # times the width of the middle 90%; what lies farther beyond it would squeeze a histogram
QQ_POINTS = 1_000


class MixturePlots:
    """The plots of `MixtureFit`. Each needs the ``plot`` extra, and returns its figure."""

    model: Any
    solution: Solution
    _table: Floats
    _conditional: Callable[[], Conditional]
    _response: Callable[[], Floats]

    def plot(
        self, x: str | Sequence[str] | None = None, *, level: float = 0.95, ax: Axes | None = None
    ) -> Figure:
        """Plots the data, coloured by membership, with each component's location line and band.

        With several covariates, each panel holds the others at their medians or commonest levels, and
        moves every point there too, keeping its standardised residual. Large data are thinned to 5,000 rows.

        Parameters
        ----------
        x : str or list of str, optional
            The covariates to plot against, one a panel. By default the first twelve; the first, with ``ax``.
        level : float
            The share of a component that its band holds.
        ax : matplotlib.axes.Axes, optional
            Where to draw a single panel.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from estimix.report.plots.mixture import components_plot

        tail = (1 - check_level(level)) / 2
        with blas_threads(1), np.errstate(all="ignore"):
            covariates, own = Covariates(self.model), self._shown_rows()
            y = self._response()[self.model.source.shown]
            membership = own.membership(y)
            chosen = _chosen(x, list(covariates.values), MOST_DEFAULT_PANELS if ax is None else 1)
            panels = [
                self._panel(covariates, name, own, y, membership.argmax(axis=0), tail) for name in chosen
            ]
        is_adjusted = len(covariates.values) > 1
        return components_plot(self.model.source.response, panels, membership, level, is_adjusted, ax)

    def plot_density(self, *, bins: int | None = None, ax: Axes | None = None) -> Figure:
        """Plots the response's histogram, with the fitted density and its components averaged over the rows.

        Parameters
        ----------
        bins : int, optional
            By default, about twice the cube root of the number of observations.
        ax : matplotlib.axes.Axes, optional
            Where to draw.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from estimix.report.plots.mixture import density_plot

        y, weights, total = self._response(), self._weights(), self.model.sample.total
        bins = int(np.clip(2.5 * total ** (1 / 3), 8, 100)) if bins is None else bins
        low, high = _bulk(y, y[self.model.source.shown])
        counts, edges = np.histogram(
            y - low, check_count("bins", bins, maximum=MAX_BINS), (0, high - low), weights=weights
        )
        grid = low + (high - low) * np.linspace(-0.06, 1.06, DENSITY_CELLS + 1)
        return density_plot(
            self.model.source.response,
            edges=low + edges,
            heights=counts / (total * np.diff(edges)),
            grid=(grid[1:] + grid[:-1]) / 2,
            densities=self._mean_densities(grid),
            outside=int(np.count_nonzero((y < low) | (y > high))),
            ax=ax,
        )

    def plot_qq(self, of: str = "both", *, ax: Axes | None = None) -> Figure:
        """Normal quantile plots of the response, and of the quantile residuals.

        The first shows how far the data are from normal. The second follows the diagonal if the model fits.

        Parameters
        ----------
        of : {"both", "response", "residuals"}
        ax : matplotlib.axes.Axes, optional
            Where to draw, if only one is asked for.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from estimix.report.plots.mixture import qq_plot

        of = check_choice("of", of, ("both", "response", "residuals"))
        if of == "both" and ax is not None:
            raise ValueError("ax holds one panel, so pass of='response' or of='residuals' with it.")
        y, weights, panels = self._response(), self._weights(), []
        if of != "residuals":
            panels.append(_normal_quantiles(self.model.source.response, y, weights, is_standard=False))
        if of != "response":
            scores = self._conditional().normal_scores(y)
            panels.append(_normal_quantiles("Quantile residual", scores, weights, is_standard=True))
        return qq_plot(panels, ax)

    def plot_convergence(self, *, ax: Axes | None = None) -> Figure:
        """Plots the objective after each step of the winning climb, and the lower maxima of other starts.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from estimix.report.plots.mixture import convergence_plot

        solution = self.solution
        rivals = [objective for objective, _ in solution.rivals]
        name = "Penalised log-likelihood" if self.model.penalised else "Log-likelihood"
        return convergence_plot(name, solution.history, solution.em_steps, rivals, solution.converged, ax)

    def _shown_rows(self) -> Conditional:
        model, shown = self.model, self.model.source.shown
        return on_sample(self.solution.theta, model.layout, model.sample, model.source.index[shown], shown)

    def _weights(self) -> Floats | None:
        sample = self.model.sample
        return None if sample.weights is None else sample.weights[: sample.rows]

    def _panel(
        self, covariates: Covariates, name: str | None, own: Conditional, y: Floats, labels: Any, tail: float
    ) -> Panel:
        from estimix.report.plots.mixture import Panel

        along, rows = covariates.along(name, self._table), np.arange(len(y))
        own, along = (
            replace(each, at=each.at._replace(sigma=each.across(each.at.sigma))) for each in (own, along)
        )
        residuals = (y - own.at.location[labels, rows]) / own.at.sigma[labels, rows]
        moved = along.at.location[labels, rows] + along.at.sigma[labels, rows] * residuals
        reach = tails.quantile([tail, 1 - tail], own.at.df, own.at.skew).T
        values = (
            np.arange(self.model.n_rows)[self.model.source.shown] if name is None else covariates.values[name]
        )
        x, levels = _positions(values, name in covariates.factors)
        distinct, first = np.unique(x, return_index=True)
        lines = along.at.location[:, first]
        lower, upper = lines + reach[..., None] * along.at.sigma[:, first]
        return Panel(
            name or "Row",
            x,
            moved,
            distinct,
            lines,
            lower,
            upper,
            along.across(along.proportions)[:, first],
            levels,
        )

    def _mean_densities(self, grid: Floats) -> Floats:
        """Each component's share of the density in each cell. Differences of the cdf miss no spike."""
        own, weights = self._shown_rows(), self._weights()
        if not any(values.strides[1] and values.shape[1] > 1 for values in (*own.at[:-1], own.proportions)):
            own, weights = own.take(slice(1)), None
        weights = np.ones(len(own)) if weights is None else weights[self.model.source.shown]
        with np.errstate(over="ignore"):
            below = np.exp(own.family.log_tails(grid[:, None, None], own.at)[0])
        out = np.einsum("gjn,jn->jg", below, own.proportions * weights / weights.sum())
        return np.diff(out) / np.diff(grid)


def _chosen(x: Any, known: list[str], most: int) -> Sequence[str | None]:
    """None stands for the row number, which is all that a model without covariates has."""
    if x is None:
        return known[:most] or [None]
    names = [x] if isinstance(x, str) else x
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"x must be a covariate's name or a list of names, not {x!r:.80}.")
    for name in names:
        if name not in known:
            raise ValueError(f"x: {name!r} is not among the covariates, {known}.{suggestion(name, known)}")
    return names


def _positions(values: Any, is_factor: bool) -> tuple[Any, list[str] | None]:
    """Places on an axis, and the names of the levels if they are categories."""
    if is_factor or kind_of(values) == "labels" or values.dtype.kind == "b":
        codes, levels = pd.factorize(values, sort=True)
        return codes, [str(level) for level in levels]
    if kind_of(values) == "dates":
        return pd.DatetimeIndex(values).tz_localize(None).to_numpy(), None
    return (np.asarray(values / np.timedelta64(1, "D")) if kind_of(values) == "durations" else values), None


def _bulk(y: Floats, some: Floats) -> tuple[float, float]:
    """The range of ``some`` of the response, without outliers far beyond its middle."""
    low, high = np.quantile(some, [0.05, 0.95])
    reach = FAR_OUT * (high - low)
    near = some[(some >= low - reach) & (some <= high + reach)] if reach > 1e-12 * np.abs(some).max() else y
    return float(near.min()), float(near.max())


def _normal_quantiles(name: str, values: Floats, weights: Floats | None, is_standard: bool) -> Quantiles:
    """Sorted values against normal quantiles. Of many, it keeps those evenly spaced on the normal axis."""
    from estimix.report.plots.mixture import Quantiles

    if weights is None:
        values, places = np.sort(values), (np.arange(len(values)) + 0.5) / len(values)
    else:
        order = np.argsort(values)
        values, weights = values[order], weights[order]
        places = ((weights.cumsum() - weights / 2) / weights.sum()).clip(1e-16, 1 - 1e-16)
    first, third = np.interp([0.25, 0.75], places, values)
    slope = (third - first) / (2 * special.ndtri(0.75))
    if len(values) > QQ_POINTS:
        low, high = special.ndtri(places[[0, -1]])
        wanted = special.ndtr(np.linspace(low, high, QQ_POINTS)[1:-1])
        kept = np.unique([0, *np.searchsorted(places, wanted).clip(max=len(values) - 1), len(values) - 1])
        values, places = values[kept], places[kept]
    line = (0.0, 1.0) if is_standard else ((first + third) / 2, slope)
    return Quantiles(name, special.ndtri(places), values, *line)
