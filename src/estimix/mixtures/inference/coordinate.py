"""A reported parameter as a function of theta, for profiles to hold."""

import math

from estimix.aliases import Floats


class Coordinate:
    """A reported parameter, on a scale that is free of units and on which it is linear unless ``curved``.

    ``at`` is its position in the user's table. ``floor`` and ``ceiling`` are the ends of that scale, and
    ``zero`` is where the parameter is zero, or None if a test of that means nothing.
    """

    floor, ceiling, curved = -math.inf, math.inf, False
    zero: float | None = None
    lost_at_floor = 1  # how many parameters a model at the floor has fewer

    def __init__(self, at: int, slope: Floats) -> None:
        self.at, self._slope = at, slope

    def of(self, theta: Floats) -> float:
        return float(self._slope @ theta.ravel())

    def slope(self, theta: Floats) -> Floats:
        """The gradient in the flattened theta."""
        return self._slope

    def placed(self, theta: Floats, value: float, direction: Floats) -> Floats:
        """Theta, moved along ``direction`` until the coordinate has this value."""
        step = (value - self.of(theta)) / (self.slope(theta) @ direction)
        return theta + step * direction.reshape(theta.shape)

    def to_user(self, value: float) -> float:
        raise NotImplementedError

    def from_user(self, value: float) -> float:
        raise NotImplementedError
