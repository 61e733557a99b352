"""Confidence limits for what is predicted, and prediction limits that allow for the error in the estimates.

In a normal regression the exact prediction limit is the fitted quantile at the normal score
t sqrt(n / (n - p)) sqrt(1 + h), for leverage h. The same is done here, with the variance of the limit's
fitted normal score in place of h. That also covers the error in scales, shapes and proportions.
"""

import math
from functools import partial

import numpy as np
from scipy import special

from estimix.aliases import Floats
from estimix.mixtures.predict.conditional import Conditional
from estimix.mixtures.predict.errors import RowErrors
from estimix.mixtures.predict.observed import Observed

LARGEST_SCORE = 8.0  # the probability below a larger one rounds to 1


def confidence_limits(
    errors: RowErrors, values: Floats, probability: float | None, multiple: float
) -> tuple[Floats, Floats]:
    """For the mean, or for the quantile of this probability. They stay within the response's range."""
    conditional = errors.conditional
    family, trials = conditional.family, conditional.at.trials
    if probability is not None and (family.discrete or conditional.zero is not None):
        # Such a quantile moves in steps, so the interval is found for the cdf there, and turned back.
        score = special.ndtri(probability)
        reach = multiple * errors.of_cdf(values) * math.sqrt(2 * math.pi) * math.exp(score**2 / 2)
        low, high = (
            special.ndtr(np.clip(score + side * reach, -LARGEST_SCORE, LARGEST_SCORE)) for side in (-1, 1)
        )
        return conditional.quantile(low), conditional.quantile(high)
    is_plain = errors.layout.k == 1 and conditional.zero is None and not isinstance(conditional, Observed)
    if family.has_trials and is_plain:
        # A probability that has rounded to 1 has lost its log odds, however uncertain they are.
        linked, reach = conditional.at.location[0], multiple * errors.of_location()
        return family.inverse_link(linked - reach, trials), family.inverse_link(linked + reach, trials)
    with np.errstate(all="ignore"):
        error = (
            errors.of_mean()
            if probability is None
            else errors.of_cdf(values) / np.exp(conditional.log_density(values))
        )
        reach = np.where(error == 0, 0, multiple * error / family.response_slope(values, trials))
        conditional.require_defined(reach, "interval")
        linked = family.link(values, trials)
    return family.inverse_link(linked - reach, trials), family.inverse_link(linked + reach, trials)


def prediction_limits(errors: RowErrors, score: float) -> tuple[Floats, Floats]:
    """On each row. ``score`` is that of the upper one, and already allows for the degrees of freedom."""
    conditional, scores = errors.conditional, [side * min(score, LARGEST_SCORE) for side in (-1, 1)]
    quantiles = [conditional.quantile(special.ndtr(each)) for each in scores]
    with np.errstate(all="ignore"):
        low, high = map(partial(_widened, conditional), scores, quantiles, errors.of_cdfs(quantiles))
    return low, high


def _widened(conditional: Conditional, score: float, quantile: Floats, error: Floats) -> Floats:
    """The quantile at a signed ``score``, moved outward for the ``error`` of the cdf there."""
    normal_density = math.exp(-(score**2) / 2) / math.sqrt(2 * math.pi)
    shift = score * (np.hypot(1, error / normal_density) - 1)
    # A shift in score can be turned into one in y along the quantile function, or along its tangent.
    # The first overshoots in heavy tails and the second between components, so the shorter is taken.
    tangent = _along_tangent(conditional, quantile, shift * normal_density)
    followed = conditional.quantile(special.ndtr(score + shift))
    return np.fmin(tangent, followed) if score > 0 else np.fmax(tangent, followed)


def _along_tangent(conditional: Conditional, y: Floats, probability: Floats) -> Floats:
    """Where y's own density would put this much more probability; NaN at an extra zero, which has none."""
    family, trials, log_density = conditional.family, conditional.at.trials, conditional.log_density(y)
    if family.discrete:
        return np.round(y + probability / np.exp(log_density))
    step = probability / np.exp(log_density - family.log_constant(y, trials))
    moved = family.inverse_link(family.link(y, trials) + step, trials)
    return moved if conditional.zero is None else np.where(y == 0, np.nan, moved)
