"""The fixed list of what a saved formula may do. Nothing else can be reached from a file.

An entry names its parameters, in order, each with what it may be given:

- ``name``: rows, or one number, text or date
- ``name:table``: also a constant list, vector or mapping
- ``name:lookup``: a constant table, or a function
- ``name:list``: a list of such arguments
- any other suffix: a constant that passes that test in ``SETTINGS``

Those after ``*`` go by keyword only. No entry looks up anything by a text, and none takes a size.
"""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from estimix.design.formula.expression import as_number
from estimix.design.formula.scope import BUILT_IN

LARGEST_SETTING = 10_000  # of a lag, a window or a number of digits
# Files keep these names, which pandas is retiring.
_RESPELT = {"dayofyear": "day_of_year", "dayofweek": "day_of_week", "weekday": "day_of_week"}
TYPES = {"int": int, "float": float, "bool": bool, "str": str}
_TYPE_NAMES = {*TYPES, "category", "string", "boolean", "Int64", "Float64", "float32", "float64"} | {
    f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}


def _matches(pattern: str) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, str) and re.fullmatch(pattern, value) is not None


def _is_whole(value: Any) -> bool:
    return value is None or (isinstance(value, int) and abs(value) <= LARGEST_SETTING)


_is_word = _matches(r"[\w-]{1,20}")
# For each kind of setting, its test and the words for it.
SETTINGS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "whole": (_is_whole, f"a whole number within {LARGEST_SETTING:,}"),
    "flag": (lambda value: isinstance(value, bool), "True or False"),
    "word": (_is_word, "one short word"),
    "window": (lambda value: _is_whole(value) or _is_word(value), "a number of rows or a span of time"),
    "type": (
        lambda value: isinstance(value, str) and value in _TYPE_NAMES,
        "int, float, bool, str or 'category'",
    ),
    "pattern": (_matches(r"[^\\*+?{}()\[\]]{0,200}"), "plain text, or alternatives with |"),
    "format": (_matches(r"(%[a-zA-Z]|[^%]){0,40}"), "a short format of dates"),
    "edges": (lambda value: np.ndim(value) == 1, "a list of edges"),
    "keys": (lambda value: isinstance(value, str | int | list), "levels of the index"),
}


class Operation(NamedTuple):
    """``takes`` lists what its first argument may be, and ``gives`` its result, such as rows or groups."""

    function: Callable[..., Any]
    parameters: str
    takes: tuple[str, ...] = ("rows",)
    gives: str = "rows"


def _plain(value: Any) -> Any:
    """An operand as numbers or times. Python's own integers and texts could grow without bound."""
    if isinstance(value, str | bytes):
        raise TypeError("this needs numbers, not text.")
    if hasattr(value, "astype") and value.dtype.kind in "OSUT":
        return value.astype(np.float64)
    return value


def _numeric(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **options: function(*map(_plain, args), **{k: _plain(v) for k, v in options.items()})


def _counting(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: function(*map(as_number, args))


def _method(path: str) -> Callable[..., Any]:
    find = operator.attrgetter(path)
    return lambda own, *args, **options: find(own)(*args, **options)


def _attribute(path: str) -> Callable[[Any], Any]:
    accessor, dot, name = path.rpartition(".")
    return operator.attrgetter(accessor + dot + _RESPELT.get(name, name))


def _astype(values: Any, dtype: str) -> Any:
    return values.astype(TYPES.get(dtype, dtype))


def _item(values: Any, key: Any) -> Any:
    if np.ndim(key) != 1:
        raise TypeError("a table is looked up by a column.")
    return values[key]


_UFUNCS = """
abs absolute fabs sign negative reciprocal sqrt cbrt square exp exp2 expm1 log log2 log10 log1p
sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh deg2rad rad2deg radians degrees
floor ceil trunc rint isnan isinf isfinite logical_not logical_and logical_or logical_xor
add subtract multiply divide floor_divide mod fmod power float_power maximum minimum fmax fmin
hypot arctan2 logaddexp heaviside equal not_equal greater greater_equal less less_equal
""".split()  # noqa: SIM905
_SPECIAL = ("expit", "logit", "ndtr", "ndtri", "erf", "gammaln", "boxcox", "boxcox1p", "xlogy")
UFUNCS: dict[str, Any] = {
    **{f"np.{name}": getattr(np, name) for name in _UFUNCS},
    **{f"special.{name}": getattr(special, name) for name in _SPECIAL},
}
_FUNCTIONS: dict[str, tuple[Callable[..., Any], str]] = {
    "I": (BUILT_IN["I"], "x"),
    "C": (BUILT_IN["C"], "x"),
    "interaction": (BUILT_IN["interaction"], "a b c d e f g h"),
    "lag": (BUILT_IN["lag"], "x offset:whole"),
    "log": (BUILT_IN["log"], "x base"),
    "abs": (abs, "x"),
    "round": (round, "x ndigits:whole"),
    "np.where": (np.where, "condition x y"),
    "np.select": (np.select, "condlist:list choicelist:list default"),
    "np.clip": (np.clip, "a a_min a_max * min max"),
    "np.round": (np.round, "a decimals:whole"),
    "np.around": (np.around, "a decimals:whole"),
    "np.nan_to_num": (np.nan_to_num, "x * nan posinf neginf"),
    "np.isin": (np.isin, "element test_elements:table * invert:flag"),
    "np.digitize": (np.digitize, "x bins:edges right:flag"),
    "np.interp": (np.interp, "x xp:edges fp:edges left right"),
    "np.searchsorted": (np.searchsorted, "a:edges v side:word"),
    "np.float64": (np.float64, "x"),
    "np.asarray": (np.asarray, "a"),
    "np.array": (np.array, "a"),
    "np.column_stack": (np.column_stack, "tup:list"),
    "pd.cut": (
        pd.cut,
        "x bins:edges right:flag labels:table * include_lowest:flag precision:whole ordered:flag",
    ),
    "pd.isna": (pd.isna, "obj"),
    "pd.notna": (pd.notna, "obj"),
    "pd.to_numeric": (pd.to_numeric, "arg errors:word"),
    "pd.to_datetime": (pd.to_datetime, "arg * format:format errors:word unit:word utc:flag dayfirst:flag"),
    "pd.to_timedelta": (pd.to_timedelta, "arg unit:word"),
    "pd.Categorical": (pd.Categorical, "values categories:table ordered:flag"),
}
# What each name stood for in the formula, by which a function is known under any alias.
NAMES = {id(function): name for name, function in reversed(UFUNCS.items())}
NAMES |= {id(function): name for name, (function, _) in _FUNCTIONS.items()}
NAMES |= {id(BUILT_IN["factor"]): "C", id(pow): "**"}

_METHODS = {
    **dict.fromkeys(("abs", "isna", "isnull", "notna", "notnull", "to_numpy"), ""),
    **dict.fromkeys(("eq", "ne", "lt", "le", "gt", "ge", "combine_first"), "other"),
    **dict.fromkeys(("where", "mask"), "cond other"),
    "clip": "lower upper",
    "round": "decimals:whole",
    "fillna": "value",
    "between": "left right inclusive:word",
    "isin": "values:table",
    "replace": "to_replace:table value:table",
    "map": "arg:lookup na_action:word",
    "apply": "func:function",
    "pipe": "func:function",
    **{f"str.{name}": "" for name in ("lower", "upper", "title", "len")},
    **{f"str.{name}": "to_strip" for name in ("strip", "lstrip", "rstrip")},
    **{f"str.{name}": "pat:table na" for name in ("startswith", "endswith")},
    "str.contains": "pat:pattern case:flag * na regex:flag",
    "str.slice": "start:whole stop:whole step:whole",
    "str.get": "i:whole",
    **{f"dt.{name}": "" for name in ("total_seconds", "normalize", "day_name", "month_name")},
    **{f"dt.{name}": "freq:word" for name in ("floor", "to_period")},
    "dt.strftime": "date_format:format",
}
_LAGS = {"shift": "periods:whole * fill_value", "diff": "periods:whole", "pct_change": "periods:whole"}
_FILLS = dict.fromkeys(("ffill", "bfill"), "* limit:whole")
_CALENDAR = (
    "year quarter month day hour minute second dayofweek day_of_week weekday dayofyear day_of_year date"
)
_CALENDAR += " days_in_month is_month_start is_month_end"
_ATTRIBUTES = [
    *("values", "cat.codes", "dt.days", "dt.seconds", "index"),
    *(f"{accessor}.{name}" for accessor in ("dt", "index") for name in _CALENDAR.split()),
]
_COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_GROUPED = ("rows", "groups")

OPERATIONS: dict[str, Operation] = {
    "+": Operation(_counting(operator.add), "a b"),
    "-": Operation(_counting(operator.sub), "a b"),
    "*": Operation(_counting(_numeric(operator.mul)), "a b"),
    "/": Operation(_numeric(operator.truediv), "a b"),
    "//": Operation(_numeric(operator.floordiv), "a b"),
    "%": Operation(_numeric(operator.mod), "a b"),
    "**": Operation(_numeric(operator.pow), "a b"),
    "&": Operation(operator.and_, "a b"),
    "|": Operation(operator.or_, "a b"),
    "^": Operation(operator.xor, "a b"),
    "negative": Operation(_counting(operator.neg), "a"),
    "positive": Operation(operator.pos, "a"),
    "not": Operation(operator.invert, "a"),
    "item": Operation(_item, "table:table key"),
    "matrix_column": Operation(lambda matrix, at: matrix[:, at], "matrix at:whole"),
    **{sign: Operation(getattr(operator, name), "a b") for sign, name in _COMPARISONS.items()},
    **{name: Operation(_numeric(each), "a b"[: 2 * each.nin]) for name, each in UFUNCS.items()},
    **{name: Operation(*entry) for name, entry in _FUNCTIONS.items()},
    **{f".{name}": Operation(_attribute(name), "self") for name in _ATTRIBUTES},
    **{f".{name}()": Operation(_method(name), f"self {own}") for name, own in _METHODS.items()},
    **{
        f".{name}()": Operation(_method(name), f"self {own}", _GROUPED)
        for name, own in (_LAGS | _FILLS).items()
    },
    **{
        f".{name}()": Operation(_numeric(_method(name)), "self other * fill_value")
        for name in ("add", "sub", "mul", "multiply", "div", "divide", "truediv", "pow", "mod", "floordiv")
    },
    ".dt.isocalendar()": Operation(_method("dt.isocalendar"), "self", gives="calendar"),
    **{f".{name}": Operation(operator.attrgetter(name), "self", ("calendar",)) for name in ("year", "week")},
    ".astype()": Operation(_astype, "self dtype:type"),
    ".groupby()": Operation(
        _method("groupby"), "self by:list * level:keys sort:flag observed:flag", gives="groups"
    ),
    ".rolling()": Operation(
        _method("rolling"),
        "self window:window min_periods:whole center:flag * closed:word",
        _GROUPED,
        "window",
    ),
    **{
        f".{name}()": Operation(_method(name), "self", ("window",))
        for name in ("mean", "median", "sum", "std", "var", "min", "max", "count")
    },
}
