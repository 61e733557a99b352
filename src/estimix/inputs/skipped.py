"""Counts the NaN that pandas silently leaves out of sums and means inside a user's function.

Nothing in a total shows that rows were skipped, the frame may come from anywhere, and pandas has no option
to report it. So its reductions are wrapped for as long as such a function runs. The wrappers only count:
no result of pandas changes.
"""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy, SeriesGroupBy

_counts: ContextVar[list[int] | None] = ContextVar("skipped", default=None)
_watches: list[object] = []  # one for each call in progress, on any thread
_lock = threading.Lock()


@contextmanager
def counting_skipped() -> Iterator[list[int]]:
    """Gives a list that gains, for each reduction, the NaN that it skipped without being told to."""
    counts: list[int] = []
    token = _counts.set(counts)
    with _lock:
        if not _watches:
            for (kind, name), (_, wrapped) in _reductions().items():
                setattr(kind, name, wrapped)
        _watches.append(token)
    try:
        yield counts
    finally:
        _counts.reset(token)
        with _lock:
            _watches.pop()
            if not _watches:
                for (kind, name), (original, _) in _reductions().items():
                    setattr(kind, name, original)


@functools.cache
def _reductions() -> dict[tuple[type, str], tuple[Any, Any]]:
    """Each method as pandas has it, and wrapped."""
    return {
        (kind, name): (getattr(kind, name), _counted(getattr(kind, name)))
        for kind in (pd.Series, pd.DataFrame, SeriesGroupBy, DataFrameGroupBy)
        for name in ("sum", "mean", "prod")
    }


def _counted(reduction: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(reduction)
    def counted(self: Any, *args: Any, **options: Any) -> Any:
        if (counts := _counts.get()) is not None and "skipna" not in options:
            values = self if isinstance(self, pd.Series | pd.DataFrame) else self.obj
            counts.append(int(np.count_nonzero(pd.isna(values.array if values.ndim == 1 else values))))
        return reduction(self, *args, **options)

    return counted
