"""Designs on which a search can go wrong. Each gives (y, X), and the truth as a ``start``."""

import numpy as np


def _mixed(rng, X, coefficients, proportions=None):
    labels = rng.choice(len(coefficients), len(X), p=proportions)
    y = np.vecdot(X, coefficients[labels]) + rng.normal(size=len(X))
    truth = {f"location[{j}]:x{column}": value for (j, column), value in np.ndenumerate(coefficients)}
    return (y, X), truth | {f"scale[{j}]:Intercept": 0.0 for j in range(len(coefficients))}


def _two_lines_and(rng, columns, effects):
    """y = x or 6 - x, in the ratio 3 to 2, plus each component's ``effects`` of further columns."""
    X = np.column_stack([np.ones(len(columns)), rng.normal(size=len(columns)), columns])
    return _mixed(rng, X, np.column_stack([[0.0, 6.0], [1.0, -1.0], effects]), [0.6, 0.4])


def two_lines(seed, n):
    return _two_lines_and(np.random.default_rng(seed), np.empty((n, 0)), np.empty((2, 0)))


def rare_dummy(seed, n=30_000, ones=40):
    rng = np.random.default_rng(seed)
    return _two_lines_and(rng, rng.permutation(n) < ones, [20.0, -20.0])


def uneven_factor(seed, n=20_000, levels=20):
    """Each level is 0.7 times as common as the last, and the rarest is the reference."""
    rng = np.random.default_rng(seed)
    shares = 0.7 ** np.arange(levels)
    level = rng.choice(levels, n, p=shares / shares.sum())
    level[: 5 * levels] = np.arange(5 * levels) % levels
    return _two_lines_and(rng, np.eye(levels)[level, :-1], rng.normal(0, 4, (2, levels - 1)))


def wide(seed, p, n=10_000):
    rng = np.random.default_rng(seed)
    return _two_lines_and(rng, rng.normal(size=(n, p - 2)), rng.normal(size=(2, p - 2)))


def many_lines(seed, k, n=3_000):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(n), rng.normal(size=n)])
    return _mixed(rng, X, np.column_stack([10.0 * np.arange(k), rng.normal(size=k)]))


def one_line(seed, n):
    rng = np.random.default_rng(seed)
    return _mixed(rng, np.column_stack([np.ones(n), rng.normal(size=n)]), np.array([[0.0, 1.0]]))
