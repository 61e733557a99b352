"""Averages over rows what a change in each variable does to a model's target."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, Protocol

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.design.dropped import NotIdentifiedError
from estimix.design.table import listed
from estimix.design.values import Values, as_floats, level_label
from estimix.results.effects.changes import Changes, Setting
from estimix.results.effects.rows import Columns, EffectRows, taken
from estimix.results.effects.variables import NoEffectError, Variables, one_value

CHUNK_ROWS, CHUNK_CELLS = 16_384, 1 << 20
PROBED_ROWS = 200
CODE_STEP = 1e-6  # of a variable's spread, for the derivatives of a formula's code
STRETCH = 100.0  # from that step to the one that the model takes, until the model has been asked


class Target(Protocol):
    """What the effects are on. If it ``is_linear`` in the columns, an additive variable needs one row."""

    is_linear: bool

    @property
    def location(self) -> Floats | None:
        """The sizes of the location's coefficients, if there is one set of them."""

    def follow(self, sums: Floats, leader: int, at: int) -> Floats:
        """From the sums of one column that is only in that location, those of another."""

    def at(self, base: Columns, changes: Changes) -> Any:
        """Whatever `between` needs of these rows."""

    def between(self, high: Any, low: Any, weights: Floats) -> Floats:
        """The weighted sum of the differences, with a row for each quantity."""

    def stretch(self, base: Columns, high: Changes, low: Changes) -> float:
        """By how much this step should be multiplied for the best derivative."""


def spaced_rows(count: int, most: int) -> Ints:
    """One at random from each of so many runs, as a fixed stride could keep in step with the data."""
    edges = np.arange(min(count, most) + 1) * count // min(count, most)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


class Averages:
    """The effects of ``names``. If ``is_lenient``, a variable that has none is left out, with a note.

    Attributes
    ----------
    levels : dict
        For each variable, as `Variables.levels` gives them.
    """

    def __init__(
        self,
        model: Variables,
        rows: EffectRows,
        names: Collection[str],
        held: Mapping[str, Values],
        extrapolate: bool,
        is_lenient: bool,
    ) -> None:
        self.model, self.rows, self.held = model, rows, held
        self.extrapolate, self.is_lenient = extrapolate, is_lenient
        self.levels: dict[str, dict[str, Any] | None] = {}
        self._steps: dict[str, tuple[float, float]] = {}
        self._followers: dict[str, tuple[str, int, int]] = {}  # each one's leader, and their two columns
        self._left_out: dict[str, str] = {}
        self._jumps: set[str] = set()
        self._known_shares: dict[str, float] = {}
        for name in names:
            try:
                self.levels[name] = model.levels(name, rows.variables.get(name))
                if self.levels[name] is None and name in rows.variables and name not in held:
                    self._note_missing(name)
            except NoEffectError as error:
                self.leave_out(name, error)

    def _note_missing(self, name: str) -> None:
        """A row whose value the formula fills in has no slope. As a zero, it would dilute the average."""
        is_known = ~pd.isna(self.rows.variables[name])
        if not is_known.all():
            if not (share := float(np.average(is_known, weights=self.rows.weights))):
                raise NoEffectError(f"{name} is missing in all these rows, so it has no slope.")
            self._known_shares[name] = share

    def leave_out(self, name: str, error: ValueError) -> None:
        if not self.is_lenient:
            raise error
        self.levels.pop(name, None)
        self._left_out[name] = str(error)

    @property
    def names(self) -> list[str]:
        return [
            label for name, own in self.levels.items() for label in ([name] if own is None else own) if label
        ]

    @property
    def notes(self) -> list[str]:
        factors = {name: own for name, own in self.levels.items() if own is not None}
        against = ", ".join(f"{name} = {level_label(own[''])}" for name, own in factors.items())
        notes = [f"Contrasts are against {against}."] if factors else []
        if self._jumps:
            notes.append(f"The slopes leave out any jumps in {listed(sorted(self._jumps))}.")
        notes += [f"The slope of {name} is over the rows that have it." for name in self._known_shares]
        return notes + [f"Left out: {reason}" for reason in self._left_out.values()]

    def of(self, target: Target, rows: EffectRows | None = None) -> Floats:
        """Effects x quantities x whatever the target sums; over all the rows, or over these."""
        rows = rows or self.rows
        totals: dict[str, Any] = dict.fromkeys(self.levels, 0.0)
        if not self._steps:
            self._choose_steps(target)
        moved = [name for name in self.levels if name not in self._followers]
        simple = [name for name in moved if target.is_linear and self.model.is_additive(name)]
        others = [name for name in moved if name not in simple]
        for names, some in ((simple, rows.take(np.zeros(1, np.intp))), (others, rows)):
            for setting, weights in self._chunks(some) if names else ():
                for name in [name for name in names if name in self.levels]:
                    try:
                        totals[name] += self._sums(target, setting, name, weights)
                    except NotIdentifiedError:
                        self.leave_out(name, _unidentified(name))
                self._jumps |= setting.jumps
        for name, (leader, *columns) in self._followers.items():
            totals[name] = target.follow(totals[leader], *columns)
        if not self.levels:
            raise ValueError(
                " ".join(["The model has no variable with an effect.", *self._left_out.values()])
            )
        return np.concatenate([totals[name] / self._known_shares.get(name, 1) for name in self.levels])

    def probe(self) -> Setting:
        """A few rows, from all parts of the data."""
        return self._setting(self.rows, spaced_rows(self.rows.size, PROBED_ROWS))

    def _setting(self, rows: EffectRows, which: slice | Ints) -> Setting:
        return Setting(
            self.model, rows.read(which), taken(rows.variables, which), self.held, self.extrapolate
        )

    def _chunks(self, rows: EffectRows) -> Iterator[tuple[Setting, Floats]]:
        width = sum(len(each.all_names) for each in self.model.encoders.values())
        step = int(np.clip(CHUNK_CELLS // max(width, 1), 256, CHUNK_ROWS))
        total = rows.size if rows.weights is None else rows.weights.sum()
        for start in range(0, rows.size, step):
            span = slice(start, min(start + step, rows.size))
            weights = np.ones(span.stop - start) if rows.weights is None else rows.weights[span]
            yield self._setting(rows, span), weights / total

    def _choose_steps(self, target: Target) -> None:
        """A few rows may show nothing of a variable's units, so the step also follows the coefficients."""
        probe = self.probe()
        numbers = [name for name, levels in self.levels.items() if levels is None]
        self._choose_followers(target, probe, numbers)
        for name in [name for name in numbers if name not in self._followers]:
            given = probe.variables.get(name)
            x = self.model.column(name, probe.base.dense) if given is None else as_floats(given, name)
            x = np.zeros(1) if np.isnan(x).all() else x[~np.isnan(x)]
            size = float(np.abs(x).max())
            step = CODE_STEP * (float(np.ptp(x)) / 4 if np.ptp(x) > 1e-12 * size else size or 1.0)
            stretch = STRETCH * target.stretch(probe.base, *probe.either_side(name, step, STRETCH)[:2])
            if self.model.is_smoothed(name):  # a curve bends, however little it moves the predictor
                stretch = min(stretch, STRETCH**2)
            self._steps[name] = step, stretch

    def _choose_followers(self, target: Target, probe: Setting, names: list[str]) -> None:
        """Plain columns of one location act in proportion to their coefficients, so only one is moved."""
        lone = {name: at for name in names if (at := self.model.lone_column(name)) is not None}
        if len(lone) < 2 or (sizes := target.location) is None:
            return
        columns = probe.base.dense["location"]
        spreads = np.ptp(columns, axis=0)
        # The one that moves the location most, as the others' sums are divided by its coefficient.
        reach = sizes[: len(spreads)] * (
            spreads if spreads[list(lone.values())].any() else np.abs(columns[0])
        )
        leader = max(lone, key=lambda name: reach[lone[name]])
        if reach[lone[leader]] > 0:
            self._followers = {
                name: (leader, lone[leader], at) for name, at in lone.items() if name != leader
            }

    def _sums(self, target: Target, setting: Setting, name: str, weights: Floats) -> Floats:
        if (levels := self.levels[name]) is None:
            high, low, width = setting.either_side(name, *self._steps[name])
            return target.between(
                target.at(setting.base, high), target.at(setting.base, low), weights / width
            )[None]
        values = (one_value(each, setting.variables.get(name)) for each in levels.values())
        points = (target.at(setting.base, setting.holding(name, value)) for value in values)
        baseline = next(points)
        return np.array([target.between(point, baseline, weights) for point in points])


def _unidentified(name: str) -> NoEffectError:
    return NoEffectError(
        f"The effect of {name} is not identified: changing it alone needs a column that was dropped, as "
        "redundant or as explained by absorbed effects."
    )
