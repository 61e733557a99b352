"""Warnings that estimix emits."""

import inspect
import warnings


class ConvergenceWarning(UserWarning):
    """A result cannot be trusted. Its ``converged`` is false and its ``message`` says why."""


def warn_unconverged(message: str) -> None:
    """Emit a ConvergenceWarning that points at the user's own line."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("estimix."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ConvergenceWarning, stacklevel=level)
