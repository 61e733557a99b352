"""A mixture's prior in numbers: what the user gave, defaults free of units, and the terms that hold them.

Every component has the same prior, so the posterior does not depend on how components are numbered.
"""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from estimix._core.fit.penalty import Quadratic, Term
from estimix._core.fit.prior_terms import Contrast, Dirichlet, InverseGamma, LogNormal
from estimix.aliases import Floats
from estimix.bayes.mixture.random_effects_prior import EffectsPrior, effects_prior
from estimix.bayes.mixture.working import working_sketch
from estimix.bayes.prior import Prior
from estimix.bayes.scaled_prior import WIDTH, by_coefficient, coefficient_prior, variance_prior
from estimix.bayes.sketch import Sketch
from estimix.bayes.smooths.prior import sd_priors
from estimix.design import Design
from estimix.mixtures.model.coordinates import Basis
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parts import RECIPROCAL, Part
from estimix.mixtures.model.penalties import repeats
from estimix.mixtures.model.rows import Sample
from estimix.report.numbers import format_number
from estimix.report.summary import Column, Table

DF_SHAPE, DF_RATE = 1.5, 0.15
CONCENTRATION = 4.0  # enough to keep a component from emptying, and so roaming over its prior
LARGEST_SKEW = 1e6  # past this, the density's edge is a step that no sampler can follow
FLAT_WIDTH = 1e5  # of the normal prior along a direction that has another prior instead
# What each part's fields of Prior begin with. The gate has no mean.
FIELDS = {
    "location": "",
    "scale": "scale_",
    "gate": "gate_",
    "zero": "zero_",
    "skew": "skew_",
    "df": "log_df_",
}


class Default(NamedTuple):
    """A part's default normal prior: the ``level`` and its SD at the covariates' means, and a slope's SD.

    A slope is that of uncorrelated columns with a variance of 1.
    """

    level: float
    level_width: float
    slope_width: float


LOG_VARIANCE = Default(0.0, 3.0, 1.0)  # the level is the data's own where y has units
LOG_ODDS = Default(0.0, 2.5, 2.5)
SLANT = Default(0.0, 5.0, 2.5)
POWER = Default(0.0, 2.0, 1.0)  # the powers in use lie between -2 and 2
LOG_DF = Default(2.3, 1.3, 1.0)  # round df = 10, and wide: a narrower one pulls heavy tails toward normal


class GammaPrior(NamedTuple):
    """A gamma prior on exp(``sign`` * level), for a part's level on its own scale: log df, or log sigma^2."""

    shape: float
    rate: float
    sign: int


class Normal(NamedTuple):
    """Whitened coefficients distributed as ``mean + factor @ z``, for standard normal z."""

    mean: Floats
    factor: Floats


class MixturePrior:
    """The prior of one model on one data set: ``terms()`` to sample with, ``table`` and ``notes`` to print.

    Attributes
    ----------
    centre : ndarray
        A row of theta at the prior's top.
    stated : booleans
        The location coefficients whose variance the user gave.
    normals, gammas : dict
        By part, the mean and the root of the precision; and the prior of the level, with the columns' means.
    """

    def __init__(self, prior: Prior, design: Design, layout: Layout, sample: Sample) -> None:
        self.notes: list[str] = []
        self.centre = layout.blank()[0]
        # A curve's penalised coefficients have a prior of their own, in ``smooths``.
        self._layout, self._parts = layout, {name: _dense(part) for name, part in layout.parts.items()}
        self._bases, self._means = dict(sample.coordinates.bases), dict(sample.means)
        for name in sample.smooths:
            own, basis = slice(layout.parts[name].n_dense), self._bases[name]
            self._bases[name] = Basis(basis.matrix[own, own], basis.inverse[own, own], basis.shift[own])
            self._means[name] = self._means[name][own]
        self._rows: list[tuple[str, float, float, str]] = []
        self._makers: list[Callable[[], Term]] = []
        self._roots: dict[str, Floats] = {}
        self._shapes: dict[str, float] = {}
        self.normals: dict[str, tuple[Floats, Floats]] = {}
        self.gammas: dict[str, tuple[GammaPrior, Floats]] = {}
        self.concentration: float | None = None
        self.effects: EffectsPrior | None = None
        prior, sketch = _plain_names(prior, layout), working_sketch(design, sample)
        defaults = {
            "scale": LOG_VARIANCE._replace(level=_usual_log_variance(sample)),
            "gate": LOG_ODDS,
            "zero": LOG_ODDS,
            "skew": SLANT if layout.family.slanted else POWER,
            "df": LOG_DF,
        }
        with np.errstate(all="ignore"):
            self._location(prior, sketch)
            gammas = {"scale": self._variance_gamma(prior, sketch), "df": self._df_gamma(prior)}
            for name, default in defaults.items():
                if name == "gate" and not layout.gated:
                    self._proportions(prior)
                elif layout.parts[name].free:
                    self._part(prior, self._parts[name], default, gammas.get(name))
        widths = {name: default.slope_width for name, default in defaults.items()}
        self.smooths = sd_priors(prior, design, layout, {**widths, "location": WIDTH * sketch.deviations[-1]})
        if layout.effects:
            self.effects = effects_prior(prior, layout, sample.coordinates)
            self.centre[layout.span["random"]] = self.effects.centre
            self._makers += self.effects.makers
            self.notes.append(self.effects.note)

    def terms(self) -> list[Term]:
        """New ones, since a term serves one objective. Their sum is minus the log density."""
        return [make() for make in self._makers]

    def precision(self, part: str, direction: Floats) -> float:
        """About the curvature along a direction that moves a part's level."""
        root = self._roots.get(part, np.zeros(len(direction)))
        return float(np.sum((root @ direction[: root.shape[-1]]) ** 2)) + self._shapes.get(part, 0.0)

    @property
    def table(self) -> Table:
        names, means, widths, sources = zip(*self._rows, strict=True)
        columns = {"Mean": Column(means, errors=widths), "SD": widths, "Source": sources}
        heading = "Normal priors" + ", the same for each component" * (self._layout.k > 1)
        return Table(names, columns, heading=heading)

    def _list(self, labels: Iterable[str], moments: Floats, defaulted: np.ndarray) -> None:
        for label, mean, width, default in zip(labels, *moments, defaulted, strict=True):
            self._rows.append((label, mean, width, "default" if default else "given"))

    def _location(self, prior: Prior, sketch: Sketch) -> None:
        normal, basis = coefficient_prior(prior, sketch), self._bases["location"]
        labels = [f"location:{name}" for name in sketch.names]
        self._list(labels, np.array([normal.centres, normal.widths]), normal.defaulted)
        if normal.centred:
            self.notes.append("The location intercept's prior is on the location at the covariates' means.")
        variances = by_coefficient("variance", prior.variance, sketch.names)
        self.stated = ~np.isnan(variances.diagonal() if variances.ndim == 2 else variances)
        whitened = Normal(basis.to_whitened(normal.mean), basis.inverse @ normal.factor)
        self._add_normal(self._parts["location"], whitened)

    def _part(self, prior: Prior, part: Part, default: Default, gamma: GammaPrior | None) -> None:
        """A normal prior on the part's coefficients, of which ``gamma`` takes over the level."""
        field, means, basis = FIELDS[part.name], self._means[part.name], self._bases[part.name]
        centres, variances = (
            by_coefficient(field + moment, getattr(prior, field + moment, None), part.columns)
            for moment in ("mean", "variance")
        )
        if part.name == "skew" and not part.varies and abs(centres[0]) > LARGEST_SKEW:
            raise ValueError(f"The prior's skew_mean must be within {LARGEST_SKEW:g} of 0.")
        level = np.outer(means, means)
        slopes = np.eye(len(means)) - level
        # Slopes of zero are the user's, which leave an offset as it is.
        mean = slopes @ basis.to_whitened(np.zeros(len(means))) + default.level * means
        usual = Normal(mean, default.slope_width * slopes + default.level_width * level)
        normal, defaulted = _overridden(usual, centres, variances, basis)
        # The columns that form the constant have no normal prior of their own under a gamma.
        is_level = np.abs(basis.matrix @ means) > 1e-7 * np.hypot.reduce(basis.matrix, axis=1)
        shown = ~(is_level & (gamma is not None))
        labels = [f"{part.name}:{name}" for name in part.columns]
        if part.label:
            labels = [f"log({part.label})" if part.link.bounded else part.label]
        self._list(np.array(labels)[shown].tolist(), _moments(normal, basis)[:, shown], defaulted[shown])
        if part.name == "gate":
            self.notes.append("The gate's prior holds for the log odds between any two components.")
        elif defaulted.any() and len(means) > 1:
            at_means = "" if gamma else f", and {default.level_width:g} at their means"
            self.notes.append(
                f"Default {part.name} priors are correlated: SD {default.slope_width:g} for each "
                f"standardised, uncorrelated covariate{at_means}."
            )
        if gamma is None:
            self._add_normal(part, normal)
            return
        if len(means) > 1:
            self._add_normal(
                part, Normal(normal.mean, np.column_stack([slopes @ normal.factor, FLAT_WIDTH * means]))
            )
        self._add_gamma(part, gamma)

    def _add_normal(self, part: Part, normal: Normal) -> None:
        layout, root = self._layout, _root(normal, part.name)
        self.normals[part.name] = normal.mean, root.copy()
        if part.name == "gate":
            # Log odds are differences of independent terms, each with half the variance. Without the terms'
            # mean, which the likelihood cannot see, their squares sum to a k-th of those of the pairs' gaps.
            self._makers += [partial(Contrast, part.span, 2 / layout.k, row) for row in root]
        elif part.link.bounded:
            top = normal.mean[0] * (-1 if part.link is RECIPROCAL else 1)  # the entry is 1 / df or sigma^2
            precision = root[0, 0] ** 2 / repeats(layout, part.name)
            self._makers.append(partial(LogNormal, part.span, precision, np.ones(1), True, top))
            self.centre[part.span] = np.exp(top)
        else:
            # The root's last rows are the shared coefficients' marginal prior, which counts once.
            root[layout.tied[part.span]] /= math.sqrt(layout.k)
            self._makers.append(partial(Quadratic, part.span, normal.mean, root))
            self.centre[part.span], self._roots[part.name] = normal.mean, root

    def _add_gamma(self, part: Part, gamma: GammaPrior) -> None:
        """The term's inverse gamma is on sigma^2 or 1 / df, which is also what a bounded entry holds."""
        means, bounded, centre = self._means[part.name], part.link.bounded, self.centre[part.span]
        shape, top = (
            gamma.shape / (self._layout.k if self._layout.tied[part.span].all() else 1),
            math.log(gamma.rate) - math.log(gamma.shape),
        )
        direction = means if bounded else -gamma.sign * means
        self._makers.append(partial(InverseGamma, part.span, shape, direction, bounded, top))
        centre += ((np.exp(top) if bounded else top) - direction @ centre) * direction
        self._shapes[part.name], self.gammas[part.name] = shape, (gamma, means)

    def _variance_gamma(self, prior: Prior, sketch: Sketch) -> GammaPrior | None:
        """The prior of 1 / sigma^2 at the covariates' means, if the user asked for an inverse gamma."""
        if not self._layout.family.scaled or (prior.sigma2_shape is None and prior.sigma2_scale is None):
            return None
        self._check_level(prior, "scale", "sigma2", "sigma2_shape and sigma2_scale")
        shape, scale = variance_prior(prior, sketch)
        self.notes.append(
            "Prior of sigma^2 at the covariates' means: inverse gamma, "
            f"shape {format_number(shape)}, scale {format_number(scale)}."
        )
        return GammaPrior(shape, scale, -1)

    def _df_gamma(self, prior: Prior) -> GammaPrior | None:
        """The default for a constant df. One that varies has a normal log, unless this is asked for."""
        part, is_given = self._layout.parts["df"], prior.df_shape is not None or prior.df_rate is not None
        is_normal = part.varies or prior.log_df_mean is not None or prior.log_df_variance is not None
        if not part.free or (is_normal and not is_given):
            return None
        self._check_level(prior, "df", "df", "df_shape and df_rate")
        shape, rate = prior.df_shape or DF_SHAPE, prior.df_rate or DF_RATE
        kind, where = "Prior" if is_given else "Default prior", " at the covariates' means" * part.varies
        self.notes.append(
            f"{kind} of df{where}: gamma, shape {format_number(shape)}, rate {format_number(rate)}."
        )
        return GammaPrior(shape, rate, 1)

    def _check_level(self, prior: Prior, part: str, quantity: str, fields: str) -> None:
        """A gamma needs a level, and one that the user has given no normal prior."""
        means, normal = self._means[part], [f"{FIELDS[part]}{moment}" for moment in ("mean", "variance")]
        if abs(means @ means - 1) > 1e-8:
            raise ValueError(
                f"The prior's {fields} need an intercept in the {part} model. Use {' and '.join(normal)}."
            )
        if any(isinstance(given := getattr(prior, field), dict) and "Intercept" in given for field in normal):
            raise ValueError(
                f"The prior gives both {quantity} and the {part}'s 'Intercept' a distribution. Drop one."
            )

    def _proportions(self, prior: Prior) -> None:
        if self._layout.k > 1:
            self.concentration = value = prior.concentration or CONCENTRATION
            kind = "Default prior" if prior.concentration is None else "Prior"
            self.notes.append(f"{kind} of the proportions: Dirichlet, concentration {format_number(value)}.")
            self._makers.append(partial(Dirichlet, self._layout.span["gate"], value, np.ones(1)))


def _dense(part: Part) -> Part:
    span = slice(part.span.start, part.span.start + part.n_dense)
    return replace(part, columns=part.columns[: part.n_dense], span=span, curves=())


def _usual_log_variance(sample: Sample) -> float:
    """From least squares. Counts' residuals are mostly a Poisson's noise, and their sigma has no units."""
    if sample.family.discrete:
        return LOG_VARIANCE.level
    coordinates = sample.coordinates
    return float(sample.family.start_scale(2 * np.log(coordinates.spread))) - coordinates.scale_offset


def _plain_names(prior: Prior, layout: Layout) -> Prior:
    """Keys such as 'location:hp' as column names. With one component, 'location[0]:hp' serves too."""
    fields = {start + moment: part for part, start in FIELDS.items() for moment in ("mean", "variance")}

    def plain(field: str, key: object) -> object:
        found = re.fullmatch(rf"{fields[field]}(\[\d+\])?:(.+)", str(key))
        if found is None or key in layout.columns[fields[field]]:
            return key
        if found[1] and (layout.k > 1 or found[1] != "[0]"):
            raise ValueError(
                f"The prior's {field} names {key!r}, but all components have one prior. Name {found[2]!r}."
            )
        return found[2]

    named = {field: given for field in fields if isinstance(given := getattr(prior, field, None), dict)}
    renamed = {field: {plain(field, key): given[key] for key in given} for field, given in named.items()}
    return replace(prior, **renamed) if renamed else prior  # type: ignore[arg-type]


def _moments(normal: Normal, basis: Basis) -> Floats:
    """The means and standard deviations of the user's coefficients."""
    means, widths = basis.to_user(normal.mean), np.hypot.reduce(basis.matrix @ normal.factor, axis=1)
    return np.array([np.where(np.abs(means) < 1e-10 * widths, 0, means), widths])


def _overridden(default: Normal, means: Floats, variances: Floats, basis: Basis) -> tuple[Normal, np.ndarray]:
    """Gives the user's coefficients these moments where they are not NaN, and says which were left alone.

    Those keep their default distribution given the others, so a prior on a slope leaves the level centred.
    """
    if variances.ndim == 2:
        factor = basis.inverse @ linalg.cholesky(variances, lower=True)
        return Normal(basis.to_whitened(np.nan_to_num(means)), factor), np.zeros(len(means), dtype=bool)
    defaulted = np.isnan(means) & np.isnan(variances)
    if defaulted.all():
        return default, defaulted
    centres, spreads = _moments(default, basis)
    given, means = ~defaulted, np.nan_to_num(means)
    widths = np.where(np.isnan(variances), spreads, np.sqrt(variances))
    if given.all():
        return Normal(basis.to_whitened(means), basis.inverse * widths), defaulted
    loadings = (basis.matrix @ default.factor / spreads[:, None])[given]
    response = default.factor @ np.linalg.pinv(loadings) / spreads[given]
    factor = np.column_stack([response * widths[given], default.factor @ linalg.null_space(loadings)])
    return Normal(default.mean + response @ (means - centres)[given], factor), defaulted


def _root(normal: Normal, part: str) -> Floats:
    """The upper triangular root of the precision."""
    if np.abs(normal.factor).max() < 1e100:
        inverse, singular = linalg.lapack.dtrtri(linalg.rq(normal.factor, mode="economic")[0])
        if not singular and np.abs(inverse).max() < 1e12 and np.abs(normal.mean).max() < 1e12:
            return np.ascontiguousarray(inverse)
    raise ValueError(f"The {part} prior and the data differ too much in size. Rescale one of them.")
