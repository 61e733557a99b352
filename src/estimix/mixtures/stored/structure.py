"""What a mixture is, apart from its estimates: its family, its parts and their formulas."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from estimix.aliases import Floats
from estimix.design import Encoder
from estimix.design.encoder import FormulaEncoder
from estimix.design.stored.encoders import encoder_record, encoders_record, read_encoder, read_encoders
from estimix.families.registry import FAMILIES
from estimix.families.skewtnorm.pointwise import SMALLEST_DF
from estimix.mixtures.model.layout import Layout, Structure
from estimix.mixtures.model.options import MAX_COMPONENTS
from estimix.mixtures.model.parts import PARTS, RECIPROCAL, SHARES, CurveColumns, Part
from estimix.mixtures.model.smooth_columns import curve_columns
from estimix.mixtures.model.source import Source
from estimix.storage.record import Fields, Record
from estimix.storage.saveable import Rowless

MOST_EFFECTS = 44  # their standard deviations and correlations alone then fill the limit on parameters


class LoadedSource(Rowless, Source):
    """It has only the fields that hold no rows."""


def structure_record(layout: Layout, source: Source) -> Fields:
    structure, trials = layout.structure, source.trials_source
    return {
        "family": layout.family.name,
        "k": layout.k,
        "parts": {
            name: {
                "columns": columns if name == "random" else columns[: layout.parts[name].n_dense],
                "varies": name in structure.varying,
                "smooths": list(dict.fromkeys(curve.term for curve in layout.parts[name].curves)),
            }
            for name, columns in structure.columns
        },
        "fixed": dict(structure.held),
        "shared": sorted(structure.shared),
        "formulas": encoders_record(source.encoders),
        "response": source.response,
        "response_formula": source.response_encoder and encoder_record(source.response_encoder),
        "trials": {"column" if isinstance(trials, str) else "number": trials} if source.has_trials else None,
        "group": None if source.groups is None else {"column": source.groups.name},
        "weighted": source.weighted,
    }


def read_structure(record: Record, is_sampled: bool = False) -> tuple[Layout, dict[str, Any]]:
    """The layout, and what is known of the `Source`."""
    encoders = read_encoders(record, "formulas")
    record.require(encoders.keys() <= set(PARTS), "formulas", "those of a mixture's parts")
    layout, groups = _read_layout(record, encoders, is_sampled), None
    trials: str | float | None = None
    if record.has("group"):
        own = record.record("group")
        groups = Rowless(name=own.text("column") if own.has("column") else None)
    record.require(groups is not None or not layout.effects, "group", "given, for random effects")
    if record.has("trials") and (own := record.record("trials")).has("column"):
        trials = own.text("column")
    elif record.has("trials") and own.has("number"):
        trials = own.number("number", 0)
    return layout, {
        "response": record.text("response"),
        "encoders": encoders,
        "response_encoder": read_response_formula(record),
        "weighted": record.flag("weighted"),
        "groups": groups,
        "has_trials": record.has("trials"),
        "trials_source": trials,
        "full_variables": {},
    }


def read_response_formula(record: Record) -> Encoder | None:
    response = read_encoder(record.record("response_formula")) if record.has("response_formula") else None
    is_one_column = isinstance(response, FormulaEncoder) and response.features and len(response.names) == 1
    record.require(response is None or is_one_column, "response_formula", "a formula of one column")
    return response


def _read_layout(record: Record, encoders: Mapping[str, Encoder], is_sampled: bool) -> Layout:
    """A sampler has coefficients for every smooth term, however many its levels."""
    family, k = FAMILIES[record.choice("family", FAMILIES)], record.integer("k", 1, MAX_COMPONENTS)
    parts, fixed = record.record("parts"), record.record("fixed")
    record.require(
        {"location"} <= set(parts) <= encoders.keys(), "parts", "among the formulas, with location"
    )
    record.require(set(fixed) <= {"skew", "df"} - set(parts), "fixed", "of a constant skew or df")
    columns, varying = {}, set()
    curves: dict[str, tuple[CurveColumns, ...]] = {}
    for name in parts:
        own, encoder = parts.record(name), encoders[name]
        dense, labels = own.names("columns"), own.names("smooths")
        own.require(dense and dense == encoder.names, "columns", "those of the part's formula")
        terms = [term for term in encoder.smooths if is_sampled or term.smooth.label in labels]
        own.require(
            tuple(term.smooth.label for term in terms) == labels, "smooths", "those of the part's formula"
        )
        if name == "random":
            own.require(len(dense) <= MOST_EFFECTS and not encoder.smooths, "columns", "few, and plain")
            record.require(family.name in ("normal", "log-normal"), "family", "normal, for random effects")
        elif own.flag("varies"):
            varying.add(name)
        else:
            own.require(
                len(dense) == 1 and not encoder.smooths, "varies", "true, unless the part is constant"
            )
        own_curves = curve_columns(terms)
        columns[name] = (*dense, *(column for curve in own_curves for column in curve.names))
        curves |= {name: own_curves} if own_curves else {}
    held = {"skew": float(fixed.number("skew"))} if "skew" in set(fixed) else {}
    if "df" in set(fixed):
        held["df"] = float(fixed.number("df", SMALLEST_DF, finite=False))
        fixed.require(not math.isnan(held["df"]), "df", "a number")
    for name, has, neutral in ("skew", family.skewed, 0), ("df", family.heavy_tailed, math.inf):
        fixed.require(has or held.get(name) == neutral, name, f"{neutral} in this family")
    record.require(family.scaled or "scale" not in columns, "parts", "without a scale in this family")
    record.require(k > 1 or "gate" not in varying, "k", "at least 2 under a gate")
    shared = frozenset(record.names("shared"))
    levels = sum(each.size for own in curves.values() for each in own if each.kind == "re" and is_sampled)
    try:
        return Layout(
            Structure(
                k,
                family,
                tuple(columns.items()),
                frozenset(varying),
                tuple(held.items()),
                shared,
                tuple(curves.items()),
                levels,
            )
        )
    except ValueError:
        record.fail("parts", "within the limit on parameters")


def check_values(record: Record, key: str, values: Floats, part: Part) -> None:
    """Refuses what no fit gives. The part's entries lie along the last axis.

    NaN passes, as it does through every prediction.
    """
    low, high = np.full(len(part.columns), -np.inf), np.full(len(part.columns), np.inf)
    if part.link is SHARES or part.link is RECIPROCAL:
        low[:], high[:] = (0, 1) if part.link is SHARES else (SMALLEST_DF, np.inf)
    elif count := len(part.effects):
        low[:count], low[count:], high[count:] = 0, -1, 1
        record.require(np.isfinite(values).all(), key, "finite")
    record.require(not ((values < low) | (values > high)).any(), key, "in the parameters' ranges")
