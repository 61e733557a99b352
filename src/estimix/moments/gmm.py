"""The front end of the generalised method of moments."""

from collections.abc import Sequence
from typing import Any

from estimix.design import build_design
from estimix.design.formula.bars import absorb_advice
from estimix.design.table import listed
from estimix.exceptions import warn_unconverged
from estimix.inputs.arguments import check_choice
from estimix.inputs.parameters import parse_start
from estimix.moments.fit import GMMFit
from estimix.moments.function import MomentFunction
from estimix.moments.methods import K_CLASS, METHODS
from estimix.moments.models import Criterion, LinearGMM, NonlinearGMM, weight_root
from estimix.parallel.threads import heeding_threads
from estimix.results.dropped import dropped_notes
from estimix.results.errors import choose_errors
from estimix.results.linear import require_spare_rows

KINDS = ("robust", "HC0", "HC1", "iid", "cluster", "HAC", "newey-west")


@heeding_threads
def gmm(
    formula: Any,
    data: Any = None,
    *,
    start: Any = None,
    instruments: Any = None,
    absorb: Any = None,
    method: str = "two-step",
    cov: str = "robust",
    weight_matrix: Any = None,
    weights: Any = None,
    freq_weights: Any = None,
    cluster: Any = None,
    bandwidth: float | None = None,
    lags: int | None = None,
    prewhite: bool = True,
    threads: int | None = None,
) -> GMMFit:
    """The generalised method of moments, for a linear model with instruments or for any moment function.

    Parameters
    ----------
    formula : str, vector or callable
        A formula such as ``"y ~ w + [x ~ z1 + z2]"``, where ``z1`` and ``z2`` instrument ``x``; the response
        y; or ``moments(params, data)``, returning a row for each observation and a column for each moment.
    data : frame, dict, matrix or any object
        The formula's columns, X, or whatever ``moments`` takes.
    start : sequence or dict
        For a moment function, the parameters to search from. A dict also names them.
    instruments : matrix or one-sided formula, optional
        Every instrument, the exogenous columns of X and any intercept included.
    absorb : str, list or vectors, optional
        For a linear model, as in `ols`. The moments' covariance then has fixest's small-sample factors,
        unless ``cov`` is "HC0".
    method : {"two-step", "2sls", "liml", "one-step", "iterated", "cue"}
        The first step of the efficient methods is "2sls" for a linear model, and has the identity as
        its weight matrix for a moment function. "liml" is limited-information maximum likelihood, which
        many instruments bias less than "2sls".
    cov : {"robust", "HC0", "HC1", "iid", "cluster", "HAC", "newey-west"}
        The moments' covariance, used both to weight them and for the standard errors. The last two take
        the rows to be in time order. "HC0" is "robust". "HC1" multiplies the estimates' covariance by
        n / (n - p), or with ``cluster`` by (n - 1) / (n - p), and tests by t.
    weight_matrix : matrix, optional
        The weights of "one-step" (by default the identity), or of an efficient method's first step.
    weights, freq_weights, cluster : str or vector, optional
        Each row's relative weight, number of repeats, and cluster. ``cluster`` implies ``cov="cluster"``,
        and may be a list, for clusters in several ways.
    bandwidth, lags, prewhite : optional
        As for `ols`.
    threads : int, optional
        The most threads that BLAS may use, in ``moments`` too.

    Returns
    -------
    GMMFit
        For a linear model an ``IVFit``, which also predicts and tests the instruments' strength.

    Examples
    --------
    >>> import estimix as ex
    >>> fit = ex.gmm("mpg ~ 1 + [hp ~ disp]", ex.datasets.mtcars())
    >>> fit.params.round(4).tolist()
    [33.9078, -0.0942]
    """
    method = check_choice("method", method, METHODS)
    cov = check_choice("cov", cov, KINDS)
    is_corrected = cov == "HC1"
    if cov in ("HC0", "HC1") and cluster is not None:
        cov = "cluster"
    errors = choose_errors(cov, KINDS, cluster, bandwidth, lags, prewhite)
    row_options = {"weights": weights, "freq_weights": freq_weights, "cluster": cluster}
    _check_options(callable(formula), method, start, instruments, weight_matrix)
    if callable(formula):
        if absorb is not None:
            raise ValueError("absorb is for a linear model. A moment function must remove its own effects.")
        names, values = parse_start(start)
        function = MomentFunction(formula, data, names, values)
        design = function.read_row_options(**row_options)
        _check_counts(function.moment_names, names, design.nobs, "")
        function.require_finite(values)
        options = Criterion(method, weight_root(weight_matrix, function.moment_names), is_corrected)
        fit = NonlinearGMM(function, design, errors, options).fit(values)
    else:
        design = build_design(
            formula,
            data,
            parts={"instruments": instruments},
            absorb=absorb,
            instrumental=True,
            bar_advice=absorb_advice,
            **row_options,
        )
        require_spare_rows(design)
        if not design.blocks["location"].names:
            raise ValueError("The model has no regressor. For absorbed effects alone, use ols.")
        moments = design.blocks["instruments"].names
        advice = " instruments must hold the exogenous columns too." if instruments is not None else ""
        advice = f" Each endogenous regressor needs an instrument of its own.{advice}"
        advice = " ".join([advice, *dropped_notes(design.encoders)])
        _check_counts(moments, design.blocks["location"].names, design.nobs_within, advice)
        options = Criterion(method, weight_root(weight_matrix, moments), is_corrected)
        fit = LinearGMM(design.stacked(), errors, options).fit()
    if not fit.converged:
        warn_unconverged(fit.message)
    return fit


def _check_options(is_function: bool, method: str, start: Any, instruments: Any, weight_matrix: Any) -> None:
    if is_function and start is None:
        raise ValueError("A moment function needs start=, one value for each parameter.")
    if not is_function and start is not None:
        raise ValueError("start is for a moment function. A linear model needs none.")
    if is_function and instruments is not None:
        raise ValueError("instruments is for a linear model. A moment function applies its own.")
    if method in K_CLASS and is_function:
        raise ValueError(f"method={method!r} needs a linear model. Use 'one-step' with a weight_matrix.")
    if method in K_CLASS and weight_matrix is not None:
        raise ValueError(f"method={method!r} has its own weights. Use 'one-step' with a weight_matrix.")


def _check_counts(moments: Sequence[str], parameters: Sequence[str], nobs: int, advice: str) -> None:
    if len(moments) < len(parameters):
        raise ValueError(
            f"Too few moments: {len(moments)} ({listed(moments)}) for {len(parameters)} parameters "
            f"({listed(parameters)}), so the model is not identified.{advice}"
        )
    if nobs <= len(moments):
        raise ValueError(
            f"The weight matrix is singular: there are {len(moments):,} moments and only {nobs:,} rows."
        )
