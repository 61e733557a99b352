"""Builds the Cython core.

ESTIMIX_CHECKED=1 turns bounds checks and debugging symbols on. ESTIMIX_JOBS runs Cython in so many processes.
"""

import os
import sysconfig
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup

CORE = Path("src/estimix/_core")
CHECKED = os.environ.get("ESTIMIX_CHECKED") == "1"

# This is the platform being built for, also in a cross build. A universal2 build has an x86-64 half.
PLATFORM = sysconfig.get_platform()
MSVC = PLATFORM.startswith("win")
UNIVERSAL = PLATFORM.endswith("universal2")
X86 = UNIVERSAL or PLATFORM.endswith(("x86_64", "amd64", "i686", "win32"))

# These two -fno flags let loops vectorise and, unlike fast-math, change no result.
LEVEL = ["-O1", "-g"] if CHECKED else ["-O3", "-g0"]
FLAGS = ["/O2"] if MSVC else [*LEVEL, "-fno-math-errno", "-fno-trapping-math"]
AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512vl", "-mprefer-vector-width=512"]
WIDE_FLAGS = {
    "avx2": ["/arch:AVX2"] if MSVC else AVX2,
    "avx512": ["/arch:AVX512"] if MSVC else AVX512,
}
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": CHECKED,
    "initializedcheck": CHECKED,
    "wraparound": False,
    "cdivision": True,
    "show_performance_hints": not CHECKED,
}
# Cython's memoryview code is compiled once, into this module, rather than into each one that uses it.
SHARED = "estimix._core.cython_utilities"


def wide_flags(module: str) -> list[str]:
    flags = WIDE_FLAGS.get(module, [])
    return [word for flag in flags for word in ("-Xarch_x86_64", flag)] if UNIVERSAL else flags


def extension(source: Path) -> Extension:
    numpy_core = Path(np.get_include()).parent
    draws_from_numpy = "numpy.random.c_distributions" in source.read_text(encoding="utf-8")
    # The row loops count on their small helpers being inlined with constant options.
    inline = "__forceinline" if MSVC else "inline __attribute__((always_inline))"
    return Extension(
        ".".join(source.relative_to("src").with_suffix("").parts),
        [source.as_posix()],
        include_dirs=["include", np.get_include()],
        library_dirs=[str(numpy_core.parent / "random" / "lib"), str(numpy_core / "lib")],
        libraries=["npyrandom", "npymath"] if draws_from_numpy else [],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")]
        + ([("CYTHON_INLINE", inline)] if source.parent.name == "kernel" else []),
        extra_compile_args=FLAGS + wide_flags(source.stem),
        depends=[header.as_posix() for header in Path("include/estimix").glob("*.h")],
    )


def build(sources: list[Path]) -> None:
    shared = Extension(SHARED, ["cython_utilities.c"], extra_compile_args=FLAGS)
    modules = cythonize(
        [shared, *map(extension, sources)],
        build_dir="build/checked" if CHECKED else "build/cython",
        nthreads=int(os.environ.get("ESTIMIX_JOBS", "0")),
        include_path=["src"],
        compiler_directives=DIRECTIVES,
        shared_utility_qualified_name=SHARED,
    )
    setup(ext_modules=modules, options={"build_ext": {"parallel": os.cpu_count()}})


if __name__ == "__main__":
    build([source for source in sorted(CORE.rglob("*.pyx")) if X86 or source.stem not in WIDE_FLAGS])
