"""Checked access to the fields of a file. A checksum can be recomputed, so no field is trusted."""

import math
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.storage.archive import FormatError

Fields = dict[str, Any]  # what is written: dicts, lists, text, numbers, None and arrays
Key = str | int
Shape = tuple[int | None, ...]  # None allows any length

LARGEST_COUNT = 2**53


class Record:
    """An object or a list of the document. Each reader returns its type, or raises an error naming the field.

    A list's keys are its positions. ``functions`` are those that the user passed to ``load``.
    """

    def __init__(
        self, fields: Fields | list[Any], functions: Mapping[str, Callable[..., Any]], path: str = ""
    ) -> None:
        self._fields = dict(enumerate(fields)) if isinstance(fields, list) else fields
        self.functions, self._path = functions, path

    def __iter__(self) -> Iterator[Any]:
        return iter(self._fields)

    def has(self, key: Key) -> bool:
        """Whether the field is there and not null. One added by a later release is absent from old files."""
        return self.raw(key) is not None

    def raw(self, key: Key) -> Any:
        """The field, unchecked."""
        return self._fields.get(key)  # type: ignore[arg-type]

    def fail(self, key: Key, wanted: str) -> NoReturn:
        """``wanted`` completes "must be"."""
        raise FormatError(f"it was altered: the field {self._name(key)!r:.200} must be {wanted}.")

    def require(self, condition: Any, key: Key, wanted: str) -> None:
        if not condition:
            self.fail(key, wanted)

    def record(self, key: Key) -> "Record":
        return Record(self._typed(key, dict, "an object"), self.functions, self._name(key))

    def items(self, key: Key, count: int | None = None, most: int = LARGEST_COUNT) -> "Record":
        """A list, of exactly ``count`` items or at ``most`` so many."""
        items = self._typed(key, list, "a list")
        self.require(count in (None, len(items)), key, f"a list of {count} items")
        self.require(len(items) <= most, key, f"a list of at most {most:,} items")
        return Record(items, self.functions, self._name(key))

    def records(self, key: Key, count: int | None = None, most: int = LARGEST_COUNT) -> list["Record"]:
        items = self.items(key, count, most)
        return list(map(items.record, items))

    def text(self, key: Key) -> str:
        return self._typed(key, str, "text")

    def texts(self, key: Key, count: int | None = None, most: int = LARGEST_COUNT) -> tuple[str, ...]:
        items = self.items(key, count, most)
        return tuple(map(items.text, items))

    def names(self, key: Key, count: int | None = None, most: int = LARGEST_COUNT) -> tuple[str, ...]:
        """Texts, all different."""
        names = self.texts(key, count, most)
        self.require(len(set(names)) == len(names), key, "a list with no repeats")
        return names

    def choice(self, key: Key, choices: Collection[str]) -> str:
        """A later release may add a choice without a new version, so the error allows for that."""
        if (text := self.text(key)) not in choices:
            raise FormatError(
                f"its field {self._name(key)!r:.200} is {text!r:.60}, which this release does not know. "
                "It comes from a newer estimix, or was altered."
            )
        return text

    def flag(self, key: Key) -> bool:
        return self._typed(key, bool, "true or false")

    def integer(self, key: Key, low: int = 0, high: int = LARGEST_COUNT) -> int:
        """Both ends are allowed."""
        value = self._typed(key, int, "a whole number")
        self.require(low <= value <= high, key, f"from {low:,} to {high:,}")
        return value

    def number(self, key: Key, low: float = -math.inf, high: float = math.inf, finite: bool = True) -> float:
        """An int stays an int. Unless ``finite``, NaN and an infinity within the ends are allowed."""
        value = self.raw(key)
        if not finite and isinstance(value, str) and value in ("nan", "inf", "-inf"):
            value = float(value)
        elif type(value) not in (int, float) or not abs(value) <= sys.float_info.max:
            self.fail(key, "a finite number" if finite else "a number")
        elif abs(value) > LARGEST_COUNT:
            value = float(value)
        self.require(not (value < low or value > high), key, f"from {low:g} to {high:g}")
        return value

    def positive(self, key: Key) -> float:
        return self.number(key, sys.float_info.min)

    def floats(self, key: Key, shape: Shape, finite: bool = True, low: float = -math.inf) -> Floats:
        array = self.array(key, np.float64, shape)
        self.require(not finite or np.isfinite(array).all(), key, "finite")
        self.require(low == -math.inf or not (array < low).any(), key, f"at least {low:g}")
        return array

    def integers(self, key: Key, shape: Shape, low: int = 0, high: int = LARGEST_COUNT) -> Ints:
        """Both ends are allowed."""
        array = self.array(key, np.int64, shape)
        self.require(((low <= array) & (array <= high)).all(), key, f"from {low:,} to {high:,}")
        return array.astype(np.intp, copy=False)

    def flags(self, key: Key, shape: Shape) -> np.ndarray:
        return self.array(key, np.bool_, shape)

    def array(self, key: Key, dtype: type, shape: Shape) -> np.ndarray:
        array = self._typed(key, np.ndarray, "an array")
        fits = array.ndim == len(shape) and all(
            wanted in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
        )
        if not fits or array.dtype != dtype:
            sizes = " by ".join("any number" if size is None else str(size) for size in shape)
            self.fail(key, f"an array of {np.dtype(dtype)}, {sizes}")
        return array

    def _typed(self, key: Key, kind: type, wanted: str) -> Any:
        if type(value := self.raw(key)) is not kind:
            self.fail(key, wanted)
        return value

    def _name(self, key: Key) -> str:
        return f"{self._path}[{key}]" if isinstance(key, int) else f"{self._path}.{key}".lstrip(".")
