"""``check`` for least squares, which tests only what the estimates and their errors assume.

Quantile residuals would fail a right model whose errors are skewed, or whose spread robust errors allow for.
So these are score tests on the residuals themselves, with a sandwich for their variance.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.caching import cached_property
from estimix.design import Design, Encoder
from estimix.design.encoder import FormulaEncoder
from estimix.design.needed import is_factor, is_plain_number
from estimix.results.blocks import Blocks, persistence
from estimix.results.checks.covariates import Covariate, has_intercept, ranks, read_covariates
from estimix.results.checks.result import LEVEL, ModelCheck
from estimix.results.checks.trends import Test, trend_columns
from estimix.results.covariance import SERIAL_KINDS, meat
from estimix.results.linear import PERFECT_FIT, LinearSolution, cluster_factor

SPANNED = 1e-5  # of a trend's length; with less left over, the model already has it
LEAST_FREEDOM = 0.05  # of 1 - leverage; a residual with less says nothing of its row's spread
TIED = 1e-9  # of a column's range: the rounding of putting absorbed effects back into it
FEW_UNITS = 30  # a statistic is at most their number, and must be about 20 to fail
WEIGHTS = "the weights"


def check_line(fit: Any) -> ModelCheck:
    design, solution = fit.model.design, fit._solution
    if solution.is_perfect:
        raise ValueError(PERFECT_FIT)
    encoder, residuals = fit._effect_encoders()["location"], _Residuals(fit)
    covariates = {each.name: each for each in _covariates(design, encoder, fit._effect_rows())}
    tests = [test for each in covariates.values() for test in residuals.mean_tests(each)]
    notes = ["Least squares assumes no shape for the errors, so none is tested."]
    if fit.model.errors.is_classical:
        if design.weights is not None:
            covariates[WEIGHTS] = Covariate(WEIGHTS, ranks(design.weights), False)
        tests += [test for each in covariates.values() for test in residuals.spread_tests(each)]
    else:
        notes.append(f"Nor is their spread, which cov={fit.cov_type!r} allows to vary.")
    if (fewest := min((codes.max() + 1 for codes in residuals.units), default=design.nobs)) < FEW_UNITS:
        notes.append(f"With only {fewest} independent sets of rows, these tests can find little.")
    lacks_intercept = design.absorbed is None and not has_intercept(encoder, covariates)
    explain = partial(_about, covariates, lacks_intercept)
    return ModelCheck(tests, design.nobs, LEVEL, explain, title="Check of the residuals", notes=notes)


def _about(covariates: Mapping[str, Covariate], lacks_intercept: bool, test: Test) -> tuple[str, str]:
    own = covariates[test.along or ""]
    if test.aspect == "spread":
        change = 'cov="HC3", as classical errors assume that it does not'
    elif lacks_intercept:
        change = "an intercept in the formula" if own.spelt else "a column of ones in X"
    elif not own.spelt:
        change = f"powers of {own.name} among the columns of X"
    elif own.can_bend:
        change = f"a spline such as ns({own.spelt}, df=4) in the formula, or more df if it has one"
    else:
        change = f"adding {own.spelt} to the formula"
    return own.finding(test.aspect), change


def _covariates(design: Design, encoder: Encoder, rows: Any) -> list[Covariate]:
    """A fit does not keep a variable that its own columns show."""
    matrix = design.blocks["location"].matrix
    if design.absorbed is not None:
        matrix = rows.read(slice(None)).dense["location"]
        matrix = np.round(
            matrix / np.maximum(TIED * np.ptp(matrix, axis=0), TIED * np.abs(matrix[0]) + 1e-300)
        )
    columns, variables = dict(zip(encoder.names, matrix.T, strict=True)), {}
    for feature in encoder.features.values() if isinstance(encoder, FormulaEncoder) else ():
        if is_plain_number(feature) and feature.name in columns:
            variables[feature.name] = columns[feature.name]
        elif is_factor(feature):
            own = [values for name, values in columns.items() if name.startswith(f"{feature.name}[")]
            keys = sum((np.sqrt(np.pi + at) * values for at, values in enumerate(own)), np.zeros(len(matrix)))
            variables[feature.variables[0]] = pd.Categorical(ranks(keys))
    return read_covariates({"location": encoder}, variables | design.variables, lambda: columns)


class _Residuals:
    """Each times the root of its relative weight. ``units`` has codes for each way that they may depend."""

    def __init__(self, fit: Any) -> None:
        self.design: Design = fit.model.design
        self.solution: LinearSolution = fit._solution
        relative, self.counts = self.solution.weighting.relative, self.design.freq_weights
        self.roots = np.ones(self.design.n_rows) if relative is None else np.sqrt(relative)
        self.z = self.roots * self.solution.residuals / np.sqrt(self.solution.rss / fit.df_resid)
        self.basis = self.design.blocks["location"].matrix @ self.solution.inverse
        self.units = _units(fit.model, self.z)
        # Residuals vary less than errors do, by what the coefficients and effects take.
        self.factor = cluster_factor(self.design) if self.units else self.design.nobs / fit.df_resid

    def mean_tests(self, covariate: Covariate) -> Iterator[Test]:
        columns, total = self._trends(covariate), self.solution.weighting.total
        left = columns
        if self.design.absorbed is not None and columns.size:
            left = columns - self.design.absorbed.explained(columns.T).T
        left = left - self.basis @ (self.basis.T @ (left if total is None else left * total[:, None]))
        roots = self.roots[:, None]
        yield from self._tests("mean", covariate.name, self.z, left * roots, columns * roots)

    def spread_tests(self, covariate: Covariate) -> Iterator[Test]:
        """Glejser's test, which under heavy tails finds more than one of squares does."""
        columns = self._trends(covariate)
        if self._sizes.any():
            centred = columns - np.average(columns, axis=0, weights=self.counts)
            yield from self._tests("spread", covariate.name, self._sizes, centred, columns)

    @cached_property
    def _sizes(self) -> Floats:
        """The absolute residuals, corrected for leverage, and standardised."""
        relative, absorbed = self.roots**2, self.design.absorbed
        freedom = np.ones(len(relative))
        for codes in () if absorbed is None else absorbed.codes:  # exact for one factor, and near for more
            freedom *= 1 - relative / np.bincount(codes, self.solution.weighting.total)[codes]
        freedom -= relative * np.einsum("ij,ij->i", self.basis, self.basis)
        z = self.z / np.sqrt(np.maximum(freedom, LEAST_FREEDOM))
        # If the errors are skewed, an error in the line moves |z| by the mean sign. That is taken out.
        sizes = np.abs(z) - np.average(np.sign(z), weights=self.counts) * z
        sizes = np.where(freedom > LEAST_FREEDOM, sizes - np.average(sizes, weights=self.counts), 0)
        spread = np.sqrt(np.average(sizes**2, weights=self.counts))
        return sizes / spread if spread > SPANNED else 0 * sizes

    def _trends(self, covariate: Covariate) -> Floats:
        return trend_columns(covariate.codes, covariate.is_factor, self.counts)

    def _tests(self, aspect: str, along: str, values: Floats, left: Floats, whole: Floats) -> Iterator[Test]:
        """``left`` is what the model leaves of the trends in ``whole``, and ``values`` have variance 1."""
        nobs = self.design.nobs
        lengths = np.sqrt(np.average(whole**2, axis=0, weights=self.counts))
        left = left / np.where(lengths > 0, lengths, 1)
        sizes, directions = np.linalg.eigh(meat(left, "robust", freq_weights=self.counts) / nobs)
        if not (is_new := sizes > SPANNED**2).any():
            return
        scores = left @ (directions[:, is_new] / np.sqrt(sizes[is_new])) * values[:, None]
        sums, df = np.average(scores, axis=0, weights=self.counts) * nobs, int(is_new.sum())
        meats = [meat(scores, "cluster", codes, freq_weights=self.counts) for codes in self.units]
        variance = self.factor * sum(meats or [meat(scores, "robust", freq_weights=self.counts)])
        plain, robust = sums @ sums / nobs, sums @ np.linalg.pinv(variance, hermitian=True) @ sums
        # Under skewed errors the robust one is too large where a few rows happen to be calm.
        yield Test(aspect, along, float(min(plain, robust)), df, np.sqrt(max(plain - df, 0) / nobs))


def _units(model: Any, z: Floats) -> list[Ints]:
    """The variances of several ways are added, which errs on the side of the model."""
    if model.cluster is not None:
        return [model.cluster] if model.ways is None else list(model.ways.codes)
    if model.errors.kind in SERIAL_KINDS:
        # Twice a bootstrap's blocks, as nothing here makes up for the correlation lost between them.
        return [np.arange(len(z)) // (2 * Blocks.choose(len(z), persistence(z[:, None]), None).length)]
    return [] if (levels := model.short_levels) is None else [levels]
