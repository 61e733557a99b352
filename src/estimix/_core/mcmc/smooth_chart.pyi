from estimix._core.mcmc.hmc_moves import Charts
from estimix._core.mcmc.smooth_prior import SmoothPosterior
from estimix.aliases import Floats, Ints

class SmoothChart(Charts):
    def __init__(
        self,
        density: SmoothPosterior,
        order: Ints,
        information: Floats,
        border: Floats,
        diagonal: Floats,
        linear: Floats,
    ) -> None: ...
    def point_at(self, whitened: Floats) -> Floats: ...
