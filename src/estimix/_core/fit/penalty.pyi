from estimix.aliases import Floats

class Penalty:
    def __init__(
        self,
        k: int,
        rows: float,
        scale_means: Floats,
        gate_means: Floats,
        level: float,
        shape: float,
        skew: float,
        extreme_skew: float,
        tail: float,
        gate: float,
    ) -> None: ...
