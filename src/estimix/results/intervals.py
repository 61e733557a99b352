"""Standard errors, Wald intervals and p-values. Infinite degrees of freedom mean the normal distribution."""

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import special

from estimix.aliases import Floats
from estimix.inputs.arguments import check_choice, check_level
from estimix.report.summary import Column


def is_wald(method: str) -> bool:
    """Checks the user's choice between Wald's intervals and the estimator's default ones."""
    return check_choice("method", method, ("auto", "wald")) == "wald"


def standard_errors(covariance: Floats) -> Floats:
    """The square roots of the variances, and NaN for a negative one."""
    with np.errstate(invalid="ignore"):
        return np.sqrt(covariance.diagonal())


def ratios(estimates: Floats, errors: Floats) -> Floats:
    """The t or z statistics."""
    with np.errstate(all="ignore"):
        return estimates / errors


def p_values(statistics: Floats, df: float | Floats) -> Floats:
    """Two-sided p-values of t or z statistics."""
    lower = -np.abs(statistics)
    return 2 * (special.ndtr(lower) if np.all(df == math.inf) else special.stdtr(df, lower))


def critical_value(level: float, df: float = math.inf) -> float:
    """How many standard errors a confidence interval reaches to either side."""
    tail = (1 - check_level(level)) / 2
    return -float(special.ndtri(tail) if df == math.inf else special.stdtrit(df, tail))


def wald_limits(
    estimates: Floats,
    errors: Floats,
    level: float,
    df: float,
    ranges: Mapping[int, tuple[float, float]] | None = None,
) -> Floats:
    """Lower and upper limits, one row a parameter. ``ranges`` gives the ends of the restricted rows."""
    with np.errstate(all="ignore"):
        reach = errors * critical_value(level, df)
        limits = estimates[:, None] + np.multiply.outer(reach, (-1.0, 1.0))
        for row, (low, high) in (ranges or {}).items():
            estimate = estimates[row]
            limits[row] = (
                _lower_limit(estimate, reach[row], low, high),
                -_lower_limit(-estimate, reach[row], -high, -low),
            )
    return limits


def _lower_limit(estimate: float, reach: float, low: float, high: float) -> float:
    """The Wald limit of the log or logit that frees the parameter from its range, mapped back."""
    if estimate == low:
        return low
    below, above = estimate - low, high - estimate
    if not (below > 0 and above > 0):  # on the other end, where no transform is defined
        return np.maximum(estimate - reach, low)
    if low == -math.inf:
        return estimate - (reach if high == math.inf else above * np.expm1(reach / above))
    # The distance down to `low` is split into the step taken and what is left. Measuring the limit by the
    # smaller part keeps its digits, however near or distant that end is.
    shrink = -reach / below - reach / above
    step, left = -np.expm1(shrink) / (1 + below / above), np.exp(shrink)
    limit = estimate - below * step / (step + left) if step < left else low + below * left / (step + left)
    return np.maximum(limit, math.nextafter(low, high))


@functools.lru_cache(maxsize=64)
def _cached_index(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)


def name_index(names: tuple[str, ...]) -> pd.Index:
    """An index of names. Building one is most of the cost of a Series, so a cached one is copied."""
    return _cached_index(names).copy(deep=True)


def named_series(values: Floats, names: tuple[str, ...], label: str) -> pd.Series:
    """``values``, which are not copied, by name."""
    return pd.Series(values, index=name_index(names), name=label, copy=False)


def interval_frame(limits: Floats, index: pd.Index) -> pd.DataFrame:
    """Limits in the form that every ``conf_int`` returns."""
    return pd.DataFrame(limits, index=index, columns=name_index(("lower", "upper")), copy=False)


def limit_columns(limits: Floats, level: float, errors: Floats) -> dict[str, Column]:
    """An interval's two columns in a summary, headed by their percentage points."""
    tail = 50 * (1 - level)
    return {
        "lower": Column(limits[:, 0], f"{tail:.6g}%", errors=errors),
        "upper": Column(limits[:, 1], f"{100 - tail:.8g}%", errors=errors),
    }


def inference_columns(
    estimates: Floats,
    errors: Floats,
    pvalues: Floats,
    limits: Floats,
    level: float,
    df: float,
    untested: Sequence[bool],
) -> dict[str, Column]:
    """The columns of a coefficient table. The tests of ``untested`` rows are left blank."""
    statistics = ratios(estimates, errors)

    def tested(values: Floats) -> list[float | None]:
        return [None if blank else value for value, blank in zip(values.tolist(), untested, strict=True)]

    return {
        "estimate": Column(estimates, "Estimate", errors=errors),
        "se": Column(errors, "Std. error"),
        "z" if df == math.inf else "t": Column(tested(statistics), style=2),
        "p": Column(tested(pvalues), "p-value", "p"),
        **limit_columns(limits, level, errors),
    }
