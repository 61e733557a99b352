"""The binomial family."""

import numpy as np
from scipy import special

from estimix.aliases import Floats
from estimix.families.base import Values, Working
from estimix.families.counts import CountFamily, exact_poisson

# What stands for no successes, or no failures. For one trial it gives working log odds of about 2, so that
# least squares takes Newton's first step. The likelihood does not depend on it.
NONE_AS = 0.125


class Binomial(CountFamily):
    """Successes in some trials, each with log odds ``location``."""

    name = kernel = "binomial"
    scaled, has_trials = False, True
    support = "a whole number, from 0 to the number of trials"
    location_meaning = "the log odds"
    example = (-0.5, 1.0, 0.0, np.inf, 12.0)

    def largest(self, trials: Floats) -> Floats:
        return trials

    def working(self, y: Floats, trials: Floats) -> Working:
        share = _share(y, trials)
        return Working(np.log(share / (1 - share)), (y, trials, share))

    def restored(self, working: Working) -> Floats:
        return working.details[0].copy()

    def log_constant(self, y: Floats, trials: Floats) -> Floats:
        """The log-probability of y at the working share."""
        if (trials == 1).all():
            return np.broadcast_to(np.log1p(-NONE_AS), np.shape(y))
        share = _share(y, trials)
        ends = trials * np.where(y == 0, np.log1p(-share), np.log(share))
        inner = exact_poisson(y) + exact_poisson(trials - y) - exact_poisson(trials)
        return np.where((y == 0) | (y == trials), ends, inner)

    def link(self, y: Floats, trials: Floats) -> Floats:
        return special.logit(y / trials)

    def inverse_link(self, linked: Floats, trials: Floats) -> Floats:
        return trials * special.expit(linked)

    def response_slope(self, y: Floats, trials: Floats) -> Floats:
        return y * (1 - y / trials)

    def tails(self, y: Floats, at: Values) -> tuple[Floats, Floats]:
        failures = at.trials - y
        return (
            special.betainc(failures, y + 1, special.expit(-at.location)),
            special.betainc(y + 1, failures, special.expit(at.location)),
        )

    def cdf_slope(self, y: Floats, at: Values) -> Floats:
        return super().cdf_slope(y, at) * special.expit(-at.location)

    def variance(self, at: Values) -> Floats:
        return self.mean(at) * special.expit(-at.location)

    def draw(self, rng: np.random.Generator, at: Values) -> Floats:
        return rng.binomial(at.trials.astype(np.int64), special.expit(at.location)).astype(float)


def _share(y: Floats, trials: Floats) -> Floats:
    return np.clip(y, NONE_AS, trials - NONE_AS) / trials
