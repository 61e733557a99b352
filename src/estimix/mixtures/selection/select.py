"""``ex.select``: fits a grid of numbers of components and families."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from functools import partial
from numbers import Integral
from typing import Any

from estimix.aliases import Seed
from estimix.design import Design
from estimix.exceptions import warn_unconverged
from estimix.families.base import Family
from estimix.families.registry import ERROR_FAMILIES, find_family
from estimix.inputs.arguments import check_choice, check_count, check_flag
from estimix.mixtures.estimator import MAX_STARTS, MixtureModel
from estimix.mixtures.fit import MixtureFit
from estimix.mixtures.levels.design import set_levels_apart
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.options import MAX_COMPONENTS, Options
from estimix.mixtures.model.pooled_weights import check_weights
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.model.source import Source
from estimix.mixtures.model.whitening import whiten_design
from estimix.mixtures.search.repeats import find_repeats
from estimix.mixtures.selection.criteria import CRITERIA
from estimix.mixtures.selection.grid_search import solve_grid
from estimix.mixtures.selection.result import Cell, Selection
from estimix.parallel.runner import Streams
from estimix.parallel.threads import blas_threads, resolve_threads
from estimix.results.clusters import count_clusters
from estimix.results.covariance import covariance_kind

DEFAULT_FAMILIES = tuple(family.name for family in ERROR_FAMILIES)


def select(
    formula: Any,
    data: Any,
    *,
    k: int | Iterable[int] = range(1, 5),
    family: str | Iterable[str] = DEFAULT_FAMILIES,
    criterion: str = "bicc",
    scale: Any = None,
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
    penalty: bool = True,
    seed: Seed = 0,
    executor: Executor | None = None,
    threads: int | None = None,
    batch_size: int | None = 1,
    progress: bool = True,
) -> Selection:
    """Fit a mixture for each number of components and each family, and choose among them.

    Each model gets a short search, and starts from the smaller models that it contains. So with
    ``penalty=False`` the log-likelihood never falls along nested models. Those that come near the best
    then get the whole search of `mixture`.

    Parameters
    ----------
    formula, data
        As for `mixture`. Every model is fitted to the same rows.
    k : int or list of int
        The numbers of components.
    family : str or list of str
        By default "normal", "t", "skew-normal" and "skew-t-normal", or under ``random`` the first alone.
        Families for counts cannot be listed with the others, whose likelihoods are densities.
    criterion : {"bicc", "bic", "aic", "icl"}
        What ``best`` minimises, among the fits that converged. The default is BIC with a correction for small
        samples, which fades as rows are added.
    scale, skew, df, zero, trials, gate, shared, weights, freq_weights, cov, cluster, n_starts, penalty, seed
        As for `mixture`, wherever they apply: a part to the families that have it, and ``gate`` and
        ``shared`` to two components or more.
    censor, truncate, rounded, group, random
        As for `mixture`.
    executor, threads, batch_size, progress
        As for `study`. A seed gives the same result on any executor and any number of cores.

    Returns
    -------
    Selection
        With ``table``, ``best``, ``fits``, ``summary()`` and ``plot()``.
    """
    counts = sorted(_distinct("k", k, partial(check_count, "k", maximum=MAX_COMPONENTS)))
    if random is not None and family is DEFAULT_FAMILIES:
        family = "normal"
    families = _distinct("family", family, find_family)
    criterion, penalised = check_choice("criterion", criterion, CRITERIA), check_flag("penalty", penalty)
    if n_starts is not None:
        n_starts = check_count("n_starts", n_starts, maximum=MAX_STARTS)
    entropy = Streams(seed).entropy  # a generator, or None, must become something that workers can share
    kind = covariance_kind(cov, weights is not None, cluster is not None)
    _check_comparable(families)
    given = Options(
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
    design = given.design(
        formula, data, families, weights=weights, freq_weights=freq_weights, cluster=cluster
    )
    kind = set_levels_apart(design, families, max(counts), kind)
    check_weights(design, families[0], max(counts))
    if design.cluster is not None:
        count_clusters(design.cluster)
    if shared is not None:  # a mistake in it is an error, not a row of the table
        given.layout(design, max(families, key=lambda each: (each.skewed, each.scaled)), 2)
    cells = {(count, each.name): _cell(given, design, each, count) for count in counts for each in families}
    layouts = [cell for cell in cells.values() if isinstance(cell, Layout)]
    if not layouts:
        raise ValueError(str(cells[counts[0], families[0].name]))
    source = Source.of(design)
    with blas_threads(1):
        samples = _samples(design, layouts, resolve_threads(threads))
    repeats = find_repeats(design, samples[0])
    models = [
        MixtureModel(sample, layout, source, penalised, kind, repeats)
        for sample, layout in zip(samples, layouts, strict=True)
    ]
    options = {"executor": executor, "threads": threads, "batch_size": batch_size, "progress": progress}
    solutions = solve_grid(
        models, criterion, n_starts, seed if isinstance(seed, Integral) else entropy, options
    )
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


def _check_comparable(families: list[Family]) -> None:
    counted = [family.name for family in families if family.discrete]
    if 0 < len(counted) < len(families):
        measured = next(family.name for family in families if not family.discrete)
        raise ValueError(
            f"The likelihood of {counted[0]!r} is a probability, and that of {measured!r} is a density, "
            "which depends on the units of the response. They cannot be compared: choose among one kind."
        )


def _cell(options: Options, design: Design, family: Family, k: int) -> Layout | str:
    """The model's layout, or why it cannot be fitted."""
    try:
        layout = options.layout(design, family, k, in_grid=True)
        design.require_rows(layout.unpenalised)
    except ValueError as error:
        return str(error)
    return layout


def _samples(design: Design, layouts: list[Layout], threads: int) -> list[Sample]:
    """Models share their whitened rows where they can, and so their coordinates."""
    whitened: list[tuple[Layout, Sample]] = []
    samples = {}
    for layout in sorted(layouts, key=lambda layout: (-layout.width, -layout.k)):
        sample = next((sample for wider, sample in whitened if _can_share(layout, wider)), None)
        if sample is None:
            whitened.append((layout, sample := whiten_design(design, layout, threads)))
        samples[layout] = sample.for_layout(layout)
    return [samples[layout] for layout in layouts]


def _can_share(layout: Layout, wider: Layout) -> bool:
    one, other = layout.family, wider.family
    has_parts = all(wider.parts[name].varies for name, part in layout.parts.items() if part.varies)
    return has_parts and (one.support, one.standardised) == (other.support, other.standardised)
