"""Finds curves whose basis is too small: the rows' scores still have a pattern that it cannot follow.

Scores are summed in bins finer than the knots. What the basis could fit is projected out, and the rest is
chi-squared.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from estimix.aliases import Floats, Ints
from estimix.design.limits import MAX_BASIS
from estimix.design.smooths.basis import Inputs
from estimix.design.smooths.margin import Margin
from estimix.mixtures.model.source import spread_rows
from estimix.mixtures.predict.conditional import on_sample
from estimix.mixtures.smoothing.fitted import FittedSmooth
from estimix.mixtures.terms.values import TermValues

CHECKED_ROWS = 50_000
STEP = 1e-5  # in a whitened linear predictor
ROWS_IN_BIN = 4
BINS_FOR_EACH_FUNCTION = {"s": (1.5, 3, 8, 24), "te": (2, 4, 9)}
FALSE_ALARMS = 0.002
# A curve that has used up this share of its basis is suspect already, and needs less evidence.
NEARLY_FULL, FALSE_ALARMS_IF_FULL = 0.85, 0.05
LEAST_VARIANCE = 0.25  # of the mean: a bin of rare events that holds none shows too little of its own


def small_basis_notes(model: Any, theta: Floats, curves: Sequence[FittedSmooth]) -> Iterator[str]:
    rows = spread_rows(model.sample.rows, CHECKED_ROWS)
    scores: dict[tuple[str, int | None], Floats] = {}
    suspects = []
    for curve in curves:
        margins = curve.smooth.margins
        if all(margin.k == margin.n_distinct for margin in margins):
            continue
        values = TermValues(model.source, curve)
        if (inputs := values.fitted_inputs(rows)) is None:
            continue
        if (key := (curve.part, curve.component)) not in scores:
            scores[key] = _scores(model, theta, *key, rows)
        is_full = curve.edf > NEARLY_FULL * len(curve.coefficients)
        if lack_of_fit(model, values, inputs, scores[key], rows) < (
            FALSE_ALARMS_IF_FULL if is_full else FALSE_ALARMS
        ):
            suspects.append(curve)
    for curve in suspects:
        sizes = [min(2 * margin.k, margin.n_distinct) for margin in curve.smooth.margins]
        k = sizes[0] if len(set(sizes)) == 1 else tuple(sizes)
        fits = math.prod(sizes) * len(curve.smooth.curves) <= MAX_BASIS
        yield (
            f"The basis of {curve.name} looks too small: the residuals have a pattern that it cannot follow. "
            + (f"Try k={k}, or a" if fits else "Try a")
            + " transformation of the covariate. Correlated rows can also cause this."
        )


def _scores(model: Any, theta: Floats, part: str, component: int | None, rows: Any) -> Floats:
    """Each row's slope of its log-density in the part's linear predictor, by central differences."""
    layout, sample = model.layout, model.sample
    step = np.zeros(theta.shape)
    step[slice(None) if component is None else component, layout.span[part]] = STEP * sample.means[part]
    index, y = model.source.index[rows], sample.response(rows)
    with np.errstate(all="ignore"):
        up, down = (
            on_sample(theta + side * step, layout, sample, index, rows).log_density(y) for side in (1, -1)
        )
        return np.nan_to_num((up - down) / (2 * STEP), posinf=0, neginf=0)


def lack_of_fit(model: Any, values: TermValues, inputs: Inputs, scores: Floats, rows: Any) -> float:
    """The p-value, over a few sizes of bin."""
    source, weights = model.source, model.sample.row_weights
    counts = np.ones(len(scores)) if source.freq_weights is None else source.freq_weights[rows]
    scores = scores if weights is None else scores * weights[rows] / counts
    scores = scores if inputs.by is None else scores * inputs.by
    units = source.cluster if source.cluster is not None or source.groups is None else source.groups.codes
    own = slice(None) if inputs.codes is None else inputs.codes == values.level
    scores, counts, units = scores[own], counts[own], None if units is None else units[rows][own]
    covariates, margins = [x[own] for x in inputs.covariates], values.smooth.margins
    places = [_knot_places(margin, x) for margin, x in zip(margins, covariates, strict=True)]
    found: list[float] = []
    for each in BINS_FOR_EACH_FUNCTION[values.spec.kind]:
        sizes = [math.ceil(margin.k * each ** (1 / len(margins))) for margin in margins]
        if math.prod(sizes) * ROWS_IN_BIN > counts.sum() and found:
            break
        cells = [
            np.minimum((place * size).astype(np.intp), size - 1)
            for place, size in zip(places, sizes, strict=True)
        ]
        bins = pd.factorize(np.ravel_multi_index(cells, sizes))[0]
        found.append(_in_bins(values, covariates, bins, scores, counts, units))
    return min(found) * len(found)


def _knot_places(margin: Margin, x: Floats) -> Floats:
    """From 0 to 1, with the knots evenly spaced."""
    return np.interp(margin.places(x), margin.breaks, np.linspace(0, 1, len(margin.breaks)))


def _in_bins(
    values: TermValues,
    covariates: Sequence[Floats],
    bins: Ints,
    scores: Floats,
    counts: Floats,
    units: Ints | None,
) -> float:
    if not scores.any():
        return 1.0
    sizes, sums = np.bincount(bins, counts), np.bincount(bins, counts * scores)
    variances = np.bincount(bins, counts * scores**2)
    if units is not None:  # the rows of a cluster in one bin count as one
        pairs, first = pd.factorize(units.astype(np.int64) * len(sizes) + bins)
        variances = np.maximum(
            variances, np.bincount(first % len(sizes), np.bincount(pairs, counts * scores) ** 2)
        )
    roots = np.sqrt(np.maximum(variances, LEAST_VARIANCE * sizes * variances.sum() / sizes.sum()))
    basis = values.raw_basis(
        [
            _centre(margin, x, bins, counts)
            for margin, x in zip(values.smooth.margins, covariates, strict=True)
        ]
    )
    basis *= (sizes / roots)[:, None]
    fit, _, rank, _ = np.linalg.lstsq(basis, sums / roots, rcond=1e-7)
    left = sums / roots - basis @ fit
    return float(special.chdtrc(len(sums) - rank, left @ left)) if len(sums) > rank else 1.0


def _centre(margin: Margin, x: Floats, bins: Ints, counts: Floats) -> Floats:
    return margin.low + margin.width * np.bincount(bins, counts * margin.places(x)) / np.bincount(
        bins, counts
    )
