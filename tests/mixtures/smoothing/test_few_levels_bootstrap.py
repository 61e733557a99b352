import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import estimix as ex

QUIET = {"seed": 0, "progress": False, "threads": 1}


@pytest.fixture(scope="module")
def sites():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(15), 12)
    d = pd.DataFrame({"g": g, "h": np.arange(180) % 4, "v": rng.normal(size=15)[g]})
    return d.assign(y=d.v + rng.normal(size=15)[g] + 0.4 * rng.normal(size=180))


@pytest.mark.parametrize(
    ("options", "method"),
    [({}, "parametric"), ({"cov": "sandwich"}, "groups"), ({"cluster": "g"}, "clusters")],
)
def test_the_default_allows_for_the_variation_between_levels(sites, options, method):
    # In a balanced design, the regression of the levels' means has the exact errors.
    exact = ex.ols("y ~ v", sites.groupby("g").mean()).se
    result = ex.mle("y ~ v + re(g)", sites, **options).bootstrap(50, **QUIET)
    assert result.method == method
    assert_allclose(result.se.iloc[:2], exact, rtol=0.35)
    assert "same levels" not in str(result.summary())


def test_a_known_level_keeps_its_effect_in_a_statistic(sites):
    fit, new = ex.mle("y ~ v + re(g)", sites), sites.iloc[::60]
    result = fit.bootstrap(40, statistic=lambda again: again.predict(new), **QUIET)
    assert_allclose(result.se, 0.4 / np.sqrt(12), rtol=0.35)
    assert_allclose(result.bias, 0, atol=0.07)


def test_so_does_one_of_many_levels(sites):
    d = pd.concat([sites.assign(g=sites.g + 15 * copy) for copy in range(4)], ignore_index=True)
    fit, new = ex.mle("y ~ v + re(g)", d), d.iloc[::240]
    result = fit.bootstrap(30, statistic=lambda again: again.predict(new), method="parametric", **QUIET)
    assert_allclose(result.se, 0.4 / np.sqrt(12), rtol=0.4)
    assert_allclose(result.bias, 0, atol=0.07)


def test_resamples_within_levels_are_never_the_default(sites):
    fit = ex.mle("y ~ v + re(g) + re(h)", sites, weights=1 + sites.h)
    with pytest.raises(ValueError, match="keep the levels of re"):
        fit.bootstrap(3, **QUIET)
    assert "same levels" in str(fit.bootstrap(3, method="cases", **QUIET).summary())
