"""The distribution of the response given the covariates: for fits, for posteriors, and for matching."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from estimix.aliases import Floats, Ints
from estimix.design import Observation
from estimix.families.base import Family, Values, from_smaller_tail, log_mixture, on_rows, take_rows
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parameters import effects_root, user_table
from estimix.mixtures.model.parts import softmax
from estimix.mixtures.model.response import ONE_TRIAL
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.model.smooth_columns import Matrix, SmoothMatrix, predictor
from estimix.mixtures.predict.ranges import log_within
from estimix.mixtures.predict.subjects import Subjects, grouped, realised, row_membership, with_random_effects

CHUNK_ROWS = 16_384  # whose temporaries stay in cache
# Not a seed that users choose, or the randomised residuals of simulated data could follow a covariate.
RESIDUAL_SEED = 314_159_265


@dataclass(frozen=True)
class Conditional:
    """A mixture on each of n rows. Arrays are k x n, after an optional axis of draws.

    All but the location are k x 1 where they are the same on every row. ``zero`` is the chance of an extra
    zero, or None. A row whose location is NaN gives NaN. Tails and quantiles need the draws ``pooled``.

    With an ``observation``, the ``y`` of densities, membership and normal scores must be its own, and stands
    for what was seen. Moments, tails, quantiles and draws are always those of the latent response.

    With ``subjects``, membership and draws go by group. All else is of each row alone.
    """

    family: Family
    at: Values
    proportions: Floats
    zero: Floats | None
    index: pd.Index
    observation: Observation | None = None
    subjects: Subjects | None = None

    def __len__(self) -> int:
        return self.at.location.shape[-1]

    def across(self, values: Floats) -> Floats:
        """A read-only broadcast with a value for each component and row."""
        return np.broadcast_to(values, self.at.location.shape)

    def latent(self) -> "Conditional":
        """The same distribution, for any ``y``."""
        return self if self.observation is None else replace(self, observation=None)

    def given(self, y: Floats) -> tuple["Conditional", Floats]:
        """The distribution and the ``y`` that its densities take, for values that a user gave."""
        return self.latent(), y

    def take(self, rows: slice | Ints) -> Self:
        return replace(
            self,
            at=on_rows(self.at, rows),
            proportions=take_rows(self.proportions, rows),
            zero=None if self.zero is None else take_rows(self.zero, rows),
            index=self.index[rows],
            observation=None if self.observation is None else self.observation.take(rows),
            subjects=None if self.subjects is None else self.subjects.take(rows),
        )

    def labelled(self, index: pd.Index) -> Self:
        return replace(self, index=index)

    def repeated(self, index: pd.Index) -> Self:
        """One row's distribution, once for each entry of ``index``."""
        location = np.broadcast_to(self.at.location, (*self.at.location.shape[:-1], len(index)))
        return replace(self, at=self.at._replace(location=location), index=index, subjects=None)

    def pooled(self) -> "Conditional":
        """The average over the draws, as one mixture with a component for each draw's each."""
        draws = self.at.location.shape[:-1]

        def flat(values: Floats) -> Floats:
            return np.broadcast_to(values, (*draws, values.shape[-1])).reshape(math.prod(draws), -1)

        at = self.at.map_parts(flat)
        zero = None if self.zero is None else flat(self.zero)
        return Conditional(self.family, at, flat(self.proportions) / draws[0], zero, self.index)

    def flattened(self) -> "Conditional":
        """A row for each draw's each."""
        draws, k, n = self.at.location.shape

        def flat(values: Floats) -> Floats:
            return self.across(values).swapaxes(0, 1).reshape(k, -1)

        at = self.at.map_parts(flat)._replace(trials=np.resize(self.at.trials, draws * n))
        if not (self.family.skewed or self.family.heavy_tailed):  # a constant shape has quicker tails
            at = at._replace(skew=at.skew[:, :1], df=at.df[:, :1])
        zero = None if self.zero is None else flat(self.zero)
        return Conditional(self.family, at, flat(self.proportions), zero, pd.RangeIndex(draws * n))

    def pooled_within(self, floor: Floats, ceiling: Floats) -> "Conditional":
        """Each draw is truncated before they are averaged, which weights it by one over its mass."""
        log_mass = self.log_within(floor, ceiling)
        weights = np.exp(log_mass.min(axis=0) - log_mass)[:, None]
        return replace(self, proportions=self.proportions * weights / weights.mean(axis=0)).pooled()

    def pooled_as_seen(self) -> "Conditional":
        """`pooled`, with its ``observation`` kept."""
        seen = self.observation
        if seen is None or seen.floor is None or seen.ceiling is None:
            return replace(self.pooled(), observation=seen)
        return replace(self.pooled_within(seen.floor, seen.ceiling), observation=seen)

    def mixed(self, values: Floats) -> Floats:
        """The average over the components."""
        if values.shape[-2] == 1:
            return self.across(values)[..., 0, :].copy()
        return np.einsum("...jn,...jn->...n", self.across(self.proportions), self.across(values))

    # Moments.

    @property
    def has_mean(self) -> bool:
        at = self.at._replace(location=np.zeros((1, 1)))
        return bool((np.isfinite(self.family.mean(at)) | np.isnan(sum(at[1:]))).all())

    def component_means(self) -> Floats:
        """Not finite where there is none."""
        means = self.family.mean(self.at)
        return means if self.zero is None else (1 - self.zero) * means

    def mean(self) -> Floats:
        with np.errstate(invalid="ignore"):
            mean = self.mixed(self.component_means())
        if not np.isfinite(mean).all() and not self.has_mean:
            raise ValueError(
                f"The response has no mean, because {self.family.why_no_mean(self.at)}. "
                "Use predict(of='median'), or the quantile() of distribution()."
            )
        return mean

    def variance(self) -> Floats:
        variance = self.variance_about(self.mean())
        self.require_defined(variance, "variance")
        return variance

    def variance_about(self, mean: Floats) -> Floats:
        """Within the components plus between them, which unlike E[y^2] - mean^2 cannot cancel."""
        with np.errstate(over="ignore", invalid="ignore"):
            means, squares = self.family.mean(self.at), self.family.variance(self.at)
            squares = squares + (means - mean[..., None, :]) ** 2
            if self.zero is not None:
                squares = (1 - self.zero) * squares + self.zero * mean[..., None, :] ** 2
            return self.mixed(squares)

    def require_defined(self, values: Floats, what: str, y: Floats | float = 0.0) -> None:
        """Refuses a NaN that overflow has made, as it would pass for a row with a missing value."""
        undefined = np.isnan(values)
        if undefined.any() and (undefined := undefined & ~np.isnan(self.at.location[..., 0, :] + y)).any():
            row = self.index[undefined.argmax() % len(self)]
            raise ValueError(f"Row {row} is so far from the fitted data that its {what} overflows.")

    # Densities.

    def component_log_densities(self, y: Floats) -> Floats:
        """For a censored or rounded row, the log-probability of its interval. Truncation is left out."""
        seen = self.observation
        if seen is None or (exact := seen.exact).all():
            return self._exact_log_densities(y)
        out, rows = np.empty(self.at.location.shape), np.flatnonzero(~exact)
        below, above = seen.below[rows], seen.above[rows]
        out[..., rows] = self.take(rows).component_log_within(y[rows] + below, y[rows] + above, above - below)
        if len(rows := np.flatnonzero(exact)):
            out[..., rows] = self.take(rows)._exact_log_densities(y[rows])
        return out

    def component_log_within(self, low: Floats, high: Floats, width: Floats | None) -> Floats:
        values = log_within(self.family, self.at, low, high, width)
        if self.zero is None:
            return values
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.logaddexp(values + np.log1p(-self.zero), np.log(self.zero * ((low <= 0) & (high >= 0))))

    def log_within(self, low: Floats, high: Floats, width: Floats | None = None) -> Floats:
        """log P(low <= Y <= high), of the latent response."""
        return log_mixture(self.proportions, self.component_log_within(low, high, width))

    def beside(self, y: Floats, side: int) -> Floats:
        """The end of a range that stops just short of y, below it or above. Only a mass at y needs a step."""
        if self.family.discrete:
            return side * np.floor(side * y) + side
        return y if self.zero is None else np.where(y == 0, side * np.finfo(float).tiny, y)

    def _exact_log_densities(self, y: Floats) -> Floats:
        values = self.family.log_density(y, self.at)
        if self.zero is None:
            return values
        with np.errstate(divide="ignore", invalid="ignore"):
            values = values + np.log1p(-self.zero)
            at_zero = np.logaddexp(values, np.log(self.zero)) if self.family.discrete else np.log(self.zero)
        return np.where((y == 0) & ~np.isnan(values), at_zero, values)

    def log_joint(self, y: Floats) -> Floats:
        """The log of each component's proportion times its density."""
        with np.errstate(divide="ignore"):
            return self.component_log_densities(y) + np.log(self.proportions)

    def log_density(self, y: Floats) -> Floats:
        return self.by_chunks(lambda some, y: some._log_density(y), y)

    def _log_density(self, y: Floats) -> Floats:
        """The mixture is truncated as a whole, so its proportions are those of the population."""
        values, seen = log_mixture(self.proportions, self.component_log_densities(y)), self.observation
        if seen is None or seen.floor is None or seen.ceiling is None:
            return values
        return values - self.log_within(seen.floor, seen.ceiling)

    def membership(self, y: Floats) -> Floats:
        """Each component's probability given the response. NaN where no component can give it."""
        if self.subjects is not None:
            return row_membership(self, y)
        with np.errstate(invalid="ignore"):
            return self.by_chunks(lambda some, y: softmax(some.log_joint(y), axis=-2), y)

    def by_chunks(self, compute: Callable[[Self, Floats], Floats], y: Floats) -> Floats:
        if len(self) <= CHUNK_ROWS:
            return compute(self, y)
        return np.concatenate([compute(self.take(rows), y[rows]) for rows in self._chunks()], axis=-1)

    def _chunks(self) -> Iterator[slice]:
        return (slice(start, start + CHUNK_ROWS) for start in range(0, len(self), CHUNK_ROWS))

    # Tails.

    def _apart_from_zero(self) -> tuple[Floats, Floats]:
        """The chance of an extra zero, and the proportions given that there is none."""
        assert self.zero is not None
        rest = self.proportions * np.maximum(1 - self.zero, 1e-300)
        return (self.proportions * self.zero).sum(axis=0), rest / rest.sum(axis=0)

    def log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        """log P(Y <= y) and log P(Y > y)."""
        if self.zero is None:
            return self.family.mixed_log_tails(y, self.proportions, self.at)
        zero, proportions = self._apart_from_zero()
        with np.errstate(divide="ignore", invalid="ignore"):
            below, above = (
                tail + np.log1p(-zero) for tail in self.family.mixed_log_tails(y, proportions, self.at)
            )
            below, above = (
                np.logaddexp(below, np.log(zero * (y >= 0))),
                np.logaddexp(above, np.log(zero * (y < 0))),
            )
        return from_smaller_tail(below, above)

    def quantile(self, probability: Floats | float) -> Floats:
        p = np.asarray(probability, dtype=float)
        if self.zero is None:
            return self.family.mixed_quantile(p, self.proportions, self.at)
        zero, proportions = self._apart_from_zero()
        negative = np.exp(self.log_tails(np.full(len(self), -np.finfo(float).tiny))[0])
        with np.errstate(divide="ignore", invalid="ignore"):
            rest = np.clip(np.where(p < negative, p, p - zero) / (1 - zero), 0, 1)
        found = self.family.mixed_quantile(rest, proportions, self.at)
        return np.where((p >= negative) & (p <= negative + zero), 0.0, found)

    def normal_scores(
        self, y: Floats, rng: np.random.Generator | None = None, share: float | None = None
    ) -> Floats:
        """The standard normal values with y's `split_tails`."""
        at = self.at
        if self.family.is_normal and len(at.location) == 1 and self.zero is None and self.observation is None:
            with np.errstate(over="ignore"):
                return (self.family.link(y, at.trials) - at.location[0]) / at.sigma[0]
        return normal_scores_of(*self.split_tails(y, rng, share))

    def split_tails(
        self, y: Floats, rng: np.random.Generator | None = None, share: float | None = None
    ) -> tuple[Floats, Floats]:
        """The log-probabilities below and above what was seen.

        Where y or its interval has a probability, a random share counts as below (Dunn and Smyth 1996),
        unless that ``share`` is given.
        """
        seen = self.observation
        below, above = self._tails_within_limits(y if seen is None else y + seen.above)
        if self.is_randomised:
            shares = share or 1 - (rng or np.random.default_rng(RESIDUAL_SEED)).random(len(self))
            before = self._tails_within_limits(self.beside(y if seen is None else y + seen.below, -1))
            with np.errstate(divide="ignore", invalid="ignore"):
                below, above = (
                    np.logaddexp(own + np.log(shares), earlier + np.log1p(-shares))
                    for own, earlier in zip((below, above), before, strict=True)
                )
        return below, above

    @property
    def is_randomised(self) -> bool:
        has_intervals = self.observation is not None and not self.observation.exact.all()
        return self.family.discrete or self.zero is not None or has_intervals

    def _tails_within_limits(self, y: Floats) -> tuple[Floats, Floats]:
        seen = self.observation
        if seen is None or seen.floor is None or seen.ceiling is None:
            return self.log_tails(y)
        return self.truncated_log_tails(y, seen.floor, seen.ceiling)

    def truncated_log_tails(self, y: Floats, floor: Floats, ceiling: Floats) -> tuple[Floats, Floats]:
        """`log_tails`, given that the response lies within these limits."""
        below = self.log_within(floor, np.minimum(y, ceiling))
        above = self.log_within(np.maximum(self.beside(y, 1), floor), ceiling)
        with np.errstate(invalid="ignore"):
            whole = np.logaddexp(below, above)
            return from_smaller_tail(below - whole, above - whole)

    def draw(self, rng: np.random.Generator) -> Floats:
        if self.subjects is not None:
            return realised(self, rng).draw(rng)
        return self.by_chunks(lambda some, _: some._draw(rng), np.broadcast_to(0.0, len(self)))

    def of_components(self, at: Values, chosen: Ints) -> tuple[Values, Floats | None]:
        """``at`` and the chance of an extra zero, in the one component that is chosen for each row."""
        n = len(self)

        def of_chosen(values: Floats) -> Floats:
            if values.shape[-1] == 1 and (values == values[..., :1, :]).all():
                return values[..., :1, :]
            if chosen.ndim == 2:  # flat places are several times quicker
                return values.take(chosen if values.shape[1] == 1 else chosen * n + np.arange(n))
            return np.take_along_axis(values, chosen, axis=-2)

        return at.map_parts(of_chosen), None if self.zero is None else of_chosen(self.zero)

    def _draw(self, rng: np.random.Generator) -> Floats:
        *draws, k, n = self.at.location.shape
        at, zero, shape = self.at, self.zero, (*draws, 1, n)
        if k > 1:
            bounds = self.proportions[..., :-1, :].cumsum(axis=-2)
            at, zero = self.of_components(at, (rng.random(shape) > bounds).sum(axis=-2, keepdims=True))
        missing = np.isnan(at.location)
        if missing.any():  # generators refuse a NaN
            at = Values(*(np.where(np.isnan(values), 1.0, values) for values in at))
        y = self.family.draw(rng, at._replace(location=np.broadcast_to(at.location, shape)))
        if zero is not None:
            y = np.where(rng.random(shape) < zero, 0.0, y)
        return (np.where(missing, np.nan, y) if missing.any() else y)[..., 0, :]


def normal_scores_of(below: Floats, above: Floats) -> Floats:
    """From the logs of both tails. The smaller one never underflows."""
    scores = np.minimum(below, above)
    return np.copysign(special.ndtri_exp(scores, out=scores), below - above, out=scores)


def on_sample(
    theta: Floats, layout: Layout, sample: Sample, index: pd.Index, rows: slice | Ints = slice(None)
) -> Conditional:
    """The distribution on rows of a whitened sample, under one theta or a stack of them."""
    own, repeats = ungrouped_on_sample(theta, layout, sample, index, rows), sample.within_weights
    if (groups := sample.groups) is None:
        return own
    return grouped(own, groups.codes[rows], groups.count, None if repeats is None else repeats[rows])


def ungrouped_on_sample(
    theta: Floats,
    layout: Layout,
    sample: Sample,
    index: pd.Index,
    rows: slice | Ints,
    root: Floats | None = None,
) -> Conditional:
    table = user_table(theta, layout, sample.coordinates)
    linear = {name: predictor_on_sample(name, theta, table, layout, sample, rows) for name in layout.parts}
    trials, seen = (
        ONE_TRIAL if sample.trials is None else sample.row_trials[rows],
        sample.observation,
    )
    own = _from_predictors(linear, layout, trials, index, None if seen is None else seen.take(rows))
    if not layout.effects:
        return own
    restore = sample.coordinates.unit * sample.coordinates.bases["random"].inverse.T
    root = effects_root(table, layout) if root is None else root
    return with_random_effects(own, restore @ sample.matrix("random", rows), root)


def predictor_on_sample(
    name: str, theta: Floats, table: Floats, layout: Layout, sample: Sample, rows: slice | Ints = slice(None)
) -> Floats:
    """A part's linear predictor in the user's units, or a constant's reported value."""
    part, coordinates = layout.parts[name], sample.coordinates
    if not part.varies:
        linear = table[..., part.span]
    elif name == "location":
        linear = sample.times(name, coordinates.origin + coordinates.unit * theta[..., part.span], rows)
    else:
        linear = sample.times(name, theta[..., part.span], rows)
    if name in sample.level_terms and sample.level_effects is not None:
        unit = coordinates.unit if name == "location" else 1.0
        linear += unit * sample.level_effects.shifts(name, sample.level_terms, rows)
    return linear + sample.offsets[name][: sample.rows][rows] if name in sample.offsets else linear


def on_new_rows(
    table: Floats,
    layout: Layout,
    matrices: Mapping[str, Matrix],
    index: pd.Index,
    offsets: Mapping[str, Floats] | None = None,
    trials: Floats | None = None,
    observation: Observation | None = None,
    root: Floats | None = None,
) -> Conditional:
    """The distribution on rows in the user's own columns, under one table or a stack of them.

    One missing value blanks its whole row. ``root``, of the effects' covariance, is by default the table's.
    """
    linear, trials = {}, ONE_TRIAL if trials is None else trials
    missing = np.broadcast_to(np.isnan(trials), len(index))
    for name, part in layout.parts.items():
        linear[name] = table[..., part.span]
        if part.varies or name == "location":
            linear[name] = predictor(linear[name], matrix := matrices[name])
            if isinstance(matrix, SmoothMatrix) and matrix.effects and matrix.level_terms:
                linear[name] += matrix.effects.shifts(name, {name: matrix.level_terms})
            if offsets and name in offsets:
                linear[name] += offsets[name]
            missing = missing | np.isnan(linear[name].reshape(-1, len(index) or 1)[:1]).any(axis=0)
    if layout.effects:
        missing = missing | np.isnan(matrices["random"][:]).any(axis=1)
    if missing.any():
        linear = {
            name: np.where(missing, np.nan, values) if name in ("location", "scale", "gate") else values
            for name, values in linear.items()
        }
    own = _from_predictors(linear, layout, trials, index, observation)
    if not layout.effects:
        return own
    root = effects_root(table, layout) if root is None else root
    return with_random_effects(own, matrices["random"][:].T, root)


def _from_predictors(
    linear: dict[str, Floats],
    layout: Layout,
    trials: Floats,
    index: pd.Index,
    observation: Observation | None,
) -> Conditional:
    location = linear["location"]
    if location.shape[-1] != len(index):
        location = np.broadcast_to(location, (*location.shape[:-1], len(index)))
    sigma, skew, df = (layout.parts[name].natural(linear[name]) for name in ("scale", "skew", "df"))
    proportions = softmax(linear["gate"], axis=-2) if layout.gated else linear["gate"]
    zero = special.expit(linear["zero"]) if layout.parts["zero"].free else None
    at = Values(location, sigma, skew, df, trials)
    return Conditional(layout.family, at, proportions, zero, index, observation)
