"""The result of ``mixture``, and of ``mle`` on a formula."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from estimix.aliases import Floats
from estimix.design import new_rows
from estimix.likelihood import description
from estimix.likelihood.conditional import Conditional, on_new_rows, on_sample
from estimix.likelihood.layout import SKEW, TAIL, Layout
from estimix.likelihood.matching import matching_order, renumbering
from estimix.likelihood.parameters import table_jacobian, user_table
from estimix.likelihood.solution import Solution
from estimix.report.table import Sections
from estimix.results.fit import Fit, LikelihoodFit


class MixtureFit(LikelihoodFit):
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
        self.solution, self._layout = solution, layout
        self._table = user_table(solution.theta, layout, model.sample)
        jacobian = table_jacobian(self._table, layout, model.sample)
        with np.errstate(over="ignore", invalid="ignore"):
            covariance = jacobian @ solution.covariance @ jacobian.T
        at_limit = np.isinf(self._table.ravel())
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
            df_resid=nobs - layout.free,
            loglik=solution.loglik,
            n_parameters=layout.free,
        )
        self.k, self.family, self.objective = layout.k, layout.family.name, solution.objective
        self.n_starts, self.starts_reached = solution.n_starts, solution.starts_reached
        self.starts_collapsed = solution.starts_collapsed

    @property
    def penalty(self) -> float:
        """The penalty at the estimates; 0 for plain maximum likelihood."""
        return self.loglik - self.objective

    @property
    def history(self) -> Floats:
        """The objective after each step of the winning climb on the whole data. It never falls."""
        return self.solution.history.copy()

    @property
    def location(self) -> Floats:
        """The location coefficients, k x p."""
        return self._table[:, self._layout.span["location"]].copy()

    @property
    def scale(self) -> Floats:
        """The coefficients of log sigma squared, k x q."""
        return self._table[:, self._layout.span["scale"]].copy()

    @property
    def skew(self) -> Floats:
        """Each component's skewness parameter; 0 in a symmetric family."""
        return self._table[:, SKEW].copy()

    @property
    def df(self) -> Floats:
        """Each component's degrees of freedom; infinite for normal tails."""
        return self._table[:, TAIL].copy()

    @property
    def proportions(self) -> Floats:
        """The mixing proportions. Under a gate, each component's mean membership."""
        return self.solution.proportions.copy()

    @property
    def gate(self) -> Floats:
        """Coefficients of each component's log odds against the first, whose row is zeros."""
        return self.model.sample.bases["gate"].to_user(self.solution.theta[:, self._layout.span["gate"]])

    @property
    def location_se(self) -> Floats:
        """Standard errors of ``location``."""
        return self._errors(self._layout.span["location"])

    @property
    def scale_se(self) -> Floats:
        """Standard errors of ``scale``."""
        return self._errors(self._layout.span["scale"])

    @property
    def skew_se(self) -> Floats:
        """Standard errors of ``skew``; NaN in a symmetric family."""
        return self._errors(SKEW)

    @property
    def df_se(self) -> Floats:
        """Standard errors of ``df``; NaN where it is fixed or infinite."""
        return self._errors(TAIL)

    def _errors(self, columns: slice | int) -> Floats:
        variances = self._variances[:, columns]
        return np.sqrt(np.where((self._layout.slots[:, columns] >= 0) & (variances >= 0), variances, np.nan))

    @property
    def sigma(self) -> pd.DataFrame:
        """Each component's scale on each row, n x k. It is the standard deviation only for normal errors."""
        return self._by_component(self._conditional().sigma)

    @property
    def membership(self) -> pd.DataFrame:
        """The probability that each row belongs to each component, given its response, n x k."""
        return self._by_component(self._conditional().membership(self._response()))

    @property
    def labels(self) -> pd.Series:
        """Each row's most probable component."""
        return self._by_row(self._conditional().log_joint(self._response()).argmax(axis=0), "component")

    @property
    def fitted(self) -> pd.Series:
        """The conditional mean of each row used."""
        return self._by_row(self._conditional().mean(), "fitted")

    @property
    def residuals(self) -> pd.Series:
        """The response minus the conditional mean, for each row used."""
        return self._by_row(self._response() - self._conditional().mean(), "residual")

    def predict(self, new: Any = None, *, scale: Any = None, gate: Any = None) -> pd.Series:
        """The conditional mean of the response. It needs df > 1.

        Parameters
        ----------
        new : frame, dict or matrix, optional
            The columns that the formulas use, or X. By default, the rows that were fitted.
        scale, gate : matrix, optional
            The new rows of these parts, if the model was given them as matrices.
        """
        conditional = self._conditional(new, scale, gate)
        return pd.Series(conditional.mean(), index=conditional.index, name="mean")

    def aligned(self, reference: Fit | Mapping[str, float]) -> Self:
        """This fit with its components numbered as in ``reference``, by the rows that they share.

        Parameters
        ----------
        reference : fit or mapping
            Another fit of the same model, or values of its parameters by name.
        """
        if self.k == 1:
            return self
        if isinstance(reference, Fit):
            reference = dict(zip(reference.names, reference.estimates, strict=True))
        old = self.solution
        order = matching_order(old.theta, self._layout, self.model.sample, reference)
        if (order == np.arange(self.k)).all():
            return self
        matrix = renumbering(order, self._layout)
        renumbered = replace(
            old,
            theta=(matrix @ old.theta.ravel()).reshape(old.theta.shape),
            covariance=matrix @ old.covariance @ matrix.T,
            proportions=old.proportions[order],
        )
        return type(self)(self.model, renumbered)

    def _conditional(self, new: Any = None, scale: Any = None, gate: Any = None) -> Conditional:
        theta, source, sample = self.solution.theta, self.model.source, self.model.sample
        if new is not None:
            matrices, index = new_rows(source.encoders, new, scale=scale, gate=gate)
            return on_new_rows(theta, self._layout, sample, matrices, index)
        if scale is not None or gate is not None:
            raise ValueError("scale= and gate= describe new rows, so they need new as well.")
        return on_sample(theta, self._layout, sample, source.index.view())

    def _by_row(self, values: Any, name: str) -> pd.Series:
        return pd.Series(values, index=self.model.source.index.view(), name=name, copy=False)

    def _by_component(self, values: Floats) -> pd.DataFrame:
        return pd.DataFrame(values.T, index=self.model.source.index.view(), copy=False)

    def _response(self) -> Floats:
        return self.model.sample.response()

    def _is_likelihood(self) -> bool:
        return not self.model.source.weighted and self.model.cluster is None

    def _lr_notes(self, smaller: Self) -> list[str]:
        if getattr(smaller, "k", 1) != self.k:
            raise ValueError(
                "The likelihood ratio between numbers of components is not chi-squared. Use components_test."
            )
        return description.lr_cautions(self.model, smaller.model)

    def _ranges(self) -> Mapping[str, tuple[float, float]]:
        ends = {"df": (0.0, math.inf), "proportion": (0.0, 1.0)}
        return {name: ends[kind] for name in self.names if (kind := name.partition("[")[0]) in ends}

    def _untested(self) -> Collection[str]:
        return self._ranges().keys()

    def _title(self) -> str:
        return description.title(self._layout, self.model.source.response)

    def _facts(self) -> list[tuple[str, Any]]:
        return [*super()._facts(), *description.facts(self.model, self.solution)]

    def _sections(self) -> Sections:
        return description.sections(self._layout)

    def _notes(self) -> list[str]:
        return description.notes(self.model, self._table)
