"""What every family offers. docs/architecture.md shows how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from estimix._core.families.density import family_log_density
from estimix.aliases import Floats, Ints
from estimix.caching import cached_property
from estimix.families.skewtnorm.pointwise import broadcast_call

MOST_ROOT_STEPS = 200
UNDERFLOW = -650.0  # a log-probability below this has lost digits


class Values(NamedTuple):
    """A family's parameters, as arrays that broadcast. ``location`` is on the link's scale.

    What a family lacks has a neutral value: a sigma of 1, a skew of 0, an infinite df and one trial.
    """

    location: Floats
    sigma: Floats
    skew: Floats
    df: Floats
    trials: Floats

    def map_parts(self, function: Callable[[Floats], Floats]) -> "Values":
        """The function of each but the trials, which are the same for every component and draw."""
        return Values._make([*map(function, self[:-1]), self.trials])


class Working(NamedTuple):
    """The response as a kernel reads it: ``y`` on the link's scale, and any other columns that it needs."""

    y: Floats
    details: tuple[Floats, ...] = ()


class Family(ABC):
    """The distribution of a response, given its parts. This base is for one that can be any real number.

    Methods that begin with ``mixed`` take the components on the first axis, and rows on the second.

    Attributes
    ----------
    name : str
        What users call it.
    kernel : str
        Its name in _core/families/registry.pxi.
    scaled, skewed, heavy_tailed, has_trials : bool
        Whether it has a scale, a skew, a df, and a number of trials.
    discrete : bool
        Whether its likelihood is a probability, which cannot be compared with a density.
    standardised : bool
        Whether it is a location-and-scale family on the link's scale, so that y may be put in any units.
    additive : bool
        Whether the link is the identity, so that the location shifts y itself.
    slanted : bool
        Whether its skew multiplies the density by Phi(skew z), which gives it a maximum on each side of zero.
    scale_vanishes : bool
        Whether sigma may be zero. The kernel then takes sigma^2, and otherwise its log.
    limit : str
        The family that this one becomes there.
    cut_width : float
        If its density is cut off at z = 1 / (sigma |skew|), the product sigma |skew| past which the cut, and
        no longer the parts, gives it its shape. Infinite for a family with no such cut.
    centre : {"mean", "median"}
        What is predicted by default: the median, if the mean is often infinite.
    support, location_meaning, sigma_meaning : str
        For messages and summaries.
    example : Values
        Ordinary parameters, at which the shared tests try the family.
    """

    name: str
    kernel: str
    scaled = True
    skewed = heavy_tailed = has_trials = discrete = standardised = additive = slanted = scale_vanishes = False
    limit = ""
    cut_width = np.inf
    centre = "mean"
    support = "any finite number"
    location_meaning = sigma_meaning = ""
    example = (1.0, 0.4, 0.0, np.inf, 1.0)

    def __repr__(self) -> str:
        return f"<{self.name} family>"

    def __reduce__(self) -> tuple[object, tuple[str]]:
        from estimix.families.registry import find_family

        return find_family, (self.name,)

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kind of its density, whatever shapes are held, then any other kinds that it can become."""
        return (self.kernel, self.limit) if self.limit else (self.kernel,)

    # The response.

    def outside(self, y: Floats, trials: Floats) -> np.ndarray | None:
        """Which values the family cannot give; None if there are no such values."""
        return None

    def working(self, y: Floats, trials: Floats) -> Working:
        return Working(y)

    def restored(self, working: Working) -> Floats:
        """The inverse of ``working``."""
        return working.y

    def log_constant(self, y: Floats, trials: Floats) -> Floats | float:
        """The term in y alone that the kernel leaves out of the log-density."""
        return 0.0

    def link(self, y: Floats, trials: Floats) -> Floats:
        """From the scale of a mean or a quantile to one without ends, where intervals are symmetric."""
        return y

    def inverse_link(self, linked: Floats, trials: Floats) -> Floats:
        return linked

    @cached_property
    def has_log_link(self) -> bool:
        """Then the response is never negative, and an offset is the log of an exposure."""
        with np.errstate(all="ignore"):
            return np.allclose(self.link(np.exp([-1.0, 2.0]), np.ones(1)), [-1, 2])

    @property
    def is_normal(self) -> bool:
        """On the link's scale."""
        return self.kernel == "skew-t-normal" and not (self.skewed or self.heavy_tailed)

    def link_gap(self, y: Floats, distance: Floats) -> Floats:
        """link(y + distance) - link(y), with all its digits however short the distance."""
        return distance

    def largest(self, trials: Floats) -> Floats | float:
        """The top of the response's range."""
        return np.inf

    def response_slope(self, y: Floats, trials: Floats) -> Floats:
        """The derivative of ``inverse_link``, where its value is y."""
        return np.ones(1)

    def start_scale(self, log_variance: Floats) -> Floats:
        """A rough log sigma^2, from the log variance of the working response."""
        return log_variance

    # The distribution.

    def log_density(self, y: Floats, at: Values) -> Floats:
        """From the kernel, so that a prediction's density is the one that was fitted."""
        outside = self.outside(y, at.trials)
        if outside is not None and outside.any():
            inner = self.log_density(np.where(outside, self.inner_value, y), at)
            return np.where(np.isnan(y) | np.isnan(inner), np.nan, np.where(outside, -np.inf, inner))
        working = self.working(y, at.trials)
        scale = at.sigma**2 if self.scale_vanishes else 2 * np.log(at.sigma)
        arguments = working.y - at.location, scale, at.skew, 1 / at.df, *working.details
        values = broadcast_call(partial(family_log_density, self.kernel), *arguments)
        return np.where(np.isnan(arguments[0]), np.nan, values + self.log_constant(y, at.trials))

    inner_value = 1.0  # one that the family can always give

    @abstractmethod
    def log_tails(self, y: Floats, at: Values) -> tuple[Floats, Floats]:
        """log P(Y <= y) and log P(Y > y), for any y."""

    def cdf(self, y: Floats, at: Values) -> Floats:
        return np.exp(self.log_tails(y, at)[0])

    def cdf_slope(self, y: Floats, at: Values) -> Floats:
        """In the location, which shifts the distribution on the link's scale."""
        with np.errstate(divide="ignore", invalid="ignore"):
            log_height = self.log_density(y, at)
            return np.where(log_height == -np.inf, 0, -np.exp(log_height - self.log_constant(y, at.trials)))

    @abstractmethod
    def quantile(self, p: Floats, at: Values) -> Floats:
        """The least y with P(Y <= y) >= p."""

    @abstractmethod
    def mean(self, at: Values) -> Floats:
        """Not finite where there is none."""

    @abstractmethod
    def variance(self, at: Values) -> Floats: ...

    def draw(self, rng: np.random.Generator, at: Values) -> Floats:
        """One value for each entry of the location, whose shape is that of all the parameters together."""
        return self.quantile(rng.random(at.location.shape), at)

    def why_no_mean(self, at: Values) -> str:
        return "its upper tail is too heavy"

    # Mixtures.

    def mixed_log_tails(self, y: Floats, proportions: Floats, at: Values) -> tuple[Floats, Floats]:
        below, above = (log_mixture(proportions, tail) for tail in self.log_tails(y, at))
        return from_smaller_tail(below, above)

    def mixed_quantile(self, p: Floats, proportions: Floats, at: Values) -> Floats:
        """Newton's method on the link's scale, between the components' own quantiles."""
        own = np.broadcast_to(self.quantile(p, at), at.location.shape)
        if len(own) == 1:
            return own[0].copy()
        p, out = np.broadcast_to(p, own.shape[1]), own.max(axis=0)
        with np.errstate(all="ignore"):
            low, high = self.link(own.min(axis=0), at.trials), self.link(out, at.trials)
            rows = np.flatnonzero((low < high) & (p > 0) & (p < 1))
            low, high = (np.nan_to_num(end[rows], posinf=709, neginf=-745) for end in (low, high))
            point = low / 2 + high / 2
            for step in range(MOST_ROOT_STEPS):
                if not len(rows):
                    break
                some, shares = on_rows(at, rows), take_rows(proportions, rows)
                out[rows] = y = self.inverse_link(point, some.trials)
                below, above = self.mixed_log_tails(y, shares, some)
                lower = p[rows] < 0.5
                excess = np.where(lower, below - np.log(p[rows]), np.log1p(-p[rows]) - above)
                low, high = np.where(excess < 0, point, low), np.where(excess < 0, high, point)
                log_slope = log_mixture(shares, self.log_density(y, some)) - self.log_constant(y, some.trials)
                ahead = point - excess * np.exp(np.where(lower, below, above) - log_slope)
                # Newton's method can bounce between two components, so now and then the bracket is halved.
                ahead = np.where((low < ahead) & (ahead < high) & (step % 6 < 5), ahead, low / 2 + high / 2)
                moving = (np.abs(excess) > 1e-13) & (low < ahead) & (ahead < high)
                rows, low, high, point = rows[moving], low[moving], high[moving], ahead[moving]
        return out


class LogLinked(Family):
    """A family for a response that is never negative, whose location is a log."""

    def link(self, y: Floats, trials: Floats) -> Floats:
        """Minus infinity at zero and below."""
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(y, 0))

    def inverse_link(self, linked: Floats, trials: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(linked)

    def link_gap(self, y: Floats, distance: Floats) -> Floats:
        return np.log1p(np.maximum(distance / y, -1))

    def response_slope(self, y: Floats, trials: Floats) -> Floats:
        return y


def take_rows(values: Floats, rows: slice | Ints) -> Floats:
    """Rows lie on the last axis, where a length of 1 stands for them all."""
    return values if values.shape[-1] == 1 else values[..., rows]


def on_rows(at: Values, rows: slice | Ints) -> Values:
    return Values(at.location[..., rows], *(take_rows(values, rows) for values in at[1:]))


def log_mixture(proportions: Floats, logs: Floats) -> Floats:
    """The log of the sum of proportions * exp(logs), over the second axis from the end."""
    if logs.shape[-2] == 1:
        return logs[..., 0, :]
    with np.errstate(divide="ignore"):
        joint = logs + np.log(proportions)
        top = np.maximum(joint.max(axis=-2, keepdims=True), -np.finfo(float).max)
        return top[..., 0, :] + np.log(np.exp(joint - top).sum(axis=-2))


def log_complement(log_p: Floats) -> Floats:
    """log(1 - p)."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(log_p > -0.7, np.log(-special.expm1(log_p)), np.log1p(-np.exp(log_p)))


def from_smaller_tail(below: Floats, above: Floats) -> tuple[Floats, Floats]:
    """Only the smaller of two tails has all its digits, so the larger is taken from it."""
    larger = log_complement(np.minimum(below, above))
    return np.where(below < above, below, larger), np.where(below < above, larger, above)
