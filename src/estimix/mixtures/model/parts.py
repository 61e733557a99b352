"""The table of parts. A model's layout, names, Jacobians and step limits all follow from it.

A part is one parameter of a family, or the gate. It is a constant, or it varies with a formula's columns.
The last part is the covariance of any random effects.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.families.base import Family
from estimix.mixtures.model.random_effects import entry_labels

PARTS = ("location", "scale", "gate", "zero", "skew", "df", "random")  # as in theta, and in the kernel
INTERCEPT = ("Intercept",)
NOMINAL_EDF = 2


class Link(NamedTuple):
    """How a constant part's entry of theta becomes what users see.

    ``slope`` is the derivative of that, given the user's value, and ``ends`` is its range. A ``bounded``
    entry may reach zero, where the user's value is infinite, and the likelihood is smooth there.
    """

    to_user: Callable[[Floats], Floats]
    to_theta: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]
    ends: tuple[float, float] = (-math.inf, math.inf)
    bounded: bool = False


def softmax(logits: Floats, axis: int = -1) -> Floats:
    odds = np.exp(logits - logits.max(axis=axis, keepdims=True))
    return odds / odds.sum(axis=axis, keepdims=True)


def _shares(logits: Floats) -> Floats:
    return softmax(logits, axis=-2)


def _reciprocal_slope(value: Floats) -> Floats:
    return np.where(value < 1e100, -(np.minimum(value, 1e100) ** 2), 0)


def _logarithm_slope(value: Floats) -> Floats:
    return np.where(value > -230, np.exp(-np.maximum(value, -230)), 0)


IDENTITY = Link(np.asarray, np.asarray, np.ones_like)
RECIPROCAL = Link(np.reciprocal, np.reciprocal, _reciprocal_slope, (0.0, math.inf), bounded=True)
LOGARITHM = Link(np.log, np.exp, _logarithm_slope, bounded=True)
SHARES = Link(_shares, np.log, np.ones_like, (0.0, 1.0))  # its slopes also run across the components
SPREADS = Link(np.asarray, np.asarray, np.ones_like)  # random_effects.py converts all of its entries together


class Steps(NamedTuple):
    """How a climb treats an entry of theta whose size is s.

    A row's information on it is about ``information`` * precision^``power`` / (1 + s^``decay``), where the
    precision is that of the location. No step is longer than ``reach`` + ``growth`` * s. Past ``limit``, it
    is running away.
    """

    information: float
    power: int
    decay: int
    reach: float
    growth: float = 0.0
    limit: float = math.inf


LINEAR_STEPS = Steps(2, 1, 0, math.inf)  # a standardised location, in which a long step does no harm
LOG_MEAN_STEPS = Steps(2, 1, 0, 2, 0.5)
LOG_VARIANCE_STEPS = Steps(1, 0, 0, 2.5)
VARIANCE_STEPS = Steps(1, 2, 0, 0.5, 1, limit=1e6)
LOGIT_STEPS = Steps(0.5, 0, 2, 2, 1)
SLANT_STEPS = Steps(0.5, 0, 3, 1, 1)
POWER_STEPS = Steps(3, -1, 0, 1, 1)
TAIL_STEPS = Steps(1, 0, 2, 0.3, 1, limit=50)
LOG_DF_STEPS = Steps(0.1, 0, 2, 1.5, limit=35)
FACTOR_STEPS = Steps(0.2, 1, 0, 0.5, 1)


class CurveColumns(NamedTuple):
    """A smooth ``term``, or one level of it: ``size`` penalised columns, and the ``straight`` dense ones."""

    label: str
    term: str
    kind: str
    size: int
    straight: tuple[int, ...]

    @property
    def names(self) -> list[str]:
        return [f"{self.label}.{at + 1}" for at in range(self.size)]


@dataclass(frozen=True, eq=False)
class Part:
    """One part of one model.

    Attributes
    ----------
    heading : str
        Above its rows in a summary.
    columns : tuple of str
        The names of its columns, in the user's order. The penalised ones of its ``curves`` come last.
    varies : bool
        False for a constant.
    free : bool
        False if it is held, at the user's value ``held``.
    label : str
        What a constant is called, if not by its column.
    exponent : float
        The kernel is given exp(exponent * predictor), or the predictor itself if this is 0.
    span : slice
        Its entries in a row of theta.
    effects : tuple of str
        The columns that have random effects, whose standard deviations and correlations ``columns`` names.
    order : integers
        The user's columns in theta's order. Shared ones come last: whitening is triangular, so only there
        does tying whitened coefficients tie the user's.
    """

    name: str
    heading: str
    steps: Steps
    columns: tuple[str, ...] = INTERCEPT
    varies: bool = False
    free: bool = True
    held: float = 0.0
    link: Link = IDENTITY
    label: str = ""
    exponent: float = 0.0
    effects: tuple[str, ...] = ()
    span: slice = field(default_factory=lambda: slice(0))
    order: Ints = field(default_factory=lambda: np.zeros(0, np.intp))
    curves: tuple[CurveColumns, ...] = ()

    @property
    def n_dense(self) -> int:
        return len(self.columns) - sum(curve.size for curve in self.curves)

    @property
    def nominal_size(self) -> int:
        """About how many parameters it spends, for rules of thumb that come before smoothness is chosen."""
        return self.n_dense + NOMINAL_EDF * len(self.curves)

    def within(self, span: slice) -> slice:
        """A span of a row of theta, among this part's own coefficients."""
        return slice(span.start - self.span.start, span.stop - self.span.start)

    @property
    def curve_spans(self) -> list[slice]:
        """Each curve's penalised entries in a row of theta."""
        edges = accumulate((curve.size for curve in self.curves), initial=self.span.start + self.n_dense)
        return [slice(*ends) for ends in pairwise(edges)]

    @property
    def plain(self) -> list[int]:
        """The user's columns that belong to no curve."""
        straight = {at for curve in self.curves for at in curve.straight}
        return [at for at in range(self.n_dense) if at not in straight]

    def level(self, theta: Floats, means: Mapping[str, Floats]) -> Floats:
        """Each component's value at the columns' means, as the kernel takes it."""
        linear = theta[..., self.span] @ means[self.name]
        return np.exp(self.exponent * linear.clip(-700, 700)) if self.exponent else linear

    def set_level(self, theta: Floats, value: Floats | float, means: Mapping[str, Floats]) -> None:
        """Makes the part this constant, in place."""
        linear = np.log(np.maximum(value, 1e-3)) / self.exponent if self.exponent else np.asarray(value)
        theta[..., self.span] = linear[..., None] * means[self.name]

    def natural(self, linear: Floats) -> Floats:
        """From the predictor in the user's units, or a constant's reported value, to the family's."""
        if self.name == "scale":
            sigma = linear / 2
            return np.exp(sigma.clip(-math.inf if self.link.bounded else -700, 700, out=sigma), out=sigma)
        return np.exp(linear.clip(-700, 700)) if self.name == "df" and self.varies else linear


def describe_parts(
    family: Family, columns: Mapping[str, tuple[str, ...]], varying: frozenset[str], held: Mapping[str, float]
) -> list[Part]:
    """``columns`` names those of each formula that was given. ``held`` has the shapes that are fixed."""
    location = Part("location", "location", LINEAR_STEPS if family.standardised else LOG_MEAN_STEPS)
    scale = Part("scale", "scale, log(sigma^2)", LOG_VARIANCE_STEPS, free=family.scaled)
    gate = Part("gate", "log odds against component 0", LOGIT_STEPS)
    zero = Part("zero", "log odds of an extra zero", LOGIT_STEPS, (), free="zero" in columns)
    skew = Part("skew", "skew", SLANT_STEPS if family.slanted else POWER_STEPS)
    df = Part("df", "log(df)", LOG_DF_STEPS, exponent=-1)

    if family.scale_vanishes and "scale" in varying:
        scale = replace(scale, exponent=1)
    elif family.scale_vanishes:
        scale = replace(scale, link=LOGARITHM, steps=VARIANCE_STEPS)
    if "gate" not in varying:
        gate = replace(gate, link=SHARES, label="proportion")
    if "skew" not in varying:
        skew = replace(skew, heading="shape", label="skew")
    if "df" not in varying:
        df = replace(df, heading="shape", label="df", link=RECIPROCAL, steps=TAIL_STEPS, exponent=0)

    parts = []
    for part in (location, scale, gate, zero, skew, df):
        if part.name in held:
            part = replace(part, free=False, held=held[part.name])
        parts.append(replace(part, columns=columns.get(part.name, part.columns), varies=part.name in varying))
    effects = columns.get("random", ())
    random = Part("random", "random effects", FACTOR_STEPS, entry_labels(effects), link=SPREADS)
    return [*parts, replace(random, free=bool(effects), effects=effects)]
