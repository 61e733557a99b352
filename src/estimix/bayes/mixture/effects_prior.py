"""The Wishart prior of the random effects' covariance.

Unlike the inverse Wishart, it puts no floor under a variance. With as many degrees of freedom as effects, one
effect's standard deviation is half-normal. By Bartlett's decomposition its density in the factor L is a
normal one times a power of each diagonal entry.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from estimix._core.fit.penalty import Quadratic, Term
from estimix._core.fit.prior_terms import Power
from estimix.aliases import Floats
from estimix.bayes.prior import Prior
from estimix.bayes.scaled_prior import by_coefficient
from estimix.mixtures.model.coordinates import Basis
from estimix.mixtures.model.effects import diagonal_places, factor_places, to_entries, to_factor
from estimix.mixtures.model.layout import Layout
from estimix.report.numbers import format_number

WIDTH = 2.0  # of each whitened effect, in standard deviations of the least-squares residuals
SMALLEST_START = 0.01  # what stands for a diagonal entry of zero


class EffectsPrior(NamedTuple):
    """``makers`` give its terms, ``centre`` is an L near its top, and ``note`` describes it."""

    makers: list[Callable[[], Term]]
    centre: Floats
    note: str


def effects_prior(prior: Prior, layout: Layout, basis: Basis) -> EffectsPrior:
    span, q = layout.span["random"], len(layout.effects)
    df = q if prior.random_df is None else prior.random_df
    if not df > q - 1:
        raise ValueError(f"The prior's random_df must be over {q - 1} for {q} random effects, not {df:g}.")
    root = _root_of_mean(prior, layout.effects, basis)
    rows, columns = factor_places(q)
    # The exponent is df |inv(root) L|^2 / 2, which is a sum over the columns of L. Components count it once.
    scaled = np.linalg.inv(root)[rows][:, rows] * (columns[:, None] == columns) * np.sqrt(df / layout.k)
    makers: list[Callable[[], Term]] = [
        partial(Quadratic, span, np.zeros(len(rows)), np.ascontiguousarray(scaled))
    ]
    makers += [
        partial(Power, slice(at, at + 1), (df - row) / layout.k, np.ones(1), True)
        for row, at in enumerate((span.start + diagonal_places(q)).tolist())
    ]
    sds = np.hypot.reduce(basis.matrix @ root, axis=1, initial=0)
    listed = ", ".join(f"{format_number(sd)} ({name})" for name, sd in zip(layout.effects, sds, strict=True))
    kind = "Default prior" if prior.random_df is None and prior.random_covariance is None else "Prior"
    note = f"{kind} of the random effects' covariance: Wishart, df {df:g}, whose mean has SDs {listed}."
    return EffectsPrior(makers, to_entries(root * np.sqrt(1 - np.arange(q) / df)), note)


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
