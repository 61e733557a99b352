"""Starts a larger mixture from smaller ones that it contains, so that it ends no lower than they do."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from estimix.aliases import Floats, Seed
from estimix.mixtures.estimator import MixtureModel
from estimix.mixtures.inference.relabel import renumbered
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.search.objective import Surface
from estimix.mixtures.search.plan import Plan
from estimix.mixtures.solution import Solution

ROUNDING = 1e-12  # of a log-likelihood, relative to its size plus the number of rows
SAME_OBJECTIVE = 1e-6
MOST_SPLIT = 5  # the largest components; splitting all of fifty would cost more than the search


class Smaller(NamedTuple):
    """A fitted model that another contains."""

    layout: Layout
    solution: Solution


def has_likelihood(solution: Solution) -> bool:
    """False if every start collapsed, for the likelihood there is only as high as rounding lets it go."""
    return solution.starts_reached > 0


def is_nested(small: Layout, large: Layout) -> bool:
    """For two layouts of the same options. A shape that is held contains only that value."""
    one, other = small.family, large.family
    same_kernel = (one.kernel, one.support, one.standardised) == (
        other.kernel,
        other.support,
        other.standardised,
    )

    def is_inside(name: str) -> bool:
        inner, outer = small.parts[name], large.parts[name]
        if inner.free or not outer.free:
            return inner.free == outer.free and inner.held == outer.held
        return not outer.exponent  # a formula for a log reaches zero only at infinity

    return (
        small.k <= large.k
        and (same_kernel or other.limit == one.name)
        and all(map(is_inside, ("scale", "skew", "df")))
    )


def with_layout(model: MixtureModel, layout: Layout) -> MixtureModel:
    """Another model of the same data."""
    return replace(model, sample=replace(model.sample.for_layout(layout), level_effects=None), layout=layout)


def solve_nested(
    model: MixtureModel, smaller: Sequence[Smaller], n_starts: int | None, seed: Seed, plan: Plan
) -> Solution:
    """The search, with starts from the smaller models beside its own."""
    hints = [start for each in smaller if has_likelihood(each.solution) for start in _starts(model, each)]
    return improve(model, model.estimate(n_starts, seed, plan=plan._replace(hints=hints)).solution, smaller)


def improve(model: MixtureModel, own: Solution, smaller: Sequence[Smaller]) -> Solution:
    """The best of ``own`` and of climbs from the smaller models.

    If every climb collapses, or without a penalty ends below a smaller model, the result is that model
    itself, written with this one's parameters. That is no maximum, so it has not converged.
    """
    smaller = [each for each in smaller if has_likelihood(each.solution)]
    if not smaller:
        return own
    best = _climb_from(model, own, smaller)
    if model.sample.level_terms:  # given the effects, a larger model's likelihood need not be higher
        return best
    highest = max(smaller, key=lambda each: each.solution.loglik)
    floor = highest.solution.loglik
    if has_likelihood(best) and (model.penalised or model.layout.is_smooth or best.loglik >= floor):
        return best
    rounding = ROUNDING * (abs(floor) + model.sample.total)
    if not (has_likelihood(best) and best.loglik >= floor - rounding):
        copy = _copy_of(model, highest, best)
        # A gate without an intercept cannot always halve a proportion, and then the models are not nested.
        if not (has_likelihood(best) and best.loglik > copy.loglik):
            best = copy
    if abs(best.loglik - floor) <= rounding:
        best = replace(best, loglik=floor, objective=floor - (best.loglik - best.objective))
    return best


def _climb_from(model: MixtureModel, own: Solution, smaller: Sequence[Smaller]) -> Solution:
    """Only a smaller model that ``own`` does not clearly beat is worth a climb on the whole data."""
    starts = [start for each in smaller if _is_unbeaten(model, own, each) for start in _starts(model, each)]
    if not starts:
        return own
    found = model.estimate(0, given=[own.theta] * has_likelihood(own) + starts).solution
    gain, collapsed = found.objective - own.objective, found.starts_collapsed + own.starts_collapsed
    is_same = abs(gain) < SAME_OBJECTIVE and own.converged >= found.converged
    if not has_likelihood(found) or (has_likelihood(own) and is_same):
        found = own
    return replace(found, n_starts=own.n_starts + len(starts), starts_collapsed=collapsed)


def _is_unbeaten(model: MixtureModel, own: Solution, smaller: Smaller) -> bool:
    if not has_likelihood(own):
        return True
    if own.levels is not None:  # the smaller models have already given it starts
        return False
    if own.abandoned or own.loglik - smaller.solution.loglik > max(own.loglik - own.objective, 0):
        return False
    if smaller.layout.k < model.layout.k:
        return own.loglik < smaller.solution.loglik
    theta = _embedded(smaller, model.layout, model.sample, 0)
    height = Surface(model.sample, model.layout, model.penalised).value(theta)
    return height + model.sample.loglik_offset > own.objective + SAME_OBJECTIVE


def _starts(model: MixtureModel, smaller: Smaller) -> list[Floats]:
    """The smaller model itself, or ways of splitting its components."""
    layout, sample = model.layout, model.sample
    if smaller.layout.k == layout.k:
        return [_embedded(smaller, layout, sample, 0)]
    components = range(min(smaller.layout.k, MOST_SPLIT))
    ways = ["location"] + ["scale"] * (not layout.family.discrete)
    return [_split(smaller, layout, sample, j, way) for j in components for way in ways]


def _embedded(smaller: Smaller, layout: Layout, sample: Sample, split: int) -> Floats:
    """The same distribution as a theta of ``layout``: copies of component ``split`` share its proportion."""
    small, extra = smaller.layout, layout.k - smaller.layout.k
    origins = np.array([*range(small.k), *[split] * extra])
    old, theta, gate = smaller.solution.theta[origins], layout.blank(), layout.span["gate"]
    for name, part in layout.parts.items():
        if part.columns == small.columns[name]:
            theta[:, part.span] = old[:, small.span[name]]
    if small.k > 1:
        theta[origins == split, gate] -= math.log(extra + 1) * sample.means["gate"]
    return layout.tidy(theta)


def _split(smaller: Smaller, layout: Layout, sample: Sample, j: int, way: str) -> Floats:
    """Copies of component j, moved apart in location or in scale. Equal copies would stay equal."""
    theta, copies = _embedded(smaller, layout, sample, j), [j, *range(smaller.layout.k, layout.k)]
    span, means = layout.span, sample.means
    spread = 0.5 * sample.coordinates.spread
    if not layout.family.discrete:
        spread = math.exp(min(sample.log_variances(theta, layout)[j], 200) / 2)
    step = 0.7 * spread if way == "location" else 1.0
    # Without an intercept the means are near zero, and it is the tilt that parts the copies.
    dense = layout.parts[way].n_dense
    direction = means[way] + 0.1 / math.sqrt(dense) * (np.arange(len(means[way])) < dense)
    theta[copies, span[way]] += step * np.outer(np.linspace(-1, 1, len(copies)), direction)
    return layout.tidy(theta)


def _copy_of(model: MixtureModel, smaller: Smaller, failed: Solution) -> Solution:
    layout, sample, small = model.layout, model.sample, smaller.layout
    theta = _embedded(smaller, layout, sample, 0)
    surface = Surface(sample, layout, model.penalised)
    objective = surface.value(theta) + sample.loglik_offset
    copies = layout.k - small.k + 1
    first, *others = smaller.solution.proportions / [copies, *[1] * (small.k - 1)]
    shares = np.array([first, *others, *[first] * (copies - 1)])
    cause = "No start ended above" if has_likelihood(failed) else "Every start collapsed, even from"
    copy = replace(
        failed,
        theta=theta,
        covariance=np.full((theta.size, theta.size), np.nan),
        proportions=shares,
        loglik=surface.likelihood.evaluate(theta.ravel(), 0)[0] + sample.loglik_offset,
        objective=objective,
        history=np.array([objective]),
        em_steps=0,
        converged=False,
        message=(
            f"{cause} the smaller model (k = {small.k}, {small.family.name}), so this is that model again, "
            "and no maximum of its own. The data may not support so many parameters."
        ),
        starts_reached=1,  # the smaller model
        rivals=(),
    )
    return renumbered(copy, np.argsort(-shares, kind="stable"), layout)
