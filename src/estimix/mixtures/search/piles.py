"""Refuses a continuous fit that rests on a pile at a limit, or on the lattice of a count.

A repeated value stands for a cell: half a step either side of it on a lattice, and everything beyond it at a
limit. Where a density is fit for such data, putting the cells' probabilities in its place hardly moves the
maximum. docs/mathematics.md gives the test.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from estimix.aliases import Floats, Ints
from estimix.caching import cached_property
from estimix.design import Design
from estimix.families.base import Values
from estimix.families.registry import find_family
from estimix.mixtures.inference.covariance import row_scores
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.model.source import spread_rows
from estimix.mixtures.predict.conditional import Conditional, on_sample
from estimix.mixtures.predict.slopes import cdf_slopes
from estimix.mixtures.search.objective import Surface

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

HEAP_WIDTH = 1.0  # in interquartile ranges, so that only a narrow component is moved by a heap's cell
FINE_CELL = 0.25  # in scales. Over a narrower cell the density errs by under 0.3%
LEAST_PROBABILITY = 1e-9  # a difference of two cdfs has few digits below this
# The move is a squared distance in standard errors. A small sample's tight component may show any rounding
# by chance, so more is asked of it where the response has no limit.
LEAST_MOVE, LEAST_MOVE_AT_LIMIT = 4.0, 1.0
# On enough rows any rounding shows. For a normal fit, a step of 1.4 sigma gives this, as does a pile of 8%.
MOVE_FOR_EACH_ROW = 0.01
MOVE_FOR_EACH_PILED_ROW = 0.15  # a small pile reaches this only if a component or a skew leans on it
OPEN_CELL = 2.0  # in variances: what a row at a limit adds, so that a pile of 8% again gives about as much
RIDGE = 0.1  # in rows; the cells may say nothing at all of a scale that is finer than they are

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

    # What the response is.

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
        return self.is_small_count or self._count_loglik > -math.inf

    @property
    def is_plainly_discrete(self) -> bool:
        """Whether the ties are worth telling of, whatever the fit."""
        is_coarse = self.counts.max() >= max(COARSE_SHARE * self.counts.sum(), 2 * CROWD)
        return bool(self._piled_share >= NOTABLE_SHARE or is_coarse or self.is_count)

    @property
    def _piled_share(self) -> float:
        return float(self.counts[self.sides != 0].sum() / self.counts.sum())

    @cached_property
    def _count_loglik(self) -> float:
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

    # What a fit owes to them.

    def hold_up(self, theta: Floats, sample: Sample, layout: Layout) -> bool:
        """Whether this maximum rests on the repeated values."""
        # A Tobit is no regression of the mean, so it must answer for a pile that is left.
        if _fits_the_mean_alone(layout) and (sample.observation is None or not self.sides.any()):
            return False
        material = MOVE_FOR_EACH_ROW * sample.total
        if self.sides.any():
            piled = self.stands_for * self.weights @ (self.sides[self.places] != 0)
            material = min(material, MOVE_FOR_EACH_PILED_ROW * piled)
        least = LEAST_MOVE_AT_LIMIT if self.sides.any() or self.is_small_count else LEAST_MOVE
        allowed = max(material, least * sample.design_effect)
        if layout.effects:
            return self._move_under_effects(theta, sample, layout) > allowed
        return self.move(theta, sample, layout) > allowed or self._mimics_a_count(theta, sample, layout)

    def _move_under_effects(self, theta: Floats, sample: Sample, layout: Layout) -> float:
        """The cells' probabilities have no closed form. But a cell of width w adds w^2 / 12 to a variance."""
        low, high = (end[self.places] for end in self._cells())
        with np.errstate(all="ignore"):
            widths = layout.family.link(high, sample.row_trials) - layout.family.link(low, sample.row_trials)
            variances = np.exp(sample.times("scale", theta[:, layout.span["scale"]], self.rows))
            excess = np.fmin(widths**2 / 12 / variances, OPEN_CELL)
        shares = Surface(sample, layout, False).memberships(theta)[:, self.rows] * self.weights
        moves = (shares * excess).sum(axis=1) ** 2 / (2 * shares.sum(axis=1) + RIDGE)
        return float(self.stands_for * moves.sum())

    def _cells(self) -> tuple[Floats, Floats]:
        """The ends of each value's cell. They meet where the value is exact."""
        gaps = np.diff(self.values, prepend=-np.inf, append=np.inf)
        # Crowded neighbours mark an uneven lattice, such as that of the log of a count.
        crowded = np.pad(np.bincount(self.places) >= CROWD, 1)
        nearest_is_crowded = np.where(gaps[:-1] < gaps[1:], crowded[:-2], crowded[2:])
        widths = np.where(crowded[1:-1] & nearest_is_crowded, np.minimum(gaps[:-1], gaps[1:]), self.step)
        sides = self.sides
        # Without one at an end, a small pile may be a heap of rounding and no limit.
        if not (sides[0] or sides[-1]) and self._piled_share < COARSE_SHARE:
            quartiles = np.quantile(self.values, [0.25, 0.75])
            widths, sides = np.where(sides, HEAP_WIDTH * np.ptp(quartiles), widths), 0 * sides
        is_floor = (sides < 0) | ((self.values == 0) & self.is_small_count)
        return (
            np.where(is_floor, -np.inf, self.values - widths / 2),
            np.where(sides > 0, np.inf, self.values + widths / 2),
        )

    def move(self, theta: Floats, sample: Sample, layout: Layout) -> float:
        """The score statistic of theta, once the cells' probabilities replace the densities."""
        low, high = (end[self.places] for end in self._cells())
        if (seen := sample.observation) is not None and seen.floor is not None and seen.ceiling is not None:
            low, high = np.maximum(low, seen.floor[self.rows]), np.minimum(high, seen.ceiling[self.rows])
        taken, fitted = self._fitted(theta, sample, layout)
        family, at = layout.family, fitted.at
        with np.errstate(all="ignore"):
            finest = (at.sigma / np.maximum(1, family.slanted * np.abs(at.skew))).min(axis=0)
            widths = family.link(high, at.trials) - family.link(low, at.trials)
            some = np.flatnonzero(widths > FINE_CELL * finest)
            if not len(some):
                return 0.0
            probabilities, slopes = _cell_slopes(fitted.take(some), layout, low[some], high[some])
        kept = (probabilities > LEAST_PROBABILITY) & np.isfinite(sum(slopes.values())).all(axis=0)
        if not kept.any():
            return 0.0
        some = some[kept]
        spread = layout.spread[:, layout.off_bounds(theta)]
        scores = np.vstack([chunk for _, chunk in row_scores(Surface(taken, layout, False), theta, spread)])
        cells, is_replaced = np.zeros((*theta.shape, len(some))), np.zeros(theta.shape)
        for name, values in slopes.items():
            span, unit = layout.span[name], sample.coordinates.unit if name == "location" else 1.0
            cells[:, span] = (unit * values[:, kept] / probabilities[kept])[:, None] * taken.matrix(
                name, some
            )
            is_replaced[:, span] = 1  # all but a hurdle's part
        change = (cells.reshape(theta.size, -1).T @ spread - scores[some]) * (
            is_replaced.ravel() @ spread > 0
        )
        scores[some] += change
        gradient = self.weights[some] @ change
        information = (scores.T * self.weights) @ scores
        if sample.n_units < sample.total:  # rows on their own hardly tell apart components that groups do
            inside = np.ix_(*[layout.off_bounds(theta)] * 2)
            information = Surface(sample, layout, True).objective.derivatives(theta.ravel())[2][inside]
            information /= self.stands_for
        information += RIDGE * np.eye(len(gradient))
        sizes = np.sqrt(information.diagonal())  # huge scores round the ridge away
        inverse, gradient = np.linalg.pinv(information / np.outer(sizes, sizes)), gradient / sizes
        return float(self.stands_for * gradient @ inverse @ gradient)

    def _mimics_a_count(self, theta: Floats, sample: Sample, layout: Layout) -> bool:
        """Whether one count regression beats this fit by BIC: its components or skew only trace that."""
        if (layout.k == 1 and not layout.family.slanted) or self._count_loglik == -math.inf:
            return False
        extra = layout.free - len(layout.columns["location"])
        charge = extra * math.log(self.weights.sum()) / 2 * self.sample.design_effect
        loglik = self.weights @ self._fitted(theta, sample, layout)[1].log_density(self.values[self.places])
        return bool(loglik - charge < self._count_loglik)

    def _fitted(self, theta: Floats, sample: Sample, layout: Layout) -> tuple[Sample, Conditional]:
        """These rows and their distribution. A hurdle or truncation scales a cell and a density alike."""
        taken = replace(sample, groups=None).take(self.rows).observed_as(None, None)
        return taken, replace(on_sample(theta, layout, taken, pd.RangeIndex(taken.rows)), zero=None)

    # What to do instead.

    @cached_property
    def advice(self) -> str:
        """What the response has, and the options that describe it."""
        has_effects = self.sample.columns["random"] is not None
        return self._remedy() + " That means dropping random=; group= can stay." * has_effects

    def _remedy(self) -> str:
        piles = self._pile_advice() if self.sides.any() else ""
        if self.is_count:
            return (
                f'{self.response} looks like a count. Use family="poisson" or family="negative-binomial", or '
                f"rounded=1 if it is a rounded measurement or a rating. {piles}"
            ).rstrip()
        if self.step and not piles:
            return f"{self.response} moves in steps of {self.step:.6g}. Use rounded={self.step:.6g}."
        return piles or (
            f"{self.response} moves in uneven steps. If it is made from a count, fit the count with "
            'family="negative-binomial". Otherwise give each row its range, as "interval(low, high) ~ ...".'
        )

    def _pile_advice(self) -> str:
        piled = self.values[self.sides != 0]
        where = " and ".join(", ".join(f"{value:.6g}" for value in piled).rsplit(", ", 1))
        found = f"{self.response} has {'piles' if len(piled) > 1 else 'a pile'} at {where}"
        found += f" ({100 * self._piled_share:.2g}% of the rows)."
        ends = {-1: self.values[0], 1: self.values[-1]}
        given = {} if self.sample.observation is None else self.sample.observation.scheme.sources
        limits, by_row = [], False
        for side, column, name in (-1, "floor", "censor_low"), (1, "ceiling", "censor_high"):
            own = self.values[self.sides == side].tolist()
            is_single = own == [ends[side]]
            if own:
                limits.append(_as_code(own[0] if is_single else column))
            else:  # the user's own limit stays
                limits.append("..." if name in given and given[name] is None else _as_code(given.get(name)))
            by_row |= bool(own) and not is_single
        call = f"censor=({', '.join(limits)})"
        if by_row:
            advice = f"If there are limits that differ by row, put them in a column and use {call}."
        else:
            advice = f"If those rows stand for values at or past a limit, use {call}."
            for end in self.values[: NEIGHBOURS + 2], self.values[::-1][: NEIGHBOURS + 2]:
                if end[0] and end[0] in piled and abs(end[1] - end[0]) > abs(end[-1] - end[1]) > 0:
                    advice += (
                        f" If {end[0]:.6g} was filled in for a limit nearer {end[1]:.6g}, give that limit."
                    )
        return f"{found} {advice}" + ' If the zeros are real, use zero="~ 1".' * (0 in piled)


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


def _as_code(limit: float | str | None) -> str:
    """With every digit, as a limit that is rounded outwards would censor nothing."""
    if isinstance(limit, str):
        return f'"{limit}"'
    return "None" if limit is None else repr(float(limit)).removesuffix(".0")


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


def _fits_the_mean_alone(layout: Layout) -> bool:
    """Least squares and the gamma regression estimate a mean, whatever the response's distribution."""
    parts, family = layout.parts, layout.family
    is_normal = family.kernel == "skew-t-normal" and not (family.skewed or family.heavy_tailed)
    return layout.k == 1 and not parts["scale"].varies and (is_normal or family.kernel == "gamma")


def _cell_slopes(
    fitted: Conditional, layout: Layout, low: Floats, high: Floats
) -> tuple[Floats, dict[str, Floats]]:
    """Each row's probability of its cell, and the derivatives of that in each part's predictor."""
    probabilities, slopes = np.isinf(high).astype(float), dict[str, Floats]()
    for sign, end in (-1, low), (1, high):
        if len(rows := np.flatnonzero(np.isfinite(end))):
            some = fitted.take(rows)
            probabilities[rows] += sign * np.exp(some.log_tails(end[rows])[0])
            for name, values in cdf_slopes(some, layout, end[rows]).items():
                slopes.setdefault(name, np.zeros((layout.k, len(low))))[:, rows] += sign * values
    return probabilities, slopes
