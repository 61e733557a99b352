"""What ``optim`` and ``grid_search`` return."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats
from estimix.inputs.function import UserFunction
from estimix.inputs.parameters import Bounds, position
from estimix.optimize.minimize import Minimum
from estimix.optimize.objective import guarded
from estimix.report.summary import Column, Summarized, Summary, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PLOT_POINTS = {1: 301, 2: 71}  # along each axis, by the number of parameters
_MOST_OPTIMA_SHOWN = 20


class Optimum(Summarized):
    """The best point of a search.

    Attributes
    ----------
    names : tuple of str
        The parameters' names.
    value : float
        The function's value at ``params``.
    converged : bool
        Whether the point passed our own check.
    message : str
        How the search ended.
    evaluations : int
        Calls of the function, including those for derivatives and checks.
    hessian : ndarray or None
        The function's second derivatives at ``params``, if they were asked for.
    """

    def __init__(
        self,
        *,
        names: Sequence[str],
        named: bool,
        x: Floats,
        value: float,
        maximize: bool,
        converged: bool,
        message: str,
        evaluations: int,
        hessian: Floats | None,
    ) -> None:
        self.names, self._named, self._x = tuple(names), named, x
        self.value, self.maximize = float(value), maximize
        self.converged, self.message = converged, message
        self.evaluations, self.hessian = evaluations, hessian

    @property
    def params(self) -> pd.Series:
        """The best point: by name if the parameters were named, otherwise by position."""
        return pd.Series(self._x, index=self.names if self._named else None, name="estimate", copy=True)

    def summary(self) -> Summary:
        """The best point, and how the search ended."""
        note = self.message if self.converged else f"Not converged: {self.message}"
        facts = [("Maximum" if self.maximize else "Minimum", self.value), ("Evaluations", self.evaluations)]
        if not self.converged:
            facts[0] = ("Last value", self.value)
        return Summary(self._title(), facts, self._tables(), [note])

    def _title(self) -> str:
        raise NotImplementedError

    def _tables(self) -> list[Table]:
        return [Table(self.names, {"estimate": Column(self._x, "Estimate", errors=1e-5 * np.abs(self._x))})]

    def _frame(self, points: Floats, **columns: Any) -> pd.DataFrame:
        """Points in rows, then other columns. One that shares a parameter's name gets an underscore."""
        frame = pd.DataFrame(points, columns=list(self.names), copy=True)
        for name, values in columns.items():
            while name in frame:
                name += "_"
            frame[name] = values
        return frame


class OptimResult(Optimum):
    """The result of `optim`.

    Attributes
    ----------
    method : str
    gradient_evaluations : int
        Calls of a given ``gradient``.
    """

    def __init__(
        self,
        *,
        method: str,
        optima: list[list[Minimum]],
        fn: UserFunction | None,
        bounds: Bounds,
        **optimum: Any,
    ) -> None:
        super().__init__(**optimum)
        self.method, self._optima, self._fn, self._bounds = method, optima, fn, bounds
        self.gradient_evaluations = sum(run.gradient_evaluations for runs in optima for run in runs)
        self._sign = -1.0 if self.maximize else 1.0

    @property
    def trace(self) -> pd.DataFrame:
        """The path from the start to ``params``: a row for each accepted point, with its ``value``."""
        path = self._optima[0][0].path
        return self._frame(path[:, :-1], value=self._sign * path[:, -1])

    @property
    def optima(self) -> pd.DataFrame:
        """The distinct end points, best first, with ``value``, ``converged`` and a count of ``starts``."""
        best = [runs[0] for runs in self._optima]
        return self._frame(
            np.array([run.x for run in best]),
            value=[self._sign * run.value for run in best],
            converged=[run.converged for run in best],
            starts=[len(runs) for runs in self._optima],
        )

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """Plots each start's path over the function's curve or contours.

        With more than two parameters, it plots the value along each path instead.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw, if not on a new figure.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from estimix.report.plots.optimize import plot_progress, plot_surface

        signs = np.append(np.ones(len(self.names)), self._sign)
        paths = [run.path * signs for runs in self._optima for run in runs]
        if self._fn is None:
            return plot_progress(paths, self.maximize, ax)
        axes = self._plot_axes(np.vstack(paths)[:, :-1])
        points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        with np.errstate(all="ignore"):
            surface = np.apply_along_axis(guarded(self._fn, self._bounds), -1, points)
        return plot_surface(self.names, axes, surface, paths[0][-1], self.maximize, paths, ax)

    def _plot_axes(self, visited: Floats) -> list[Floats]:
        low, high = visited.min(axis=0), visited.max(axis=0)
        margin = np.where(high > low, 0.25 * (high - low), np.where(low == 0, 1, 0.25 * np.abs(low)))
        low, high = self._bounds.clip(low - margin), self._bounds.clip(high + margin)
        return list(np.linspace(low, high, _PLOT_POINTS[len(low)]).T)

    def _title(self) -> str:
        return f"{'Maximisation' if self.maximize else 'Minimisation'}, method {self.method!r}"

    def _tables(self) -> list[Table]:
        starts = sum(map(len, self._optima))
        if starts == 1:
            return super()._tables()
        shown = self.optima.head(_MOST_OPTIMA_SHOWN)
        heading = f"{len(self._optima)} distinct end points from {starts} starts"
        return [*super()._tables(), Table(shown.index + 1, dict(shown.items()), heading=heading)]


class GridResult(Optimum):
    """The result of `grid_search`.

    Attributes
    ----------
    grid : dict
        Each parameter's values.
    surface : ndarray
        The function on the whole grid, with an axis for each parameter.
    """

    def __init__(self, *, axes: list[Floats], surface: Floats, **optimum: Any) -> None:
        super().__init__(**optimum)
        self.grid, self.surface = dict(zip(self.names, axes, strict=True)), surface

    @property
    def trace(self) -> pd.DataFrame:
        """Every point of the grid, one a row, with its ``value``."""
        columns = np.meshgrid(*self.grid.values(), indexing="ij", copy=False)
        return self._frame(np.stack(columns, axis=-1).reshape(-1, len(columns)), value=self.surface.flatten())

    def plot(self, *names: str, ax: Axes | None = None) -> Figure:
        """Plots the surface as a curve or contours, with the best point.

        Parameters
        ----------
        *names : str
            One or two parameters to show, by default the first two that vary. The plot shows the best
            value over all the others.
        ax : matplotlib.axes.Axes, optional
            Where to draw, if not on a new figure.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from estimix.report.plots.optimize import plot_surface

        axes = list(self.grid.values())
        varying = [j for j, axis in enumerate(axes) if np.ptp(axis) > 0]
        shown = [position("names", name, self.names) for name in names] or varying[:2] or [0]
        if len(shown) > 2 or len(set(shown)) < len(shown):
            raise ValueError(f"names must be one parameter or two different ones, not {names}.")
        surface = np.where(np.isfinite(self.surface), self.surface, np.nan)
        surface = np.moveaxis(surface, shown, range(len(shown)))
        best_of = np.fmax if self.maximize else np.fmin
        surface = best_of.reduce(surface.reshape(*surface.shape[: len(shown)], -1), axis=-1)
        values, order = zip(*(np.unique(axes[j], return_index=True) for j in shown), strict=True)
        best = np.append(self._x[shown], self.value)
        labels = [self.names[j] for j in shown]
        return plot_surface(labels, values, surface[np.ix_(*order)], best, self.maximize, [], ax)

    def _title(self) -> str:
        return f"Grid search, {' x '.join(map(str, self.surface.shape))} points"
