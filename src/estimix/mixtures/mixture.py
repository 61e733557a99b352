"""``ex.mixture``: finite mixtures of location-and-scale regressions."""

from collections.abc import Sequence
from typing import Any

from estimix.aliases import Seed
from estimix.exceptions import warn_unconverged
from estimix.families.registry import find_family
from estimix.inputs.arguments import check_count, check_flag
from estimix.mixtures.estimator import MAX_STARTS, build_model
from estimix.mixtures.fit import MixtureFit
from estimix.mixtures.levels.design import set_levels_apart
from estimix.mixtures.model.options import Options
from estimix.mixtures.model.parameters import read_start
from estimix.mixtures.model.pooled_weights import check_weights
from estimix.parallel.threads import resolve_threads
from estimix.results.covariance import covariance_kind


def mixture(
    formula: Any,
    data: Any,
    *,
    scale: Any = None,
    k: int = 2,
    family: str = "skew-t-normal",
    skew: Any = None,
    df: Any = None,
    zero: Any = None,
    trials: Any = None,
    censor: Any = None,
    truncate: Any = None,
    rounded: Any = None,
    group: Any = None,
    random: Any = None,
    gate: Any = None,
    shared: str | Sequence[str] | None = None,
    weights: Any = None,
    freq_weights: Any = None,
    cov: str | None = None,
    cluster: Any = None,
    n_starts: int | None = None,
    start: Any = None,
    penalty: bool = True,
    seed: Seed = 0,
    threads: int | None = None,
) -> MixtureFit:
    """Fit a mixture of regressions, each with its own location, scale and skewness.

    By default component j has density (2 / sigma) t(z; df) Phi(skew z), where z = (y - location) / sigma, and
    location and log(sigma^2) are linear in covariates. Other families are for positive responses and counts.

    Parameters
    ----------
    formula, data
        The location's formula and a frame or dict; or a vector y and a matrix X, used as given.
        The response may be ``Surv(time, event)``, ``Surv(entry, exit, event)`` or ``interval(low, high)``,
        where an infinite end is open and equal ends are exact. On arrays, the two ends are the columns of y.
    scale : str or matrix, optional
        Covariates of log(sigma^2), such as ``"~ x"``. By default, an intercept.
    k : int
        The number of components, up to 50.
    family : str
        "skew-t-normal", "skew-normal", "t" or "normal"; any of those after "log-"; "box-cox-t", "gamma" or
        "weibull"; "poisson", "negative-binomial" or "binomial".
    skew : str, matrix or float, optional
        Covariates of the skew, or a value that fixes it. By default each component has one value.
    df : str, matrix, float or "separate", optional
        Covariates of log(df), a value that fixes df, or an estimate for each component. By default one value
        is estimated for all.
    zero : str or matrix, optional
        Covariates of the log odds of an extra mass at zero, such as ``"~ 1"``: inflation for counts, and a
        hurdle for the other families. The components share it.
    trials : int, str or vector, optional
        The binomial's number of trials. Without it, the response is binary.
    censor : (low, high), optional
        A value at or past a limit is censored there. Each limit is None, a number, a column's name or a
        vector.
    truncate : (low, high), optional
        Limits, given in the same way, beyond which rows were never seen. They are inclusive.
    rounded : float, str or vector, optional
        The step that the response was rounded to: y stands for y - step / 2 to y + step / 2.
    group : str or vector, optional
        Labels rows that share one component, such as a subject's measurements. The group is then the unit:
        the gate takes its covariates, and BIC counts groups.
    random : str or matrix, optional
        Columns on which each group has normal random effects, such as ``"~ 1 + Time"``, for the families
        "normal" and "log-normal". Their covariance is unstructured, and common to the components.
    gate : str or matrix, optional
        Covariates of the proportions, through a multinomial logit. By default they are constant.
    shared : str or list of str, optional
        What all components have in common: ``"location"``, ``"scale"``, ``"skew"``, or single coefficients
        such as ``"location:x"``.
    weights, freq_weights : str or vector, optional
        Relative weights, and counts of repeated rows.
    cov : {"hessian", "opg", "sandwich", "cluster"}, optional
        By default the inverse observed information; a sandwich with ``weights``; clustered with ``cluster``.
    cluster : str or vector, or a list of them, optional
        A list gives clusters in several ways.
    n_starts : int, optional
        The number of starts. By default from 10 to about 2,400, the more the less they agree;
        none if ``start`` is given.
    start : fit, Series, dict or vector, optional
        Starting values, named as in ``params``. Only the location coefficients are required.
    penalty : bool
        A weak penalty that keeps scales, skewness and gates finite. False gives plain maximum likelihood.
    seed : optional
        Draws all of ``n_starts``, but only the last 20 starts of a long default search. A seed gives the
        same bits on any number of threads.
    threads : int, optional
        By default, the cores that this process may use.

    Returns
    -------
    MixtureFit
        If it cannot be trusted, ``converged`` is false, ``message`` says why, and a warning is emitted.
    """
    threads = resolve_threads(threads)
    if n_starts is not None:
        n_starts = check_count("n_starts", n_starts, maximum=MAX_STARTS)
    penalised, law = check_flag("penalty", penalty), find_family(family)
    kind = covariance_kind(cov, weights is not None, cluster is not None)
    options = Options(
        scale=scale,
        gate=gate,
        zero=zero,
        skew=skew,
        df=df,
        trials=trials,
        shared=shared,
        censor=censor,
        truncate=truncate,
        rounded=rounded,
        group=group,
        random=random,
    )
    design = options.design(formula, data, [law], weights=weights, freq_weights=freq_weights, cluster=cluster)
    kind = set_levels_apart(design, [law], check_count("k", k), kind)
    check_weights(design, law, k)
    model = build_model(design, options, law, k, penalised, kind, threads)
    if start is None:
        fit = model.estimate(n_starts, seed, threads=threads)
    else:
        given = [read_start(start, model.layout, model.sample)]
        fit = model.estimate(n_starts or 0, seed, given, threads)
    if not fit.converged:
        warn_unconverged(fit.message)
    return fit
