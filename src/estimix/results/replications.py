"""What bootstraps and Monte Carlo studies share: many fits, some of which fail."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from estimix.aliases import Floats
from estimix.report.summary import Summarized

MAX_STORED_ESTIMATES = 20_000_000
REASONS_SHOWN = 5
_NUMBER = re.compile(r"-?\d[\d.,]*(e[-+]?\d+)?")


class WholeLevelsError(ValueError):
    """A refit to a resample of a factor's whole levels was asked for the effect of one of them."""

    @classmethod
    def of(cls, factor: str) -> "WholeLevelsError":
        return cls(
            f"The statistic needs the effect of a level of {factor}. A resample of whole levels repeats a "
            "level's rows or leaves them out, so it cannot show that effect's error. Bootstrap effects() "
            "instead, or trust the model's distribution, as method='parametric' does."
        )


class Failure(NamedTuple):
    """A replication that gave no usable fit."""

    reason: str
    kind: str = "unconverged"

    @classmethod
    def raised(cls, error: Exception) -> "Failure":
        return cls(f"{type(error).__name__}: {error}", "error")


def failure_of(result: Any, estimates: Floats) -> Failure | None:
    """Why a result cannot be used, if it cannot. An infinite estimate, as of df, is legitimate."""
    if not getattr(result, "converged", True):
        return Failure(f"Not converged: {getattr(result, 'message', '')}")
    return Failure("An estimate is NaN.") if np.isnan(estimates).any() else None


def check_storage(replications: int, parameters: int) -> None:
    """Refuses a run whose estimates would not fit in memory."""
    if replications * parameters > MAX_STORED_ESTIMATES:
        raise ValueError(
            f"replications: {replications:,} of {parameters:,} parameters is past the limit of "
            f"{MAX_STORED_ESTIMATES:,} stored estimates."
        )


def column_means(values: Floats) -> Floats:
    """Means that are NaN, without a warning, when there are no rows."""
    with np.errstate(all="ignore"):
        return values.sum(axis=0) / len(values)


def column_deviations(values: Floats) -> Floats:
    """Standard deviations: NaN without two rows, and infinite where only some of the values are."""
    with np.errstate(all="ignore"):
        squares = ((values - column_means(values)) ** 2).sum(axis=0)
        deviations = np.sqrt(squares / (len(values) - 1 if len(values) > 1 else np.nan))
    return np.where(np.isinf(values).any(axis=0) & np.isfinite(values).any(axis=0), np.inf, deviations)


def known_means(values: Floats) -> Floats:
    """`column_means` of the values that are not NaN."""
    return _without_gaps(column_means, values)


def known_deviations(values: Floats) -> Floats:
    return _without_gaps(column_deviations, values)


def known_quantiles(values: Floats, probabilities: Any) -> Floats:
    return _without_gaps(lambda part: quantiles(part, probabilities), values)


def _without_gaps(statistic: Callable[[Floats], Floats], values: Floats) -> Floats:
    result, is_gap = statistic(values), np.isnan(values)
    for j in np.flatnonzero(is_gap.any(axis=0)):
        result[..., j] = statistic(values[~is_gap[:, j], j, None])[..., 0]
    return result


def quantiles(values: Floats, probabilities: Any) -> Floats:
    """Quantiles of each column, interpolated as in R. Next to infinity there is no line to follow."""
    if len(values) == 0:
        return np.full((len(probabilities), values.shape[1]), np.nan)
    with np.errstate(invalid="ignore"):
        smooth = np.quantile(values, probabilities, axis=0)
    return np.where(np.isfinite(smooth), smooth, np.quantile(values, probabilities, axis=0, method="nearest"))


class Replications(Summarized):
    """Estimates from repeated fits.

    Attributes
    ----------
    names : tuple of str
        The parameters' names.
    replications, n_failed : int
        How many fits were tried, and how many of them failed.
    """

    def __init__(self, names: Sequence[str], outcomes: Sequence[Floats | Failure]) -> None:
        self.names = tuple(names)
        self.replications = len(outcomes)
        self._reasons = {
            i: outcome.reason for i, outcome in enumerate(outcomes) if isinstance(outcome, Failure)
        }
        self.n_failed = len(self._reasons)
        kept = [outcome for outcome in outcomes if not isinstance(outcome, Failure)]
        self._values = np.array(kept).reshape(len(kept), len(names))

    @property
    def estimates(self) -> pd.DataFrame:
        """One row a replication and one column a parameter. A failed replication is a row of NaN."""
        return self._by_replication(self._values)

    @property
    def failures(self) -> pd.Series:
        """Why each failed replication failed, by its number."""
        index = pd.Index(list(self._reasons), dtype=np.int64, name="replication")
        return pd.Series(list(self._reasons.values()), index=index, dtype=str, name="reason")

    def _by_replication(self, values: Floats) -> pd.DataFrame:
        frame = pd.DataFrame(values, columns=list(self.names), copy=True)
        frame.index = pd.Index(np.delete(np.arange(self.replications), list(self._reasons)))
        return frame.reindex(pd.RangeIndex(self.replications, name="replication"))

    def _count_facts(self) -> list[tuple[str, Any]]:
        share = f" ({self.n_failed / self.replications:.1%})" if self.n_failed else ""
        return [("Replications", self.replications), ("Failed", f"{self.n_failed:,}{share}")]

    def _failure_notes(self) -> list[str]:
        """The commonest reasons. Those that differ only in their numbers count as one."""
        if not self.n_failed:
            return []
        kinds = {number: _NUMBER.sub("#", reason) for number, reason in self._reasons.items()}
        first = {kind: number for number, kind in reversed(kinds.items())}
        common = Counter(kinds.values()).most_common(REASONS_SHOWN)
        notes = [
            f"{self.n_failed:,} of {self.replications:,} replications failed; the figures rest on the others."
        ]
        for kind, count in common:
            notes.append(f"{count:,} failed like replication {first[kind]}. {self._reasons[first[kind]]}")
        if others := self.n_failed - sum(count for _, count in common):
            notes.append(f"{others:,} failed for other reasons, listed in .failures.")
        return notes

    def _infinite_notes(self) -> list[str]:
        counts = np.isinf(self._values).sum(axis=0)
        return [
            f"{name} is infinite in {count:,} of the replications, so its mean and spread are too."
            for name, count in zip(self.names, counts, strict=True)
            if count
        ]
