"""Checks a saved formula's tree against the fixed list, and runs it. No text of a file is ever compiled."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from estimix.design.stored import transforms
from estimix.design.stored.operations import OPERATIONS, SETTINGS, UFUNCS
from estimix.storage.labels import read_value
from estimix.storage.record import Record

MAX_STEPS = 2_000
LONGEST_TEXT = 1_000
_OTHERS = ("column", "constant", "list", "function", "own")
_TAKE_MATRICES = ("np.column_stack", "item", "np.isin")
_KNOWN = {*OPERATIONS, *transforms.READERS, *_OTHERS}


class StepInput(NamedTuple):
    """The rows that steps run on."""

    read: Callable[[str, bool], Any]  # from a name, and whether its integers must stay exact
    in_order: Callable[[Any], Any]  # puts back a result that ``groupby`` has reordered


class UnlistedError(ValueError):
    """A formula does something that a saved one may not."""


class MissingFunctionError(ValueError):
    """A formula calls a function of the user's that was not passed to ``load``."""


class Step(NamedTuple):
    """``kind`` is what an operation gives, or "list", "function" or "constant", which has a ``value``."""

    kind: str
    run: Callable[[StepInput], Any]
    value: Any = None


class Reader:
    """Turns the records of one expression, which may read these variables, into steps."""

    def __init__(self, variables: Collection[str]) -> None:
        self._variables, self._count = set(variables), 0

    def step(self, record: Record) -> Step:
        self._count += 1
        if self._count > MAX_STEPS:
            raise UnlistedError(f"it has more than {MAX_STEPS:,} steps")
        name = record.choice("op", _KNOWN)
        if name == "column":
            column, is_exact = record.text("name"), record.flag("exact")
            record.require(column in self._variables, "name", "one of the term's variables")
            return Step("rows", lambda rows: rows.read(column, is_exact))
        if name == "constant":
            value = read_value(record, "value")
            return Step("constant", lambda rows: value, value)
        if name == "function":
            function = _function(record)
            return Step("function", lambda rows: function)
        args = [self.step(each) for each in record.records("args")]
        options = {}
        if record.has("options"):
            own = record.record("options")
            options = {key: self.step(own.record(key)) for key in own}
        if name == "list":
            if not all(map(_is_plain, args)):
                raise UnlistedError("a list in it holds more than columns and single values")
            return Step("list", lambda rows: [each.run(rows) for each in args])
        if name == "own":
            return _call(_own(record), args, options, "rows")
        if name in transforms.READERS or name == "interaction":
            args = list(map(_in_order, args))
        if name in transforms.READERS:
            record.require([each.kind for each in args] == ["rows"] and not options, "args", "one column")
            return _call(transforms.READERS[name](record), args, {}, "rows")
        _check(name, args, options)
        function, _, _, gives = OPERATIONS[name]
        return _call(function if name in _TAKE_MATRICES else _aligned(function), args, options, gives)


def _in_order(step: Step) -> Step:
    return step._replace(run=lambda rows: rows.in_order(step.run(rows)))


def _aligned(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy would cross a vector with a matrix of one column, into rows by rows."""

    def call(*args: Any, **options: Any) -> Any:
        given = [
            item for each in (*args, *options.values()) for item in (each if type(each) is list else [each])
        ]
        if len({getattr(each, "ndim", 0) for each in given} - {0}) > 1:
            raise ValueError("it combines a vector with a matrix.")
        return function(*args, **options)

    return call


def _call(function: Callable[..., Any], args: list[Step], options: dict[str, Step], kind: str) -> Step:
    def run(rows: StepInput) -> Any:
        return function(*[each.run(rows) for each in args], **{k: v.run(rows) for k, v in options.items()})

    return Step(kind, run)


def _own(record: Record) -> Callable[..., Any]:
    if (name := record.text("name")) not in record.functions:
        raise MissingFunctionError(name)
    return record.functions[name]


def _function(record: Record) -> Callable[..., Any]:
    return _own(record) if record.flag("own") else OPERATIONS[record.choice("name", UFUNCS)].function


def _check(name: str, args: list[Step], options: dict[str, Step]) -> None:
    operation = OPERATIONS[name]
    leading, _, by_keyword = operation.parameters.partition("*")
    kinds = dict(each.partition(":")[::2] for each in (leading + by_keyword).split())
    if len(args) > len(leading.split()):
        raise UnlistedError(f"{name} is given {len(args)} arguments")
    given = dict(zip(kinds, args, strict=False))
    for key in options:
        if key not in kinds or key in given or key == "self":
            raise UnlistedError(f"{name} is given {key!s:.40}=")
    given |= options
    if "self" in kinds and not (args and args[0].kind in operation.takes):
        raise UnlistedError(f"{name} is not on the list for what it is applied to")
    given.pop("self", None)
    # Whatever runs has a column in it, so there is no arithmetic on Python's unbounded integers.
    if "self" not in kinds and not any(each.kind in ("rows", "list") for each in given.values()):
        raise UnlistedError(f"{name} is given no column")
    if name == "np.where" and len(args) != len(kinds):
        raise UnlistedError("np.where is not given three arguments")
    for key, step in given.items():
        if wanted := _fault(kinds[key], step):
            raise UnlistedError(f"{name} takes {wanted} as its {key!r}")


def _fault(kind: str, step: Step) -> str:
    """What the argument should have been, if it is not."""
    is_table = step.kind == "constant" and not _is_plain(step) and not isinstance(step.value, str | bytes)
    if kind in SETTINGS:
        test, words = SETTINGS[kind]
        return "" if step.kind == "constant" and test(step.value) else words
    is_allowed, words = {
        "": (_is_plain(step), "only a column or a single value"),
        "table": (_is_plain(step) or is_table, "only a column or constants"),
        "list": (_is_plain(step) or step.kind == "list", "only columns and single values"),
        "lookup": (
            step.kind == "function" or (is_table and isinstance(step.value, dict | pd.Series)),
            "only a mapping or a function",
        ),
        "function": (step.kind == "function", "only a function"),
    }[kind]
    return "" if is_allowed else words


def _is_plain(step: Step) -> bool:
    if step.kind != "constant":
        return step.kind == "rows"
    if isinstance(step.value, str | bytes):
        return len(step.value) <= LONGEST_TEXT
    return not isinstance(step.value, list | tuple | set | dict | np.ndarray | pd.Series | pd.Index)
