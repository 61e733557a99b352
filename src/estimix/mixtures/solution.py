"""What a mixture's search found, in the core's coordinates."""

from dataclasses import dataclass

from estimix.aliases import Floats


@dataclass(frozen=True)
class Solution:
    """Log-likelihoods and objectives are in the user's units.

    ``covariance`` is that of the flattened ``theta``. ``rivals`` are lower maxima, as (objective, theta).
    """

    theta: Floats
    covariance: Floats
    proportions: Floats
    loglik: float
    objective: float
    history: Floats
    em_steps: int
    converged: bool
    message: str
    cautions: tuple[str, ...]
    n_starts: int
    starts_reached: int
    starts_collapsed: int
    rivals: tuple[tuple[float, Floats], ...]
