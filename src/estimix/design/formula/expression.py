"""Evaluates the Python code in a formula, such as ``np.log(x)`` or ``scale(x)``, on fitted or new rows."""

import ast
import copy
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from types import CodeType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import pandas as pd

from estimix.aliases import Floats
from estimix.design.formula.frame import Frame
from estimix.design.formula.parser import QUOTED
from estimix.design.formula.reach import Reach, find_reach, words_in
from estimix.design.formula.scope import BUILT_IN, Categories
from estimix.design.formula.splines import Spline
from estimix.design.limits import MAX_REPEATED_ROWS
from estimix.design.table import NamedColumns
from estimix.design.values import Mask, Values, is_text, missing_rows, refuse_numbers_as_text, settle
from estimix.inputs.arguments import suggestion

_LABELLING = ("C", "factor", "interaction")
# Besides NumPy's ufuncs, the functions whose value in a row needs no other row, once they have learnt.
_LOCAL = frozenset(
    id(BUILT_IN[name])
    for name in [*_LABELLING, *"I offset log abs Treatment scale center standardize poly bs cr cs cc".split()]  # noqa: SIM905
)
_NUMPY_FOR_R = {"ifelse": "where", "pmax": "maximum", "pmin": "minimum", "sd": "std", "ceiling": "ceil"}
_ADVICE = {
    "cbind": "For a binomial response, put the successes on the left, and give trials=.",
    **dict.fromkeys(("s", "te", "re"), "A smooth is a term of its own on the right side, as in 'y ~ s(x)'."),
    **dict.fromkeys(("pb", "pbz", "ps", "lo", "pspline"), "For a penalised spline, write s(x)."),
    **dict.fromkeys(("pbc", "cy"), "For a cyclic smooth, write s(x, period=)."),
    **dict.fromkeys(("ti", "t2"), "Write te(a, b). Beside s(a) and s(b), it is their interaction alone."),
    "i": "For fixest's i(year, treated, ref=2013), write treated:C(year, Treatment(2013)).",
    **dict.fromkeys(("l", "d"), "Within firms, write x.groupby(firm).shift(1), or .diff() for a difference."),
    "pvc": "For a varying coefficient, write s(x, by=z).",
    "random": "For a random intercept, write re(g).",
}
_UNKNOWN = object()
_RESERVED = ("C", "I", "offset")  # common names for other things, which must not hide the formula's own


class Slot(NamedTuple):
    """One use of a name in the code."""

    name: str
    role: str  # "call", "value", or "label" where integers must stay exact


class Program(NamedTuple):
    code: CodeType
    tree: ast.expr  # what was compiled
    slots: tuple[Slot, ...]  # the code reads slot i as the variable _i
    callees: tuple[tuple[str, ...], ...]  # what it calls, such as ("np", "log")
    indexes: bool  # it has a subscript or an attribute, such as x[0], which may reach other rows


class _Rewriter(ast.NodeTransformer):
    """Replaces names by slots, routes calls through ``_call``, and makes arithmetic count True as 1."""

    def __init__(self, quoted: Mapping[str, str], dotted: tuple[str, ...], local: set[str]) -> None:
        self.quoted, self.dotted, self.local = quoted, dotted, local
        self.slots: dict[Slot, int] = {}
        self.calls = 0
        self.callees: list[tuple[str, ...]] = []
        self.repeated = False
        self.indexes = False

    def use(self, node: ast.expr, role: str) -> ast.expr:
        if isinstance(node, ast.Name) and node.id not in self.local:
            return self.slot(self.quoted.get(node.id, node.id), role)
        if isinstance(node, ast.Attribute) and role != "call" and ast.unparse(node) in self.dotted:
            return self.slot(ast.unparse(node), role)
        self.indexes |= role != "call" and isinstance(node, ast.Subscript | ast.Attribute)
        match node:
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
                return self.slot(name, role)
            case ast.Call():
                return self.call(node)
            case ast.Subscript():
                return ast.Subscript(self.visit(node.value), self.use(node.slice, "label"), ast.Load())
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() as operator, right):
                return ast.BinOp(self.number(left), operator, self.number(right))
            case ast.UnaryOp(ast.USub() as sign, operand):
                return ast.UnaryOp(sign, self.number(operand))
        outer = self.repeated
        self.repeated |= isinstance(node, ast.Lambda) or hasattr(node, "generators")
        self.generic_visit(node)
        self.repeated = outer
        return node

    def visit(self, node: ast.AST) -> Any:
        return self.use(node, "value") if isinstance(node, ast.expr) else self.generic_visit(node)

    def slot(self, name: str, role: str) -> ast.expr:
        return ast.Name(f"_{self.slots.setdefault(Slot(name, role), len(self.slots))}", ast.Load())

    def number(self, node: ast.expr) -> ast.expr:
        return ast.Call(ast.Name("_number", ast.Load()), [self.visit(node)], [])

    def call(self, node: ast.Call) -> ast.expr:
        role = "label" if isinstance(node.func, ast.Name) and node.func.id in _LABELLING else "value"
        self.callees.append(tuple(ast.unparse(node.func).split(".")))
        function = self.use(node.func, "call")
        arguments = [self.use(argument, role) for argument in node.args]
        keywords = [self.visit(keyword) for keyword in node.keywords]
        if self.repeated:  # a call that runs many times has no one result to remember
            return ast.Call(function, arguments, keywords)
        self.calls += 1
        return ast.Call(
            ast.Name("_call", ast.Load()), [ast.Constant(self.calls), function, *arguments], keywords
        )


def parse_code(source: str) -> tuple[ast.Expression, dict[str, str]]:
    """The code's tree, and the `quoted names` behind the aliases in it."""
    quoted: dict[str, str] = {}

    def unquote(match: re.Match[str]) -> str:
        if not match[0].startswith("`"):
            return match[0]
        alias = f"_quoted_{len(quoted)}"
        quoted[alias] = match[0][1:-1]
        return f" {alias} "

    return ast.parse(re.sub(QUOTED, unquote, source).strip(), mode="eval"), quoted


@lru_cache(maxsize=2048)
def _compile(source: str, dotted: tuple[str, ...]) -> Program:
    """``dotted`` lists the columns with names like Solar.R, which Python would read as attributes."""
    tree, quoted = parse_code(source)
    nodes = list(ast.walk(tree))
    local = {node.arg for node in nodes if isinstance(node, ast.arg)}
    local |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    rewriter = _Rewriter(quoted, dotted, local)
    tree = ast.fix_missing_locations(rewriter.visit(tree))
    code = compile(tree, "<formula>", "eval")
    return Program(code, tree.body, tuple(rewriter.slots), tuple(rewriter.callees), rewriter.indexes)


@lru_cache(maxsize=2048)
def _reach(
    source: str, variables: tuple[str, ...], functions: tuple[tuple[str, frozenset[str]], ...]
) -> Reach:
    tree, quoted = parse_code(source)

    def name_of(node: ast.AST) -> str | None:
        match node:
            case ast.Name(name):
                return quoted.get(name, name)
            case ast.Attribute():
                return ast.unparse(node)
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
                return name
        return None

    return find_reach(tree, variables, name_of, dict(functions))


def as_number(value: Any) -> Any:
    """An operand of +, - or *. NumPy would add booleans as "or", and double "1,5" into "1,51,5"."""
    if isinstance(value, pd.Series) and is_text(value):
        _blame_text({str(value.name): value})
    is_boolean = hasattr(value, "dtype") and value.dtype.kind == "b"
    return value.astype(np.float64) if is_boolean else value


def _blame_text(columns: Mapping[str, Values]) -> None:
    for name, values in columns.items():
        if values.ndim == 1 and is_text(values):
            counts = pd.Series(values).value_counts()
            refuse_numbers_as_text(counts.index, counts.to_numpy(), name)


def as_series(values: Values, slot: Slot, index: pd.Index | None) -> Any:
    """A copy for the code to work on. Numbers become float64, so that integers cannot overflow."""
    settled = settle(values)
    if settled is not values and settled.dtype.kind == "f":  # perhaps only to hold a missing value
        held = pd.api.types.infer_dtype(values, skipna=True)
        if held == "boolean" or (held == "integer" and slot.role == "label"):
            return pd.Series(pd.array(values.tolist()), index, name=slot.name)
    widen = slot.role != "label" and settled.dtype.kind in "fiu"
    values = settled.astype(np.float64) if widen else settled.copy()
    return pd.Series(values, index, name=slot.name, copy=False) if values.ndim == 1 else values


def _repeats(counts: Floats) -> Any:
    """Each row's position, as many times as it counts."""
    return np.repeat(np.arange(len(counts)), counts.astype(np.intp))


def _needs_own_row_only(function: Any) -> bool:
    return id(function) in _LOCAL or isinstance(function, np.ufunc)


class Expression:
    """Code from a formula, with the caller's values that it uses and what its transforms have learnt.

    ``is_variable`` says whether a name holds one value a row, and ``scope`` gives the caller's names.
    ``is_local`` is set where a row's value is known to need no other row.
    """

    can_run = True  # a saved model leaves out code that is of no use on new rows

    def __init__(
        self,
        source: str,
        table: NamedColumns,
        is_variable: Callable[[str], bool],
        scope: Callable[[], Mapping[str, Any]],
    ) -> None:
        self.source = source
        self.dotted = tuple(name for name in table.names + table.levels if "." in name and name in source)
        self.constants: dict[Slot, Any] = {}
        self.states: dict[int, dict[str, Any]] = {}
        self.summaries: dict[int, Any] = {}
        self.learnt = False
        self.may_mix_rows = self.program.indexes
        variables = []
        for slot in self.program.slots:
            if slot.role != "call" and is_variable(slot.name):
                variables.append(slot.name)
            elif slot.role != "call" or slot.name not in _RESERVED:
                self._bind(slot, table, scope())
        self.variables = tuple(dict.fromkeys(variables))
        is_plain = not self.program.indexes and all(map(self._is_local, self.program.callees))
        words = [] if is_plain else [(slot.name, words_in(value)) for slot, value in self.constants.items()]
        self.reach = _reach(source, self.variables, tuple(words))
        self.is_local = is_plain and self.reach.required == self.variables

    @property
    def program(self) -> Program:
        return _compile(self.source, self.dotted)

    def calls_built_in(self, name: str) -> bool:
        return (name,) in self.program.callees and Slot(name, "call") not in self.constants

    def _is_local(self, callee: tuple[str, ...]) -> bool:
        name, *attributes = callee
        slot = Slot(name, "value" if attributes else "call")
        function = self.constants.get(
            slot, None if name in self.variables and attributes else BUILT_IN.get(name)
        )
        if attributes:
            function = getattr(function, ".".join(attributes), None) if function is np else None
        return _needs_own_row_only(function)

    def _bind(self, slot: Slot, table: NamedColumns, scope: Mapping[str, Any]) -> None:
        name, is_call = slot.name, slot.role == "call"
        if name in scope and (callable(scope[name]) or not is_call):
            value = scope[name]
            if isinstance(value, pd.DataFrame):
                raise ValueError(
                    f"{self.source} reads from the frame {name!r}. Name columns of the data instead."
                )
            shared = callable(value) or isinstance(value, ModuleType)
            self.constants[slot] = value if shared else copy.deepcopy(value)
        elif name not in BUILT_IN:
            if not is_call:
                raise table.no_such_column(name)
            known = _NUMPY_FOR_R.get(name, name)
            hint = suggestion(name, [*scope, *BUILT_IN])
            if name in _ADVICE:
                hint = f" {_ADVICE[name]}"
            elif hasattr(np, known):
                hint = f" Did you mean np.{known}?"
            raise ValueError(f"The formula calls {name}(), which is not defined.{hint}")

    def evaluate(self, frame: Frame, used: Mask | None = None, counts: Floats | None = None) -> Any:
        """The value of the code on these rows.

        The first evaluation teaches the transforms, from the rows that are ``used``, each ``counts`` times.
        """

        def call(site: int, function: Any, /, *args: Any, **kwargs: Any) -> Any:
            if site in self.summaries:
                if self.summaries[site] is _UNKNOWN:
                    self.summaries[site] = function(*args, **kwargs)
                return self.summaries[site]
            if getattr(function, "__is_stateful_transform__", False):
                return self._transform(site, function, args, kwargs, frame, used, counts)
            if function is BUILT_IN["interaction"]:
                args = tuple(self._in_order(each, frame) for each in args)
            result = function(*args, **kwargs)
            if not self.learnt:
                self._learn(site, function, result, frame.n_rows)
            return result

        try:
            with np.errstate(all="ignore"):  # values that are not finite get an error of their own
                result = self._run(frame, call)
            result = self._in_order(result, frame)
        except MemoryError:
            raise
        except Exception as error:  # the code is the user's, so it can fail in any way
            _blame_text({name: settle(frame.columns[name]) for name in self.variables})
            raise ValueError(f"Cannot evaluate {self.source}: {error}") from error
        self.learnt = True
        return result

    def _in_order(self, result: Any, frame: Frame) -> Any:
        """Local code never sees the data's labels, so its row numbers must not be taken for them."""
        if self.is_local:
            return result
        if isinstance(result, Categories):
            return replace(result, values=frame.in_order(result.values))
        return frame.in_order(result)

    def _run(self, frame: Frame, call: Callable[..., Any]) -> Any:
        index = None if self.is_local else frame.labels()
        program = self.program
        names = {"_call": call, "_number": as_number}
        for position, slot in enumerate(program.slots):
            if slot in self.constants:
                names[f"_{position}"] = self.constants[slot]
            elif slot.role != "call" and slot.name in self.variables:
                values = frame.columns[slot.name]
                # C() only marks its integers, and a Series of them is a large share of a small fit.
                is_bare = self.is_local and slot.role == "label" and isinstance(values, np.ndarray)
                is_bare = is_bare and values.dtype.kind in "iu"
                names[f"_{position}"] = values if is_bare else as_series(values, slot, index)
            else:
                names[f"_{position}"] = BUILT_IN[slot.name]
        return eval(program.code, names)

    def _learn(self, site: int, function: Any, result: Any, n_rows: int) -> None:
        """Keep a summary such as ``x.mean()``, so that new rows meet the value that the fit used."""
        is_small = isinstance(result, np.ndarray | pd.Series) and 2 * result.size < n_rows
        if is_small or pd.api.types.is_scalar(result):
            self.summaries[site] = result
        elif not _needs_own_row_only(function):
            self.may_mix_rows = True

    def _transform(
        self,
        site: int,
        function: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        frame: Frame,
        used: Mask | None,
        counts: Floats | None,
    ) -> Any:
        """Calls a transform that learns, such as ``scale``, whose first argument holds the rows."""
        is_new, state = site not in self.states, self.states.setdefault(site, {})
        if not args or np.shape(args[0])[:1] == () or (self.is_local and counts is None):
            return function(*args, _state=state, **kwargs)
        values = self._in_order(args[0], frame)
        if len(values) != frame.n_rows:
            return function(values, *args[1:], _state=state, **kwargs)
        if isinstance(function, Spline) and used is not None:
            if function.sees_every_row:
                used = None
            else:  # a row that is left out need not be in range
                values = np.where(used, values, np.nan)
        missing = missing_rows(np.asarray(values)) if is_new else None
        if is_new and not (missing is None and used is None and counts is None):
            times = np.ones(frame.n_rows) if counts is None else counts
            times = times * (True if used is None else used) * (True if missing is None else ~missing)
            function(np.asarray(values)[_repeats(times)], *args[1:], _state=state, **kwargs)
        return function(values, *args[1:], _state=state, **kwargs)

    def forget(self) -> None:
        self.states, self.summaries, self.learnt = {}, {}, False

    def relearn(self, frame: Frame, used: Mask | None, counts: Floats | None) -> bool:
        """Learn as if each row appeared ``counts`` times, transforms from the ``used`` rows alone.

        Returns whether there was anything to learn.
        """
        if not self.learnt:
            self.evaluate(frame)
        if not self.states and not (self.summaries and counts is not None):
            return False
        if counts is not None:
            counts = np.where(np.isfinite(counts) & (counts > 0), counts, 0)  # only used rows were checked
            if counts.sum() > MAX_REPEATED_ROWS:
                raise ValueError(
                    f"{self.source} has to learn from the repeated rows, and freq_weights adds up to more "
                    f"than the limit of {MAX_REPEATED_ROWS:,} for that. Add it to the data as a column."
                )
        if self.summaries:
            self.states, self.summaries = {}, dict.fromkeys(self.summaries, _UNKNOWN)
            if counts is not None:
                rows = _repeats(counts)
                self.evaluate(frame.only(self.variables).take(rows), None if used is None else used[rows])
        self.states = {}
        self.evaluate(frame, used, counts)
        return True

    def __getstate__(self) -> bytes:
        # Plain pickle cannot carry the caller's modules, lambdas and local functions.
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))
