"""Learns the smooths of one formula, so that they and its other columns are identified together."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from estimix._core.linalg.bsplines import column_sums
from estimix.aliases import Floats
from estimix.design.formula.feature import Evaluated, Feature
from estimix.design.formula.parser import Atom
from estimix.design.formula.terms import ones
from estimix.design.limits import MAX_BASIS, check_expansion
from estimix.design.rank import independent_columns, triangular_factor
from estimix.design.smooths.basis import Inputs, in_level, line, pattern_of, raw_rows
from estimix.design.smooths.levels import Grouping
from estimix.design.smooths.margin import FEWEST_VALUES, Margin
from estimix.design.smooths.smooth import Curve, Smooth, SmoothRows, Straight
from estimix.design.smooths.spec import Spec
from estimix.design.values import level_label

_APART = 1e-9  # of a covariate's range
_NO_SPREAD = 1e-15  # a squared singular value, against the largest: the straight lines are collinear


class Learnt(NamedTuple):
    """A term on its own, with every unpenalised column that it could need."""

    rows: SmoothRows
    columns: list[Floats]


class Learner:
    """Learns each term once, however many parts it is in. ``counts`` are the rows' frequency weights."""

    def __init__(
        self, features: Mapping[Atom, Feature], values: Mapping[Atom, Evaluated], counts: Floats | None
    ) -> None:
        self.features, self.values, self.counts = features, values, counts
        self._learnt: dict[tuple[Spec, tuple[bool, ...]], Learnt] = {}

    def add_to(
        self, specs: Sequence[Spec], columns: Sequence[Floats]
    ) -> tuple[list[SmoothRows], list[Floats]]:
        """The terms of a formula whose other columns are given, and the columns that go after those.

        A term leaves out each unpenalised column that the others span, as ``x`` does in ``x + s(x)``.
        """
        terms = [self._term(spec, taken) for spec, taken in zip(specs, _taken_margins(specs), strict=True)]
        random = {_bare(spec.covariates[0]) for spec in specs if spec.kind == "re"}
        # Constants go first, and s before te. Levels go backwards, so that the first is the reference.
        offered = sorted(
            (any(each.powers), len(spec.covariates), spec.by is not None, at, -each.level, own)
            for at, (spec, term) in enumerate(zip(specs, terms, strict=True))
            for own, each in enumerate(term.rows.smooth.straight)
            if any(each.powers) or _bare(spec.by) not in random
        )
        places = [(at, own) for *_, at, _, own in offered]
        every = [*columns, *(terms[at].columns[own] for at, own in places)]
        kept = independent_columns(triangular_factor(every), range(len(every))) if places else []
        needed = {places[at - len(columns)] for at in kept if at >= len(columns)}
        smooths: list[SmoothRows] = []
        added: list[Floats] = []
        for at, (spec, term) in enumerate(zip(specs, terms, strict=True)):
            own = [each for each in range(len(term.columns)) if (at, each) in needed]
            smooth = _placed(spec, term.rows.smooth, own, len(columns) + len(added))
            smooths.append(term.rows._replace(smooth=smooth))
            added += [term.columns[each] for each in own]
        return smooths, added

    def _term(self, spec: Spec, taken: tuple[bool, ...]) -> Learnt:
        if (spec, taken) not in self._learnt:
            self._learnt[spec, taken] = self._random(spec) if spec.kind == "re" else self._spline(spec, taken)
        return self._learnt[spec, taken]

    def _random(self, spec: Spec) -> Learnt:
        feature, codes = self.features[spec.atoms[0]], self.values[spec.atoms[0]]
        assert isinstance(feature, Grouping)
        size = len(feature.levels)
        if size < 2:
            raise ValueError(
                f"{spec.label} has only the level {feature.levels[0]} in the rows that are used."
            )
        curves, pattern = (Curve(spec.label, slice(0, size), ()),), np.zeros(1, np.int32)
        smooth = Smooth(spec.label, "re", size, pattern, None, np.ones((1, size)), curves, (), feature.levels)
        return Learnt(SmoothRows(smooth, codes.astype(np.int32), None), [])

    def _spline(self, spec: Spec, taken: tuple[bool, ...]) -> Learnt:
        margins = tuple(
            Margin.learn(atom.text, self._number(atom, spec), k, period, spec.label)
            for atom, k, period in zip(spec.covariates, spec.k, spec.periods, strict=True)
        )
        levels, by_unit = self._by(spec)
        labels = [spec.label] if levels is None else [f"{spec.label}[{level_label(each)}]" for each in levels]
        size = math.prod(margin.size for margin in margins)
        _check_size(spec, size, len(labels))
        inputs = Inputs.of(spec, self.values, levels, by_unit)
        if inputs.codes is not None:
            _check_levels(margins, inputs, labels)
        powers = list(itertools.product(*(range(margin.n_straight) for margin in margins)))
        check_expansion(spec.label, len(inputs.covariates[0]), len(labels) * len(powers))
        first, values = raw_rows(margins, inputs)
        pattern = pattern_of(margins)

        flat, curved, penalties = _tensor_modes(margins, taken)
        lines = [line(margins, each, inputs) for each in powers]
        weighted = lines if self.counts is None else [each * self.counts for each in lines]
        sums = np.array([column_sums(first, values, pattern, each, size * len(labels)) for each in weighted])
        transforms, straight, columns = [], [], []
        for level, own in enumerate(np.split(sums, len(labels), axis=1)):
            gram = own @ flat
            transforms.append(curved - flat @ np.linalg.lstsq(gram, own @ curved, rcond=_NO_SPREAD)[0])
            for at, each in enumerate(powers):
                centre = float(gram[0, at] / gram[0, 0]) if at and inputs.by is None else 0.0
                straight.append(Straight(_name(labels[level], margins, each), level, each, centre))
                columns.append(in_level(lines[at], centre, level, inputs))
        width = curved.shape[1]
        smooth = Smooth(
            spec.label,
            spec.kind,
            size * len(labels),
            pattern,
            transforms[0] if levels is None else linalg.block_diag(*transforms),
            penalties if levels is None else linalg.block_diag(*[penalties] * len(labels)),
            tuple(Curve(label, slice(at * width, (at + 1) * width), ()) for at, label in enumerate(labels)),
            margins,
            levels,
            by_unit,
            tuple(straight),
        )
        return Learnt(SmoothRows(smooth, first, values), columns)

    def _number(self, atom: Atom, spec: Spec) -> Floats:
        if self.features[atom].coding is not None:
            raise ValueError(
                f"{spec.label} needs numbers, and {atom.text} holds categories. Write re({atom.text}) for a "
                f"random intercept, or s(x, by={atom.text}) for a curve in each level."
            )
        if (count := len(self.values[atom])) != 1:
            raise ValueError(f"{atom.text} in {spec.label} has {count} columns; it must have one.")
        return self.values[atom][0]

    def _by(self, spec: Spec) -> tuple[tuple[Any, ...] | None, float]:
        """The levels of a factor, or the root mean square of a number."""
        if spec.by is None:
            return None, 1.0
        if (coding := self.features[spec.by].coding) is not None:
            return tuple(coding.levels), 1.0
        by = self._number(spec.by, spec)
        if self.features[spec.by].is_boolean:
            if by.min() == by.max():
                raise ValueError(
                    f"{spec.by.text} in {spec.label} is {bool(by[0])} in every row that is used."
                )
            return (False, True), 1.0
        if (largest := float(np.abs(by).max())) == 0:
            raise ValueError(f"{spec.by.text} in {spec.label} is zero in every row that is used.")
        counts = ones(len(by)) if self.counts is None else self.counts
        return None, largest * math.sqrt(np.average((by / largest) ** 2, weights=counts))


def _bare(atom: Atom | None) -> Atom | None:
    """The column inside ``C()``."""
    if atom is not None and atom.is_code and atom.text.startswith(("C(", "factor(")):
        return Atom(atom.text.partition("(")[2][:-1].strip("`"), False)
    return atom


def _taken_margins(specs: Sequence[Spec]) -> list[tuple[bool, ...]]:
    """For each covariate of each term, whether another term already has a curve in that covariate alone."""
    known: dict[Any, Spec] = {}
    for spec in specs:
        key = spec.kind, frozenset(zip(spec.covariates, spec.periods or [None], strict=True)), spec.by
        if (twin := known.setdefault(key, spec)) is not spec:
            raise ValueError(f"{twin.label} and {spec.label} are the same term. Remove one of them.")
    seen = {(spec.covariates[0], spec.periods[0], spec.by) for spec in specs if spec.kind == "s"}
    taken = []
    for spec in specs:
        own = [(atom, period, spec.by) for atom, period in zip(spec.covariates, spec.periods, strict=False)]
        taken.append(tuple(spec.kind == "te" and each in seen for each in own))
        seen.update(own)
    return taken


def _tensor_modes(margins: Sequence[Margin], taken: Sequence[bool]) -> tuple[Floats, Floats, Floats]:
    """Products of the margins' modes: those with no curvature, the rest, and a penalty for each margin."""
    modes, roughness = zip(*(margin.modes() for margin in margins), strict=True)
    if len(margins) == 1:
        flat = margins[0].n_straight
        return modes[0][:, :flat], modes[0][:, flat:], roughness[0][None, flat:]
    products = reduce(np.kron, modes)
    orders = np.indices([margin.k for margin in margins]).reshape(2, -1)
    penalties = np.array([own[order] for own, order in zip(roughness, orders, strict=True)])
    is_flat = ~penalties.any(axis=0)
    is_kept = ~is_flat & ~(np.array(taken)[:, None] & (orders[::-1] == 0)).any(axis=0)
    # A line has mean square 1/12 where the other modes have 1.
    is_line = (orders == 1) & np.array([[not margin.is_cyclic] for margin in margins])
    curved = products * np.sqrt(12.0) ** is_line.sum(axis=0)
    return products[:, is_flat], curved[:, is_kept], penalties[:, is_kept]


def _name(label: str, margins: Sequence[Margin], powers: Sequence[int]) -> str:
    within = ":".join(margin.name for margin, power in zip(margins, powers, strict=True) if power)
    return f"{label}[{'constant' if not within else 'linear' if len(margins) == 1 else within}]"


def _placed(spec: Spec, smooth: Smooth, kept: Sequence[int], start: int) -> Smooth:
    """The smooth with only these unpenalised columns, which its block holds from ``start``.

    The constants of a ``by`` factor are no part of its curves: they are the factor's own coefficients.
    """
    straight = [smooth.straight[at] for at in kept]
    owned: list[list[int]] = [[] for _ in smooth.curves]
    constants = [each.level for each in straight if not any(each.powers)]
    for at, each in enumerate(straight):
        if spec.by is None or smooth.levels is None or any(each.powers):
            owned[each.level].append(start + at)
        else:
            mark = "" if 0 in constants else "T."
            name = f"{spec.by.text}[{mark}{level_label(smooth.levels[each.level])}]"
            straight[at] = each._replace(name=name)
    curves = tuple(
        curve._replace(columns=tuple(own)) for curve, own in zip(smooth.curves, owned, strict=True)
    )
    return replace(smooth, curves=curves, straight=tuple(straight))


def _check_levels(margins: Sequence[Margin], inputs: Inputs, labels: Sequence[str]) -> None:
    """A level has three distinct values if one lies between its least and its greatest."""
    codes = inputs.codes
    assert codes is not None
    for margin, x in zip(margins, inputs.covariates, strict=True):
        places, least, most = margin.places(x), np.ones(len(labels)), np.zeros(len(labels))
        np.minimum.at(least, codes, places)
        np.maximum.at(most, codes, places)
        is_between = (places > least[codes] + _APART) & (places < most[codes] - _APART)
        if not (counts := np.bincount(codes, is_between, len(labels))).all():
            raise ValueError(
                f"{labels[int(counts.argmin())]} cannot be fitted: {margin.name} has fewer than "
                f"{FEWEST_VALUES} distinct values in that level. Merge it with another, or drop its rows."
            )


def _check_size(spec: Spec, size: int, n_levels: int) -> None:
    if size * n_levels > MAX_BASIS:
        each = f", {size} for each of {n_levels:,} levels" * (n_levels > 1)
        raise ValueError(
            f"{spec.label} has {size * n_levels:,} basis functions{each}, past the limit of {MAX_BASIS:,}. "
            "Give a smaller k."
        )
