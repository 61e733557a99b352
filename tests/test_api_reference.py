from tools import api_reference as api


def test_the_page_is_current():
    is_current = api.PAGE.read_text(encoding="utf-8") == api.render()
    assert is_current, "docs/api.md is out of date. Run `make api`."


def test_everything_public_has_a_docstring():
    targets = {}
    for entries in api.chapters().values():
        for title, target in entries:
            targets[title] = api.described(target)
            targets |= {f"{title}.{name}": member for name, member in api.members(target).items()}
    assert {"ex.ols", "ex.diagnostics.rhat", "Fit.conf_int", "MixtureFit.predict"} <= targets.keys()
    assert [name for name, target in targets.items() if not target.__doc__] == []


def test_a_docstring_becomes_markdown():
    def example():
        """Gives 2 * x when ``x < 1``, or x < 3.

        Parameters
        ----------
        x, y : float
            Two
            lines.
        **options

        Examples
        --------
        >>> example()
        """

    assert list(api.blocks(example)) == [
        r"Gives 2 \* x when `x < 1`, or x \< 3.",
        "*Parameters*",
        "- `x, y` (float): Two lines.\n- `**options`",
        "*Examples*",
        "```pycon\n>>> example()\n```",
    ]
