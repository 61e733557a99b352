"""What a mixture's search found, in the core's coordinates."""

from dataclasses import dataclass

import numpy as np

from estimix.aliases import Floats
from estimix.mixtures.levels.fitted import FittedLevels
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.smoothing.smoothness import Smoothness


@dataclass(frozen=True)
class Solution:
    """Log-likelihoods and objectives are in the user's units.

    ``covariance`` is that of the flattened ``theta``. ``rivals`` are lower maxima, as (objective, theta).
    ``cut_short`` says that a short search left off where a full one would have gone on, and ``abandoned``
    that the last climb did, as it could not reach the height asked of it. ``rests_on_ties`` says that
    it is refused for a pile or a lattice in the response. ``of_rows`` are the words of ``message`` that
    tell of single rows.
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
    cut_short: bool
    abandoned: bool
    rests_on_ties: bool
    smoothness: Smoothness | None = None
    levels: FittedLevels | None = None
    of_rows: tuple[str, ...] = ()

    @property
    def edf(self) -> Floats:
        """What each entry of theta counts for: 1, unless it is a smooth's and is shrunk."""
        return np.ones(self.theta.shape) if self.smoothness is None else self.smoothness.edf

    @property
    def restored(self) -> float:
        """The degrees of freedom that the scale already allows for."""
        return 0.0 if self.smoothness is None else self.smoothness.restored

    @property
    def level_edf(self) -> float:
        """The effective degrees of freedom of the terms that are eliminated."""
        return 0 if self.levels is None else self.levels.edf

    @property
    def marginal_loglik(self) -> float:
        """With their effects integrated out."""
        return self.loglik if self.levels is None else self.levels.loglik

    def n_parameters(self, layout: Layout) -> float:
        """The free parameters of theta; with smooths, their effective degrees of freedom."""
        return layout.free if self.smoothness is None else self.smoothness.n_parameters
