"""Loads the reference cases and their data. README.md in this folder gives the sources."""

import json
from pathlib import Path

import pandas as pd
import pytest

FOLDER = Path(__file__).parent


def cases(name, keep=lambda case: True):
    """The cases of one file, ready for ``pytest.mark.parametrize``."""
    loaded = json.loads((FOLDER / f"{name}.json").read_text(encoding="utf-8"))
    return [pytest.param(case, id=case["id"]) for case in loaded if keep(case)]


def frame(file_name):
    return pd.read_csv(FOLDER / "data" / file_name)
