"""A quadratic model of a function, measured along directions that suit it.

Differences along the axes lose a narrow valley's floor in the error of its walls. Measured along
conjugate directions the Hessian is near the identity, however ill-conditioned the problem is.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.linalg import lapack

from estimix.aliases import Floats
from estimix.inputs.parameters import Bounds
from estimix.optimize.lines import INNER, Line, extrapolate, probe, room
from estimix.optimize.objective import Scalar, Vector


def probe_all(
    fn: Scalar,
    x: Floats,
    value: float,
    steps: Floats,
    bounds: Bounds,
    blur: float = 1e-6,
    reach: Floats | None = None,
) -> list[Line]:
    """A line along each row of ``steps``. No step moves a parameter by more than its ``reach``."""
    longest = [math.inf] * len(steps) if reach is None else (1 / (np.abs(steps) / reach).max(axis=1)).tolist()
    if bounds.any_finite:
        # Cross differences add two steps, so each may take half of the room.
        longest = np.minimum(longest, 0.49 * room(x, steps, bounds)).tolist()
    return [probe(fn, x, value, step, limit, blur) for step, limit in zip(steps, longest, strict=True)]


@cache
def _oblique(size: int) -> Floats:
    """Two fixed directions that involve every axis and follow no pattern."""
    rng = np.random.default_rng(size)
    return rng.uniform(0.5, 1, (2, size)) * rng.choice([-1, 1], (2, size)) / math.sqrt(size)


class QuadraticModel:
    """f(x + t @ steps) = value + slope @ t + t @ matrix @ t / 2, from one line for each step.

    The matrix is diagonal until one of the ``measure`` methods has run.
    """

    def __init__(self, fn: Scalar, x: Floats, value: float, lines: Sequence[Line]) -> None:
        self.fn, self.x, self.value, self.lines = fn, x, value, lines
        self.steps = np.array([line.step for line in lines])
        self.slope = np.array([line.slope for line in lines])
        self.matrix = self._diagonal = np.diag([line.curvature for line in lines])
        self.heights = np.array([line.signal + line.noise for line in lines])
        self._root, self._lowest = np.sqrt(self.heights), self.heights.min()
        self.regular = all(line.regular for line in lines)
        self.error = self._line_error = max((abs(line.quartic) / line.signal + line.blur) for line in lines)
        self._spectrum: tuple[Floats, Floats] | None = None
        self._corners_at: dict[float, Floats] = {}
        self._obliques: dict[bytes, tuple[Floats, float]] = {}

    def measure(self) -> None:
        """Find the cross terms with as few evaluations as keep the matrix trustworthy."""
        size = len(self.lines)
        if size == 1:
            return
        if size > 4 and self.regular:
            # If the diagonal alone predicts two oblique directions, there are no cross terms to find.
            gap = max(self._gap(0), self._gap(1))
            if gap < 1e-6:
                self.error = max(self.error, size * gap)
                return
        self._set_cross(self._corners(1))
        if (gap := self._gap()) > 1e-4 * self.spectrum[0][0]:
            self._set_cross(self._central(1))
            gap = self._gap()
        self.error = max(self.error, gap)

    def refine(self) -> bool:
        """Make the cross differences central. Whether the matrix is then precise, also at its minimum."""
        allowed = 5e-6 * self.spectrum[0][0]
        length = self.newton(self.slope)[1]
        if not self._line_error + 6 * length * max(line.bend for line in self.lines) < allowed:
            return False
        if len(self.lines) == 1:
            return True
        self._set_cross(self._central(1))
        # The two sides differ by the mixed third derivatives, which change the matrix on the way there.
        skew = np.abs((self._corners(1) - self._corners(-1)) / self._root / self._root[:, None]).max()
        return self._gap() + length * skew < allowed

    def measure_precisely(self) -> None:
        """Find the cross terms to the order of the lines' own curvatures."""
        inner = self._central(INNER)
        if len(self.lines) > 4:
            # With many parameters, two evaluations that may halve the work are well spent.
            self._set_cross(inner)
            if self.regular and self._gap(0, INNER) < 1e-6 * self.spectrum[0][0]:
                return
        self._set_cross(extrapolate(self._central(1), inner))

    def measure_by(self, gradient: Vector) -> bool:
        """Find the cross terms from a gradient. False if the function's values contradict it."""
        ahead = np.array([gradient(self.x + step) for step in self.steps]) @ self.steps.T
        behind = np.array([gradient(self.x - step) for step in self.steps]) @ self.steps.T
        cross = (ahead - behind) / 2
        gap = np.abs(np.diag(ahead + behind) / 2 - self.slope) + np.abs(np.diag(cross) - np.diag(self.matrix))
        allowed = 0.5 * self.heights + 1e-3 * np.abs(self.slope)
        if not (gap <= allowed)[[line.regular for line in self.lines]].all():
            return False
        self._set_cross(np.triu(cross + cross.T, 1) / 2)
        self.error = max(self.error, self._gap())
        return True

    @property
    def spectrum(self) -> tuple[Floats, Floats]:
        """Eigenvalues and eigenvectors of the matrix scaled to a unit diagonal."""
        if self._spectrum is None:
            scaled = self.matrix / self._root / self._root[:, None]
            self._spectrum = lapack.dsyevd(np.minimum(np.maximum(scaled, -1e12), 1e12), lower=1)[:2]
        return self._spectrum

    @property
    def curved(self) -> bool:
        """Whether every curvature was resolved, as it is not among kinks, noise or flat facets."""
        resolved = all(abs(line.curvature) > 10 * line.noise for line in self.lines)
        return self.regular and resolved and self.error <= 0.1

    @property
    def doubt(self) -> float:
        """The matrix's error relative to its least curvature; infinite unless it is positive definite."""
        least = self.spectrum[0][0]
        return self.error / least if least > 0 and self.regular else math.inf

    def newton(self, slope: Floats) -> tuple[Floats, float]:
        """The Newton step, turned downhill where curvature is negative, and its length in stencil widths."""
        values, vectors = self._magnitudes(), self.spectrum[1]
        along = (slope / self._root).dot(vectors)
        moves = along / values
        step = -(vectors.dot(moves) / self._root).dot(self.steps)
        return step, math.sqrt(along.dot(moves) / self._lowest / min(values.tolist()))

    def least_curved(self) -> Floats:
        """The direction of least, or most negative, curvature."""
        weights = self.spectrum[1][:, 0] / self._root
        return weights / np.abs(weights).max() @ self.steps

    def conjugate_steps(self) -> Floats:
        """Steps along which the function should rise alike, with no cross terms."""
        values, vectors = self._magnitudes(), self.spectrum[1]
        # Each line may grow a little, if it has bent less than it is allowed to.
        heights = [h * min(16, max(1, 1e-3 / (line.bend + 1e-9)) ** 2) for h, line in self._resolved()]
        if not heights:
            return self.steps
        # The symmetric root turns the steps least, so directions that are conjugate already stay put.
        turn = (vectors / np.sqrt(values)) @ vectors.T
        lengths = np.minimum(np.sqrt(min(heights) / self.heights), 4)
        return turn * lengths @ self.steps

    def _resolved(self) -> list[tuple[float, Line]]:
        return [(height, line) for height, line in zip(self.heights, self.lines, strict=True) if line.regular]

    def _magnitudes(self) -> Floats:
        return np.maximum(np.abs(self.spectrum[0]), min(max(self.error, 1e-10), 1e-4))

    def _corners(self, t: float) -> Floats:
        """Cross differences at ``t`` times each pair of steps, in the upper triangle."""
        if t not in self._corners_at:
            steps, rises = t * self.steps, [line.rise(t) for line in self.lines]
            cross = np.zeros(self.matrix.shape)
            for j in range(1, len(steps)):
                corners = self.x + steps[j] + steps[:j]
                cross[:j, j] = [self.fn(corners[i]) - self.value - rises[i] - rises[j] for i in range(j)]
            self._corners_at[t] = cross / t**2
        return self._corners_at[t]

    def _central(self, t: float) -> Floats:
        return (self._corners(t) + self._corners(-t)) / 2

    def _set_cross(self, upper: Floats) -> None:
        if np.count_nonzero(np.isfinite(upper)) < upper.size:
            upper, self.error = np.where(np.isfinite(upper), upper, 0.0), math.inf
        self.matrix, self._spectrum = upper + upper.T + self._diagonal, None

    def _gap(self, which: int = 0, t: float = 1.0) -> float:
        return self.gap_along(t * _oblique(len(self.lines))[which])

    def gap_along(self, direction: Floats) -> float:
        """The model's relative error in predicting a second difference. ``direction`` is at most 1 long."""
        if (key := direction.tobytes()) not in self._obliques:
            self._obliques[key] = self._oblique_rise(direction)
        weights, rise = self._obliques[key]
        gap = abs(rise - weights.dot(self.matrix).dot(weights)) / (weights * weights).dot(self.heights)
        return float(gap) if gap < math.inf else math.inf

    def _oblique_rise(self, weights: Floats) -> tuple[Floats, float]:
        """The weights, balanced so that every step counts alike, and the second difference along them."""
        weights = weights * (math.sqrt(self._lowest) / self._root)
        # Near a bound, more than four steps together may go further than any two.
        if len(weights) > 4:
            extent = np.abs(weights.dot(self.steps)) / (2 * np.abs(self.steps).max(axis=0) + 1e-300)
            weights = weights / max(1.0, extent.max())
        step = weights.dot(self.steps)
        return weights, (self.fn(self.x + step) - self.value) + (self.fn(self.x - step) - self.value)
