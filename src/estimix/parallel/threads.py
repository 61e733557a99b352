"""Threads within one fit: how many to use, sharing work among them, and holding BLAS to the same count."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, ParamSpec, TypeVar

import loky
import scipy.linalg  # noqa: F401  SciPy has its own BLAS, which must be loaded before the libraries are listed
from threadpoolctl import ThreadpoolController

from estimix.inputs.arguments import check_count

MAX_THREADS = 1024

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")
Value = TypeVar("Value")

_cores_are_shared = ContextVar("cores_are_shared", default=False)


def cores_are_shared() -> bool:
    """Whether this code is running as one of the runner's tasks."""
    return _cores_are_shared.get()


def resolve_threads(threads: int | None) -> int:
    """The number of threads to use. None means every core allowed, or 1 inside a replication."""
    if threads is not None:
        return check_count("threads", threads, maximum=MAX_THREADS)
    return 1 if cores_are_shared() else _allowed_cores(os.getpid())


@functools.lru_cache(maxsize=1)
def _allowed_cores(process: int) -> int:
    """Cores left by the affinity mask and any container quota. Reading the quota is slow, hence the cache."""
    return loky.cpu_count()


@contextmanager
def one_core() -> Iterator[None]:
    """Keep BLAS, and any fit left at ``threads=None``, to one core: the others have work of their own."""
    token = _cores_are_shared.set(True)
    try:
        with blas_threads(1):
            yield
    finally:
        _cores_are_shared.reset(token)


def thread_map(
    fn: Callable[[Item], Value],
    items: Iterable[Item],
    threads: int,
    stop: Callable[[], object] | None = None,
) -> list[Value]:
    """``[fn(item) for item in items]`` on up to ``threads`` threads.

    After an error or Ctrl-C no further item is started, and ``stop()`` is called so that those under way can
    return early. They are waited for, so no thread outlives the call, and none is left to trouble a fork.
    """
    work = list(items)
    if threads == 1 or len(work) < 2:
        return [fn(item) for item in work]
    values: list[Any] = [None] * len(work)
    waiting = deque(range(len(work)))
    lock = threading.Lock()
    errors: list[BaseException] = []

    def abandon(error: BaseException) -> None:
        with lock:
            errors.append(error)
            waiting.clear()
        if stop is not None:
            stop()

    def drain(take: Callable[[], int]) -> None:
        try:
            while True:
                with lock:
                    if not waiting:
                        return
                    position = take()
                values[position] = fn(work[position])
        except BaseException as error:
            abandon(error)

    # Threads work in from both ends, as neighbouring items would fault on the same pages of memory.
    ends, helpers = (waiting.popleft, waiting.pop), min(threads, len(work)) - 1
    with ThreadPoolExecutor(helpers) as pool:
        try:
            running = {pool.submit(copy_context().run, drain, ends[1 - at % 2]) for at in range(helpers)}
            drain(ends[0])
            while running:
                # The timeout lets Ctrl-C through where a wait on a lock cannot be interrupted.
                running = wait(running, timeout=0.1).not_done
        except BaseException as error:
            abandon(error)
    if errors:
        raise errors[0]  # later ones are only the answers to stop()
    return values


@functools.cache
def _blas_libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@functools.cache
def _empty_limit() -> Any:
    return ThreadpoolController().select(user_api=[]).limit()


def _blas_counts() -> list[int]:
    return [library.get_num_threads() or 1 for library in _blas_libraries()]


class _BlasLimits:
    """The limits in force in one process. BLAS has a single setting for all threads, so the lowest wins."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.limits: list[int] = []
        self.original: list[int] = []
        self.current: list[int] = []

    def add(self, limit: int) -> None:
        with self.lock:
            if not self.limits:
                found = _blas_counts()
                if found != self.current:  # otherwise it is our own doing, which may yet have to be undone
                    self.original = self.current = found
            self.limits.append(limit)
            self._apply()

    def remove(self, limit: int) -> None:
        with self.lock:
            self.limits.remove(limit)
            self._apply()

    def _apply(self) -> None:
        wanted = [min([count, *self.limits]) for count in self.original]
        if wanted != self.current:
            # threadpoolctl lets only the thread that last sized OpenBLAS size it again, until that thread
            # leaves a limit() block. The last fit to finish, which restores it, may be on any thread.
            with _empty_limit():
                for library, count in zip(_blas_libraries(), wanted, strict=True):
                    library.set_num_threads(count)
            # The caller's own block, on another thread, may have forbidden the restoring.
            self.current = wanted if self.limits else _blas_counts()


# Keyed by process, because a forked child must not inherit a lock that another thread held.
_limits_by_process: dict[int, _BlasLimits] = {}


@contextmanager
def blas_threads(limit: int | None) -> Iterator[None]:
    """Hold BLAS to at most ``limit`` threads. A lower setting, such as the user's own, is never raised."""
    if limit is None:
        yield
        return
    process = os.getpid()
    limits = _limits_by_process.get(process) or _limits_by_process.setdefault(process, _BlasLimits())
    limits.add(limit)
    try:
        yield
    finally:
        limits.remove(limit)


def heeding_threads(estimator: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Applies the option ``threads`` of an estimator whose only threads are those of BLAS."""

    @functools.wraps(estimator)
    def limited(*args: Arguments.args, **options: Arguments.kwargs) -> Value:
        if (threads := options.get("threads")) is None:
            return estimator(*args, **options)
        with blas_threads(check_count("threads", threads, maximum=MAX_THREADS)):
            return estimator(*args, **options)

    return limited
