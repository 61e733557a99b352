import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import estimix as ex

PACKAGE = Path(__file__).parents[1] / "src" / "estimix"
# Lowest first. A part may import from itself and from the lines above its own.
LAYERS = [
    ("aliases", "caching", "exceptions"),
    ("memory",),
    ("_core", "inputs", "datasets", "storage"),
    ("parallel", "report", "cpu"),
    ("optimize", "design"),
    ("results",),
    ("least_squares", "moments", "custom_mle", "families"),
    ("mixtures",),
    ("bayes", "distributions"),
    ("montecarlo", "sklearn", "loading"),
]
HEIGHT = {part: height for height, layer in enumerate(LAYERS) for part in layer}
ON_CALL = {
    "results.fit": {"results.bootstrap"},
    "results.likelihood": {"results.profile"},
    "mixtures.fit": {"mixtures.selection.components_test", "mixtures.stored.fit"},
    "bayes.posterior": {"bayes.stored.posterior"},
    "bayes.regression": {"bayes.stored.regression"},
    "bayes.mixture.posterior": {"bayes.stored.regression"},
    "families.base": {"families.registry"},
}
OPTIONAL = {"matplotlib", "scipy.stats", "sklearn", "arviz", "polars"}


def loaded_by(code):
    command = [sys.executable, "-c", f"import sys, estimix as ex\n{code}\nprint(*sys.modules)"]
    return set(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split())


def test_importing_loads_nothing_heavy():
    loaded = loaded_by("")
    assert "estimix" in loaded
    assert not loaded & {*OPTIONAL, "pandas", "scipy"}


def test_fits_and_summaries_load_nothing_optional():
    loaded = loaded_by(
        "for fit in (ex.ols, ex.gmm, ex.mle, ex.mixture):\n"
        "    str(fit('mpg ~ hp', ex.datasets.mtcars()).summary())"
    )
    assert "estimix.mixtures.mixture" in loaded
    assert not loaded & OPTIONAL


@pytest.mark.parametrize("name", ex.__all__)
def test_public_names_resolve(name):
    assert name in dir(ex)
    assert getattr(ex, name) is not None


def imported_names(path):
    """Everything that a source file imports or cimports, inside functions and for type checking too."""
    package = ".".join(path.parent.relative_to(PACKAGE.parent).parts)
    text = path.read_text(encoding="utf-8")
    if path.suffix not in (".py", ".pyi"):
        lines = (line.split() for line in text.splitlines())
        yield from (
            resolve_name(words[1], package)
            for words in lines
            if len(words) > 1
            and words[0] in ("from", "import", "cimport")
            and {"import", "cimport"} & set(words)
        )
        return
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_modules_import_in_no_circle():
    """Only a method that hands its own object to a module above it may close one, by importing on call."""
    paths = {
        ".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")
    }
    graph = {}
    for module, path in paths.items():
        names = [
            name.removeprefix("estimix.") for name in imported_names(path) if name.startswith("estimix.")
        ]
        targets = {*names, *(name.rpartition(".")[0] for name in names)} & paths.keys()
        graph[module] = targets - ON_CALL.get(module, set())
    assert "mixtures.fit" in graph["mixtures.estimator"]
    TopologicalSorter(graph).prepare()  # raises CycleError, which names the circle


def test_imports_run_one_way():
    edges = {
        (path.relative_to(PACKAGE), name.split(".")[1])
        for pattern in ("*.py", "*.pyi", "*.pyx", "*.pxd", "*.pxi")
        for path in PACKAGE.rglob(pattern)
        if path.with_suffix("") != PACKAGE / "__init__"
        for name in imported_names(path)
        if name.startswith("estimix.")
    }
    assert (Path("mixtures/mixture.py"), "parallel") in edges
    upward = [
        f"{path} imports {target}"
        for path, target in sorted(edges)
        if (source := Path(path.parts[0]).stem) != target and HEIGHT[target] >= HEIGHT[source]
    ]
    assert upward == []
