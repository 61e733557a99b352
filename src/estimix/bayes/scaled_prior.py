"""Priors in numbers: what the user gave, matched to the coefficients, with defaults scaled to the data."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from estimix.aliases import Floats
from estimix.bayes.prior import Prior
from estimix.bayes.sketch import Sketch
from estimix.inputs.parameters import position
from estimix.report.summary import Column, Table

WIDTH = 2.5  # a default prior's standard deviation, in standard deviations of the data
DEFAULT_SHAPE = 0.1  # worth a fifth of an observation
SATURATED_SHAPE = 1.0  # where the data alone say nothing of the variance


class NormalPrior(NamedTuple):
    """Coefficients distributed as ``mean + factor @ z``, for standard normal z.

    ``centres`` and ``widths`` are the means and standard deviations to print. If ``centred``, the intercept's
    are those of the mean response at the covariates' means.
    """

    mean: Floats
    factor: Floats
    centres: Floats
    widths: Floats
    defaulted: np.ndarray
    centred: bool = False
    correlated: bool = False

    def table(self, names: Sequence[str]) -> Table:
        sources = ["default" if default else "given" for default in self.defaulted]
        columns = {"Mean": Column(self.centres, errors=self.widths), "SD": self.widths, "Source": sources}
        return Table(names, columns, heading="Normal prior" + " (correlated)" * self.correlated)

    def notes(self) -> list[str]:
        centred = "The intercept's prior is on the mean response at the covariates' means."
        return [centred] if self.centred else []


def coefficient_prior(prior: Prior, sketch: Sketch) -> NormalPrior:
    """The prior of the location coefficients."""
    names = sketch.names
    means = by_coefficient("mean", prior.mean, names)
    variances = by_coefficient("variance", prior.variance, names)
    defaulted = np.zeros(len(names), dtype=bool)
    if variances.ndim == 2:
        means, widths = np.nan_to_num(means), np.sqrt(variances.diagonal())
        factor = linalg.cholesky(variances, lower=True)
        return NormalPrior(means, factor, means, widths, defaulted, correlated=True)
    widths = np.sqrt(variances)
    if not np.isnan(widths).any():
        means = np.nan_to_num(means)
        return NormalPrior(means, np.diag(widths), means, widths, defaulted)
    return _with_defaults(means, widths, sketch)


def variance_prior(prior: Prior, sketch: Sketch) -> tuple[float, float]:
    """The shape and scale of the error variance's inverse gamma prior.

    The default centres on the residual variance. One centred on the response's variance would swamp the
    residuals of a close fit, since an inverse gamma has almost no mass below its scale.
    """
    residual = sketch.residual_deviation
    shape = prior.sigma2_shape or (SATURATED_SHAPE if residual is None else DEFAULT_SHAPE)
    return shape, prior.sigma2_scale or shape * float(np.square(residual or sketch.deviations[-1]))


def by_coefficient(argument: str, given: Any, names: Sequence[str]) -> Floats:
    """A field of ``Prior`` in the order of ``names``, with NaN for what a dict leaves out."""
    values, what = np.full(len(names), np.nan), f"The prior's {argument}"
    if isinstance(given, dict):
        for name, value in given.items():
            values[position(what, name, names)] = value
        return values
    if np.ndim(given) == 0:
        return values if given is None else np.full(len(names), given)
    if len(given) != len(names):
        raise ValueError(
            f"{what} has the wrong length: {len(given)}, "
            f"for the {len(names)} coefficients {list(names)!s:.200}."
        )
    if isinstance(given, pd.DataFrame):
        order = np.argsort([position(what, name, names) for name in given.columns])
        return given.to_numpy()[np.ix_(order, order)]
    return given


def _with_defaults(means: Floats, widths: Floats, sketch: Sketch) -> NormalPrior:
    """Fill the NaNs in ``means`` and ``widths``."""
    defaulted = np.isnan(means) & np.isnan(widths)
    centres, constant = np.nan_to_num(means), sketch.constant
    spreads = np.where(np.isnan(widths), np.hypot(_default_widths(sketch), centres), widths)
    if constant is None:
        return NormalPrior(centres, np.diag(spreads), centres, spreads, defaulted)

    # The mean response at the covariates' means gets a prior of its own, so that their origins cannot matter.
    level, level_width = sketch.means[-1], WIDTH * sketch.deviations[-1]
    centring = np.eye(len(constant)) - np.outer(constant, sketch.means[:-1])
    mean = level * constant + centring @ centres
    factor = np.column_stack([centring * spreads, level_width * constant])
    members = constant != 0
    if members.sum() == 1:
        factor = factor[:, np.append(~members, True)]
    marginal = np.hypot.reduce(factor, axis=1)
    if not defaulted[members].all():
        # The user's prior is on the intercept itself, so nothing is centred.
        centres = np.where(defaulted, mean, centres)
        spreads = np.where(np.isnan(widths), np.hypot(marginal, centres - mean), widths)
        return NormalPrior(centres, np.diag(spreads), centres, spreads, defaulted)
    if members.sum() > 1:
        return NormalPrior(mean, factor, mean, marginal, defaulted, correlated=True)
    centres = np.where(members, level * constant, centres)
    spreads = np.where(members, level_width * np.abs(constant), spreads)
    return NormalPrior(mean, factor, centres, spreads, defaulted, centred=len(constant) > 1)


def _default_widths(sketch: Sketch) -> Floats:
    """WIDTH times the slope that moves the response by its own spread, or a larger one that the data allow.

    Polynomials and other nearly collinear columns have such larger slopes, which a narrow prior would bias.
    """
    sizes = np.hypot(sketch.means, sketch.deviations)
    if sketch.constant is not None:
        sizes = np.where(sketch.deviations > 0, sketch.deviations, sizes)
    typical = sizes[-1] / np.where(sizes[:-1] > 0, sizes[:-1], 1.0)
    plausible = sketch.plausible_sizes()
    if sketch.constant is not None:
        plausible[sketch.constant != 0] = 0  # these carry the response's origin
    return WIDTH * np.maximum(typical, plausible)
