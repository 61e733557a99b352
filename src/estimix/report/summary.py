"""A summary: a title, facts, tables and notes, shown as text, HTML, Markdown or LaTeX."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from estimix.report import markup
from estimix.report.numbers import format_value
from estimix.report.table import Column, Table

__all__ = ["Column", "Summarized", "Summary", "Table"]

FACT_DIGITS = 6


class Summary:
    """A report on a result. It prints as text, and shows as a table in a notebook.

    Parameters
    ----------
    title : str
    facts : iterable of (label, value)
        Shown above the tables. Numbers are rounded for reading, and text is kept as it is.
    tables : iterable of Table
        The first is the main one.
    notes : iterable of str
        Sentences shown below the tables.
    """

    def __init__(
        self,
        title: str,
        facts: Iterable[tuple[str, Any]] = (),
        tables: Iterable[Table] = (),
        notes: Iterable[str] = (),
    ) -> None:
        self.title = title
        self.facts = list(facts)
        self.tables = list(tables)
        self.notes = list(notes)

    def to_frame(self) -> pd.DataFrame:
        """The main table as a data frame of unrounded numbers."""
        return self.tables[0].to_frame() if self.tables else pd.DataFrame()

    def to_text(self) -> str:
        """The summary as plain text, for a fixed-width font."""
        return markup.text(self._page())

    def to_html(self) -> str:
        """The summary as a fragment of HTML."""
        return markup.html(self._page())

    def to_markdown(self) -> str:
        """The summary as Markdown, with pipe tables."""
        return markup.markdown(self._page())

    def to_latex(self) -> str:
        """The summary as LaTeX. It needs the booktabs package."""
        return markup.latex(self._page())

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return self.to_html()

    def _page(self) -> markup.Page:
        facts = [(label, format_value(value, FACT_DIGITS)) for label, value in self.facts]
        return markup.Page(self.title, facts, [table.cells() for table in self.tables], self.notes)


class Summarized:
    """A result that shows its summary when printed, or left at the end of a notebook cell."""

    def summary(self) -> Summary:
        """A report on the result."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.summary().to_text()

    def _repr_html_(self) -> str:
        return self.summary().to_html()
