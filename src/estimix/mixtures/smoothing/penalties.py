"""Where a model's penalised coefficients sit among its free parameters, and what penalises them."""

from typing import NamedTuple

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parts import CurveColumns, Part
from estimix.mixtures.model.rows import Sample

FIRST_KNEE = 5  # the mode at which it lies; each later one is twice as far along


class PenalisedBlock(NamedTuple):
    """The coefficients that one curve's smoothing parameters govern: one component's, or those of all."""

    part: Part
    curve: CurveColumns
    components: slice
    span: slice  # of a row of theta
    coefficients: slice  # of all the penalised ones
    penalties: slice
    may_hide_detail: bool  # in the other parts, a rough curve is too far off for a quadratic to judge it


def knee_modes(block: PenalisedBlock) -> list[int]:
    if block.curve.kind != "s" or not block.may_hide_detail:
        return []
    return [FIRST_KNEE << at for at in range(((block.curve.size - 1) // FIRST_KNEE).bit_length())]


class Penalties:
    """The prior precisions of the penalised coefficients are ``lambdas @ roughness``.

    A gate's coefficients are contrasts among the components here, so that none of them is the reference.

    Attributes
    ----------
    blocks : list of Block
    slots : integers
        The free parameter behind each penalised coefficient.
    contrasts : matrix or None
        Turns the free parameters into those in which the penalty is diagonal, if they differ.
    """

    def __init__(self, layout: Layout, sample: Sample) -> None:
        self.layout, self.blocks, k = layout, [], layout.k
        self.contrasts: Floats | None = None
        self._bases = sample.coordinates.bases
        slots: list[Ints] = []
        rows: list[Floats] = []
        # Each entry of theta's share of a coefficient's precision.
        self._sources, self._shares = np.zeros((k, layout.width), np.intp), np.zeros((k, layout.width))
        size = count = 0
        well_known = ("location",) if layout.family.discrete else ("location", "scale")
        for name, part in layout.parts.items():
            for at, (curve, span) in enumerate(zip(part.curves, part.curve_spans, strict=True)):
                roughness, is_tied = (
                    sample.coordinates.expansions[name].roughness[at],
                    layout.tied[span.start],
                )
                for own in [slice(k)] if is_tied or name == "gate" else [slice(j, j + 1) for j in range(k)]:
                    free = layout.slots[1:, span] if name == "gate" else layout.slots[own, span][:1]
                    if not free.size:  # the search also fits one component to a gated model's rows
                        continue
                    self._sources[own, span] = size + np.arange(curve.size)
                    self._shares[own, span] = 1 / k if is_tied else 1
                    if name == "gate":
                        self._contrast(free)
                    coefficients = slice(size, size := size + free.size)
                    penalties = slice(count, count := count + len(roughness))
                    may_hide = curve.kind != "re" and name in well_known
                    self.blocks.append(
                        PenalisedBlock(part, curve, own, span, coefficients, penalties, may_hide)
                    )
                    slots.append(free.ravel())
                    rows.append(np.tile(roughness, len(free)))
        self.slots, self.roughness = np.concatenate(slots), np.zeros((count, size))
        for block, roughness in zip(self.blocks, rows, strict=True):
            self.roughness[block.penalties, block.coefficients] = roughness

    def shapes(self, block: PenalisedBlock, at: int) -> list[Floats]:
        """The roughness of penalty ``at``, and then that with each knee.

        A knee adds a penalty on the curve's mean square, so that the prior is level as far as one mode. The
        mean is over the knots and not the rows, or a curve could bulge where there are none.
        """
        shapes, part = [usual := self.roughness[at]], block.part
        if not (knees := knee_modes(block)):
            return shapes
        own = part.within(block.span)
        squares = (self._bases[part.name].matrix[own, own] ** 2).sum(axis=0)
        for knee in knees:
            shapes.append(usual.copy())
            shapes[-1][block.coefficients] += (
                usual[block.coefficients][knee] * squares / squares[: knee + 1].mean()
            )
        return shapes

    def _contrast(self, slots: Ints) -> None:
        """The logits' squared distance from their mean is that of k - 1 contrasts."""
        if self.contrasts is None:
            self.contrasts = np.eye(self.layout.free)
        root = np.linalg.cholesky(np.eye(len(slots)) - 1 / self.layout.k).T
        self.contrasts[slots[:, None], slots[None]] = root[..., None]

    def coefficients(self, theta: Floats) -> Floats:
        free = np.zeros(self.layout.free + 1)
        free[self.layout.slots] = theta
        return free[self.slots] if self.contrasts is None else self.contrasts[self.slots] @ free[:-1]

    def ridge(self, precisions: Floats) -> Floats:
        """The precisions in theta's shape, as the compiled term takes them."""
        return precisions[self._sources] * self._shares

    def by_block(self, values: Floats) -> Floats:
        """Sums of a value for each coefficient."""
        return np.add.reduceat(values, [block.coefficients.start for block in self.blocks])

    def by_entry(self, values: Floats) -> Floats:
        """A value for each coefficient, in theta's shape. A gate's contrasts are averaged. Others get 1."""
        out = np.ones((self.layout.k, self.layout.width))
        for block in self.blocks:
            out[block.components, block.span] = (
                values[block.coefficients].reshape(-1, block.curve.size).mean(0)
            )
        return out
