"""All that the normal linear model and the default priors need of the data, from one pass over it."""

import math

import numpy as np

from estimix.aliases import Floats
from estimix.caching import cached_property
from estimix.design import Design
from estimix.design.algebra import invert_upper
from estimix.design.rank import check_rank, triangular_factor

ROUNDING = 1e-12  # a column that varies by less than this share of its size is constant


class Sketch:
    """Weighted summaries of the location columns and, last, the response less its offset.

    The response and its residuals are taken to have a standard deviation of at least ``least_spread``.

    Attributes
    ----------
    factor
        R of the QR decomposition of those columns.
    means, deviations
        Their means and standard deviations. A constant column's deviation is exactly 0.
    """

    def __init__(self, design: Design, least_spread: float = 0.0) -> None:
        block = design.blocks["location"]
        self.names, self.nobs, self._least_spread = block.names, design.nobs, least_spread
        y = design.y if block.offset is None else design.y - block.offset
        ones = np.broadcast_to(1.0, design.n_rows)
        roots = design.weighting().roots()
        # With a constant in front, the first row holds the means, and the others the centred columns.
        self._with_constant = triangular_factor([ones, *block.columns, y], roots)
        columns = self._with_constant[:, 1:]
        self.factor = triangular_factor([columns])
        self.means = columns[0] / self._with_constant[0, 0]
        self.deviations = np.hypot.reduce(columns[1:], axis=0) / math.sqrt(self.nobs - 1)
        self.deviations[:-1][self.deviations[:-1] <= ROUNDING * np.abs(self.means[:-1])] = 0
        self.deviations[-1] = max(self.deviations[-1], least_spread)

    @property
    def residual_deviation(self) -> float | None:
        """That of least squares, or None if it leaves no degrees of freedom."""
        df = self.nobs - len(self.names)
        if df < 1:
            return None
        # An exact fit leaves zero, or rounding error.
        rounding = 1e-14 * math.hypot(self.means[-1], self.deviations[-1])
        return max(self.factor[-1, -1] / math.sqrt(df), rounding, self._least_spread)

    @cached_property
    def constant(self) -> Floats | None:
        """Coefficients that give 1 in every row, as an intercept or a full set of dummies can. Else None."""
        means, size = self.means[:-1], len(self.names)
        for column in np.flatnonzero((self.deviations[:-1] == 0) & (means != 0))[:1]:
            return (np.arange(size) == column) / means[column]
        if size >= self.nobs:
            return None
        ones, columns = self._with_constant[:, 0], self._with_constant[:, 1:-1]
        lengths = np.hypot.reduce(columns, axis=0)
        lengths[lengths == 0] = 1
        shares = np.linalg.lstsq(columns / lengths, ones, rcond=ROUNDING)[0]
        if np.abs(columns / lengths @ shares - ones).max() > 100 * ROUNDING * ones[0]:
            return None
        return np.where(np.abs(shares) > 1e-7 * ones[0], shares / lengths, 0)

    def plausible_sizes(self) -> Floats:
        """Each least squares coefficient's size plus two standard errors. Zeros if those are unknown."""
        unknown, deviation = np.zeros(len(self.names)), self.residual_deviation
        if deviation is None:
            return unknown
        try:
            check_rank(self.factor, self.names, "the model")
        except ValueError:
            return unknown
        inverse = invert_upper(self.factor[:-1, :-1])
        estimates = inverse @ self.factor[:-1, -1]
        return np.abs(estimates) + 2 * deviation * np.hypot.reduce(inverse, axis=1)
