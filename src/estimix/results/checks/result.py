"""The result of ``check``."""

from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np
import pandas as pd

from estimix.report.summary import Column, Summarized, Summary, Table
from estimix.results.checks.trends import SHAPE_ASPECTS, Test

LEVEL = 0.005  # for all the tests together
CLEAR_SIZE = 0.1  # a smaller departure is real on enough rows, but moves a quantile by about a tenth of an sd
MOST_FINDINGS = 2


class ModelCheck(Summarized):
    """Tests of a model's residuals.

    Attributes
    ----------
    passed : bool
        False if some test is significant, allowing for how many there are, and its size is over 0.1.
    message : str
        What failed and the change to make; empty if nothing did.
    pvalue : float
        The smallest of the tests', times their number.
    """

    def __init__(
        self,
        tests: list[Test],
        rows: int,
        level: float,
        explain: Callable[[Test], tuple[str, str]],
        cause: Callable[[], str] = str,
        title: str = "Check of the quantile residuals",
        notes: Sequence[str] = (),
    ) -> None:
        self._tests, self._rows, self._level = tests, rows, level
        self._title, self._notes = title, notes
        self._pvalues = np.array([test.pvalue for test in tests])
        adjusted = np.minimum(self._pvalues * len(tests), 1)
        self._failed = (adjusted < level) & (np.array([test.size for test in tests]) > CLEAR_SIZE)
        self.pvalue, self.passed = float(adjusted.min(initial=1)), not self._failed.any()
        failures = sorted(compress(tests, self._failed), key=lambda test: test.size)
        # Covariates that go together show the same fault, so each aspect is told once, and the shape as one.
        worst = {"shape" if test.aspect in SHAPE_ASPECTS else test.aspect: test for test in failures}
        # A trend left in the residuals also spoils their shape, so it is the first thing to mend.
        ordered = sorted(worst.values(), key=lambda test: (test.aspect in SHAPE_ASPECTS, -test.size))
        changes: dict[str, list[str]] = {}
        for finding, change in map(explain, ordered):
            # One change of family may answer both a trend and the shape.
            same = (
                each for each in changes if each.startswith("family") and each.split()[0] == change.split()[0]
            )
            changes.setdefault(next(same, change), []).append(finding)
        sentences = [
            f"{', and '.join(dict.fromkeys(findings))}: try {change}."
            for change, findings in list(changes.items())[:MOST_FINDINGS]
        ]
        advice = " ".join(each[0].upper() + each[1:] for each in sentences)
        # Ties would explain any failure but the correlation of a group's rows.
        if worst.keys() - {"dependence"} and (ties := cause()):
            advice = ties
            if "dependence" in worst:
                advice += " Also, {}: try {}.".format(*explain(worst["dependence"]))
        self.message = "" if self.passed else f"The model does not fit. {advice}"

    @property
    def table(self) -> pd.DataFrame:
        """A row for each test: its ``aspect``, the covariate it is ``along``, and whether it ``failed``."""
        frame = pd.DataFrame(self._tests, columns=Test._fields).drop(columns="straight")
        return frame.assign(pvalue=self._pvalues, failed=self._failed)

    def summary(self) -> Summary:
        """The tests, and what to change."""
        table, tests = self.table, self._tests
        columns = {
            "statistic": Column(table["statistic"], "Chi-squared", 2),
            "df": Column(table["df"], "df", 0),
            "p": Column(table["pvalue"], "p-value", "p"),
            "size": Column(table["size"], "Size", 3),
            "failed": Column(table["failed"], "Failed"),
        }
        names = [test.aspect if test.along is None else f"{test.along}: {test.aspect}" for test in tests]
        facts = [("Residuals", self._rows), ("Passed", "yes" if self.passed else "no")]
        rule = f"A test fails if p is under {self._level:g} / {len(tests)}, and its size over {CLEAR_SIZE:g}."
        notes = [self.message] * bool(self.message) + [
            rule if tests else "Nothing here can be tested.",
            *self._notes,
        ]
        return Summary(self._title, facts, [Table(names, columns)], notes)
