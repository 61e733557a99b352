"""What describing and checking a model ask of a fit, or of a posterior."""

from collections.abc import Mapping
from typing import Any

from estimix.aliases import Floats, Ints
from estimix.mixtures.model.source import Source
from estimix.mixtures.predict.conditional import Conditional


class FittedRows:
    def _source(self) -> Source:
        raise NotImplementedError

    def _on_fitted(self, rows: slice | Ints, draws: int) -> tuple[Conditional, Floats]:
        """The distribution of some fitted rows, under at most so many draws, and their response."""
        raise NotImplementedError

    def _matrix_covariates(self) -> Mapping[str, Any]:
        raise NotImplementedError

    def _weights(self) -> Floats | None:
        raise NotImplementedError
