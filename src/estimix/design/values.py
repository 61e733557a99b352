"""One column, whatever holds it: its missing values, its kind, and its values as float64."""

import re
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from estimix._core.linalg.columns import all_finite
from estimix.aliases import Floats

# A NumPy array, or a pandas extension array (categorical, text, nullable, Arrow-backed, dates).
Values: TypeAlias = Any
Mask = NDArray[np.bool_]

_FLOAT64 = np.dtype(np.float64)
_NUMBER_OBJECTS = {"floating", "integer", "mixed-integer-float", "decimal", "empty"}
_LABELS_JUDGED = 2_000  # enough to tell, however many there are
# A number as people and spreadsheets write it: 1,5   1 234.5   $12   (3)   45%   <0.1   1e-3
_WRITTEN_NUMBER = re.compile(r"[\s'(<>$€£¥+\-−–]*[.,]?\d[\d\s.,'’_]*([eE][+\-−]?\d+)?[\s)%$€£¥\-]*")


def as_values(source: Any, what: str) -> Values:
    """The array behind a Series, list or array, without copying where that can be helped."""
    if isinstance(source, pd.Series | pd.Index):
        if isinstance(source.dtype, np.dtype):
            return source.to_numpy()
        source = source.array
    if isinstance(source, pd.api.extensions.ExtensionArray):
        is_dictionary = (
            isinstance(source.dtype, pd.ArrowDtype) and source.dtype.type is pd.CategoricalDtype.type
        )
        return source.__arrow_array__().to_pandas().array if is_dictionary else source
    if isinstance(source, np.ma.MaskedArray):
        holder = np.float64 if source.dtype.kind in "fiub" else object
        return np.where(np.ma.getmaskarray(source), np.nan, source.data.astype(holder))
    try:
        values = np.asarray(source)
    except ValueError as error:
        raise ValueError(f"{what} must have rows of equal length.") from error
    if values.ndim == 0:
        raise TypeError(f"{what} must be an array or a list, not {type(source).__name__}.")
    # NumPy turns the list ["a", nan] into the text "a", "nan".
    return np.asarray(source, dtype=object) if values.dtype.kind in "US" else values


def missing_rows(values: Values) -> Mask | None:
    """Which rows hold a missing value, or None if none does."""
    if isinstance(values, np.ndarray):
        if values.dtype.kind in "iub" or (values.dtype == _FLOAT64 and all_finite(values)):
            return None
    elif values.dtype.kind == "f":  # nullable and Arrow floats can hold NaN as well as NA
        values = values.to_numpy(np.float64, na_value=np.nan)
    missing = np.asarray(pd.isna(values))
    if missing.ndim == 2:
        missing = np.asarray(missing.any(axis=1))
    return missing if missing.any() else None


def settle(values: Values) -> Values:
    """Values as NumPy numbers or times where that is what they are. Labels are left alone."""
    dtype = values.dtype
    if isinstance(dtype, np.dtype):
        return _settle_objects(values) if dtype.kind == "O" and values.ndim == 1 else values
    if dtype.kind in "fiub":
        if values.isna().any():
            return values.to_numpy(np.float64, na_value=np.nan)
        return values.to_numpy(dtype.numpy_dtype if hasattr(dtype, "numpy_dtype") else dtype.subtype)
    if isinstance(dtype, pd.CategoricalDtype | pd.StringDtype | pd.DatetimeTZDtype):
        return values
    return _settle_objects(np.asarray(values, dtype=object))


def _settle_objects(values: Values) -> Values:
    held = pd.api.types.infer_dtype(values, skipna=True)
    if held in _NUMBER_OBJECTS or held == "boolean":
        missing = pd.isna(values)
        if held in ("integer", "boolean") and not missing.any():
            exact = np.array(values.tolist())
            if exact.dtype.kind in "iub":
                return exact
        return np.where(missing, np.nan, values).astype(np.float64)
    if held in ("date", "datetime", "datetime64"):
        return pd.to_datetime(values).array
    if held in ("timedelta", "timedelta64"):
        return pd.to_timedelta(values).array
    return values


def kind_of(values: Values) -> str:
    """Whether settled values are "numbers", "dates", "durations" or "labels"."""
    kind = values.dtype.kind
    return (
        "numbers" if kind in "fiubc" else "dates" if kind == "M" else "durations" if kind == "m" else "labels"
    )


def is_text(values: Values) -> bool:
    """Whether settled values are labels that nobody has declared to be categories."""
    return kind_of(values) == "labels" and not isinstance(values.dtype, pd.CategoricalDtype)


def level_label(level: Any) -> str:
    """One missing value turns an integer column into floats, which should not rename its levels."""
    return str(int(level) if isinstance(level, float) and level.is_integer() else level)


def as_floats(values: Values, what: str) -> Floats:
    """Values as float64, with NaN where they are missing. Dates and durations count days."""
    if type(values) is np.ndarray and values.dtype == _FLOAT64:
        return values if values.flags.aligned else values.copy()
    if values.ndim == 2 and values.dtype.kind not in "fiubc":
        return np.column_stack([as_floats(column, what) for column in values.T])
    values = settle(values)
    kind = values.dtype.kind
    if kind in "fiub":
        return values.astype(np.float64, copy=False)
    if kind == "c":
        raise TypeError(f"{what} holds complex numbers; it must be real.")
    if kind == "M":
        values = pd.to_datetime(values, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    if kind in "Mm":
        return np.asarray(pd.to_timedelta(values) / np.timedelta64(1, "D"))
    present = pd.Series(values).dropna()
    strays = present[pd.to_numeric(present.astype(object), errors="coerce").isna()]
    detail = f", such as {strays.iloc[0]!r}." if len(strays) else ". Convert it with pandas.to_numeric."
    raise ValueError(f"{what} must hold numbers, but holds text or categories{detail}")


def check_finite(values: Floats, what: str) -> None:
    """Refuse infinite values in numbers whose missing rows are gone."""
    if not all_finite(values):
        raise ValueError(f"{what} has an infinite value. Remove those rows, or set them to NaN to drop them.")


def refuse_numbers_as_text(labels: Values, counts: Any, name: str) -> None:
    """Refuse a text column that is mostly numbers, given its distinct values and their counts."""
    labels, counts = labels[:_LABELS_JUDGED], counts[:_LABELS_JUDGED]
    numeric = np.array([_WRITTEN_NUMBER.fullmatch(str(label)) is not None for label in labels], dtype=bool)
    if 2 * counts[numeric].sum() <= counts.sum():
        return
    labels = np.asarray(labels, dtype=object)
    strays = labels[pd.isna(pd.to_numeric(labels, errors="coerce"))]
    example = strays[0] if len(strays) else labels[0]
    raise ValueError(
        f"Column {name!r} is text, but most of its values look like numbers (it holds {example!r}). "
        "Convert it, for instance with decimal=, thousands= or na_values= in pandas.read_csv, "
        f"or write C({name}) if the values are categories."
    )
