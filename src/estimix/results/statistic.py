"""A user's function of a fit, which the bootstrap works out on every refit."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats
from estimix.design.table import listed
from estimix.results.delta import named_values
from estimix.results.intervals import named_series
from estimix.results.replications import Failure, WholeLevelsError

# What does not depend on which dummies were dropped, or else refuses where it would.
OF_THE_WHOLE_MODEL = frozenset({"predict", "effects", "fitted", "residuals", "r2", "r2_within"})


class PartialRefit:
    """A refit whose resample lacks a level, with ``fill`` for the coefficients that it cannot tell."""

    def __init__(self, refit: Any, is_lost: np.ndarray, fill: Floats) -> None:
        self.names, self.nobs, self._reduced = refit.names, refit.nobs, refit._reduced
        self.estimates = np.where(is_lost, fill, refit.estimates)
        self.params = named_series(self.estimates, self.names, "estimate")
        if self._reduced is not None:
            self.se = self._reduced.se.reindex(self.params.index).mask(is_lost, np.abs(fill) ** 0.5)
            self.standard_errors = self.se.to_numpy()

    def __getattr__(self, name: str) -> Any:
        if name in OF_THE_WHOLE_MODEL and self._reduced is not None:
            return getattr(self._reduced, name)
        raise ValueError(f"The resample lacks a factor's level, so its refit has params, but no {name}.")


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

    def of_partial(self, refit: Any, is_lost: np.ndarray) -> Floats | Failure:
        """NaN where the value moves with the lost coefficients. pandas would skip a NaN in their place."""
        steps, found = np.arange(1.0, len(is_lost) + 1), []
        for fill in (100 * np.log1p(steps), -1e-6 / steps):
            with np.errstate(all="ignore"):
                found.append(values := self.of(PartialRefit(refit, is_lost, fill)))
            if isinstance(values, Failure):
                return values
        return np.where(found[0] == found[1], found[0], np.nan)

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
