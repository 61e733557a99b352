"""Between theta, on which the core works, and the parameters that users see.

The user's table has theta's shape. It holds each part's coefficients, or a constant part's own value.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from estimix.aliases import Floats
from estimix.inputs.arguments import suggestion
from estimix.inputs.parameters import numbers
from estimix.mixtures.model.coordinates import Coordinates
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parts import IDENTITY, SHARES, SPREADS, Part
from estimix.mixtures.model.random_effects import (
    correlation_matrix,
    covariance_root,
    factor_places,
    from_spreads,
    spreads_jacobian,
    to_spreads,
)
from estimix.mixtures.model.response import NO_MASS
from estimix.mixtures.model.rows import Sample

START_TAIL = 0.1  # 1 / df
START_SPREAD = 0.5  # of all the random effects together, over that of the least-squares residuals


def user_table(theta: Floats, layout: Layout, coordinates: Coordinates) -> Floats:
    """The table of one theta, or of a stack of them."""
    table = np.empty_like(theta)
    with np.errstate(divide="ignore", over="ignore"):
        for name, part in layout.parts.items():
            own = theta[..., part.span]
            if part.varies or name == "location":
                table[..., part.span] = coordinates.bases[name].to_user(own)
            elif part.effects:
                table[..., part.span] = to_spreads(own[..., :1, :], coordinates.bases[name])
            else:
                table[..., part.span] = part.link.to_user(own) if part.free else part.held
    return table


def theta_of_table(table: Floats, layout: Layout, coordinates: Coordinates) -> Floats:
    """The inverse of ``user_table``, but for the gate's reference. A part with a NaN is all NaN."""
    theta = np.empty_like(table)
    with np.errstate(divide="ignore"):
        for name, part in layout.parts.items():
            own = part.link.to_theta(table[..., part.span])
            if part.effects:
                own = from_spreads(own, coordinates.bases[name])
            theta[..., part.span] = coordinates.bases[name].to_whitened(own) if part.link is IDENTITY else own
    return theta


def effects_root(table: Floats, layout: Layout) -> Floats:
    """R, where R R' is the random effects' covariance in the user's units, for a table or each of a stack."""
    return covariance_root(table[..., 0, layout.span["random"]])


def table_jacobian(theta: Floats, table: Floats, layout: Layout, coordinates: Coordinates) -> Floats:
    """Derivatives of the flattened table in the flattened theta. An infinite value gets a row of zeros."""
    k, width = table.shape
    out = np.zeros((k, width, k, width))
    each = np.arange(k)
    for name, part in layout.parts.items():
        at = part.span.start
        if part.link is IDENTITY:
            out[each, part.span, each, part.span] = coordinates.bases[name].matrix
        elif part.link is SHARES:
            out[:, at, :, at] = np.diag(table[:, at]) - np.outer(table[:, at], table[:, at])
        elif part.effects:
            out[each, part.span, each, part.span] = spreads_jacobian(
                theta[0, part.span], coordinates.bases[name]
            )
        elif part.free:
            out[each, at, each, at] = part.link.slope(table[:, at])
    return out.reshape(k * width, k * width)


def part_values(table: Floats, layout: Layout, name: str) -> Floats:
    """A part's block of the table, as results give it: a constant shape has one value a component."""
    part = layout.parts[name]
    if part.label:
        return table[:, part.span.start].copy()
    return table[:, part.span][:, part.plain if part.free else []]


def plain_theta(layout: Layout, sample: Sample, *count: int) -> Floats:
    """Thetas with every component at least squares, without skew, and with moderate tails."""
    theta = layout.blank(*count)
    sample.set_log_variances(theta, layout, layout.family.start_scale(2 * np.log(sample.coordinates.spread)))
    if layout.estimates_df:
        layout.parts["df"].set_level(theta, START_TAIL, sample.means)
    if q := len(layout.effects):
        theta[..., layout.span["random"]] = np.equal(*factor_places(q)) * START_SPREAD / math.sqrt(q)
    if sample.mass is not None:
        share = np.average(sample.mass[: sample.rows] > NO_MASS, weights=sample.row_weights)
        # A count family gives some of the zeros itself.
        chance = np.clip(share / 2 if layout.family.discrete else share, 0.01, 0.99)
        layout.parts["zero"].set_level(theta, special.logit(chance), sample.means)
    return theta


def read_start(start: Any, layout: Layout, sample: Sample) -> Floats:
    """The theta for a user's start: an earlier fit, values by name, or a vector ordered as ``params``."""
    start = start._by_entry() if hasattr(start, "_by_entry") else getattr(start, "params", start)
    if not isinstance(start, Mapping | pd.Series):
        values = numbers("start", start)
        if values.shape != (len(layout.names),):
            raise ValueError(
                f"start must have {len(layout.names)} values, for {list(layout.names)}, or be a dict."
            )
        start = dict(zip(layout.names, values, strict=True))
    elif isinstance(start, pd.Series):
        start = dict(start.items())
    known = {
        name for j, row in enumerate(layout.entry_names) for entry in row for name in _spellings(entry, j)
    }
    known |= {f"proportion[{j}]" for j in range(layout.k)}
    for name in start:
        if name not in known:
            raise ValueError(
                f"start has {name!r}, which this model lacks.{suggestion(str(name), layout.names)}"
            )
    return theta_from_names(start, layout, sample)


def _spellings(entry: str, j: int) -> tuple[str, str]:
    """An entry's name as component j's own, and as a shared one: either may start the other kind of model."""
    shared = re.sub(r"^(\w+)\[\d+\]", r"\1", entry)
    return re.sub(r"^\w+", rf"\g<0>[{j}]", shared), shared


def table_from_names(values: Mapping[str, Any], layout: Layout) -> Floats:
    """The user's table, with NaN where ``values`` is silent."""
    table = np.full((layout.k, layout.width), np.nan)
    for j, row in enumerate(layout.entry_names):
        for at, entry in enumerate(row):
            name = entry if entry in values else next((n for n in _spellings(entry, j) if n in values), None)
            if name is not None:
                table[j, at] = _checked(name, values[name], layout.part_at[at])
    return table


def _checked(name: str, value: Any, part: Part | None = None) -> float:
    """Without a part, the value is a proportion."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise TypeError(f"start gives {name!r} the value {value!r}, which is not a number.") from None
    link = SHARES if part is None else part.link
    if link is SHARES:
        valid, rule = 0 < number <= 1, "lie between 0 and 1"
    elif link is SPREADS and name.partition(":")[2].startswith("sd("):
        valid, rule = 0 <= number < math.inf, "be finite, and not negative"
    elif link is SPREADS:
        valid, rule = abs(number) <= 1, "lie between -1 and 1"
    elif link.ends[0] == 0:
        valid, rule = number > 0, "be positive"
    else:
        valid, rule = math.isfinite(number) or (link.bounded and number < 0), "be finite"
    if not valid:
        raise ValueError(f"start gives {name!r} the value {number}, but it must {rule}.")
    return number


def theta_from_names(values: Mapping[str, Any], layout: Layout, sample: Sample) -> Floats:
    """Location coefficients must all be given. The rest default to a symmetric, evenly shared mixture."""
    table, theta = table_from_names(values, layout), plain_theta(layout, sample)
    missing = np.isnan(table)
    plain = layout.parts["location"].plain
    if missing[:, plain].any():
        j, at = np.argwhere(missing[:, plain])[0]
        at = plain[at]
        raise ValueError(
            f"start has no value for {layout.entry_names[j][at]!r}. Give every location coefficient."
        )
    if layout.effects:
        span = layout.span["random"]
        table[:, span] = _completed(table[0, span], theta[0, span], layout, sample)
        missing[:, span] = False
    given = theta_of_table(np.where(missing, 0, table), layout, sample.coordinates)
    for name, part in layout.parts.items():
        is_given = ~missing[:, part.span].all(axis=1)
        if name == "gate" and part.varies and is_given.any():
            theta[:, part.span] = given[:, part.span]
        elif name == "gate":
            part.set_level(theta, np.log(_proportions(values, layout.k)), sample.means)
        elif part.free:
            theta[is_given, part.span] = given[is_given, part.span]
    return layout.tidy(theta)


def _completed(spreads: Floats, plain: Floats, layout: Layout, sample: Sample) -> Floats:
    """Standard deviations that are not given are those of the ``plain`` entries, and correlations are 0."""
    usual = to_spreads(plain, sample.coordinates.bases["random"])
    if np.isnan(spreads).all():
        return usual
    usual[len(layout.effects) :] = 0
    spreads = np.where(np.isnan(spreads), usual, spreads)
    if np.linalg.eigvalsh(correlation_matrix(spreads))[0] < -1e-3:  # allows for values that were rounded
        raise ValueError("The correlations in start are impossible: no covariance matrix has them all.")
    return spreads


def _proportions(values: Mapping[str, Any], k: int) -> Floats:
    """Those that are not given share what is left."""
    names = [f"proportion[{j}]" for j in range(k)]
    given = np.array([_checked(name, values[name]) if name in values else np.nan for name in names])
    missing, left = np.isnan(given), 1 - np.nansum(given)
    if missing.any():
        if left <= 0:
            raise ValueError("The proportions in start leave nothing for the other components.")
        given[missing] = left / missing.sum()
    return given
