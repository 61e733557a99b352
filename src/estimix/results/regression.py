"""Values that a regression has for each row of its data."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from estimix.aliases import Floats
from estimix.design import Encoder
from estimix.storage.saveable import require_rows


class RowValues:
    """Gives a regression's fit ``fitted`` and ``residuals``, with the data's index.

    The fit supplies ``_fitted()``, and its model has a ``design``.
    """

    model: Any

    @property
    def fitted(self) -> pd.Series:
        """The fitted mean of each row used."""
        require_rows(self.model, "fitted", "Use predict(data).")
        return self._by_row(self._fitted(), "fitted")

    @property
    def residuals(self) -> pd.Series:
        """The response minus the fitted mean, for each row used."""
        require_rows(self.model, "residuals")
        return self._by_row(self._residuals(), "residual")

    @property
    def _response_name(self) -> str:
        return self.model.design.response

    def _encoders(self) -> Mapping[str, Encoder]:
        return self.model.design.encoders

    def _fitted(self) -> Floats:
        raise NotImplementedError

    def _residuals(self) -> Floats:
        return self.model.design.y - self._fitted()

    def _by_row(self, values: Any, name: str) -> pd.Series:
        return pd.Series(values, index=self.model.design.index.copy(deep=True), name=name, copy=True)
