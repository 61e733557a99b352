"""Minimisation with our own verdict on the end point. Nothing here warns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from estimix.aliases import Floats, Seed
from estimix.inputs.parameters import Bounds, default_names
from estimix.optimize import searches
from estimix.optimize.kinks import descend_creases
from estimix.optimize.newton import Ending, Newton
from estimix.optimize.objective import Stopped, TrackedFunction, Vector, one_number, rounding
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
    smooth: bool  # whether a quadratic model proved it, as none can at a kink
    steps: Floats  # in rows: difference steps that suit the end point, for the parameters off their bounds
    curvature: Floats | None  # the Hessian along `steps`, if it was asked for and came cheaply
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
    curvature: bool = False,
) -> Minimum:
    """Search for a local minimum of ``fn`` from ``start``, and check the end point.

    ``method`` is one of METHODS. ``names`` and ``optimum`` are the words that the message uses.
    ``curvature`` asks for the Hessian at the end, where finishing the last model's is enough.
    """
    start = np.array(start, dtype=np.float64)
    size = len(start)
    if method == "brent" and size != 1:
        raise ValueError(f'method="brent" is for one parameter, but start has {size}.')
    names = names or default_names(size)
    bounds = bounds or Bounds.none(size)
    budget = max_evaluations or 100_000 + 25_000 * size + 50 * size**2
    with np.errstate(all="ignore"):
        value = one_number(fn(start.copy()))
        if not math.isfinite(value):
            message = "The objective is not finite at start, so there is nowhere to search from."
            path = np.append(start, value)[None]
            return Minimum(start, value, False, message, 1, 0, False, np.empty((0, size)), None, path)
        objective = TrackedFunction(fn, start, value, bounds, budget, gradient)
        try:
            newton = _auto(objective) if method == "auto" else _by_method(objective, method, seed)
            fault = _judge(newton, names)
            steps, matrix = newton.last_steps(curvature and fault is None)
        except Stopped as stop:
            newton, fault = Newton(objective), str(stop)
            steps, matrix = newton.last_steps(False)
    message = (fault or _success(objective, names)).replace("{optimum}", optimum)
    if gradient is not None and not objective.has_gradient:
        message += " The given gradient disagrees with the function's values, and was set aside."
    return Minimum(
        objective.x,
        objective.value,
        fault is None,
        message,
        objective.evaluations,
        objective.gradient_evaluations,
        newton.ending is Ending.PROVED,
        steps,
        matrix,
        _table(objective.path),
    )


def _table(path: list[tuple[Floats, float]]) -> Floats:
    table = np.empty((len(path), len(path[0][0]) + 1))
    table[:, :-1], table[:, -1] = zip(*path, strict=True)
    return table


def _auto(objective: TrackedFunction) -> Newton:
    """The quick route, and if that proves nothing, a simplex from the start. The lower end point wins."""
    first = _quick_route(objective)
    if first.ending is Ending.PROVED or len(objective.x) > _LARGEST_SIMPLEX:
        return first
    first_path, first_value = objective.path, objective.value
    objective.resume(first_path[:1])
    second = Newton(objective)
    try:
        searches.restarted_simplex(second, 10, 1e-6)
        second.run(_NEWTON_STEPS)
    finally:
        allowance = rounding(first_value) * (1 if second.ending is Ending.PROVED else -1)
        if objective.value >= first_value + allowance:
            objective.resume(first_path)
    return first if objective.path is first_path else second


def _quick_route(objective: TrackedFunction) -> Newton:
    """BFGS, then Newton; or Newton alone on a quadratic, which it solves for fewer evaluations."""
    newton = Newton(objective)
    lines = newton.axes(searches.SCALING_BLUR)
    is_quadratic = len(lines) == len(objective.x) and all(line.parabolic for line in lines)
    if miss := searches.jump_to_vertices(newton):
        if is_quadratic and searches.is_parabola_ahead(newton) and newton.run(3) is Ending.PROVED:
            return newton
        # Caution keeps a guess from being lost to another parameter's error. Zeros are no guess.
        cautious = not miss < 0.5 and bool(objective.x.any()) and searches.are_coupled(newton)
        if cautious or not searches.take_full_steps(searches.Rescaled(newton)):
            _follow_gradient(newton, "bfgs", cautious)
    newton.run(_NEWTON_STEPS)
    return newton


def _by_method(objective: TrackedFunction, method: str, seed: Seed) -> Newton:
    newton = Newton(objective)
    if method == "nelder-mead":
        searches.restarted_simplex(newton, 10, 1e-4)
    elif method == "brent":
        searches.brent(newton)
    elif method == "sann":
        searches.anneal(newton, seed)
    elif method != "newton":
        # Without a memory of the curvature, "cg" and "gradient" depend wholly on their scaling.
        _follow_gradient(newton, method, cautious=method in ("bfgs", "l-bfgs-b"))
    newton.run(_NEWTON_STEPS)
    return newton


def _follow_gradient(newton: Newton, method: str, cautious: bool) -> None:
    """Run a gradient method, and again with fresh scales while the minimum is still far."""
    objective = newton.objective
    for attempt in range(5):
        before, problem = objective.x, searches.Rescaled(newton, cautious and not attempt)
        if attempt and not problem.far:
            return
        searches.follow_gradient(problem, method)
        if attempt and objective.x is before:
            return


def _judge(newton: Newton, names: Sequence[str]) -> str | None:
    """Why the end point is not a minimum, or None if it is. Resumes the search where that may help."""
    objective = newton.objective
    fault: str | None = _UNFINISHED
    for _ in range(4):
        if newton.ending is Ending.UNFINISHED:
            return _UNFINISHED
        if newton.ending is Ending.PROVED or _rest(newton):
            x = objective.x
            fault = objection(objective, suspects(newton), names)
            if objective.x is x:
                return fault
        newton.run(_NEWTON_STEPS // 10)
    return fault


def _rest(newton: Newton) -> bool:
    """Search without assuming smoothness. Whether two fresh searches leave the point where it was."""
    objective, rng = newton.objective, np.random.default_rng(0)
    if any(line.ahead == line.behind == 0 and line.step.any() for line in newton.axes()):
        return True  # a parameter with no effect at all settles the verdict
    quiet, first = 0, objective.x
    for radius in (1e-2, 1e-4) * 4:
        x = objective.x
        descend_creases(objective, radius, rng)
        quiet = quiet + 1 if (np.abs(objective.x - x) <= 1e-6 * objective.size).all() else 0
        if quiet == 2:
            if (np.abs(objective.x - first) > 1e-4 * objective.size).any():
                newton.run(10)  # the new point may be smooth, though the old one was not
            return True
    return False


def _success(objective: TrackedFunction, names: Sequence[str]) -> str:
    pressed = objective.bounds.pressed(objective.x) if objective.bounded else ()
    held = [repr(name) for name in compress(names, pressed)]
    return "Converged to a local {optimum}" + (f", with {', '.join(held)} on a bound." if held else ".")
