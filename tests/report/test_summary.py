import re
import shutil
import subprocess
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pytest

from estimix.report import escape
from estimix.report.numbers import format_column, format_number, format_p_value
from estimix.report.plots.figure import new_figure, plain
from estimix.report.summary import Column, Summary, Table

AWKWARD = [
    "<script>alert(1)</script>",
    "[a](b) *c* _d_ `e` | f",
    r"50% & $x^2$ #{~}\input",
    'λ ν σ² é -- "q"',
]


def saying(text):
    table = Table([text, "b"], {text: [text, -1.5e-9]}, heading=text, sections=[(text, [(text, text)])])
    return Summary(text, [(text, text)], [table, Table([text, text], {"x": [1, 2]})], [text])


class Parsed(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_the_text_layout():
    columns = {"estimate": [30.098, -0.068228, np.inf], "p": Column([1e-30, 0.04, None], "p-value", "p")}
    sections = [("Location", [("Intercept", "m:Intercept"), ("hp", "m:hp")])]
    table = Table(["m:Intercept", "m:hp", "df"], columns, sections=sections)
    summary = Summary("Title", [("Rows", 1200), ("Fine", True)], [table], ["A note."])
    assert str(summary).splitlines() == [
        "Title",
        "==============================",
        "Rows: 1,200      Fine: yes",
        "",
        "             estimate  p-value",
        "------------------------------",
        "Location",
        "  Intercept  30.09800   <1e-16",
        "  hp         -0.06823   0.0400",
        "",
        "df                inf",
        "==============================",
        "A note.",
    ]
    assert summary.to_frame().loc["m:hp"].to_dict() == {"estimate": -0.068228, "p": 0.04}


def test_numbers_of_any_magnitude_keep_four_digits_and_stay_short():
    rng = np.random.default_rng(0)
    for span in (3, 12, 300):
        for values in rng.normal(size=(40, 5)) * 10.0 ** rng.integers(-span, span, size=(40, 5)):
            cells = format_column(values.tolist())
            np.testing.assert_allclose([float(cell) for cell in cells], values, rtol=5e-4)
            assert max(map(len, cells)) <= 11


def test_digits_follow_the_standard_error():
    assert format_number(1_000_000_000.123456, error=0.02) == "1000000000.123"
    assert format_number(2.0000000000000004, error=1e-16) == "2.000"
    assert [format_p_value(p) for p in (0, 3.2e-7, 0.04321, np.nan)] == ["<1e-16", "3.2e-07", "0.0432", "NA"]


def test_wide_characters_and_line_breaks_do_not_upset_the_columns():
    lines = str(Summary("T", (), [Table(["身長", "a\nb\x1b"], {"x": [1, 2]})])).splitlines()
    assert lines[4:6] == ["身長  1", "a b   2"]


@pytest.mark.parametrize("text", AWKWARD)
def test_html_shows_text_as_written(text):
    page = Parsed(saying(text)._repr_html_())
    assert page.tags == Parsed(saying("x" * len(text)).to_html()).tags
    assert page.texts.count(text) == 11


@pytest.mark.parametrize("text", AWKWARD)
def test_markdown_leaves_no_markup_live(text):
    live = [
        re.findall(r"[\\<>\[\]*_`|$]", re.sub(r"\\\W|\\_", "", saying(t).to_markdown())) for t in (text, "x")
    ]
    assert live[0] == live[1]


def test_a_note_does_not_start_a_markdown_list():
    assert [escape.markdown(text) for text in ("1. a", "- a", "-1.5")] == [r"1\. a", r"\- a", "-1.5"]


def test_latex_escapes_text_and_sets_numbers_as_mathematics():
    assert escape.latex(r"a_b[0] 5% \x λ") == r"a\_b{[}0{]} 5\% \textbackslash{}x \ensuremath{\lambda}"
    assert escape.latex_cell("(-1.5e-09)") == r"$(-1.5\times10^{-9})$"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(tmp_path):
    body = "\n".join(saying(text).to_latex() for text in AWKWARD)
    source = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "summary.tex").write_text(source, encoding="utf-8")
    run = subprocess.run(
        ["pdflatex", "-halt-on-error", "summary.tex"], cwd=tmp_path, capture_output=True, input=b""
    )
    assert run.returncode == 0, run.stdout[-800:]


def test_dollar_signs_in_a_label_are_not_mathematics():
    figure, axes = new_figure(3)
    axes[0].set_xlabel(plain(r"$\nonsense{$"))
    figure.canvas.draw()
    assert new_figure(ax=axes[2]) == (figure, [axes[2]])
    plt.close(figure)
