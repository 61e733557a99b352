"""The result that every estimator returns, and the inference that follows from estimates and a covariance."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Seed
from estimix.caching import cached_property
from estimix.parallel.threads import blas_threads
from estimix.report.summary import Summarized, Summary, Table
from estimix.report.table import Sections
from estimix.results import hypothesis, intervals
from estimix.results.calibration import Calibration
from estimix.results.dropped import dropped_names, dropped_notes
from estimix.results.hypothesis import HypothesisTest
from estimix.results.maketables import Tabulated
from estimix.results.restrictions import linear_system
from estimix.results.stored import estimates_record, restored
from estimix.results.terms import identified_part, stand_ins, with_terms_expanded
from estimix.storage.record import Fields, Record
from estimix.storage.saveable import Saveable, require_rows

# The bootstrap brings in the process pool, so the method that needs it imports it.
if TYPE_CHECKING:
    from estimix.design import Encoder
    from estimix.results.bootstrap import Bootstrap


class Fit(Tabulated, Summarized, Saveable):
    """Estimates, their covariance, and the tests and intervals that follow from them.

    Attributes
    ----------
    names : tuple of str
        The parameters' names.
    nobs : int
        Observations used, counting frequency weights.
    df_resid : int or None
        Residual degrees of freedom.
    converged : bool
        Whether the result can be trusted.
    """

    _unidentified: np.ndarray | None = None  # in a refit, the parameters that its rows cannot tell
    _reduced: Fit | None = None  # the same refit without its redundant dummies, if the estimator makes one
    _of_rows: tuple[str, ...] = ()  # the words of the message that tell of single rows, which are not saved

    def __init__(
        self,
        *,
        model: Any,
        names: Sequence[str],
        estimates: Floats,
        covariance: Floats,
        nobs: Any,
        converged: bool = True,
        message: str = "",
        df_resid: Any = None,
        use_t: bool = False,
    ) -> None:
        self.model = model
        self.names = tuple(names)
        self._estimates = estimates
        self._covariance = covariance
        self.nobs = nobs
        self.converged = bool(converged)
        self._verdict = message
        self.df_resid = df_resid
        self.use_t = use_t or getattr(model, "cluster", None) is not None

    @property
    def message(self) -> str:
        """Why the result cannot be trusted, if so; any cautions; and a clear failure of ``check()``."""
        return " ".join([self._verdict, *self._misfit_notes()]).lstrip()

    # Everything handed out is a copy, so that nothing done to it can change the fit.

    @property
    def estimates(self) -> Floats:
        """The estimates as an array."""
        return self._estimates.copy()

    @property
    def covariance(self) -> Floats:
        """The estimates' covariance as an array."""
        return self._covariance.copy()

    @property
    def standard_errors(self) -> Floats:
        """The standard errors as an array."""
        return intervals.standard_errors(self._covariance)

    @property
    def params(self) -> pd.Series:
        """The estimates, by name."""
        return self._series(self.estimates, "estimate")

    @property
    def se(self) -> pd.Series:
        """The standard errors, by name."""
        return self._series(self.standard_errors, "se")

    @property
    def cov(self) -> pd.DataFrame:
        """The estimates' covariance, by name."""
        return pd.DataFrame(self.covariance, index=self._index(), columns=self._index(), copy=False)

    @property
    def statistics(self) -> pd.Series:
        """Each estimate over its standard error: t for least squares or with clusters, otherwise z."""
        return self._series(self._statistics(), "t" if self.use_t else "z")

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values for each parameter being zero, by the method of ``conf_int()``.

        NaN where zero is no meaningful value.
        """
        return self._series(self._pvalues(), "p")

    @property
    def dropped(self) -> tuple[str, ...]:
        """The columns that were left out, since the data cannot tell their coefficients."""
        return dropped_names(self._encoders())

    def conf_int(self, level: float = 0.95, *, method: str = "auto") -> pd.DataFrame:
        """Confidence intervals.

        Parameters
        ----------
        level : float
            The confidence level.
        method : {"auto", "wald"}
            "wald" reaches a multiple of the standard error to either side, on the log or logit scale if the
            parameter's range is restricted. "auto" does the same unless the estimator has a better method,
            which its summary then names.

        Returns
        -------
        pandas.DataFrame
            One row a parameter, with columns ``lower`` and ``upper``.
        """
        limits = self._wald_limits(level) if intervals.is_wald(method) else self._limits(level)
        return intervals.interval_frame(limits, self._index())

    def summary(self, level: float = 0.95, *, method: str = "auto") -> Summary:
        """A table of the estimates, with standard errors, tests and intervals.

        Parameters
        ----------
        level : float
            The intervals' confidence level.
        method : {"auto", "wald"}
            That of the intervals and p-values, as in ``conf_int``.

        Returns
        -------
        Summary
            It prints as text, and has ``to_frame``, ``to_html``, ``to_markdown`` and ``to_latex``.
        """
        wald, untested = intervals.is_wald(method), set(self._untested())
        columns = intervals.inference_columns(
            self._estimates,
            self.standard_errors,
            self._wald_pvalues() if wald else self._pvalues(),
            self._wald_limits(level) if wald else self._limits(level),
            level,
            self._test_df(),
            untested=[name in untested for name in self.names],
        )
        table = Table(self.names, columns, sections=self._sections())
        with blas_threads(1):
            facts, notes = (
                self._facts(),
                [*self._doubts(), *self._misfit_notes(), *dropped_notes(self._encoders()), *self._notes()],
            )
        if own := self._interval_method():
            facts = [*facts, ("Intervals and p-values", "Wald" if wald else own)]
            notes += [] if wald else self._interval_notes()
        return Summary(self._title(), facts, [table, *self._more_tables()], notes)

    def wald_test(self, restrictions: Any, values: Any = None) -> HypothesisTest:
        """Test linear restrictions jointly: by F where the fit has t statistics, otherwise by chi-squared.

        Parameters
        ----------
        restrictions : str, list of str, dict or matrix
            Equations, such as ``"hp = 0, wt = 2*hp"``; names, each tested against zero; a dict of names
            and values; or a matrix with a row for each restriction and a column for each parameter. A term
            of the formula, such as ``"C(year)"`` or ``"scale:C(year)"``, stands for all of its coefficients.
        values : number or vector, optional
            What the names, or the rows of the matrix, equal under the hypothesis. The default is zero.

        Returns
        -------
        HypothesisTest
            With ``statistic``, ``df`` and ``pvalue``.
        """
        restrictions, in_terms = with_terms_expanded(restrictions, self.names, self._encoders())
        matrix, right = linear_system(restrictions, values, self.names)
        ends = [self.names[j] for j in hypothesis.at_ends(matrix, right, self._ranges_by_position())]
        notes = [*map(self._end_caution, ends), *self._doubts()]
        stated = hypothesis.statement(matrix, right, self.names)
        if (free := stand_ins(in_terms, self.names, self._encoders())).size:
            matrix, right = identified_part(matrix, right, free, self.standard_errors)
            stated += ", apart from what the other terms' dropped dummies would explain"
        covariance, df = self._covariance, self._test_df()
        if len(matrix) == 1 and self._calibration is not None:
            scale, df = self._calibration.of_combination(matrix[0], self.standard_errors)
            covariance = covariance * scale**2
        return hypothesis.wald_test(matrix, right, stated, self.names, self._estimates, covariance, df, notes)

    def delta(self, fn: Callable[[Any], Any]) -> Fit:
        """Estimate a function of the parameters, with standard errors by the delta method.

        Parameters
        ----------
        fn : callable
            Takes the parameters as a float array, which can also be indexed by name, and returns a number,
            a vector, or a dict of numbers: ``lambda p: p["wt"] / p["hp"]``.

        Returns
        -------
        Fit
            The function's values, with ``params``, ``se``, ``cov``, ``conf_int()`` and ``summary()``.
        """
        from estimix.results.delta import delta_method

        return DerivedFit(
            self, *delta_method(fn, self.names, self._estimates, self._covariance, self._ranges())
        )

    def bootstrap(
        self,
        replications: int = 1000,
        *,
        statistic: Callable[[Any], Any] | None = None,
        method: str | None = None,
        block_length: int | None = None,
        seed: Seed = None,
        executor: Executor | None = None,
        threads: int | None = None,
        batch_size: int | None = None,
        progress: bool = True,
    ) -> Bootstrap:
        """Refit the model to resampled data. A mixture's components are matched to this fit's.

        Parameters
        ----------
        replications : int
            The number of resamples.
        statistic : callable, optional
            Takes a fit and returns a number, a vector or a dict, such as ``lambda f: f.predict(new)``. By
            default the parameters are bootstrapped.
        method : {"cases", "groups", "clusters", "blocks", "parametric"}, optional
            Resample rows, whole groups or clusters, or runs of consecutive rows, or draw a new response from
            the fitted model. The default is "clusters" or "groups" if the fit has them, "blocks" if its
            errors allow for autocorrelation, and otherwise "cases". The short levels of an absorbed factor
            count as groups. With ``re`` it draws new effects or resamples whole levels.
        block_length : int, optional
            The observations in a block. For ``ols`` and ``gmm`` the default suits their autocorrelation.
        seed, executor, threads, batch_size, progress
            As in ``estimix.study``. A seed gives the same result on any executor and any number of cores.

        Returns
        -------
        Bootstrap
            With ``estimates``, ``se``, ``cov``, ``bias``, ``conf_int()``, ``failures`` and ``summary()``.
        """
        from estimix.results.bootstrap import bootstrap

        require_rows(self.model, "bootstrap()")
        options = {"executor": executor, "threads": threads, "batch_size": batch_size, "progress": progress}
        return bootstrap(self, replications, method, block_length, seed, statistic, **options)

    def aligned(self, reference: Fit | Mapping[str, float]) -> Self:
        """This fit with its components numbered as in ``reference``. Only a mixture has any to renumber.

        Parameters
        ----------
        reference : fit or mapping
            Another fit of the same model, or values of its parameters by name.
        """
        return self

    # What a subclass may say about itself.

    def _title(self) -> str:
        return "Fit"

    def _facts(self) -> list[tuple[str, Any]]:
        """Labels and values for the top of the summary."""
        return [] if self.nobs is None else [("Observations", self.nobs)]

    def _notes(self) -> list[str]:
        """Sentences for the foot of the summary, which itself reports a failure to converge."""
        return []

    def _encoders(self) -> Mapping[str, Encoder]:
        """How each part's columns were made, if the model is a regression."""
        return {}

    def _ranges(self) -> Mapping[str, tuple[float, float]]:
        """The ends of each restricted parameter's range. An open end is infinite."""
        return {}

    def _untested(self) -> Collection[str]:
        """Parameters for which a test against zero means nothing."""
        return ()

    def _end_caution(self, name: str) -> str:
        """For a Wald test that puts this parameter at an end of its range. It may refuse the test instead."""
        return f"The hypothesis puts {name} at or past its bound, where the p-value is only a rough guide."

    def _more_tables(self) -> list[Table]:
        """Those that a summary shows below the estimates."""
        return []

    def _sections(self) -> Sections:
        """Groups of rows in the summary, as (heading, [(label, name), ...])."""
        return ()

    def _test_df(self) -> float:
        """Degrees of freedom of t and F tests. Infinity gives z and chi-squared tests."""
        if self._n_clusters is not None:
            return self._n_clusters - 1
        return self.df_resid if self.use_t else math.inf

    def _calibrate(self) -> Calibration | None:
        """What robust errors that rest on few rows or clusters need for their intervals to cover."""
        return None

    def _interval_method(self) -> str:
        """The name of the method behind ``_limits`` and ``_pvalues``, if a subclass has its own."""
        return "" if self._calibration is None else "small-sample t"

    def _interval_notes(self) -> list[str]:
        """Sentences on that method, for the foot of a summary that uses it."""
        if self._calibration is None:
            return []
        return [self._calibration.note(self.names, self._test_df())]

    def _limits(self, level: float) -> Floats:
        """The default lower and upper confidence limits, one row a parameter."""
        if self._calibration is None:
            return self._wald_limits(level)
        errors = self.standard_errors * self._calibration.multiples(level) / intervals.critical_value(level)
        return intervals.wald_limits(self._estimates, errors, level, math.inf, self._ranges_by_position())

    def _pvalues(self) -> Floats:
        """The default p-values, which should agree with ``_limits`` on whether zero is excluded."""
        if self._calibration is None:
            return self._wald_pvalues()
        return intervals.p_values(self._statistics() / self._calibration.scale, self._calibration.df)

    def _bootstrap_notes(self, method: str) -> list[str]:
        """Cautions for the foot of a bootstrap's summary."""
        return []

    # Shared steps.

    @property
    def _names_parts(self) -> bool:
        return bool(self._sections())

    @cached_property
    def _n_clusters(self) -> int | None:
        cluster = getattr(self.model, "cluster", None)
        return None if cluster is None else int(cluster.max()) + 1

    @cached_property
    def _calibration(self) -> Calibration | None:
        """None where the usual intervals will do for every parameter."""
        found = self._calibrate() if np.isfinite(self._covariance.diagonal()).any() else None
        return found if found is not None and found.changes(self._test_df()).any() else None

    def _misfit_notes(self) -> list[str]:
        """What is clearly wrong with a model whose estimates are sound."""
        return []

    def _doubts(self) -> list[str]:
        return [] if self.converged else [f"Not converged: {self.message}"]

    def _ranges_by_position(self) -> dict[int, tuple[float, float]]:
        ranges = self._ranges()
        return {row: ranges[name] for row, name in enumerate(self.names) if name in ranges}

    def _index(self) -> pd.Index:
        return intervals.name_index(self.names)

    def _series(self, values: Floats, name: str) -> pd.Series:
        return intervals.named_series(values, self.names, name)

    def _statistics(self) -> Floats:
        statistics = intervals.ratios(self._estimates, self.standard_errors)
        if untested := set(self._untested()):
            statistics[[name in untested for name in self.names]] = np.nan
        return statistics

    def _wald_pvalues(self) -> Floats:
        return intervals.p_values(self._statistics(), self._test_df())

    def _wald_limits(self, level: float) -> Floats:
        ranges = self._ranges_by_position()
        return intervals.wald_limits(self._estimates, self.standard_errors, level, self._test_df(), ranges)


class DerivedFit(Fit):
    """A function of another fit's parameters."""

    def __init__(
        self, source: Fit, names: Sequence[str], estimates: Floats, covariance: Floats, slopes: Floats
    ) -> None:
        self._inherited: Calibration | None = None
        self._of_rows = source._of_rows
        self._response_name = getattr(source, "_response_name", None)
        if source._calibration is not None:
            pairs = [source._calibration.of_combination(row, source.standard_errors) for row in slopes]
            self._inherited = Calibration(*np.array(pairs).T)
        super().__init__(
            model=None,
            names=names,
            estimates=estimates,
            covariance=covariance,
            nobs=source.nobs,
            converged=source.converged,
            message=source._verdict,
            df_resid=source._test_df() if source.use_t else source.df_resid,
            use_t=source.use_t,
        )

    def _calibrate(self) -> Calibration | None:
        return self._inherited

    def _record(self) -> Fields:
        return {"kind": "delta", **estimates_record(self), "response": self._response_name}

    def _title(self) -> str:
        return "Delta method"

    def _notes(self) -> list[str]:
        if np.isnan(self._covariance).any():
            return ["A value has no standard error if it depends on a parameter that has none."]
        return []


def read_delta(record: Record, kind: type[DerivedFit] = DerivedFit) -> Any:
    fit = restored(kind, record, None)
    fit._response_name = record.text("response") if record.has("response") else None
    return fit
