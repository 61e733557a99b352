"""The maximum with one of the user's parameters held, for profile likelihoods."""

import copy
import math

import numpy as np
from scipy import special

from estimix._core.fit.climb import Ascent, Outcome
from estimix.aliases import Floats
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parameters import table_jacobian, user_table
from estimix.mixtures.model.parts import SHARES
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.search.objective import Surface

# In units of about a standard error.
STEP = 0.01
LEVEL = 1e-3  # a slope this small leaves a gain near 1e-6


def maximise_holding(
    sample: Sample,
    layout: Layout,
    penalised: bool,
    name: str,
    value: float,
    theta: Floats,
    covariance: Floats,
) -> tuple[float, Floats, bool]:
    """The objective, its theta, and whether the climb converged. ``covariance`` is the fitted theta's."""
    at, is_level = layout.reported[name], True
    if layout.part_of(name).link is SHARES:
        surface = Surface(sample, _with_proportions_held(layout), penalised)
        ascent, is_level = _hold_proportion(surface, theta, at // layout.width, value)
    else:  # the parameter is linear in theta, so the climb keeps to a plane
        gap, slope = _constraint(theta, layout, sample, name, value)
        surface = Surface(sample, layout, penalised, normal=slope @ layout.spread)
        ascent = surface.climb(_onto_plane(surface, theta, gap, slope, covariance), exact=True)
    return ascent.value + sample.loglik_offset, ascent.theta, is_level and ascent.outcome == Outcome.CONVERGED


def _with_proportions_held(layout: Layout) -> Layout:
    held = copy.copy(layout)
    held.slots = layout.slots_holding("gate")
    return held


def _hold_proportion(surface: Surface, theta: Floats, j: int, value: float) -> tuple[Ascent, bool]:
    """Climbs with every proportion held. From three components up, BFGS finds how the others share the rest.

    The logits that give one proportion a value form a curved surface, which a climb cannot follow.
    """
    if not 0 < value < 1:
        raise ValueError("A proportion must lie between 0 and 1.")
    column, others = surface.layout.span["gate"].start, np.arange(len(theta)) != j
    unit = 1 / math.sqrt(surface.sample.total)  # about a logit's standard error
    origin = theta[others, column]

    def placed(start: Floats, shifts: Floats) -> Floats:
        out = start.copy()
        out[j, column] = special.logit(value)
        out[others, column] = special.log_softmax(origin + unit * np.append(0, shifts))
        out[:, column] -= out[0, column]
        return out

    unshifted = np.zeros(len(theta) - 2)
    best, steepest = surface.climb(placed(theta, unshifted), exact=True), 0.0

    def fall_and_slope(shifts: Floats) -> tuple[float, Floats]:
        nonlocal best, steepest
        ascent = surface.climb(placed(best.theta, shifts), exact=True)
        # The other parameters are at a maximum, so their own movement adds nothing to the slope.
        behind, ahead = (
            [surface.value(placed(ascent.theta, shifts + side * step)) for step in STEP * np.eye(len(shifts))]
            for side in (-1, 1)
        )
        slope = np.subtract(behind, ahead) / (2 * STEP)
        if ascent.value >= best.value - 1e-9:
            best, steepest = ascent, np.abs(slope).max()
        return -ascent.value, slope

    if len(unshifted):
        from scipy.optimize import minimize  # slow to import, and a plain fit does not need it

        minimize(
            fall_and_slope, unshifted, jac=True, method="BFGS", options={"gtol": LEVEL / 100, "maxiter": 100}
        )
    return best, bool(steepest < LEVEL)


def _constraint(
    theta: Floats, layout: Layout, sample: Sample, name: str, value: float
) -> tuple[float, Floats]:
    """How far the parameter must move, and its gradient in theta. If bounded, both are of its entry."""
    at = layout.reported[name]
    if (link := layout.part_of(name).link).bounded:
        with np.errstate(all="ignore"):
            entry = float(link.to_theta(np.array(value, dtype=float)))
        if not 0 <= entry < math.inf:
            raise ValueError(f"{name} cannot be {value}.")
        return entry - theta.flat[at], np.eye(1, theta.size, at)[0]
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite.")
    table = user_table(theta, layout, sample.coordinates)
    return value - table.flat[at], table_jacobian(table, layout, sample.coordinates)[at]


def _onto_plane(surface: Surface, theta: Floats, gap: float, slope: Floats, covariance: Floats) -> Floats:
    """Moves along the ridge that the covariance predicts, or straight there if that is higher."""
    spread = surface.layout.spread
    directions = [spread @ (slope @ spread)]
    if slope @ covariance @ slope > 0:
        directions.append(covariance @ slope)
    starts = [theta + (gap / (slope @ along) * along).reshape(theta.shape) for along in directions]
    for start in starts:
        start[surface.layout.bounded & (start < 1e-15)] = 0
    return max(starts, key=lambda start: np.nan_to_num(surface.value(start), nan=-np.inf))
