"""The points, lines and bands that `plot` shows along each covariate."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from estimix.aliases import Floats, Ints
from estimix.design.values import kind_of
from estimix.families.base import Family, Values, on_rows
from estimix.mixtures.predict.conditional import RESIDUAL_SEED, Conditional
from estimix.mixtures.predict.covariates import Covariates
from estimix.mixtures.predict.response_axis import is_binary, response_axis
from estimix.report.plots.mixture import Curves, Panel, Scatter

FEWEST_ON_CURVE, MOST_ON_CURVE = 100, 500
FAR_TAIL = 1e-12  # a probability nearer than this to 1 has too few digits to find its quantile
ROWS_IN_GROUP, MOST_GROUPS = 25, 12  # for the observed shares of a binary response


class Panels:
    """``own`` is the fitted distribution on the rows that are shown, and ``y`` is their response.

    ``shares`` is their membership, which for a group rests on all of its rows.

    Attributes
    ----------
    sizes : ndarray or None
        Each row's trials or exposure. It keeps them when it is moved, and is shown per unit of them.
    classes : ndarray
        The membership of each component, and last, under ``zero=``, of the extra zeros.
    """

    def __init__(
        self,
        model: Any,
        covariates: Covariates,
        own: Conditional,
        y: Floats,
        weights: Floats | None,
        shares: Floats,
    ) -> None:
        self.model, self.own, self.y, self.family = model, own, y, own.family
        self.weights = np.ones(len(y)) if weights is None else weights
        self.covariates, self.is_binary = covariates, is_binary(model)
        offsets = dict(self.covariates.offsets)
        self.sizes, self.per = None, ""
        if self.family.has_trials and not self.is_binary:
            source = model.source.trials_source
            self.sizes, self.per = own.at.trials, source if isinstance(source, str) else "trials"
        elif "location" in offsets and self.family.has_log_link:
            self.sizes, self.per = np.exp(offsets.pop("location")), exposure_name(model)
        self.is_adjusted = len(self.covariates.values) > 1 or any(map(np.ptp, offsets.values()))
        self.classes = _classes(own, y, shares)
        self.labels = self.classes[: model.layout.k].argmax(axis=0)

    def scatter(self, names: Sequence[str | None], level: float, log: bool | None) -> Scatter:
        panels = [self._panel(name, (1 - level) / 2) for name in names]
        axis = response_axis(self.model, np.concatenate([panel.y for panel in panels]), log, self.per)
        band, sizes = f"{100 * level:g}% band", None
        if self.family.discrete and self.sizes is not None and np.ptp(self.sizes):
            band, sizes = f"{band} at {self.per} = {self._typical_size():,.6g}", self.sizes
        seen = self.own.observation
        sides = {} if seen is None else {side: rows for side, rows in seen.sides.items() if rows.any()}
        return Scatter(axis, panels, self.classes, sizes, self.family.discrete, band, self.is_adjusted, sides)

    def _typical_size(self) -> float:
        return 1.0 if self.sizes is None else float(np.sort(self.sizes)[len(self.sizes) // 2])

    def _along(self, name: str | None, values: Any, sizes: Floats) -> Conditional:
        if self.family.has_trials:
            return self.covariates.along(name, values, trials=sizes)
        return self.covariates.along(name, values, offset=None if self.sizes is None else np.log(sizes))

    def _panel(self, name: str | None, tail: float) -> Panel:
        covariates, y = self.covariates, self.y
        values = (
            np.arange(len(self.model.source.index))[self.model.source.shown]
            if name is None
            else covariates.values[name]
        )
        x, levels = positions(values, name in covariates.factors)
        sizes = np.ones(1) if self.sizes is None else self.sizes
        along = self._along(name, values, sizes) if self.is_adjusted else self.own
        shares = None
        if self.is_binary:
            shares = _group_means(x, y - self.own.mean() + along.mean(), self.weights, levels is not None)
        elif self.is_adjusted:
            is_extra = self.classes.argmax(axis=0) == self.model.layout.k
            before, after = (_of_component(each, self.labels) for each in (self.own, along))
            y = np.where(is_extra, 0.0, _moved(self.family, y, before, after))
        curves, paths = self._curves(name, values, x, levels, tail), self._paths(x)
        return Panel(name or "Row", x, y / sizes, levels, curves, shares, paths)

    def _paths(self, x: Any) -> list[Ints]:
        """The rows of each group along which x moves, in its order. A binary response's would only zigzag."""
        if self.model.source.groups is None or self.is_binary:
            return []
        codes = self.model.source.groups.codes[self.model.source.shown]
        order = np.lexsort((x, codes))
        paths = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
        return [rows for rows in paths if x[rows[0]] != x[rows[-1]]]

    def _curves(self, name: str | None, values: Any, x: Any, levels: Any, tail: float) -> Curves:
        family, size = self.family, np.array([self._typical_size()])
        grid, first = np.unique(x, return_index=True)
        if levels is None and len(grid) > MOST_ON_CURVE:
            grid, first = (each[spaced(grid)] for each in (grid, first))
        along = self._along(name, values[first], size)
        is_number = levels is None and kind_of(values) == "numbers"
        if is_number and not family.additive and len(grid) < FEWEST_ON_CURVE:  # the link bends between values
            finer = np.union1d(grid, np.linspace(grid[0], grid[-1], FEWEST_ON_CURVE))
            try:
                between = self._along(name, finer, size)
            except (ValueError, TypeError):  # a term may be defined only at the data's values
                between = None
            if between is not None and np.isfinite(between.at.location).all():
                grid, along = finer, between

        def quantile(p: float) -> Floats:
            return along.across(family.quantile(np.asarray(p), along.at)) / size

        lines = along.across(family.mean(along.at)) / size if family.discrete else quantile(0.5)
        band = None if self.is_binary else (quantile(tail), quantile(1 - tail))
        zero = None if along.zero is None else along.mixed(along.zero)
        if zero is not None and np.ptp(zero) < 1e-12:
            zero = None
        return Curves(grid, lines, band, along.across(along.proportions), zero)


def exposure_name(model: Any) -> str:
    """``days`` for offset(log(days))."""
    offset = model.source.encoders["location"].offset
    text = " + ".join(offset.names).replace("np.", "")
    return next((name for name in offset.variables if text == f"offset(log({name}))"), "exposure")


def _classes(own: Conditional, y: Floats, membership: Floats) -> Floats:
    if own.zero is None or own.subjects is not None:  # an extra zero keeps the colour of its group
        return membership
    seen = own.observation
    holds_zero = y == 0 if seen is None else (y + seen.below <= 0) & (y + seen.above >= 0)
    extra = np.where(holds_zero, own.mixed(own.zero) / np.exp(own.log_joint(y)).sum(axis=0), 0).clip(0, 1)
    if own.family.discrete:
        joint = replace(own, zero=None).log_joint(y) + np.log1p(-own.zero)
        membership = special.softmax(joint, axis=0)
    return np.vstack([membership * (1 - extra), extra])


def _of_component(conditional: Conditional, labels: Ints) -> Values:
    """Each row's parameters in its own component."""
    rows = np.arange(len(labels))
    return conditional.at.map_parts(lambda values: conditional.across(values)[labels, rows])


def _moved(family: Family, y: Floats, before: Values, after: Values) -> Floats:
    """The values that have the same quantiles ``after`` as ``y`` had ``before``."""
    stretch = after.sigma / before.sigma if family.standardised else 1
    linked = after.location + stretch * (family.link(y, before.trials) - before.location)
    moved = family.inverse_link(linked, after.trials)
    # That is exact where a continuous family keeps its shape, and it stands in for the far tails.
    reshaped = (before.skew != after.skew) | (before.df != after.df)
    if not family.standardised:
        reshaped |= before.sigma != after.sigma
    rows = np.flatnonzero(reshaped | family.discrete)
    p = np.exp(family.log_tails(y[rows], on_rows(before, rows))[0])
    if family.discrete:
        earlier = np.exp(family.log_tails(y - 1, before)[0])
        p, moved = p - (p - earlier) * np.random.default_rng(RESIDUAL_SEED).random(len(y)), moved.round()
    is_inner = (p > FAR_TAIL) & (p < 1 - FAR_TAIL)
    if len(rows := rows[is_inner]):
        moved[rows] = family.quantile(p[is_inner], on_rows(after, rows))
    return moved


def even_runs(totals: Floats | Ints, count: int) -> Ints:
    """For sorted values with these weights, which of ``count`` runs of about equal weight each is in."""
    return ((totals.cumsum() - totals / 2) * count / totals.sum()).astype(np.intp)


def _group_means(x: Any, y: Floats, weights: Floats, is_factor: bool) -> tuple[Any, Floats]:
    """The middle x and the mean y of each level, or of runs of about equal weight. Ties stay together."""
    distinct, group = np.unique(x, return_inverse=True)
    totals = np.bincount(group, weights)
    count = int(np.clip(totals.sum() // ROWS_IN_GROUP, 2, MOST_GROUPS))
    if not is_factor and len(distinct) > count:
        runs = even_runs(totals, count)
        group = np.unique(runs[group], return_inverse=True)[1]
    sizes = np.bincount(group)
    return np.sort(x)[sizes.cumsum() - (sizes + 1) // 2], np.bincount(group, weights * y) / np.bincount(
        group, weights
    )


def spaced(grid: Any) -> Ints:
    """Positions in a sorted grid: half of them evenly spaced in rank, and half in value."""
    steps, places = np.linspace(0, 1, MOST_ON_CURVE // 2), (grid - grid[0]) / (grid[-1] - grid[0])
    return np.union1d(np.searchsorted(places, steps), (steps * (len(grid) - 1)).astype(np.intp))


def positions(values: Any, is_factor: bool) -> tuple[Any, list[str] | None]:
    """Places on an axis, and the names of the levels if they are categories."""
    if is_factor or kind_of(values) == "labels" or values.dtype.kind == "b":
        codes, levels = pd.factorize(values, sort=True)
        return codes, [str(level) for level in levels]
    if kind_of(values) == "dates":
        return pd.DatetimeIndex(values).tz_localize(None).to_numpy(), None
    return (np.asarray(values / np.timedelta64(1, "D")) if kind_of(values) == "durations" else values), None
