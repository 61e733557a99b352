"""The distribution of the response given the covariates, for a set of rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from estimix.aliases import Floats
from estimix.distributions import moments
from estimix.distributions.pointwise import log_density
from estimix.distributions.sampling import draw
from estimix.likelihood.layout import SKEW, TAIL, Layout
from estimix.likelihood.parameters import softmax, user_table
from estimix.likelihood.sample import Sample


@dataclass(frozen=True)
class Conditional:
    """``location``, ``sigma`` and ``proportions`` are k x n; ``skew`` and ``df`` have k entries."""

    location: Floats
    sigma: Floats
    proportions: Floats
    skew: Floats
    df: Floats
    index: pd.Index

    def mean(self) -> Floats:
        if (self.df <= 1).any():
            raise ValueError(
                f"The response has no mean, because df is {self.df.min():.3g}, and a mean needs df > 1. "
                "Use a quantile, such as the median."
            )
        offsets = moments.mean(self.df, self.skew)[:, None]
        return (self.proportions * (self.location + offsets * self.sigma)).sum(axis=0)

    def log_joint(self, y: Floats) -> Floats:
        """The log of each component's proportion times its density, k x n."""
        with np.errstate(divide="ignore"):
            out = np.log(self.proportions)
        for j, row in enumerate(out):
            row += log_density(y, self.df[j], self.skew[j], self.location[j], self.sigma[j])
        return out

    def membership(self, y: Floats) -> Floats:
        """Each component's probability given the response, k x n."""
        return softmax(self.log_joint(y), axis=0)

    def draw(self, rng: np.random.Generator) -> Floats:
        rows = np.arange(self.location.shape[1])
        chosen = (rng.random(len(rows)) > self.proportions[:-1].cumsum(axis=0)).sum(axis=0)
        errors = draw(rng, self.df[chosen], self.skew[chosen], len(rows))
        return self.location[chosen, rows] + self.sigma[chosen, rows] * errors


def on_sample(theta: Floats, layout: Layout, sample: Sample, index: pd.Index) -> Conditional:
    """The distribution on the rows of a whitened sample."""
    linear = {part: theta[:, span] @ sample.matrix(part) for part, span in layout.span.items()}
    linear["location"] = sample.baseline() + sample.unit * linear["location"]
    return _from_predictors(linear, user_table(theta, layout, sample), index)


def on_new_rows(
    theta: Floats, layout: Layout, sample: Sample, matrices: dict[str, Floats], index: pd.Index
) -> Conditional:
    """The distribution on rows in the user's own columns."""
    linear = {
        part: sample.bases[part].to_user(theta[:, span]) @ matrices[part].T
        for part, span in layout.span.items()
    }
    return _from_predictors(linear, user_table(theta, layout, sample), index)


def _from_predictors(linear: dict[str, Floats], table: Floats, index: pd.Index) -> Conditional:
    sigma = np.exp(np.clip(linear["scale"] / 2, -700, 700))
    proportions = softmax(linear["gate"], axis=0)
    return Conditional(linear["location"], sigma, proportions, table[:, SKEW], table[:, TAIL], index)
