"""Which parameters a model has, where they sit in theta, and what they are called.

theta has one row a component: location, scale and gate coefficients, then skew, then 1 / df.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.caching import cached_property
from estimix.families.registry import SMALLEST_DF, Family, find_family
from estimix.inputs.arguments import check_count, suggestion

MAX_COMPONENTS = 50
MAX_PARAMETERS = 1_000
PARTS = ("location", "scale", "gate")
SKEW, TAIL = -2, -1  # columns of theta


class Layout:
    """A model's structure, apart from its data. Instances are shared, and never changed.

    Attributes
    ----------
    columns : dict
        Each part's column names, in the user's order.
    order : dict
        The user's columns in the order that theta uses. Shared ones come last: whitening is triangular, so
        only there does tying whitened coefficients tie the user's.
    span : dict
        Each part's slice of a row of theta.
    df : float, "shared" or "separate"
        A fixed value, or how it is estimated.
    tied : booleans
        The columns of theta that all components share.
    slots : k x width integers
        The free parameter behind each entry of theta, or -1 for an entry that is held.
    """

    def __init__(
        self,
        k: int,
        family: Family,
        df: float | str,
        columns: tuple[tuple[str, ...], ...],
        gated: bool,
        shared: frozenset[str],
    ) -> None:
        self.k, self.family, self.df, self.gated, self.shared = k, family, df, gated, shared
        self.columns = dict(zip(PARTS, columns, strict=True))
        self.order: dict[str, Ints] = {}
        self.span: dict[str, slice] = {}
        tied: list[bool] = []
        for part, names in self.columns.items():
            is_shared = [f"{part}:{name}" in shared for name in names]
            self.order[part] = np.argsort(is_shared, kind="stable")
            self.span[part] = slice(len(tied), len(tied) + len(names))
            tied += sorted(is_shared)
        self.tied = np.array([*tied, "skew" in shared, df == "shared"])
        self.width = len(self.tied)
        self.own_coefficients = int((~self.tied[: self.span["scale"].stop]).sum())
        # A component with fewer rows than this can pass through nearly all of them.
        self.fewest_rows = self.own_coefficients + 0.5 if k > 1 else 0
        self.slots = self._slots(family.skewed)
        self.free = int(self.slots.max()) + 1
        if self.free > MAX_PARAMETERS:
            raise ValueError(f"The model has {self.free:,} parameters, past the limit of {MAX_PARAMETERS:,}.")

    @property
    def estimates_df(self) -> bool:
        return isinstance(self.df, str)

    @cached_property
    def symmetric_slots(self) -> Ints:
        """The slots with every skew held."""
        return self._slots(skewed=False)

    def _slots(self, skewed: bool) -> Ints:
        entries = np.arange(self.k * self.width).reshape(self.k, self.width)
        entries[:, self.tied] = entries[0, self.tied]
        entries[0, self.span["gate"]] = -1
        entries[:, [SKEW] * (not skewed) + [TAIL] * (not self.estimates_df)] = -1
        return np.unique(entries, return_inverse=True)[1].reshape(entries.shape) - 1

    @cached_property
    def spread(self) -> Floats:
        """The matrix that turns a change in the free parameters into a change in theta."""
        return (self.slots.reshape(-1, 1) == np.arange(self.free)).astype(float)

    def blank(self, *count: int) -> Floats:
        """Thetas of zeros, with df at its fixed value or at a moderate one."""
        theta = np.zeros((*count, self.k, self.width))
        theta[..., TAIL] = 0.1 if isinstance(self.df, str) else 1 / self.df
        return theta

    def tidy(self, theta: Floats) -> Floats:
        """Averages tied entries, and measures logits from the first component's. Works in place."""
        if self.shared or self.df == "shared":
            theta[..., self.tied] = theta[..., self.tied].mean(axis=-2, keepdims=True)
        gate = theta[..., self.span["gate"]]
        gate -= gate[..., :1, :].copy()
        return theta

    @cached_property
    def entry_names(self) -> list[list[str]]:
        """The name of each entry of the user's table: theta's shape, with columns in the user's order."""
        return [self._row_names(j) for j in range(self.k)]

    def _row_names(self, j: int) -> list[str]:
        names = [
            f"{part}:{name}" if f"{part}:{name}" in self.shared else f"{part}[{j}]:{name}"
            for part, columns in self.columns.items()
            for name in columns
        ]
        if not self.gated:
            names[-1] = f"proportion[{j}]"
        skew = "skew" if "skew" in self.shared else f"skew[{j}]"
        return [*names, skew, f"df[{j}]" if self.df == "separate" else "df"]

    @cached_property
    def tied_in_table(self) -> np.ndarray:
        """``tied`` for the user's table, whose columns are in the user's order."""
        tied = self.tied.copy()
        for part, span in self.span.items():
            tied[span][self.order[part]] = self.tied[span]
        return tied

    @cached_property
    def reported(self) -> dict[str, int]:
        """The parameters that a fit reports, and their positions in the flattened table."""
        shown = self.slots >= 0
        gate = self.span["gate"]
        shown[0, gate] = self.k > 1 and not self.gated
        tied = self.tied_in_table
        own = ~tied
        own[gate] = False
        entries = np.arange(shown.size).reshape(shown.shape)
        positions = np.concatenate([entries[:, own].ravel(), entries[0, tied], entries[:, gate].ravel()])
        names = [name for row in self.entry_names for name in row]
        return {names[at]: at for at in positions.tolist() if shown.flat[at]}

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.reported)

    @cached_property
    def positions(self) -> Ints:
        return np.array(list(self.reported.values()))


_cached_layout = lru_cache(maxsize=64)(Layout)


def make_layout(
    columns: Mapping[str, Sequence[str]], gated: bool, *, k: Any, family: Any, df: Any, shared: Any
) -> Layout:
    """Checks the user's options. ``columns`` holds the names of each part's columns."""
    k, family = check_count("k", k, maximum=MAX_COMPONENTS), find_family(family)
    if k == 1 and gated:
        raise ValueError("gate needs at least two components, and k is 1.")
    names = tuple(tuple(columns[part]) for part in PARTS)
    tied = _check_shared(shared, columns, family) if k > 1 else frozenset()
    layout = _cached_layout(k, family, _check_df(df, family, k), names, gated, tied)
    if k > 1 and not layout.own_coefficients and (not family.skewed or "skew" in tied):
        raise ValueError("shared leaves nothing for the components to differ in.")
    return layout


def _check_df(df: Any, family: Family, k: int) -> float | str:
    if df is None:
        return "shared" if family.heavy_tailed else math.inf
    if not (df == "separate" if isinstance(df, str) else isinstance(df, Real) and not isinstance(df, bool)):
        error = ValueError if isinstance(df, str) else TypeError
        raise error(f"df must be a number, None (one estimate) or 'separate' (one a component), not {df!r}.")
    if not family.heavy_tailed and df != math.inf:
        raise ValueError(f"df is for the 't' and 'skew-t-normal' families, not {family.name!r}.")
    if df == "separate":
        return df if k > 1 else "shared"
    if not df > 0:
        raise ValueError(f"df must be positive, not {df!r}.")
    if df < SMALLEST_DF:
        raise ValueError(f"df must be at least {SMALLEST_DF:g}, not {df!r}.")
    return float(df)


def _check_shared(shared: Any, columns: Mapping[str, Sequence[str]], family: Family) -> frozenset[str]:
    """Spells the user's list out as names such as 'location:hp' and 'skew'."""
    entries = [shared] if isinstance(shared, str) else () if shared is None else shared
    if not isinstance(entries, Iterable) or not all(isinstance(entry, str) for entry in entries):
        raise TypeError(f"shared must be a name or a list of names, not {shared!r}.")
    if not len(entries := list(entries)):
        return frozenset()
    meanings = {part: [f"{part}:{name}" for name in columns[part]] for part in ("location", "scale")}
    meanings |= {name: [name] for name in [*meanings["location"], *meanings["scale"]]}
    if family.skewed:
        meanings["skew"] = ["skew"]
    for entry in entries:
        if entry not in meanings:
            raise ValueError(
                f"shared has {entry!r}, which is not 'location', 'scale', a skewed family's 'skew', or "
                f"a coefficient such as {meanings['location'][-1]!r}.{suggestion(entry, meanings)}"
            )
    return frozenset(name for entry in entries for name in meanings[entry])
