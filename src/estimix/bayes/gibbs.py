"""``ex.gibbs``: from a formula to a checked posterior."""

from collections.abc import Sequence
from typing import Any

from estimix.aliases import Seed
from estimix.bayes.cases import Cases
from estimix.bayes.chains import Schedule, list_starts, plan, reserve, run_chains
from estimix.bayes.linear.chain import NormalChain, read_start
from estimix.bayes.linear.model import NormalLinear
from estimix.bayes.prior import Prior
from estimix.bayes.regression import RegressionPosterior
from estimix.bayes.sampling_weights import widen
from estimix.design import Design, build_design
from estimix.design.formula.bars import group_advice
from estimix.families.registry import find_family
from estimix.inputs.arguments import check_count, check_flag
from estimix.parallel.runner import Streams
from estimix.parallel.threads import blas_threads, resolve_threads

THREADED_VALUES = 100_000  # a run that draws fewer numbers is over before threads pay


def gibbs(
    formula: Any,
    data: Any,
    *,
    scale: Any = None,
    family: str = "normal",
    k: int = 1,
    skew: Any = None,
    df: Any = None,
    zero: Any = None,
    trials: Any = None,
    censor: Any = None,
    truncate: Any = None,
    rounded: Any = None,
    gate: Any = None,
    group: Any = None,
    random: Any = None,
    shared: str | Sequence[str] | None = None,
    prior: Prior | None = None,
    weights: Any = None,
    freq_weights: Any = None,
    chains: int | None = None,
    draws: int = 1000,
    warmup: int = 500,
    thin: int = 1,
    start: Any = None,
    check: bool = True,
    seed: Seed = None,
    threads: int | None = None,
    progress: bool = True,
) -> RegressionPosterior:
    """Sample the posterior of a regression: normal and linear, or any model of ``mle`` and ``mixture``.

    By default the model is y ~ N(X beta, sigma^2). It allows collinear columns, and more columns than rows.
    With ``scale``, another ``family`` or several components, parameters are named as in ``mixture``, and the
    sampler mixes independent jumps with Hamiltonian trajectories, which it tunes during the warm-up.

    Parameters
    ----------
    formula, data
        A formula and a data frame or dict, or a vector y and a matrix X, which is used as given.
    scale : str or matrix, optional
        Covariates of log(sigma^2), such as ``"~ x"``.
    family : str
        Any of those of ``mixture``.
    k : int
        The number of components.
    skew, df, zero, trials, gate, shared : optional
        As in ``mixture``: formulas or fixed values for the shapes, an extra mass at zero, the binomial's
        trials, covariates of the proportions, and what the components have in common.
    group : str or vector, optional
        As in ``mixture``: the rows of a group share a component. The group is then the unit of
        ``log_likelihood``, and so of WAIC and LOO.
    random : str or matrix, optional
        As in ``mixture``: columns with normal random effects, which are integrated out and not sampled.
    censor, truncate, rounded : optional
        As in ``mixture``, as are the responses ``Surv(time, event)`` and ``interval(low, high)``.
    prior : Prior, optional
        By default weakly informative, and scaled to the data.
    weights : str or vector, optional
        Sampling weights, of which only the ratios matter. Each multiplies its row's log-likelihood, and the
        draws are widened for their design effect. For unequal variances, use ``scale``.
    freq_weights : str or vector, optional
        How many times each row was observed.
    chains : int, optional
        Four by default, or one for each of several starts.
    draws : int
        Draws kept from each chain.
    warmup : int
        Iterations run before those.
    thin : int
        Iterations for each kept draw.
    start : fit, dict, sequence, or a list of them, optional
        One start for all chains, or one for each: values by name, or all in the order of ``params``. By
        default the starts are dispersed, over every mode that is found.
    check : bool
        Judge convergence now. Otherwise that waits for the first use of ``converged`` or ``summary``.
    seed : optional
        What ``numpy.random.default_rng`` takes. A seed gives the same draws on any number of threads.
    threads : int, optional
        By default, the cores that this process may use.
    progress : bool
        Show a bar once the run has taken two seconds.

    Returns
    -------
    RegressionPosterior or MixturePosterior

    Warns
    -----
    ConvergenceWarning
        If the draws cannot be trusted.

    Examples
    --------
    >>> import estimix as ex
    >>> posterior = ex.gibbs("mpg ~ hp", ex.datasets.mtcars(), seed=0)
    >>> posterior.draws["hp"].shape
    (4, 1000)
    """
    if not isinstance(prior, Prior | None):
        raise TypeError(f"prior must be an ex.Prior, not {prior!r:.80}.")
    check, threads = check_flag("check", check), resolve_threads(threads)
    given = list_starts(start)
    schedule = plan(chains, draws, warmup, thin, len(given))
    check_flag("progress", progress)
    prior, rows = prior or Prior(), {"weights": weights, "freq_weights": freq_weights}
    k, law = check_count("k", k), find_family(family)
    run: dict[str, Any] = {"seed": seed, "threads": threads, "progress": progress}
    parts = {"scale": scale, "gate": gate, "zero": zero, "skew": skew, "df": df, "trials": trials}
    parts |= {"censor": censor, "truncate": truncate, "rounded": rounded, "group": group, "random": random}
    design = None
    if k == 1 and law is find_family("normal") and all(option is None for option in parts.values()):
        design = build_design(
            formula, data, offsets=True, intervals=True, smooths=True, bar_advice=group_advice, **rows
        )
    if design is not None and design.observation is None and not design.blocks["location"].smooths:
        posterior = _sample_normal(design, prior, schedule, given, **run)
    else:
        from estimix.bayes.mixture.sampling import sample_mixture  # the normal model has no use for it
        from estimix.mixtures.model.options import Options

        options = Options(**parts, shared=shared)
        design = options.design(formula, data, [law], **rows)
        posterior = sample_mixture(design, options, law, k, prior, schedule, given, **run)
    return posterior.checked() if check else posterior


def _sample_normal(
    design: Design,
    prior: Prior,
    schedule: Schedule,
    given: list[Any],
    seed: Seed,
    threads: int,
    progress: bool,
) -> RegressionPosterior:
    with blas_threads(1):
        model = NormalLinear(design, prior)
        starts = [read_start(model, point) for point in given]
    size = len(model.names)
    samples = reserve(size, schedule)
    run_chains(
        lambda index, rng: NormalChain(model, starts[index % len(starts)] if starts else None, rng),
        samples,
        Streams(seed),
        threads=threads if size * schedule.chains * schedule.iterations > THREADED_VALUES else 1,
        progress=progress,
    )
    with blas_threads(1):
        widen(model, Cases.of_design(model.design, model.weights), samples.draws)
    return RegressionPosterior(model, samples, design.nobs)
