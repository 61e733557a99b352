"""The skew-t-normal family, and its restrictions: the normal, the t and the skew-normal."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from estimix.aliases import Floats
from estimix.families.base import UNDERFLOW, Family, Values, log_complement
from estimix.families.skewtnorm import mixed, moments, pointwise, sampling, tails

MANY_ROWS = 1_000  # from which a call for each component is quicker than spelling its shape out on every row
FEW_SHAPES = 50  # a fit's components, whose moments every prediction asks for again


class SkewTNormalFamily(Family):
    """The density (2 / sigma) t(z; df) Phi(skew z), where z = (y - location) / sigma."""

    kernel = "skew-t-normal"
    standardised = additive = True

    def __init__(self, name: str, *, skewed: bool, heavy_tailed: bool) -> None:
        self.name, self.skewed, self.slanted, self.heavy_tailed = name, skewed, skewed, heavy_tailed
        self.example = (1.0, 0.4, 2.0 * skewed, 6.0 if heavy_tailed else np.inf, 1.0)

    def log_density(self, y: Floats, at: Values) -> Floats:
        *laws, n = at.location.shape or (1,)
        if laws and n >= MANY_ROWS and np.ndim(y) < 2:
            shapes = (
                np.broadcast_to(each, (*laws, each.shape[-1])).reshape(-1, each.shape[-1])
                for each in (at.df, at.skew, at.location, at.sigma)
            )
            values = [pointwise.log_density(y, *own) for own in zip(*shapes, strict=True)]
            return np.reshape(values, at.location.shape)
        return pointwise.log_density(y, at.df, at.skew, at.location, at.sigma)

    def log_tails(self, y: Floats, at: Values) -> tuple[Floats, Floats]:
        with np.errstate(over="ignore"):
            z = (y - at.location) / at.sigma
        below = tails.log_cdf(z, at.df, at.skew)
        above = log_complement(below)  # a log near zero has the digits of the other tail, until it underflows
        if (is_far := above < UNDERFLOW).any():
            far = (
                each if each.size == 1 else np.broadcast_to(each, below.shape)[is_far]
                for each in (z, at.df, at.skew)
            )
            above[is_far] = tails.log_sf(*(each.ravel() for each in far))
        return below, above

    def cdf(self, y: Floats, at: Values) -> Floats:
        with np.errstate(over="ignore"):
            return tails.cdf((y - at.location) / at.sigma, at.df, at.skew)

    def quantile(self, p: Floats, at: Values) -> Floats:
        return at.location + at.sigma * tails.quantile(p, at.df, at.skew)

    def mean(self, at: Values) -> Floats:
        if at.skew.any():
            return at.location + at.sigma * _standard(moments.mean, at.df, at.skew)
        return at.location if (at.df > 1).all() else np.where(at.df > 1, at.location, np.nan)

    def variance(self, at: Values) -> Floats:
        return at.sigma**2 * _standard(moments.variance, at.df, at.skew)

    def draw(self, rng: np.random.Generator, at: Values) -> Floats:
        return at.location + at.sigma * sampling.draw(rng, at.df, at.skew, at.location.shape)

    def why_no_mean(self, at: Values) -> str:
        return f"df is {np.nanmin(at.df):.3g}, and a mean needs df > 1"

    def mixed_log_tails(self, y: Floats, proportions: Floats, at: Values) -> tuple[Floats, Floats]:
        if _has_varying_shape(at):
            return super().mixed_log_tails(y, proportions, at)
        return mixed.mixture_log_tails(y, *_by_row(proportions, at))

    def mixed_quantile(self, p: Floats, proportions: Floats, at: Values) -> Floats:
        if _has_varying_shape(at):
            return super().mixed_quantile(p, proportions, at)
        return mixed.mixture_quantile(p, *_by_row(proportions, at))


def _standard(moment: Callable[[Floats, Floats], Floats], df: Floats, skew: Floats) -> Floats:
    if df.shape != skew.shape or df.size > FEW_SHAPES:
        return moment(df, skew)
    return _kept(moment, tuple(df.flat), tuple(skew.flat)).reshape(df.shape)


@lru_cache(maxsize=64)
def _kept(
    moment: Callable[[Floats, Floats], Floats], df: tuple[float, ...], skew: tuple[float, ...]
) -> Floats:
    return moment(np.array(df), np.array(skew))


def _has_varying_shape(at: Values) -> bool:
    """A constant shape has its tails tabulated, in compiled code."""
    return at.skew.shape[-1] != 1 or at.df.shape[-1] != 1


def _by_row(proportions: Floats, at: Values) -> tuple[Floats, ...]:
    return proportions.T, at.location.T, at.sigma.T, at.df[:, 0], at.skew[:, 0]
