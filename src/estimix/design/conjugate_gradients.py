"""Preconditioned conjugate gradients on many right-hand sides at once. SciPy's take one at a time."""

from collections.abc import Callable

import numpy as np

from estimix.aliases import Floats

Operator = Callable[[Floats], Floats]


def column_dots(first: Floats, second: Floats) -> Floats:
    return np.einsum("ij,ij->j", first, second)


def conjugate_gradients(
    times: Operator,
    precondition: Operator,
    sides: Floats,
    first_step: Floats,
    targets: Floats,
    most_iterations: int,
    must_restart: Callable[[], bool] = lambda: False,
) -> tuple[Floats, bool]:
    """A solution for each column of ``sides``, and whether every r' precondition(r) fell to its target.

    ``first_step`` is ``precondition(sides)``. A column stops where the matrix does not curve upward along its
    direction. ``must_restart`` is called after each step, and says whether the preconditioner has changed.
    """
    solution, residual, step = np.zeros(sides.shape), sides.copy(), first_step
    direction, last = np.zeros(sides.shape), np.full(len(targets), np.inf)
    is_stopped = np.zeros(len(targets), bool)
    for _ in range(most_iterations):
        squares = column_dots(residual, step)
        is_open = squares > targets
        if not is_open.any():
            return solution, True
        direction *= squares / last
        direction += step
        image = times(direction)
        curvature = column_dots(direction, image)
        is_stopped |= is_open & ~(curvature > 0)
        is_open &= ~is_stopped
        if not is_open.any():
            break
        length = np.divide(squares, curvature, out=np.zeros(len(targets)), where=is_open)
        solution += length * direction
        residual -= length * image
        last = np.where(is_open, squares, np.inf)  # infinity forgets the direction
        if must_restart():
            last[:], is_stopped[:] = np.inf, False
        step = precondition(residual)
    return solution, False
