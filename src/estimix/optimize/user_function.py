"""A user's objective with its extra arguments, as ``optim`` and ``grid_search`` call it and keep it."""

import copy
import inspect
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from estimix.aliases import Floats
from estimix.inputs.parameters import numbers
from estimix.optimize.objective import Vector
from estimix.parallel.shipping import Parcel


class UserFunction:
    """``fn(params, *args)``. It pickles even if ``fn`` is a lambda."""

    def __init__(self, name: str, fn: Callable[..., Any], args: Any) -> None:
        if not callable(fn):
            raise TypeError(f"{name} must be a function, not {fn!r:.80}.")
        self._parcel = Parcel((fn, args if isinstance(args, tuple) else (args,)))

    def bound(self) -> Callable[[Floats], Any]:
        """The function of the parameters alone."""
        fn, args = self._parcel.value
        return (lambda params: fn(params, *args)) if args else fn

    def detached(self) -> Self:
        """The same function on copies of its arguments, for a result to keep."""
        fn, args = self._parcel.value
        return type(self)("fn", fn, tuple(map(private_copy, args)))


def private_copy(data: Any) -> Any:
    """A deep copy of ``data``, or the object itself if it cannot be copied, as a connection cannot."""
    try:
        return copy.deepcopy(data)
    except TypeError:
        return data


def takes_data(function: Callable[..., Any], data: Any) -> bool:
    """Whether ``data`` follows the parameters: it was given, or ``function`` requires it anyway."""
    if data is not None:
        return True
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return True
    return False


def checked_gradient(gradient: Callable[[Floats], Any], size: int, sign: float) -> Vector:
    """``sign`` times a user's gradient, as a vector of the right length."""

    def call(x: Floats) -> Floats:
        values = numbers("The value of gradient", gradient(x))
        if values.size != size:
            raise ValueError(
                f"gradient must return {size} values, one a parameter, not shape {values.shape}."
            )
        return sign * np.ravel(values)

    return call
