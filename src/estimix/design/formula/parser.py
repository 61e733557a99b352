"""Parses formulas with formulaic, and refuses syntax that it would read otherwise than R does."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any, NamedTuple

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.sanitize_tokens import sanitize_tokens
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import ASTNode, Factor, Token

from estimix.design.limits import MAX_EXPANDED_TERMS

QUOTED = r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_BRACKET_FORM = "'y ~ w + [x ~ z1 + z2]'"
_PLACEHOLDER = "__endogenous__"


class Atom(NamedTuple):
    """One factor of a term: a column's name, or Python code such as ``np.log(x)``."""

    text: str
    is_code: bool


Term = tuple[Atom, ...]  # the intercept is the empty term


@dataclass(frozen=True)
class Formula:
    """A formula cut into the text of its parts. The last two are empty without a bracket."""

    response: Atom | None
    right: str
    endogenous: str = ""
    instruments: str = ""


class RightSide(NamedTuple):
    terms: tuple[Term, ...]
    mentioned: tuple[str, ...]  # every bare name, those that are subtracted included


@lru_cache(maxsize=512)
def split_formula(formula: str) -> Formula:
    """Separate the response, the right side and any ``[endogenous ~ instruments]``."""
    # To Python, ^ is exclusive or, and binds less tightly than +. It has to go before any parsing.
    text = re.sub(rf"({QUOTED})|\^", lambda match: match[1] or "**", formula)
    marks = _top_level_marks(text)
    left = ""
    if marks and marks[0][0] == "~":
        left, text = text[: marks[0][1]], text[marks[0][1] + 1 :]
        marks = _top_level_marks(text)
    response = _response(left) if left.strip() else None
    layout = "".join(mark for mark, _ in marks)
    if not layout:
        return Formula(response, text)
    if layout != "[~]":
        raise ValueError(
            f"Cannot read the formula {formula!r}. Write 'y ~ x1 + x2', or {_BRACKET_FORM} for instruments."
        )
    start, tilde, end = (position for _, position in marks)
    right = f"{text[:start]} {_PLACEHOLDER} {text[end + 1 :]}"
    return Formula(response, right, text[start + 1 : tilde], text[tilde + 1 : end])


def _top_level_marks(text: str) -> list[tuple[str, int]]:
    """Where the ~, [ and ] are that belong to the formula and not to Python code inside it."""
    marks, opened = [], []
    for match in re.finditer(rf"{QUOTED}|[~()\[\]{{}}]", text):
        mark, at = match[0], match.start()
        if mark in "([{":
            is_subscript = at > 0 and re.match(r"[\w)\]]", text[at - 1]) is not None
            opened.append(mark == "[" and not is_subscript)
        if mark in ("~", "[", "]") and all(opened):
            marks.append((mark, at))
        if mark in ")]}" and opened:
            opened.pop()
    return marks


def _response(left: str) -> Atom:
    tokens = _tokens(left)
    if len(tokens) != 1 or tokens[0].kind not in (Token.Kind.NAME, Token.Kind.PYTHON):
        raise ValueError(
            f"The formula must have one response, not {left.strip()!r}. Write I({left.strip()}) for "
            "arithmetic, and put a name that has spaces or signs between backticks."
        )
    return _atom(tokens[0].token, tokens[0].kind is Token.Kind.PYTHON)


def _hide_quoted(text: str) -> str:
    """Spell each `quoted name` as an identifier. formulaic's own aliases fail on keywords such as class."""
    return re.sub(QUOTED, lambda m: f" _x{m[0][1:-1].encode().hex()}x_ " if m[0][0] == "`" else m[0], text)


def _show_quoted(text: str, quote: str = "`") -> str:
    return re.sub(r"\b_x((?:[0-9a-f]{2})*)x_\b", lambda m: quote + bytes.fromhex(m[1]).decode() + quote, text)


def _atom(text: str, is_code: bool) -> Atom:
    return Atom(_show_quoted(text, "`" if is_code else ""), is_code)


def _tokens(text: str) -> list[Token]:
    try:
        return list(sanitize_tokens(tokenize(_hide_quoted(text))))
    except (FormulaicError, SyntaxError) as error:
        raise _unreadable(text, error) from None


def _unreadable(text: str, error: Exception) -> ValueError:
    reason = _show_quoted(getattr(error, "msg", None) or str(error), "").partition("\n")[0].rstrip(".")
    return ValueError(
        f"Cannot read {text.strip()!r} in the formula: {reason}. "
        "A name that has spaces or signs, or is a Python keyword, goes between backticks."
    )


@lru_cache(maxsize=512)
def has_dot(text: str) -> bool:
    """Whether a right side uses ``.`` for all the other columns."""
    return any(token.kind is Token.Kind.OPERATOR and "." in token.token for token in _tokens(text))


@lru_cache(maxsize=512)
def parse_terms(text: str, dot: tuple[str, ...] = ()) -> RightSide:
    """The terms of a right side in R's order: intercept, main effects, then interactions by degree."""
    tokens = _tokens(text)
    _refuse_traps(text, tokens)
    parser = DefaultFormulaParser()
    context = {"__formulaic_variables_available__": dot}
    try:
        tree = parser.get_ast(_hide_quoted(text), context=context)
        if _expansion(tree, len(dot)) > MAX_EXPANDED_TERMS:
            raise ValueError(
                f"The formula {text.strip()!r} expands to more than {MAX_EXPANDED_TERMS:,} terms."
            )
        parsed = parser.get_terms(_hide_quoted(text), context=context).root
    except (FormulaicError, SyntaxError, TypeError, StopIteration) as error:
        raise _unreadable(text, error) from None
    terms = _in_order([_term(term) for term in parsed], tokens)
    names = (_show_quoted(token.token, "") for token in tokens if token.kind is Token.Kind.NAME)
    return RightSide(tuple(terms), tuple(name for name in names if name != _PLACEHOLDER))


def _in_order(terms: list[Term], tokens: list[Token]) -> list[Term]:
    """As in R, terms go by degree, and the factors within one by their first mention."""
    written = [_atom(token.token, token.kind is Token.Kind.PYTHON) for token in tokens]
    rank = {atom: at for at, atom in enumerate(dict.fromkeys(chain(written, *terms)))}
    return [tuple(sorted(term, key=rank.__getitem__)) for term in sorted(terms, key=len)]


def _refuse_traps(text: str, tokens: list[Token]) -> None:
    if not tokens:
        raise ValueError("The formula has nothing after ~. Write '~ 1' for an intercept alone.")
    for token in tokens:
        if token.kind is Token.Kind.OPERATOR and "|" in token.token:
            raise ValueError(
                f"The formula {text.strip()!r} uses |, which has no meaning here. "
                f"Instruments are written {_BRACKET_FORM}, and there are no random effects."
            )
        if token.kind is Token.Kind.OPERATOR and token.token == "in":
            raise ValueError("Write 'a/b' or 'a:b' in place of 'b %in% a'.")
        if token.kind is Token.Kind.PYTHON and re.match(r"offset\(", token.token):
            raise ValueError(
                f"The formula has {_show_quoted(token.token)}, but offsets are not supported. "
                "Subtract it from the response: 'I(y - z) ~ x'."
            )
    for token, following in pairwise(tokens):
        if following.token == "**" and token.kind in (Token.Kind.NAME, Token.Kind.PYTHON):
            name = _show_quoted(token.token)
            raise ValueError(
                f"In a formula, a power of {name} is just {name}. Write I({name}**2) for its square."
            )


def _expansion(tree: Any, dot_size: int) -> float:
    """An upper bound on the terms that formulaic will form, since it forms them before dropping repeats."""
    total, pending = 0.0, [tree]
    while pending:  # a long sum is a deep tree, so sums are not left to recursion
        node = pending.pop()
        if not isinstance(node, ASTNode):
            total += 1
        elif node.operator.symbol in "+-":
            pending.extend(node.args)
        elif node.operator.symbol == ".":
            total += dot_size
        else:
            left, right = (_expansion(side, dot_size) for side in node.args)
            if node.operator.symbol == "**":
                power = str(getattr(node.args[1], "token", ""))
                total += min(left + 1, MAX_EXPANDED_TERMS) ** min(int(power) if power.isdigit() else 1, 20)
            else:
                total += left * right + (0 if node.operator.symbol == ":" else left + right)
    return total


def _term(term: Any) -> Term:
    atoms = []
    for factor in term.factors:
        if factor.eval_method is not Factor.EvalMethod.LITERAL:
            atoms.append(_atom(factor.expr, factor.eval_method is Factor.EvalMethod.PYTHON))
        elif factor.expr != "1":
            raise ValueError(f"The term {_show_quoted(str(term))} has a number in it. Write it as I(2*x).")
    return tuple(atoms)


def instrumental_terms(
    right: tuple[Term, ...], endogenous: tuple[Term, ...], instruments: tuple[Term, ...]
) -> tuple[tuple[Term, ...], tuple[Term, ...], tuple[Term, ...]]:
    """The exogenous terms, the endogenous terms and the excluded instruments of a formula with a bracket."""
    bracket = Atom(_PLACEHOLDER, False)
    if [term for term in right if bracket in term] != [(bracket,)]:
        raise ValueError(f"The bracket must be added to the other terms, as in {_BRACKET_FORM}.")
    if () not in endogenous or () not in instruments:
        raise ValueError("Remove the intercept outside the bracket, as in 'y ~ 0 + w + [x ~ z]'.")
    exogenous = tuple(term for term in right if bracket not in term)
    known = {frozenset(term) for term in exogenous}
    excluded = tuple(term for term in instruments if term and frozenset(term) not in known)
    known.update(map(frozenset, excluded))
    for term in endogenous[1:]:
        if frozenset(term) in known:
            name = ":".join(atom.text for atom in term)
            raise ValueError(f"{name!r} is endogenous, so it cannot also be exogenous or an instrument.")
    if len(endogenous) == 1:
        raise ValueError(f"The bracket names no endogenous variable. Write {_BRACKET_FORM}.")
    return exogenous, endogenous[1:], excluded
