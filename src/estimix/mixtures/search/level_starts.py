"""Starts that refit one level of a factor, or one rare column.

Such a column acts on few rows, so the components can hold those rows the wrong way round at little cost to
the rest, and no climb will exchange them. With many levels, no random start has them all right.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from estimix._core.linalg.whitening import padded_columns
from estimix.aliases import Floats, Ints
from estimix.mixtures.model.layout import Layout, layout_of
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.search.group_starts import draw_groups
from estimix.mixtures.search.maxima import Maximum
from estimix.mixtures.search.objective import Surface
from estimix.mixtures.search.starts import least_squares
from estimix.mixtures.search.subsample import draw_evenly, row_weights

USUAL_SHARE = 0.3  # of the rows: a column with so many at one value marks the others out
MOST_ROWS = 400  # of a level, to compare its maxima on
CONFINED = 0.8  # the share of a direction's sum of squares that must fall on a level's rows
TRIALS = 4  # for each component and direction, up to the next limit
MOST_TRIALS = 24
ENOUGH_GAIN = 0.01  # more than the climbs' tolerance explains


class FactorLevel(NamedTuple):
    """Some rows, and orthonormal changes of the location coefficients that move little but them."""

    sample: Sample
    directions: Floats


def find_levels(sample: Sample, layout: Layout, probe: Floats) -> list[FactorLevel]:
    """The levels behind the location's unshared columns. ``probe`` is the columns of some typical rows."""
    own = int((~layout.tied[layout.span["location"]]).sum())  # these come first
    if not layout.parts["location"].varies:
        return []
    levels = []
    for rows in _marked_rows(sample, layout.parts["location"].order[:own], probe):
        weights = row_weights(sample, rows)
        total, marked = weights.sum(), rows
        if not _fill_their_groups(sample, rows):
            continue
        if total > MOST_ROWS:
            rows = rows[draw_evenly(sample, rows, weights, MOST_ROWS)]
            weights = np.full(MOST_ROWS, total / MOST_ROWS)
        scaled = sample.matrix("location")[:own, rows] * np.sqrt(weights / sample.total)
        axes, lengths, _ = np.linalg.svd(scaled, full_matrices=False)
        if count := int((lengths**2 > CONFINED).sum()):
            directions = np.zeros((count, len(sample.means["location"])))
            directions[:, :own] = axes.T[:count]
            some = sample.take(rows, weights) if sample.groups is None else _their_groups(sample, marked)
            levels.append(FactorLevel(some, directions))
    return levels


def _fill_their_groups(sample: Sample, rows: Ints) -> bool:
    """If not, as with the dummy of one occasion, the groups' other rows hold them to their components."""
    groups = sample.groups
    return groups is None or 2 * len(rows) >= groups.sizes[np.unique(groups.codes[rows])].sum()


def _their_groups(sample: Sample, rows: Ints) -> Sample:
    sizes = np.zeros(sample.rows)
    sizes[rows] = row_weights(sample, rows)
    return draw_groups(sample, sizes, MOST_ROWS)


def _marked_rows(sample: Sample, columns: Ints, probe: Floats) -> list[Ints]:
    """For each of the user's columns that mostly has one value, the other rows; and each reference level."""
    x, loadings = sample.matrix("location"), sample.coordinates.bases["location"].inverse.T[columns]
    loadings = loadings / np.linalg.norm(loadings, axis=1, keepdims=True)
    varies = np.abs(loadings @ sample.means["location"]) < 1 - 1e-12
    ordered, run = np.sort(loadings @ probe, axis=1), int(USUAL_SHARE * probe.shape[1])
    is_level = ordered[:, run:] - ordered[:, : probe.shape[1] - run] < 1e-9
    marked: list[Ints] = []
    factors: list[np.ndarray] = []  # the rows of each run of columns that share no row
    for at in np.flatnonzero(varies & is_level.any(axis=1)):
        is_marked = np.abs(loadings[at] @ x - ordered[at, is_level[at].argmax()]) > 1e-7
        marked.append(np.flatnonzero(is_marked))
        if factors and not (factors[-1] & is_marked).any():
            factors[-1] |= is_marked
        else:
            factors.append(is_marked)
    return [rows for rows in (*marked, *(np.flatnonzero(~factor) for factor in factors)) if len(rows)]


def with_levels_refitted(
    surface: Surface, levels: list[FactorLevel], maximum: Maximum, rng: np.random.Generator
) -> Maximum:
    if not levels:
        return maximum
    return surface.improved(maximum, lambda theta: _level_starts(surface, levels, theta, rng))


def _level_starts(
    whole: Surface, levels: list[FactorLevel], theta: Floats, rng: np.random.Generator
) -> list[Floats]:
    """Theta with each level at the best maximum of its own rows, unless all are there already."""
    layout, out, changed = whole.layout, theta.copy(), False
    for level in levels:
        surface, start = _restricted(level, layout, out)
        count = len(level.directions)
        held = surface.climb(start)
        best, known = held, np.array([held.value])
        for shifts in _trial_shifts(surface.sample, count, layout.k, rng):
            start[:, :count] = shifts
            ascent = surface.climb(start, em_steps=2, known=known)
            if ascent.value > best.value + ENOUGH_GAIN:
                best, known = ascent, np.append(known, ascent.value)
        whole.work += surface.work
        if best is not held:
            out[:, layout.span["location"]] += best.theta[:, :count] @ level.directions
            changed = True
    return [out] * changed


def _restricted(level: FactorLevel, layout: Layout, theta: Floats) -> tuple[Surface, Floats]:
    """The likelihood of a level's rows in its directions alone, and theta in its terms.

    The location's columns are the directions, and then each component's present line, held at weight 1.
    """
    sample, count, span = level.sample, len(level.directions), layout.span["location"]
    columns = padded_columns(count + layout.k, sample.rows)
    lines = np.vstack([level.directions, theta[:, span]])
    columns[:, : sample.rows] = lines @ sample.matrix("location")
    start = np.hstack([np.zeros((layout.k, count)), np.eye(layout.k), theta[:, span.stop :]])
    slots = np.full(start.shape, -1)
    slots[:, :count] = np.arange(layout.k * count).reshape(layout.k, count)
    means = {**sample.means, "location": lines @ sample.means["location"]}
    reduced = replace(sample, columns={**sample.columns, "location": columns}, means=means)
    names = {**dict(layout.structure.columns), "location": tuple(map(str, range(len(columns))))}
    structure = layout.structure._replace(columns=tuple(names.items()), shared=frozenset())
    return Surface(reduced, layout_of(structure), penalised=False, slots=slots), start


def _trial_shifts(sample: Sample, count: int, k: int, rng: np.random.Generator) -> Floats:
    """Moves along the directions that exchange two components' lines, or pass each through random rows."""
    columns = sample.matrix("location")
    x, lines = columns[:count].T, columns[count:]
    pairs = np.array(np.triu_indices(k, 1)).T
    pairs = pairs[rng.permutation(len(pairs))[:MOST_TRIALS]]
    fitted = np.linalg.lstsq(x, lines.T, rcond=None)[0].T
    swaps = np.zeros((len(pairs), k, count))
    swaps[np.arange(len(pairs))[:, None], pairs] = fitted[pairs[:, ::-1]] - fitted[pairs]
    trials = min(TRIALS * k * count, MOST_TRIALS)
    chosen = np.argsort(sample.y[: sample.rows])[rng.integers(sample.rows, size=(trials, k, count))]
    gaps = sample.y[chosen] - lines[np.arange(k)[:, None], chosen]
    return np.concatenate([swaps, least_squares(x[chosen], gaps, 1e-6)])
