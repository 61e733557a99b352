"""The Box-Cox t family (Rigby and Stasinopoulos 2006). With normal tails it is the LMS method."""

import numpy as np
from scipy import special

from estimix.aliases import Floats
from estimix.families.base import UNDERFLOW, Values, from_smaller_tail, log_complement
from estimix.families.positive import PositiveFamily
from estimix.families.skewtnorm import tails
from estimix.families.skewtnorm.moments import NORMAL_DF

RESOLVED_POWER = 140  # of skew * log(y / mu); the kernel levels off a little past it


class BoxCoxT(PositiveFamily):
    """z = ((y / mu)^skew - 1) / (skew sigma) is Student's t, cut off where y would be negative.

    The cut lies below for a positive power, and above for a negative one. Each method mirrors z to put it
    below.
    """

    name = kernel = "box-cox-t"
    skewed = heavy_tailed = True
    cut_width = 0.5  # two sigmas out, where the cut takes 2% of a normal and 7% of a t on 3 df
    centre = "median"
    location_meaning = "log mu, which is close to the log of the median"
    sigma_meaning = "close to the coefficient of variation, and skew is the Box-Cox power"
    example = (1.0, 0.25, -0.7, 6.0, 1.0)

    @property
    def kinds(self) -> tuple[str, ...]:
        return self.kernel, "log-t"

    def log_tails(self, y: Floats, at: Values) -> tuple[Floats, Floats]:
        sign, cut = _cut(at)
        with np.errstate(all="ignore"):
            logs = sign * (self.link(y, at.trials) - at.location)
            z = np.where(at.skew == 0, logs, np.expm1(np.abs(at.skew) * logs) / np.abs(at.skew)) / at.sigma
            whole, inner = log_complement(cut), _log_cdf(z, at.df)
            near = np.where(inner > cut, inner + log_complement(cut - inner), -np.inf)
            near, far = from_smaller_tail(near - whole, _log_cdf(-z, at.df) - whole)
        return np.where(sign > 0, near, far), np.where(sign > 0, far, near)

    def quantile(self, p: Floats, at: Values) -> Floats:
        sign, cut = _cut(at)
        near, far, lost = np.where(sign > 0, p, 1 - p), np.where(sign > 0, 1 - p, p), np.exp(cut)
        below, above = lost + near * (1 - lost), far * (1 - lost)
        z = np.copysign(_quantile(np.minimum(below, above), at.df), below - above) * at.sigma
        with np.errstate(all="ignore"):
            power = np.abs(at.skew)
            logs = np.where(power == 0, z, special.log1p(np.maximum(power * z, -1)) / power)
        return self.inverse_link(at.location + sign * np.where(near == 0, -np.inf, logs), at.trials)

    def draw(self, rng: np.random.Generator, at: Values) -> Floats:
        return super().draw(rng, at).clip(1e-300, 1e300)

    def has_moment(self, order: int, at: Values) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return (at.skew < -order) | (at.skew * at.df > order) | (np.isinf(at.df) & (at.skew == 0))

    def is_resolved(self, logs: Floats, skew: Floats) -> np.ndarray:
        return skew * logs < RESOLVED_POWER

    def why_no_mean(self, at: Values) -> str:
        return "a Box-Cox t has one only if skew < -1 or skew * df > 1"


def _cut(at: Values) -> tuple[Floats, Floats]:
    """The power's sign, and the log of the probability that is cut off."""
    with np.errstate(divide="ignore"):
        return np.where(at.skew < 0, -1.0, 1.0), _log_cdf(-1 / (at.sigma * np.abs(at.skew)), at.df)


def _log_cdf(z: Floats, df: Floats) -> Floats:
    """Of Student's t. Our own tails are quick for one df, and otherwise needed where SciPy's underflow."""
    if df.size == 1:
        return tails.log_cdf(z, df, 0.0)
    z, df = np.broadcast_arrays(z, df)
    with np.errstate(divide="ignore"):
        outer = np.log(special.stdtr(df, -np.abs(z)))
    if (is_far := (outer < UNDERFLOW) & np.isfinite(z)).any():
        outer[is_far] = tails.log_cdf(-np.abs(z[is_far]), df[is_far], 0.0)
    return np.where(z < 0, outer, log_complement(outer))


def _quantile(p: Floats, df: Floats) -> Floats:
    """Of Student's t, for a p of at most a half."""
    if df.size == 1:
        return tails.quantile(p, df, 0.0)
    return np.where(p == 0, -np.inf, special.stdtrit(np.minimum(df, NORMAL_DF), p))
