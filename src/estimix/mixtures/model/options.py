"""Checks the options that describe a model, and turns them into its design and its layout."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.design import Design, build_design
from estimix.design.formula.bars import group_advice
from estimix.families.base import Family
from estimix.families.registry import FAMILIES
from estimix.families.skewtnorm.pointwise import SMALLEST_DF
from estimix.inputs.arguments import check_count, suggestion
from estimix.mixtures.model.grouped_design import check_groups, require_groups
from estimix.mixtures.model.layout import Layout, Structure, layout_of
from estimix.mixtures.model.parts import INTERCEPT, CurveColumns
from estimix.mixtures.model.random_effects import entry_labels
from estimix.mixtures.model.random_effects_design import check_effects, check_effects_family, refuse_bar
from estimix.mixtures.model.smooth_columns import curve_columns
from estimix.mixtures.model.whitening import is_intercept

MAX_COMPONENTS = 50
# Each option that only some families take, and the attribute of a family that says so.
NEEDS = {"scale": "scaled", "skew": "skewed", "df": "heavy_tailed", "trials": "has_trials"}


class Options(NamedTuple):
    """As the user gave them. They apply to each family that has the part."""

    scale: Any = None
    gate: Any = None
    zero: Any = None
    skew: Any = None
    df: Any = None
    trials: Any = None
    shared: Any = None
    censor: Any = None
    truncate: Any = None
    rounded: Any = None
    random: Any = None
    group: Any = None

    def design(self, formula: Any, data: Any, families: Sequence[Family], **rows: Any) -> Design:
        """``rows`` holds the weights and clusters. An option that none of the families takes is an error."""
        _check_skew(self.skew)
        _check_df(self.df)
        for option, attribute in NEEDS.items():
            given = getattr(self, option)
            is_neutral = option == "df" and isinstance(given, Real) and given == math.inf
            if (
                given is not None
                and not is_neutral
                and not any(getattr(each, attribute) for each in families)
            ):
                takers = ", ".join(repr(name) for name, each in FAMILIES.items() if getattr(each, attribute))
                raise ValueError(f"{option} is for the families {takers}, not {families[0].name!r}.")
        parts = {"scale": self.scale, "gate": self.gate}
        parts |= {part: given for part in ("skew", "df") if _is_formula(given := getattr(self, part))}
        if self.zero is not None:
            parts["zero"] = self.zero
        if self.random is not None:
            refuse_bar(self.random)
            parts["random"] = self.random
        binary = self.trials is None and any(each.has_trials for each in families)
        design = build_design(
            formula,
            data,
            parts=parts,
            trials=self.trials,
            censor=self.censor,
            truncate=self.truncate,
            rounded=self.rounded,
            group=self.group,
            bar_advice=group_advice,
            offsets=True,
            binary=binary,
            intervals=True,
            smooths=True,
            discrete=families[0].discrete,
            **rows,
        )
        if design.blocks["gate"].offset is not None:
            raise ValueError("gate takes no offset(), which would shift every component's log odds alike.")
        check_groups(design)
        check_effects(design)
        return design

    def layout(self, design: Design, family: Family, k: Any, *, in_grid: bool = False) -> Layout:
        """``in_grid``, one component ignores the gate, and a family ignores the sharing of what it lacks."""
        varying = frozenset(
            part
            for part, block in design.blocks.items()
            if block.smooths
            or part in design.level_terms
            or not is_intercept(block.columns)
            or (part != "location" and block.offset is not None)
        )
        columns = {part: block.names for part, block in design.blocks.items()}
        curves = {
            part: curve_columns(block.smooths) for part, block in design.blocks.items() if block.smooths
        }
        levels = [(part, term.smooth.label) for part, own in design.level_terms.items() for term in own]
        layout = self.layout_for(columns, varying, family, k, in_grid, curves, levels)
        require_groups(design.groups, layout.k)
        codes = None if design.groups is None else design.groups.codes
        check_identified(layout, design.trials, codes, design.freq_weights)
        return layout

    def layout_for(
        self,
        given: Mapping[str, tuple[str, ...]],
        varying: frozenset[str],
        family: Family,
        k: Any,
        in_grid: bool = False,
        curves: Mapping[str, tuple[CurveColumns, ...]] | None = None,
        levels: Sequence[tuple[str, str]] = (),
    ) -> Layout:
        """``given`` names the columns of each part's formula, of which ``varying`` are not a constant.

        ``levels`` has the part and the label of each term that is eliminated.
        """
        k = check_count("k", k, maximum=MAX_COMPONENTS)
        _check_skew(self.skew)
        _check_df(self.df)
        if "random" in given:
            check_effects_family(family)
        absent = {part for part, attribute in NEEDS.items() if not getattr(family, attribute)}
        absent |= {"gate"} if in_grid and k == 1 else set()
        varying -= {*absent, "random"}
        # A shape whose formula is an intercept alone is the constant that it would be by default.
        curves = {part: own for part, own in (curves or {}).items() if part in varying}
        columns = {
            part: (*names, *(name for curve in curves.get(part, ()) for name in curve.names))
            for part, names in given.items()
            if part in varying or part not in {"skew", "df", *absent}
        }
        held = {part: neutral for part, neutral in (("skew", 0.0), ("df", math.inf)) if part in absent}
        held |= {
            part: float(value)
            for part in ("skew", "df")
            if part not in absent and isinstance(value := getattr(self, part), Real)
        }
        always = [f"{part}:{name}" for part in ("zero", "df") for name in columns.get(part, ())]
        always += [f"random:{label}" for label in entry_labels(columns.get("random", ()))]
        if (
            "df" not in varying
            and "df" not in held
            and not (k > 1 and isinstance(self.df, str) and self.df == "separate")
        ):
            always.append("df")
        meanings = _shareable({"scale": INTERCEPT, **columns}, varying, absent | set(held))
        meanings = _with_curves_whole(meanings, columns, curves)
        for part, label in levels:
            if part in meanings:
                meanings[part].append(name := f"{part}:{label}")
                meanings[name] = [name]
            elif part in ("zero", "df"):
                always.append(f"{part}:{label}")
        entries = _entries(self.shared) if k > 1 else []
        shared = _read_shared(
            [each for each in entries if not (in_grid and each.partition(":")[0] in absent)], meanings
        )
        structure = Structure(
            k,
            family,
            tuple(columns.items()),
            varying,
            tuple(held.items()),
            shared | set(always),
            tuple(curves.items()),
        )
        if k == 1 and "gate" in varying:
            raise ValueError("gate needs at least two components, and k is 1.")
        layout = layout_of(structure)
        own = ~layout.tied & (layout.slots[0] >= 0)
        if k > 1 and not own[: layout.span["skew"].stop].any():
            raise ValueError("shared leaves nothing for the components to differ in.")
        return layout


def _is_formula(given: Any) -> bool:
    """Or a matrix in its place."""
    return (
        "~" in given
        if isinstance(given, str)
        else given is not None and not isinstance(given, Real | np.bool_)
    )


def _check_skew(skew: Any) -> None:
    if skew is None or _is_formula(skew):
        return
    if isinstance(skew, str | bool | np.bool_) or not math.isfinite(skew):
        error = TypeError if isinstance(skew, bool | np.bool_) else ValueError
        raise error(f"skew must be a formula such as '~ x', a number that fixes it, or None, not {skew!r}.")


def _check_df(df: Any) -> None:
    is_matrix = _is_formula(df) and (isinstance(df, str) or np.ndim(df) == 2)
    if df is None or is_matrix or (isinstance(df, str) and df == "separate"):
        return
    if not isinstance(df, Real) or isinstance(df, bool):
        raise (ValueError if isinstance(df, str) else TypeError)(
            "df must be a number, None (one estimate), 'separate' (one a component) or a formula such as "
            f"'~ x', not {df!r:.80}."
        )
    if not float(df) > 0:
        raise ValueError(f"df must be positive, not {df!r}.")
    if float(df) < SMALLEST_DF:
        raise ValueError(f"df must be at least {SMALLEST_DF:g}, not {df!r}.")


def _shareable(
    columns: Mapping[str, Sequence[str]], varying: frozenset[str], held: set[str]
) -> dict[str, list[str]]:
    """What each entry of ``shared`` may be, and the names that it stands for."""
    meanings = {}
    for part in ("location", "scale", "skew"):
        if part not in held:
            is_plain = part == "skew" and part not in varying
            meanings[part] = [part] if is_plain else [f"{part}:{name}" for name in columns[part]]
    return meanings | {name: [name] for names in meanings.values() for name in names}


def _with_curves_whole(
    meanings: dict[str, list[str]],
    columns: Mapping[str, Sequence[str]],
    curves: Mapping[str, tuple[CurveColumns, ...]],
) -> dict[str, list[str]]:
    """A smooth is shared as a term, or a level of one at a time, and never by its single columns."""
    for part in curves.keys() & meanings.keys():
        for curve in curves[part]:
            names = [
                f"{part}:{name}" for name in (*(columns[part][at] for at in curve.straight), *curve.names)
            ]
            meanings = {entry: own for entry, own in meanings.items() if entry not in names}
            for label in dict.fromkeys([curve.term, curve.label]):
                meanings.setdefault(f"{part}:{label}", []).extend(names)
    return meanings


def _read_shared(entries: list[str], meanings: dict[str, list[str]]) -> frozenset[str]:
    for entry in entries:
        if entry not in meanings:
            example = [name for name in meanings if name.startswith("location:")][-1]
            parts = ", ".join(repr(name) for name in meanings if ":" not in name)
            raise ValueError(
                f"shared has {entry!r}, which is not {parts}, or a coefficient such as "
                f"{example!r}.{suggestion(entry, meanings)}"
            )
    return frozenset(name for entry in entries for name in meanings[entry])


def _entries(shared: Any) -> list[str]:
    entries = [shared] if isinstance(shared, str) else () if shared is None else shared
    if not isinstance(entries, Iterable) or not all(isinstance(entry, str) for entry in entries):
        raise TypeError(f"shared must be a name or a list of names, not {shared!r}.")
    return list(entries)


def check_identified(
    layout: Layout, trials: Floats | None, groups: Ints | None, counts: Floats | None
) -> None:
    """A row of n trials has n free probabilities, and k binomials need 2k - 1 (Teicher 1963).

    The rows of a group pool their trials, but an extra zero shows only within a row.
    """
    if not layout.family.has_trials:
        return
    most, has_zero = 1 if trials is None else int(trials.max()), layout.parts["zero"].free
    needed = 2 * layout.k - 1 + has_zero
    if groups is not None and most > has_zero:
        each = np.ones(len(groups)) * (1 if trials is None else trials) * (1 if counts is None else counts)
        if (most := int(np.bincount(groups, each).max())) < needed:
            raise ValueError(
                f"A mixture of {layout.k} binomials is not identified: it needs groups of at least {needed} "
                f"trials, and none has more than {most}. Fit fewer components."
            )
    if most < needed:
        model = f"A mixture of {layout.k} binomials" if layout.k > 1 else "A binomial"
        given = "these are single Bernoulli trials" if most == 1 else f"no row has more than {most}"
        raise ValueError(
            f"{model}{' with zero=' * has_zero} is not identified: it needs rows of at least {needed} "
            f"trials, and {given}. Fit one component{' without zero=' * has_zero}, or count the successes "
            f"of each subject and give trials={'' if has_zero else ', or name the subjects with group='}."
        )
