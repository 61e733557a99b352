"""``check`` of least sizes, against auxiliary regressions and on models whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

import estimix as ex
from estimix.storage.saveable import NoRowsError

RNG, N = np.random.default_rng(0), 900
D = pd.DataFrame({"x": RNG.uniform(0, 2, N), "g": RNG.choice(list("abc"), N), "id": np.arange(N) // 3})
D["w"], D["e"], D["effect"] = RNG.integers(1, 9, N), RNG.normal(size=N), RNG.normal(size=N)[D.id]


def fitted(errors, formula="y ~ x + g", **options):
    return ex.ols(formula, D.assign(y=D.x + errors), **options)


def test_the_statistics_are_those_of_auxiliary_regressions():
    fit = fitted(D.e * (1 + D.x / 4) + D.x**2 / 2, "y ~ x")
    e, X, powers = fit.residuals.to_numpy(), np.vander(D.x, 2), np.vander(stats.rankdata(D.x) / N, 4)[:, :3]

    def less(columns, regressors):
        return columns - regressors @ np.linalg.lstsq(regressors, columns)[0]

    def smaller(values, trends, variance):
        """Of the classical score test and the one that regresses ones on the scores."""
        classical = (values @ values - np.sum(less(values, trends) ** 2)) / variance
        return min(classical, (N - np.sum(less(np.ones(N), trends * values[:, None]) ** 2)) * (N - 2) / N)

    z = e / np.sqrt(1 - np.sum(np.linalg.qr(X)[0] ** 2, axis=1))
    sizes = np.abs(z) - np.sign(z).mean() * z
    expected = [
        smaller(e, less(powers, X), fit.sigma**2),
        smaller(sizes - sizes.mean(), powers - powers.mean(axis=0), sizes.var()),
    ]
    table = fit.check().table
    assert table[["aspect", "along", "df"]].to_numpy().tolist() == [["mean", "x", 3], ["spread", "x", 3]]
    assert_allclose(table.statistic, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("errors", "options"),
    [
        (np.exp(D.e), {}),
        ((np.exp(D.e) - np.exp(0.5)) * D.x**2, {"cov": "HC3"}),
        (D.e / np.sqrt(D.w), {"weights": "w"}),
        (D.e + 3 * D.effect, {"cluster": ["id", np.arange(N) % 100]}),
        (D.e + 3 * D.effect, {"absorb": "id + w"}),
        (signal.lfilter([1], [1, -0.8], D.e), {"cov": "HAC"}),
    ],
)
def test_a_right_model_passes_and_a_bend_fails(errors, options):
    assert fitted(errors, **options).check().passed
    bent = fitted(errors + 6 * D.x**2, **options)
    assert ("mean", "x") in bent.check().table.query("failed")[["aspect", "along"]].itertuples(index=False)
    assert "ns(x, df=4)" in bent.check().message
    assert not bent.message
    assert fitted(errors + 6 * D.x**2, "y ~ ns(x, df=4) + g", **options).check().passed


@pytest.mark.parametrize(
    ("errors", "options", "finding"),
    [
        (D.e * D.x, {}, "changes along x"),
        (D.e * np.where(D.g == "b", 2, 1), {"absorb": "w"}, "differs by g"),
        (D.e, {"weights": "w"}, "changes along the weights"),
    ],
)
def test_only_classical_errors_need_one_spread(errors, options, finding):
    assert f'spread {finding}: try cov="HC3"' in fitted(errors, **options).check().message
    assert fitted(errors, cov="HC3", **options).check().passed


def test_frequency_weights_arrays_and_dummies_give_the_same_tests():
    data = D.assign(y=D.x**2 + D.e)
    repeated = ex.ols("y ~ x + g", data.loc[data.index.repeat(D.w)]).check().table
    pd.testing.assert_frame_equal(ex.ols("y ~ x + g", data, freq_weights="w").check().table, repeated)
    arrays = ex.ols(data.y, np.vander(D.x, 2)).check()
    assert_allclose(arrays.table.statistic, ex.ols("y ~ x", data).check().table.statistic)
    assert "among the columns of X" in arrays.message
    absorbed, dummies = (
        ex.ols(formula, data, cov="HC1", absorb=factor).check().table.statistic
        for formula, factor in [("y ~ x", "g"), ("y ~ x + g", None)]
    )
    assert_allclose(absorbed, dummies)


def test_what_cannot_be_checked_says_so(tmp_path):
    assert "Nothing here can be tested" in str(fitted(D.e, "y ~ 1").check())
    assert "an intercept" in fitted(D.e + 3, "y ~ 0 + x").check().message
    with pytest.raises(ValueError, match="perfect"):
        fitted(0).check()
    fitted(D.e).save(tmp_path / "model")
    with pytest.raises(NoRowsError, match=r"check\(\)"):
        ex.load(tmp_path / "model").check()
    with pytest.raises(ValueError, match="j_pvalue"):
        ex.gmm("e ~ [x ~ w]", D).check()
