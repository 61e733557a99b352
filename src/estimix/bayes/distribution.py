"""A posterior's predictive distribution, which averages a fit's over the draws."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints, Seed
from estimix.bayes.cases import Cases
from estimix.bayes.mixture.centres import MOST_MEANLESS
from estimix.bayes.model import PredictorRows
from estimix.caching import cached_property
from estimix.design.magnitudes import refusing_overflow
from estimix.families.base import from_smaller_tail, log_mixture
from estimix.inputs.arguments import check_count, random_generator
from estimix.mixtures.predict.conditional import RESIDUAL_SEED, Conditional, normal_scores_of
from estimix.mixtures.predict.distribution import PredictiveDistribution, defined_membership, room
from estimix.mixtures.predict.quantities import values_of
from estimix.mixtures.predict.subjects import in_turn, log_densities_in_turn
from estimix.results.effects.question import Quantity

TILE_VALUES = 1 << 18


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
        return self._at_means.location

    @property
    def sigma(self) -> pd.DataFrame:
        """Each component's scale, n x k."""
        return self._at_means.sigma

    @property
    def proportions(self) -> pd.DataFrame:
        """Each component's probability before the response is seen, n x k."""
        return self._at_means.proportions

    @property
    def zero(self) -> pd.Series:
        """The chance of an extra zero."""
        return self._at_means.zero

    def membership(self, y: Any = None) -> pd.DataFrame:
        """Each component's probability given that the response is ``y``, averaged over the draws."""
        index = self._at(y)[0].index.view()
        total = sum(defined_membership(*tile._seen(y)).sum(axis=0) for tile in self._tiles(len(index)))
        return pd.DataFrame(np.transpose(total) / len(self._tables), index, copy=False)

    def logpdf(self, y: Any = None) -> pd.Series:
        """The log of the predictive density at ``y``. On held-out rows, its sum is their log score."""

        def of_tile(tile: PredictiveDistribution) -> Floats:
            logs = log_densities_in_turn(*(tile._seen(y) if y is None else tile._at(y)))
            with np.errstate(invalid="ignore"):
                pooled = log_mixture(np.full(1, 1 / len(logs)), logs)
            return np.where(logs.max(axis=0) == np.inf, np.inf, pooled)

        index = self._at(y)[0].index.view()
        return pd.Series(self._log_mean(len(index), of_tile), index, name="logpdf", copy=False)

    def logcdf(self, y: Any = None) -> pd.Series:
        """The log of the probability of a response at or below ``y``."""
        return self._log_tail(y, 0, "logcdf")

    def logsf(self, y: Any = None) -> pd.Series:
        """The log of the probability of a response above ``y``."""
        return self._log_tail(y, 1, "logsf")

    def quantile_residuals(self, y: Any = None, *, seed: Seed = RESIDUAL_SEED) -> pd.Series:
        """The standard normal quantile of ``cdf(y)``, randomised as a fit's are."""
        shared = int(random_generator(seed).integers(2**62))  # every draw must split a step alike

        def of_tile(tile: PredictiveDistribution) -> Floats:
            own, values = tile._seen(y)
            pooled = in_turn(own, values).pooled_as_seen()
            return np.array(pooled.split_tails(values, np.random.default_rng(shared)))

        index = self._at(y)[0].index.view()
        scores = normal_scores_of(*self._log_mean(len(index), of_tile))
        return pd.Series(scores, index, name="quantile_residual", copy=False)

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
        chosen, first = rng.integers(len(self._tables), size=count), 0
        for tile in self._tiles(self._cases.count, chosen):
            drawn = tile._conditional.draw(rng)
            out[first : (first := first + len(drawn))] = drawn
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
        def of_tile(tile: PredictiveDistribution) -> Floats:
            own, values = tile._at(y)
            return np.array(own.pooled().log_tails(values))

        index = self._at(y)[0].index.view()
        tails = from_smaller_tail(*self._log_mean(len(index), of_tile))
        return pd.Series(tails[side], index, name=name, copy=False)

    @cached_property
    def _at_means(self) -> PredictiveDistribution:
        """With each part's posterior mean on every row. It is no distribution of the response."""
        totals: list[Any] = [0.0] * 4
        for tile in self._tiles(self._cases.count):
            own = tile._conditional
            parts = (
                own.at.location,
                own.at.sigma,
                own.proportions,
                np.zeros((1, 1, 1)) if own.zero is None else own.zero,
            )
            totals = [total + part.sum(axis=0) for total, part in zip(totals, parts, strict=True)]
        location, sigma, proportions, zero = (total / len(self._tables) for total in totals)
        one = self._conditional
        at = one.at._replace(location=location, sigma=sigma)
        return PredictiveDistribution(Conditional(one.family, at, proportions, zero, one.index), None, False)

    @refusing_overflow
    def _on(self, tables: Floats, rows: PredictorRows) -> Conditional:
        return self._under(tables, rows)

    def _stacks(self) -> Iterator[tuple[Any, Conditional]]:
        for batch in self._cases.batches(self._tables[..., 0].size // 4 + 1):
            yield batch.span, self._on(self._tables, batch.rows)

    def _tiles(self, width: int, chosen: Ints | None = None) -> Iterator[PredictiveDistribution]:
        """Every row, under a stack of as many draws as fit in a tile with ``width`` values each."""
        rows, chosen = (
            self._cases.read(slice(None)),
            np.arange(len(self._tables)) if chosen is None else chosen,
        )
        step = max(
            1, TILE_VALUES // max(self._tables.shape[1] * max(width, self._cases.load), self._tables[0].size)
        )
        for first in range(0, len(chosen), step):
            tile, tables = copy(self._one), self._tables[chosen[first : first + step]]
            tile._conditional = self._on(tables, rows).labelled(self._conditional.index)
            yield tile

    def _log_mean(self, width: int, of_tile: Callable[[PredictiveDistribution], Floats]) -> Floats:
        """``of_tile`` gives the log of a mean over its own draws."""
        total: Any = -np.inf
        for tile in self._tiles(width):
            logs = of_tile(tile) + np.log(len(tile._conditional.at.location) / len(self._tables))
            with np.errstate(invalid="ignore"):
                total = np.logaddexp(total, logs)
        return total
