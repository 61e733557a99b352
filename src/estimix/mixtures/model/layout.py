"""Which parameters a model has, where they sit in theta, and what they are called.

theta has one row a component, which holds the entries of each part in turn.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.caching import cached_property
from estimix.families.base import Family
from estimix.mixtures.model.parts import NOMINAL_EDF, CurveColumns, Part, describe_parts

MAX_PARAMETERS = 1_000


class Structure(NamedTuple):
    """All that a layout follows from.

    ``columns`` pairs each part that has a formula with its columns' names, and ``varying`` lists those that
    are more than an intercept. ``held`` pairs fixed shapes with their values. ``shared`` has names such as
    'location:hp' and 'df'. ``curves`` pairs each part that has smooths with them.
    """

    k: int
    family: Family
    columns: tuple[tuple[str, tuple[str, ...]], ...]
    varying: frozenset[str]
    held: tuple[tuple[str, float], ...]
    shared: frozenset[str]
    curves: tuple[tuple[str, tuple[CurveColumns, ...]], ...] = ()
    levels: int = 0  # entries of a row of theta that a sampler keeps out of every matrix


class Layout:
    """A model's structure, apart from its data. Instances are shared, and never changed.

    Attributes
    ----------
    parts : dict of Part
    span, columns : dict
        Each part's slice of a row of theta, and its columns' names.
    effects : tuple of str
        The columns that have random effects.
    tied : booleans
        The columns of theta that all components share.
    slots : k x width integers
        The free parameter behind each entry of theta, or -1 for an entry that is held.
    """

    def __init__(self, structure: Structure) -> None:
        self.structure, self.k, self.family = structure, structure.k, structure.family
        self.shared = structure.shared
        self.parts: dict[str, Part] = {}
        tied: list[bool] = []
        curves = dict(structure.curves)
        for part in describe_parts(
            self.family, dict(structure.columns), structure.varying, dict(structure.held)
        ):
            is_shared = [name in self.shared for name in _plain_names(part)]
            span = slice(len(tied), len(tied) + len(is_shared))
            part = replace(part, span=span, curves=curves.get(part.name, ()))
            dense = np.argsort(is_shared[: part.n_dense], kind="stable")
            order = np.append(dense, np.arange(part.n_dense, len(is_shared)))
            self.parts[part.name] = replace(part, order=order)
            tied += [is_shared[at] for at in order]
        self.span = {name: part.span for name, part in self.parts.items()}
        self.columns = {name: part.columns for name, part in self.parts.items()}
        self.effects = self.parts["random"].effects
        self.gated, self.estimates_df = self.parts["gate"].varies, self.parts["df"].free
        # Only a skew that is free and slants the density has a second maximum to look for.
        self.slanted = self.parts["skew"].free and self.family.slanted
        self.tied, self.width = np.array(tied), len(tied)
        self.slots = self.slots_holding()
        self.free = int(self.slots.max()) + 1
        if self.free > MAX_PARAMETERS and not structure.levels:
            has_levels = any(
                each.kind == "re" and each.size > MAX_PARAMETERS / 10
                for own in curves.values()
                for each in own
            )
            raise ValueError(
                f"The model has {self.free:,} parameters, past the limit of {MAX_PARAMETERS:,}."
                + " In gibbs, each level of re() counts in a gate or beside random=." * has_levels
            )
        own = ~self.tied & (self.slots[0] >= 0)
        self.is_smooth = bool(curves)
        # What each entry counts for, in rules of thumb that come before smoothness is chosen.
        nominal = np.ones(self.width)
        for part in self.parts.values():
            for span in part.curve_spans:
                nominal[span] = NOMINAL_EDF * (np.arange(span.stop - span.start) == 0)
        self.own_coefficients = int((own * nominal)[: self.span["scale"].stop].sum())
        # A component with fewer rows than this can pass through nearly all of them.
        self.fewest_rows = self.own_coefficients + 0.5 if self.k > 1 else 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Layout, (self.structure,)

    def slots_holding(self, *held: str) -> Ints:
        """The slots with these parts held too."""
        entries = np.arange(self.k * self.width).reshape(self.k, self.width)
        entries[:, self.tied] = entries[0, self.tied]
        entries[0, self.span["gate"]] = -1
        for part in self.parts.values():
            if not part.free or part.name in held:
                entries[:, part.span] = -1
        return np.unique(entries, return_inverse=True)[1].reshape(entries.shape) - 1

    @cached_property
    def symmetric_slots(self) -> Ints:
        return self.slots_holding("skew") if self.slanted else self.slots

    @cached_property
    def symmetric_parts(self) -> list[Part]:
        """The parts, with a slanting skew held wherever theta has it."""
        return [
            replace(part, free=False) if self.slanted and name == "skew" else part
            for name, part in self.parts.items()
        ]

    @cached_property
    def spread(self) -> Floats:
        """The matrix that turns a change in the free parameters into a change in theta."""
        return (self.slots.reshape(-1, 1) == np.arange(self.free)).astype(float)

    @cached_property
    def part_at(self) -> list[Part]:
        """The part of each column of theta."""
        return [part for part in self.parts.values() for _ in part.columns]

    @cached_property
    def bounded(self) -> np.ndarray:
        """The columns of theta that are estimated, and may rest at zero."""
        return np.array([part.free and part.link.bounded for part in self.part_at])

    @cached_property
    def _held_row(self) -> Floats:
        return np.array(
            [0.0 if part.free else part.link.to_theta(np.array(part.held)) for part in self.part_at]
        )

    def blank(self, *count: int) -> Floats:
        """Thetas of zeros, but for what is held."""
        return np.zeros((*count, self.k, 1)) + self._held_row

    @cached_property
    def unpenalised(self) -> int:
        """The number of free parameters that no smoothing penalty holds."""
        spans = [span for part in self.parts.values() for span in part.curve_spans]
        return self.free - sum(len(set(self.slots[:, span].ravel().tolist()) - {-1}) for span in spans)

    def off_bounds(self, theta: Floats) -> np.ndarray:
        """The free parameters that are not on a boundary."""
        inside = np.ones(self.free, dtype=bool)
        inside[self.slots[self.bounded & (theta == 0)]] = False
        inside[self.slots[0, self.span["random"]]] = theta[0, self.span["random"]] != 0
        return inside

    def tidy(self, theta: Floats) -> Floats:
        """Averages tied entries, and measures logits from the first component's. Works in place."""
        if self.shared and self.k > 1:
            theta[..., self.tied] = theta[..., self.tied].mean(axis=-2, keepdims=True)
        gate = theta[..., self.span["gate"]]
        gate -= gate[..., :1, :].copy()
        return theta

    def with_components(self, k: int) -> "Layout":
        """The same model with another number of components."""
        return layout_of(self.structure._replace(k=k))

    @cached_property
    def entry_names(self) -> list[list[str]]:
        """The name of each entry of the user's table: theta's shape, with columns in the user's order."""
        return [
            [name for part in self.parts.values() for name in self._names(part, j)] for j in range(self.k)
        ]

    def _names(self, part: Part, j: int) -> list[str]:
        own = [f"{part.label}[{j}]"] if part.label else [f"{part.name}[{j}]:{name}" for name in part.columns]
        pairs = zip(_plain_names(part), own, strict=True)
        return [plain if plain in self.shared else numbered for plain, numbered in pairs]

    @cached_property
    def tied_in_table(self) -> np.ndarray:
        """``tied`` for the user's table, whose columns are in the user's order."""
        tied = self.tied.copy()
        for part in self.parts.values():
            tied[part.span][part.order] = self.tied[part.span]
        return tied

    @cached_property
    def reported(self) -> dict[str, int]:
        """The parameters that a fit reports, and their positions in the flattened table."""
        shown = self.slots >= 0
        gate = self.span["gate"]
        shown[0, gate] = self.k > 1 and not self.gated
        for part in self.parts.values():
            shown[:, part.span] &= np.isin(np.arange(len(part.columns)), part.plain)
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
        return np.array(list(self.reported.values()), dtype=np.intp)

    def part_of(self, name: str) -> Part:
        """The part that a reported parameter belongs to."""
        return self.part_at[self.reported[name] % self.width]

    @cached_property
    def ranges(self) -> Mapping[str, tuple[float, float]]:
        """The ends of each reported parameter whose range is restricted."""
        ends = {name: self.part_of(name).link.ends for name in self.names}
        for at, name in enumerate(self.entry_names[0][self.span["random"]]):
            ends[name] = (0.0, np.inf) if at < len(self.effects) else (-1.0, 1.0)
        return {name: own for name, own in ends.items() if own != (-np.inf, np.inf)}


@lru_cache(maxsize=64)
def layout_of(structure: Structure) -> Layout:
    return Layout(structure)


def _plain_names(part: Part) -> list[str]:
    """A part's entries as they are named when shared."""
    return [part.label] if part.label else [f"{part.name}:{name}" for name in part.columns]
