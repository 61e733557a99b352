"""Fits the models of a grid from the smallest up, and spends most on those that might be chosen."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from estimix.mixtures.estimator import MixtureModel
from estimix.mixtures.fit import MixtureFit
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.search.plan import Plan
from estimix.mixtures.selection.criteria import charge, criterion_value
from estimix.mixtures.selection.nested_starts import Smaller, has_likelihood, improve, is_nested, solve_nested
from estimix.mixtures.solution import Solution
from estimix.parallel.runner import run_tasks

CONTENDING = 10  # a criterion this near the best might pass it after a full search

Job = Callable[[], Solution]


def solve_grid(
    models: list[MixtureModel], criterion: str, n_starts: int | None, seed: Any, options: dict[str, Any]
) -> list[Solution]:
    """A short search of every model; then the full one of each contender, and the repairs that follow."""
    grid = _Grid(models, criterion, options)

    def short(at: int) -> Job:
        plan = Plan(short=True, needed=grid.needed(at))
        return partial(solve_nested, models[at], grid.smaller(at), n_starts, seed, plan)

    def full(at: int) -> Job | None:
        own = grid.solutions[at]
        is_behind = has_likelihood(own) and grid.scores[at] >= grid.best + CONTENDING
        if (
            own.cut_short and not is_behind and not own.rests_on_ties
        ):  # a higher maximum would lean on them more
            return partial(_search_fully, models[at], own, grid.smaller(at), seed)
        if any(grid.solutions[other] is not before[other] for other in grid.parents[at]):
            return partial(improve, models[at], own, grid.smaller(at))
        return None

    grid.sweep(short)
    before = dict(grid.solutions)
    grid.sweep(full)
    return [grid.solutions[at] for at in range(len(models))]


def _search_fully(model: MixtureModel, own: Solution, smaller: list[Smaller], seed: Any) -> Solution:
    return improve(model, model.estimate(None, seed, [own.theta] * has_likelihood(own)).solution, smaller)


class _Grid:
    """The solutions so far, and their criteria."""

    def __init__(self, models: list[MixtureModel], criterion: str, options: dict[str, Any]) -> None:
        self.models, self.criterion, self.options = models, criterion, options
        layouts = [model.layout for model in models]
        self.parents = [_parents(at, layouts) for at in range(len(models))]
        self.solutions: dict[int, Solution] = {}
        self.scores: dict[int, float] = {}

    @property
    def best(self) -> float:
        return min((self.scores[at] for at, own in self.solutions.items() if own.converged), default=math.inf)

    def smaller(self, at: int) -> list[Smaller]:
        return [Smaller(self.models[other].layout, self.solutions[other]) for other in self.parents[at]]

    def needed(self, at: int) -> float:
        """The log-likelihood at which a model would contend with the best so far."""
        model = self.models[at]
        return (charge(self.criterion, model.layout.unpenalised, model.sample) - self.best - CONTENDING) / 2

    def sweep(self, job_for: Callable[[int], Job | None]) -> None:
        """Each model waits for its parents. Those that are ready run together, whatever the executor."""
        waiting = set(range(len(self.models)))
        while ready := sorted(at for at in waiting if waiting.isdisjoint(self.parents[at])):
            jobs = {at: job for at in ready if (job := job_for(at))}
            task = partial(_run_one, list(jobs.values()))
            solutions = run_tasks(task, len(jobs), label="Select", **self.options) if jobs else []
            for at, solution in zip(jobs, solutions, strict=True):
                self.solutions[at] = solution
                self.scores[at] = criterion_value(self.criterion, MixtureFit(self.models[at], solution))
            waiting.difference_update(ready)


def _run_one(jobs: list[Job], at: int) -> Solution:
    return jobs[at]()


def _parents(at: int, layouts: list[Layout]) -> list[int]:
    """The largest models inside one. Of two that are the same, as under df=inf, the first is the parent."""

    def inside(small: int, large: int) -> bool:
        one, other = layouts[small], layouts[large]
        return is_nested(one, other) and (small < large or not is_nested(other, one))

    within = [other for other in range(len(layouts)) if inside(other, at)]
    return [one for one in within if not any(inside(one, other) for other in within[::-1])]
