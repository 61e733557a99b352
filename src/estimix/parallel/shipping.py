"""Packs a function, and the user's code behind it, for another process."""

import functools
import os
import pickle
import sys
import threading
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from estimix.caching import cached_property

# Keyed by process, because a forked child must not inherit a lock that another thread held.
_registry_locks: dict[int, threading.Lock] = {}


class Parcel:
    """Carries a value that ``pickle`` would refuse, such as a lambda. Within a process nothing is copied."""

    def __init__(self, value: Any, *, with_user_code: bool = False) -> None:
        self.value = value
        self.with_user_code = with_user_code

    @cached_property
    def packed(self) -> bytes:
        """The pickled value, made once however many batches carry it."""
        if self.with_user_code:
            try:
                return _dumps_with_user_code(self.value)
            except (pickle.PicklingError, TypeError, RuntimeError):
                pass  # A module holds something like a lock or an open file, so a worker must import it.
        return cloudpickle.dumps(self.value)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (self.packed,)


def _unpack(packed: bytes) -> Parcel:
    return Parcel(pickle.loads(packed))


def _dumps_with_user_code(value: Any) -> bytes:
    """Pickles functions from the user's own modules as they are now, and not as names to import.

    A worker that imported them would miss a setting changed since, or a reload in a notebook, and would
    quietly compute something else. A worker on another machine might not have them at all.
    """
    with _registry_locks.setdefault(os.getpid(), threading.Lock()):
        already = cloudpickle.list_registry_pickle_by_value()
        modules = [module for module in _user_modules() if module.__name__ not in already]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            return cloudpickle.dumps(value)
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)


def _user_modules() -> list[ModuleType]:
    """Loaded modules that belong to neither Python, estimix nor a folder of installed packages."""
    installed = tuple(os.path.join(folder, "") for folder in sys.path if _holds_packages(folder))
    modules = []
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        if type(module) is not ModuleType or package in sys.stdlib_module_names or package == "estimix":
            continue
        file = vars(module).get("__file__") or ""
        if file.endswith(".py") and not file.startswith(installed) and module.__name__ == name:
            modules.append(module)
    return modules


@functools.cache
def _holds_packages(folder: str) -> bool:
    return any(Path(folder).glob("*.dist-info"))
