"""Parses formulas with formulaic, and refuses syntax that it would read otherwise than R does."""

import ast
import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Factor

from estimix.design.limits import MAX_EXPANDED_TERMS

QUOTED = r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_BRACKET_FORM = "'y ~ w + [x ~ z1 + z2]'"
_PLACEHOLDER = "__endogenous__"
_NAME = r"(?:[\w.]|`[^`]*`)+"
_ALIAS = r"\b_([xc])((?:[0-9a-f]{2})*)x_\b"  # x for a name and c for code, then its text in hexadecimal


class Atom(NamedTuple):
    """One factor of a term: a column's name, or Python code such as ``np.log(x)``."""

    text: str
    is_code: bool

    @property
    def is_offset(self) -> bool:
        return self.is_code and self.text.startswith("offset(") and _closing(self.text, 6) == len(self.text)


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
            is_subscript = at > 0 and re.match(r"[\w)\]`]", text[at - 1]) is not None
            opened.append(mark == "[" and not is_subscript)
        if mark in ("~", "[", "]") and all(opened):
            marks.append((mark, at))
        if mark in ")]}" and opened:
            opened.pop()
    return marks


def _response(left: str) -> Atom:
    hidden = _hide_atoms(left).strip()
    if not re.fullmatch(_ALIAS, hidden):
        raise ValueError(
            f"The formula must have one response, not {left.strip()!r}. Write I({left.strip()}) for "
            "arithmetic, and put a name that has spaces or signs between backticks."
        )
    return _atom(hidden)


@lru_cache(maxsize=512)
def censored_response(response: Atom) -> tuple[str, tuple[Atom, ...]] | None:
    """The side that ``Surv(...)`` censors, or "interval" for ``interval(...)``; and the arguments."""
    if not response.is_code or not response.text.startswith(("Surv(", "interval(")):
        return None
    if (call := as_call(response)) is None:
        return None
    named = {keyword.arg: keyword.value for keyword in call.keywords}
    if response.text.startswith("interval("):
        kind, order, usage = "interval", ["low", "high"], "interval(low, high)"
    else:
        kind = str(getattr(named.pop("type"), "value", "")) if "type" in named else "right"
        kind, order = {"counting": "right", "interval": ""}.get(kind, kind), ["time", "time2", "event"]
        usage = "Surv(time, event), which takes type='left', Surv(entry, exit, event) or interval(low, high)"
    nodes = [*call.args, *(named.pop(name) for name in order[len(call.args) :] if name in named)]
    if named or len(nodes) not in {"right": (1, 2, 3), "left": (1, 2), "interval": (2,)}.get(kind, ()):
        raise ValueError(f"Cannot read the response {response.text}. Write {usage}.")
    return kind, tuple(map(argument_atom, nodes))


@lru_cache(maxsize=512)
def as_call(atom: Atom) -> ast.Call | None:
    """The tree of code that is one call of a plain name."""
    hidden = re.sub(QUOTED, lambda m: _alias("x", m[0][1:-1]) if m[0][0] == "`" else m[0], atom.text)
    call = ast.parse(hidden, mode="eval").body
    return call if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) else None


def argument_atom(node: ast.expr) -> Atom:
    """An argument of `as_call`, as the atom that it would be in a formula."""
    text = re.sub(_ALIAS, lambda m: f"`{_atom(m[0]).text}`", ast.unparse(node))
    return Atom(text.strip("`"), False) if re.fullmatch(r"[\w.]+|`[^`]*`", text) else Atom(text, True)


@lru_cache(maxsize=512)
def _hide_atoms(text: str) -> str:
    """Spell each name and piece of code as an identifier, which leaves formulaic only the operators.

    Its own reading of code ends at the first call of a chain, and fails on keywords such as class.
    """
    pieces, at = [], 0
    while at < len(text):
        end = _atom_end(text, at)
        piece = text[at : max(end, at + 1)]
        at += len(piece)
        if end < at or re.fullmatch(r"[\d.]+", piece):
            pieces.append(piece)
        elif re.fullmatch(r"[\w.]+|`[^`]*`", piece):
            pieces.append(f" {_alias('x', piece.strip('`'))} ")
        else:
            pieces.append(f" {_alias('c', _tidy(piece, text))} ")
    return "".join(pieces)


def _atom_end(text: str, start: int) -> int:
    """Where the name, or the chain of calls, subscripts and attributes, that begins at ``start`` ends."""
    if text[start] == "{":
        return _closing(text, start)
    end = start
    if text[start] == "(":  # code, rather than a group of terms, if a method follows: (x > 0).cumsum()
        end = _closing(text, start)
        if not re.match(r"\.[^\W\d]", text[end:]):
            return start
    name = re.compile(_NAME)
    while (end == start or text.startswith(".", end)) and (word := name.match(text, end)):
        end = word.end()
        while text.startswith(("(", "["), end) and not re.fullmatch(r"[\d.]+", text[start:end]):
            end = _closing(text, end)
    return end


def _closing(text: str, start: int) -> int:
    """The position after the bracket that closes the one at ``start``."""
    depth = 0
    for match in re.compile(rf"{QUOTED}|[()\[\]{{}}]").finditer(text, start):
        depth += (match[0] in "([{") - (match[0] in ")]}")
        if depth == 0:
            return match.end()
    raise _unreadable(text, SyntaxError(f"a {text[start]} is never closed"))


def _tidy(code: str, text: str) -> str:
    """Code in one spelling, so that log( x ) and log(x) are one term."""
    code = code[1:-1] if code[0] == "{" else code
    hidden = re.sub(QUOTED, lambda m: f" {_alias('x', m[0][1:-1])} " if m[0][0] == "`" else m[0], code)
    try:
        tidied = ast.unparse(ast.parse(hidden.strip(), mode="eval"))
    except SyntaxError as error:
        if re.fullmatch(r"(s|te|re)\(.*\w\s*:\s*\w.*", hidden):
            raise ValueError(f"Cannot read {code}. Inside a call, write interaction(g, h) for g:h.") from None
        raise _unreadable(text, error) from None
    return re.sub(_ALIAS, lambda m: f"`{_atom(m[0]).text}`", tidied)


def _alias(kind: str, text: str) -> str:
    return f"_{kind}{text.encode().hex()}x_"


def _atom(alias: str) -> Atom:
    return Atom(bytes.fromhex(alias[2:-2]).decode(), alias[1] == "c")


def _atoms(hidden: str) -> list[Atom]:
    return [_atom(match[0]) for match in re.finditer(_ALIAS, hidden)]


def _show_atoms(text: str) -> str:
    return re.sub(_ALIAS, lambda match: _atom(match[0]).text, text)


def _unreadable(text: str, error: Exception) -> ValueError:
    reason = _show_atoms(getattr(error, "msg", None) or str(error)).partition("\n")[0].rstrip(".")
    return ValueError(
        f"Cannot read {text.strip()!r} in the formula: {reason}. "
        "A name that has spaces or signs, or is a Python keyword, goes between backticks."
    )


@lru_cache(maxsize=512)
def has_dot(text: str) -> bool:
    """Whether a right side uses ``.`` for all the other columns."""
    return "." in re.findall(r"[\d.]+", _hide_atoms(text))


@lru_cache(maxsize=512)
def parse_terms(text: str, dot: tuple[str, ...] = ()) -> RightSide:
    """The terms of a right side in R's order: intercept, main effects, then interactions by degree."""
    hidden = _hide_atoms(text)
    _refuse_traps(text, hidden)
    parser = DefaultFormulaParser()
    context = {"__formulaic_variables_available__": [_alias("x", name) for name in dot]}
    try:
        tree = parser.get_ast(hidden, context=context)
        if _expansion(tree, len(dot)) > MAX_EXPANDED_TERMS:
            raise ValueError(
                f"The formula {text.strip()!r} expands to more than {MAX_EXPANDED_TERMS:,} terms."
            )
        parsed = parser.get_terms(hidden, context=context).root
    except (FormulaicError, SyntaxError, TypeError, StopIteration) as error:
        raise _unreadable(text, error) from None
    written = _atoms(hidden)
    terms = _in_order([_term(term) for term in parsed], written)
    for atom in written:
        if atom.is_offset and [term for term in terms if atom in term] != [(atom,)]:
            raise ValueError(
                f"{atom.text} must be added to the other terms, as in 'y ~ x + offset(z)'. "
                "Put any sign or factor inside it."
            )
    names = (atom.text for atom in written if not atom.is_code)
    return RightSide(tuple(terms), tuple(name for name in names if name != _PLACEHOLDER))


def _in_order(terms: list[Term], written: list[Atom]) -> list[Term]:
    """As in R, terms go by degree, and the factors within one by their first mention."""
    rank = {atom: at for at, atom in enumerate(dict.fromkeys(chain(written, *terms)))}
    return [tuple(sorted(term, key=rank.__getitem__)) for term in sorted(terms, key=len)]


def _refuse_traps(text: str, hidden: str) -> None:
    if not hidden.strip():
        raise ValueError("The formula has nothing after ~. Write '~ 1' for an intercept alone.")
    if "|" in hidden:
        raise ValueError(
            f"The formula {text.strip()!r} uses |, which has no meaning here. "
            f"Instruments are written {_BRACKET_FORM}, subjects group=, and a random intercept re(g)."
        )
    if f"% {_alias('x', 'in')} %" in hidden:
        raise ValueError("Write 'a/b' or 'a:b' in place of 'b %in% a'.")
    if power := re.search(rf"({_ALIAS})\s*\*\*", hidden):
        name = _atom(power[1]).text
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
            atoms.append(_atom(factor.expr))
        elif factor.expr != "1":
            raise ValueError(f"The term {_show_atoms(str(term))} has a number in it. Write it as I(2*x).")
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
