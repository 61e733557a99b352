"""Warnings that estimix emits."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_counting = ContextVar("counting_failures", default=False)


class ConvergenceWarning(UserWarning):
    """A result cannot be trusted. Its ``converged`` is false and its ``message`` says why."""


@contextmanager
def counting_failures() -> Iterator[None]:
    """Silence ``warn_unconverged`` in this thread, for callers that count failures themselves."""
    token = _counting.set(True)
    try:
        yield
    finally:
        _counting.reset(token)


def warn_unconverged(message: str) -> None:
    """Emit a ConvergenceWarning that points at the user's own line."""
    if _counting.get():
        return
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("estimix."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ConvergenceWarning, stacklevel=level)
