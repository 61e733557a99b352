"""A user's function of a fit, which the bootstrap works out on every refit."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats
from estimix.design.table import listed
from estimix.results.delta import named_values
from estimix.results.replications import Failure, WholeLevelsError


class Statistic:
    """``names`` and ``estimates`` are what ``function`` gives on the original fit."""

    def __init__(self, function: Callable[[Any], Any], fit: Any) -> None:
        if not callable(function):
            raise TypeError(
                "statistic must be a function of a fit, such as lambda f: f.effects('x').params, "
                f"not {function!r:.80}."
            )
        self.function = function
        self.names, self.estimates, self._labels = self._read(fit)
        if np.isnan(self.estimates).any():
            missing = np.array(self.names)[np.isnan(self.estimates)].tolist()
            raise ValueError(f"statistic gives NaN on the fit itself, for {listed(missing)}.")

    def of(self, refit: Any) -> Floats | Failure:
        try:
            names, values, labels = self._read(refit)
        except WholeLevelsError:
            raise
        except (ValueError, ArithmeticError, LookupError) as error:
            return Failure.raised(error)
        if labels != self._labels:
            if names != labels or sorted(labels) != sorted(self._labels):
                return Failure(
                    f"statistic gave {listed(labels)}, and not {listed(self._labels)}. A refit has rows and "
                    "groups of its own. To ask about the data's, pass them, as in f.predict(data).",
                    "error",
                )
            values = values[[names.index(name) for name in self.names]]
        return Failure("statistic gave NaN.") if np.isnan(values).any() else values

    def _read(self, fit: Any) -> tuple[list[str], Floats, list[str]]:
        """Names, values and labels. The labels are the names, unless they repeat, as a resample's rows do."""
        result = self.function(fit)
        if isinstance(result, pd.DataFrame):
            labels = [f"{column}[{row}]" for row in result.index for column in result.columns]
            result = pd.Series(result.to_numpy().ravel(), labels)
        elif not isinstance(result, Mapping | pd.Series):
            result = getattr(result, "params", result)
        if isinstance(result, pd.Series) and not result.index.is_unique:
            return *named_values(result.to_numpy(), "statistic"), list(map(str, result.index))
        names, values = named_values(result, "statistic")
        return names, values, names
