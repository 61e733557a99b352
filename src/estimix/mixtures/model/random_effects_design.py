"""Checks that a model's random effects can be integrated out exactly, and that its groups determine them."""

import re
from typing import Any

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.design import Design
from estimix.design.table import listed
from estimix.families.base import Family
from estimix.mixtures.model.random_effects import factor_places
from estimix.mixtures.model.rows import Sample

MAX_EFFECTS = 10  # as in the kernel
FAMILIES = ("normal", "log-normal")
SCREENED_GROUPS = 64
UNDETERMINED = 1e-12  # of the largest eigenvalue
INEXACT = "Random effects are integrated out exactly, which"


def refuse_bar(random: Any) -> None:
    """nlme's ``~ t | id``."""
    found = isinstance(random, str) and re.fullmatch(
        r"([^|]+)\|+ *([\w.]+)", random.lstrip("~ (").rstrip(") ")
    )
    if found and found[1].count("(") == found[1].count(")"):
        raise ValueError(f"random takes no |. Write random={'~ ' + found[1].strip()!r}, group={found[2]!r}.")


def check_effects(design: Design) -> None:
    if (block := design.blocks.get("random")) is None:
        return
    if design.groups is None:
        raise ValueError("random= gives each group its own effects, so it needs group=, such as group='id'.")
    if design.observation is not None:
        raise ValueError(f"{INEXACT} cannot be done for a censored, truncated or rounded response.")
    if "zero" in design.blocks:
        raise ValueError(f"{INEXACT} cannot be done with zero=.")
    if block.offset is not None or block.smooths:
        raise ValueError("random takes no offset() and no smooth term. Put it in the location's formula.")
    if len(block.names) > MAX_EFFECTS:
        raise ValueError(f"random has {len(block.names):,} columns, past the limit of {MAX_EFFECTS}.")
    if len(design.groups.labels) < 2:
        raise ValueError("random= needs at least two groups, and there is one.")
    for term in design.blocks["location"].smooths:
        is_own = term.smooth.kind == "re" and term.smooth.size == len(design.groups.labels)
        is_own = is_own and not design.groups.first_varying(term.first.astype(np.intp))
        if is_own and any(np.ptp(column) == 0 for column in block.columns):
            raise ValueError(
                f"{term.smooth.label} and random= each give every group an intercept, so their variances "
                "cannot be told apart. Drop the term, or begin random= with '~ 0 +'."
            )


def check_effects_family(family: Family) -> None:
    if family.name not in FAMILIES:
        raise ValueError(
            f"{INEXACT} needs family='normal' or 'log-normal', not {family.name!r}. "
            "For a random intercept in any family, put re(group) in the formula."
        )


def check_determined(sample: Sample, effects: tuple[str, ...]) -> None:
    """Refuses effects if two of their covariances, each with its own sigma, give every group the same one."""
    assert sample.groups is not None
    groups, columns, counts = sample.groups, sample.matrix("random"), sample.within_weights
    rows, codes = groups.members(groups.interleaving.order[-SCREENED_GROUPS:])
    if _flat_direction(columns[:, rows], codes, None if counts is None else counts[rows]) is None:
        return
    if (direction := _flat_direction(columns, groups.codes, counts)) is None:
        return
    if abs(direction[-1]) > 1e-6:
        most = groups.sizes.max()
        sizes = "Every group has one row" if most == 1 else f"No group has more than {most:,} rows"
        raise ValueError(
            f"{sizes}, so the random effects ({listed(effects)}) cannot be told from the errors. "
            "Drop some of them from random=, or check group=."
        )
    raise ValueError(
        f"The data do not determine the covariance of the random effects ({listed(effects)}). A column that "
        "is constant within each group, or has too few values there, belongs in the location's formula alone."
    )


def _flat_direction(columns: Floats, codes: Ints, counts: Floats | None) -> Floats | None:
    """A change to the entries of G, and last to sigma^2, that leaves each Z G Z' + sigma^2 I alone."""
    q, weighted = len(columns), columns if counts is None else columns * counts
    one, other = factor_places(q)
    products = np.empty((q, q, codes.max() + 1))
    for a, b in zip(one, other, strict=True):
        products[a, b] = products[b, a] = np.bincount(codes, weighted[a] * columns[b])
    fourth = (products.reshape(q * q, -1) @ products.reshape(q * q, -1).T).reshape(q, q, q, q)
    a, b = one[:, None], other[:, None]
    gram = np.empty((len(one) + 1,) * 2)  # of the matrices that the parameters multiply
    gram[:-1, :-1] = (fourth[a, one, b, other] + fourth[a, other, b, one]) / 2
    gram[-1, :-1] = gram[:-1, -1] = products[one, other].sum(axis=1)
    gram[-1, -1] = len(codes) if counts is None else counts.sum()
    values, vectors = np.linalg.eigh(gram)
    return vectors[:, 0] if values[0] < UNDETERMINED * values[-1] else None
