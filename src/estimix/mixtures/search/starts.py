"""Starting points. They depend on what the rows hold and on the seed, not on the rows' order or units."""

import numpy as np

from estimix._core.fit.climb import Ascent
from estimix.aliases import Floats, Ints
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parameters import plain_theta
from estimix.mixtures.search.subsample import Thinner

START_TAILS = (0.1, 0.02, 0.5)  # 1 / df
SINGLE_START_TAILS = (0.1, 1.5, 1.5, 0.5, 0.02)  # a resistant line stays so only under very heavy tails
SPARE_LINES = 22
SHAKE_SIZES = (0.5, 2.0)
NEW_TAIL_SHARE = 0.75  # of the shaken maxima
NORMAL_MEDIAN = 0.6745  # of |z|


def single_starts(layout: Layout) -> int:
    """How many starts one component needs. Outliers can give the t likelihood several maxima."""
    return len(SINGLE_START_TAILS) if layout.family.heavy_tailed else 1


def random_tails(rng: np.random.Generator, count: int) -> Floats:
    return np.array(START_TAILS)[rng.integers(len(START_TAILS), size=(count, 1))]


class Seeder:
    """Makes starts from a small pool of rows.

    Three in five pass each component's line through a few rows, chosen at random or far from the earlier
    lines: these find crossing lines, tight lines and remote clusters. The others shift the least-squares
    line to quantiles of its residuals, or leave it in place and spread the scales apart. On a part of the
    data, ``centre`` takes the place of that line.
    """

    def __init__(
        self, thinner: Thinner, layout: Layout, rng: np.random.Generator, centre: Floats | None = None
    ) -> None:
        self.thinner, self.sample, self.layout, self.rng = thinner, thinner.sample, layout, rng
        self.centre = 0.0 if centre is None else centre
        self._fill_pool(max(200, 4 * layout.k * len(layout.columns["location"])), centre)

    def _fill_pool(self, wanted: int, centre: Floats | None) -> None:
        """Sets the pool's residuals and columns, and the ``levels`` of its units in rising order."""
        rows = self.thinner.pool(wanted)
        self.y, self.x = self.sample.y[rows], self.sample.matrix("location")[:, rows]
        if centre is not None:
            residuals = self.y - centre @ self.x
            self.y, self.x = np.sort(residuals), self.x[:, np.argsort(residuals)]
        self.levels = self.y

    def _unit_distances(self, distances: Floats) -> Floats:
        """From each row's distance from a line, what decides which line is nearest."""
        return distances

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
        theta[..., layout.span["location"]] = lines + self.centre
        self.sample.set_log_variances(theta, layout, layout.family.start_scale(log_variances))
        layout.parts["gate"].set_level(theta, np.log(shares), means)
        if layout.estimates_df:
            tails = np.array(START_TAILS if several else SINGLE_START_TAILS)
            layout.parts["df"].set_level(theta, tails[np.arange(count) % len(tails), None], means)
        for part in ("scale", "gate"):  # components may differ in nothing but these slopes
            if layout.parts[part].varies:
                slopes = theta[nested, :, layout.span[part]]
                jitter = rng.normal(0, len(means[part]) ** -0.5, slopes.shape)
                theta[nested, :, layout.span[part]] = slopes + jitter
        return layout.tidy(theta)

    def shaken(self, ascents: list[Ascent]) -> Floats:
        """Maxima moved at random, by up to a few times what one row says of each parameter."""
        layout, rng, thetas = self.layout, self.rng, np.array([ascent.theta for ascent in ascents])
        noise = rng.uniform(*SHAKE_SIZES, (len(thetas), 1, 1)) * rng.normal(size=thetas.shape)
        variances = np.array([ascent.counts / ascent.precisions for ascent in ascents])
        noise[..., layout.span["location"]] *= np.sqrt(variances)[..., None]
        for part in layout.parts.values():
            noise[..., part.span] *= part.free / max(len(part.columns), 1) ** 0.5
        noise[..., layout.span["df"]] = 0
        thetas = np.where(layout.bounded, thetas * np.exp(noise.clip(-5, 5)), thetas + noise)
        if layout.estimates_df:
            renewed = thetas.copy()
            layout.parts["df"].set_level(renewed, random_tails(rng, len(thetas)), self.sample.means)
            thetas = np.where(rng.random((len(thetas), 1, 1)) < NEW_TAIL_SHARE, renewed, thetas)
        return layout.tidy(thetas)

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
            lines[1] = least_squares(self.x.T[central], self.y[central], 1e-6)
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
        return self.levels[(middles * (len(self.levels) - 1)).astype(np.intp)]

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
            lines[:, j] = least_squares(self.x.T[chosen[j]], self.y[chosen[j]], ridge)
        return lines

    def _nearest_rows(self, lines: Floats) -> tuple[Floats, Floats]:
        """Each line's log variance, from the median distance of the rows nearest to it, and their count."""
        count, k, p = lines.shape
        distances = np.abs(self.y - lines.reshape(-1, p) @ self.x).reshape(count, k, -1)
        nearest = distances.min(axis=1, keepdims=True)
        deciding = self._unit_distances(distances)
        farther = deciding > deciding.min(axis=1, keepdims=True)
        held = len(self.y) - farther.sum(axis=2)
        ranked = np.sort(distances + farther * distances.max(where=~farther, initial=0), axis=2).reshape(
            count * k, -1
        )
        # Up to p rows lie on the line itself.
        middle = np.minimum((held.ravel() + p) // 2 + 1, len(self.y) - 1)
        spread = ranked[np.arange(count * k), middle].reshape(count, k) / NORMAL_MEDIAN
        floor = 0.1 * nearest.mean(axis=2)  # ties can make a median zero
        spread = np.where(
            spread > 1e3 * self.sample.coordinates.resolution + 1e-5 * floor, spread, floor + 1e-6
        )
        return 2 * np.log(spread), held + 0.1 * len(self.y) / k


def least_squares(x: Floats, y: Floats, ridge: float) -> Floats:
    """Coefficients for one set of rows, or for a stack of sets."""
    x_t = x.swapaxes(-1, -2)
    solved = np.linalg.solve(x_t @ x + ridge * np.eye(x.shape[-1]), x_t @ y[..., None])
    return np.asarray(solved[..., 0], dtype=np.float64)
