"""Refuses the ``|`` of R's formulas, and shows how the same model is spelt here."""

import re
from collections.abc import Callable

from estimix.design.formula.parser import QUOTED

# Given the formula up to its first bar, and the parts that follow, a sentence with the estimator's spelling.
BarAdvice = Callable[[str, list[str]], str]


def refuse_bars(formula: str, advice: BarAdvice | None) -> None:
    """Only a bar outside all brackets is met here. The parser refuses any other, or all without advice."""
    if advice is None or "|" not in formula:
        return
    depth, cuts = 0, [-1]
    for match in re.finditer(rf"{QUOTED}|[|()\[\]{{}}]", formula):
        depth += (match[0] in "([{") - (match[0] in ")]}")
        if match[0] == "|" and depth == 0:
            cuts.append(match.start())
    model, *rest = (formula[a + 1 : b].strip() for a, b in zip(cuts, [*cuts[1:], None], strict=True))
    if rest:
        raise ValueError(f"The formula {formula!r} uses |, which has no meaning here. {advice(model, rest)}")


def absorb_advice(model: str, rest: list[str]) -> str:
    """For fixest's ``y ~ w | firm^year | x ~ z``, where either of the last two parts may be missing."""
    factors = " + ".join(part.replace("^", ":") for part in rest if "~" not in part and part != "0")
    brackets = "".join(f" + [{part}]" for part in rest if "~" in part)
    call = "gmm" if "[" in model + brackets and (model + brackets).count("~") > 1 else "ols"
    spelt = f"{call}({model + brackets!r}, data{f', absorb={factors!r}' if factors else ''})"
    if call == "gmm":
        return f"Write {spelt}."
    return f"For fixed effects, write {spelt}. Instruments are written 'y ~ w + [x ~ z1 + z2]', in gmm."
