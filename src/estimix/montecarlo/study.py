"""Runs a Monte Carlo study."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Seed
from estimix.exceptions import warn_unconverged
from estimix.inputs.arguments import check_count, check_level
from estimix.montecarlo.result import Study, Success
from estimix.parallel.runner import MAX_REPLICATIONS, Streams, run_tasks
from estimix.results.fit import Fit
from estimix.results.intervals import is_wald
from estimix.results.replications import Failure, check_storage, failure_of
from estimix.results.restrictions import parameter_position

# One replication may lack a parameter, when a factor level does not come up. This many mean a mistake.
PATIENCE = 20


def study(
    simulate: Callable[[np.random.Generator], Any],
    estimate: Callable[[Any], Any],
    truth: Mapping[str, float] | pd.Series,
    *,
    replications: int = 1000,
    seed: Seed = None,
    level: float = 0.95,
    method: str = "auto",
    executor: Executor | None = None,
    threads: int | None = None,
    batch_size: int | None = None,
    progress: bool = True,
) -> Study:
    """Study an estimator by simulation: its bias, mean squared error and coverage.

    Parameters
    ----------
    simulate : callable
        ``simulate(rng)`` makes one data set, drawing only from the ``numpy.random.Generator`` it is given.
    estimate : callable
        ``estimate(data)`` returns a fit, a posterior, or a dict or Series of numbers. If it raises, or its
        result has not converged, the replication is counted as failed.
    truth : dict or pandas.Series
        The true value of each parameter to study. A mixture's components are matched to these.
    replications : int
        The number of data sets.
    seed : int, numpy.random.Generator or None
        The same seed gives the same study on any executor and any number of cores.
    level : float
        The confidence level of the intervals whose coverage is counted.
    method : {"auto", "wald"}
        How a fit makes those intervals, as in its ``conf_int``.
    executor : concurrent.futures.Executor, optional
        Where to run, such as Dask's ``client.get_executor()``. The default is this machine's cores.
    threads : int, optional
        How many cores to use without an executor. The default is all.
    batch_size : int, optional
        Replications in each submission to the executor. The default is half the square root of their number.
    progress : bool
        Whether to show a bar once the study has run for two seconds.

    Returns
    -------
    Study
        With ``estimates``, ``table``, ``failures`` and ``summary()``.

    Examples
    --------
    >>> import estimix as ex
    >>> result = ex.study(lambda rng: rng.normal(size=25), lambda y: {"mean": y.mean()}, {"mean": 0}, seed=1)
    >>> result.estimates.shape
    (1000, 1)
    """
    for name, function in (("simulate", simulate), ("estimate", estimate)):
        if not callable(function):
            raise TypeError(f"{name} must be a function, not {type(function).__name__}.")
    true_values = _read_truth(truth)
    count = check_count("replications", replications, 1, MAX_REPLICATIONS)
    check_storage(count, len(true_values))
    streams = Streams(seed)
    outcomes = run_tasks(
        _Replication(simulate, estimate, true_values, check_level(level), is_wald(method), streams),
        count,
        executor=executor,
        threads=threads,
        batch_size=batch_size,
        progress=progress,
        label="Study",
        watch=_MismatchWatch(min(count, PATIENCE)),
    )
    result = Study(true_values, level, outcomes, streams)
    if not result.converged:
        warn_unconverged(result.message)
    return result


def _read_truth(truth: Any) -> dict[str, float]:
    if not isinstance(truth, Mapping | pd.Series):
        raise TypeError(
            f"truth must map parameter names to values, such as {{'x': 2}}, not {type(truth).__name__}."
        )
    values = {}
    for name, value in truth.items():
        if not isinstance(name, str) or np.ndim(value) != 0 or np.asarray(value).dtype.kind not in "biuf":
            raise TypeError(f"truth must map each name to one number, not {name!r} to {value!r}.")
        if np.isnan(value):
            raise ValueError(f"truth: {name!r} is NaN.")
        values[name] = float(value)
    if not values:
        raise ValueError("truth is empty.")
    return values


@dataclass(frozen=True)
class _Replication:
    """Runs the replication of a given number."""

    simulate: Callable[[np.random.Generator], Any]
    estimate: Callable[[Any], Any]
    truth: dict[str, float]
    level: float
    wald: bool
    streams: Streams

    def __call__(self, number: int) -> Success | Failure:
        rng = self.streams(number)
        untouched = _position(rng)
        try:
            result = self.estimate(self.simulate(rng))
            return self._read(result, used_rng=_position(rng) != untouched)
        except Exception as error:
            return Failure.raised(error)

    def _read(self, result: Any, used_rng: bool) -> Success | Failure:
        if hasattr(result, "aligned") and result.converged:
            result = result.aligned(self.truth)
        try:
            names, figures = _figures(result, self.level, self.wald)
            figures = figures[[parameter_position(name, names, "truth") for name in self.truth]]
        except (TypeError, ValueError) as error:
            return Failure(str(error), type(error).__name__)
        plain = isinstance(result, Mapping | pd.Series)
        return failure_of(None if plain else result, figures[:, 0]) or Success(figures, used_rng)


def _position(rng: Any) -> tuple[Any, int]:
    """Changes when anything is drawn or spawned from a generator."""
    return rng.bit_generator.state, rng.bit_generator.seed_seq.n_children_spawned


def _figures(result: Any, level: float, wald: bool) -> tuple[list[str], Floats]:
    """The parameters' names, and a row for each: estimate, error, lower limit, upper limit."""
    if isinstance(result, Fit):  # by arrays, because pandas objects would cost more than a small fit does
        limits = result._wald_limits(level) if wald else result._limits(level)
        return list(result.names), np.column_stack([result.estimates, result.standard_errors, limits])
    plain = isinstance(result, Mapping | pd.Series)
    params = result if plain else getattr(result, "params", None)
    if not isinstance(params, Mapping | pd.Series):
        raise TypeError(
            f"estimate must return a fit, a posterior or a dict of numbers, not {type(result).__name__}."
        )
    figures = np.full((len(params), 4), np.nan)
    for row, (name, value) in enumerate(params.items()):
        try:
            figures[row, 0] = value
        except (TypeError, ValueError):
            raise TypeError(
                f"estimate must give one number for each name, not {value!r} for {name!r}."
            ) from None
    if not plain and hasattr(result, "se"):
        figures[:, 1], figures[:, 2:] = result.se, result.conf_int(level=level)
    return [str(name) for name in params.keys()], figures  # noqa: SIM118  a Series iterates over its values


class _MismatchWatch:
    """Ends a study early if ``estimate`` and ``truth`` plainly do not go together."""

    ERRORS = {"TypeError": TypeError, "ValueError": ValueError}

    def __init__(self, patience: float) -> None:
        self.patience = patience

    def __call__(self, outcome: Success | Failure) -> None:
        if not isinstance(outcome, Failure):
            self.patience = np.inf
        elif outcome.kind in self.ERRORS:
            self.patience -= 1
            if self.patience == 0:
                raise self.ERRORS[outcome.kind](outcome.reason)
