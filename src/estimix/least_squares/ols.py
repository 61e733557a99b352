"""The front end of least squares."""

from typing import Any

from estimix.design import build_design
from estimix.design.formula.bars import absorb_advice
from estimix.exceptions import warn_unconverged
from estimix.least_squares.fit import OLSFit
from estimix.least_squares.model import LeastSquares
from estimix.parallel.threads import heeding_threads
from estimix.results.errors import choose_errors
from estimix.results.linear import require_spare_rows

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC", "newey-west")


@heeding_threads
def ols(
    formula: Any,
    data: Any,
    *,
    absorb: Any = None,
    cov: str = "classical",
    weights: Any = None,
    freq_weights: Any = None,
    cluster: Any = None,
    bandwidth: float | None = None,
    lags: int | None = None,
    prewhite: bool = True,
    threads: int | None = None,
) -> OLSFit:
    """Linear regression by least squares.

    Parameters
    ----------
    formula : str or vector
        A formula such as ``"mpg ~ hp"``, or the response y.
    data : frame, dict or matrix
        The formula's columns, or X. No intercept is added to X.
    absorb : str, list or vectors, optional
        Factors whose fixed effects are fitted without any columns, as in ``"firm + sector:year"``.
        With arrays, a vector of labels or a list of them. Rows that are alone in a level are left out.
    cov : {"classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC", "newey-west"}
        The covariance. The HC kinds allow for unequal variances, and the last two for autocorrelation as
        well, taking the rows to be in time order.
    weights : str or vector, optional
        Relative weights, inversely proportional to each row's variance.
    freq_weights : str or vector, optional
        How many times each row is repeated.
    cluster : str or vector, or a list of them, optional
        Each row's cluster, or with a list its cluster in each of several ways. It implies ``cov="cluster"``.
    bandwidth : float, optional
        For ``cov="HAC"``. By default it is chosen by Andrews' rule.
    lags : int, optional
        For ``cov="newey-west"``. By default they are chosen by Newey and West's rule.
    prewhite : bool
        Whether those two kinds first filter the scores by a first-order autoregression.
    threads : int, optional
        The most threads that BLAS may use. A model of under 500 columns uses one in any case.

    Returns
    -------
    OLSFit

    Examples
    --------
    >>> import estimix as ex
    >>> fit = ex.ols("mpg ~ hp", ex.datasets.mtcars(), cov="HC3")
    >>> fit.se.round(4).tolist()
    [2.4101, 0.0166]
    """
    errors = choose_errors(cov, KINDS, cluster, bandwidth, lags, prewhite)
    design = build_design(
        formula,
        data,
        weights=weights,
        freq_weights=freq_weights,
        cluster=cluster,
        absorb=absorb,
        bar_advice=absorb_advice,
    )
    require_spare_rows(design)
    fit = LeastSquares(design.stacked(), errors).fit()
    if not fit.converged:
        warn_unconverged(fit.message)
    return fit
