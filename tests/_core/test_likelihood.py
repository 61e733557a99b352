"""The pass and the penalty terms, for every registered family on every CPU level, by finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

from estimix._core.fit.likelihood import Likelihood
from estimix._core.fit.objective import Objective
from estimix._core.fit.penalty import CutOff, Level, Quadratic, Radial, Restriction, Shape, Spread
from estimix.families.registry import FAMILIES
from estimix.mixtures.estimator import build_model
from estimix.mixtures.model.options import Options
from estimix.mixtures.model.parameters import plain_theta, user_table
from estimix.mixtures.model.random_effects import to_factor
from estimix.mixtures.predict.conditional import on_sample
from estimix.parallel.threads import thread_map
from tests.families.twins import example_draws
from tests.mixtures.twin import differences, row_logliks

pytestmark = pytest.mark.usefixtures("level")
STN = FAMILIES["skew-t-normal"]


class Problem:
    """Random data and parameters. ``sizes`` counts the columns of each part that varies."""

    def __init__(self, family, k, sizes, weighted, n=301, share_out=None, observed=None, group=None):
        rng = np.random.default_rng(k + sum(sizes.values()))
        y, trials = example_draws(family, n, rng)
        has = {"scale": family.scaled, "skew": family.skewed, "df": family.heavy_tailed}
        self.matrices = {
            part: np.column_stack([np.ones(n), rng.uniform(-1, 1, (n, size - 1))])
            for part, size in {"location": 1, **sizes}.items()
            if has.get(part, True)
        }
        if group is not None and "gate" in sizes:
            self.matrices["gate"] = self.matrices["gate"][group]
        if "zero" in sizes:
            y[rng.random(n) < 0.3] = 0
        y, limits = (y, {}) if observed is None else observed(family, y, trials, rng)
        options = Options(
            trials=trials,
            group=group,
            **limits,
            **{part: self.matrices[part] for part in self.matrices.keys() - {"location"}},
        )
        design = options.design(
            y, self.matrices["location"], [family], weights=rng.uniform(0.2, 3, n) if weighted else None
        )
        self.model = build_model(design, options, family, k, False, "hessian", 1)
        layout, sample = self.layout, self.sample = self.model.layout, self.model.sample
        self.y, self.k, self.weights = y, k, sample.row_weights if weighted else np.ones(n)
        self.free = (layout.slots >= 0).ravel()
        theta = plain_theta(layout, sample)
        shifts = rng.normal(0, 0.3, theta.shape) * (layout.slots >= 0)
        shifts[:, layout.span["skew"]] *= 3
        self.theta = np.where(layout.bounded, theta * np.exp(2 * shifts), theta + shifts).ravel()
        self.likelihood = Likelihood(sample, family.kernel, k, list(layout.parts.values()), share_out)

    def rows(self, theta):
        """Each row's log-likelihood by way of the conditional distribution, which shares no pass."""
        conditional = on_sample(theta.reshape(self.k, -1), self.layout, self.sample, self.model.source.index)
        return self.weights * conditional.log_density(
            self.y if self.sample.observation is None else self.sample.response()
        )

    def slopes(self, function):
        def of_free(values):
            theta = self.theta.copy()
            theta[self.free] = values
            return function(theta)

        bounded = np.tile(self.layout.bounded, self.k)
        return differences(
            of_free, self.theta[self.free], np.where(bounded, 1e-3 * self.theta, 2e-4)[self.free]
        )


SHAPES = [
    (1, {"location": 3, "scale": 2}, False),
    (2, {}, True),
    (3, {"location": 5, "scale": 4, "gate": 3}, True),
    (2, {"gate": 2, "zero": 1}, False),
    (1, {"location": 2, "skew": 2, "zero": 2}, False),
    (2, {"location": 2, "scale": 2, "skew": 2, "df": 3, "zero": 2}, True),
]
each_problem = pytest.mark.parametrize(("k", "sizes", "weighted"), SHAPES)
each_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)


@each_family
@each_problem
def test_value_gradient_and_hessian(family, k, sizes, weighted):
    problem = Problem(family, k, sizes, weighted)
    free, evaluate = problem.free, problem.likelihood.evaluate
    value, gradient, hessian = evaluate(problem.theta, 2)
    want = problem.rows(problem.theta).sum()
    assert_allclose(
        np.add([value, evaluate(problem.theta, 0)[0]], problem.sample.loglik_offset), want, rtol=1e-13
    )
    assert_allclose(evaluate(problem.theta, 1)[1][free], gradient[free], rtol=1e-12, atol=1e-12)
    assert_allclose(gradient[free], problem.slopes(lambda at: evaluate(at, 0)[0]), rtol=1e-6, atol=1e-6)
    want = problem.slopes(lambda at: evaluate(at, 1)[1][free])
    assert_allclose(hessian[np.ix_(free, free)], want, rtol=1e-6, atol=1e-6)


@each_family
@pytest.mark.parametrize("k", [1, 2])
def test_scores_of_each_row(family, k):
    sizes = {"location": 2, "scale": 2, "zero": 2} | ({"gate": 2} if k > 1 else {})
    problem = Problem(family, k, sizes, k > 1)
    scores = problem.likelihood.scores(problem.theta, 8, 301).T.reshape(293, k, -1)
    G, gate = problem.sample.matrix("gate").T, problem.layout.span["gate"]
    shares = softmax(G @ problem.theta.reshape(k, -1)[:, gate].T, axis=1) * problem.weights[:, None]
    scores[:, :, gate] -= shares[8:, :, None] * G[8:, None]
    assert_allclose(scores.reshape(293, -1)[:, problem.free], problem.slopes(problem.rows)[8:], atol=1e-6)


@pytest.mark.parametrize("n", [301, 70_001])
def test_the_pass_matches_plain_numpy_and_threads_change_no_bit(n):
    def share_out(function, items):
        return thread_map(function, items, 3)

    sizes = {"location": 2, "scale": 2, "gate": 2}
    alone, shared = (Problem(STN, 3, sizes, True, n, how) for how in (None, share_out))
    results = [problem.likelihood.evaluate(problem.theta, 2) for problem in (alone, shared)]
    table = user_table(alone.theta.reshape(3, -1), alone.layout, alone.sample.coordinates)
    blocks = [table[:, alone.layout.span[part]] for part in (*sizes, "skew", "df")]
    rows = row_logliks(alone.y, *alone.matrices.values(), *blocks[:3], blocks[3].ravel(), blocks[4].ravel())
    assert_allclose(results[0][0] + alone.sample.loglik_offset, alone.weights @ rows, rtol=1e-13)
    for ours, theirs in zip(*results, strict=True):
        assert_array_equal(ours, theirs)


@each_family
@pytest.mark.parametrize("part", ["location", "scale"])
@pytest.mark.parametrize("far", [-400, 400])
def test_a_component_far_from_the_rows_leaves_derivatives_finite(family, part, far):
    problem = Problem(family, 2, {}, False)
    theta, layout = problem.theta.reshape(2, -1), problem.layout
    theta[1, layout.span[part]] = (
        np.exp(far / 20) if layout.parts[part].link.bounded else far * layout.parts[part].free
    )
    theta[1, layout.span["df"]] = 0
    assert all(np.isfinite(each).all() for each in problem.likelihood.evaluate(problem.theta, 2))


def terms_and_twins(problem):
    """Each kind of term, with its value in plain NumPy."""
    layout, sample, k, total = problem.layout, problem.sample, problem.k, problem.weights.sum()
    span, means = layout.span, sample.means
    root = np.random.default_rng(0).normal(size=(2, len(means["location"])))

    def part(theta, name):
        return theta.reshape(k, -1)[:, span[name]]

    def level(theta):
        levels = part(theta, "scale") @ means["scale"]
        shares = np.full(k, 1 / k) if layout.gated else softmax(part(theta, "gate")[:, 0])
        return 3 * (((levels[:, None] - levels) ** 2).sum(axis=1) / (k - 1) / shares).sum()

    def shape(theta):
        logs = part(theta, "scale") @ (sample.matrix("scale") - means["scale"][:, None])
        return 3 * np.log(np.exp(-logs) @ problem.weights / total).sum()

    def spread(theta):
        gaps = part(theta, "location")[:, None] - part(theta, "location")
        return 7 * np.log1p(((gaps**2).sum(axis=2) - (gaps @ means["location"]) ** 2) / 0.5**2).sum() / 2

    def cut_off(theta):
        squares = np.exp(part(theta, "scale") @ means["scale"]) * (part(theta, "skew") ** 2).sum(axis=1)
        return 5 * np.log1p((squares / 0.6**2) ** 2).sum()

    def radial(power):
        return lambda theta: (
            9 * np.log1p((((part(theta, "skew") - 0.3) ** 2).sum(axis=1) / 0.8**2) ** power).sum()
        )

    yield (
        Quadratic(span["location"], root[0], root),
        lambda t: (((part(t, "location") - root[0]) @ root.T) ** 2).sum() / 2,
    )
    yield Spread(span["location"], 7, means["location"], 0.5), spread
    yield CutOff(span["scale"], 5, means["scale"], 0.6), cut_off
    for power in (1, 2):
        yield Radial(span["skew"], 9, np.full(len(means["skew"]), 0.3), 0.8, power), radial(power)
    if len(means["location"]) >= 3:  # any three entries can stand for the factor of two effects
        matrix, start = np.array([[2, 0.5], [0.5, 1]]), span["location"].start

        def restriction(theta):
            factors = to_factor(part(theta, "location")[:, :3])
            return -4 / k / 2 * np.log1p((matrix @ factors * factors).sum(axis=(1, 2))).sum()

        yield Restriction(slice(start, start + 3), np.full(1, 4.0), matrix), restriction
    if k > 1:
        yield Level(span["scale"], 3, means["scale"], k), level
    if layout.parts["scale"].varies:
        yield Shape(span["scale"], 3, means["scale"], total), shape


@pytest.mark.parametrize(("k", "sizes", "weighted"), [*SHAPES, (3, {"location": 2, "scale": 3}, False)])
def test_penalty_terms(k, sizes, weighted):
    problem = Problem(STN, k, sizes, weighted)
    terms, twins = zip(*terms_and_twins(problem), strict=True)
    slots = np.where(problem.free, problem.free.cumsum() - 1, -1)
    objective = Objective(problem.likelihood, list(terms), slots)
    value, gradient, information = objective.derivatives(problem.theta)
    want = problem.rows(problem.theta).sum() - sum(twin(problem.theta) for twin in twins)
    assert_allclose(value + problem.sample.loglik_offset, want, rtol=1e-13)
    assert_allclose(gradient, problem.slopes(objective.value), rtol=1e-6, atol=1e-6)
    want = problem.slopes(lambda at: objective.derivatives(at)[1])
    assert_allclose(-information, want, rtol=1e-6, atol=1e-6)


def censored(family, y, trials, rng):
    low, high = np.quantile(y[y != 0], [0.2, 0.75], method="lower")
    return y, {"censor": (np.where(rng.random(len(y)) < 0.5, low, low / 2 // 1), high)}


def bracketed(family, y, trials, rng):
    """Intervals from narrow to wide, some of them exact or open."""
    widths = 10 ** rng.uniform(-6, 0.5, len(y)) * (y != 0)
    high = y + (rng.integers(0, 4, len(y)) if family.discrete else widths)
    return np.column_stack([y, np.where(rng.random(len(y)) < 0.1, np.inf, high)]), {}


def truncated(family, y, trials, rng):
    y, limits = censored(family, y, trials, rng)
    floor = np.floor(y - rng.uniform(0, 3, len(y))) if family.discrete else y - rng.exponential(size=len(y))
    return y, {**limits, "truncate": (floor, np.where(rng.random(len(y)) < 0.5, np.inf, np.ceil(y) + 2))}


@pytest.mark.parametrize(
    ("skew", "df"),
    [(-2.5, 1.1), (0.3, 0.5), (0.3, 1.5), (-1e-4, 3), (1e-9, 30), (0, 30), (0, np.inf), (2, np.inf)],
)
def test_a_box_cox_ts_closed_form_agrees_with_its_table(skew, df):
    """A scale with a formula takes the closed form. At a power of 0, a df under 2 has no Hessian."""
    family, found = FAMILIES["box-cox-t"], []
    y = np.exp(np.random.default_rng(0).normal(size=45))
    y, limits = truncated(family, y, None, np.random.default_rng(0))
    for scale in None, np.column_stack([np.ones(45), np.arange(45)]):
        options = Options(scale=scale, **limits)
        model = build_model(
            options.design(y, np.ones((45, 1)), [family]), options, family, 1, False, "hessian", 1
        )
        layout, sample = model.layout, model.sample
        theta = plain_theta(layout, sample)
        theta[0, layout.span["skew"]], theta[0, layout.span["df"]] = skew, 1 / df
        likelihood = Likelihood(sample, family.kernel, 1, list(layout.parts.values()), None)
        value, gradient, hessian = likelihood.evaluate(theta.ravel(), 2)
        common = [layout.span[part].start for part in ("location", "scale", "skew", "df")]
        found.append([value, *gradient[common], *hessian[np.ix_(common, common)].ravel()])
    assert_allclose(*found, rtol=1e-8, atol=1e-8)


@each_family
@pytest.mark.parametrize(
    ("observed", "k", "sizes"),
    [
        (censored, 1, {"location": 2, "scale": 2}),
        (bracketed, 2, {"location": 2}),
        (truncated, 2, {"location": 2, "gate": 2, "zero": 1}),
        (truncated, 1, {"skew": 2, "df": 2}),
    ],
)
def test_intervals(family, observed, k, sizes):
    problem = Problem(family, k, sizes, k > 1, n=45, observed=observed)
    free, evaluate = problem.free, problem.likelihood.evaluate
    value, gradient, hessian = evaluate(problem.theta, 2)
    want = problem.rows(problem.theta).sum()  # from the families' own tails, and not by quadrature
    assert_allclose(
        np.add([value, evaluate(problem.theta, 0)[0]], problem.sample.loglik_offset), want, rtol=1e-10
    )
    assert_allclose(gradient[free], problem.slopes(lambda at: evaluate(at, 0)[0]), rtol=1e-6, atol=1e-6)
    want = problem.slopes(lambda at: evaluate(at, 1)[1][free])
    assert_allclose(hessian[np.ix_(free, free)], want, rtol=1e-6, atol=1e-6)


def group_logliks(problem, theta, group):
    """Each group's weighted log-likelihood, from the densities of its rows taken one by one."""
    sample = replace(problem.sample, groups=None)
    rows = on_sample(theta.reshape(problem.k, -1), problem.layout, sample, problem.model.source.index)
    members = (group == np.unique(group)[:, None]) * problem.weights
    weights = members.sum(axis=1) / (members > 0).sum(axis=1)
    logs = np.log(np.broadcast_to(rows.proportions, (problem.k, len(group))))[:, members.argmax(axis=1)]

    def mixed(densities):
        return logsumexp(logs + densities @ members.T / weights, axis=0)

    values = mixed(rows.component_log_densities(sample.response()))
    if (seen := sample.observation) is not None and seen.floor is not None:
        values -= mixed(rows.component_log_within(seen.floor, seen.ceiling, None))
    return weights * values


@each_family
@pytest.mark.parametrize(
    ("observed", "k", "sizes", "weighted", "lengths"),
    [
        (None, 1, {"location": 2, "scale": 2}, False, [1, 2, 3] * 5),
        (None, 3, {"location": 3, "scale": 2, "gate": 2}, True, [1] * 20 + [3] * 40 + [2, 7, 70]),
        (None, 2, {"skew": 2, "df": 2, "zero": 2}, False, [4] * 11 + [40]),
        (truncated, 2, {"location": 2}, True, [1, 2, 4] * 3),
    ],
)
def test_groups(family, observed, k, sizes, weighted, lengths):
    group = np.random.default_rng(0).permutation(np.repeat(np.arange(len(lengths)), lengths))
    problem = Problem(family, k, sizes, weighted, len(group), observed=observed, group=group)
    free, evaluate = problem.free, problem.likelihood.evaluate
    value, gradient, hessian = evaluate(problem.theta, 2)
    want = group_logliks(problem, problem.theta, group).sum()
    assert_allclose(
        np.add([value, evaluate(problem.theta, 0)[0]], problem.sample.loglik_offset), want, rtol=1e-10
    )
    assert_allclose(gradient[free], problem.slopes(lambda at: evaluate(at, 0)[0]), rtol=1e-6, atol=1e-6)
    want = problem.slopes(lambda at: evaluate(at, 1)[1][free])
    assert_allclose(hessian[np.ix_(free, free)], want, rtol=1e-6, atol=1e-6)


def test_threads_change_no_bit_of_a_pass_by_group():
    group = np.append(np.arange(50_000) // 7, np.full(20_001, 9_000))
    alone, shared = (
        Problem(STN, 2, {"location": 2, "gate": 2}, True, len(group), how, group=group)
        for how in (None, lambda function, items: thread_map(function, items, 3))
    )
    for ours, theirs in zip(
        *(each.likelihood.evaluate(each.theta, 2) for each in (alone, shared)), strict=True
    ):
        assert_array_equal(ours, theirs)
