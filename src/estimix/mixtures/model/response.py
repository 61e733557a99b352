"""From the user's response to the working one that a family's kernel reads."""

from typing import NamedTuple

import numpy as np

from estimix._core.linalg.whitening import padded_columns
from estimix.aliases import Floats
from estimix.design import Design
from estimix.design.algebra import invert_upper
from estimix.design.rank import check_rank, triangular_factor
from estimix.families.base import Family, take_rows
from estimix.mixtures.model.layout import Layout

NO_MASS = -1e300  # the log of zero, in a form that sums keep finite
ONE_TRIAL = np.ones(1)
CHUNK_ROWS = 16_384  # whose temporaries stay in cache

ROWS_FOR_EACH_COUNT = 100  # with fewer, a table of the counts saves no time


class Response(NamedTuple):
    """``details`` and ``mass`` are padded, and described by `Sample`.

    ``constant`` is the weighted sum of the terms that the kernel leaves out.
    """

    details: Floats | None
    mass: Floats | None
    constant: float


def read_response(
    family: Family, y: Floats, trials: Floats, weights: Floats | None, has_zero: bool, out: Floats
) -> Response:
    """Writes the working response to ``out``. A hurdle's zeros get that of an arbitrary value."""
    details, mass, constant = None, padded_columns(1, len(y))[0] if has_zero else None, 0.0
    if family.additive and mass is None:
        out[: len(y)] = y
        return Response(None, None, 0.0)
    if family.discrete and len(trials) == 1 and y.max() + 1 < len(y) / ROWS_FOR_EACH_COUNT:
        return _read_counts(family, y, trials, weights, mass, out)
    for start in range(0, len(y), CHUNK_ROWS):
        rows = slice(start, min(start + CHUNK_ROWS, len(y)))
        some, tried, counted = y[rows], take_rows(trials, rows), 1.0 if weights is None else weights[rows]
        if mass is not None and family.discrete:
            mass[rows] = np.where(some == 0, -family.log_constant(np.zeros_like(some), tried), NO_MASS)
        elif mass is not None:
            mass[rows], counted = NO_MASS * (some != 0), counted * (some != 0)
            some = np.where(some == 0, family.inner_value, some)
        out[rows], columns = family.working(some, tried)
        constant += float(np.sum(counted * family.log_constant(some, tried)))
        if columns and details is None:
            details = padded_columns(len(columns), len(y))
        for at, column in enumerate(columns):
            details[at, rows] = column  # type: ignore[index]
    return Response(details, mass, constant)


def _read_counts(
    family: Family, y: Floats, trials: Floats, weights: Floats | None, mass: Floats | None, out: Floats
) -> Response:
    """Reads each count up to the largest once, and looks the rows up in that table."""
    counts = y.astype(np.intp)
    totals = np.bincount(counts, None if weights is None else weights[: len(y)]).astype(float)
    each, working = np.arange(len(totals), dtype=float), np.empty(len(totals))
    table = read_response(family, each, trials, totals, mass is not None, working)
    assert table.details is not None
    details = padded_columns(len(table.details), len(y))
    for source, target in [(working, out), (table.mass, mass), *zip(table.details, details, strict=True)]:
        if source is not None and target is not None:
            source.take(counts, out=target[: len(y)], mode="wrap")
    return Response(details, mass, table.constant)


def check_response(design: Design, y: Floats, layout: Layout, trials: Floats) -> None:
    """Refuses values that the family cannot give, naming their rows."""
    family, has_zero = layout.family, layout.parts["zero"].free
    outside = family.outside(y, trials)
    if outside is not None and has_zero:
        outside &= y != 0
    if outside is not None and outside.any():
        rows = np.flatnonzero(outside)
        gaps = np.abs(y[rows] - y[rows].round())
        is_nearly_whole = family.discrete and ((gaps > 0) & (gaps < 1e-6 * y[rows])).all()
        digits = 17 if is_nearly_whole else 10
        shown = ", ".join(f"{design.index[row]!s:.40} ({y[row]:.{digits}g})" for row in rows[:5])
        advice = ""
        if is_nearly_whole:
            advice = " If it is a rate times an exposure, or a share times the trials, round it."
        elif not y[rows].any():
            advice = " For a mass at zero, add zero='~ 1'."
        elif family.has_trials and trials is ONE_TRIAL:
            advice = " Without trials=, it must be 0 or 1. For a share, give the successes and trials=."
        raise ValueError(
            f"The {family.name} family needs {design.response!r} to be {family.support}, and it is not in "
            f"row{'s' * (len(rows) > 1)} {shown}{f' and {len(rows) - 5:,} more' * (len(rows) > 5)}.{advice}"
        )
    if has_zero and design.observation is None and (y.all() or not y.any()):
        what = "no zeros" if y.all() else "nothing but zeros"
        raise ValueError(f"zero= models the chance of a zero, and {design.response!r} has {what}.")


def with_zeros_on_line(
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
