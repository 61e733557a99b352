"""The coordinates that the sampler moves in. ``_core.mcmc.log_posterior`` defines them."""

import math
from copy import copy
from itertools import permutations
from threading import Event

import numpy as np

from estimix._core.mcmc.log_posterior import Target
from estimix.aliases import Floats, Ints
from estimix.bayes.mixture.prior import CorePrior
from estimix.bayes.mixture.tables import SKEW, TAIL
from estimix.caching import cached_property
from estimix.mixtures.inference.relabel import order_by_membership
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parameters import user_table
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.search.objective import Surface

MOST_LABELLED_WORK = 10_000  # k! times size^2: past this, summing over labellings costs more than it gains
LARGEST_START_DF = 100
DIFFERENCE = 1e-5


class Space:
    """One posterior, for one thread at a time. Setting ``stop`` ends a long evaluation."""

    def __init__(self, sample: Sample, layout: Layout, prior: CorePrior, stop: Event | None = None) -> None:
        self.sample, self.layout, self.prior, self.stop = sample, layout, prior, stop
        self.size = layout.free
        slots = layout.slots.ravel()
        self._entries = np.flatnonzero(slots >= 0)[np.unique(slots[slots >= 0], return_index=True)[1]]
        self._shears = self._shear_directions()
        self.target = self._new_target()

    def for_thread(self) -> "Space":
        other = copy(self)
        other.target = self._new_target()
        return other

    def _new_target(self) -> Target:
        layout, sample = self.layout, self.sample
        likelihood = Surface(sample, layout, False, stop=self.stop).likelihood
        held = layout.blank().ravel()
        return Target(likelihood, layout.slots.ravel(), held, sample.means["scale"], self._shears, self.prior)

    def _shear_directions(self) -> list[Floats]:
        """A shear follows the likelihood's ridge, so it fades where the prior outweighs the data."""
        layout, rows = self.layout, self.sample.total / self.layout.k
        directions = []
        for part, all_move in [
            ("location", False),
            ("scale", layout.tied[SKEW]),
            ("scale", layout.tied[TAIL]),
        ]:
            span = layout.span[part]
            direction = self.sample.means[part] * (all_move | ~layout.tied[span])
            precision = np.sum((self.prior.root[span, span] @ direction) ** 2)
            if part == "scale":
                precision = 2 * (precision + self.prior.level_shape)
            directions.append(direction * rows / (rows + precision))
        return directions

    def thetas(self, points: Floats) -> Floats:
        flat = self.target.thetas(np.ascontiguousarray(points))
        return flat.reshape(len(points), self.layout.k, self.layout.width)

    def parameters(self, points: Floats) -> Floats:
        """The reported parameters, as parameters x points."""
        tables = user_table(self.thetas(points), self.layout, self.sample.coordinates)
        return tables.reshape(len(points), self.layout.slots.size)[:, self.layout.positions].T

    def point(self, theta: Floats) -> Floats:
        """The inverse of ``thetas``. Scale is sheared by the shape, and location by both: two corrections."""
        point = wanted = self._unsheared(theta)
        for _ in range(2):
            point = point + (wanted - self._unsheared(self.thetas(point[None])[0]))
        return point

    def _unsheared(self, theta: Floats) -> Floats:
        table = theta.copy()
        table[:, SKEW] = np.arcsinh(theta[:, SKEW])
        table[:, TAIL] = -np.log(np.where(theta[:, TAIL] > 0, theta[:, TAIL], 1 / LARGEST_START_DF))
        return table.ravel()[self._entries]

    def matched(self, point: Floats, reference: Floats) -> Floats:
        """The same model, with its components numbered as in the theta ``reference``."""
        if self.layout.k == 1:
            return point
        theta = self.thetas(point[None])[0]
        order = order_by_membership(theta, reference, self.layout, self.sample)
        return self.point(self.layout.tidy(theta[order]))

    def derivatives(self, point: Floats) -> tuple[Floats, Floats]:
        """The gradient and minus the Hessian. Only the parts that need no data are found by differences."""
        size, steps = self.size, DIFFERENCE * np.eye(self.size)
        points = point + np.concatenate([steps, -steps, np.zeros((1, size))])
        thetas = self.target.thetas(points)
        _, slopes, curvature = self.target.likelihood.evaluate(thetas[-1], 2)
        gradients = self.target.gradients(points, slopes)
        jacobian, rest = ((each[:size] - each[size:-1]) / (2 * DIFFERENCE) for each in (thetas, gradients))
        return gradients[-1], -(jacobian @ curvature @ jacobian.T + (rest + rest.T) / 2)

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
