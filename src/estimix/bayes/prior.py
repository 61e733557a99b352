"""Priors as the user states them."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from estimix.optimize.parameters import is_named, numbers

MAX_SHAPE = 1e12  # past this, rounding hides the data's part in the log posterior


@dataclass(frozen=True, eq=False)
class Prior:
    """Independent priors: normal for the coefficients, and inverse gamma for the error variance.

    Whatever is left out gets a weakly informative default, scaled to the data. The summary prints the result.

    Parameters
    ----------
    mean : float, sequence or dict, optional
        The coefficients' prior mean: one for all, one for each, or some by name. It is 0 for a coefficient
        that is given only a variance.
    variance : float, sequence, dict or matrix, optional
        Their prior variance (not precision), in the same forms, or a positive definite covariance matrix.
    sigma2_shape, sigma2_scale : float, optional
        The density of sigma^2 is proportional to ``sigma2 ** -(shape + 1) * exp(-scale / sigma2)``.

    Examples
    --------
    >>> prior = Prior(mean={"hp": -0.05}, variance={"hp": 0.01})
    """

    mean: Any = None
    variance: Any = None
    _: KW_ONLY
    sigma2_shape: float | None = None
    sigma2_scale: float | None = None

    def __post_init__(self) -> None:
        checked = {
            "mean": _finite("mean", self.mean, most_axes=1),
            "variance": _variance("variance", self.variance),
            "sigma2_shape": _positive("sigma2_shape", self.sigma2_shape, MAX_SHAPE),
            "sigma2_scale": _positive("sigma2_scale", self.sigma2_scale),
        }
        vars(self).update(checked)


def _finite(argument: str, values: Any, most_axes: int) -> Any:
    """A private copy, as a float, an array, a dict of floats or a frame."""
    if values is None:
        return None
    labelled_matrix = isinstance(values, pd.DataFrame) and most_axes == 2
    if is_named(values) and not labelled_matrix:
        return {name: _finite(f"{argument} for {name!r}", value, 0) for name, value in values.items()}
    array = numbers(f"The prior's {argument}", values)
    if array.ndim > most_axes:
        forms = ("a number", "a number, vector or dict", "a number, vector, dict or matrix")[most_axes]
        raise ValueError(f"The prior's {argument} must be {forms}, not of shape {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"The prior's {argument} must be finite: an improper prior is not supported.")
    if labelled_matrix and is_named(values):
        if set(values.index) != set(values.columns):
            raise ValueError(f"The prior's {argument} must have the same names on its rows and columns.")
        return values.loc[values.columns].astype(np.float64)
    return array if array.ndim else float(array)


def _positive(argument: str, value: Any, maximum: float = math.inf) -> float | None:
    number = _finite(argument, value, 0)
    if isinstance(number, dict):
        raise TypeError(f"The prior's {argument} must be a number, not {value!r}.")
    if number is not None and not 0 < number <= maximum:
        limit = "" if maximum == math.inf else f" and at most {maximum:g}"
        raise ValueError(f"The prior's {argument} must be positive{limit}, not {number:g}.")
    return number


def _variance(argument: str, values: Any) -> Any:
    variance = _finite(argument, values, most_axes=2)
    if variance is None:
        return None
    array = np.array([*variance.values()] if isinstance(variance, dict) else variance, dtype=np.float64)
    if array.ndim == 2 and array.shape[0] != array.shape[1]:
        raise ValueError(f"The prior's {argument} must be a square matrix, not of shape {array.shape}.")
    diagonal = array.diagonal() if array.ndim == 2 else array
    if (diagonal <= 0).any():
        raise ValueError(f"The prior's {argument} is not positive definite: it holds {diagonal.min():g}.")
    if array.ndim == 2 and array.size:
        correlation = array / np.outer(np.sqrt(diagonal), np.sqrt(diagonal))
        if np.abs(correlation - correlation.T).max() > 1e-8:
            raise ValueError(f"The prior's {argument} must be symmetric and positive definite.")
        if np.linalg.eigvalsh(correlation)[0] <= len(array) * np.finfo(np.float64).eps:
            raise ValueError(f"The prior's {argument} is not positive definite.")
    return variance
