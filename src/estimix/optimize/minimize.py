"""Minimisation with our own verdict on the end point. Nothing here warns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from estimix.aliases import Floats, Seed
from estimix.optimize import searches
from estimix.optimize.kinks import descend_creases
from estimix.optimize.newton import Ending, Newton
from estimix.optimize.objective import Objective, Stopped, Vector, one_number, rounding
from estimix.optimize.parameters import Bounds
from estimix.optimize.verdict import objection, suspects

METHODS = ("auto", "nelder-mead", "bfgs", "cg", "l-bfgs-b", "sann", "brent", "newton", "gradient")

_NEWTON_STEPS = 1000
_LARGEST_SIMPLEX = 20
_UNFINISHED = "The objective was still improving when the search ended; it may have no {optimum}."


@dataclass(frozen=True)
class Minimum:
    """Where a search ended, and whether that point was confirmed as a local optimum."""

    x: Floats
    value: float
    converged: bool
    message: str
    evaluations: int
    gradient_evaluations: int
    path: Floats  # a row for each accepted point: the parameters, then the value


def minimize(
    fn: Callable[[Floats], Any],
    start: Floats,
    *,
    gradient: Vector | None = None,
    bounds: Bounds | None = None,
    method: str = "auto",
    names: Sequence[str] | None = None,
    max_evaluations: int | None = None,
    seed: Seed = 0,
    optimum: str = "minimum",
) -> Minimum:
    """Search for a local minimum of ``fn`` from ``start``, and check the end point.

    ``method`` is one of METHODS. ``names`` and ``optimum`` are the words that the message uses.
    """
    start = np.array(start, dtype=np.float64)
    size = len(start)
    names = names or [f"p{j}" for j in range(size)]
    bounds = bounds or Bounds.none(size)
    budget = max_evaluations or 100_000 + 25_000 * size + 50 * size**2
    with np.errstate(all="ignore"):
        value = one_number(fn(start.copy()))
        if not math.isfinite(value):
            message = "The objective is not finite at start, so there is nowhere to search from."
            return Minimum(start, value, False, message, 1, 0, np.append(start, value)[None])
        objective = Objective(fn, start, value, bounds, budget, gradient)
        try:
            fault = _auto(objective, names) if method == "auto" else _by_method(objective, method, names, seed)
        except Stopped as stop:
            fault = str(stop)
    message = (fault or _success(objective, names)).replace("{optimum}", optimum)
    if gradient is not None and not objective.has_gradient:
        message += " The given gradient disagrees with the function's values, and was set aside."
    points, values = zip(*objective.path, strict=True)
    return Minimum(
        objective.x,
        objective.value,
        fault is None,
        message,
        objective.evaluations,
        objective.gradient_evaluations,
        np.column_stack([np.array(points), values]),
    )


def _auto(objective: Objective, names: Sequence[str]) -> str | None:
    """BFGS, then Newton. If they prove nothing, a simplex from the start, whose path is more cautious."""
    newton = Newton(objective)
    if not searches.solve_separable(newton):
        _follow_gradient(newton, "bfgs")
    ending = newton.run(_NEWTON_STEPS)
    if ending is not Ending.PROVED and len(objective.x) <= _LARGEST_SIMPLEX:
        first_path, first_value = objective.path, objective.value
        objective.path = first_path[:1]
        objective.x, objective.value = first_path[0]
        second, second_ending = Newton(objective), Ending.UNFINISHED
        try:
            searches.restarted_simplex(second, 10, 1e-6)
            second_ending = second.run(_NEWTON_STEPS)
        finally:
            tie_goes_to = 1 if second_ending is Ending.PROVED else -1
            if objective.value >= first_value + tie_goes_to * rounding(first_value):
                objective.path = first_path
                objective.x, objective.value = first_path[-1]
        if objective.path is not first_path:
            newton, ending = second, second_ending
    return _judge(newton, ending, names)


def _by_method(objective: Objective, method: str, names: Sequence[str], seed: Seed) -> str | None:
    newton = Newton(objective)
    if method == "nelder-mead":
        searches.restarted_simplex(newton, 10, 1e-4)
    elif method == "brent":
        searches.brent(newton)
    elif method == "sann":
        searches.anneal(newton, seed)
    elif method != "newton":
        _follow_gradient(newton, method)
    return _judge(newton, newton.run(_NEWTON_STEPS), names)


def _follow_gradient(newton: Newton, method: str) -> None:
    """Run a gradient method, and again with fresh scales while the minimum is still far."""
    objective = newton.objective
    quasi_newton = method in ("bfgs", "l-bfgs-b")
    for attempt in range(5):
        before, problem = objective.x, searches.Rescaled(newton, cautious=quasi_newton and not attempt)
        if attempt and not problem.far:
            return
        searches.follow_gradient(problem, method)
        if attempt and objective.x is before:
            return


def _judge(newton: Newton, ending: Ending, names: Sequence[str]) -> str | None:
    """Why the end point is not a minimum, or None if it is. Resumes the search where that may help."""
    objective = newton.objective
    fault: str | None = _UNFINISHED
    for _ in range(4):
        if ending is Ending.UNFINISHED:
            return _UNFINISHED
        if ending is Ending.PROVED or _rest(newton):
            x = objective.x
            fault = objection(objective, suspects(newton, ending), names)
            if objective.x is x:
                return fault
        ending = newton.run(_NEWTON_STEPS // 10)
    return fault


def _rest(newton: Newton) -> bool:
    """Search without assuming smoothness. Whether two fresh searches leave the point where it was."""
    objective, rng = newton.objective, np.random.default_rng(0)
    if any(line.ahead == line.behind == 0 and line.step.any() for line in newton.axes()):
        return True  # a parameter with no effect at all settles the verdict
    quiet = 0
    for radius in (1e-2, 1e-4) * 4:
        x = objective.x
        finished = descend_creases(objective, radius, rng)
        quiet = quiet + 1 if finished and (np.abs(objective.x - x) <= 1e-6 * objective.size).all() else 0
        if quiet == 2:
            return True
    return False


def _success(objective: Objective, names: Sequence[str]) -> str:
    x, (lower, upper) = objective.x, objective.bounds
    held = [repr(names[j]) for j in np.flatnonzero(((x == lower) | (x == upper)) & (lower < upper))]
    return "Converged to a local {optimum}" + (f", with {', '.join(held)} on a bound." if held else ".")
