"""Evaluates the table's expressions in one cell: a number of rows, a number of columns and a route."""

import ast
import inspect
from functools import cache
from itertools import chain
from types import FunctionType
from typing import NamedTuple

import numpy as np

import estimix as ex
from benchmarks.catalogue.entry import ONE_ROUTE, VALUE_LIMITS
from benchmarks.catalogue.values import TOOLS, VALUES
from tools import api_reference

RESULT_PACKAGES = ("estimix", "statsmodels", "linearmodels", "benchmarks")
# Not calls to time: a warning, a record, what ex.mle forwards to, an abstract method and two refusals.
NO_WORK = {
    "ex.ConvergenceWarning",
    "ex.diagnostics.GelmanRubin",
    "mle_function",
    "Replications.summary",
    "Posterior.bootstrap",
    "GMMFit.check",
}


class Cell(NamedTuple):
    n: int
    p: int
    formula: bool


@cache
def compiled(expression):
    return compile(expression, expression, "eval")


@cache
def names_in(expression):
    return {node.id for node in ast.walk(ast.parse(expression)) if isinstance(node, ast.Name)}


@cache
def all_names(expression):
    """The names that an expression uses, directly or through its values."""
    names = names_in(expression)
    return names.union(*(all_names(VALUES[name]) for name in names & VALUES.keys()))


def limits_of(expression):
    """The limits of the values that an expression uses, or makes."""
    names = all_names(expression) | {name for name, made in VALUES.items() if made == expression}
    return [limit for name in sorted(names) for limit in VALUE_LIMITS.get(name, [])]


def route_limit(expression):
    """A mixture or a posterior holds the same arrays by either route, so its slow methods need only one."""
    reads_rows = names_in(expression) & {"given", "new", "features"}
    return ONE_ROUTE if all_names(expression) & {"mix", "blend", "post"} and not reads_rows else None


def unused(value):
    """A copy of a result that shares its data, so that what one call caches does not speed the next."""
    if isinstance(value, FunctionType) or not type(value).__module__.startswith(RESULT_PACKAGES):
        return value
    copy = object.__new__(type(value))
    for name, part in vars(value).items():
        vars(copy)[name] = part.copy() if type(part) is dict else unused(part) if name == "_results" else part
    return copy


class Scene:
    """The values of one size of data, each made on first use and kept."""

    def __init__(self):
        self._kept = {}

    def prepare(self, expression, cell):
        """A function that evaluates the expression, with everything that it names made beforehand."""
        values = {
            name: unused(self.value(VALUES[name], cell)) for name in names_in(expression) & VALUES.keys()
        }
        code, scope = (
            compiled(expression),
            TOOLS | cell._asdict() | values | {"rng": np.random.default_rng(0)},
        )
        return lambda: eval(code, scope)

    def value(self, expression, cell):
        key = self._key(expression, cell)
        if key not in self._kept:
            self._kept[key] = self.prepare(expression, cell)()
        return self._kept[key]

    def offer(self, expression, cell, result):
        """Keeps the result of a timed call if it is one of the values, to save making it again."""
        if expression in VALUES.values():
            self._kept.setdefault(self._key(expression, cell), unused(result))

    def forget_formulas(self):
        self._kept = {key: value for key, value in self._kept.items() if not key[1]}

    def _key(self, expression, cell):
        return expression, cell.formula and "formula" in all_names(expression)


def untimed(calls):
    """The functions, methods and properties in the API reference that none of these calls names."""
    scene = Scene()
    named = {id(target) for call in calls for target in _targets(scene, call.ours)}
    public = {}
    for title, target in chain.from_iterable(api_reference.chapters().values()):
        if callable(target) and target not in (ex.skewtnorm, *api_reference.result_classes()):
            public[title] = target
        public |= {f"{title}.{name}": member for name, member in api_reference.members(target).items()}
    return [name for name, target in public.items() if name not in NO_WORK and id(target) not in named]


def _targets(scene, expression):
    """The tools and attributes that an expression names, as their module or class defines them."""
    for node in ast.walk(ast.parse(expression)):
        if isinstance(node, ast.Name):
            yield TOOLS.get(node.id)
        elif isinstance(node, ast.Attribute) and _is_known(node.value):
            owner = scene.prepare(ast.unparse(node.value), Cell(100, 2, True))()
            yield getattr(owner if inspect.ismodule(owner) else type(owner), node.attr, None)


def _is_known(node):
    """Whether an expression stands alone: it uses no argument of a lambda, nor a name assigned beside it."""
    return names_in(ast.unparse(node)) <= {*TOOLS, *VALUES, *Cell._fields, "rng"}
