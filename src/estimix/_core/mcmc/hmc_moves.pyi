import numpy as np

from estimix._core.mcmc.log_posterior import LogPosterior
from estimix.aliases import Floats, Ints

class Charts:
    count: int
    size: int
    def __init__(
        self, weights: Floats, centres: Floats, factors: Floats, df: float, sources: Ints, bases: Ints
    ) -> None: ...
    def nearest(self, points: Floats) -> Ints: ...

class Mover:
    steps: memoryview
    tuned: memoryview
    jumps: int
    jumps_taken: int
    trajectories: int
    trajectories_taken: int
    gradients: int
    reach: float
    def __init__(
        self, density: LogPosterior, bit_generator: np.random.BitGenerator, start: Floats
    ) -> None: ...
    def use(self, charts: Charts, steps: Floats) -> None: ...
    def run(
        self, sweeps: int, jumps: int, chance: float, correlation: float, tuning: bool
    ) -> tuple[Floats, Floats]: ...
