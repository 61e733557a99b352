"""The result of ``mixture``, and of ``mle`` on a formula."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self, TypeGuard

import numpy as np

from estimix.aliases import Floats, Seed
from estimix.design import Encoder
from estimix.inputs.arguments import check_level
from estimix.mixtures import description
from estimix.mixtures.checks.check import Checks
from estimix.mixtures.inference import long_groups
from estimix.mixtures.inference.intervals import LikelihoodIntervals
from estimix.mixtures.inference.relabel import matching_order, order_by_membership, renumbered
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parameters import part_values, table_jacobian, user_table
from estimix.mixtures.model.parts import SHARES
from estimix.mixtures.model.random_effects import at_ends
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.predict.average_effects import MixtureEffects
from estimix.mixtures.predict.components import Components
from estimix.mixtures.predict.fitted_classes import FittedClasses
from estimix.mixtures.predict.plotting import MixturePlots
from estimix.mixtures.predict.prediction import MixturePrediction
from estimix.mixtures.search.pile_advice import plain_advice
from estimix.mixtures.smoothing.fitted import FittedSmooth, fitted_smooths
from estimix.mixtures.smoothing.integrated import integrated_figures
from estimix.mixtures.solution import Solution
from estimix.mixtures.terms.basis_check import small_basis_notes
from estimix.mixtures.terms.reports import SmoothTerms
from estimix.mixtures.terms.summary import tested_terms
from estimix.parallel.threads import blas_threads
from estimix.report.table import Sections, Table
from estimix.results.calibration import Calibration
from estimix.results.fit import Fit
from estimix.results.hypothesis import Form, RatioFigures, no_test_at_end
from estimix.results.likelihood import LikelihoodFit
from estimix.storage.record import Fields
from estimix.storage.saveable import Rowless

if TYPE_CHECKING:
    from estimix.mixtures.selection.components_test import ComponentsTest


class RowFacts(NamedTuple):
    """What a likelihood's `Form` takes from the rows."""

    measure: str
    mean_trials: float

    @classmethod
    def of(cls, sample: Sample) -> RowFacts:
        inside = sample.in_family
        # A hurdle's zeros are probabilities in any fit that censors them, as a Tobit does.
        continuous = "density" if inside is None or inside.all() else "hurdle"
        trials = 1.0 if sample.trials is None else np.average(sample.row_trials, weights=sample.row_weights)
        return cls("probability" if sample.family.discrete else continuous, float(trials))


class MixtureFit(
    FittedClasses,
    SmoothTerms,
    MixturePrediction,
    MixturePlots,
    MixtureEffects,
    Checks,
    Components,
    LikelihoodFit,
):
    """A fitted mixture of k location-and-scale regressions. Components come in descending proportion.

    Attributes
    ----------
    k : int
    family : str
    objective : float
        What was maximised: ``loglik`` less ``penalty``.
    n_starts, starts_reached, starts_collapsed : int
        How many starts were tried, ended at this maximum, and were discarded.
    """

    def __init__(self, model: Any, solution: Solution) -> None:
        layout: Layout = model.layout
        model, n_parameters = model.smoothed_as(solution), solution.n_parameters(layout)
        n_parameters += solution.level_edf
        self.solution, self._layout, self._kept = solution, layout, {}
        self._table = user_table(solution.theta, layout, model.sample.coordinates)
        jacobian = table_jacobian(solution.theta, self._table, layout, model.sample.coordinates)
        with np.errstate(over="ignore", invalid="ignore"):
            covariance = jacobian @ solution.covariance @ jacobian.T
        at_limit = np.isinf(self._table.ravel())
        if layout.effects:
            span = layout.span["random"]
            at_limit.reshape(self._table.shape)[:, span] = at_ends(self._table[0, span])
        covariance[at_limit] = covariance[:, at_limit] = np.nan
        self._variances = covariance.diagonal().reshape(self._table.shape).copy()
        nobs = round(model.sample.total)
        super().__init__(
            model=model,
            names=layout.names,
            estimates=self._table.ravel()[layout.positions],
            covariance=covariance[layout.positions][:, layout.positions],
            nobs=nobs,
            converged=solution.converged,
            message=solution.message,
            df_resid=nobs - n_parameters,
            loglik=solution.loglik,
            n_parameters=n_parameters,
        )
        self.k, self.family, self.objective = layout.k, layout.family.name, solution.objective
        self.n_starts, self.starts_reached = solution.n_starts, solution.starts_reached
        self.starts_collapsed, self._of_rows = solution.starts_collapsed, solution.of_rows

    @property
    def cov_type(self) -> str:
        """The kind of covariance."""
        return self.model.cov

    @property
    def marginal_loglik(self) -> float:
        """``loglik`` with the effects of ``re``, and the bends of any curves, integrated out."""
        return self._ratio_figures().loglik

    @property
    def penalty(self) -> float:
        """The penalty at the estimates; 0 for plain maximum likelihood. It includes that of smoothing."""
        return self.solution.marginal_loglik - self.objective

    @property
    def icl(self) -> float:
        """BIC plus a charge for overlap: minus twice the log-probability of ``labels``. Lower is better.

        Under ``group=``, each group is charged once.
        """
        return self.bic if self.k == 1 else self._once("icl", self._icl)

    def _icl(self) -> float:
        sample, weights = self.model.sample, self._unit_weights()
        is_grouped = sample.groups is not None
        shares = self._unit_membership() if is_grouped else self._conditional().membership(self._response())
        certainty = np.log(shares.max(axis=0))
        return self.bic - 2 * float((certainty if weights is None else certainty * weights).sum())

    @property
    def history(self) -> Floats:
        """The objective after each step of the winning climb on the whole data. Only rounding lowers it."""
        return self.solution.history.copy()

    @property
    def location(self) -> Floats:
        """The location coefficients, k x p."""
        return part_values(self._table, self._layout, "location")

    @property
    def scale(self) -> Floats:
        """The coefficients of log sigma squared, k x q; k x 0 in a family without a scale."""
        return part_values(self._table, self._layout, "scale")

    @property
    def skew(self) -> Floats:
        """Each component's skew; 0 in a symmetric family. With a formula, its coefficients."""
        return part_values(self._table, self._layout, "skew")

    @property
    def df(self) -> Floats:
        """Each component's df; infinite for normal tails. With a formula, those of log(df)."""
        return part_values(self._table, self._layout, "df")

    @property
    def zero(self) -> Floats:
        """The coefficients of the log odds of an extra zero, the same for each component; k x 0 without."""
        return part_values(self._table, self._layout, "zero")

    @property
    def proportions(self) -> Floats:
        """The mixing proportions. Under a gate, each component's mean membership."""
        return self.solution.proportions.copy()

    @property
    def gate(self) -> Floats:
        """Coefficients of each component's log odds against the first, whose row is zeros."""
        return self.model.sample.coordinates.bases["gate"].to_user(
            self.solution.theta[:, self._layout.span["gate"]]
        )[:, self._layout.parts["gate"].plain]

    def _terms(self) -> list[FittedSmooth]:
        with blas_threads(1):
            return self._once("terms", lambda: list(fitted_smooths(self.model, self.solution)))

    def _by_entry(self) -> dict[str, float]:
        """The parameters, and the coefficients of the smooths, by name."""
        layout, entries = self._layout, self._table.tolist()
        hidden = {
            layout.entry_names[j][at]: entries[j][at]
            for part in layout.parts.values()
            for at in {*range(part.span.start, part.span.stop)} - {part.span.start + at for at in part.plain}
            for j in range(self.k)
        }
        return {**hidden, **self.params}

    @property
    def location_se(self) -> Floats:
        """Standard errors of ``location``."""
        return self._errors("location")

    @property
    def scale_se(self) -> Floats:
        """Standard errors of ``scale``."""
        return self._errors("scale")

    @property
    def skew_se(self) -> Floats:
        """Standard errors of ``skew``; NaN in a symmetric family."""
        return self._errors("skew")

    @property
    def df_se(self) -> Floats:
        """Standard errors of ``df``; NaN where it is fixed or infinite."""
        return self._errors("df")

    @property
    def zero_se(self) -> Floats:
        """Standard errors of ``zero``."""
        return self._errors("zero")

    def _errors(self, part: str) -> Floats:
        known = (self._layout.slots >= 0) & (self._variances >= 0)
        return part_values(np.sqrt(np.where(known, self._variances, np.nan)), self._layout, part)

    def components_test(
        self,
        replications: int = 999,
        *,
        n_starts: int = 20,
        seed: Seed = None,
        executor: Executor | None = None,
        threads: int | None = None,
        batch_size: int | None = None,
        progress: bool = True,
    ) -> ComponentsTest:
        """Test this fit's k components against k + 1, by the parametric bootstrap of the likelihood ratio.

        Parameters
        ----------
        replications : int
            The number of responses to draw from this fit. No p-value can be under 1 / (replications + 1).
        n_starts : int
            Random starts for each fit, to the data and to each drawn response alike.
        seed, executor, threads, batch_size, progress
            As in ``estimix.study``. A seed gives the same result on any executor and any number of cores.

        Returns
        -------
        ComponentsTest
            With ``statistic``, ``pvalue``, ``statistics`` and the ``larger`` fit.
        """
        from estimix.mixtures.selection.components_test import compare_counts

        options = {"executor": executor, "threads": threads, "batch_size": batch_size, "progress": progress}
        return compare_counts(self, replications, n_starts, seed, options)

    def aligned(self, reference: Fit | Mapping[str, float]) -> Self:
        """This fit with its components numbered as in ``reference``, by the rows that they share.

        Parameters
        ----------
        reference : fit or mapping
            Another fit of the same model, or values of its parameters by name.
        """
        if self.k == 1:
            return self
        theta, layout, sample = self.solution.theta, self._layout, self.model.sample
        if isinstance(reference, Fit) and getattr(reference, "k", 1) != self.k:
            raise ValueError(f"reference must have {self.k} components, as this fit has.")
        if self._shares_coordinates(reference):
            order = order_by_membership(theta, reference.solution.theta, layout, sample)
        else:
            order = matching_order(theta, self._variances, layout, sample, reference)
        if order.tolist() == list(range(self.k)):
            return self
        return type(self)(self.model, renumbered(self.solution, order, layout))

    def _shares_coordinates(self, other: object) -> TypeGuard[MixtureFit]:
        """Whether theta means the same in both, as in a fit and its bootstrap refits."""
        return (
            isinstance(other, MixtureFit)
            and other._layout is self._layout
            and other.model.sample.coordinates is self.model.sample.coordinates
        )

    def _calibrate(self) -> Calibration | None:
        return self.model.calibration(self.solution.theta, self._test_df())

    def _intervals(self) -> LikelihoodIntervals:
        def survey() -> LikelihoodIntervals:
            with blas_threads(1):
                inverse = self.model.inverse_information(self.solution)
                calibration = self._calibration or Calibration.usual(len(self.names), self._test_df())
                own = LikelihoodIntervals(self.model, self.solution, inverse, calibration)
                if long_groups.may_be_spike(self.model, self.solution.theta):
                    other, chosen = long_groups.shortened(self)
                    if other._has_profiles():
                        own.take_in(other._intervals(), chosen)
                return own

        return self._once("intervals", survey)

    def _has_profiles(self) -> bool:
        """A deviance means nothing unless it is measured from a strict maximum."""
        return self.converged and bool(np.isfinite(self.solution.covariance).all())

    def _limits(self, level: float) -> Floats:
        level = check_level(level)
        if not self._has_profiles():
            return super()._limits(level)
        if level not in (known := self._once("limits", dict)):
            with blas_threads(1):
                known[level] = self._intervals().limits(level)
        return known[level].copy()

    def _profile_branches(self, name: str, cutoff: float) -> list[tuple[float, Any]]:
        if not self._has_profiles():
            return []
        with blas_threads(1):
            return self._intervals().branches(self.names.index(name), cutoff)

    def _pvalues(self) -> Floats:
        return self._intervals().pvalues() if self._has_profiles() else super()._pvalues()

    def _interval_method(self) -> str:
        if not self._has_profiles():
            return super()._interval_method() or "Wald"
        return description.interval_method(self._intervals().profiled)

    def _interval_notes(self) -> list[str]:
        own = description.interval_notes(self.model, self._intervals()) if self._has_profiles() else []
        return [*own, *super()._interval_notes()]

    def _form(self) -> Form:
        family, rows = self._layout.family, self._row_facts()
        shapes = (self._layout.parts[name] for name in ("skew", "df", "zero"))
        held = frozenset((part.name, part.held) for part in shapes if not part.free)
        return Form(family.name, rows.measure, family.kinds, held, rows.mean_trials)

    def _row_facts(self) -> RowFacts:
        return self._once("row facts", lambda: RowFacts.of(self.model.sample))

    def _n_units(self) -> float:
        return round(self.model.sample.n_units)

    def _is_likelihood(self) -> bool:
        return not self.model.source.weighted and self.model.cluster is None

    def _marginal_figures(self) -> tuple[float, float]:
        def count() -> float:
            levels, own = self.solution.levels, self.solution.n_parameters(self._layout)
            return own + (0 if levels is None else len(levels.effects.variances))

        return self.solution.marginal_loglik, self._once("marginal parameters", count)

    def _ratio_figures(self) -> RatioFigures:
        if not self._layout.is_smooth:
            return RatioFigures(*self._marginal_figures())
        with blas_threads(1):
            return self._once("ratio figures", lambda: integrated_figures(self.model, self.solution))

    def _lr_notes(self, smaller: Self) -> list[str]:
        if getattr(smaller, "k", 1) != self.k:
            raise ValueError(
                "The likelihood ratio between numbers of components is not chi-squared. Use components_test."
            )
        effects = smaller._layout.effects if isinstance(smaller, MixtureFit) else ()
        if len(effects) > len(self._layout.effects):
            raise ValueError("The fit with fewer parameters has more random effects, so they are not nested.")
        if (self.k > 1 or effects) and not _have_same_units(self.model.sample, smaller.model.sample):
            raise ValueError(
                "The fits do not put the rows in the same groups, so neither contains the other."
            )
        return description.lr_cautions(self.model, smaller.model)

    def _ranges(self) -> Mapping[str, tuple[float, float]]:
        return self._layout.ranges

    def _end_caution(self, name: str) -> NoReturn:
        is_share = self._layout.part_of(name).link is SHARES
        instead = "components_test()" if is_share else "lr_test() against the model without it, or conf_int()"
        raise no_test_at_end(name, instead)

    def _untested(self) -> Collection[str]:
        return self._ranges().keys()

    @property
    def _response_name(self) -> str:
        return self.model.source.response

    def _encoders(self) -> Mapping[str, Encoder]:
        return self.model.source.encoders

    def _title(self) -> str:
        return description.title(self._layout, self.model.source.response)

    def _facts(self) -> list[tuple[str, Any]]:
        return [*super()._facts(), *self._own_facts()]

    def _own_facts(self) -> list[tuple[str, Any]]:
        return self._once("facts", lambda: description.facts(self.model, self.solution))

    def _more_tables(self) -> list[Table]:
        return [*self._term_tables(), *self._component_tables(), *self._class_tables()]

    def _term_tables(self) -> list[Table]:
        if not (curves := self._terms()):
            return []
        with blas_threads(1):
            return [
                self._once(
                    "term table", lambda: tested_terms(self.model, self.solution, curves, self._test_df())
                )
            ]

    def _sections(self) -> Sections:
        return description.sections(self._layout)

    def _ties_advice(self) -> str:
        return plain_advice(self.model.repeats)

    def _bootstrap_notes(self, method: str) -> list[str]:
        terms = [
            curve.term for part in self._layout.parts.values() for curve in part.curves if curve.kind == "re"
        ]
        keeps_whole = method in ("groups", "clusters") and self.model.level_units is not None
        if not terms or method == "parametric" or keeps_whole:
            return []
        return [
            f"Every resample has the same levels of {terms[0]}, with the same effects. So these errors "
            "leave out the variation between levels, and are too small for the intercept and the levels' own "
            "covariates. The default method allows for it."
        ]

    def _record(self) -> Fields:
        from estimix.mixtures.stored.fit import mixture_record

        return mixture_record(self)

    def _notes(self) -> list[str]:
        return list(self._once("notes", self._find_notes))

    def _find_notes(self) -> list[str]:
        model, theta, curves = self.model, self.solution.theta, self._terms()
        small = small_basis_notes(model, theta, curves)
        spike = [long_groups.NOTE] * long_groups.may_be_spike(model, theta)
        return [*self.solution.cautions, *small, *description.notes(model, theta, self._table), *spike]


def _have_same_units(one: Sample, other: Sample) -> bool:
    """Of a loaded fit's groups, only the number is known."""
    if isinstance(one, Rowless) or isinstance(other, Rowless):
        return one.n_units == other.n_units
    return one.has_units_of(other)
