from collections.abc import Iterable

from estimix._core.mcmc.log_posterior import LogPosterior
from estimix.aliases import Floats, Ints

class CurvePrior:
    def __init__(
        self, at: Ints, roughness: Floats, copies: int, share: float, scale: float, df: float
    ) -> None: ...

class SmoothPosterior(LogPosterior):
    plain: LogPosterior
    curves: tuple[CurvePrior, ...]
    def __init__(self, plain: LogPosterior, curves: Iterable[CurvePrior]) -> None: ...
    def set_logs(self, logs: Floats) -> None: ...
