import numpy as np
from numpy.typing import NDArray

from estimix.aliases import Floats, Ints

def add_columns(codes: NDArray[np.int32], weights: Floats, columns: Floats, out: Floats) -> None: ...
def add_basis(
    codes: NDArray[np.int32],
    weights: Floats,
    first: NDArray[np.int32],
    values: Floats | None,
    pattern: NDArray[np.int32],
    offset: int,
    out: Floats,
) -> None: ...
def sampled_product(starts: Ints, columns: Ints, values: Floats, square: Floats) -> Floats: ...
def add_node(
    scores: Floats, slopes: Floats, follow: Floats, shares: Floats, gaps: Floats, moments: Floats
) -> None: ...
