"""Wald and likelihood-ratio tests."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from estimix.aliases import Floats
from estimix.report.summary import Column, Summarized, Summary, Table
from estimix.results.restrictions import describe

# Relative to the size of its terms, a variance this small has lost nearly all its digits to rounding.
SINGULAR = 1e-13
ROUNDING = 1e-12  # in solving restrictions for the parameters

DIFFERENT_OBSERVATIONS = (
    "Likelihoods, AIC and BIC cannot be compared between fits that censor, truncate or round the response "
    "differently."
)
MOST_SHOWN = 20  # restrictions, in the statement of a hypothesis
DIFFERENT_MEASURES = (
    "Probabilities, of counts or of a hurdle's zeros, cannot be compared with densities, by likelihood, AIC "
    "or BIC."
)


class Form(NamedTuple):
    """What a likelihood assumes, apart from its covariates. The defaults are those of a normal regression.

    ``measure`` is "density", "probability" or "hurdle". ``kinds`` starts with the family's own kind, and goes
    on to those that it can become. ``held`` has the value of each part that is not estimated.
    """

    family: str = "normal"
    measure: str = "density"
    kinds: tuple[str, ...] = ("skew-t-normal",)
    held: frozenset[tuple[str, float]] = frozenset({("skew", 0.0), ("df", math.inf), ("zero", 0.0)})
    mean_trials: float = 1.0


@dataclass(frozen=True, repr=False)
class HypothesisTest(Summarized):
    """The result of a test.

    Attributes
    ----------
    statistic : float
        An F statistic if there is a ``df_resid``, otherwise chi-squared.
    df : int
        The number of restrictions.
    df_resid : float or None
        The F statistic's second degrees of freedom.
    pvalue : float
    notes : tuple of str
        What was tested, and any reason for caution.
    """

    title: str
    statistic: float
    df: int
    df_resid: float | None = None
    notes: tuple[str, ...] = ()
    exact_pvalue: float | None = None

    @property
    def pvalue(self) -> float:
        """The probability of a statistic at least this large under the hypothesis."""
        if self.exact_pvalue is not None:
            return self.exact_pvalue
        if self.df_resid is None:
            return float(special.chdtrc(self.df, self.statistic))
        return float(special.fdtrc(self.df, self.df_resid, self.statistic))

    def summary(self) -> Summary:
        """The statistic and its p-value, with what was tested."""
        columns: dict[str, Any] = {"statistic": Column([self.statistic], "Statistic"), "df": [self.df]}
        if self.df_resid is not None:
            columns["df_resid"] = Column([self.df_resid], "Residual df")
        columns["p"] = Column([self.pvalue], "p-value", "p")
        return Summary(
            self.title, (), [Table(["Chi-squared" if self.df_resid is None else "F"], columns)], self.notes
        )


def at_ends(matrix: Floats, values: Floats, ranges: Mapping[int, tuple[float, float]]) -> list[int]:
    """The parameters that ``matrix @ estimates = values`` puts at an end of their range, or past it."""
    if not matrix[:, list(ranges)].any():
        return []
    inverse = np.linalg.pinv(matrix)
    point, is_fixed = inverse @ values, np.einsum("ij,ji->i", inverse, matrix) > 1 - ROUNDING
    slack = ROUNDING * np.abs(inverse) @ np.abs(values)
    return [
        j
        for j, (low, high) in ranges.items()
        if is_fixed[j] and not low + slack[j] < point[j] < high - slack[j]
    ]


def no_test_at_end(name: str, instead: str) -> ValueError:
    return ValueError(
        f"restrictions: the hypothesis puts {name!r} at or past the boundary of its range, where a Wald test "
        f"is not valid. Use {instead}."
    )


def statement(matrix: Floats, values: Floats, names: Sequence[str]) -> str:
    shown = zip(matrix[:MOST_SHOWN], values[:MOST_SHOWN], strict=True)
    hypothesis = ", ".join(describe(row, value, names) for row, value in shown)
    return hypothesis + f" and {len(matrix) - MOST_SHOWN:,} more" * (len(matrix) > MOST_SHOWN)


def wald_test(
    matrix: Floats,
    values: Floats,
    hypothesis: str,
    names: Sequence[str],
    estimates: Floats,
    covariance: Floats,
    df: float,
    notes: Sequence[str],
) -> HypothesisTest:
    """Tests ``matrix @ estimates = values``: by F, or by chi-squared if ``df`` is infinite."""
    # Parameters that are not involved are left out, so that a missing error of theirs does no harm.
    used = np.flatnonzero(matrix.any(axis=0)).tolist()
    matrix, estimates, covariance = matrix[:, used], estimates[used], covariance[np.ix_(used, used)]
    for j, estimate, variance in zip(used, estimates, covariance.diagonal(), strict=True):
        if not (math.isfinite(estimate) and 0 <= variance < math.inf):
            raise ValueError(f"restrictions: {names[j]!r} has no standard error, so it has no Wald test.")
    # Dividing each restriction by its largest possible error makes the check for singularity free of units.
    size = np.abs(matrix) @ np.sqrt(covariance.diagonal())
    size[size == 0] = 1
    scaled = matrix / size[:, None]
    variances, directions = np.linalg.eigh(scaled @ covariance @ scaled.T)
    if not variances[0] > SINGULAR:
        raise ValueError(
            f"restrictions: the covariance of {hypothesis} is singular. One restriction may follow from the "
            "others, or be fixed by the model; or there are too few clusters, or nearly collinear columns."
        )
    distances = directions.T @ ((matrix @ estimates - values) / size)
    statistic, count = float(np.sum(distances**2 / variances)), len(matrix)
    all_notes = (f"Hypothesis: {hypothesis}", *notes)
    if df == math.inf:
        return HypothesisTest("Wald test", statistic, count, None, all_notes)
    return HypothesisTest("Wald test", statistic / count, count, df, all_notes)


class RatioFigures(NamedTuple):
    """What ``lr_test`` compares. ``slack`` is how far ``loglik`` may fall short of its maximum."""

    loglik: float
    parameters: float
    slack: float = 0.0


def likelihood_ratio_test(first: Any, second: Any) -> HypothesisTest:
    """Tests whichever of two likelihood fits has fewer parameters against the other."""
    smaller, larger = sorted([first, second], key=lambda fit: fit._ratio_figures().parameters)
    (low, fewer, _), (high, more, slack) = smaller._ratio_figures(), larger._ratio_figures()
    _check_same_data(smaller, larger)
    if not (smaller._is_likelihood() and larger._is_likelihood()):
        raise ValueError("With weights or clusters the likelihood ratio is not chi-squared. Use wald_test.")
    if slack and math.isnan(high - low):
        raise ValueError("A fit has no standard errors, so its smooth terms cannot be integrated out.")
    count = more - fewer
    if count == 0:
        raise ValueError(
            f"other: both fits have {more} parameters, so neither is nested in the other. "
            "Compare their AIC or BIC."
        )
    _check_nested(smaller._form(), larger._form())
    notes = [
        f"Log-likelihood {low:.4f} with {fewer} "
        f"parameter{'s' * (fewer != 1)}, "
        f"against {high:.4f} with {more}.",
        *larger._lr_notes(smaller),
    ]
    if slack:
        notes.append(
            "Smooth terms are integrated out, and each smoothing parameter counts once. If the larger model "
            "has more of them the p-value is too large, as a straight line is on its boundary."
        )
    for size, fit in (("smaller", smaller), ("larger", larger)):
        if not fit.converged:
            notes.append(f"Not to be trusted, as the {size} fit did not converge: {fit.message}")
    statistic = 2 * (high - low)
    if not statistic > -1e-6 - 1e-12 * abs(high) - 2 * slack:
        raise ValueError(
            f"other: the fit with more parameters has the lower log-likelihood ({high:.6g} against "
            f"{low:.6g}). The models are not nested, or that fit is not at its maximum."
        )
    return HypothesisTest("Likelihood-ratio test", max(statistic, 0.0), count, None, tuple(notes))


def _check_same_data(first: Any, second: Any) -> None:
    if None not in (first.nobs, second.nobs) and first.nobs != second.nobs:
        raise ValueError(
            f"other: the fits have different data, with {first.nobs:,} and {second.nobs:,} observations. "
            "If a column of one model has missing values, drop those rows before fitting either."
        )
    if not same_observation(first, second):
        raise ValueError(f"other: {DIFFERENT_OBSERVATIONS}")
    if not same_responses(first, second):
        raise ValueError("other: the fits have different data, as their responses differ.")
    if mixes_measures(first, second):
        raise ValueError(f"other: {DIFFERENT_MEASURES}")


def _check_nested(smaller: Form | None, larger: Form | None) -> None:
    if smaller is None or larger is None:
        return
    if smaller.kinds[0] not in larger.kinds:
        why = f"the {smaller.family} family is no special case of the {larger.family}"
    elif not math.isclose(smaller.mean_trials, larger.mean_trials, rel_tol=1e-12):
        why = "their trials differ"
    elif lacking := larger.held - smaller.held:
        why = f"the one with more parameters cannot take the other's {min(lacking)[0]}"
    else:
        return
    raise ValueError(f"other: the fits are not nested, as {why}. Compare their AIC or BIC.")


def mixes_measures(*fits: Any) -> bool:
    return len({form.measure for fit in fits if (form := fit._form()) is not None}) > 1


def same_responses(*fits: Any) -> bool:
    """In any order of rows, and to rounding: a fit may rebuild its response from its own coordinates."""
    responses = [fit._response() for fit in fits]
    if all(response is not None for response in responses):
        return _same_values(responses, fits)
    ours, theirs = (fit._response_moments for fit in fits)
    return ours is None or theirs is None or not np.abs(ours - theirs).max() > 1e-11 * np.abs(ours).max()


def same_observation(*fits: Any) -> bool:
    """Whether the fits give their rows the same intervals, and the same truncation limits."""
    observations = [fit._observation() for fit in fits]
    if all(seen is None for seen in observations) or any(fit._response() is None for fit in fits):
        return True
    described = []
    for fit, seen in zip(fits, observations, strict=True):
        columns = np.array([[0.0], [0.0], [-np.inf], [np.inf]]).repeat(len(fit._response()), axis=1)
        if seen is not None:
            columns[:2] = seen.below, seen.above
        if seen is not None and seen.floor is not None:
            columns[2:] = seen.floor, seen.ceiling
        described.append(np.arcsinh(np.nan_to_num(columns)))  # finite, and in the same order
    return all(_same_values(list(pair), fits) for pair in zip(*described, strict=True))


def _same_values(responses: list[Floats], fits: Sequence[Any]) -> bool:
    counts = [fit.model.freq_weights for fit in fits]
    if all(count is None for count in counts):
        return _are_close(*responses) or _are_close(*map(np.sort, responses))
    steps = []
    for response, count in zip(responses, counts, strict=True):
        order = np.argsort(response)
        steps.append((response[order], np.cumsum(np.ones(len(order)) if count is None else count[order])))
    ranks = np.union1d(*(ends for _, ends in steps))
    return _are_close(*(values.take(np.searchsorted(ends, ranks), mode="clip") for values, ends in steps))


def _are_close(one: Floats, another: Floats) -> bool:
    if one.shape != another.shape:
        return False
    gaps = one - another
    return bool(np.abs(gaps, out=gaps).max() <= 1e-13 * max(one.max(), -one.min()))
