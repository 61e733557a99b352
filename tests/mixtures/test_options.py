"""Every form of the model is a maximum of the NumPy twin, with its errors; and bad options are refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import estimix as ex
from tests.mixtures.twin import differences, rows_at, simulate

N = 600
FORMS = {
    "normal": {"family": "normal"},
    "t": {"family": "t"},
    "skew-normal": {"family": "skew-normal"},
    "skew-t-normal": {},
    "fixed df": {"df": 4},
    "separate df": {"df": "separate"},
    "three": {"k": 3, "family": "t"},
    "gate": {"gate": True},
    "gate of three": {"k": 3, "gate": True, "family": "normal"},
    "shared scale": {"shared": "scale"},
    "shared first columns": {"shared": ["scale:x0", "location:x0"], "family": "normal"},
    "shared slope and skew": {"shared": ["location:x1", "skew"]},
}


def twin_derivatives(fit, data, weights=1.0):
    """The free parameters, and the twin's scores and Hessian in them, in units of a standard error."""
    free = [name for name in fit.names if name != "proportion[0]"]
    centre, se = fit.params[free].to_numpy(), fit.se[free].to_numpy()

    def rows(step):
        return weights * rows_at(fit, dict(zip(free, centre + se * step, strict=True)), *data)

    def total(step):
        return rows(step).sum()

    zero, steps = np.zeros(len(free)), 0.005 * np.eye(len(free))
    hessian = np.empty((len(free), len(free)))
    for a, b in zip(*np.tril_indices(len(free)), strict=True):
        plus, minus = steps[a] + steps[b], steps[a] - steps[b]
        hessian[a, b] = hessian[b, a] = (total(plus) + total(-plus) - total(minus) - total(-minus)) / 1e-4
    assert_allclose(fit.loglik, total(zero), rtol=1e-12)
    return fit.cov.loc[free, free] / np.outer(se, se), differences(rows, zero, 0.005), hessian


@pytest.mark.parametrize("options", FORMS.values(), ids=FORMS)
def test_estimates_and_observed_information(options):
    y, X, H, G = simulate(N, options.get("k", 2))
    G = G if options.get("gate") else None
    fit = ex.mixture(y, X, scale=H, penalty=False, **{**options, "gate": G})
    correlations, scores, hessian = twin_derivatives(fit, (y, X, H, G))
    assert fit.converged and fit.n_parameters == len(hessian) and fit.df_resid == N - len(hessian)
    assert_allclose(scores.sum(axis=0), 0, atol=1e-5)
    assert_allclose(correlations, np.linalg.inv(-hessian), atol=2e-3)


@pytest.mark.parametrize("kind", ["opg", "sandwich", "cluster", "weights"])
def test_sandwiches(kind):
    y, X, H, G = simulate(N)
    weights, cluster = np.ones(N), np.arange(N) % 50
    if kind == "weights":
        weights = np.random.default_rng(0).uniform(0.2, 3, N)
    options = {"cluster": {"cluster": cluster}, "weights": {"weights": weights}}.get(kind, {"cov": kind})
    fit = ex.mixture(y, X, scale=H, gate=G, penalty=False, **options)
    correlations, scores, hessian = twin_derivatives(fit, (y, X, H, G), weights / weights.mean())
    if kind == "cluster":
        scores = pd.DataFrame(scores).groupby(cluster).sum().to_numpy() * np.sqrt(50 / 49)
    meat, bread = scores.T @ scores, np.linalg.inv(hessian)
    assert_allclose(correlations, np.linalg.inv(meat) if kind == "opg" else bread @ meat @ bread, atol=2e-3)


def test_outer_products_take_weights_as_counts():
    y, X, H, _ = simulate(N)
    counts = np.arange(N) % 4 + 1
    weighted, repeated = (
        ex.mixture(y, X, scale=H, penalty=False, cov="opg", **{name: counts})
        for name in ("weights", "freq_weights")
    )
    assert_allclose(weighted.se, repeated.se * np.sqrt(counts.mean()), rtol=1e-5)


@pytest.mark.parametrize("options", [{"cov": "sandwich"}, {"cov": "opg"}, {"cluster": np.arange(N) % 100}])
def test_sandwiches_agree_with_the_hessian_where_the_penalty_holds_skew_at_zero(options):
    rng = np.random.default_rng(0)
    x = np.repeat(rng.uniform(-1, 1, N // 2), 2)
    errors = np.outer(rng.normal(size=N // 2).clip(-2.5, 2.5), [1, -1]).ravel()
    order = rng.permutation(N)  # mirrored errors have no skew at all, and must not share their clusters
    y, X = (20 * (np.arange(N) % 4 < 2) + x + errors)[order], np.column_stack([np.ones(N), x])[order]
    plain, fit = (ex.mixture(y, X, family="skew-normal", **extra) for extra in ({}, options))
    assert np.abs(plain.skew).min() < 1e-3
    assert_allclose(fit.se, plain.se, rtol=0.3)


def test_the_penalty_rescues_a_runaway_start():
    y, X = np.random.default_rng(0).exponential(size=40), np.ones((40, 1))
    with pytest.warns(ex.ConvergenceWarning, match="running away"):
        runaway = ex.mle(y, X, family="skew-normal")
    rescued, fresh = (ex.mle(y, X, family="skew-normal", penalty=True, start=s) for s in (runaway, None))
    assert_allclose(rescued.params, fresh.params, rtol=1e-6)


def test_names_and_shapes():
    y, X, H, _ = simulate(N)
    fit = ex.mixture(y, X, scale=H, shared="scale:x1")
    own = [[f"location[{j}]:x0", f"location[{j}]:x1", f"scale[{j}]:x0", f"skew[{j}]"] for j in range(2)]
    assert list(fit.names) == [*own[0], *own[1], "scale:x1", "df", "proportion[0]", "proportion[1]"]
    assert_allclose(fit.scale[:, 1], fit.params["scale:x1"])
    assert_allclose(fit.scale_se[:, 1], fit.se["scale:x1"])
    assert np.shape(fit.sigma) == np.shape(fit.membership) == (N, 2) and fit.df.shape == fit.skew.shape == (
        2,
    )
    limits = fit.conf_int(1 - 1e-12)
    assert limits.loc["df", "lower"] > 0 and limits.loc["proportion[0]", "upper"] < 1


def test_a_start_in_each_form():
    y, X, H, _ = simulate(N)
    fit, simpler = (ex.mixture(y, X, scale=H, family=family) for family in ("skew-t-normal", "normal"))
    for start in (fit, fit.params, dict(fit.params), fit.params.to_list(), simpler.params):
        again = ex.mixture(y, X, scale=H, start=start)
        assert again.n_starts == 1
        assert_allclose(again.params, fit.params, rtol=1e-6)
    assert len(ex.mixture(y, X, scale=H, start=fit).history) <= 3
    assert ex.mixture(y, X, scale=H, start=fit, n_starts=4).n_starts == 5
    assert_allclose(ex.mixture(y, X, scale=H, family="normal", start=fit).params, simpler.params, rtol=1e-6)


def test_summary_says_what_a_reader_needs():
    ais = ex.datasets.ais()
    ais.loc[:2, "LBM"] = np.nan
    text = " ".join(str(ex.mixture("BMI ~ LBM", ais).summary()).split())
    for phrase in (
        "log(sigma^2)",
        "Penalised",
        "Location is not the mean",
        "(missing): 3",
        "Starts at this maximum",
    ):
        assert phrase in text
    plain = str(ex.mle("BMI ~ LBM", ais).summary())
    assert "Penalty: none" in plain and "Location is not" not in plain


LOCATIONS = {f"location[{j}]:{name}": j for j in range(2) for name in ("Intercept", "hp")}


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"k": 0}, ValueError, "k must be at least 1"),
        ({"k": 2.0}, TypeError, "k must be an integer"),
        ({"k": 10**9}, ValueError, "past the limit"),
        ({"k": 9}, ValueError, "more parameters than rows"),
        ({"k": 1, "gate": "~ wt"}, ValueError, "gate needs"),
        ({"family": "skew-t"}, ValueError, "family must be one of"),
        ({"df": 0}, ValueError, "df must be positive"),
        ({"df": np.nan}, ValueError, "df must be positive"),
        ({"df": "4"}, ValueError, "df must be a number"),
        ({"df": [4, 5]}, TypeError, "df must be a number"),
        ({"df": 4, "family": "normal"}, ValueError, "df is for"),
        ({"penalty": "no"}, TypeError, "penalty must be True or False"),
        ({"n_starts": 0}, ValueError, "n_starts"),
        ({"threads": 0}, ValueError, "threads"),
        ({"cov": "cluster"}, ValueError, "needs cluster="),
        ({"cov": "hessian", "cluster": "cyl"}, ValueError, "implies"),
        ({"cluster": [1] * 32}, ValueError, "at least two clusters"),
        ({"shared": "location:hpp"}, ValueError, "Did you mean 'location:hp'"),
        ({"shared": ["location", "scale", "skew"]}, ValueError, "nothing for the components"),
        ({"shared": 3}, TypeError, "shared must be"),
        ({"scale": "~ wt + I(2 * wt)"}, ValueError, "scale model are collinear"),
        ({"gate": "~ wt + I(2 * wt)"}, ValueError, "gate model are collinear"),
        ({"start": [1, 2]}, ValueError, "start must have 11 values"),
        ({"start": {"location[0]:hp": 1}}, ValueError, "no value for 'location"),
        ({"start": {**LOCATIONS, "skwe[0]": 1}}, ValueError, "Did you mean 'skew"),
        ({"start": {**LOCATIONS, "df": -1}}, ValueError, "'df'.*positive"),
        ({"start": {**LOCATIONS, "skew[0]": np.nan}}, ValueError, "finite"),
        ({"start": {**LOCATIONS, "proportion[0]": 1}}, ValueError, "leave nothing"),
    ],
)
def test_bad_options(options, error, words):
    with pytest.raises(error, match=words):
        ex.mixture("mpg ~ hp", ex.datasets.mtcars(), **options)


def test_an_exact_fit_is_refused():
    x = np.arange(30.0) / 7
    with pytest.raises(ValueError, match="fits the response 'y' exactly"):
        ex.mixture("y ~ x", {"x": x, "y": 1 + 3 * x})
