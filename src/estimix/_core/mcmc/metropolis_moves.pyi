from collections.abc import Callable

import numpy as np

from estimix.aliases import Floats

class Walker:
    evaluations: int
    undefined: int
    def __init__(
        self,
        log_density: Callable[[Floats], float],
        lower: Floats,
        upper: Floats,
        from_lower: np.ndarray,
        from_upper: np.ndarray,
        bit_generator: np.random.BitGenerator,
    ) -> None: ...
    def move_to(self, free: Floats) -> bool: ...
    def set_frame(self, centre: Floats, axes: Floats, white: Floats, steps: Floats) -> None: ...
    def position(self) -> tuple[Floats, Floats]: ...
    def sweep(self, repeats: int, jumps: int, rate: float) -> None: ...
