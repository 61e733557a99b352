import numpy as np
import pytest

from estimix.results.likelihood import LikelihoodFit


class Given(LikelihoodFit):
    """A fit made of given numbers."""

    def __init__(self, estimates, covariance, *, ranges=None, model=None, **options):
        covariance = np.asarray(covariance, dtype=float)
        super().__init__(
            model=model,
            names=list(estimates),
            estimates=np.array(list(estimates.values()), dtype=float),
            covariance=np.diag(covariance) if covariance.ndim == 1 else covariance,
            **{"nobs": 50, "loglik": 0.0, "n_parameters": len(estimates), **options},
        )
        self.ranges = ranges or {}

    def _ranges(self):
        return self.ranges


@pytest.fixture
def given():
    return Given


@pytest.fixture
def with_infinite_df():
    covariance = [[4, 1, np.nan], [1, 9, np.nan], [np.nan] * 3]
    return Given({"a": 2, "b": 6, "df": np.inf}, covariance, ranges={"df": (0, np.inf)})
