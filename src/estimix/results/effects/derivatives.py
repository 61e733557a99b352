"""Derivatives of a formula's code in one variable, allowing for kinks, jumps and the ends of its domain."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estimix.aliases import Floats, Ints

AGREEMENT = 1e-4  # between the slopes on the two sides, which leaves their mean some eight digits
SHRINK, MOST_SHRINKS = 100, 5
LEAST_STEP = 1e-11  # of the value, so that rounding leaves the step five digits
LONGER = 4
# Over a step LONGER times as long, the slope falls to 1/4 across a jump, and to 1/2 for sqrt(x) at zero.
JUMP, CUSP = 0.35, 0.75

Code = Callable[[Floats, slice | Ints], Floats]  # columns x rows, at these values of the variable


class Derivative(NamedTuple):
    """``steps`` are short enough for each row's bends. ``jumps`` says whether a row lies at one."""

    slopes: Floats
    steps: Floats
    jumps: bool


def differentiate(code: Code, x: Floats, centre: Floats, step: float, what: str) -> Derivative:
    """At a kink it is the mean of the two sides. At a jump, or at the domain's end, the side that has one."""
    is_missing = np.isnan(x)  # the code fills such a value in, so the row cannot move
    ends = np.fmin.reduce(x), np.fmax.reduce(x)

    def sides(rows: slice | Ints, steps: Floats) -> Floats:
        found = []
        for moved in (x[rows] + steps, x[rows] - steps):
            try:
                values = code(moved, rows)
            except ValueError:  # outside a spline's range, or a log's
                moved = moved.clip(*ends)
                values = code(moved, rows)
            with np.errstate(all="ignore"):
                found.append((values - centre[:, rows]) / np.where(moved == x[rows], np.nan, moved - x[rows]))
        return np.array(found)

    steps = np.fmax(step, LEAST_STEP * np.abs(x))
    both = sides(slice(None), steps)
    both[..., is_missing] = 0
    slopes, rows = (both[0] + both[1]) / 2, np.flatnonzero(~_agree(both))
    for count in range(1, MOST_SHRINKS + 1):
        if not len(rows):
            break
        shorter = np.maximum(steps[rows] / SHRINK**count, LEAST_STEP * np.abs(x[rows]))
        again = sides(rows, shorter)
        is_found = _agree(again) & again[0].any(axis=0)
        slopes[:, rows[is_found]], steps[rows[is_found]] = again.mean(axis=0)[:, is_found], shorter[is_found]
        rows = rows[~is_found]
    if not len(rows):
        return Derivative(slopes, steps, False)
    near, far = both[..., rows], sides(rows, LONGER * steps[rows])
    sizes = np.abs(near).max(axis=1)
    with np.errstate(all="ignore"):
        ratios = np.abs(far).max(axis=1) / sizes
    is_usable = ~np.isnan(sizes) & ~(ratios < CUSP)
    is_jump = ratios < JUMP
    is_steep = ~is_usable.any(axis=0) & ~is_jump.any(axis=0)
    if is_steep.any():
        raise ValueError(
            f"{what} has no finite slope at {x[rows][is_steep][0]:g}, so neither has the average. "
            "Leave such rows out of at=, or compare predictions at two values."
        )
    slopes[:, rows] = np.where(is_usable[:, None], near, 0).sum(axis=0) / is_usable.sum(axis=0).clip(1)
    return Derivative(slopes, steps, bool(is_jump.any()))


def _agree(sides: Floats) -> np.ndarray:
    return np.abs(sides[0] - sides[1]).max(axis=0) <= AGREEMENT * np.abs(sides[0]).max(axis=0)
