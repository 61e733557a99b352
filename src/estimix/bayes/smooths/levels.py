"""Random effects with many levels, which join theta without any array of levels by levels.

The model is whitened and fitted with a stand-in of two levels for each. Their own levels then take its place,
at the end of their part, as entries that the kernel reads as they are.
"""

from copy import copy
from dataclasses import dataclass, replace
from threading import Event

import numpy as np
from scipy import sparse

from estimix._core.fit.likelihood import Likelihood
from estimix._core.fit.smooth_likelihood import SmoothLikelihood
from estimix.aliases import Floats
from estimix.bayes.chains import Schedule
from estimix.design import Design
from estimix.design.design import Block
from estimix.design.smooths.smooth import SmoothRows
from estimix.mixtures.estimator import MixtureModel
from estimix.mixtures.levels.design import MOST_DENSE_LEVELS
from estimix.mixtures.model.coordinates import Basis
from estimix.mixtures.model.layout import MAX_PARAMETERS, Layout
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.model.smooth_columns import curve_columns
from estimix.mixtures.model.source import Source

STAND_IN_LEVELS = 2
MAX_STORED_EFFECTS = 250_000_000


@dataclass(frozen=True)
class LevelBasis(Basis):
    """Its matrices are for the first entries. The levels that follow are the user's over ``unit``."""

    unit: float = 1.0

    def to_user(self, whitened: Floats) -> Floats:
        size = len(self.shift)
        return np.concatenate(
            [super().to_user(whitened[..., :size]), whitened[..., size:] * self.unit], axis=-1
        )

    def to_whitened(self, coefficients: Floats) -> Floats:
        first, levels = np.split(coefficients, [len(self.shift)], axis=-1)
        return np.concatenate([super().to_whitened(first), levels / self.unit], axis=-1)


def with_levels_last(design: Design) -> Design:
    """``re`` has no dense columns, so nothing else moves."""

    def reordered(part: str, block: Block) -> Block:
        order = np.argsort([_is_apart(design, part, term) for term in block.smooths], kind="stable")
        block = copy(block)
        block.encoder, block.smooths = copy(block.encoder), tuple(block.smooths[at] for at in order)
        block.encoder.smooths = tuple(block.encoder.smooths[at] for at in order)
        return block

    return _with_blocks(design, {part: reordered(part, design.blocks[part]) for part in _levels(design)})


def with_stand_ins(design: Design) -> Design:
    blocks = {part: copy(design.blocks[part]) for part in _levels(design)}
    for part, block in blocks.items():
        block.smooths = tuple(
            _stand_in(term) if _is_apart(design, part, term) else term for term in block.smooths
        )
    return _with_blocks(design, blocks)


def with_levels(model: MixtureModel, design: Design) -> MixtureModel:
    """From the ``model`` with stand-ins, whose sample is uncoupled."""
    if not (levels := _levels(design)):
        return model
    structure, sample, coordinates = model.layout.structure, model.sample, model.sample.coordinates
    columns, curves, shared = dict(structure.columns), dict(structure.curves), set(structure.shared)
    bases, expansions, means, count = (
        dict(coordinates.bases),
        dict(coordinates.expansions),
        dict(sample.means),
        0,
    )
    for part, terms in levels.items():
        kept, added = slice(-STAND_IN_LEVELS * len(terms)), curve_columns(terms)
        columns[part] = (*columns[part][kept], *(name for curve in added for name in curve.names))
        curves[part] = curve_columns(design.blocks[part].smooths)
        for curve in added:
            if f"{part}:{curve.names[0]}" in shared:
                shared.update(f"{part}:{name}" for name in curve.names)
        basis, size = bases[part], sum(curve.size for curve in added)
        unit = coordinates.unit if part == "location" else 1.0
        bases[part] = LevelBasis(basis.matrix[kept, kept], basis.inverse[kept, kept], basis.shift[kept], unit)
        matrix = sparse.block_diag([expansions[part].matrix[kept, kept], sparse.identity(size)], format="csr")
        expansions[part] = replace(expansions[part], matrix=sparse.csr_array(matrix))
        means[part], count = np.append(means[part][kept], np.zeros(size)), count + size
    layout = Layout(
        structure._replace(
            columns=tuple(columns.items()),
            curves=tuple(curves.items()),
            shared=frozenset(shared),
            levels=count,
        )
    )
    origin = np.zeros(len(means["location"]))
    origin[: layout.parts["location"].n_dense] = coordinates.origin[: layout.parts["location"].n_dense]
    sample = replace(
        sample,
        coordinates=replace(coordinates, bases=bases, origin=origin, expansions=expansions),
        means=means,
        smooths={part: design.blocks[part].smooths for part in sample.smooths},
    )
    return replace(model, sample=sample, layout=layout, source=Source.of(design))


def check_levels(layout: Layout, design: Design, schedule: Schedule) -> None:
    if not layout.structure.levels:
        return
    each = schedule.chains * (schedule.draws + len(schedule.warmup_iterations()))
    if layout.free * each > MAX_STORED_EFFECTS:
        raise ValueError(
            f"{each:,} draws, the warm-up's included, of {layout.free:,} coefficients are past the limit of "
            f"{MAX_STORED_EFFECTS:,} numbers. Lower draws, warmup or chains, or use mle."
        )
    if design.weights is not None and layout.free > MAX_PARAMETERS:
        raise ValueError(
            f"gibbs with weights= is not built for over {MAX_PARAMETERS:,} coefficients, counting the "
            "levels of re(). Use mle."
        )


def level_likelihood(sample: Sample, layout: Layout, stop: Event | None) -> Likelihood:
    """It has no second derivatives."""
    parts, matrices = list(layout.parts.values()), []
    for part in parts:
        expansion = sample.coordinates.expansions.get(part.name)
        matrix = np.eye(len(part.columns)) if expansion is None else expansion.matrix
        if sparse.issparse(matrix):
            count = len(part.columns) - len(sample.coordinates.bases[part.name].shift)
            matrix = matrix[:-count, :-count].toarray()  # type: ignore[attr-defined]
        matrices.append(matrix)
    return SmoothLikelihood(
        Likelihood(sample, layout.family.kernel, layout.k, parts, None, stop, True), matrices
    )


def _levels(design: Design) -> dict[str, list[SmoothRows]]:
    blocks = design.blocks.items()
    found = {
        part: [term for term in block.smooths if _is_apart(design, part, term)] for part, block in blocks
    }
    return {part: terms for part, terms in found.items() if terms}


def _is_apart(design: Design, part: str, term: SmoothRows) -> bool:
    """The kernel writes out the columns of a gate, and all columns under ``random=``."""
    is_large = term.smooth.kind == "re" and term.smooth.size > MOST_DENSE_LEVELS
    return is_large and part != "gate" and "random" not in design.blocks


def _stand_in(term: SmoothRows) -> SmoothRows:
    curves = (term.smooth.curves[0]._replace(free=slice(0, STAND_IN_LEVELS)),)
    smooth = replace(
        term.smooth, size=STAND_IN_LEVELS, penalties=np.ones((1, STAND_IN_LEVELS)), curves=curves
    )
    return SmoothRows(smooth, term.first % STAND_IN_LEVELS, None)


def _with_blocks(design: Design, blocks: dict[str, Block]) -> Design:
    if blocks:
        design = copy(design)
        design.blocks = {**design.blocks, **blocks}
    return design
