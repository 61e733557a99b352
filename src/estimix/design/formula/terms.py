"""Multiplies features out into the columns of a model matrix."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import formulaic
import numpy as np
import pandas as pd

from estimix._core.linalg.columns import all_finite
from estimix.aliases import Floats
from estimix.design.formula.feature import Evaluated, Feature
from estimix.design.formula.parser import Atom, Term
from estimix.design.limits import MAX_BUILT_VALUES, MAX_COLUMNS, check_expansion

# Atoms to multiply, each with whether it is reduced to contrasts. The empty product is the intercept.
Product = tuple[tuple[Atom, bool], ...]

_ONE = np.ones(1)
_ONE.flags.writeable = False


def ones(n_rows: int) -> Floats:
    """A column of ones that takes no memory."""
    return np.ndarray(n_rows, np.float64, _ONE, 0, (0,))


def plan(terms: tuple[Term, ...], features: Mapping[Atom, Feature]) -> tuple[Product, ...]:
    """The products that span these terms with no redundant column."""
    spanning = frozenset(atom for term in terms for atom in term if features[atom].spans_intercept)
    for term in terms if spanning else ():
        # formulaic looks at every subset of a term's categorical factors.
        if 2 ** len(spanning.intersection(term)) > MAX_COLUMNS:
            raise ValueError(f"The term {':'.join(atom.text for atom in term)} crosses too many factors.")
    return _plan(terms, spanning)


@lru_cache(maxsize=512)
def _plan(terms: tuple[Term, ...], spanning: frozenset[Atom]) -> tuple[Product, ...]:
    """Ask formulaic which factors to reduce. That depends on their kinds alone, so stand-ins will do."""
    if not spanning:
        return tuple(tuple((atom, False) for atom in term) for term in terms)
    atoms = {f"v{at}": atom for at, atom in enumerate(dict.fromkeys(itertools.chain(*terms)))}
    alias = {atom: name for name, atom in atoms.items()}
    stand_ins = {
        name: pd.Categorical([0, 1]) if atom in spanning else [0.0, 1.0] for name, atom in atoms.items()
    }
    spelt = [":".join(alias[atom] for atom in term) or "1" for term in terms]
    matrix = formulaic.Formula(spelt, _ordering="none").get_model_matrix(
        pd.DataFrame(stand_ins), output="numpy"
    )
    return tuple(
        tuple((atoms[part.factor.expr], part.reduced) for part in product.factors)
        for term in matrix.model_spec.structure
        for product in term.scoped_terms
    )


def owner(product: Product, terms: Sequence[Term], features: Mapping[Atom, Feature]) -> Term:
    """The term that a product is part of. An interaction brings in any of its margins that are missing."""
    atoms = {atom for atom, _ in product}
    return next(
        term
        for term in terms
        if atoms.issubset(term) and all(features[atom].spans_intercept for atom in set(term) - atoms)
    )


def column_names(products: Sequence[Product], features: Mapping[Atom, Feature], n_rows: int) -> list[str]:
    """The names of the columns, once their number is known to be within the limits."""
    names: list[str] = []
    built = 0
    for product in products:
        parts = [features[atom].names(reduced) for atom, reduced in product]
        width = math.prod(map(len, parts))
        if len(parts) > 1 or any(features[atom].coding for atom, _ in product):
            built += width
        if len(names) + width > MAX_COLUMNS or built * n_rows > MAX_BUILT_VALUES:
            raise ValueError(
                f"The term {':'.join(atom.text for atom, _ in product)} brings the model to "
                f"{len(names) + width:,} columns of {n_rows:,} rows. The limits are {MAX_COLUMNS:,} columns, "
                f"and {MAX_BUILT_VALUES:,} values in those made from factors and interactions."
            )
        names += [":".join(reversed(combination)) or "Intercept" for combination in _crossed(parts)]
    if built:
        check_expansion("The expansion of the factors and interactions", n_rows, built)
    return names


class Origin(NamedTuple):
    """What a column is made of: the variables of its factors, and its numeric atoms.

    ``is_baseline`` if it stands for a level that the formula names as the baseline.
    """

    product: Product
    factors: frozenset[tuple[str, ...]] = frozenset()
    numbers: frozenset[Atom] = frozenset()
    is_baseline: bool = False

    @classmethod
    def of_variable(cls, name: str) -> "Origin":
        atom = Atom(name, False)
        return cls(((atom, False),), numbers=frozenset([atom]))


def column_origins(products: Sequence[Product], features: Mapping[Atom, Feature]) -> list[Origin]:
    origins = []
    for product in products:
        factors = frozenset(features[atom].variables for atom, _ in product if features[atom].coding)
        numbers = frozenset(atom for atom, _ in product if not features[atom].coding)
        marks = []
        for atom, reduced in product:
            coding = features[atom].coding
            baseline = coding.named_baseline() if coding and not reduced else None
            marks.append([at == baseline for at in range(len(features[atom].names(reduced)))])
        origins += [Origin(product, factors, numbers, any(each)) for each in _crossed(marks)]
    return origins


def build_columns(
    products: Sequence[Product],
    features: Mapping[Atom, Feature],
    values: Mapping[Atom, Evaluated],
    n_rows: int,
) -> list[Floats]:
    columns: list[Floats] = []
    for product in products:
        parts = [features[atom].columns(values[atom], reduced) for atom, reduced in product]
        if len(parts) < 2:
            columns += parts[0] if parts else [ones(n_rows)]
            continue
        with np.errstate(all="ignore"):
            crossed = [reduce(np.multiply, combination) for combination in _crossed(parts)]
        if not all(map(all_finite, crossed)):
            raise ValueError(f"The term {':'.join(atom.text for atom, _ in product)} overflows. Rescale it.")
        columns += crossed
    return columns


def _crossed(parts: list[list]) -> itertools.product:
    """Every combination, last part first, with the first part varying fastest as in R."""
    return itertools.product(*reversed(parts))
