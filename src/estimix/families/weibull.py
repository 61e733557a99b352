"""The Weibull family."""

import numpy as np
from scipy import special

from estimix.aliases import Floats
from estimix.families.base import Values, log_complement
from estimix.families.positive import PositiveFamily


class Weibull(PositiveFamily):
    """P(Y > y) = exp(-exp(z)), where z = (log y - location) / sigma."""

    name = kernel = "weibull"
    standardised = True
    location_meaning = "the log of the Weibull's scale, which 63% of responses fall below"
    sigma_meaning = "one over the Weibull's shape"

    def log_tails(self, y: Floats, at: Values) -> tuple[Floats, Floats]:
        z = (self.link(y, at.trials) - at.location) / at.sigma
        above = -self.inverse_link(z, at.trials)
        return np.where(z < -40, z, log_complement(above)), above

    def quantile(self, p: Floats, at: Values) -> Floats:
        with np.errstate(divide="ignore"):
            return self.inverse_link(at.location + at.sigma * np.log(-np.log1p(-p)), at.trials)

    def log_moment(self, order: int, at: Values) -> Floats:
        return special.gammaln(1 + order * at.sigma)
