"""Works out what centile charts and worm plots show. estimix.report.plots.centiles draws them."""

from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from estimix.aliases import Floats, Ints
from estimix.design.encoder import new_table
from estimix.design.table import Rows
from estimix.design.values import Mask, kind_of, settle
from estimix.inputs.arguments import check_count
from estimix.mixtures.predict.conditional import RESIDUAL_SEED, Conditional
from estimix.mixtures.predict.covariates import Covariates, check_covariate
from estimix.mixtures.predict.panels import (
    FAR_TAIL,
    MOST_ON_CURVE,
    even_runs,
    exposure_name,
    positions,
    spaced,
)
from estimix.mixtures.predict.plotting import copies_of, normal_quantiles
from estimix.mixtures.predict.response_axis import is_binary, response_axis
from estimix.mixtures.predict.subjects import in_turn
from estimix.report.plots.centiles import CentilePanel, Chart, Worm
from estimix.report.plots.figure import MAX_PANELS
from estimix.report.plots.mixture import ResponseAxis

MOST_LEVEL_PANELS = 24


class Scores(NamedTuple):
    """Quantile residuals. A row with a frequency weight may have several, which share its weight."""

    values: Floats
    rows: Ints
    weights: Floats | None
    censored: Mask

    def take(self, which: Any) -> "Scores":
        return Scores(*(None if each is None else each[which] for each in self))  # type: ignore[arg-type]


def _scores(
    runs: Iterator[tuple[Conditional, Floats]],
    weights: Floats | None,
    counts: Floats | None,
    independent: bool,
) -> Scores:
    """If ``independent``, a row of a group is taken given the rows before it."""
    rng, start, found = np.random.default_rng(RESIDUAL_SEED), 0, []
    copies = None if counts is None else copies_of(counts)
    for own, y in runs:
        own = in_turn(own, y) if independent else own
        rows = np.arange(len(y))
        if copies is not None and own.is_randomised:
            rows = rows.repeat(copies[start : start + len(y)])
            own = own.take(rows)
        censored = np.zeros(len(rows), bool) if own.observation is None else own.observation.censored
        found.append((own.normal_scores(y[rows], rng), start + rows, censored))
        start += len(y)
    values, rows, censored = map(np.concatenate, zip(*found, strict=True))
    return Scores(values, rows, None if weights is None else (weights / np.bincount(rows))[rows], censored)


def _on_fitted_rows(source: Any, covariates: Covariates, name: str) -> tuple[Any, Mask]:
    """A covariate on each fitted row, and the rows on which the fit kept it."""
    count = len(source.index)
    if name in source.full_variables:
        return settle(source.full_variables[name]), np.ones(count, bool)
    place = np.full(count, -1)
    place[source.shown] = np.arange(len(covariates.values[name]))
    return covariates.values[name][place], place >= 0


# Centile charts.


def centile_chart(
    fit: Any, name: str | None, percents: Floats, by: str | None, at: Mapping[str, Any], log: bool | None
) -> Chart:
    model, covariates = fit.model, fit._covariates()
    if is_binary(model):
        raise ValueError("A binary response has no centiles to chart. Use plot() for its probability.")
    name = _along_which(covariates, name)
    covariates.hold(at)
    if name in at or by in at or by == name:
        raise ValueError("x, by and at must name different covariates.")
    source, seen = model.source, fit._observation()
    scores = _scores(fit._seen(None, {})[1], fit._weights(), source.freq_weights, independent=False)
    response = fit._own_response()
    y = getattr(response, "y", response)[source.shown]
    sizes = _sizes(model, covariates)
    held = [other for other in covariates.values if other not in (name, by)]
    is_moved = bool(held or sizes.varies)
    if is_moved:
        given = {each: covariates.values[each] for each in (name, by) if each is not None}
        y = _moved(fit, covariates.rows(given, trials=sizes.trials), y, scores)
    x, _ = positions(covariates.values[name], False)
    sides = {} if seen is None else {side: rows[source.shown] for side, rows in seen.sides.items()}
    panels = []
    for title, drawn, counted in _levels(source, covariates, by):
        grid, values = _grid(covariates, name, drawn)
        given = {name: values} | (
            {} if by is None else {by: covariates.values[by][drawn][:1].repeat(len(grid))}
        )
        curves = fit._quantiles(covariates.rows(given, trials=sizes.trials), len(grid), percents / 100)
        own = scores.take(counted[scores.rows])
        shares = [np.average(own.values < z, weights=own.weights) for z in special.ndtri(percents / 100)]
        marks = {side: rows[drawn] for side, rows in sides.items() if rows[drawn].any()}
        panels.append(CentilePanel(title, x[drawn], y[drawn], marks, grid, curves, np.array(shares)))
    where = [covariates.held(other) for other in held] + sizes.where
    return Chart(name, response_axis(model, y, log), percents, panels, where, is_moved)


class Sizes(NamedTuple):
    """The trials that a chart is drawn for, the words for those or an exposure, and whether rows differ."""

    trials: Floats | None
    where: list[str]
    varies: bool


def _sizes(model: Any, covariates: Covariates) -> Sizes:
    offsets, trials, where = covariates.offsets, None, []
    varies = any(map(np.ptp, offsets.values()))
    if model.layout.family.has_trials:
        every, column = np.sort(model.sample.row_trials), model.source.trials_source
        trials, varies = every[[len(every) // 2]], varies or every[0] < every[-1]
        where.append(f"{column if isinstance(column, str) else 'trials'} = {trials[0]:g}")
    elif "location" in offsets and model.layout.family.has_log_link:
        middle = np.sort(offsets["location"])[len(offsets["location"]) // 2]
        where.append(f"{exposure_name(model)} = {np.exp(middle):.4g}")
    elif varies:
        where.append("the median offset")
    return Sizes(trials, where, varies)


def _along_which(covariates: Covariates, name: str | None) -> str:
    numeric = [known for known in covariates.values if not covariates.is_factor(known)]
    if name is None and not numeric:
        raise ValueError("The model has no numeric covariate to plot against. centiles() gives a table.")
    name = numeric[0] if name is None else check_covariate("x", name, list(covariates.values))
    if name not in numeric:
        raise ValueError(f"x must be a number or a date, and {name!r} is a factor. Pass it as by=.")
    return name


def _moved(fit: Any, rows: Any, y: Floats, scores: Scores) -> Floats:
    """The values on ``rows`` that have the centiles of the rows that are shown."""
    z = np.empty(len(fit.model.source.index))
    z[scores.rows] = scores.values
    p, start, moved = (
        special.ndtr(z[fit.model.source.shown]).clip(FAR_TAIL, 1 - FAR_TAIL),
        0,
        np.empty(len(y)),
    )
    for own in fit._references(rows):
        run = slice(start, start := start + len(own))
        moved[run] = own.quantile(p[run])
    return moved


def _levels(source: Any, covariates: Covariates, by: str | None) -> Iterator[tuple[str, Mask, Mask]]:
    """Each panel's title, its rows among those that are shown, and its rows among all."""
    if by is None:
        every = np.ones(len(source.index), bool)
        yield "", every[source.shown], every
        return
    values, is_kept = _on_fitted_rows(source, covariates, check_covariate("by", by, list(covariates.values)))
    codes, levels = positions(values, True)
    assert levels is not None
    _check_panels(by, len(levels))
    for code, level in enumerate(levels):
        if (drawn := codes[source.shown] == code).any():
            yield f"{by} = {level}", drawn, (codes == code) & is_kept


def _check_panels(name: str, count: int) -> None:
    if count > MOST_LEVEL_PANELS:
        raise ValueError(
            f"by gives each level a panel, and {name} has {count:,}. It may have {MOST_LEVEL_PANELS}."
        )


def _grid(covariates: Covariates, name: str, drawn: Mask) -> tuple[Any, Any]:
    """Places on the axis, and the covariate's values there."""
    values = covariates.values[name][drawn]
    grid, first = np.unique(positions(values, False)[0], return_index=True)
    if len(grid) > MOST_ON_CURVE:
        grid, first = (each[spaced(grid)] for each in (grid, first))
    if kind_of(values) != "numbers":
        return grid, values[first]
    finer = np.union1d(grid, np.linspace(grid[0], grid[-1], MOST_ON_CURVE // 2))
    try:
        covariates.rows({name: finer})
    except (ValueError, TypeError):  # a term may be defined only at the data's values
        return grid, values[first]
    return finer, finer


# Worm plots.


def worms(
    fit: Any, by: Any, ranges: Any, new: Any, parts: dict[str, Any], level: float
) -> tuple[list[Worm], str]:
    """The panels, and a note if they leave rows out."""
    source = fit.model.source
    index, runs = fit._seen(new, parts, independent=True)
    if not len(index):
        raise ValueError("new has no rows.")
    weights, counts = (fit._weights(), source.freq_weights) if new is None else (None, None)
    scores = _scores(runs, weights, counts, independent=True)
    scores = scores.take(np.isfinite(scores.values))
    if not len(scores.values):
        raise ValueError("No row has a finite residual: each has a missing value, or an impossible response.")
    if by is None:
        return [_worm("", scores, counts, level)], ""
    name, values, is_factor, is_kept = _read_by(fit, by, new, index)
    scores = scores.take((is_kept & ~np.asarray(pd.isna(values)))[scores.rows])
    if not len(scores.values):
        raise ValueError("by is missing in every row.")
    places, titles = _cut(name, values[scores.rows], is_factor, scores.weights, ranges)
    found = [(title, scores.take(places == at)) for at, title in enumerate(titles)]
    note = (
        "" if is_kept.all() else f"{is_kept.sum():,} of the {len(index):,} rows. For all, pass by= as values."
    )
    return [_worm(title, own, counts, level) for title, own in found if len(own.values)], note


def _read_by(fit: Any, by: Any, new: Any, index: pd.Index) -> tuple[str, Any, bool, Mask]:
    """Its name, its value on each row, whether it is a factor, and the rows on which it is known."""
    source, every = fit.model.source, np.ones(len(index), bool)
    if not isinstance(by, str):
        if (
            isinstance(by, pd.Series)
            and index.is_unique
            and by.index.is_unique
            and index.isin(by.index).all()
        ):
            by = by.loc[index]  # it may hold rows that the fit left out
        values = Rows(len(index), index if isinstance(by, pd.Series) else None, "the model").read_vector(
            by, "by"
        )
        return str(getattr(by, "name", None) or "by"), settle(values), False, every
    if new is not None:
        return by, settle(new_table(new).column(by)), False, every
    covariates = fit._covariates()
    check_covariate("by", by, list(covariates.values), " For any other column, pass its values.")
    values, is_kept = _on_fitted_rows(source, covariates, by)
    return by, values, by in covariates.factors, is_kept


def _cut(
    name: str, values: Any, is_factor: bool, weights: Floats | None, ranges: Any
) -> tuple[Ints, list[str]]:
    """Each row's panel, and their titles. Equal values stay together."""
    x, levels = positions(values, is_factor)
    if levels is not None:
        _check_panels(name, len(levels))
        return x, [f"{name} = {level}" for level in levels]
    distinct, group = np.unique(x, return_inverse=True)
    if isinstance(ranges, Integral):
        count, totals = check_count("ranges", ranges, maximum=MAX_PANELS), np.bincount(group, weights)
        runs = even_runs(totals, count)
        runs = np.arange(len(distinct)) if len(distinct) <= count else runs
    else:
        runs = np.searchsorted(_cuts(ranges, x.dtype), distinct, "right")
    _, first, runs = np.unique(runs, return_index=True, return_inverse=True)
    ends = zip(distinct[first], distinct[np.append(first[1:], len(distinct)) - 1], strict=True)
    titles = [f"{name} {_shown(a)} to {_shown(b)}" if a < b else f"{name} = {_shown(a)}" for a, b in ends]
    return runs[group], titles


def _cuts(ranges: Any, dtype: Any) -> Any:
    try:
        cuts = np.asarray(ranges, dtype=dtype if dtype.kind == "M" else np.float64)
    except (TypeError, ValueError):
        cuts = np.empty(())
    if cuts.ndim != 1 or pd.isna(cuts).any():
        raise TypeError(f"ranges must be a count or a list of dividing values, not {ranges!r:.80}.")
    return np.sort(cuts)


def _shown(value: Any) -> str:
    if isinstance(value, np.datetime64):
        return str(pd.Timestamp(value)).removesuffix(" 00:00:00")
    return f"{value:.4g}" if abs(value) < 1e4 else f"{value:,.0f}" if abs(value) < 1e12 else f"{value:.4g}"


def _worm(title: str, scores: Scores, counts: Floats | None, level: float) -> Worm:
    rows, each = np.unique(scores.rows, return_inverse=True)
    repeats = np.ones(len(rows)) if counts is None else counts[rows]
    size = float(len(rows))
    if scores.weights is not None:  # Kish's effective size, in which a row is as many as it was drawn for
        draws = np.bincount(each)
        size = scores.weights.sum() ** 2 / (scores.weights**2 / np.where(draws > 1, 1, repeats)[each]).sum()
    censored = scores.censored if scores.censored.any() else None
    points = normal_quantiles(ResponseAxis(""), scores.values, scores.weights, censored, is_standard=True)
    # The i-th of n uniform values is beta(i, n + 1 - i).
    reach = special.ndtri(1 - 0.5 / max(size, 2))
    grid = np.linspace(-reach, reach, 101)
    rank = size * special.ndtr(grid) + 0.5
    tails = np.array([[(1 - level) / 2], [(1 + level) / 2]])
    envelope = special.ndtri(special.betaincinv(rank, size + 1 - rank, tails)) - grid
    deviations, trend = points.observed - points.normal, None
    if len(np.unique(points.normal)) > 4:
        shares = np.sqrt(np.gradient(special.ndtr(points.normal)))  # thinning has left the middle sparse
        trend = np.polyval(np.polyfit(points.normal, deviations, 3, w=shares), grid).astype(np.float64)
    return Worm(
        title, round(repeats.sum()), points.normal, deviations, points.censored, grid, envelope, trend
    )
