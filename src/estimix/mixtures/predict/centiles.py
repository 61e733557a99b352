"""Reference centiles and z-scores, and the plots that check them: for fits and for posteriors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats
from estimix.design import Observation
from estimix.design.encoder import new_table
from estimix.design.magnitudes import refusing_overflow
from estimix.design.new_limits import split_limits
from estimix.inputs.arguments import check_level
from estimix.mixtures.predict.conditional import Conditional
from estimix.mixtures.predict.covariates import Covariates
from estimix.mixtures.predict.distribution import room
from estimix.mixtures.predict.new_rows import NewRows, check_row_options, read_new_rows, read_response
from estimix.mixtures.predict.subjects import in_turn
from estimix.parallel.threads import blas_threads

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CENTILES = (3, 10, 25, 50, 75, 90, 97)


class CentileCharts:
    """A fit's centiles are those of its estimates, and a posterior's those of its predictive distribution."""

    model: Any

    def _references(self, rows: NewRows | None) -> Iterator[Conditional]:
        """The latent distribution on runs of these rows, or of the fitted ones, in order."""
        raise NotImplementedError

    def _in_groups(self, new: Any, parts: dict[str, Any]) -> Conditional:
        """The latent distribution on all these rows, with their groups, at the estimates."""
        raise NotImplementedError

    def _own_response(self) -> Floats | Observation:
        raise NotImplementedError

    def _covariates(self) -> Covariates:
        raise NotImplementedError

    def _observation(self) -> Observation | None:
        raise NotImplementedError

    def _weights(self) -> Floats | None:
        raise NotImplementedError

    @refusing_overflow
    def centiles(self, new: Any = None, centiles: Sequence[float] = CENTILES, **parts: Any) -> pd.DataFrame:
        """A table of the response's centiles, before any censoring or truncation.

        Parameters
        ----------
        new, **parts
            As for `predict`. A dict, such as ``{"age": range(19)}``, labels the table with its values.
        centiles : list of float
            In percent.

        Returns
        -------
        pandas.DataFrame
            A column for each centile.
        """
        percents = check_centiles(centiles)
        rows = self._read(new, parts)
        index = self.model.source.index.view() if rows is None else _labels(new, rows.labels)
        table = self._quantiles(rows, len(index), percents / 100)
        columns = pd.Index(percents.astype(int) if (percents % 1 == 0).all() else percents, name="centile")
        return pd.DataFrame(table.T, index, columns, copy=False)

    @refusing_overflow
    def z_scores(self, new: Any = None, **parts: Any) -> pd.Series:
        """Each response's centile, as a standard normal value. ``scipy.stats.norm.cdf`` turns it back.

        A count, an extra zero or a censored value takes the middle of the centiles that it spans. So unlike
        a quantile residual, a row's score is never random, and depends on no other row.

        Parameters
        ----------
        new, **parts
            As for `predict`, with the response among the columns. A model of arrays takes it as ``y=``.
            ``censor``, ``truncate`` or ``rounded`` replace the fit's.
        """
        index, runs = self._seen(new, parts)
        with blas_threads(1):
            scores = [own.normal_scores(y, share=0.5) for own, y in runs]
        return pd.Series(np.concatenate([np.empty(0), *scores]), index, name="z_score", copy=False)

    def plot_centiles(
        self,
        x: str | None = None,
        centiles: Sequence[float] = CENTILES,
        *,
        by: str | None = None,
        at: Mapping[str, Any] | None = None,
        log: bool | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Plots the data and the centile curves, and gives the share of the rows that lie below each.

        Other covariates are held at their medians or commonest levels, and every point is moved there,
        keeping its centile. At most 5,000 points are drawn, but the shares count all the rows. Counts and
        censored values are placed at random among the centiles that they span.

        Parameters
        ----------
        x : str, optional
            The covariate to plot against. By default the first that is not a factor.
        centiles : list of float
            In percent.
        by : str, optional
            A factor, which gets a panel for each level.
        at : dict, optional
            Where to hold other covariates.
        log : bool, optional
            Whether a positive response or a count has a log axis. By default, if its tail is long.
        ax : matplotlib.axes.Axes, optional
            Where to draw a single panel.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from estimix.mixtures.predict.charts import centile_chart
        from estimix.report.plots.centiles import centiles_plot

        with blas_threads(1), np.errstate(all="ignore"):
            chart = centile_chart(self, x, np.unique(check_centiles(centiles)), by, at or {}, log)
        return centiles_plot(chart, ax)

    def plot_worm(
        self,
        by: Any = None,
        ranges: int | Sequence[float] = 4,
        *,
        new: Any = None,
        level: float = 0.95,
        ax: Axes | None = None,
        **parts: Any,
    ) -> Figure:
        """Worm plots: the quantile residuals less the normal quantiles that they should equal.

        A flat worm inside its envelope fits. A shift is an error in the location, a slope one in the scale,
        a U one in the skewness, and an S one in the tails (van Buuren and Fredriks 2001).

        Parameters
        ----------
        by : str or vector, optional
            A covariate, or any value for each row. Each range or level of it gets a panel.
        ranges : int or list of float
            How many ranges, of about equal numbers of rows; or the values that divide them.
        new, **parts
            Rows to check in place of the fitted ones, as for `z_scores`. ``by`` may be any column of them.
        level : float
            The probability that the envelope holds at each point.
        ax : matplotlib.axes.Axes, optional
            Where to draw a single panel.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from estimix.mixtures.predict.charts import worms
        from estimix.report.plots.centiles import worm_plot

        level = check_level(level)
        with blas_threads(1), np.errstate(all="ignore"):
            panels, note = worms(self, by, ranges, new, parts, level)
        return worm_plot(panels, note, level, ax)

    def _read(self, new: Any, parts: Mapping[str, Any]) -> NewRows | None:
        check_row_options(new, parts)
        return None if new is None else read_new_rows(self.model.layout, self.model.source, new, parts)

    def _quantiles(self, rows: NewRows | None, count: int, probabilities: Floats) -> Floats:
        """Probabilities by rows."""
        table, start = room("centiles", len(probabilities), count), 0
        with blas_threads(1):
            for own in self._references(rows):
                for out, p in zip(table, probabilities, strict=True):
                    out[start : start + len(own)] = own.quantile(p)
                start += len(own)
        return table

    def _seen(
        self, new: Any, parts: dict[str, Any], independent: bool = False
    ) -> tuple[pd.Index, Iterator[tuple[Conditional, Floats]]]:
        """The rows' labels, and for each run of them its distribution and what was seen.

        Rows are made ``independent`` by taking each given the earlier ones of its group.
        """
        options, y = split_limits(parts, True), parts.pop("y", None)
        rows, source = self._read(new, parts), self.model.source
        if rows is None and y is not None:
            raise ValueError("y= is the response of new rows, so it needs new as well.")
        index = source.index.view() if rows is None else rows.labels
        response: Any = self._own_response() if rows is None else None
        if rows is not None or options:
            given = y if rows is not None else getattr(response, "y", response)
            discrete = self.model.layout.family.discrete
            response = read_response(
                self.model.source, discrete, self._observation(), new, index, options, given
            )
        if independent and source.groups is not None:
            runs = _paired(iter([self._in_groups(new, parts)]), response)
            return index, ((in_turn(own, y), y) for own, y in runs)
        return index, _paired(self._references(rows), response)


def _paired(
    runs: Iterator[Conditional], response: Floats | Observation
) -> Iterator[tuple[Conditional, Floats]]:
    start = 0
    for own in runs:
        rows = slice(start, start := start + len(own))
        if isinstance(response, Observation):
            yield replace(own, observation=response.take(rows)), response.y[rows]
        else:
            yield own, response[rows]


def check_centiles(centiles: Any) -> Floats:
    given = np.atleast_1d(np.asarray(centiles))
    if given.dtype.kind not in "iuf" or given.ndim > 1 or not given.size:
        raise TypeError(f"centiles must be a list of numbers, not {centiles!r:.80}.")
    if not ((given > 0) & (given < 100)).all():
        raise ValueError(f"centiles must lie between 0 and 100, not {centiles!r:.80}.")
    if given.max() < 1:
        raise ValueError(
            f"centiles are in percent, such as [3, 50, 97], and {centiles!r:.80} looks like probabilities. "
            "If those centiles are meant, add 50 to the list."
        )
    return given.astype(np.float64)


def _labels(new: Any, index: pd.Index) -> pd.Index:
    if not isinstance(new, Mapping) or any(np.ndim(values) > 1 for values in new.values()):
        return index
    table = new_table(new)
    levels = [pd.Index(table.column(name), name=name, copy=True) for name in table.names]
    return levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
