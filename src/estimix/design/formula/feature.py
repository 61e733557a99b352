"""One factor of a formula, from raw columns to numbers or level codes."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from formulaic import FactorValues

from estimix._core.linalg.columns import all_finite
from estimix.aliases import Floats
from estimix.design.categories import Coding
from estimix.design.formula.expression import Expression
from estimix.design.formula.frame import Frame
from estimix.design.formula.scope import Categories
from estimix.design.limits import check_width
from estimix.design.table import listed
from estimix.design.values import (
    Mask,
    Values,
    as_floats,
    as_values,
    check_finite,
    kind_of,
    missing_rows,
    settle,
)

# Level codes for a categorical feature, else a list of float64 columns.
Evaluated = Any


class Feature:
    """A column or an expression. It learns its kind, levels and transforms from the fitted rows."""

    def __init__(self, name: str, expression: Expression | None) -> None:
        self.name, self.expression = name, expression
        self.variables = (name,) if expression is None else expression.variables
        self.required = self.variables if expression is None else expression.reach.required
        self.is_local = expression is None or expression.is_local
        self.kinds: dict[str, str] = {}
        self.zones: dict[str, Any] = {}
        self.coding: Coding | None = None
        self.labels = [name]
        self.redundant: int | None = None  # the column of a basis that an intercept makes redundant
        self.is_row_wise = True
        self.is_boolean = False
        self.may_be_infinite = False  # as the end of an interval may

    @property
    def spans_intercept(self) -> bool:
        return self.coding is not None or self.redundant is not None

    def conform(self, columns: dict[str, Values]) -> None:
        """Make new columns mean to the code what the fitted ones did."""
        for name, zone in self.zones.items():
            if getattr((times := settle(columns[name])).dtype, "tz", None) is not None:
                columns[name] = times.tz_convert(zone)
        for name, kind in self.kinds.items():
            # Labels that are all missing would pass for numbers.
            if kind == "labels" and name not in self.required and np.all(pd.isna(columns[name])):
                columns[name] = pd.array([None] * len(columns[name]), dtype="string")

    def raw(self, frame: Frame, used: Mask | None = None) -> "Raw":
        """The feature's values on these rows, before any coding."""
        if self.expression is None:
            return Raw(frame.columns[self.name])
        if not self.expression.can_run:
            self.require_row_wise()
        raw = _unpack(self.name, self.expression.evaluate(frame, used))
        if len(raw.values) != frame.n_rows:
            raise ValueError(f"{self.name} gives {len(raw.values):,} values for {frame.n_rows:,} rows.")
        return raw

    def raw_despite_gaps(self, frame: Frame, complete: Mask) -> "Raw | None":
        """`raw`, or None if the missing values stop the code or spread to the ``complete`` rows."""
        assert self.expression is not None
        was_learnt = self.expression.learnt
        with suppress(ValueError):
            raw = self.raw(frame)
            is_spoilt = any(np.any(pd.isna(summary)) for summary in self.expression.summaries.values())
            if not is_spoilt and missing_rows(raw.values[complete]) is None:
                return raw
        if not was_learnt:
            self.expression.forget()
        return None

    def learn_inputs(self, raw: "Raw", frame: Frame) -> None:
        """What the columns hold, and whether a row's value needs the other rows."""
        self.kinds = {name: kind_of(frame.columns[name]) for name in self.variables}
        for name, kind in self.kinds.items():
            if kind == "dates" and (zone := getattr(frame.columns[name].dtype, "tz", None)) is not None:
                self.zones[name] = zone
        if self.expression is not None and self.expression.may_mix_rows:
            reach = self.expression.reach
            self.is_row_wise = not reach.runs and (reach.looks_back or self._agrees_on_a_few_rows(raw, frame))

    def learn(self, raw: "Raw", frame: Frame, numeric: bool = False) -> Evaluated:
        self.learn_inputs(raw, frame)
        if numeric and raw.marked:
            raise ValueError(f"The response {self.name} must hold numbers, not categories.")
        if not numeric and raw.values.ndim == 1 and (raw.marked or kind_of(raw.values) == "labels"):
            self._refuse_missing(raw)
            self.coding, codes = Coding.learn(self.name, raw.values, raw.marked)
            return codes
        self.is_boolean = raw.values.dtype.kind == "b"
        if raw.values.ndim == 2:
            check_width(self.name, raw.values.shape[1])
            self.labels = [f"{self.name}[{field}]" for field in raw.fields or range(raw.values.shape[1])]
            self.redundant = raw.redundant
        return self._numbers(raw)

    def require_row_wise(self) -> None:
        if not self.is_row_wise:
            raise ValueError(
                f"{self.name} depends on the other rows, so it cannot be worked out for new ones. "
                "Use scale() or center(), or add it to the data as a column."
            )

    def apply(self, raw: "Raw", frame: Frame) -> Evaluated:
        """The feature on new rows, coded as it was in fitting."""
        self.require_row_wise()
        if self.coding is not None:
            self._refuse_missing(raw)
            return self.coding.codes(raw.values)
        numbers = self._numbers(raw)
        for name, kind in self.kinds.items():
            values = frame.columns[name]
            if kind_of(values) != kind and not np.all(pd.isna(values)):
                raise ValueError(f"Column {name!r} held {kind} in fitting, but now holds {kind_of(values)}.")
        if len(numbers) != len(self.labels):
            raise ValueError(
                f"{self.name} had {len(self.labels)} columns in fitting, but now has {len(numbers)}."
            )
        return numbers

    def names(self, reduced: bool) -> list[str]:
        if self.coding is not None:
            return self.coding.names(reduced)
        return self._without_redundant(self.labels) if reduced else self.labels

    def columns(self, evaluated: Evaluated, reduced: bool) -> list[Floats]:
        if self.coding is not None:
            return self.coding.columns(evaluated, reduced)
        return self._without_redundant(evaluated) if reduced else evaluated

    def _without_redundant(self, items: list[Any]) -> list[Any]:
        return [item for at, item in enumerate(items) if at != self.redundant]

    def _numbers(self, raw: "Raw") -> list[Floats]:
        what = self.name if self.expression else f"Column {self.name!r}"
        numbers = as_floats(raw.values, what)
        checked = np.where(np.isinf(numbers), 0.0, numbers) if self.may_be_infinite else numbers
        if self.expression is None:
            check_finite(checked, what)
        elif not all_finite(checked):
            n_bad = np.count_nonzero(~np.isfinite(checked).reshape(len(numbers), -1).all(axis=1))
            raise ValueError(
                f"{self.name} is infinite or undefined in {n_bad:,} of {len(numbers):,} rows. Check "
                f"{listed(self.variables)} for values outside its domain, such as zero or less under a log."
            )
        return [numbers] if numbers.ndim == 1 else list(numbers.T)

    def _refuse_missing(self, raw: "Raw") -> None:
        if self.expression is not None and (missing := missing_rows(raw.values)) is not None:
            raise ValueError(f"{self.name} gives no level for {missing.sum():,} rows.")

    def _agrees_on_a_few_rows(self, raw: "Raw", frame: Frame) -> bool:
        """Whether three rows get the same values alone as among the rest, as prediction needs."""
        rows = np.unique([frame.n_rows // 3, 2 * frame.n_rows // 3, frame.n_rows - 1])
        whole = raw.values[rows]
        try:
            alone = self.raw(frame.take(rows)).keep(None).values
        except ValueError:
            return False
        if whole.dtype.kind == alone.dtype.kind == "f" and whole.shape == alone.shape:
            return all_finite(whole.astype(np.float64)) and np.allclose(
                alone, whole, rtol=1e-9, atol=1e-12 * np.abs(whole).max()
            )
        return whole.tolist() == alone.tolist()


class Raw:
    """A feature's values, one or several a row, with what its expression said about them."""

    def __init__(self, values: Values, marked: Categories | None = None) -> None:
        self.values, self.marked = values, marked
        self.fields: list[Any] | None = None
        self.redundant: int | None = None

    def missing(self) -> Mask | None:
        return missing_rows(self.values)

    def keep(self, rows: Mask | None) -> "Raw":
        self.values = settle(self.values if rows is None else self.values[rows])
        return self


def _unpack(name: str, result: Any) -> Raw:
    """Read what an expression gave: a vector, a matrix, named columns, or ``C()`` of a vector."""
    if isinstance(result, Categories):
        return Raw(_unpack(name, result.values).values, result)
    metadata = None
    if isinstance(result, FactorValues):
        metadata, result = result.__formulaic_metadata__, result.__wrapped__
    fields = metadata.column_names if metadata else None
    if isinstance(result, dict | pd.DataFrame):
        fields = list(result)
        result = np.array([as_floats(as_values(result[field], name), name) for field in fields]).T
    if pd.api.types.is_scalar(result) or callable(result):
        raise ValueError(f"{name} must give one value a row.")
    raw = Raw(as_values(result, name))
    if raw.values.ndim > 2:
        raise ValueError(f"{name} must give a vector or a matrix, not {raw.values.ndim} dimensions.")
    raw.fields = None if fields is None else list(fields)
    if metadata and metadata.spans_intercept and raw.fields:
        raw.redundant = raw.fields.index(metadata.drop_field)
    return raw
