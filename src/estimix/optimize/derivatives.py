"""Numerical derivatives that choose their own steps, and stay in bounds and in the function's domain."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from estimix.aliases import Floats
from estimix.inputs.parameters import Bounds
from estimix.optimize.lines import FIRST_STEP, INNER, Line, exact_step, first_steps, sample
from estimix.optimize.objective import EPS, Scalar, guarded, rounding, within_domain
from estimix.optimize.quadratic import QuadraticModel, probe_all

Function = Callable[[Floats], Any]

_CENTRAL = np.array([1, -1, INNER, -INNER])
_FORWARD = np.array([1, 47 / 64, INNER, 13 / 64])
# Each stencil with the matrix that turns its four rises into the coefficients of t, t^2, t^3 and t^4.
_STENCILS = [(t, np.linalg.inv(t[:, None] ** np.arange(1, 5))) for t in (_CENTRAL, _FORWARD, -_FORWARD)]
_GOOD_ERROR = 1e-9
_POOR_ERROR = 1e-3
_HESSIAN_BLUR = 1e-9


def gradient(fn: Function, x: Floats, bounds: Bounds | None = None) -> Floats:
    """The gradient of a scalar function; NaN for a parameter that cannot move at all."""
    return jacobian(fn, x, bounds).reshape(len(x))


def jacobian(fn: Function, x: Floats, bounds: Bounds | None = None) -> Floats:
    """Derivatives of an array-valued function, with the parameters along a new last axis."""
    x = np.asarray(x, dtype=np.float64)
    bounds = bounds or Bounds.none(len(x))
    with np.errstate(all="ignore"):
        centre = np.array(fn(x.copy()), dtype=np.float64)
        columns = [_column(fn, x, centre.ravel(), j, bounds) for j in range(len(x))]
    return np.stack(columns, axis=-1).reshape(*centre.shape, len(x))


def along(fn: Function, x: Floats, steps: Floats) -> Floats:
    """Derivatives of a vector-valued function along each row of ``steps``, which are known to suit it."""
    nodes, to_coefficients = _STENCILS[0]
    weighted = list(zip(nodes, to_coefficients[0], strict=True))
    centre = np.array(fn(x))
    return np.array([sum(w * (fn(x + t * step) - centre) for t, w in weighted) for step in steps]).T


def _column(fn: Function, x: Floats, centre: Floats, j: int, bounds: Bounds) -> Floats:
    """Tries shorter steps, then longer ones, and keeps for each output the step that suits it best."""
    first = first_steps(x)[j]
    slope, error, unchanged = _slopes(fn, x, centre, j, first, bounds)
    error[~np.isfinite(centre)] = 0
    # An output that did not change has no slope, unless the step was lost in rounding.
    error[unchanged] = _POOR_ERROR if first < FIRST_STEP or unchanged.all() else 0
    for factor in (1 / 16, 16):
        step, wanting = first, error > _GOOD_ERROR
        if factor < 1:
            wanting &= ~unchanged
        for _ in range(24):
            step *= factor
            if not wanting.any() or step < 256 * EPS * abs(x[j]):
                break
            new_slope, new_error, still = _slopes(fn, x, centre, j, step, bounds)
            better = wanting & (new_error < error)
            slope[better], error[better] = new_slope[better], new_error[better]
            if factor < 1:
                lost = (error >= _POOR_ERROR) & ~still
            else:
                lost = (error >= _POOR_ERROR) & ((step < FIRST_STEP) | (still.all() and step < 1e12))
            wanting &= (error > _GOOD_ERROR) & (better | lost)
    return slope


def _slopes(
    fn: Function, x: Floats, centre: Floats, j: int, step: float, bounds: Bounds
) -> tuple[Floats, Floats, Any]:
    """Slopes at one step, their relative errors, and which outputs did not change."""
    step = exact_step(x[j], step)
    known, moved = np.isfinite(centre), x.copy()
    rises = np.empty((4, len(centre)))
    for nodes, to_coefficients in _STENCILS:
        points = x[j] + step * nodes
        if points.min() < bounds.lower[j] or points.max() > bounds.upper[j]:
            continue
        for row, point in zip(rises, points, strict=True):
            moved[j] = point
            np.subtract(np.ravel(within_domain(fn, moved)), centre, out=row)
            if not np.isfinite(row).all(where=known):
                break
        else:
            terms = to_coefficients @ rises
            size = np.abs(terms)
            signal = size[0] + size[1]
            bend, blur = (size[2] + size[3]) / signal, 4 * EPS * np.abs(centre) / signal
            # A one-sided stencil magnifies rounding, and its cubic term does not cancel.
            error = bend**2 + blur if nodes is _CENTRAL else bend**1.5 + 10 * blur
            return terms[0] / step, np.where(signal > 0, error, np.inf), ~rises.any(axis=0)
    return np.full(len(centre), np.nan), np.full(len(centre), np.inf), np.zeros(len(centre), dtype=bool)


def hessian(fn: Function, x: Floats, bounds: Bounds | None = None) -> Floats:
    """Second derivatives of a scalar function; NaN for a parameter that cannot move at all."""
    x = np.asarray(x, dtype=np.float64)
    bounds = bounds or Bounds.none(len(x))
    safe, result = guarded(fn, bounds), np.full((len(x), len(x)), np.nan)
    with np.errstate(all="ignore"):
        if (value := safe(x)) == math.inf:
            return result
        lines = probe_all(safe, x, value, np.diag(first_steps(x)), bounds, _HESSIAN_BLUR)
        steps, shift = np.zeros_like(x), np.zeros_like(x)
        for j, line in enumerate(lines):
            steps[j], shift[j] = _axis_step(safe, x, j, line, bounds)
        movable = np.flatnonzero(steps)
        if not movable.size:
            return result
        frame = np.diag(steps)[movable]
        if shift.any():
            # Measured just inside the edge, at three depths, and carried back to it.
            near, middle, far = (_in_axes(_precise(safe, x + k * shift, frame), movable) for k in (1, 2, 3))
            result[np.ix_(movable, movable)] = 3 * near - 3 * middle + far
        else:
            model = _precise(safe, x, frame)
            result[np.ix_(movable, movable)] = _in_axes(_sharpened(model, bounds), movable)
    return result


def curvature(fn: Function, x: Floats, steps: Floats, bounds: Bounds) -> QuadraticModel:
    """An accurate model at a minimum, from a search's last ``steps``.

    Inverting its matrix keeps digits that inverting the Hessian itself would lose.
    """
    safe = guarded(fn, bounds)
    with np.errstate(all="ignore"):
        value = safe(x)
        model = QuadraticModel(safe, x, value, probe_all(safe, x, value, steps, bounds, _HESSIAN_BLUR))
        model.measure_precisely()
        return _sharpened(model, bounds)


def _precise(fn: Scalar, x: Floats, steps: Floats) -> QuadraticModel:
    value = fn(x)
    model = QuadraticModel(fn, x, value, [sample(fn, x, value, step) for step in steps])
    model.measure_precisely()
    return model


def _sharpened(model: QuadraticModel, bounds: Bounds) -> QuadraticModel:
    """An ill-conditioned model measured again along conjugate steps, if that makes it well-conditioned."""
    fn, x, value, turned = model.fn, model.x, model.value, model
    for _ in range(3):
        if not turned.regular or np.abs(turned.spectrum[0]).min() > 1e-2:
            break
        turned = QuadraticModel(
            fn, x, value, probe_all(fn, x, value, turned.conjugate_steps(), bounds, _HESSIAN_BLUR)
        )
        turned.measure_precisely()
    return turned if turned.doubt < min(model.doubt, 1e-2) else model


def _in_axes(model: QuadraticModel, movable: Any) -> Floats:
    units = np.abs(model.steps[:, movable]).max(axis=0)
    inverse = np.linalg.inv(model.steps[:, movable] / units)
    matrix = inverse @ model.matrix @ inverse.T / units / units[:, None]
    return (matrix + matrix.T) / 2 if model.error < math.inf else np.full_like(matrix, np.nan)


def _axis_step(fn: Scalar, x: Floats, j: int, line: Line, bounds: Bounds) -> tuple[float, float]:
    """The step for one axis, and the inward shift that it needs if an edge leaves it no room."""
    step, first = line.step[j], first_steps(x)[j]
    gap = min(x[j] - bounds.lower[j], bounds.upper[j] - x[j])
    hemmed = gap < 4 * step or step == 0 or line.bend == math.inf
    if not hemmed or line.error < 1e-7:
        # Along a straight line any step looks good, but a long one would spoil the cross terms.
        if abs(line.curvature) < 10 * line.noise and line.slope:
            step = min(step, max(first, FIRST_STEP, 1e6 * rounding(fn(x)) * step / abs(line.slope)))
        return step, 0.0
    best = (line.error, step, 0.0) if step and line.bend < math.inf else (math.inf, 0.0, 0.0)
    axis = np.eye(1, len(x), j)[0]
    for sign in (1, -1):
        for length in max(first, FIRST_STEP) * 8.0 ** np.array([0, -1, 1, -2, 2, -3, 3, -4, -5, -6, -7]):
            shift = 2.125 * sign * length
            if fn(x + (3 * shift + sign * length) * axis) == math.inf:
                continue
            centre = x + shift * axis
            error = sample(fn, centre, fn(centre), length * axis).error
            if error < best[0] / 2:
                best = error, length, shift
            if error < 1e-8:
                break
    return best[1:]
