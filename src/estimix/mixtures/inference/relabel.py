"""Numbers a mixture's components to agree with another fit, or with known values."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.mixtures.model.coordinates import Basis
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parameters import table_from_names, theta_of_table, user_table
from estimix.mixtures.model.parts import SHARES
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.model.source import spread_groups
from estimix.mixtures.predict.conditional import on_sample
from estimix.mixtures.solution import Solution

MOST_MATCHED_ROWS = 5_000
SAME_COMPONENT = 2e-3  # in sigmas for location; the other entries of theta are free of units


def matching_order(theta: Floats, variances: Floats, layout: Layout, sample: Sample, reference: Any) -> Ints:
    """For each of the reference's components, the one of theta's that shares the most rows with it.

    The reference is a fit, or values by name. What it leaves out stays as near as it can to the average of
    theta's components. If it lacks some location coefficients it assigns no rows, and its values are matched
    directly, in the standard errors that the table of ``variances`` gives.
    """
    items = tuple((name, float(value)) for name, value in _by_name(reference).items())
    wanted = _read_reference(items, layout)
    if np.isnan(wanted if layout.structure.levels else wanted[:, layout.span["location"]]).any():
        return _order_by_value(user_table(theta, layout, sample.coordinates), variances, wanted)
    average, bases = theta.mean(axis=0), sample.coordinates.bases
    other = theta_of_table(wanted, layout, sample.coordinates)
    for name, part in layout.parts.items():
        own = wanted[:, part.span]
        if part.link is SHARES:
            rest = max(1 - np.nansum(own), 1e-12) / max(np.isnan(own).sum(), 1)
            other[:, part.span] = np.log(np.where(np.isnan(own), rest, own))
        elif part.varies:
            other[:, part.span] = _nearest(average[part.span], own, bases[name])
    other = np.where(np.isnan(other), average, other)
    return order_by_membership(theta, other, layout, sample)


def _nearest(whitened: Floats, wanted: Floats, basis: Basis) -> Floats:
    """For each row of ``wanted``, the coefficients nearest to ``whitened`` that have the values it gives."""
    given = ~np.isnan(wanted)
    if given.all():
        return basis.to_whitened(wanted)
    out, units = np.tile(whitened, (len(wanted), 1)), np.abs(basis.matrix).max(axis=1)
    for row, gaps, known in zip(out, (wanted - basis.to_user(whitened)) / units, given, strict=True):
        if known.any():
            row += np.linalg.lstsq((basis.matrix / units[:, None])[known], gaps[known], rcond=None)[0]
    return out


def _by_name(reference: Any) -> Mapping[str, float]:
    reference = getattr(reference, "params", reference)
    if isinstance(reference, pd.Series):
        return dict(reference.items())
    if not isinstance(reference, Mapping):
        raise TypeError(f"reference must be a fit, or values by name, not {type(reference).__name__}.")
    return reference


@lru_cache(maxsize=16)  # a study asks again for every replication
def _read_reference(items: tuple[tuple[str, float], ...], layout: Layout) -> Floats:
    """The user's table, NaN where it is silent. A last proportion is what the others leave."""
    table = table_from_names(dict(items), layout)
    gate = table[:, layout.span["gate"]]
    if layout.gated and not np.isnan(gate[1:]).all():
        gate[0] = 0
    elif not layout.gated and np.isnan(gate).sum() == 1:
        gate[np.isnan(gate)] = max(1 - np.nansum(gate), 1e-12)
    return table


def _order_by_value(own: Floats, variances: Floats, wanted: Floats) -> Ints:
    """Gaps are measured in standard errors, so a parameter that differs only by chance has little say.

    A parameter that has none is measured against its spread over the components.
    """
    usable = np.isfinite(own).all(axis=0) & np.isfinite(wanted).any(axis=0)
    own, wanted = own[:, usable], np.where(np.isfinite(wanted[:, usable]), wanted[:, usable], np.nan)
    spread = np.maximum(np.ptp(own, axis=0), np.nanmax(wanted, axis=0) - np.nanmin(wanted, axis=0))
    errors = np.sqrt(variances[:, usable].clip(0).mean(axis=0))
    units = np.where((errors > 0) & np.isfinite(errors), errors, spread)
    gaps = (wanted[:, None] - own) / np.where(units > 0, units, 1)
    return best_assignment(-np.nansum(gaps**2, axis=2))


def order_by_membership(theta: Floats, other: Floats, layout: Layout, sample: Sample) -> Ints:
    """For each component of ``other``, a theta too, the one of theta's that shares the most rows with it."""
    rows = MatchedRows(layout, sample)
    return rows.order(*rows.membership(np.array([theta, other])))


class MatchedRows:
    """The rows on which components are matched."""

    def __init__(self, layout: Layout, sample: Sample) -> None:
        self.layout, self.sample = layout, sample
        self.rows = rows = spread_groups(sample.rows, sample.groups, MOST_MATCHED_ROWS)
        with np.errstate(all="ignore"):
            self.y = sample.response(rows)
        self.votes: Floats | float = 1.0 if sample.weights is None else sample.weights[: sample.rows][rows]
        if (groups := sample.groups) is not None:  # each has one vote, however many its rows
            codes = groups.codes[rows]
            self.votes = (1 if groups.weights is None else groups.weights[codes]) / np.bincount(codes)[codes]

    def membership(self, theta: Floats) -> Floats:
        with np.errstate(all="ignore"):
            own = on_sample(theta, self.layout, self.sample, pd.RangeIndex(len(self.y)), self.rows)
            return own.membership(self.y)

    def order(self, ours: Floats, theirs: Floats) -> Ints:
        ours = ours * self.votes
        agreement = theirs @ ours.T
        if np.isnan(agreement[0, 0]):  # a row with no density under one of them says nothing
            agreement = np.nan_to_num(theirs) @ np.nan_to_num(ours).T
        return best_assignment(agreement)


def best_assignment(agreement: Floats) -> Ints:
    """The column for each row that makes the total agreement largest."""
    favourites = agreement.argmax(axis=1)
    if len(set(favourites.tolist())) == len(agreement):
        return favourites
    from scipy.optimize import linear_sum_assignment  # slow to import, and a plain fit does not need it

    return linear_sum_assignment(agreement, maximize=True)[1]


def coincidence(theta: Floats, layout: Layout, sample: Sample) -> str:
    """Says which two components are the same, if any are.

    They can share their proportion in any way, though a penalty or rounding may make it look like a maximum.
    """
    if layout.k == 1:
        return ""
    gaps = np.abs(theta[:, None] - theta)
    if not layout.family.discrete:
        gaps[..., layout.span["location"]] *= np.exp(-sample.log_variances(theta, layout) / 2)[:, None, None]
    gaps[..., layout.span["gate"]] = 0
    for one, other in zip(*np.nonzero(gaps.max(axis=2) < SAME_COMPONENT), strict=True):
        if one < other:
            return (
                f"Components {one} and {other} coincide, so their proportions are not determined. "
                "The data support fewer components."
            )
    return ""


def renumbering(order: Ints, layout: Layout) -> Floats:
    """The matrix that takes a flattened theta to the same model with component j taken from ``order[j]``."""
    size = layout.k * layout.width
    matrix = np.eye(size).reshape(layout.k, layout.width, size)[order]
    matrix[:, layout.span["gate"]] -= matrix[0, layout.span["gate"]].copy()
    return matrix.reshape(size, size)


def renumbered(solution: Solution, order: Ints, layout: Layout) -> Solution:
    """The same solution with component j taken from ``order[j]``."""
    matrix = renumbering(order, layout)
    return replace(
        solution,
        theta=(matrix @ solution.theta.ravel()).reshape(solution.theta.shape),
        covariance=matrix @ solution.covariance @ matrix.T,
        proportions=solution.proportions[order],
        smoothness=solution.smoothness and solution.smoothness.renumbered(order, matrix),
        levels=solution.levels and solution.levels.renumbered(order, renumbering(np.argsort(order), layout)),
    )
