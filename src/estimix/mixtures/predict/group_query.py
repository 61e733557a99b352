"""Rows that a fit with ``group=`` is asked about. They are read once, and answer under any theta."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats
from estimix.design.groups import Groups
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parameters import user_table
from estimix.mixtures.predict.conditional import Conditional, on_new_rows, on_sample
from estimix.mixtures.predict.new_groups import GroupReader, Measured, known, shared_rows
from estimix.mixtures.predict.new_rows import NewRows
from estimix.mixtures.predict.observed import Observed
from estimix.mixtures.predict.subjects import given_rows, grouped


class GroupQuery:
    """``rows`` is None for those that were fitted. Labels are read only ``by_group``, or with ``given``."""

    def __init__(
        self, model: Any, new: Any, rows: NewRows | None, labels: Any, given: Any, by_group: bool
    ) -> None:
        if model.source.groups is None:
            raise ValueError("given= is for a model that was fitted with group=.")
        reader = GroupReader(model.layout, model.source, model.sample.observation)
        self.model, self.rows, self.is_informed = model, rows, given is not None
        self.groups: Groups | str = reader.own if rows is None else "The rows' groups were not read."
        if rows is not None and (by_group or self.is_informed):
            self.rows, self.groups = reader.groups(new, rows, labels)
        if self.is_informed:
            groups = known(self.groups)
            self.measured = measured = reader.given(given, new, self.rows, groups)
            used, self.codes = shared_rows(reader.own if measured is None else measured.groups, groups)
            count = model.sample.rows if measured is None else len(measured.y)
            self.used = slice(None) if len(used) == count else used
            self.y = model.sample.response(self.used) if measured is None else measured.y[self.used]

    def is_plain(self, conditional: Conditional) -> bool:
        """Whether each row's distribution follows from its own predictors, as it does without groups."""
        has_effects = conditional.subjects is not None and conditional.subjects.effects is not None
        is_truncated = isinstance(conditional, Observed) and np.isfinite(conditional.bounds[:2]).any()
        return not (self.is_informed or has_effects or is_truncated)

    def under(self, theta: Floats) -> Conditional:
        """The latent distribution."""
        layout, sample, groups = self.model.layout, self.model.sample, self.groups
        table = user_table(theta, layout, sample.coordinates)
        if self.rows is None:
            own = fitted = on_sample(theta, layout, sample, self.model.source.index.view())
        elif isinstance(groups, str):
            own = grouped(on_new_rows(table, layout, *self.rows), groups, 0)
        else:
            own = grouped(on_new_rows(table, layout, *self.rows), groups.codes, len(groups.labels))
        if not self.is_informed:
            return own.latent()
        count = len(known(groups).labels)
        if self.measured is not None:
            past = grouped(on_measured(table, layout, self.measured).take(self.used), self.codes, count)
        elif self.rows is None:
            past = fitted
        else:
            past = on_sample(theta, layout, sample, pd.RangeIndex(len(self.y)), self.used)
            repeats = sample.within_weights
            past = grouped(past, self.codes, count, None if repeats is None else repeats[self.used])
        return given_rows(replace(own, observation=None), past, self.y)


def on_measured(table: Floats, layout: Layout, measured: Measured) -> Conditional:
    return on_new_rows(table, layout, *measured.rows, observation=measured.observation)
