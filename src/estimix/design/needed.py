"""Which of the data's variables a fit must keep, so that its columns can be rebuilt at other values."""

import re
from collections.abc import Iterable

from estimix.design.encoder import Encoder, FormulaEncoder
from estimix.design.formula.feature import Feature
from estimix.design.smooths.levels import Grouping

_MARKED = re.compile(r"(C|factor)\(\s*(`[^`]+`|[\w.]+|Q\([^()]*\))\s*[,)]")


def is_factor(feature: Feature) -> bool:
    """Whether the feature's levels are the values of its one variable."""
    is_plain = feature.expression is None or (len(feature.variables) == 1 and _MARKED.match(feature.name))
    return feature.coding is not None and bool(is_plain)


def is_plain_number(feature: Feature) -> bool:
    is_number = feature.coding is None and not isinstance(feature, Grouping)
    return is_number and feature.expression is None and feature.labels == [feature.name]


def formulas_of(encoders: Iterable[Encoder]) -> list[FormulaEncoder]:
    """With those of their offsets."""
    formulas = [each for each in encoders if isinstance(each, FormulaEncoder)]
    return formulas + [each.offset for each in formulas if each.offset is not None]


def needed_variables(encoders: Iterable[Encoder]) -> set[str]:
    """A term that is just one variable needs none. Nor does a number that can be read from its own column.

    Whitening rounds that column, which code such as ``x > 0`` would notice.
    """
    in_code: set[str] = set()
    in_products: set[str] = set()
    columns: set[str] = set()
    for encoder in encoders:
        if not isinstance(encoder, FormulaEncoder):
            continue
        features = encoder.features
        in_code.update(() if encoder.offset is None else encoder.offset.variables)
        in_code.update(encoder.variables if encoder.smooths else ())
        for feature in features.values():
            if feature.expression is not None and not is_factor(feature):
                in_code.update(feature.variables)
            elif is_plain_number(feature) and feature.name in encoder.names:
                columns.add(feature.name)
        for product in encoder.products:
            for atom, _ in product if len(product) > 1 else ():
                (in_code if features[atom].coding else in_products).update(features[atom].variables)
    return in_code | (in_products - columns)
