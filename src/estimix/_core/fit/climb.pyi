from enum import IntEnum

from estimix._core.fit.objective import Objective
from estimix.aliases import Floats

class Outcome(IntEnum):
    CONVERGED = 0
    COLLAPSED = 1
    RUNAWAY = 2
    FLAT = 3
    UNFINISHED = 4
    NOT_FINITE = 5
    ABANDONED = 6

class Ascent:
    theta: Floats
    counts: Floats
    precisions: Floats
    information: Floats
    history: Floats
    step: Floats
    value: float
    loglik: float
    outcome: int
    em_steps: int
    passes: int
    work: float
    culprit: int
    exact: bool
    merit: float

class Climber:
    def __init__(
        self,
        objective: Objective,
        fewest_rows: float,
        smallest_scale: float,
        largest_skew: float,
        normal: Floats | None = None,
    ) -> None: ...
    def climb(
        self,
        theta: Floats,
        em_steps: int,
        most_steps: int,
        tolerance: float,
        known: Floats | None = None,
        floor: float = ...,
    ) -> Ascent: ...
