"""``ex.gibbs``: from a formula to a checked posterior."""

from typing import Any

from estimix.aliases import Seed
from estimix.arguments import check_flag
from estimix.bayes.chains import list_starts, plan, run_chains
from estimix.bayes.normal import NormalLinear
from estimix.bayes.normal_chain import NormalChain, read_start
from estimix.bayes.prior import Prior
from estimix.bayes.regression import RegressionPosterior
from estimix.design import build_design
from estimix.parallel.threads import blas_threads, resolve_threads

THREADED_VALUES = 100_000  # a run that draws fewer numbers is over before threads pay


def gibbs(
    formula: Any,
    data: Any,
    *,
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
    """Bayesian linear regression by Gibbs sampling.

    The model is y ~ N(X beta, sigma^2), with independent normal and inverse gamma priors. Collinear columns,
    and more columns than rows, are allowed.

    Parameters
    ----------
    formula, data
        A formula and a data frame or dict, or a vector y and a matrix X, which is used as given.
    prior : Prior, optional
        By default weakly informative, and scaled to the data.
    weights : str or vector, optional
        Relative precisions: a row's variance is sigma^2 / weight, with the weights scaled to average 1.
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
    start : dict, sequence, or a list of them, optional
        One start for all chains, or one for each: values by name, or the coefficients and then "sigma2".
        By default the starts are dispersed.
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
    RegressionPosterior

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
    design = build_design(formula, data, weights=weights, freq_weights=freq_weights)
    with blas_threads(1):
        model = NormalLinear(design, prior or Prior())
        starts = [read_start(model, point) for point in given]
    size = len(model.names)
    samples = run_chains(
        lambda index, rng: NormalChain(model, starts[index % len(starts)] if starts else None, rng),
        size,
        schedule,
        seed=seed,
        threads=threads if size * schedule.chains * schedule.iterations > THREADED_VALUES else 1,
        progress=progress,
    )
    posterior = RegressionPosterior(model, samples, design.nobs)
    return posterior.checked() if check else posterior
