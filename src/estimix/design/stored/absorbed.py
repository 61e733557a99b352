"""Absorbed effects as a file holds them: a row for each level, and nothing for each row of the data."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.design.absorb.absorbed import Absorbed, Counts
from estimix.design.absorb.dummies import Dummies
from estimix.design.absorb.factors import Factor, Factors
from estimix.design.absorb.projection import PROBES, Projection
from estimix.design.encoder import Encoder
from estimix.design.limits import MAX_FACTORS
from estimix.design.smooths.levels import Grouping
from estimix.design.stored.features import features_record, read_features
from estimix.design.values import Mask
from estimix.storage.record import Fields, Record
from estimix.storage.saveable import needs_rows

# The joint errors of several factors take (all levels) x (those outside the largest factor) numbers.
MAX_JOINT_ERRORS = 250_000


class StoredProjection(Projection):
    """What predictions ask of a projection. ``root`` is its `joint_root`, if that was kept."""

    def __init__(self, dummies: Dummies, totals: Floats, free: Floats | None, root: Floats | None) -> None:
        super().__init__(dummies, None, totals)
        self.free, self.root = free, root

    def free_directions(self) -> Floats:
        assert self.free is not None
        return self.free

    def variances(self, codes: Ints, purpose: str) -> Floats:
        variances = 1 / self.totals[codes[0]]
        if len(codes) == 1:
            return variances
        if self.root is None:
            needs_rows(f"{purpose}, with so many levels in several absorbed factors,")
        for column in self.root.T:
            variances += column.take(codes).sum(axis=0) ** 2
        return variances


class StoredAbsorbed(NamedTuple):
    """Stands in for `Absorbed`. A singleton's level has only its fixed effect: the rest would be its row."""

    factors: Factors
    projection: StoredProjection
    counts: Counts
    n_singletons: int
    encoder: Encoder
    effects: Floats
    fixed_effects: Floats
    is_singleton: Mask

    def by_factor(self, _: Floats) -> dict[str, pd.Series]:
        return self.factors.by_factor(self.fixed_effects)

    def require_means(self, codes: Ints, purpose: str) -> None:
        if self.is_singleton.take(codes).any():
            needs_rows(f"{purpose} for a level that had a single row")


def absorbed_record(absorbed: Absorbed | StoredAbsorbed, contrast: Floats) -> Fields:
    """``contrast`` takes a level's effects on the regressors and the response to its fixed effect."""
    factors, projection, counts = absorbed.factors, absorbed.projection, absorbed.counts
    dummies, effects, root = factors.dummies, absorbed.effects, None
    if isinstance(absorbed, StoredAbsorbed):
        is_singleton, root = absorbed.is_singleton, absorbed.projection.root
    else:
        is_singleton = np.bincount(absorbed.codes.ravel(), minlength=dummies.n_levels) == 0
        if 0 < dummies.n_levels * (dummies.n_levels - dummies.spans[0].stop) <= MAX_JOINT_ERRORS:
            root = projection.joint_root()
        effects = np.where(is_singleton[:, None], 0.0, effects)
        effects[is_singleton, -1] = absorbed.effects[is_singleton] @ contrast
    fixed = list(absorbed.by_factor(absorbed.effects @ contrast).values())
    free = None if counts.is_linked(dummies.n_levels, absorbed.n_singletons) else projection.free_directions()
    places = {atom: at for at, atom in enumerate(factors.features)}
    terms = []
    for at, term in enumerate(factors.terms):
        span = dummies.spans[dummies.order.index(at)]
        terms.append(
            {
                "name": term.name,
                "features": [places[atom] for atom in term.atoms],
                "cells": np.array(term.levels.codes) if len(term.atoms) > 1 else None,
                "n_levels": counts.levels[at],
                "fixed_effects": fixed[at].to_numpy(),
                "effects": effects[span],
                "weights": projection.totals[span],
                "singleton": is_singleton[span],
                "free": None if free is None else free[:, span],
                "root": None if root is None else root[span],
            }
        )
    return {
        "features": features_record(factors.features),
        "factors": terms,
        "given_as_vectors": factors.are_vectors,
        "rank": counts.rank,
        "rank_is_exact": counts.is_exact,
        "n_singletons": absorbed.n_singletons,
        "dropped_before": len(absorbed.encoder.dropped),
    }


def read_absorbed(record: Record, location: Encoder) -> StoredAbsorbed:
    features, listed = read_features(record, "features"), record.records("factors", most=MAX_FACTORS)
    record.require(all(isinstance(each, Grouping) for each in features.values()), "features", "groups")
    terms = tuple(_read_factor(each, features) for each in listed)
    record.require(
        0 < len(terms) == len({term.name for term in terms}), "factors", "named, and all different"
    )
    sizes = [len(term.levels) for term in terms]
    dummies = Dummies([np.empty(0, np.intp)] * len(terms), sizes)
    encoder = location.before(record.integer("dropped_before", 0, len(location.dropped)))
    n_singletons = record.integer("n_singletons")
    counts = Counts(
        [each.integer("n_levels") for each in listed],
        record.integer("rank"),
        record.flag("rank_is_exact"),
        [],
    )
    ordered = [(listed[at], sizes[at]) for at in dummies.order]

    def by_level(key: str, *others: int, finite: bool = True) -> Floats:
        return np.concatenate([own.floats(key, (size, *others), finite) for own, size in ordered])

    totals, free, root = by_level("weights"), None, None
    record.require((totals > 0).all(), "factors", "of levels with weights above zero")
    if not counts.is_linked(dummies.n_levels, n_singletons):
        free = np.hstack([own.floats("free", (PROBES, size)) for own, size in ordered])
    if listed[0].has("root"):
        root = by_level("root", dummies.n_levels - dummies.spans[0].stop)
    return StoredAbsorbed(
        Factors(terms, features, dummies, record.flag("given_as_vectors")),
        StoredProjection(dummies, totals, free, root),
        counts,
        n_singletons,
        encoder,
        by_level("effects", len(encoder.names) + 1, finite=False),
        by_level("fixed_effects", finite=False),
        np.concatenate([own.flags("singleton", (size,)) for own, size in ordered]),
    )


def _read_factor(record: Record, features: dict[Any, Any]) -> Factor:
    known, places = list(features), record.items("features", most=MAX_FACTORS)
    atoms = tuple(known[places.integer(at, 0, len(known) - 1)] for at in places)
    record.require(0 < len(atoms) == len(set(atoms)), "features", "at least one, and all different")
    levels = [features[atom].levels.rename(atom.text) for atom in atoms]
    if len(atoms) == 1:
        return Factor(record.text("name"), atoms, levels[0])
    codes = record.integers("cells", (len(atoms), None))
    record.require(
        codes.size and (codes.max(axis=1) < [*map(len, levels)]).all(), "cells", "among the levels"
    )
    cells = pd.MultiIndex(levels, codes, names=[atom.text for atom in atoms], verify_integrity=False)
    record.require(cells.is_unique, "cells", "all different")
    return Factor(record.text("name"), atoms, cells)
