"""The classes and groups of a fit, at its estimates."""

from collections.abc import Callable
from typing import Any

from estimix.aliases import Floats
from estimix.mixtures.predict.classes import ClassReports
from estimix.mixtures.predict.conditional import Conditional
from estimix.mixtures.predict.group_query import on_measured
from estimix.mixtures.predict.new_groups import GroupReader, Measured
from estimix.mixtures.predict.subjects import Evidence, group_logliks, grouped, weigh
from estimix.parallel.threads import blas_threads


class FittedClasses(ClassReports):
    """The part of `MixtureFit` that has a value for each class or group."""

    _table: Floats
    _once: Callable[[str, Callable[[], Any]], Any]
    _conditional: Callable[[], Conditional]
    _response: Callable[[], Floats]
    _membership: Callable[[], Floats]

    def _evidence(self) -> Evidence:
        return self._once("evidence", lambda: weigh(self._conditional(), self._response()))

    def _unit_membership(self) -> Floats:
        if self.model.sample.groups is None:
            return self._membership()
        return self._once("group membership", lambda: self._evidence().membership())

    def _unit_weights(self) -> Floats | None:
        sample = self.model.sample
        return sample.row_weights if sample.groups is None else sample.groups.weights

    def _every_table(self) -> Floats:
        return self._table[None]

    def _effect_moments(self) -> tuple[Floats, Floats]:
        return self._once("effects", lambda: self._evidence().effect_moments())

    def _reader(self) -> GroupReader:
        return GroupReader(self.model.layout, self.model.source, self.model.sample.observation)

    def _new_membership(self, measured: Measured) -> Floats:
        return weigh(self._on_measured(measured), measured.y).membership()

    def _new_logliks(self, measured: Measured) -> Floats:
        return group_logliks(self._on_measured(measured), measured.y)

    def _on_measured(self, measured: Measured) -> Conditional:
        with blas_threads(1):
            own = on_measured(self._table, self.model.layout, measured)
        return grouped(own, measured.groups.codes, len(measured.groups.labels))
