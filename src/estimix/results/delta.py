"""The delta method: estimates and covariance of a function of the parameters."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats
from estimix.optimize.derivatives import jacobian
from estimix.optimize.parameters import Bounds
from estimix.results.restrictions import parameter_position


class NamedVector(np.ndarray):
    """A float array that can also be indexed by a parameter's name."""

    names: Sequence[str] = ()

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            key = parameter_position(key, self.names, "fn")
        elif isinstance(key, list) and key and isinstance(key[0], str):
            key = [parameter_position(name, self.names, "fn") for name in key]
        return np.asarray(self)[key]

    def __array_finalize__(self, source: Any) -> None:
        if np.shape(source) == self.shape:
            self.names = getattr(source, "names", ())


def delta_method(
    fn: Callable[[Any], Any],
    names: Sequence[str],
    estimates: Floats,
    covariance: Floats,
    ranges: Mapping[str, tuple[float, float]],
) -> tuple[list[str], Floats, Floats]:
    """The names, values and covariance of what ``fn`` returns."""
    if not callable(fn):
        raise TypeError(
            f"fn must be a function of the parameters, such as lambda p: p[0] / p[1], not {fn!r}."
        )
    labels, values = _evaluate(fn, names, estimates)
    if not np.isfinite(values).all():
        raise ValueError(f"fn must be finite at the estimates, but gives {values}.")

    def moved(which: Any, to: Any) -> Floats:
        point = estimates.copy()
        point[which] = to
        return _evaluate(fn, names, point)[1]

    variances = covariance.diagonal()
    unknown = ~(np.isfinite(estimates) & (variances >= 0) & (variances < np.inf))
    free = np.flatnonzero(~unknown & (variances > 0)).tolist()
    slopes = np.empty((len(values), 0))
    if free:
        ends = np.array([ranges.get(names[j], (-np.inf, np.inf)) for j in free], dtype=np.float64)
        slopes = jacobian(lambda x: moved(free, x), estimates[free], Bounds(ends[:, 0], ends[:, 1]))
    result = slopes @ covariance[np.ix_(free, free)] @ slopes.T
    # A parameter without an error, such as an infinite df, spoils only the values that depend on it.
    for j in np.flatnonzero(unknown):
        elsewhere = 0.9 * estimates[j] + 0.01 if np.isfinite(estimates[j]) else 10.0
        depends = moved(j, elsewhere) != values
        result[depends, :] = result[:, depends] = np.nan
    return labels, values, (result + result.T) / 2


def _evaluate(fn: Callable[[Any], Any], names: Sequence[str], point: Floats) -> tuple[list[str], Floats]:
    params = point.copy().view(NamedVector)
    params.names = names
    with np.errstate(all="ignore"):
        result = fn(params)
    named = isinstance(result, Mapping | pd.Series)
    try:
        values = np.array(list(dict(result).values()) if named else result, dtype=float).ravel()
    except (TypeError, ValueError):
        raise TypeError(f"fn must return a number, a vector or a dict of numbers, not {result!r}.") from None
    if result is None or len(values) == 0 or (named and len(values) != len(result)):
        raise ValueError(f"fn must return at least one number, and one for each name, not {result!r}.")
    if named:
        return [str(label) for label in dict(result)], values
    return ["value"] if len(values) == 1 else [f"value[{i}]" for i in range(len(values))], values
