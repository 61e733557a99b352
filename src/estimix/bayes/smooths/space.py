"""The sampler's coordinates for a model with smooths. A state is a point, and then the logs of the sds."""

from dataclasses import replace
from threading import Event
from typing import NamedTuple

import numpy as np

from estimix._core.fit.objective import Objective
from estimix._core.fit.penalty import Term
from estimix._core.mcmc.smooth_prior import CurvePrior, SmoothPosterior
from estimix.aliases import Floats, Ints
from estimix.bayes.mixture.coordinates import Space
from estimix.bayes.mixture.drawn import Smoothed, drawn_of
from estimix.bayes.mixture.prior import MixturePrior
from estimix.bayes.smooths.levels import LevelBasis, level_likelihood
from estimix.bayes.smooths.prior import SdPrior
from estimix.mixtures.inference.relabel import order_by_membership
from estimix.mixtures.levels.design import MOST_DENSE_LEVELS
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parameters import user_table
from estimix.mixtures.model.rows import Sample

SMALLEST_FIRST_SD, UNFITTED_SD = 0.01, 0.3  # of the prior's scale; the second is for levels that no fit gave


class Penalised(NamedTuple):
    """A curve's coefficients in a point. The first six fields are the arguments of `CurvePrior`."""

    at: Ints
    roughness: Floats
    copies: int
    share: float
    scale: float
    df: float
    is_diagonal: bool
    smoothed: Smoothed


class SmoothSpace(Space):
    """``density`` lacks the curves' priors, and `joint` adds them.

    Attributes
    ----------
    curves : list of Penalised
        The dense ones come first, and the sds of a state follow them.
    order : integers
        The entries of a point: those that are unpenalised, and then the curves'.
    n_plain, n_dense : int
        How many are unpenalised, and how many are not the levels of a large random effect.
    """

    def __init__(
        self, sample: Sample, layout: Layout, prior: MixturePrior, stop: Event | None = None
    ) -> None:
        super().__init__(sample, layout, prior, stop)
        self.drawn = drawn_of(layout)
        curves = map(self._penalised, self.drawn.curves, prior.smooths)
        self.curves = sorted(curves, key=lambda curve: curve.is_diagonal)
        penalised = np.concatenate([curve.at for curve in self.curves])
        self.order = np.append(np.delete(np.arange(self.size), penalised), penalised)
        self.n_plain = self.size - len(penalised)
        self.n_dense = self.size - sum(len(curve.at) for curve in self.curves if curve.is_diagonal)
        self.sd_rows = np.concatenate(
            [np.arange(self.drawn.size)[self.drawn.sds][c.smoothed.sds] for c in self.curves]
        )

    def objective(self, terms: list[Term]) -> Objective:
        if not self.layout.structure.levels:
            return super().objective(terms)
        return Objective(
            level_likelihood(self.sample, self.layout, self.stop), terms, self.layout.slots.ravel()
        )

    def _penalised(self, smoothed: Smoothed, prior: SdPrior) -> Penalised:
        layout, coordinates, part, span = self.layout, self.sample.coordinates, smoothed.part, smoothed.span
        own = part.within(span)
        basis = coordinates.bases[part.name]
        if isinstance(basis, LevelBasis) and own.start >= len(basis.shift):
            roughness = prior.roughness * basis.unit**2
        else:
            roughness = prior.roughness @ basis.matrix[own, own] ** 2
        slots, share = layout.slots[smoothed.component or 0, span][None], 0.0
        if part.name == "gate":
            # The sd is that of the log odds between any two components, as the gate's other priors are.
            slots = layout.slots[1:, span]
            if layout.k > 2:
                roughness, share = np.tile(2 * roughness, len(slots)), 1 / layout.k
        is_diagonal = smoothed.curve.kind == "re" and slots.size > MOST_DENSE_LEVELS and not share
        return Penalised(
            slots.ravel(), roughness, len(slots), share, prior.scale, prior.df, is_diagonal, smoothed
        )

    def absorbers(self, curve: Penalised) -> tuple[Ints, Floats]:
        """The entries that add 1 to the curve's part, if its levels vie with another factor's. Else none.

        The chart lacks the products of two factors, so it cannot see that only their sum is well known.
        """
        part, j = curve.smoothed.part, curve.smoothed.component
        factors = {
            each.smoothed.at for each in self.curves if each.is_diagonal and each.smoothed.part is part
        }
        if not curve.is_diagonal or len(factors) < 2 or part.name == "gate":
            return np.empty(0, np.intp), np.empty(0)
        slots = self.layout.slots[slice(None) if j is None else [j], part.span][:, : part.n_dense]
        slots, first = np.unique(slots, return_index=True)
        return slots, self.sample.means[part.name][first % part.n_dense]

    def joint(self, logs: Floats) -> SmoothPosterior:
        """A new one, which shares the buffers of ``density``."""
        density = SmoothPosterior(self.density, [CurvePrior(*curve[:6]) for curve in self.curves])
        density.set_logs(logs)
        return density

    def first_logs(self, point: Floats) -> Floats:
        """Sds that suit the point's curves, of whose coefficients about half are taken to be in use."""
        sds = []
        for each in self.curves:
            own = np.sqrt(2 * each.roughness @ point[each.at] ** 2 / len(each.at))
            least = UNFITTED_SD if each.is_diagonal and not own.any() else SMALLEST_FIRST_SD
            sds.append(np.maximum(own, least * each.scale))
        return np.log(np.concatenate(sds))

    def thetas(self, points: Floats) -> Floats:
        return super().thetas(points[:, : self.size])

    def parameters(self, points: Floats) -> Floats:
        """Every row of the draws, for some states."""
        tables = user_table(self.thetas(points), self.layout, self.sample.coordinates)
        out = np.empty((self.drawn.size, len(points)))
        out[self.drawn.entries] = tables.reshape(len(points), self.layout.slots.size)[
            :, self.drawn.positions
        ].T
        out[self.sd_rows] = np.exp(points[:, self.size :].T)
        return out

    def matched(self, point: Floats, reference: Floats) -> Floats:
        """This takes a state, whose sds go with their components."""
        if self.layout.k == 1:
            return point
        theta, own = self.thetas(point[None])[0], self.drawn.own_sds
        order = order_by_membership(theta, reference, self.layout, self.sample)
        logs = np.empty(len(self.drawn.names))
        logs[self.sd_rows] = point[self.size :]
        logs[own] = logs[own[order]]
        return np.append(self.point(self.layout.tidy(theta[order])), logs[self.sd_rows])


def uncoupled(sample: Sample, layout: Layout) -> Sample:
    """The same rows, with curves that are not made orthogonal to the dense columns.

    The prior of the user's dense coefficients is then one of the dense entries of theta alone.
    """
    bases, expansions = dict(sample.coordinates.bases), dict(sample.coordinates.expansions)
    for name, expansion in expansions.items():
        matrices = [each.copy() for each in (bases[name].matrix, bases[name].inverse, expansion.matrix)]
        for matrix in matrices:
            matrix[: layout.parts[name].n_dense, layout.parts[name].n_dense :] = 0
        bases[name] = replace(bases[name], matrix=matrices[0], inverse=matrices[1])
        expansions[name] = replace(expansion, matrix=matrices[2])
    return replace(sample, coordinates=replace(sample.coordinates, bases=bases, expansions=expansions))
