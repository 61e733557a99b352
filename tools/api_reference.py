"""Writes docs/api.md from the numpydoc docstrings. Run it with `make api`."""

import functools
import importlib
import inspect
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import estimix as ex
import estimix.sklearn
from estimix.custom_mle.mle import mle_function
from estimix.mixtures.predict.distribution import PredictiveDistribution
from estimix.report.summary import Summarized, Summary

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
PREFACE = """# API reference

This page is made from the docstrings by `make api`. `ex` is `import estimix as ex`.
Results come from the functions, and are not made directly."""
LISTS = ("Parameters", "Attributes", "Returns", "Raises", "Warns")
PROPERTIES = (property, functools.cached_property)


class Entry(NamedTuple):
    title: str
    target: Any


def public_entries(module: Any, prefix: str) -> Iterator[Entry]:
    for name in module.__all__:
        target = getattr(module, name)
        yield Entry(f"{prefix}.{name}", target)
        if inspect.ismodule(target):
            yield from public_entries(target, f"{prefix}.{name}")


def descendants(cls: type) -> Iterator[type]:
    for child in sorted(cls.__subclasses__(), key=lambda child: child.__name__):
        if child.__module__.startswith("estimix.") and not child.__name__.startswith("_"):
            yield child
            yield from descendants(child)


@functools.cache
def result_classes() -> list[type]:
    for module in pkgutil.walk_packages(ex.__path__, "estimix."):
        if not module.name.startswith("estimix._core."):
            importlib.import_module(module.name)
    return [*dict.fromkeys(descendants(Summarized)), PredictiveDistribution, Summary]


def chapters() -> dict[str, list[Entry]]:
    functions = [*public_entries(ex, "ex"), Entry("mle_function", mle_function)]
    return {
        "Functions and classes": functions,
        "scikit-learn": list(public_entries(estimix.sklearn, "estimix.sklearn")),
        "Results": [Entry(cls.__name__, cls) for cls in result_classes()],
    }


def described(target: Any) -> Any:
    """The thing whose docstring describes the target: for a distribution, its class."""
    return (
        target
        if inspect.ismodule(target) or inspect.isroutine(target) or inspect.isclass(target)
        else type(target)
    )


def listed_bases(cls: type) -> list[type]:
    return [base for base in cls.__bases__ if base in result_classes()]


def members(target: Any) -> dict[str, Any]:
    """The public methods and properties that no other entry describes. An override keeps its base's words."""
    cls = described(target)
    if not inspect.isclass(cls):
        return {}
    bases, found = listed_bases(cls), {}
    for owner in reversed(cls.__mro__):
        if not owner.__module__.startswith("estimix.") or any(issubclass(base, owner) for base in bases):
            continue
        for name, member in vars(owner).items():
            ours = inspect.isfunction(member) and member.__module__.startswith("estimix.")
            inherits_words = not member.__doc__ and any(hasattr(base, name) for base in owner.__bases__)
            if not name.startswith("_") and (ours or isinstance(member, PROPERTIES)) and not inherits_words:
                found[name] = member
    return dict(sorted(found.items()))


def call(name: str, target: Any) -> str:
    """The signature, without annotations."""
    parameters = inspect.signature(target).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def prose(text: str) -> str:
    """Markdown from reStructuredText: code and emphasis stay, and nothing else is taken for markup."""
    pieces = re.split(r"(`[^`]+`|(?<![\w*])\*\w[^*`]*\w\*(?![\w*]))", text.replace("``", "`"))
    pieces[::2] = [re.sub(r"([*<]|(?<!\w)_)", r"\\\1", piece) for piece in pieces[::2]]
    return "".join(pieces)


def bullets(text: str) -> Iterator[str]:
    for item in re.split(r"\n(?=\S)", text):
        head, _, rest = item.partition("\n")
        names, _, kind = head.partition(" : ")
        label = f"`{names.replace('`', '')}`" + (f" ({prose(kind)})" if kind else "")
        yield f"- {label}: {prose(' '.join(rest.split()))}" if rest.strip() else f"- {label}"


def paragraphs(text: str) -> Iterator[str]:
    for paragraph in filter(None, text.strip("\n").split("\n\n")):
        is_code = paragraph.startswith((">>>", "    "))
        yield f"```pycon\n{textwrap.dedent(paragraph)}\n```" if is_code else prose(paragraph)


def blocks(target: Any) -> Iterator[str]:
    opening, *sections = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(target.__doc__ or ""), flags=re.M)
    yield from paragraphs(opening)
    for heading, text in zip(sections[::2], sections[1::2], strict=True):
        yield f"*{heading}*"
        yield from ["\n".join(bullets(text.strip()))] if heading in LISTS else paragraphs(text)


def link(title: str) -> str:
    return f"[{title}](#{title.lower().replace('.', '')})"


def section(entry: Entry) -> Iterator[str]:
    title, target = entry
    yield f"### {title}"
    if target in result_classes():
        yield from (f"Has everything that {link(base.__name__)} has." for base in listed_bases(target))
    elif inspect.isfunction(target) or (inspect.isclass(target) and "__init__" in vars(target)):
        lines = textwrap.fill(call(title, target), 100, subsequent_indent="    ", break_on_hyphens=False)
        yield f"```text\n{lines}\n```"
    yield from blocks(described(target))
    for name, member in members(target).items():
        yield f"#### `{title}.{name if isinstance(member, PROPERTIES) else call(name, member)}`"
        yield from blocks(member)


def render() -> str:
    parts = [PREFACE]
    for heading, entries in chapters().items():
        parts.append(f"**{heading}:** " + ", ".join(link(entry.title) for entry in entries))
    for heading, entries in chapters().items():
        parts += [f"## {heading}", *(block for entry in entries for block in section(entry))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
