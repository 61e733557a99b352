"""Anderson's (1965) acceleration of a fixed-point iteration."""

import numpy as np

from estimix.aliases import Floats

MEMORY = 3  # earlier steps
LONGEST = 10  # times the plain step
LEAST_RATE = 0.1


class Accelerator:
    """Learns from the last few plain steps how they overshoot, or fall short."""

    def __init__(self) -> None:
        self.rate = 1.0
        self.forget()

    def forget(self) -> None:
        self._moves: list[Floats] = []
        self._steps: list[Floats] = []

    def move(self, step: Floats, weights: Floats) -> Floats:
        """What to take in place of the plain ``step``. ``weights`` make its entries comparable."""
        own, move = step * weights, self.rate * step
        if self._steps and (last := self._steps[-1] * weights) @ own < -(last @ last):  # it is swinging wider
            self.rate = max(self.rate / 2, LEAST_RATE)
        if self._steps:
            changes, moves = np.diff([*self._steps, step], axis=0), np.array(self._moves)
            shares = np.linalg.lstsq((changes * weights).T, own, rcond=1e-3)[0]
            better = self.rate * step - shares @ (moves + self.rate * changes)
            # A move against the plain step would be heading for a fixed point that repels.
            if (length := better * weights) @ own > 0 and length @ length < LONGEST**2 * (own @ own):
                move = better
        self._steps, self._moves = [*self._steps, step][-MEMORY:], [*self._moves, move][-MEMORY:]
        return move
