from collections.abc import Callable, Iterable, Sequence
from threading import Event
from typing import Any

from estimix.aliases import Floats

class Likelihood:
    size: int
    def __init__(
        self,
        sample: Any,
        family: str,
        k: int,
        parts: Sequence[Any],
        share_out: Callable[[Callable[[int], Floats], Iterable[int]], list[Floats]] | None = None,
        stop: Event | None = None,
        first_order: bool = False,
    ) -> None: ...
    def sum_slice(self, theta: Floats, order: int, index: int) -> Floats: ...
    def evaluate(self, theta: Floats, derivatives: int) -> tuple[Any, ...]: ...
    def scores(self, theta: Floats, start: int, stop: int, of_truncation: bool = False) -> Floats: ...
