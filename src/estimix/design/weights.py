"""Reads and checks ``weights``, ``freq_weights``, ``cluster``, ``group`` and ``trials``."""

import re
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.design.categories import factorize, refuse_twins
from estimix.design.design import Design
from estimix.design.encoder import table_if_named
from estimix.design.groups import Groups
from estimix.design.limits import MAX_LEVELS
from estimix.design.selection import RowFilter
from estimix.design.table import NamedColumns, Rows, is_table
from estimix.design.values import Values, as_floats, check_finite, is_text, missing_rows
from estimix.design.ways import MAX_WAYS, read_ways

_MAX_COUNT = 2.0**53  # past this, float64 no longer counts in ones


class RowOptions:
    """The options that give one value a row, each as a column's name or as a vector."""

    def __init__(self, options: dict[str, Any], rows: Rows, table: NamedColumns | None) -> None:
        self.values: dict[str, Values] = {}
        self._labels: dict[str, str] = {}
        trials: Any = options.get("trials")
        self._trials_source = trials if pd.api.types.is_scalar(trials) else None
        self._group_name = group if isinstance(group := options.get("group"), str) else None
        ways = _cluster_ways(options.get("cluster"), rows.count)
        self._ways = {way: given if isinstance(given, str) else way for way, given in ways.items()}
        for option, given in ({**options, "cluster": None} | ways).items():
            if given is None:
                continue
            self._labels[option] = what = f"{option} (column {given!r})" if isinstance(given, str) else option
            if isinstance(given, str):
                given = _named_column(option, given, table)
                if table and table.rows is not rows and table.rows.index is not None and given.ndim == 1:
                    given = pd.Series(given, table.rows.index)  # other rows than the table's go by label
            elif option == "trials" and isinstance(given, Real):
                given = np.full(rows.count, given)
            elif lists_names(given, rows.count) and table is not None:
                _refuse_several_columns(option, given, table)
            values = rows.read_vector(given, what)
            self.values[option] = values if self._holds_labels(option) else as_floats(values, what)

    def _holds_labels(self, option: str) -> bool:
        return option == "group" or option in self._ways

    def drop_missing(self, selection: RowFilter) -> None:
        for values in self.values.values():
            selection.drop(missing_rows(values))

    def drop_weightless(self, selection: RowFilter) -> None:
        """Check the weights. A row of zero weight is left out, as if it had never been there."""
        for option, values in self.values.items():
            if self._holds_labels(option):
                continue
            used, what = selection.take(values), self._labels[option]
            check_finite(used, what)
            if (least := used.min()) < 0:
                raise ValueError(f"{what} must not be negative, but holds {least:g}.")
            if option == "freq_weights":
                _check_counts(used, what)
            elif option == "trials":
                _check_trials(used, what)
            if least == 0:
                selection.drop(values == 0)
            if selection.n_rows == 0:
                raise ValueError(f"{what} is zero in every row.")

    def attach(self, design: Design, selection: RowFilter) -> None:
        design.weights = selection.take(self.values.get("weights"))
        design.freq_weights = selection.take(self.values.get("freq_weights"))
        design.trials, design.trials_source = selection.take(self.values.get("trials")), self._trials_source
        if "group" in self.values:
            design.groups = Groups.read(selection.take(self.values["group"]), self._group_name)
        if self._ways:
            design.cluster, design.ways = read_ways([self._codes(way, selection) for way in self._ways])

    def _codes(self, way: str, selection: RowFilter) -> Ints:
        values = selection.take(self.values[way])
        codes, distinct = factorize(values, self._labels[way])
        if len(distinct) <= MAX_LEVELS and is_text(values):  # more are identifiers, in which case may matter
            refuse_twins(self._ways[way], distinct.tolist(), "make the column categorical")
        if len(distinct) < 2:
            raise ValueError(f"{self._labels[way]} must have at least two clusters, but has one.")
        return codes


def _cluster_ways(given: Any, n_rows: int) -> dict[str, Any]:
    """A name or a vector for each way of clustering, by what messages call it."""
    ways = [given]
    if isinstance(given, list | tuple) and 0 < len(given) < n_rows:
        if all(isinstance(each, str) or np.iterable(each) for each in given):
            ways = list(given)
    elif isinstance(given, pd.DataFrame | pd.MultiIndex):
        frame = given if isinstance(given, pd.DataFrame) else given.to_frame(allow_duplicates=True)
        ways = [column for _, column in frame.items()] or ways
    elif is_table(given) and len((table := NamedColumns(given, "cluster")).names):
        ways = [table.column(name) for name in table.names]
    elif isinstance(given, np.ndarray) and given.ndim == 2 and len(given) == n_rows and given.size:
        if given.shape[1] > 1 and (given == given[0]).all(axis=0).any():
            raise ValueError(
                "cluster must be one-dimensional, or have a column of several clusters for each way."
            )
        ways = list(given.T)
    if len(ways) > MAX_WAYS:
        raise ValueError(
            f"cluster has {len(ways):,} ways, past the limit of {MAX_WAYS}. "
            f"A vector of labels needs one for each of the {n_rows:,} rows."
        )
    if len(ways) == 1:
        return {} if given is None else {"cluster": ways[0]}
    return {f"cluster[{at}]": way for at, way in enumerate(ways)}


def new_trials(source: str | float | None, new: Any, index: pd.Index, trials: Any = None) -> Floats | None:
    """The trials of the new rows that ``index`` labels, with NaN where missing; None if nothing says.

    ``trials`` is a number, a column's name or a vector. Without it, the fit's ``source`` is read again.
    """
    table = table_if_named(new)
    if trials is None:
        if source is None or (isinstance(source, str) and (table is None or table.find(source) is None)):
            return None
        trials = source
    values = RowOptions({"trials": trials}, Rows(len(index), index, "new"), table).values["trials"]
    _check_trials(values[~np.isnan(values)], "trials")
    return values


def _check_trials(trials: Floats, what: str) -> None:
    bad = trials[(trials != np.floor(trials)) | (trials < 0) | (trials > _MAX_COUNT)]
    if len(bad):
        raise ValueError(f"{what} counts attempts, so it must hold whole numbers, not {float(bad[0])!r}.")


def _named_column(option: str, name: str, table: NamedColumns | None) -> Values:
    if table is None:
        raise TypeError(f"{option}={name!r} names a column, which needs a formula and data. Pass a vector.")
    if table.find(name) is None:
        ways = [way.strip() for way in re.split("[+,]", name.lstrip("~"))]
        if option == "cluster" and len(ways) > 1 and all(map(table.find, ways)):
            raise ValueError(f"For clusters in several ways, write cluster={ways!r}.")
        crossed = [way.strip() for way in re.split("[:^]", name.lstrip("~"))]
        if option == "cluster" and len(crossed) > 1 and all(map(table.find, crossed)):
            raise ValueError(
                f"For a cluster of each combination, write cluster=data.groupby({crossed!r}).ngroup()."
            )
        raise ValueError(f"{option}: {table.no_such_column(name)}")
    return table.column(name)


def lists_names(given: Any, n_rows: int) -> bool:
    """Whether this is a list of text too short to hold a label for each row."""
    return (
        isinstance(given, list | tuple) and 0 < len(given) < n_rows and any(isinstance(x, str) for x in given)
    )


def _refuse_several_columns(option: str, given: Sequence[Any], table: NamedColumns) -> None:
    if all(table.find(str(name)) is not None for name in given):
        raise ValueError(f"{option} takes one column's name, such as {given[0]!r}, not a list of names.")


def _check_counts(counts: Values, what: str) -> None:
    fractional = counts[counts != np.floor(counts)]
    if len(fractional):
        raise ValueError(
            f"{what} counts repeated rows, so it must hold whole numbers, not {float(fractional[0])!r}. "
            "Use weights= for relative weights."
        )
    if counts.max() > _MAX_COUNT or counts.sum() > _MAX_COUNT:
        raise ValueError(f"{what} adds up to more than the limit of 2**53.")
