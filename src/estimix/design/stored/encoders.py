"""Encoders as a file holds them: everything that makes a block's columns on new rows."""

import math
from collections.abc import Mapping

import numpy as np

from estimix.design.dropped import Dropped
from estimix.design.encoder import INTERCEPT, Encoder, FormulaEncoder, MatrixEncoder
from estimix.design.formula.feature import Feature
from estimix.design.formula.parser import Atom, Term
from estimix.design.formula.terms import Product, owner
from estimix.design.limits import MAX_COLUMNS
from estimix.design.smooths.levels import Grouping
from estimix.design.stored.features import features_record, read_features
from estimix.design.stored.smooths import read_smooth, smooth_record
from estimix.storage.record import Fields, Record

MOST_STEPS = 20  # of dropping columns


def encoders_record(encoders: Mapping[str, Encoder]) -> Fields:
    return {part: encoder_record(encoder) for part, encoder in encoders.items()}


def read_encoders(record: Record, key: str) -> dict[str, Encoder]:
    own = record.record(key)
    return {part: read_encoder(own.record(part)) for part in own}


def encoder_record(encoder: Encoder) -> Fields:
    if encoder is INTERCEPT:
        return {"type": "intercept"}
    fields = {
        "columns": encoder.all_names,
        "dropped": [
            {
                "positions": np.asarray(step.positions),
                "reason": step.reason,
                "relation": step.relation,
                "lengths": step.lengths,
            }
            for step in encoder.dropped
        ],
        "offset": encoder.offset and encoder_record(encoder.offset),
    }
    if isinstance(encoder, MatrixEncoder):
        return {"type": "matrix", **fields, "named": encoder.is_named}
    assert isinstance(encoder, FormulaEncoder)
    places = {atom: at for at, atom in enumerate(encoder.features)}
    return {
        "type": "formula",
        **fields,
        "features": features_record(encoder.features),
        "products": [
            [{"feature": places[atom], "reduced": reduced} for atom, reduced in product]
            for product in encoder.products
        ],
        "terms": [[places[atom] for atom in term] for term in encoder.terms],
        "smooths": [smooth_record(term, places) for term in encoder.smooths],
    }


def read_encoder(record: Record) -> Encoder:
    kind = record.choice("type", ("intercept", "matrix", "formula"))
    if kind == "intercept":
        return INTERCEPT
    names = every = record.names("columns", most=MAX_COLUMNS)
    dropped = []
    for own in record.records("dropped", most=MOST_STEPS):
        dropped.append(step := _read_dropped(own, names))
        names = tuple(names[at] for at in step.kept)
    encoder = (
        MatrixEncoder(names, record.flag("named"))
        if kind == "matrix"
        else _read_formula(record, names, every)
    )
    encoder.dropped = tuple(dropped)
    if record.has("offset"):
        if not isinstance(offset := read_encoder(record.record("offset")), FormulaEncoder):
            record.fail("offset", "a formula")
        encoder.offset = offset
    return encoder


def _read_dropped(record: Record, among: tuple[str, ...]) -> Dropped:
    positions = record.integers("positions", (None,), 0, len(among) - 1)
    record.require((np.diff(positions) > 0).all(), "positions", "in ascending order")
    count = len(positions)
    relation = record.floats("relation", (len(among) - count, count)) if record.has("relation") else None
    lengths = record.floats("lengths", (count,), low=0) if record.has("lengths") else None
    return Dropped(among, positions, record.text("reason"), relation, lengths)


def _read_formula(record: Record, names: tuple[str, ...], every: tuple[str, ...]) -> FormulaEncoder:
    features = read_features(record, "features")
    atoms, listed = list(features), record.items("products", most=MAX_COLUMNS)
    products = tuple(
        tuple(
            (atoms[each.integer("feature", 0, len(atoms) - 1)], each.flag("reduced"))
            for each in listed.records(at, most=100)
        )
        for at in listed
    )
    terms = read_terms(record, "terms", atoms)
    smooths = tuple(
        read_smooth(each, features, len(names)) for each in record.records("smooths", most=MAX_COLUMNS)
    )
    for smooth in (term.smooth for term in smooths):
        lines = {(each.level, each.name) for each in smooth.straight}
        used = {(level, names[at]) for level, curve in enumerate(smooth.curves) for at in curve.columns}
        record.require(used <= lines, "smooths", "of curves whose columns are their own straight lines")
    widths = {}
    for atom, reduced in {each for product in products for each in product}:
        feature = features[atom]
        has_columns = not (reduced and feature.coding and len(feature.coding.levels) < 2)
        record.require(
            has_columns and not isinstance(feature, Grouping), "products", "of numbers and factors"
        )
        widths[atom, reduced] = len(feature.names(reduced))
    width = sum(math.prod(widths[each] for each in product) for product in products)
    width += sum(len(term.smooth.straight) for term in smooths)
    record.require(width == len(every), "columns", "as many as the products make")
    whole = set(map(frozenset, terms))
    record.require(
        not terms
        or all(frozenset(dict(each)) in whole or _has_owner(each, terms, features) for each in products),
        "terms",
        "those that the products come from",
    )
    return FormulaEncoder(names, products, features, None, smooths, terms)


def read_terms(record: Record, key: str, atoms: list[Atom]) -> tuple[Term, ...]:
    listed = record.items(key, most=MAX_COLUMNS)
    terms = [listed.items(at, most=100) for at in listed]
    return tuple(tuple(atoms[own.integer(at, 0, len(atoms) - 1)] for at in own) for own in terms)


def _has_owner(product: Product, terms: tuple[Term, ...], features: dict[Atom, Feature]) -> bool:
    try:
        owner(product, terms, features)
    except StopIteration:
        return False
    return True
