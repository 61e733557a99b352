"""A Metropolis-Hastings chain that learns its proposals during warm-up, and then holds them fixed.

The warm-up is a series of windows. Within each, the step along every axis is tuned; after each, the axes are
turned and scaled to match that window's draws. The last window measures how slowly the chain moves, which
sets how many sweeps make an iteration afterwards.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import linalg

from estimix._core.mcmc.metropolis_moves import Walker
from estimix.aliases import Floats
from estimix.bayes import mixing
from estimix.inputs.parameters import Bounds

BEST_STEP = 2.3  # standard deviations, for a Bactrian step on a normal density
SHORTEST_WINDOW = 40
SWEEP_MEMORY = 4.0  # sweeps that are worth one independent draw, when the axes fit
MAX_REPEATS = 40
MAX_WINDOW_DRAWS = 20_000  # of a longer window, only the end is remembered
FAR = 1e6  # the log of the distance to a bound so many times further than the start would lose its digits


def default_warmup(size: int) -> int:
    """Iterations enough to learn the covariance of ``size`` parameters."""
    return 1_500 + 100 * size


class AdaptiveChain:
    """This meets ``chains.Chain``. With ``scatter``, it leaves a shared start once it knows the scales."""

    block = 1  # nothing is known of the density's cost

    def __init__(
        self,
        log_density: Callable[[Floats], float],
        start: Floats,
        bounds: Bounds,
        warmup: int,
        scatter: bool,
        rng: np.random.Generator,
    ) -> None:
        self.start, self.rng, self.scatter = start, rng, scatter
        reach = FAR * np.maximum(np.abs(start), 1)
        from_lower, from_upper = start - bounds.lower < reach, bounds.upper - start < reach
        self.walker = Walker(log_density, *bounds, from_lower, from_upper, rng.bit_generator)
        free = _free(start, bounds, from_lower, from_upper)
        if not self.walker.move_to(free):
            raise ValueError(f"start {start} is at the very edge of the density's support. Move it inside.")
        widths = np.where(from_lower | from_upper | (np.abs(free) < 1e-150), 0.5, 0.1 * np.abs(free))
        self._set_frame(free, np.diag(widths))
        self.windows = _windows(warmup, len(start))
        self.window_count = self.age = self.jumps = 0
        self.history: list[Floats] = []
        self.repeats = 1

    def advance(self, iterations: int, keep: slice, out: Floats) -> None:
        kept = range(iterations)[keep]
        for iteration in range(iterations):
            if self.window_count < len(self.windows):
                self._learn()
            else:
                self.walker.sweep(self.repeats, self.jumps, 0.0)
            if iteration in kept:
                out[:, kept.index(iteration)] = self.walker.position()[0]

    def _learn(self) -> None:
        length = self.windows[self.window_count]
        # The first window must be able to change a step by many orders of magnitude.
        rate = 2.0 if self.window_count == 0 and self.age < 0.8 * length else 1 / (1 + self.age / 10)
        self.walker.sweep(1, self.jumps, rate)
        self.age += 1
        if length - self.age < MAX_WINDOW_DRAWS:
            self.history.append(self.walker.position()[1])
        if self.age == length:
            self._end_window(np.array(self.history))
            self.window_count, self.age, self.history = self.window_count + 1, 0, []

    def _end_window(self, draws: Floats) -> None:
        if self.window_count == len(self.windows) - 1:
            self.repeats = _repeats(draws)
        elif self.window_count == 0:
            axes = self.axes * (self.steps / BEST_STEP)[:, None]
            if self.scatter:
                self.walker.move_to(draws[-1] + 3 * self.rng.standard_normal(len(axes)) @ axes)
            self._set_frame(self.walker.position()[1], axes)
        else:
            self._fit_frame(draws)
            self.jumps = 1 + len(self.axes) // 4

    def _fit_frame(self, draws: Floats) -> None:
        """Match the frame to ``draws``, believing their correlations only as far as they exceed noise."""
        centre = draws.mean(axis=0)
        white = self._whiten(draws - centre)
        count, size = white.shape
        # Given the others a coordinate spreads as its step says, so alone it spreads that far at least.
        deviations = np.maximum(white.std(axis=0), 0.5 * self.steps / BEST_STEP)
        correlation = (white / deviations).T @ (white / deviations) / count
        np.fill_diagonal(correlation, 0)
        noise = size * (size - 1) * SWEEP_MEMORY / count
        signal = np.sum(correlation**2)
        trust = max(0, 1 - noise / signal) if signal > 0 else 0
        covariance = trust * correlation + np.eye(size)
        if np.isfinite(covariance).all():
            axes = (np.linalg.cholesky(covariance).T * deviations) @ self.axes
            if np.abs(axes).max() < 1e150 and axes.diagonal().min() > 1e-300:
                self._set_frame(centre, axes)

    def _set_frame(self, centre: Floats, axes: Floats) -> None:
        self.axes, self.steps = np.ascontiguousarray(axes), np.full(len(axes), BEST_STEP)
        white = self._whiten(self.walker.position()[1] - centre)
        self.walker.set_frame(centre, self.axes, white, self.steps)

    def _whiten(self, offsets: Floats) -> Floats:
        return linalg.solve_triangular(self.axes, offsets.T, trans="T", check_finite=False).T


def _free(start: Floats, bounds: Bounds, from_lower: np.ndarray, from_upper: np.ndarray) -> Floats:
    """The walker's unbounded form of ``start``, which is moved just inside any bound that it lies on."""
    inset = np.minimum(1e-8 * np.where(start == 0, 1, np.abs(start)), (bounds.upper - bounds.lower) / 100)
    below, above = (
        np.log(np.where(gap > 0, gap, inset)) for gap in (start - bounds.lower, bounds.upper - start)
    )
    return np.select([from_lower & from_upper, from_lower, from_upper], [below - above, below, above], start)


def _windows(warmup: int, size: int) -> list[int]:
    """Lengths that sum to ``warmup``: short ones to find the shape, a long one to refine it, a last."""
    if warmup < 5 * SHORTEST_WINDOW:
        return [length for length in (warmup - warmup // 2, warmup // 2) if length]
    first, last, refining = min(150, warmup // 4), warmup // 5, 3 * warmup // 10
    rest = warmup - first - last - refining
    count = min(20, max(1, rest // max(SHORTEST_WINDOW, 8 * size)))
    return [first, *[rest // count] * count, refining + rest % count, last]


def _repeats(draws: Floats) -> int:
    """Sweeps an iteration, so that the slowest parameter's draws are nearly independent."""
    sizes = mixing.measure(np.ascontiguousarray(draws.T)[:, None])
    smallest = np.fmin.reduce([*sizes.ess_bulk, *sizes.ess_tail, len(draws)])
    memory = len(draws) / smallest
    # A short window underrates the memory of the slowest chains, so they get more than their share.
    return min(MAX_REPEATS, math.ceil(memory / 1.5 * max(1, memory / (1.5 * SWEEP_MEMORY))))
