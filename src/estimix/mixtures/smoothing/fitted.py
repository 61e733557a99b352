"""Each smooth term of a fit, in the user's units."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from estimix.aliases import Floats
from estimix.design.smooths.smooth import Curve, Smooth
from estimix.mixtures.levels.fitted import level_terms
from estimix.mixtures.solution import Solution

NO_EDF = 1e-3  # effects that are held at zero keep less than this


class FittedSmooth(NamedTuple):
    """One curve of one part, for one ``component``, which is None if they share it or there is only one.

    Attributes
    ----------
    coefficients : ndarray
        Those of the curve's dense columns, and then its free ones.
    covariance : matrix
        Their posterior covariance, allowing for the choice of smoothness. For ``re``, just its diagonal.
    edf : float
        With one for each dense column.
    sd : float or None
        That of the effects of ``re``.
    ratio : float or None
        For an ``re`` that is eliminated, the likelihood ratio statistic against a variance of zero.
    """

    name: str
    part: str
    component: int | None
    smooth: Smooth
    curve: Curve
    coefficients: Floats
    covariance: Floats
    edf: float
    sd: float | None
    ratio: float | None = None


def fitted_smooths(model: Any, solution: Solution) -> list[FittedSmooth]:
    """Part by part."""
    curves, parts = list(_in_theta(model, solution)), list(model.layout.parts)
    for term in level_terms(model, solution.levels, solution.covariance) if solution.levels else ():
        label, is_tied = term.smooth.label, f"{term.part}:{term.smooth.label}" in model.layout.shared
        name = f"{term.part}:{label}" if is_tied else f"{term.part}[{term.component or 0}]:{label}"
        curves.append(FittedSmooth(name, curve=term.smooth.curves[0], **term._asdict()))
    return sorted(curves, key=lambda curve: parts.index(curve.part))


def _in_theta(model: Any, solution: Solution) -> Iterator[FittedSmooth]:
    layout, sample, smoothness = model.layout, model.sample, solution.smoothness
    if smoothness is None:
        return
    for name, terms in sample.smooths.items():
        part, basis = layout.parts[name], sample.coordinates.bases[name]
        curves = [(term.smooth, curve) for term in terms for curve in term.smooth.curves]
        for (smooth, curve), span in zip(curves, part.curve_spans, strict=True):
            free = np.arange(span.start, span.stop) - part.span.start
            users, is_tied = [*curve.columns, *free], layout.tied[span.start]
            slopes = basis.matrix[users]
            for j in range(name == "gate", 1 if is_tied else layout.k):
                own = slice(j * layout.width + part.span.start, j * layout.width + part.span.stop)
                covariance, edf = (
                    slopes @ solution.covariance[own, own] @ slopes.T,
                    smoothness.edf[j, span].sum(),
                )
                sd = None
                if smooth.kind == "re":
                    # Components split a shared precision, and a gate's effect is a difference of two.
                    copies = 1 / layout.k if is_tied else 2 if name == "gate" else 1
                    sd = (
                        slopes[0, free[0]]
                        * (copies * sample.design_effect / smoothness.ridge[j, span.start]) ** 0.5
                        * (edf > NO_EDF)
                    )
                yield FittedSmooth(
                    name=f"{name}:{curve.label}" if is_tied else f"{name}[{j}]:{curve.label}",
                    part=name,
                    component=None if is_tied or layout.k == 1 else j,
                    smooth=smooth,
                    curve=curve,
                    coefficients=basis.to_user(solution.theta[j, part.span])[users],
                    covariance=covariance if sd is None else covariance.diagonal(),
                    edf=len(curve.columns) + float(edf),
                    sd=sd,
                )
