"""``ex.select``: fits a grid of numbers of components and families."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from functools import partial
from numbers import Integral
from typing import Any

from estimix.aliases import Seed
from estimix.design import Design, build_design
from estimix.exceptions import warn_unconverged
from estimix.families.registry import FAMILIES, find_family
from estimix.inputs.arguments import check_choice, check_count, check_flag
from estimix.mixtures.estimator import MixtureModel
from estimix.mixtures.fit import MixtureFit
from estimix.mixtures.mixture import MAX_STARTS
from estimix.mixtures.model.layout import MAX_COMPONENTS, Layout, make_layout
from estimix.mixtures.model.sample import is_intercept, whiten_design
from estimix.mixtures.model.source import Source
from estimix.mixtures.selection.nested_starts import Smaller, improve, is_nested, with_layout
from estimix.mixtures.selection.result import CRITERIA, Cell, Selection
from estimix.mixtures.solution import Solution
from estimix.parallel.runner import Streams, run_tasks
from estimix.parallel.threads import blas_threads, resolve_threads
from estimix.results.covariance import count_clusters, covariance_kind


def select(
    formula: Any,
    data: Any,
    *,
    k: int | Iterable[int] = range(1, 5),
    family: str | Iterable[str] = tuple(FAMILIES),
    criterion: str = "bic",
    scale: Any = None,
    df: float | str | None = None,
    gate: Any = None,
    shared: str | Sequence[str] | None = None,
    weights: Any = None,
    freq_weights: Any = None,
    cov: str | None = None,
    cluster: Any = None,
    n_starts: int | None = None,
    penalty: bool = True,
    seed: Seed = 0,
    executor: Executor | None = None,
    threads: int | None = None,
    batch_size: int | None = 1,
    progress: bool = True,
) -> Selection:
    """Fit a mixture for each number of components and each family, and choose among them.

    Each model gets the starts that `mixture` would give it, and starts from the smaller models that it
    contains. So with ``penalty=False`` the log-likelihood never falls along nested models.

    Parameters
    ----------
    formula, data
        As for `mixture`. Every model is fitted to the same rows.
    k : int or list of int
        The numbers of components.
    family : str or list of str
        By default, all four.
    criterion : {"bic", "aic", "icl"}
        What ``best`` minimises, among the fits that converged.
    scale, df, gate, shared, weights, freq_weights, cov, cluster, n_starts, penalty, seed
        As for `mixture`, wherever they apply: ``df`` to heavy-tailed families, a shared skew to skewed ones,
        and ``gate`` and ``shared`` to two components or more.
    executor, threads, batch_size, progress
        As for `study`. A seed gives the same result on any executor and any number of cores.

    Returns
    -------
    Selection
        With ``table``, ``best``, ``fits``, ``summary()`` and ``plot()``.
    """
    counts = sorted(_distinct("k", k, partial(check_count, "k", maximum=MAX_COMPONENTS)))
    families = _distinct("family", family, lambda name: find_family(name).name)
    criterion, penalised = check_choice("criterion", criterion, CRITERIA), check_flag("penalty", penalty)
    if n_starts is not None:
        n_starts = check_count("n_starts", n_starts, maximum=MAX_STARTS)
    entropy = Streams(seed).entropy  # a generator, or None, must become something that workers can share
    kind = covariance_kind(cov, weights is not None, cluster is not None)
    parts = {"scale": scale, "gate": gate}
    design = build_design(
        formula, data, parts=parts, weights=weights, freq_weights=freq_weights, cluster=cluster
    )
    if design.cluster is not None:
        count_clusters(design.cluster)
    grid = _Grid(design, families, df, shared)
    cells = {(count, name): grid.cell(count, name) for count in counts for name in families}
    layouts = [cell for cell in cells.values() if isinstance(cell, Layout)]
    if not layouts:
        raise ValueError(str(cells[counts[0], families[0]]))

    largest = max(layouts, key=lambda layout: layout.k)
    with blas_threads(1):
        sample = whiten_design(design, largest.order, resolve_threads(threads))
    base = MixtureModel(sample, largest, Source.of(design), penalised, kind)
    models = [with_layout(base, layout) for layout in layouts]
    options = {"executor": executor, "threads": threads, "batch_size": batch_size, "progress": progress}
    solutions = _solve(models, n_starts, seed if isinstance(seed, Integral) else entropy, options)
    fits = map(MixtureFit, models, solutions)
    rows = [Cell(*key, cell if isinstance(cell, str) else next(fits)) for key, cell in cells.items()]
    result = Selection(rows, criterion)
    if not result.converged:
        warn_unconverged(result.message)
    return result


def _distinct(name: str, given: Any, check: Callable[[Any], Any]) -> list[Any]:
    entries = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    checked = list(dict.fromkeys(map(check, entries)))
    if not checked:
        raise ValueError(f"{name} is empty, so there is nothing to choose from.")
    return checked


class _Grid:
    """Gives each model the options that apply to it."""

    def __init__(self, design: Design, families: list[str], df: Any, shared: Any) -> None:
        self.design, self.df = design, df
        self.columns = {part: block.names for part, block in design.blocks.items()}
        self.gated = not is_intercept(design.blocks["gate"].columns)
        # A mistake in an option is an error, not a row of the table. So each is tried where it applies.
        heaviest = max(families, key=lambda name: FAMILIES[name].heavy_tailed)
        make_layout(self._ungated(), False, k=1, family=heaviest, df=df, shared=None)
        self.shared: frozenset[str] = frozenset()
        if shared is not None:
            skewed = max(families, key=lambda name: FAMILIES[name].skewed)
            pair = make_layout(self._ungated(), False, k=2, family=skewed, df=None, shared=shared)
            self.shared = pair.shared

    def cell(self, k: int, name: str) -> Layout | str:
        """The model's layout, or why it cannot be fitted."""
        family, gated = FAMILIES[name], self.gated and k > 1
        try:
            layout = make_layout(
                self.columns if gated else self._ungated(),
                gated,
                k=k,
                family=name,
                df=self.df if family.heavy_tailed else None,
                shared=self.shared if family.skewed else self.shared - {"skew"},
            )
            self.design.require_rows(layout.free)
        except ValueError as error:
            return str(error)
        return layout

    def _ungated(self) -> dict[str, tuple[str, ...]]:
        return {**self.columns, "gate": ("Intercept",)}


def _solve(
    models: list[MixtureModel], n_starts: int | None, seed: Any, options: dict[str, Any]
) -> list[Solution]:
    """The random starts, most of the work, go all at once. Then each model waits for its parents."""
    run: Callable[..., list[Solution]] = partial(run_tasks, label="Select", **options)
    solutions = run(lambda at: models[at].estimate(n_starts, seed).solution, len(models))
    layouts = [model.layout for model in models]
    parents = [_parents(at, layouts) for at in range(len(models))]
    waiting = {at for at, own in enumerate(parents) if own}
    while ready := sorted(at for at in waiting if waiting.isdisjoint(parents[at])):
        jobs = [
            (models[at], solutions[at], [Smaller(layouts[other], solutions[other]) for other in parents[at]])
            for at in ready
        ]
        for at, solution in zip(ready, run(partial(_improve_one, jobs), len(jobs)), strict=True):
            solutions[at] = solution
        waiting.difference_update(ready)
    return solutions


def _improve_one(jobs: list[Any], at: int) -> Solution:
    return improve(*jobs[at])


def _parents(at: int, layouts: list[Layout]) -> list[int]:
    """The largest models inside one. Of two that are the same, as under df=inf, the first is the parent."""

    def inside(small: int, large: int) -> bool:
        one, other = layouts[small], layouts[large]
        return is_nested(one, other) and (small < large or not is_nested(other, one))

    within = [other for other in range(len(layouts)) if inside(other, at)]
    return [one for one in within if not any(inside(one, other) for other in within[::-1])]
