"""What the rows of a group share, a component and random effects, and what responses tell of those.

A `Conditional` gives each row's own distribution. Its `Subjects` ties the rows together.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import Field, dataclass, replace
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from estimix._core.linalg.by_group import accumulate, filter_effects
from estimix.aliases import Floats, Ints
from estimix.design import Observation
from estimix.families.base import Family, Values, log_mixture, take_rows
from estimix.mixtures.model.parts import softmax
from estimix.mixtures.model.smooth_columns import predictor

SAME_GATE = 1e-5  # in the log of a proportion


class RandomEffects(NamedTuple):
    """A row's location moves by z'b, where z is in ``columns`` (q x n), and b is its group's.

    b is normal about zero, with covariance S S' for S in ``roots``, components x groups x q x q. Either
    length may be 1. ``noise`` is the sigma that is left once b is known.
    """

    columns: Floats
    roots: Floats
    noise: Floats


class Evidence(NamedTuple):
    """What is known of each group, once its responses are seen.

    ``log_joint`` is the log of each component's proportion times its likelihood, k x groups. Given the
    component, the effects have these ``means`` and ``roots``.
    """

    log_joint: Floats
    means: Floats | None
    roots: Floats | None

    def membership(self) -> Floats:
        """NaN where no component can give the responses."""
        with np.errstate(invalid="ignore"):
            return softmax(self.log_joint, axis=-2)

    def effect_moments(self) -> tuple[Floats, Floats]:
        """The effects' means and variances, whatever the component, as groups x q."""
        assert self.means is not None and self.roots is not None
        shares = self.membership()
        mean = np.einsum("...jg,...jga->...ga", shares, self.means)
        squares = np.einsum("...ab,...ab->...a", self.roots, self.roots)
        squares += (self.means - mean[..., None, :, :]) ** 2
        return mean, np.einsum("...jg,...jga->...ga", shares, squares)


@dataclass(frozen=True)
class Subjects:
    """Each row's group, among ``count``. In place of ``codes``, text says why they are not known.

    ``log_shares`` are the groups' own proportions, k x groups or k x 1. Under ``repeats``, a row counts
    that many times within its group. Once they are `informed`, the shares are those of ``log_joint``.
    """

    codes: Ints | str
    count: int
    log_shares: Floats
    repeats: Floats | None = None
    effects: RandomEffects | None = None
    log_joint: Floats | None = None

    @property
    def known_codes(self) -> Ints:
        if isinstance(self.codes, str):
            raise ValueError(self.codes)
        return self.codes

    def take(self, rows: slice | Ints) -> Subjects:
        codes, effects = self.codes if isinstance(self.codes, str) else self.codes[rows], self.effects
        if effects is not None:
            effects = RandomEffects(effects.columns[:, rows], effects.roots, take_rows(effects.noise, rows))
        repeats = None if self.repeats is None else self.repeats[rows]
        return Subjects(codes, self.count, self.log_shares, repeats, effects, self.log_joint)

    def on_rows(self, values: Floats) -> Floats:
        """From a value for each group, on the last axis, to one for each row."""
        return values if values.shape[-1] == 1 != self.count else values.take(self.known_codes, axis=-1)

    def sum(self, values: Floats) -> Floats:
        """From a value for each row to each group's total."""
        totals = np.zeros((*values.shape[:-1], self.count))
        accumulate(_flat(values), np.ascontiguousarray(self.known_codes), _flat(totals))
        return totals

    def earlier(self, values: Floats, backwards: bool = False) -> Floats:
        """For each row, the total over the rows before it in its group; or after it, ``backwards``."""
        order, out = slice(None, None, -1 if backwards else 1), np.empty(values.shape)
        flat, codes = _flat(values), np.ascontiguousarray(self.known_codes[order])
        accumulate(flat[:, order], codes, np.zeros((len(flat), self.count)), _flat(out)[:, order])
        return out


class Mixed(Protocol):
    """What is asked here of a `Conditional`, whose own module builds on this one."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    @property
    def family(self) -> Family: ...
    @property
    def at(self) -> Values: ...
    @property
    def proportions(self) -> Floats: ...
    @property
    def zero(self) -> Floats | None: ...
    @property
    def observation(self) -> Observation | None: ...
    @property
    def subjects(self) -> Subjects | None: ...
    def __len__(self) -> int: ...
    def across(self, values: Floats) -> Floats: ...
    def by_chunks(self, compute: Callable[[Self, Floats], Floats], y: Floats) -> Floats: ...
    def component_log_densities(self, y: Floats) -> Floats: ...
    def component_log_within(self, low: Floats, high: Floats, width: Floats | None) -> Floats: ...
    def log_density(self, y: Floats) -> Floats: ...
    def of_components(self, at: Values, chosen: Ints) -> tuple[Values, Floats | None]: ...


Own = TypeVar("Own", bound=Mixed)


def _flat(values: Floats, kept: int = 1) -> Floats:
    """With draws and components on one axis, before the last ``kept``."""
    return values.reshape(int(np.prod(values.shape[:-kept])), *values.shape[-kept:])


def _subjects(own: Mixed) -> Subjects:
    assert own.subjects is not None
    return own.subjects


def grouped(own: Own, codes: Ints | str, count: int, repeats: Floats | None = None) -> Own:
    """The same rows, in these groups."""
    shares = own.proportions
    if shares.shape[-1] > 1 and not isinstance(codes, str):
        # The gate is constant within a group, so any row that is not blank will do.
        rows, usable = np.full(count, -1), np.flatnonzero(~_is_blank(own))
        rows[codes[usable]] = usable
        shares = np.where(rows < 0, np.nan, shares.take(rows, axis=-1))
    effects = None if own.subjects is None else own.subjects.effects
    with np.errstate(divide="ignore"):
        return replace(own, subjects=Subjects(codes, count, np.log(shares), repeats, effects))


def with_random_effects(own: Own, columns: Floats, root: Floats) -> Own:
    """For effects on these columns, with covariance ``root @ root.T``. The rows are yet to be `grouped`."""
    effects = RandomEffects(columns, root[..., None, None, :, :], own.at.sigma)
    return _with_effects(own, Subjects("The rows' groups are not known.", 0, np.zeros((1, 1)), None, effects))


def own_sigma(own: Mixed) -> Floats:
    """Each component's sigma, apart from any random effects."""
    return (
        own.at.sigma if own.subjects is None or own.subjects.effects is None else own.subjects.effects.noise
    )


def _is_blank(own: Mixed) -> np.ndarray:
    return np.isnan(_flat(own.at.location)[0])


def _with_effects(own: Own, subjects: Subjects) -> Own:
    """A row's sigma includes its effects, so that its moments and quantiles do."""
    assert subjects.effects is not None
    columns, roots, noise = subjects.effects
    if roots.shape[-3] == 1:
        loadings = predictor(roots[..., 0, :, :].mT, columns.T)
        spreads = np.einsum("...an,...an->...n", loadings, loadings)
    else:
        spreads = sum(_along(subjects, roots[..., at]) ** 2 for at in range(len(columns)))
    variances = noise**2 + spreads
    return replace(own, at=own.at._replace(sigma=np.sqrt(variances, out=variances)), subjects=subjects)


def _along(subjects: Subjects, vectors: Floats) -> Floats:
    """z'v on each row, for a vector v of each group, groups x q."""
    assert subjects.effects is not None
    columns = subjects.effects.columns
    out = columns[0] * subjects.on_rows(vectors[..., 0])
    for at in range(1, len(columns)):
        out += columns[at] * subjects.on_rows(vectors[..., at])
    return out


class _Steps(NamedTuple, Generic[Own]):
    """Each row's components given the earlier rows of its group, and its term in their log-likelihoods."""

    ahead: Own
    terms: Floats
    is_seen: np.ndarray


def _steps(own: Own, y: Floats) -> _Steps[Own]:
    """A row with a missing value counts as never measured."""
    subjects, ahead, is_seen = _subjects(own), replace(own, subjects=None), _is_seen(own, y)
    if subjects.effects is None:
        terms = ahead.by_chunks(lambda some, y: some.component_log_densities(y), y)
        terms = terms if subjects.repeats is None else terms * subjects.repeats
        return _Steps(ahead, terms if is_seen.all() else np.where(is_seen, terms, 0), is_seen)
    location, variances, terms = steps = np.empty((3, *own.at.location.shape))
    _filtered(own, y, steps.reshape(3, *_flat(location).shape))
    location += own.at.location
    variances += subjects.effects.noise**2
    terms *= -0.5
    terms += _constants(own, y)
    at = own.at._replace(location=location, sigma=np.sqrt(variances, out=variances))
    return _Steps(replace(ahead, at=at, observation=None), terms, is_seen)


def _is_seen(own: Mixed, y: Floats) -> np.ndarray:
    return ~(np.isnan(y) | _is_blank(own))


def _filtered(own: Mixed, y: Floats, steps: Floats | None = None) -> tuple[Floats, Floats, Floats]:
    """Each group's misfit, and the means and roots of its effects, from `filter_effects`."""
    subjects, at = _subjects(own), own.at
    assert subjects.effects is not None
    if own.observation is not None and (_is_seen(own, y) & ~own.observation.exact).any():
        raise ValueError("Random effects cannot be learned from censored or rounded responses.")
    columns, prior, noise = subjects.effects
    variances = noise**2 if subjects.repeats is None else noise**2 / subjects.repeats
    means = np.zeros((*at.location.shape[:-1], subjects.count, len(columns)))
    roots = np.broadcast_to(prior, (*means.shape, len(columns))).copy()
    misfits = filter_effects(
        own.family.link(y, at.trials),
        _flat(at.location),
        _flat(own.across(variances)),
        columns,
        np.ascontiguousarray(subjects.known_codes),
        _flat(means, 2),
        _flat(roots, 3),
        steps,
    )
    return misfits.reshape(means.shape[:-1]), means, roots


def _constants(own: Mixed, y: Floats) -> Floats:
    """What a row adds to its group's log-likelihood under random effects, beside minus half its misfit."""
    family, trials, repeats = own.family, own.at.trials, _subjects(own).repeats
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = family.log_constant(y, trials) - np.log(2 * np.pi) / 2
        logs = np.where(np.isinf(family.link(y, trials)), -np.inf, logs)
    if repeats is not None:  # a normal density to the power w is a multiple of one with the variance over w
        logs = repeats * logs - (repeats - 1) * np.log(own_sigma(own)) - np.log(repeats) / 2
    return logs if (is_seen := _is_seen(own, y)).all() else np.where(is_seen, logs, 0)


def weigh(own: Mixed, y: Floats) -> Evidence:
    """What these responses tell of their groups."""
    subjects = _subjects(own)
    if subjects.effects is None:
        return Evidence(subjects.log_shares + subjects.sum(_steps(own, y).terms), None, None)
    misfits, means, roots = _filtered(own, y)
    return Evidence(subjects.log_shares + subjects.sum(_constants(own, y)) - misfits / 2, means, roots)


def informed(own: Own, evidence: Evidence) -> Own:
    """The distribution of further rows of the same groups."""
    with np.errstate(invalid="ignore"):
        log_shares = evidence.log_joint - _log_total(evidence.log_joint)[..., None, :]
    subjects = replace(_subjects(own), log_shares=log_shares, log_joint=evidence.log_joint)
    shares = subjects.on_rows(np.exp(log_shares))
    if (is_blank := _is_blank(own)).any():
        shares = np.where(is_blank, np.nan, shares)
    own = replace(own, proportions=shares, subjects=subjects)
    if subjects.effects is None or evidence.means is None or evidence.roots is None:
        return own
    own = replace(own, at=own.at._replace(location=own.at.location + _along(subjects, evidence.means)))
    return _with_effects(own, replace(subjects, effects=subjects.effects._replace(roots=evidence.roots)))


def given_rows(own: Own, measured: Mixed, y: Floats) -> Own:
    """``own``, once ``y`` has been seen on the ``measured`` rows, whose groups have the same codes."""
    prior, theirs = _subjects(own).log_shares, _subjects(measured)
    if len(measured):  # a lone row lends its gate to every group, so only the rows' own are compared
        with np.errstate(invalid="ignore"):
            gaps = np.abs(prior - theirs.log_shares)
        if (gaps > SAME_GATE).any() and (theirs.on_rows(gaps) > SAME_GATE).any():
            raise ValueError("A group has one gate, but its covariates differ between new and given.")
    return informed(own, weigh(replace(measured, subjects=replace(theirs, log_shares=prior)), y))


def _log_total(logs: Floats) -> Floats:
    return log_mixture(np.ones(1), logs)


def row_membership(own: Mixed, y: Floats) -> Floats:
    """Each row has that of its group."""
    membership = _subjects(own).on_rows(weigh(own, y).membership())
    return np.where(is_blank, np.nan, membership) if (is_blank := _is_blank(own)).any() else membership


# A truncated group is seen only if all of its rows are.


def log_masses(own: Mixed, floor: Floats | None, ceiling: Floats | None) -> Floats | None:
    """Each component's log-probability that a row is seen, as often as it counts. None without limits."""
    if floor is None or ceiling is None or not (np.isfinite(floor).any() or np.isfinite(ceiling).any()):
        return None
    subjects = _subjects(own)
    if subjects.effects is not None:
        raise ValueError("truncate= cannot be combined with random effects.")
    masses = own.component_log_within(floor, ceiling, None)
    return np.where(np.isnan(masses), 0, masses if subjects.repeats is None else masses * subjects.repeats)


def _measured_masses(own: Mixed, is_seen: np.ndarray) -> Floats | None:
    seen = own.observation
    masses = None if seen is None else log_masses(own, seen.floor, seen.ceiling)
    return None if masses is None else np.where(is_seen, masses, 0)


def among_seen(own: Own, floor: Floats | None, ceiling: Floats | None) -> Own:
    """With the proportions on each row, given that the rest of its group is within the limits."""
    if own.subjects is None or (masses := log_masses(own, floor, ceiling)) is None:
        return own
    return replace(own, proportions=softmax(log_odds(own.subjects, masses), axis=-2))


def log_odds(subjects: Subjects, masses: Floats | None) -> Floats:
    """The logs of each row's proportions, but for a constant. Each component's depends on no other's."""
    logs = subjects.on_rows(subjects.log_shares if subjects.log_joint is None else subjects.log_joint)
    if masses is None:
        return logs
    return (
        logs + subjects.earlier(masses) + subjects.earlier(masses, True) + _further_copies(subjects, masses)
    )


def _further_copies(subjects: Subjects, masses: Floats) -> Floats | float:
    return 0.0 if subjects.repeats is None else np.nan_to_num(masses * (1 - 1 / subjects.repeats))


def group_logliks(own: Mixed, y: Floats) -> Floats:
    """The log-density of each group's responses together."""
    subjects, logliks = _subjects(own), _log_total(weigh(own, y).log_joint)
    masses = _measured_masses(own, _is_seen(own, y))
    return logliks if masses is None else logliks - _log_total(subjects.log_shares + subjects.sum(masses))


def _before_each(own: Mixed, steps: _Steps[Any]) -> tuple[Floats, Floats | None]:
    """The log joint of each component, the earlier rows, and the later ones being seen; and the masses."""
    subjects, masses = _subjects(own), _measured_masses(own, steps.is_seen)
    logs = subjects.on_rows(subjects.log_shares) + subjects.earlier(steps.terms)
    return logs if masses is None else logs + subjects.earlier(masses, True), masses


def in_turn(own: Own, y: Floats) -> Own:
    """Each row's distribution given the earlier rows of its group. These rows are independent."""
    if own.subjects is None:
        return own
    steps = _steps(own, y)
    logs, masses = _before_each(own, steps)
    with np.errstate(invalid="ignore"):
        shares = softmax(logs if masses is None else logs + _further_copies(own.subjects, masses), axis=-2)
    return replace(steps.ahead, proportions=shares)


def log_densities_in_turn(own: Mixed, y: Floats) -> Floats:
    """What each row adds to its group's log-likelihood, for each time that it counts."""
    if own.subjects is None:
        return own.log_density(y)
    steps, repeats = _steps(own, y), own.subjects.repeats
    logs, masses = _before_each(own, steps)
    with np.errstate(invalid="ignore"):
        before = _log_total(logs if masses is None else logs + masses)
        added = np.where(before == -np.inf, -np.inf, _log_total(logs + steps.terms) - before)
    return np.where(steps.is_seen, added if repeats is None else added / repeats, np.nan)


def realised(own: Own, rng: np.random.Generator, masses: Floats | None = None) -> Own:
    """Draws a component and effects for each group. Given those, its rows are independent."""
    subjects, at, zero = _subjects(own), own.at, own.zero
    *draws, k, _ = at.location.shape
    codes, effects = subjects.known_codes, subjects.effects
    at = at._replace(sigma=own_sigma(own))
    chosen = np.zeros((*draws, 1, subjects.count), np.intp)
    if k > 1:
        logs = subjects.log_shares if masses is None else subjects.log_shares + subjects.sum(masses)
        bounds = softmax(logs, axis=-2)[..., :-1, :].cumsum(axis=-2)
        chosen = (rng.random(chosen.shape) > bounds).sum(axis=-2, keepdims=True)
        at, zero = own.of_components(at, chosen.take(codes, axis=-1))
    if effects is not None:
        roots = effects.roots
        if roots.shape[-4] > 1:
            roots = np.take_along_axis(roots, chosen[..., None, None], axis=-4)
        normals = rng.standard_normal((*chosen.shape, len(effects.columns)))
        drawn = np.einsum("...ab,...b->...a", roots, normals)
        at = at._replace(location=at.location + _along(subjects, drawn))
    return replace(own, at=at, proportions=np.ones((*draws, 1, 1)), zero=zero, subjects=None)
