"""What an entry of the table holds, and the limits that keep the whole run to a few minutes."""

from collections.abc import Callable
from typing import NamedTuple


class Limit(NamedTuple):
    """The cells that can be run, and why the others are left out."""

    allows: Callable[..., bool]
    reason: str


class Call(NamedTuple):
    """``rtol`` is how closely the sides must agree: None for text, figures and random draws.

    ``growth`` is the power of n that the job needs. ``limit`` binds both sides, and ``peer_limit`` the peer.
    """

    ours: str
    peer: str
    rtol: float | None = 1e-6
    growth: int = 1
    limit: Limit | None = None
    peer_limit: Limit | None = None


def each(*pairs, **options):
    return [Call(*pair, **options) for pair in pairs]


NARROW = Limit(lambda n, p, formula: n * p < 1e7, "too slow at 1,000,000 x 50")
SHORT = Limit(lambda n, p, formula: n < 1e6, "too slow at 1,000,000 rows")
SMALL = Limit(lambda n, p, formula: n * p < 1e5, "too slow at 10,000 x 50 and beyond")
TINY = Limit(
    lambda n, p, formula: n * p < 1000 and formula, "plots that draw no rows: by formula, at 100 x 2"
)
PLOT = Limit(
    lambda n, p, formula: formula and (p == 2 or n == 10_000), "plots: by formula; 50 columns at 10,000"
)
ONE_ROUTE = Limit(
    lambda n, p, formula: formula or n < 1000, "methods that read no new rows: by arrays only at 100 rows"
)
TALL = Limit(lambda n, p, formula: n >= 10 * p, "100 rows cannot identify this model with 50 columns")

# Whatever names one of these values shares its limits.
VALUE_LIMITS = {
    "mix": [TALL],
    "binary": [TALL],
    "lm": [NARROW],
    "small_sm": [NARROW],
    "boot": [NARROW],
    "logit": [NARROW],
    "best": [NARROW],
    "profile": [SMALL],
    "choice": [TALL, NARROW],
    "more": [SMALL],
    "regressor": [TALL, NARROW],
    "blend": [TALL, NARROW],
    "numpyro": [
        Limit(lambda n, p, formula: n * p < 1000, "NumPyro compiles for seconds: see the sampler suite")
    ],
    "chains": [NARROW],
}
