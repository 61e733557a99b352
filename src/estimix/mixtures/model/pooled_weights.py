"""Refuses sampling weights where they would bias a model that pools the rows of a group or a level.

A weight on a whole independent unit leaves its score unbiased. One on a row inside the unit misstates how
much the rows tell of the unit's class or effect, and more units do not put that right.
"""

import numpy as np

from estimix.aliases import Ints
from estimix.design import Design
from estimix.families.base import Family
from estimix.inputs.weights import Weighting
from estimix.mixtures.levels.design import MOST_DENSE_LEVELS
from estimix.mixtures.model.random_effects_design import FAMILIES

ROUNDING = 1e-6  # of a weight's log, which may have passed through single precision
MOST_BIAS = 0.5  # in standard errors
VARIANCE_RATIOS = np.logspace(-3, 3, 13)  # of the effects' variance to that of a typical level's mean


def check_weights(design: Design, family: Family, k: int, *, discounted: bool = True) -> None:
    """``k`` is the most components. Fits have rows ``discounted`` by the design effect; samplers do not."""
    if design.weights is None:
        return
    has_effects = "random" in design.blocks
    groups = design.groups if k > 1 or has_effects else None  # otherwise they change only the errors
    if groups is not None and (where := groups.first_varying(np.log(design.weights), ROUNDING)):
        biased = "sigma and the random effects' covariance" if has_effects else "the classes"
        precisions = " If w holds precisions, write scale='~ offset(-log(w))' in place of weights."
        raise ValueError(
            f"weights vary within a group ({where}), which would bias {biased}. Give each group one weight: "
            f"its own sampling weight, or data.groupby({groups.name or 'id'!r})['w'].transform('mean') if "
            "the formula has the variables by which its rows were sampled."
            + precisions
            * (family.name in FAMILIES)
        )
    weighting = Weighting.of(design.weights, design.freq_weights)
    effect = weighting.design_effect() if discounted else 1.0
    dense = [term for block in design.blocks.values() for term in block.smooths]
    many = [term for term in dense if term.smooth.kind == "re" and term.smooth.size > MOST_DENSE_LEVELS]
    for term in *many, *(term for own in design.level_terms.values() for term in own):
        if worst_bias(term.first.astype(np.intp), weighting, effect) > MOST_BIAS:
            raise ValueError(
                f"These weights would bias the sd of {term.smooth.label}, and the other estimates with it: "
                "they are too unequal for so many levels of this size. Drop weights, and put the "
                "variables that they depend on in the formula. Or drop the term, and name its factor in "
                "cluster=. With normal errors and one weight for each level, name the factor in group= and "
                "write random='~ 1'."
            )


def worst_bias(codes: Ints, weighting: Weighting, effect: float) -> float:
    """That of the two variances of a one-way normal model, in standard errors, at the worst ratio of them.

    The fit takes a level to be worth its total weight over ``effect``. The variance of its weighted
    mean is in truth 1 + ``excess`` times what that implies.
    """
    assert weighting.total is not None
    totals = np.bincount(codes, weighting.total)
    squares, is_seen = np.bincount(codes, weighting.weigh(weighting.total)), totals > 0
    rows, excess = totals[is_seen] / effect, squares[is_seen] / totals[is_seen] / effect - 1

    def squared_bias(ratio: float) -> float:
        noise = 1 / (1 + ratio * rows)  # its share of the variance of a level's mean
        shares = np.array([1 - noise, noise])
        score, information = shares @ (noise * excess), shares @ shares.T
        score[1] -= excess.sum()  # the squares within levels lose what those between them gain
        information[1, 1] += max(rows.sum() - len(rows), 1)
        return float(score @ np.linalg.solve(information, score)) / 2

    return max(map(squared_bias, VARIANCE_RATIOS / rows.mean())) ** 0.5
