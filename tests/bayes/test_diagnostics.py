import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from scipy import signal, stats

import estimix as ex
from estimix.bayes import mixing
from tests.reference import cases, frame

diagnostics = ex.diagnostics
PER_PARAMETER = ["rhat", "ess_bulk", "ess_tail", "mcse_mean"]


def load(case):
    table = frame(case["data"])
    names = case["expect"]["names"]
    return table[names].to_numpy().reshape(table["chain"].nunique(), -1, len(names))


def autoregression(seed, shape=(4, 500), memory=0.5):
    return signal.lfilter([1], [1, -memory], np.random.default_rng(seed).normal(size=shape), axis=1)


@pytest.mark.parametrize("case", cases("diagnostics"))
def test_matches_r(case):
    draws, expect = load(case), case["expect"]
    factors = diagnostics.gelman_rubin(draws)
    got = {name: getattr(diagnostics, name)(draws) for name in [*PER_PARAMETER, "hpd"]} | {
        "gelman_point": factors.point,
        "gelman_upper": factors.upper,
        "autocorr": diagnostics.autocorr(draws, max_lag=10),
        "hpd_by_chain": diagnostics.hpd(draws, by_chain=True),
        "geweke_by_chain": diagnostics.geweke(draws),
    }
    for name, values in got.items():
        assert_allclose(values, expect[name], rtol=case["rtol"], atol=case["atol"], err_msg=name)

    chains, length, size = draws.shape
    kept = (length - 1) / length
    eigenvalue = (expect["gelman_multivariate"] ** 2 - kept) / (1 + 1 / size)  # undoes coda's factor
    assert_allclose(factors.multivariate, np.sqrt(kept + (1 + 1 / chains) * eigenvalue), rtol=case["rtol"])


@pytest.mark.parametrize("case", cases("diagnostics"))
def test_a_posteriors_own_diagnostics_match_r(case):
    measured = mixing.measure(np.moveaxis(load(case), 2, 0))
    for name in PER_PARAMETER:
        assert_allclose(getattr(measured, name), case["expect"][name], rtol=case["rtol"], err_msg=name)


@pytest.mark.parametrize("shape", [(2, 12), (3, 13), (2, 15), (4, 333), (2, 20_000)])
def test_a_posteriors_own_diagnostics_match_arviz(shape):
    draws = np.array(
        [autoregression(seed, shape, memory) for seed, memory in enumerate([-0.9, 0, 0.6, 0.999])]
    )
    draws = np.concatenate([draws, draws.round(), draws + np.arange(shape[0])[:, None]])
    wanted = [
        array_stats.rhat(draws, method="rank"),
        array_stats.ess(draws, method="bulk"),
        array_stats.ess(draws, method="tail", prob=mixing.TAILS),
        array_stats.mcse(draws, method="mean"),
    ]
    assert_allclose(mixing.measure(draws), wanted, rtol=1e-9)


@pytest.mark.parametrize(("unit", "origin"), [(1e-200, 0), (1e-20, 0), (1e200, 0), (1, 1e7)])
def test_units_do_not_matter(unit, origin):
    draws = np.stack([autoregression(2), autoregression(3)], axis=2)
    moved = draws * [unit, 1] + [origin, 0]
    for name in ["rhat", "ess_bulk", "ess_tail", "geweke", "autocorr"]:
        function = getattr(diagnostics, name)
        assert_allclose(function(moved), function(draws), rtol=1e-5, atol=1e-7, err_msg=name)
    assert_allclose(diagnostics.mcse_mean(moved), diagnostics.mcse_mean(draws) * [unit, 1], rtol=1e-6)
    assert_allclose(np.hstack(diagnostics.gelman_rubin(moved)), np.hstack(diagnostics.gelman_rubin(draws)))


def test_a_stuck_chain_is_flagged_even_at_the_mean():
    draws = autoregression(4)
    draws[2] = draws.mean()
    assert diagnostics.rhat(draws) > 1.1
    assert diagnostics.gelman_rubin(draws) == (np.inf, np.inf, np.inf)
    assert np.isnan(diagnostics.geweke(draws)).tolist() == [False, False, True, False]
    assert diagnostics.autocorr(draws)[-1] > 0.2
    assert "Chain 2 is stuck" in mixing.problems(draws[None], ["a"], mixing.measure(draws[None]))[0]


def test_a_single_chain_is_split():
    steady = autoregression(5, (1, 2000))[0]
    drifting = steady + np.linspace(0, 4, 2000)
    assert diagnostics.rhat(steady) < 1.01 < 1.2 < diagnostics.rhat(drifting)
    assert diagnostics.gelman_rubin(drifting) == diagnostics.gelman_rubin(drifting.reshape(2, -1))
    halves = stats.norm.ppf((stats.rankdata(drifting) - 3 / 8) / 2000.25).reshape(2, -1)
    bulk = np.sqrt(0.999 + halves.mean(axis=1).var(ddof=1) / halves.var(axis=1, ddof=1).mean())
    assert_allclose(diagnostics.rhat(drifting), bulk)


@pytest.mark.parametrize("name", [*PER_PARAMETER, "gelman_rubin", "geweke"])
def test_short_chains_are_explained(name):
    with pytest.raises(ValueError, match=f"{name} needs at least .* 4 chains of 3"):
        getattr(diagnostics, name)(autoregression(6, (4, 3)))


@pytest.mark.parametrize("bad", [1.0, np.nan, np.inf])
@pytest.mark.parametrize("name", PER_PARAMETER)
def test_an_unusable_parameter_spoils_only_itself(name, bad):
    good, function = autoregression(7), getattr(diagnostics, name)
    assert_allclose(function(np.stack([np.full_like(good, bad), good], axis=2)), [np.nan, function(good)])


def test_multivariate_factor_passes_over_a_constraint():
    a, b = autoregression(8), autoregression(9)
    free, tied = (diagnostics.gelman_rubin(np.stack(parts, axis=2)) for parts in ([a, b], [a, b, 1 - a - b]))
    assert_allclose(tied.multivariate, free.multivariate)


def test_identical_chains_give_a_finite_factor():
    factors = diagnostics.gelman_rubin(np.repeat(autoregression(10, (1, 100)), 2, axis=0))
    assert_allclose(factors, np.sqrt(0.99))


def test_hpd_rounds_its_span_as_coda_does():
    assert_allclose(diagnostics.hpd(np.arange(10.0) ** 2, 0.68), [0, 49])


def test_named_draws_give_labelled_answers():
    named = {"a": autoregression(11), "b": autoregression(12)}
    expected = pd.Series({name: diagnostics.rhat(draws) for name, draws in named.items()})
    pd.testing.assert_series_equal(diagnostics.rhat(named), expected)
    assert_allclose(diagnostics.hpd(named).loc["b", ["lower", "upper"]], diagnostics.hpd(named["b"]))
    assert_allclose(diagnostics.geweke(named)["a"], diagnostics.geweke(named["a"]))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: diagnostics.rhat(np.zeros((2, 9, 2, 2))), ValueError, "chains x draws"),
        (lambda: diagnostics.rhat([]), ValueError, "chains x draws"),
        (lambda: diagnostics.rhat("abc"), TypeError, "draws"),
        (lambda: diagnostics.rhat({"a": np.ones(9), "b": np.ones(8)}), ValueError, "one shape"),
        (lambda: diagnostics.hpd(np.arange(9), 95), ValueError, "prob"),
        (lambda: diagnostics.autocorr(np.arange(9), 9), ValueError, "max_lag"),
        (lambda: diagnostics.geweke(np.arange(99), 0.6, 0.6), ValueError, "first and last"),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text):
        call()
