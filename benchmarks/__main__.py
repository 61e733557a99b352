"""``python -m benchmarks [suite ...]`` prints a table for each suite, and fails if any answers disagree."""

import argparse
import importlib
import os
import platform
import re
import sys
from importlib.metadata import version
from pathlib import Path

# Every side gets one thread. The libraries read these settings once, when they are imported.
ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "NPROC": "1",  # the size of XLA's thread pool
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false",
}


def suite_names() -> list[str]:
    """The modules that define ``run``. They are read, not imported, as each needs its own peers."""
    files = sorted(Path(__file__).parent.glob("*.py"))
    return [file.stem for file in files if re.search(r"^def run\(", file.read_text("utf-8"), re.MULTILINE)]


def machine() -> str:
    from estimix._core import dispatch

    packages = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "pandas"))
    return (
        f"{platform.system()} on {platform.machine()}, {os.cpu_count()} cores, {dispatch.level()} kernel; "
        f"Python {platform.python_version()}, {packages}."
    )


def main() -> int:
    known = suite_names()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"any of {', '.join(known)}; default all")
    parser.add_argument("--only", metavar="PATTERN", help="for calls: time the rows whose label matches this")
    arguments = parser.parse_args()
    suites, options = arguments.suites or known, {"only": arguments.only} if arguments.only else {}
    if options and suites != ["calls"]:
        parser.error("--only goes with the suite calls alone")
    if unknown := set(suites) - set(known):
        parser.error(f"no suite {', '.join(sorted(unknown))}; choose from {', '.join(known)}")

    os.environ.update(ONE_THREAD)
    from benchmarks.harness import print_table

    print(machine())
    failures = 0
    for name in suites:
        print(f"\n## {name}\n")
        failures += print_table(importlib.import_module(f"benchmarks.{name}").run(**options))
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
