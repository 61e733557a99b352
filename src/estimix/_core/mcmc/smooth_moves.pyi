from collections.abc import Sequence

import numpy as np

from estimix._core.mcmc.hmc_moves import Mover
from estimix._core.mcmc.smooth_chart import SmoothChart
from estimix._core.mcmc.smooth_prior import CurvePrior, SmoothPosterior
from estimix.aliases import Floats, Ints

class CurveMoves:
    def __init__(
        self,
        prior: CurvePrior,
        sources: Ints,
        information: Floats,
        linear: Floats,
        coupling: Floats,
        response: Floats,
        absorbers: Ints,
        amounts: Floats,
    ) -> None: ...

class SmoothMover(Mover):
    carries: int
    carries_taken: int
    def __init__(
        self, density: SmoothPosterior, bit_generator: np.random.BitGenerator, start: Floats
    ) -> None: ...
    def follow(
        self, chart: SmoothChart, curves: Sequence[CurveMoves], steps: Floats, together: bool
    ) -> None: ...
