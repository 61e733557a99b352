"""``check``, for fits and for posteriors."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.caching import cached_property
from estimix.design.encoder import Encoder, FormulaEncoder
from estimix.mixtures.checks.advice import Fitted, about_dependence, about_shape, about_trend
from estimix.mixtures.checks.covariates import Covariate, read_covariates
from estimix.mixtures.checks.result import ModelCheck
from estimix.mixtures.checks.trends import Residuals, Test
from estimix.mixtures.model.source import MOST_SHOWN_ROWS, Source
from estimix.mixtures.predict.fitted_rows import FittedRows
from estimix.mixtures.predict.subjects import in_turn
from estimix.mixtures.search.subsample import draw_by_size
from estimix.parallel.threads import blas_threads
from estimix.storage.saveable import require_rows

LEVEL = 0.005  # for all the tests together
# The effects of levels with few counts are drawn only roughly, and weighted estimates add noise of their own.
STRICT_LEVEL = 0.0005
DRAWS = 20  # of a posterior, whose predictive distribution gives the residuals
FURTHEST = 40  # in standard deviations


class Checks(FittedRows):
    converged: Any

    def check(self) -> ModelCheck:
        """Tests the quantile residuals: their mean, spread and skew along each covariate, and their shape.

        A clear failure is also in ``message`` and the summary. Of over 5,000 rows, it reads so many.

        Returns
        -------
        ModelCheck
            With ``passed``, ``message``, ``pvalue``, ``table`` and ``summary()``.
        """
        require_rows(self._source(), "check()", "Any clear failure is still in message.")
        return self._check

    def _ties_advice(self) -> str:
        """What to do about a pile or a count in a continuous response, which would explain any failure."""
        return ""

    def _misfit_notes(self) -> list[str]:
        return [self._misfit] if self.converged and self._misfit else []

    @cached_property
    def _misfit(self) -> str:
        """A refit keeps no covariates to check along."""
        return "" if self._source().is_resample else self._check.message

    @cached_property
    def _check(self) -> ModelCheck:
        source = self._source()
        with blas_threads(1), np.errstate(all="ignore"):
            # A level's mean effect leans toward its own few rows. Under one draw, their residuals are normal.
            kinds = {term.smooth.kind for encoder in source.encoders.values() for term in encoder.smooths}
            own, y = self._on_fitted(source.shown, 1 if "re" in kinds else DRAWS)
            rows, units = _observations(source, self._weights(), len(y))
            ahead = in_turn(own, y)
            if own.at.location.ndim > 2:
                ahead = replace(ahead.pooled(), observation=ahead.observation)
            z = np.nan_to_num(ahead.take(rows).normal_scores(y[rows])).clip(-FURTHEST, FURTHEST)
            residuals = Residuals(z, units)
            covariates = {each.name: each for each in read_covariates(source, self._matrix_covariates)}
            tests = [
                test
                for name, each in covariates.items()
                for test in residuals.trend_tests(name, each.codes[rows], each.is_factor)
            ]
            tests += residuals.shape_tests()
            if source.groups is not None:
                tests += residuals.dependence_tests(source.groups.codes[source.shown][rows])
        formulas = {part for part, encoder in source.encoders.items() if encoder.variables}
        is_positive = bool(y.min() > 0) or not own.family.additive
        location, k = source.encoders["location"], own.at.location.shape[-2]
        is_of_arrays = not isinstance(location, FormulaEncoder)
        has_intercept = _has_intercept(location, covariates)
        model = Fitted(
            own.family, k, formulas, own.zero is not None, is_positive, is_of_arrays, has_intercept
        )

        level = STRICT_LEVEL if "re" in kinds or source.weighted else LEVEL

        def explain(test: Test) -> tuple[str, str]:
            if test.aspect == "dependence":
                return about_dependence(model, "random" in source.encoders)
            if test.along is None:
                return about_shape(test, z, model)
            return about_trend(test, covariates[test.along], model)

        return ModelCheck(tests, len(z), level, explain, self._ties_advice)


def _has_intercept(location: Encoder, covariates: Mapping[str, Covariate]) -> bool:
    """Or columns that may add up to one: a factor's, or dummies."""
    if isinstance(location, FormulaEncoder):
        return any(
            all(location.features[atom].spans_intercept for atom, _ in each) for each in location.products
        )
    own = [covariates[name].codes for name in location.names if name in covariates]
    dummies = sum(codes.max() == 1 for codes in own)
    return len(own) < len(location.names) or dummies > 1 or not all(codes.any() for codes in own)


def _observations(source: Source, weights: Floats | None, count: int) -> tuple[Ints, Ints | None]:
    """Places among the rows shown, drawn by their weights; and codes for those that may depend on each other.

    The copies that a frequency weight stands for are independent, but within a group a row's residual
    allows only for the rows before it, so it counts once.
    """
    rows, shown = np.arange(count), source.shown
    counts = np.ones(count) if source.freq_weights is None else source.freq_weights[shown]
    if weights is not None:
        sizes, wanted = (
            (weights[shown], counts.sum()) if source.groups is None else (weights[shown] / counts, count)
        )
        rows = draw_by_size(sizes, min(round(wanted), MOST_SHOWN_ROWS))
    if source.cluster is not None:
        return rows, source.cluster[shown][rows]
    return rows, rows if source.weighted else None
