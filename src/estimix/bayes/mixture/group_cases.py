"""A posterior's rows in their groups, handed out in batches that never split one."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.bayes.cases import BATCH_VALUES, Batch, Cases
from estimix.bayes.mixture.tables import as_rows
from estimix.bayes.model import PredictorRows, RowGroups
from estimix.caching import cached_property
from estimix.design import Design, Observation
from estimix.mixtures.model.groups import SampleGroups
from estimix.mixtures.predict.members import Members, runs_of
from estimix.mixtures.predict.new_groups import Measured


class History(NamedTuple):
    """Rows that were measured, with their responses."""

    cases: "GroupCases"
    y: Floats


class GroupCases(Cases):
    """``weights`` has one for each group. ``given`` tells of the same groups, under the same codes."""

    def __init__(
        self, plain: Cases, members: Members, weights: Floats | None = None, given: History | None = None
    ) -> None:
        super().__init__(plain.count, self._read, weights)
        self.plain, self.members, self.given, self.n_units = plain, members, given, members.count

    @classmethod
    def fitted(cls, design: Design) -> "GroupCases":
        assert design.groups is not None
        codes, weighting = design.groups.codes, design.weighting()
        weights, repeats = SampleGroups.of(codes, weighting).weights, weighting.total
        if weights is not None and repeats is not None:
            repeats = repeats / weights[codes]
        return cls(Cases.of_design(design, None), Members(codes, len(design.groups.labels), repeats), weights)

    @classmethod
    def measured(cls, measured: Measured) -> "GroupCases":
        rows = as_rows(measured.rows)._replace(observation=measured.observation)
        return cls(Cases.of_rows(rows), Members(measured.groups.codes, len(measured.groups.labels)))

    def recoded(self, rows: Ints, codes: Ints, count: int) -> "GroupCases":
        """Some rows with their weights, among other groups."""
        repeats = None if self.members.repeats is None else self.members.repeats[rows]
        return GroupCases(self.plain.take(rows), Members(codes, count, repeats))

    def observed_as(self, seen: Observation) -> "GroupCases":
        return GroupCases(self.plain.observed_as(seen), self.members, self.weights, self.given)

    def take(self, rows: Ints) -> "GroupCases":
        """Each copy of a row counts once, and stays in its group."""
        members = replace(self.members, codes=self.members.codes[rows], repeats=None)
        return GroupCases(self.plain.take(rows), members, self.weights, self.given)

    @cached_property
    def loads(self) -> Ints:
        """The rows that must be held for each group."""
        return self.members.sizes + (0 if self.given is None else self.given.cases.members.sizes)

    @property
    def load(self) -> int:
        return int(self.loads.sum())

    def batches(self, row_cost: int) -> Iterator[Batch]:
        for units in runs_of(self.loads, BATCH_VALUES // row_cost):
            groups = np.arange(units.start, units.stop)
            if len(rows := self.members.rows_of(groups)):
                weights = None if self.weights is None else self.weights[units]
                yield Batch(rows, self._among(rows, groups), weights, units)

    def _read(self, which: Any) -> PredictorRows:
        return self._among(which, np.unique(self.members.codes[which]))

    def _among(self, which: Any, groups: Ints) -> PredictorRows:
        """These rows, coded by their place in the sorted ``groups``."""
        members, given = self.members, None
        if self.given is not None:
            rows = self.given.cases.members.rows_of(groups)
            given = self.given.cases._among(rows, groups), self.given.y[rows]
        repeats = None if members.repeats is None else members.repeats[which]
        coded = RowGroups(np.searchsorted(groups, members.codes[which]), len(groups), repeats, given)
        return self.plain.read(which)._replace(groups=coded)
