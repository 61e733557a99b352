"""Seeds, schedules, starts, threads, limits and interruption, through ``ex.gibbs``."""

import _thread
import multiprocessing
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import estimix as ex
from estimix.parallel import progress
from tests.reference import frame

CARS = frame("mtcars.csv")


def run(seed=0, **options):
    return ex.gibbs("mpg ~ hp", CARS, seed=seed, check=False, **options)


def long_draws(threads):
    return run(draws=12_000, threads=threads).to_frame().to_numpy()


def test_draws_do_not_depend_on_threads():
    expected = long_draws(1)
    with ThreadPoolExecutor(3) as pool:
        for got in pool.map(long_draws, [1, 2, 3]):
            assert_array_equal(got, expected)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_works_after_fork():
    expected = long_draws(2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(long_draws, [2]).get(timeout=60), expected)


def test_seeds():
    sequence, rng = np.random.SeedSequence(5), np.random.default_rng(5)
    first = run(5).draws["hp"]
    for seed in (sequence, sequence, rng):
        assert_array_equal(run(seed).draws["hp"], first)
    assert not np.isin(run(rng).draws["hp"], first).any()
    assert len(np.unique(first)) == first.size
    assert_array_equal(run(5, chains=2).draws["hp"], first[:2])


def test_warmup_and_thinning_pick_from_one_sequence():
    whole = run(warmup=0, draws=30_000).draws["hp"]
    picked = run(warmup=2_500, draws=3, thin=9_001)
    assert_allclose(picked.draws["hp"], whole[:, [11_500, 20_501, 29_502]], rtol=1e-12)
    assert_allclose(picked.warmup_draws["hp"][:, 1:], whole[:, 2:2_500:3], rtol=1e-12)


@pytest.mark.parametrize(
    "start",
    [
        [(0, 1, 2), (3, 4, 5)],
        [([0, 1], 2), ([3, 4], 5)],
        np.arange(6).reshape(2, 3),
        [{"sigma2": 2, "Intercept": 0, "hp": 1}, {"Intercept": 3, "hp": 4, "sigma2": 5}],
        {"hp": [1, 4], "Intercept": [0, 3], "sigma2": [2, 5]},
        pd.DataFrame({"hp": [1, 4], "Intercept": [0, 3], "sigma2": [2, 5]}),
    ],
)
def test_a_start_for_each_chain(start):
    assert [draws[:, 0].tolist() for draws in run(start=start).warmup_draws.values()] == [
        [0, 3],
        [1, 4],
        [2, 5],
    ]


def test_a_start_is_used():
    far = run(start={"Intercept": 1e4}, warmup=0, chains=50).draws["hp"]
    assert far[:, 0].std() > 5 * far[:, -1].std()
    assert run(start=run().params).warmup_draws["hp"][0, 0] == run().params["hp"]


def test_default_starts_are_dispersed():
    posterior = run(chains=100)
    for name, draws in posterior.warmup_draws.items():
        assert draws[:, 0].std() > 2 * posterior.se[name]


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"draws": 10**12}, ValueError, "memory.*draws"),
        ({"draws": 10**40}, ValueError, "memory"),
        ({"draws": 0}, ValueError, "draws"),
        ({"draws": 1.5}, TypeError, "draws"),
        ({"chains": 10**6}, ValueError, "chains"),
        ({"warmup": -1}, ValueError, "warmup"),
        ({"thin": 10**11}, ValueError, "limit"),
        ({"threads": 0}, ValueError, "threads"),
        ({"start": [(0, 0, 1), (0, 0, 2)], "chains": 3}, ValueError, "2 starts"),
        ({"start": [0, 0, 1, 1]}, ValueError, "start has 4 values"),
        ({"start": {"sigma2": -1}}, ValueError, "sigma2"),
        ({"start": {"hq": 1}}, ValueError, "'hq'"),
    ],
)
def test_bad_options(options, error, text):
    with pytest.raises(error, match=text):
        run(**options)


def test_bad_columns():
    with pytest.raises(ValueError, match="'sigma2'"):
        ex.gibbs("mpg ~ sigma2", CARS.assign(sigma2=CARS.hp))
    with pytest.raises(ValueError, match="limit of 2,000"):
        ex.gibbs([1, 2, 3], np.ones((3, 2001)))


def test_only_kept_draws_take_memory():
    run()
    tracemalloc.start()
    run(chains=1, warmup=10**6, draws=10**5, thin=10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * 8 * 10**5 + 10**6


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_an_endless_run(threads):
    run()
    threads_before = threading.active_count()
    timer = threading.Timer(0.1, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        run(warmup=10**11, threads=threads)
    timer.join()
    assert threading.active_count() == threads_before


def test_progress_shows_only_on_long_runs(monkeypatch, capsys):
    run()
    monkeypatch.setattr(progress, "QUIET_SECONDS", -1)
    run(progress=False)
    assert capsys.readouterr().err == ""
    run()
    assert "Sampling" in capsys.readouterr().err
