"""Finds the levels of a categorical variable and codes them as columns."""

import re
import unicodedata
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

from estimix._core.linalg.levels import factorize_range
from estimix.aliases import Floats, Ints
from estimix.design.formula.scope import Categories
from estimix.design.limits import MAX_LEVELS
from estimix.design.table import listed
from estimix.design.values import Values, is_text, level_label, refuse_numbers_as_text
from estimix.inputs.arguments import suggestion


def factorize(values: Values, what: str, sort: bool = False) -> tuple[Ints, Any]:
    """A code for each row, and the distinct values in order of appearance, unless sorted."""
    if isinstance(values, np.ndarray) and values.dtype.kind == "i" and values.ndim == 1 and len(values) > 0:
        lowest = int(values.min())
        if (size := int(values.max()) - lowest + 1) <= 2 * len(values):
            codes, distinct = factorize_range(values.astype(np.int64, copy=False), lowest, size, sort)
            return codes, distinct.astype(values.dtype, copy=False)
    try:
        return pd.factorize(values, sort=sort)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise TypeError(f"{what} must hold one number or label a row: {error}") from None


class Coding:
    """The levels that a variable had in fitting, and the contrasts that stand for them."""

    def __init__(self, name: str, levels: list[Any], contrasts: Any) -> None:
        self.name, self.levels = name, levels
        if isinstance(contrasts, type):
            contrasts = contrasts()
        if contrasts is not None and not isinstance(contrasts, Contrasts):
            contrasts = CustomContrasts(contrasts)
        self.contrasts = contrasts

    @classmethod
    def learn(cls, name: str, values: Values, marked: Categories | None) -> tuple["Coding", Ints]:
        """The coding of these values, and each row's position among its levels."""
        codes, distinct = factorize(values, name)
        is_bare_text = marked is None and is_text(values)
        if is_bare_text:
            refuse_numbers_as_text(distinct, np.bincount(codes), name)
        if len(distinct) > MAX_LEVELS:
            column = re.sub(r"^(?:C|factor)\(([^(),]+)(,.*)?\)$", r"\1", name)
            raise ValueError(
                f"{name} has {len(distinct):,} levels, past the limit of {MAX_LEVELS:,}. "
                f"Is it an identifier? In ols and gmm, absorb={column!r} fits any number of fixed effects."
            )
        present = _as_list(distinct)
        if is_bare_text:
            refuse_twins(name, present)
        if marked is not None and marked.levels is not None:
            order = list(dict.fromkeys(marked.levels))
        elif isinstance(values.dtype, pd.CategoricalDtype):
            order = _as_list(values.categories[np.sort(distinct.codes)])
        else:
            order = _sorted(present)
        used = set(present)
        coding = cls(name, [level for level in order if level in used], marked.contrasts if marked else None)
        return coding, coding._positions(present, "is not among its levels=")[codes]

    def as_binary(self) -> tuple[Any, ...]:
        """The two levels of a response, which from now on are coded 0 and 1."""
        if len(self.levels) != 2:
            raise ValueError(
                f"The response {self.name!r} must have two levels, but has {len(self.levels):,} in the rows "
                f"that are used: {listed(self.levels)}."
            )
        self.contrasts = None
        return tuple(self.levels)

    def codes(self, values: Values) -> Ints:
        codes, distinct = factorize(values, self.name)
        return self._positions(_as_list(distinct), "was not seen in fitting")[codes]

    def _positions(self, present: list[Any], complaint: str) -> Ints:
        position = {level: at for at, level in enumerate(self.levels)}
        for level in present:
            if level not in position:
                hint = suggestion(str(level), [known for known in self.levels if isinstance(known, str)])
                raise ValueError(
                    f"{self.name} has the level {level!r}, which {complaint}. "
                    f"Its levels are {listed(self.levels)}.{hint}"
                )
        return np.array([position[level] for level in present], dtype=np.intp)

    def names(self, reduced: bool) -> list[str]:
        """Column names. ``reduced`` leaves out the direction that an earlier term spans."""
        if reduced and len(self.levels) < 2:
            raise ValueError(f"{self.name} has only the level {self.levels[0]!r} in the rows that are used.")
        if self.contrasts is None:
            mark = "T." if reduced else ""
            return [f"{self.name}[{mark}{level_label(level)}]" for level in self.levels[reduced:]]
        try:
            fields = self._matrix(reduced).columns
        except (ValueError, TypeError, IndexError) as error:
            raise ValueError(f"The contrasts of {self.name} do not fit its levels: {error}") from error
        template = self.contrasts.get_factor_format(self.levels, reduced_rank=reduced)
        return [template.format(name=self.name, field=level_label(field)) for field in fields]

    def named_baseline(self) -> int | None:
        """The position of the level in ``Treatment(level)``."""
        is_named = isinstance(self.contrasts, TreatmentContrasts) and self.contrasts.base in self.levels
        return self.levels.index(self.contrasts.base) if is_named else None

    def columns(self, codes: Ints, reduced: bool) -> list[Floats]:
        if self.contrasts is None:
            return list((np.arange(int(reduced), len(self.levels))[:, None] == codes).astype(np.float64))
        return [weights[codes] for weights in self._matrix(reduced).to_numpy(np.float64).T]

    def _matrix(self, reduced: bool) -> pd.DataFrame:
        return self.contrasts.get_coding_matrix(self.levels, reduced_rank=reduced)


def _as_list(distinct: Any) -> list[Any]:
    return (pd.Index(distinct) if distinct.dtype.kind in "Mm" else distinct).tolist()


def _sorted(levels: list[Any]) -> list[Any]:
    try:
        return sorted(levels)
    except TypeError:
        return sorted(levels, key=str)


def refuse_twins(name: str, levels: list[Any], remedy: str = "") -> None:
    """Refuse one level typed in two ways, such as "male" and "Male "."""
    seen: dict[str, str] = {}
    remedy = remedy or f"write C({name})"
    numbers = {level_label(level) for level in levels if isinstance(level, Real)}
    for level in levels:
        if not isinstance(level, str):
            continue
        if level in numbers:
            raise ValueError(
                f"Column {name!r} holds both the number {level} and the text {level!r}, as when files are "
                "joined. Convert it to one type."
            )
        plain = " ".join(unicodedata.normalize("NFKC", level).casefold().split()).rstrip(".")
        if (twin := seen.setdefault(plain, level)) != level:
            raise ValueError(
                f"Column {name!r} has the levels {twin!a} and {level!a}, which differ only in spaces, case, "
                f"a full stop or Unicode form. Spell them alike, or {remedy} if they really differ."
            )
