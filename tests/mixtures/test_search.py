"""The search finds the best maximum, discards collapses, and the penalty keeps to real structure."""

import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose

import estimix as ex
from benchmarks.search_data import wide
from estimix.families.registry import ERROR_FAMILIES
from estimix.mixtures.search.objective import Surface
from estimix.mixtures.search.starts import Seeder
from estimix.mixtures.search.subsample import Thinner
from tests.mixtures.twin import simulate
from tests.reference import cases, frame

ATHLETES = "RCC + WCC + Hc + Hg + Fe + SSF + Bfat + LBM"


def reference_fits(case, seeds, **options):
    call, data = dict(case["call"]), frame(case["data"])
    formula = call.pop("formula")
    return [ex.mixture(formula, data, family="normal", seed=seed, **call, **options) for seed in seeds]


@pytest.mark.usefixtures("level")
@pytest.mark.parametrize("case", cases("mixture"))
def test_reference_estimates(case):
    (fit,), want = reference_fits(case, [0], penalty=False), case["expect"]
    order = np.argsort(fit.location[:, 0])
    got = {
        "loglik": fit.loglik,
        "weights": fit.proportions[order],
        "coefficients": fit.location[order],
        "sigmas": np.exp(fit.scale[order, 0] / 2),
        "gate": fit.gate[order] - fit.gate[order[0]],
        "nobs": fit.nobs,
    }
    for name in got.keys() & want.keys():
        assert_allclose(got[name], want[name], rtol=case["rtol"], atol=case["atol"], err_msg=name)
    assert fit.converged and (np.diff(fit.proportions) <= 0).all()
    assert 1 <= fit.starts_reached <= fit.n_starts - fit.starts_collapsed


@pytest.mark.parametrize("penalty", [False, True])
@pytest.mark.parametrize("case", cases("mixture"))
def test_best_mode_on_nine_seeds_in_ten(case, penalty, monkeypatch):
    gaps = []
    for seed in range(20):
        monkeypatch.setattr("estimix.mixtures.search.search.FIXED_SEED", seed)  # else seeds share starts
        (fit,) = reference_fits(case, [seed], penalty=penalty)
        gaps.append(case["expect"]["loglik"] - fit.loglik)
    assert np.mean(np.abs(gaps) < (1 if penalty else 1e-6)) >= 0.9


@pytest.mark.parametrize("family", [family.name for family in ERROR_FAMILIES])
@pytest.mark.parametrize("penalty", [False, True])
def test_the_objective_never_falls(family, penalty):
    y, X, H, _ = simulate(400)
    start = {"location[0]:x0": 1, "location[0]:x1": 0, "location[1]:x0": 3, "location[1]:x1": 0}
    for options in ({}, {"start": start}):
        fit = ex.mixture(y, X, scale=H, family=family, penalty=penalty, **options)
        rounding = 1e-13 * abs(fit.objective)  # the gradient decides steps that gain less than this
        assert fit.converged and len(fit.history) > 2 and (np.diff(fit.history) >= -rounding).all()
        assert_allclose(fit.history[-1], fit.objective, rtol=1e-12)
        assert (fit.penalty > 0) == penalty
    assert fit.solution.em_steps > 1


@pytest.mark.parametrize("p", [2, 30])
def test_history_is_the_objective_at_each_point_of_the_climb(p):
    """A climb cut off after each number of steps shows where it stood. Wide models take other steps."""
    model = ex.mixture(*wide(0, p, n=600)[0], n_starts=1).model
    surface, rng = Surface(model.sample, model.layout, penalised=True), np.random.default_rng(0)
    start = Seeder(Thinner(model.sample, rng), model.layout, rng).starts(3)[2]
    whole = surface.climb(start, steps=25)
    stops = [start, *(surface.climb(start, steps=steps).theta for steps in range(1, 26))]
    heights = np.array([surface.value(theta) for theta in stops])
    assert len(whole.history) > 8 and np.diff(heights).min() > -1e-9
    assert_allclose(whole.history, heights[np.diff(heights, prepend=-np.inf) != 0][: len(whole.history)])


@pytest.mark.parametrize(("n", "k"), [(1_500, 2), (4_000, 3), (120_000, 2)])
def test_the_truth_is_recovered(n, k):
    y, X, H, _ = simulate(n, k)
    fit = ex.mixture(y, X, scale=H, k=k)
    order, sign = np.argsort(fit.location[:, 0]), (-1.0) ** np.arange(k)
    truths = {
        "location": np.column_stack([6 * np.arange(k), 2 * sign]),
        "scale": np.column_stack([0 * sign, 0.8 * sign]),
        "skew": -1.5 * sign,
        "df": 4,
    }
    assert fit.converged
    for name, truth in truths.items():
        assert (np.abs(getattr(fit, name)[order] - truth) < 4 * getattr(fit, f"{name}_se")[order]).all(), name


@pytest.mark.parametrize("family", [family.name for family in ERROR_FAMILIES])
@pytest.mark.parametrize("gap", [1e5, 1e9])
def test_distant_clusters_keep_their_own_scale(family, gap):
    y = np.random.default_rng(0).normal(size=400) + gap * (np.arange(400) % 2)
    fit = ex.mixture("y ~ 1", {"y": y}, family=family)
    assert fit.converged
    assert_allclose(np.exp(fit.scale / 2), 1, atol=0.3 if "skew" in family else 0.1)


@pytest.mark.parametrize("ratio", [1e-2, 1e-4, 1e-7])
def test_a_truly_tight_component_is_not_inflated(ratio):
    rng = np.random.default_rng(0)
    tight = ratio * rng.normal(size=150)
    fit = ex.mixture("y ~ 1", {"y": np.r_[tight, 3 + rng.normal(size=250)]}, family="normal")
    assert fit.converged
    assert_allclose(np.exp(fit.scale[1, 0] / 2), tight.std(), rtol=0.02)


def test_strong_heteroscedasticity_is_not_flattened():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2_000)
    y = 1e3 * (np.arange(2_000) % 2) + np.exp(1.5 * x) * rng.normal(size=2_000)
    fit = ex.mixture("y ~ 1", {"x": x, "y": y}, scale="~ x", family="normal")
    assert_allclose(fit.scale[:, 1], 3, atol=0.15)


def test_a_small_remote_cluster_is_found_in_large_data():
    y = np.random.default_rng(0).normal(size=150_000)
    y[::2_000] += 30
    fit = ex.mixture("y ~ 1", {"y": y}, family="normal")
    assert fit.converged
    assert_allclose([fit.location[1, 0], fit.proportions[1] * len(y)], [30, 75], atol=0.5)


@pytest.mark.parametrize("side", [1, -1])
def test_heavy_tails_do_not_swallow_a_cluster_that_the_subsample_misses(side):
    rng = np.random.default_rng(0)
    y = rng.standard_t(8, 60_000)
    y[:12] += 40 * side
    fit = ex.mixture(y, np.ones((len(y), 1)), family="t")
    assert_allclose(fit.location[:, 0], [0, 40 * side], atol=1)
    assert_allclose(np.asarray(fit.membership)[:, 1].sum(), 12, atol=0.1)


def test_a_point_mass_is_pointed_out():
    rng = np.random.default_rng(1)
    x = rng.normal(size=300)
    y = np.where(np.arange(300) < 90, 0, 2 + x + rng.normal(size=300))
    with pytest.warns(ex.ConvergenceWarning, match='zero="~ 1"'):
        fit = ex.mixture("y ~ x", {"y": y, "x": x}, family="normal")
    assert not fit.converged and "a pile at 0 (30% of the rows)" in str(fit.summary())


def test_a_collapse_through_small_df_is_called_one():
    table = {"y": np.arange(9.0), "count": [5, 60, 200, 90, 30, 100, 250, 80, 9]}
    with pytest.warns(ex.ConvergenceWarning, match="collapsed"):
        ex.mixture("y ~ 1", table, freq_weights="count", n_starts=10)


@pytest.mark.parametrize("group", [["female", "male"], ["female"], ["male"]])
def test_athletes_do_not_collapse(group):
    ais = ex.datasets.ais()
    fit = ex.mixture(f"BMI ~ {ATHLETES}", ais[ais.sex.isin(group)], scale=f"~ {ATHLETES}")
    sigma = np.asarray(fit.sigma)
    assert fit.converged and sigma.min() > 0.1 and sigma.max() < 5 and fit.proportions.min() > 0.15
    assert np.abs(fit.skew).max() < 10 and np.isfinite(fit.se.drop("df")).all()


@pytest.mark.parametrize("penalty", [False, True])
def test_no_start_survives_on_two_values(penalty):
    with pytest.warns(ex.ConvergenceWarning, match=r"All \d+ starts collapsed") as caught:
        fit = ex.mixture("y ~ 1", {"y": np.arange(60) % 2}, family="normal", penalty=penalty, n_starts=3)
    assert not fit.converged and len(caught) == 1 and "Not converged" in str(fit.summary())


@pytest.mark.parametrize("penalty", [False, True])
@pytest.mark.parametrize("ties", [4, 8, 15])
def test_tied_rows_do_not_become_a_component(ties, penalty):
    rng = np.random.default_rng(0)
    y = np.r_[rng.normal(size=100), 4 + rng.normal(size=100), np.full(ties, 0.5)]
    fit = ex.mixture("y ~ 1", {"y": y}, family="normal", penalty=penalty)
    assert fit.converged and np.asarray(fit.sigma).min() > 0.7


@pytest.mark.parametrize("seed", range(12))
def test_tiny_samples_do_not_collapse_through_df(seed):
    """With df near zero, every scale can shrink onto the few rows that the lines pass through."""
    y, X, _, _ = simulate(14, df=1, seed=seed)
    fit = ex.mixture(y, X)
    assert fit.converged and np.asarray(fit.sigma).min() > 1e-3


def test_a_lone_outlier_gets_a_component_with_a_finite_scale():
    y = np.r_[np.random.default_rng(0).normal(size=100), 1e4]
    fit = ex.mixture("y ~ 1", {"y": y}, family="normal")
    assert fit.converged and "only 1.0 rows" in fit.message and np.asarray(fit.sigma).min() > 0.5
    assert_allclose(fit.location[:, 0], [y[:100].mean(), 1e4])


def test_the_penalty_keeps_a_separating_gate_finite():
    rng = np.random.default_rng(0)
    z = rng.normal(size=200)
    data = {"z": z, "y": 10 * (z > 0) + rng.normal(size=200)}
    fit = ex.mixture("y ~ 1", data, gate="~ z", family="normal")
    assert fit.converged and np.isfinite(fit.se).all() and 5 < abs(fit.gate[1, 1]) < 1e3
    with pytest.warns(ex.ConvergenceWarning, match="gate.*separates"):
        assert not ex.mixture("y ~ 1", data, gate="~ z", family="normal", penalty=False).converged


def test_coinciding_components_are_no_maximum():
    y = np.random.default_rng(0).exponential(size=200)
    start = {"location[0]:Intercept": 1, "location[1]:Intercept": 1}
    with pytest.warns(ex.ConvergenceWarning, match="no strict maximum"):
        assert not ex.mixture("y ~ 1", {"y": y}, family="normal", start=start).converged


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
@pytest.mark.parametrize("threads", [1, 2])
def test_an_interrupt_ends_the_fit(threads):
    y, X, H, _ = simulate(5_000, 3)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    try:
        with pytest.raises(KeyboardInterrupt):
            ex.mixture(y, X, scale=H, k=12, n_starts=100_000, threads=threads)
    finally:
        signal.signal(signal.SIGALRM, previous)
