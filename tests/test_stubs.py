"""The .pyi files, which are all that a type checker sees, agree with the compiled modules."""

import ast
import enum
import importlib
import inspect
from pathlib import Path

import pytest

CORE = Path(__file__).parents[1] / "src" / "estimix" / "_core"
# The wide kernels may be illegal on this CPU, and hold nothing for Python.
MODULES = [
    ".".join(path.relative_to(CORE).with_suffix("").parts)
    for path in sorted(CORE.rglob("*.pyx"))
    if path.parent.name != "kernel"
]


def declared(body):
    """The stub's functions, classes and variables, by name."""
    found = {node.name: node for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    found |= {node.target.id: node for node in body if isinstance(node, ast.AnnAssign)}
    return found | {node.targets[0].id: node for node in body if isinstance(node, ast.Assign)}


def stub_parameters(function):
    arguments = function.args
    required = len(arguments.posonlyargs + arguments.args) - len(arguments.defaults)
    optional = [False] * required + [True] * len(arguments.defaults)
    optional += [default is not None for default in arguments.kw_defaults]
    names = [argument.arg for argument in arguments.posonlyargs + arguments.args + arguments.kwonlyargs]
    return list(zip(names, optional, strict=True))


def compiled_parameters(function):
    return [
        (name, parameter.default is not parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def compare(owner, defined, body):
    stubs = declared(body)
    assert {name for name in defined if not name.startswith("_")} <= stubs.keys(), owner
    for name, node in stubs.items():
        # Compiled special methods keep no signature, and a Python class's attributes live on instances.
        if name.startswith("_") or (isinstance(node, ast.AnnAssign) and has_instance_dict(owner)):
            continue
        member = getattr(owner, name)
        if isinstance(node, ast.ClassDef):
            members = member.__members__ if isinstance(member, enum.EnumType) else vars(member)
            compare(member, members, node.body)
        elif isinstance(node, ast.FunctionDef) and not node.decorator_list:
            assert stub_parameters(node) == compiled_parameters(member), f"{owner}: {name}"


def has_instance_dict(owner):
    return inspect.isclass(owner) and "__dict__" in vars(owner)


@pytest.mark.parametrize("name", MODULES)
def test_stub_matches_the_module(name):
    module, stub = importlib.import_module(f"estimix._core.{name}"), CORE / f"{name.replace('.', '/')}.pyi"
    defined = [
        key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
    ]
    compare(module, defined, ast.parse(stub.read_text(encoding="utf-8")).body if stub.exists() else [])
