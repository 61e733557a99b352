"""Runs tasks on this machine's cores.

A fit of a few milliseconds is largely Python, so threads would take turns; other cores need processes. Those
take a second to start. So the calling process does not wait for them: it works through the tasks itself,
calls for helpers once the work looks long enough, and hands them batches when they are ready. Helpers are
started afresh, since a fork can deadlock, and they are kept for the next call.
"""

import importlib
import logging
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import loky

from estimix.parallel.batch import Order, Unprepared, new_name, run_batch, task_conditions
from estimix.parallel.shipping import Parcel

START_SECONDS = 1.0  # work, in this call and earlier ones, that is worth starting a process for
SHARE_SECONDS = 0.1  # work that is worth sharing with a process already started
BATCH_SECONDS = 0.25
IDLE_SECONDS = 120  # a helper left idle for this long exits

_ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)

# Both are keyed by process, because a forked child cannot use its parent's helpers.
_helpers: dict[tuple[int, int], loky.ProcessPoolExecutor] = {}
_seconds_worked: dict[int, float] = {}

Record = Callable[[range, list[Any]], None]


def run_locally(task: Callable[[int], Any], count: int, cores: int, record: Record) -> None:
    """Runs tasks 0 to ``count`` - 1, passing their numbers and values to ``record`` in the calling thread."""
    team = _Team(task, count, cores)
    try:
        with task_conditions():
            team.work(record)
    finally:
        team.dismiss()


class _Team:
    """The calling thread, and a thread to feed each helper process, all drawing on one list of tasks."""

    def __init__(self, task: Callable[[int], Any], count: int, cores: int) -> None:
        self.task, self.count, self.cores = task, count, min(cores, count)
        self.lock = threading.Lock()
        self.unclaimed = range(count)
        self.returned: queue.SimpleQueue[tuple[range, list[Any] | None]] = queue.SimpleQueue()
        self.working: set[int] = set()  # the helpers that hold a batch
        self.called_for_help = self.dismissed = False
        self.done = self.timed = 0
        self.seconds_here = 0.0

    def work(self, record: Record) -> None:
        while self.done < self.count:
            numbers, values = self._next()
            if values is None:
                values = [self._run_here(number) for number in numbers]
            self.done += len(numbers)
            record(numbers, values)
            if not self.called_for_help and self._needs_help():
                self._call_for_help()

    def dismiss(self) -> None:
        """Helpers still at work, as after Ctrl-C or an error, are killed."""
        with self.lock:
            self.unclaimed, self.dismissed = range(0), True
            working, self.working = self.working, set()
        for place in working:
            _kill_helper(place)
        _seconds_worked[os.getpid()] = _seconds_worked.get(os.getpid(), 0) + self.seconds_here

    def _next(self) -> tuple[range, list[Any] | None]:
        """A batch back from a helper, or else a task to run here, which has no values yet."""
        with self.lock:
            if self.unclaimed and self.returned.empty():
                numbers, self.unclaimed = self.unclaimed[:1], self.unclaimed[1:]
                return numbers, None
        try:
            return self.returned.get(timeout=0.1)
        except queue.Empty:
            return range(0), []

    def _run_here(self, number: int) -> Any:
        began = time.perf_counter()
        value = self.task(number)
        seconds = time.perf_counter() - began
        # The first task pays for imports, so it says little about the rest unless it is really long.
        if number > 0 or seconds > START_SECONDS:
            self.seconds_here += seconds
            self.timed += 1
        return value

    def _needs_help(self) -> bool:
        if self.cores == 1 or len(self.unclaimed) < 2 or not self.timed:
            return False
        ahead = self.seconds_here / self.timed * len(self.unclaimed)
        return ahead > SHARE_SECONDS and ahead + _seconds_worked.get(os.getpid(), 0) > START_SECONDS

    def _call_for_help(self) -> None:
        self.called_for_help = True
        parcel = Parcel(self.task, with_user_code=True)
        try:
            parcel.packed  # noqa: B018  packed in this thread, while no task is changing anything
        except Exception as error:
            _report(error)
            return
        for place in range(min(self.cores, len(self.unclaimed)) - 1):
            threading.Thread(target=self._feed, args=(place, parcel), daemon=True).start()

    def _feed(self, place: int, parcel: Parcel) -> None:
        """Keeps one helper busy. Whatever it fails to do goes back to the caller, where any error belongs."""
        numbers, run = range(0), new_name()
        try:
            helper = _helper(place)
            modules = [name for name in list(sys.modules) if name.startswith("estimix.")]
            helper.submit(_prepare, os.getcwd(), sys.path, modules).result()
            while numbers := self._claim_batch(place):
                answer = helper.submit(run_batch, Order(run, parcel, numbers)).result()
                if isinstance(answer, Unprepared):
                    answer = helper.submit(run_batch, Order(run, parcel, numbers, deliver=True)).result()
                assert isinstance(answer, Parcel)
                with self.lock:
                    self.working.discard(place)
                self.returned.put((numbers, answer.value))
        except BaseException as error:
            if not self.dismissed:
                _report(error)
                _kill_helper(place)
            for number in numbers:
                self.returned.put((range(number, number + 1), None))

    def _claim_batch(self, place: int) -> range:
        """Batches shrink towards the end, so that everyone finishes together."""
        with self.lock:
            affordable = int(BATCH_SECONDS * self.timed / self.seconds_here)
            size = max(1, min(affordable, len(self.unclaimed) // (self.cores + 1)))
            numbers, self.unclaimed = self.unclaimed[:size], self.unclaimed[size:]
            if numbers:
                self.working.add(place)
            return numbers


def _helper(place: int) -> loky.ProcessPoolExecutor:
    """The helper in a numbered place. Every call shares them, so there are never more than the cores."""
    key = os.getpid(), place
    if helper := _helpers.get(key):
        return helper
    # Ctrl-C reaches every process of a terminal, and it is for the caller to act on.
    ignore_interrupts = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
    helper = loky.ProcessPoolExecutor(1, timeout=IDLE_SECONDS, env=_ONE_THREAD, **ignore_interrupts)
    return _helpers.setdefault(key, helper)


def _kill_helper(place: int) -> None:
    if helper := _helpers.pop((os.getpid(), place), None):
        helper.shutdown(wait=False, kill_workers=True)


def _prepare(folder: str, path: list[str], modules: list[str]) -> None:
    """Brings a helper up to date, and gets the slow imports over before it is trusted with a batch."""
    os.chdir(folder)
    sys.path[:] = path
    for name in modules:
        importlib.import_module(name)


def _report(error: BaseException) -> None:
    logging.getLogger("estimix").warning("Carrying on in this process, as another could not help: %r", error)
