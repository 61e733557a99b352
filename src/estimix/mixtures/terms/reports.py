"""The methods that fits and posteriors with smooth terms share."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from estimix.design.table import listed
from estimix.inputs.arguments import check_flag, suggestion
from estimix.mixtures.smoothing.fitted import FittedSmooth
from estimix.mixtures.terms.values import TermValues, by_term, table_along, table_on, whole_name
from estimix.parallel.threads import blas_threads
from estimix.report.table import Table
from estimix.results.intervals import critical_value
from estimix.results.replications import WholeLevelsError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

UNITS = {
    "scale": "log sigma^2",
    "gate": "log odds against component 0",
    "zero": "log odds of a zero",
    "df": "log df",
}


class SmoothTerms:
    model: Any
    _terms: Callable[[], list[FittedSmooth]]
    _term_tables: Callable[[], list[Table]]
    _test_df: Callable[[], float]

    @property
    def edf(self) -> pd.Series:
        """Each smooth term's effective degrees of freedom, or their posterior mean. A straight line has 1."""
        return pd.Series({term.name: term.edf for term in self._terms()}, name="edf", dtype=float)

    @property
    def smooths(self) -> pd.DataFrame:
        """The summary's table of smooth terms: ``edf``, a fit's ``LR`` and ``p``, and the ``sd`` of re."""
        tables = self._term_tables()
        return tables[0].to_frame() if tables else pd.DataFrame({"edf": []})

    def term(
        self, name: str, new: Any = None, *, level: float = 0.95, extrapolate: bool = False
    ) -> pd.DataFrame:
        """A smooth term's values, with their standard errors and band, on the scale of its part's link.

        A curve averages zero over the fitted rows, unless it has a numeric ``by``. The band allows for the
        smoothing, and holds its ``level`` on average along the curve.

        Parameters
        ----------
        name : str
            As in ``edf``, such as "scale[0]:s(age)". The component, the part and the level may be left out
            where that leaves one term.
        new : frame or dict, optional
            The term's variables. By default a grid over their range, or each level of ``re``.
        level : float
        extrapolate : bool
            As for `predict`.

        Returns
        -------
        pandas.DataFrame
            ``estimate``, ``se``, ``lower`` and ``upper``. The grid, or the labels of ``new``, are its index.
        """
        multiple, terms = critical_value(level, self._test_df()), by_term(self._named("name", name))
        if len(terms) > 1:
            raise ValueError(f"{name!r} could be any of {listed(list(terms))}. Name one of them.")
        curves = [TermValues(self.model.source, each) for each in next(iter(terms.values()))]
        if curves[0].smooth.kind == "re" and self.model.source.has_copied_levels:
            raise WholeLevelsError.of(curves[0].smooth.label)
        with blas_threads(1):
            if new is None:
                return table_along(curves, multiple)
            return table_on(curves, new, check_flag("extrapolate", extrapolate), multiple)

    def plot_terms(
        self, terms: str | Sequence[str] | None = None, *, level: float = 0.95, ax: Axes | None = None
    ) -> Figure:
        """Plots each smooth term of each part and component, with its band, as `term` gives them.

        The levels of a ``by`` factor share a panel. ``te`` gets its contours, and slices with bands. ``re``
        gets its levels in order, each with an interval.

        Parameters
        ----------
        terms : str or list of str, optional
            Names as for `term`, or parts such as "scale". By default all.
        level : float
            The bands' coverage.
        ax : matplotlib.axes.Axes, optional
            Where to draw a single panel. ``te`` then has only its contours.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from estimix.mixtures.terms.panels import panels
        from estimix.report.plots.terms import terms_plot

        multiple, chosen = critical_value(level, self._test_df()), self._smooths()
        if terms is not None:
            names = terms if isinstance(terms, list | tuple) else [terms]
            chosen = list({each.name: each for name in names for each in self._named("terms", name)}.values())
        drawn: list[Any] = []
        with blas_threads(1):
            for curves in by_term(chosen).values():
                own = [TermValues(self.model.source, each) for each in curves]
                drawn += panels(own, multiple, self._unit(curves[0].part))
        return terms_plot(drawn[:1] if ax is not None and len(chosen) == 1 else drawn, ax)

    def _smooths(self) -> list[FittedSmooth]:
        if not (curves := self._terms()):
            raise ValueError("The model has no s(), te() or re() terms. plot() shows any model's covariates.")
        return curves

    def _named(self, argument: str, name: Any) -> list[FittedSmooth]:
        if not isinstance(name, str):
            raise TypeError(f"{argument} must be a term's name, such as 'location:s(x)', not {name!r:.80}.")
        curves = self._smooths()
        found = [each for each in curves if _bare(name) in map(_bare, _spellings(each))]
        if not found:
            known = list(by_term(curves))
            raise ValueError(
                f"{argument}: {name!r} is not among the terms, {listed(known)}.{suggestion(name, known)}"
            )
        return found

    def _unit(self, part: str) -> str:
        family, response = self.model.layout.family, self.model.source.response
        if part != "location":
            return UNITS.get(part, part)
        return "log odds" if family.has_trials else f"log {response}" if family.has_log_link else response


def _spellings(curve: FittedSmooth) -> list[str]:
    own = whole_name(curve).removesuffix(f":{curve.smooth.label}")
    plain = f"{curve.smooth.kind}({', '.join(margin.name for margin in curve.smooth.margins)})"
    labels = [curve.curve.label, curve.smooth.label]
    labels += [plain] * (curve.smooth.kind != "re" and "by=" not in curve.smooth.label)  # k= may be left out
    return [
        own,
        curve.part,
        *(start + label for start in ("", f"{own}:", f"{curve.part}:") for label in labels),
    ]


def _bare(name: str) -> str:
    return re.sub(r"\s", "", name).replace("^", "**")
