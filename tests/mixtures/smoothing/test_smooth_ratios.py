import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import estimix as ex


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    g = np.arange(240) % 20
    d = pd.DataFrame({"x": rng.random(240), "g": g, "v": rng.normal(size=20)[g], "e": rng.normal(size=240)})
    return d.assign(y=0.5 * d.v + rng.normal(size=20)[g] + d.e, wave=np.sin(6 * d.x) + d.e)


def test_a_curve_that_is_straight_is_no_evidence(rows):
    curved = ex.mle("e ~ s(x)", rows)
    assert curved.smooths.edf.item() == pytest.approx(1, abs=1e-3)
    test = curved.lr_test(ex.mle("e ~ x", rows))
    assert test.df == 1
    assert test.pvalue > 0.99


def test_few_levels_give_the_mixed_model_s_ratio(rows):
    def exact(X):
        noise = rows.y - X @ np.linalg.lstsq(X, rows.y)[0]  # balance makes least squares efficient
        means = noise.groupby(rows.g).mean()
        within = ((noise - means[rows.g].to_numpy()) ** 2).sum()

        def deviance(logs):
            each, whole = np.exp(logs)
            return 220 * logs[0] + within / each + 20 * logs[1] + 12 * (means**2).sum() / whole

        return optimize.minimize(deviance, [0, 2]).fun

    X = np.column_stack([np.ones(240), rows.v])
    ratio = exact(X[:, :1]) - exact(X)
    test = ex.mle("y ~ v + re(g)", rows).lr_test(ex.mle("y ~ re(g)", rows))
    assert_allclose([test.statistic, test.df], [ratio, 1], atol=0.15)
    assert_allclose(test.pvalue, stats.chi2.sf(test.statistic, 1))


def test_a_loaded_fit_gives_the_same_test(rows, tmp_path):
    curved, line = ex.mle("wave ~ s(x)", rows), ex.ols("wave ~ x", rows)
    curved.save(tmp_path / "fit")
    assert ex.load(tmp_path / "fit").lr_test(line) == curved.lr_test(line)
    assert curved.lr_test(line).pvalue < 1e-4
