"""The simulation study in examples/simulation_study.py: its goals, and a fit's time beside pure NumPy EM."""

import time

import numpy as np

from benchmarks.harness import Comparison, Figure, format_seconds, timed
from benchmarks.peers import numpy_em
from estimix.parallel.threads import one_core
from examples.simulation_study import CELLS, estimate, goals, run_cell, simulate

REPLICATIONS = 1_000
MOST_SECONDS = 90
COMPARED = 2  # data sets from each cell


def compared_fits():
    cases = [
        (cell, simulate(cell, np.random.default_rng([number, copy])))
        for number, cell in enumerate(CELLS)
        for copy in range(COMPARED)
    ]
    peer = timed(lambda: [numpy_em.fit(*data, 2, cell.df).loglik for cell, data in cases])
    for penalty, label, tolerance, note in [
        (True, "default", 2, "the peer has no penalty, so log-likelihoods agree to 2"),
        (False, "plain ML", 0.01, "log-likelihoods agree to 0.01"),
    ]:
        with one_core():
            ours = timed(
                lambda penalty=penalty: [estimate(cell, penalty, data).loglik for cell, data in cases]
            )
        work = f"{len(cases)} {label} fits, {COMPARED} from each cell, one core"
        yield Comparison(work, ours, {"NumPy EM, 10 starts": peer}, rtol=0, atol=tolerance, note=note)


def whole_study():
    began = time.perf_counter()
    studies = {cell: run_cell(cell, REPLICATIONS, threads=2, progress=False) for cell in CELLS}
    seconds = time.perf_counter() - began
    work = f"{len(CELLS) * REPLICATIONS:,} default fits, two cores"
    yield Figure(work, format_seconds(seconds), f"under {MOST_SECONDS} s", seconds < MOST_SECONDS)
    for goal, measured, met in goals(studies):
        yield Figure(goal, measured, met=met)


def run():
    yield from compared_fits()
    yield from whole_study()
