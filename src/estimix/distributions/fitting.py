"""Maximum likelihood for one sample from the skew-t-normal distribution."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from estimix._core.fit.climb import Climber, Outcome
from estimix._core.fit.likelihood import Likelihood
from estimix._core.fit.objective import Objective
from estimix.aliases import Floats
from estimix.families.registry import FAMILIES
from estimix.families.skewtnorm import tails
from estimix.families.skewtnorm.pointwise import log_density
from estimix.mixtures.model.coordinates import ABSENT, CONSTANT, Coordinates
from estimix.mixtures.model.layout import Layout, Structure, layout_of
from estimix.mixtures.model.parts import TAIL_STEPS
from estimix.mixtures.model.rows import Sample, padded

DF, SKEW, LOC, SCALE = range(4)
PART_NAMES = ("df", "skew", "location", "scale")  # the same four, in a model
START_DFS = (2.0, 20.0)
# Zero alone would not do, as every skew-normal likelihood is stationary there. It is needed where
# both tails are so heavy that any visible skew makes the extreme values impossible.
START_SKEWS = (-4.0, -0.7, 0.0, 0.7, 4.0)
START_ROWS = 2_000

# The limits of the search, on standardised data.
HEAVIEST_TAIL = 1e3  # in 1 / df
SMALLEST_SCALE = 1e-12
LARGEST_SKEW = 1e6
# A scale this far below the gap between neighbouring values describes one value, not the sample.
COLLAPSED = 1e-3
LARGEST_VALUE = 1e300  # so that sums and differences are finite
MAX_RESTARTS, MOST_STEPS = 20, 100
STEEP_LOSS = 1e6  # for each value; a sound start has a few units, or some hundreds under the heaviest tails
NEGLIGIBLE_GAIN = 1e-14  # for each value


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
        """Climbs from ``params``, and again in new units until it converges or gains nothing."""
        params, loss = self._eased(params), np.inf
        for _ in range(MAX_RESTARTS):
            candidate, converged = self._ascend(params)
            reached = self.loss(candidate)
            if not reached < loss - 1e-13:
                break
            params, loss = candidate, reached
            if converged or self.has_collapsed(params):
                break
        return params

    def _eased(self, start: Floats) -> Floats:
        """Values far out in a thin tail make a start too steep to climb. Less skew or more scale helps."""
        start = start.copy()
        if np.isnan(self.fixed[SKEW]) and not self.loss(start) < STEEP_LOSS:
            start[SKEW] = 0
        if np.isnan(self.fixed[SCALE]) and not self.loss(start) < STEEP_LOSS:
            start[SCALE] = np.abs(self.sample - start[LOC]).max()
        return start

    def _ascend(self, start: Floats) -> tuple[Floats, bool]:
        """One climb, with the start's location and scale as its origin and unit."""
        free, (df, skew, origin, unit) = np.isnan(self.fixed), start
        held = tuple((name, float(start[at])) for name, at in (("skew", SKEW), ("df", DF)) if not free[at])
        layout = layout_of(Structure(1, FAMILIES["skew-t-normal"], (), frozenset(), held, frozenset()))
        entries = [layout.span[name].start for name in PART_NAMES]
        theta = layout.blank()[0]
        theta[entries] = 1 / df, skew, 0, 0
        parts = {
            **layout.parts,
            "df": replace(layout.parts["df"], steps=TAIL_STEPS._replace(limit=HEAVIEST_TAIL)),
        }
        rows = _as_rows((self.sample - origin) / unit, layout)
        slots = layout.slots_holding(*itertools.compress(PART_NAMES, ~free))
        objective = Objective(
            Likelihood(rows, layout.family.kernel, 1, list(parts.values())), [], slots.ravel()
        )
        floor = SMALLEST_SCALE / unit if free[SCALE] else 0
        climber = Climber(objective, fewest_rows=0, smallest_scale=floor, largest_skew=LARGEST_SKEW)
        ascent = climber.climb(theta, 0, MOST_STEPS, NEGLIGIBLE_GAIN * rows.total)
        tail, skew, shift, log_variance = ascent.theta[entries]
        with np.errstate(divide="ignore", over="ignore"):
            end = (
                1 / tail,
                skew.clip(-LARGEST_SKEW, LARGEST_SKEW),
                origin + unit * shift,
                unit * np.exp(log_variance / 2),
            )
        return np.where(free, end, self.fixed), ascent.outcome == Outcome.CONVERGED


def _as_rows(values: Floats, layout: Layout) -> Sample:
    """Values that are already standardised. Their mean and variance, which whitening uses, may not exist."""
    bases = {name: CONSTANT if columns else ABSENT for name, columns in layout.columns.items()}
    return Sample(
        family=layout.family,
        coordinates=Coordinates(bases, origin=np.zeros(1), unit=1.0, spread=1.0, resolution=0.0),
        rows=len(values),
        total=float(len(values)),
        y=padded(values),
        details=None,
        trials=None,
        mass=None,
        columns=dict.fromkeys(bases),
        offsets={},
        weights=None,
        means={name: np.ones(len(columns)) for name, columns in layout.columns.items()},
        design_effect=1.0,
    )
