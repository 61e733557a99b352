"""``ex.mle`` on a user's own log-likelihood."""

from collections.abc import Callable
from typing import Any

import numpy as np

from estimix.aliases import Floats
from estimix.custom_mle.errors import uncertainty
from estimix.custom_mle.fit import FunctionFit
from estimix.custom_mle.model import FunctionModel
from estimix.custom_mle.rows import LogLikelihood
from estimix.exceptions import warn_unconverged
from estimix.inputs.arguments import check_choice, check_count
from estimix.inputs.parameters import Bounds, is_named, numbers, parse_bounds, parse_start, position
from estimix.optimize.minimize import METHODS
from estimix.parallel.threads import heeding_threads
from estimix.results.covariance import covariance_kind


@heeding_threads
def mle_function(
    loglik: Callable[..., Any],
    data: Any = None,
    *,
    start: Any = None,
    bounds: Any = None,
    fixed: Any = None,
    cov: str | None = None,
    cluster: Any = None,
    weights: Any = None,
    freq_weights: Any = None,
    nobs: int | None = None,
    gradient: Callable[..., Any] | None = None,
    simulate: Callable[..., Any] | None = None,
    method: str = "auto",
    max_evaluations: int | None = None,
    threads: int | None = None,
) -> FunctionFit:
    """Maximise a log-likelihood function, and find the standard errors.

    Parameters
    ----------
    loglik : callable
        ``loglik(params, data)`` gives one value a row, or their sum. ``params`` is a float array in the
        order of ``start``. With no ``data``, ``loglik(params)`` will do.
    data : optional
        Whatever ``loglik`` takes. It gets a private copy.
    start : sequence, dict or Series
        A dict or Series names the parameters.
    bounds : list or dict of (low, high), optional
        By position or by name, with None for no limit.
    fixed : dict or list, optional
        Values at which to hold parameters, by name; or names to hold at ``start``.
    cov : {"hessian", "opg", "sandwich", "cluster"}, optional
        By default "hessian"; "sandwich" with ``weights``; "cluster" with ``cluster``. All but "hessian"
        need one value a row. "robust" is another name for "sandwich".
    cluster, weights, freq_weights : str or vector, optional
        A column of ``data``, or a value for each row that ``loglik`` returns. ``cluster`` may be a list of
        them, for clusters in several ways.
    nobs : int, optional
        The number of observations behind a summed ``loglik``, for BIC.
    gradient : callable, optional
        ``gradient(params, data)`` gives a row of derivatives for each row, or their sum.
    simulate : callable, optional
        ``simulate(params, data, rng)`` draws new data, for the parametric bootstrap.
    method, max_evaluations, threads : optional
        As for `optim`.

    Returns
    -------
    FunctionFit
    """
    if start is None:
        raise ValueError('start is needed for a log-likelihood function, such as start={"a": 0, "b": 1}.')
    names, x = parse_start(start)
    limits = _hold(fixed, names, x, parse_bounds(bounds, names))
    x = np.where(limits.lower == limits.upper, limits.lower, x)
    limits.require_inside(x, names)
    kind = covariance_kind(cov, weights is not None, cluster is not None)
    likelihood = LogLikelihood(loglik, data, x, gradient=gradient, simulate=simulate)
    likelihood.read_row_options(kind, cluster=cluster, weights=weights, freq_weights=freq_weights)
    likelihood.require_finite_start()
    model = FunctionModel(
        likelihood,
        names,
        limits,
        nobs=likelihood.count(None if nobs is None else check_count("nobs", nobs)),
        cov=kind,
        method=check_choice("method", method, METHODS),
        budget=None if max_evaluations is None else check_count("max_evaluations", max_evaluations),
        threads=threads,
    )
    found = model.maximize(x, curvature=True)
    fit = FunctionFit(model, found, uncertainty(model, found))
    if not fit.converged:
        warn_unconverged(fit.message)
    return fit


def _hold(fixed: Any, names: tuple[str, ...], start: Floats, bounds: Bounds) -> Bounds:
    """The bounds, closed on each fixed parameter's value."""
    if fixed is None:
        return bounds
    if not np.iterable(fixed):
        raise TypeError(f"fixed must be a dict of values or a list of names, not {fixed!r}.")
    if not is_named(fixed):
        listed = [fixed] if isinstance(fixed, str) else fixed
        fixed = {name: start[position("fixed", name, names)] for name in listed}
    for name, given in fixed.items():
        j, value = position("fixed", name, names), numbers(f"fixed[{name!r}]", given)
        if value.ndim or not (np.isfinite(value) and bounds.lower[j] <= value <= bounds.upper[j]):
            raise ValueError(
                f"fixed[{name!r}] must be one finite number within its bounds, not {given!r:.80}."
            )
        bounds = bounds.holding(j, float(value))
    return bounds
