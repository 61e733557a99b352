"""Runs the Python samples of the README and the manual, each page in its own interpreter."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
SAMPLE = re.compile(r"^ *```python\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]+)[^)]*\)")
ANCHOR = re.compile(r"\]\((?!\w+:)([^)#\s]*)#([^)\s]+)\)")
HEADING = re.compile(r"^#+ (.*)$", re.MULTILINE)
CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)


def read(page):
    return page.read_text(encoding="utf-8")


def script(page):
    """The page's samples on their own line numbers, so that a traceback points into the page."""
    text, code = read(page), ""
    for sample in SAMPLE.finditer(text):
        code += "\n" * (text.count("\n", 0, sample.start(1)) - code.count("\n")) + textwrap.dedent(sample[1])
    return code


@pytest.mark.parametrize("page", [page for page in PAGES if script(page)], ids=lambda page: page.name)
def test_samples_run(page, tmp_path):
    run = subprocess.run(
        [sys.executable, "-X", "utf8", "-"],
        input=script(page),
        cwd=tmp_path,
        env={**os.environ, "MPLBACKEND": "Agg"},
        capture_output=True,
        encoding="utf-8",
        timeout=600,
    )
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = LINK.findall(CODE.sub("", read(page)))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def anchors(page):
    """The names that GitHub gives the page's headings."""
    headings = HEADING.findall(SAMPLE.sub("", read(page)))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_headings(page):
    links = set(ANCHOR.findall(CODE.sub("", read(page))))
    found = {target: anchors(page.parent / (target or page.name)) for target in dict(links)}
    assert [(target, anchor) for target, anchor in links if anchor not in found[target]] == []
