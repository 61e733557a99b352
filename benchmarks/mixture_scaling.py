"""How a mixture fit scales with threads and with rows. Part of the mixture suite; needs Linux."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import estimix as ex
from benchmarks.harness import Comparison, Figure, format_seconds, timed
from benchmarks.mixture_data import COMPONENTS, DF, simulate

CHUNK = 100_000
MANY_ROWS = 10_000_000


def rows():
    yield from map(two_threads, (2_000_000, MANY_ROWS))
    # A new process, so that its peak memory is this fit's.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield from pool.submit(many_rows).result()


def fit(y, X, H, threads=1):
    return ex.mixture(y, X, scale=H, k=2, df=DF, threads=threads)


def two_threads(n):
    data = simulate(n, 2)
    one, two = (timed(partial(fit, *data, threads), lambda fit: fit.params, budget=2) for threads in (1, 2))
    work = f"mixture on two threads, n = {n:,}"
    return Comparison(
        work, two, {"one thread": one}, goal=1.7, rtol=0, note="the estimates must be identical"
    )


def many_rows():
    data = simulate_in_chunks(MANY_ROWS)
    size = sum(array.nbytes for array in data)
    fit(*(array[:1000] for array in data))  # imports
    before = memory_status("VmRSS")
    whole = timed(partial(fit, *data), fault, budget=5)
    extra = memory_status("VmHWM") - before
    quarter = timed(partial(fit, *(array[: MANY_ROWS // 4] for array in data)), fault, budget=2)
    growth = whole.seconds / quarter.seconds
    return [
        Figure(
            f"mixture, extra memory, n = {MANY_ROWS:,}",
            f"{extra / size:.2f}x the input",
            goal="under 2x",
            met=extra < 2 * size,
            note=f"{extra / 1e6:,.0f} MB beyond {size / 1e6:,.0f} MB",
            failure=whole.answer,
        ),
        Figure(
            f"mixture, time for {MANY_ROWS:,} rows over that for a quarter of them",
            f"{growth:.1f}x",
            goal="under 5x",
            met=growth < 5,
            note=f"{format_seconds(whole.seconds)} and {format_seconds(quarter.seconds)}; 4x is linear",
            failure=quarter.answer,
        ),
    ]


def fault(fit):
    """What is wrong with a fit to millions of rows, which should be very near the truth."""
    is_right = fit.converged and np.allclose(fit.location, COMPONENTS[:2, [0, 1, 1]], atol=0.02)
    return "" if is_right else "MISSES the true coefficients"


def simulate_in_chunks(n):
    """As `simulate`, without large temporary arrays, which would set the peak."""
    data = np.empty(n), np.empty((n, 3)), np.empty((n, 3))
    for start in range(0, n, CHUNK):
        for array, chunk in zip(data, simulate(CHUNK, 2, seed=start), strict=True):
            array[start : start + CHUNK] = chunk
    return data


def memory_status(field):
    """Bytes of this process's memory, compiled code's allocations included."""
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])
