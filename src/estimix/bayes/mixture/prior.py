"""A mixture's prior in numbers: what the user gave, defaults free of units, and the form that the core reads.

Every component has the same prior, so the posterior does not depend on how components are numbered.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from estimix.aliases import Floats
from estimix.bayes.mixture.tables import SKEW
from estimix.bayes.prior import Prior
from estimix.bayes.scaled_prior import by_coefficient, coefficient_prior, variance_prior
from estimix.bayes.sketch import Sketch
from estimix.mixtures.model.coordinates import Basis
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.rows import Sample
from estimix.report.numbers import format_number
from estimix.report.summary import Column, Table

# Default standard deviations. Those of slopes are for uncorrelated columns with a mean square of 1.
LEVEL_WIDTH, SCALE_WIDTH, GATE_WIDTH, SKEW_WIDTH = 3.0, 1.0, 2.5, 5.0
DF_SHAPE, DF_RATE = 2.0, 0.1
CONCENTRATION = 4.0  # enough to keep a component from emptying, and so roaming over its prior
FLAT_WIDTH = 1e5  # of the normal prior along a direction that has another prior instead


class CorePrior(NamedTuple):
    """One component's factor of the prior, in theta's coordinates. The whole is the product over components.

    ``root @ (row - mean)`` is standard normal, and ``root`` is upper triangular. What the components share
    has a k-th of its log density here. A shape or concentration of 0 switches its term off.
    """

    mean: Floats
    root: Floats
    level_shape: float
    level_scale: float
    df_shape: float
    df_rate: float
    concentration: float
    skew_share: float


class Normal(NamedTuple):
    """Whitened coefficients distributed as ``mean + factor @ z``, for standard normal z."""

    mean: Floats
    factor: Floats


class MixturePrior:
    """The prior of one model on one data set: ``core`` to sample with, ``table`` and ``notes`` to print."""

    def __init__(self, prior: Prior, sketch: Sketch, layout: Layout, sample: Sample) -> None:
        self.notes: list[str] = []
        self._rows: list[tuple[str, float, float, str]] = []
        self._heading = "Normal priors" + ", the same for each component" * (layout.k > 1)
        prior = _plain_names(prior, layout)
        with np.errstate(all="ignore"):
            level_shape, level_scale = self._inverse_gamma(prior, sketch, layout, sample)
            normals = {
                "location": self._location(prior, sketch, sample),
                "scale": self._scale(prior, layout, sample, flat_level=level_shape > 0),
            }
            if layout.gated:
                normals["gate"] = self._gate(prior, layout, sample)
            mean, root = _stack(normals, layout)
        if layout.family.skewed:
            mean[SKEW], root[SKEW, SKEW] = self._skew(prior)
        # The root's last rows in each part are the shared coefficients' marginal prior, which counts once.
        root[layout.tied] /= math.sqrt(layout.k)
        self.core = CorePrior(
            mean,
            root,
            level_shape,
            level_scale,
            *self._df(prior, layout),
            self._concentration(prior, layout),
            1 / layout.k if layout.tied[SKEW] else 1.0,
        )

    @property
    def table(self) -> Table:
        names, means, widths, sources = zip(*self._rows, strict=True)
        columns = {"Mean": Column(means, errors=widths), "SD": widths, "Source": sources}
        return Table(names, columns, heading=self._heading)

    def _list(self, part: str, names: Iterable[str], moments: Floats, defaulted: np.ndarray) -> None:
        for name, mean, width, default in zip(names, *moments, defaulted, strict=True):
            self._rows.append((f"{part}:{name}", mean, width, "default" if default else "given"))

    def _location(self, prior: Prior, sketch: Sketch, sample: Sample) -> Normal:
        normal, basis = coefficient_prior(prior, sketch), sample.coordinates.bases["location"]
        self._list("location", sketch.names, np.array([normal.centres, normal.widths]), normal.defaulted)
        if normal.centred:
            self.notes.append("The location intercept's prior is on the location at the covariates' means.")
        return Normal(basis.to_whitened(normal.mean), basis.inverse @ normal.factor)

    def _scale(self, prior: Prior, layout: Layout, sample: Sample, flat_level: bool) -> Normal:
        means, basis, names = (
            sample.means["scale"],
            sample.coordinates.bases["scale"],
            layout.columns["scale"],
        )
        level = np.outer(means, means)
        slopes = np.eye(len(means)) - level
        default = Normal(-sample.coordinates.scale_offset * means, SCALE_WIDTH * slopes + LEVEL_WIDTH * level)
        centres = by_coefficient("scale_mean", prior.scale_mean, names)
        variances = by_coefficient("scale_variance", prior.scale_variance, names)
        normal, defaulted = _overridden(default, centres, variances, basis)
        # The columns that form the constant have no normal prior of their own under an inverse gamma.
        shown = ~(flat_level & (np.abs(basis.matrix @ means) > 1e-7 * np.hypot.reduce(basis.matrix, axis=1)))
        self._list("scale", np.array(names)[shown], _moments(normal, basis)[:, shown], defaulted[shown])
        if defaulted.any() and len(names) > 1:
            self.notes.append(
                f"Default scale priors are correlated: SD {SCALE_WIDTH:g} for each standardised, "
                f"uncorrelated covariate{'' if flat_level else f', and {LEVEL_WIDTH:g} at their means'}."
            )
        if flat_level:
            return Normal(normal.mean, np.column_stack([slopes @ normal.factor, FLAT_WIDTH * means]))
        return normal

    def _inverse_gamma(
        self, prior: Prior, sketch: Sketch, layout: Layout, sample: Sample
    ) -> tuple[float, float]:
        """The prior of sigma^2 at the covariates' means, if the user asked for an inverse gamma."""
        if prior.sigma2_shape is None and prior.sigma2_scale is None:
            return 0.0, 0.0
        if abs(sample.means["scale"] @ sample.means["scale"] - 1) > 1e-8:
            raise ValueError(
                "The prior's sigma2_shape and sigma2_scale need an intercept in the scale model. "
                "Use scale_mean and scale_variance."
            )
        if any(isinstance(given, dict) and "Intercept" in given for given in prior.of_scale):
            raise ValueError(
                "The prior gives both sigma2 and the scale's 'Intercept' a distribution. Drop one."
            )
        shape, scale = variance_prior(prior, sketch)
        self.notes.append(
            "Prior of sigma^2 at the covariates' means: inverse gamma, "
            f"shape {format_number(shape)}, scale {format_number(scale)}."
        )
        share = 1 / layout.k if layout.tied[layout.span["scale"]].all() else 1.0
        return share * shape, share * scale / sample.coordinates.unit / sample.coordinates.unit

    def _gate(self, prior: Prior, layout: Layout, sample: Sample) -> Normal:
        basis, names = sample.coordinates.bases["gate"], layout.columns["gate"]
        default = Normal(np.zeros(len(names)), GATE_WIDTH * np.eye(len(names)))
        variances = by_coefficient("gate_variance", prior.gate_variance, names)
        normal, defaulted = _overridden(default, np.full(len(names), np.nan), variances, basis)
        self._list("gate", names, _moments(normal, basis), defaulted)
        self.notes.append("The gate's prior holds for the log odds between any two components.")
        # Log odds are differences of independent terms, each with half the variance.
        return Normal(normal.mean, normal.factor / math.sqrt(2))

    def _skew(self, prior: Prior) -> tuple[float, float]:
        """The mean, and the inverse of the standard deviation."""
        mean, width = prior.skew_mean or 0.0, math.sqrt(prior.skew_variance or SKEW_WIDTH**2)
        if width < 1e-8 or abs(mean) > 1e6:
            raise ValueError(
                "The prior's skew_variance must be at least 1e-16, and skew_mean within 1e6 of 0."
            )
        default = prior.skew_mean is None and prior.skew_variance is None
        self._rows.append(("skew", mean, width, "default" if default else "given"))
        return mean, 1 / width

    def _df(self, prior: Prior, layout: Layout) -> tuple[float, float]:
        if not layout.estimates_df:
            return 0.0, 0.0
        shape, rate = prior.df_shape or DF_SHAPE, prior.df_rate or DF_RATE
        kind = "Default prior" if prior.df_shape is None and prior.df_rate is None else "Prior"
        self.notes.append(f"{kind} of df: gamma, shape {format_number(shape)}, rate {format_number(rate)}.")
        sharing = layout.k if layout.tied[-1] else 1
        return shape / sharing, rate / sharing

    def _concentration(self, prior: Prior, layout: Layout) -> float:
        if layout.k == 1 or layout.gated:
            return 0.0
        value = prior.concentration or CONCENTRATION
        kind = "Default prior" if prior.concentration is None else "Prior"
        self.notes.append(f"{kind} of the proportions: Dirichlet, concentration {format_number(value)}.")
        return value


def _plain_names(prior: Prior, layout: Layout) -> Prior:
    """Keys such as 'location:hp' as column names. With one component, 'location[0]:hp' serves too."""
    fields = {"mean": "location", "variance": "location", "gate_variance": "gate"}
    fields |= {"scale_mean": "scale", "scale_variance": "scale"}

    def plain(field: str, key: object) -> object:
        found = re.fullmatch(rf"{fields[field]}(\[\d+\])?:(.+)", str(key))
        if found is None or key in layout.columns[fields[field]]:
            return key
        if found[1] and (layout.k > 1 or found[1] != "[0]"):
            raise ValueError(
                f"The prior's {field} names {key!r}, but all components have one prior. Name {found[2]!r}."
            )
        return found[2]

    named = {field: given for field in fields if isinstance(given := getattr(prior, field), dict)}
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


def _stack(normals: dict[str, Normal], layout: Layout) -> tuple[Floats, Floats]:
    """The mean of a row of theta, and the triangular root of its precision."""
    mean, root = np.zeros(layout.width), np.zeros((layout.width, layout.width))
    for part, normal in normals.items():
        span = layout.span[part]
        if np.abs(normal.factor).max() < 1e100:
            inverse, singular = linalg.lapack.dtrtri(linalg.rq(normal.factor, mode="economic")[0])
            mean[span], root[span, span] = normal.mean, inverse
            if not singular and np.abs(inverse).max() < 1e12 and np.abs(normal.mean).max() < 1e12:
                continue
        raise ValueError(f"The {part} prior and the data differ too much in size. Rescale one of them.")
    return mean, root
