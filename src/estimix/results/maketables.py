"""The protocol by which the maketables package reads a result. Nothing here needs that package."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

# Its names for statistics, and ours.
STATISTICS = {
    "N": "nobs",
    "r2": "r2",
    "adj_r2": "r2_adjusted",
    "r2_within": "r2_within",
    "ll": "loglik",
    "aic": "aic",
    "bic": "bic",
    "df_resid": "df_resid",
    "se_type": "cov_type",
    "n_clusters": "_n_clusters",
}
_IN_PART = re.compile(r"([a-z_]+)(?:\[(\d+)\])?(?::(.*))?", re.DOTALL)
_MARKED_FACTOR = re.compile(r"^C\((\w+)\)\[")  # maketables tidies it only at the start of a name


class Tabulated:
    """For any result whose summary starts with its estimates."""

    summary: Any
    _names_parts: Any  # whether each name starts with its part, as in "scale[0]:x"

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        """A posterior or a bootstrap has no p-values, and so gets no stars."""
        table = (
            self.summary()
            .to_frame()
            .rename(columns={"estimate": "b", "z": "t", "lower": "ci95l", "upper": "ci95u"})
        )
        if self._names_parts:
            table.index = _row_labels(table.index)
        return table.reindex(columns=["b", "se", "t", "p", "ci95l", "ci95u"]).rename_axis("Coefficient")

    @property
    def __maketables_depvar__(self) -> str:
        return getattr(self, "_response_name", None) or ""

    @property
    def __maketables_fixef_string__(self) -> str | None:
        """It is split at "+", and spaces would stay in the names."""
        return "+".join(getattr(self, "absorbed", ())) or None

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        return [key for key in ("N", "r2", "ll") if self.__maketables_stat__(key) is not None]

    def __maketables_stat__(self, key: str) -> Any:
        try:
            value = getattr(self, STATISTICS.get(key, ""), None)
        except ValueError:  # not defined for this model, as with BIC when nobs is unknown
            return None
        return value if pd.api.types.is_scalar(value) else None


def _row_labels(names: Sequence[str]) -> list[str]:
    """maketables reads ":" as an interaction and "[0]" as a level, so "scale[1]:x" becomes "scale 1, x".

    A lone component needs no number, and its location takes the rows of a plain regression.
    """
    matches = [_IN_PART.fullmatch(name) for name in names]
    has_several = any(each and each[2] not in (None, "0") for each in matches)

    def label(match: re.Match[str], bare: str) -> str:
        part, component, column = match.groups()
        words = f"{part} {component}" if component and has_several else part
        if column is None or words == bare:
            return column or words
        return f"{words}, " + _MARKED_FACTOR.sub(r"\1[", column)

    def labels(bare: str) -> list[str]:
        return [label(each, bare) if each else name for each, name in zip(matches, names, strict=True)]

    short = labels("location")
    return short if len(set(short)) == len(short) else labels("")  # a column may be called "df"
