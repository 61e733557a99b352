"""A posterior's smooth terms: their draws, and the summaries that its tables and plots read."""

from collections.abc import Iterator

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.bayes.mixture.drawn import drawn_of
from estimix.bayes.mixture.model import BayesianMixture
from estimix.caching import cached_property
from estimix.mixtures.smoothing.fitted import FittedSmooth
from estimix.mixtures.terms.reports import SmoothTerms
from estimix.mixtures.terms.summary import term_table
from estimix.parallel.threads import blas_threads
from estimix.report.table import Sections, Table


class PosteriorTerms(SmoothTerms):
    model: BayesianMixture
    _draws: Floats
    _pooled: Floats

    @property
    def smooth_draws(self) -> dict[str, Floats]:
        """The draws of each smooth term's coefficients, as chains x draws x coefficients.

        Those of ``re`` are its levels' effects, in the order of `term`. A spline's start with its line's.
        """
        return {term.name: np.moveaxis(self._draws[rows], 0, 2) for term, rows in self._terms_and_rows}

    def _terms(self) -> list[FittedSmooth]:
        return [term for term, _ in self._terms_and_rows]

    def _term_tables(self) -> list[Table]:
        return [term_table(curves, {})] if (curves := self._terms()) else []

    def _sd_sections(self) -> Sections:
        drawn = drawn_of(self.model.layout)
        names = drawn.names[drawn.sds]
        return [("Smoothing sds", list(zip(names, names, strict=True)))] if names else []

    def _by_entry(self) -> dict[str, float]:
        """The means of the parameters, and of the coefficients of the smooths, by name."""
        return dict(
            zip(self.model.names + self.model.hidden, self._pooled.mean(axis=1).tolist(), strict=True)
        )

    @cached_property
    def _terms_and_rows(self) -> list[tuple[FittedSmooth, Ints]]:
        with blas_threads(1):
            return list(_summarised(self.model, self._pooled))


def _summarised(model: BayesianMixture, draws: Floats) -> Iterator[tuple[FittedSmooth, Ints]]:
    layout, drawn = model.layout, drawn_of(model.layout)
    for each in drawn.curves:
        part, (smooth, curve) = each.part, each.learnt(model.design)
        entries = np.r_[part.span.start + np.array(curve.columns, np.intp), each.span]
        for j in range(1, layout.k) if part.name == "gate" else [each.component]:
            rows, is_random = drawn.sources[j or 0, entries], smooth.kind == "re"
            means = np.array([draws[row].mean() for row in rows])
            spread = (
                np.array([draws[row].var() for row in rows]) if is_random else np.cov(draws[rows], ddof=0)
            )
            yield (
                FittedSmooth(
                    name=f"{part.name}:{curve.label}" if j is None else f"{part.name}[{j}]:{curve.label}",
                    part=part.name,
                    component=None if layout.k == 1 else j,
                    smooth=smooth,
                    curve=curve,
                    coefficients=means,
                    covariance=spread if is_random else np.atleast_2d(spread),
                    edf=len(curve.columns)
                    + model.edf[each.sds].sum() / (layout.k - 1 if part.name == "gate" else 1),
                    sd=float(draws[drawn.sds][each.sds].mean()) if is_random else None,
                ),
                rows,
            )
