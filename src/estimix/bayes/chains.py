"""Runs any sampler's chains: streams, warm-up, thinning, threads, progress and interruption."""

import math
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.inputs.arguments import check_count, check_flag
from estimix.inputs.parameters import is_named
from estimix.memory import allocate
from estimix.parallel.progress import Progress
from estimix.parallel.runner import Streams
from estimix.parallel.threads import blas_threads, thread_map
from estimix.results.fit import Fit

DEFAULT_CHAINS = 4
MAX_CHAINS = 1_000
MAX_ITERATIONS = 10**12
KEPT_WARMUP = 1_000  # a longer warm-up is thinned, since it is kept only to be plotted
DIAGNOSTIC_COPIES = 13  # of one parameter's draws, held while its diagnostics are worked out


class Chain(Protocol):
    """One chain. One thread at a time advances it, and it adapts only during the schedule's warm-up."""

    start: Floats  # the parameters before the first iteration

    @property
    def block(self) -> int:
        """Iterations that take a small part of a second. Ctrl-C is seen between blocks."""

    def advance(self, iterations: int, keep: slice, out: Floats) -> None:
        """Run ``iterations``, and write those picked by ``keep`` to ``out``, which is parameters x draws.

        A call never spans the end of the warm-up.
        """


AnyChain = TypeVar("AnyChain", bound=Chain)


class Schedule(NamedTuple):
    """How much to sample. Each chain runs ``warmup + draws * thin`` iterations."""

    chains: int
    draws: int
    warmup: int
    thin: int

    @property
    def iterations(self) -> int:
        return self.warmup + self.draws * self.thin

    @property
    def warmup_thin(self) -> int:
        return max(1, math.ceil(self.warmup / KEPT_WARMUP))

    def warmup_iterations(self) -> Ints:
        """The iteration that each kept warm-up draw comes from. The start is iteration 0."""
        return np.arange(0, self.warmup + 1, self.warmup_thin)

    def draw_iterations(self) -> Ints:
        """The iteration that each draw comes from."""
        return self.warmup + self.thin * np.arange(1, self.draws + 1)


class Samples(NamedTuple):
    """Draws and warm-up draws, each as parameters x chains x draws."""

    schedule: Schedule
    draws: Floats
    warmup: Floats


class Tuning(NamedTuple):
    """Chains that tune together wait for ``adapt(chains)`` after each of these warm-up iterations.

    ``stop`` is set on an error or Ctrl-C, for chains whose single iterations are long.
    """

    pauses: Sequence[int]
    adapt: Callable[[list[Any]], None]
    stop: threading.Event


def plan(chains: int | None, draws: int, warmup: int, thin: int, n_starts: int = 0) -> Schedule:
    """The checked schedule. Several starts set the number of chains, and one or none serves any number."""
    if chains is None:
        chains = n_starts if n_starts > 1 else DEFAULT_CHAINS
    schedule = Schedule(
        check_count("chains", chains, maximum=MAX_CHAINS),
        check_count("draws", draws),
        check_count("warmup", warmup, minimum=0, maximum=MAX_ITERATIONS),
        check_count("thin", thin, maximum=MAX_ITERATIONS),
    )
    if n_starts > 1 and n_starts != schedule.chains:
        raise ValueError(f"start holds {n_starts} starts, but chains is {chains}. Give one, or one a chain.")
    return schedule


def list_starts(start: Any) -> list[Any]:
    """The points in ``start``, which is a point, a fit, or several: a list, rows or a dict of sequences."""
    if start is None:
        return []
    if isinstance(start, Fit):
        return [_values_of(start)]
    if is_named(start):
        lengths = {len(value) for _, value in start.items() if np.ndim(value)}
        if not lengths:
            return [start]
        if len(lengths) > 1 or lengths == {0}:
            raise ValueError("start must give each parameter one value, or one for each chain.")
        return pd.DataFrame(dict(start.items())).to_dict("records")
    if isinstance(start, list | tuple) or np.ndim(start) > 1:
        points = list(np.asarray(start) if isinstance(start, pd.DataFrame) else start)
        points = [_values_of(point) if isinstance(point, Fit) else point for point in points]
        if points and all(np.iterable(point) for point in points):
            return points
    return [start]


def _values_of(fit: Any) -> Any:
    """With the coefficients of any smooths."""
    return fit._by_entry() if hasattr(fit, "_by_entry") else fit.params


def run_chains(
    make_chain: Callable[[int, np.random.Generator], AnyChain],
    samples: Samples,
    streams: Streams,
    *,
    threads: int,
    progress: bool,
    tuning: Tuning | None = None,
) -> list[AnyChain]:
    """Fill ``samples`` from each ``make_chain(index, rng)``. The draws do not depend on ``threads``."""
    schedule = samples.schedule
    pauses, adapt, stopped = tuning or Tuning((), lambda chains: None, threading.Event())
    counting = threading.Lock()
    bar = Progress(schedule.chains * schedule.iterations, "Sampling", show=check_flag("progress", progress))
    chains: dict[int, AnyChain] = {}

    def fill(chain: Chain, done: int, end: int, thin: int, out: Floats) -> None:
        while done < end and not stopped.is_set():
            count = min(chain.block, end - done)
            keep = slice((-done - 1) % thin, None, thin)
            chain.advance(count, keep, out[:, done // thin : (done + count) // thin])
            done += count
            with counting:
                bar.advance(count)

    def run(done: int, pause: int | None, index: int) -> None:
        if index not in chains:
            chains[index] = make_chain(index, streams(index))
            samples.warmup[:, index, 0] = chains[index].start
        fill(
            chains[index], done, pause or schedule.warmup, schedule.warmup_thin, samples.warmup[:, index, 1:]
        )
        if pause is None:
            fill(chains[index], 0, schedule.draws * schedule.thin, schedule.thin, samples.draws[:, index])

    indices = range(schedule.chains)
    # One BLAS thread also keeps a matrix product's rounding the same on any thread count.
    with bar, blas_threads(1):
        for done, pause in zip([0, *pauses], [*pauses, None], strict=True):
            thread_map(partial(run, done, pause), indices, threads, stop=stopped.set)
            if pause is not None:
                adapt([chains[index] for index in indices])
    return [chains[index] for index in indices]


def reserve(n_parameters: int, schedule: Schedule) -> Samples:
    """Room for the draws, or a ValueError before any work is done."""
    chains, draws = schedule.chains, schedule.draws
    what = f"{chains:,} chains of {draws:,} draws of {n_parameters:,} parameters"
    advice = "Lower draws or chains; thin lengthens a run without using memory."
    warmup_shape = (n_parameters, chains, len(schedule.warmup_iterations()))
    working = math.prod(warmup_shape) + DIAGNOSTIC_COPIES * chains * draws
    kept = allocate((n_parameters, chains, draws), what, advice, working)
    if schedule.iterations > MAX_ITERATIONS:
        raise ValueError(f"warmup + draws * thin is past the limit of {MAX_ITERATIONS:,} iterations a chain.")
    return Samples(schedule, kept, allocate(warmup_shape, what, advice))
