import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, stats

import estimix as ex
from estimix.moments import methods as gmm_methods
from estimix.moments.instruments import LinearConditions
from tests.reference import cases, frame

FORMULA = "y ~ w + [x ~ z1 + z2 + z3]"
METHODS = ["2sls", "one-step", "two-step", "iterated", "cue"]
COVS = [
    {"cov": "iid"},
    {"cov": "robust"},
    {"cluster": "group"},
    {"cov": "HAC"},
    {"cov": "newey-west", "lags": 2},
]


def matrices(data):
    ones = np.ones(len(data))
    return data.y.to_numpy(), np.c_[ones, data.w, data.x], np.c_[ones, data[["w", "z1", "z2", "z3"]]]


@pytest.mark.parametrize("case", cases("gmm", lambda case: "formula" in case["call"]))
def test_matches_r(case):
    fit = ex.gmm(data=frame(case["data"]), **case["call"])
    assert fit.converged
    for name, want in case["expect"].items():
        if name != "names":
            assert_allclose(getattr(fit, name), want, rtol=case["rtol"], atol=case["atol"], err_msg=name)


@pytest.mark.parametrize("method", ["2sls", "two-step", "cue"])
def test_arrays_in_any_column_order_match_the_formula(data, method):
    y, X, Z = matrices(data)
    fit = ex.gmm(y, X[:, ::-1], instruments=Z[:, [3, 0, 4, 1, 2]], method=method, cov="HAC")
    want = ex.gmm(FORMULA, data, method=method, cov="HAC")
    assert want.names == ("Intercept", "w", "x")
    assert_allclose([fit.params[::-1], fit.se[::-1]], [want.params, want.se], rtol=1e-6)
    assert_allclose(fit.first_stage_f["x0"], want.first_stage_f["x"])
    assert_allclose(fit.j_pvalue, stats.chi2.sf(want.j_stat, 2))


def test_without_instruments_it_is_least_squares(data):
    fit, want = ex.gmm("y ~ w + x", data), ex.ols("y ~ w + x", data, cov="HC0")
    assert_allclose([fit.params, fit.se], [want.params, want.se])
    assert_allclose([fit.r2, *fit.predict(data)], [want.r2, *want.fitted])
    assert fit.j_stat == 0 and np.isnan(fit.j_pvalue) and fit.first_stage().empty


def test_one_step_matches_the_textbook_formula(data):
    y, X, Z = matrices(data)
    W = np.diag([1.0, 2, 3, 4, 5]) + 0.3
    bread = np.linalg.solve(X.T @ Z @ W @ Z.T @ X, X.T @ Z @ W)
    moments = Z * (y - X @ bread @ Z.T @ y)[:, None]
    S = np.cov(moments.T, bias=True) * len(y)
    fit = ex.gmm(FORMULA, data, method="one-step", weight_matrix=W)
    assert_allclose(fit.params, bread @ Z.T @ y)
    assert_allclose(fit.cov, bread @ S @ bread.T)
    left = np.eye(5) - Z.T @ X @ bread
    total = moments.sum(axis=0)
    assert_allclose(fit.j_stat, total @ np.linalg.pinv(left @ S @ left.T, rtol=1e-10) @ total)

    names = ["Intercept", "w", "z1", "z2", "z3"]
    labelled = pd.DataFrame(W, names, names).iloc[::-1, ::-1]
    assert_allclose(ex.gmm(FORMULA, data, method="one-step", weight_matrix=labelled).params, fit.params)


def test_weighted_cluster_two_step_matches_the_textbook_formula(data):
    y, X, Z = matrices(data)
    weighted, groups = Z * data.weight.to_numpy()[:, None], data.group.nunique()

    def solve(S):
        return np.linalg.solve(
            X.T @ weighted @ np.linalg.solve(S, weighted.T @ X),
            X.T @ weighted @ np.linalg.solve(S, weighted.T @ y),
        )

    def spread(b):
        moments = pd.DataFrame(weighted * (y - X @ b)[:, None])
        sums = (moments - moments.mean()).groupby(data.group.to_numpy()).sum().to_numpy()
        return sums.T @ sums * groups / (groups - 1)

    want = solve(spread(solve(weighted.T @ Z)))
    fit = ex.gmm(FORMULA, data, weights="weight", cluster="group")
    assert_allclose(fit.params, want)
    assert_allclose(fit.cov, np.linalg.inv(X.T @ weighted @ np.linalg.solve(spread(want), weighted.T @ X)))


def test_cue_under_iid_is_liml(data):
    y, X, Z = matrices(data)
    both = np.c_[y, X[:, 2]]
    off_exogenous, off_all = (both - M @ np.linalg.lstsq(M, both)[0] for M in (X[:, :2], Z))
    direction = linalg.eigh(off_exogenous.T @ off_exogenous, off_all.T @ off_all)[1][:, 0]
    assert_allclose(ex.gmm(FORMULA, data, method="cue", cov="iid").params["x"], -direction[1] / direction[0])


@pytest.mark.parametrize(
    "options",
    [*COVS[:3], {"cov": "HAC", "bandwidth": 3}, {"cov": "newey-west", "lags": 4, "prewhite": False}],
    ids=str,
)
def test_cue_gradient_matches_differences(data, options):
    model = ex.gmm(FORMULA, data, weights="weight", freq_weights="count", **options).model
    conditions, point = LinearConditions(model.design), np.array([1.0, -2, 3])
    want = optimize.approx_fprime(point, lambda x: gmm_methods._cue_value(conditions, model.errors, x), 1e-7)
    assert_allclose(conditions.cue_gradient(model.errors)(point), want, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("cov", ["robust", "HAC"])
def test_cue_by_gradient_steps_matches_newton(data, monkeypatch, cov):
    want = ex.gmm(FORMULA, data, method="cue", cov=cov)
    monkeypatch.setattr(gmm_methods, "MANY_PARAMETERS", 1)
    monkeypatch.delattr(gmm_methods, "minimize")
    assert_allclose(ex.gmm(FORMULA, data, method="cue", cov=cov).params, want.params, rtol=1e-7)


def test_gradient_steps_do_not_settle_on_a_saddle():
    assert gmm_methods._contract(lambda t: t * [2, -0.2], 2) is None


@pytest.mark.parametrize("options", COVS, ids=str)
@pytest.mark.parametrize("method", METHODS)
def test_freq_weights_repeat_rows_and_weights_are_relative(data, repeated, method, options):
    fit = ex.gmm(FORMULA, data, method=method, weights=data.weight * 1e9, freq_weights="count", **options)
    want = ex.gmm(FORMULA, repeated, method=method, weights="weight", **options)
    for name in ("params", "se", "j_stat", "nobs", "r2", "first_stage_f"):
        assert_allclose(getattr(fit, name), getattr(want, name), rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("method", ["2sls", "two-step", "iterated", "cue"])
@pytest.mark.parametrize(("shift", "factor"), [(1e8, 1), (0, 1e8), (0, 1e-8)])
@pytest.mark.parametrize("columns", [["x"], ["y"], ["z1"], ["y", "x", "w", "z2"]], ids="".join)
def test_units_do_not_matter(data, method, shift, factor, columns):
    moved = data.assign(**{name: data[name] * factor + shift for name in columns})
    fit, want = ex.gmm(FORMULA, moved, method=method), ex.gmm(FORMULA, data, method=method)
    assert fit.message == ""
    assert_allclose(fit.statistics.iloc[1:], want.statistics.iloc[1:], rtol=1e-6)
    assert_allclose([fit.j_stat, *fit.first_stage_f], [want.j_stat, *want.first_stage_f], rtol=1e-5)


def test_first_stage_is_the_f_test_of_the_excluded_instruments(data):
    fit = ex.gmm(FORMULA, data)
    row, excluded = fit.first_stage().loc["x"], ["z1", "z2", "z3"]
    full, robust = (ex.ols("x ~ w + z1 + z2 + z3", data, cov=cov) for cov in ("classical", "HC1"))
    test = full.wald_test(excluded)
    assert_allclose([row.F, fit.cragg_donald, row.p], [test.statistic, test.statistic, test.pvalue])
    assert_allclose(row.robust_F, robust.wald_test(excluded).statistic)
    assert_allclose(row.partial_r2, 1 - full.rss / ex.ols("x ~ w", data).rss)


def test_weak_instruments_are_named_even_if_each_first_stage_is_strong(data):
    assert "weak" in str(ex.gmm("y ~ w + [x ~ weight + group]", data).summary())
    data["twin"] = data.x + np.random.default_rng(0).normal(size=len(data))
    fit = ex.gmm("y ~ w + [x + twin ~ z1 + z2 + z3]", data)
    assert fit.first_stage_f.min() > 10 > fit.cragg_donald
    assert "weak" in fit.message


def test_an_unfinished_iteration_warns_once(data, monkeypatch):
    monkeypatch.setattr(gmm_methods, "MAX_ITERATIONS", 1)
    with pytest.warns(ex.ConvergenceWarning, match="still move") as caught:
        fit = ex.gmm(FORMULA, data, method="iterated")
    assert len(caught) == 1 and not fit.converged


@pytest.mark.parametrize("method", METHODS)
def test_perfect_fit_says_so(data, method):
    fit = ex.gmm(FORMULA, data.assign(y=1 + 2 * data.x), method=method)
    assert_allclose(fit.params, [1, 0, 2], atol=1e-14)
    assert "perfect" in fit.message and np.isnan(fit.j_stat)


@pytest.mark.parametrize(
    ("formula", "options", "match"),
    [
        ("y ~ 1 + [x + w ~ z1]", {}, "Too few moments: 2 .* for 3"),
        ("y ~ w + x", {"instruments": "~ z1"}, "exogenous columns too"),
        ("y ~ 1 + [x ~ z1 + I(2 * z1)]", {}, "singular.*instruments are collinear"),
        ("y ~ w + I(2 * w) + [x ~ z1]", {}, "model are collinear"),
        ("y ~ 1 + [x ~ useless]", {}, "explain nothing of 'x'"),
        ("y ~ alone + [x ~ z1 + z2]", {}, "singular. The moment 'alone' does not vary"),
        (FORMULA, {"cluster": np.arange(160) % 4}, "singular.*more clusters than moments"),
        (FORMULA, {"weight_matrix": np.ones((5, 5))}, "weight_matrix is singular"),
        (FORMULA, {"weight_matrix": np.eye(4)}, "weight_matrix must be 5 x 5"),
        (FORMULA, {"weight_matrix": np.tri(5)}, "symmetric"),
        (FORMULA, {"weight_matrix": np.eye(5), "method": "2sls"}, "own weights"),
        (FORMULA, {"start": [0, 0, 0]}, "start is for"),
        (FORMULA, {"method": "twostep"}, "Did you mean 'two-step'"),
    ],
)
def test_bad_models(data, formula, options, match):
    data["useless"] = ex.ols("z1 ~ x", data).residuals
    data["alone"] = (data.index == 35) * 1.0
    with pytest.raises(ValueError, match=match):
        ex.gmm(formula, data, **options)


def test_prediction_needs_no_instruments_and_survives_pickling(data):
    fit = pickle.loads(pickle.dumps(ex.gmm(FORMULA, data)))
    point = np.array([1, 0.5, 2])
    reach = stats.norm.ppf(0.975) * np.sqrt(point @ fit.covariance @ point)
    got = fit.predict({"w": [0.5], "x": [2]}, interval="confidence")
    assert_allclose(got.iloc[0], point @ fit.params + np.array([0, -reach, reach]))
    assert_allclose(fit.residuals, data.y - fit.predict(data))


def test_a_cluster_drawn_twice_is_two_clusters(data):
    fit = ex.gmm(FORMULA, data, cluster="group")
    drawn = [np.flatnonzero(data.group == group) for group in [*range(20), 0, 1, 1]]
    rows, labels = np.concatenate(drawn), np.repeat(np.arange(23), [len(each) for each in drawn])
    assert_allclose(
        fit.model.refit(fit, rows).params, ex.gmm(FORMULA, data.iloc[rows], cluster=labels).params
    )


def test_bootstrap(data):
    fit = ex.gmm(FORMULA, data, method="2sls")
    assert_allclose(fit.bootstrap(600, seed=0, threads=1).se, fit.se, rtol=0.15)
    with pytest.raises(ValueError, match="no distribution"):
        fit.bootstrap(10, method="parametric", threads=1)
