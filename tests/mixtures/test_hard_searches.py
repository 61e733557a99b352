"""Designs whose best maximum few random starts reach, and what the search spends on easy ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import estimix as ex
from benchmarks.mixture_data import simulate
from benchmarks.search_data import many_lines, rare_dummy, two_lines, uneven_factor, wide
from estimix.mixtures.search.objective import Surface
from estimix.mixtures.search.subsample import Thinner

ATHLETES = "RCC + WCC + Hc + Hg + Fe + SSF + Bfat + LBM"


def assert_reaches_the_truths_maximum(data, truth, **options):
    fit = ex.mixture(*data, **options)
    assert fit.converged and "doubt" not in fit.message
    assert fit.objective > ex.mixture(*data, start=truth, **options).objective - 0.01


@pytest.mark.parametrize(("n", "ones"), [(1_000, 12), (30_000, 40), (150_000, 12)])
@pytest.mark.parametrize("seed", range(4))
def test_a_rare_dummy_is_not_lost(seed, n, ones):
    assert_reaches_the_truths_maximum(*rare_dummy(seed, n, ones), family="normal")


@pytest.mark.parametrize("seed", range(3))
def test_every_level_of_an_uneven_factor_is_the_right_way_round(seed):
    assert_reaches_the_truths_maximum(*uneven_factor(seed), family="normal")


def test_the_posterior_keeps_a_rare_dummy():
    data, _ = rare_dummy(1, n=12_000, ones=20)
    posterior = ex.gibbs(*data, k=2, chains=1, draws=40, warmup=40, check=False, seed=0, progress=False)
    assert_allclose(posterior.params[["location[0]:x2", "location[1]:x2"]], [20, -20], atol=1.5)


def test_a_subsample_holds_a_rare_level_at_its_true_weight():
    (y, X), truth = rare_dummy(0, ones=10)
    sample = ex.mixture(y, X, start=truth, family="normal").model.sample
    (taken,) = Thinner(sample, np.random.default_rng(0)).subsamples([1_000], k=2)
    is_rare = (sample.coordinates.bases["location"].inverse.T @ taken.matrix("location"))[
        2
    ] * sample.coordinates.unit > 0.5
    assert is_rare.sum() == 10
    assert_allclose(taken.weights[: taken.rows][is_rare].sum() / taken.total, 10 / len(y), rtol=0.01)


@pytest.mark.parametrize("k", [10, 20])
def test_many_lines_are_all_found(k):
    assert_reaches_the_truths_maximum(*many_lines(0, k), k=k, family="normal")


def test_many_columns_converge_to_newtons_precision():
    data, truth = wide(0, 40, n=3_000)
    assert_reaches_the_truths_maximum(data, truth, family="t")
    fit = ex.mixture(*data, start=truth, family="normal")
    surface = Surface(fit.model.sample, fit.model.layout, penalised=True)
    _, gradient, information = surface.objective.derivatives(fit.solution.theta.ravel())
    assert gradient @ np.linalg.solve(information, gradient) < 1e-14


def test_threads_change_nothing_in_a_long_search():
    data, _ = many_lines(1, 4, n=1_500)
    one, three = (ex.mixture(*data, k=4, family="t", threads=threads) for threads in (1, 3))
    assert one.n_starts == three.n_starts > 10
    assert_array_equal(one.params, three.params)


def test_effort_follows_the_difficulty():
    y, X, H = simulate(700, 2)
    assert ex.mixture(y, X, scale=H).n_starts == 10
    assert ex.mixture(*two_lines(0, 200)[0], k=3, family="normal").n_starts > 100


def test_the_seed_draws_all_of_a_fixed_number_of_starts_and_few_of_the_default():
    y, X, H = simulate(100, 2, seed=1)

    def fits(**options):
        return [ex.mixture(y, X, scale=H, seed=seed, **options) for seed in (1, 2)]

    first, second = fits()
    assert first.n_starts == second.n_starts > 200 and first.objective == pytest.approx(second.objective)
    first, second = fits(n_starts=233)
    assert first.n_starts == second.n_starts == 233 and first.starts_reached != second.starts_reached


def test_a_maximum_that_one_start_reached_is_said_to_be_in_doubt():
    men = ex.datasets.ais().query("sex == 'male'")
    fit = ex.mixture(f"BMI ~ {ATHLETES}", men, scale=f"~ {ATHLETES}", k=3, family="normal", n_starts=10)
    assert fit.starts_reached == 1 and "in doubt" in fit.message and "in doubt" in str(fit.summary())


def test_repeated_rows_on_a_line_do_not_become_a_component():
    """Two rows fix a line, and six copies of each would outweigh the penalty."""
    (y, X), _ = two_lines(0, 100)
    copies = np.r_[np.arange(100), np.repeat([0, 1], 5)]
    noise = np.where(copies < 2, 0, np.random.default_rng(0).normal(0, 3, 110))
    fit = ex.mixture(y[copies] + noise, X[copies], scale=X[copies], family="normal")
    assert fit.converged and np.asarray(fit.sigma)[:2].min() > 0.1
