"""Refuses the ``|`` of R's formulas, and shows how the same model is spelt here."""

import re
from collections.abc import Callable
from itertools import accumulate

from estimix.design.formula.parser import QUOTED

# Given the formula up to its first bar, and the parts that follow, a sentence with the estimator's spelling.
BarAdvice = Callable[[str, list[str]], str]

_INSIDE = r"(?:[^()|]|\([^()|]*\))+"
_RANDOM_TERM = rf"(?<![\w\])])\(({_INSIDE})\|\|?({_INSIDE})\)(?=\s*(?:\+|-|$))"


def refuse_bars(formula: str, advice: BarAdvice | None) -> None:
    """The parser refuses any bar that is not met here."""
    if "|" not in formula:
        return
    _refuse_random_terms(formula)
    if advice is None:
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


def group_advice(model: str, rest: list[str]) -> str:
    """For flexmix's ``y ~ x | id``. In pscl and betareg, what follows the bar is a second formula."""
    return (
        f"To put all the rows of a subject in one component, write {model!r} with group={rest[0]!r}. "
        "Other parts have formulas of their own, such as scale= and zero=."
    )


def _refuse_random_terms(formula: str) -> None:
    """lme4's ``(1 + t | id)``."""
    terms = [(effects.strip(), group.strip()) for effects, group in re.findall(_RANDOM_TERM, formula)]
    if not terms:
        return
    model = re.sub(r"~\s*\+", "~", re.sub(rf"\s*\+?\s*{_RANDOM_TERM}", "", formula)).strip()
    model += " 1" * model.endswith("~")
    levels = [(effects, level) for effects, group in terms for level in _nested(group)]
    sloped = [term for term in levels if term[0] != "1"]
    # One factor is integrated out: that with slopes, or else the last. The rest have intercepts.
    group = (sloped or levels)[-1][1]
    others = dict.fromkeys(level for _, level in levels if level != group)
    model += "".join(f" + re({_crossed(level)})" for level in others)
    own = [effects for effects, level in levels if level == group]
    if len(own) > 1:
        own = ["1" if "1" in own else "0", *(re.sub(r"^0\s*\+\s*", "", each) for each in own if each != "1")]
    option = repr(group) if ":" not in group else f"data.groupby({group.split(':')!r}).ngroup()"
    random = "~ " + " + ".join(own)
    advice = f"write {model!r} with group={option} and random={random!r}, in mle, mixture or gibbs."
    if len(own) > 1 or "||" in formula:
        advice += " Their correlations are always estimated."
    if any(level != group for _, level in sloped):
        advice += " Only one factor can have random slopes."
    raise ValueError(
        f"The formula {formula!r} uses |, which has no meaning here. For random effects, {advice} "
        f"In any family, and for several factors, the term re({_crossed(group)}) is a random intercept."
    )


def _nested(group: str) -> list[str]:
    """``school/class`` stands for ``school`` and ``school:class``."""
    return list(accumulate(re.sub(r"\s*([:/])\s*", r"\1", group).split("/"), "{}:{}".format))


def _crossed(level: str) -> str:
    return f"interaction({level.replace(':', ', ')})" if ":" in level else level
