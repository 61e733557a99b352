"""Any finite input gives a finite result, a ValueError of ours, or converged == False."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import estimix as ex
from estimix.design.rank import CollinearError
from estimix.least_squares.ols import KINDS as OLS_KINDS
from estimix.moments.gmm import KINDS as GMM_KINDS
from estimix.moments.methods import METHODS

pytestmark = pytest.mark.filterwarnings("ignore::estimix.ConvergenceWarning")
quick = settings(max_examples=300, derandomize=True, deadline=None, database=None)
seeds, sizes = st.integers(0, 2**32), st.sampled_from([3, 4, 6, 9, 30])


def awkward_columns(rng, n, count):
    kinds = [rng.normal(size=n), rng.integers(0, 2, n), np.eye(n)[0], np.ones(n), rng.standard_cauchy(n) ** 3]
    columns = np.column_stack(
        [rng.permutation(kinds[kind]) for kind in rng.choice(5, count, p=[0.6] + [0.1] * 4)]
    )
    factors = 10.0 ** (rng.integers(-300, 280, count) * (rng.random(count) < 0.1))
    return columns * factors + 10.0 ** rng.integers(0, 17, count) * (rng.random(count) < 0.1)


def check(estimator, rng, n, cov, **options):
    columns = awkward_columns(rng, n, 4)
    options["weights"] = np.abs(columns[:, 3]) if rng.random() < 0.3 else None
    options["cluster"] = rng.integers(0, 6, n) if cov == "cluster" else None
    try:
        fit = estimator(columns[:, 0], columns[:, 1:3], cov=cov, **options)
    except ValueError as error:
        assert type(error) in (ValueError, CollinearError)  # and not LinAlgError, which names no cause
        return
    assert str(fit.summary())
    if fit.converged:
        assert np.isfinite(fit.cov).all(axis=None)
        assert np.isfinite(fit.predict(interval="confidence")).all(axis=None)


@quick
@given(seeds, sizes, st.sampled_from(OLS_KINDS))
def test_ols(seed, n, cov):
    check(ex.ols, np.random.default_rng(seed), n, cov)


@quick
@given(seeds, sizes, st.sampled_from(GMM_KINDS), st.sampled_from(METHODS))
def test_gmm(seed, n, cov, method):
    rng = np.random.default_rng(seed)
    check(ex.gmm, rng, n, cov, method=method, instruments=awkward_columns(rng, n, 3))
