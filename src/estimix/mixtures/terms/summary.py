"""A summary's line for each smooth term."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from estimix.mixtures.inference.small_sample import small_sample
from estimix.mixtures.smoothing.fitted import FittedSmooth
from estimix.mixtures.solution import Solution
from estimix.mixtures.terms.significance import Modes, TermTest, term_test
from estimix.report.table import Column, Table

FURTHER_EDF = 4


def term_table(curves: Sequence[FittedSmooth], columns: Mapping[str, Column]) -> Table:
    """``columns`` follow the effective degrees of freedom."""
    every = {"edf": Column([curve.edf for curve in curves], style=2), **columns}
    if any(curve.sd is not None for curve in curves):
        every["sd"] = Column([curve.sd for curve in curves])
    return Table([curve.name for curve in curves], every, heading="Smooth terms")


def tested_terms(model: Any, solution: Solution, curves: Sequence[FittedSmooth], df: float) -> Table:
    usual = model.inverse_information(solution)
    statistics, pvalues = zip(*(_test(model, solution, usual, curve, df) for curve in curves), strict=True)
    return table_of_tests(curves, statistics, pvalues)


def table_of_tests(
    curves: Sequence[FittedSmooth], statistics: Sequence[float], pvalues: Sequence[float]
) -> Table:
    return term_table(curves, {"LR": Column(statistics, style=2), "p": Column(pvalues, "p-value", "p")})


def _test(model: Any, solution: Solution, usual: Any, curve: FittedSmooth, df: float) -> TermTest:
    """``usual`` is the covariance of theta that is not robust."""
    if curve.ratio is not None:  # with many levels, it is 0 half the time, and otherwise a chi-squared
        return TermTest(curve.ratio, 1.0 if curve.ratio == 0 else float(special.chdtrc(1, curve.ratio)) / 2)
    layout, smoothness, j = model.layout, solution.smoothness, curve.component or 0
    assert smoothness is not None
    part, count = layout.parts[curve.part], len(curve.curve.columns)
    span = part.curve_spans[[each.label for each in part.curves].index(curve.curve.label)]
    own = slice(j * layout.width + part.span.start, j * layout.width + part.span.stop)
    slopes = model.sample.coordinates.bases[curve.part].matrix[list(curve.curve.columns) or [0]]
    covariance, plain = (slopes @ each[own, own] @ slopes.T for each in (smoothness.conditional, usual))
    signals = smoothness.signals[j, span]
    if model.cov != "hessian":  # the curve's variances are taken to grow as its line's do, or the intercept's
        signals = signals * model.sample.design_effect / np.mean(covariance.diagonal() / plain.diagonal())
    rows = small_sample(model, solution, df, own.start)
    covariance = covariance[:count, :count] * rows.rows / rows.spare
    copies = layout.k - 1 if curve.part == "gate" else 1
    # The likelihood is taken to be quadratic, which for a wild curve, far from the fitted one, it is not.
    most = math.inf if curve.smooth.kind == "re" else 2 * (curve.edf - count) + FURTHER_EDF
    modes = Modes(smoothness.strengths[j, span], signals, copies, most)
    return term_test(curve.coefficients[:count], covariance, modes, rows.df)
