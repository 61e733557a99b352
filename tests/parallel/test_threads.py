import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import estimix as ex
from estimix.parallel.threads import blas_threads, one_core, resolve_threads, thread_map


def blas_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_items_run_at_once_and_keep_their_order():
    both = threading.Barrier(2, timeout=20)
    assert thread_map(lambda item: (both.wait(), -item)[1], range(6), 2) == [0, -1, -2, -3, -4, -5]
    assert thread_map(lambda item: threading.current_thread(), "ab", 1) == [threading.current_thread()] * 2


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_stops_the_other_items(error):
    stopped, started, both = threading.Event(), [], threading.Barrier(2)

    def work(item):
        started.append(item)
        both.wait(20)
        if item == 99:  # where the second thread starts
            raise error
        stopped.wait(20)

    with pytest.raises(error):
        thread_map(work, range(100), 2, stopped.set)
    assert stopped.is_set() and sorted(started) == [0, 99]


def test_overlapping_blas_limits_take_the_lowest_and_are_undone():
    with threadpool_limits(3, "blas"):
        first, second = blas_threads(1), blas_threads(2)
        first.__enter__(), second.__enter__()
        assert blas_counts() == {1}
        first.__exit__(None, None, None)
        assert blas_counts() == {2}
        second.__exit__(None, None, None)
        with blas_threads(8):
            assert blas_counts() == {3}


def test_a_limit_is_undone_whichever_thread_ends_last():
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        with ThreadPoolExecutor(1) as passing:  # once this thread is gone, no thread controls OpenBLAS
            limiter = passing.submit(threadpool_limits, 3, "blas").result()
        first, second = blas_threads(1), blas_threads(1)
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        other.submit(second.__exit__, None, None, None).result()
        after = blas_counts()
    with limiter:
        assert after == {3}


def test_a_limit_that_another_thread_could_not_undo_is_undone_later():
    with threadpool_limits(3, "blas"), ThreadPoolExecutor(1) as other:  # this thread keeps control
        limit = blas_threads(1)
        limit.__enter__()
        other.submit(limit.__exit__, None, None, None).result()
        with blas_threads(2):
            pass
        assert blas_counts() == {3}


def test_a_profile_keeps_to_the_threads_of_its_fit():
    seen = set()

    def loglik(params):
        seen.update(blas_counts())
        return -(params[0] ** 2) - (params[1] - params[0]) ** 2

    with threadpool_limits(2, "blas"):
        ex.mle(loglik, start=[1, 1], threads=1).profile("p0")
    assert seen == {1}


def test_thread_counts():
    with one_core():
        assert (resolve_threads(None), resolve_threads(3)) == (1, 3)
        assert thread_map(resolve_threads, [None, None], 2) == [1, 1]
    for bad, error in ((0, ValueError), (10**6, ValueError), (1.5, TypeError)):
        with pytest.raises(error, match="threads"):
            resolve_threads(bad)
