from collections.abc import Sequence
from typing import Any

from estimix._core.fit.likelihood import Likelihood
from estimix.aliases import Floats, Ints

class Target:
    likelihood: Likelihood
    size: int
    def __init__(
        self,
        likelihood: Likelihood,
        slots: Ints,
        held: Floats,
        scale_means: Floats,
        shears: Sequence[Floats],
        prior: Any,
    ) -> None: ...
    def value(self, point: Floats) -> float: ...
    def thetas(self, points: Floats) -> Floats: ...
    def gradients(self, points: Floats, slopes: Floats) -> Floats: ...
