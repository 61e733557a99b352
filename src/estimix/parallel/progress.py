"""A progress bar that appears only once the work has proved long."""

import time
from typing import Any, Self

QUIET_SECONDS = 2.0


class Progress:
    """Counts finished work. Short work never pays for importing or drawing a bar."""

    def __init__(self, total: int, label: str, *, show: bool = True) -> None:
        self.total, self.label, self.show = total, label, show
        self.done = 0
        self._due = time.monotonic() + QUIET_SECONDS
        self._bar: Any = None

    def advance(self, count: int = 1) -> None:
        self.done += count
        if self._bar is not None:
            self._bar.update(count)
        elif self.show and self.done < self.total and time.monotonic() > self._due:
            from tqdm import tqdm

            self._bar = tqdm(total=self.total, initial=self.done, desc=self.label, leave=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
