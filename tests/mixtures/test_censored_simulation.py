"""Simulated responses are recorded as the data were."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimix as ex
from estimix.design import build_design
from estimix.design.recording import Recorder

INF = np.inf


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, lost = rng.uniform(-1, 1, 500), rng.uniform(0.5, 6, 500)
    time = np.exp(1 + 0.5 * x) * rng.weibull(2, 500)
    columns = {
        "x": x,
        "y": x + rng.normal(size=500),
        "t": np.minimum(time, lost),
        "status": 1 + (time < lost),
    }
    return pd.DataFrame(columns).assign(entry=rng.uniform(0, 2, 500))


def recorded(formula, columns, truth, weights=None, **options):
    """The ends that each row is given, in many draws with the same true value."""
    seen = build_design(formula, columns, intervals=True, **options).observation
    truths = np.full((20_000, len(seen.y)), float(truth))
    return Recorder(seen, weights).record(truths, seen, np.random.default_rng(0)).ends


def test_rounding_censoring_and_truncation(data):
    kept = data.assign(y=np.floor(data.y) + 0.5).query("y > -2")
    fit = ex.mle("y ~ x", kept, rounded=1, censor=(None, 1.5), truncate=(-2, None))
    drawn = fit.simulate(replications=200, seed=0).to_numpy()
    values, counts = np.unique(drawn, return_counts=True)
    assert_array_equal(values, [-1.5, -0.5, 0.5, 1.5])
    above = stats.norm.sf(np.array([-2, -1, 0, 1, INF])[:, None], fit.fitted, fit.sigma[0])
    assert_allclose(counts / drawn.size, -np.diff(above / above[0], axis=0).mean(axis=1), atol=0.005)
    assert fit.distribution().simulate(seed=0).nunique() == len(kept)


def test_events_draw_a_time_of_censoring_from_kaplan_meier():
    columns = {"t": [1, 2, 3, 4, 5], "died": [1, 0, 1, 0, 1]}
    low, high = recorded("Surv(t, died) ~ 1", columns, 9)
    assert_array_equal(np.unique(low[:, [1, 3]], axis=0), [[2, 4]])
    # One of four is censored at 2, and one of two at 4.
    shares = (low[:, [0, 2, 4], None] == [2, 4, 9]).mean(axis=0)
    assert_allclose(shares, [[1 / 4, 3 / 8, 3 / 8], [0, 1 / 2, 1 / 2], [0, 0, 1]], atol=0.012)
    assert_array_equal(high == INF, low < 9)
    mirrored = recorded("Surv(-t, died, type='left') ~ 1", columns, -9)
    assert_array_equal(mirrored, [-high, -low])


def test_the_risk_set_allows_for_entry_and_weights():
    columns = {"entry": [0, 0, 0, 2.5], "t": [1, 2, 3, 4], "died": [1, 0, 1, 1]}
    low, _ = recorded("Surv(entry, t, died) ~ 1", columns, 9, np.array([1.0, 1, 3, 1]))
    assert_allclose((low[:, 0] == 2).mean(), 1 / 4, atol=0.012)


def test_simulated_survival_can_be_refitted(data):
    kept = data.query("t > entry")
    fit = ex.mle("Surv(entry, t, status) ~ x", kept, family="weibull")
    drawn = fit.simulate(replications=50, seed=0)
    assert list(drawn[0]) == ["t", "status"] and (drawn[0].t >= kept.entry).all()
    assert_allclose(drawn.xs("status", axis=1, level=1).mean(axis=None), kept.status.mean(), atol=0.02)
    again = ex.mle("Surv(entry, t, status) ~ x", kept.assign(**drawn[0]), family="weibull")
    assert (np.abs(again.params - fit.params) < 4 * fit.se).all()
    fresh = fit.simulate(kept[["entry", "x"]], seed=0)
    assert (fresh.t >= kept.entry).all()
    assert_allclose(fresh.status.mean(), kept.status.mean(), atol=0.08)
    assert_allclose(fit.distribution(kept).logpdf().sum(), fit.loglik, rtol=1e-10)
    with pytest.raises(ValueError, match="the column 'entry', or truncate="):
        fit.simulate(kept[["x"]])


def test_common_brackets(data):
    edges = np.array([-INF, -1, 0, 0.5, INF])
    at = np.searchsorted(edges, data.y)
    fit = ex.mle("interval(a, b) ~ x", data.assign(a=edges[at - 1], b=edges[at]))
    for drawn in (fit.simulate(seed=0), fit.simulate(data[["x"]], seed=0)):
        assert_array_equal(np.unique(drawn[["a", "b"]], axis=0), np.c_[edges[:-1], edges[1:]])
    columns = {"a": [0, 0, 2, 2], "b": [1, 1, 3, 3]}
    for truth, ends in [(-1, [-INF, 0]), (1.5, [1, 2]), (2.5, [2, 3]), (7, [3, INF])]:
        assert_array_equal(recorded("interval(a, b) ~ 1", columns, truth)[:, 0, 0], ends)
    assert_array_equal(recorded("interval(a, b) ~ 1", columns, 7, discrete=True)[:, 0, 0], [4, INF])
    with_exact = {"a": [-INF, -INF, 1], "b": [0, 0, 1]}
    assert_array_equal(recorded("interval(a, b) ~ 1", with_exact, -1)[:, 0], [[-INF] * 3, [0] * 3])
    assert_array_equal(recorded("interval(a, b) ~ 1", with_exact, 4)[:, 0], 4)


def test_other_intervals_follow_their_own_ends(data):
    columns = {"a": [0, 1, -INF, 2, 9], "b": [2, 1, 3, INF, INF]}
    low, high = recorded("interval(a, b) ~ 1", columns, 5.5)[:, 0]
    assert_array_equal([low, high], [[4, 5.5, 3, 2, -INF], [6, 5.5, INF, INF, 9]])
    fit = ex.mle("interval(y - entry, y + 1) ~ x", data)
    assert fit.simulate(data[:3], seed=0).shape == (3, 2)
    with pytest.raises(ValueError, match="needs its own ends"):
        fit.simulate(data[["x"]])


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x", {"censor": (0.5, None), "truncate": (None, 9)}),
        ("Surv(t, status) ~ x", {"family": "weibull"}),
    ],
)
def test_the_parametric_bootstrap_agrees_with_the_information(data, formula, options):
    fit = ex.mle(formula, data, freq_weights=np.arange(500) % 2 + 1, **options)
    bootstrap = fit.bootstrap(150, method="parametric", seed=0, threads=1, progress=False)
    assert_allclose(bootstrap.se, fit.se, rtol=0.2)


def test_a_floor_is_not_taken_for_a_component(data):
    fit = ex.mle("y ~ x", data.assign(y=data.y.clip(0)), censor=(0, None), penalty=True)
    assert fit.components_test(19, n_starts=2, seed=0, threads=1, progress=False).pvalue > 0.1


@pytest.mark.parametrize("has_exact", [False, True])
def test_a_positive_interval_from_zero_is_simulated_as_an_open_one(data, has_exact):
    """A single inspection of each row, or a detection limit for each."""
    visit = np.random.default_rng(1).uniform(1, 4, len(data))
    is_before = data.t < visit
    low, high = (data.t, data.t) if has_exact else (visit, INF)
    draws = []
    for start in (0, -INF):
        ends = data.assign(low=np.where(is_before, start, low), high=np.where(is_before, visit, high))
        fit = ex.mle("interval(low, high) ~ x", ends, family="weibull")
        refits = fit.bootstrap(3, method="parametric", seed=0, threads=1, progress=False).estimates
        draws.append(np.r_[fit.simulate(seed=0).to_numpy().ravel(), refits.to_numpy().ravel()])
    assert_allclose(*draws, rtol=1e-5)
