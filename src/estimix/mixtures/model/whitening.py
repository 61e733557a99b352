"""From a design to whitened rows, and to the coordinates that undo the whitening."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from estimix._core.fit.likelihood import padded_columns, whiten
from estimix.aliases import Floats, Ints
from estimix.design import Design
from estimix.design.algebra import EPSILON, invert_upper, lengths
from estimix.design.magnitudes import check_magnitudes
from estimix.design.rank import check_rank, triangular_factor
from estimix.mixtures.model.coordinates import ABSENT, CONSTANT, Basis, Coordinates
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.rows import ONE_TRIAL, Sample, column_sums, padded, read_response, stacked
from estimix.parallel.threads import thread_map

CHUNK_ROWS = 32_768
WIDE = 200  # columns, past which a chunk takes a good part of a second


def whiten_design(design: Design, layout: Layout, threads: int) -> Sample:
    """Copies a design's columns, in each part's order, and whitens them. Refuses collinear columns."""
    family, weighting = layout.family, design.weighting()
    weights = None if weighting.total is None else padded(weighting.total)
    trials = ONE_TRIAL if design.trials is None or not family.has_trials else design.trials
    check_response(design, layout, trials)
    whitener = _Whitener(design.n_rows, float(design.nobs), weights, threads)
    order = {name: part.order for name, part in layout.parts.items() if part.varies or name == "location"}
    given = {part: [design.blocks[part].columns[at] for at in order[part]] for part in order}
    names = {part: [design.blocks[part].names[at] for at in order[part]] for part in order}
    offsets = {part: own for part in order if (own := design.blocks[part].offset) is not None}

    working, mass = read_response(family, design.y, trials, layout.parts["zero"].free)
    y = working.y - offsets["location"] if "location" in offsets else working.y
    if mass is not None and not family.discrete:
        y = _with_zeros_on_line(y, design.y != 0, given, names, weights)
    y, location, spread = whitener.with_response(
        given["location"], y, names["location"], design.response, family.standardised
    )
    factor = location.factor
    origin, unit = factor[:-1, -1], float(factor[-1, -1])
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
    resolution = _resolution(factor, spread, bases["location"].shift[order["location"]])
    if resolution > 0.05 * spread and not family.discrete:
        raise _exact_fit(design.response)
    sample = Sample(
        family=family,
        coordinates=Coordinates(bases, origin, unit, spread / unit, resolution / unit),
        rows=design.n_rows,
        total=whitener.total,
        y=y,
        details=stacked(working.details),
        trials=None if trials is ONE_TRIAL else padded(trials),
        mass=mass,
        columns={name: parts[name].columns if name in parts else None for name in layout.parts},
        offsets=offsets,
        weights=weights,
        means={
            name: parts[name].means if name in parts else np.ones(len(own))
            for name, own in layout.columns.items()
        },
        design_effect=weighting.design_effect(),
    )
    return replace(sample, constant=sample.loglik_offset_of(design.y))


def check_response(design: Design, layout: Layout, trials: Floats) -> None:
    """Refuses values that the family cannot give, naming their rows."""
    family, y, has_zero = layout.family, design.y, layout.parts["zero"].free
    outside = family.outside(y, trials)
    if outside is not None and has_zero:
        outside &= y != 0
    if outside is not None and outside.any():
        rows = np.flatnonzero(outside)
        shown = ", ".join(f"{design.index[row]!s:.40} ({y[row]:.15g})" for row in rows[:5])
        advice = ""
        if not y[rows].any():
            advice = " For a mass at zero, add zero='~ 1'."
        elif family.has_trials and trials is ONE_TRIAL:
            advice = " Without trials=, it must be 0 or 1."
        raise ValueError(
            f"The {family.name} family needs {design.response!r} to be {family.support}, and it is not in "
            f"row{'s' * (len(rows) > 1)} {shown}{f' and {len(rows) - 5:,} more' * (len(rows) > 5)}.{advice}"
        )
    if has_zero and (y.all() or not y.any()):
        what = "no zeros" if y.all() else "nothing but zeros"
        raise ValueError(f"zero= models the chance of a zero, and {design.response!r} has {what}.")


def _with_zeros_on_line(
    y: Floats,
    inside: np.ndarray,
    given: dict[str, list[Floats]],
    names: dict[str, list[str]],
    weights: Floats | None,
) -> Floats:
    """A hurdle's zeros have no working response. On the other rows' least squares, they disturb nothing."""
    roots = None if weights is None else np.sqrt(weights[: len(y)][inside])
    for part in sorted(given.keys() - {"zero"}, key="location".__eq__):
        columns = [column[inside] for column in given[part]]
        factor = triangular_factor([*columns, y[inside]], roots)
        check_rank(factor, names[part], f"the {part} model, on the rows that are not zero,", columns)
    line = invert_upper(factor[:-1, :-1]) @ factor[:-1, -1]
    return np.where(
        inside, y, sum(each * column for each, column in zip(line, given["location"], strict=True))
    )


class _Whitened(NamedTuple):
    columns: Floats | None
    means: Floats
    factor: Floats


class _Whitener:
    """Works through fixed chunks of rows, so that threads change no bit of the result."""

    def __init__(self, rows: int, total: float, weights: Floats | None, threads: int) -> None:
        self.rows, self.total, self.weights, self.threads = rows, total, weights, threads
        self.starts = range(0, rows, CHUNK_ROWS)

    def with_response(
        self, columns: list[Floats], y: Floats, names: list[str], response: str, standardise: bool
    ) -> tuple[Floats, _Whitened, float]:
        """The residual, the columns with the triangular factor of both, and the residual's own spread."""
        constant = is_intercept(columns)
        out, factor = self._copy_and_factor([y] if constant else [*columns, y], columns if constant else [])
        check_rank(factor, names, "the location model", columns)
        check_magnitudes(response, math.hypot(*factor[:, -1].tolist()), names, _reach(factor[:-1, :-1]))
        if factor[-1, -1] == 0:
            factor[-1, -1] = EPSILON * np.abs(factor[:, -1]).max()  # an exact fit, which the caller refuses
        spread = float(factor[-1, -1])
        if not standardise:
            factor[-1, -1] = 1
        if constant:
            out[0, : self.rows] -= factor[0, 1]
            out /= factor[1, 1]
            return out[0], _Whitened(None, np.ones(1), factor), spread
        means = self._whiten(out, factor)
        return out[-1], _Whitened(out[:-1], means[:-1], factor), spread

    def alone(self, columns: list[Floats], names: list[str], part: str) -> _Whitened:
        out, factor = self._copy_and_factor(columns, [])
        check_rank(factor, names, f"the {part} model", columns)
        check_magnitudes(part, 1.0, names, _reach(factor))
        return _Whitened(out, self._whiten(out, factor), factor)

    def _copy_and_factor(self, columns: list[Floats], leading: list[Floats]) -> tuple[Floats, Floats]:
        """``leading`` columns enter the factor, but are not copied."""
        out = padded_columns(len(columns), self.rows)

        def one_chunk(start: int) -> Floats:
            rows = slice(start, min(start + CHUNK_ROWS, self.rows))
            for target, column in zip(out, columns, strict=True):
                target[rows] = column[rows]
            roots = None if self.weights is None else np.sqrt(self.weights[rows])
            return triangular_factor([*(column[rows] for column in leading), out[:, rows].T], roots)

        # Only the main thread can see Ctrl-C inside a chunk.
        factors = thread_map(one_chunk, self.starts, self.threads if len(columns) <= WIDE else 1)
        factor = factors[0] if len(factors) == 1 else triangular_factor([np.concatenate(factors)])
        return out, np.ascontiguousarray(factor) / math.sqrt(self.total)

    def _whiten(self, out: Floats, factor: Floats) -> Floats:
        """Returns the columns' means, summed while each step's rows are still in cache."""
        length = out.shape[1]
        step = CHUNK_ROWS if len(out) <= WIDE else CHUNK_ROWS // 16  # Ctrl-C is seen between steps

        def one_step(start: int) -> Floats:
            rows = slice(start, min(start + step, length))
            whiten(out, factor, rows.start, rows.stop)
            return column_sums(out[:, rows], None if self.weights is None else self.weights[rows])

        return np.sum(thread_map(one_step, range(0, length, step), self.threads), axis=0) / self.total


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
