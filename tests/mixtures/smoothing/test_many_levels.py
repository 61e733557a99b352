"""``re`` with its levels eliminated: against lme4, dense algebra, differences, and the term kept in theta."""

import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import estimix as ex
from estimix.mixtures.levels import design, elimination
from estimix.mixtures.search.objective import Surface
from tests import reference
from tests.many_levels import many_levels

DATA = many_levels(np.random.default_rng(1), 156, 4)
LINE = " ~ x + z + re(g)"


def fit_to(formula, data=DATA, k=1, **options):
    fit = ex.mixture(formula, data, k=k, **{"family": "normal", "penalty": k > 1, **options})
    assert fit.converged
    return fit


@pytest.mark.parametrize("case", reference.cases("levels"))
def test_agrees_with_lme4(case):
    fit = fit_to(case["formula"], reference.frame("levels.csv"), family=case["family"])
    if case["family"] == "normal":
        assert_allclose(fit.location[0], case["location"], atol=1e-6)
        assert_allclose([*fit.smooths["sd"], fit.sigma.iloc[0, 0]], [*case["sd"], case["sigma"]], rtol=1e-5)
        assert_allclose(fit.objective, case["loglik"], atol=1e-6)
        assert_allclose(fit.term("re(g)")["estimate"][:5], case["effects"], atol=1e-5)
    else:  # against 25 adaptive nodes
        assert np.abs((fit.location[0] - case["location"]) / case["se"]).max() < 0.02
        assert_allclose(fit.smooths["sd"], case["sd"], rtol=2e-3)
    assert_allclose(fit.location_se[0], case["se"], rtol=0.025)


@pytest.mark.parametrize("factors", ["g", "gs", "gh", "gsh"])
def test_equals_the_mixed_model_equations(factors):
    fit = fit_to(
        "crossed ~ x + " + " + ".join(f"re({name})" for name in factors),
        DATA.assign(crossed=DATA.crossed + 2 * np.sin(DATA.s**2)),
    )
    dummies = [np.eye(DATA[name].max() + 1)[DATA[name]] for name in factors]
    columns, variance = np.column_stack([np.ones(len(DATA)), DATA.x, *dummies]), np.exp(fit.scale[0, 0])
    precisions = np.repeat([0, *fit.smooths["sd"] ** -2], [2, *(each.shape[1] for each in dummies)])
    covariance = np.linalg.inv(columns.T @ columns / variance + np.diag(precisions))
    estimates = covariance @ columns.T @ (DATA.crossed + 2 * np.sin(DATA.s**2)) / variance
    assert_allclose(fit.fitted, columns @ estimates, atol=1e-8)
    # The equations take the variances as known, so the fit is given their covariance for theta.
    known = np.zeros(fit.solution.covariance.shape)
    inverse = fit.model.sample.coordinates.bases["location"].inverse
    known[:2, :2] = inverse @ covariance[:2, :2] @ inverse.T
    assert_allclose(fit.solution.covariance[:2, :2].diagonal(), known.diagonal()[:2], rtol=5e-3)
    fit = type(fit)(fit.model, replace(fit.solution, covariance=known))
    assert_allclose(fit.term("re(g)")["se"], np.sqrt(covariance.diagonal()[2:158]), rtol=1e-5)
    band = fit.predict(DATA, interval="confidence")
    errors = np.sqrt(np.einsum("ij,ij->i", columns @ covariance, columns))
    assert_allclose((band.upper - band.lower) / (2 * 1.959964), errors, rtol=1e-5)
    given = np.linalg.inv((columns.T @ columns / variance + np.diag(precisions))[2:, 2:])
    assert_allclose(fit.edf.sum(), np.sum(1 - precisions[2:] * given.diagonal()), rtol=1e-5)


MODELS = {
    "t": ("heavy" + LINE + " + s(t, k=5)", {"family": "t", "weights": "w"}),
    "two parts": ("spread" + LINE + " + re(h)", {"scale": "~ re(h) + x"}),
    "zero": ("inflated ~ x", {"family": "poisson", "zero": "~ re(g)"}),
    "intervals": ("y" + LINE, {"censor": (None, 1), "truncate": (-9, None), "group": "pair"}),
    "own": ("mixed" + LINE, {"k": 2}),
    "gate": ("gated" + LINE, {"k": 2, "gate": "~ re(g) + z", "shared": "location:re(g)"}),
    "gate by group": (
        "mixed ~ x",
        {"k": 3, "gate": "~ re(g)", "group": "pair", "weights": 2 + DATA.pair % 2},
    ),
    "by group": ("mixed" + LINE, {"k": 2, "group": "pair", "shared": "location:re(g)"}),
}


def unfitted(monkeypatch, formula, options):
    """The model that a call builds."""

    def stop(model, *_, **__):
        raise StopIteration(model)

    with monkeypatch.context() as patch, pytest.raises(StopIteration) as stopped:
        patch.setattr("estimix.mixtures.estimator.MixtureModel.estimate", stop)
        fit_to(formula, **options)
    return stopped.value.value


def somewhere(model):
    rng, layout = np.random.default_rng(0), model.layout
    theta = layout.blank() + (layout.spread @ rng.normal(0, 0.1, layout.free)).reshape(layout.k, -1)
    theta[:, layout.bounded] = 0.2
    return theta


@pytest.mark.parametrize("name", MODELS)
def test_derivatives_are_those_of_the_value(monkeypatch, name):
    model = unfitted(monkeypatch, *MODELS[name])
    objective, theta = Surface(model.sample, model.layout, True).objective, somewhere(model).ravel()
    direction = np.random.default_rng(1).normal(size=model.layout.free)
    _, gradient, information = objective.derivatives(theta)
    up, down = (objective.gradient(theta + side * 1e-4 * model.layout.spread @ direction) for side in (1, -1))
    assert_allclose((up[0] - down[0]) / 2e-4, gradient @ direction, rtol=1e-5)
    assert_allclose((down[1] - up[1]) / 2e-4, information @ direction, rtol=1e-4, atol=1e-2)


@pytest.mark.parametrize("name", ["t", "two parts", "zero", "intervals"])
def test_without_averaging_it_is_the_term_in_theta(monkeypatch, name):
    """At the same precisions, and with the effects' covariance at zero, both have one joint maximum."""
    model = unfitted(monkeypatch, *MODELS[name])
    monkeypatch.setattr(design, "FEWEST_LEVELS", 1000)
    monkeypatch.setattr("estimix.mixtures.search.objective.smooth_shape_penalty", lambda *_: [])
    dense, ridges = unfitted(monkeypatch, *MODELS[name]), []
    for each in model, dense:
        ridges.append(np.zeros((1, each.layout.width)))
        for part in each.layout.parts.values():
            for at, span in enumerate(part.curve_spans):
                own = each.sample.coordinates.expansions[part.name].roughness[at][0]
                ridges[-1][0, span] = 20 * each.sample.design_effect * own
    effects = Surface(model.sample, model.layout, False).averaged.held
    effects = replace(
        effects, variances=0 * effects.variances + 1 / 20, covariance=1e-24 * effects.covariance, divergence=0
    )
    ends = [
        Surface(sample, each.layout, False).climb(each.layout.blank() + 0.2 * each.layout.bounded, exact=True)
        for each, sample in [
            (model, replace(model.sample, ridge=ridges[0], level_effects=effects)),
            (dense, replace(dense.sample, ridge=ridges[1])),
        ]
    ]
    assert_allclose(ends[0].value, ends[1].value, rtol=1e-11)
    slopes = []
    for each, end in zip((model, dense), ends, strict=True):
        row = np.zeros(each.layout.width)
        row[each.layout.span["location"]] = each.sample.coordinates.bases["location"].matrix[1]
        free = row @ each.layout.spread
        slopes.append([row @ end.theta[0], free @ np.linalg.solve(end.information, free)])
    assert_allclose(*slopes, rtol=1e-6)


def test_a_large_crossing_is_solved_by_iteration(monkeypatch):
    exact = fit_to("crossed" + LINE + " + re(h)")
    monkeypatch.setattr(elimination, "MAX_CROSSED_LEVELS", 10)
    rough = fit_to("crossed" + LINE + " + re(h)")
    assert_allclose(rough.location, exact.location, atol=1e-3)
    assert_allclose(rough.location_se, exact.location_se, rtol=0.02)
    assert_allclose(rough.smooths["sd"], exact.smooths["sd"], rtol=0.02)


def test_an_indefinite_matrix_has_a_positive_inverse():
    matrix = sparse.csr_array([[-1.0, 0, 1, 2], [0, 2, 1, 1], [1, 1, 1, 3], [2, 1, 3, 1]])
    solver = elimination.Elimination(matrix, [2, 2], np.full(4, 0.1))
    assert np.linalg.eigvalsh(solver.solve(np.eye(4))).min() > 0


@pytest.mark.parametrize(
    ("response", "family"), [("y", "normal"), ("binary", "binomial"), ("positive", "gamma")]
)
def test_two_rows_a_level_recover_the_truth_in_linear_memory(response, family):
    data = many_levels(np.random.default_rng(2), 8_000, 2)
    tracemalloc.start()
    fit = fit_to(response + LINE, data, family=family)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1500 * len(data)
    assert np.abs((fit.location[0, 1:] - [0.5, 0.3]) / fit.location_se[0, 1:]).max() < 3
    assert_allclose(fit.smooths["sd"], 1, atol=0.06)
    assert_allclose(fit.scale, {"normal": 0, "binomial": 0, "gamma": np.log(0.25)}[family], atol=0.05)


def test_sigma_has_the_error_of_its_within_degrees_of_freedom():
    fit = fit_to("y" + LINE, many_levels(np.random.default_rng(3), 2_000, 2))
    assert_allclose(fit.scale_se, np.sqrt(2 / 2_000), rtol=2e-3)


def test_no_spread_is_an_sd_of_zero_and_the_plain_fit():
    data = DATA.assign(y=DATA.y - DATA.groupby("g").y.transform("mean"))
    fit, plain = fit_to("y ~ x + re(g)", data), fit_to("y ~ x", data)
    assert fit.smooths.iloc[0].tolist() == [0, 0, 1, 0]
    assert_allclose(fit.estimates, plain.estimates, atol=1e-6)
    assert_allclose([fit.aic, *fit.location_se[0]], [plain.aic, *plain.location_se[0]], rtol=1e-5)


def test_order_units_and_repeats_do_not_matter():
    data = DATA.assign(n=1 + DATA.index % 3)
    counted = fit_to("curved" + LINE + " + s(t)", data, freq_weights="n")
    rows = data.loc[data.index.repeat(data.n)].sample(frac=1, random_state=0)
    other = fit_to(
        "curved" + LINE + " + s(t)", rows.assign(curved=1e4 * rows.curved, g="id" + rows.g.astype(str))
    )
    assert_allclose(other.location / 1e4, counted.location, atol=1e-5)
    assert_allclose(other.location_se / 1e4, counted.location_se, rtol=1e-4)
    assert_allclose(other.edf, counted.edf, rtol=1e-4)


@pytest.mark.parametrize("name", ["two parts", "zero", "own", "gate"])
def test_what_follows_the_fit(name):
    formula, options = MODELS[name]
    fit = pickle.loads(pickle.dumps(fit_to(formula, **options)))
    assert_allclose(fit.predict(DATA, interval="confidence"), fit.predict(interval="confidence"), rtol=1e-8)
    assert_allclose(fit.distribution().logpdf().sum(), fit.loglik, rtol=1e-8)
    assert_allclose(
        fit.aic, 2 * (len(fit.names) - (fit.k > 1 and "gate" not in options) + fit.edf.sum() - fit.loglik)
    )
    assert fit.smooths["p"].min() < 1e-3


def test_an_unseen_level_is_the_population():
    fit = fit_to("y" + LINE)
    new = fit.predict({"x": [0, 0], "z": [0, 0], "g": [-1, 7]}, interval="confidence")
    assert_allclose(new["mean"] - fit.location[0, 0], [0, fit.term("re(g)")["estimate"][7]], atol=1e-12)
    assert_allclose(new.upper[0] - new["mean"][0], 1.959964 * fit.location_se[0, 0], rtol=1e-5)


def test_the_sandwich_is_that_of_the_marginal_model_by_level():
    fit = fit_to("spread" + LINE, cov="sandwich")
    mixed = fit_to("spread ~ x + z", group="g", random="~ 1", cluster="g")
    assert_allclose(fit.location_se, mixed.location_se, rtol=1e-4)
    assert_allclose(fit.scale_se, mixed.scale_se, rtol=1e-4)


def test_likelihood_ratios_are_marginal():
    ours = fit_to("y" + LINE).lr_test(fit_to("y ~ x + re(g)"))
    mixed = [fit_to(formula, group="g", random="~ 1") for formula in ("y ~ x + z", "y ~ x")]
    assert_allclose([ours.statistic, ours.df], [mixed[0].lr_test(mixed[1]).statistic, 1], rtol=1e-6)


@pytest.mark.parametrize(("terms", "method"), [("", "groups"), (" + re(h)", "parametric")])
def test_the_bootstrap_keeps_levels_whole(terms, method):
    fit = fit_to("crossed" + LINE + terms)
    result = fit.bootstrap(12, seed=0, threads=1, progress=False)
    assert result.method == method
    assert_allclose(result.se, fit.se, rtol=0.6)
    assert np.abs(result.estimates.mean() - fit.params).div(fit.se).max() < 1.2
    with pytest.raises(ValueError, match="keep the levels"):
        fit.bootstrap(5, block_length=3)


def test_select_counts_the_components():
    table = ex.select("mixed" + LINE, DATA, k=[1, 2], family="normal", shared="location:re(g)", threads=1)
    assert table.best.k == 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"group": "s", "random": "~ 1"}, "beside random="),
        ({"group": "s", "k": 2}, "a group has several levels"),
        ({"cov": "opg"}, "opg"),
        ({"cluster": "h"}, "crossed with its largest factor"),
    ],
)
def test_what_is_not_built_says_so(options, words):
    with pytest.raises(ValueError, match=f"is not built.*{words}"):
        fit_to("y" + LINE, many_levels(np.random.default_rng(0), 1_000, 2), **options)


@pytest.mark.parametrize(
    ("formula", "family", "words"),
    [
        ("y ~ re(id)", "normal", "a level for each row"),
        ("sign ~ re(g)", "binomial", "never varies within a level"),
        ("y ~ re(g) + re(z)", "normal", "the same levels"),
    ],
)
def test_a_variance_that_the_rows_cannot_tell_is_refused(formula, family, words):
    with pytest.raises(ValueError, match=words):
        fit_to(formula, DATA.assign(id=DATA.index, sign=DATA.u > 0), family=family)


def test_too_few_rows_for_a_level_in_location_and_scale_beside_another_factor():
    with pytest.warns(ex.ConvergenceWarning, match="only 2 rows a level.*Use gibbs"):
        ex.mle("spread" + LINE + " + re(h)", many_levels(np.random.default_rng(0), 200, 2), scale="~ re(g)")
