"""Lets a restriction name a whole term of a formula, such as ``C(year)``, for all of its coefficients."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from estimix.aliases import Floats
from estimix.design import Encoder
from estimix.results.leverage import unit_rows

INDEPENDENT = 1e-8  # relations between columns are known to more digits than this
_EQUALS_NUMBER = re.compile(r"==?\s*[-+]?[\d.]+([eE][-+]?\d+)?\s*$")
_PART = re.compile(r"\s*(\w+)(\[\d+\])?:")


def with_terms_expanded(
    restrictions: Any, names: Sequence[str], encoders: Mapping[str, Encoder]
) -> tuple[Any, set[str]]:
    """The same restrictions, with the names of a term's coefficients for the term; and those names."""
    in_terms: set[str] = set()

    def coefficients(text: str) -> list[str]:
        in_terms.update(found := _coefficients(text, names, encoders))
        return found

    if isinstance(restrictions, Mapping):
        return {
            name: value
            for key, value in restrictions.items()
            for name in (isinstance(key, str) and coefficients(key)) or [key]
        }, in_terms
    items = [restrictions] if isinstance(restrictions, str) else restrictions
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        return restrictions, in_terms
    return [each for item in items for each in _expanded(item, names, coefficients)], in_terms


def stand_ins(tested: set[str], names: Sequence[str], encoders: Mapping[str, Encoder]) -> Floats:
    """A column for each dummy that another term lost: the coefficients that stand in for a unit of its own.

    Without the ``tested`` terms that dummy would return, so a test of them must leave these changes free.
    """
    columns = []
    for part, encoder in encoders.items():
        if part == "instruments" or not (tested and encoder.dropped):
            continue
        lost, shares = _lost_dummies(encoder)
        terms, kept = encoder.before(0).term_columns().values(), set(encoder.names)
        starts = {match[0] for name in tested if (match := _PART.match(name)) and match[1] == part}
        for start in sorted(starts) + [""] * (part == "location"):
            whole = {name for own in terms if any(start + each in tested for each in own) for name in own}
            by_name = pd.DataFrame(shares, [start + name for name in encoder.names])
            is_touched = by_name.loc[[start + name for name in whole & kept]].to_numpy().any(axis=0)
            is_foreign = np.array([name not in whole for name in lost], dtype=bool)
            columns.append(by_name.reindex(names, fill_value=0.0).to_numpy()[:, is_touched & is_foreign])
    return np.hstack([np.empty((len(names), 0)), *columns])


def _lost_dummies(encoder: Encoder) -> tuple[list[str], Floats]:
    """The dropped columns that the kept ones add up to, and a column of shares for each."""
    lost: list[str] = []
    shares = np.zeros((len(encoder.all_names), 0))
    for step in encoder.dropped:
        kept = shares[step.kept]
        if step.relation is not None:
            gone = shares[step.positions]
            passed_on, sizes = kept + step.relation @ gone, np.abs(step.relation) @ np.abs(gone)
            passed_on[np.abs(passed_on) <= INDEPENDENT * sizes] = 0  # the shares cancel, but for rounding
            kept = np.hstack([passed_on, step.relation])
            lost += step.names
        shares = kept
    return lost, shares


def identified_part(matrix: Floats, values: Floats, free: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """The combinations of these restrictions that no change in ``free`` affects."""
    sizes = np.abs(matrix) @ np.where(np.isfinite(errors), errors, 0)  # so that units do not matter
    sizes[sizes == 0] = 1
    moves = matrix @ free / sizes[:, None]
    mixes = linalg.null_space(unit_rows(moves.T), INDEPENDENT).T / sizes
    if not len(mixes):
        raise ValueError("restrictions: the other terms explain that one, so it adds nothing to test.")
    return mixes @ matrix, mixes @ values


def _expanded(text: str, names: Sequence[str], coefficients: Callable[[str], list[str]]) -> list[str]:
    if text in names:
        return [text]
    expanded, has_term = [], False
    for piece in _split(text, ",;\n"):
        right = match[0] if (match := _EQUALS_NUMBER.search(piece)) else ""
        found = coefficients(piece.removesuffix(right))
        expanded += [f"{name} {right}".rstrip() for name in found] or [piece]
        has_term |= bool(found)
    return expanded if has_term else [text]


def _coefficients(text: str, names: Sequence[str], encoders: Mapping[str, Encoder]) -> list[str]:
    """Those of a term, in every component unless one is named. Empty if the text is no term.

    Without a part's name in front, it is looked for in the location, and then in the other parts.
    """
    if text.strip() in names:
        return []
    if not encoders:  # as for average effects, where a factor stands for its contrasts
        return [name for name in names if name.startswith(f"{text.strip()}[T.")]
    places = [(part, "", text) for part in encoders if part != "instruments"]
    if (match := _PART.match(text)) and match[1] in encoders:
        places.append((match[1], match[2] or "", text[match.end() :]))
    for part, component, term in places:
        terms = {_spelling(atoms): own for atoms, own in encoders[part].term_columns().items()}
        if (columns := terms.get(_spelling(_split(term, ":")))) is None:
            continue
        if not columns:
            raise ValueError(
                f"restrictions: every column of {term.strip()!r} was dropped, so it has no test."
            )
        wanted, prefix = set(columns), re.compile(rf"{part}{re.escape(component)}(\[\d+\])?:")
        found = [name for name in names if (start := prefix.match(name)) and name[start.end() :] in wanted]
        if found := found or [
            name for name in names if name in wanted and part == "location" and not component
        ]:
            return found
    return []


def _spelling(atoms: Sequence[str]) -> frozenset[str]:
    """What is left of a term without its order, spaces and kinds of quotes."""
    return frozenset(re.sub(r"[\s`]", "", atom).replace('"', "'").replace("^", "**") for atom in atoms)


def _split(text: str, marks: str) -> list[str]:
    """Cuts at these marks, outside brackets."""
    pieces, depth = [""], 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if character in marks and depth == 0:
            pieces.append("")
        else:
            pieces[-1] += character
    return pieces
