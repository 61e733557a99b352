"""The choice of standard errors, shared by ols and gmm."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

from estimix.aliases import Floats, Ints
from estimix.design.ways import Ways
from estimix.inputs.arguments import check_choice, check_count, check_flag
from estimix.results.clusters import UnitRows
from estimix.results.covariance import SERIAL_KINDS, meat, serial_meat
from estimix.results.leverage import SUSPECT_VARIANCE
from estimix.results.multiway import MultiwayMeat, multiway_meat

MAX_LAGS = 1_000_000_000


class Errors(NamedTuple):
    """A kind of covariance. ``width`` is the HAC bandwidth or the Newey-West lags, or None to choose it."""

    kind: str
    width: float | None = None
    prewhite: bool = True
    ways: Ways | None = None

    @property
    def is_classical(self) -> bool:
        return self.kind in ("classical", "iid")

    def meat(
        self, scores: Floats, cluster: Ints | None, freq_weights: Floats | None, basis: Floats
    ) -> tuple[Floats, float | None]:
        """The variance of the summed scores, and the kernel's width if there is one."""
        if self.kind in SERIAL_KINDS:
            return serial_meat(
                scores,
                self.kind,
                width=self.width,
                prewhite=self.prewhite,
                basis=basis,
                freq_weights=freq_weights,
            )
        if self.ways is not None:
            return self.multiway(scores, freq_weights).middle, None
        kind = "cluster" if self.kind == "cluster" else "robust"
        return meat(scores, kind, cluster, freq_weights=freq_weights), None

    def multiway(self, scores: Floats, freq_weights: Floats | None) -> MultiwayMeat:
        return multiway_meat(UnitRows.of(scores, None, freq_weights, self.ways), SUSPECT_VARIANCE)

    def describe(self, width: float | None, n_clusters: int | None) -> str:
        """The kind as a summary shows it."""
        prewhitened = ", prewhitened" if self.prewhite else ""
        if self.ways is not None:
            return f"cluster ({self.ways.describe()} clusters)"
        if n_clusters is not None:
            return f"cluster ({n_clusters:,} clusters)"
        if width is None:
            return self.kind
        if self.kind == "HAC":
            return f"HAC (bandwidth {width:.4g}{prewhitened})"
        return f"Newey-West ({width} lag{'' if width == 1 else 's'}{prewhitened})"


def choose_errors(
    cov: Any, kinds: Sequence[str], cluster: Any, bandwidth: Any, lags: Any, prewhite: Any
) -> Errors:
    """Checks the covariance options. The first of ``kinds`` is the default, which ``cluster`` overrides."""
    kind = check_choice("cov", cov, kinds)
    if cluster is not None and kind not in (kinds[0], "cluster"):
        raise ValueError(f"cluster= gives cluster-robust errors, so it cannot go with cov={kind!r}.")
    if cluster is not None:
        kind = "cluster"
    elif kind == "cluster":
        raise ValueError("cov='cluster' needs cluster=, a column name or a vector of labels.")
    if not check_flag("prewhite", prewhite) and kind not in SERIAL_KINDS:
        raise ValueError(f"prewhite is for cov='HAC' or 'newey-west', not {kind!r}.")
    width = None
    if bandwidth is not None:
        if kind != "HAC":
            raise ValueError(f"bandwidth is for cov='HAC', not {kind!r}. 'newey-west' takes lags.")
        if isinstance(bandwidth, bool) or not isinstance(bandwidth, Real):
            raise TypeError(f"bandwidth must be a number, not {bandwidth!r}.")
        width = float(bandwidth)
        if not 0 < width < math.inf:
            raise ValueError(f"bandwidth must be positive and finite, not {bandwidth!r}.")
    if lags is not None:
        if kind != "newey-west":
            raise ValueError(f"lags is for cov='newey-west', not {kind!r}. 'HAC' takes bandwidth.")
        width = check_count("lags", lags, minimum=0, maximum=MAX_LAGS)
    return Errors(kind, width, bool(prewhite))


class ErrorDetails:
    """What a fit says of its kind of standard errors."""

    model: Any
    cov_type: str
    _width: float | None
    _n_clusters: Any

    @property
    def bandwidth(self) -> float | None:
        """The kernel's bandwidth under ``cov="HAC"``, otherwise None."""
        return self._width if self.cov_type == "HAC" else None

    @property
    def lags(self) -> int | None:
        """The number of lags under ``cov="newey-west"``, otherwise None."""
        return int(self._width) if self.cov_type == "newey-west" and self._width is not None else None

    def _errors_fact(self) -> tuple[str, str]:
        return "Standard errors", self.model.errors.describe(self._width, self._n_clusters)
