"""Finds the repeated values of a continuous response: piles at limits, and the lattice of a count."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from estimix.aliases import Floats, Ints
from estimix.caching import cached_property
from estimix.design import Design
from estimix.families.base import Values
from estimix.families.registry import find_family
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.model.source import spread_rows

MOST_ROWS = 10_000  # enough to measure a pile of 1% to a tenth of itself
CROWD = 4  # rows at one value; fewer are a coincidence

# A pile at an end stands above each of the next values, and chance does not explain it.
NEIGHBOURS, END_RATIO, CHANCE = 10, 1.25, 1e-3
# Piles inside the range are few, and tower over the rest. Heaps of rounding come in every size.
MOST_PILES, INNER_RATIO, OTHER_VALUES = 10, 3, 20
NOTABLE_SHARE = 0.01  # of the rows; a smaller pile is told of only if it is at an end and holds up a fit
OFF_LATTICE = 1e-3  # in steps; single precision errs by less
SMALL_COUNT, SMALL_SHARE = 3, 0.05  # a count has this share of its rows above zero at 1 to 3; money has not
COARSE_SHARE = 0.1  # of the rows at one value, from which ties are the likely cause of any failure

COUNT_LEAD = 5.0  # in log-likelihood, over the normal regression
COUNT_SIGMAS = np.geomspace(0.02, 4, 24)  # of the negative binomial, from nearly Poisson's
POISSON_ERRORS = 3.5  # standard errors, within which Pearson's dispersion must be 1
POISSON_STEPS = 8  # of iterated least squares, which from log y needs about five


@dataclass(frozen=True)
class Repeats:
    """The repeated values of a continuous response, on at most ``MOST_ROWS`` of its exact rows.

    Attributes
    ----------
    rows, places : integers
        The rows of the sample, and each one's place among the ``values``.
    weights : ndarray
        What each of those rows weighs in the likelihood.
    values, counts : ndarray
        The distinct responses in order, and how many observations have each.
    sides : integers
        For each value, -1 if it is a pile at a floor, 1 at a ceiling, and otherwise 0.
    step : float
        That of the lattice on which the values lie, or 0.
    stands_for : float
        The sample's exact observations for each one here.
    """

    response: str
    sample: Sample
    rows: Ints
    places: Ints
    weights: Floats
    values: Floats
    counts: Floats
    sides: Ints
    step: float
    stands_for: float

    @property
    def is_whole(self) -> bool:
        return self.step == 1 and self.values[0] >= 0 and self.values[0] % 1 == 0

    @property
    def is_small_count(self) -> bool:
        above = self.counts[self.values > 0]
        small = above[self.values[self.values > 0] <= SMALL_COUNT]
        return bool(self.is_whole and self.values[0] <= 1 and small.sum() >= SMALL_SHARE * above.sum())

    @property
    def is_count(self) -> bool:
        return self.is_small_count or self.count_loglik > -math.inf

    @property
    def is_plainly_discrete(self) -> bool:
        """Whether the ties are worth telling of, whatever the fit."""
        is_coarse = self.counts.max() >= max(COARSE_SHARE * self.counts.sum(), 2 * CROWD)
        return bool(self.piled_share >= NOTABLE_SHARE or is_coarse or self.is_count)

    @property
    def piled_share(self) -> float:
        return float(self.counts[self.sides != 0].sum() / self.counts.sum())

    @cached_property
    def count_loglik(self) -> float:
        """That of one count regression if it beats the normal one; otherwise minus infinity.

        At a step of 1 a density is comparable with a probability. Large counts must also have Poisson's
        variance, which a measurement has only by an accident of its units.
        """
        if not self.is_whole or self.sample.observation is not None:
            return -math.inf
        y, weights = self.values[self.places], self.weights
        x = self.sample.matrix("location", self.rows)

        def projected(target: Floats, weights: Floats) -> Floats:
            return np.linalg.lstsq((x * weights) @ x.T, x @ (weights * target))[0] @ x

        variance = np.average((y - projected(y, weights)) ** 2, weights=weights)
        if not variance > np.average(y, weights=weights) / 2:
            return -math.inf
        normal = -weights.sum() * math.log(2 * math.pi * math.e * variance) / 2
        linear = np.log(y + 0.5)
        for _ in range(POISSON_STEPS):
            mean = np.exp(linear)
            linear = projected(linear + y / mean - 1, weights * mean).clip(-30, 50)
        mean, effect, one = np.exp(linear), self.sample.design_effect, np.ones(1)
        dispersion = weights @ ((y - mean) ** 2 / mean) / max(weights.sum() - len(x), 1)
        error = math.sqrt(np.average(2 + 1 / mean, weights=weights) * effect / weights.sum())
        if not self.is_small_count and abs(dispersion - 1) > POISSON_ERRORS * error:
            return -math.inf
        at = Values(linear, COUNT_SIGMAS[:, None], 0 * one, np.inf * one, one)
        best = float((find_family("negative-binomial").log_density(y, at) @ weights).max())
        return best if best > normal + COUNT_LEAD * effect else -math.inf


def find_repeats(design: Design, sample: Sample) -> Repeats | None:
    """None if the family is discrete, or no value is repeated."""
    if sample.family.discrete:  # a probability is bounded, so nothing is gained on ties
        return None
    rows, times, stands_for = _some_exact_rows(sample, design.freq_weights)
    y = design.y[rows]
    ordered = np.sort(y)
    if not len(y) or ordered[0] == ordered[-1] or ((ordered[1:] > ordered[:-1]).all() and times.max() <= 1):
        return None
    values, places = np.unique(y, return_inverse=True)
    counts, weights = np.bincount(places, times).astype(float), times
    if sample.weights is not None:
        weights = (
            times * sample.weights[rows] / (1 if design.freq_weights is None else design.freq_weights[rows])
        )
    sides, step = _sides(counts), _step(values)
    if sides[1:-1].any():
        keys = sample.times("location", np.sin(np.arange(len(sample.means["location"])) + 1), rows)
        sides[1:-1][_are_copies(keys.round(9), places)[1:-1]] = 0
    for end, beyond in (0, values[0] - step), (-1, values[-1] + step):
        if step and sides[end] and (np.abs(design.y - beyond) < OFF_LATTICE * step).any():
            sides[end] = 0  # the lattice goes on, in rows that are censored or under a hurdle
    return Repeats(design.response, sample, rows, places, weights, values, counts, sides, step, stands_for)


def _are_copies(keys: Floats, places: Ints) -> np.ndarray:
    """The values whose rows share their covariates too, where few rows do. A limit would gather others."""
    patterns, numbers = np.unique(keys, return_inverse=True)
    kinds = np.bincount(np.unique(places * len(patterns) + numbers) // len(patterns))
    return (kinds == 1) & (2 * len(patterns) > max(len(kinds), OTHER_VALUES))


def _some_exact_rows(sample: Sample, frequencies: Floats | None) -> tuple[Ints, Floats, float]:
    """Rows, how many times each is counted, and the observations that each time stands for."""
    masks = [mask for mask in (sample.in_family, sample.is_exact) if mask is not None]
    if not masks and frequencies is None and sample.rows > MOST_ROWS:
        return np.asarray(spread_rows(sample.rows, MOST_ROWS)), np.ones(MOST_ROWS), sample.rows / MOST_ROWS
    rows = np.flatnonzero(np.logical_and.reduce(masks)) if masks else np.arange(sample.rows)
    times = np.ones(len(rows)) if frequencies is None else frequencies[rows].astype(float)
    if len(rows) <= MOST_ROWS:
        return rows, times, 1.0
    ends = times.cumsum()  # one row may be the whole pile, so it is observations that are spread
    size = ends[-1] / MOST_ROWS
    places = size * (np.arange(MOST_ROWS) + np.random.default_rng(0).random(MOST_ROWS))
    chosen, hits = np.unique(ends[:-1].searchsorted(places, "right"), return_counts=True)
    return rows[chosen], hits.astype(float), float(size)


def _step(values: Floats) -> float:
    """The smallest gap, if every gap is a multiple of it."""
    gaps = np.diff(values)
    step = float(f"{gaps.min():.4g}")
    for candidate in step, float(gaps.min()):
        steps = gaps / candidate
        if (np.abs(steps - steps.round()) < OFF_LATTICE).all():
            return candidate
    return 0.0


def _sides(counts: Floats) -> Ints:
    sides = np.zeros(len(counts), np.intp)
    sides[0], sides[-1] = -_starts_with_pile(counts), _starts_with_pile(counts[::-1])
    if len(counts) <= MOST_PILES:
        return sides
    top = np.sort(counts)[: -MOST_PILES - 2 : -1]
    towers = (top[:-1] >= INNER_RATIO * top[1:]) & (top[:-1] > max(CROWD, NOTABLE_SHARE * counts.sum()))
    if len(counts) < OTHER_VALUES + MOST_PILES:  # the middle of a coarse lattice towers over its tails too
        towers &= top[1:] == 1
    if towers.any():
        inner = (counts >= top[:-1][towers].min()) & (sides == 0)
        # Limits that differ by row lie on the side of the one at the end, or else in the nearer tail.
        is_low = counts.cumsum() - counts / 2 < counts.sum() / 2
        sides[inner] = sides[0] + sides[-1] or np.where(is_low[inner], -1, 1)
    return sides


def _starts_with_pile(counts: Floats) -> int:
    first, others = counts[0], counts[1 : NEIGHBOURS + 1]
    if first < max(CROWD, END_RATIO * others.max()):
        return 0
    # The binomial tail, were repeats spread evenly over these values. Each is seen at least once.
    repeats = np.maximum(others - 1, 0).sum()
    return int(special.betainc(first - 1, repeats + 1, 1 / (len(others) + 1)) < CHANCE)
