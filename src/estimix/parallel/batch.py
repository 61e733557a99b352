"""What runs on a worker, wherever that is."""

import os
import platform
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from estimix.exceptions import counting_failures
from estimix.parallel.shipping import Parcel
from estimix.parallel.threads import one_core

# The tasks last sent to this process, by run. Two, so that two callers can share a pool.
_received: deque[tuple[str, Parcel]] = deque(maxlen=2)
_FROM_A_TASK = "_estimix_from_a_task"


@contextmanager
def task_conditions() -> Iterator[None]:
    """The same conditions for every task, so that where it runs cannot change its result."""
    with one_core(), counting_failures():
        yield


class Order:
    """Some numbered tasks of one run. The task holds the data, so it travels only if ``deliver`` is set."""

    def __init__(self, run: str, task: Parcel | None, numbers: range, deliver: bool = False) -> None:
        self.run, self.task, self.numbers, self.deliver = run, task, numbers, deliver
        # Dask takes calls with equal arguments for one call, and would hand back an earlier answer.
        self.ticket = new_name()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "task": self.task if self.deliver else None}


class Unprepared(NamedTuple):
    """The answer of a worker that has not been sent the task."""

    worker: tuple[str, int]


def new_name() -> str:
    return uuid.uuid4().hex


def run_batch(order: Order) -> Parcel | Unprepared:
    """The values of the numbered tasks."""
    task = order.task or dict(_received.copy()).get(order.run)
    if task is None:
        return Unprepared((platform.node(), os.getpid()))
    if order.deliver and order.run not in dict(_received.copy()):
        _received.append((order.run, task))
    try:
        with task_conditions():
            return Parcel([task.value(number) for number in order.numbers])
    except BaseException as error:
        vars(error)[_FROM_A_TASK] = True  # travels with the error, so its type and traceback stay the user's
        raise


def is_from_a_task(error: BaseException) -> bool:
    """Whether a task raised this, and not the executor that ran it."""
    return _FROM_A_TASK in vars(error)
