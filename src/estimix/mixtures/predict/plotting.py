"""Works out what a fitted mixture's plots show. estimix.report.plots.mixture draws it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from estimix.aliases import Floats, Ints
from estimix.design import Observation
from estimix.design.values import Mask
from estimix.inputs.arguments import check_choice, check_count, check_level
from estimix.mixtures.predict.conditional import Conditional, on_sample
from estimix.mixtures.predict.covariates import Covariates, check_covariate
from estimix.mixtures.predict.observed import imputed
from estimix.mixtures.predict.subjects import among_seen, in_turn
from estimix.mixtures.solution import Solution
from estimix.parallel.threads import blas_threads

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from estimix.mixtures.predict.panels import Panels
    from estimix.report.plots.mixture import Quantiles, ResponseAxis

MOST_DEFAULT_PANELS = 12
MAX_BINS = 10_000
QQ_POINTS = 1_000
MOST_COPIES = 20_000  # of rows with frequency weights, each of which gets its own randomised residual


class MixturePlots:
    """The plots of `MixtureFit`. Each needs the ``plot`` extra, and returns its figure."""

    model: Any
    solution: Solution
    _table: Floats
    _conditional: Callable[[], Conditional]
    _response: Callable[[], Floats]
    _weights: Callable[[], Floats | None]
    _unit_membership: Callable[[], Floats]

    def plot(
        self,
        x: str | Sequence[str] | None = None,
        *,
        level: float = 0.95,
        log: bool | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Plots the data, coloured by membership, with each component's line and band.

        A line is the median, or for counts the mean. An exposure or trials give rates or proportions.
        Lines and bands are of the latent response, and censored rows have marks of their own.

        With several covariates, each panel holds the others at their medians or commonest levels, and
        moves every point there too, keeping its quantile residual. Large data are thinned to 5,000 rows.

        Under ``group=``, each group's rows are joined in a path, and thinning keeps whole groups. A band
        includes any random effects.

        Parameters
        ----------
        x : str or list of str, optional
            The covariates to plot against, one a panel. By default the first twelve; the first, with ``ax``.
        level : float
            The share of a component that its band holds.
        log : bool, optional
            Whether a positive response or a count has a log axis. By default, if its tail is long.
        ax : matplotlib.axes.Axes, optional
            Where to draw a single panel.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from estimix.mixtures.predict.panels import Panels

        level, shown, weights = check_level(level), self.model.source.shown, self._weights()
        with blas_threads(1), np.errstate(all="ignore"):
            y, weights = self._response()[shown], None if weights is None else weights[shown]
            own = self._shown_rows()
            panels = Panels(
                self.model,
                Covariates(self.model, self._table),
                own,
                y,
                weights,
                self._shown_membership(own, y),
            )
        return draw_components(panels, x, level, log, ax)

    def plot_density(
        self, *, bins: int | None = None, log: bool | None = None, ax: Axes | None = None
    ) -> Figure:
        """Plots the response's histogram, with the fitted density and its components averaged over the rows.

        Counts are bars, against their fitted probabilities. A mass at zero is shown apart. Censored rows are
        shaded, and spread over their intervals as the fit expects. The density allows for truncation.

        Parameters
        ----------
        bins : int, optional
            By default, about twice the cube root of the number of observations. Small counts have a bar each.
        log : bool, optional
            As for `plot`.
        ax : matplotlib.axes.Axes, optional
            Where to draw.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from estimix.mixtures.predict.histogram import Histograms
        from estimix.report.plots.mixture import density_plot

        bins = None if bins is None else check_count("bins", bins, maximum=MAX_BINS)
        with blas_threads(1), np.errstate(all="ignore"):
            histograms = Histograms(self.model, self._shown_rows(), self._imputed(), self._weights())
            histogram = histograms.histogram(bins, log)
        return density_plot(histogram, ax)

    def plot_qq(self, of: str | None = None, *, ax: Axes | None = None) -> Figure:
        """Normal quantile plots of the response, and of the quantile residuals.

        The first shows how far the data are from normal, or in a positive family from log-normal. The second
        follows the diagonal if the model fits. Residuals of counts, and of a mass at zero, are randomised.
        So are censored rows, within their intervals, and they are drawn hollow.

        Parameters
        ----------
        of : {"both", "response", "residuals"}, optional
            By default both, but for a discrete response only the residuals.
        ax : matplotlib.axes.Axes, optional
            Where to draw, if only one is asked for.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from estimix.report.plots.mixture import qq_plot

        if of is None:
            of = "residuals" if self.model.layout.family.discrete else "both"
        of = check_choice("of", of, ("both", "response", "residuals"))
        if of == "both" and ax is not None:
            raise ValueError("ax holds one panel, so pass of='response' or of='residuals' with it.")
        panels = [] if of == "residuals" else [self._response_quantiles()]
        return qq_plot(panels if of == "response" else [*panels, self._residual_quantiles()], ax)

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
        own = on_sample(self.solution.theta, model.layout, model.sample, model.source.index[shown], shown)
        return own if (seen := own.observation) is None else among_seen(own, seen.floor, seen.ceiling)

    def _shown_membership(self, own: Conditional, y: Floats) -> Floats:
        """Only if a long group was thinned does it take all the rows."""
        if (groups := self.model.sample.groups) is not None:
            codes = groups.codes[self.model.source.shown]
            if groups.sizes[np.unique(codes)].sum() > len(codes):
                return self._unit_membership()[:, codes]
        return own.membership(y)

    def _imputed(self) -> Floats:
        y = self._response()
        return y if self.model.sample.observation is None else imputed(self._conditional(), y)

    def _response_quantiles(self) -> Quantiles:
        from estimix.mixtures.predict.response_axis import response_axis

        y, weights, family = self._imputed(), self._weights(), self.model.layout.family
        inside, is_log = self.model.sample.in_family, family.has_log_link and not family.discrete
        censored = _censored(self.model.sample.observation)
        if inside is not None:
            inside = y != 0
            y, weights = y[inside], None if weights is None else weights[inside]
            censored = None if censored is None else censored[inside]
        axis = response_axis(self.model, y, is_log)
        axis = axis._replace(name=axis.name + ", where not zero" * (inside is not None))
        return normal_quantiles(axis, y, weights, censored, is_standard=False)

    def _residual_quantiles(self) -> Quantiles:
        from estimix.report.plots.mixture import ResponseAxis

        y, weights = self._response(), self._weights()
        own = in_turn(self._conditional(), y)
        is_randomised, counts = own.is_randomised, self.model.source.freq_weights
        if is_randomised and counts is not None and weights is not None:
            copies = copies_of(counts)
            rows = np.arange(len(y)).repeat(copies)
            own, y, weights = own.take(rows), y[rows], (weights / copies)[rows]
        axis = ResponseAxis("Randomised quantile residual" if is_randomised else "Quantile residual")
        return normal_quantiles(
            axis, own.normal_scores(y), weights, _censored(own.observation), is_standard=True
        )


def draw_components(panels: Panels, x: Any, level: float, log: bool | None, ax: Axes | None) -> Figure:
    from estimix.report.plots.mixture import components_plot

    with blas_threads(1), np.errstate(all="ignore"):
        known = panels.covariates.movable() if x is None else list(panels.covariates.values)
        scatter = panels.scatter(_chosen(x, known, MOST_DEFAULT_PANELS if ax is None else 1), level, log)
    return components_plot(scatter, ax)


def _censored(seen: Observation | None) -> Mask | None:
    return None if seen is None or not seen.censored.any() else seen.censored


def _chosen(x: Any, known: list[str], most: int) -> Sequence[str | None]:
    """None stands for the row number, which is all that a model without covariates has."""
    if x is None:
        return known[:most] or [None]
    names = [x] if isinstance(x, str) else x
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"x must be a covariate's name or a list of names, not {x!r:.80}.")
    return [check_covariate("x", name, known) for name in names]


def copies_of(counts: Floats) -> Ints:
    """How many randomised residuals each row gets, given its frequency weight."""
    return np.ceil(counts / max(1, counts.sum() / MOST_COPIES)).astype(np.intp)


def normal_quantiles(
    axis: ResponseAxis, values: Floats, weights: Floats | None, censored: Mask | None, is_standard: bool
) -> Quantiles:
    """Sorted values against normal quantiles. Of many, it keeps those evenly spaced on the normal axis."""
    from estimix.report.plots.mixture import Quantiles

    if censored is not None:
        censored = censored[np.argsort(values)]
    if weights is None:
        values, places = np.sort(values), (np.arange(len(values)) + 0.5) / len(values)
    else:
        order = np.argsort(values)
        values, weights = values[order], weights[order]
        places = ((weights.cumsum() - weights / 2) / weights.sum()).clip(1e-16, 1 - 1e-16)
    first, third = np.interp([0.25, 0.75], places, np.log(values) if axis.is_log else values)
    slope = (third - first) / (2 * special.ndtri(0.75))
    if len(values) > QQ_POINTS:
        low, high = special.ndtri(places[[0, -1]])
        wanted = special.ndtr(np.linspace(low, high, QQ_POINTS)[1:-1])
        kept = np.unique([0, *np.searchsorted(places, wanted).clip(max=len(values) - 1), len(values) - 1])
        values, places, censored = values[kept], places[kept], None if censored is None else censored[kept]
    normal = special.ndtri(places)
    line = normal[[0, -1]] if is_standard else (first + third) / 2 + slope * normal[[0, -1]]
    return Quantiles(axis, normal, values, np.exp(line) if axis.is_log else line, censored)
