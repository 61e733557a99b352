"""The change of units between the core's coefficients and the user's. It holds no rows."""

import math
from dataclasses import dataclass, field

import numpy as np

from estimix.aliases import Floats


@dataclass(frozen=True)
class Basis:
    """One part's change of coordinates: the user's coefficients are ``matrix @ whitened + shift``."""

    matrix: Floats
    inverse: Floats
    shift: Floats

    def to_user(self, whitened: Floats) -> Floats:
        return whitened @ self.matrix.T + self.shift

    def to_whitened(self, coefficients: Floats) -> Floats:
        return (coefficients - self.shift) @ self.inverse.T


@dataclass(frozen=True)
class Expansion:
    """For a part with smooths. ``matrix`` takes its whitened coefficients to those that the kernel reads.

    Those are for the dense whitened columns, and then for each term's raw basis. Each curve has a
    ``roughness``, the diagonals of its penalties.
    """

    matrix: Floats
    roughness: tuple[Floats, ...]


CONSTANT = Basis(np.ones((1, 1)), np.ones((1, 1)), np.zeros(1))
ABSENT = Basis(np.ones((0, 0)), np.ones((0, 0)), np.zeros(0))


@dataclass(frozen=True)
class Coordinates:
    """Columns are whitened, and the working response becomes its least-squares residual over ``unit``.

    Attributes
    ----------
    bases : dict
        One for each part.
    origin : ndarray
        The least-squares fit, as coefficients of the whitened location columns.
    unit : float
        The residuals' root mean square if the family is standardised, and otherwise 1.
    spread, resolution : float
        That root mean square, and a bound on a residual's rounding error, both over ``unit``.
    expansions : dict
        One for each part that has smooths.
    """

    bases: dict[str, Basis]
    origin: Floats
    unit: float
    spread: float
    resolution: float
    expansions: dict[str, Expansion] = field(default_factory=dict)

    @property
    def scale_offset(self) -> float:
        """Turns the user's log variance into that of the residual."""
        return -2 * math.log(self.unit)
