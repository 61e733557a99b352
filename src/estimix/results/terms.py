"""Lets a restriction name a whole term of a formula, such as ``C(year)``, for all of its coefficients."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from estimix.design import Encoder

_EQUALS_NUMBER = re.compile(r"==?\s*[-+]?[\d.]+([eE][-+]?\d+)?\s*$")
_PART = re.compile(r"\s*(\w+)(\[\d+\])?:")


def with_terms_expanded(restrictions: Any, names: Sequence[str], encoders: Mapping[str, Encoder]) -> Any:
    """The same restrictions, with the names of a term's coefficients in place of the term."""
    if isinstance(restrictions, Mapping):
        return {
            name: value
            for key, value in restrictions.items()
            for name in (isinstance(key, str) and _coefficients(key, names, encoders)) or [key]
        }
    items = [restrictions] if isinstance(restrictions, str) else restrictions
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        return restrictions
    return [each for item in items for each in _expanded(item, names, encoders)]


def _expanded(text: str, names: Sequence[str], encoders: Mapping[str, Encoder]) -> list[str]:
    if text in names:
        return [text]
    expanded, has_term = [], False
    for piece in _split(text, ",;\n"):
        right = match[0] if (match := _EQUALS_NUMBER.search(piece)) else ""
        found = _coefficients(piece.removesuffix(right), names, encoders)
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
