"""Refuses numbers too large or too small for floating point to carry through a fit or a prediction."""

import functools
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

import numpy as np

from estimix.aliases import Floats

# Variances are squares, so lengths need this much room on either side not to overflow or vanish.
SMALLEST_LENGTH, LARGEST_LENGTH = 1e-130, 1e130

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


def check_magnitudes(response: str, length: float, names: Sequence[str], reach: Floats) -> None:
    """Refuses units in which variances cannot be held.

    ``length`` is the response's, and ``reach`` holds the lengths of the rows of the inverted factor.
    """
    if not SMALLEST_LENGTH < length < LARGEST_LENGTH:
        raise out_of_range(f"The response {response!r}")
    for name, each in zip(names, reach.tolist(), strict=True):
        if not (SMALLEST_LENGTH < each < LARGEST_LENGTH and SMALLEST_LENGTH < each * length < LARGEST_LENGTH):
            raise out_of_range(f"The column {name!r}")


def out_of_range(what: str) -> ValueError:
    return ValueError(
        f"{what} is too large or too small for variances to be held in floating point. Rescale it."
    )


def refusing_overflow(predict: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Makes an overflow on new rows an error. Its NaN would pass for a row with a missing value."""

    @functools.wraps(predict)
    def checked(*args: Arguments.args, **options: Arguments.kwargs) -> Value:
        try:
            with np.errstate(over="raise"):
                return predict(*args, **options)
        except FloatingPointError:
            raise ValueError("new holds values so large that the prediction overflows.") from None

    return checked
