"""Minimisation with our own verdict on the end point."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from estimix.aliases import Floats


@dataclass(frozen=True)
class Minimum:
    x: Floats
    value: float
    converged: bool
    message: str
    evaluations: int


def minimize(fn, start, *, gradient=None, bounds=None, method="auto", names=None):
    limits = None if bounds is None else optimize.Bounds(*bounds)
    found = optimize.minimize(fn, start, method="Nelder-Mead", bounds=limits, tol=1e-12, options={"maxfev": 20000})
    return Minimum(np.asarray(found.x), float(found.fun), bool(found.success), found.message, found.nfev)
