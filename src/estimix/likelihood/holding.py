"""The maximum with one of the user's parameters held, for profile likelihoods."""

import math

import numpy as np

from estimix._core.climb import Outcome
from estimix.aliases import Floats
from estimix.likelihood.layout import TAIL, Layout
from estimix.likelihood.parameters import table_jacobian, user_table
from estimix.likelihood.sample import Sample
from estimix.likelihood.surface import Surface

MOST_ROUNDS = 30


def maximise_holding(
    sample: Sample,
    layout: Layout,
    penalised: bool,
    name: str,
    value: float,
    theta: Floats,
    covariance: Floats,
) -> tuple[float, Floats, bool]:
    """The objective, its theta, and whether the climb converged. ``covariance`` is that of theta at the fit.

    Each climb keeps to a plane. That is exact for all but one of three or more proportions, for which the
    plane is a tangent, and is laid again until the proportion has the value.
    """
    for _ in range(MOST_ROUNDS):
        gap, slope = _constraint(theta, layout, sample, name, value)
        surface = Surface(sample, layout, penalised, normal=slope @ layout.spread)
        ascent = surface.climb(_onto_plane(surface, theta, gap, slope, covariance), exact=True)
        theta, converged = ascent.theta, ascent.outcome == Outcome.CONVERGED
        curved = name.startswith("proportion")
        if not (converged and curved) or abs(_constraint(theta, layout, sample, name, value)[0]) < 1e-8:
            return ascent.value + sample.loglik_offset, theta, converged
    return ascent.value + sample.loglik_offset, theta, False


def _constraint(
    theta: Floats, layout: Layout, sample: Sample, name: str, value: float
) -> tuple[float, Floats]:
    """How far the parameter must move, and its gradient in theta, on the scale where it is most nearly linear."""
    at = layout.reported[name]
    if name.startswith("df"):
        if not value > 0:
            raise ValueError("df must be positive.")
        return 1 / value - theta.flat[at], np.eye(1, theta.size, at)[0]
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite.")
    table = user_table(theta, layout, sample)
    now, slope = table.flat[at], table_jacobian(table, layout, sample)[at]
    if not name.startswith("proportion"):
        return value - now, slope
    if not 0 < value < 1:
        raise ValueError("A proportion must lie between 0 and 1.")
    return math.log(value / (1 - value) * (1 - now) / now), slope / (now * (1 - now))


def _onto_plane(surface: Surface, theta: Floats, gap: float, slope: Floats, covariance: Floats) -> Floats:
    """Moves along the ridge that the covariance predicts, or straight there if that is higher."""
    spread = surface.layout.spread
    directions = [spread @ (slope @ spread)]
    if slope @ covariance @ slope > 0:
        directions.append(covariance @ slope)
    starts = [theta + (gap / (slope @ along) * along).reshape(theta.shape) for along in directions]
    for start in starts:
        start[start[:, TAIL] < 1e-15, TAIL] = 0
    return max(starts, key=lambda start: np.nan_to_num(surface.value(start), nan=-np.inf))
