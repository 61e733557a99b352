"""What runs on a worker, wherever that is."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from estimix.exceptions import ConvergenceWarning
from estimix.parallel.shipping import Parcel
from estimix.parallel.threads import one_core


def counting_failures() -> warnings.catch_warnings:
    """Silences fits that fail, since whoever runs many of them counts the failures."""
    return warnings.catch_warnings(action="ignore", category=ConvergenceWarning)


@contextmanager
def task_conditions() -> Iterator[None]:
    """The same conditions for every task, so that where it runs cannot change its result."""
    with one_core(), counting_failures():
        yield


def run_batch(task: Parcel, numbers: range) -> Parcel:
    """The values of the numbered tasks."""
    with task_conditions():
        return Parcel([task.value(number) for number in numbers])
