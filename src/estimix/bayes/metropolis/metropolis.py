"""``ex.metropolis``: draws from a user's own density."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from estimix.aliases import Floats, Seed
from estimix.bayes.chains import list_starts, plan, reserve, run_chains
from estimix.bayes.metropolis.adaptive import AdaptiveChain, default_warmup
from estimix.bayes.posterior import Posterior
from estimix.inputs.arguments import check_flag
from estimix.inputs.function import UserFunction
from estimix.inputs.parameters import Bounds, is_named, numbers, parse_bounds, parse_start
from estimix.optimize.objective import within_domain
from estimix.parallel.runner import Streams
from estimix.parallel.threads import blas_threads, resolve_threads
from estimix.report.summary import Table

MAX_PARAMETERS = 200
RUNAWAY = 1e100


def metropolis(
    log_density: Callable[..., float],
    start: Any,
    *,
    args: Sequence[Any] = (),
    bounds: Any = None,
    chains: int | None = None,
    draws: int = 1000,
    warmup: int | None = None,
    thin: int = 1,
    check: bool = True,
    seed: Seed = None,
    threads: int | None = 1,
    progress: bool = True,
) -> Posterior:
    """Sample a density by adaptive Metropolis-Hastings. It needs no gradient and no tuning.

    The warm-up learns the parameters' scales and correlations, and how many proposals to make for each draw.

    Parameters
    ----------
    log_density : callable
        ``log_density(params, *args)`` gives the log of the density, up to a constant, for a 1-D array in the
        order of ``start``. Where it is minus infinity or NaN, the density is zero.
    start : dict, sequence, or a list of them
        A point of positive density, or one for each chain. A dict supplies the names. Chains find a second
        mode reliably only if one of them starts near it.
    args : tuple
        Further arguments for ``log_density``.
    bounds : dict or sequence, optional
        (low, high) by name or position, with None for no limit. The density is never evaluated outside.
    chains : int, optional
        Four by default, or one for each of several starts.
    draws : int
        Draws kept from each chain.
    warmup : int, optional
        Iterations spent adapting. By default 1,500, and 100 more for each parameter.
    thin : int
        Iterations for each kept draw.
    check : bool
        Judge convergence now. Otherwise that waits for the first use of ``converged`` or ``summary``.
    seed : optional
        What ``numpy.random.default_rng`` takes. A seed gives the same draws on any number of threads.
    threads : int or None
        More than one helps only if ``log_density`` is thread-safe and releases the GIL. None uses every core.
    progress : bool
        Show a bar once the run has taken two seconds.

    Returns
    -------
    Posterior

    Warns
    -----
    ConvergenceWarning
        If the draws cannot be trusted.

    Examples
    --------
    >>> import estimix as ex
    >>> posterior = ex.metropolis(lambda p: -p[0], {"wait": 1}, bounds={"wait": (0, None)}, seed=0)
    >>> posterior.converged
    True
    """
    function = UserFunction("log_density", log_density, args)
    check, threads = check_flag("check", check), resolve_threads(threads)
    names, starts = _read_starts(start)
    limits = parse_bounds(bounds, names, starts)
    for name in np.compress(limits.lower == limits.upper, names):
        raise ValueError(f"bounds for '{name}' leave it no room to move. Fix its value inside log_density.")
    schedule = plan(
        chains, draws, default_warmup(len(names)) if warmup is None else warmup, thin, len(starts)
    )
    density = _Density(function, names)

    def make_chain(index: int, rng: np.random.Generator) -> AdaptiveChain:
        point = starts[index % len(starts)]
        return AdaptiveChain(density.at, point, limits, schedule.warmup, len(starts) == 1, rng)

    # Proposals stray outside the density's domain as a matter of course.
    with np.errstate(all="ignore"), blas_threads(1):
        for point in starts:
            density.check_start(point)
        samples = reserve(len(names), schedule)
        made = run_chains(make_chain, samples, Streams(seed), threads=threads, progress=progress)
    evaluations = sum(chain.walker.evaluations for chain in made)
    model = SampledDensity(names, limits, evaluations, sum(chain.walker.undefined for chain in made))
    posterior = Posterior(model, samples)
    return posterior.checked() if check else posterior


@dataclass
class SampledDensity:
    """What is kept of a run: not the function, which might not pickle. This meets ``model.SampledModel``."""

    hidden = ()
    names: tuple[str, ...]
    bounds: Bounds
    evaluations: int
    undefined: int
    title: str = "Adaptive Metropolis-Hastings"

    def facts(self) -> list[tuple[str, object]]:
        return [("Evaluations", self.evaluations)]

    def tables(self) -> list[Table]:
        return []

    def notes(self) -> list[str]:
        if not self.undefined:
            return []
        return [f"log_density was NaN at {self.undefined:,} proposals, which were taken to have no density."]

    def problems(self, draws: Floats) -> list[str]:
        # The range of doubles makes every density proper, so an improper one may mix well against its ends.
        for name, values, *ends in zip(self.names, draws, *self.bounds, strict=True):
            if np.abs(values).max() > RUNAWAY:
                return [f"The draws of {name!r} run off to infinity. Check that the density is proper."]
            for end in filter(math.isfinite, ends):
                if np.mean(np.abs(values - end) < max(1e-290, 1e-14 * abs(end))) > 0.005:
                    return [
                        f"The draws of {name!r} pile up within rounding of its bound, {end:g}. "
                        "Check that the density is proper, or sample the log of the distance to the bound."
                    ]
        return []


@dataclass(frozen=True)
class _Density:
    function: UserFunction
    names: tuple[str, ...]

    def at(self, point: Floats) -> float:
        value = within_domain(self.function, point)
        if not isinstance(value, float):
            array = numbers("The value of log_density", value)
            if array.size != 1:
                raise ValueError(f"log_density must return one number, not shape {array.shape}. Sum it.")
            value = array.item()
        if value == math.inf:
            raise ValueError(
                f"log_density is infinite at {self._describe(point)}. It must be finite or -inf."
            )
        return value

    def check_start(self, point: Floats) -> None:
        value = self.at(point)
        if not math.isfinite(value):
            state = "NaN (undefined)" if math.isnan(value) else "-inf (zero density)"
            raise ValueError(
                f"log_density is {state} at start, {self._describe(point)}. Start where it is finite."
            )

    def _describe(self, point: Floats) -> str:
        return ", ".join(f"{name} = {value:g}" for name, value in zip(self.names, point, strict=True))[:200]


def _read_starts(start: Any) -> tuple[tuple[str, ...], Floats]:
    """The names, and one row for each start."""
    given = list_starts(start) or [start]
    names = parse_start(given[0])[0]
    if len(names) > MAX_PARAMETERS:
        raise ValueError(f"start has {len(names):,} parameters, past the limit of {MAX_PARAMETERS}.")
    rows = []
    for point in given:
        own, values = parse_start(point)
        if len(own) != len(names) or (is_named(point) and set(own) != set(names)):
            raise ValueError(f"Every start must hold the same parameters, {list(names)!s:.200}.")
        rows.append(values[[own.index(name) for name in names]] if is_named(point) else values)
    if np.abs(rows).max() > RUNAWAY:
        raise ValueError(f"start must be smaller than {RUNAWAY:g} in size. Rescale the parameters.")
    return names, np.array(rows)
