"""From a design to whitened rows, and to the coordinates that undo the whitening."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf

from estimix._core.linalg.whitening import copy_rows, padded_columns, whiten
from estimix.aliases import Floats, Ints
from estimix.design import Design, Encoder
from estimix.design.algebra import EPSILON, invert_upper, lengths
from estimix.design.magnitudes import check_magnitudes
from estimix.design.rank import check_rank, triangular_factor
from estimix.mixtures.model.coordinates import ABSENT, CONSTANT, Basis, Coordinates
from estimix.mixtures.model.groups import SampleGroups
from estimix.mixtures.model.intervals import find_intervals, read_intervals
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.random_effects import oblique_axes
from estimix.mixtures.model.random_effects_design import check_determined
from estimix.mixtures.model.response import ONE_TRIAL, check_response, read_response, with_zeros_on_line
from estimix.mixtures.model.rows import Sample, padded
from estimix.mixtures.model.smooth_columns import whiten_smooths
from estimix.parallel.threads import thread_map

CHUNK_ROWS = 32_768
WIDE = 200  # columns, past which a chunk takes a good part of a second
TALL = 4_096  # rows, from which cross-products are quicker than a QR factorisation
MOST_COLLINEAR = 100  # the root of a variance inflation; the whitened columns are then orthogonal to 1e-11


def whiten_design(design: Design, layout: Layout, threads: int) -> Sample:
    """Copies a design's columns, in each part's order, and whitens them. Refuses collinear columns."""
    family, weighting = layout.family, design.weighting()
    weights = None if weighting.total is None else padded(weighting.total)
    trials = ONE_TRIAL if design.trials is None or not family.has_trials else design.trials
    observation = design.observation
    intervals = None if observation is None else find_intervals(family, observation, trials)
    inner = design.y if intervals is None else intervals.y
    check_response(design, inner, layout, trials)
    whitener = _Whitener(design.n_rows, float(design.nobs), weights, threads, design.encoders)
    order = {
        name: part.order[: part.n_dense]
        for name, part in layout.parts.items()
        if part.varies or name == "location"
    }
    smooths = {part: terms for part in order if (terms := design.blocks[part].smooths)}
    if layout.effects:
        order["random"] = np.arange(len(layout.effects))
    given = {part: [design.blocks[part].columns[at] for at in order[part]] for part in order}
    names = {part: [design.blocks[part].names[at] for at in order[part]] for part in order}
    offsets = {part: own for part in order if (own := design.blocks[part].offset) is not None}

    # The response is whitened with the location's columns, as their last, which leaves its residual.
    block = padded_columns(len(given["location"]) + 1, design.n_rows)
    reading = trials, weights, layout.parts["zero"].free, block[-1]
    if observation is None or intervals is None:
        response = read_response(family, inner, *reading)
    else:
        response = read_intervals(family, observation, intervals, *reading)
    y = block[-1, : design.n_rows]
    if "location" in offsets:
        y -= offsets["location"]
    if response.mass is not None and not family.discrete:
        y[:] = with_zeros_on_line(y, inner != 0, given, names, weights)
    location, spread = whitener.with_response(
        given["location"], block, names["location"], design.response, family.standardised
    )
    factor = location.factor
    origin, unit = factor[:-1, -1], float(factor[-1, -1])
    if location.columns is None and layout.parts["location"].varies:
        block[0, : design.n_rows] = 1
        location = location._replace(columns=block[:1])
    parts = {"location": location._replace(factor=factor[:-1, :-1])}
    for part in list(order)[1:]:
        twin = next(
            (
                other
                for other in parts
                if parts[other].columns is not None and _same_memory(given[part], given[other])
            ),
            None,
        )
        parts[part] = parts[twin] if twin else whitener.alone(given[part], names[part], part)

    bases = {name: CONSTANT if part.columns else ABSENT for name, part in layout.parts.items()}
    bases["location"] = _basis(parts["location"].factor, order["location"], origin, unit)
    offsets = {part: padded(values) for part, values in offsets.items()}
    for part in list(order)[1:]:
        explained = None
        if (own := parts[part].columns) is not None and part in offsets:
            # The columns take up what they can of an offset, so that zeros in theta are still a fair start.
            explained = own @ (offsets[part] if weights is None else weights * offsets[part]) / whitener.total
            offsets[part] -= explained @ own
        bases[part] = _basis(parts[part].factor, order[part], None if explained is None else -explained)
    if layout.effects:
        bases["random"] = _basis(parts["random"].factor, order["random"], None, unit)
    resolution = _resolution(factor, spread, bases["location"].shift[order["location"]])
    if resolution > 0.05 * spread and not family.discrete:
        raise _exact_fit(design.response)
    means = {
        name: parts[name].means if name in parts else np.ones(len(own))
        for name, own in layout.columns.items()
    }
    expansions = {}
    for name, terms in smooths.items():
        tied, own_unit = layout.tied[layout.span[name]], unit if name == "location" else 1.0
        dense = parts[name].columns
        assert dense is not None
        bases[name], expansions[name] = whiten_smooths(
            terms, dense, bases[name], tied, weights, whitener.total, own_unit
        )
        means[name] = np.append(means[name], np.zeros(len(tied) - len(means[name])))
    origin = np.append(origin, np.zeros(len(means["location"]) - len(origin)))
    sample = Sample(
        family=family,
        coordinates=Coordinates(bases, origin, unit, spread / unit, resolution / unit, expansions),
        rows=design.n_rows,
        total=whitener.total,
        y=block[-1],
        details=response.details,
        trials=None if trials is ONE_TRIAL else padded(trials),
        mass=response.mass,
        columns={name: parts[name].columns if name in parts else None for name in layout.parts},
        offsets=offsets,
        weights=weights,
        means=means,
        smooths=smooths,
        level_terms={part: terms for part, terms in design.level_terms.items() if part in order},
        design_effect=weighting.design_effect(),
        constant=response.constant,
        groups=None if design.groups is None else SampleGroups.of(design.groups.codes, weighting),
    ).observed_as(observation, intervals)
    if layout.effects:
        check_determined(sample, layout.effects)
        sample = sample.with_effects_turned(oblique_axes(len(layout.effects)))
    return sample


class _Whitened(NamedTuple):
    columns: Floats | None
    means: Floats
    factor: Floats


class _Whitener:
    """Works through fixed chunks of rows, so that threads change no bit of the result."""

    def __init__(
        self, rows: int, total: float, weights: Floats | None, threads: int, encoders: dict[str, Encoder]
    ) -> None:
        self.rows, self.total, self.weights, self.threads = rows, total, weights, threads
        self.encoders = encoders

    def with_response(
        self, columns: list[Floats], out: Floats, names: list[str], response: str, standardise: bool
    ) -> tuple[_Whitened, float]:
        """The columns with the triangular factor of them and the response, and the residual's own spread."""
        factor = self._copy_and_factor(columns, out)
        check_rank(factor, names, "the location model", columns, self.encoders["location"])
        check_magnitudes(response, math.hypot(*factor[:, -1].tolist()), names, _reach(factor[:-1, :-1]))
        if factor[-1, -1] == 0:
            factor[-1, -1] = EPSILON * np.abs(factor[:, -1]).max()  # an exact fit, which the caller refuses
        spread = float(factor[-1, -1])
        if not standardise:
            factor[-1, -1] = 1
        if is_intercept(columns):  # a subtraction, unlike a solve, keeps tied values exactly where they are
            out[1, : self.rows] -= factor[0, 1]
            out[1] /= factor[1, 1]
            return _Whitened(None, np.ones(1), factor), spread
        return _Whitened(out[:-1], self._whiten(out, factor)[:-1], factor), spread

    def alone(self, columns: list[Floats], names: list[str], part: str) -> _Whitened:
        out = padded_columns(len(columns), self.rows)
        factor = self._copy_and_factor(columns, out)
        check_rank(factor, names, f"the {part} model", columns, self.encoders[part])
        check_magnitudes(part, 1.0, names, _reach(factor))
        return _Whitened(out, self._whiten(out, factor), factor)

    def _copy_and_factor(self, columns: list[Floats], out: Floats) -> Floats:
        """Fills the first of ``out``. Tall columns that are far from collinear need only cross-products."""
        is_tall = self.rows >= TALL and len(out) <= WIDE
        products = self._over_chunks(lambda rows: copy_rows(columns, out, self.weights, *rows, is_tall), out)
        factor = _accurate_cholesky(sum(products[1:], products[0])) if is_tall else None
        if factor is None:
            factors = self._over_chunks(lambda rows: self._factor(out, slice(*rows)), out)
            factor = factors[0] if len(factors) == 1 else triangular_factor([np.concatenate(factors)])
        return np.ascontiguousarray(factor) / math.sqrt(self.total)

    def _factor(self, out: Floats, rows: slice) -> Floats:
        return triangular_factor(
            [out[:, rows].T], None if self.weights is None else np.sqrt(self.weights[rows])
        )

    def _whiten(self, out: Floats, factor: Floats) -> Floats:
        """Returns the columns' means."""
        sums = self._over_chunks(lambda rows: whiten(out, factor, self.weights, *rows), out)
        return sum(sums[1:], sums[0]) / self.total

    def _over_chunks(self, work: Callable[[tuple[int, int]], Floats], out: Floats) -> list[Floats]:
        step = CHUNK_ROWS if len(out) <= WIDE else CHUNK_ROWS // 8  # Ctrl-C is seen between chunks
        chunks = [(start, min(start + step, self.rows)) for start in range(0, self.rows, step)]
        return thread_map(work, chunks, self.threads if len(out) <= WIDE else 1)


def _accurate_cholesky(products: Floats) -> Floats | None:
    """The upper factor from a lower triangle; None if squaring the columns has cost too many digits."""
    squares = products.diagonal()
    if not ((squares > 1e-200) & (squares < 1e200)).all():
        return None
    lower, failed = dpotrf(products, lower=True)
    if failed or (_reach(lower.T) * np.sqrt(squares)).max() > MOST_COLLINEAR:
        return None
    return lower.T


def is_intercept(columns: list[Floats]) -> bool:
    column = columns[0]
    return len(columns) == 1 and column[0] == 1 and (column.strides == (0,) or bool((column == 1).all()))


def _same_memory(columns: list[Floats], others: list[Floats]) -> bool:
    def place(column: Floats) -> object:
        return (float(column[0]),) if column.strides == (0,) else (column.ctypes.data, column.strides)

    return len(columns) == len(others) and all(
        place(a) == place(b) for a, b in zip(columns[::-1], others[::-1], strict=True)
    )


def _reach(factor: Floats) -> Floats:
    return lengths(invert_upper(factor), axis=1)


def _basis(factor: Floats, order: Ints, origin: Floats | None = None, unit: float = 1.0) -> Basis:
    matrix, inverse = np.empty((2, *factor.shape))
    matrix[order] = invert_upper(factor)
    inverse[:, order] = factor
    return Basis(matrix * unit, inverse / unit, np.zeros(len(order)) if origin is None else matrix @ origin)


def _resolution(factor: Floats, spread: float, coefficients: Floats) -> float:
    """The rounding error of a residual, from the sizes of the terms that cancel in it."""
    sizes = np.abs(factor[:-1, :-1]).max(axis=0)
    return EPSILON * float(max(np.abs(factor[:-1, -1]).max(), spread) + sizes @ np.abs(coefficients))


def _exact_fit(response: str) -> ValueError:
    return ValueError(
        f"The location model fits the response {response!r} exactly, so there is no error to give a "
        "distribution to. Is the response among the covariates?"
    )
