"""``components``: what the response is like in each class."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimix as ex
from tests.reference import frame

PROBABILITIES = [0.025, 0.25, 0.5, 0.75, 0.975]


def test_without_covariates_they_are_the_components_own():
    fit = ex.mixture("waiting ~ 1", frame("faithful.csv"), family="skew-normal")
    found = fit.components
    assert_allclose(found["share"], fit.proportions)
    assert found["rows"].tolist() == fit.labels.value_counts().sort_index().tolist()
    for j in range(2):
        own = stats.skewnorm(fit.skew[j], fit.location[j, 0], np.exp(fit.scale[j, 0] / 2))
        assert_allclose(found.iloc[j, 2:], [own.mean(), own.std(), *own.ppf(PROBABILITIES)], rtol=1e-8)


@pytest.mark.parametrize(("estimator", "n", "slack"), [(ex.mixture, 30_000, 0.03), (ex.gibbs, 600, 0.15)])
def test_under_a_gate_they_describe_each_classes_rows(estimator, n, slack):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    is_high = rng.logistic(size=n) < x - 1
    data = pd.DataFrame({"x": x, "y": rng.gamma(30, np.exp(1 + 1.2 * is_high + 0.2 * x) / 30)})
    fit = estimator("y ~ x", data, k=2, family="gamma", gate="~ x", seed=0)
    for j, own in data.y.groupby(is_high.astype(int)):
        want = [len(own) / n, len(own), own.mean(), own.std(), *own.quantile(PROBABILITIES)]
        assert_allclose(fit.components.loc[j], want, rtol=slack)
    assert f"{fit.components['share'][1]:.3f}" in str(fit.summary()).partition("in each component")[2]


def test_frequency_weights_count_and_extra_zeros_belong():
    rng = np.random.default_rng(1)
    table = (
        pd.Series(rng.poisson(6, 2_000) * (rng.random(2_000) < 0.7), name="y").value_counts().reset_index()
    )
    found = ex.mle("y ~ 1", table, family="poisson", zero="~ 1", freq_weights="count").components.loc[0]
    assert_allclose(found[["rows", "mean", "25%"]], [2_000, np.average(table.y, weights=table["count"]), 0])


def test_a_moment_that_does_not_exist_is_not_a_number():
    data = pd.DataFrame({"y": np.random.default_rng(2).standard_cauchy(200)})
    found = ex.mle("y ~ 1", data, family="t", df=1).components.loc[0]
    assert found[["mean", "sd"]].isna().all()
    assert abs(found["50%"]) < 0.3
