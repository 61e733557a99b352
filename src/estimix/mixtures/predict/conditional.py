"""The distribution of the response given the covariates, for a set of rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from estimix.aliases import Floats, Ints
from estimix.families.skewtnorm import moments
from estimix.families.skewtnorm.mixed import mixture_log_tails, mixture_quantile
from estimix.families.skewtnorm.pointwise import log_density
from estimix.families.skewtnorm.sampling import draw
from estimix.mixtures.model.layout import SKEW, TAIL, Layout
from estimix.mixtures.model.parameters import softmax
from estimix.mixtures.model.sample import Sample

CHUNK_ROWS = 16_384  # whose temporaries stay in cache


@dataclass(frozen=True)
class Conditional:
    """``location``, ``sigma`` and ``proportions`` are k x n; ``skew`` and ``df`` have k entries.

    A part that is the same on every row is a read-only broadcast. A row of NaN gives NaN.
    """

    location: Floats
    sigma: Floats
    proportions: Floats
    skew: Floats
    df: Floats
    index: pd.Index

    def take(self, rows: slice | Ints) -> "Conditional":
        parts = (values[:, rows] for values in (self.location, self.sigma, self.proportions))
        return Conditional(*parts, self.skew, self.df, self.index[rows])  # type: ignore[call-arg]

    def chunks(self) -> Iterator[slice]:
        return (slice(start, start + CHUNK_ROWS) for start in range(0, self.location.shape[1], CHUNK_ROWS))

    def standard_means(self) -> Floats:
        """How many sigmas each component's mean lies above its location."""
        if (self.df <= 1).any():
            raise ValueError(
                f"The response has no mean, because df is {self.df.min():.3g}, and a mean needs df > 1. "
                "Use the median() or quantile() of fit.distribution()."
            )
        return moments.mean(self.df, self.skew) if self.skew.any() else np.zeros(len(self.df))

    def mean(self) -> Floats:
        offsets = self.standard_means()
        mean = np.einsum("jn,jn->n", self.proportions, self.location)
        if offsets.any():
            mean += np.einsum("j,jn,jn->n", offsets, self.proportions, self.sigma)
        return mean

    def variance(self) -> Floats:
        """Within the components plus between them, which unlike E[y^2] - mean^2 cannot cancel."""
        offsets, spreads = self.standard_means()[:, None], moments.variance(self.df, self.skew)[:, None]
        out = self.mean()
        if np.isinf(spreads).any():
            return np.where(np.isnan(out), np.nan, np.inf)
        with np.errstate(over="ignore", invalid="ignore"):
            for rows in self.chunks():
                sigma = self.sigma[:, rows]
                squares = spreads * sigma**2 + (self.location[:, rows] + offsets * sigma - out[rows]) ** 2
                out[rows] = np.einsum("jn,jn->n", self.proportions[:, rows], squares)
        self.require_defined(out, "variance")
        return out

    def require_defined(self, values: Floats, what: str, y: Floats | float = 0.0) -> None:
        """Refuses a NaN that overflow has made, as it would pass for a row with a missing value."""
        undefined = np.isnan(values)
        if undefined.any() and (undefined := undefined & ~np.isnan(self.location[0]) & ~np.isnan(y)).any():
            row = self.index[undefined.argmax()]
            raise ValueError(f"Row {row} is so far from the fitted data that its {what} overflows.")

    def log_joint(self, y: Floats, rows: slice = slice(None)) -> Floats:
        """The log of each component's proportion times its density, k x n."""
        proportions = self.proportions[:, rows]
        out = np.empty(proportions.shape)
        with np.errstate(divide="ignore"):
            log_proportions = np.log(_unrepeated(proportions))
        for j, sigma in enumerate(_unrepeated(self.sigma[:, rows])):
            density = log_density(y[rows], self.df[j], self.skew[j], self.location[j, rows], sigma)
            np.add(density, log_proportions[j], out=out[j])
        return out

    def log_density(self, y: Floats) -> Floats:
        out = np.empty(len(y))
        with np.errstate(divide="ignore"):
            for rows in self.chunks():
                joint = self.log_joint(y, rows)
                top = np.maximum(joint.max(axis=0), -np.finfo(float).max)
                out[rows] = top + np.log(np.exp(joint - top).sum(axis=0))
        return out

    def membership(self, y: Floats) -> Floats:
        """Each component's probability given the response, k x n."""
        out = np.empty(self.location.shape)
        with np.errstate(invalid="ignore"):
            for rows in self.chunks():
                out[:, rows] = softmax(self.log_joint(y, rows), axis=0)
        self.require_defined(out[0], "membership", y)
        return out

    def log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        """The logs of the probabilities below and above y."""
        return mixture_log_tails(y, self.proportions.T, self.location.T, self.sigma.T, self.df, self.skew)

    def quantile(self, probability: float) -> Floats:
        return mixture_quantile(
            probability, self.proportions.T, self.location.T, self.sigma.T, self.df, self.skew
        )

    def normal_scores(self, y: Floats) -> Floats:
        """The standard normal values with y's tail probabilities. The smaller tail's log never underflows."""
        below, above = self.log_tails(y)
        scores = np.minimum(below, above)
        below -= above
        return np.copysign(special.ndtri_exp(scores, out=scores), below, out=scores)

    def draw(self, rng: np.random.Generator) -> Floats:
        out = np.empty(self.location.shape[1])
        for rows in self.chunks():
            part, bounds = out[rows], _unrepeated(self.proportions[:-1, rows]).cumsum(axis=0)
            chosen = (rng.random(len(part)) > bounds).sum(axis=0)
            for j, (location, sigma) in enumerate(
                zip(self.location[:, rows], self.sigma[:, rows], strict=True)
            ):
                own = np.flatnonzero(chosen == j)
                part[own] = location[own] + sigma[own] * draw(rng, self.df[j], self.skew[j], len(own))
        return out


def on_sample(
    theta: Floats, layout: Layout, sample: Sample, index: pd.Index, rows: slice | Ints = slice(None)
) -> Conditional:
    """The distribution on rows of a whitened sample."""
    coefficients = {part: theta[:, span] for part, span in layout.span.items()}
    coefficients["location"] = sample.origin + sample.unit * coefficients["location"]
    linear = {part: _predictor(own, sample, part, rows) for part, own in coefficients.items()}
    return _from_predictors(linear, theta, layout, index)


def sigma_on_sample(theta: Floats, layout: Layout, sample: Sample) -> Floats:
    """The scales alone, k x n, which spares a pass over the location's columns."""
    return _across(_sigma(_predictor(theta[:, layout.span["scale"]], sample, "scale")), sample.rows)


def _predictor(coefficients: Floats, sample: Sample, part: str, rows: slice | Ints = slice(None)) -> Floats:
    return coefficients if sample.columns[part] is None else coefficients @ sample.matrix(part)[:, rows]


def _sigma(log_variance: Floats) -> Floats:
    sigma = log_variance / 2
    return np.exp(sigma.clip(-700, 700, out=sigma), out=sigma)


def on_new_rows(
    theta: Floats, layout: Layout, sample: Sample, matrices: Mapping[str, Floats], index: pd.Index
) -> Conditional:
    """The distribution on rows in the user's own columns. One missing value blanks its whole row."""
    linear = {part: sample.bases[part].to_user(theta[:, span]) for part, span in layout.span.items()}
    missing = np.zeros(len(index), dtype=bool)
    for part in linear:
        if part == "location" or sample.columns[part] is not None:
            linear[part] = linear[part] @ matrices[part].T
            missing |= np.isnan(linear[part][0])
    if missing.any():
        linear = {part: np.where(missing, np.nan, values) for part, values in linear.items()}
    return _from_predictors(linear, theta, layout, index)


def repeated(conditional: Conditional, index: pd.Index) -> Conditional:
    """One row's distribution, once for each entry of ``index``."""
    names = ("location", "sigma", "proportions")
    parts = {name: _across(getattr(conditional, name), len(index)) for name in names}
    return replace(conditional, index=index, **parts)


def _from_predictors(
    linear: dict[str, Floats], theta: Floats, layout: Layout, index: pd.Index
) -> Conditional:
    """Each predictor is k x n, or k x 1 if it is constant."""
    sigma = _sigma(linear["scale"])
    location, sigma, proportions = (
        _across(values, len(index)) for values in (linear["location"], sigma, softmax(linear["gate"], axis=0))
    )
    with np.errstate(divide="ignore", over="ignore"):
        df = 1 / theta[:, TAIL] if layout.estimates_df else np.full(layout.k, layout.df)
    return Conditional(location, sigma, proportions, theta[:, SKEW].copy(), df, index)


def _across(values: Floats, count: int) -> Floats:
    return values if values.shape[1] == count else np.broadcast_to(values, (len(values), count))


def _unrepeated(values: Floats) -> Floats:
    """A broadcast part as the one column that it repeats."""
    return values[:, :1] if values.strides[1] == 0 else values
