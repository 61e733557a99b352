"""Reads the groups of new rows, and what has been measured of those groups."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.design import Observation
from estimix.design.encoder import response_transform, table_if_named
from estimix.design.groups import Groups
from estimix.design.table import Rows, is_table
from estimix.design.values import as_floats, missing_rows
from estimix.mixtures.model.grouped_design import ROUNDING
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.source import Source
from estimix.mixtures.predict.new_rows import NewRows, read_new_response, read_new_rows

FITTED = "fitted"


class Measured(NamedTuple):
    """Rows in their groups, with their responses."""

    rows: NewRows
    groups: Groups
    y: Floats
    observation: Observation | None


class GroupReader:
    """Reads rows as those of a model with ``group=`` were read. ``fitted`` is how those were observed."""

    def __init__(self, layout: Layout, source: Source, fitted: Observation | None) -> None:
        if source.groups is None:
            raise ValueError(
                "This is for a model that was fitted with group=, which ties a subject's rows together."
            )
        self.layout, self.source, self.fitted, self.own = layout, source, fitted, source.groups

    def groups(
        self, new: Any, rows: NewRows, labels: Any = None, what: str = "new"
    ) -> tuple[NewRows, Groups | str]:
        """The rows, blank where they have no label, and their groups; or why they have none."""
        name, count = self.own.name, len(rows.labels)
        table = table_if_named(new)
        if isinstance(labels, str) and table is not None:
            name, values = labels, table.column(labels)
        elif labels is not None:
            values = _rows_of(new, rows).read_vector(labels, "group")
        elif name is not None and table is not None and table.find(name):
            values = table.column(name)
        else:
            column = f"the column {name!r}" if name is not None and table is not None else "its rows' labels"
            other = " Or pass them as group=." * (what == "new")
            return rows, (
                f"The rows of a group belong together, so {what} needs {column}. Rows of different "
                f"subjects take different labels.{other}"
            )
        missing = missing_rows(values)
        kept = np.arange(count) if missing is None else np.flatnonzero(~missing)
        if count and not len(kept):
            return rows, f"Every group label of {what} is missing."
        groups = Groups.read(values if missing is None else values[kept], name)
        if self.layout.gated:
            self._check_gate(rows.matrices["gate"][kept], groups, what)
        if missing is None:
            return rows, groups
        codes = np.zeros(count, np.intp)
        codes[kept] = groups.codes
        blank = rows.offsets.get("location", 0) + np.where(missing, np.nan, 0)
        return rows._replace(offsets={**rows.offsets, "location": blank}), groups._replace(codes=codes)

    def _check_gate(self, matrix: Floats, groups: Groups, what: str) -> None:
        for name, column in zip(self.source.encoders["gate"].names, matrix.T, strict=False):
            present = ~np.isnan(column)
            some = groups._replace(codes=groups.codes[present])
            tolerance = ROUNDING * np.abs(column[present]).max(initial=0)
            if present.any() and (where := some.first_varying(column[present], tolerance)):
                raise ValueError(f"gate has {name!r}, which varies within a group of {what} ({where}).")

    def measured(self, new: Any, y: Any, options: Mapping[str, Any], what: str = "new") -> Measured:
        """``new`` holds the response, unless that is given as ``y``."""
        rows = read_new_rows(self.layout, self.source, new, options)
        rows, groups = self.groups(new, rows, options.get("group"), what)
        return self.with_response(new, rows, known(groups), y, what)

    def with_response(self, new: Any, rows: NewRows, groups: Groups, y: Any, what: str) -> Measured:
        columns = None if y is None else self._columns(y, _rows_of(new, rows), what)
        discrete = self.layout.family.discrete
        seen = read_new_response(self.source, self.fitted, discrete, new, rows.labels, {}, columns)
        if seen is None:
            raise ValueError(
                f"{what} does not hold the response, {self.source.response}. It is NaN where it has not "
                "been measured."
            )
        return Measured(rows, groups, *((seen.y, seen) if isinstance(seen, Observation) else (seen, None)))

    def _columns(self, y: Any, rows: Rows, what: str) -> list[Floats]:
        if self.fitted is not None and self.fitted.scheme.encoder is not None:
            raise ValueError(f"The response is {self.source.response}, so {what} must hold its columns.")
        if (transform := response_transform(self.source.response_encoder)) is not None:
            raise ValueError(
                f"The response is {transform}, so a vector could be on either scale. Pass a frame that "
                "holds the response's column."
            )
        if self.fitted is not None and self.fitted.scheme.kind == "interval":
            return list(as_floats(rows.read(y, "the response"), "the response").reshape(rows.count, 2).T)
        return [as_floats(rows.read_vector(y, "the response"), "the response")]

    def given(self, given: Any, new: Any, rows: NewRows | None, groups: Groups) -> Measured | None:
        """What ``given=`` holds; None for the rows that were fitted."""
        if isinstance(given, str):
            if given != FITTED:
                raise ValueError(f"given must be a frame, a vector or {FITTED!r}, not {given!r:.80}.")
            if rows is not None and self.own.are_drawn:
                raise ValueError("A refit has groups of its own. Pass the data as given=, not 'fitted'.")
            return None
        if is_table(given):
            return self.measured(given, None, {}, "given")
        if rows is None:
            raise ValueError("A vector in given= has a response for each row of new, so it needs new too.")
        return self.with_response(new, rows, groups, given, "given")


def _rows_of(new: Any, rows: NewRows) -> Rows:
    is_labelled = isinstance(new, pd.DataFrame | pd.Series)
    return Rows(len(rows.labels), rows.labels if is_labelled else None, "new")


def known(groups: Groups | str) -> Groups:
    if isinstance(groups, str):
        raise ValueError(groups)
    return groups


def places(labels: pd.Index, among: pd.Index) -> Ints:
    """Where each label lies ``among`` others, or -1."""
    found = among.get_indexer(labels)
    if len(labels) and len(among) and (found < 0).all():
        one, other = labels[:1].tolist()[0], among[:1].tolist()[0]
        if isinstance(one, str) != isinstance(other, str):
            raise ValueError(
                f"The group labels of new and of given differ in kind, as {one!r} and {other!r} do."
            )
    return found


def shared_rows(groups: Groups, wanted: Groups) -> tuple[Ints, Ints]:
    """The rows of ``groups`` that belong to one of those ``wanted``, and their codes there."""
    codes = np.full(len(groups.labels), -1)
    found = np.arange(len(codes)) if groups is wanted else places(wanted.labels, groups.labels)
    codes[found[found >= 0]] = np.flatnonzero(found >= 0)
    codes = codes[groups.codes]
    rows = np.flatnonzero(codes >= 0)
    return rows, codes[rows]
