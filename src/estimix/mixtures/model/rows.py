"""The data as the core sees it: whitened columns, so that units and collinearity cannot matter."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from estimix._core.linalg.whitening import padded_columns
from estimix.aliases import Floats, Ints
from estimix.caching import cached_property
from estimix.design.observation import Observation
from estimix.design.smooths.smooth import SmoothRows
from estimix.families.base import Family, Working
from estimix.inputs.weights import Weighting, resampled_clusters
from estimix.mixtures.levels.effects import LevelEffects
from estimix.mixtures.model.coordinates import ABSENT, CONSTANT, Coordinates
from estimix.mixtures.model.groups import SampleGroups
from estimix.mixtures.model.intervals import (
    Intervals,
    find_intervals,
    kernel_bounds,
    kernel_limits,
    read_intervals,
)
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.response import NO_MASS, ONE_TRIAL, read_response
from estimix.mixtures.model.smooth_columns import add_smooths, take_smooths
from estimix.parallel.threads import thread_map

LONG_GROUP = 20  # times the rows of the median group


@dataclass(frozen=True)
class Sample:
    """Whitened rows. Each array is padded for the kernel, and a matrix holds a column of data in each row.

    Attributes
    ----------
    family : Family
        The one whose working response this is.
    y : ndarray
        The working response, less any offset and its least-squares fit, over the coordinates' unit.
    details : matrix or None
        The family's other response columns.
    trials : ndarray or None
    mass : ndarray or None
        Under ``zero=``, the log of 1[y = 0] in the kernel's units.
    columns : dict
        Each part's columns, orthogonal with mean square 1; None for a constant. They leave out the smooths'.
    smooths : dict
        The sparse bases of each part that has any. Their whitened columns follow the others in theta.
    level_terms : dict
        The ``re`` terms of each part that have too many levels to be in theta.
    level_effects : LevelEffects or None
        Their effects, once they are fitted. Climbs then hold all but their means.
    level_start : LevelEffects or None
        Effects from which a climb starts, in place of zeros.
    props_scale : bool
        Whether a smooth scale keeps its term of the default penalty, as it would otherwise collapse.
    ridge : matrix or None
        The prior precisions that smoothness has been given, in theta's shape.
    tilt : matrix or None
        The scale's correction for the location's smooths: a centre, the slopes there, and a curvature's root.
    restriction : tuple or None
        The same for the covariance of ``random=``: the weight and the matrix of a `Restriction`.
    offsets : dict
        The location's offset, and what the columns leave of any other part's.
    weights : ndarray or None
        Frequency weights times relative weights, which sum to ``total``, the number of observations.
    means : dict
        Each part's column means. They are also its coefficients for the best fit to a constant 1.
    design_effect : float
        Kish's: with unequal relative weights, the rows are worth ``total`` over this many equal ones.
    constant : float or None
        The weighted sum of the terms in y alone that the kernel leaves out, if it is known.
    observation : Observation or None
        How the rows were censored, rounded or truncated, in the user's units.
    bounds, limits : matrix or None
        The ends of each row's interval, and of its truncation range, for the kernel.
    groups : SampleGroups or None
        The rows that share a component. They stay in the user's order here.
    """

    family: Family
    coordinates: Coordinates
    rows: int
    total: float
    y: Floats
    details: Floats | None
    trials: Floats | None
    mass: Floats | None
    columns: dict[str, Floats | None]
    offsets: dict[str, Floats]
    weights: Floats | None
    means: dict[str, Floats]
    design_effect: float
    constant: float | None = None
    observation: Observation | None = None
    bounds: Floats | None = None
    limits: Floats | None = None
    groups: SampleGroups | None = None
    smooths: dict[str, tuple[SmoothRows, ...]] = field(default_factory=dict)
    props_scale: bool = False
    ridge: Floats | None = None
    tilt: Floats | None = None
    restriction: tuple[Floats, Floats] | None = None
    level_terms: dict[str, tuple[SmoothRows, ...]] = field(default_factory=dict)
    level_effects: LevelEffects | None = None
    level_start: LevelEffects | None = None

    @cached_property
    def interleaved(self) -> "Sample":
        """The rows as the pass by group reads them. Where a group has run out, a row has no weight."""
        assert self.groups is not None
        rows = self.groups.interleaving.rows
        counts = np.where(rows < 0, 0.0, 1.0 if self.weights is None else self.weights[rows])
        return replace(self, groups=None, observation=None).take(rows % self.rows, counts=counts)

    @property
    def unit_rows(self) -> slice | Ints:
        """A row of each independent unit, in the order of their scores."""
        return slice(None) if self.groups is None else self.groups.heads[self.groups.interleaving.order]

    @property
    def units(self) -> "Sample":
        """Those rows, each with its unit's weight. They hold what belongs to a unit as a whole: its gate."""
        return self if self.groups is None else self._group_heads

    @cached_property
    def _group_heads(self) -> "Sample":
        assert self.groups is not None
        order, weights = self.groups.interleaving.order, self.groups.weights
        alone = replace(self, groups=None, observation=None)
        return alone.take(self.groups.heads[order], counts=None if weights is None else weights[order])

    @property
    def n_units(self) -> float:
        """The number of independent units: groups, or else observations."""
        return self.total if self.groups is None else self.groups.count

    @property
    def within_weights(self) -> Floats | None:
        """How often each row counts within its group."""
        if self.groups is None or self.groups.weights is None or self.weights is None:
            return self.row_weights
        return self.weights[: self.rows] / self.groups.weights[self.groups.codes]

    @cached_property
    def group_rows(self) -> Floats:
        """How many rows each group counts."""
        assert self.groups is not None
        return np.bincount(self.groups.codes, self.within_weights).astype(float)

    @property
    def is_long(self) -> np.ndarray:
        """Which groups have far more rows than most."""
        return self.group_rows > LONG_GROUP * np.median(self.group_rows)

    @cached_property
    def loglik_offset(self) -> float:
        """Turns the kernel's log-likelihood into the user's."""
        constant, inside = self.constant, self.in_family
        if (is_exact := self.is_exact) is not None:  # only a density has units
            inside = is_exact if inside is None else inside & is_exact
        if constant is None:
            constant = (
                0.0
                if self.family.additive
                else self.with_response(self.response(), self.observation).constant
            )
        measured = (
            self.total
            if inside is None
            else np.sum(inside if self.weights is None else self.row_weights * inside)
        )
        return float(constant - measured * math.log(self.coordinates.unit))  # type: ignore[operator]

    @property
    def row_weights(self) -> Floats | None:
        return None if self.weights is None else self.weights[: self.rows]

    @property
    def row_trials(self) -> Floats:
        return ONE_TRIAL if self.trials is None else self.trials[: self.rows]

    @property
    def in_family(self) -> np.ndarray | None:
        """Under a hurdle, the rows that are not zero: only they tell of the family. Otherwise None."""
        if self.mass is None or self.family.discrete:
            return None
        is_other = self.mass[: self.rows] == NO_MASS
        return is_other if self.is_exact is None else is_other | ~self.is_exact

    @property
    def is_exact(self) -> np.ndarray | None:
        """The rows that are neither censored nor rounded; None if that is all of them."""
        return None if self.bounds is None else self.bounds[0, : self.rows] == self.bounds[1, : self.rows]

    def matrix(self, part: str, rows: slice | Ints = slice(None)) -> Floats:
        """A part's columns without their padding, an intercept included. Smooths are written out in full."""
        if part in self.smooths:
            return self.times(part, np.eye(len(self.means[part])), rows)
        return self.dense(part)[:, rows]

    def times(self, part: str, coefficients: Floats, rows: slice | Ints = slice(None)) -> Floats:
        """``coefficients @ matrix(part, rows)``, without writing out any smooth."""
        dense, flat = self.dense(part)[:, rows], coefficients.reshape(-1, coefficients.shape[-1])
        if part in self.smooths:
            flat = flat @ self.coordinates.expansions[part].matrix.T
            out = flat[:, : len(dense)] @ dense
            add_smooths(self.smooths[part], flat[:, len(dense) :], rows, out)
        else:
            out = flat @ dense
        return out.reshape(*coefficients.shape[:-1], dense.shape[1])

    def dense(self, part: str) -> Floats:
        """The columns that are no smooth's penalised ones."""
        values = self.columns[part]
        if values is None:
            return np.broadcast_to(1.0, (len(self.means[part]), self.rows))
        return values[:, : self.rows]

    def baseline(self, rows: slice | Ints = slice(None)) -> Floats:
        """The least-squares fit, with any offset, on the scale of the working response."""
        dense = self.dense("location")
        fit = self.coordinates.origin[: len(dense)] @ dense[:, rows]
        return fit + self.offsets["location"][: self.rows][rows] if "location" in self.offsets else fit

    def response(self, rows: slice | Ints = slice(None)) -> Floats:
        """The user's response, to rounding."""
        if self.observation is not None:
            return self.observation.y[rows].copy()
        details = () if self.details is None else tuple(self.details[:, : self.rows][:, rows])
        y = self.family.restored(
            Working(self.baseline(rows) + self.coordinates.unit * self.y[: self.rows][rows], details)
        )
        return y if (inside := self.in_family) is None else np.where(inside[rows], y, 0.0)

    def log_variances(self, theta: Floats, layout: Layout) -> Floats:
        """Each component's log sigma^2 at the columns' means, in the units of ``y``."""
        level = layout.parts["scale"].level(theta, self.means)
        if layout.family.scale_vanishes:
            return np.log(np.maximum(level, 1e-300))
        return level + self.coordinates.scale_offset

    def set_log_variances(self, theta: Floats, layout: Layout, values: Floats | float) -> None:
        """Makes each component's scale constant, in place. Does nothing in a family without one."""
        if layout.family.scaled:
            level = np.exp(values) if layout.family.scale_vanishes else values - self.coordinates.scale_offset
            layout.parts["scale"].set_level(theta, level, self.means)

    def has_units_of(self, other: "Sample") -> bool:
        """Whether two samples of one response, whose rows may be in different orders, group them alike."""
        if self.groups is None or other.groups is None:
            return self.n_units == other.n_units
        sums = []
        for each, groups in (self, self.groups), (other, other.groups):
            counts = each.within_weights
            sums.append(np.sort(groups.sum(each.response() * (1 if counts is None else counts))))
        return self.n_units == other.n_units and np.allclose(
            sums[0], sums[1], atol=1e-8 * np.abs(sums[0]).max()
        )

    def take(
        self,
        rows: Ints,
        weights: Floats | None = None,
        threads: int = 1,
        counts: Floats | None = None,
        codes: Ints | None = None,
    ) -> "Sample":
        """These rows in the same coordinates, with these relative and frequency weights.

        ``codes`` are their groups. By default each keeps its own, and a group taken twice becomes two.
        """
        if codes is None and self.groups is not None:
            codes = resampled_clusters(self.groups.codes, rows)
        arrays = [
            self.y,
            self.details,
            self.trials,
            self.mass,
            self.bounds,
            self.limits,
            *self.columns.values(),
            *self.offsets.values(),
        ]
        sources = {id(values): np.atleast_2d(values) for values in arrays if values is not None}
        copies = {key: padded_columns(len(values), len(rows)) for key, values in sources.items()}
        pairs = [pair for key in sources for pair in zip(sources[key], copies[key], strict=True)]
        thread_map(lambda pair: pair[0].take(rows, out=pair[1][: len(rows)], mode="wrap"), pairs, threads)

        def taken(values: Any) -> Any:
            return None if values is None else copies[id(values)][0 if values.ndim == 1 else ...]

        columns = {part: copies.get(id(values)) for part, values in self.columns.items()}
        weighting, total = Weighting.of(weights, counts), float(len(rows) if counts is None else counts.sum())
        weights = None if weighting.total is None else padded(weighting.total)
        return replace(
            self,
            rows=len(rows),
            total=total,
            y=taken(self.y),
            details=taken(self.details),
            trials=taken(self.trials),
            mass=taken(self.mass),
            observation=None if self.observation is None else self.observation.take(rows),
            bounds=taken(self.bounds),
            limits=taken(self.limits),
            columns=columns,
            smooths=take_smooths(self.smooths, rows),
            level_terms=take_smooths(self.level_terms, rows),
            offsets={part: taken(values) for part, values in self.offsets.items()},
            weights=weights,
            means={
                part: self.means[part]
                if values is None
                else _means(values, weights, total, len(self.means[part]))
                for part, values in columns.items()
            },
            design_effect=weighting.design_effect(),
            constant=None,
            groups=None if codes is None else SampleGroups.of(codes, weighting),
        )

    def with_response(self, response: Floats, observation: Observation | None = None) -> "Sample":
        family, trials, has_zero = self.family, self.row_trials, self.mass is not None
        y, intervals = padded_columns(1, self.rows)[0], None
        if observation is None:
            read = read_response(family, response, trials, self.weights, has_zero, y)
        else:
            intervals = find_intervals(family, observation, trials)
            read = read_intervals(family, observation, intervals, trials, self.weights, has_zero, y)
        y[: self.rows] = (y[: self.rows] - self.baseline()) / self.coordinates.unit
        if has_zero and not family.discrete:
            y[: self.rows] *= (response if intervals is None else intervals.y) != 0
        return replace(self, y=y, **read._asdict()).observed_as(observation, intervals)

    def observed_as(self, observation: Observation | None, intervals: Intervals | None) -> "Sample":
        """With the bounds and limits that go with these rows' ``y``."""
        if observation is None or intervals is None:
            return (
                self
                if self.observation is None
                else replace(self, observation=None, bounds=None, limits=None)
            )
        unit, limits = self.coordinates.unit, None
        if observation.floor is not None:
            working = self.baseline() + unit * self.y[: self.rows]
            limits = kernel_limits(self.family, observation, working, self.row_trials, unit)
        return replace(self, observation=observation, bounds=kernel_bounds(intervals, unit), limits=limits)

    def with_effects_turned(self, axes: Floats) -> "Sample":
        """With the random effects measured along the columns of this orthogonal matrix."""
        basis, columns = self.coordinates.bases["random"], padded_columns(len(axes), self.rows)
        np.matmul(axes.T, self.columns["random"], out=columns)  # type: ignore[arg-type]
        turned = replace(basis, matrix=basis.matrix @ axes, inverse=axes.T @ basis.inverse)
        held = self.restriction
        return replace(
            self,
            restriction=held and (held[0], axes.T @ held[1] @ axes),
            coordinates=replace(self.coordinates, bases={**self.coordinates.bases, "random": turned}),
            columns={**self.columns, "random": columns},
            means={**self.means, "random": self.means["random"] @ axes},
        )

    def for_layout(self, layout: Layout) -> "Sample":
        """The same rows for a model in which some of their parts are constant."""
        dropped = [
            name
            for name, part in layout.parts.items()
            if self.columns[name] is not None and not (part.varies or part.effects)
        ]
        if not dropped and layout.family is self.family:
            return self
        bases = {
            **self.coordinates.bases,
            **{name: CONSTANT if layout.columns[name] else ABSENT for name in dropped},
        }
        return replace(
            self,
            family=layout.family,
            coordinates=replace(self.coordinates, bases=bases) if dropped else self.coordinates,
            columns={**self.columns, **dict.fromkeys(dropped)},
            smooths={name: terms for name, terms in self.smooths.items() if name not in dropped},
            level_terms={name: terms for name, terms in self.level_terms.items() if name not in dropped},
            offsets={name: values for name, values in self.offsets.items() if name not in dropped},
            means={**self.means, **{name: np.ones(len(layout.columns[name])) for name in dropped}},
        )


def _means(columns: Floats, weights: Floats | None, total: float, size: int) -> Floats:
    """A smooth's columns count as centred."""
    means = np.zeros(size)
    means[: len(columns)] = (columns.sum(axis=1) if weights is None else columns @ weights) / total
    return means


def padded(values: Floats) -> Floats:
    out = padded_columns(1, len(values))[0]
    out[: len(values)] = values
    return out
