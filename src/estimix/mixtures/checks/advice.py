"""Says what a failed test shows, and the change to the model that would answer it."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from estimix.aliases import Floats
from estimix.families.base import Family
from estimix.results.checks.covariates import Covariate
from estimix.results.checks.trends import Test

OVERDISPERSED = 1.05  # the residuals' variance
MOSTLY_STRAIGHT = 0.5


class Fitted(NamedTuple):
    """A model, as far as advice needs it. ``formulas`` are the parts that have covariates."""

    family: Family
    k: int
    formulas: Collection[str]
    has_zero: bool
    has_effects: bool
    is_positive: bool
    is_of_arrays: bool
    has_intercept: bool


def about(z: Floats, covariates: Mapping[str, Covariate], model: Fitted, test: Test) -> tuple[str, str]:
    """The finding, and the change."""
    if test.aspect == "dependence":
        return _about_dependence(model)
    if test.along is None:
        finding, change = _about_shape(test, z, model)
    else:
        finding, change = _about_trend(test, covariates[test.along], model)
    return finding, change + " (which means dropping random=)" * (model.has_effects and "family=" in change)


def _about_trend(test: Test, covariate: Covariate, model: Fitted) -> tuple[str, str]:
    parts, family, finding = covariate.parts, model.family, covariate.finding(test.aspect)
    unused = [
        part
        for part, has in (
            ("gate", model.k > 1 and covariate.is_of_units),
            ("scale", family.scaled),
            ("zero", model.has_zero),
        )
        if has and part not in parts
    ]
    if test.aspect == "mean" and not model.has_intercept:
        return finding, "a column of ones in X" if model.is_of_arrays else "an intercept in the formula"
    if test.aspect == "mean" and covariate.is_only_in_code:
        wanted = ["location", *unused[:1]]
    elif test.aspect == "mean":
        # A line that is already in the location leaves no straight trend, unless another part is at fault.
        is_straight = test.straight > MOSTLY_STRAIGHT or not covariate.can_bend
        wanted = unused[:2] if "location" in parts and is_straight and unused else ["location"]
    elif test.aspect == "spread" and family.scaled:
        wanted = ["scale", *(part for part in unused if part != "scale")][:2]
    elif test.aspect == "skew" and family.skewed:
        wanted = ["skew", *(part for part in unused if part == "gate")]
    else:
        wanted = [part for part in unused if part != "scale"]
    if wanted:
        return finding, " or ".join(_extended(part, covariate, model) for part in wanted)
    return finding, _other_family(model, "scale" if test.aspect == "spread" else "skew", covariate)


def _extended(part: str, covariate: Covariate, model: Fitted) -> str:
    where, spelt = "the formula" if part == "location" else f"{part}=", covariate.spelt
    if not spelt:
        what = f"powers of {covariate.name}" if part in covariate.parts else covariate.name
        is_x = part == "location" and model.is_of_arrays
        return f"{what} among the columns of {'X' if is_x else where}"
    lacks_term = part == "location" and covariate.is_only_in_code and not covariate.can_bend
    if part not in covariate.parts or lacks_term:
        return (
            f"adding {spelt} to {where}" if part in (*model.formulas, "location") else f'{part}="~ {spelt}"'
        )
    if not covariate.can_bend:
        return f"interactions with {spelt} in {where}"
    if part in covariate.smoothed:
        return f"a larger k= for the smooth of {spelt} in {where}"
    return f"s({spelt}) in {where}"


def _other_family(model: Fitted, part: str, covariate: Covariate) -> str:
    family, formula = model.family, f' with {part}="~ {covariate.spelt}"' * bool(covariate.spelt)
    if not family.discrete:
        return f'family="{"skew-t-normal" if family.additive else "box-cox-t"}"{formula}'
    if family.scaled or family.has_trials:
        return _more_components(model)
    return 'family="negative-binomial"' + formula * (part == "scale")


def _about_dependence(model: Fitted) -> tuple[str, str]:
    changes = [_more_components(model)]
    if model.family.name in ("normal", "log-normal"):
        changes.insert(0, "more columns in random=" if model.has_effects else 'random="~ 1"')
    else:
        changes.insert(0, 'cov="sandwich"')
    return "the residuals of a group are correlated", " or ".join(changes)


def _about_shape(test: Test, z: Floats, model: Fitted) -> tuple[str, str]:
    family = model.family
    if family.discrete:
        return _about_counts(z, model)
    centred = (z - z.mean()).clip(-5, 5)
    if test.aspect == "asymmetry":
        finding = f"the residuals are skewed to the {'right' if np.mean(centred**3) > 0 else 'left'}"
        is_wanting = not family.skewed
    elif np.mean(centred**4) > 3 * np.mean(centred**2) ** 2:
        finding, is_wanting = "the residuals have heavy tails", not family.heavy_tailed
    else:
        finding, is_wanting = "the residuals have light tails, or several peaks", False
    changes = []
    if is_wanting and family.additive:
        changes.append(
            'family="skew-t-normal"' if family.skewed or test.aspect == "asymmetry" else 'family="t"'
        )
    if model.is_positive and family.name != "box-cox-t" and (is_wanting or test.aspect == "asymmetry"):
        changes.append('family="box-cox-t"')
    return finding, " or ".join(changes or [_more_components(model)])


def _about_counts(z: Floats, model: Fitted) -> tuple[str, str]:
    family, variance = model.family, float(np.mean(z**2))
    if variance < 1 / OVERDISPERSED:
        return "the counts vary less than the family allows", 'cov="sandwich", for the errors of the means'
    changes = ['family="negative-binomial"'] * (not family.scaled and not family.has_trials)
    changes += ['zero="~ 1"'] * (not model.has_zero) + [_more_components(model)]
    what = "vary more than the family allows" if variance > OVERDISPERSED else "have another shape"
    return f"the counts {what}", " or ".join(changes[:2])


def _more_components(model: Fitted) -> str:
    return f"a mixture with k={model.k + 1}"
