"""What a posterior asks of the model that it came from. A model pickles, and holds no draws.

``draws`` is parameters x draws, with the chains pooled, unless a method says otherwise. ``rows`` are a batch,
which the posterior keeps small.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.design import Design, Observation
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.source import Source
from estimix.mixtures.predict.conditional import Conditional
from estimix.report.summary import Table


class RowGroups(NamedTuple):
    """Each row's group among ``size``, and its weight there. ``given`` is their other rows and responses."""

    codes: Ints
    size: int
    repeats: Floats | None
    given: "tuple[PredictorRows, Floats] | None"


class PredictorRows(NamedTuple):
    """The matrix of each block of the design, such as "location", and the offset of each that has one."""

    matrices: Mapping[str, Any]
    offsets: Mapping[str, Floats]
    trials: Floats | None = None
    observation: Observation | None = None
    groups: RowGroups | None = None


MIXED_DRAWS = (100, 500)  # the fewest and the most behind a predictive distribution

Limits = Callable[[PredictorRows], Floats]  # gives rows x 2


class SampledModel(Protocol):
    """Any sampled model."""

    title: str
    names: tuple[str, ...]

    @property
    def hidden(self) -> tuple[str, ...]:
        """Further rows of the draws, which are checked but are in no table."""

    def facts(self) -> list[tuple[str, object]]:
        """Labels and values for the top of the summary."""

    def tables(self) -> list[Table]:
        """Tables to print below the posterior's, such as the prior."""

    def notes(self) -> list[str]:
        """Sentences for the foot of the summary."""

    def problems(self, draws: Floats) -> list[str]:
        """Reasons, beyond R-hat and effective size, to distrust draws of parameters x chains x draws."""


class Predictor(Protocol):
    """What predicts a response: the latent one, or the one that would be observed."""

    def average_centre(self, draws: Floats) -> Callable[[PredictorRows], Floats]:
        """A function that gives the response's centre at each row, averaged over the draws."""

    def centres(self, draws: Floats, rows: PredictorRows) -> Floats:
        """The response's centre, as draws x rows."""

    def limits(self, draws: Floats, tail: float, noise: bool) -> Limits:
        """For limits that each leave out ``tail``: of a new response if ``noise``, else its centre."""

    def row_cost(self, n_draws: int, noise: bool) -> int:
        """Numbers held for each row by ``average_centre`` and ``limits``, which sets their batches' size."""


class Regression(SampledModel, Predictor, Protocol):
    """A model of a response given covariates.

    ``weights`` are the sampling weights of the rows used in fitting, scaled to average 1, or None.
    """

    design: Design
    weights: Floats | None
    n_coefficients: int  # what df_resid subtracts from the observations
    centre: str  # what is predicted: the "mean", or the "median" of a family that often has none
    shares: tuple[str, ...]  # the parameters that sum to 1
    correlations: tuple[str, ...]  # those above the diagonal of a correlation matrix, row by row

    @property
    def source(self) -> Source:
        """The covariates, on the rows that are plotted and checked."""

    @property
    def layout(self) -> Layout:
        """The model as a mixture's."""

    @property
    def mixed_draws(self) -> int:
        """How many draws a predictive distribution averages over."""

    @property
    def ties_advice(self) -> str:
        """What to do about a pile or a count in a continuous response; empty if it has neither."""

    def in_layout(self, draws: Floats) -> Floats:
        """The draws as a mixture of that layout has them."""

    def prior_draws(self, count: int, rng: np.random.Generator) -> Floats:
        """Draws from the prior."""

    def read_new(
        self, new: Any, given: Mapping[str, Any], extrapolate: bool
    ) -> tuple[PredictorRows, pd.Index]:
        """New rows and their labels. ``given`` holds the matrices of parts, and the trials."""

    def untested(self) -> Sequence[str]:
        """The positive parameters, for which zero is no meaningful value."""

    def block_means(self, draws: Floats) -> dict[str, Floats]:
        """Posterior means by block, as ``ex.mixture`` shapes them: "location" (k x p), "scale" (k x q)..."""

    def log_marginal_likelihood(self) -> float:
        """Raises AttributeError, saying why, if the model has none."""

    def simulate(self, draws: Floats, rows: PredictorRows, rng: np.random.Generator) -> Floats:
        """A new response, as draws x rows, recorded as the rows' ``observation`` says."""

    def distributions(self, draws: Floats, rows: PredictorRows) -> Conditional:
        """The response's distribution on these rows, under each draw."""

    def log_density(self, draws: Floats, rows: PredictorRows, y: Floats) -> Floats:
        """The log-density of ``y``, as draws x rows; or as draws x groups, if the rows have any."""
