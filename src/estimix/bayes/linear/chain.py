"""A Gibbs chain of the normal linear model, and the starts that a user may give it."""

from typing import Any

import numpy as np

from estimix._core.mcmc import normal_gibbs
from estimix.aliases import Floats
from estimix.bayes.linear.model import VARIANCE, NormalLinear
from estimix.inputs.parameters import is_named, parse_start, position

BLOCK_VALUES = 1 << 14  # a block of draws stays in cache until it is mapped back
MIN_BLOCK = 64


class NormalChain:
    """Draws the coefficients and the variance in turn. This meets ``chains.Chain``."""

    def __init__(self, model: NormalLinear, start: Floats | None, rng: np.random.Generator) -> None:
        self.model, self.rng = model, rng
        self.start = _dispersed_start(model, rng) if start is None else start
        self.block = max(MIN_BLOCK, BLOCK_VALUES // model.basis.shape[1])
        self._variance = self.start[-1] / model.unit**2

    def advance(self, iterations: int, keep: slice, out: Floats) -> None:
        model, marginal = self.model, self.model.marginal
        thetas = np.empty((iterations, len(marginal.gain)))
        variances = marginal.draw(self.rng, iterations) if marginal.slows_gibbs else np.empty(iterations)
        normal_gibbs.advance(
            self.rng.bit_generator,
            marginal.gain,
            marginal.target,
            marginal.shape,
            marginal.scale,
            self._variance,
            thetas,
            variances,
            marginal.slows_gibbs,
        )
        self._variance = variances[-1]
        np.matmul(model.basis, thetas[keep].T, out=out[:-1])
        out[:-1] += model.prior.mean[:, None]
        np.multiply(variances[keep], model.unit**2, out=out[-1])


def read_start(model: NormalLinear, start: Any) -> Floats:
    """All parameters from a dict of some, a vector with or without the variance, or (coefficients, variance).

    Missing coefficients are put at their posterior mean, and a missing variance where the coefficients imply.
    """
    names = model.names
    if isinstance(start, tuple | list) and len(start) == 2 and np.ndim(start[0]) == 1:
        start = [*start[0], start[1]]
    given, values = parse_start(start)
    if not is_named(start):
        if len(values) not in (len(names) - 1, len(names)):
            raise ValueError(f"start has {len(values)} values, but the parameters are {list(names)!s:.200}.")
        given = names[: len(values)]
    variances, probabilities = model.marginal.coarse
    point = np.append(model.prior.mean + model.basis @ (model.conditional(variances)[0] @ probabilities), 0)
    point[[position("start", name, names) for name in given]] = values
    if VARIANCE not in given:
        point[-1] = _implied_variance(model, point[:-1])
    if not 1e-150 < point[-1] / model.unit**2 < 1e150:
        raise ValueError(f"start for {VARIANCE!r} must be positive and not extreme, but is {point[-1]:g}.")
    return point


def _implied_variance(model: NormalLinear, coefficients: Floats) -> float:
    with np.errstate(over="ignore"):
        squares = np.sum((model.factor @ np.append(coefficients, -1)) ** 2)
    return float((model.scale + squares / 2) / model.marginal.shape)


def _dispersed_start(model: NormalLinear, rng: np.random.Generator) -> Floats:
    variance = model.marginal.dispersed(rng)
    centres, spreads = model.conditional(np.array([variance]))
    theta = centres[:, 0] + 3 * np.sqrt(spreads[:, 0]) * rng.standard_normal(len(centres))
    return np.append(model.prior.mean + model.basis @ theta, variance * model.unit**2)
