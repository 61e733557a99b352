import doctest

import pytest

import estimix as ex
from tools import api_reference as api

ENTRIES = [entry for entries in api.chapters().values() for entry in entries]
TARGETS = {title: api.described(target) for title, target in ENTRIES} | {
    f"{title}.{name}": member for title, target in ENTRIES for name, member in api.members(target).items()
}


def test_the_page_is_current():
    is_current = api.PAGE.read_text(encoding="utf-8") == api.render()
    assert is_current, "docs/api.md is out of date. Run `make api`."


def test_everything_public_has_a_docstring():
    assert {"ex.ols", "ex.diagnostics.rhat", "Fit.conf_int", "MixtureFit.predict"} <= TARGETS.keys()
    assert [name for name, target in TARGETS.items() if not target.__doc__] == []


@pytest.mark.parametrize(
    "name", [name for name, target in TARGETS.items() if ">>>" in (target.__doc__ or "")]
)
def test_examples_in_docstrings_run_as_they_stand(name):
    examples = doctest.DocTestParser().get_doctest(TARGETS[name].__doc__, {"ex": ex}, name, None, None)
    assert doctest.DocTestRunner(verbose=False).run(examples).failed == 0


def test_a_docstring_becomes_markdown():
    def example():
        """*Gives* 2 * x when ``x < 1``, or x < 3.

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
        r"*Gives* 2 \* x when `x < 1`, or x \< 3.",
        "*Parameters*",
        "- `x, y` (float): Two lines.\n- `**options`",
        "*Examples*",
        "```pycon\n>>> example()\n```",
    ]
