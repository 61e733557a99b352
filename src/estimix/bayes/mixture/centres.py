"""The response's mean or median under each draw, and their summaries over the draws."""

import numpy as np

from estimix.aliases import Floats
from estimix.bayes.mixture.tables import affordable, on_rows, spaced, to_tables
from estimix.bayes.model import PredictorRows
from estimix.families.base import Values
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.smooth_columns import predictor
from estimix.mixtures.predict.quantities import solved_by_draw

MOST_MEANLESS = 0.05  # the share of draws without a mean that a summary may leave out
SOLVED_DRAWS = 400  # the most behind a summary of what takes a root or an integral for each draw and row


class Centres:
    """What ``family.centre`` names, for some draws. It is set up once, for any number of batches of rows."""

    def __init__(self, draws: Floats, layout: Layout) -> None:
        self.layout, self.tables = layout, to_tables(draws, layout)
        self._errors: Floats | None = None  # their means over sigma, where those are the same on every row
        self._line: tuple[Floats, float] | None = None
        if layout.family.additive and layout.family.centre == "mean" and not _shapes_vary(layout):
            skew, df = (self.tables[..., layout.span[part]] for part in ("skew", "df"))
            one = np.ones_like(skew)
            errors = layout.family.mean(Values(0 * one, one, skew, df, one))
            self._errors = np.where(np.isfinite(errors), errors, np.nan)

    @classmethod
    def for_summary(cls, draws: Floats, layout: Layout) -> "Centres":
        is_solved = _shapes_vary(layout)
        if layout.family.centre == "median":
            is_solved |= layout.parts["scale"].varies or not _is_single(layout)
        centres = cls(spaced(draws, SOLVED_DRAWS) if is_solved else affordable(draws), layout)
        if centres._errors is not None:
            centres._prepare_line(centres._errors)
        return centres

    def _prepare_line(self, errors: Floats) -> None:
        """Drops the draws without a mean. A mean that is linear in the columns is then averaged at once."""
        layout, has_mean = self.layout, ~np.isnan(errors).any(axis=(1, 2))
        _require_mean(1 - has_mean.mean())
        self.tables, self._errors = tables, errors = self.tables[has_mean], errors[has_mean]
        is_shifted = errors.any()
        if layout.gated or layout.parts["zero"].free or (is_shifted and layout.parts["scale"].varies):
            return
        shares, location, scale = (tables[..., layout.span[part]] for part in ("gate", "location", "scale"))
        shifts = shares * errors * layout.parts["scale"].natural(scale) if is_shifted else 0 * errors
        self._line = (shares * location).sum(axis=1).mean(axis=0), float(shifts.sum(axis=1).mean())

    def by_draw(self, rows: PredictorRows) -> Floats:
        """Draws x rows. NaN where there is no mean."""
        layout = self.layout
        if layout.family.centre == "median" and not _is_single(layout):
            return solved_by_draw(
                lambda own: own.quantile(0.5), lambda some: on_rows(some, layout, rows), self.tables
            )
        conditional = on_rows(self.tables, layout, rows)
        if layout.family.centre == "median":
            return conditional.mixed(layout.family.quantile(np.array(0.5), conditional.at))
        if self._errors is None:
            with np.errstate(invalid="ignore"):
                return conditional.mixed(conditional.component_means())
        means = conditional.at.location + self._errors * conditional.at.sigma
        return conditional.mixed(means if conditional.zero is None else (1 - conditional.zero) * means)

    def average(self, rows: PredictorRows) -> Floats:
        if self._line is not None and rows.groups is None:
            return (
                predictor(self._line[0], rows.matrices["location"])
                + self._line[1]
                + rows.offsets.get("location", 0)
            )
        values, meanless = self._checked(rows)
        return values.mean(axis=0) if meanless is None else values.mean(axis=0, where=~meanless)

    def limits(self, rows: PredictorRows, tail: float) -> Floats:
        """Rows x 2."""
        values, meanless = self._checked(rows)
        limits = np.quantile(values, [tail, 1 - tail], axis=0).T
        for row in () if meanless is None else np.flatnonzero(meanless.any(axis=0)):
            limits[row] = np.quantile(values[~np.isnan(values[:, row]), row], [tail, 1 - tail])
        return limits

    def _checked(self, rows: PredictorRows) -> tuple[Floats, np.ndarray | None]:
        """The values by draw and, if df varies, the draws that leave each row without a mean."""
        values = self.by_draw(rows)
        if self._errors is not None or not np.isnan(values).any():
            return values, None
        is_missing = np.isnan(on_rows(self.tables[0], self.layout, rows).at.location[0])
        meanless = np.isnan(values) & ~is_missing
        _require_mean(meanless.mean(axis=0).max())
        return values, meanless


def _shapes_vary(layout: Layout) -> bool:
    return layout.parts["skew"].varies or layout.parts["df"].varies


def _is_single(layout: Layout) -> bool:
    """Whether the response follows the family itself, whose quantiles need no search."""
    return layout.k == 1 and not layout.parts["zero"].free


def _require_mean(meanless: float) -> None:
    if meanless > MOST_MEANLESS:
        raise ValueError(
            f"The response has no mean: its tails are too heavy for one in {meanless:.0%} of the draws. "
            "Use predict(of='median'), or a quantile."
        )
