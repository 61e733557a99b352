"""Turns restrictions, in any form that a user may write, into the system ``matrix @ params = values``."""

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats
from estimix.inputs.arguments import suggestion

_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?(?!\w)")
_SYMBOL = re.compile(r"==?|[-+*/(),;\n]")
_WORD = re.compile(r"[^\s=+\-*/,;]+")


def parameter_position(name: Any, names: Sequence[str], argument: str) -> int:
    """Where ``name`` is in ``names``. The error blames ``argument``."""
    if not isinstance(name, str):
        raise TypeError(f"{argument} must name a parameter, such as {names[0]!r}, not {name!r}.")
    if name not in names:
        listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
        hint = suggestion(name, names) or f" The parameters are {listed}."
        raise ValueError(f"{argument}: there is no parameter {name!r}.{hint}")
    return names.index(name)


def linear_system(restrictions: Any, values: Any, names: Sequence[str]) -> tuple[Floats, Floats]:
    """The matrix, one row a restriction, and the right-hand side."""
    if isinstance(restrictions, Mapping | pd.Series):
        if values is not None:
            raise ValueError("values cannot be given when restrictions maps names to values.")
        values, restrictions = list(dict(restrictions).values()), list(restrictions.keys())
    if isinstance(restrictions, str):
        restrictions = [restrictions]
    if isinstance(restrictions, pd.DataFrame):
        columns = [parameter_position(name, names, "restrictions") for name in restrictions.columns]
        restrictions = restrictions.to_numpy() @ np.eye(len(names))[columns]
    if not np.iterable(restrictions):
        raise TypeError(f"restrictions must be text, names, a dict or a matrix, not {restrictions!r}.")
    items = list(restrictions)
    if all(isinstance(item, str) for item in items):
        rows = np.array([row for item in items for row in _parse(item, names)]).reshape(-1, len(names) + 1)
        matrix, right = rows[:, :-1], 0.0 - rows[:, -1]
        if values is not None and any("=" in item and item not in names for item in items):
            raise ValueError("values cannot be given when restrictions are equations.")
    else:
        matrix = np.atleast_2d(_numbers("restrictions", items))
        right = np.zeros(len(matrix))
    if matrix.ndim != 2 or matrix.shape[1] != len(names):
        raise ValueError(
            f"restrictions needs a column for each of {len(names)} parameters, not shape {matrix.shape}."
        )
    if len(matrix) == 0:
        raise ValueError("restrictions is empty.")
    if values is not None:
        given = _numbers("values", values).ravel()
        if len(given) not in (1, len(matrix)):
            raise ValueError(f"values has {len(given)} entries for {len(matrix)} restrictions.")
        right = right + given
    if not (np.isfinite(matrix).all() and np.isfinite(right).all()):
        raise ValueError("restrictions and values must be finite.")
    return matrix, right


def describe(row: Floats, value: float, names: Sequence[str]) -> str:
    """One restriction as an equation, which shows how it was understood."""
    terms = [
        f"{'-' if row[j] < 0 else '+'} {'' if abs(row[j]) == 1 else f'{abs(row[j]):.10g}*'}{names[j]}"
        for j in np.flatnonzero(row).tolist()
    ]
    left = re.sub("^- ", "-", " ".join(terms).removeprefix("+ "))
    return f"{left or 0} = {value:.10g}"


def _numbers(argument: str, values: Any) -> Floats:
    try:
        return np.array(values, dtype=float)
    except (TypeError, ValueError):
        raise TypeError(f"{argument} must hold numbers, in rows of equal length.") from None


def _parse(text: str, names: Sequence[str]) -> list[Floats]:
    """A row for each equation: the coefficients, then the constant, of an expression that equals zero."""
    source = f"p{names.index(text)}" if text in names else _as_python(text, names)
    rows = []
    for equation in filter(str.strip, re.split("[,;\n]", source)):
        try:
            trees = [ast.parse(side.strip(), mode="eval").body for side in re.split("==?", equation)]
            sides = [_linear_form(tree, len(names)) for tree in trees]
        except (SyntaxError, RecursionError):
            raise ValueError(
                f"restrictions: cannot read {text!r}. Write linear equations, such as 'a = 0, b = 2*c'. "
                "For a nonlinear function of the parameters, use delta."
            ) from None
        rows += [side - sides[-1] for side in sides[:-1]] or sides
    return rows


def _as_python(text: str, names: Sequence[str]) -> str:
    """``text`` with each name replaced by p0, p1..., since names such as ``location[0]:x`` are not Python."""
    tokens, at = [], 0
    while at < len(text):
        name = max((name for name in names if _starts(text, at, name)), key=len, default="")
        other = _NUMBER.match(text, at) or _SYMBOL.match(text, at)
        if name and len(name) > (len(other[0]) if other else 0):
            tokens.append(f"p{names.index(name)}")
            at += len(name)
        elif other:
            tokens.append(other[0])
            at = other.end()
        elif text[at].isspace():
            at += 1
        elif text[at] == "`" and (end := text.find("`", at + 1)) > 0:
            tokens.append(f"p{parameter_position(text[at + 1 : end], names, 'restrictions')}")
            at = end + 1
        else:
            parameter_position(_WORD.findall(text, at)[0], names, "restrictions")
    return " ".join(tokens)


def _starts(text: str, at: int, name: str) -> bool:
    """Whether the whole of a name stands at this place, and not merely the start of a longer one."""
    end = at + len(name)
    return text.startswith(name, at) and (end == len(text) or text[end] == ")" or not _WORD.match(text, end))


def _linear_form(node: ast.expr, count: int) -> Floats:
    """The coefficients, then the constant, of a linear expression."""
    form = np.zeros(count + 1)
    match node:
        case ast.Name(id=name):
            form[int(name[1:])] = 1
            return form
        case ast.Constant(value=int() | float() as value):
            form[-1] = value
            return form
        case ast.UnaryOp(op=sign, operand=operand):
            return _linear_form(operand, count) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(op=operator):
            left, right = _linear_form(node.left, count), _linear_form(node.right, count)
            match operator:
                case ast.Add():
                    return left + right
                case ast.Sub():
                    return left - right
                case ast.Mult() if not left[:-1].any():
                    return left[-1] * right
                case ast.Mult() if not right[:-1].any():
                    return left * right[-1]
                case ast.Div() if not right[:-1].any() and right[-1] != 0:
                    return left / right[-1]
    raise SyntaxError("not linear")
