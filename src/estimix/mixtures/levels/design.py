"""Decides which ``re`` terms of a design are eliminated, and what that asks of its errors and resamples."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.design import Design
from estimix.design.smooths.smooth import SmoothRows
from estimix.design.ways import is_nested, read_ways
from estimix.families.base import Family
from estimix.inputs.weights import resampled_clusters
from estimix.mixtures.levels.effects import NORMAL_FAMILIES, LevelTerms
from estimix.mixtures.model.layout import MAX_PARAMETERS

MOST_DENSE_LEVELS = 50  # an re() with more is eliminated
# So is one with FEWEST_LEVELS or more, if a SPARSE_SHARE of them have under ENOUGH_EVENTS. A term in theta is
# taken at its mode, which is then far from its mean.
FEWEST_LEVELS, SPARSE_SHARE, ENOUGH_EVENTS = 10, 0.1, 5
# Modes also bend the residuals' skew and tails, by about sqrt(levels / rows in each) standard errors.
ROWS_FOR_SHAPES = 8  # in a level, for each level


def set_levels_apart(design: Design, families: Sequence[Family], k: int, cov: str) -> str:
    """Moves the terms with many or sparse levels to ``design.level_terms``. Returns the kind of covariance.

    ``k`` is the most components. Robust errors become those of clusters that hold whole levels.
    """
    terms = {
        part: own
        for part, block in design.blocks.items()
        if part != "random"
        and (own := tuple(term for term in block.smooths if _is_eliminated(term, part, design, families, k)))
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
    for part, own in terms.items():
        block = design.blocks[part]
        block.smooths = tuple(term for term in block.smooths if all(term is not each for each in own))
    design.level_terms = terms
    if cluster is None:
        return cov
    design.cluster, design.ways = cluster, None
    return "cluster"


def _is_eliminated(term: SmoothRows, part: str, design: Design, families: Sequence[Family], k: int) -> bool:
    if term.smooth.kind != "re" or term.smooth.size < FEWEST_LEVELS:
        return False
    if term.smooth.size > MOST_DENSE_LEVELS:
        return True
    if k > 1 or part not in ("location", "zero"):
        return False
    if part == "location" and any(family.skewed or family.heavy_tailed for family in families):
        rows = len(design.y) if design.freq_weights is None else design.freq_weights.sum()
        if rows < ROWS_FOR_SHAPES * term.smooth.size**2:
            return True
    return any(
        np.mean(_events(term, part, design, family) < ENOUGH_EVENTS) >= SPARSE_SHARE for family in families
    )


def _events(term: SmoothRows, part: str, design: Design, family: Family) -> Floats:
    """What each level's likelihood rests on: its count, its rarer outcome, or its uncensored rows."""

    def total(values: np.ndarray) -> Floats:
        counts = 1.0 if design.freq_weights is None else design.freq_weights
        return np.bincount(term.first, values * counts, term.smooth.size).astype(float, copy=False)

    y, seen = design.y, design.observation
    if part == "zero":
        return np.minimum(total(y == 0), total(y != 0))
    if family.has_trials:
        return np.minimum(total(y), total((1 if design.trials is None else design.trials) - y))
    if family.discrete:
        return total(y)
    if seen is not None:
        return total(np.isfinite(seen.above - seen.below))
    return total(
        np.full(len(y), np.inf if family.name in NORMAL_FAMILIES else 1)
    )  # a normal's mode is its mean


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
