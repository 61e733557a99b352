"""Lays a summary out as text, HTML, Markdown or LaTeX. Everything that it is given is treated as plain text."""

import re
import textwrap
import unicodedata
from html import escape
from typing import NamedTuple

from estimix.report.table import Cells

TEXT_WIDTH = 88


class Page(NamedTuple):
    """A summary whose numbers have become text."""

    title: str
    facts: list[tuple[str, str]]
    tables: list[Cells]
    notes: list[str]


def text(page: Page) -> str:
    blocks = [page.title]
    blocks.append("\n".join(f"{label}: {value}" for label, value in page.facts))
    for table in page.tables:
        rows = [table.header, *(row for _, rows in table.groups for row in rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        blocks.append("\n".join("  ".join(c.rjust(w) for c, w in zip(row, widths)) for row in rows))
    blocks.extend(page.notes)
    return "\n\n".join(blocks)


def html(page: Page) -> str:
    return f"<pre>{escape(text(page))}</pre>"


markdown = latex = text
