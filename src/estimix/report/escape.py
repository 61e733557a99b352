"""Makes any text, such as a column's name, appear as written in each kind of markup."""

import html as html_library
import re
import unicodedata

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_MARKDOWN_INLINE = re.compile(r"[\\`*_\[\]|$~#^@]")
_MARKDOWN_LIST = re.compile(r"^(\s*\d*)([-+.)])(?=\s|$|-)")
_NUMBER = re.compile(
    r"(?P<before>[<(\[]?)(?P<digits>-?(?:\d[\d,]*\.?\d*|inf))(?:e(?P<power>[-+]\d+))?(?P<after>[)\]]?)"
)

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma sigma tau"
)
_GREEK += " upsilon phi chi psi omega"
_LATEX_MATH = {
    **{chr(ord("α") + i): f"\\{name}" if name != "-" else "o" for i, name in enumerate(_GREEK.split())},
    **dict(
        zip(
            "ΓΔΘΛΞΠΣΦΨΩ",
            [
                r"\Gamma",
                r"\Delta",
                r"\Theta",
                r"\Lambda",
                r"\Xi",
                r"\Pi",
                r"\Sigma",
                r"\Phi",
                r"\Psi",
                r"\Omega",
            ],
            strict=True,
        )
    ),
    **dict(
        zip("∞≤≥≠≈−′~", [r"\infty", r"\le", r"\ge", r"\ne", r"\approx", r"-", r"'", r"\sim"], strict=True)
    ),
    **{chr(ord("₀") + digit): f"_{digit}" for digit in range(10)},
}
_LATEX = str.maketrans(
    {
        **{character: rf"\ensuremath{{{math}}}" for character, math in _LATEX_MATH.items()},
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # After the \\ that ends a row, a bare [ or * would be read as part of that command.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
        '"': r"\texttt{\char34}",
    }
)


def one_line(text: str) -> str:
    """``text`` without line breaks, tabs or terminal codes."""
    return text if text.isprintable() else _CONTROL.sub(" ", text)


def width(text: str) -> int:
    """The columns that ``text`` takes in a terminal: two for a wide character, none for an accent."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))


def html(text: str) -> str:
    return html_library.escape(one_line(text))


def markdown(text: str) -> str:
    inline = _MARKDOWN_INLINE.sub(r"\\\g<0>", html_library.escape(one_line(text).strip(), quote=False))
    return _MARKDOWN_LIST.sub(r"\1\\\2", inline)


def latex(text: str) -> str:
    composed = unicodedata.normalize("NFC", one_line(text))
    return composed.translate(_LATEX).replace("--", "-{}-")


def latex_cell(text: str) -> str:
    """A cell of a table. A number is set as mathematics, for its minus sign and power of ten."""
    number = _NUMBER.fullmatch(text)
    if number is None:
        return latex(text)
    digits = number["digits"].replace("inf", r"\infty").replace(",", "{,}")
    if number["power"]:
        digits += rf"\times10^{{{int(number['power'])}}}"
    return f"${number['before']}{digits}{number['after']}$"
