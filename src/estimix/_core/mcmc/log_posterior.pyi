from collections.abc import Sequence
from enum import IntEnum

from estimix._core.fit.objective import Objective
from estimix.aliases import Floats, Ints

class Warp(IntEnum):
    PLAIN = 0
    SINH = 1
    EXP = 2
    SOFTPLUS = 3

class LogPosterior:
    objective: Objective
    size: int
    def __init__(
        self,
        objective: Objective,
        held: Floats,
        warps: Ints,
        knee: float,
        means: Sequence[Floats],
        shears: Sequence[Floats],
    ) -> None: ...
    def value(self, point: Floats) -> float: ...
    def gradient(self, point: Floats) -> Floats: ...
    def log_prior(self, theta: Floats) -> float: ...
    def thetas(self, points: Floats) -> Floats: ...
