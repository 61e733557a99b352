"""A posterior's predictions of the response as it would be seen: truncated, and censored at its limits."""

from collections.abc import Callable

import numpy as np

from estimix.aliases import Floats
from estimix.bayes.mixture.centres import SOLVED_DRAWS, Centres
from estimix.bayes.mixture.model import BayesianMixture
from estimix.bayes.mixture.tables import spaced
from estimix.bayes.model import Limits, PredictorRows
from estimix.bayes.quantiles import as_seen
from estimix.mixtures.model.layout import Layout


class ObservedCentres(Centres):
    def __init__(self, draws: Floats, layout: Layout) -> None:
        super().__init__(draws, layout)
        self._errors = None  # which draws have a mean depends on the limits too

    def by_draw(self, rows: PredictorRows) -> Floats:
        if self.layout.family.centre == "median":
            return np.array([as_seen(table, self.layout, rows).quantile(0.5) for table in self.tables])
        means = as_seen(self.tables, self.layout, rows).moments(1)[0]
        return np.where(np.isfinite(means), means, np.nan)


class ObservedMixture:
    """This meets ``model.Predictor``, on rows that carry their limits."""

    def __init__(self, model: BayesianMixture) -> None:
        self.model = model

    def average_centre(self, draws: Floats) -> Callable[[PredictorRows], Floats]:
        return ObservedCentres(spaced(draws, SOLVED_DRAWS), self.model.layout).average

    def centres(self, draws: Floats, rows: PredictorRows) -> Floats:
        return ObservedCentres(draws, self.model.layout).by_draw(rows)

    def limits(self, draws: Floats, tail: float, noise: bool) -> Limits:
        if noise:
            return self.model.response_limits(draws, tail, as_seen)
        centres = ObservedCentres(spaced(draws, SOLVED_DRAWS), self.model.layout)
        return lambda rows: centres.limits(rows, tail)

    def row_cost(self, n_draws: int, noise: bool) -> int:
        return self.model.layout.k * min(n_draws, SOLVED_DRAWS)
