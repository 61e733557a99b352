"""The normal linear model: its reduction to independent coordinates, and what it implies for rows."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from estimix.aliases import Floats
from estimix.bayes.linear.variance import VarianceMarginal
from estimix.bayes.model import MIXED_DRAWS, Limits, PredictorRows
from estimix.bayes.prior import Prior
from estimix.bayes.scaled_prior import coefficient_prior, variance_prior
from estimix.bayes.sketch import Sketch
from estimix.caching import cached_property
from estimix.design import Design, new_offsets, new_rows
from estimix.design.rank import triangular_factor
from estimix.families.base import Values
from estimix.families.registry import FAMILIES
from estimix.families.skewtnorm.mixed import mixture_quantile
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.options import Options
from estimix.mixtures.model.response import ONE_TRIAL
from estimix.mixtures.model.source import Source
from estimix.mixtures.model.whitening import whiten_design
from estimix.mixtures.predict.conditional import Conditional
from estimix.mixtures.search.pile_advice import plain_advice
from estimix.mixtures.search.repeats import find_repeats
from estimix.parallel.threads import blas_threads
from estimix.report.numbers import format_number
from estimix.report.summary import Table

VARIANCE = "sigma2"
MAX_COEFFICIENTS = 2_000
MAX_SIZE = 1e100  # of the response's spread and its inverse, so that squares and their sums are doubles
MAX_IMBALANCE = 1e3  # between column lengths, past which an ordinary SVD loses the short columns' digits
VARIANCE_NODES = 32

Normals = tuple[Floats, Floats, Floats]  # a mixture's probabilities, and each row's means and deviations


class GivenVariance(NamedTuple):
    """Given sigma all is normal, so the posterior is a short mixture, with no Monte Carlo error.

    Under sigma j the coefficients have the means in column j, and the covariance D diag(spreads[:, j]) D'
    for the ``directions`` D.
    """

    sigmas: Floats
    probabilities: Floats
    means: Floats
    directions: Floats
    spreads: Floats

    def normals(self, noise: bool, rows: PredictorRows) -> Normals:
        unit = self.sigmas.max()  # in which no square overflows
        squares = (rows.matrices["location"] @ self.directions / unit) ** 2 @ self.spreads
        if noise:
            squares += (self.sigmas / unit) ** 2
        return self.probabilities, _line(rows, self.means).T, unit * np.sqrt(squares)


class NormalLinear:
    """y ~ N(X beta, sigma^2), with independent normal and inverse gamma priors.

    The coefficients are ``prior.mean + basis @ theta``, for the ``theta`` of ``_core.normal_gibbs``, and
    ``marginal`` measures the variance in units of ``unit ** 2``. This meets ``model.Regression``.
    """

    title = "Bayesian linear regression, by Gibbs sampling"
    centre = "mean"
    hidden: tuple[str, ...] = ()
    shares: tuple[str, ...] = ()
    correlations: tuple[str, ...] = ()

    def __init__(self, design: Design, prior: Prior) -> None:
        coefficients = design.blocks["location"].names
        _check_names(coefficients)
        if any(given is not None for given in prior.of_scale):
            raise ValueError(
                "The prior's scale_mean and scale_variance are for a scale model. Pass scale='~ 1', or use "
                "sigma2_shape and sigma2_scale."
            )
        self.names = (*coefficients, VARIANCE)
        self.n_coefficients = len(coefficients)
        self.design = design.owned()
        self.weights = design.weighting().relative
        sketch = Sketch(design)
        self.factor, self.unit = sketch.factor, float(sketch.deviations[-1])
        if not 1 / MAX_SIZE < self.unit < MAX_SIZE:
            raise ValueError(f"The response {design.response!r} has a spread of {self.unit:.3g}. Rescale it.")
        with np.errstate(all="ignore"):
            self.prior = coefficient_prior(prior, sketch)
            self.shape, self.scale = variance_prior(prior, sketch)
            self.basis, self.marginal = self._diagonalize(sketch.factor / self.unit)
        self._variance_defaulted = prior.sigma2_shape is None and prior.sigma2_scale is None

    def _diagonalize(self, factor: Floats) -> tuple[Floats, VarianceMarginal]:
        columns, size = factor[:-1, :-1], self.prior.factor.shape[1]
        whitened, misfit = np.zeros((size, size)), np.zeros(size)
        whitened[: len(columns)] = columns @ self.prior.factor
        misfit[: len(columns)] = factor[:-1, -1] - columns @ self.prior.mean
        scale = self.scale / self.unit**2 + factor[-1, -1] ** 2 / 2
        if not (
            self.scale > 0
            and np.abs(whitened).max() < 1e100
            and np.abs(misfit).max() < 1e50
            and 1e-150 < scale < 1e150
        ):
            raise ValueError("The prior and the data differ too much in size. Rescale the data or the prior.")
        left, gain, right = _singular_decomposition(whitened)
        # Rounding can flip a singular vector. Fixing the signs gives a seed the same draws in any units.
        signs = np.copysign(1, np.sqrt(np.pi + np.arange(size)) @ right)
        marginal = VarianceMarginal.integrate(
            gain, signs * (misfit @ left), self.shape + self.design.nobs / 2, scale
        )
        return self.prior.factor @ (signs * right), marginal

    def conditional(self, variances: Floats) -> tuple[Floats, Floats]:
        """The means and variances of ``theta``, as coordinates x the given values of the scaled variance."""
        gain, target = self.marginal.gain[:, None], self.marginal.target[:, None]
        totals = gain**2 + variances
        return target * (gain / totals), variances / totals

    def log_marginal_likelihood(self) -> float:
        if self.weights is not None:
            raise AttributeError(
                "A weighted likelihood is no density, so there is no log_marginal_likelihood."
            )
        log_prior = self.shape * (math.log(self.scale) - 2 * math.log(self.unit)) - math.lgamma(self.shape)
        log_constant = (-self.design.nobs * math.log(2 * math.pi * self.unit**2)) / 2
        return float(self.marginal.log_integral + log_prior + log_constant)

    def facts(self) -> list[tuple[str, object]]:
        if self.weights is not None:
            return []
        return [("Log marginal likelihood", f"{self.log_marginal_likelihood():.3f}")]

    def tables(self) -> list[Table]:
        return [self.prior.table(self.names[:-1])]

    def notes(self) -> list[str]:
        kind = "Default prior" if self._variance_defaulted else "Prior"
        shape, scale = format_number(self.shape), format_number(self.scale)
        notes = [*self.prior.notes(), f"{kind} of {VARIANCE}: inverse gamma, shape {shape}, scale {scale}."]
        if self.marginal.slows_gibbs:
            notes.append(f"Each iteration starts from the exact marginal of {VARIANCE}, to mix quickly.")
        return notes

    def problems(self, draws: Floats) -> list[str]:
        for chain, variances in enumerate(draws[-1]):
            if self.marginal.is_negligible(math.log(variances[-1]) - 2 * math.log(self.unit)):
                return [
                    f"Chain {chain} ended with {VARIANCE} at {variances[-1]:.3g}, where the posterior has no "
                    "mass. Leave start at its default, and check the prior for conflict with the data."
                ]
        return []

    def untested(self) -> tuple[str, ...]:
        return (VARIANCE,)

    def block_means(self, draws: Floats) -> dict[str, Floats]:
        return {
            "location": draws[:-1].mean(axis=1)[None],
            "scale": np.log(draws[-1]).mean().reshape(1, 1),
            "skew": np.zeros(1),
            "df": np.full(1, np.inf),
            "proportions": np.ones(1),
        }

    @cached_property
    def layout(self) -> Layout:
        return Options().layout_for(
            {"location": self.names[:-1]}, frozenset(["location"]), FAMILIES["normal"], 1
        )

    @property
    def mixed_draws(self) -> int:
        return MIXED_DRAWS[1]

    @property
    def ties_advice(self) -> str:
        if self.design.freq_weights is None and np.diff(np.sort(self.design.y)).all():
            return ""  # which spares a whitened copy of the data
        with blas_threads(1):
            return plain_advice(find_repeats(self.design, whiten_design(self.design, self.layout, 1)))

    def in_layout(self, draws: Floats) -> Floats:
        return np.vstack([draws[:-1], np.log(draws[-1:])])

    def prior_draws(self, count: int, rng: np.random.Generator) -> Floats:
        mean, factor = self.prior.mean, self.prior.factor
        coefficients = mean[:, None] + factor @ rng.standard_normal((factor.shape[1], count))
        return np.vstack([coefficients, self.scale / rng.gamma(self.shape, size=count).clip(1 / MAX_SIZE)])

    def read_new(
        self, new: Any, given: Mapping[str, Any], extrapolate: bool
    ) -> tuple[PredictorRows, pd.Index]:
        if "trials" in given:
            raise ValueError("trials is not for the 'normal' family.")
        matrices, index = new_rows(self.design.encoders, new, **given)
        return PredictorRows(matrices, new_offsets(self.design.encoders, new)), index

    def row_cost(self, n_draws: int, noise: bool) -> int:
        return 32  # about the number of variances mixed; wide rows are worth the larger batch

    def average_centre(self, draws: Floats) -> Callable[[PredictorRows], Floats]:
        coefficients = draws[:-1].mean(axis=1)
        return lambda rows: _line(rows, coefficients)

    def centres(self, draws: Floats, rows: PredictorRows) -> Floats:
        return _line(rows, draws[:-1])

    def distributions(self, draws: Floats, rows: PredictorRows) -> Conditional:
        location, one = self.centres(draws, rows)[:, None], np.ones((1, 1))
        at = Values(location, np.sqrt(draws[-1])[:, None, None], 0 * one, np.inf * one, ONE_TRIAL)
        return Conditional(FAMILIES["normal"], at, one, None, pd.RangeIndex(location.shape[-1]))

    @cached_property
    def source(self) -> Source:
        return Source.of(self.design)

    def limits(self, draws: Floats, tail: float, noise: bool) -> Limits:
        if self.weights is None:
            return partial(_normal_limits, tail, partial(self.given_variance.normals, noise))
        return partial(_normal_limits, tail, _normals_of_draws(draws, noise))

    @cached_property
    def given_variance(self) -> GivenVariance:
        variances, probabilities = self.marginal.coarse
        centres, spreads = self.conditional(variances)
        means = self.prior.mean[:, None] + self.basis @ centres
        return GivenVariance(self.unit * np.sqrt(variances), probabilities, means, self.basis, spreads)

    def simulate(self, draws: Floats, rows: PredictorRows, rng: np.random.Generator) -> Floats:
        values = self.centres(draws, rows)
        errors = rng.standard_normal(values.shape)
        errors *= np.sqrt(draws[-1, :, None])
        values += errors
        return values

    def log_density(self, draws: Floats, rows: PredictorRows, y: Floats) -> Floats:
        variances = draws[-1, :, None]
        values = self.centres(draws, rows)
        values -= y
        values *= values
        values *= -0.5 / variances
        values -= 0.5 * np.log(2 * np.pi * variances)
        return values


def _line(rows: PredictorRows, coefficients: Floats) -> Floats:
    """The mean response, with rows on the last axis."""
    line = coefficients.T @ rows.matrices["location"].T
    if rows.offsets:
        line += rows.offsets["location"]
    return line


def _normals_of_draws(draws: Floats, noise: bool) -> Callable[[PredictorRows], Normals]:
    """For draws that were widened, which the exact marginal no longer describes."""
    centre, probabilities = draws[:-1].mean(axis=1), np.full(VARIANCE_NODES, 1 / VARIANCE_NODES)
    root = triangular_factor([draws[:-1].T - centre]).T / math.sqrt(draws.shape[1])
    variances = np.quantile(draws[-1], (np.arange(VARIANCE_NODES) + 0.5) / VARIANCE_NODES)

    def normals(rows: PredictorRows) -> Normals:
        line = np.sum((rows.matrices["location"] @ root) ** 2, axis=1, keepdims=True)
        squares = (line / variances.mean() + noise) * variances
        return (
            probabilities,
            np.broadcast_to(_line(rows, centre)[:, None], squares.shape),
            np.sqrt(squares),
        )

    return normals


def _normal_limits(tail: float, normals: Callable[[PredictorRows], Normals], rows: PredictorRows) -> Floats:
    probabilities, means, deviations = normals(rows)
    deviations = np.maximum(deviations, 1e-250)  # a row of zeros has no spread
    lower, negated_upper = (
        mixture_quantile(tail, probabilities, sign * means, deviations, np.inf, 0.0) for sign in (1, -1)
    )
    return np.column_stack([lower, -negated_upper])


def _check_names(names: tuple[str, ...]) -> None:
    if len(names) > MAX_COEFFICIENTS:
        raise ValueError(
            f"The model has {len(names):,} coefficients, past the limit of {MAX_COEFFICIENTS:,}."
        )
    if VARIANCE in names:
        raise ValueError(f"The column {VARIANCE!r} has the name of the error variance. Rename it.")


def _singular_decomposition(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """U, d and V of a square matrix, with errors that are small beside each column's own length."""
    lengths = np.abs(matrix).max(axis=0)
    if lengths.max() <= MAX_IMBALANCE * lengths.min(where=lengths > 0, initial=np.inf):
        left, values, right = np.linalg.svd(matrix)
        return left, values, right.T
    values, left, right, scaling, _, failed = linalg.lapack.dgejsv(matrix, joba=2, jobr=0, jobp=0)
    if failed:
        raise ValueError("The prior and the columns could not be decomposed together. Rescale the columns.")
    return left, values * (scaling[0] / scaling[1]), right
