"""Starting points. They depend on what the rows hold and on the seed, not on the rows' order or units."""

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.likelihood.layout import TAIL, Layout
from estimix.likelihood.sample import Sample

MOST_SORTED_ROWS = 100_000
START_TAILS = (0.1, 0.02, 0.5)  # 1 / df
NORMAL_MEDIAN = 0.6745  # of |z|


class Thinner:
    """Draws evenly from the rows sorted by residual, each in proportion to its weight."""

    def __init__(self, sample: Sample, rng: np.random.Generator) -> None:
        self.sample, self.rng = sample, rng
        rows: slice | Ints = slice(sample.rows)
        if sample.rows > MOST_SORTED_ROWS:  # sorting them all would cost more than the fit
            rows = self._one_from_each_run(MOST_SORTED_ROWS // 5)
        key = sample.y[rows].copy()
        for number, part in enumerate(sample.columns):
            if (values := sample.columns[part]) is not None:  # these break ties between different rows
                key += 1e-3 * np.sin(np.arange(len(values)) + 1 + number / 3) @ values[:, rows]
        order = np.argsort(key)
        self.order = order if isinstance(rows, slice) else rows[order]
        self.cumulative = None if sample.weights is None else sample.weights[self.order].cumsum()

    def _one_from_each_run(self, count: int) -> Ints:
        return ((np.arange(count) + self.rng.random(count)) * (self.sample.rows / count)).astype(np.intp)

    def rows(self, count: int) -> Ints:
        quantiles = (np.arange(count) + 0.5 + 1e-7) / count  # nudged off the boundaries between rows
        if self.cumulative is None:
            return self.order[(quantiles * len(self.order)).astype(np.intp)]
        return self.order[np.searchsorted(self.cumulative, quantiles * self.cumulative[-1])]

    def subsample(self, count: int, threads: int) -> Sample:
        if 2 * count < len(self.order) or len(self.order) == self.sample.rows:
            return self.sample.take(self.rows(count))
        rows = self._one_from_each_run(count)
        weights = None if self.sample.weights is None else self.sample.weights[rows]
        return self.sample.take(rows, weights, threads)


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
        self.y, self.x = self.sample.y[rows], self.sample.matrix("location")[:, rows]

    def starts(self, count: int) -> Floats:
        layout, means, rng = self.layout, self.sample.means, self.rng
        kind = np.arange(count) % 5
        lines = self._elemental_lines(remote=kind == 1)
        banded, nested = (kind == 0) & (layout.k > 1 or np.arange(count) == 0), (kind == 3) & (layout.k > 1)
        # The jitter parts components that a model without an intercept cannot shift.
        lines[banded] = (
            0.1 * lines[banded] + self._band_levels(int(banded.sum()))[..., None] * means["location"]
        )
        lines[nested] *= 0.1
        if layout.k == 1:
            lines[0] = 0
        log_variances, shares = self._nearest_rows(lines)
        log_variances[nested] += 2.5 * (np.arange(layout.k) - (layout.k - 1) / 2)
        log_variances[1:] += rng.normal(0, 0.5, (count - 1, layout.k))

        theta = layout.blank(count)
        theta[..., layout.span["location"]] = lines
        theta[..., layout.span["scale"]] = (log_variances - self.sample.scale_offset)[..., None] * means[
            "scale"
        ]
        theta[..., layout.span["gate"]] = np.log(shares)[..., None] * means["gate"]
        if layout.estimates_df:
            theta[..., TAIL] = np.resize(START_TAILS, count)[:, None]
        for part in ("scale", "gate"):  # components may differ in nothing but these slopes
            if self.sample.columns[part] is not None:
                slopes = theta[nested, :, layout.span[part]]
                theta[nested, :, layout.span[part]] = slopes + rng.normal(
                    0, len(means[part]) ** -0.5, slopes.shape
                )
        return layout.tidy(theta)

    def _band_levels(self, count: int) -> Floats:
        """The middles of k bands of the sorted residuals: equal bands first, and then random ones."""
        widths = self.rng.gamma(1.5, size=(count, self.layout.k))
        widths[0] = 1
        middles = (widths.cumsum(axis=1) - widths / 2) / widths.sum(axis=1, keepdims=True)
        return self.y[(middles * (len(self.y) - 1)).astype(np.intp)]

    def _elemental_lines(self, remote: np.ndarray) -> Floats:
        """Lines through p rows each, which ``remote`` starts draw by squared distance from earlier lines."""
        (p, pool), k = self.x.shape, self.layout.k
        draws = self.rng.random((k, len(remote), p))
        chosen = (draws * pool).astype(np.intp)
        lines = np.empty((len(remote), k, p))
        # Many rows are seldom all of one component, so their line is shrunk toward least squares.
        ridge = (1e-6 if p <= 4 else 0.1 * p) * np.eye(p)
        distances = np.full((int(remote.sum()), pool), np.inf)
        for j in range(k):
            if j > 0:
                np.minimum(distances, (self.y - lines[remote, j - 1] @ self.x) ** 2, out=distances)
                cumulative = distances.cumsum(axis=1)
                below = cumulative[:, None, :] < (draws[j, remote] * cumulative[:, -1:])[..., None]
                chosen[j, remote] = below.sum(axis=2)
            x = self.x.T[chosen[j]]
            x_t = x.swapaxes(1, 2)
            lines[:, j] = np.linalg.solve(x_t @ x + ridge, x_t @ self.y[chosen[j]][..., None])[..., 0]
        return lines

    def _nearest_rows(self, lines: Floats) -> tuple[Floats, Floats]:
        """Each line's log variance, from the median distance of the rows nearest to it, and their count."""
        count, k, p = lines.shape
        distances = np.abs(self.y - lines.reshape(-1, p) @ self.x).reshape(count, k, -1)
        nearest = distances.min(axis=1, keepdims=True)
        farther = distances > nearest
        held = len(self.y) - farther.sum(axis=2)
        ranked = np.sort(distances + farther * nearest.max(), axis=2).reshape(count * k, -1)
        middle = np.minimum(
            (held.ravel() + p) // 2 + 1, len(self.y) - 1
        )  # up to p rows lie on the line itself
        spread = ranked[np.arange(count * k), middle].reshape(count, k) / NORMAL_MEDIAN
        floor = 0.1 * nearest.mean(axis=2)  # ties can make a median zero
        spread = np.where(spread > 1e3 * self.sample.resolution + 1e-5 * floor, spread, floor + 1e-6)
        return 2 * np.log(spread), held + 0.1 * len(self.y) / k
