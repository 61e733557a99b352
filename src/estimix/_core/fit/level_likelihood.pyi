from typing import Any

from estimix._core.fit.likelihood import Likelihood
from estimix.aliases import Floats

SLOPE: int
GRADIENT_ORDER: int
HESSIAN_ORDER: int

class OpenPass:
    def __init__(self, likelihood: Likelihood, raw: Likelihood) -> None: ...
    def shift(self, j: int, part: int, column: Floats) -> None: ...
    def output(self, j: int, part: int, other: int, of_truncation: bool, column: Floats) -> None: ...
    def run(self, theta: Floats, order: int, moments: bool) -> Floats: ...

class LevelLikelihood(Likelihood):
    profile: Any
    def __init__(self, plain: Likelihood, profile: Any) -> None: ...
