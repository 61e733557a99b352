"""The data as the core sees it: whitened columns, so that units and collinearity cannot matter."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from estimix._core.fit.likelihood import padded_columns, whiten
from estimix.aliases import Floats, Ints
from estimix.design import Design
from estimix.design.algebra import EPSILON, invert_upper, lengths
from estimix.design.magnitudes import check_magnitudes
from estimix.design.rank import check_rank, triangular_factor
from estimix.inputs.weights import Weighting
from estimix.parallel.threads import thread_map

CHUNK_ROWS = 32_768
WIDE = 200  # columns, past which a chunk takes a good part of a second


@dataclass(frozen=True)
class Basis:
    """One part's change of coordinates: the user's coefficients are ``matrix @ whitened + shift``."""

    matrix: Floats
    inverse: Floats
    shift: Floats

    def to_user(self, whitened: Floats) -> Floats:
        return whitened @ self.matrix.T + self.shift

    def to_whitened(self, coefficients: Floats) -> Floats:
        return (coefficients - self.shift) @ self.inverse.T


@dataclass(frozen=True)
class Sample:
    """Whitened rows. Each array is padded for the kernel, and holds a column of data in each of its rows.

    Attributes
    ----------
    y : ndarray
        The least-squares residual, over ``unit``.
    columns : dict
        Each part's columns, orthogonal with mean square 1; None for an intercept alone.
    weights : ndarray or None
        Frequency weights times relative weights, which sum to ``total``, the number of observations.
    means : dict
        Each part's column means. They are also its coefficients for the best fit to a constant 1.
    origin : ndarray
        The least-squares fit is ``origin @ columns["location"]``.
    resolution : float
        A bound on the rounding error in ``y``.
    design_effect : float
        Kish's: with unequal relative weights, the rows are worth ``total`` over this many equal ones.
    """

    rows: int
    total: float
    y: Floats
    columns: dict[str, Floats | None]
    weights: Floats | None
    means: dict[str, Floats]
    bases: dict[str, Basis]
    origin: Floats
    unit: float
    resolution: float
    design_effect: float

    @property
    def scale_offset(self) -> float:
        """Turns the user's log variance into that of ``y``."""
        return -2 * math.log(self.unit)

    @property
    def loglik_offset(self) -> float:
        """Turns the log-likelihood of ``y`` into the user's."""
        return -self.total * math.log(self.unit)

    def matrix(self, part: str) -> Floats:
        """A part's columns without their padding, an intercept included."""
        values = self.columns[part]
        return np.broadcast_to(1.0, (1, self.rows)) if values is None else values[:, : self.rows]

    def baseline(self) -> Floats:
        """The least-squares fit, in the user's units."""
        return self.origin @ self.matrix("location")

    def response(self) -> Floats:
        """The user's response, to rounding."""
        return self.baseline() + self.unit * self.y[: self.rows]

    def take(
        self, rows: Ints, weights: Floats | None = None, threads: int = 1, counts: Floats | None = None
    ) -> "Sample":
        """These rows in the same coordinates, with these relative and frequency weights."""
        sources = {
            id(values): values for values in (self.y[None], *self.columns.values()) if values is not None
        }
        copies = {key: padded_columns(len(values), len(rows)) for key, values in sources.items()}
        pairs = [pair for key in sources for pair in zip(sources[key], copies[key], strict=True)]
        thread_map(lambda pair: pair[0].take(rows, out=pair[1][: len(rows)], mode="wrap"), pairs, threads)
        columns = {part: copies.get(id(values)) for part, values in self.columns.items()}
        weighting, total = Weighting.of(weights, counts), float(len(rows) if counts is None else counts.sum())
        weights = None if weighting.total is None else _padded(weighting.total)
        return replace(
            self,
            rows=len(rows),
            total=total,
            y=next(iter(copies.values()))[0],
            columns=columns,
            weights=weights,
            means={
                part: np.ones(1) if values is None else _sums(values, weights) / total
                for part, values in columns.items()
            },
            design_effect=weighting.design_effect(),
        )

    def with_response(self, response: Floats) -> "Sample":
        return replace(self, y=_padded((response - self.baseline()) / self.unit))


def whiten_design(design: Design, order: Mapping[str, Ints], threads: int) -> Sample:
    """Copies a design's columns, in each part's ``order``, and whitens them. Refuses collinear columns."""
    weighting = design.weighting()
    weights = None if weighting.total is None else _padded(weighting.total)
    whitener = _Whitener(design.n_rows, float(design.nobs), weights, threads)
    given = {part: [block.columns[at] for at in order[part]] for part, block in design.blocks.items()}
    names = {part: [block.names[at] for at in order[part]] for part, block in design.blocks.items()}

    y, location = whitener.with_response(given["location"], design.y, names["location"], design.response)
    factor = location.factor
    origin, unit = factor[:-1, -1], float(factor[-1, -1])
    parts = {"location": location._replace(factor=factor[:-1, :-1])}
    for part in ("scale", "gate"):
        twin = next((other for other in parts if _same_memory(given[part], given[other])), None)
        parts[part] = parts[twin] if twin else whitener.alone(given[part], names[part], part)

    bases = {part: _basis(parts[part].factor, order[part]) for part in ("scale", "gate")}
    bases["location"] = _basis(parts["location"].factor, order["location"], origin, unit)
    coefficients = bases["location"].shift[order["location"]]
    resolution = _resolution(factor, coefficients) / unit
    if resolution > 0.05:
        raise _exact_fit(design.response)
    columns = {part: whitened.columns for part, whitened in parts.items()}
    means = {part: whitened.means for part, whitened in parts.items()}
    effect = weighting.design_effect()
    return Sample(
        design.n_rows, whitener.total, y, columns, weights, means, bases, origin, unit, resolution, effect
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
        self, columns: list[Floats], y: Floats, names: list[str], response: str
    ) -> tuple[Floats, _Whitened]:
        """The whitened response, and the columns with the triangular factor of both."""
        constant = is_intercept(columns)
        out, factor = self._copy_and_factor([y] if constant else [*columns, y], columns if constant else [])
        check_rank(factor, names, "the location model", columns)
        check_magnitudes(response, math.hypot(*factor[:, -1].tolist()), names, _reach(factor[:-1, :-1]))
        if factor[-1, -1] == 0:
            factor[-1, -1] = EPSILON * np.abs(factor[:, -1]).max()  # an exact fit, which the caller refuses
        if constant:
            out[0, : self.rows] -= factor[0, 1]
            out /= factor[1, 1]
            return out[0], _Whitened(None, np.ones(1), factor)
        means = self._whiten(out, factor)
        return out[-1], _Whitened(out[:-1], means[:-1], factor)

    def alone(self, columns: list[Floats], names: list[str], part: str) -> _Whitened:
        if is_intercept(columns):
            return _Whitened(None, np.ones(1), np.ones((1, 1)))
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
            return _sums(out[:, rows], None if self.weights is None else self.weights[rows])

        return np.sum(thread_map(one_step, range(0, length, step), self.threads), axis=0) / self.total


def _sums(columns: Floats, weights: Floats | None) -> Floats:
    return columns.sum(axis=1) if weights is None else columns @ weights


def _padded(values: Floats) -> Floats:
    out = padded_columns(1, len(values))[0]
    out[: len(values)] = values
    return out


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


def _resolution(factor: Floats, coefficients: Floats) -> float:
    """The rounding error of a residual, from the sizes of the terms that cancel in it."""
    sizes = np.abs(factor).max(axis=0)
    return EPSILON * float(sizes[-1] + sizes[:-1] @ np.abs(coefficients))


def _exact_fit(response: str) -> ValueError:
    return ValueError(
        f"The location model fits the response {response!r} exactly, so there is no error to give a "
        "distribution to. Is the response among the covariates?"
    )
