"""Between theta, on which the core works, and the parameters that users see.

The user's table has theta's shape, and holds coefficients, proportions (or gate coefficients), skew and df.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats
from estimix.inputs.arguments import suggestion
from estimix.inputs.parameters import numbers
from estimix.mixtures.model.layout import SKEW, TAIL, Layout
from estimix.mixtures.model.sample import Sample


def softmax(logits: Floats, axis: int = -1) -> Floats:
    odds = np.exp(logits - logits.max(axis=axis, keepdims=True))
    return odds / odds.sum(axis=axis, keepdims=True)


def user_table(theta: Floats, layout: Layout, sample: Sample) -> Floats:
    """The table of one theta, or of a stack of them."""
    table = theta.copy()
    for part, span in layout.span.items():
        table[..., span] = sample.bases[part].to_user(theta[..., span])
    if not layout.gated:
        table[..., layout.span["gate"]] = softmax(theta[..., layout.span["gate"]], axis=-2)
    with np.errstate(divide="ignore", over="ignore"):
        table[..., TAIL] = 1 / theta[..., TAIL] if layout.estimates_df else layout.df
    return table


def table_jacobian(table: Floats, layout: Layout, sample: Sample) -> Floats:
    """Derivatives of the flattened table in the flattened theta. An infinite df gets a row of zeros."""
    k, width = table.shape
    out = np.zeros((k, width, k, width))
    each = np.arange(k)
    for part, span in layout.span.items():
        out[each, span, each, span] = sample.bases[part].matrix
    if not layout.gated:
        at = layout.span["gate"].start
        out[:, at, :, at] = np.diag(table[:, at]) - np.outer(table[:, at], table[:, at])
    out[each, SKEW, each, SKEW] = 1
    out[each, TAIL, each, TAIL] = np.where(
        table[:, TAIL] < 1e100, -(np.minimum(table[:, TAIL], 1e100) ** 2), 0
    )
    return out.reshape(k * width, k * width)


def read_start(start: Any, layout: Layout, sample: Sample) -> Floats:
    """The theta for a user's start: an earlier fit, values by name, or a vector ordered as ``params``."""
    start = getattr(start, "params", start)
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
                table[j, at] = _checked(name, values[name])
    return table


def _checked(name: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise TypeError(f"start gives {name!r} the value {value!r}, which is not a number.") from None
    if name.startswith("df"):
        valid, rule = number > 0, "be positive"
    elif name.startswith("proportion"):
        valid, rule = 0 < number <= 1, "lie between 0 and 1"
    else:
        valid, rule = np.isfinite(number), "be finite"
    if not valid:
        raise ValueError(f"start gives {name!r} the value {number}, but it must {rule}.")
    return number


def theta_from_names(values: Mapping[str, Any], layout: Layout, sample: Sample) -> Floats:
    """Location coefficients must all be given. The rest default to a symmetric, evenly shared mixture."""
    table, theta = table_from_names(values, layout), layout.blank()
    missing = np.isnan(table)
    if missing[:, layout.span["location"]].any():
        j, at = np.argwhere(missing[:, layout.span["location"]])[0]
        raise ValueError(
            f"start has no value for {layout.entry_names[j][at]!r}. Give every location coefficient."
        )
    for part, span in layout.span.items():
        theta[:, span] = sample.bases[part].to_whitened(np.nan_to_num(table[:, span]))
    scale, gate = layout.span["scale"], layout.span["gate"]
    theta[missing[:, scale].all(axis=1), scale] = -sample.scale_offset * sample.means["scale"]
    if not layout.gated or missing[:, gate].all():
        theta[:, gate] = np.log(_proportions(values, layout.k))[:, None] * sample.means["gate"]
    if layout.family.skewed:
        theta[:, SKEW] = np.nan_to_num(table[:, SKEW])
    if layout.estimates_df:
        theta[:, TAIL] = np.where(missing[:, TAIL], theta[:, TAIL], 1 / table[:, TAIL])
    return layout.tidy(theta)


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
