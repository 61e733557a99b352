"""Average effects with errors by the delta method, and those of a linear fit."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from estimix.aliases import Floats
from estimix.design import Encoder
from estimix.design.table import listed
from estimix.results.calibration import Calibration
from estimix.results.effects.linear import LinearTarget
from estimix.results.effects.question import AverageEffects, Caption, Question, are_of_membership
from estimix.results.effects.rows import EffectRows, design_rows
from estimix.results.effects.variables import NoEffectError
from estimix.results.fit import DerivedFit, Fit, read_delta
from estimix.storage.record import Fields, Record


class EffectsFit(DerivedFit):
    """Average slopes and contrasts."""

    def __init__(
        self,
        source: Any,
        names: Sequence[str],
        estimates: Floats,
        covariance: Floats,
        slopes: Floats,
        caption: Caption,
    ) -> None:
        super().__init__(source, names, estimates, (covariance + covariance.T) / 2, slopes)
        self._caption, self._response_name = caption, caption.response

    @property
    def _names_parts(self) -> bool:
        return are_of_membership(self.names)

    def _widen(self, scale: Floats, note: str) -> None:
        """Multiplies the errors behind the intervals. ``note`` takes the effects' names and the largest."""
        if (is_wider := scale > 1).any():
            own = self._inherited or Calibration.usual(len(scale), self._test_df())
            self._inherited = own._replace(scale=own.scale * scale)
            self._caption.notes.append(note.format(listed(compress(self.names, is_wider)), scale.max()))

    def _interval_method(self) -> str:
        return "widened Wald" if self._is_only_widened else super()._interval_method()

    def _interval_notes(self) -> list[str]:
        return [] if self._is_only_widened else super()._interval_notes()

    @property
    def _is_only_widened(self) -> bool:
        """Few rows or clusters would have left some finite degrees of freedom."""
        return self._calibration is not None and bool(np.isinf(self._calibration.df).all())

    def _title(self) -> str:
        return self._caption.title

    def _facts(self) -> list[tuple[str, Any]]:
        return [*super()._facts(), *self._caption.facts, ("Errors", "delta method")]

    def _notes(self) -> list[str]:
        return [*self._caption.notes, *super()._notes()]

    def _record(self) -> Fields:
        return super()._record() | {"kind": "effects", "caption": caption_record(self._caption)}


def caption_record(caption: Caption) -> Fields:
    return {"title": caption.title, "facts": caption.facts, "notes": caption.notes}


def read_caption(record: Record) -> Caption:
    listed = record.items("facts")
    facts: list[Any] = [listed.texts(at, 2) for at in listed]
    return Caption(record.text("title"), facts, list(record.texts("notes")))


def read_effects(record: Record) -> EffectsFit:
    fit = read_delta(record, EffectsFit)
    fit._caption = read_caption(record.record("caption"))
    return fit


class LinearEffects(AverageEffects):
    """``effects`` for ols and gmm."""

    _estimates: Floats
    _solution: Any

    def _effect_encoders(self) -> Mapping[str, Encoder]:
        design = self.model.design
        return {
            "location": design.encoders["location"] if design.absorbed is None else design.absorbed.encoder
        }

    def _effect_rows(self) -> EffectRows:
        design = self.model.design
        rows = design_rows(design, self._effect_encoders())
        if (absorbed := design.absorbed) is None:
            return rows
        places = [absorbed.encoder.names.index(name) for name in design.blocks["location"].names]
        codes = absorbed.codes

        def as_given(which: Any) -> Any:
            within = rows.read(which)
            dense = absorbed.effects[codes[:, which], :-1].sum(axis=0)
            dense[:, places] += within.dense["location"]
            return within._replace(dense={"location": dense})

        return rows._replace(read=as_given)

    def _effect_cautions(self) -> list[str]:
        return []

    def _average_effects(self, question: Question) -> Fit:
        averages, design = question.averages, self.model.design
        if question.quantity.kind != "mean":
            raise ValueError(
                "ols and gmm model only the mean. For effects on the spread or on a quantile, use mle with "
                "scale=, and for those on membership, use mixture with gate=."
            )
        for feature in () if design.absorbed is None else design.absorbed.factors.features.values():
            for name in averages.levels.keys() & set(feature.variables):
                reason = f"{name} is absorbed, in {listed([feature.name])}. Its effects are in fixed_effects."
                averages.leave_out(name, NoEffectError(reason))
        slopes = averages.of(LinearTarget(design.encoders["location"]))[:, 0, 1:]
        # Variances keep their digits in the orthonormal basis, however collinear a polynomial's columns are.
        loadings = slopes @ self._solution.inverse
        covariance = loadings @ self._solution.middle @ loadings.T
        return EffectsFit(
            self,
            averages.names,
            slopes @ self._estimates,
            covariance,
            slopes,
            question.caption(*self._effect_cautions()),
        )
