"""The result of ``select``."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from estimix.inputs.arguments import check_choice
from estimix.mixtures.description import group_facts
from estimix.mixtures.fit import MixtureFit
from estimix.mixtures.search.pile_advice import pile_advice
from estimix.mixtures.selection.criteria import CRITERIA, criterion_value
from estimix.mixtures.selection.nested_starts import has_likelihood
from estimix.report.summary import Column, Summarized, Summary, Table
from estimix.results.dropped import dropped_notes
from estimix.results.linear import dropped_facts

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FIGURES = {
    "loglik": "Log-likelihood",
    "penalty": "Penalty",
    "aic": "AIC",
    "bic": "BIC",
    "bicc": "BICc",
    "icl": "ICL",
}


class Cell(NamedTuple):
    """One model of the grid: its fit, or why it has none."""

    k: int
    family: str
    fit: MixtureFit | str


class Selection(Summarized):
    """Mixtures of several sizes and families, fitted to the same rows.

    Attributes
    ----------
    fits : dict
        Each fit by ``(k, family)``. A model too large for the data has none.
    criterion : str
        What ``best`` minimises.
    converged : bool
        Whether any fit converged, and so whether there is a ``best``.
    message : str
        Why not; that the response has a pile or is a count, with the call to make instead; or that the best k
        is the largest that was fitted.
    """

    def __init__(self, cells: Sequence[Cell], criterion: str) -> None:
        self.fits = {(k, family): fit for k, family, fit in cells if not isinstance(fit, str)}
        self.criterion = criterion
        self._rows = [_row(cell) for cell in cells]
        self._first = next(iter(self.fits.values()))
        self.converged = any(row["converged"] for row in self._rows)
        self.message = self._verdict()

    @property
    def table(self) -> pd.DataFrame:
        """One row a model.

        The columns are ``k``, ``family``, ``loglik`` (without the penalty), ``penalty``, ``parameters``,
        ``aic``, ``bic``, ``bicc``, ``icl``, ``converged`` and ``message``. Lower criteria are better.
        """
        return pd.DataFrame(self._rows)

    @property
    def best(self) -> MixtureFit:
        """The converged fit with the lowest criterion."""
        if not self.converged:
            raise ValueError(f"There is no best fit. {self.message}")
        row = self._rows[self._winner(self.criterion)]
        return self.fits[row["k"], row["family"]]

    def summary(self) -> Summary:
        """The table, the model that each criterion chooses, and why any fit did not converge."""
        model, rows = self._first.model, self._rows
        columns = {key: Column([row[key] for row in rows], name, 2) for key, name in FIGURES.items()}
        columns = {
            "parameters": Column(
                [row["parameters"] for row in rows], "Parameters", 2 * model.layout.is_smooth
            ),
            **{key: column for key, column in columns.items() if key != "penalty" or model.penalised},
            "converged": Column([row["converged"] for row in rows], "Converged"),
        }
        facts: list[tuple[str, Any]] = [("Observations", self._first.nobs), *dropped_facts(model.source)]
        facts += group_facts(model.source.groups)
        if self.converged:
            for criterion in sorted(CRITERIA, key=lambda each: each != self.criterion):
                facts.append((f"Best by {FIGURES[criterion]}", _label(rows[self._winner(criterion)])))
        title = f"Choice of mixture for {model.source.response}"
        return Summary(title, facts, [Table(list(map(_label, rows)), columns)], self._notes())

    def plot(self, criterion: str | None = None, *, ax: Axes | None = None) -> Figure:
        """Plots a criterion against the number of components, with a line for each family.

        Parameters
        ----------
        criterion : {"bicc", "bic", "aic", "icl", "loglik"}, optional
            By default, the one that chose ``best``.
        ax : matplotlib.axes.Axes, optional
            Where to draw, if not on a new figure.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from estimix.report.plots.selection import selection_plot

        shown = self.criterion if criterion is None else criterion
        shown = check_choice("criterion", shown, (*CRITERIA, "loglik"))
        winner = self._winner(shown) if self.converged and shown in CRITERIA else None
        return selection_plot(self.table, shown, FIGURES[shown], winner, ax)

    def _verdict(self) -> str:
        if not self.converged:
            return f"No model converged. The first: {self._first.message}"
        remarks, best, repeats = [], self.best, self._first.model.repeats
        lowest = criterion_value(self.criterion, best)
        is_outdone = any(
            fit.solution.rests_on_ties and criterion_value(self.criterion, fit) < lowest
            for fit in self.fits.values()
        )
        if repeats and (is_outdone or repeats.is_plainly_discrete):
            remarks.append(
                f"{pile_advice(repeats)} The best is chosen among fits that do not rest on the ties."
            )
        counts = {k for k, _ in self.fits}
        if len(counts) > 1 and best.k == max(counts):
            remarks.append(f"The best k, {best.k}, is the largest of the grid. A larger one may be better.")
        return " ".join(remarks)

    def _winner(self, criterion: str) -> int:
        converged = (at for at, row in enumerate(self._rows) if row["converged"])
        return min(converged, key=lambda at: self._rows[at][criterion])

    def _notes(self) -> list[str]:
        notes = [self.message] if self.converged and self.message else []
        notes += [
            f"{_label(self._rows[self._winner(self.criterion)])}: {each}"
            for each in (self.best._misfit_notes() if self.converged else [])
            if not ((ties := self.best._ties_advice()) and ties in self.message)
        ]
        notes += dropped_notes(self._first.model.source.encoders)
        notes.append(
            "Lower criteria are better. BICc is BIC corrected for small samples. Only a converged fit can be "
            "the best."
        )
        if self._first.model.penalised:
            notes.append(
                "Each fit maximises its log-likelihood less its penalty, and the criteria leave the penalty "
                "out. So a larger model can have a slightly lower log-likelihood."
            )
        if not self._first._is_likelihood():
            notes.append("The criteria take rows to be independent and equally informative: these are not.")
        failures: dict[str, list[str]] = {}
        advice = pile_advice(repeats) if (repeats := self._first.model.repeats) else ""
        for row in self._rows:
            if not row["converged"]:
                message = (
                    row["message"].removesuffix(advice).rstrip() if advice in notes[0] else row["message"]
                )
                failures.setdefault(message, []).append(_label(row))
        return notes + [f"{'; '.join(labels)}: {message}" for message, labels in failures.items()]


def _row(cell: Cell) -> dict[str, Any]:
    k, family, fit = cell
    row = {"k": k, "family": family, **dict.fromkeys(["loglik", "penalty", "parameters", *FIGURES], math.nan)}
    if isinstance(fit, str):
        return {**row, "converged": False, "message": f"Not fitted. {fit}"}
    if has_likelihood(fit.solution):
        row |= {"loglik": fit.loglik, "penalty": fit.penalty}
        row |= {name: criterion_value(name, fit) for name in CRITERIA}
    return {**row, "parameters": fit.n_parameters, "converged": fit.converged, "message": fit._verdict}


def _label(row: dict[str, Any]) -> str:
    return f"k = {row['k']}, {row['family']}"
