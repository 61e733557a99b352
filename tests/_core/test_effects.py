"""The pass with random effects, on every CPU level, against a dense twin and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from estimix.families.registry import FAMILIES
from estimix.mixtures.estimator import build_model
from estimix.mixtures.inference.covariance import row_scores
from estimix.mixtures.model.options import Options
from estimix.mixtures.model.parameters import effects_root, plain_theta, table_jacobian, user_table
from estimix.mixtures.search.objective import Surface
from tests.mixtures.effects_twin import group_logliks
from tests.mixtures.twin import differences

pytestmark = pytest.mark.usefixtures("level")
NORMAL = FAMILIES["normal"]


class Problem:
    """``sizes`` counts the columns of the location, the scale, the random effects and the gate."""

    def __init__(self, k, sizes, weighted, long=(40, 70)):
        rng = np.random.default_rng(k + sum(sizes))
        lengths = np.append(rng.integers(1, 7, 19), long)  # the last bundle is longer than a block
        self.codes = codes = rng.permutation(np.repeat(np.arange(len(lengths)), lengths))
        n = len(codes)
        X, H, Z, G = (np.column_stack([np.ones(n), rng.uniform(-1, 1, (n, size - 1))]) for size in sizes)
        self.matrices, self.y = (X, H, Z, G[codes]), rng.normal(size=n) + codes % 3
        self.counts = rng.integers(1, 3, n) if weighted else np.ones(n, int)
        self.weights = rng.uniform(0.3, 3, len(lengths)) if weighted else np.ones(len(lengths))
        rows = {"weights": self.weights[codes], "freq_weights": self.counts} if weighted else {}
        options = Options(scale=H, gate=G[codes], random=Z, group=codes)
        design = options.design(self.y, X, [NORMAL], **rows)
        model = build_model(design, options, NORMAL, k, True, "hessian", 1)
        self.layout, self.sample = model.layout, model.sample
        self.surface = Surface(model.sample, model.layout, True)
        self.theta = plain_theta(self.layout, self.sample)
        self.theta = self.moved(rng.normal(0, 0.4, self.layout.free))

    def moved(self, free):
        return self.theta + (self.layout.spread @ free).reshape(self.theta.shape)

    def table(self, theta):
        return user_table(theta, self.layout, self.sample.coordinates)

    def twin(self, theta):
        table, span = self.table(theta), self.layout.span
        gate = table[:, span["gate"]] if self.layout.gated else np.log(table[:, span["gate"]])
        rows, root = np.repeat(np.arange(len(self.y)), self.counts), effects_root(table, self.layout)
        data = (each[rows] for each in (self.y, *self.matrices, self.codes))
        return group_logliks(*data, table[:, span["location"]], table[:, span["scale"]], gate, root @ root.T)

    def slopes(self, function):
        return differences(lambda free: function(self.moved(free)), np.zeros(self.layout.free), 3e-4)


@pytest.mark.parametrize(
    ("k", "sizes", "weighted", "long"),
    [
        (1, (1, 1, 1, 1), False, (40, 70)),
        (2, (3, 1, 2, 1), False, (40, 70)),
        (3, (2, 3, 2, 2), True, (40, 70)),
        (2, (1, 2, 4, 1), True, (40, 70)),
        (2, (2, 2, 2, 2), True, (260, 300)),  # stacked
    ],
)
def test_value_and_derivatives(k, sizes, weighted, long):
    problem = Problem(k, sizes, weighted, long)
    theta, surface, sample = problem.theta.ravel(), problem.surface, problem.sample
    loglik = surface.likelihood.evaluate(theta, 0)[0] + sample.loglik_offset
    groups = problem.twin(problem.theta)[problem.codes[sample.groups.heads]]
    assert_allclose(loglik, groups.sum() if not weighted else groups @ sample.groups.weights, rtol=1e-11)
    value, gradient, information = surface.objective.derivatives(theta)
    assert_allclose(value, surface.value(theta), rtol=1e-13)
    assert_allclose(gradient, problem.slopes(surface.value), rtol=1e-6, atol=1e-6)
    curvature = problem.slopes(lambda theta: surface.objective.gradient(theta.ravel())[1])
    assert_allclose(-information, curvature, rtol=1e-6, atol=1e-5)


def test_each_groups_scores():
    problem = Problem(2, (2, 1, 2, 2), True)
    ((_, scores),) = row_scores(problem.surface, problem.theta, problem.layout.spread)
    direction = np.random.default_rng(0).normal(0, 1e-5, problem.layout.free)
    change = (problem.twin(problem.moved(direction)) - problem.twin(problem.moved(-direction))) / 2
    assert_allclose(scores @ direction, change[problem.codes[problem.sample.unit_rows]], atol=1e-10)


def test_the_jacobian_of_standard_deviations_and_correlations():
    problem = Problem(2, (2, 1, 3, 1), False)
    theta, layout = problem.theta, problem.layout
    jacobian = table_jacobian(theta, problem.table(theta), layout, problem.sample.coordinates)
    slopes = problem.slopes(lambda at: problem.table(at).ravel()[layout.positions])
    assert_allclose(jacobian[layout.positions] @ layout.spread, slopes, atol=1e-7)
