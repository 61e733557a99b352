"""The distribution of the response as it is seen: given truncation, and censored at its limits."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.design import Observation
from estimix.design.observation import Scheme, censoring_limits, observe, truncation_limits
from estimix.design.recording import Recorder
from estimix.families.base import Family, Values, log_mixture
from estimix.mixtures.predict.conditional import RESIDUAL_SEED, Conditional
from estimix.mixtures.predict.ranges import cells, log_within, moments_within
from estimix.mixtures.predict.subjects import among_seen, informed, log_masses, realised, weigh

REDRAWS = 8  # before a truncated draw is found from its quantile
# With less probability than this inside the truncation limits, a latent quantile has too few digits.
RESOLVED_MASS = 1e-3


class RowLimits(NamedTuple):
    """Each row's truncation limits and censoring limits, infinite where it has none."""

    floor: Floats
    ceiling: Floats
    censor_low: Floats
    censor_high: Floats


class Moments(NamedTuple):
    """Of each component, apart from any extra zero. ``log_mass`` is within the truncation limits."""

    log_mass: Floats
    mean: Floats
    variance: Floats


@dataclass(frozen=True)
class Observed(Conditional):
    """Its parameters are still the latent ones. Rounding is left out. Membership and scores need `given`."""

    bounds: RowLimits = field(kw_only=True)

    @classmethod
    def of(cls, latent: Conditional, limits: Mapping[str, Floats]) -> "Observed":
        """``limits`` are named as in an `Observation`. A missing one blanks its row."""
        scheme, at = Scheme(discrete=latent.family.discrete), latent.at
        ends = *(truncation_limits(limits, scheme) or (-np.inf, np.inf)), *censoring_limits(limits, scheme)
        bounds = RowLimits(*(np.broadcast_to(end, len(latent)) for end in ends))
        if (missing := np.isnan(bounds).any(axis=0)).any():
            at = at._replace(location=np.where(missing, np.nan, at.location))
        own = among_seen(replace(latent.latent(), at=at), bounds.floor, bounds.ceiling)
        return cls(own.family, at, own.proportions, own.zero, own.index, None, own.subjects, bounds=bounds)

    def latent(self) -> Conditional:
        return Conditional(self.family, self.at, self.proportions, self.zero, self.index, None, self.subjects)

    def uncensored(self) -> "Observed":
        least, most = (np.broadcast_to(end, len(self)) for end in (-np.inf, np.inf))
        return replace(self, bounds=self.bounds._replace(censor_low=least, censor_high=most))

    def censored(self, y: Floats) -> Floats:
        return np.clip(y, self.bounds.censor_low, self.bounds.censor_high)

    def confined(self, y: Floats) -> Floats:
        """The nearest value in the range of what can be seen."""
        return self.censored(np.clip(y, self.bounds.floor, self.bounds.ceiling))

    def take(self, rows: slice | Ints) -> Self:
        return replace(super().take(rows), bounds=RowLimits(*(each[rows] for each in self.bounds)))

    def repeated(self, index: pd.Index) -> Self:
        return replace(self.take(np.zeros(len(index), np.intp)), index=index, subjects=None)

    def pooled(self) -> "Observed":
        return Observed.of(self.latent().pooled_within(*self.bounds[:2]), self.bounds._asdict())

    def flattened(self) -> "Observed":
        if self.at.location.ndim == 2:
            return self
        limits = {name: np.tile(each, len(self.at.location)) for name, each in self.bounds._asdict().items()}
        return Observed.of(self.latent().flattened(), limits)

    def log_mass(self) -> Floats:
        """The log-probability of a latent response within the truncation limits."""
        return self.log_within(self.bounds.floor, self.bounds.ceiling)

    # Moments.

    def component_moments(self, at: Values, order: int) -> Moments:
        """From three pieces: the masses at the two censoring limits, and the range between them."""
        floor, ceiling, least, most = self.bounds
        family, step = self.family, float(self.family.discrete)
        low, high = np.maximum(floor, least + step), np.minimum(ceiling, most - step)
        ranges = (floor, np.minimum(least, ceiling)), (low, high), (np.maximum(most, floor), ceiling)
        logs = np.array([log_within(family, at, *ends) for ends in ranges])
        inner, has_mass = np.zeros((2, *logs.shape[1:])), logs[1] > -np.inf
        low, high = (np.broadcast_to(end, has_mass.shape)[has_mass] for end in (low, high))
        inner[:order, has_mass] = moments_within(family, cells(at, has_mass), low, high, order)
        with np.errstate(invalid="ignore", over="ignore"):
            log_mass = np.logaddexp.reduce(logs, axis=0)
            shares = np.exp(logs - np.maximum(log_mass, -np.finfo(float).max))
            values = np.where(logs > -np.inf, np.broadcast_arrays(least, inner[0], most), 0)
            mean = (shares * values).sum(axis=0)
            return Moments(log_mass, mean, (shares * (values - mean) ** 2).sum(axis=0) + shares[1] * inner[1])

    def moments(self, order: int) -> tuple[Floats, Floats]:
        """The mean, and the variance if ``order`` is 2. Not finite where there is none."""
        own, floor, ceiling = self.component_moments(self.at, order), *self.bounds[:2]
        with np.errstate(all="ignore"):
            logs, means, variances = own.log_mass + np.log(self.proportions), own.mean, own.variance
            if self.zero is not None:  # the extra zeros are further components
                extra = self.across(np.log(self.proportions * self.zero * ((floor <= 0) & (ceiling >= 0))))
                logs = np.concatenate([logs + np.log1p(-self.zero), extra], axis=-2)
                means = np.concatenate([means, self.across(self.censored(np.zeros(1)))], axis=-2)
                variances = np.concatenate([variances, self.across(np.zeros(1))], axis=-2)
            shares = np.exp(logs - log_mixture(np.ones(1), logs)[..., None, :])
            mean = (shares * means).sum(axis=-2)
            return mean, (shares * (variances + (means - mean[..., None, :]) ** 2)).sum(axis=-2)

    @property
    def has_mean(self) -> bool:
        return self.latent().has_mean or not self._lacks(self.moments(1)[0])

    def _lacks(self, values: Floats) -> bool:
        return bool((~np.isfinite(values) & ~np.isnan(self.at.location[..., 0, :])).any())

    def mean(self) -> Floats:
        return self._checked(self.by_chunks(lambda some, _: some.moments(1)[0], self.bounds.floor))

    def variance(self) -> Floats:
        mean, variance = self.by_chunks(lambda some, _: np.array(some.moments(2)), self.bounds.floor)
        self._checked(mean)
        return variance

    def _checked(self, mean: Floats) -> Floats:
        if self._lacks(mean):
            self.latent().mean()  # says why, if the tails are too heavy
            self.require_defined(mean, "mean")
        return mean

    # Densities and tails.

    def given(self, y: Floats) -> tuple[Conditional, Floats]:
        """What a recorded ``y`` stands for."""
        seen = observe(y, y, self.bounds._asdict(), Scheme(discrete=self.family.discrete))
        return replace(self.latent(), observation=seen), seen.y

    def log_density(self, y: Floats) -> Floats:
        values = Conditional.log_density(*self.given(y))
        return np.where((self.censored(y) != y) & ~np.isnan(values), -np.inf, values)

    def log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        floor, ceiling, least, most = self.bounds
        y = np.where(y < least, -np.inf, np.where(y >= most, np.inf, y))
        return self.truncated_log_tails(y, floor, ceiling)

    def quantile(self, probability: Floats | float) -> Floats:
        floor, ceiling = self.bounds[:2]
        p, latent, mass = np.broadcast_to(probability, len(self)), self.latent(), np.exp(self.log_mass())
        before = np.exp(self.log_within(np.full(len(self), -np.inf), self.beside(floor, -1)))
        out = np.clip(latent.quantile(np.where(p == 1, 1, np.minimum(before + p * mass, 1))), floor, ceiling)
        if len(rows := np.flatnonzero((mass < RESOLVED_MASS) & (p > 0) & (p < 1))):
            out[rows] = self.take(rows)._bisected(p[rows])
        is_least = (p == 0) & ~np.isnan(out)
        return self.censored(
            np.where(is_least, np.maximum(latent.quantile(0.0), floor), out) if is_least.any() else out
        )

    def _bisected(self, p: Floats) -> Floats:
        """Halves the floats between the limits, in the order of their bits, so 64 steps leave just one."""
        floor, ceiling = self.bounds[:2]
        low, high, is_lower = _ranked(floor) - 1, _ranked(ceiling), p < 0.5
        target = self.log_mass() + np.where(is_lower, np.log(p), np.log1p(-p))  # of the smaller side
        while (is_open := low + 1 < high).any():
            middle = np.where(is_open, (low >> 1) + (high >> 1) + (low & high & 1), high)
            y = _unranked(middle)
            side = self.log_within(
                np.where(is_lower, floor, self.beside(y, 1)), np.where(is_lower, y, ceiling)
            )
            reached = np.where(is_lower, side >= target, side <= target)
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return _unranked(high)

    def draw(self, rng: np.random.Generator) -> Floats:
        if self.subjects is not None:
            return realised(self, rng, log_masses(self, self.bounds.floor, self.bounds.ceiling)).draw(rng)
        y = self.latent().draw(rng)
        if (is_outside := self._is_outside(y)).any():
            rows, flat = np.flatnonzero(is_outside), y.reshape(-1)
            some = self.flattened().take(rows)
            for _ in range(REDRAWS):
                flat[rows] = drawn = some.latent().draw(rng)
                again = np.flatnonzero(some._is_outside(drawn))
                if not len(rows := rows[again]):
                    break
                some = some.take(again)
            else:
                flat[rows] = some.quantile(rng.random(len(rows)))
            y = flat.reshape(y.shape)
        return self.censored(y)

    def _is_outside(self, y: Floats) -> np.ndarray:
        return (y < self.bounds.floor) | (y > self.bounds.ceiling)


def _ranked(values: Floats) -> Ints:
    return np.where(values < 0, -1, 1) * np.abs(values).view(np.int64)


def _unranked(ranks: Ints) -> Floats:
    return np.copysign(np.abs(ranks).view(np.float64), ranks)


def imputed(own: Conditional, y: Floats) -> Floats:
    """For plots: ``y``, with each interval replaced by a draw from the fitted distribution within it."""
    seen = own.observation
    if seen is None or not len(rows := np.flatnonzero(~seen.exact)):
        return y
    ends, out = {"floor": (y + seen.below)[rows], "ceiling": (y + seen.above)[rows]}, y.copy()
    rng = np.random.default_rng(RESIDUAL_SEED)
    if own.subjects is not None:
        own = realised(informed(own, weigh(own, y)), rng)
    out[rows] = Observed.of(own.take(rows), ends).draw(rng)
    return out


def recorder_for(family: Family, seen: Observation, weights: Floats | None) -> Recorder:
    return Recorder(seen, weights, from_zero=not family.additive)


def draw_observation(own: Conditional, recorder: Recorder, rng: np.random.Generator) -> Observation:
    """A new response for each row, truncated, censored and rounded as the row's ``observation`` was."""
    assert own.observation is not None
    return recorder.record(
        Observed.of(own, own.observation.limits).uncensored().draw(rng), own.observation, rng
    )
