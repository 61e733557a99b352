"""Rows that a fit with ``group=`` is asked about. They are read once, and answer under any theta."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.design import Observation
from estimix.design.groups import Groups
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parameters import user_table
from estimix.mixtures.model.random_effects import to_factor
from estimix.mixtures.predict.conditional import Conditional, on_new_rows, ungrouped_on_sample
from estimix.mixtures.predict.members import Members, runs_of
from estimix.mixtures.predict.new_groups import GroupReader, Measured, known, shared_rows
from estimix.mixtures.predict.new_rows import NewRows
from estimix.mixtures.predict.observed import Observed
from estimix.mixtures.predict.subjects import given_rows, grouped


class Side(NamedTuple):
    """Some of the ``new`` rows, or of the fitted ones if that is None, in groups by these ``codes``."""

    new: NewRows | None
    seen: Observation | None
    places: slice | Ints
    codes: Ints | str

    def take(self, rows: Ints, first: int) -> "Side":
        """Their groups are numbered again, from ``first``."""
        codes = self.codes if isinstance(self.codes, str) else self.codes[rows] - first
        places = rows if isinstance(self.places, slice) else self.places[rows]
        return self._replace(places=places, codes=codes)


class Piece(NamedTuple):
    """Whole groups: the rows that are ``asked`` about, and any that were measured, with their ``y``."""

    n_groups: int
    asked: Side
    past: Side | None = None
    y: Floats = np.empty(0)


class GroupQuery:
    """``rows`` is None for those that were fitted. Labels are read only ``by_group``, or with ``given``."""

    def __init__(
        self, model: Any, new: Any, rows: NewRows | None, labels: Any, given: Any, by_group: bool
    ) -> None:
        if model.source.groups is None:
            raise ValueError("given= is for a model that was fitted with group=.")
        reader, self.model = GroupReader(model.layout, model.source, model.sample.observation), model
        groups: Groups | str = reader.own if rows is None else "The rows' groups were not read."
        if rows is not None and (by_group or given is not None):
            rows, groups = reader.groups(new, rows, labels)
        codes, count = (groups, 0) if isinstance(groups, str) else (groups.codes, len(groups.labels))
        self.whole = Piece(count, Side(rows, None, slice(None), codes))
        if given is not None:
            measured = reader.given(given, new, rows, groups := known(groups))
            used, codes = shared_rows(reader.own if measured is None else measured.groups, groups)
            places = (
                slice(None)
                if len(used) == (model.sample.rows if measured is None else len(measured.y))
                else used
            )
            if measured is None:
                past, y = Side(None, None, places, codes), model.sample.response(places)
            else:
                past, y = Side(measured.rows, measured.observation, places, codes), measured.y[places]
            self.whole = self.whole._replace(past=past, y=y)

    def is_plain(self, conditional: Conditional) -> bool:
        """Whether each row's distribution follows from its own predictors, as it does without groups."""
        has_effects = conditional.subjects is not None and conditional.subjects.effects is not None
        is_truncated = isinstance(conditional, Observed) and np.isfinite(conditional.bounds[:2]).any()
        return not (self.whole.past is not None or has_effects or is_truncated)

    def under(self, theta: Floats, piece: Piece | None = None) -> Conditional:
        """The latent distribution, under one theta or a stack of them."""
        count, asked, past, y = piece or self.whole
        table = user_table(theta, self.model.layout, self.model.sample.coordinates)
        own = self._on(theta, table, asked, count).latent()
        return own if past is None else given_rows(own, self._on(theta, table, past, count), y)

    def pieces(self, rows: int, size: int) -> Iterator[tuple[slice | Ints, Piece]]:
        """Each holds about ``size`` rows, asked and measured. It comes with its places among the ``rows``."""
        count, asked, past, y = self.whole
        if rows + len(y) <= size:
            yield slice(None), self.whole
        elif isinstance(asked.codes, str):
            for places in np.array_split(np.arange(rows), rows // size + 1):
                yield places, Piece(0, asked.take(places, 0))
        else:
            own = Members(asked.codes, count)
            earlier = Members(np.asarray(asked.codes[:0] if past is None else past.codes), count)
            for run in runs_of(own.sizes + earlier.sizes, size):
                groups = np.arange(run.start, run.stop)
                places, used = own.rows_of(groups), earlier.rows_of(groups)
                yield (
                    places,
                    Piece(
                        len(groups),
                        asked.take(places, run.start),
                        past and past.take(used, run.start),
                        y[used],
                    ),
                )

    def _on(self, theta: Floats, table: Floats, side: Side, count: int) -> Conditional:
        layout, sample, (new, seen, places, codes) = self.model.layout, self.model.sample, side
        root = None
        if layout.effects and theta.ndim > 2:  # a correlation near 1 has too few digits to be differenced
            root = sample.coordinates.bases["random"].matrix @ to_factor(theta[..., 0, layout.span["random"]])
        if new is not None:
            rows = new if isinstance(places, slice) else new.take(places)
            return grouped(on_new_rows(table, layout, *rows, seen and seen.take(places), root), codes, count)
        own = ungrouped_on_sample(theta, layout, sample, self.model.source.index[places], places, root)
        repeats = sample.within_weights
        return grouped(own, codes, count, None if repeats is None else repeats[places])


def on_measured(table: Floats, layout: Layout, measured: Measured) -> Conditional:
    return on_new_rows(table, layout, *measured.rows, observation=measured.observation)
