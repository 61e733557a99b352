"""Fits from several threads at once, and in a forked process, give the serial answers."""

import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_equal
from threadpoolctl import threadpool_info, threadpool_limits

import estimix as ex
from estimix.caching import cached_property
from tests.robustness.estimators import FUNCTIONS, REGRESSIONS, line

pytestmark = pytest.mark.filterwarnings("ignore::estimix.ConvergenceWarning")  # the chains are short
DATA = pd.DataFrame(line(300))


def regression(name):
    fit = REGRESSIONS[name]("y ~ scale(x) + C(z > 9)", DATA, threads=2)
    return np.concatenate([fit.params, fit.se, fit.predict(DATA[:5], interval="prediction")["upper"]])


def study():
    def estimate(noise):
        return ex.ols("y ~ x", DATA.assign(y=noise))

    truth = {"Intercept": 0, "x": 0}
    found = ex.study(
        lambda rng: rng.normal(size=len(DATA)), estimate, truth, replications=6, seed=0, threads=1
    )
    return found.summary().to_frame().to_numpy()


JOBS = {
    **{name: partial(regression, name) for name in REGRESSIONS},
    **{name: lambda fit=fit: fit(line()).params.to_numpy() for name, fit in FUNCTIONS.items()},
    "study": study,
    "skewtnorm": lambda: ex.skewtnorm.ppf(np.linspace(0, 1, 500), 4, 2),
    "diagnostics": lambda: ex.diagnostics.ess_bulk(DATA["y"].to_numpy().reshape(3, -1)),
}


def run(name):
    return JOBS[name]()


@pytest.fixture(scope="module")
def serial():
    return list(map(run, JOBS))


def blas_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_threads_give_the_serial_answers(serial):
    interval, before = sys.getswitchinterval(), blas_counts()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as pool:
            found = list(pool.map(run, [name for name in JOBS for _ in range(3)]))
    finally:
        sys.setswitchinterval(interval)
    assert_equal(found, [answer for answer in serial for _ in range(3)])
    assert blas_counts() == before


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_gives_the_serial_answers(serial):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_equal(pool.map_async(run, JOBS).get(timeout=300), serial)


def test_one_threads_cached_value_does_not_hold_up_anothers():
    class Meeting:
        both = threading.Barrier(2, timeout=60)
        place = cached_property(lambda self: self.both.wait())

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(lambda each: each.place, [Meeting(), Meeting()])) == {0, 1}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_thread_holds_blas_inside_the_users_function(name):
    seen = set()

    class Watched(dict):
        def __getitem__(self, key):
            if not seen:
                seen.update(blas_counts())
            return super().__getitem__(key)

    with threadpool_limits(2):
        FUNCTIONS[name](Watched(line()), threads=1)
    assert seen == {1} or not blas_counts()  # Apple's Accelerate has no setting
