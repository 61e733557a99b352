"""The likelihood pass and the penalty against a NumPy twin and finite differences, on every CPU level."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from estimix._core.fit.likelihood import Likelihood, padded_columns
from estimix._core.fit.objective import Objective
from estimix._core.fit.penalty import Penalty
from estimix.families.registry import FAMILIES
from estimix.parallel.threads import thread_map
from tests.mixtures.twin import differences, row_logliks

pytestmark = pytest.mark.usefixtures("level")
OFFSET = 0.3


def padded(matrix):
    out = padded_columns(matrix.shape[1], len(matrix))
    out[:, : len(matrix)] = matrix.T
    return out


class Problem:
    """Random data and parameters. A size of 0 stands for an intercept alone."""

    def __init__(self, family, k, sizes, weighted, n=301, share_out=None):
        rng = np.random.default_rng(k + sum(sizes))
        self.y = 2 * rng.standard_t(5, n)
        self.matrices = [rng.normal(size=(n, size)) if size else np.ones((n, 1)) for size in sizes]
        self.weights = rng.uniform(0.2, 3, n) if weighted else np.ones(n)
        self.cuts = np.cumsum([matrix.shape[1] for matrix in self.matrices])
        theta = rng.normal(0, 0.4, (k, self.cuts[-1] + 2))
        theta[:, -2] *= 3 * family.skewed
        theta[:, -1] = rng.uniform(0.01, 0.6, k) * family.heavy_tailed
        free = np.ones(theta.shape, dtype=bool)
        free[0, self.cuts[1] : self.cuts[2]] = False
        free[:, -2:] = family.skewed, family.heavy_tailed
        self.k, self.theta, self.free = k, theta.ravel(), free.ravel()
        self.likelihood = Likelihood(
            padded(self.y[:, None])[0],
            *(padded(matrix) if size else None for matrix, size in zip(self.matrices, sizes, strict=True)),
            padded(self.weights[:, None])[0] if weighted else None,
            n,
            k,
            OFFSET,
            family.skewed,
            family.heavy_tailed,
            share_out,
        )

    def parts(self, theta):
        return np.split(theta.reshape(self.k, -1), self.cuts, axis=1)

    def twin(self, theta):
        location, scale, gate, shape = self.parts(theta)
        X, H, G = self.matrices
        H, scale = np.column_stack([H, np.ones(len(H))]), np.column_stack([scale, np.full(self.k, OFFSET)])
        with np.errstate(divide="ignore"):
            df = 1 / shape[:, 1]
        return self.weights * row_logliks(self.y, X, H, G, location, scale, gate, shape[:, 0], df)

    def slopes(self, function):
        def of_free(values):
            theta = self.theta.copy()
            theta[self.free] = values
            return function(theta)

        return differences(of_free, self.theta[self.free], 1e-4)


SHAPES = [(1, (3, 2, 0), False), (2, (0, 0, 0), True), (3, (5, 4, 3), True), (2, (1, 0, 2), False)]
each_problem = pytest.mark.parametrize(("k", "sizes", "weighted"), SHAPES)
each_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)


@each_family
@each_problem
def test_value_gradient_and_hessian(family, k, sizes, weighted):
    problem = Problem(family, k, sizes, weighted)
    free, evaluate = problem.free, problem.likelihood.evaluate
    value, gradient, hessian = evaluate(problem.theta, 2)
    assert_allclose([value, evaluate(problem.theta, 0)[0]], problem.twin(problem.theta).sum(), rtol=1e-13)
    assert_allclose(gradient[free], problem.slopes(lambda at: evaluate(at, 0)[0]), rtol=1e-6, atol=1e-6)
    want = problem.slopes(lambda at: evaluate(at, 1)[1][free])
    assert_allclose(hessian[np.ix_(free, free)], want, rtol=1e-6, atol=1e-6)


@each_family
def test_scores_of_each_row(family):
    problem = Problem(family, 2, (2, 2, 2), True)
    scores = problem.likelihood.scores(problem.theta, 8, 301).T.reshape(293, 2, -1)
    G = problem.matrices[2]
    shares = softmax(G @ problem.parts(problem.theta)[2].T, axis=1) * problem.weights[:, None]
    scores[:, :, 4:6] -= shares[8:, :, None] * G[8:, None]
    assert_allclose(scores.reshape(293, -1)[:, problem.free], problem.slopes(problem.twin)[8:], atol=1e-6)


def test_threads_change_no_bit():
    def share_out(function, items):
        return thread_map(function, items, 3)

    alone, shared = (
        Problem(FAMILIES["skew-t-normal"], 2, (2, 2, 0), True, 70_001, how) for how in (None, share_out)
    )
    results = [problem.likelihood.evaluate(problem.theta, 2) for problem in (alone, shared)]
    assert_allclose(results[0][0], alone.twin(alone.theta).sum(), rtol=1e-13)
    for ours, theirs in zip(*results, strict=True):
        assert_array_equal(ours, theirs)


def test_a_component_far_from_a_row_leaves_derivatives_finite():
    problem = Problem(FAMILIES["skew-t-normal"], 2, (2, 0, 0), False)
    theta = problem.theta.reshape(2, -1)
    theta[1, 2], theta[1, -1] = -400, 0  # sigma = 1e-87, with normal tails
    assert all(np.isfinite(part).all() for part in problem.likelihood.evaluate(problem.theta, 2))


def twin_penalty(problem, theta, scale_means, gate_means, level, shape, skew, extreme, tail, gate):
    _, scales, gates, shapes = problem.parts(theta)
    k, total, gated = problem.k, problem.weights.sum(), len(gate_means) > 1
    levels = scales @ scale_means
    value = skew * np.log1p((shapes[:, 0] / 4) ** 2).sum() + tail * (shapes[:, 1] ** 2).sum()
    value += extreme * np.log1p((shapes[:, 0] / 10) ** 4).sum()
    value += shape * np.log(problem.weights @ np.exp(levels - problem.matrices[1] @ scales.T) / total).sum()
    if k > 1:
        counts = total * (np.full(k, 1 / k) if gated else softmax(gates[:, 0]))
        value += level * (((levels[:, None] - levels) ** 2).sum(axis=1) / (k - 1) / counts).sum()
    if gated:
        gaps = gates[:, None] - gates
        variances = (gaps**2).sum(axis=2) - (gaps @ gate_means) ** 2
        value += gate / (k - 1) * np.log1p(variances / 2.5**2).sum() / 2
    return value


@pytest.mark.parametrize(("k", "sizes", "weighted"), [*SHAPES, (3, (2, 3, 0), False)])
def test_penalty(k, sizes, weighted):
    problem = Problem(FAMILIES["skew-t-normal"], k, sizes, weighted)
    total = problem.weights.sum()
    means = problem.weights @ problem.matrices[1] / total, np.full(sizes[2] or 1, (sizes[2] or 1) ** -0.5)
    strengths = 900.0, 3.0, 0.9, 40.0, 2.0, 7.0
    slots = np.where(problem.free, problem.free.cumsum() - 1, -1)
    objective = Objective(problem.likelihood, Penalty(k, total, *means, *strengths), slots)
    value, gradient, information = objective.derivatives(problem.theta)
    want = problem.twin(problem.theta).sum() - twin_penalty(problem, problem.theta, *means, *strengths)
    assert_allclose(value, want, rtol=1e-13)
    assert_allclose(gradient, problem.slopes(objective.value), rtol=1e-6, atol=1e-6)
    want = problem.slopes(lambda at: objective.derivatives(at)[1])
    assert_allclose(-information, want, rtol=1e-6, atol=1e-6)
