"""The rows of a posterior's draws: the parameters, the smoothing sds, and the smooths' coefficients."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from estimix.aliases import Ints
from estimix.design import Design
from estimix.design.smooths.smooth import Curve, Smooth
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parts import CurveColumns, Part


class Smoothed(NamedTuple):
    """A curve with sds of its own: one ``component``'s or, if that is None, those that all have in common."""

    part: Part
    at: int  # among the part's curves
    component: int | None
    sds: slice  # of all the sds

    @property
    def curve(self) -> CurveColumns:
        return self.part.curves[self.at]

    @property
    def span(self) -> slice:
        return self.part.curve_spans[self.at]

    def learnt(self, design: Design) -> tuple[Smooth, Curve]:
        terms = design.blocks[self.part.name].smooths
        return [(term.smooth, curve) for term in terms for curve in term.smooth.curves][self.at]

    @property
    def sd_labels(self) -> list[str]:
        return [f"sd{which}({self.curve.label})" for which in _sd_marks(self.curve)]

    @property
    def prefix(self) -> str:
        return self.part.name + ("" if self.component is None else f"[{self.component}]")


class Drawn:
    """Instances are shared, and never changed.

    Attributes
    ----------
    names, hidden : tuple of str
        The rows that a posterior reports, and those after them.
    sds : slice
        The rows of the sds.
    entries, positions : integers
        The other rows, and their places in the flattened table.
    sources : k x width integers
        The row behind each entry of the table, or -1 where it is held.
    own_sds : integers
        The rows of each component's own sds, with a row for each component.
    """

    def __init__(self, layout: Layout) -> None:
        self.curves: list[Smoothed] = []
        is_hidden, count = np.zeros(layout.slots.shape, dtype=bool), 0
        for part in layout.parts.values():
            for at, (curve, span) in enumerate(zip(part.curves, part.curve_spans, strict=True)):
                is_hidden[:, span] = is_hidden[:, part.span.start + np.array(curve.straight, np.intp)] = True
                for j in [None] if layout.tied[span.start] or part.name == "gate" else range(layout.k):
                    self.curves.append(
                        Smoothed(part, at, j, slice(count, count := count + len(_sd_marks(curve))))
                    )
        is_hidden[1:, layout.tied_in_table] = is_hidden[0, layout.span["gate"]] = False
        hidden, names = np.flatnonzero(is_hidden), [name for row in layout.entry_names for name in row]
        sds = [f"{each.prefix}:{label}" for each in self.curves for label in each.sd_labels]
        self.names, self.hidden = (*layout.names, *sds), tuple(names[at] for at in hidden.tolist())
        self.sds, self.size = slice(len(layout.names), len(self.names)), len(self.names) + len(hidden)
        self.entries, self.positions = (
            np.delete(np.arange(self.size), self.sds),
            np.append(layout.positions, hidden),
        )
        self.sources = np.full(layout.slots.shape, -1)
        self.sources.flat[self.positions] = self.entries
        self.sources[:, layout.tied_in_table] = self.sources[0, layout.tied_in_table]
        self.own_sds = np.array([self._sds_of(j) for j in range(layout.k)])

    def _sds_of(self, j: int) -> Ints:
        rows = np.arange(self.sds.start, self.sds.stop)
        return np.concatenate([rows[:0], *(rows[each.sds] for each in self.curves if each.component == j)])


_KNOWN: WeakKeyDictionary[Layout, Drawn] = WeakKeyDictionary()


def drawn_of(layout: Layout) -> Drawn:
    return _KNOWN.get(layout) or _KNOWN.setdefault(layout, Drawn(layout))


def _sd_marks(curve: CurveColumns) -> tuple[str, ...]:
    """A tensor has one along each of its covariates."""
    return ("1", "2") if curve.kind == "te" else ("",)
