"""What runs on a worker, wherever that is."""

from collections.abc import Iterator
from contextlib import contextmanager

from estimix.exceptions import counting_failures
from estimix.parallel.shipping import Parcel
from estimix.parallel.threads import one_core


@contextmanager
def task_conditions() -> Iterator[None]:
    """The same conditions for every task, so that where it runs cannot change its result."""
    with one_core(), counting_failures():
        yield


def run_batch(task: Parcel, numbers: range) -> Parcel:
    """The values of the numbered tasks."""
    with task_conditions():
        return Parcel([task.value(number) for number in numbers])
