"""What a fit asks of the model that made it. This is how results refit without importing an estimator."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from estimix.aliases import Floats, Ints


class Model(Protocol):
    """An estimator and its data. It pickles, and its refits never warn."""

    @property
    def n_rows(self) -> int:
        """The number of rows that the fit used."""

    @property
    def cluster(self) -> Ints | None:
        """Each row's cluster, numbered from 0."""

    @property
    def freq_weights(self) -> Floats | None:
        """How many observations each row stands for."""

    def refit(self, fit: Any, rows: Ints, counts: Floats | None = None) -> Any:
        """The same estimator on ``rows``, started from ``fit``.

        ``counts`` replace the frequency weights: without them a row counts once each time that it appears.
        Raises ValueError if the rows cannot be fitted.
        """

    def refit_simulated(self, fit: Any, rng: np.random.Generator) -> Any:
        """The same estimator on a response drawn from ``fit``, with one draw for each observation.

        Raises ValueError, saying why, if there is no distribution to draw from.
        """


class LikelihoodModel(Model, Protocol):
    """A model whose objective can be maximised with one parameter held."""

    def profile_point(self, fit: Any, name: str, value: float, start: Any) -> tuple[float, Any, bool]:
        """The maximum with ``name`` held at ``value``, a start for the next point, and whether it converged.

        ``start`` is None, meaning the fit itself, or a start that an earlier call returned. ``value`` can be
        the estimate itself, or an end of the parameter's range, infinity included. Where the model does not
        exist, raise ValueError or return an objective that is not finite.
        """
