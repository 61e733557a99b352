import numpy as np
from numpy.typing import NDArray

from estimix.aliases import Floats

class SparseBasis:
    def __init__(
        self, first: NDArray[np.int32], values: Floats | None, pattern: NDArray[np.int32], size: int
    ) -> None: ...
    def add_combinations(self, coefficients: Floats, out: Floats) -> None: ...
    def cross_products(self, columns: Floats, weights: Floats | None) -> tuple[Floats, Floats]: ...
