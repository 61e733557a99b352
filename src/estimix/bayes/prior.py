"""Priors as the user states them."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from estimix.inputs.parameters import is_named, numbers

MAX_SHAPE = 1e12  # past this, rounding hides the data's part in the log posterior


@dataclass(frozen=True, eq=False)
class Prior:
    """Independent priors for a regression's parameters, in the units of the data, on each link's scale.

    Whatever is left out gets a weakly informative default, scaled to the data. The summary prints the result.
    Every component of a mixture has the same prior. A prior for a part that the model lacks is passed over,
    so that one ``Prior`` can serve several models.

    Parameters
    ----------
    mean : float, sequence or dict, optional
        The location coefficients' normal prior mean: one for all, one for each, or some by name. It is 0 for
        a coefficient that is given only a variance.
    variance : float, sequence, dict or matrix, optional
        Their prior variance (not precision), in the same forms, or a positive definite covariance matrix.
    sigma2_shape, sigma2_scale : float, optional
        The density of sigma^2 is proportional to ``sigma2 ** -(shape + 1) * exp(-scale / sigma2)``. With a
        scale model, this is sigma^2 at the covariates' means, and replaces the normal prior of its intercept.
    scale_mean, scale_variance : optional
        The normal prior of the coefficients of log sigma^2, in the forms of ``mean`` and ``variance``.
    skew_mean, skew_variance : optional
        The normal prior of the skewness: by default 0 and 25, or 0 and 4 for a Box-Cox power. With a formula
        for ``skew``, that of its coefficients, in the forms of ``mean`` and ``variance``.
    df_shape, df_rate : float, optional
        The gamma prior of the degrees of freedom, whose mean is shape / rate. By default 1.5 and 0.15.
        With a formula for ``df``, this is df at the covariates' means, in place of a normal prior.
    log_df_mean, log_df_variance : optional
        The normal prior of the coefficients of log(df), in the forms of ``mean`` and ``variance``.
    zero_mean, zero_variance : optional
        The normal prior of the coefficients of the log odds of an extra zero, in the same forms.
    concentration : float, optional
        The symmetric Dirichlet prior of the proportions. By default 4.
    gate_variance : optional
        The normal prior, with mean 0, of the coefficients of the log odds between any two components. It has
        the forms of ``variance``.
    random_covariance, random_df : optional
        The mean, in the forms of ``variance``, and the degrees of freedom (by default the number of effects)
        of a Wishart prior of the random effects' covariance. Without either, standard deviations are
        half-normal and correlations uniform.
    smooth_sd, smooth_df : optional
        The scale and the degrees of freedom of the half-t prior of each smoothing sd. The scale is a number
        for all, or a dict by term or part: ``{"s(x)": 2, "scale:s(x)": 0.5, "df": 0.1}``. By default it is
        the prior SD of a standardised slope in the term's part, with 3 degrees of freedom.

    Examples
    --------
    >>> prior = ex.Prior(mean={"hp": -0.05}, variance={"hp": 0.01}, skew_variance=4)
    """

    mean: Any = None
    variance: Any = None
    _: KW_ONLY
    sigma2_shape: float | None = None
    sigma2_scale: float | None = None
    scale_mean: Any = None
    scale_variance: Any = None
    skew_mean: Any = None
    skew_variance: Any = None
    df_shape: float | None = None
    df_rate: float | None = None
    concentration: float | None = None
    gate_variance: Any = None
    log_df_mean: Any = None
    log_df_variance: Any = None
    zero_mean: Any = None
    zero_variance: Any = None
    random_covariance: Any = None
    random_df: float | None = None
    smooth_sd: Any = None
    smooth_df: float | None = None

    def __post_init__(self) -> None:
        checked = {
            "mean": _finite("mean", self.mean, most_axes=1),
            "variance": _variance("variance", self.variance),
            "sigma2_shape": _positive("sigma2_shape", self.sigma2_shape, MAX_SHAPE),
            "sigma2_scale": _positive("sigma2_scale", self.sigma2_scale),
            "scale_mean": _finite("scale_mean", self.scale_mean, most_axes=1),
            "scale_variance": _variance("scale_variance", self.scale_variance),
            "skew_mean": _finite("skew_mean", self.skew_mean, most_axes=1),
            "skew_variance": _variance("skew_variance", self.skew_variance),
            "df_shape": _positive("df_shape", self.df_shape, MAX_SHAPE),
            "df_rate": _positive("df_rate", self.df_rate),
            "concentration": _positive("concentration", self.concentration, MAX_SHAPE),
            "gate_variance": _variance("gate_variance", self.gate_variance),
            "log_df_mean": _finite("log_df_mean", self.log_df_mean, most_axes=1),
            "log_df_variance": _variance("log_df_variance", self.log_df_variance),
            "zero_mean": _finite("zero_mean", self.zero_mean, most_axes=1),
            "zero_variance": _variance("zero_variance", self.zero_variance),
            "random_covariance": _variance("random_covariance", self.random_covariance),
            "random_df": _positive("random_df", self.random_df, MAX_SHAPE),
            "smooth_sd": _scales("smooth_sd", self.smooth_sd),
            "smooth_df": _positive("smooth_df", self.smooth_df, MAX_SHAPE),
        }
        vars(self).update(checked)

    @property
    def of_scale(self) -> tuple[Any, Any]:
        """``scale_mean`` and ``scale_variance``."""
        return self.scale_mean, self.scale_variance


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


def _number(argument: str, value: Any) -> float | None:
    number = _finite(argument, value, 0)
    if isinstance(number, dict):
        raise TypeError(f"The prior's {argument} must be a number, not {value!r}.")
    return number


def _positive(argument: str, value: Any, maximum: float = math.inf) -> float | None:
    number = _number(argument, value)
    if number is not None and not 0 < number <= maximum:
        limit = "" if maximum == math.inf else f" and at most {maximum:g}"
        raise ValueError(f"The prior's {argument} must be positive{limit}, not {number:g}.")
    return number


def _scales(argument: str, values: Any) -> Any:
    if not is_named(values):
        return _positive(argument, values)
    return {name: _positive(f"{argument} for {name!r}", value) for name, value in values.items()}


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
