"""What the transforms that learn from the rows have learnt: centres, polynomials and knots."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from estimix.design.formula.scope import BUILT_IN
from estimix.design.limits import MAX_COLUMNS
from estimix.storage.record import Fields, Record

MAX_DEGREE = 20  # of a B-spline
_EXTRAPOLATIONS = ("raise", "clip", "na", "zero", "extend")
_CUBIC = ("df", "knots", "lower_bound", "upper_bound", "constraints")
# Each transform's name in a file, and its parameters after the first.
_KNOWN = {
    **dict.fromkeys(("scale", "center", "standardize"), ("scale", ())),
    "poly": ("poly", ("degree", "raw")),
    "bs": ("bs", ("df", "knots", "degree", "include_intercept", "lower_bound", "upper_bound")),
    "ns": ("ns", ("df", "knots", "intercept", "lower_bound", "upper_bound")),
    **dict.fromkeys(("cr", "cs"), ("cr", _CUBIC)),
    "cc": ("cc", _CUBIC),
}
TRANSFORMS = {id(BUILT_IN[name]): entry for name, entry in _KNOWN.items()}


def transform_record(
    function: Any, args: list[Any], options: dict[str, Any], state: dict[str, Any]
) -> Fields:
    """``args`` are those after the rows."""
    name, parameters = TRANSFORMS[id(function)]
    given = dict(zip(parameters, args, strict=False)) | options
    if name == "scale":
        learnt = {
            key: None if state[key] is None else np.array(state[key], float, ndmin=1)
            for key in ("center", "scale")
        }
        return {"op": name, **learnt}
    if name == "poly":
        fields = {"op": name, "degree": int(given.get("degree", 1))}
        if given.get("raw"):
            return fields
        return fields | {
            key: np.array([value for _, value in sorted(state[own].items())], float)
            for key, own in (("alpha", "alpha"), ("squared_norms", "norms2"))
        }
    constraints = state.get("constraints")
    return {
        "op": name,
        "knots": np.array(state["knots"], float),
        "range": np.array(state["range"], float),
        "extrapolation": options.get("extrapolation"),
        "degree": int(given.get("degree", 3)),
        "intercept": bool(given.get("include_intercept", given.get("intercept"))),
        "periodic": name == "cc" and None not in (options.get("lower_bound"), options.get("upper_bound")),
        "constraints": None if constraints is None else np.array(constraints, float, ndmin=2),
    }


def _read_scale(record: Record) -> Callable[[Any], Any]:
    state: dict[str, Any] = {"ddof": 1}
    for key in ("center", "scale"):
        state[key] = record.floats(key, (None,)) if record.has(key) else None
        record.require(state[key] is None or 0 < len(state[key]) <= MAX_COLUMNS, key, "one number a column")
    return partial(BUILT_IN["scale"], _state=state)


def _read_poly(record: Record) -> Callable[[Any], Any]:
    degree, state = record.integer("degree", 1, MAX_COLUMNS), {}
    if record.has("alpha"):
        state["alpha"] = dict(enumerate(record.floats("alpha", (degree,))))
        state["norms2"] = dict(enumerate(record.floats("squared_norms", (degree + 1,), low=0)))
    return _of_a_vector(partial(BUILT_IN["poly"], degree=degree, raw=not state, _state=state))


def _read_spline(record: Record) -> Callable[[Any], Any]:
    name, knots = record.text("op"), record.floats("knots", (None,))
    degree = record.integer("degree", 0, MAX_DEGREE) if name == "bs" else 3
    fewest = 2 * degree + 2 if name in ("bs", "ns") else 2
    record.require(fewest <= len(knots) <= MAX_COLUMNS, "knots", f"from {fewest} to {MAX_COLUMNS:,} numbers")
    # formulaic takes the knots of bs() in the order given.
    record.require(name == "bs" or (knots[1:] >= knots[:-1]).all(), "knots", "in order")
    ends = {"lower_bound": float(knots[0]), "upper_bound": float(knots[-1])}
    state = {"knots": knots, "range": tuple(record.floats("range", (2,))), **ends}
    options: dict[str, Any] = {"df": len(knots)}  # by which the basis is checked against the limits
    if record.has("extrapolation"):
        options["extrapolation"] = record.choice("extrapolation", _EXTRAPOLATIONS)
    if name == "bs":
        options |= {"degree": degree, "include_intercept": record.flag("intercept")}
    elif name == "ns":
        options["intercept"] = record.flag("intercept")
    else:
        width, constraints = len(knots) - (name == "cc"), None
        if record.has("constraints"):
            constraints = record.floats("constraints", (None, width))
            record.require(0 < len(constraints) < width, "constraints", "fewer than the basis has columns")
        state |= {"cyclic": name == "cc", "constraints": constraints}
        options |= ends if record.flag("periodic") else {}
    return _of_a_vector(partial(BUILT_IN[name], _state=state, **options))


def _of_a_vector(basis: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def call(x: Any) -> Any:
        if np.ndim(x) != 1:
            raise ValueError("a basis needs one number a row.")
        return basis(x if np.asarray(x).dtype.kind in "fiub" else np.asarray(x, np.float64))

    return call


READERS = {"scale": _read_scale, "poly": _read_poly, **dict.fromkeys(("bs", "ns", "cr", "cc"), _read_spline)}
