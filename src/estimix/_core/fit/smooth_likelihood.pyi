from collections.abc import Sequence

from estimix._core.fit.likelihood import Likelihood
from estimix.aliases import Floats

class SmoothLikelihood(Likelihood):
    def __init__(self, raw: Likelihood, matrices: Sequence[Floats]) -> None: ...
    def scores(self, theta: Floats, start: int, stop: int, of_truncation: bool = False) -> Floats: ...
