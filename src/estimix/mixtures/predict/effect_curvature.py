"""Wider intervals for an effect that bends in the parameters, within their errors.

A mixture's quantile leaps across the trough between two components as their proportions pass its probability,
and away from zero as the chance of an extra zero does. The delta method's error is then too small on the side
where the effect steepens.
"""

from collections.abc import Callable
from copy import copy

import numpy as np

from estimix.aliases import Floats
from estimix.results.effects.average import Averages, Target
from estimix.results.effects.rows import EffectRows
from estimix.results.intervals import critical_value

MOST_ROWS = 300
HURDLE_ROWS = 5_000  # of one component, whose quantiles are cheap
LEAST_WIDENING = 1.05  # less costs under a point of coverage
NOTE = (
    "The quantile bends sharply in the parameters, so the intervals and p-values of {} allow for errors "
    "up to {:.2f} times as large."
)


def widening(
    averages: Averages, rows: EffectRows, under: Callable[[Floats], Target], moves: Floats, errors: Floats
) -> Floats:
    """For each effect, how much further it goes on its longer side than a line would, at its 95% limits.

    Its row of ``moves`` is the change in theta that raises it by one standard error, were it linear.
    ``under(steps)`` gives the effects after each of some such changes.
    """
    reach = critical_value(0.95)
    found, start = np.ones(len(moves)), 0
    for name, levels in averages.levels.items():
        count, one = 1 if levels is None else len(levels) - 1, copy(averages)
        own, one.levels = slice(start, start := start + count), {name: levels}
        steps = reach * np.vstack([moves[own], -moves[own], 0 * moves[:1]])
        values = one.of(under(steps), rows)[:, 0]
        up, down = (values[:, at:].diagonal() - values[:, -1] for at in (0, count))
        # On a sample of the rows, the line's own slope is not quite that of the error.
        straight = np.maximum(np.abs(up - down) / 2, reach * errors[own])
        found[own] = np.maximum(np.abs(up), np.abs(down)) / straight
    return np.where(np.isfinite(found) & (found > LEAST_WIDENING), found, 1)
