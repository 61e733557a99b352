"""Turns the Python code of a formula into the tree that a file holds.

Whatever involves no column is worked out now and kept as a constant: the caller's variables, and summaries
such as ``x.mean()``, which new rows would meet unchanged anyway.
"""

import ast
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from estimix.design.formula.expression import Expression, Slot, as_number
from estimix.design.formula.scope import BUILT_IN
from estimix.design.stored.operations import NAMES, OPERATIONS, UFUNCS
from estimix.design.stored.steps import UnlistedError
from estimix.design.stored.transforms import TRANSFORMS, transform_record
from estimix.storage.labels import value_record
from estimix.storage.record import Fields

_SIGNS: dict[type, str] = {
    **{
        ast.Add: "+",
        ast.Sub: "-",
        ast.Mult: "*",
        ast.Div: "/",
        ast.FloorDiv: "//",
        ast.Mod: "%",
        ast.Pow: "**",
    },
    **{ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^"},
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
    **{ast.USub: "negative", ast.UAdd: "positive", ast.Invert: "not"},
}
_ACCESSORS = ("dt", "str", "cat", "index")
# A summary that is a vector must come from one of these, or it could be some of the rows themselves.
_AGGREGATES = {"linspace", "arange", "geomspace", "value_counts", "size", "count"} | {
    nan + name
    for nan in ("", "nan")
    for name in ("quantile", "percentile", "mean", "median", "sum", "std", "var", "min", "max")
}


class Translator:
    """Reads an expression's program, in which names are slots and each call has the number of its site."""

    def __init__(self, expression: Expression) -> None:
        self.expression, program = expression, expression.program
        self.slots = {f"_{at}": slot for at, slot in enumerate(program.slots)}
        self.values = {
            key: expression.constants[slot] if slot in expression.constants else BUILT_IN[slot.name]
            for key, slot in self.slots.items()
            if slot in expression.constants or slot.role == "call" or slot.name not in expression.variables
        }
        self.functions: dict[str, Callable[..., Any]] = {}  # the user's own

    def tree(self) -> Fields:
        return self._step(self.expression.program.tree)

    def _step(self, node: ast.expr) -> Fields:
        if not self._reads_rows(node):
            return self._constant(node)
        match node:
            case ast.Name(key):
                return {
                    "op": "column",
                    "name": self.slots[key].name,
                    "exact": self.slots[key].role == "label",
                }
            case ast.Call(ast.Name("_number"), [operand]):
                return self._step(operand)
            case ast.Call(ast.Name("_call"), [ast.Constant(int(site)), callee, *args], keywords):
                return self._call(site, callee, self._unpacked(args), keywords)
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if type(sign) in _SIGNS:
                return self._applied(_SIGNS[type(sign)], [left, right])
            case ast.UnaryOp(unary, operand) if type(unary) in _SIGNS:
                return self._applied(_SIGNS[type(unary)], [operand])
            case ast.List(items) | ast.Tuple(items):
                return self._applied("list", self._unpacked(items))
            case ast.Attribute():
                owner, name = _member(node)
                return self._applied(_listed(f".{name}"), [owner])
            case ast.Subscript(owner, key):
                return self._subscript(owner, key)
        raise UnlistedError(f"it has {_CONSTRUCTS.get(type(node), 'code')} that a file cannot hold")

    def _unpacked(self, items: list[ast.expr]) -> list[ast.expr]:
        """With a name for each value of a starred constant, as in ``np.clip(x, *limits)``."""
        found: list[ast.expr] = []
        for item in items:
            if not isinstance(item, ast.Starred) or self._reads_rows(item):
                found.append(item)
                continue
            self._refuse_rows(item.value)
            for value in self._value(item.value):
                key = f"_item_{len(self.slots)}"
                self.slots[key], self.values[key] = Slot(key, "value"), value
                found.append(ast.Name(key, ast.Load()))
        return found

    def _refuse_rows(self, node: ast.expr) -> None:
        if name := self._copies_rows(node):
            raise UnlistedError(f"the result of {name}() would put values of the rows in the file")

    def _applied(self, name: str, args: list[ast.expr], keywords: list[ast.keyword] | None = None) -> Fields:
        fields: Fields = {"op": name, "args": [self._step(each) for each in args]}
        if keywords:
            fields["options"] = {_keyword(each): self._step(each.value) for each in keywords}
        return fields

    def _call(self, site: int, callee: ast.expr, args: list[ast.expr], keywords: list[ast.keyword]) -> Fields:
        if isinstance(callee, ast.Attribute) and self._reads_rows(callee):
            owner, name = _member(callee)
            if name == "astype" and len(args) == 1 and not self._reads_rows(args[0]):
                args = [ast.Constant(_type_name(self._value(args[0])))]
            return self._applied(_listed(f".{name}()"), [owner, *args], keywords)
        if self._reads_rows(callee):
            raise UnlistedError("it calls something that is made from a column")
        function = self._value(callee)
        if id(function) in TRANSFORMS:
            settings = [*args[1:], *(each.value for each in keywords)]
            if not args or any(map(self._reads_rows, settings)):
                raise UnlistedError(f"{self._name(callee)}() takes a column only as its first argument")
            options = {_keyword(each): self._value(each.value) for each in keywords}
            learnt = transform_record(
                function, [*map(self._value, args[1:])], options, self.expression.states[site]
            )
            return learnt | {"args": [self._step(args[0])]}
        if id(function) not in NAMES:
            return self._applied("own", args, keywords) | {"name": self._own(callee, function)}
        if (name := NAMES[id(function)]) == "C":  # its levels and contrasts are stored as they were learnt
            return self._applied(name, args[:1])
        fields = self._applied(name, args, keywords)
        if name == "np.select":
            for at, each in enumerate(args[:2]):
                if isinstance(each, ast.List | ast.Tuple):
                    fields["args"][at] = self._applied("list", self._unpacked(each.elts))
        return fields

    def _subscript(self, owner: ast.expr, key: ast.expr) -> Fields:
        match owner, key:
            case ast.Attribute(text, "str"), ast.Slice(lower, upper, step):
                return self._applied(
                    ".str.slice()", [text, *(e or ast.Constant(None) for e in (lower, upper, step))]
                )
            case ast.Attribute(text, "str"), _:
                return self._applied(".str.get()", [text, key])
            case _, ast.Tuple([ast.Slice(None, None, None), column]):
                return self._applied("matrix_column", [owner, column])
        if isinstance(key, ast.Tuple) and not self._reads_rows(owner) and self._value(owner) is np.c_:
            return {"op": "np.column_stack", "args": [self._applied("list", self._unpacked(key.elts))]}
        if self._reads_rows(owner):
            raise UnlistedError("it picks some rows of a column")
        return self._applied("item", [owner, key])

    def _constant(self, node: ast.expr) -> Fields:
        if isinstance(node, ast.Lambda):
            raise UnlistedError("it has a lambda that a file cannot hold")
        value = self._value(node)
        if callable(value):
            if NAMES.get(id(value)) in UFUNCS:
                return {"op": "function", "name": NAMES[id(value)], "own": False}
            return {"op": "function", "name": self._own(node, value), "own": True}
        if not pd.api.types.is_scalar(value):
            self._refuse_rows(node)
        try:
            return {"op": "constant", "value": value_record(value)}
        except ValueError as error:
            raise UnlistedError(str(error).partition(". ")[0]) from None

    def _own(self, node: ast.expr, function: Any) -> str:
        name = self._name(node)
        if name.startswith(("np.", "pd.")) or function is BUILT_IN.get(name):
            raise UnlistedError(f"{name} is not on the list")
        if getattr(function, "__is_stateful_transform__", False):
            raise UnlistedError(f"what {name}() learns from the rows is unknown")
        self.functions[name] = function
        return name

    def _name(self, node: ast.expr) -> str:
        if isinstance(node, ast.Attribute):
            return f"{self._name(node.value)}.{node.attr}"
        if not isinstance(node, ast.Name):
            raise UnlistedError("it calls a function that has no name")
        return self.slots[node.id].name

    def _is_summary(self, node: ast.AST) -> bool:
        match node:
            case ast.Call(ast.Name("_call"), [ast.Constant(site), *_]):
                return site in self.expression.summaries
        return False

    def _reads_rows(self, node: ast.AST, in_summaries: bool = False) -> bool:
        if isinstance(node, ast.Name):
            return node.id in self.slots and node.id not in self.values
        if self._is_summary(node) and not in_summaries:
            return False
        return any(self._reads_rows(child, in_summaries) for child in ast.iter_child_nodes(node))

    def _copies_rows(self, node: ast.AST) -> str:
        """The name of a call in this constant whose result may be some of the rows."""
        if not (isinstance(node, ast.Call) and self._is_summary(node)):
            return next(filter(None, map(self._copies_rows, ast.iter_child_nodes(node))), "")
        callee = node.args[1]
        if pd.api.types.is_scalar(self._value(node)) or not self._reads_rows(node, in_summaries=True):
            return ""
        name = callee.attr if isinstance(callee, ast.Attribute) else self._name(callee)
        return "" if name in _AGGREGATES else name

    def _value(self, node: ast.expr) -> Any:
        """Runs a part of the user's own formula, as a prediction would."""
        if isinstance(node, ast.Name):
            return self.values[node.id]
        names = {
            "_call": lambda _, function, /, *a, **k: function(*a, **k),
            "_number": as_number,
            **self.values,
        }
        names["_summaries"] = self.expression.summaries
        code = ast.fix_missing_locations(ast.Expression(self._with_summaries(node)))
        return eval(compile(code, "<formula>", "eval"), names)

    def _with_summaries(self, node: Any) -> Any:
        """A copy, since programs are shared."""
        if isinstance(node, list):
            return list(map(self._with_summaries, node))
        if not isinstance(node, ast.AST):
            return node
        if isinstance(node, ast.Call) and self._is_summary(node):
            return ast.Subscript(ast.Name("_summaries", ast.Load()), node.args[0], ast.Load())
        return type(node)(**{key: self._with_summaries(value) for key, value in ast.iter_fields(node)})


_CONSTRUCTS: dict[type, str] = {
    ast.Lambda: "a lambda",
    ast.JoinedStr: "an f-string",
    ast.Dict: "a dict of columns",
    **dict.fromkeys((ast.ListComp, ast.GeneratorExp, ast.DictComp, ast.SetComp), "a comprehension"),
    **dict.fromkeys((ast.BinOp, ast.Compare, ast.UnaryOp, ast.BoolOp), "an operator"),
}


def _member(node: ast.Attribute) -> tuple[ast.expr, str]:
    """What an attribute is read from, and its name with any accessor, as in ``dt.year``."""
    if isinstance(node.value, ast.Attribute) and node.value.attr in _ACCESSORS:
        return node.value.value, f"{node.value.attr}.{node.attr}"
    return node.value, node.attr


def _listed(name: str) -> str:
    if name not in OPERATIONS:
        raise UnlistedError(f"{name} is not on the list")
    return name


def _keyword(keyword: ast.keyword) -> str:
    if keyword.arg is None:
        raise UnlistedError("it passes options with **")
    return keyword.arg


def _type_name(dtype: Any) -> str:
    return (
        dtype.__name__
        if isinstance(dtype, type)
        else dtype.name
        if isinstance(dtype, np.dtype)
        else str(dtype)
    )
