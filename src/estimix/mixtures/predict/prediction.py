"""What a fitted mixture says about its own rows and about new ones."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints, Seed
from estimix.design import Observation
from estimix.design.encoder import MatrixEncoder
from estimix.design.magnitudes import refusing_overflow
from estimix.design.new_limits import new_limits, split_limits, to_simulate
from estimix.design.recording import Recorder, recorded_columns
from estimix.inputs.arguments import check_choice, check_flag, random_generator
from estimix.mixtures.inference.small_sample import SmallSample, small_sample
from estimix.mixtures.levels.effects import RowEffects
from estimix.mixtures.model.smooth_columns import Matrix, level_terms_of
from estimix.mixtures.model.source import Source
from estimix.mixtures.predict.centiles import CentileCharts
from estimix.mixtures.predict.conditional import (
    RESIDUAL_SEED,
    Conditional,
    on_new_rows,
    on_sample,
    predictor_on_sample,
)
from estimix.mixtures.predict.covariates import Covariates
from estimix.mixtures.predict.distribution import (
    PredictiveDistribution,
    defined_membership,
    own_response,
    simulations,
)
from estimix.mixtures.predict.errors import RowErrors
from estimix.mixtures.predict.group_errors import GroupErrors
from estimix.mixtures.predict.group_query import GroupQuery
from estimix.mixtures.predict.limits import confidence_limits, prediction_limits
from estimix.mixtures.predict.new_rows import NewRows, check_row_options, read_new_rows
from estimix.mixtures.predict.observed import Observed, draw_observation, recorder_for
from estimix.mixtures.predict.subjects import in_turn
from estimix.mixtures.solution import Solution
from estimix.parallel.threads import blas_threads
from estimix.results.effects.question import read_centre
from estimix.results.intervals import critical_value, name_index
from estimix.storage.saveable import Rowless, require_rows


class MixturePrediction(CentileCharts):
    """The part of `MixtureFit` that has a value for each row. All of it keeps the data's index."""

    model: Any
    solution: Solution
    _table: Floats
    _kept: dict[str, Any]
    _test_df: Callable[[], float]
    _unit_membership: Callable[[], Floats]

    def __getstate__(self) -> dict[str, Any]:
        """A loaded fit could not work anything out again."""
        return {**vars(self), "_kept": self._kept if isinstance(self.model, Rowless) else {}}

    @property
    def sigma(self) -> pd.DataFrame:
        """Each component's scale on each row, n x k. It is the standard deviation only for normal errors."""
        return self._by_component(self._once("sigma", self._sigma))

    @property
    def membership(self) -> pd.DataFrame:
        """The probability that each row belongs to each component, given its response, n x k.

        Under ``group=``, each row has the probabilities of its group.
        """
        return self._by_component(self._membership())

    @property
    def labels(self) -> pd.Series:
        """Each row's most probable component."""
        groups = self.model.sample.groups
        rows = slice(None) if groups is None else groups.codes
        return self._by_row("component", lambda: self._unit_membership().argmax(axis=0)[rows])

    @property
    def fitted(self) -> pd.Series:
        """What `predict` gives by default, for each row used."""
        return self._by_row("fitted", self._centre)

    @property
    def residuals(self) -> pd.Series:
        """The response minus ``fitted``, for each row used. A censored row has its limit or its midpoint."""
        return self._by_row("residual", lambda: self._response() - self._centre())

    @property
    def quantile_residuals(self) -> pd.Series:
        """Each response's fitted cdf, as a normal quantile. Under the model these are standard normal.

        Those of counts, extra zeros and intervals are randomised within their step, by fixed draws.
        Under ``group=``, the cdf is given the earlier rows of the same group, so that they are independent.
        """
        return self._by_row("quantile_residual", self._normal_scores)

    @refusing_overflow
    def predict(
        self,
        new: Any = None,
        *,
        given: Any = None,
        of: str | float | None = None,
        interval: str | None = None,
        level: float = 0.95,
        observed: bool = False,
        **parts: Any,
    ) -> pd.Series | pd.DataFrame:
        """The response's conditional mean or quantile, on its own scale, with intervals if asked.

        `distribution` gives everything else: quantiles, variance, density, cdf and the components.

        Parameters
        ----------
        new : frame, dict or matrix, optional
            The columns that the formulas use, or X. By default, the rows that were fitted. A row with a
            missing value gives NaN.
        given : frame, vector or "fitted", optional
            Under ``group=``, what has been measured of the groups in ``new``, which tells of their components
            and random effects: a frame like the data; a response for each row of ``new``, NaN where there is
            none; or the rows that were fitted. By default nothing, so that every group is a new one.
        of : {"mean", "median"} or float, optional
            What to predict; a number is a quantile's probability. By default the mean, but the median for
            "log-t", "log-skew-t-normal" and "box-cox-t", which often have no mean.
        interval : {"confidence", "prediction"}, optional
            For that value, by the delta method under the fit's covariance; or for a new observation,
            allowing for the error in the estimates. Where there is no mean, as with df <= 1, a prediction
            interval comes with a mean of NaN, and the other calls raise an error.
        level : float
            The intervals' coverage.
        observed : bool
            By default the response is the latent one, before any censoring or truncation. If true, it is the
            one that would be seen: given truncation, and censored at the limits.
        **parts
            ``scale``, ``gate``, ``zero``, ``skew`` or ``df``: the new rows of a part that the model was given
            as a matrix. ``trials``: a binomial's, by default read as the fit's were. With ``observed``,
            ``censor`` and ``truncate``, likewise. ``group``: the rows' labels, if no column holds them.
            ``extrapolate=True`` extends smooths far past their fitted range.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            Named "mean", "median" or "quantile". With ``interval``, that column, ``lower`` and ``upper``.
        """
        multiple = critical_value(level, self._test_df())
        if interval is not None:
            interval = check_choice("interval", interval, ("confidence", "prediction"))
        name, quantity = read_centre(of, self.model.layout.family.centre)
        probability = quantity.probability if quantity.kind == "quantile" else None
        options = split_limits(parts, check_flag("observed", observed))
        conditional, matrices, query = self._rows(new, parts, given, by_group=observed)
        seen = None
        if observed:
            conditional = seen = self._observed(conditional, new, options)
        if probability is not None:
            values = conditional.quantile(probability)
        elif interval != "prediction" or conditional.has_mean:
            values = conditional.mean()
        else:
            values = np.full(len(conditional), np.nan)
        if interval is None:
            return pd.Series(values, conditional.index, name=name, copy=False)
        estimates = values
        if seen is not None and (probability is not None or interval == "prediction"):
            conditional = seen.uncensored()  # censoring only moves a quantile, and its limits, to the ends
            estimates = values if probability is None else conditional.quantile(probability)
        errors = self._row_errors(conditional, matrices, query)
        with blas_threads(1):
            if interval == "confidence":
                limits = confidence_limits(errors, estimates, probability, multiple)
            else:
                limits = prediction_limits(errors, self._small_sample().wald_multiple(level))
        if (no_trials := conditional.at.trials == 0).any():  # then there is nothing to be uncertain of
            limits = np.where(no_trials, values, limits[0]), np.where(no_trials, values, limits[1])
        if seen is not None:
            limits = seen.confined(limits[0]), seen.confined(limits[1])
        columns = name_index((name, "lower", "upper"))
        return pd.DataFrame(np.array([values, *limits]).T, conditional.index, columns, copy=False)

    @refusing_overflow
    def distribution(
        self,
        new: Any = None,
        *,
        given: Any = None,
        transformed: bool = False,
        observed: bool = False,
        **parts: Any,
    ) -> PredictiveDistribution:
        """The whole distribution of the response on each row.

        Parameters
        ----------
        new, given, observed, **parts
            As for `predict`. If ``new`` holds the response, the result's methods use it by default.
        transformed : bool
            If the formula transforms the response, as ``np.log(y)`` does, the distribution is of the
            transformed value. Its methods then take a ``y`` only if this says that it is on that scale.

        Returns
        -------
        PredictiveDistribution
            With ``mean``, ``var``, ``median``, ``quantile``, ``interval``, ``pdf``, ``cdf``, ``membership``
            and more; and each component's ``location``, ``sigma`` and ``proportions``.
        """
        options = split_limits(parts, check_flag("observed", observed))
        conditional, own = self._rows(new, parts, given)[0], self._observation()
        y, discrete = self._response() if new is None else None, conditional.family.discrete
        response, unsettled = own_response(
            self.model.source, own, discrete, new, conditional.index, options, y, transformed
        )
        if observed:
            conditional = self._observed(conditional, new, options)
        is_labelled = new is None or isinstance(new, pd.DataFrame | pd.Series)
        return PredictiveDistribution(conditional, response, is_labelled, unsettled)

    @refusing_overflow
    def simulate(
        self,
        new: Any = None,
        *,
        given: Any = None,
        replications: int | None = None,
        seed: Seed = None,
        **parts: Any,
    ) -> pd.Series | pd.DataFrame:
        """Draws a response from the fitted model for each row, whatever its weight.

        It is truncated, censored and rounded as the data were. For the latent response, use the ``simulate``
        of `distribution`. Under ``group=``, each group draws one component, and one set of random effects.

        Parameters
        ----------
        new, given, **parts
            As for `predict`, and ``censor``, ``truncate`` or ``rounded`` in place of the fit's.
        replications : int, optional
            If given, the result is a frame with this many independent columns.
        seed : optional
            What ``numpy.random.default_rng`` takes. By default every call differs.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            For ``Surv``, the columns of the time and the event, and for ``interval`` those of the two ends,
            named as in the formula. With ``replications``, ``result[i]`` is one such frame.
        """
        options = split_limits(parts, True)
        conditional, own = self._rows(new, parts, given)[0], self._observation()
        if own is None and not options:
            return PredictiveDistribution(conditional, None, False).simulate(replications, seed=seed)
        seen = to_simulate(own, conditional.family.discrete, new, conditional.index, options)
        recorder, rng = self._recorder(seen), random_generator(seed)
        return simulations(
            replace(conditional, observation=seen),
            lambda some: recorded_columns(draw_observation(some, recorder, rng)),
            replications,
        )

    def _small_sample(self) -> SmallSample:
        return self._once("small sample", lambda: small_sample(self.model, self.solution, math.inf))

    def _recorder(self, seen: Observation) -> Recorder:
        """``seen`` serves a fit whose own response was seen in full."""
        own, family = self._observation(), self.model.layout.family
        if own is None:
            return recorder_for(family, seen, None)
        return self._once("recorder", lambda: recorder_for(family, own, self._weights()))

    def _references(self, rows: NewRows | None) -> Iterator[Conditional]:
        yield (
            self._conditional().latent()
            if rows is None
            else on_new_rows(self._table, self.model.layout, *rows)
        )

    def _in_groups(self, new: Any, parts: dict[str, Any]) -> Conditional:
        return self._rows(new, parts)[0]

    def _own_response(self) -> Floats | Observation:
        return self._observation() or self._response()

    def _covariates(self) -> Covariates:
        return Covariates(self.model, self._table)

    def _source(self) -> Source:
        return self.model.source

    def _on_fitted(self, rows: slice | Ints, draws: int) -> tuple[Conditional, Floats]:
        """The estimates stand for many draws. For one, the parts that have level effects are drawn."""
        layout, sample, theta = self.model.layout, self.model.sample, self.solution.theta
        if draws == 1:
            rng = np.random.default_rng(RESIDUAL_SEED + 1)
            is_drawn = np.tile(
                [any(curve.kind == "re" for curve in part.curves) for part in layout.part_at], layout.k
            )
            if is_drawn.any():
                # Given the rest: a location that strayed without its skew would fit no longer.
                theta, whole = theta.copy(), np.nan_to_num(self.solution.covariance)
                crossed, rest = whole[is_drawn][:, ~is_drawn], whole[~is_drawn][:, ~is_drawn]
                covariance = (
                    whole[is_drawn][:, is_drawn] - crossed @ np.linalg.pinv(rest, hermitian=True) @ crossed.T
                )
                theta.flat[is_drawn] = rng.multivariate_normal(
                    theta.flat[is_drawn], covariance, check_valid="ignore", method="eigh"
                )
            if sample.level_effects is not None:
                sample = replace(sample, level_effects=sample.level_effects.drawn(rng))
        own = on_sample(theta, layout, sample, self.model.source.index[rows], rows)
        return own, sample.response(rows)

    def _matrix_covariates(self) -> Mapping[str, Any]:
        encoders = self.model.source.encoders
        parts = [part for part, each in encoders.items() if isinstance(each, MatrixEncoder)]
        return Covariates(self.model, self._table, parts).values

    def _row_membership(self) -> Floats:
        return self._membership()

    def _weights(self) -> Floats | None:
        return self.model.sample.row_weights

    def _observation(self) -> Observation | None:
        return self.model.sample.observation

    def _observed(self, latent: Conditional, new: Any, options: dict[str, Any]) -> Observed:
        limits = new_limits(
            self._observation(), latent.family.discrete, new, latent.index, options, rounds=False
        )
        return Observed.of(latent, limits)

    def _rows(
        self, new: Any, parts: dict[str, Any], given: Any = None, by_group: bool = True
    ) -> tuple[Conditional, Mapping[str, Matrix] | None, GroupQuery | None]:
        """The latent distribution on these rows, their matrices if they are new, and any groups."""
        check_row_options(new, parts)
        if new is None:
            require_rows(self.model, "A call without new", "Pass the rows as new.")
        rows = None if new is None else read_new_rows(self.model.layout, self.model.source, new, parts)
        matrices = None if rows is None else rows.matrices
        with blas_threads(1):
            if self.model.sample.groups is not None or given is not None:
                query = GroupQuery(self.model, new, rows, parts.get("group"), given, by_group)
                return query.under(self.solution.theta), matrices, query
            if rows is None:
                return self._conditional().latent(), None, None
            return on_new_rows(self._table, self.model.layout, *rows), matrices, None

    def _conditional(self) -> Conditional:
        model = self.model
        with blas_threads(1):
            return on_sample(self.solution.theta, model.layout, model.sample, model.source.index.view())

    def _centre(self) -> Floats:
        conditional = self._conditional()
        return conditional.mean() if conditional.family.centre == "mean" else conditional.quantile(0.5)

    def _normal_scores(self) -> Floats:
        y = self._response()
        return in_turn(self._conditional(), y).normal_scores(y)

    def _sigma(self) -> Floats:
        layout, sample = self.model.layout, self.model.sample
        if not layout.family.scaled:
            raise AttributeError(f"The {layout.family.name} family has no sigma.")
        with blas_threads(1):  # this spares a pass over the location's columns
            linear = predictor_on_sample("scale", self.solution.theta, self._table, layout, sample)
        return np.broadcast_to(layout.parts["scale"].natural(linear), (layout.k, sample.rows))

    def _response(self) -> Floats:
        if isinstance(self.model, Rowless):
            return None  # type: ignore[return-value]  # as `LikelihoodFit` has it for a response that is not known
        with blas_threads(1):
            return self.model.sample.response()

    def _membership(self) -> Floats:
        if (groups := self.model.sample.groups) is not None:
            return self._unit_membership().take(groups.codes, axis=1)
        return self._once("membership", lambda: defined_membership(self._conditional(), self._response()))

    def _row_errors(
        self, conditional: Conditional, matrices: Mapping[str, Matrix] | None, query: GroupQuery | None
    ) -> RowErrors:
        sample = self.model.sample
        if np.isnan(self.solution.covariance).all():
            raise ValueError(
                "This fit has no standard errors, so its predictions have no intervals: see its message. "
                "distribution(new).interval(level) takes the estimates as known."
            )
        is_plain = query is None or query.is_plain(conditional)
        if sample.level_terms and not is_plain and self.model.layout.k > 1:
            raise ValueError(
                "Intervals are not built for a mixture with an re() of many levels, under given= or for "
                "truncated groups. Predict without interval=."
            )

        def columns(part: str, rows: slice | Ints) -> Floats:
            if matrices is not None and sample.columns[part] is not None:
                return (matrices[part][rows] @ sample.coordinates.bases[part].matrix).T
            own = np.ones((1, 1)) if sample.columns[part] is None else sample.matrix(part, rows)
            return sample.coordinates.unit * own if part == "location" else own

        layout, solution, levels = self.model.layout, self.solution, None
        if query is not None and not (is_plain or sample.level_terms):
            return GroupErrors(
                conditional, layout, solution.covariance, columns, query=query, theta=solution.theta
            )
        if sample.level_effects is not None:
            terms = sample.level_terms if matrices is None else level_terms_of(matrices)
            levels = RowEffects(sample.level_effects, terms, sample.coordinates.unit)
        return RowErrors(conditional, layout, solution.covariance, columns, levels)

    def _once(self, name: str, compute: Callable[[], Any]) -> Any:
        """Values by row are worked out on first use and kept. Users are handed copies."""
        if name not in self._kept:
            self._kept[name] = compute()
        return self._kept[name]

    def _by_row(self, name: str, compute: Callable[[], Any]) -> pd.Series:
        require_rows(self.model, f"Each row's {name.replace('_', ' ').replace('fitted', 'fitted value')}")
        return pd.Series(self._once(name, compute), self.model.source.index.view(), name=name, copy=True)

    def _by_component(self, values: Floats) -> pd.DataFrame:
        return pd.DataFrame(values.copy().T, self.model.source.index.view(), copy=False)
