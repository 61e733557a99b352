import numpy as np

from estimix.aliases import Floats

def advance(
    bit_generator: np.random.BitGenerator,
    gain: Floats,
    target: Floats,
    shape: float,
    scale: float,
    variance: float,
    thetas: Floats,
    variances: Floats,
    collapsed: bool,
) -> None: ...
