"""Finds the steps in a formula's code by reading it, since a row's slope shows none but those at the row."""

import ast
from typing import NamedTuple

from estimix.design.formula.expression import parse_code

_STEPPED = frozenset(
    """floor ceil trunc rint round around sign heaviside floor_divide digitize searchsorted cut isin between
    isna isnull notna notnull isnan eq ne lt le gt ge equal not_equal greater greater_equal less less_equal
    logical_not logical_and logical_or logical_xor""".split()  # noqa: SIM905
)


class Course(NamedTuple):
    """Whether code may have a slope in a variable, and whether it has a step. Unknown functions have none."""

    slopes: bool = False
    steps: bool = False


def course_of(code: str, name: str) -> Course:
    def follow(node: ast.AST) -> Course:
        match node:
            case ast.Name(word) if quoted.get(word, word) == name:
                return Course(slopes=True)
            case ast.Call(ast.Name("Q"), [ast.Constant(word)]):
                return Course(slopes=word == name)
            case ast.Attribute() if ast.unparse(node) == name:
                return Course(slopes=True)
        inner = Course(*map(any, zip(*map(follow, ast.iter_child_nodes(node)), strict=True)))
        return Course(steps=any(inner)) if _is_step(node) else inner

    try:
        tree, quoted = parse_code(code)
        course = follow(tree)
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # a loaded term's name may be any text
        course = Course()
    return course if any(course) else Course(slopes=True)


def _is_step(node: ast.AST) -> bool:
    match node:
        case ast.Compare() | ast.BinOp(op=ast.FloorDiv()) | ast.Call(ast.Attribute(attr="map"), [ast.Dict()]):
            return True
        case ast.Call(ast.Attribute(attr="astype"), [kind]):
            return "int" in ast.unparse(kind).lower() or "bool" in ast.unparse(kind)
        case ast.Call(ast.Name("round" as word) | ast.Attribute(attr=word)):  # a bare trunc is the user's own
            return word in _STEPPED
    return False
