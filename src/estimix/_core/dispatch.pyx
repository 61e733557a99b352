"""Chooses the widest kernel that this CPU can run. The ESTIMIX_CPU variable caps the level."""

import importlib
import os

from numpy._core._multiarray_umath import __cpu_features__

from cpython.pycapsule cimport PyCapsule_GetPointer

REQUIREMENTS = {
    "baseline": (),
    "avx2": ("AVX2", "FMA3"),
    "avx512": ("AVX2", "FMA3", "AVX512F", "AVX512DQ", "AVX512VL"),
}

cdef const Kernel* chosen = NULL
cdef str chosen_level = ""


cdef const Kernel* current() noexcept nogil:
    return chosen


def available():
    """The levels that this CPU can run, narrowest first."""
    return [name for name, needs in REQUIREMENTS.items() if all(map(__cpu_features__.get, needs))]


def level():
    """The level in use."""
    return chosen_level


def use(name):
    """Switch to the widest available level up to `name`."""
    global chosen, chosen_level
    names = list(REQUIREMENTS)
    if name not in names:
        raise ValueError(f"ESTIMIX_CPU must be one of {names}, not {name!r}.")
    chosen_level = available()[:names.index(name) + 1].pop()
    module = importlib.import_module(f"estimix._core.kernel.{chosen_level}")
    chosen = <const Kernel*>PyCapsule_GetPointer(module.capsule, b"estimix kernel")


use(os.environ.get("ESTIMIX_CPU", "").lower() or "avx512")
