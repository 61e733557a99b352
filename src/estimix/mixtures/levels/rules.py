"""Nodes and weights for a standard normal vector."""

import math
from functools import cache
from itertools import product

import numpy as np
from scipy import linalg, special

from estimix.aliases import Floats

# The orders of Gauss and Hermite's rule that an integral over one effect, or over two, tries in turn.
ORDERS = {1: (5, 8, 12, 18, 27, 42, 70, 120, 220, 400, 800), 2: (5, 7, 10, 14, 20, 28, 40)}
LEAST_REACH = 5  # in sds. Far nodes of a high order are dropped, but each order looks further than the last.


@cache
def gauss_hermite(channels: int, order: int) -> tuple[Floats, Floats]:
    nodes, weights = special.roots_hermitenorm(order)
    weights = np.prod(list(product(weights / weights.sum(), repeat=channels)), axis=1)
    nodes = np.array(list(product(nodes, repeat=channels)))
    is_near = np.linalg.norm(nodes, axis=1) < LEAST_REACH + order ** (1 / 3)
    nodes, weights = nodes[is_near], weights[is_near] / weights[is_near].sum()
    return nodes / np.sqrt(
        weights @ nodes**2
    ), weights  # near a variance of zero, its score needs every digit


@cache
def averaging_rule(channels: int, is_quadratic: bool) -> tuple[Floats, Floats]:
    """For the mean of a row's log-density: Gauss and Hermite's, or else a rule of degree 3."""
    if channels > 2 or is_quadratic:
        signs = linalg.hadamard(2 ** math.ceil(math.log2(channels)), float)[:, :channels]
        return np.vstack([signs, -signs]), np.full(2 * len(signs), 0.5 / len(signs))
    return gauss_hermite(channels, 4 if channels == 1 else 3)
