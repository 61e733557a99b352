"""Reads from a formula's code which rows it reaches, and which missing values it deals with.

Running the code cannot tell: ``x.fillna(0)`` and ``np.where(x > 0, x, 0)`` both turn a missing x into 0, but
only the first was meant to.
"""

import ast
import functools
from collections.abc import Callable, Mapping
from enum import IntEnum
from types import CodeType, FunctionType
from typing import Any, NamedTuple

_LAGS = frozenset({"lag", "shift", "diff", "pct_change", "rolling"})
_RUNNING = frozenset(
    {"cumsum", "cumprod", "cummax", "cummin", "cumcount", "nancumsum", "accumulate", "ewm", "expanding"}
)
_MOVES = _LAGS | _RUNNING | {"groupby", "ffill", "bfill", "interpolate"}
_TESTS = frozenset({"isna", "isnull", "notna", "notnull", "isnan", "isfinite"})
_FILLS = frozenset({"fillna", "nan_to_num", "combine_first", "fmax", "fmin", "transform", "fit_transform"})
_DELIBERATE = _MOVES | _TESTS | _FILLS
_SUMMARIES = frozenset(
    f"{nan}{name}" for nan in ("", "nan") for name in ("mean", "median", "std", "sum", "min", "max")
)
_CHOICES = frozenset({"where", "mask", "select"})


class Reach(NamedTuple):
    required: tuple[str, ...]  # the variables whose missing values drop their own row
    moves: bool  # values come from other rows, so a complete row may still get none
    looks_back: bool  # it reads the rows just before, which new rows can supply
    runs: bool  # it reads every earlier row, which they cannot


class _Cover(IntEnum):
    """What the calls around a variable do with its missing values."""

    NONE = 0
    CHOSEN = 1  # it is a branch of np.where: NaN comes out if it is chosen, unless it is first compared
    HANDLED = 2


def find_reach(
    tree: ast.AST,
    variables: tuple[str, ...],
    name_of: Callable[[ast.AST], str | None],
    functions: Mapping[str, frozenset[str]],
) -> Reach:
    """``name_of`` gives the name that a node spells, and ``functions`` the `words_in` the caller's own."""
    exposed: set[str] = set()
    tested: set[str | None] = set()
    used: set[str] = set()

    def words_of(call: ast.Call) -> set[str]:
        """The callee's name, and the telling names in any function that is called or passed."""
        words = set(functions.get(name_of(call.func) or "", ()))
        for argument in (*call.args, *(keyword.value for keyword in call.keywords)):
            words.update(functions.get(name_of(argument) or "", ()))
            if isinstance(argument, ast.Lambda | ast.Attribute):
                words.update(node.attr for node in ast.walk(argument) if isinstance(node, ast.Attribute))
        return (words & _DELIBERATE) | {ast.unparse(call.func).rpartition(".")[2]}

    def visit(node: ast.AST, cover: _Cover) -> None:
        if (name := name_of(node)) in variables:
            if cover is _Cover.NONE:
                exposed.add(name)
            return
        condition = None
        if isinstance(node, ast.Compare) and cover is _Cover.CHOSEN:
            cover = _Cover.NONE
        elif isinstance(node, ast.Call):
            words = words_of(node)
            used.update(words)
            if words & _TESTS:
                tested.update(map(name_of, ast.walk(node)))
            if words & _DELIBERATE or words & _SUMMARIES:
                cover = _Cover.HANDLED
            elif words & _CHOICES and node.args:
                condition = node.args[0]
                visit(condition, cover)
                cover = max(cover, _Cover.CHOSEN)
            elif "replace" in words or any(keyword.arg == "fill_value" for keyword in node.keywords):
                cover = max(cover, _Cover.CHOSEN)
        for child in ast.iter_child_nodes(node):
            if child is not condition:
                visit(child, cover)

    visit(tree, _Cover.NONE)
    required = tuple(name for name in variables if name in exposed - tested)
    return Reach(required, bool(used & _MOVES), bool(used & _LAGS), bool(used & _RUNNING))


def words_in(function: Any) -> frozenset[str]:
    """The telling names in a function's code, and in the functions of its own module that it calls."""
    while isinstance(function, functools.partial):
        function = function.func
    function = getattr(function, "__func__", function)
    if not isinstance(function, FunctionType):
        return frozenset()
    words: set[str] = set()
    known = function.__globals__
    pending = [function.__code__]
    while pending:
        code = pending.pop()
        pending += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        for name in set(code.co_names) - words:
            words.add(name)
            if (
                isinstance(helper := known.get(name), FunctionType)
                and helper.__module__ == function.__module__
            ):
                pending.append(helper.__code__)
    return _DELIBERATE & words
