"""Starting points. They depend on what the rows hold and on the seed, not on the rows' order or units."""

from dataclasses import replace

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parameters import plain_theta
from estimix.mixtures.model.rows import Sample

MOST_SORTED_ROWS = 100_000
START_TAILS = (0.1, 0.02, 0.5)  # 1 / df
SINGLE_START_TAILS = (0.1, 1.5, 1.5, 0.5, 0.02)  # a resistant line stays so only under very heavy tails
SPARE_LINES = 22
NORMAL_MEDIAN = 0.6745  # of |z|


class Thinner:
    """Draws evenly from the rows sorted by residual, each in proportion to its weight."""

    def __init__(self, sample: Sample, rng: np.random.Generator) -> None:
        self.sample, self.rng = sample, rng
        rows: slice | Ints = slice(sample.rows)
        self.is_sorted = sample.rows <= MOST_SORTED_ROWS  # sorting more would cost more than the fit
        if not self.is_sorted:
            rows = self._one_from_each_run(MOST_SORTED_ROWS // 5)
        key = sample.y[rows].copy()
        for number, part in enumerate(sample.columns):
            if (values := sample.columns[part]) is not None:  # these break ties between different rows
                key += 1e-3 * np.sin(np.arange(len(values)) + 1 + number / 3) @ values[:, rows]
        order = np.argsort(key)
        self.order = order if isinstance(rows, slice) else rows[order]
        self.cumulative = None
        if self.is_sorted and sample.weights is not None:
            self.cumulative = sample.weights[self.order].cumsum()

    def _one_from_each_run(self, count: int) -> Ints:
        """A random row from each of ``count`` runs of equal weight."""
        places = (np.arange(count) + self.rng.random(count)) / count
        if self.sample.weights is None:
            return (places * self.sample.rows).astype(np.intp)
        cumulative = self.sample.weights.cumsum()
        return np.searchsorted(cumulative, places * cumulative[-1])

    def rows(self, count: int) -> Ints:
        quantiles = (np.arange(count) + 0.5 + 1e-7) / count  # nudged off the boundaries between rows
        if self.cumulative is None:
            return self.order[(quantiles * len(self.order)).astype(np.intp)]
        return self.order[np.searchsorted(self.cumulative, quantiles * self.cumulative[-1])]

    def subsample(self, count: int, threads: int) -> Sample:
        sample = self.sample
        if self.is_sorted or 2 * count < len(self.order):
            taken = sample.take(self.rows(count))
        else:
            taken = sample.take(self._one_from_each_run(count), threads=threads)
        # Heavy rows are drawn again and again, which adds no information.
        return replace(taken, design_effect=max(1.0, count * sample.design_effect / sample.total))


class Seeder:
    """Makes starts from a small pool of rows.

    Three in five pass each component's line through a few rows, chosen at random or far from the earlier
    lines: these find crossing lines, tight lines and remote clusters. The others shift the least-squares
    line to quantiles of its residuals, or leave it in place and spread the scales apart.
    """

    def __init__(self, thinner: Thinner, layout: Layout, rng: np.random.Generator) -> None:
        self.sample, self.layout, self.rng = thinner.sample, layout, rng
        wanted = max(200, 4 * layout.k * len(layout.columns["location"]))
        rows = thinner.rows(min(wanted, round(self.sample.total)))
        if (inside := self.sample.in_family) is not None:  # a hurdle's zeros lie on no line
            rows = thinner.rows(round(len(rows) / inside.mean()))
            rows = rows[inside[rows]] if inside[rows].any() else np.flatnonzero(inside)[:wanted]
        self.y, self.x = self.sample.y[rows], self.sample.matrix("location")[:, rows]

    def starts(self, count: int) -> Floats:
        layout, means, rng = self.layout, self.sample.means, self.rng
        several = layout.k > 1
        kind = np.arange(count) % 5
        nested = (kind == 3) & several
        lines = self._mixed_lines(kind) if several else self._single_lines(count)
        log_variances, shares = self._nearest_rows(lines)
        log_variances[nested] += 2.5 * (np.arange(layout.k) - (layout.k - 1) / 2)
        log_variances[1:] += rng.normal(0, 0.5, (count - 1, layout.k))

        theta = plain_theta(layout, self.sample, count)
        theta[..., layout.span["location"]] = lines
        self.sample.set_log_variances(theta, layout, layout.family.start_scale(log_variances))
        layout.parts["gate"].set_level(theta, np.log(shares), means)
        if layout.estimates_df:
            tails = np.resize(START_TAILS if several else SINGLE_START_TAILS, count)
            layout.parts["df"].set_level(theta, tails[:, None], means)
        for part in ("scale", "gate"):  # components may differ in nothing but these slopes
            if layout.parts[part].varies:
                slopes = theta[nested, :, layout.span[part]]
                jitter = rng.normal(0, len(means[part]) ** -0.5, slopes.shape)
                theta[nested, :, layout.span[part]] = slopes + jitter
        return layout.tidy(theta)

    def _mixed_lines(self, kind: Ints) -> Floats:
        lines = self.elemental_lines(remote=kind == 1)
        # What is left of a line parts components that a model without an intercept cannot shift.
        lines[(kind == 0) | (kind == 3)] *= 0.1
        levels = self._band_levels(int((kind == 0).sum()))
        lines[kind == 0] += levels[..., None] * self.sample.means["location"]
        return lines

    def _single_lines(self, count: int) -> Floats:
        """Least squares; then lines that resist outliers in the covariates, which heavy tails alone do not.

        One fits the rows of low leverage. The rest are random lines whose median residual is small.
        """
        lines = np.zeros((count, 1, len(self.x)))
        if count > 1:
            leverage = (self.x**2).sum(axis=0)
            central = leverage <= np.quantile(leverage, 0.6) * (1 + 1e-6)  # equal rows stay together
            lines[1] = _least_squares(self.x.T[central], self.y[central], 1e-6)
        if count > 2:
            spare = SPARE_LINES if len(self.x) <= 50 else 0  # wider lines are slow, and all hold outliers
            candidates = self.elemental_lines(np.zeros(count - 2 + spare, dtype=bool))
            middle = len(self.y) // 2
            medians = np.partition(np.abs(self.y - candidates[:, 0] @ self.x), middle)[:, middle]
            lines[2:] = candidates[np.argsort(medians)[: count - 2]]
        return lines

    def _band_levels(self, count: int) -> Floats:
        """The middles of k bands of the sorted residuals: equal bands first, and then random ones."""
        widths = self.rng.gamma(1.5, size=(count, self.layout.k))
        widths[0] = 1
        middles = (widths.cumsum(axis=1) - widths / 2) / widths.sum(axis=1, keepdims=True)
        return self.y[(middles * (len(self.y) - 1)).astype(np.intp)]

    def elemental_lines(self, remote: np.ndarray) -> Floats:
        """Lines through p rows each, which ``remote`` starts draw by squared distance from earlier lines."""
        (p, pool), k = self.x.shape, self.layout.k
        draws = self.rng.random((k, len(remote), p))
        chosen = (draws * pool).astype(np.intp)
        lines = np.empty((len(remote), k, p))
        # Many rows are seldom all of one component, so their line is shrunk toward least squares.
        ridge = 1e-6 if p <= 4 else 0.1 * p
        distances = np.full((int(remote.sum()), pool), np.inf)
        for j in range(k):
            if j > 0:
                np.minimum(distances, (self.y - lines[remote, j - 1] @ self.x) ** 2, out=distances)
                cumulative = distances.cumsum(axis=1)
                below = cumulative[:, None, :] < (draws[j, remote] * cumulative[:, -1:])[..., None]
                chosen[j, remote] = below.sum(axis=2)
            lines[:, j] = _least_squares(self.x.T[chosen[j]], self.y[chosen[j]], ridge)
        return lines

    def _nearest_rows(self, lines: Floats) -> tuple[Floats, Floats]:
        """Each line's log variance, from the median distance of the rows nearest to it, and their count."""
        count, k, p = lines.shape
        distances = np.abs(self.y - lines.reshape(-1, p) @ self.x).reshape(count, k, -1)
        nearest = distances.min(axis=1, keepdims=True)
        farther = distances > nearest
        held = len(self.y) - farther.sum(axis=2)
        ranked = np.sort(distances + farther * nearest.max(), axis=2).reshape(count * k, -1)
        # Up to p rows lie on the line itself.
        middle = np.minimum((held.ravel() + p) // 2 + 1, len(self.y) - 1)
        spread = ranked[np.arange(count * k), middle].reshape(count, k) / NORMAL_MEDIAN
        floor = 0.1 * nearest.mean(axis=2)  # ties can make a median zero
        spread = np.where(
            spread > 1e3 * self.sample.coordinates.resolution + 1e-5 * floor, spread, floor + 1e-6
        )
        return 2 * np.log(spread), held + 0.1 * len(self.y) / k


def _least_squares(x: Floats, y: Floats, ridge: float) -> Floats:
    """Coefficients for one set of rows, or for a stack of sets."""
    x_t = x.swapaxes(-1, -2)
    solved = np.linalg.solve(x_t @ x + ridge * np.eye(x.shape[-1]), x_t @ y[..., None])
    return np.asarray(solved[..., 0], dtype=np.float64)
