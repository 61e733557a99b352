"""Each smooth term of a fit, in the user's units."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from estimix.aliases import Floats
from estimix.design.smooths.smooth import Curve, Smooth
from estimix.mixtures.solution import Solution


class FittedSmooth(NamedTuple):
    """One curve of one part, for one ``component``, which is None if they share it or there is only one.

    Attributes
    ----------
    coefficients : ndarray
        Those of the curve's dense columns, and then its free ones.
    covariance, conditional_covariance : matrix
        The coefficients' posterior covariance: allowing for the choice of smoothness, and given it.
    gram : matrix
        The mean products of the coefficients' columns, over the rows.
    edf, edf_test : float
        The traces of F and of 2F - FF (Wood 2013), with one for each dense column.
    precisions : ndarray
        The prior precisions of the free coefficients.
    """

    name: str
    part: str
    component: int | None
    smooth: Smooth
    curve: Curve
    coefficients: Floats
    covariance: Floats
    conditional_covariance: Floats
    gram: Floats
    edf: float
    edf_test: float
    precisions: Floats


def fitted_smooths(model: Any, solution: Solution) -> Iterator[FittedSmooth]:
    layout, sample, smoothness = model.layout, model.sample, solution.smoothness
    if smoothness is None:
        return
    for name, terms in sample.smooths.items():
        part, basis, grams = (
            layout.parts[name],
            sample.coordinates.bases[name],
            sample.coordinates.expansions[name].grams,
        )
        curves = [(term.smooth, curve) for term in terms for curve in term.smooth.curves]
        for (smooth, curve), span, gram in zip(curves, part.curve_spans, grams, strict=True):
            free = np.arange(span.start, span.stop) - part.span.start
            users, is_tied = [*curve.columns, *free], layout.tied[span.start]
            slopes, scaling = basis.matrix[users], basis.inverse[np.ix_(free, free)] ** 2
            for j in range(name == "gate", 1 if is_tied else layout.k):
                own = slice(j * layout.width + part.span.start, j * layout.width + part.span.stop)
                yield FittedSmooth(
                    name=f"{name}:{curve.label}" if is_tied else f"{name}[{j}]:{curve.label}",
                    part=name,
                    component=None if is_tied or layout.k == 1 else j,
                    smooth=smooth,
                    curve=curve,
                    coefficients=basis.to_user(solution.theta[j, part.span])[users],
                    covariance=slopes @ solution.covariance[own, own] @ slopes.T,
                    conditional_covariance=slopes @ smoothness.conditional[own, own] @ slopes.T,
                    gram=gram,
                    edf=len(curve.columns) + float(smoothness.edf[j, span].sum()),
                    edf_test=len(curve.columns) + float(smoothness.edf_test[j, span].sum()),
                    precisions=smoothness.ridge[j, span] @ scaling * (layout.k if is_tied else 1),
                )
