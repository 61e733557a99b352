"""The protocol by which the maketables package reads a result. Nothing here needs that package."""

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
}


class Tabulated:
    """For any result whose summary starts with its estimates."""

    summary: Any

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        """A posterior or a bootstrap has no p-values, and so gets no stars."""
        table = (
            self.summary()
            .to_frame()
            .rename(columns={"estimate": "b", "z": "t", "lower": "ci95l", "upper": "ci95u"})
        )
        return table.reindex(columns=["b", "se", "t", "p", "ci95l", "ci95u"]).rename_axis("Coefficient")

    @property
    def __maketables_depvar__(self) -> str:
        return getattr(self, "_response_name", None) or ""

    @property
    def __maketables_fixef_string__(self) -> str | None:
        return " + ".join(getattr(self, "absorbed", ())) or None

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        return [key for key in ("N", "r2", "ll") if self.__maketables_stat__(key) is not None]

    def __maketables_stat__(self, key: str) -> Any:
        try:
            value = getattr(self, STATISTICS.get(key, ""), None)
        except ValueError:  # not defined for this model, as with BIC when nobs is unknown
            return None
        return value if pd.api.types.is_scalar(value) else None
