"""A posterior's centiles and z-scores, which are those of its predictive distribution."""

from collections.abc import Iterator

from estimix.aliases import Floats
from estimix.bayes.cases import Cases
from estimix.bayes.mixture.tables import as_rows, on_rows, spaced, to_tables
from estimix.bayes.model import Regression
from estimix.design import Observation
from estimix.mixtures.predict.centiles import CentileCharts
from estimix.mixtures.predict.conditional import Conditional
from estimix.mixtures.predict.covariates import Covariates
from estimix.mixtures.predict.new_rows import NewRows


class DesignCovariates(Covariates):
    """Read from the design, of which a posterior keeps every row."""

    def _user_offset(self, part: str) -> Floats:
        return self.model.design.blocks[part].offset[self.model.source.shown]

    def _user_columns(self, part: str) -> Floats:
        return self.model.design.blocks[part].part(self.model.source.shown).T


class PosteriorCentiles(CentileCharts):
    model: Regression
    _pooled: Floats

    def _references(self, rows: NewRows | None) -> Iterator[Conditional]:
        model = self.model
        tables = to_tables(model.in_layout(spaced(self._pooled, model.mixed_draws)), model.layout)
        cases = Cases.of_design(model.design, None) if rows is None else Cases.of_rows(as_rows(rows))
        for batch in cases.batches(model.row_cost(len(tables), True)):
            yield on_rows(tables, model.layout, batch.rows).pooled()

    def _own_response(self) -> Floats | Observation:
        return self.model.design.observation or self.model.design.y

    def _covariates(self) -> Covariates:
        model = self.model
        return DesignCovariates(model, to_tables(model.in_layout(self._pooled[:, :1]), model.layout)[0])

    def _observation(self) -> Observation | None:
        return self.model.design.observation

    def _weights(self) -> Floats | None:
        return self.model.design.weighting().total
