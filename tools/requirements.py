"""Prints what pyproject.toml requires, as a pip requirements file, so that pip need not build the project."""

import argparse
import re
import tomllib
from pathlib import Path

PYPROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))
GROUPS: dict[str, list[str]] = {
    "build": PYPROJECT["build-system"]["requires"],
    "run": PYPROJECT["project"]["dependencies"],
    **PYPROJECT["project"]["optional-dependencies"],
}


def requirements(groups: list[str]) -> set[str]:
    found = set()
    for requirement in (requirement for group in groups for requirement in GROUPS[group]):
        own_extras = re.fullmatch(r"estimix\[(.+)\]", requirement)
        found |= requirements(own_extras[1].split(",")) if own_extras else {requirement}
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="+", choices=GROUPS)
    parser.add_argument("--lowest", action="store_true", help="pin each to its declared minimum")
    options = parser.parse_args()
    for line in sorted(requirements(options.groups)):
        print(line.replace(">=", "==") if options.lowest else line)
