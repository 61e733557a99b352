"""Builds the Cython core. ESTIMIX_CHECKED=1 turns bounds checks on."""

import os
import sysconfig
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup

CORE = Path("src/estimix/_core")
CHECKED = os.environ.get("ESTIMIX_CHECKED") == "1"
MSVC = sysconfig.get_platform().startswith("win")
X86_64 = sysconfig.get_platform().endswith(("x86_64", "amd64"))

# These two -fno flags let loops vectorise and, unlike fast-math, change no result.
FLAGS = ["/O2"] if MSVC else ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math"]
AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512vl", "-mprefer-vector-width=512"]
WIDE_FLAGS = {
    "kernel_avx2": ["/arch:AVX2"] if MSVC else AVX2,
    "kernel_avx512": ["/arch:AVX512"] if MSVC else AVX512,
}
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": CHECKED,
    "initializedcheck": CHECKED,
    "wraparound": False,
    "cdivision": True,
}


def extension(source: Path) -> Extension:
    numpy_root = Path(np.get_include()).parent
    # The row loops count on their small helpers being inlined with constant options.
    inline = [("CYTHON_INLINE", "inline __attribute__((always_inline))")]
    return Extension(
        f"estimix._core.{source.stem}",
        [source.as_posix()],
        include_dirs=["include", np.get_include()],
        library_dirs=[str(numpy_root.parent / "random" / "lib"), str(numpy_root / "lib")],
        libraries=["npyrandom", "npymath"],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")]
        + (inline if source.stem.startswith("kernel_") and not MSVC else []),
        extra_compile_args=FLAGS + WIDE_FLAGS.get(source.stem, []),
        depends=[header.as_posix() for header in Path("include/estimix").glob("*.h")],
    )


def build(sources: list[Path]) -> None:
    modules = cythonize(
        [extension(source) for source in sources],
        build_dir="build/checked" if CHECKED else "build/cython",
        include_path=["src"],
        compiler_directives=DIRECTIVES,
    )
    setup(ext_modules=modules, options={"build_ext": {"parallel": os.cpu_count()}})


if __name__ == "__main__":
    build([source for source in sorted(CORE.glob("*.pyx")) if X86_64 or source.stem not in WIDE_FLAGS])
