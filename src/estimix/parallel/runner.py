"""The one runner for studies, bootstraps and model selection."""

import math
import multiprocessing
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from typing import Any, TypeVar

import numpy as np

from estimix.aliases import Seed
from estimix.inputs.arguments import check_count, check_flag, random_generator
from estimix.parallel.batch import Order, Unprepared, is_from_a_task, new_name, run_batch
from estimix.parallel.local import Record, run_locally
from estimix.parallel.progress import Progress
from estimix.parallel.shipping import Parcel
from estimix.parallel.threads import cores_are_shared, resolve_threads

MAX_REPLICATIONS = 10_000_000

Value = TypeVar("Value")


class Streams:
    """Independent random streams by number. A stream depends only on the seed and its number."""

    def __init__(self, seed: Seed) -> None:
        self.entropy = random_generator(seed).integers(2**32, size=4, dtype=np.uint32)

    def __call__(self, number: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.entropy, spawn_key=(number,)))


def run_tasks(
    task: Callable[[int], Value],
    count: int,
    *,
    executor: Executor | None = None,
    threads: int | None = None,
    batch_size: int | None = None,
    progress: bool = True,
    label: str = "",
    watch: Callable[[Value], object] | None = None,
) -> list[Value]:
    """``[task(0), ..., task(count - 1)]``, on the local cores or on an executor.

    Each task has one core, and emits no ConvergenceWarning. An error in a task ends the run. A task that
    needs random numbers takes them from ``Streams``, and then its value does not depend on where it runs.

    Parameters
    ----------
    task : callable
        May be a lambda or a closure.
    count : int
    executor : concurrent.futures.Executor, optional
        It is left running.
    threads : int, optional
        Local cores to use when there is no executor.
    batch_size : int, optional
        Tasks in each submission to the executor.
    progress : bool
        Whether long work shows a bar, headed by ``label``.
    watch : callable, optional
        Sees each value as it arrives, and may end the run by raising.
    """
    cores = resolve_threads(threads)
    if threads is None and multiprocessing.parent_process() is not None:
        cores = 1  # a worker of the user's own pool, whose siblings have the other cores
    # Batches are few enough for their overhead to vanish, and many enough to balance a cluster.
    size = math.isqrt(count) // 2 + 1 if batch_size is None else check_count("batch_size", batch_size)
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}. "
            "For Dask, pass client.get_executor()."
        )
    values: list[Any] = [None] * count
    with Progress(count, label, show=check_flag("progress", progress) and not cores_are_shared()) as bar:

        def record(numbers: range, batch: list[Value]) -> None:
            values[numbers.start : numbers.stop] = batch
            bar.advance(len(batch))
            if watch is not None:
                for value in batch:
                    watch(value)

        if executor is None:
            run_locally(task, count, cores, record)
        else:
            _run_on(executor, task, count, size, record)
    return values


def _run_on(executor: Executor, task: Callable[[int], Any], count: int, size: int, record: Record) -> None:
    """Sends the task, and so the data, about once to each worker.

    An executor cannot address a worker. So batches go out bare, and each worker that turns one back earns a
    delivery. It goes to whichever is idle, which is likely to be that one.

    A batch that the executor itself fails is sent once more. Dask's does so when a worker dies just as its
    answer is fetched.
    """
    run, parcel = new_name(), Parcel(task, with_user_code=True)
    pending: dict[Future[Any], tuple[range, object]] = {}  # the batch, and whom any delivery is meant for
    waiting = [range(first, min(first + size, count)) for first in range(0, count, size)]
    may_send, has_delivered = True, False
    resent: set[range] = set()

    def submit(numbers: range, worker: object = None) -> None:
        pending[executor.submit(run_batch, Order(run, parcel, numbers, worker is not None))] = numbers, worker

    try:
        while waiting or pending:
            while may_send and waiting:
                submit(waiting.pop(0))
            may_send = False
            # The timeout lets Ctrl-C through where a wait on a lock cannot be interrupted.
            done = wait(pending, timeout=0.2, return_when=FIRST_COMPLETED).done
            # In the order sent, or a batch turned back before a delivery would seem to need another.
            for future in [each for each in pending if each in done]:
                (numbers, worker), error = pending.pop(future), future.exception()
                if error is not None and not is_from_a_task(error) and numbers not in resent:
                    resent.add(numbers)
                    submit(numbers, worker)
                elif not isinstance(answer := future.result(), Unprepared):
                    record(numbers, answer.value)
                    may_send, has_delivered = True, has_delivered or worker is not None
                elif any(answer.worker == meant_for for _, meant_for in pending.values()):
                    waiting.append(numbers)
                elif has_delivered:  # with a batch, so that the run ends even if workers never last
                    submit(numbers, answer.worker)
                else:  # alone, so that a worker's other threads need not wait for a batch to finish
                    waiting.append(numbers)
                    submit(range(0), answer.worker)
    finally:
        for future in pending:
            future.cancel()
