"""Whether a component has any of the rows that a rare column picks out.

If it has none, the data say nothing of its coefficient on that column. The likelihood still does: it expects
the usual share of those rows in the component, and so moves it onto rows of another. Such a coefficient is
trusted only as far as the data reject a model in which the component is absent from those rows.
"""

from collections.abc import Iterator

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.mixtures.inference.region import Region
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.model.source import spread_rows
from estimix.mixtures.predict.conditional import Conditional, on_sample
from estimix.mixtures.search.objective import Surface

RARE = 0.25  # of the rows
SCREENED_ROWS = 2_000
ROUNDING = 1e-7  # of a column's root mean square, after it is whitened and restored
# Refitting the other components wins back less than this, from a component that plainly has rows.
PLAIN_GAIN, PLAIN_GAIN_FOR_EACH_ROW = 10, 0.5
# Moves that take a component off some rows: in sigmas, or in a log mean or log variance.
FAR_SIGMAS, FAR_LOG = 1e3, 25
LEFT_BEHIND = 0.1  # of its share of them; with more, the move has failed, as it must for a binary response


def absence_deviances(region: Region) -> Floats:
    """For each entry of the user's table, the deviance of a model that leaves it undefined, or infinity."""
    layout, sample, theta = region.model.layout, region.model.sample, region.peak.theta
    deviances = np.full(theta.shape, np.inf)
    if layout.k == 1:
        return deviances
    weights, response = _weights(sample), sample.response()
    for part in ("location", "scale"):
        if sample.columns[part] is None:
            continue
        basis, span = sample.coordinates.bases[part], layout.span[part]
        p = len(sample.dense(part))
        for rows, values in _rare_columns(sample, part):
            direction = np.zeros(len(basis.shift))
            direction[:p] = sample.dense(part)[:, rows] @ (weights[rows] * values) / sample.total
            sizes = np.abs(basis.matrix @ direction) * np.abs(basis.inverse).max(axis=0)
            moved = span.start + np.flatnonzero(sizes > ROUNDING * sizes.max())
            in_span = direction @ direction * sample.total > (1 - ROUNDING) * (weights[rows] @ values**2)
            if not in_span or layout.tied_in_table[moved].any():
                continue
            if (groups := sample.groups) is not None:  # a component that lacks a row lacks its group
                rows = groups.members(np.unique(groups.codes[rows]))[0]
            own = _on_rows(region, theta, rows)
            for j in _doubtful(own, response[rows], _unit_weights(sample)[rows]):
                far = FAR_LOG
                if part == "location" and layout.family.standardised:
                    far = FAR_SIGMAS * own.at.sigma[j].max() / sample.coordinates.unit
                move = np.zeros(theta.shape)
                move[j, span] = far * direction
                deviance = _deviance_without(region, j, rows, response[rows], move)
                deviances[j, moved] = np.minimum(deviances[j, moved], deviance)
    return deviances


def _weights(sample: Sample) -> Floats:
    return np.broadcast_to(1.0, sample.rows) if sample.weights is None else sample.weights[: sample.rows]


def _unit_weights(sample: Sample) -> Floats:
    """Each row's share of its unit's weight."""
    if (groups := sample.groups) is None:
        return _weights(sample)
    return ((1 if groups.weights is None else groups.weights) / groups.sizes)[groups.codes]


def _on_rows(region: Region, theta: Floats, rows: slice | Ints) -> Conditional:
    model = region.model
    return on_sample(theta, model.layout, model.sample, model.source.index[rows], rows)


def _rare_columns(sample: Sample, part: str) -> Iterator[tuple[Ints, Floats]]:
    """The rows on which a column leaves its usual value, and by how much; likewise a factor's first level."""
    whitened = sample.dense(part)
    restore = sample.coordinates.bases[part].inverse.T[: len(whitened), : len(whitened)]
    restore = restore / np.abs(restore).max(axis=1, keepdims=True)
    screened = restore @ whitened[:, spread_rows(sample.rows, SCREENED_ROWS)]
    usual = np.median(screened, axis=1)
    is_usual, is_zero = np.abs(screened - usual[:, None]) < ROUNDING, np.abs(screened) < ROUNDING
    covered = np.zeros(sample.rows, dtype=bool)  # by a run of columns that are never non-zero together
    for at, coefficients in enumerate(restore):
        is_rare = is_usual[at].mean() >= 1 - RARE
        if not (is_rare or is_zero[at].any()):
            continue
        column = coefficients @ whitened
        if is_rare and len(rows := np.flatnonzero(np.abs(column - usual[at]) > ROUNDING)):
            values = column[rows] - usual[at]
            yield rows, values / values[np.abs(values).argmax()]
        nonzero = np.abs(column) > ROUNDING
        if (covered & nonzero).any():
            covered = nonzero
        elif covered.any() and 0 < np.mean(~(covered | nonzero)) <= RARE:
            covered |= nonzero
            if at + 1 == len(restore) or (covered & (np.abs(restore[at + 1] @ whitened) > ROUNDING)).any():
                yield np.flatnonzero(~covered), np.ones(sample.rows - covered.sum())
        else:
            covered |= nonzero


def _doubtful(own: Conditional, response: Floats, weights: Floats) -> list[int]:
    """The components that these rows could do without, for all that can be told with no new climb."""
    with np.errstate(divide="ignore", invalid="ignore"):
        gains = (np.log1p(-own.proportions) - np.log1p(-own.membership(response))) @ weights
    return np.flatnonzero(gains < PLAIN_GAIN + PLAIN_GAIN_FOR_EACH_ROW * weights.sum()).tolist()


def _deviance_without(region: Region, j: int, rows: Ints, response: Floats, move: Floats) -> float:
    """Refits with component j moved off ``rows``, and gives its proportion there to the other components."""
    model, weights = region.model, _unit_weights(region.model.sample)
    surface = Surface(model.sample, model.layout, model.penalised, normal=move.ravel() @ model.layout.spread)
    ascent = surface.climb(region.peak.theta + move)
    if not np.isfinite(ascent.value):
        return np.inf
    moved = _on_rows(region, ascent.theta, slice(None))
    shares = moved.across(moved.proportions)[j].clip(1e-12, 1 - 1e-12)
    with np.errstate(all="ignore"):
        left = weights[rows] @ moved.take(rows).membership(response)[j]
    if not left < LEFT_BEHIND * (weights[rows] @ shares[rows]):
        return np.inf
    freed = -weights[rows] @ np.log1p(-shares[rows])
    # The climb lowered j's logit for the rows that it lacks. One Newton step on the other rows restores it.
    slope, variances = weights[rows] @ shares[rows], weights * shares * (1 - shares)
    restored = slope**2 / (2 * (variances.sum() - variances[rows].sum()))
    return region.deviance(ascent.value + freed + restored)
