"""One limit of a profile likelihood interval, to about three digits, in a few maximisations.

It works on the square root of the deviance, which is close to a straight line in the parameter.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

CLOSE = 0.03  # to the cut-off; a last secant step leaves a small part of this
GROWTH = 3  # the most by which one step multiplies the distance covered
FAR = 1e3  # in standard errors; a profile still low out here never rises
NARROW = 0.02  # a bracket this small a part of the distance covered holds a jump
MOST_STEPS = 30


class SignedRoot(NamedTuple):
    """A maximum with the parameter held at ``value``, and the model's ``state`` there.

    ``root`` is infinite where there is no model, and NaN past the values that the model can reach.
    """

    value: float
    root: float
    state: Any


def walk_to_limit(
    maximise: Callable[[float, SignedRoot], SignedRoot],
    start: SignedRoot,
    end: float,
    error: float,
    cutoff: float,
) -> tuple[float, SignedRoot]:
    """Where the root reaches ``cutoff`` between ``start`` and ``end``, and the point found nearest to that.

    ``maximise(value, neighbour)`` climbs from a known point. ``error`` is about the standard error.
    """
    if start.root > max(cutoff - CLOSE / 3, 0):
        return start.value, start
    side = math.copysign(1, end - start.value)
    inside, outside, retried = start, None, False
    step, repeats = max(cutoff - start.root, CLOSE) * error, 0
    for _ in range(MOST_STEPS):
        if inside.value == end or abs(inside.value - start.value) > FAR * error:
            return end, inside
        point = maximise(end if step >= abs(end - inside.value) else inside.value + side * step, inside)
        if math.isnan(point.root):
            return end, inside
        rise = point.root - inside.root
        rate = abs(point.value - inside.value) / rise if rise > 0 else math.inf
        if abs(point.root - cutoff) < CLOSE and abs(point.root - cutoff) <= rise:
            limit = point.value + side * (cutoff - point.root) * rate
            return (min(limit, end) if side > 0 else max(limit, end)), point
        if point.root < cutoff:
            inside, repeats = point, max(repeats, 0) + 1
            if outside is not None and side * (outside.value - point.value) <= 0:
                outside = None
        else:
            outside, repeats = point, min(repeats, 0) - 1
        covered = abs(inside.value - start.value)
        if outside is None:
            step = min((cutoff - inside.root) * rate, (GROWTH - 1) * max(covered, error))
            continue
        width = abs(outside.value - inside.value)
        if width < NARROW * max(covered, NARROW * error):
            if retried:
                return outside.value, inside
            # A long stride can land on a lower branch of the likelihood, so it is taken again from close by.
            step, retried = width * (1 + NARROW), True
        elif point is inside and (secant := (cutoff - inside.root) * rate) < width and repeats > 1:
            step = secant
        elif abs(repeats) > 2 or outside.root == math.inf:  # interpolation is creeping up from one side
            step = width / 2
        else:
            step = width * max((cutoff - inside.root) / (outside.root - inside.root), 0.05)
    return (end if outside is None else outside.value), inside
