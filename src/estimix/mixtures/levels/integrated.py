"""The marginal likelihood itself, where it is a product of one small integral for each level.

A fit climbs the bound first. Quadrature round each level's normal approximation then either confirms it, or
takes its place. See docs/mathematics.md.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy

from estimix import memory
from estimix._core.fit.climb import Ascent
from estimix._core.linalg.by_level import add_node
from estimix.aliases import Floats, Ints
from estimix.mixtures.levels.averaged import AveragedLikelihood, Evaluation, Peak, factorised
from estimix.mixtures.levels.effects import NO_LEVEL_EDF, LevelEffects
from estimix.mixtures.levels.rules import ORDERS, gauss_hermite
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.rows import Sample

NEGLIGIBLE_BIAS = 0.02  # in standard errors: the bound stays if the integral would move no estimate by more
MANY_ROWS, NEGLIGIBLE_ON_MANY = 20_000, 0.05  # where quadrature costs more, and a standard error is small
# A rule is accurate if the next changes the log-likelihood, and a variance in standard errors, by less.
LOGLIK_ERROR, LOGLIK_ERROR_A_LEVEL, VARIANCE_ERROR = 1e-3, 1e-6, 1e-3
LENIENCE = {1: 1, 2: 10}  # by effects a level, as a rule for two has the square of the nodes
MOST_ERROR = 30  # times those, for the last rule that can be checked
LEAST_LOG_SHARE = -200  # a node with less is given none, as subnormal numbers are slow
GRADIENT = 3  # where it starts in the sums of a pass with one component


def factorises(sample: Sample, layout: Layout) -> bool:
    """Whether there is one component, and one factor in one or two of its predictors."""
    terms = [term for own in sample.level_terms.values() for term in own]
    return (
        layout.k == 1
        and len(terms) in ORDERS
        and all(len(own) == 1 and part != "gate" for part, own in sample.level_terms.items())
        and all(np.array_equal(term.first, terms[0].first) for term in terms[1:])
    )


class Grid(NamedTuple):
    """The nodes of a rule at one theta, and the posterior on them. Levels are on every array's last axis."""

    theta: Floats
    order: int
    centres: Floats  # by effect
    root: Floats
    shares: Floats  # by node
    logs: Floats  # of the integrals

    @property
    def nodes(self) -> Floats:
        return gauss_hermite(len(self.centres), self.order)[0]

    def effects_at(self, node: Floats) -> Floats:
        return self.centres + np.einsum("b,abl->al", node, self.root)

    def moments(self) -> tuple[Floats, Floats]:
        """The effects' means and covariances."""
        first = self.nodes.T @ self.shares
        second = np.tensordot(self.nodes[:, :, None] * self.nodes[:, None], self.shares, (0, 0))
        covariance = np.einsum("abl,bcl,dcl->adl", self.root, second - first * first[:, None], self.root)
        return self.centres + np.einsum("abl,bl->al", self.root, first), covariance

    def variance_scores(self, variances: Floats) -> Floats:
        """In the log precisions."""
        means, covariance = self.moments()
        return (1 - (means**2 + covariance.diagonal().T) / variances[:, None]).sum(axis=1) / 2


@dataclass
class Integral(Peak):
    """``means`` are the posterior's, and the point's ``secant`` gives its covariance.

    ``on_variances`` is the rows of the information, in theta and the log precisions, for the latter.
    """

    grid: Grid
    on_variances: Floats


class IntegratedLikelihood(AveragedLikelihood):
    """The bound, until `refine` gives ``held`` an order of quadrature.

    The nodes then lie round the held effects and follow theta linearly, so a climb sees one smooth function.
    """

    is_resolved = True  # false if even the finest rule is in doubt
    wants_moments = False  # whether the last pass was asked for them

    def hold(self, information: Floats, variances: Floats) -> None:
        if not (self.peaks and (order := self.held.order)):
            return super().hold(information, variances)
        peak, before = self.peaks[-1], self.precisions
        super().hold(information, variances)
        change, covariance = self.precisions - before, self.held.covariance  # a new prior shrinks them anew
        means = peak.means - covariance @ (change * peak.means)
        follow = peak.follow - covariance @ (change[:, None] * peak.follow)
        self.held = replace(self.held, means=means, follow=follow, theta=peak.point.theta, order=order)

    def refine(self, ascent: Ascent) -> bool:
        """If the bound stays, it and ``ascent`` are raised to the integral's value."""
        if self.is_quadratic:
            return False
        peak, order = self.peaks[-1], self.held.order
        held = replace(self.held, means=peak.means, follow=peak.follow, theta=peak.point.theta)
        with np.errstate(all="ignore"):
            grid, loglik = self._accurate_grid(self.held if order else held, peak)
            if order:
                self.held, self.is_current = replace(self.held, order=grid.order), grid.order == order
                return grid.order != order
            integral = self._integral(grid, held, self.wants_moments)
        negligible = NEGLIGIBLE_BIAS if self.sample.total < MANY_ROWS else NEGLIGIBLE_ON_MANY
        if self._bias(peak, integral) < negligible:
            gap = loglik - peak.sums[0]
            self.held = replace(self.held, divergence=self.held.divergence - gap / self.sample.design_effect)
            peak.sums[0] += gap
            ascent.value, ascent.loglik = ascent.value + gap, ascent.loglik + gap
            ascent.history = ascent.history + gap
            return False
        self.held, self.peaks, self.is_current = replace(held, order=grid.order), [integral], True
        return True

    def _accurate_grid(self, held: LevelEffects, peak: Peak) -> tuple[Grid, float]:
        """The first, from the present order up, that the next confirms; and the next's log-likelihood."""
        orders = [order for order in ORDERS[len(self.runs)] if order >= held.order]
        theta, levels = peak.point.theta, self.runs[0].size
        finer = peak.grid if isinstance(peak, Integral) else self._grid(theta, held, orders[0])
        for order in orders[1:]:
            grid, finer = finer, self._grid(theta, held, order)
            changes = finer.logs - grid.logs
            moves = (
                finer.variance_scores(held.variances) - grid.variance_scores(held.variances)
            ) / self._score_sds
            error = (
                max(
                    # The levels' errors may cancel by chance.
                    max(abs(changes.sum()), math.sqrt(changes @ changes))
                    / (LOGLIK_ERROR + LOGLIK_ERROR_A_LEVEL * levels),
                    np.abs(moves).max() / VARIANCE_ERROR,
                )
                / LENIENCE[len(self.runs)]
            )
            if error < 1:
                break
        self.is_resolved = error < MOST_ERROR
        return grid, self.sample.design_effect * float(finer.logs.sum())

    @property
    def _score_sds(self) -> Floats:
        """Roughly those of the variances' scores."""
        return np.sqrt((self.held.edf.reshape(len(self.runs), -1) ** 2).sum(axis=1) / 2 + 1e-300)

    def _bias(self, peak: Peak, integral: Integral) -> float:
        """The length in standard errors of the integral's first step from the bound's maximum."""
        size, effect = len(peak.point.theta), self.sample.design_effect
        change = (integral.sums - peak.sums)[GRADIENT : GRADIENT + size] / effect
        is_free = self.held.edf.reshape(len(self.runs), -1).mean(axis=1) > NO_LEVEL_EDF
        scores = integral.grid.variance_scores(self.held.variances)
        scores -= self.ceded.reshape(len(self.runs), -1).sum(axis=1) / 2
        if (~is_free & (scores < -NEGLIGIBLE_BIAS * self._score_sds)).any():  # a variance would leave zero
            return math.inf
        gradient = np.append(change, is_free * scores)
        lower = np.zeros((len(gradient),) * 2)
        lower[:size, :size] = -integral.sums[-(size**2) :].reshape(size, size) / effect
        lower[size:] = is_free[:, None] * integral.on_variances
        if not (np.isfinite(lower).all() and np.isfinite(gradient).all()):
            return math.inf
        roots = np.sqrt(np.abs(lower.diagonal())) + 1e-150
        values, vectors = np.linalg.eigh(lower / roots / roots[:, None])
        return math.sqrt(((gradient / roots) @ vectors) ** 2 @ (1 / np.maximum(np.abs(values), 1e-6)))

    def peak(self, theta: Floats, moments: bool) -> Peak:
        self.wants_moments = moments
        if not self.held.order:
            return super().peak(theta, moments)
        if self.is_current and np.array_equal(self.peaks[-1].point.theta, theta):
            return self.peaks[-1]
        integral = self._integral(self._grid(theta, self.held, self.held.order), self.held, moments)
        if np.isfinite(integral.sums).all():
            self.peaks, self.is_current = [integral], True
        return integral

    @property
    def _levels(self) -> Ints:
        """Each row's."""
        return self.pattern.codes[0]

    def _grid(self, theta: Floats, held: LevelEffects, order: int) -> Grid:
        count, levels = len(self.runs), self.runs[0].size
        nodes, weights = gauss_hermite(count, order)
        memory.require(2 * len(nodes) * levels, "Integrating over these levels", "Use fewer levels.")
        assert held.follow is not None and held.theta is not None
        centres = (held.means - held.follow @ (theta - held.theta)).reshape(count, levels)
        blocks = np.zeros((count, count, levels))
        entries = self.pattern.entries(held.covariance)
        for a, b, _, span in self.pattern.pairs:
            blocks[b, a] = entries[span]
        root, logs = factorised(blocks), np.empty((len(nodes), levels))
        grid, variances = Grid(theta, order, centres, root, logs, logs[0]), held.variances
        for node, weight, own in zip(nodes, weights.tolist(), logs, strict=True):
            effects = grid.effects_at(node)
            self.rows.shift(effects.take(self._levels, axis=1))
            own[:] = np.bincount(self._levels, self.rows.log_densities(theta), levels)
            own /= self.sample.design_effect
            own += math.log(weight) + node @ node / 2 - (0.5 / variances) @ effects**2
        top = np.fmax.reduce(logs)
        logs -= top
        is_empty = ~(logs > LEAST_LOG_SHARE)
        shares = np.exp(np.fmax(logs, LEAST_LOG_SHARE, out=logs), out=logs)
        shares[is_empty] = 0
        shares /= (totals := shares.sum(axis=0))
        volumes = np.log(root.diagonal() / np.sqrt(variances)).sum(axis=1)
        return grid._replace(shares=shares, logs=top + np.log(totals) + volumes)

    def _visit(self, grid: Grid) -> Iterator[tuple[Floats, Floats]]:
        """Shifts and weights the rows for each node in turn, and gives its effects and shares."""
        try:
            for node, shares in zip(grid.nodes, grid.shares, strict=True):
                effects = grid.effects_at(node)
                self.rows.shift(effects.take(self._levels, axis=1))
                self.rows.weigh(shares.take(self._levels))
                yield effects, shares
        finally:
            self.rows.weigh(None)

    def at_nodes(self, means: Floats) -> Iterator[tuple[Floats, float]]:
        """Under quadrature the weights are in the rows, and the nodes are those of the last evaluation."""
        if not isinstance(peak := self.peaks[-1] if self.held.order else None, Integral):
            return super().at_nodes(means)
        return ((effects, 1.0) for effects, _ in self._visit(peak.grid))

    def _integral(self, grid: Grid, held: LevelEffects, moments: bool) -> Integral:
        """The Hessian is the posterior mean of the joint density's, plus the covariance of its scores."""
        rows, effect, theta, (count, levels) = (
            self.rows,
            self.sample.design_effect,
            grid.theta,
            grid.centres.shape,
        )
        size, precisions = len(theta), 1 / held.variances[:, None]
        assert held.follow is not None
        follow, (means, covariance) = held.follow.reshape(count, levels, size), grid.moments()
        squares = means**2 + covariance.diagonal().T
        curves, passes = np.zeros((count, len(rows.entries), len(self._levels))), []
        # Each level's mean score, then its covariance with each effect. Products end with the log precisions.
        by_level, products = np.zeros((1 + count, levels, size)), np.zeros((size + count,) * 2)
        scores = np.zeros((levels, size))
        for effects, shares in self._visit(grid):
            sums, first, second = rows.curvatures(theta, moments and self.is_located)
            passes.append(sums)
            slopes = np.array([np.bincount(self._levels, own, levels) for own in first], float)
            slopes -= effect * precisions * effects * shares
            for c in range(count):
                for own, total in zip(second[c], curves[c], strict=True):
                    daxpy(own, total, a=-1 / effect)
            rows.by_level(self.codes[0], rows.entry_slopes, scores)
            add_node(scores, slopes, follow, shares, effects - means, by_level)
            spreads = (squares - effects**2) * (precisions / 2 * np.sqrt(shares))
            products[:size, :size] += scores.T @ scores
            products[size:, :size] += spreads @ scores
            products[size:, size:] += spreads @ spreads.T
        sums, cross = np.sum(passes, axis=0), np.zeros((count * levels, size))
        self._count_pass(theta, sums, moments)
        for c in range(count):
            rows.by_level(self.codes[0], curves[c], cross[self.runs[c].span])
        flat = held.follow
        information = self.pattern.summed(lambda a, b: rows.along(curves[a], b))
        bent = cross - self.pattern.matrix(information, self.precisions) @ flat / 2
        hessian = flat.T @ bent + bent.T @ flat
        hessian += (products[:size, :size] - by_level[0].T @ by_level[0]) / effect**2
        sums[0], sums[GRADIENT : GRADIENT + size] = effect * grid.logs.sum(), by_level[0].sum(axis=0)
        sums[-(size**2) :] += effect * hessian.ravel()
        on_variances = -products[size:]
        on_variances[:, :size] /= effect
        on_variances[:, :size] -= np.einsum("al,alp->ap", precisions * means, follow)
        on_variances[:, size:] += np.diag((precisions * squares).sum(axis=1) / 2)
        inverse = _inverted(covariance)
        secant = np.concatenate(
            [inverse[a, b] - (a == b) * precisions[a] for a, b, _, _ in self.pattern.pairs]
        )
        means = means.ravel()
        point = Evaluation(theta, means, sums, 0 * means, information, secant, cross)
        return Integral(
            point, sums, means, flat - by_level[1:].reshape(-1, size) / effect, 0, grid, on_variances
        )

    def effects(self, theta: Floats) -> LevelEffects:
        effects = super().effects(theta)
        return replace(effects, theta=theta.ravel()) if self.peaks else effects


def _inverted(blocks: Floats) -> Floats:
    """Each level's matrix, of side 1 or 2."""
    if len(blocks) == 1:
        return 1 / blocks
    (a, b), (_, d) = blocks
    return np.array([[d, -b], [-b, a]]) / (a * d - b * b)
