"""The posterior of a regression: prediction, predictive draws and the pointwise log-likelihood."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints, Seed
from estimix.bayes import sampling_weights
from estimix.bayes.cases import BATCH_VALUES, Batch, Cases
from estimix.bayes.centiles import PosteriorCentiles
from estimix.bayes.chains import Samples
from estimix.bayes.effects import LineEffects
from estimix.bayes.mixture.tables import spaced
from estimix.bayes.model import Predictor, Regression
from estimix.bayes.posterior import Posterior
from estimix.bayes.predictive import Predictive
from estimix.bayes.quantiles import OtherCentre
from estimix.design import Observation
from estimix.design.encoder import MatrixEncoder
from estimix.design.magnitudes import refusing_overflow
from estimix.design.new_limits import split_limits
from estimix.inputs.arguments import check_choice, check_count, check_flag, check_level, random_generator
from estimix.memory import allocate, require
from estimix.mixtures.checks.check import Checks
from estimix.mixtures.model.source import Source
from estimix.mixtures.predict.components import Components
from estimix.mixtures.predict.conditional import Conditional
from estimix.mixtures.predict.new_rows import read_response
from estimix.parallel.threads import blas_threads
from estimix.results.dropped import dropped_notes
from estimix.results.effects.question import Quantity, read_centre
from estimix.results.hypothesis import no_test_at_end
from estimix.results.linear import dropped_facts
from estimix.results.regression import RowValues
from estimix.storage.record import Fields
from estimix.storage.saveable import Rowless, require_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_REPLICATES = 1_000
CHECKED_ROWS = 100_000  # a predictive check of more observations uses a random sample of them


class RegressionPosterior(
    RowValues, LineEffects, Predictive, PosteriorCentiles, Checks, Components, Posterior
):
    """Draws from the posterior of a regression, and what they imply for its rows and for new ones."""

    model: Regression

    def __init__(self, model: Regression, samples: Samples, nobs: Any) -> None:
        super().__init__(model, samples, nobs, nobs - model.n_coefficients)

    @property
    def log_marginal_likelihood(self) -> float:
        """The log of the data's density under the prior, for Bayes factors. Normal linear model only."""
        return self.model.log_marginal_likelihood()

    @property
    def location(self) -> Floats:
        """Posterior means of the location coefficients, one row a component."""
        return self._block("location")

    @property
    def scale(self) -> Floats:
        """Posterior means of the coefficients of log sigma^2, one row a component."""
        return self._block("scale")

    @property
    def skew(self) -> Floats:
        """The posterior mean of each component's skewness. With a formula, those of its coefficients."""
        return self._block("skew")

    @property
    def df(self) -> Floats:
        """The posterior mean of each component's df. With a formula, those of the coefficients of log(df)."""
        return self._block("df")

    @property
    def proportions(self) -> Floats:
        """The posterior mean of each component's proportion."""
        return self._block("proportions")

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
        **matrices: Any,
    ) -> pd.Series | pd.DataFrame:
        """The posterior mean of the response, with an interval if asked.

        A family that often has no mean, such as "log-t", gives the posterior mean of the response's median.

        Parameters
        ----------
        new : data frame, dict or matrix, optional
            New rows, in the form used for fitting. By default the rows that were fitted.
        given : frame, vector or "fitted", optional
            Under ``group=``, what has been measured of the groups in ``new``, as for a `MixtureFit`. It tells
            of their components and random effects under each draw, and does not change the draws.
        of : {"mean", "median"} or float, optional
            What to give the posterior mean of; a number is a quantile's probability. The quantiles of a new
            response are those of `distribution`.
        interval : {"credible", "prediction"}, optional
            An equal-tailed interval for that value ("confidence" is a synonym), or for a new
            observation.
        level : float
            The interval's probability.
        observed : bool
            By default the response is the latent one, before any censoring or truncation. If true, it is the
            one that would be seen.
        **matrices
            Other matrices of the new rows, for a model fitted to arrays. ``trials``: a binomial's, by
            default read as the fit's were. With ``observed``, ``censor`` and ``truncate``, likewise.
            ``extrapolate=True`` extends smooths far past their fitted range.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            Named "mean", "median" or "quantile". With ``interval``, that column, ``lower`` and ``upper``.
        """
        tail = (1 - check_level(level)) / 2
        if interval is not None:
            interval = check_choice("interval", interval, ("credible", "confidence", "prediction"))
        name, quantity = read_centre(of, self.model.centre)
        other = None if name == self.model.centre else quantity
        cases, index, predictor = self._to_predict(new, {**matrices, "given": given}, observed, other)
        mean = self._average_centre(cases, predictor)
        if interval is None:
            return pd.Series(mean, index=index, name=name, copy=False)
        limits, noise = np.empty((cases.count, 2)), interval == "prediction"
        find = predictor.limits(self._pooled, tail, noise)
        with blas_threads(1):
            for batch in self._batches(cases, predictor, noise):
                limits[batch.span] = find(batch.rows)
        return pd.DataFrame({name: mean, "lower": limits[:, 0], "upper": limits[:, 1]}, index=index)

    @refusing_overflow
    def posterior_mean(
        self, new: Any = None, *, draws: int | None = None, observed: bool = False, **matrices: Any
    ) -> Floats:
        """The mean response under each draw, or its median where ``predict`` gives that.

        Parameters
        ----------
        new, observed, **matrices
            As for ``predict``, and so is ``given``.
        draws : int, optional
            How many of each chain's draws to use, evenly spaced. By default all.

        Returns
        -------
        numpy.ndarray
            Chains x draws x rows.
        """
        cases, _, predictor = self._to_predict(new, matrices, observed)
        return self._by_draw(cases, draws, lambda chosen, batch: predictor.centres(chosen, batch.rows))

    @refusing_overflow
    def posterior_predictive(
        self, new: Any = None, *, draws: int | None = None, seed: Seed = None, **matrices: Any
    ) -> Floats:
        """A simulated response under each draw, truncated, censored and rounded as the data were.

        A censored value is its limit, or its time of censoring. A closed interval is its midpoint.

        Parameters
        ----------
        new, **matrices
            As for ``predict``, and so is ``given``.
        draws : int, optional
            How many of each chain's draws to use, evenly spaced. By default all.
        seed : optional
            What ``numpy.random.default_rng`` takes.

        Returns
        -------
        numpy.ndarray
            Chains x draws x rows.
        """
        options = split_limits(matrices, True)
        cases, index = self._cases(new, matrices)
        return self._simulate(self._to_simulate(cases, new, index, options), draws, random_generator(seed))

    def log_likelihood(
        self, new: Any = None, y: Any = None, *, draws: int | None = None, **matrices: Any
    ) -> Floats:
        """The log-density of each row under each draw. A row counts once, whatever its frequency.

        Under ``group=`` it is that of each group, so that WAIC and LOO leave out whole groups.

        Parameters
        ----------
        new, **matrices
            As for ``predict``. By default the rows that were fitted.
        y : vector, optional
            The new rows' response, on the scale of the formula's left side, if ``new`` does not hold it.
        draws : int, optional
            How many of each chain's draws to use, evenly spaced. By default all.

        Returns
        -------
        numpy.ndarray
            Chains x draws x rows, or groups.
        """
        if new is not None:
            return self._log_likelihood(*self._measured_cases(new, y, matrices), draws)
        if y is not None or matrices:
            raise ValueError(f"{next(iter(matrices), 'y')} describes new rows, so new must be given too.")
        return self._log_likelihood(self._own_cases(), self.model.design.y, draws)

    @refusing_overflow
    def prior_predictive(
        self, new: Any = None, *, draws: int = 500, seed: Seed = None, **matrices: Any
    ) -> Floats:
        """A simulated response under each of some draws from the prior, to see what the prior implies.

        Parameters
        ----------
        new, **matrices
            As for ``posterior_predictive``.
        draws : int
            How many to take from the prior.
        seed : optional
            What ``numpy.random.default_rng`` takes.

        Returns
        -------
        numpy.ndarray
            1 x draws x rows, as if from one chain.
        """
        options = split_limits(matrices, True)
        cases, index = self._cases(new, matrices)
        return self._from_prior(self._to_simulate(cases, new, index, options), draws, random_generator(seed))

    def to_arviz(self, *, log_likelihood: bool = True, predictive: bool = True, seed: Seed = None) -> Any:
        """The posterior as ArviZ's ``InferenceData``, ready for ``az.summary`` and ``az.loo``.

        It needs the ``arviz`` extra. Rows with frequency weights are repeated.

        Parameters
        ----------
        log_likelihood, predictive : bool
            Include the pointwise log-likelihood, and posterior predictive draws. Each holds a number for
            every draw and observation.
        seed : optional
            For the predictive draws.

        Returns
        -------
        arviz.InferenceData
        """
        design = self.model.design
        per_draw = check_flag("log_likelihood", log_likelihood) + check_flag("predictive", predictive)
        if not per_draw and isinstance(design, Rowless):
            return super().to_arviz()
        require_rows(design, "This export", "Pass log_likelihood=False and predictive=False.")
        numbers = design.nobs * (2 + per_draw * self._pooled.shape[1])
        require(numbers, "The export", "Pass log_likelihood=False and predictive=False.")
        cases, y = self._own_cases(), design.y.copy()
        if design.freq_weights is not None:
            repeated = np.repeat(np.arange(design.n_rows), design.freq_weights.astype(np.intp))
            cases, y = cases.take(repeated), y[repeated]
        groups = {"observed_data": {design.response: y}}
        if log_likelihood:
            groups["log_likelihood"] = {design.response: self._exported_likelihood(cases, y)}
        if predictive:
            simulated = self._simulate(cases, None, random_generator(seed))
            groups["posterior_predictive"] = {design.response: simulated}
        return self._inference_data(groups)

    def plot_predictive(
        self, *, prior: bool = False, replicates: int = 50, seed: Seed = None, ax: Axes | None = None
    ) -> Figure:
        """A posterior predictive check: the response's histogram among those of simulated data sets.

        Parameters
        ----------
        prior : bool
            Simulate from the prior. Its data sets differ widely, so they are drawn as cumulative curves.
        replicates : int
            The number of simulated data sets.
        seed : optional
            What ``numpy.random.default_rng`` takes.
        ax : matplotlib.axes.Axes, optional
            Where to draw.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from estimix.report.plots.posterior import predictive_plot, prior_predictive_plot

        replicates = check_count("replicates", replicates, maximum=MAX_REPLICATES)
        rng, design = random_generator(seed), self.model.design
        counts = np.ones(design.n_rows) if design.freq_weights is None else design.freq_weights
        total = int(counts.sum())
        observations = np.sort(rng.choice(total, min(total, CHECKED_ROWS), replace=False))
        rows = np.searchsorted(np.cumsum(counts), observations, side="right")
        if check_flag("prior", prior):
            simulated = self._from_prior(self._own_cases().take(rows), replicates, rng)[0]
            return prior_predictive_plot(design.response, design.y[rows], simulated, ax)
        each = min(-(-replicates // self.schedule.chains), self.schedule.draws)
        simulated = self._simulate(self._own_cases().take(rows), each, rng).reshape(-1, len(rows))
        return predictive_plot(design.response, design.y[rows], simulated[:replicates], ax)

    def _record(self) -> Fields:
        from estimix.bayes.stored.regression import linear_record

        return linear_record(self)

    def _block(self, name: str) -> Floats:
        return self.model.block_means(self._pooled)[name]

    def _untested(self) -> tuple[str, ...]:
        return tuple(self.model.untested())

    def _ranges(self) -> Mapping[str, tuple[float, float]]:
        return {**dict.fromkeys(self._untested(), (0.0, np.inf)), **self.model.layout.ranges}

    def _end_caution(self, name: str) -> NoReturn:
        raise no_test_at_end(name, "its draws or conf_int(), or compare the models by az.loo(to_arviz())")

    def _facts(self) -> list[tuple[str, Any]]:
        design = self.model.design
        observations, *others = super()._facts()
        return [("Response", design.response), observations, *dropped_facts(design), *others]

    def _notes(self) -> list[str]:
        return dropped_notes(self._encoders()) + [sampling_weights.NOTE] * (self.model.weights is not None)

    def _source(self) -> Source:
        return self.model.source

    def _on_fitted(self, rows: slice | Ints, draws: int) -> tuple[Conditional, Floats]:
        own = self.model.distributions(spaced(self._pooled, draws), self._own_cases().read(rows))
        return own, self.model.design.y[rows]

    def _matrix_covariates(self) -> Mapping[str, Any]:
        blocks, shown = self.model.design.blocks.values(), self._source().shown
        matrices = (block for block in blocks if isinstance(block.encoder, MatrixEncoder))
        return {
            name: column
            for block in matrices
            for name, column in zip(block.names, block.part(shown).T, strict=True)
        }

    def _ties_advice(self) -> str:
        return self.model.ties_advice

    def _row_membership(self) -> Floats:
        return np.ones((1, self.model.design.n_rows))

    def _own_cases(self) -> Cases:
        require_rows(
            self.model, "A call on the fitted rows", "Where the call takes new, pass the rows as that."
        )
        return Cases.of_design(self.model.design, self.model.weights)

    def _cases(self, new: Any, matrices: dict[str, Any], by_group: bool = True) -> tuple[Cases, pd.Index]:
        design = self.model.design
        if matrices.pop("given", None) is not None:
            raise ValueError("given= is for a model that was sampled with group=.")
        extrapolate = check_flag("extrapolate", matrices.pop("extrapolate", False))
        if unknown := matrices.keys() - design.blocks.keys() - {"trials"}:
            raise TypeError(f"{unknown.pop()!r} is not an option here, nor one of this model's matrices.")
        if new is not None:
            rows, index = self.model.read_new(new, matrices, extrapolate)
            return Cases.of_rows(rows), index
        if matrices:
            raise ValueError(f"{next(iter(matrices))} describes new rows, so new must be given too.")
        return self._own_cases(), design.index.view()

    def _to_predict(
        self, new: Any, matrices: dict[str, Any], observed: bool, other: Quantity | None = None
    ) -> tuple[Cases, pd.Index, Predictor]:
        options = split_limits(matrices, check_flag("observed", observed))
        cases, index = self._cases(new, matrices, observed and self._ties_rows(options))
        predictor: Predictor = self.model
        if observed := observed and (self._observation() is not None or bool(options)):
            cases, predictor = self._observed(cases, new, index, options)
        return (
            cases,
            index,
            predictor if other is None else OtherCentre(self.model, predictor, other, observed),
        )

    def _measured_cases(self, new: Any, y: Any, matrices: dict[str, Any]) -> tuple[Cases, Floats]:
        """New rows with what was seen of their response."""
        options, own = split_limits(matrices, True), self._observation()
        cases, index = self._cases(new, matrices)
        if options and own is None:
            self._observed(cases, new, index, options)  # which refuses them, if the model takes none
        discrete = self.model.layout.family.discrete
        seen = read_response(self._response_source(), discrete, own, new, index, options, y)
        return (cases.observed_as(seen), seen.y) if isinstance(seen, Observation) else (cases, seen)

    def _exported_likelihood(self, cases: Cases, y: Floats) -> Floats:
        return self._log_likelihood(cases, y, None)

    def _ties_rows(self, limits: dict[str, Any]) -> bool:
        """Whether what is seen of a row, under these limits, depends on the rest of its group."""
        return False

    def _observed(
        self, cases: Cases, new: Any, index: pd.Index, options: dict[str, Any]
    ) -> tuple[Cases, Predictor]:
        """The rows with their limits, and what predicts the response that would be seen."""
        raise _takes_no_limits(options)

    def _to_simulate(self, cases: Cases, new: Any, index: pd.Index, options: dict[str, Any]) -> Cases:
        if options:
            raise _takes_no_limits(options)
        return cases

    def _batches(self, cases: Cases, predictor: Predictor, noise: bool = False) -> Iterator[Batch]:
        return cases.batches(predictor.row_cost(self._pooled.shape[1], noise))

    def _fitted(self) -> Floats:
        return self._average_centre(self._own_cases(), self.model)

    def _average_centre(self, cases: Cases, predictor: Predictor) -> Floats:
        mean, average = np.empty(cases.count), predictor.average_centre(self._pooled)
        with blas_threads(1):
            for batch in self._batches(cases, predictor):
                mean[batch.span] = average(batch.rows)
        return mean

    def _simulate(self, cases: Cases, draws: int | None, rng: np.random.Generator) -> Floats:
        def simulate(chosen: Floats, batch: Batch) -> Floats:
            return self.model.simulate(chosen, batch.rows, rng)

        return self._by_draw(cases, draws, simulate)

    def _from_prior(self, cases: Cases, draws: int, rng: np.random.Generator) -> Floats:
        count = check_count("draws", draws)
        require(3 * count * len(self._draws), "The prior's draws", "Pass a smaller number as draws.")
        with np.errstate(all="ignore"):  # a wide prior reaches past the largest float
            return self._over_tiles(
                self.model.prior_draws(count, rng)[:, None],
                cases,
                lambda chosen, batch: self.model.simulate(chosen, batch.rows, rng),
            )

    def _log_likelihood(self, cases: Cases, y: Floats, draws: int | None) -> Floats:
        def log_density(chosen: Floats, batch: Batch) -> Floats:
            values = self.model.log_density(chosen, batch.rows, y[batch.span])
            return values if batch.weights is None else values * batch.weights

        return self._by_draw(cases, draws, log_density, by_unit=True)

    def _by_draw(
        self,
        cases: Cases,
        draws: int | None,
        compute: Callable[[Floats, Batch], Floats],
        by_unit: bool = False,
    ) -> Floats:
        """``compute`` over tiles of draws and rows, as chains x draws x rows, or independent units."""
        kept = self._draws.shape[2]
        count = kept if draws is None else check_count("draws", draws, maximum=kept)
        spaced = self._draws if count == kept else self._draws[..., np.arange(count) * kept // count]
        return self._over_tiles(spaced, cases, compute, by_unit)

    def _over_tiles(
        self, draws: Floats, cases: Cases, compute: Callable[[Floats, Batch], Floats], by_unit: bool = False
    ) -> Floats:
        size, chains, count = draws.shape
        chosen = draws.reshape(size, -1)
        width = cases.n_units if by_unit else cases.count
        what = (
            f"{chains * count:,} draws for each of {width:,} {'rows' if width == cases.count else 'groups'}"
        )
        out = allocate((chains * count, width), what, "Pass a smaller number as draws.")
        tile = min(len(out), BATCH_VALUES // min(max(cases.count, 1), 1024))
        with blas_threads(1):
            for batch in cases.batches(tile):
                places = batch.units if by_unit else batch.span
                for first in range(0, len(out), tile):
                    out[first : first + tile, places] = compute(chosen[:, first : first + tile], batch)
        return out.reshape(chains, count, width)


def _takes_no_limits(options: dict[str, Any]) -> ValueError:
    return ValueError(
        f"The normal linear model takes no {next(iter(options))}= for its predictions. "
        "Sample it with scale='~ 1', whose posterior does."
    )
