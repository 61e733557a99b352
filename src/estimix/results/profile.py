"""The profile likelihood of one parameter, and the interval that it gives."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from estimix.exceptions import warn_unconverged
from estimix.report.numbers import format_number
from estimix.report.summary import Column, Summarized, Summary, Table
from estimix.results import intervals
from estimix.results.model import LikelihoodModel
from estimix.results.profile_search import Limit, ProfileSearch
from estimix.results.restrictions import parameter_position

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from estimix.results.likelihood import LikelihoodFit

HIGHER_BY = 1e-3  # a deviance below minus this is more than the optimiser's tolerance explains


class Profile(Summarized):
    """The profile likelihood of one parameter.

    Attributes
    ----------
    name : str
    estimate : float
    level : float
    lower, upper : float
        The interval. If the data do not limit the parameter on one side, that limit is the end of the
        parameter's range, which may be infinite.
    converged : bool
        False if a limit cannot be trusted, or the profile rises above the fit.
    message : str
        Why, in that case.
    """

    def __init__(self, fit: LikelihoodFit, name: str, level: float) -> None:
        position = parameter_position(name, fit.names, "name")
        self._fit, self.name, self.level = fit, name, level
        self._cutoff = intervals.critical_value(level, math.inf if fit._is_likelihood() else fit._test_df())
        if fit._calibration is not None and not fit._is_likelihood():
            self._cutoff = float(fit._calibration.multiples(level)[fit.names.index(name)])
        self.estimate = float(fit.estimates[position])
        self._error = float(fit.standard_errors[position])
        self._range = fit._ranges().get(name, (-math.inf, math.inf))
        search = self._begin_search()
        branches = fit._profile_branches(name, self._cutoff)
        limits = {
            side: search.limit(end, self._cutoff, branches)
            for side, end in zip(("lower", "upper"), self._range, strict=True)
        }
        self.lower, self.upper = float(limits["lower"].value), float(limits["upper"].value)
        points = sorted(
            {point.value: point for point in search.points}.values(), key=lambda point: point.value
        )
        self._values = np.array([point.value for point in points])
        self._objectives = np.array([point.objective for point in points])
        self._deviances = np.array([search.deviance(point) for point in points])
        self._settled = np.array([point.converged for point in points])
        self._notes = self._remarks(limits, search)
        self.message = " ".join(self._problems(limits))
        self.converged = not self.message
        if not self.converged:
            warn_unconverged(self.message)

    @property
    def interval(self) -> tuple[float, float]:
        """The lower and upper limits."""
        return self.lower, self.upper

    @property
    def table(self) -> pd.DataFrame:
        """The points computed: ``value``, ``loglik`` (with any penalty), ``deviance`` and ``converged``."""
        columns = {"value": self._values, "loglik": self._objectives, "deviance": self._deviances}
        return pd.DataFrame({**columns, "converged": self._settled}, copy=True)

    def conf_int(self, level: float | None = None) -> pd.DataFrame:
        """The interval, in columns ``lower`` and ``upper``. Another ``level`` means a new search."""
        profile = self if level in (None, self.level) else Profile(self._fit, self.name, level)
        return intervals.interval_frame(np.array([profile.interval]), intervals.name_index((self.name,)))

    def summary(self) -> Summary:
        """The profile interval, with the Wald interval for comparison."""
        limits = np.array(
            [self.interval, self._fit._wald_limits(self.level)[self._fit.names.index(self.name)]]
        )
        errors = np.full(2, self._error)
        columns = {
            "estimate": Column([self.estimate] * 2, "Estimate", errors=errors),
            **intervals.limit_columns(limits, self.level, errors),
        }
        notes = self._notes if self.converged else [f"Not to be trusted: {self.message}", *self._notes]
        return Summary(f"Profile likelihood of {self.name}", (), [Table(["Profile", "Wald"], columns)], notes)

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """Plots the profile, with the cut-off and the interval.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw, if not on a new figure.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from estimix.report.plots.profile import plot_profile

        return plot_profile(
            self.name,
            self._values,
            -self._deviances / 2,
            self._settled,
            estimate=self.estimate,
            interval=self.interval,
            level=self.level,
            cutoff=-(self._cutoff**2) / 2,
            ax=ax,
        )

    def _begin_search(self) -> ProfileSearch:
        fit, name = self._fit, self.name
        model: LikelihoodModel = fit.model
        if self._error == 0:
            raise ValueError(f"name: {name!r} is fixed, so it has no profile.")
        search = ProfileSearch(
            lambda value, start: model.profile_point(fit, name, value, start), self.estimate, self._error
        )
        if math.isnan(search.peak.objective):
            model.profile_point(
                fit, name, self.estimate, None
            )  # the model's own error says more, if it has one
            raise ValueError(f"name: the likelihood cannot be evaluated at the estimate of {name!r}.")
        if not fit._is_likelihood():
            search.match_error(*self._range)
            if not search.deviance_scale > 0:
                raise ValueError(
                    f"name: with weights or clusters the profile of {name!r} is scaled by its error, "
                    "and it has no usable one. Use bootstrap()."
                )
        return search

    def _remarks(self, limits: dict[str, Limit], search: ProfileSearch) -> list[str]:
        notes = [
            f"The data give no {side} limit short of the end of the range, {format_number(limit.value)}."
            for side, limit in limits.items()
            if limit.kind == "end"
        ]
        if search.deviance_scale != 1:
            notes.append(
                f"The deviance is divided by {format_number(search.deviance_scale)} to agree with the "
                "sandwich error, since with weights or clusters it is not chi-squared."
            )
        if self._fit.converged and abs(search.peak.objective - self._fit.loglik) > HIGHER_BY:
            notes.append("The profile is of the objective that was maximised, which includes the penalty.")
        if unsettled := int((~self._settled).sum()):
            notes.append(f"{unsettled} of {len(self._settled)} points did not converge, and may lie too low.")
        return notes

    def _problems(self, limits: dict[str, Limit]) -> list[str]:
        problems = [] if self._fit.converged else [f"The fit did not converge: {self._fit.message}"]
        highest = np.argmin(self._deviances)
        if self._deviances[highest] < -HIGHER_BY:
            problems.append(
                f"The fit is not the maximum: the objective is {-self._deviances[highest] / 2:.3g} higher at "
                f"{self.name} = {self._values[highest]:.6g}. Start the fit again from there."
            )
        for side, limit in limits.items():
            if limit.kind == "lost":
                problems.append(f"The search for the {side} limit of {self.name} failed.")
            elif limit.kind == "wall":
                problems.append(
                    f"The {side} limit of {self.name} is only where the likelihood could no longer be "
                    "evaluated. If the parameter has a bound there, give it in bounds=."
                )
            elif limit.kind == "jump":
                problems.append(
                    f"The profile of {self.name} jumps at its {side} limit, perhaps to another mode."
                )
            elif not limit.converged:
                problems.append(
                    f"The fit at the {side} limit of {self.name} did not converge, "
                    "so the interval may be too short."
                )
        return problems
