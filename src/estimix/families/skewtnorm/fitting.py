"""Maximum likelihood for one sample from the skew-t-normal distribution."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from estimix.aliases import Floats
from estimix.families.skewtnorm import tails
from estimix.families.skewtnorm.pointwise import derivatives, log_density

DF, SKEW, LOC, SCALE = range(4)
START_DFS = (2.0, 20.0)
# Zero alone would not do, as every skew-normal likelihood is stationary there. It is needed where
# both tails are so heavy that any visible skew makes the extreme values impossible.
START_SKEWS = (-4.0, -0.7, 0.0, 0.7, 4.0)
START_ROWS = 2_000

# The limits of the search, on standardised data.
SMALLEST_DF, LARGEST_DF = 1e-3, 1e7
SMALLEST_SCALE, LARGEST_SCALE = 1e-12, 1e100
LARGEST_SKEW = 1e6
# A scale this far below the gap between neighbouring values describes one value, not the sample.
COLLAPSED = 1e-3
LARGEST_VALUE = 1e300  # so that sums and differences are finite
MAX_RESTARTS = 20


class NoMaximumError(ValueError):
    """The likelihood grew without limit from every start."""


def fit_sample(sample: Floats, fixed: Floats, guess: Floats) -> Floats:
    """The best local maximum in (df, skew, loc, scale). NaN means not fixed, or not guessed."""
    sample = np.sort(sample)
    centre, spread = _centre_and_spread(sample, fixed)
    if max(sample[-1] - centre, centre - sample[0]) / LARGEST_VALUE > spread:
        raise ValueError(f"data holds a value over {LARGEST_VALUE:g} times its usual spread from the rest.")
    shift, unit = np.array([0, 0, centre, 0]), np.array([1, 1, spread, spread])
    whole = _Likelihood((sample - centre) / spread, (fixed - shift) / unit)
    thinned = whole.thinned()
    ends = [thinned.climb(start) for start in thinned.starts((guess - shift) / unit)]
    ends = [end for end in ends if not thinned.has_collapsed(end)]
    if np.isnan(fixed[SKEW]) and thinned.sample.size < sample.size:
        ends += [end * [1, 0, 1, 1] for end in ends]  # the extremes left out may forbid any skew
    for end in sorted(ends, key=whole.loss):
        if not whole.has_collapsed(best := whole.climb(end)):
            if np.isnan(fixed[DF]) and best[DF] > 0.99 * LARGEST_DF:
                best[DF] = np.inf
            return np.where(np.isnan(fixed), shift + unit * best, fixed)
    raise NoMaximumError(
        "The likelihood has no maximum: the scale shrinks onto a single value, as it does when "
        "the data has few values or many ties. Fix df (fdf=) or the scale (fscale=)."
    )


def _centre_and_spread(sample: Floats, fixed: Floats) -> tuple[float, float]:
    centre = np.median(sample) if np.isnan(fixed[LOC]) else fixed[LOC]
    distances = np.abs(sample - centre)
    if distances.any():
        return centre, np.median(distances[distances > 0])
    if np.isnan(fixed[SCALE]):
        raise ValueError("data is constant, so it has no scale to estimate.")
    return centre, fixed[SCALE]


@dataclass(frozen=True)
class _Likelihood:
    """The likelihood of a sorted, standardised sample."""

    sample: Floats
    fixed: Floats

    def thinned(self) -> "_Likelihood":
        """The same for evenly spaced order statistics, which is enough to compare starts."""
        stride = max(1, self.sample.size // START_ROWS)
        return _Likelihood(self.sample[stride // 2 :: stride].copy(), self.fixed)

    def starts(self, guess: Floats) -> Floats:
        """A grid of shapes and the caller's guess, each placed to match the sample's quartiles."""
        grid = np.array(
            [(df, skew, np.nan, np.nan) for df, skew in itertools.product(START_DFS, START_SKEWS)]
        )
        starts = np.vstack([grid, np.where(np.isnan(guess), grid, guess)])
        starts = np.where(np.isnan(self.fixed), starts, self.fixed)
        low, middle, high = tails.quantile([[0.25], [0.5], [0.75]], starts[:, DF], starts[:, SKEW])
        starts[:, SCALE] = np.where(np.isnan(starts[:, SCALE]), 2 / (high - low), starts[:, SCALE])
        matched = np.median(self.sample) - starts[:, SCALE] * middle
        starts[:, LOC] = np.where(np.isnan(starts[:, LOC]), matched, starts[:, LOC])
        return np.unique(starts, axis=0)

    def loss(self, params: Floats) -> float:
        return -log_density(self.sample, *params).mean()

    def has_collapsed(self, params: Floats) -> bool:
        if not np.isfinite(self.loss(params)):
            return True
        if not np.isnan(self.fixed[SCALE]):
            return False
        nearest = self.sample[np.argmin(np.abs(self.sample - params[LOC]))]
        gap = np.abs(self.sample[self.sample != nearest] - params[LOC]).min(initial=np.inf)
        return params[SCALE] < max(COLLAPSED * gap if np.isfinite(gap) else 0, 2 * SMALLEST_SCALE)

    def climb(self, params: Floats) -> Floats:
        """Searches from ``params``, afresh until a search gains nothing."""
        loss = np.inf
        for _ in range(MAX_RESTARTS):
            candidate = self._search(params)
            reached = self.loss(candidate)
            if not reached < loss - 1e-13:
                break
            params, loss = candidate, reached
            if self.has_collapsed(params):
                break
        return params

    def _search(self, start: Floats) -> Floats:
        """L-BFGS-B in log(1 + 1/df), asinh(skew), loc and log(scale), with units that suit the start."""
        free = np.isnan(self.fixed)
        origin, unit = start[LOC], start[SCALE]
        # The values on the thin side set how finely skew must be resolved.
        z = (self.sample - origin) / unit
        skew_unit = 1 / np.abs(z[start[SKEW] * z < 1]).max(initial=1.0)
        point = np.array([np.log1p(1 / start[DF]), np.arcsinh(start[SKEW] / skew_unit), 0.0, np.log(unit)])
        bounds = np.array(
            [
                np.log1p([1 / LARGEST_DF, 1 / SMALLEST_DF]),
                np.arcsinh([-LARGEST_SKEW / skew_unit, LARGEST_SKEW / skew_unit]),
                [-np.inf, np.inf],
                np.log([SMALLEST_SCALE, LARGEST_SCALE]),
            ]
        )

        def params_at(coordinates: Floats) -> Floats:
            point[free] = coordinates
            df = 1 / np.expm1(point[DF]) if free[DF] else start[DF]
            moved = df, skew_unit * np.sinh(point[SKEW]), origin + unit * point[LOC], np.exp(point[SCALE])
            return np.where(free, moved, self.fixed)

        def loss_and_gradient(coordinates: Floats) -> tuple[float, Floats]:
            df, skew, _, scale = params = params_at(coordinates)
            score = np.einsum("ij->j", derivatives(self.sample, *params, order=1)) / self.sample.size
            chain = np.array([-df * (df + 1), np.hypot(skew_unit, skew), unit, scale])
            return self.loss(params), -score[free] * chain[free]

        found = optimize.minimize(
            loss_and_gradient,
            point[free],
            jac=True,
            method="L-BFGS-B",
            bounds=bounds[free],
            options={"ftol": 1e-15, "gtol": 1e-9, "maxiter": 300},
        )
        return params_at(found.x)
