"""Stores a factor's levels and a formula's constants, whatever their type."""

import datetime as dt
import decimal
import re
import zoneinfo
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from estimix.storage.archive import FormatError
from estimix.storage.record import Fields, Key, Record

_UNITS = ("s", "ms", "us", "ns")
_SIDES = ("left", "right", "both", "neither")
_INT64 = -(2**63), 2**63 - 1
_LONGEST_DECIMAL = 400  # digits, or powers of ten
_ARRAYS = {"f": "numbers", "i": "integers", "u": "integers", "b": "booleans"}


def value_record(value: Any) -> Any:
    """Text, booleans, None and finite numbers stand for themselves. The rest are objects with a ``type``."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pd.Timestamp(value) if isinstance(value, np.datetime64) else pd.Timedelta(value)
    elif isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (str, bool, int):
        return value
    if value is pd.NA or value is pd.NaT:
        return {"type": "missing"}
    match value:
        case float():
            return value if np.isfinite(value) else {"type": "number", "value": value}
        case dt.datetime():
            time = pd.Timestamp(value)
            count = int(time.asm8.view(np.int64))
            return {"type": "datetime", "count": count, "unit": time.unit, "zone": zone_record(time.tz)}
        case dt.timedelta():
            span = pd.Timedelta(value)
            return {"type": "duration", "count": int(span.asm8.view(np.int64)), "unit": span.unit}
        case dt.date() | dt.time():
            return {"type": "date" if isinstance(value, dt.date) else "time", "text": value.isoformat()}
        case pd.Period():
            return _period_record(value)
        case pd.Interval():
            ends = {"left": value_record(value.left), "right": value_record(value.right)}
            return {"type": "interval", **ends, "closed": value.closed}
        case decimal.Decimal():
            return {"type": "decimal", "text": str(value)}
        case bytes():
            return {"type": "bytes", "text": value.hex()}
        case tuple() | list() | range():
            kind = "tuple" if isinstance(value, tuple) else "list"
            return {"type": kind, "items": [value_record(item) for item in value]}
        case set() | frozenset():
            return {"type": "set", "items": [value_record(item) for item in sorted(value, key=repr)]}
        case dict():
            return {"type": "mapping", "items": [value_record(item) for item in value.items()]}
        case np.ndarray() if value.ndim == 0:
            return value_record(value[()])
        case np.ndarray() if value.ndim == 2 and value.dtype.kind in "fiub":
            return {"type": "matrix", "values": value.astype(np.float64)}
        case np.ndarray() if value.ndim == 1:
            return {"type": "vector", "values": index_record(pd.Index(value, tupleize_cols=False))}
        case pd.Index():
            return {"type": "index", "values": index_record(value)}
        case pd.Series():
            values = index_record(pd.Index(value.array, tupleize_cols=False))
            return {"type": "series", "labels": index_record(value.index), "values": values}
    raise ValueError(
        f"{value!r:.60} has a type that a file cannot hold, {type(value).__name__}. Use numbers or text."
    )


# pandas renames its frequencies now and then, so a file has its own words for them.
_PERIODS = {"year": "Y", "quarter": "Q", "month": "M", "week": "W", "day": "D", "hour": "h", "minute": "min"}


def _period_record(period: pd.Period) -> Fields:
    code, _, anchor = period.freqstr.partition("-")
    for span, known in _PERIODS.items():
        if code == known:
            return {"type": "period", "span": span, "ends": anchor, "start": value_record(period.start_time)}
    raise ValueError(f"A file cannot hold periods of {period.freqstr!r}. Use their start times.")


def _read_period(record: Record) -> pd.Period:
    code, anchor = _PERIODS[record.choice("span", _PERIODS)], record.text("ends")
    record.require(isinstance(start := read_value(record, "start"), pd.Timestamp), "start", "a datetime")
    return pd.Period(start, f"{code}-{anchor}" if anchor else code)


def _read_decimal(record: Record) -> decimal.Decimal:
    value = decimal.Decimal(text := record.text("text"))
    is_short = value.is_finite() and max(len(text), abs(value.adjusted())) <= _LONGEST_DECIMAL
    record.require(is_short, "text", "a finite decimal")
    return value


def _read_datetime(record: Record) -> pd.Timestamp:
    time = pd.Timestamp(np.datetime64(record.integer("count", *_INT64), record.choice("unit", _UNITS)))  # type: ignore[call-overload]
    record.require(dt.MINYEAR <= time.year <= dt.MAXYEAR, "count", "a time in the years 1 to 9999")
    return time.tz_localize("UTC").tz_convert(read_zone(record, "zone")) if record.has("zone") else time


def _items(record: Record) -> list[Any]:
    return read_values(record, "items")


_READERS: dict[str, Callable[[Record], Any]] = {
    "missing": lambda r: pd.NA,
    "number": lambda r: float(r.number("value", finite=False)),
    "datetime": _read_datetime,
    "duration": lambda r: pd.Timedelta(np.timedelta64(r.integer("count", *_INT64), r.choice("unit", _UNITS))),  # type: ignore[call-overload]
    "date": lambda r: dt.date.fromisoformat(r.text("text")),
    "time": lambda r: dt.time.fromisoformat(r.text("text")),
    "period": _read_period,
    "interval": lambda r: pd.Interval(
        read_value(r, "left"), read_value(r, "right"), r.choice("closed", _SIDES)
    ),
    "decimal": _read_decimal,
    "bytes": lambda r: bytes.fromhex(r.text("text")),
    "list": _items,
    "tuple": lambda r: tuple(_items(r)),
    "set": lambda r: set(_items(r)),
    "mapping": lambda r: dict(_items(r)),
    "matrix": lambda r: r.floats("values", (None, None), finite=False),
    "vector": lambda r: read_index(r, "values").to_numpy(copy=True),
    "index": lambda r: read_index(r, "values"),
    "series": lambda r: pd.Series(read_index(r, "values").array, read_index(r, "labels")),
}


def read_value(record: Record, key: Key) -> Any:
    if (value := record.raw(key)) is None or type(value) in (str, bool, int, float):
        return value
    own = record.record(key)
    return _built(lambda: _READERS[own.choice("type", _READERS)](own), record, key)


def read_values(record: Record, key: Key, most: int = 2**31) -> list[Any]:
    items = record.items(key, most=most)
    return [read_value(items, at) for at in items]


def read_levels(record: Record, key: Key, most: int) -> list[Any]:
    """A list of at least one label, all different."""
    levels = read_values(record, key, most)
    is_distinct = _built(lambda: len(set(levels)) == len(levels), record, key)
    record.require(levels and is_distinct, key, "a list of distinct labels")
    record.require(not any(level is None or level is pd.NA for level in levels), key, "complete")
    return levels


def _built(build: Callable[[], Any], record: Record, key: Key) -> Any:
    """Python and pandas judge whether a date or an interval is valid."""
    try:
        return build()
    except FormatError:
        raise
    except (ValueError, TypeError, ArithmeticError, KeyError, OSError, NotImplementedError):
        record.fail(key, "a valid value of its type")


def zone_record(zone: dt.tzinfo | None) -> str | int | None:
    """An IANA name, or seconds east of UTC."""
    if zone is None:
        return None
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):  # zoneinfo's, or pytz's
        return name
    if (offset := zone.utcoffset(None)) is None:
        raise ValueError(f"The time zone {zone!r:.60} has no name. Convert to one such as 'Europe/Paris'.")
    return int(offset.total_seconds())


def read_zone(record: Record, key: Key) -> dt.tzinfo:
    if isinstance(record.raw(key), str):
        record.require(re.fullmatch(r"[\w+-]+(/[\w+-]+){0,2}", record.text(key)), key, "a time zone's name")
        return _built(lambda: zoneinfo.ZoneInfo(record.text(key)), record, key)
    return dt.timezone(dt.timedelta(seconds=record.integer(key, -86_399, 86_399)))


def index_record(index: pd.Index) -> Fields:
    """Any number of labels, as arrays where their type allows."""
    if isinstance(index, pd.MultiIndex):
        columns = [index_record(index.get_level_values(at)) for at in range(index.nlevels)]
        return {"type": "tuples", "columns": columns}
    return {"name": value_record(index.name), **_labels_record(index)}


def _labels_record(index: pd.Index) -> Fields:
    if isinstance(index, pd.CategoricalIndex):  # the categories that are not used are no part of the model
        return _labels_record(pd.Index(index.to_numpy(), tupleize_cols=False))
    kind = index.dtype.kind
    if isinstance(index, pd.DatetimeIndex):
        return {"type": "datetimes", "values": index.asi8, "unit": index.unit, "zone": zone_record(index.tz)}
    if isinstance(index, pd.TimedeltaIndex):
        return {"type": "durations", "values": index.asi8, "unit": index.unit}
    if (
        kind in _ARRAYS
        and (kind == "f" or not index.hasnans)
        and not (kind == "u" and index.max() > _INT64[1])
    ):
        dtype = {"f": np.float64, "b": np.bool_}.get(kind, np.int64)
        return {"type": _ARRAYS[kind], "values": index.to_numpy(dtype)}
    labels = index.tolist()
    if all(type(label) is str for label in labels):
        joined = np.frombuffer("".join(labels).encode(errors="surrogatepass"), np.uint8)
        return {"type": "texts", "utf8": joined, "lengths": np.fromiter(map(len, labels), np.int64)}
    return {"type": "values", "items": [value_record(label) for label in labels]}


def read_index(record: Record, key: Key, count: int | None = None, unique: bool = False) -> pd.Index:
    index = _built(lambda: _read_index(record.record(key)), record, key)
    record.require(count in (None, len(index)), key, f"{count} labels")
    record.require(not unique or _built(lambda: index.is_unique, record, key), key, "distinct labels")
    return index


def _read_index(record: Record) -> pd.Index:
    kind = record.choice("type", {*_ARRAYS.values(), "tuples", "datetimes", "durations", "texts", "values"})
    if kind == "tuples":
        return pd.MultiIndex.from_arrays([_read_index(each) for each in record.records("columns", most=100)])
    name = read_value(record, "name")
    if kind == "values":
        return pd.Index(_items(record), name=name, tupleize_cols=False)
    if kind == "texts":
        joined = record.array("utf8", np.uint8, (None,)).tobytes().decode(errors="surrogatepass")
        ends = np.cumsum(record.integers("lengths", (None,), 0, len(joined))).tolist()
        record.require(ends[-1:] in ([], [len(joined)]), "lengths", "those of the texts")
        return pd.Index([joined[start:end] for start, end in zip([0, *ends], ends, strict=False)], name=name)
    values = record.array(
        "values", {"numbers": np.float64, "booleans": np.bool_}.get(kind, np.int64), (None,)
    )
    if kind in ("datetimes", "durations"):
        values = values.view(f"{'M' if kind == 'datetimes' else 'm'}8[{record.choice('unit', _UNITS)}]")
    index = pd.Index(values, name=name)
    if kind == "datetimes" and record.has("zone"):
        return index.tz_localize("UTC").tz_convert(read_zone(record, "zone"))
    return index
