"""The covariance of a mixture's estimates: the inverse observed information, or a sandwich round it."""

from functools import partial

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.design.ways import Ways
from estimix.mixtures.inference.random_effects_freedom import LocationInformation
from estimix.mixtures.levels.information_loss import InformationLoss
from estimix.mixtures.levels.robust import LevelScores
from estimix.mixtures.model.parameters import table_jacobian, user_table
from estimix.mixtures.model.parts import softmax
from estimix.mixtures.search.objective import Surface
from estimix.results.calibration import Calibration, calibrate, calibrate_scores
from estimix.results.clusters import Chunks, UnitRows
from estimix.results.covariance import likelihood_covariance
from estimix.results.leverage import borrowing_caution

CHUNK_ROWS = 16_384
MOST_INFLATION = 1e3  # of a variance from the outer product of the scores, over the Hessian's


def theta_covariance(
    surface: Surface,
    theta: Floats,
    information: Floats,
    renumber: Floats,
    kind: str,
    cluster: Ints | None,
    counts: Floats | None,
    ways: Ways | None = None,
    lost: InformationLoss | None = None,
) -> tuple[Floats, str]:
    """The covariance of ``renumber @ theta.ravel()``, all NaN if there is none, and a caution or ''.

    What is at a bound is treated as known. ``counts`` are the rows' frequency weights. ``lost`` is
    that of any eliminated terms.
    """
    layout, sample, inside = surface.layout, surface.sample, surface.layout.off_bounds(theta)
    spread, information = layout.spread[:, inside], information[inside][:, inside]
    penalty, contrasts = None, np.empty((0, len(information)))
    if kind != "hessian" and surface.has_penalty:
        effect = 1.0 if kind == "opg" else sample.design_effect
        penalty = effect * _penalty_curvature(surface, theta, information, spread)
    if kind in ("sandwich", "cluster"):
        contrasts = _contrasts(surface, (renumber @ theta.ravel()).reshape(theta.shape)) @ renumber @ spread
    levels = _level_scores(surface, theta, cluster, lost)
    if levels is not None:
        penalty = sample.design_effect * spread.T @ levels.curvature @ spread + (
            0 if penalty is None else penalty
        )
    if lost is not None:
        information = information - spread.T @ lost.loss @ spread
    scores = _unit_scores(surface, theta, spread, cluster, counts, ways, levels)
    weights = None if kind == "hessian" else _relative_weights(surface, scores.counts)
    covariance, is_borrowed = likelihood_covariance(kind, information, scores, weights, contrasts, penalty)
    if covariance is None or (kind == "opg" and _is_inflated(covariance, information)):
        return np.full((theta.size,) * 2, np.nan), ""
    spread = renumber @ spread
    return spread @ covariance @ spread.T, borrowing_caution(
        layout.names, is_borrowed, cluster is not None, ways
    )


def _is_inflated(covariance: Floats, information: Floats) -> bool:
    """Whether some variance is many times the Hessian's.

    A weak penalty keeps an outer product invertible where too few units have scores that span it.
    """
    product = covariance @ information
    return not np.isfinite(product).all() or np.linalg.eigvals(product).real.max(initial=0) > MOST_INFLATION


def calibration(
    surface: Surface, theta: Floats, cluster: Ints | None, counts: Floats | None, df: float, ways: Ways | None
) -> Calibration:
    """That of the reported parameters, under a sandwich."""
    spread = surface.layout.spread[:, surface.layout.off_bounds(theta)]
    scores = _unit_scores(
        surface, theta, spread, cluster, counts, ways, _level_scores(surface, theta, cluster, None)
    )
    sample, contrasts = surface.sample, _contrasts(surface, theta)
    weights = _relative_weights(surface, scores.counts)
    by_units = calibrate_scores(scores, contrasts @ spread, df, weights)
    if sample.groups is None or np.ptp(sample.group_rows) < 0.5:
        return by_units
    # The scores do not show a long group's greater influence. It is that on the mean of a component's rows.
    layout, sizes = surface.layout, sample.group_rows[sample.groups.interleaving.order]
    sizes = sizes * (1 if weights is None else weights)
    cluster = np.arange(len(sizes)) if scores.cluster is None else scores.cluster
    means = [
        calibrate(UnitRows.of(np.sqrt(each)[:, None], cluster, None, scores.ways), np.ones((1, 1)), df)
        for each in (*surface.memberships(theta)[:, sample.unit_rows] * sizes, sizes)
    ]
    component, entry = np.divmod(layout.positions, layout.width)
    by_rows = Calibration(*np.hstack(means)[:, np.where(layout.tied_in_table[entry], layout.k, component)])
    rests = _rest_on_rows(surface, theta, contrasts)
    return Calibration(*np.where(rests, by_units.or_wider(by_rows), by_units))


def rest_on_groups(surface: Surface, theta: Floats) -> np.ndarray:
    """The parameters of which a long group tells little more than a short one."""
    return ~_rest_on_rows(surface, theta, _contrasts(surface, theta))


def _rest_on_rows(surface: Surface, theta: Floats, contrasts: Floats) -> np.ndarray:
    """All parameters but the gate's, the random effects', and coefficients that those make less precise."""
    layout = surface.layout
    rests = np.array([layout.part_of(name).name not in ("gate", "random") for name in layout.names])
    if not layout.effects:
        return rests
    information, plain = LocationInformation(surface.sample, layout, np.ones(layout.k)), theta.copy()
    plain[:, layout.span["random"]] = 0
    own = contrasts.reshape(-1, *theta.shape)[..., layout.span["location"]]
    own = np.einsum("njp,jpa->an", own, information.spread)
    mixed, fixed = ((own * np.linalg.solve(information(at), own)).sum(axis=0) for at in (theta, plain))
    return rests & (mixed <= 2 * fixed)


def singularity(kind: str, covariance: Floats) -> str:
    """Why a maximum has no standard errors, or '' if it has them."""
    if kind != "opg" or not np.isnan(covariance).all():
        return ""
    return (
        "The outer product of the scores is singular, or nearly so, and there are no standard errors. It "
        'needs many more rows, or groups, than parameters in each component. Try cov="hessian".'
    )


def _contrasts(surface: Surface, theta: Floats) -> Floats:
    """The derivatives of the reported parameters in theta; 0 where they have none."""
    layout, coordinates = surface.layout, surface.sample.coordinates
    table = user_table(theta, layout, coordinates)
    jacobian = table_jacobian(theta, table, layout, coordinates)[layout.positions]
    return np.where(np.isfinite(jacobian), jacobian, 0)


def _level_scores(
    surface: Surface, theta: Floats, cluster: Ints | None, lost: InformationLoss | None
) -> LevelScores | None:
    if surface.averaged is None or cluster is None:
        return None
    return LevelScores(surface.averaged, theta, cluster, None if lost is None else lost.regression)


def _unit_scores(
    surface: Surface,
    theta: Floats,
    spread: Floats,
    cluster: Ints | None,
    counts: Floats | None,
    ways: Ways | None,
    levels: LevelScores | None,
) -> UnitRows:
    """A frequency weight repeats a row within its group, and never the group."""
    sample = surface.sample
    cluster = None if cluster is None else cluster[sample.unit_rows]
    ways = ways if ways is None or sample.groups is None else ways.take(sample.unit_rows)
    return UnitRows(
        partial(row_scores, surface, theta, spread, levels),
        cluster,
        counts if sample.groups is None else None,
        ways,
    )


def _relative_weights(surface: Surface, counts: Floats | None) -> Floats | None:
    sample = surface.sample.units
    return (
        None if sample.weights is None else sample.weights[: sample.rows] / (1 if counts is None else counts)
    )


def _penalty_curvature(surface: Surface, theta: Floats, information: Floats, spread: Floats) -> Floats:
    """The positive part of the penalty's Hessian."""
    hessian = surface.likelihood.evaluate(theta.ravel(), 2)[2]
    curvature = information + spread.T @ hessian @ spread
    if not np.isfinite(curvature).all():
        return curvature
    values, vectors = np.linalg.eigh(curvature)
    return (vectors * values.clip(0)) @ vectors.T


def row_scores(surface: Surface, theta: Floats, spread: Floats, levels: LevelScores | None = None) -> Chunks:
    """Each unit's unweighted gradient in the free parameters, a chunk at a time."""
    sample, gate = surface.sample.units, surface.layout.span["gate"]
    for start in range(0, sample.rows, CHUNK_ROWS):
        rows = slice(start, min(start + CHUNK_ROWS, sample.rows))
        scores = surface.likelihood.scores(theta.ravel(), rows.start, rows.stop)
        if sample.limits is not None:  # the gate's own normalising terms cancel
            scores -= surface.likelihood.scores(theta.ravel(), rows.start, rows.stop, True)
        if levels is not None:
            scores -= levels.explained(rows)
        if sample.weights is not None:
            scores /= sample.weights[rows]
        if sample.limits is None:
            columns = sample.matrix("gate", rows)
            proportions = softmax(theta[:, gate] @ columns, axis=0)
            if surface.averaged is not None and "gate" in sample.level_terms:
                proportions = surface.averaged.proportions(theta)[:, rows]
            for j in range(1, len(theta)):
                scores[j * theta.shape[1] :][gate] -= proportions[j] * columns
        yield rows, (spread.T @ scores).T
