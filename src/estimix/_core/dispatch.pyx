"""Chooses the widest kernel that this CPU can run. The ESTIMIX_CPU variable caps the level."""

import importlib
import os

from cpython.pycapsule cimport PyCapsule_GetPointer


cdef extern from "estimix/cpu.h":
    void ex_cpuid(unsigned leaf, unsigned* registers)
    unsigned ex_saved_state()

cdef enum:
    EAX, EBX, ECX, EDX

EXTENDED = 0x80000000  # CPUID's second range of leaves
# By CPUID leaf and register, each feature's bit. The names are Linux's: pni is SSE3, and abm is LZCNT.
BITS = {
    (1, ECX): {
        "pni": 0, "ssse3": 9, "fma": 12, "sse4_1": 19, "sse4_2": 20, "movbe": 22, "popcnt": 23, "osxsave": 27,
        "avx": 28, "f16c": 29,
    },
    (7, EBX): {
        "bmi1": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512cd": 28, "avx512bw": 30,
        "avx512vl": 31,
    },
    (EXTENDED + 1, ECX): {"abm": 5},
}
# The bits of XCR0 by which the system promises to save the 256-bit and the 512-bit registers.
SAVED = {"ymm": 0x06, "zmm": 0xE6}

# All that any compiler may use under a level's flags: x86-64-v3 and v4, as MSVC's /arch does.
AVX2 = {"pni", "ssse3", "sse4_1", "sse4_2", "popcnt", "avx", "avx2", "fma", "f16c", "bmi1", "bmi2", "abm"}
AVX2 |= {"movbe", "ymm"}
REQUIREMENTS = {
    "baseline": set(),
    "avx2": AVX2,
    "avx512": AVX2 | {"avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl", "zmm"},
}

cdef const Kernel* chosen = NULL
cdef str chosen_level = ""


cdef const Kernel* current() noexcept nogil:
    return chosen


cdef int family_number(str name) except -1:
    cdef int number = chosen.find_family(name.encode())
    if number < 0:
        raise ValueError(f"No kernel is registered as {name!r}.")
    return number


def features():
    """The features in BITS and SAVED that this CPU and system have."""
    cdef unsigned registers[4]
    found = set()
    for (leaf, register), bits in BITS.items():
        ex_cpuid(leaf & EXTENDED, registers)  # the first leaf of a range gives its last
        if leaf <= registers[<int>EAX]:
            ex_cpuid(leaf, registers)
            found |= {name for name, bit in bits.items() if registers[<int>register] >> <int>bit & 1}
    if "osxsave" in found:
        found |= {name for name, mask in SAVED.items() if ex_saved_state() & mask == mask}
    return found


def available():
    """The levels that this CPU can run, narrowest first."""
    found = features()
    return [name for name, needs in REQUIREMENTS.items() if needs <= found]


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
