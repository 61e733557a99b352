"""What a caller that fits many models tells the search of each."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from estimix.aliases import Floats


class Plan(NamedTuple):
    """``hints`` are thetas that join the first random starts. A ``short`` search has few starts of its own.

    On large data, a climb that cannot reach the objective ``needed`` is left unfinished.
    """

    hints: Sequence[Floats] = ()
    short: bool = False
    needed: float = -math.inf


FULL_SEARCH = Plan()
