"""The result of every sampler: draws, their summaries, a verdict on them, and plots."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
import pandas as pd

from estimix.aliases import Floats
from estimix.bayes import mixing
from estimix.bayes.chains import Samples
from estimix.bayes.model import SampledModel
from estimix.caching import cached_property
from estimix.exceptions import warn_unconverged
from estimix.inputs.arguments import check_flag, check_level
from estimix.inputs.parameters import is_named, numbers, position
from estimix.report.summary import Column, Summary, Table
from estimix.results.effects.question import are_of_membership
from estimix.results.fit import Fit
from estimix.results.intervals import limit_columns
from estimix.storage.record import Fields

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOTTED_BY_DEFAULT = 12
ARVIZ_AXES = ("chain", "draw")  # a variable of either name would be lost
BATCH_VALUES = 1 << 18

Names = str | Sequence[str] | None


class Posterior(Fit):
    """Draws from a posterior distribution.

    ``params``, ``se`` and ``cov`` are the draws' mean, standard deviation and covariance, and ``conf_int``
    gives their quantiles. ``pvalues``, ``wald_test`` and ``delta`` use the normal distribution with that mean
    and covariance; for the exact posterior of a function, apply it to ``draws``.

    Attributes
    ----------
    names : tuple of str
        The parameters' names.
    schedule
        The run's ``chains``, ``draws``, ``warmup`` and ``thin``.
    """

    def __init__(self, model: SampledModel, samples: Samples, nobs: Any = None, df_resid: Any = None) -> None:
        # Fit's other attributes are properties here, worked out from the draws on first use.
        self.model = model
        self.names = model.names
        self.nobs = nobs
        self.df_resid = df_resid
        self.use_t = False
        self.schedule, self._draws, self._warmup = samples
        self._message: str | None = None

    @property
    def draws(self) -> dict[str, Floats]:
        """Each parameter's draws, as a read-only array of chains x draws."""
        return self._by_name(self._draws)

    @property
    def warmup_draws(self) -> dict[str, Floats]:
        """Each chain's start, then its warm-up draws, thinned to 1,000 at most."""
        return self._by_name(self._warmup)

    @property
    def _verdict(self) -> str:  # type: ignore[override]
        """Why the draws cannot be trusted, and what to do. Empty if they can."""
        if self._message is None:
            found, hidden = self.model.problems(self._draws), self.model.hidden
            found += mixing.problems(self._draws, self.names + hidden, self._mixing, len(hidden))
            self._message = " ".join([*found, *self._likely_causes()] if found else [])
            if found:
                warn_unconverged(self._message)
        return self._message

    @property
    def _response_name(self) -> str | None:
        """That of a posterior of effects. A user's own function has none."""
        return getattr(self.model, "response", None)

    @property
    def _names_parts(self) -> bool:
        return super()._names_parts or are_of_membership(self.names)

    @property
    def converged(self) -> bool:  # type: ignore[override]
        """Whether every R-hat is 1.01 at most, and every effective sample size 100 a chain at least."""
        return not self._verdict

    @property
    def diagnostics(self) -> pd.DataFrame:
        """Each parameter's ``rhat``, ``ess_bulk``, ``ess_tail`` and ``mcse_mean``."""
        return pd.DataFrame(self._checks._asdict(), index=self._index(), copy=True)

    @property
    def standard_errors(self) -> Floats:
        """The posterior standard deviations as an array."""
        return self._deviations.copy()

    def checked(self) -> Self:
        """Judge convergence now, warning if it fails, and return this posterior."""
        _ = self._verdict
        return self

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:  # type: ignore[override]
        """Equal-tailed credible intervals. ``ex.diagnostics.hpd`` gives the shortest ones.

        Parameters
        ----------
        level : float
            The intervals' probability.

        Returns
        -------
        pandas.DataFrame
            One row a parameter, with columns ``lower`` and ``upper``.
        """
        return super().conf_int(level)

    def summary(self, level: float = 0.95) -> Summary:  # type: ignore[override]
        """A table of posterior means, standard deviations, intervals and diagnostics, and the prior.

        Parameters
        ----------
        level : float
            The intervals' probability.

        Returns
        -------
        Summary
            It prints as text, and has ``to_frame``, ``to_html``, ``to_markdown`` and ``to_latex``.
        """
        errors, checks = self._deviations, self._checks
        columns = {
            "estimate": Column(self.estimates, "Mean", errors=errors),
            "se": Column(errors, "SD"),
            **limit_columns(self._limits(level), level, errors),
            "mcse_mean": Column(checks.mcse_mean, "MCSE"),
            "ess_bulk": Column(checks.ess_bulk, "Bulk ESS", 0),
            "ess_tail": Column(checks.ess_tail, "Tail ESS", 0),
            "rhat": Column(checks.rhat, "R-hat", 3),
        }
        verdict = [*self._doubts(), *self._misfit_notes()]
        tables = [Table(self.names, columns, sections=self._sections()), *self._more_tables()]
        tables += self.model.tables()
        return Summary(self.model.title, self._facts(), tables, verdict + self.model.notes() + self._notes())

    def to_frame(self) -> pd.DataFrame:
        """The draws, with a column for each parameter and an index of chain and draw."""
        index = pd.MultiIndex.from_product(map(range, self._draws.shape[1:]), names=["chain", "draw"])
        return pd.DataFrame(self._reported.T, index=index, columns=self._index(), copy=True)

    def to_arviz(self) -> Any:
        """The draws as a ``DataTree`` (``InferenceData`` before ArviZ 1). It needs the ``arviz`` extra."""
        return self._inference_data({})

    def bootstrap(self, *args: Any, **options: Any) -> NoReturn:
        """Not for a posterior, whose draws already show its uncertainty."""
        raise ValueError("A posterior has no bootstrap. Use its draws, or conf_int().")

    def plot_trace(self, names: Names = None, *, warmup: bool = False) -> Figure:
        """Plot every chain's draws against the iteration.

        Parameters
        ----------
        names : str or list of str, optional
            The parameters to show. By default the first twelve.
        warmup : bool
            Show the start and the warm-up too.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from estimix.report.plots.posterior import trace_plot

        labels, rows = self._choose(names)
        iterations, draws = self.schedule.draw_iterations(), self._draws[rows]
        if not check_flag("warmup", warmup):
            return trace_plot(labels, iterations, draws, None)
        iterations = np.concatenate([self.schedule.warmup_iterations(), iterations])
        draws = np.concatenate([self._warmup[rows], draws], axis=2)
        return trace_plot(labels, iterations, draws, self.schedule.warmup)

    def plot_autocorr(self, names: Names = None, *, max_lag: int | None = None) -> Figure:
        """Plot the autocorrelation of the draws, averaged over the chains.

        Parameters
        ----------
        names : str or list of str, optional
            The parameters to show. By default the first twelve.
        max_lag : int, optional
            By default 50.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from estimix.bayes.diagnostics import autocorr
        from estimix.report.plots.posterior import autocorrelation_plot

        labels, rows = self._choose(names)
        return autocorrelation_plot(labels, autocorr(np.moveaxis(self._draws[rows], 0, 2), max_lag))

    def plot_posterior(self, names: Names = None, *, truth: Any = None, level: float = 0.95) -> Figure:
        """Plot histograms of the draws, with their means and intervals.

        Parameters
        ----------
        names : str or list of str, optional
            The parameters to show. By default the first twelve.
        truth : dict or sequence, optional
            True values to mark: some by name, or all in order.
        level : float
            The intervals' probability.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from estimix.report.plots.posterior import histogram_plot

        labels, rows = self._choose(names)
        draws, true_values = self._pooled[rows], self._true_values(truth)[rows]
        return histogram_plot(
            labels, draws, draws.mean(axis=1), equal_tails(draws, level), level, true_values
        )

    @property
    def _pooled(self) -> Floats:
        """Every row of the draws, with the model's ``hidden`` ones last."""
        return self._draws.reshape(len(self._draws), -1)

    @property
    def _reported(self) -> Floats:
        return self._pooled[: len(self.names)]

    @property
    def _checks(self) -> mixing.Mixing:
        return mixing.Mixing(*(each[: len(self.names)] for each in self._mixing))

    @cached_property
    def _mixing(self) -> mixing.Mixing:
        return mixing.measure(self._draws)

    @cached_property
    def _estimates(self) -> Floats:  # type: ignore[override]
        return self._reported.mean(axis=1)

    @cached_property
    def _deviations(self) -> Floats:
        if self._reported.shape[1] == 1:
            return np.full(len(self.names), np.nan)
        # One parameter at a time, and in its own unit, so that no copy is large and no square overflows.
        scaled = (mixing.standardize(draws[None]) for draws in self._draws[: len(self.names)])
        return np.array([abs(unit[0]) * standard.std(ddof=1) for standard, unit in scaled])

    @cached_property
    def _covariance(self) -> Floats:  # type: ignore[override]
        size, count = self._reported.shape
        total = np.zeros((size, size))
        step = max(1, BATCH_VALUES // size)
        for first in range(0, count, step):
            centred = self._reported[:, first : first + step] - self._estimates[:, None]
            with np.errstate(over="ignore"):  # a variance past the largest float is infinite; se is not
                total += centred @ centred.T
        return total / (count - 1 or np.nan)

    def _limits(self, level: float) -> Floats:
        return equal_tails(self._reported, level)

    def _record(self) -> Fields:
        from estimix.bayes.stored.posterior import draws_record

        return {"kind": "posterior", **draws_record(self)}

    def _likely_causes(self) -> list[str]:
        """What to add to the message when the draws cannot be trusted."""
        return []

    def _title(self) -> str:
        return self.model.title

    def _facts(self) -> list[tuple[str, Any]]:
        chains, draws, warmup, thin = self.schedule
        run = [("Chains", chains), ("Draws a chain", draws), ("Warm-up", warmup), ("Thinning", thin)]
        return [*super()._facts(), *self.model.facts(), *run]

    def _by_name(self, draws: Floats) -> dict[str, Floats]:
        view = draws.view()
        view.flags.writeable = False
        return dict(zip(self.names, view, strict=False))

    def _choose(self, names: Names) -> tuple[list[str], list[int]]:
        if names is None:
            names = self.names[:PLOTTED_BY_DEFAULT]
        every = self.names + self.model.hidden
        rows = [position("names", name, every) for name in ([names] if isinstance(names, str) else names)]
        return [every[row] for row in rows], rows

    def _true_values(self, truth: Any) -> Floats:
        """One value a parameter, NaN where none is given."""
        values = np.full(len(self._draws), np.nan)
        if is_named(truth):
            for name, value in truth.items():
                values[position("truth", name, self.names)] = numbers("truth", value)
        elif truth is not None:
            if np.size(truth) != len(self.names):
                raise ValueError(f"truth must be a dict, or hold a value for each of {list(self.names)}.")
            values[: len(self.names)] = numbers("truth", truth)
        return values

    def _inference_data(self, groups: Mapping[str, Any]) -> Any:
        import arviz

        def renamed(group: Mapping[str, Floats]) -> dict[str, Floats]:
            safe: dict[str, Floats] = {}
            for name, values in group.items():
                new = name.replace("/", "\N{DIVISION SLASH}")  # in xarray and netCDF, a slash makes a path
                while new in ARVIZ_AXES or new in safe or (new != name and new in group):
                    new += "_"
                safe[new] = values
            return safe

        posterior = {name: draws.copy() for name, draws in self.draws.items()}
        named: dict[str, Any] = {key: renamed(group) for key, group in groups.items()}
        named = {"posterior": renamed(posterior), **named}
        # ArviZ 1 takes one dict. Python 3.11 can only install ArviZ 0, which takes keywords.
        return arviz.from_dict(**named) if arviz.__version__.startswith("0.") else arviz.from_dict(named)


def equal_tails(draws: Floats, level: float) -> Floats:
    """The limits of each row of draws."""
    tail = (1 - check_level(level)) / 2
    # NumPy sorts several times faster than it selects, and selecting from sorted values is quick.
    step = max(1, BATCH_VALUES // draws.shape[1])
    batches = (np.sort(draws[first : first + step]) for first in range(0, len(draws), step))
    return np.hstack(
        [np.quantile(each, (tail, 1 - tail), axis=1, overwrite_input=True) for each in batches]
    ).T
