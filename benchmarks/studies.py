"""The runner: what it costs over a bare loop, and what a second core gains."""

import numpy as np

import estimix as ex
from benchmarks.harness import Comparison, timed
from estimix.parallel.runner import Streams

REPLICATIONS = 2_000
SLOPE = "location[0]:x"


def simulate(rng):
    x = rng.normal(size=400)
    return {"x": x, "y": 1 + 2 * x + rng.standard_t(4, 400)}


def estimate(data):
    return ex.mle("y ~ x", data, family="t", threads=1)


def study(threads):
    options = {"replications": REPLICATIONS, "seed": 0, "threads": threads, "progress": False}
    return ex.study(simulate, estimate, {SLOPE: 2}, **options).estimates[SLOPE].to_numpy()


def bare_loop():
    streams = Streams(0)
    return np.array([estimate(simulate(streams(number))).params[SLOPE] for number in range(REPLICATIONS)])


def run():
    work = f"study of {REPLICATIONS:,} t regressions, n = 400"
    one = timed(lambda: study(1))
    yield Comparison(f"{work}, one core", one, {"a bare loop": timed(bare_loop)}, rtol=0)
    yield Comparison(f"{work}, two cores", timed(lambda: study(2)), {"one core": one}, rtol=0)
