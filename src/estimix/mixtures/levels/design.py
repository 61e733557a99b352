"""Decides which ``re`` terms of a design are eliminated, and what that asks of its errors and resamples."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from estimix.aliases import Ints
from estimix.design import Design
from estimix.design.smooths.smooth import SmoothRows
from estimix.design.ways import is_nested, read_ways
from estimix.families.base import Family
from estimix.inputs.weights import resampled_clusters
from estimix.mixtures.levels.effects import LevelTerms
from estimix.mixtures.model.layout import MAX_PARAMETERS

MOST_DENSE_LEVELS = 50  # an re() with more is eliminated
# With one factor in location and scale, and m rows a level, log sigma^2 is about SCALE_BIAS / m^2 too high.
SCALE_BIAS, ENOUGH_ROWS = 0.8, 8


def set_levels_apart(design: Design, families: Sequence[Family], k: int, cov: str) -> str:
    """Moves the terms with many levels to ``design.level_terms``, and returns the kind of covariance.

    ``k`` is the most components. Robust errors become those of clusters that hold whole levels.
    """
    terms = {
        part: own
        for part, block in design.blocks.items()
        if part != "random" and (own := tuple(filter(_has_many_levels, block.smooths)))
    }
    _check_determined(design, families[0])
    if not terms:
        return cov
    outer = [] if design.groups is None else [design.groups.codes]
    outer += [] if design.cluster is None else design.ways.codes if design.ways else [design.cluster]
    cluster = None if cov == "hessian" else whole_levels(terms, outer)
    if obstacle := _obstacle(design, terms, k, cov, cluster):
        count = k * sum(term.smooth.size for own in terms.values() for term in own)
        if count >= MAX_PARAMETERS:
            raise ValueError(
                f"re() with {count:,} effects, {MAX_PARAMETERS:,} or more, is not built {obstacle}"
            )
        return cov
    for part in terms:
        block = design.blocks[part]
        block.smooths = tuple(term for term in block.smooths if not _has_many_levels(term))
    design.level_terms = terms
    if cluster is None:
        return cov
    design.cluster, design.ways = cluster, None
    return "cluster"


def _has_many_levels(term: SmoothRows) -> bool:
    return term.smooth.kind == "re" and term.smooth.size > MOST_DENSE_LEVELS


def _check_determined(design: Design, family: Family) -> None:
    """Refuses an ``re`` of the location, of any size, whose variance the rows cannot tell."""
    terms = [term for term in design.blocks["location"].smooths if term.smooth.kind == "re"]
    is_binary = family.has_trials and design.trials is None
    for at, term in enumerate(terms):
        label, codes = term.smooth.label, term.first
        if (is_binary or not family.discrete) and np.bincount(codes, design.freq_weights).max() <= 1:
            raise ValueError(f"{label} has a level for each row, so it cannot be told from the errors.")
        if is_binary and np.ptp(design.y) and is_nested(codes, design.y):
            raise ValueError(f"The response never varies within a level of {label}, so its sd is infinite.")
        for other in terms[:at]:
            if other.smooth.size == term.smooth.size and is_nested(codes, other.first):
                raise ValueError(
                    f"{other.smooth.label} and {label} have the same levels. Remove one of them."
                )


def _obstacle(design: Design, terms: LevelTerms, k: int, cov: str, cluster: Ints | None) -> str:
    """The end of a sentence that says why the terms must stay in theta, or ''."""
    if "random" in design.blocks:
        return "beside random=. For a random intercept, use a second re() in place of random=."
    if design.groups is not None and k > 1:
        for term in (term for own in terms.values() for term in own):
            if not is_nested(design.groups.codes, term.first):
                return f"for a mixture by group= when, as in {term.smooth.label}, a group has several levels."
    if cov == "opg":
        return 'for cov="opg". Use "hessian" or "sandwich".'
    if cov != "hessian" and cluster is None:
        return (
            "for robust errors whose clusters or groups are crossed with its largest factor. Cluster by a "
            'column that holds whole levels, or use cov="hessian".'
        )
    return ""


def biased_scale(terms: LevelTerms, rows: float) -> str:
    """Why the estimates cannot be trusted, if that bias is over half a standard error; or ''."""
    located = {term.smooth.label for term in terms.get("location", ())}
    for smooth in (term.smooth for term in terms.get("scale", ()) if term.smooth.label in located):
        each = rows / smooth.size
        if each < ENOUGH_ROWS and SCALE_BIAS / each**2 > np.sqrt(2 / max(rows - smooth.size, 1)) / 2:
            return (
                f"{smooth.label} is in both the location and the scale, with only {each:.2g} rows a level. "
                "The approximation then overstates the scale and understates its sd. Use gibbs, which is "
                f"exact, or take {smooth.label} out of scale=."
            )
    return ""


def whole_levels(terms: LevelTerms, outer: Sequence[Ints]) -> Ints | None:
    """The coarsest of the ``outer`` codes and of the factors that hold the largest, if it holds the rest."""
    factors = sorted((term for own in terms.values() for term in own), key=lambda term: -term.smooth.size)
    holding = [term.first.astype(np.intp) for term in factors if is_nested(factors[0].first, term.first)]
    for count in len(holding), 1:
        codes, ways = read_ways([*holding[:count], *outer])
        if ways is None:
            return codes
    return None


def resampled_levels(terms: LevelTerms, rows: Ints) -> dict[str, tuple[SmoothRows, ...]]:
    """On these rows, where a level that is taken twice becomes two."""

    def taken(term: SmoothRows) -> SmoothRows:
        codes = resampled_clusters(term.first.astype(np.intp), rows)
        smooth = replace(term.smooth, size=int(codes.max()) + 1, levels=None)
        return SmoothRows(smooth, codes.astype(np.int32), None)

    return {part: tuple(map(taken, own)) for part, own in terms.items()}
