"""Refuses a continuous fit that rests on a pile at a limit, or on the lattice of a count.

A repeated value stands for a cell: half a step either side of it on a lattice, and everything beyond it at a
limit. Where a density is fit for such data, putting the cells' probabilities in its place hardly moves the
maximum. docs/mathematics.md gives the test.
"""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from estimix.aliases import Floats
from estimix.mixtures.inference.covariance import row_scores
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.predict.conditional import Conditional, on_sample
from estimix.mixtures.predict.slopes import cdf_slopes
from estimix.mixtures.search.objective import Surface
from estimix.mixtures.search.repeats import COARSE_SHARE, CROWD, Repeats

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


def rests_on_repeats(repeats: Repeats, theta: Floats, sample: Sample, layout: Layout) -> bool:
    """Whether this maximum rests on the repeated values."""
    # A Tobit is no regression of the mean, so it must answer for a pile that is left.
    if _fits_the_mean_alone(layout) and (sample.observation is None or not repeats.sides.any()):
        return False
    material = MOVE_FOR_EACH_ROW * sample.total
    if repeats.sides.any():
        piled = repeats.stands_for * repeats.weights @ (repeats.sides[repeats.places] != 0)
        material = min(material, MOVE_FOR_EACH_PILED_ROW * piled)
    least = LEAST_MOVE_AT_LIMIT if repeats.sides.any() or repeats.is_small_count else LEAST_MOVE
    allowed = max(material, least * sample.design_effect)
    if layout.effects:
        return _move_under_effects(repeats, theta, sample, layout) > allowed
    return cell_score_statistic(repeats, theta, sample, layout) > allowed or _mimics_a_count(
        repeats, theta, sample, layout
    )


def _move_under_effects(repeats: Repeats, theta: Floats, sample: Sample, layout: Layout) -> float:
    """The cells' probabilities have no closed form. But a cell of width w adds w^2 / 12 to a variance."""
    low, high = (end[repeats.places] for end in _cells(repeats))
    with np.errstate(all="ignore"):
        widths = layout.family.link(high, sample.row_trials) - layout.family.link(low, sample.row_trials)
        variances = np.exp(sample.times("scale", theta[:, layout.span["scale"]], repeats.rows))
        excess = np.fmin(widths**2 / 12 / variances, OPEN_CELL)
    shares = Surface(sample, layout, False).memberships(theta)[:, repeats.rows] * repeats.weights
    moves = (shares * excess).sum(axis=1) ** 2 / (2 * shares.sum(axis=1) + RIDGE)
    return float(repeats.stands_for * moves.sum())


def _cells(repeats: Repeats) -> tuple[Floats, Floats]:
    """The ends of each value's cell. They meet where the value is exact."""
    gaps = np.diff(repeats.values, prepend=-np.inf, append=np.inf)
    # Crowded neighbours mark an uneven lattice, such as that of the log of a count.
    crowded = np.pad(np.bincount(repeats.places) >= CROWD, 1)
    nearest_is_crowded = np.where(gaps[:-1] < gaps[1:], crowded[:-2], crowded[2:])
    widths = np.where(crowded[1:-1] & nearest_is_crowded, np.minimum(gaps[:-1], gaps[1:]), repeats.step)
    sides = repeats.sides
    # Without one at an end, a small pile may be a heap of rounding and no limit.
    if not (sides[0] or sides[-1]) and repeats.piled_share < COARSE_SHARE:
        quartiles = np.quantile(repeats.values, [0.25, 0.75])
        widths, sides = np.where(sides, HEAP_WIDTH * np.ptp(quartiles), widths), 0 * sides
    is_floor = (sides < 0) | ((repeats.values == 0) & repeats.is_small_count)
    return (
        np.where(is_floor, -np.inf, repeats.values - widths / 2),
        np.where(sides > 0, np.inf, repeats.values + widths / 2),
    )


def cell_score_statistic(repeats: Repeats, theta: Floats, sample: Sample, layout: Layout) -> float:
    """The score statistic of theta, once the cells' probabilities replace the densities."""
    low, high = (end[repeats.places] for end in _cells(repeats))
    if (seen := sample.observation) is not None and seen.floor is not None and seen.ceiling is not None:
        low, high = np.maximum(low, seen.floor[repeats.rows]), np.minimum(high, seen.ceiling[repeats.rows])
    taken, fitted = _fitted(repeats, theta, sample, layout)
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
        cells[:, span] = (unit * values[:, kept] / probabilities[kept])[:, None] * taken.matrix(name, some)
        is_replaced[:, span] = 1  # all but a hurdle's part
    change = (cells.reshape(theta.size, -1).T @ spread - scores[some]) * (is_replaced.ravel() @ spread > 0)
    scores[some] += change
    gradient = repeats.weights[some] @ change
    information = (scores.T * repeats.weights) @ scores
    if sample.n_units < sample.total:  # rows on their own hardly tell apart components that groups do
        inside = np.ix_(*[layout.off_bounds(theta)] * 2)
        information = Surface(sample, layout, True).objective.derivatives(theta.ravel())[2][inside]
        information /= repeats.stands_for
    elif sample.ridge is not None:  # a curve cannot move in the ways that its penalty forbids
        information += np.diag(sample.ridge.ravel() @ spread) / repeats.stands_for
    information += RIDGE * np.eye(len(gradient))
    sizes = np.sqrt(information.diagonal())  # huge scores round the ridge away
    inverse, gradient = np.linalg.pinv(information / np.outer(sizes, sizes)), gradient / sizes
    return float(repeats.stands_for * gradient @ inverse @ gradient)


def _mimics_a_count(repeats: Repeats, theta: Floats, sample: Sample, layout: Layout) -> bool:
    """Whether one count regression beats this fit by BIC: its components or skew only trace that."""
    if (layout.k == 1 and not layout.family.slanted) or repeats.count_loglik == -math.inf:
        return False
    extra = layout.free - len(layout.columns["location"])
    charge = extra * math.log(repeats.weights.sum()) / 2 * repeats.sample.design_effect
    loglik = repeats.weights @ _fitted(repeats, theta, sample, layout)[1].log_density(
        repeats.values[repeats.places]
    )
    return bool(loglik - charge < repeats.count_loglik)


def _fitted(repeats: Repeats, theta: Floats, sample: Sample, layout: Layout) -> tuple[Sample, Conditional]:
    """These rows and their distribution. A hurdle or truncation scales a cell and a density alike."""
    taken = replace(sample, groups=None).take(repeats.rows).observed_as(None, None)
    return taken, replace(on_sample(theta, layout, taken, pd.RangeIndex(taken.rows)), zero=None)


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
