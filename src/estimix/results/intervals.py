"""Standard errors, Wald intervals and p-values. Infinite degrees of freedom mean the normal distribution."""

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import special

from estimix.aliases import Floats
from estimix.arguments import check_level
from estimix.report.summary import Column


def standard_errors(covariance: Floats) -> Floats:
    """The square roots of the variances, and NaN for a negative one."""
    with np.errstate(invalid="ignore"):
        return np.sqrt(covariance.diagonal())


def ratios(estimates: Floats, errors: Floats) -> Floats:
    """The t or z statistics."""
    with np.errstate(all="ignore"):
        return estimates / errors


def p_values(statistics: Floats, df: float) -> Floats:
    """Two-sided p-values of t or z statistics."""
    lower = -np.abs(statistics)
    return 2 * (special.ndtr(lower) if df == math.inf else special.stdtr(df, lower))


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
        reach = np.multiply.outer(errors * critical_value(level, df), (-1.0, 1.0))
        limits = estimates[:, None] + reach
        for row, (low, high) in (ranges or {}).items():
            limits[row] = _limits_within(estimates[row], reach[row], low, high)
    return limits


def _limits_within(estimate: float, reach: Floats, low: float, high: float) -> Floats:
    """The Wald interval of the log or logit that frees the parameter from its range, mapped back."""
    below, above = estimate - low, high - estimate
    if not (below > 0 and above > 0):
        # On an end of the range that end is one limit, and no transform is defined.
        limits = np.clip(estimate + reach, low, high)
        return np.where([estimate == low, estimate == high], estimate, limits)
    # Each limit is written as a step from the estimate, which keeps its digits however distant the ends are.
    growth = np.expm1(reach / below + reach / above)
    if high == math.inf:
        step = reach if low == -math.inf else below * growth
    elif low == -math.inf:
        step = -above * np.expm1(-reach / above)
    else:
        step = 1 / ((1 / below + 1 / above) / growth + 1 / above)
    return np.clip(estimate + step, low, high)


@functools.lru_cache(maxsize=64)
def _cached_index(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)


def name_index(names: tuple[str, ...]) -> pd.Index:
    """An index of names. Building one is most of the cost of a Series, so they are shared, as views."""
    return _cached_index(names).view()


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
    estimates: Floats, errors: Floats, limits: Floats, level: float, df: float, untested: Sequence[bool]
) -> dict[str, Column]:
    """The columns of a coefficient table. The tests of ``untested`` rows are left blank."""
    statistics = ratios(estimates, errors)

    def tested(values: Floats) -> list[float | None]:
        return [None if blank else value for value, blank in zip(values.tolist(), untested, strict=True)]

    return {
        "estimate": Column(estimates, "Estimate", errors=errors),
        "se": Column(errors, "Std. error"),
        "z" if df == math.inf else "t": Column(tested(statistics), style=2),
        "p": Column(tested(p_values(statistics, df)), "p-value", "p"),
        **limit_columns(limits, level, errors),
    }
