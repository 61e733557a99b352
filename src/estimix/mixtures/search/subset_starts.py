"""Starts that give one component a subset of the rows, for maxima that random lines seldom lead to.

A subset is a narrow band round a line, the rows past a cut in one variable or in several, or a ball.
"""

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parameters import plain_theta
from estimix.mixtures.search.starts import least_squares, random_tails
from estimix.mixtures.search.subsample import Thinner

POOL_ROWS = 400
LARGEST_SHARE = 0.6
CONCENTRATION_STEPS = 2
KEPT_SHARE = 0.2  # of a pair's starts, those whose other component comes from a maximum
WEDGE_SHARE, WEDGE_SLOPE = 0.3, 1.5  # some starts get random scale slopes of about this size


class SubsetSeeder:
    def __init__(self, thinner: Thinner, layout: Layout, rng: np.random.Generator) -> None:
        self.sample, self.layout, self.rng = thinner.sample, layout, rng
        sample = self.sample
        rows = self._pool(thinner, max(POOL_ROWS, 6 * layout.own_coefficients))
        self.y, self.x = sample.y[rows], sample.matrix("location")[:, rows]
        columns = [
            sample.coordinates.bases[part].inverse.T @ sample.matrix(part)[:, rows] for part in sample.columns
        ]
        variables = np.vstack(
            [*columns, sample.coordinates.origin @ self.x + sample.coordinates.unit * self.y, self.y]
        )
        variables = self._described(variables)
        variables /= np.abs(variables).max(axis=1, keepdims=True) + 1e-300
        is_kept = variables.std(axis=1) > 1e-12
        is_kept[-1] = True
        variables = variables[is_kept] - variables[is_kept].mean(axis=1, keepdims=True)
        self.variables = variables / (variables.std(axis=1, keepdims=True) + 1e-300)

    def _pool(self, thinner: Thinner, wanted: int) -> Ints:
        return thinner.pool(wanted)

    def _described(self, variables: Floats) -> Floats:
        """What regions are cut along. The response and the residual come last."""
        return variables

    def _by_unit(self, values: Floats) -> Floats:
        """Gives the rows of a unit one value, so that a subset takes all of them or none."""
        return values

    def bands(self, count: int) -> np.ndarray:
        """The rows nearest to random lines, each refitted to them as in least trimmed squares."""
        chosen = self.rng.integers(len(self.y), size=(count, len(self.x)))
        lines, sizes = least_squares(self.x.T[chosen], self.y[chosen], 1e-6), self._sizes(count)
        for _ in range(CONCENTRATION_STEPS - 1):
            lines = self._fitted(_lowest(self._by_unit(np.abs(self.y - lines @ self.x)), sizes))[0]
        return _lowest(self._by_unit(np.abs(self.y - lines @ self.x)), sizes)

    def regions(self, count: int) -> np.ndarray:
        """In turn: past a cut in one variable, twice; past an oblique cut; and round one row."""
        rng, variables, kind = self.rng, self.variables, np.arange(count) % 4
        loadings = rng.normal(size=(count, len(variables)))
        loadings[kind < 2] *= np.eye(len(variables))[rng.integers(len(variables), size=(kind < 2).sum())]
        loadings[kind == 2, -2:] *= 0.2  # mostly of the covariates
        keys = loadings @ variables
        centres = variables.T[rng.integers(len(self.y), size=count // 4), :, None]
        keys[3::4] = (loadings[3::4, None] ** 2 @ (variables - centres) ** 2)[:, 0]
        return _lowest(keys, self._sizes(count))

    def starts(self, subsets: np.ndarray, maxima: list[Floats]) -> Floats:
        """The other components are those of one of the ``maxima``; or, for most pairs, fit the other rows."""
        layout, means, rng, count = self.layout, self.sample.means, self.rng, len(subsets)
        theta, each, moved = layout.blank(count), np.arange(count), rng.integers(layout.k, size=count)
        chosen, others = self._components(np.vstack([subsets, ~subsets])).reshape(2, count, -1)
        theta[:] = others[:, None]
        if maxima:
            kept = rng.random(count) < (1 if layout.k > 2 else KEPT_SHARE)
            theta[kept] = np.array(maxima)[rng.integers(len(maxima), size=kept.sum())]
        theta[each, moved] = chosen
        odds = (layout.k - 1) * (subsets.sum(axis=1) + 1) / ((~subsets).sum(axis=1) + 1)
        theta[..., layout.span["gate"]] = 0
        theta[each, moved, layout.span["gate"]] = np.outer(np.log(odds), means["gate"])
        slopes = rng.normal(0, WEDGE_SLOPE * len(means["scale"]) ** -0.5, (count, len(means["scale"])))
        slopes -= np.outer(slopes @ means["scale"], means["scale"])
        theta[each, moved, layout.span["scale"]] += slopes * (rng.random((count, 1)) < WEDGE_SHARE)
        if layout.estimates_df:
            layout.parts["df"].set_level(theta, random_tails(rng, count), means)
        return layout.tidy(theta)

    def _sizes(self, count: int) -> Floats:
        """Even in their logs, from a few more rows than coefficients."""
        largest = LARGEST_SHARE * len(self.y)
        smallest = min(1.5 * self.layout.own_coefficients + 2, largest)
        return np.exp(self.rng.uniform(np.log(smallest), np.log(largest), count))

    def _components(self, subsets: np.ndarray) -> Floats:
        """A row of theta for each subset."""
        layout, (lines, variances) = self.layout, self._fitted(subsets)
        rows = plain_theta(layout, self.sample, len(subsets))[:, 0]
        rows[:, layout.span["location"]] = lines
        self.sample.set_log_variances(rows, layout, layout.family.start_scale(np.log(variances + 1e-6)))
        return rows

    def _fitted(self, subsets: np.ndarray) -> tuple[Floats, Floats]:
        """Each subset's least-squares line and mean squared residual."""
        lines = least_squares((subsets[:, None] * self.x).swapaxes(1, 2), subsets * self.y, 1e-3)
        return lines, (subsets * (self.y - lines @ self.x) ** 2).sum(axis=1) / (subsets.sum(axis=1) + 1e-9)


def _lowest(keys: Floats, sizes: Floats) -> np.ndarray:
    """Marks the smallest ``sizes`` entries of each row. Equal ones stay together."""
    cuts = np.sort(keys, axis=1)[np.arange(len(keys)), sizes.astype(np.intp)]
    return keys <= cuts[:, None] + 1e-9
