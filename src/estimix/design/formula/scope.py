"""The names that a formula can use besides columns: the caller's own, then the built-in transforms."""

import builtins
import inspect
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from estimix.design.formula.splines import Spline, natural_spline
from estimix.design.limits import check_expansion, check_width
from estimix.design.values import level_label


@dataclass(frozen=True)
class Categories:
    """What ``C(values, contrasts, levels=...)`` gives: values marked as categories."""

    values: Any
    contrasts: Any = None
    levels: Any = None


def _log(x: Any, base: float | None = None) -> Any:
    # NumPy would take R's second argument for the place to write the result.
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _interaction(*factors: Any) -> Categories:
    """A level for each combination that occurs, named as in "a:b"."""
    codes, combinations = pd.MultiIndex.from_arrays(factors).factorize()
    labels = np.array([":".join(map(level_label, each)) for each in combinations], dtype=object)
    if len(set(labels)) < len(labels):
        raise ValueError("two combinations have the same name, because some levels hold a colon.")
    return Categories(labels[codes])


def _poly(x: Any, degree: int = 1, raw: bool = False, *, _state: dict[str, Any]) -> Any:
    check_width("The basis", degree)
    check_expansion("The basis", np.size(x), degree)
    # formulaic would scale rounding error up into a column that looks real.
    if not _state and not raw and degree >= len(np.unique(x)):
        raise ValueError("The degree must be less than the number of distinct values.")
    return TRANSFORMS["poly"](x, degree, raw, _state=_state)


_poly.__is_stateful_transform__ = True  # type: ignore[attr-defined]


# formulaic's exp10 is x**10, and its hashed and Q need its own materialiser.
BUILT_IN: dict[str, Any] = {
    **vars(builtins),
    **{name: value for name, value in TRANSFORMS.items() if name not in ("exp10", "hashed", "Q")},
    **{name: Spline(TRANSFORMS[name], is_periodic=name == "cc") for name in ("bs", "cc", "cr", "cs")},
    "ns": Spline(natural_spline, sees_every_row=True),
    "poly": _poly,
    "offset": TRANSFORMS["I"],
    "C": Categories,
    "factor": lambda values, levels=None: Categories(values, levels=levels),
    "interaction": _interaction,
    "log": _log,
    "sqrt": np.sqrt,
    "TRUE": True,
    "FALSE": False,
}


def caller_names() -> Mapping[str, Any]:
    """The variables visible at the line, outside estimix, that called it."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("estimix."):
        frame = frame.f_back
    if frame is None:
        return {}
    scopes, code, outer = [frame.f_locals], frame.f_code, frame.f_back
    # A lambda or inner function does not capture a name that appears only inside a string.
    while outer is not None:
        if outer.f_globals is frame.f_globals and any(code is inner for inner in outer.f_code.co_consts):
            scopes.append(outer.f_locals)
            code = outer.f_code
        outer = outer.f_back
    return ChainMap(*scopes, frame.f_globals)
