"""Variables that a formula's code makes factors of, as ``k.astype("category")`` does."""

import re
from typing import Any

import numpy as np
import pandas as pd

from estimix.design.encoder import FormulaEncoder
from estimix.design.formula.feature import Feature
from estimix.design.formula.parser import Atom
from estimix.design.table import NamedColumns
from estimix.design.values import Values

_NAME = r"(`[^`]+`|\w+|Q\([^()]*\))"
_CAST = re.compile(
    rf"""((C|factor)\(\s*)?(
        {_NAME}\.astype\(\s*(['"](category|str|string|object)['"]|str|object|(\w+\.)?CategoricalDtype\(.*\))\s*\)
        | (\w+\.)?Categorical\(\s*{_NAME}\s*(,.*)?\)
    )\s*([,)].*)?""",
    re.VERBOSE,
)


def cast_levels(feature: Feature) -> list[Any] | None:
    """The variable's value at each level, if the feature only changes its type."""
    if feature.coding is None or len(feature.variables) > 1 or not _CAST.fullmatch(feature.name):
        return None
    levels, kind = feature.coding.levels, feature.kinds[feature.variables[0]]
    if not any(isinstance(level, str) for level in levels):
        return levels
    return pd.to_numeric(pd.Series(levels)).tolist() if kind == "numbers" else None


def matched_levels(feature: Feature, values: Values) -> list[Any] | None:
    """The variable's value at each level, if these rows have one value for each, as under a ``map``."""
    if feature.coding is None or len(feature.variables) > 1:
        return None
    distinct = pd.unique(values[~pd.isna(values)])
    if len(distinct) != len(feature.coding.levels):
        return None
    atom, rows = Atom(feature.name, True), NamedColumns({feature.variables[0]: distinct}, "at")
    codes = FormulaEncoder((), (), {atom: feature}).evaluate([atom], rows)[0][atom]
    is_matched = len(np.unique(codes)) == len(distinct)
    return pd.Index(distinct)[np.argsort(codes)].tolist() if is_matched else None
