"""The headers stand alone, and are right in their one-lane form too, which only MSVC would otherwise meet."""

import subprocess
from pathlib import Path

import pytest

TESTS = Path(__file__).parent


@pytest.mark.parametrize(("flags", "lanes"), [([], 2), (["-DONE_LANE"], 1)])
def test_elementary_functions_match_the_c_library(flags, lanes, tmp_path):
    program, include = tmp_path / "elementary", TESTS.parent / "include"
    command = ["cc", "-O2", "-Wall", "-Werror", *flags, "-I", include, TESTS / "elementary.c", "-lm"]
    subprocess.run([*command, "-o", program], check=True)
    run = subprocess.run([program], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
    assert f"with {lanes} lanes" in run.stdout
