"""Reads ``s(...)``, ``te(...)`` and ``re(...)`` in a formula."""

import ast
import math
from collections import ChainMap
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

from estimix.design.formula.parser import Atom, argument_atom, as_call
from estimix.design.formula.scope import BUILT_IN
from estimix.design.limits import MAX_BASIS
from estimix.design.smooths.margin import FEWEST_VALUES
from estimix.inputs.arguments import check_count

DEFAULT_K = {"s": 20, "te": 7}
_USAGE = {"s": "s(x, k=, by=, period=)", "te": "te(a, b, k=, by=, period=)", "re": "re(g)"}
_COVARIATES = {"s": 1, "te": 2, "re": 1}
_AUTOMATIC = "Smoothness is chosen automatically. For a spline of fixed df, write ns(x, df=4)."
_OTHER_OPTIONS = {
    **dict.fromkeys(("sp", "fx", "df", "m", "spar"), _AUTOMATIC),
    "bs": "There is one basis, of penalised cubic splines, so leave it out.",
    "knots": "Knots are placed automatically, and k= sets the size of the basis.",
    "random": "For a random intercept, write re(g).",
}
_OTHER_BASES = {
    "re": "For a random intercept, write re(g).",
    **dict.fromkeys(("cc", "cp"), "For a cyclic smooth, give its period, as in s(day, period=365)."),
    **dict.fromkeys(("fs", "sz"), "For a curve in each level of a factor, write s(x, by=g)."),
}


class Spec(NamedTuple):
    """A term as it is written. ``k`` and ``periods`` have an entry for each of its ``covariates``."""

    label: str
    kind: str
    covariates: tuple[Atom, ...]
    by: Atom | None = None
    k: tuple[int, ...] = ()
    periods: tuple[float | None, ...] = ()

    @property
    def atoms(self) -> tuple[Atom, ...]:
        """The keys of its features. That of ``re`` is its own, since any column can stand for levels."""
        if self.kind == "re":
            return (Atom(self.label, True),)
        return self.covariates if self.by is None else (*self.covariates, self.by)


def smooth_kind(atom: Atom) -> str | None:
    """Which smooth the atom is a call of, if any."""
    kind = atom.text.partition("(")[0]
    return kind if atom.is_code and kind in _USAGE and as_call(atom) is not None else None


def read_spec(atom: Atom, kind: str, scope: Mapping[str, Any]) -> Spec:
    call, label = as_call(atom), atom.text
    assert call is not None
    options = {keyword.arg: keyword.value for keyword in call.keywords}
    for option, node in options.items():
        if kind == "re" or option not in ("k", "by", "period"):
            advice = _OTHER_BASES.get(getattr(node, "value", "")) if option == "bs" else None
            advice = advice or _OTHER_OPTIONS.get(str(option), f"Write {_USAGE[kind]}.")
            raise ValueError(f"{label} has {option}=, which {kind}() does not take. {advice}")
    count = _COVARIATES[kind]
    if len(call.args) != count:
        advice = " For a surface, write te(a, b). Options go by name." * (kind == "s" and len(call.args) > 1)
        advice += " For a level of each pair, write re(interaction(g, h))." * (
            kind == "re" and len(call.args) > 1
        )
        takes = "one variable" if count == 1 else "two variables"
        raise ValueError(f"Cannot read {label}: {kind}() takes {takes}, as in {_USAGE[kind]}.{advice}")
    covariates = tuple(map(_variable, call.args))
    if kind == "re":
        return Spec(label, kind, covariates)
    if len(set(covariates)) < count:
        raise ValueError(f"{label} has the same variable twice. Write s({covariates[0].text}).")
    by = _variable(options["by"]) if "by" in options and ast.unparse(options["by"]) != "None" else None
    sizes, periods = (_each(options.get(name), name, count, label, scope) for name in ("k", "period"))
    sizes = [DEFAULT_K[kind] if k is None else k for k in sizes]
    k = tuple(check_count(f"k in {label}", k, minimum=FEWEST_VALUES, maximum=MAX_BASIS) for k in sizes)
    for period in periods:
        is_number = isinstance(period, Real) and not isinstance(period, bool)
        if period is not None and not (is_number and 0 < period < math.inf):
            raise ValueError(f"period in {label} must be a positive number, not {period!r:.60}.")
    return Spec(label, kind, covariates, by, k, tuple(each and float(each) for each in periods))


def _variable(node: ast.expr) -> Atom:
    """A column's name may be quoted, as it is in options such as ``weights="w"``."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return Atom(node.value, False)
    return argument_atom(node)


def _each(node: ast.expr | None, name: str, count: int, label: str, scope: Mapping[str, Any]) -> list[Any]:
    """An option's value for each covariate."""
    if node is None:
        return [None] * count
    names: ChainMap[str, Any] = ChainMap({"c": lambda *values: values}, {"pi": math.pi}, BUILT_IN)
    is_vector = isinstance(node, ast.Call) and ast.unparse(node.func) == "c"  # R's
    try:
        value = eval(ast.unparse(node), {}, names if is_vector else names.new_child(scope))  # type: ignore[arg-type]
    except Exception as error:  # the code is the user's, so it can fail in any way
        raise ValueError(f"Cannot evaluate {name}= in {label}: {error}") from error
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    if len(values) != count or (name == "period" and count > 1 and not isinstance(value, list | tuple)):
        example = "(None, 365)" if name == "period" else "(5, 8)"
        wanted = "one number" if count == 1 else f"a value for each variable, such as {name}={example}"
        raise ValueError(f"{name} in {label} must be {wanted}.")
    return values
