"""``ex.grid_search``: a function on every point of a grid."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from estimix.aliases import Floats
from estimix.exceptions import warn_unconverged
from estimix.inputs.arguments import check_count, check_flag
from estimix.inputs.function import UserFunction
from estimix.inputs.parameters import Bounds, default_names, numbers
from estimix.inputs.skipped import counting_skipped
from estimix.optimize import derivatives
from estimix.optimize.objective import one_number, within_domain
from estimix.optimize.result import GridResult
from estimix.parallel.threads import heeding_threads

MAX_GRID_POINTS = 50_000_000
MAX_GRID_PARAMETERS = 30
_BATCH = 16_384


@heeding_threads
def grid_search(
    fn: Callable[..., Any],
    grid: Any,
    *,
    args: Any = (),
    maximize: bool = False,
    vectorized: bool = False,
    hessian: bool = False,
    threads: int | None = None,
) -> GridResult:
    """Evaluate a function at every combination of the given values, and find the best.

    Parameters
    ----------
    fn : callable
        ``fn(params, *args)`` gives one number. Points where it is not finite are passed over.
    grid : dict or list
        The values of each parameter, at most 50 million combinations in all. A plain list or array of
        numbers is the grid of a single parameter.
    args : tuple
        Passed on to ``fn``.
    maximize : bool
        Seek the largest value.
    vectorized : bool
        Call ``fn`` on many points at once. ``params`` then has a row for each parameter and a column for
        each point, so that ``a, b = params`` still works, and ``fn`` gives a value for each point.
    hessian : bool
        Also give the second derivatives of ``fn`` at the best point.
    threads : int, optional
        The most threads that BLAS may use in ``fn``.

    Returns
    -------
    GridResult
        With ``params``, ``value``, ``surface``, ``trace`` and ``plot()``. ``converged`` is false if the best
        point is at an end of three or more values, or the surface is flat there.
    """
    function = UserFunction("fn", fn, args, has_start=False)
    sign = -1.0 if check_flag("maximize", maximize) else 1.0
    check_flag("vectorized", vectorized)
    check_flag("hessian", hessian)
    names, axes = _parse_grid(grid)
    evaluate = _Evaluator(function, vectorized)
    surface = np.empty([len(axis) for axis in axes])
    best = _sweep(evaluate, axes, sign, surface)
    if function.was_misled:
        best = _sweep(evaluate, axes, sign, surface)
    index = np.unravel_index(best, surface.shape)
    x = np.array([axis[i] for axis, i in zip(axes, index, strict=True)])
    curvature = None
    if hessian:
        extent = Bounds(np.array([axis.min() for axis in axes]), np.array([axis.max() for axis in axes]))
        curvature = derivatives.hessian(evaluate.at, x, extent)
        function.require_double()
    if fault := _objection(surface, index, names, axes):
        warn_unconverged(fault)
    return GridResult(
        axes=axes,
        surface=surface,
        names=names,
        named=isinstance(grid, Mapping),
        x=x,
        value=surface[index],
        maximize=bool(maximize),
        converged=not fault,
        message=fault or _success(names, axes),
        evaluations=evaluate.calls,
        hessian=curvature,
    )


class _Evaluator:
    """``fn`` at points in columns. Only where pandas skips rows does it pay for a watch on each point."""

    def __init__(self, function: UserFunction, vectorized: bool) -> None:
        self.function, self.vectorized, self.calls = function, vectorized, 0
        self._unwatched = function.unwatched()

    def __call__(self, points: Floats) -> Any:
        if self.vectorized:
            return self._together(points)
        values = []
        with counting_skipped() as skipped:
            for point in points.T:
                self.calls += 1
                value = one_number(within_domain(self._unwatched, point))
                if skipped:
                    break
                values.append(value)
        return values + [self.at(point) for point in points.T[len(values) :]]

    def at(self, point: Floats) -> float:
        if self.vectorized:
            return self._batch(self.function, point[:, None])[0]
        self.calls += 1
        return one_number(within_domain(self.function, point))

    def _together(self, points: Floats) -> Any:
        with counting_skipped() as skipped:
            values = self._batch(self._unwatched, points)
        if not skipped:
            return values
        # The data's own gaps are skipped once in all, or once for each point.
        with counting_skipped() as first:
            self._batch(self._unwatched, points[:, :1])
        with counting_skipped() as last:
            self._batch(self._unwatched, points[:, -1:])
        gaps = {count * times for count in first for times in (1, points.shape[1])}
        if math.isfinite(self.at(points[:, 0])) and first == last and gaps.issuperset(skipped):
            return values
        return [self.at(point) for point in points.T]

    def _batch(self, function: Callable[[Floats], Any], points: Floats) -> Floats:
        self.calls += points.shape[1]
        values = numbers("The value of fn", function(points))
        if values.shape != points.shape[1:]:
            raise ValueError(
                f"With vectorized=True, fn gets params of shape {points.shape} and must return "
                f"{points.shape[1]} values, not shape {values.shape}."
            )
        return values


def _sweep(evaluate: Callable[[Floats], Any], axes: list[Floats], sign: float, surface: Floats) -> int:
    """Fills ``surface``, and gives the flat position of its best point."""
    best, lowest = 0, math.inf
    for first, points in _batches(axes):
        values = surface.reshape(-1)[first : first + points.shape[1]]
        with np.errstate(all="ignore"):
            values[:] = evaluate(points)
        ranked = sign * values
        ranked[~np.isfinite(values)] = np.inf
        if ranked[here := int(ranked.argmin())] < lowest:
            best, lowest = first + here, ranked[here]
    return best


def _parse_grid(grid: Any) -> tuple[tuple[str, ...], list[Floats]]:
    if _is_one_axis(grid):
        grid = [grid]
    if not isinstance(grid, Mapping | list | tuple):
        raise TypeError(f"grid must be a dict or list of each parameter's values, not {type(grid).__name__}.")
    check_count("The number of parameters in grid", len(grid), 1, MAX_GRID_PARAMETERS)
    names = tuple(map(str, grid)) if isinstance(grid, Mapping) else default_names(len(grid))
    given = list(grid.values() if isinstance(grid, Mapping) else grid)
    # Counted before anything is converted, for a range holds any number of values at no cost.
    points = math.prod(
        max(len(values), 1) for values in given if isinstance(values, Sized) and np.iterable(values)
    )
    check_count("The number of points in grid", points, 1, MAX_GRID_POINTS)
    axes = [
        np.atleast_1d(numbers(f"grid[{name!r}]", values)) for name, values in zip(names, given, strict=True)
    ]
    for name, axis in zip(names, axes, strict=True):
        if axis.ndim != 1 or axis.size == 0 or not np.isfinite(axis).all():
            raise ValueError(f"grid[{name!r}] must be a list of one or more finite numbers.")
    return names, axes


def _is_one_axis(grid: Any) -> bool:
    if isinstance(grid, list | tuple):
        return len(grid) > 0 and not any(map(np.iterable, grid))
    return isinstance(grid, range) or (isinstance(grid, np.ndarray) and grid.ndim == 1)


def _batches(axes: list[Floats]) -> Iterator[tuple[int, Floats]]:
    """The grid's points in C order, as columns, each batch with the number of its first point."""
    first = 0
    for columns in np.nditer(np.ix_(*axes), ["external_loop", "buffered"], order="C", buffersize=_BATCH):
        points = np.array(columns, ndmin=2)
        yield first, points
        first += points.shape[1]


def _objection(surface: Floats, index: tuple[Any, ...], names: Sequence[str], axes: list[Floats]) -> str:
    """Why the best point may not be near an optimum, or ''."""
    if not math.isfinite(surface[index]):
        return "fn is not finite at any point of the grid."
    for j, (name, axis) in enumerate(zip(names, axes, strict=True)):
        if axis.min() == axis.max():
            continue
        line = surface[(*index[:j], slice(None), *index[j + 1 :])]
        tied = axis[line == surface[index]]
        if len(tied) == np.isfinite(line).sum() > 1:
            return f"The surface is flat in {name!r}, so the grid does not determine it."
        if _has_inside(axis) and (axis.min() in tied or axis.max() in tied):
            return f"The best point is on the edge of the grid in {name!r}, so the optimum may lie beyond it."
    return ""


def _has_inside(axis: Floats) -> bool:
    """False for one value or two, which are a setting or a choice and not a range."""
    return bool(((axis > axis.min()) & (axis < axis.max())).any())


def _success(names: Sequence[str], axes: list[Floats]) -> str:
    choices = [repr(name) for name, axis in zip(names, axes, strict=True) if not _has_inside(axis)]
    if not choices:
        return "The best point lies inside the grid."
    return f"The best point was found, but too few values of {', '.join(choices)} were tried to enclose it."
