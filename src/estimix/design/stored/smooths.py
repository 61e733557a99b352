"""The bases of ``s``, ``te`` and ``re`` as a file holds them."""

import math

import numpy as np

from estimix.design.formula.feature import Feature
from estimix.design.formula.parser import Atom
from estimix.design.limits import MAX_BASIS
from estimix.design.smooths.basis import SmoothTerm, pattern_of
from estimix.design.smooths.levels import Grouping
from estimix.design.smooths.margin import Margin
from estimix.design.smooths.smooth import Curve, Smooth, Straight
from estimix.design.smooths.spec import Spec
from estimix.storage.record import Fields, Record

_CLOSEST_KNOTS = 1e-100


def smooth_record(term: SmoothTerm, places: dict[Atom, int]) -> Fields:
    """``places`` gives each feature's position in its encoder."""
    spec, smooth = term
    fields = {"label": smooth.label, "type": smooth.kind}
    if smooth.kind == "re":
        return fields | {"feature": places[spec.atoms[0]], "is_code": spec.covariates[0].is_code}
    margins = [
        {
            "feature": places[atom],
            "low": margin.low,
            "width": margin.width,
            "knots": margin.breaks,
            "cyclic": margin.is_cyclic,
            "k": margin.k,
            "k_asked": k,
            "distinct": margin.n_distinct,
        }
        for atom, k, margin in zip(spec.covariates, spec.k, smooth.margins, strict=True)
    ]
    return fields | {
        "margins": margins,
        "by": spec.by and places[spec.by],
        "by_unit": smooth.by_unit,
        "transform": smooth.transform,
        "penalties": smooth.penalties,
        "curves": [{"label": curve.label, "columns": curve.columns} for curve in smooth.curves],
        "straight": [
            {"name": name, "level": level, "powers": powers, "centre": centre}
            for name, level, powers, centre in smooth.straight
        ],
    }


def read_smooth(record: Record, features: dict[Atom, Feature], n_columns: int) -> SmoothTerm:
    """``n_columns`` counts the dense columns of its block."""
    label, kind, atoms = record.text("label"), record.choice("type", ("s", "te", "re")), list(features)
    if kind == "re":
        atom = atoms[record.integer("feature", 0, len(atoms) - 1)]
        groups = features[atom]
        if not isinstance(groups, Grouping) or atom != Atom(label, True):
            record.fail("feature", "the term's groups")
        size, spec = len(groups.levels), Spec(label, kind, (Atom(groups.name, record.flag("is_code")),))
        curves, pattern = (Curve(label, slice(0, size), ()),), np.zeros(1, np.int32)
        return SmoothTerm(
            spec, Smooth(label, kind, size, pattern, None, np.ones((1, size)), curves, (), groups.levels)
        )
    own = record.records("margins", 1 if kind == "s" else 2)
    covariates = tuple(atoms[each.integer("feature", 0, len(atoms) - 1)] for each in own)
    record.require(all(_is_one_number(features[atom]) for atom in covariates), "margins", "of numbers")
    margins = tuple(_read_margin(each, atom.text) for each, atom in zip(own, covariates, strict=True))
    by = atoms[record.integer("by", 0, len(atoms) - 1)] if record.has("by") else None
    levels = None if by is None else _by_levels(record, features[by])
    count = 1 if levels is None else len(levels)
    size = count * math.prod(margin.size for margin in margins)
    record.require(size <= MAX_BASIS, "margins", f"a basis of at most {MAX_BASIS:,} functions")
    transform = record.floats("transform", (size, None))
    width, spare = divmod(transform.shape[1], count)
    record.require(0 < width <= size and not spare, "transform", "as wide for each curve")
    penalties = record.floats("penalties", (count * len(margins), count * width), low=0)
    record.require(penalties.any(axis=0).all(), "penalties", "above zero for every coefficient")
    pattern = pattern_of(margins)
    every = tuple(
        Curve(
            each.text("label"), slice(at * width, (at + 1) * width), _wholes(each, "columns", n_columns - 1)
        )
        for at, each in enumerate(record.records("curves", count))
    )
    straight = tuple(
        Straight(
            each.text("name"),
            each.integer("level", 0, count - 1),
            _wholes(each, "powers", 1, len(margins)),
            each.number("centre"),
        )
        for each in record.records("straight", most=4 * count)
    )
    sizes = tuple(each.integer("k_asked", 1, MAX_BASIS) for each in own)
    spec = Spec(label, kind, covariates, by, sizes, tuple(m.width if m.is_cyclic else None for m in margins))
    by_unit = record.positive("by_unit")
    return SmoothTerm(
        spec,
        Smooth(label, kind, size, pattern, transform, penalties, every, margins, levels, by_unit, straight),
    )


def _read_margin(record: Record, name: str) -> Margin:
    knots = record.floats("knots", (None,), low=0)
    is_valid = len(knots) > 1 and (knots[0], knots[-1]) == (0, 1) and np.diff(knots).min() > _CLOSEST_KNOTS
    record.require(is_valid, "knots", "rising from 0 to 1")
    k, distinct = record.integer("k", 1, len(knots) + 2), record.integer("distinct", 1)
    return Margin(
        name, record.number("low"), record.positive("width"), knots, k, distinct, record.flag("cyclic")
    )


def _is_one_number(feature: Feature) -> bool:
    is_numbers = feature.coding is None and not isinstance(feature, Grouping)
    return is_numbers and len(feature.labels) == 1 and not feature.may_be_infinite


def _by_levels(record: Record, feature: Feature) -> tuple | None:
    if feature.coding is not None:
        return tuple(feature.coding.levels)
    record.require(_is_one_number(feature), "by", "a factor or a number")
    return (False, True) if feature.is_boolean else None


def _wholes(record: Record, key: str, high: int, count: int | None = None) -> tuple[int, ...]:
    items = record.items(key, count, most=4)
    return tuple(items.integer(at, 0, high) for at in items)
