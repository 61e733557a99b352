"""The coordinates that the sampler moves in. ``_core.mcmc.log_posterior`` defines them."""

import math
from collections.abc import Callable
from copy import copy
from itertools import permutations
from threading import Event
from typing import Self

import numpy as np

from estimix._core.fit.climb import Climber
from estimix._core.fit.objective import Objective
from estimix._core.fit.penalty import Radial, Term
from estimix._core.fit.prior_terms import SoftplusJacobian
from estimix._core.mcmc.log_posterior import LogPosterior, Warp
from estimix.aliases import Floats, Ints
from estimix.bayes.mixture.prior import MixturePrior
from estimix.bayes.mixture.random_effects_prior import ratio_jacobians, to_ratios, with_positive_diagonal
from estimix.caching import cached_property
from estimix.mixtures.inference.relabel import order_by_membership
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parameters import user_table
from estimix.mixtures.model.penalties import repeats
from estimix.mixtures.model.random_effects import diagonal_places
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.search.objective import likelihood_of

MOST_LABELLED_WORK = 10_000  # k! times size^2: past this, summing over labellings costs more than it gains
SMALLEST_START = 0.01  # what stands for a bounded entry of zero, such as 1 / df
# The likelihood is nearly normal in 1 / df, and the prior in its log. The prior has its way below a few of
# the likelihood's standard errors: this many, over the root of the number of rows.
TAIL_KNEE = 2.5
DIFFERENCE = 1e-5


def objective_of(sample: Sample, layout: Layout, terms: list[Term], stop: Event | None) -> Objective:
    likelihood = likelihood_of(sample, layout, list(layout.parts.values()), None, stop)
    return Objective(likelihood, terms, layout.slots.ravel())


def climber_of(sample: Sample, objective: Objective) -> Climber:
    """Priors keep an empty component and a large skew finite, so only a vanishing scale stops it."""
    return Climber(objective, fewest_rows=0, smallest_scale=smallest_scale(sample), largest_skew=math.inf)


def smallest_scale(sample: Sample) -> float:
    """One below this is lost in the response's rounding error."""
    return 0.0 if sample.family.discrete else max(100 * sample.coordinates.resolution, 1e-13)


class Space:
    """One posterior, for one thread at a time. Setting ``stop`` ends a long evaluation."""

    def __init__(
        self, sample: Sample, layout: Layout, prior: MixturePrior, stop: Event | None = None
    ) -> None:
        self.sample, self.layout, self.prior, self.stop = sample, layout, prior, stop
        self.size = layout.free
        slots = layout.slots.ravel()
        self._entries = np.flatnonzero(slots >= 0)[np.unique(slots[slots >= 0], return_index=True)[1]]
        self._warps = np.where(layout.bounded, Warp.EXP, Warp.PLAIN).astype(np.intp)
        self._warps[layout.span["random"]] = Warp.SINH
        self._warps[layout.span["random"].start + diagonal_places(len(layout.effects))] = Warp.EXP
        if layout.slanted:
            self._warps[layout.span["skew"]][: layout.parts["skew"].n_dense] = Warp.SINH
        if layout.estimates_df and not layout.parts["df"].varies:
            self._warps[layout.span["df"]] = Warp.SOFTPLUS
        self._knee = TAIL_KNEE / math.sqrt(sample.total * repeats(layout, "df") / layout.k)
        self._shears = self._shear_directions()
        self.density = self._new_density()

    def for_thread(self) -> Self:
        other = copy(self)
        other.density = self._new_density()
        return other

    def objective(self, terms: list[Term]) -> Objective:
        return objective_of(self.sample, self.layout, terms, self.stop)

    def _new_density(self) -> LogPosterior:
        layout, means, df = self.layout, self.sample.means, self.layout.parts["df"]
        # The Jacobian of sinh is the root of 1 + skew^2. The priors' terms hold those of the logs.
        jacobians: list[Term] = [
            Radial(slice(at, at + 1), -0.5 / (layout.k if layout.tied[at] else 1), np.zeros(1), 1, 1)
            for at in np.flatnonzero(self._warps[: layout.span["random"].start] == Warp.SINH).tolist()
        ]
        jacobians += ratio_jacobians(layout)
        if Warp.SOFTPLUS in self._warps:
            jacobians.append(SoftplusJacobian(df.span, 1 / repeats(layout, "df"), np.ones(1), self._knee))
        none, is_sheared = np.zeros(0), layout.family.scaled and not layout.family.scale_vanishes
        levels = [
            means["scale"],
            means["skew"] if is_sheared and layout.slanted else none,
            (df.exponent or 1) * means["df"] if is_sheared and df.free else none,
        ]
        objective = self.objective([*self.prior.terms(), *jacobians])
        return LogPosterior(objective, layout.blank().ravel(), self._warps, self._knee, levels, self._shears)

    def _shear_directions(self) -> list[Floats]:
        """A shear follows the likelihood's ridge, so it fades where the prior outweighs the data.

        Its factor is rows / (rows + the prior's precision, in rows). A row gives log sigma^2 half of one.
        """
        layout, rows = self.layout, self.sample.total / self.layout.k
        directions = []
        for part, all_move, row_information in [
            ("location", False, 1),
            ("scale", repeats(layout, "skew") > 1, 0.5),
            ("scale", repeats(layout, "df") > 1, 0.5),
        ]:
            direction = self.sample.means[part] * (all_move | ~layout.tied[layout.span[part]])
            precision = self.prior.precision(part, direction) / row_information
            directions.append(direction * rows / (rows + precision))
        return directions

    def thetas(self, points: Floats) -> Floats:
        flat = self.density.thetas(np.ascontiguousarray(points))
        return flat.reshape(len(points), self.layout.k, self.layout.width)

    def parameters(self, points: Floats) -> Floats:
        """The reported parameters, as parameters x points."""
        tables = user_table(self.thetas(points), self.layout, self.sample.coordinates)
        return tables.reshape(len(points), self.layout.slots.size)[:, self.layout.positions].T

    def point(self, theta: Floats) -> Floats:
        """The inverse of ``thetas``. Scale is sheared by the shape, and location by both: two corrections."""
        point = wanted = self._unsheared(with_positive_diagonal(theta, self.layout))
        for _ in range(2):
            point = point + (wanted - self._unsheared(self.thetas(point[None])[0]))
        return point

    def _unsheared(self, theta: Floats) -> Floats:
        table = theta.copy()
        table[self.layout.bounded & (theta <= 0)] = SMALLEST_START
        if self.layout.effects:
            table[:, self.layout.span["random"]] = to_ratios(table[:, self.layout.span["random"]])
        inverses: dict[Warp, Callable[[Floats], Floats]] = {
            Warp.SINH: np.arcsinh,
            Warp.EXP: np.log,
            Warp.SOFTPLUS: lambda tail: tail / self._knee + np.log(-np.expm1(-tail / self._knee)),
        }
        for warp, inverse in inverses.items():
            table[:, self._warps == warp] = inverse(table[:, self._warps == warp])
        return table.ravel()[self._entries]

    def matched(self, point: Floats, reference: Floats) -> Floats:
        """The same model, with its components numbered as in the theta ``reference``."""
        if self.layout.k == 1:
            return point
        theta = self.thetas(point[None])[0]
        order = order_by_membership(theta, reference, self.layout, self.sample)
        return self.point(self.layout.tidy(theta[order]))

    def information(self, point: Floats) -> Floats:
        """Minus the Hessian at a mode, from that in the free entries of theta."""
        in_theta = self.density.objective.derivatives(self.density.thetas(point[None])[0])[2]
        steps = DIFFERENCE * np.eye(self.size)
        ahead, behind = (self.density.thetas(point + each)[:, self._entries] for each in (steps, -steps))
        jacobian = (ahead - behind) / (2 * DIFFERENCE)
        return jacobian @ in_theta @ jacobian.T

    def unlabelled(self, points: Floats) -> Floats:
        """Each coordinate sorted over the components, so that their numbering does not matter."""
        if self.layout.k == 1:
            return points
        slots = self.layout.slots
        tables = np.where(slots >= 0, points[..., slots], 0)
        gate = tables[..., self.layout.span["gate"]]
        gate -= gate.mean(axis=-2, keepdims=True)
        return np.sort(tables[..., (slots >= 0).any(axis=0)], axis=-2).reshape(*points.shape[:-1], -1)

    @cached_property
    def labellings(self) -> tuple[Ints, Ints]:
        """The ``sources`` and ``bases`` of ``hmc_moves.Charts``. The first labelling changes nothing."""
        layout, labels = self.layout, range(self.layout.k)
        affordable = layout.k <= 3 or math.factorial(layout.k) * self.size**2 <= MOST_LABELLED_WORK
        orders = np.array(list(permutations(labels)) if affordable else [labels])
        sources = np.where(layout.slots >= 0, layout.slots, self.size)[orders]
        bases = np.full_like(sources, self.size)
        bases[..., layout.span["gate"]] = sources[:, :1, layout.span["gate"]]
        sources, bases = (
            each.reshape(len(orders), -1).take(self._entries, axis=1) for each in (sources, bases)
        )
        return sources, bases
