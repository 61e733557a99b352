"""Draws from a mixture's prior, for prior predictive checks."""

import numpy as np
from scipy import linalg

from estimix.aliases import Floats
from estimix.bayes.mixture.drawn import drawn_of
from estimix.bayes.mixture.prior import MixturePrior
from estimix.bayes.mixture.random_effects_prior import draw_factors
from estimix.mixtures.model.coordinates import Coordinates
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parameters import user_table
from estimix.mixtures.model.parts import RECIPROCAL

SMALLEST_GAMMA = 1e-100  # a shape near zero gives draws that underflow


def draw_prior(
    prior: MixturePrior, layout: Layout, coordinates: Coordinates, count: int, rng: np.random.Generator
) -> Floats:
    """Parameters x draws, in the order of a posterior's."""
    theta, drawn = layout.blank(count), drawn_of(layout)
    normals = rng.standard_normal(theta.shape)
    normals[..., layout.tied] = normals[:, :1, layout.tied]
    for name, (mean, root) in prior.normals.items():
        part = layout.parts[name]
        span = slice(part.span.start, part.span.start + part.n_dense)
        # The root is upper triangular and shared entries come last, so they stay shared.
        shifts = normals[..., span] @ linalg.solve_triangular(root, np.eye(len(root))).T
        theta[..., span] = shifts / np.sqrt(2) if name == "gate" else mean + shifts
        if part.link.bounded:
            theta[..., span] = np.exp(theta[..., span] * (-1 if part.link is RECIPROCAL else 1))
    for name, (gamma, means) in prior.gammas.items():
        part = layout.parts[name]
        span = slice(part.span.start, part.span.start + part.n_dense)
        shape = count, 1 if layout.tied[span].all() else layout.k, 1
        values = gamma.rate / rng.gamma(gamma.shape, size=shape).clip(SMALLEST_GAMMA)
        if part.link.bounded:
            theta[..., span] = values
        else:
            direction = -gamma.sign * means
            theta[..., span] += (np.log(values) - (theta[..., span] @ direction)[..., None]) * direction
    if prior.concentration is not None:
        shares = rng.gamma(prior.concentration, size=(count, layout.k, 1))
        theta[..., layout.span["gate"]] = np.log(shares.clip(SMALLEST_GAMMA))
    if prior.effects is not None:
        theta[..., layout.span["random"]] = draw_factors(prior.effects, count, rng)[:, None]
    draws = np.empty((drawn.size, count))
    tables = user_table(layout.tidy(theta), layout, coordinates)
    for curve, own in zip(drawn.curves, prior.smooths, strict=True):
        sds = own.scale * np.abs(rng.standard_t(own.df, (count, len(own.roughness))))
        draws[drawn.sds][curve.sds] = sds.T
        if curve.curve.kind == "s":  # its prior is diagonal in the whitened modes, with a knee or without
            modes = curve.part.within(curve.span)
            axes = coordinates.bases[curve.part.name].matrix[modes, modes]
            values = normals[..., curve.span] / np.sqrt(sds**-2 @ own.roughness @ axes**2)[:, None] @ axes.T
        else:
            values = normals[..., curve.span] / np.sqrt(sds**-2 @ own.roughness)[:, None]
        if curve.part.name == "gate":
            values = (values - values[:, :1]) / np.sqrt(2)
        components = slice(None) if curve.component is None else curve.component
        tables[:, components, curve.span] = values[:, components]
    draws[drawn.entries] = tables.reshape(count, -1)[:, drawn.positions].T
    return draws
