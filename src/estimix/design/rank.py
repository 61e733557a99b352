"""The triangular factor of a set of columns, and the test of their rank."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from .._core import qr
from ..aliases import Floats
from .table import listed

# Rounding leaves an exactly dependent column about 1e-16 of the terms that cancel in it. NIST's Filip
# polynomial, which is not collinear, leaves 3e-10, and a column shifted by 1e8 about 1e-8.
_TOLERANCE = 1e-12


def triangular_factor(columns: Sequence[Floats], sqrt_weights: Floats | None = None) -> Floats:
    """R of a Householder QR of the columns side by side, each row multiplied by ``sqrt_weights``.

    An entry of ``columns`` is a float64 vector or matrix with any strides; none is copied whole. R is
    square, whatever the number of rows, and its diagonal is not negative.
    """
    return qr.triangular_factor(columns, sqrt_weights)


def check_rank(R: Floats, names: Sequence[str], what: str) -> None:
    """Refuse collinear columns, naming them. Only the first ``len(names)`` columns of R are judged."""
    found = qr.first_dependent(R, len(names), _TOLERANCE)
    if found is None:
        return
    column, shares = found
    name = names[column]
    if not R[:, column].any():
        raise ValueError(f"The columns of {what} are collinear: {name!r} is zero in every row that is used.")
    others = [names[at] for at in np.flatnonzero(np.abs(shares) > 1e-7 * np.abs(shares).max()).tolist()]
    relation = "a multiple of" if len(others) == 1 else "a linear combination of"
    raise ValueError(
        f"The columns of {what} are collinear: {name!r} is {relation} {listed(others)}. Remove one of them."
    )


def independent_columns(R: Floats, columns: Sequence[int]) -> list[int]:
    """These columns of R, less each one that those before it explain."""
    kept = list(columns)
    part = triangular_factor([R[:, kept]])
    while found := qr.first_dependent(part, len(kept), _TOLERANCE):
        del kept[found[0]]
        # Without that column the factor is triangular but for one diagonal, which rotations remove.
        part = linalg.qr_delete(np.eye(len(part)), part, found[0], which="col")[1]
    return kept
