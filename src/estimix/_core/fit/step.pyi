from estimix._core.fit.objective import Objective
from estimix.aliases import Floats

class Stepper:
    def __init__(self, objective: Objective, normal: Floats | None = None) -> None: ...
