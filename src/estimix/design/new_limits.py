"""Reads how new rows are observed: as the fit's were, unless the caller says otherwise."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats
from estimix.design.censoring import Limits, check_limits, given_limits, recorded_ends
from estimix.design.encoder import FormulaEncoder, new_table, table_if_named
from estimix.design.observation import Observation, Scheme, observe
from estimix.design.recording import recorded_columns
from estimix.design.selection import RowFilter
from estimix.design.table import NamedColumns, Rows

# Each option, and the limits that it gives.
LIMIT_OPTIONS = {
    "censor": ("censor_low", "censor_high"),
    "truncate": ("floor", "ceiling"),
    "rounded": ("step",),
}


def split_limits(given: dict[str, Any], observed: bool) -> dict[str, Any]:
    """Takes ``censor``, ``truncate`` and ``rounded`` out of the options, and returns those that are given."""
    limits = {name: value for name in LIMIT_OPTIONS if (value := given.pop(name, None)) is not None}
    if limits and not observed:
        raise ValueError(f"{next(iter(limits))}= describes the observed response, so it needs observed=True.")
    return limits


def new_limits(
    fitted: Observation | None,
    discrete: bool,
    new: Any,
    index: pd.Index,
    options: Mapping[str, Any],
    rounds: bool = True,
) -> dict[str, Floats]:
    """The limits of the rows of ``new``, or of the fit if that is None, with NaN where they are missing.

    Each of `LIMIT_OPTIONS` that is in ``options`` replaces the fit's. The step is read only if ``rounds``.
    """
    scheme = Scheme(discrete=discrete) if fitted is None else fitted.scheme
    given = given_limits(*(options.get(name) for name in LIMIT_OPTIONS))
    kept = {
        name: option
        for option, names in LIMIT_OPTIONS.items()
        if options.get(option) is None
        for name in names
    }
    if not rounds:
        kept.pop("step", None)
    table, limits = table_if_named(new), {}
    if new is None and fitted is not None:
        limits = {name: values for name, values in fitted.limits.items() if name in kept}
    for name, source in scheme.sources.items():
        if new is not None and name in kept:
            given[name] = _found(source, table, kept[name])
    limits |= Limits(given, Rows(len(index), index, "new"), table).on_rows(RowFilter(len(index)))
    if scheme.starts_at_one and "floor" in limits:
        limits["floor"] = np.where(limits["floor"] == 0, 1.0, limits["floor"])
    encoder = scheme.encoder
    if (
        new is not None
        and "floor" in kept
        and isinstance(encoder, FormulaEncoder)
        and len(encoder.names) == 3
    ):
        ((atom, _),) = encoder.products[0]
        entry = FormulaEncoder(encoder.names[:1], encoder.products[:1], {atom: encoder.features[atom]})
        for name in entry.variables:
            _found(name, table, "truncate")
        limits["floor"] = np.maximum(entry.encode(new_table(new))[:, 0], limits.get("floor", -np.inf))
    check_limits(limits, scheme, index)
    return limits


def _found(source: float | str | None, table: NamedColumns | None, option: str) -> float | str:
    if source is None or (isinstance(source, str) and (table is None or table.find(source) is None)):
        column = f"the column {source!r}, or " * (source is not None)
        raise ValueError(f"New rows need their own limits, as the fitted rows had: give {column}{option}=.")
    return source


def new_observation(
    fitted: Observation | None,
    discrete: bool,
    new: Any,
    index: pd.Index,
    options: Mapping[str, Any],
    columns: list[Floats] | None,
) -> Observation:
    """What is seen of these rows, whose response is in ``columns``. Without them, every row's is missing."""
    if fitted is not None and new is None:
        if not options:
            return fitted
        columns = list(recorded_columns(fitted).values())
    scheme = Scheme(discrete=discrete) if fitted is None else fitted.scheme
    limits = new_limits(fitted, discrete, new, index, options)
    if columns is None:
        return unseen(len(index), limits, scheme)
    return observe(*recorded_ends(columns, limits, scheme, "the new response", index), scheme)


def unseen(count: int, limits: dict[str, Floats], scheme: Scheme) -> Observation:
    """Rows that have limits, but no response."""
    return observe(np.full(count, np.nan), np.full(count, np.nan), limits, scheme)


def new_ends(fitted: Observation | None, new: Any, kinds: tuple[str, ...]) -> list[Floats] | None:
    """The arguments of ``Surv`` or ``interval``, if the response is of these kinds and ``new`` holds them."""
    if fitted is None or fitted.scheme.kind not in kinds:
        return None
    encoder, table = fitted.scheme.encoder, table_if_named(new)
    if not isinstance(encoder, FormulaEncoder) or not table or not all(map(table.find, encoder.variables)):
        return None
    return list(encoder.encode(table).T[-2:])


def to_simulate(
    fitted: Observation | None, discrete: bool, new: Any, index: pd.Index, options: Mapping[str, Any]
) -> Observation:
    """For a `Recorder`. New rows' times of censoring are drawn afresh, but their intervals are followed."""
    return new_observation(fitted, discrete, new, index, options, new_ends(fitted, new, ("interval",)))
