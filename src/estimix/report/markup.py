"""Lays a summary out as text, HTML, Markdown or LaTeX. Whatever it is given is treated as plain text."""

from itertools import zip_longest
from typing import NamedTuple

from estimix.report import escape
from estimix.report.table import Cells

MAX_TEXT_WIDTH = 100
SHORT_FACT = 34  # characters; facts this short go two to a line

Facts = list[tuple[str, str]]


class Page(NamedTuple):
    """A summary whose numbers have become text."""

    title: str
    facts: Facts
    tables: list[Cells]
    notes: list[str]


def _fact_lines(facts: Facts) -> list[Facts]:
    """Long facts on a line each, then the short ones, read down two columns."""
    long = [fact for fact in facts if len(fact[0]) + len(fact[1]) > SHORT_FACT]
    short = [fact for fact in facts if fact not in long]
    half = (len(short) + 1) // 2
    pairs = [[fact for fact in pair if fact] for pair in zip_longest(short[:half], short[half:])]
    return [[fact] for fact in long] + pairs


# Text


def text(page: Page) -> str:
    head = [escape.one_line(page.title), *_text_facts(page.facts)]
    head_width = min(max(escape.width(line.rstrip()) for line in head), MAX_TEXT_WIDTH)
    tables = [_text_table(table, head_width) for table in page.tables]
    width = max([head_width, *(escape.width(table[0]) for table in tables)])
    lines = [head[0], "=" * width, *head[1:]]
    for table, (header, *rows) in zip(page.tables, tables, strict=True):
        if len(lines) > 2:
            lines.append("")
        if table.heading:
            lines.append(escape.one_line(table.heading))
        lines += [header, "-" * escape.width(header), *rows]
    lines += ["=" * width, *map(escape.one_line, page.notes)]
    return "\n".join(line.rstrip() for line in lines)


def _text_facts(facts: Facts) -> list[str]:
    lines = [[escape.one_line(f"{label}: {value}") for label, value in line] for line in _fact_lines(facts)]
    left = max((escape.width(line[0]) for line in lines if len(line) == 2), default=0) + 6
    return [first + " " * (left - escape.width(first)) + "".join(second) for first, *second in lines]


def _text_table(table: Cells, room: int) -> list[str]:
    """The header, then the other lines. Columns are spaced more widely if there is room."""
    rows = [table.header]
    for heading, members in table.groups:
        if heading:
            rows += [[heading], *([f"  {label}", *cells] for label, *cells in members)]
        else:
            rows += [[""], *members] if len(rows) > 1 else members
    rows = [[escape.one_line(cell) for cell in row] for row in rows]
    full = [row for row in rows if len(row) == len(table.header)]
    widths = [max(map(escape.width, column)) for column in zip(*full, strict=True)]
    gap = min(max((room - sum(widths)) // max(len(widths) - 1, 1), 2), 5)
    lines = []
    for label, *cells in rows:
        padded = (
            " " * (gap + size - escape.width(cell)) + cell
            for cell, size in zip(cells, widths[1:], strict=False)
        )
        lines.append(label + " " * (widths[0] - escape.width(label)) + "".join(padded))
    return lines


# HTML

# Colours are inherited, so that the table suits light and dark themes.
_STYLE = (
    "<style>"
    "div.estimix{line-height:1.35;overflow-x:auto}"
    "div.estimix table{border:none;border-collapse:collapse;margin:.6em 0;font-variant-numeric:tabular-nums}"
    "div.estimix table tbody tr:nth-child(n){background:none}"
    "div.estimix table :is(th,td){border:none;padding:.15em .7em;text-align:right;white-space:nowrap}"
    "div.estimix table tbody th,div.estimix table.facts td{font-weight:normal;text-align:left}"
    "div.estimix table.facts th{opacity:.7;padding-left:0;vertical-align:top}"
    "div.estimix table.facts td{padding-right:2.5em;white-space:normal}"
    "div.estimix table.values{border-top:2px solid;border-bottom:2px solid}"
    "div.estimix table.values thead{border-bottom:1px solid}"
    "div.estimix table.values tbody+tbody{border-top:1px solid #8885}"
    "div.estimix table tbody th[scope=rowgroup]{font-weight:bold}"
    "div.estimix table tbody.group th[scope=row]{padding-left:1.7em}"
    "div.estimix caption{caption-side:top;font-weight:bold;text-align:left}"
    "div.estimix p{margin:.25em 0;max-width:52em}"
    "div.estimix p.note{font-size:.9em}"
    "</style>"
)


def html(page: Page) -> str:
    # The last two classes stop notebooks from typesetting whatever lies between dollar signs.
    parts = ['<div class="estimix tex2jax_ignore mathjax_ignore">', _STYLE]
    parts.append(f"<p><strong>{escape.html(page.title)}</strong></p>")
    if page.facts:
        parts += ['<table class="facts">', *map(_html_facts, _fact_lines(page.facts)), "</table>"]
    for table in page.tables:
        parts += _html_table(table)
    parts += [f'<p class="note">{escape.html(note)}</p>' for note in page.notes]
    return "\n".join([*parts, "</div>"])


def _html_facts(line: Facts) -> str:
    span = ' colspan="3"' if len(line) == 1 else ""
    cells = (f"<th>{escape.html(label)}</th><td{span}>{escape.html(value)}</td>" for label, value in line)
    return f"<tr>{''.join(cells)}</tr>"


def _html_table(table: Cells) -> list[str]:
    lines = ['<table class="values">']
    if table.heading:
        lines.append(f"<caption>{escape.html(table.heading)}</caption>")
    header = "".join(f'<th scope="col">{escape.html(cell)}</th>' for cell in table.header)
    lines.append(f"<thead><tr>{header}</tr></thead>")
    for heading, rows in table.groups:
        lines.append('<tbody class="group">' if heading else "<tbody>")
        if heading:
            lines.append(
                f'<tr><th scope="rowgroup" colspan="{len(table.header)}">{escape.html(heading)}</th></tr>'
            )
        for label, *cells in rows:
            values = "".join(f"<td>{escape.html(cell)}</td>" for cell in cells)
            lines.append(f'<tr><th scope="row">{escape.html(label)}</th>{values}</tr>')
        lines.append("</tbody>")
    return [*lines, "</table>"]


# Markdown


def markdown(page: Page) -> str:
    blocks = [f"**{escape.markdown(page.title)}**"]
    if page.facts:
        blocks.append("\n".join(f"- {escape.markdown(f'{label}: {value}')}" for label, value in page.facts))
    for table in page.tables:
        if table.heading:
            blocks.append(f"*{escape.markdown(table.heading)}*")
        blocks.append(_markdown_table(table))
    return "\n\n".join([*blocks, *map(escape.markdown, page.notes)]) + "\n"


def _markdown_table(table: Cells) -> str:
    others = len(table.header) - 1
    rows = [[escape.markdown(cell) for cell in table.header], [":--", *["--:"] * others]]
    for heading, members in table.groups:
        if heading or len(rows) > 2:
            rows.append([heading and f"**{escape.markdown(heading)}**", *[""] * others])
        rows += [[escape.markdown(cell) for cell in row] for row in members]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


# LaTeX


def latex(page: Page) -> str:
    blocks = [rf"\textbf{{{escape.latex(page.title)}}}"]
    if page.facts:
        blocks.append("; ".join(escape.latex(f"{label}: {value}") for label, value in page.facts) + ".")
    for table in page.tables:
        if table.heading:
            blocks.append(rf"\emph{{{escape.latex(table.heading)}}}")
        blocks.append(_latex_table(table))
    if page.notes:
        blocks.append("{\\footnotesize " + " ".join(map(escape.latex, page.notes)) + "\\par}")
    return "\\noindent " + "\n\n\\smallskip\\noindent\n".join(blocks) + "\n"


def _latex_table(table: Cells) -> str:
    count = len(table.header)
    lines = [rf"\begin{{tabular}}{{l{'r' * (count - 1)}}}", r"\toprule"]
    lines.append(" & ".join(map(escape.latex, table.header)) + r" \\")
    for heading, rows in table.groups:
        lines.append(r"\midrule")
        if heading:
            lines.append(rf"\multicolumn{{{count}}}{{l}}{{\emph{{{escape.latex(heading)}}}}} \\")
        for label, *cells in rows:
            first = (r"\quad " if heading else "") + escape.latex(label)
            lines.append(" & ".join([first, *map(escape.latex_cell, cells)]) + r" \\")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])
