"""A mixture as its posterior sees it: its description, and what its draws imply for rows."""

from collections.abc import Callable
from typing import NamedTuple, NoReturn

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.bayes.mixture.prior import MixturePrior
from estimix.bayes.mixture.tables import SKEW, TAIL, Laws, spaced, to_tables
from estimix.bayes.model import Limits, Rows
from estimix.design import Design
from estimix.families.skewtnorm import moments
from estimix.families.skewtnorm.mixed import mixture_quantile
from estimix.families.skewtnorm.sampling import draw
from estimix.mixtures import description
from estimix.mixtures.inference.relabel import MOST_MATCHED_ROWS
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.model.source import spread_rows
from estimix.report.summary import Table

WEIGHTY_MODE = 0.05  # a share of the mass that every chain must find
MOST_MEANLESS = 0.05  # the share of draws with df <= 1 that a mean may leave out
MIXED_DRAWS = (100, 500)  # the fewest and the most behind a prediction interval


class Survey(NamedTuple):
    """Each mode's estimated share of the mass, and its draws in each chain, as chains x modes."""

    masses: Floats
    visits: Ints
    collapsed: bool


class BayesianMixture:
    """This meets ``model.Regression``. ``sample`` holds enough whitened rows to match components by."""

    def __init__(
        self, design: Design, layout: Layout, sample: Sample, prior: MixturePrior, survey: Survey
    ) -> None:
        self.design, self.weights = design.owned(), design.weighting().relative
        self.layout, self.sample, self.prior, self.survey = layout, _thinned(sample), prior, survey
        self.names, self.n_coefficients = layout.names, layout.free
        title = description.title(layout, design.response)
        self.title = f"Bayesian {title[0].lower()}{title[1:]}"

    def facts(self) -> list[tuple[str, object]]:
        fixed = self.layout.family.heavy_tailed and not self.layout.estimates_df
        return [("df (fixed)", f"{self.layout.parts['df'].held:g}")] if fixed else []

    def tables(self) -> list[Table]:
        return [self.prior.table]

    def notes(self) -> list[str]:
        notes = [*self.prior.notes, "The scale link is log(sigma^2)."]
        if self.layout.family.skewed:
            notes.append("Location is not the mean when skew is not 0. predict() gives the conditional mean.")
        shares = self.survey.visits.sum(axis=0) / self.survey.visits.sum()
        if (shares > WEIGHTY_MODE).sum() > 1 and not self._misses_a_mode():
            notes.append(
                f"The posterior has several modes, which hold {_percentages(shares)} of the draws. Means and "
                "intervals span them all: see plot_posterior()."
            )
        return notes

    def problems(self, draws: Floats) -> list[str]:
        if self.survey.collapsed:
            return [
                "A scale shrank to zero on rows that its location fits exactly. Look for tied responses, or "
                "bound it with the prior's sigma2_shape and sigma2_scale."
            ]
        if self._misses_a_mode():
            return [
                f"The posterior has separate modes, with roughly {_percentages(self.survey.masses)} of its "
                "mass, and not every chain moved between them. Try a larger thin, a simpler model or a "
                "stronger prior."
            ]
        return []

    def _misses_a_mode(self) -> bool:
        """Whether some chain all but misses a mode that is heavy by its curvature, or in the other chains."""
        masses, visits, _ = self.survey
        length = visits[0].sum()
        expected = np.maximum(masses * length, visits.mean(axis=0))
        weighty = expected > max(WEIGHTY_MODE * length, 10)  # fewer draws might be missed by chance
        return bool((visits[:, weighty] < 0.02 * expected[weighty]).any())

    def untested(self) -> list[str]:
        return [name for name in self.names if name.partition("[")[0] in ("df", "proportion")]

    def log_marginal_likelihood(self) -> NoReturn:
        raise AttributeError(
            "Only the normal linear model has a log_marginal_likelihood. Use az.loo(to_arviz())."
        )

    def block_means(self, draws: Floats) -> dict[str, Floats]:
        table, span = to_tables(draws.mean(axis=1, keepdims=True), self.layout)[0], self.layout.span
        blocks = {part: table[:, columns] for part, columns in span.items()}
        if not self.layout.gated:
            blocks["proportions"] = blocks["gate"][:, 0]
            logs = np.log(to_tables(draws, self.layout)[..., span["gate"]] + 1e-300).mean(axis=0)
            blocks["gate"] = logs - logs[0]
        return blocks | {"skew": table[:, SKEW], "df": table[:, TAIL]}

    def row_cost(self, n_draws: int, noise: bool) -> int:
        """Understated, since each batch pays to set up its draws."""
        return self.layout.k * (self._mixed_draws if noise else n_draws) // 16 + 1

    @property
    def _mixed_draws(self) -> int:
        """Enough to fix a typical row's quantile to a hundredth of sigma."""
        return int(np.clip(1e4 * self.layout.free / self.design.nobs, *MIXED_DRAWS))

    def laws(self, draws: Floats, rows: Rows) -> Laws:
        return Laws.at(to_tables(draws, self.layout), self.layout, rows)

    def average_mean(self, draws: Floats) -> Callable[[Rows], Floats]:
        layout, tables = self.layout, self._with_means(draws)
        offsets = self._offsets(tables)
        if layout.gated or (layout.family.skewed and self.sample.columns["scale"] is not None):
            return lambda rows: self._means(tables, offsets, rows).mean(axis=0)
        # The mean is then linear in the columns, so the draws can be averaged first.
        proportions = tables[..., layout.span["gate"]]
        slopes = (proportions * tables[..., layout.span["location"]]).sum(axis=1).mean(axis=0)
        shift = 0.0
        if layout.family.skewed:
            shift = (proportions * offsets * np.exp(tables[..., layout.span["scale"]] / 2)).sum(axis=1).mean()
        return lambda rows: rows["location"] @ slopes + shift

    def means(self, draws: Floats, rows: Rows) -> Floats:
        tables = to_tables(draws, self.layout)
        return self._means(tables, self._offsets(tables), rows)

    def _with_means(self, draws: Floats) -> Floats:
        """The tables of the draws under which the response has a mean."""
        tables = to_tables(draws, self.layout)
        has_mean = (tables[..., TAIL] > 1).all(axis=1)
        if has_mean.mean() < 1 - MOST_MEANLESS:
            raise ValueError(
                f"The response has no mean: df is 1 or less in {1 - has_mean.mean():.0%} "
                "of the draws. Use quantiles of posterior_predictive(), such as the median."
            )
        return tables[has_mean]

    def _offsets(self, tables: Floats) -> Floats:
        """The errors' means, in units of sigma. NaN where there is none."""
        df = tables[..., [TAIL]]
        return np.where(df > 1, moments.mean(df, tables[..., [SKEW]]), np.nan)

    def _means(self, tables: Floats, offsets: Floats, rows: Rows) -> Floats:
        laws = Laws.at(tables, self.layout, rows)
        return (laws.proportions * (laws.location + offsets * laws.sigma)).sum(axis=1)

    def limits(self, draws: Floats, tail: float, noise: bool) -> Limits:
        """A new response's limits are those of the exact mixture over some of the draws."""
        if not noise:
            tables = self._with_means(draws)
            offsets = self._offsets(tables)
            return lambda rows: np.quantile(self._means(tables, offsets, rows), [tail, 1 - tail], axis=0).T
        some = spaced(draws, self._mixed_draws)

        def of_response(rows: Rows) -> Floats:
            laws = self.laws(some, rows)
            count, k, size = laws.location.shape
            location, sigma, shares = (
                np.tile(np.broadcast_to(each, (count, k, size)).reshape(-1, size).T, (2, 1))
                for each in (laws.location, laws.sigma, laws.proportions / count)
            )
            tails = np.repeat([tail, 1 - tail], size)
            found = mixture_quantile(tails, shares, location, sigma, laws.df.ravel(), laws.skew.ravel())
            return found.reshape(2, size).T

        return of_response

    def simulate(self, draws: Floats, rows: Rows, rng: np.random.Generator) -> Floats:
        laws = self.laws(draws, rows)
        count, k, size = laws.location.shape
        location, sigma, _, skew, df = laws
        if k > 1:
            chosen = (rng.random((count, 1, size)) > laws.proportions[:, :-1].cumsum(axis=1)).sum(axis=1)
            location, sigma, skew, df = (
                np.take_along_axis(each, chosen[:, None], axis=1) for each in (location, sigma, skew, df)
            )
        return (location + sigma * draw(rng, df, skew, location.shape))[:, 0]

    def log_density(self, draws: Floats, rows: Rows, y: Floats) -> Floats:
        joint = self.laws(draws, rows).log_joint(y)
        values = joint.max(axis=1)
        if self.layout.k > 1:
            values += np.log(np.exp(joint - values[:, None]).sum(axis=1))
        return values


def _thinned(sample: Sample) -> Sample:
    rows = spread_rows(sample.rows, MOST_MATCHED_ROWS)
    if isinstance(rows, slice):
        return sample
    return sample.take(rows, None if sample.weights is None else sample.weights[rows])


def _percentages(shares: Floats) -> str:
    return ", ".join(f"{share:.0%}" for share in sorted(shares, reverse=True) if share >= 0.005)
