"""What a regression's posterior shares with a fit: the response's whole distribution, and its plot."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats
from estimix.bayes.cases import Cases
from estimix.bayes.centiles import DesignCovariates
from estimix.bayes.distribution import PosteriorDistribution
from estimix.bayes.mixture.tables import on_rows, spaced, to_tables
from estimix.bayes.model import Predictor, PredictorRows, Regression
from estimix.bayes.quantiles import as_seen
from estimix.design import Observation
from estimix.design.magnitudes import refusing_overflow
from estimix.design.new_limits import split_limits
from estimix.inputs.arguments import check_flag, check_level
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.predict.conditional import Conditional
from estimix.mixtures.predict.distribution import PredictiveDistribution, own_response
from estimix.mixtures.predict.plotting import draw_components
from estimix.parallel.threads import blas_threads
from estimix.storage.saveable import require_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Predictive:
    model: Regression
    _pooled: Floats
    _cases: Callable[..., tuple[Cases, pd.Index]]
    _observed: Callable[[Cases, Any, pd.Index, dict[str, Any]], tuple[Cases, Predictor]]
    _average_centre: Callable[[Cases, Predictor], Floats]
    _own_cases: Callable[[], Cases]
    _observation: Callable[[], Observation | None]
    _weights: Callable[[], Floats | None]
    _row_membership: Callable[[], Floats]

    @refusing_overflow
    def distribution(
        self,
        new: Any = None,
        *,
        given: Any = None,
        transformed: bool = False,
        observed: bool = False,
        **matrices: Any,
    ) -> PosteriorDistribution:
        """The whole predictive distribution of the response on each row.

        Parameters
        ----------
        new, given, observed, **matrices
            As for ``predict``. If ``new`` holds the response, the result's methods use it by default.
        transformed : bool
            If the formula transforms the response, says that a method's ``y`` is on that scale.

        Returns
        -------
        PosteriorDistribution
            With ``mean``, ``var``, ``quantile``, ``interval``, ``pdf``, ``cdf``, ``membership`` and more.
        """
        model, options = self.model, split_limits(matrices, check_flag("observed", observed))
        cases, index = self._cases(new, {**matrices, "given": given}, self._names_groups(new, matrices))
        own, layout = self._observation(), model.layout
        y = model.design.y if new is None else None
        response, unsettled = own_response(
            self._response_source(), own, layout.family.discrete, new, index, options, y, transformed
        )
        if observed := observed and (own is not None or bool(options)):
            cases = self._observed(cases, new, index, options)[0]
        under = partial(_under, layout, observed)
        tables = to_tables(model.in_layout(spaced(self._pooled, model.mixed_draws)), layout)
        is_labelled = new is None or isinstance(new, pd.DataFrame | pd.Series)
        first = under(tables[0], cases.read(slice(None))).labelled(index)
        one = PredictiveDistribution(first, response, is_labelled, unsettled)
        is_mean = model.centre == "mean" and not observed and given is None
        average = partial(self._average_centre, getattr(cases, "plain", cases), model) if is_mean else None
        return PosteriorDistribution(tables, under, cases, one, average)

    def plot(
        self,
        x: str | Sequence[str] | None = None,
        *,
        level: float = 0.95,
        log: bool | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Plots the data, with each component's line and band at the posterior means, as a fit does.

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

        require_rows(self.model.design, "plot()")
        level, model, weights = check_level(level), self.model, self._weights()
        shown, mean = model.source.shown, model.in_layout(self._pooled.mean(axis=1, keepdims=True))
        table = to_tables(mean, model.layout)[0]
        with blas_threads(1), np.errstate(all="ignore"):
            own, y = on_rows(table, model.layout, self._own_cases().read(shown)), model.design.y[shown]
            shares = self._row_membership()[:, shown] if own.subjects is not None else own.membership(y)
            weights = None if weights is None else weights[shown]
            panels = Panels(model, DesignCovariates(model, table), own, y, weights, shares)
        return draw_components(panels, x, level, log, ax)

    def _names_groups(self, new: Any, matrices: dict[str, Any]) -> bool:
        """Whether the rows come with the labels of their groups."""
        return False

    def _response_source(self) -> Any:
        """What has the ``response_encoder``."""
        return self.model.design


def _under(layout: Layout, observed: bool, tables: Floats, rows: PredictorRows) -> Conditional:
    return as_seen(tables, layout, rows) if observed else on_rows(tables, layout, rows).latent()
