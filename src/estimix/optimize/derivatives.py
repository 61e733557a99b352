"""Numerical derivatives."""

import numpy as np


def jacobian(fn, x, bounds=None):
    columns = []
    for j, unit in enumerate(np.eye(len(x))):
        h = 1e-5 * (abs(x[j]) or 1)
        columns.append((np.asarray(fn(x + h * unit)) - fn(x - h * unit)) / (2 * h))
    return np.stack(columns, axis=-1)


def gradient(fn, x, bounds=None):
    return jacobian(fn, x, bounds)


def hessian(fn, x, bounds=None):
    matrix = jacobian(lambda z: gradient(fn, z), x)
    return (matrix + matrix.T) / 2
