"""The triangular factor of a set of columns, and the test of their rank."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import linalg

from estimix._core.linalg import qr
from estimix.aliases import Floats
from estimix.design.encoder import Encoder
from estimix.design.formula.terms import Origin
from estimix.design.magnitudes import out_of_range
from estimix.design.table import listed

# Rounding leaves an exactly dependent column about 1e-16 of the terms that cancel in it. NIST's Filip
# polynomial, which is not collinear, leaves 3e-10, and a column shifted by 1e8 about 1e-8.
TOLERANCE = 1e-12
_NEAR_UNDERFLOW = 1e-280
SINGLE_ROUNDING = 2.0**-24  # the most that rounding to float32 changes a number, relatively


class CollinearError(ValueError):
    """Some column is a combination of others."""


def triangular_factor(columns: Sequence[Floats], sqrt_weights: Floats | None = None) -> Floats:
    """R of a Householder QR of the columns side by side, each row multiplied by ``sqrt_weights``.

    An entry of ``columns`` is a float64 vector or matrix with any strides; none is copied whole. R is
    square, whatever the number of rows, and its diagonal is not negative.
    """
    return qr.triangular_factor(columns, sqrt_weights)


def check_rank(
    R: Floats,
    names: Sequence[str],
    what: str,
    columns: Iterable[Floats] = (),
    encoder: Encoder | None = None,
) -> None:
    """Refuse collinear columns, naming them. Only the first ``len(names)`` columns of R are judged.

    Given the ``columns`` themselves, those that hold float32 values are judged at that precision. Given
    their ``encoder``, a numeric variable takes the blame before a dummy.
    """
    if qr.first_dependent(R, len(names), SINGLE_ROUNDING) is None:
        return
    found = qr.first_dependent(R, len(names), TOLERANCE)
    if found is None:
        _check_single_precision(R, names, what, list(columns))
        return
    if encoder is not None:
        origins = dict(zip(encoder.names, encoder.origins, strict=True))
        order = np.argsort([_blame(origins[name]) for name in names], kind="stable")
        sorted_R = triangular_factor([R[:, order]])
        if again := qr.first_dependent(sorted_R, len(names), TOLERANCE):
            R, names, found = sorted_R, [names[at] for at in order], again
    column, shares = found
    name = names[column]
    if not R[:, column].any():
        raise CollinearError(
            f"The columns of {what} are collinear: {name!r} is zero in every row that is used."
        )
    if np.abs(R[:, column]).max() < _NEAR_UNDERFLOW:  # the factor has lost what is left of it
        raise out_of_range(f"The column {name!r}")
    raise CollinearError(f"The columns of {what} are collinear: {_relation(names, column, shares, 1e-7)}")


def _blame(origin: Origin) -> int:
    """Plain dummies are the last to be blamed, and the user's own columns the first."""
    return 0 if not origin.numbers else 1 if origin.factors else 2


def _relation(names: Sequence[str], column: int, shares: Floats, negligible: float) -> str:
    others = [names[at] for at in np.flatnonzero(np.abs(shares) > negligible * np.abs(shares).max()).tolist()]
    relation = "a multiple of" if len(others) == 1 else "a linear combination of"
    advice = "Remove one of them." if len(others) < 3 else f"Remove {names[column]!r}, or what explains it."
    return f"{names[column]!r} is {relation} {listed(others)}. {advice}"


def _check_single_precision(R: Floats, names: Sequence[str], what: str, columns: list[Floats]) -> None:
    """Refuse a column of which no more is left than the rounding of the float32 values that explain it.

    The values tell, not their type, since stacking with a column of ones has often made them float64.
    """
    single = [at for at, column in enumerate(columns) if _holds_singles(column)]
    rounded = [not _holds_small_integers(columns[at]) for at in single]
    if not any(rounded):
        return
    part = triangular_factor([R[:, single]])
    shares = linalg.lapack.dtrtri(part / np.hypot.reduce(part, axis=0))[0]
    noise = SINGLE_ROUNDING * np.abs(shares[rounded]).sum(axis=0)  # over what is left of each column
    if (noise >= 1).any():
        column = int((noise >= 1).argmax())
        relation = _relation([names[at] for at in single], column, shares[:column, column], 1e-4)
        raise ValueError(f"The columns of {what} are collinear, to the precision of float32: {relation}")


def holds_rounded_singles(column: Floats) -> bool:
    """Whether the values are float32's, and not exact. A few rows settle it for most columns."""
    few = column[:: max(len(column) // 1000, 1)]
    return _holds_singles(few) and not _holds_small_integers(few) and _holds_singles(column)


def _holds_singles(column: Floats) -> bool:
    with np.errstate(over="ignore"):
        return bool((column.astype(np.float32) == column).all())


def _holds_small_integers(column: Floats) -> bool:
    return bool((column == column.round()).all() and np.abs(column).max() * SINGLE_ROUNDING < 1)


def independent_columns(R: Floats, columns: Sequence[int]) -> list[int]:
    """These columns of R, less each one that those before it explain."""
    kept = list(columns)
    part = triangular_factor([R[:, kept]])
    while found := qr.first_dependent(part, len(kept), TOLERANCE):
        del kept[found[0]]
        # Without that column the factor is triangular but for one diagonal, which rotations remove.
        part = linalg.qr_delete(np.eye(len(part)), part, found[0], which="col")[1]
    return kept
