"""Counts the NaN that pandas silently leaves out of sums and means inside a user's function.

Nothing in a total shows that rows were skipped, the frame may come from anywhere, and pandas has no option
to report it. So its reductions are wrapped, once. The wrappers only count, and only inside
`counting_skipped`: no result of pandas changes, there or elsewhere.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy, SeriesGroupBy

_counts: ContextVar[list[int] | None] = ContextVar("skipped", default=None)


@contextmanager
def counting_skipped() -> Iterator[list[int]]:
    """Gives a list that gains, for each reduction, the NaN that it skipped without being told to."""
    _wrap_reductions()
    counts: list[int] = []
    token = _counts.set(counts)
    try:
        yield counts
    finally:
        _counts.reset(token)


@functools.cache
def _wrap_reductions() -> None:
    for kind in (pd.Series, pd.DataFrame, SeriesGroupBy, DataFrameGroupBy):
        for name in ("sum", "mean", "prod"):
            setattr(kind, name, _counted(getattr(kind, name)))


def _counted(reduction: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(reduction)
    def counted(self: Any, *args: Any, **options: Any) -> Any:
        if (counts := _counts.get()) is not None and "skipna" not in options:
            values = self if isinstance(self, pd.Series | pd.DataFrame) else self.obj
            counts.append(int(np.count_nonzero(pd.isna(values.array if values.ndim == 1 else values))))
        return reduction(self, *args, **options)

    return counted
