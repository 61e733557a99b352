"""What the response is like in each component, for fits and for posteriors."""

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.caching import cached_property
from estimix.mixtures.predict.conditional import Conditional
from estimix.mixtures.predict.fitted_rows import FittedRows
from estimix.mixtures.search.subsample import draw_by_size
from estimix.parallel.threads import blas_threads
from estimix.report.table import Column, Table

QUANTILES = {"2.5%": 0.025, "25%": 0.25, "50%": 0.5, "75%": 0.75, "97.5%": 0.975}
MOST_ROWS = 20_000  # of a component, for its moments. More would change them by under a hundredth of an sd
MOST_VALUES, FEWEST_DRAWS, MOST_DRAWS = 200_000, 10, 50
QUANTILE_ROWS = 400  # evenly spaced in their locations


class Components(FittedRows):
    """A component's distribution is the average of its rows' own, each weighted by its membership."""

    @property
    def proportions(self) -> Floats:
        raise NotImplementedError

    def _row_membership(self) -> Floats:
        """Components x rows."""
        raise NotImplementedError

    @property
    def components(self) -> pd.DataFrame:
        """Each component's ``share`` and assigned ``rows``; its response's ``mean``, ``sd`` and quantiles.

        They are the model's, over the covariates of the component's own rows, and before any censoring. A
        moment that does not exist is NaN, or infinite.
        """
        return self._components.copy()

    @cached_property
    def _components(self) -> pd.DataFrame:
        membership, weights = self._row_membership(), self._weights()
        with blas_threads(1), np.errstate(all="ignore"):
            figures = [
                self._described(j, own if weights is None else own * weights)
                for j, own in enumerate(membership)
            ]
        frame = pd.DataFrame(
            figures, pd.RangeIndex(len(figures), name="component"), ["mean", "sd", *QUANTILES]
        )
        assigned = np.bincount(membership.argmax(axis=0), self._source().freq_weights, len(membership))
        frame.insert(0, "rows", assigned.astype(np.int64))
        frame.insert(0, "share", self.proportions)
        return frame

    def _described(self, j: int, weights: Floats) -> list[float]:
        if not weights.sum() > 0:
            return [np.nan] * (2 + len(QUANTILES))
        rows: slice | Ints = slice(None)
        if len(weights) > MOST_ROWS:
            rows, weights = draw_by_size(weights, MOST_ROWS), np.ones(MOST_ROWS)
        draws = int(np.clip(MOST_VALUES // len(weights), FEWEST_DRAWS, MOST_DRAWS))
        own = _component(self._on_fitted(rows, draws)[0], j, weights)
        means = own.mixed(own.component_means())
        shares = np.broadcast_to(weights, means.shape)
        mean, sd = float(np.average(means, weights=shares)), np.nan
        if np.isfinite(mean):
            sd = np.sqrt(np.average(own.variance() + (means - mean) ** 2, weights=shares))
        pooled = _as_one_row(own, shares).repeated(pd.RangeIndex(len(QUANTILES)))
        return [mean, sd, *pooled.quantile(np.array(list(QUANTILES.values())))]

    def _component_tables(self) -> list[Table]:
        if len(self.proportions) == 1:
            return []
        frame = self._components
        columns = {
            name: Column(frame[name], name.capitalize().replace("Sd", "SD"))
            for name in ("mean", "sd", "2.5%", "50%", "97.5%")
        }
        columns = {
            "share": Column(frame["share"], "Share", 3),
            "rows": Column(frame["rows"], "Rows", 0),
            **columns,
        }
        return [
            Table([f"component {j}" for j in frame.index], columns, heading="The response in each component")
        ]


def _component(own: Conditional, j: int, weights: Floats) -> Conditional:
    """Component j alone. Counts of successes are comparable only at one number of trials, the median."""

    def chosen(values: Floats) -> Floats:
        return values[..., j : j + 1, :] if values.shape[-2] > 1 else values

    trials = np.broadcast_to(own.at.trials, len(weights))
    order = np.argsort(trials)
    at = own.at.map_parts(chosen)._replace(trials=trials[order[draw_by_size(weights[order], 1)]])
    return Conditional(
        own.family, at, np.ones((1, 1)), None if own.zero is None else chosen(own.zero), own.index
    )


def _as_one_row(own: Conditional, shares: Floats) -> Conditional:
    """Some of the rows and draws, as the components of one mixture."""
    order = np.argsort(own.at.location.ravel())
    kept = np.unravel_index(
        np.sort(order[draw_by_size(shares.ravel()[order], QUANTILE_ROWS)]), own.at.location.shape
    )

    def taken(values: Floats) -> Floats:
        return own.across(values)[kept][:, None]

    zero, proportions = (
        None if own.zero is None else taken(own.zero),
        np.full((QUANTILE_ROWS, 1), 1 / QUANTILE_ROWS),
    )
    return Conditional(own.family, own.at.map_parts(taken), proportions, zero, pd.RangeIndex(1))
