"""A posterior's predictive distribution, which averages a fit's over the draws."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from estimix.aliases import Floats, Seed
from estimix.bayes.cases import Cases
from estimix.bayes.mixture.centres import MOST_MEANLESS
from estimix.bayes.model import PredictorRows
from estimix.design.magnitudes import refusing_overflow
from estimix.inputs.arguments import check_count, random_generator
from estimix.mixtures.predict.conditional import RESIDUAL_SEED, Conditional
from estimix.mixtures.predict.distribution import PredictiveDistribution, room
from estimix.mixtures.predict.quantities import values_of
from estimix.results.effects.question import Quantity


class PosteriorDistribution(PredictiveDistribution):
    """The distribution of a new response on each of some rows, allowing for the parameters' uncertainty.

    It is the average of a fit's distribution over 100 to 500 evenly spaced draws, and has the same methods.
    ``location``, ``sigma``, ``proportions`` and ``zero`` are posterior means.
    """

    def __init__(
        self,
        tables: Floats,
        under: Callable[[Floats, PredictorRows], Conditional],
        cases: Cases,
        one: PredictiveDistribution,
        average: Callable[[], Floats] | None,
    ) -> None:
        """``one`` is that under any of the ``tables``. ``average`` gives the mean over all the draws."""
        vars(self).update(vars(one))
        self._tables, self._under, self._cases, self._one, self._average = tables, under, cases, one, average

    def __repr__(self) -> str:
        k, rows = self._conditional.at.location.shape
        return f"PosteriorDistribution(rows={rows}, k={k}, draws={len(self._tables)})"

    @property
    def location(self) -> pd.DataFrame:
        """Each component's location, n x k, on the scale of the family's link."""
        return self._mean_of(lambda each: each.location)

    @property
    def sigma(self) -> pd.DataFrame:
        """Each component's scale, n x k."""
        return self._mean_of(lambda each: each.sigma)

    @property
    def proportions(self) -> pd.DataFrame:
        """Each component's probability before the response is seen, n x k."""
        return self._mean_of(lambda each: each.proportions)

    @property
    def zero(self) -> pd.Series:
        """The chance of an extra zero."""
        return self._mean_of(lambda each: each.zero)

    def membership(self, y: Any = None) -> pd.DataFrame:
        """Each component's probability given that the response is ``y``, averaged over the draws."""
        return self._mean_of(lambda each: each.membership(y))

    def logpdf(self, y: Any = None) -> pd.Series:
        """The log of the predictive density at ``y``. On held-out rows, its sum is their log score."""
        return self._log_mean_of(lambda each: each.logpdf(y))

    def logcdf(self, y: Any = None) -> pd.Series:
        """The log of the probability of a response at or below ``y``."""
        return self._log_tail(y, 0, "logcdf")

    def logsf(self, y: Any = None) -> pd.Series:
        """The log of the probability of a response above ``y``."""
        return self._log_tail(y, 1, "logsf")

    def quantile_residuals(self, y: Any = None, *, seed: Seed = RESIDUAL_SEED) -> pd.Series:
        """The standard normal quantile of ``cdf(y)``, randomised as a fit's are."""
        shared = int(random_generator(seed).integers(2**62))  # every draw must split a step alike

        def tails(each: PredictiveDistribution) -> pd.DataFrame:
            scores = each.quantile_residuals(y, seed=shared)
            return pd.DataFrame(special.log_ndtr(np.outer(scores, [1, -1])), scores.index)

        logs = self._log_mean_of(tails)
        below, above = logs.to_numpy().T
        scores = np.copysign(special.ndtri_exp(np.minimum(below, above)), below - above)
        return pd.Series(scores, logs.index, name="quantile_residual")

    def simulate(self, replications: int | None = None, *, seed: Seed = None) -> pd.Series | pd.DataFrame:
        """Draws a response for each row. The rows of one replication share a draw of the parameters.

        Parameters
        ----------
        replications : int, optional
            If given, the result is a frame with this many independent columns.
        seed : optional
            What ``numpy.random.default_rng`` takes.
        """
        rng, count = (
            random_generator(seed),
            1 if replications is None else check_count("replications", replications),
        )
        out = room("replications", count, self._cases.count)
        chosen = rng.integers(len(self._tables), size=count)
        for draw, each in zip(used := np.unique(chosen), self._each(self._tables[used]), strict=True):
            out[chosen == draw] = each.simulate(int((chosen == draw).sum()), seed=rng).T
        return (
            self._by_row(out[0], "simulated") if replications is None else pd.DataFrame(out.T, self._index())
        )

    def _mean(self) -> Floats:
        return self._moments(False)[0] if self._average is None else self._average()

    def _variance(self) -> Floats:
        return self._moments(True)[1]

    @refusing_overflow
    def _moments(self, with_variance: bool) -> Floats:
        """The few draws whose tails are too heavy for a moment are left out of it."""
        out = np.full((2, self._cases.count), np.nan)
        for span, own in self._stacks():
            is_present = ~np.isnan(own.at.location[0, 0])
            means = np.ma.masked_invalid(values_of(own, Quantity("mean"))[:, 0])
            if (lacking := means.mask.mean(axis=0)[is_present].max(initial=0)) > MOST_MEANLESS:
                raise ValueError(
                    f"The response has no mean: its tails are too heavy in {lacking:.0%} of the draws. "
                    "Use median() or quantile()."
                )
            out[0, span] = means.mean(axis=0).filled(np.nan)
            if with_variance:
                squares = np.ma.masked_invalid(values_of(own, Quantity("std"))[:, 0] ** 2)
                total = (squares.mean(axis=0) + means.var(axis=0)).filled(np.nan)
                out[1, span] = np.where(
                    is_present & (squares.mask.mean(axis=0) > MOST_MEANLESS), np.inf, total
                )
        return out

    def _quantile(self, probability: float) -> Floats:
        out = np.empty(self._cases.count)
        for span, own in self._stacks():
            out[span] = own.pooled().quantile(probability)
        return out

    def _log_tail(self, y: Any, side: int, name: str) -> pd.Series:
        labelled, values = self._at(y)
        out = np.empty(len(values))
        for span, own in self._stacks():
            pooled = own.pooled()
            if len(values) != self._cases.count:  # many values for the one row
                pooled, span = pooled.repeated(labelled.index), slice(None)
            out[span] = pooled.log_tails(values[span])[side]
        return pd.Series(out, labelled.index.view(), name=name, copy=False)

    @refusing_overflow
    def _on(self, tables: Floats, rows: PredictorRows) -> Conditional:
        return self._under(tables, rows)

    def _stacks(self) -> Iterator[tuple[Any, Conditional]]:
        for batch in self._cases.batches(self._tables[..., 0].size // 4 + 1):
            yield batch.span, self._on(self._tables, batch.rows)

    def _each(self, tables: Floats) -> Iterator[PredictiveDistribution]:
        rows = self._cases.read(slice(None))
        for table in tables:
            each = copy(self._one)
            each._conditional = self._on(table, rows).labelled(self._conditional.index)
            yield each

    def _mean_of(self, compute: Callable[[PredictiveDistribution], Any]) -> Any:
        results = map(compute, self._each(self._tables))
        first = next(results)
        return 0 * first + sum((each.to_numpy() for each in results), first.to_numpy()) / len(self._tables)

    def _log_mean_of(self, compute: Callable[[PredictiveDistribution], Any]) -> Any:
        results = map(compute, self._each(self._tables))
        total = (first := next(results)).to_numpy(copy=True)
        with np.errstate(invalid="ignore"):
            for each in results:
                np.logaddexp(total, each.to_numpy(), out=total)
        return first.where(np.zeros(total.shape, dtype=bool), total - np.log(len(self._tables)))
