"""The delta method: estimates and covariance of a function of the parameters."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats
from estimix.inputs.parameters import Bounds
from estimix.optimize.derivatives import jacobian
from estimix.optimize.lines import first_steps
from estimix.optimize.objective import within_domain
from estimix.results.restrictions import parameter_position

FEW_PARAMETERS = 2  # a function of so few seldom ignores any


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
) -> tuple[list[str], Floats, Floats, Floats]:
    """The names, values, covariance and derivatives of what ``fn`` returns."""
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
    bounds = Bounds(*np.array([ranges.get(name, (-np.inf, np.inf)) for name in names], dtype=np.float64).T)
    if len(free) > FEW_PARAMETERS:
        free = _influential(moved, values, estimates, np.sqrt(np.abs(variances)), bounds, free)
    slopes = np.empty((len(values), 0))
    if free:
        slopes = jacobian(lambda x: moved(free, x), estimates[free], bounds.take(free))
    result = slopes @ covariance[np.ix_(free, free)] @ slopes.T
    # A parameter without an error, such as an infinite df, spoils only the values that depend on it.
    for j in np.flatnonzero(unknown):
        elsewhere = 0.9 * estimates[j] + 0.01 if np.isfinite(estimates[j]) else 10.0
        depends = moved(j, elsewhere) != values
        result[depends, :] = result[:, depends] = np.nan
    derivatives = np.zeros((len(values), len(names)))
    derivatives[:, free] = slopes
    return labels, values, (result + result.T) / 2, derivatives


def _influential(
    moved: Callable[[Any, Any], Floats],
    values: Floats,
    estimates: Floats,
    errors: Floats,
    bounds: Bounds,
    free: list[int],
) -> list[int]:
    """The free parameters without those that ``fn`` ignores, whose zero slopes are the slowest to prove.

    A nudge to each picks out the idle ones. They are dropped if no long move of them all has an effect.
    """

    def has_effect(which: Any, shifts: Floats) -> bool:
        point = bounds.clip(estimates + shifts)
        return not np.all(within_domain(lambda x: moved(which, x[which]), point) == values)

    nudges = first_steps(estimates)
    idle = [j for j in free if not has_effect(j, nudges)]
    direction = np.maximum(errors, nudges) * np.random.default_rng(0).uniform(0.5, 1, len(errors))
    if not idle or any(has_effect(idle, size * direction) for size in (1, -1, 1e4, -1e4, 1e8, -1e8)):
        return free
    return sorted(set(free) - set(idle))


def _evaluate(fn: Callable[[Any], Any], names: Sequence[str], point: Floats) -> tuple[list[str], Floats]:
    params = point.copy().view(NamedVector)
    params.names = names
    with np.errstate(all="ignore"):
        return named_values(fn(params), "fn")


def named_values(result: Any, what: str) -> tuple[list[str], Floats]:
    """From what a user's function returned."""
    named = isinstance(result, Mapping | pd.Series)
    try:
        values = np.array(list(dict(result).values()) if named else result, dtype=float).ravel()
    except (TypeError, ValueError):
        raise TypeError(
            f"{what} must return a number, a vector or a dict of numbers, not {result!r}."
        ) from None
    if result is None or len(values) == 0 or (named and len(values) != len(result)):
        raise ValueError(f"{what} must return at least one number, and one for each name, not {result!r}.")
    if named:
        return [str(label) for label in dict(result)], values
    return ["value"] if len(values) == 1 else [f"value[{i}]" for i in range(len(values))], values
