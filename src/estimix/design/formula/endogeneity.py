"""Refuses a formula in which an endogenous variable, outside the bracket, would instrument itself."""

import ast
import re
from collections.abc import Callable, Sequence

from estimix.design.formula.feature import Feature
from estimix.design.formula.parser import Atom, Term

Use = tuple[str, str]  # a variable, and its lag: '' for the row's own value


def refuse_self_instruments(
    exogenous: Sequence[Term],
    endogenous: Sequence[Term],
    instruments: Sequence[Term],
    feature_of: Callable[[Atom], Feature],
) -> None:
    """An endogenous term needs a variable that no exogenous term uses. A lag counts as another variable."""

    def uses(*terms: Term) -> set[Use]:
        return {use for term in terms for atom in term for use in _uses(feature_of(atom))}

    # In x:w, an instrument z:w shows that x is the endogenous one.
    declared = {use for term in endogenous if len(own := uses(term)) == 1 for use in own}
    innocent, outside = uses(*instruments) - declared, uses(*exogenous)
    for term in endogenous:
        suspects = uses(term) - innocent
        if suspects and suspects <= outside:
            culprit = max(exogenous, key=lambda other: len(uses(other) & suspects))
            inner, outer = (":".join(atom.text for atom in each) for each in (term, culprit))
            raise ValueError(
                f"{inner!r} is endogenous, but {outer!r} outside the bracket uses the same variable and "
                "would instrument itself. Move it inside with an instrument, as in [x + x:w ~ z + z:w]."
            )


def _uses(feature: Feature) -> set[Use]:
    found: set[Use] = set()
    if feature.expression is not None and re.search("lag|shift", feature.name):
        names = {f"_variable{at}": name for at, name in enumerate(feature.variables)}
        text = feature.name
        for alias, name in names.items():
            text = text.replace(f"`{name}`", alias)
        try:
            read = _names(ast.parse(text.strip("{}"), mode="eval"), "")
        except SyntaxError:
            read = set()
        found = {(names.get(name, name), lag) for name, lag in read if name in {*names, *feature.variables}}
    return found | {(name, "") for name in set(feature.variables) - {name for name, _ in found}}


def _names(node: ast.AST, lag: str) -> set[Use]:
    if isinstance(node, ast.Name):
        return {(node.id, lag)}
    if isinstance(node, ast.Call):
        arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
        shifted = None
        if isinstance(node.func, ast.Name) and node.func.id == "lag" and arguments:
            shifted = arguments.pop(0)
        elif isinstance(node.func, ast.Attribute) and node.func.attr == "shift":
            shifted = node.func.value
        if shifted is not None and (steps := ast.unparse(arguments[0]) if arguments else "1") != "0":
            return _names(shifted, f"{lag}+{steps}")
    return {use for child in ast.iter_child_nodes(node) for use in _names(child, lag)}
