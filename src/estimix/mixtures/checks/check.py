"""``check``, for fits and for posteriors."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.caching import cached_property
from estimix.design.encoder import FormulaEncoder
from estimix.mixtures.checks.advice import Fitted, about
from estimix.mixtures.model.source import MOST_SHOWN_ROWS, Source
from estimix.mixtures.predict.conditional import Conditional
from estimix.mixtures.predict.fitted_rows import FittedRows
from estimix.mixtures.predict.subjects import in_turn
from estimix.mixtures.search.subsample import draw_by_size
from estimix.parallel.threads import blas_threads
from estimix.results.checks.covariates import Covariate, has_intercept, read_covariates
from estimix.results.checks.result import LEVEL, ModelCheck
from estimix.results.checks.trends import Residuals, Test
from estimix.storage.saveable import require_rows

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
        raise NotImplementedError

    def _misfit_notes(self) -> list[str]:
        return [self._misfit] if self.converged and self._misfit else []

    @cached_property
    def _misfit(self) -> str:
        """A refit keeps no covariates to check along."""
        return "" if self._source().is_resample else self._check.message

    @cached_property
    def _check(self) -> ModelCheck:
        source = self._source()
        has_levels = any(term.smooth.kind == "re" for own in source.encoders.values() for term in own.smooths)
        with blas_threads(1), np.errstate(all="ignore"):
            # A level's mean effect leans toward its own few rows. Under one draw, their residuals are normal.
            own, y = self._on_fitted(source.shown, 1 if has_levels else DRAWS)
            rows, units = _observations(source, self._weights(), len(y))
            residuals = Residuals(_normal_scores(own, y, rows), units)
            covariates = _covariates(source, self._matrix_covariates)
            tests = list(_tests(residuals, covariates, source, rows))
        explain = partial(about, residuals.z, covariates, _as_fitted(source, own, y, covariates))
        level = STRICT_LEVEL if has_levels or source.weighted else LEVEL
        return ModelCheck(tests, len(rows), level, explain, self._ties_advice)


def _normal_scores(own: Conditional, y: Floats, rows: Ints) -> Floats:
    """The quantile residuals of ``rows``, each given the earlier rows of its group."""
    ahead = in_turn(own, y)
    if own.at.location.ndim > 2:
        ahead = replace(ahead.pooled(), observation=ahead.observation)
    return np.nan_to_num(ahead.take(rows).normal_scores(y[rows])).clip(-FURTHEST, FURTHEST)


def _covariates(source: Source, columns: Callable[[], Mapping[str, Any]]) -> dict[str, Covariate]:
    """On the rows that are shown."""
    found = read_covariates(source.encoders, source.variables, columns)
    if source.groups is not None:
        groups = source.groups._replace(codes=source.groups.codes[source.shown])
        found = [each._replace(is_of_units=not groups.first_varying(each.codes)) for each in found]
    return {each.name: each for each in found}


def _tests(
    residuals: Residuals, covariates: Mapping[str, Covariate], source: Source, rows: Ints
) -> Iterator[Test]:
    for name, each in covariates.items():
        yield from residuals.trend_tests(name, each.codes[rows], each.is_factor)
    yield from residuals.shape_tests()
    if source.groups is not None:
        yield from residuals.dependence_tests(source.groups.codes[source.shown][rows])


def _as_fitted(source: Source, own: Conditional, y: Floats, covariates: Mapping[str, Covariate]) -> Fitted:
    location = source.encoders["location"]
    return Fitted(
        family=own.family,
        k=own.at.location.shape[-2],
        formulas={part for part, encoder in source.encoders.items() if encoder.variables},
        has_zero=own.zero is not None,
        has_effects="random" in source.encoders,
        is_positive=bool(y.min() > 0) or not own.family.additive,
        is_of_arrays=not isinstance(location, FormulaEncoder),
        has_intercept=has_intercept(location, covariates),
    )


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
