"""A penalised term as it was learnt, and its basis on some rows."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from estimix.aliases import Floats, Ints
from estimix.design.smooths.margin import Margin


class Curve(NamedTuple):
    """What gets a line in a summary: a whole term, or one level of its ``by`` factor."""

    label: str
    free: slice  # of the term's penalised coefficients
    columns: tuple[int, ...]  # the block's dense columns that are its unpenalised part


class Straight(NamedTuple):
    """An unpenalised column: a product of the covariates' places, times ``by``, less ``centre``."""

    name: str
    level: int  # outside which it is zero
    powers: tuple[int, ...]  # 0 or 1 for each margin
    centre: float


@dataclass(frozen=True, eq=False)
class Smooth:
    """A term's basis and penalties. It holds no rows.

    The term is ``basis @ transform @ b`` plus its curves' dense columns. Its penalty on the free
    coefficients b is ``sum(smoothing[j] * penalties[j] @ b**2) / 2``: every penalty is diagonal, and together
    they leave no coefficient unpenalised.

    Attributes
    ----------
    label : str
        The term as the formula writes it.
    kind : {"s", "te", "re"}
    size : int
        The columns of the raw basis.
    pattern : ndarray
        Where a row's weights fall in the raw basis, counting from its ``first``.
    transform : ndarray or None
        ``size`` by ``n_free``. Its functions have a mean square near 1, and over the fitted rows are
        orthogonal to the term's constant and straight lines. None, for ``re``, is the identity.
    penalties : ndarray
        A row for each smoothing parameter, curve by curve, and a column for each free coefficient.
    curves : tuple of Curve
    margins : tuple of Margin
        One for each covariate.
    levels : sequence or None
        Those of ``re``, or of a ``by`` factor.
    by_unit : float
        What a numeric ``by`` is divided by.
    straight : tuple of Straight
        The dense columns that the term adds to its block.
    """

    label: str
    kind: str
    size: int
    pattern: NDArray[np.int32]
    transform: Floats | None
    penalties: Floats
    curves: tuple[Curve, ...]
    margins: tuple[Margin, ...] = ()
    levels: Any = None
    by_unit: float = 1.0
    straight: tuple[Straight, ...] = ()

    @property
    def n_free(self) -> int:
        return self.penalties.shape[1]

    def among(self, kept: Ints) -> "Smooth":
        """The same term, in a block that has only these of its columns left."""
        places = [tuple(np.searchsorted(kept, curve.columns).tolist()) for curve in self.curves]
        return replace(
            self, curves=tuple(c._replace(columns=at) for c, at in zip(self.curves, places, strict=True))
        )


class SmoothRows(NamedTuple):
    """A raw basis, in which row i holds ``values[i]`` at the columns ``first[i] + smooth.pattern``.

    ``values`` is None where every weight is 1, as for ``re`` on the fitted rows. Neither array is the
    caller's memory. Both are C-contiguous, and parts with the same term share them.
    """

    smooth: Smooth
    first: NDArray[np.int32]
    values: Floats | None

    @classmethod
    def blank(cls, smooth: Smooth, n_rows: int) -> "SmoothRows":
        return cls(smooth, np.zeros(n_rows, np.int32), np.zeros((n_rows, len(smooth.pattern))))

    def spread(self, kept: NDArray[np.bool_] | None) -> "SmoothRows":
        """These rows where ``kept`` is set, and blank ones between."""
        if kept is None:
            return self
        every = self.blank(self.smooth, len(kept))
        assert every.values is not None
        every.first[kept], every.values[kept] = self.first, 1.0 if self.values is None else self.values
        return every

    def take(self, rows: slice | Ints) -> "SmoothRows":
        if self.values is None:
            return SmoothRows(self.smooth, self.first[rows], None)
        values = self.values[rows] if isinstance(rows, slice) else self.values.take(rows, axis=0)
        return SmoothRows(self.smooth, self.first[rows], values)

    def times(self, free: Floats) -> Floats:
        """The basis times free coefficients, which run along the first axis. Rows take that axis."""
        raw = free if self.smooth.transform is None else np.tensordot(self.smooth.transform, free, 1)
        if self.values is None:
            return raw[self.first]
        total = np.zeros((len(self.first), *raw.shape[1:]))
        for offset, weights in zip(self.smooth.pattern, self.values.T, strict=True):
            total += (raw[offset:].take(self.first, axis=0).T * weights).T
        return total

    def dense(self) -> Floats:
        """Rows by free coefficients, for a few rows of a small basis."""
        return self.times(np.eye(self.smooth.n_free))
