"""The cubic spline basis of one covariate: its knots, its rows, and its modes from smooth to rough."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from estimix._core.linalg.bsplines import drop_repeats, spline_rows
from estimix.aliases import Floats

FEWEST_VALUES = 3  # two are joined by a straight line
NEAR_RANGE = 0.1  # of the fitted range: how far past its ends a new row may be without asking
_SAME_VALUE = 1e-10  # of the range: closer values differ by rounding
# Knots at quantiles leave a long tail bare, and even ones miss detail where the rows are. This mixes them.
_EVEN_SHARE = 0.5
_QUANTILES = 4_000  # of the distinct values: enough to place the knots by
_CROWDED = 1e-7  # of the range: knots this close leave the penalty no digits
_POWERS = np.arange(4)
# The integrals over (0, 1) of products of 1, t, t^2 and t^3, and of products of their second derivatives.
_PRODUCTS = 1 / (1 + _POWERS + _POWERS[:, None])
_CURVATURES = np.array([[0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 4, 6], [0, 0, 6, 12.0]])


@dataclass(frozen=True, eq=False)
class Margin:
    """A basis on the unit interval, which stands for ``low`` to ``low + width``.

    Attributes
    ----------
    name : str
        The covariate, as the formula writes it.
    breaks : ndarray
        The knots, from 0 to 1.
    k : int
        The dimension of the basis, with the constant.
    n_distinct : int
        The covariate's distinct values, which ``k`` never passes.
    is_cyclic : bool
        ``width`` is a period.
    """

    name: str
    low: float
    width: float
    breaks: Floats
    k: int
    n_distinct: int
    is_cyclic: bool

    @classmethod
    def learn(cls, name: str, x: Floats, k: int, period: float | None, label: str) -> "Margin":
        """Knots follow the distinct values, so neither row order, units nor repeated rows move them."""
        low = float(x.min())
        width = float(x.max()) - low if period is None else period
        if not np.isfinite(width):
            raise ValueError(f"The range of {name} in {label} overflows. Rescale it.")
        shifted = x - low if period is None else (x - low + _SAME_VALUE * period) % period
        shifted.sort()
        distinct = shifted[: drop_repeats(shifted, 0.0)]
        quarter = len(distinct) // 4
        if period is None and quarter > 1 and distinct[-quarter] - distinct[quarter] < _CROWDED * width:
            raise ValueError(
                f"{label} cannot be fitted: {name} runs from {low:g} to {low + width:g}, but most of its "
                f"values are near {low + distinct[2 * quarter]:.3g}. Look for a code that means missing, or "
                "take a log."
            )
        distinct = distinct[: drop_repeats(distinct, _SAME_VALUE * width)]
        if len(distinct) < FEWEST_VALUES:
            raise ValueError(_too_few(name, len(distinct), period, label))
        k = min(k, len(distinct))
        if period is not None:
            breaks = np.linspace(0, 1, k + 1)
        else:
            ranks = np.linspace(0, len(distinct) - 1, min(len(distinct), _QUANTILES)).round().astype(np.intp)
            places = distinct[ranks] / width
            mixed = (1 - _EVEN_SHARE) * ranks / ranks[-1] + _EVEN_SHARE * places
            breaks = np.interp(np.linspace(0, 1, max(k - 2, 2)), mixed, places)
            breaks[-1] = 1.0
        return cls(name, low, width, breaks, k, len(distinct), period is not None)

    @property
    def size(self) -> int:
        """The number of B-splines. In a cycle, the last three repeat the first three."""
        return len(self.breaks) + 2

    @property
    def n_straight(self) -> int:
        """The modes that have no curvature: the constant and, unless cyclic, the line."""
        return 1 if self.is_cyclic else 2

    def places(self, x: Floats) -> Floats:
        places = x - self.low
        places /= self.width
        return places % 1 if self.is_cyclic else places

    def rows(self, x: Floats) -> tuple[NDArray[np.int32], Floats]:
        return spline_rows(self.places(x), self.breaks, self._pieces())

    def far_outside(self, x: Floats) -> Floats:
        return x[np.abs(self.places(x) - 0.5) > 0.5 + NEAR_RANGE + _SAME_VALUE]

    def line(self, power: int) -> Floats:
        """The B-spline coefficients of 1, or of the place less a half."""
        knots = self._knots()
        return ((knots[1:-3] + knots[2:-2] + knots[3:-1]) / 3 - 0.5) ** power

    def modes(self) -> tuple[Floats, Floats]:
        """B-spline coefficients of ``k`` functions, a column each, and each one's roughness.

        The first is 1, and the second of an open basis is the place less a half. The rest have mean square 1,
        and diagonalise the penalty (Demmler and Reinsch 1975). The least rough of those has roughness 1.
        """
        pieces, widths = self._pieces(), np.diff(self.breaks)
        count = len(widths)
        spread = np.zeros((count, self.size, 4))
        spread[np.arange(count)[:, None], np.arange(count)[:, None] + _POWERS] = pieces
        wrap = np.eye(count)[np.arange(self.size) % count] if self.is_cyclic else np.eye(self.size)
        spread = wrap.T @ spread
        gram = (spread @ _PRODUCTS @ spread.mT).mean(axis=0)
        # The integral of f''(x)^2 times the knots' spacing, so a curve may bend more where rows are dense.
        penalty = np.tensordot(widths**-2.0, spread @ _CURVATURES @ spread.mT, 1)
        straight = np.column_stack([self.line(power)[: len(gram)] for power in range(self.n_straight)])
        rest = np.linalg.qr(gram @ straight, mode="complete").Q[:, self.n_straight :]
        # The smooth modes matter most, and are accurate as the largest eigenvalues of the inverse problem.
        smoothness, vectors = linalg.eigh(rest.T @ gram @ rest, rest.T @ penalty @ rest, check_finite=False)
        smoothness, vectors = (
            each[..., ::-1][..., : self.k - self.n_straight] for each in (smoothness, vectors)
        )
        smoothness = np.maximum(smoothness, smoothness[0] * np.finfo(float).eps)
        curved = rest @ vectors / np.sqrt(smoothness)
        curved *= np.where(np.cos(np.arange(len(curved))) @ curved < 0, -1, 1)  # a sign that rounding keeps
        roughness = np.append(np.zeros(self.n_straight), smoothness[0] / smoothness)
        return wrap @ np.hstack([straight, curved]), roughness

    def _knots(self) -> Floats:
        if self.is_cyclic:
            return np.arange(-3, self.size + 1) * self.breaks[1]
        return np.concatenate([np.zeros(3), self.breaks, np.ones(3)])

    def _pieces(self) -> Floats:
        """By interval, the four B-splines as cubics in the fraction of it: de Boor's recursion."""
        knots, count = self._knots(), len(self.breaks) - 1
        start, widths = self.breaks[:-1, None], np.diff(self.breaks)[:, None]
        pieces = np.zeros((count, 4, 4))
        pieces[:, 0, 0] = 1
        for degree in (1, 2, 3):
            at = np.arange(count)[:, None] + np.arange(4 - degree, 4)
            left, span = knots[at], knots[at + degree] - knots[at]
            lower = pieces[:, :degree].copy()
            rising = lower * ((start - left) / span)[..., None]
            rising[..., 1:] += lower[..., :-1] * (widths / span)[..., None]
            pieces[:, :degree] -= rising
            pieces[:, 1 : degree + 1] += rising
        return pieces


def _too_few(name: str, count: int, period: float | None, label: str) -> str:
    within = "" if period is None else f" within a period of {period:g}"
    if count == 1:
        return f"{label} cannot be fitted: {name} has only one value{within} in the rows that are used."
    return (
        f"{label} cannot be fitted: {name} has only 2 distinct values{within}, and a curve needs "
        f"{FEWEST_VALUES}. Write {name} as an ordinary term, or as by=C({name}) in another smooth."
    )
