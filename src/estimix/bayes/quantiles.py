"""A posterior's predictions of a quantile, or of a mean that is not its family's usual centre."""

from collections.abc import Callable

import numpy as np

from estimix.aliases import Floats
from estimix.bayes.mixture.centres import SOLVED_DRAWS, Centres
from estimix.bayes.mixture.tables import on_rows, spaced
from estimix.bayes.model import Limits, Predictor, PredictorRows, Regression
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.predict.observed import Observed
from estimix.mixtures.predict.quantities import is_direct, solved_by_draw, values_of
from estimix.results.effects.question import Quantity


def as_seen(tables: Floats, layout: Layout, rows: PredictorRows) -> Observed:
    assert rows.observation is not None
    return Observed.of(on_rows(tables, layout, rows), rows.observation.limits)


class _Values(Centres):
    def __init__(self, draws: Floats, predictor: "OtherCentre") -> None:
        super().__init__(predictor.model.in_layout(draws), predictor.model.layout)
        self._errors, self.predictor = None, predictor

    def by_draw(self, rows: PredictorRows) -> Floats:
        layout, quantity = self.layout, self.predictor.quantity
        under = as_seen if self.predictor.observed else on_rows
        if quantity.kind == "mean":
            return values_of(under(self.tables, layout, rows), quantity)[:, 0]
        if self.predictor.is_direct:
            own = under(self.tables, layout, rows)
            return own.mixed(layout.family.quantile(np.array(quantity.probability), own.at))
        return solved_by_draw(
            lambda own: own.quantile(quantity.probability),
            lambda tables: under(tables, layout, rows),
            self.tables,
        )


class OtherCentre:
    """This meets ``model.Predictor``. ``usual`` gives the limits of a new response."""

    def __init__(self, model: Regression, usual: Predictor, quantity: Quantity, observed: bool) -> None:
        self.model, self.usual, self.quantity, self.observed = model, usual, quantity, observed
        layout = model.layout
        self.is_direct = is_direct(layout, observed)
        is_shaped = layout.family.discrete or layout.parts["skew"].varies or layout.parts["df"].varies
        is_cheap = (
            self.is_direct and layout.family.standardised and not is_shaped and not layout.family.slanted
        )
        self.most_draws = 10 * SOLVED_DRAWS if is_cheap else SOLVED_DRAWS

    def average_centre(self, draws: Floats) -> Callable[[PredictorRows], Floats]:
        return _Values(spaced(draws, self.most_draws), self).average

    def centres(self, draws: Floats, rows: PredictorRows) -> Floats:
        return _Values(draws, self).by_draw(rows)

    def limits(self, draws: Floats, tail: float, noise: bool) -> Limits:
        if noise:
            return self.usual.limits(draws, tail, noise)
        values = _Values(spaced(draws, self.most_draws), self)
        return lambda rows: values.limits(rows, tail)

    def row_cost(self, n_draws: int, noise: bool) -> int:
        """Understated where each draw is a call of its own, which long batches repay."""
        if noise:
            return self.usual.row_cost(n_draws, noise)
        return (
            min(n_draws, self.most_draws) // (8 if self.is_direct or self.quantity.kind == "mean" else 64) + 1
        )
