"""``ex.optim``: a local optimum of any function."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Seed
from estimix.exceptions import warn_unconverged
from estimix.inputs.arguments import check_choice, check_count, check_flag
from estimix.inputs.function import SINGLE_PRECISION, UserFunction
from estimix.inputs.parameters import is_named, numbers, parse_bounds, parse_start
from estimix.optimize import derivatives
from estimix.optimize.minimize import METHODS, Minimum, minimize
from estimix.optimize.objective import Scalar, Vector, guarded, one_number, rounding
from estimix.optimize.result import OptimResult
from estimix.parallel.threads import heeding_threads

MAX_STARTS = 100_000


@heeding_threads
def optim(
    fn: Callable[..., Any],
    start: Any,
    *,
    args: Any = (),
    gradient: Callable[..., Any] | None = None,
    method: str = "auto",
    bounds: Any = None,
    maximize: bool = False,
    hessian: bool = False,
    max_evaluations: int | None = None,
    seed: Seed = 0,
    threads: int | None = None,
) -> OptimResult:
    """Find a local minimum or maximum of a function, and check that it is one.

    Parameters
    ----------
    fn : callable
        ``fn(params, *args)`` gives one number. ``params`` is a float array in the order of ``start``.
        Outside its domain ``fn`` may return NaN or infinity.
    start : number, sequence, dict or Series
        A dict or Series names the parameters. For several starts, give a list of these, or a matrix or
        data frame with a start in each row.
    args : tuple
        Passed on to ``fn`` and ``gradient``.
    gradient : callable, optional
        ``gradient(params, *args)``. It saves evaluations when there are many parameters.
    method : str
        "auto", "nelder-mead", "bfgs", "cg", "l-bfgs-b", "sann", "brent", "newton" or "gradient", in any
        letter case. Each ends with the same Newton steps and the same check.
    bounds : list or dict of (low, high), optional
        By position or by name, with None for no limit. ``fn`` is never called outside them.
    maximize : bool
        Seek a maximum.
    hessian : bool
        Also give the second derivatives of ``fn`` at the end point.
    max_evaluations : int, optional
        The most calls of ``fn`` in the search from each start.
    seed : optional
        For "sann", the one method that is random.
    threads : int, optional
        The most threads that BLAS may use, in ``fn`` too.

    Returns
    -------
    OptimResult
        With ``params``, ``value``, ``converged``, ``message``, ``evaluations``, ``hessian``, ``trace``,
        ``optima`` and ``plot()``.
    """
    function = UserFunction("fn", fn, args)
    method = check_choice("method", method, METHODS)
    sign = -1.0 if check_flag("maximize", maximize) else 1.0
    check_flag("hessian", hessian)
    budget = None if max_evaluations is None else check_count("max_evaluations", max_evaluations)
    names, starts, named = _parse_starts(start)
    limits = parse_bounds(bounds, names, starts)
    slope = None
    if gradient is not None:
        slope = _checked_gradient(UserFunction("gradient", gradient, function.args), len(names), sign)
    call: Callable[[Floats], Any] = function
    calls = 0

    def objective(x: Floats) -> float:
        nonlocal call, calls
        calls += 1
        if calls == 2 and not function.is_watched:
            call = function.unwatched()
        return sign * one_number(call(x))

    options: dict[str, Any] = {"gradient": slope, "bounds": limits, "method": method, "names": names}
    options |= {"max_evaluations": budget, "seed": seed, "optimum": "maximum" if maximize else "minimum"}
    optima = _distinct([minimize(objective, x, **options) for x in starts], guarded(objective, limits))
    best = optima[0][0]
    message = best.message
    if function.is_single and not best.converged:
        message += f" fn returns float32. {SINGLE_PRECISION}"
    if hessian:
        function.require_double()
    curvature = sign * derivatives.hessian(objective, best.x, limits) if hessian else None
    if not best.converged:
        warn_unconverged(message)
    return OptimResult(
        method=method,
        optima=optima,
        fn=function.detached() if len(names) <= 2 else None,
        bounds=limits,
        names=names,
        named=named,
        x=best.x,
        value=sign * best.value,
        maximize=bool(maximize),
        converged=best.converged,
        message=message,
        evaluations=calls,
        hessian=curvature,
    )


def _checked_gradient(gradient: UserFunction, size: int, sign: float) -> Vector:
    """``sign`` times a user's gradient, as a vector of the right length."""

    def call(x: Floats) -> Floats:
        values = numbers("The value of gradient", gradient(x))
        if values.size != size:
            raise ValueError(
                f"gradient must return {size} values, one a parameter, not shape {values.shape}."
            )
        return sign * np.ravel(values)

    return call


def _parse_starts(start: Any) -> tuple[tuple[str, ...], Floats, bool]:
    """The names, the starts in rows, and whether the user gave the names."""
    is_list = isinstance(start, list | tuple) and len(start) > 0 and np.iterable(start[0])
    if not (is_list or getattr(start, "ndim", 1) == 2):
        names, values = parse_start(start)
        return names, values[None], is_named(start)
    check_count("The number of rows of start", len(start), 1, MAX_STARTS)
    rows = [row for _, row in start.iterrows()] if isinstance(start, pd.DataFrame) else list(start)
    names, starts = parse_start(rows[0])[0], []
    for row in rows:
        own_names, values = parse_start(row)
        if set(own_names) != set(names):
            raise ValueError(f"Every start must have the parameters {names!s:.200}, not {own_names!s:.200}.")
        starts.append(values if own_names == names else values[[own_names.index(name) for name in names]])
    return names, np.array(starts), is_named(rows[0])


def _distinct(runs: list[Minimum], fn: Scalar) -> list[list[Minimum]]:
    """The runs grouped by end point. The best group comes first, and the best run first in its group."""

    def rank(run: Minimum) -> float:
        if not math.isfinite(run.value):
            return math.inf
        # A confirmed minimum outranks a doubtful end point that is lower by mere rounding.
        return run.value + (0 if run.converged else 10 * rounding(run.value) + 1e-300)

    groups: list[list[Minimum]] = []
    for run in sorted(runs, key=rank):
        # Equal values sort together, so only the latest groups can match.
        for group in reversed(groups[-100:]):
            if _same_point(group[0], run, fn):
                group.append(run)
                break
        else:
            groups.append([run])
    return groups


def _same_point(first: Minimum, second: Minimum, fn: Scalar) -> bool:
    """Whether two ends are level, with no hill between them. No choice of units can affect this."""
    if first.converged != second.converged or not math.isfinite(first.value + second.value):
        return False
    if (np.abs(first.x - second.x) <= 1e-11 * np.abs(first.x)).all():
        return True
    descents = sorted(run.path[0, -1] - run.value for run in (first, second))
    slack = 100 * rounding(first.value) + 1e-10 * descents[0] + 1e-15 * descents[1]
    if abs(second.value - first.value) > slack:
        return False
    with np.errstate(all="ignore"):
        return fn(first.x + 0.381966 * (second.x - first.x)) <= max(first.value, second.value) + slack
