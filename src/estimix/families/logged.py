"""The log families, in which log y is normal, t, skew-normal or skew-t-normal."""

import numpy as np
from scipy import special

from estimix.aliases import Floats
from estimix.families.base import Values
from estimix.families.positive import PositiveFamily
from estimix.families.skew_t_normal import SkewTNormalFamily


class Logged(PositiveFamily):
    """The distribution of exp(X), for X of the ``base`` family."""

    standardised = True
    location_meaning = "the location of log y"
    sigma_meaning = "the scale of log y"

    def __init__(self, base: SkewTNormalFamily) -> None:
        self.base, self.name, self.kernel, self.example = base, f"log-{base.name}", base.kernel, base.example
        self.skewed, self.slanted, self.heavy_tailed = base.skewed, base.slanted, base.heavy_tailed
        self.centre = "median" if base.heavy_tailed else "mean"

    @property
    def kinds(self) -> tuple[str, ...]:
        return (f"log-{self.kernel}", "log-t") if self.skewed else ("log-t", f"log-{self.kernel}")

    def log_tails(self, y: Floats, at: Values) -> tuple[Floats, Floats]:
        return self.base.log_tails(self.link(y, at.trials), at)

    def cdf(self, y: Floats, at: Values) -> Floats:
        return self.base.cdf(self.link(y, at.trials), at)

    def quantile(self, p: Floats, at: Values) -> Floats:
        return self.inverse_link(self.base.quantile(p, at), at.trials)

    def draw(self, rng: np.random.Generator, at: Values) -> Floats:
        # A t's draw can pass the range of floats, and must still be a positive number.
        return np.exp(self.base.draw(rng, at).clip(-700, 700))

    def log_moment(self, order: int, at: Values) -> Floats:
        if np.isfinite(at.df).any():
            return super().log_moment(order, at)
        reach = order * at.sigma
        return reach**2 / 2 + np.log1p(special.erf(reach * at.skew / np.hypot(1, at.skew) / np.sqrt(2)))

    def has_moment(self, order: int, at: Values) -> np.ndarray:
        return np.isinf(at.df) | (at.skew < 0)

    def why_no_mean(self, at: Values) -> str:
        return "log y has a t's upper tail"

    def mixed_log_tails(self, y: Floats, proportions: Floats, at: Values) -> tuple[Floats, Floats]:
        return self.base.mixed_log_tails(self.link(y, at.trials), proportions, at)

    def mixed_quantile(self, p: Floats, proportions: Floats, at: Values) -> Floats:
        return self.inverse_link(self.base.mixed_quantile(p, proportions, at), at.trials)
