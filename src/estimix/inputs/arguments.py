"""Checks on scalar options, worded alike in every estimator."""

import difflib
import operator
from collections.abc import Collection, Iterable
from numbers import Real
from typing import Any

import numpy as np

from estimix.aliases import Seed


def suggestion(word: str, known: Iterable[str]) -> str:
    """' Did you mean ...?' for the known word nearest to a misspelt one, or ''."""
    by_lower = {name.lower(): name for name in known}
    near = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[near[0]]!r}?" if near else ""


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """The entry of ``choices`` that ``value`` spells, in any letter case."""
    if not isinstance(value, str):
        raise TypeError(f"{name} must be one of {list(choices)}, not {value!r}.")
    for choice in choices:
        if choice.lower() == value.lower():
            return choice
    raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}.{suggestion(value, choices)}")


def check_count(name: str, value: Any, minimum: int = 1, maximum: int | None = None) -> int:
    """``value`` as an int within the limits."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    count = operator.index(value)
    if count < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {count}.")
    if maximum is not None and count > maximum:
        raise ValueError(f"{name} is {count:,}, past the limit of {maximum:,}.")
    return count


def check_flag(name: str, value: Any) -> bool:
    """``value`` as a bool. Text such as "no" would count as true, so it is refused."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def random_generator(seed: Seed) -> np.random.Generator:
    """``numpy.random.default_rng(seed)``, with an error that names the argument."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise type(error)(f"seed must be None, an integer from 0 up, or a Generator, not {seed!r}.") from None


def check_level(level: Any, name: str = "level") -> float:
    """A confidence level, or another share, strictly between 0 and 1."""
    if not isinstance(level, float | Real):
        raise TypeError(f"{name} must be a number between 0 and 1, not {level!r:.80}.")
    if not 0 < float(level) < 1:
        raise ValueError(f"{name} must lie between 0 and 1, not {level!r}. A percentage is written as 0.95.")
    return float(level)
