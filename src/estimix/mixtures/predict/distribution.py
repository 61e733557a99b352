"""The fitted distribution of the response on a set of rows, as users see it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Seed
from estimix.design import Observation
from estimix.design.encoder import response_transform
from estimix.design.table import Rows
from estimix.design.values import as_floats
from estimix.inputs.arguments import check_count, check_flag, check_level, random_generator
from estimix.memory import allocate
from estimix.mixtures.predict.conditional import RESIDUAL_SEED, Conditional
from estimix.mixtures.predict.new_rows import read_new_response
from estimix.mixtures.predict.subjects import in_turn, log_densities_in_turn

MAX_VALUES = 1_000_000_000  # in one table of quantiles or draws


class PredictiveDistribution:
    """The distribution of the response on each of some rows, with the parameters at their estimates.

    Results keep the rows' index, and a row with a missing value gives NaN. A method's ``y`` is a number, or
    a vector with a value for each row; by default, the rows' own response. If there is only one row, ``y``
    may be any vector, and then labels the result.

    A row's own response stands for what was seen of it. So by default ``logpdf``, ``membership`` and
    ``quantile_residuals`` allow for censoring, rounding and truncation, as the likelihood does.

    Under ``group=``, the rows of a group are not independent. ``membership`` and ``simulate`` go by group,
    and ``logpdf``, ``pdf`` and ``quantile_residuals`` take each row given the earlier rows of its group.
    Everything else is of each row alone, as is a ``y`` that is one number.

    All of it is on the scale of the formula's left side, such as ``np.log(y)``.
    """

    def __init__(
        self,
        conditional: Conditional,
        response: Floats | Observation | str | None,
        is_labelled: bool,
        transform: str | None = None,
    ) -> None:
        """In place of the rows' own ``response``, text says why it cannot be read."""
        self._transform = transform  # a transformed response, while the scale of a given y is unsaid
        self._conditional, self._response = conditional, response
        self._is_labelled = is_labelled  # whether a Series is matched to the rows by index

    def __repr__(self) -> str:
        k, rows = self._conditional.at.location.shape
        return f"PredictiveDistribution(rows={rows}, k={k})"

    @property
    def location(self) -> pd.DataFrame:
        """Each component's location, n x k, on the scale of the family's link."""
        return self._by_component(self._conditional.at.location)

    @property
    def sigma(self) -> pd.DataFrame:
        """Each component's scale, n x k. It is the standard deviation only for normal errors."""
        if not self._conditional.family.scaled:
            raise AttributeError(f"The {self._conditional.family.name} family has no sigma.")
        return self._by_component(self._conditional.at.sigma)

    @property
    def proportions(self) -> pd.DataFrame:
        """Each component's probability before the response is seen, n x k."""
        return self._by_component(self._conditional.proportions)

    @property
    def zero(self) -> pd.Series:
        """The chance of an extra zero, which is 0 without ``zero=``."""
        conditional = self._conditional
        return self._by_row(
            conditional.mixed(np.zeros((1, 1)) if conditional.zero is None else conditional.zero[:1]), "zero"
        )

    def mean(self) -> pd.Series:
        """The mean. It is an error if the tails are too heavy for one, as with df <= 1."""
        return self._by_row(self._mean(), "mean")

    def var(self) -> pd.Series:
        """The variance. It needs a mean, and can still be infinite, as it is with df <= 2."""
        return self._by_row(self._variance(), "variance")

    def std(self) -> pd.Series:
        """The standard deviation. It needs a mean, and can still be infinite."""
        return self._by_row(np.sqrt(self._variance()), "sd")

    def median(self) -> pd.Series:
        """The median, which exists for any df."""
        return self._by_row(self._quantile(0.5), "median")

    def quantile(self, p: Any) -> pd.Series | pd.DataFrame:
        """The values below which the response falls with probability ``p``.

        Parameters
        ----------
        p : float or list of float
            From 0 to 1. A list gives a frame, with a column for each.
        """
        given = np.asarray(p)
        if given.dtype.kind not in "iuf" or given.ndim > 1:
            raise TypeError(f"p must be a number or a list of numbers, not {p!r:.80}.")
        if not ((given >= 0) & (given <= 1)).all():
            raise ValueError(f"p must lie from 0 to 1, not {p!r:.80}.")
        if given.ndim == 0:
            return self._by_row(self._quantile(float(given)), "quantile")
        out = room("p", len(given), len(self._conditional))
        for row, probability in zip(out, given, strict=True):
            row[:] = self._quantile(probability)
        return pd.DataFrame(out.T, self._index(), pd.Index(given, name="p", copy=True), copy=False)

    def interval(self, level: float = 0.95) -> pd.DataFrame:
        """The equal-tailed interval for a new observation, in columns ``lower`` and ``upper``.

        Parameters
        ----------
        level : float
            The interval's probability.
        """
        tail = (1 - check_level(level)) / 2
        limits = self.quantile([tail, 1 - tail])
        limits.columns = ["lower", "upper"]
        return limits

    def logpdf(self, y: Any = None) -> pd.Series:
        """The log of the density at ``y``. On held-out rows, its sum is their log-likelihood."""
        conditional, values = self._seen(y) if y is None else self._at(y)
        return _series(conditional, log_densities_in_turn(conditional, values), "logpdf")

    def pdf(self, y: Any = None) -> pd.Series:
        """The density at ``y``; for a count, an extra zero or a censoring limit, its probability."""
        return np.exp(self.logpdf(y).rename("pdf"))

    def logcdf(self, y: Any = None) -> pd.Series:
        """The log of the probability of a response at or below ``y``."""
        conditional, values = self._at(y)
        return _series(conditional, conditional.log_tails(values)[0], "logcdf")

    def cdf(self, y: Any = None) -> pd.Series:
        """The probability of a response at or below ``y``."""
        return np.exp(self.logcdf(y).rename("cdf"))

    def logsf(self, y: Any = None) -> pd.Series:
        """The log of the probability of a response above ``y``."""
        conditional, values = self._at(y)
        return _series(conditional, conditional.log_tails(values)[1], "logsf")

    def sf(self, y: Any = None) -> pd.Series:
        """The probability of a response above ``y``. It keeps its digits where ``1 - cdf`` would not."""
        return np.exp(self.logsf(y).rename("sf"))

    def membership(self, y: Any = None) -> pd.DataFrame:
        """Each component's probability given that the response is ``y``, n x k."""
        conditional, values = self._seen(y)
        return pd.DataFrame(defined_membership(conditional, values).T, conditional.index.view(), copy=False)

    def quantile_residuals(self, y: Any = None, *, seed: Seed = RESIDUAL_SEED) -> pd.Series:
        """The standard normal quantile of ``cdf(y)``. Under the model these are standard normal.

        Those of counts, extra zeros and intervals are randomised within their step, by draws from ``seed``.
        """
        conditional, values = self._seen(y)
        scores = in_turn(conditional, values).normal_scores(values, random_generator(seed))
        return _series(conditional, scores, "quantile_residual")

    def simulate(self, replications: int | None = None, *, seed: Seed = None) -> pd.Series | pd.DataFrame:
        """Draws a response for each row.

        Parameters
        ----------
        replications : int, optional
            If given, the result is a frame with this many independent columns.
        seed : optional
            What ``numpy.random.default_rng`` takes.
        """
        rng = random_generator(seed)
        return simulations(self._conditional, lambda some: {"simulated": some.draw(rng)}, replications)

    def _mean(self) -> Floats:
        return self._conditional.mean()

    def _variance(self) -> Floats:
        return self._conditional.variance()

    def _quantile(self, probability: float) -> Floats:
        return self._conditional.quantile(probability)

    def _seen(self, y: Any) -> tuple[Conditional, Floats]:
        """As `_at`, where the rows' own response stands for what was seen."""
        if y is None and isinstance(seen := self._response, Observation):
            return replace(self._conditional.latent(), observation=seen), seen.y
        conditional, values = self._at(y)
        return conditional.given(values)

    def _at(self, y: Any) -> tuple[Conditional, Floats]:
        """The distribution and the responses, with one row of each for every value of the result."""
        conditional, index = self._conditional, self._conditional.index
        if y is None:
            own = self._response
            if own is None or isinstance(own, str):
                raise ValueError(own or "y is needed, as the new rows do not hold the response.")
            return conditional, own.y if isinstance(own, Observation) else own
        if self._transform is not None:
            raise ValueError(
                f"This is the distribution of {self._transform}, so y could be on either scale. For a value "
                "on the data's scale, put it in the response's column of new, and leave y out. For a value "
                f"of {self._transform}, call distribution(..., transformed=True)."
            )
        if np.ndim(y) == 0:
            return replace(conditional, subjects=None), np.broadcast_to(
                as_floats(np.array([y]), "y"), len(index)
            )
        if len(index) == 1 and len(y) != 1:
            values = as_floats(Rows(len(y), None, "y").read_vector(y, "y"), "y")
            return conditional.repeated(pd.Index(values, name="y", copy=True)), values
        rows = Rows(len(index), index if self._is_labelled else None, "the distribution")
        return conditional, as_floats(rows.read_vector(y, "y"), "y")

    def _index(self) -> pd.Index:
        return self._conditional.index.view()

    def _by_row(self, values: Floats, name: str) -> pd.Series:
        return _series(self._conditional, values, name)

    def _by_component(self, values: Floats) -> pd.DataFrame:
        return pd.DataFrame(self._conditional.across(values).copy().T, self._index(), copy=False)


def own_response(
    source: Any,
    own: Observation | None,
    discrete: bool,
    new: Any,
    index: pd.Index,
    options: dict[str, Any],
    y: Floats | None,
    transformed: bool,
) -> tuple[Floats | Observation | str | None, str | None]:
    """A distribution's ``response``, which is ``y`` on the fitted rows, and its ``transform``."""
    unsettled = (
        None if check_flag("transformed", transformed) else response_transform(source.response_encoder)
    )
    if own is not None and own.scheme.kind != "value" and not transformed:
        unsettled = response_transform(own.scheme.encoder)
    try:
        return read_new_response(
            source, own, discrete, new, index, options, None if y is None else [y]
        ), unsettled
    except ValueError as error:  # limits that only the rows' own response needs may be absent
        if own is None and not options:
            raise
        return str(error), unsettled


def simulations(
    conditional: Conditional, draw: Callable[[Conditional], dict[str, Floats]], replications: int | None
) -> pd.Series | pd.DataFrame:
    """``draw`` gives a response as named columns. Several make a second level under the replications."""
    index, count = conditional.index.view(), len(conditional)
    if replications is None:
        drawn = pd.DataFrame(draw(conditional), index, copy=False)
        return drawn.iloc[:, 0] if drawn.shape[1] == 1 else drawn
    replications = check_count("replications", replications)
    together = max(1, 10_000 // max(count, 1))  # few rows are drawn many times at once
    if conditional.subjects is not None:  # copies of a group's rows would share one draw
        together = 1
    if together > 1:
        conditional = conditional.take(np.tile(np.arange(count), together))
    columns = draw(conditional)
    out = room("replications", replications * len(columns), count)
    for first in range(0, replications, together):
        for at, values in enumerate((draw(conditional) if first else columns).values()):
            block = out[at :: len(columns)][first : first + together]
            block[:] = values.reshape(together, count)[: len(block)]
    labels = pd.MultiIndex.from_product([range(replications), list(columns)]) if len(columns) > 1 else None
    return pd.DataFrame(out.T, index, labels, copy=False)


def room(argument: str, columns: int, rows: int) -> Floats:
    what = f"{argument}: {columns:,} for each of {rows:,} rows"
    if columns * max(rows, 1) > MAX_VALUES:
        raise ValueError(f"{what} is past the limit of {MAX_VALUES:,}.")
    return allocate((columns, rows), what, "Ask for fewer.")


def defined_membership(conditional: Conditional, y: Floats) -> Floats:
    membership = conditional.membership(y)
    if np.isnan(first := membership[..., 0, :]).any():
        outside = conditional.family.outside(y, conditional.at.trials)
        if (seen := conditional.observation) is not None:
            y = np.where(seen.below <= seen.above, y, np.nan)
        if outside is not None and (subjects := conditional.subjects) is not None:
            outside = subjects.on_rows(subjects.sum(outside.astype(float))) > 0
        conditional.require_defined(
            first, "membership", y if outside is None else np.where(outside, np.nan, y)
        )
    return membership


def _series(conditional: Conditional, values: Floats, name: str) -> pd.Series:
    return pd.Series(values, conditional.index.view(), name=name, copy=False)
