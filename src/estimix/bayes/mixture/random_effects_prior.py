"""The prior of the random effects' covariance, and the coordinates in which it is sampled.

By default the effects on the whitened columns have half-normal standard deviations, and correlations that are
uniform over all valid matrices. That is a Wishart of q + 1 degrees of freedom, divided by the q-th power of
each standard deviation. The user may give a plain Wishart instead. By Bartlett's decomposition, its density
in the factor L is a normal one times a power of each diagonal entry.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from estimix._core.fit.penalty import Quadratic, Term
from estimix._core.fit.prior_terms import Power
from estimix.aliases import Floats
from estimix.bayes.prior import Prior
from estimix.bayes.scaled_prior import by_coefficient
from estimix.mixtures.estimator import MixtureModel
from estimix.mixtures.model.coordinates import Basis, Coordinates
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.random_effects import (
    diagonal_places,
    factor_places,
    oblique_axes,
    to_entries,
    to_factor,
)
from estimix.report.numbers import format_number

WIDTH = 2.0  # of each whitened effect, in standard deviations of the least-squares residuals
SMALLEST_START = 0.01  # what stands for a diagonal entry of zero


class EffectsPrior(NamedTuple):
    """``makers`` give its terms, ``centre`` is an L near its top, and ``note`` describes it.

    A Wishart's mean is that L times its transpose. The default prior has no ``wishart_df``.
    """

    makers: list[Callable[[], Term]]
    centre: Floats
    note: str
    wishart_df: float | None


def on_plain_axes(model: MixtureModel) -> MixtureModel:
    """With the whitened effects in the order of their columns, as the default prior means them."""
    if not (q := len(model.layout.effects)):
        return model
    return replace(model, sample=model.sample.with_effects_turned(oblique_axes(q).T))


def effects_prior(prior: Prior, layout: Layout, coordinates: Coordinates) -> EffectsPrior:
    """Its terms give the density of the entries of L. Each counts once, however many components share it."""
    span, q, k = layout.span["random"], len(layout.effects), layout.k
    (rows, columns), basis, unit = factor_places(q), coordinates.bases["random"], coordinates.unit
    is_default = prior.random_df is None and prior.random_covariance is None
    df = q + 1 if is_default else prior.random_df or q
    if not df > q - 1:
        raise ValueError(f"The prior's random_df must be over {q - 1} for {q} random effects, not {df:g}.")
    root = WIDTH * np.eye(q) if is_default else _root_of_mean(prior, layout.effects, basis)
    # The exponent is a multiple of |inv(root) L|^2, which is a sum over the columns of L.
    scaled = np.linalg.inv(root)[rows][:, rows] * (columns[:, None] == columns)
    scaled = np.ascontiguousarray(scaled * np.sqrt((1 if is_default else df) / k))
    makers: list[Callable[[], Term]] = [partial(Quadratic, span, np.zeros(len(rows)), scaled)]
    for row in range(q):
        makers.append(partial(Power, span, (df - row - 1) / k, 1.0 * ((rows == row) & (columns == row))))
        makers += [partial(Power, span, -q / k, 1.0 * (rows == row))] * is_default
    if is_default:
        note = (
            "Default prior of the random effects: for uncorrelated columns with a mean square of 1, their "
            f"SDs are half-normal with scale {format_number(WIDTH * unit)}, and their correlations uniform."
        )
    else:
        sds = map(format_number, np.hypot.reduce(basis.matrix @ root, axis=1, initial=0))
        listed = ", ".join(f"{sd} ({name})" for name, sd in zip(layout.effects, sds, strict=True))
        note = f"Prior of the random effects' covariance: Wishart, df {df:g}, whose mean has SDs {listed}."
    return EffectsPrior(makers, to_entries(root), note, None if is_default else df)


def draw_factors(prior: EffectsPrior, count: int, rng: np.random.Generator) -> Floats:
    """The entries of L, by Bartlett's decomposition."""
    root = to_factor(prior.centre)
    q, df = len(root), prior.wishart_df or len(root) + 1
    factor = np.tril(rng.standard_normal((count, q, q)), -1)
    factor[:, range(q), range(q)] = np.sqrt(rng.chisquare(df - np.arange(q), (count, q)))
    if prior.wishart_df is None:
        factor *= np.abs(rng.standard_normal((count, q, 1))) / np.linalg.norm(factor, axis=2, keepdims=True)
    return np.array([to_entries(each) for each in root @ factor / np.sqrt(prior.wishart_df or 1)])


def _root_of_mean(prior: Prior, effects: tuple[str, ...], basis: Basis) -> Floats:
    """Lower triangular, for the whitened columns. Effects with a given variance are uncorrelated."""
    given = by_coefficient("random_covariance", prior.random_covariance, effects)
    if given.ndim == 2:
        root = np.linalg.cholesky(given)
    else:
        is_given = ~np.isnan(given)
        root = np.hstack([WIDTH * basis.matrix * ~is_given[:, None], np.diag(np.nan_to_num(given) ** 0.5)])
    return to_factor(to_entries(basis.inverse @ root))


def with_positive_diagonal(theta: Floats, layout: Layout) -> Floats:
    """The same theta, or nearly, with the L that the sampler moves."""
    if not layout.effects:
        return theta
    span, diagonal, theta = layout.span["random"], diagonal_places(len(layout.effects)), theta.copy()
    entries = to_entries(to_factor(theta[0, span]))
    entries[diagonal[entries[diagonal] <= 1e-12 * np.abs(entries).max()]] = SMALLEST_START
    theta[:, span] = entries
    return theta


def to_ratios(entries: Floats) -> Floats:
    """Each row of L as the ratios of its entries to the diagonal one, and in that one's place its length."""
    factor = to_factor(entries)
    ratios = factor / factor.diagonal(axis1=-2, axis2=-1)[..., None]
    ratios = ratios[(..., *factor_places(factor.shape[-1]))]
    ratios[..., diagonal_places(factor.shape[-1])] = np.hypot.reduce(factor, axis=-1, initial=0)
    return ratios


def ratio_jacobians(layout: Layout) -> list[Term]:
    """For the lengths' logs and the ratios' arcsinh: the length of each entry with its row's diagonal."""
    rows, columns = factor_places(len(layout.effects))
    return [
        Power(layout.span["random"], 1 / layout.k, 1.0 * ((rows == row) & np.isin(columns, [row, column])))
        for row, column in zip(rows, columns, strict=True)
    ]
