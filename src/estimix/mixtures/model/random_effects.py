"""The covariance of the groups' random effects: in theta, and as users see it.

Theta holds a lower triangular L, row by row, where L L' is the covariance of the effects on the whitened
columns. Its entries are free of bounds, so a singular covariance is an ordinary stationary point. The user's
table holds the standard deviations, and then the correlations.
"""

import math
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.mixtures.model.coordinates import Basis

ROUNDING = 1e-14  # of a correlation that is exactly 1 or -1
CANCELLED = 1e-7  # of the terms that make up a standard deviation: what a climb leaves of an exact zero


def entry_labels(effects: tuple[str, ...]) -> tuple[str, ...]:
    pairs = (f"cor({one}, {other})" for one, other in combinations(effects, 2))
    return (*(f"sd({name})" for name in effects), *pairs)


def effect_count(entries: int) -> int:
    return math.isqrt(2 * entries)


@cache
def factor_places(q: int) -> tuple[Ints, Ints]:
    """The row and column in L of each entry of theta."""
    return np.tril_indices(q)


@cache
def diagonal_places(q: int) -> Ints:
    return np.flatnonzero(np.equal(*factor_places(q)))


@cache
def correlated_pairs(q: int) -> tuple[Ints, Ints]:
    return np.triu_indices(q, 1)


@cache
def oblique_axes(q: int) -> Floats:
    """A rotation by no special angle, for the whitened columns.

    L is not unique where the first effects have a singular covariance of their own. Balanced data can make
    that exactly so for an intercept, but not for these mixtures of the columns.
    """
    below = np.tril(0.3 * np.sin(np.arange(q * q).reshape(q, q)), -1)
    return np.linalg.qr(np.eye(q) + below).Q


def to_factor(entries: Floats) -> Floats:
    q = effect_count(entries.shape[-1])
    factor = np.zeros((*entries.shape[:-1], q, q))
    factor[(..., *factor_places(q))] = entries
    return factor


def to_entries(root: Floats) -> Floats:
    """Those of the L whose diagonal is not negative, and for which L L' is ``root`` times its transpose."""
    factor = np.linalg.qr(root.swapaxes(-1, -2)).R.swapaxes(-1, -2)
    factor *= np.where(factor.diagonal(axis1=-2, axis2=-1) < 0, -1, 1)[..., None, :]
    return factor[(..., *factor_places(root.shape[-2]))]


def _lengths_and_directions(entries: Floats, basis: Basis) -> tuple[Floats, Floats]:
    """Of the rows of the covariance's root in the user's units. One of no length has a direction of zeros."""
    root = basis.matrix @ to_factor(entries)
    lengths = np.hypot.reduce(root, axis=-1, initial=0)
    terms = np.abs(basis.matrix).max(axis=1) * np.abs(entries).max(axis=-1, keepdims=True)
    lengths[lengths < CANCELLED * terms] = 0
    return lengths, root / np.where(lengths > 0, lengths, np.inf)[..., None]


def to_spreads(entries: Floats, basis: Basis) -> Floats:
    """The standard deviations and correlations. An effect that does not vary has correlations of 0."""
    sds, directions = _lengths_and_directions(entries, basis)
    cosines = (directions @ directions.swapaxes(-1, -2))[(..., *correlated_pairs(sds.shape[-1]))]
    return np.concatenate([sds, np.where(np.abs(cosines) > 1 - ROUNDING, np.sign(cosines), cosines)], axis=-1)


def spreads_jacobian(entries: Floats, basis: Basis) -> Floats:
    """Derivatives of ``to_spreads``, for one L. What is at the end of its range gets a row of zeros."""
    sds, directions = _lengths_and_directions(entries, basis)
    one, other = correlated_pairs(len(sds))
    cosines = to_spreads(entries, basis)[len(sds) :, None]
    rates = basis.matrix / np.where(sds > 0, sds, np.inf)[:, None]
    of_correlations = rates[one, :, None] * (directions[other] - cosines * directions[one])[:, None]
    of_correlations += rates[other, :, None] * (directions[one] - cosines * directions[other])[:, None]
    of_correlations *= np.abs(cosines[..., None]) < 1
    of_sds = basis.matrix[..., None] * directions[:, None]
    return np.concatenate([of_sds, of_correlations])[(slice(None), *factor_places(len(sds)))]


def correlation_matrix(spreads: Floats) -> Floats:
    q = effect_count(spreads.shape[-1])
    one, other = correlated_pairs(q)
    matrix = np.ones((*spreads.shape[:-1], q, q))
    matrix[..., one, other] = matrix[..., other, one] = spreads[..., q:]
    return matrix


def covariance_root(spreads: Floats) -> Floats:
    """R, not triangular, where R R' is the covariance that these stand for. They may be a stack."""
    values, vectors = np.linalg.eigh(correlation_matrix(spreads))
    values = np.where(values > ROUNDING * values.shape[-1], values, 0)
    return spreads[..., : values.shape[-1], None] * vectors * np.sqrt(values)[..., None, :]


def covariance_frame(spreads: Floats, effects: tuple[str, ...]) -> pd.DataFrame:
    """The mean of the covariances that a stack of standard deviations and correlations stand for."""
    sds = spreads[:, : len(effects)]
    mean = (sds[:, :, None] * sds[:, None] * correlation_matrix(spreads)).mean(axis=0)
    return pd.DataFrame(mean, index=list(effects), columns=list(effects))


def from_spreads(spreads: Floats, basis: Basis) -> Floats:
    if np.isnan(spreads).any():
        return np.full(spreads.shape, np.nan)
    return to_entries(basis.inverse @ covariance_root(spreads))


def boundary_remark(spreads: Floats, effects: tuple[str, ...]) -> str:
    """Says what is singular about a covariance, if anything is."""
    q, labels, ends = len(effects), entry_labels(effects), np.flatnonzero(at_ends(spreads))
    found = [f"{labels[at]} is {spreads[at]:g}" for at in ends if at < q or spreads[at]]
    rank = int(covariance_root(spreads).any(axis=0).sum())
    if not found and rank < q:
        found = [f"their covariance has rank {rank}, not {q}"]
    return f"The random effects are on a boundary: {', and '.join(found)}." if found else ""


def at_ends(spreads: Floats) -> np.ndarray:
    """Standard deviations of 0, the correlations that those leave undefined, and correlations of 1 or -1."""
    q = effect_count(len(spreads))
    one, other = correlated_pairs(q)
    is_zero = spreads[:q] == 0
    return np.concatenate([is_zero, is_zero[one] | is_zero[other] | (np.abs(spreads[q:]) == 1)])
