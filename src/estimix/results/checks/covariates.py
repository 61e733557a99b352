"""The covariates along which a model is checked, and the parts that each is already in."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from estimix.aliases import Ints
from estimix.design.encoder import Encoder, FormulaEncoder
from estimix.design.needed import is_factor as marks_factor
from estimix.design.smooths.levels import Grouping
from estimix.design.values import kind_of, settle

_SPANS_LINE = re.compile(r"(poly|bs|ns|cr|cs|scale|center|standardize)\(")


class Covariate(NamedTuple):
    """``codes`` rank its values. ``spelt`` is how a formula names it, or '' if it is a matrix's column."""

    name: str
    codes: Ints
    is_factor: bool
    spelt: str = ""
    parts: frozenset[str] = frozenset()
    smoothed: frozenset[str] = frozenset()
    is_only_in_code: bool = False  # in the location: as in log(x) or x:z, with no term of its own
    is_of_units: bool = True  # false if it varies within a group, so that no gate may have it

    @property
    def can_bend(self) -> bool:
        return not self.is_factor and bool(self.codes.max() > 1)

    def finding(self, aspect: str) -> str:
        return f"the residuals' {aspect} {'differs by' if self.is_factor else 'changes along'} {self.name}"


def read_covariates(
    encoders: Mapping[str, Encoder], variables: Mapping[str, Any], columns: Callable[[], Mapping[str, Any]]
) -> list[Covariate]:
    """The formulas' ``variables``, and the ``columns`` of at least the parts that are matrices."""
    formulas = {part: each for part, each in encoders.items() if isinstance(each, FormulaEncoder)}
    found = {}
    for name in dict.fromkeys(name for encoder in formulas.values() for name in encoder.variables):
        if name in variables and variables[name].ndim == 1:
            with suppress(TypeError):  # values with no order, such as lists
                found[name] = _variable(name, variables[name], formulas)
    if len(formulas) < len(encoders):
        for name, values in columns().items():
            parts = frozenset(part for part, encoder in encoders.items() if name in encoder.names)
            codes = ranks(values)
            if not any(each.spelt and np.array_equal(each.codes, codes) for each in found.values()):
                found.setdefault(name, Covariate(name, codes, False, parts=parts))
    return list(found.values())


def has_intercept(location: Encoder, covariates: Mapping[str, Covariate]) -> bool:
    """Or columns that may add up to one: a factor's, or dummies."""
    if isinstance(location, FormulaEncoder):
        return any(
            all(location.features[atom].spans_intercept for atom, _ in each) for each in location.products
        )
    own = [covariates[name].codes for name in location.names if name in covariates]
    dummies = sum(codes.max() == 1 for codes in own)
    return len(own) < len(location.names) or dummies > 1 or not all(codes.any() for codes in own)


def _variable(name: str, values: Any, formulas: Mapping[str, FormulaEncoder]) -> Covariate:
    values = settle(values)
    codes, is_text = ranks(values), kind_of(values) == "labels"
    is_factor = is_text or any(
        isinstance(feature, Grouping)
        or (feature.coding is not None and len(feature.coding.levels) > codes.max())
        for encoder in formulas.values()
        for feature in encoder.features.values()
        if feature.variables == (name,)
    )
    spelt = name if name.replace(".", "_").isidentifier() else f"`{name}`"
    smoothed = frozenset(
        part
        for part, encoder in formulas.items()
        for term in encoder.smooths
        if any(name in encoder.features[atom].variables for atom in term.spec.atoms)
    )
    parts = frozenset(part for part, encoder in formulas.items() if name in encoder.variables)
    spelt = f"C({spelt})" if is_factor and not is_text else spelt
    is_only_in_code = "location" in parts - smoothed and not _has_term(name, formulas["location"])
    return Covariate(name, codes, is_factor, spelt, parts, smoothed, is_only_in_code)


def _has_term(name: str, formula: FormulaEncoder) -> bool:
    """Whether a term of its own, which may be a polynomial or a spline, follows any straight trend."""
    alone = (formula.features[product[0][0]] for product in formula.products if len(product) == 1)
    return any(
        feature.variables == (name,)
        and (feature.expression is None or marks_factor(feature) or _SPANS_LINE.match(feature.name))
        for feature in alone
    )


def ranks(values: Any) -> Ints:
    """From 0. A missing value, which the formula must have filled in, ranks last."""
    return np.asarray(pd.factorize(values, sort=True, use_na_sentinel=False)[0])
